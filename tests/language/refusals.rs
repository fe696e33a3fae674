//! What is refused before anything runs.

use snapbox::str;

use crate::common::Project;
use crate::{Snapshots, assert_refused};

#[test]
fn independent_mistakes_come_at_once() {
    let project = Project::new(
        r#"
        param genome: file
        step align:
            for s in table("s.csv")
            input reads = s.fastq
            input "adapters.fa"
            output bam = "{{s.id}}.bam"
            memory = 4G
            bash: align {{genome}} {{raeds}} {{s.lane}} > {{bam}}
        step call:
            numThreads = 2G
            bash: call {{align.bma}}
        "#,
    );
    project.write("s.csv", "id,fastq\na,a.fq\n").write("a.fq", "").write("adapter.fa", "");
    assert_refused(
        &project,
        "run w.flow --walltime 90",
        str![[r#"
error: `90` is not a duration
 |
 = note: after --walltime
 = help: schedulers disagree on its unit: write 90s, 90m or 90h

error: the param `genome` needs a value
 --> w.flow:1:7
  |
1 | param genome: file
  |       ^^^^^^
  |
  = help: give it with --genome FILE

error: adapters.fa does not exist, and no step writes it
 --> w.flow:5:11
  |
5 |     input "adapters.fa"
  |           ^^^^^^^^^^^^^
  |
  = note: in the task align[a]
  = help: did you mean adapter.fa?

error: there is no setting `memory`
 --> w.flow:7:5
  |
7 |     memory = 4G
  |     ^^^^^^
  |
  = help: did you mean `mem`?

error: there is nothing called `raeds`
 --> w.flow:8:30
  |
8 |     bash: align {{genome}} {{raeds}} {{s.lane}} > {{bam}}
  |                              ^^^^^
  |
  = help: did you mean `reads`?

error: s.csv has no column `lane`
 --> w.flow:8:42
  |
8 |     bash: align {{genome}} {{raeds}} {{s.lane}} > {{bam}}
  |                                          ^^^^
  |
  = note: its columns are id, fastq
  = note: in the task align[a]
  = help: correct the name here or in the sheet's header

error: `numThreads` must be a whole number from 1 to ten million, but is a size: 2G
  --> w.flow:10:18
   |
10 |     numThreads = 2G
   |                  ^^

error: the step `align` has no `bma`
  --> w.flow:11:24
   |
11 |     bash: call {{align.bma}}
   |                        ^^^
   |
   = help: did you mean `bam`?

8 errors
"#]],
    );
}

#[test]
fn a_cycle_is_spelled_out() {
    let project = Project::new(
        r#"
        step egg:
            output o = "egg"
            bash: cp {{hen.o}} {{o}}
        step hen:
            output o = "hen"
            bash: cp {{egg.o}} {{o}}
        "#,
    );
    assert_refused(
        &project,
        "run w.flow",
        str![[r#"
error: these tasks wait for each other: hen needs egg needs hen
 --> w.flow:4:6
  |
4 | step hen:
  |      ^^^
  |
  = help: a task can use only what is written before it starts
"#]],
    );
}

#[test]
fn missing_inputs_are_counted_not_listed() {
    let project = Project::new(
        r#"
        step count:
            for n in range(100)
            input reads = "data/{{n}}.fq"
            bash: wc {{reads}}
        "#,
    );
    project.flow("run w.flow").refuses_with(str![[r#"
error: data/0.fq does not exist, and no step writes it
 --> w.flow:3:11
  |
3 |     input reads = "data/{{n}}.fq"
  |           ^^^^^
  |
  = note: in the task count[0]
  = help: paths start at the folder where flow runs; if a task writes this file, declare it there as an `output`

error: data/1.fq does not exist, and no step writes it
 --> w.flow:3:11
  |
3 |     input reads = "data/{{n}}.fq"
  |           ^^^^^
  |
  = note: in the task count[1]
  = help: paths start at the folder where flow runs; if a task writes this file, declare it there as an `output`

error: data/2.fq does not exist, and no step writes it
 --> w.flow:3:11
  |
3 |     input reads = "data/{{n}}.fq"
  |           ^^^^^
  |
  = note: in the task count[2]
  = note: and 97 more like it
  = help: paths start at the folder where flow runs; if a task writes this file, declare it there as an `output`

3 errors
"#]]);
}

#[test]
fn two_tasks_cannot_write_one_path() {
    let project = Project::new(
        r#"
        step align:
            for id in ["a", "b"]
            output bam = "out.bam"
            bash: touch {{bam}}
        "#,
    );
    assert_refused(
        &project,
        "run w.flow",
        str![[r#"
error: align[a] and align[b] both write out.bam
 --> w.flow:3:12
  |
3 |     output bam = "out.bam"
  |            ^^^
  |
  = help: give each task a path of its own, for example by putting its loop variable into the path
"#]],
    );
}

const STEERED: &str = r#"
    step align:
        for s in table("s.csv")
        output bam = "results/{{s.id}}/a.bam"
        bash: touch {{bam}}
    "#;

#[test]
fn a_cell_cannot_steer_an_output() {
    let project = Project::new(STEERED);
    project.write("s.csv", "id,n\n../raw,1\n");
    assert_refused(
        &project,
        "run w.flow",
        str![[r#"
error: the value "../raw" would change which folder or file the output results/../raw/a.bam means
 --> w.flow:3:18
  |
3 |     output bam = "results/{{s.id}}/a.bam"
  |                  ^^^^^^^^^^^^^^^^^^^^^^^^
  |
  = note: a value read from a file can't put `..`, a leading `/` or an empty name in an output path
  = note: in the task align[../raw]
  = help: correct it where it was read from; if such paths are meant, write file(...) around it
"#]],
    );
    for (id, message) in [
        (
            "/etc",
            str![[r#"
error: the value "/etc" would change which folder or file the output results//etc/a.bam means
 --> w.flow:3:18
  |
3 |     output bam = "results/{{s.id}}/a.bam"
  |                  ^^^^^^^^^^^^^^^^^^^^^^^^
  |
  = note: a value read from a file can't put `..`, a leading `/` or an empty name in an output path
  = note: in the task align[/etc]
  = help: correct it where it was read from; if such paths are meant, write file(...) around it
"#]],
        ),
        (
            "",
            str![[r#"
error: the value "" would change which folder or file the output results//a.bam means
 --> w.flow:3:18
  |
3 |     output bam = "results/{{s.id}}/a.bam"
  |                  ^^^^^^^^^^^^^^^^^^^^^^^^
  |
  = note: a value read from a file can't put `..`, a leading `/` or an empty name in an output path
  = note: in the task align[]
  = help: correct it where it was read from; if such paths are meant, write file(...) around it
"#]],
        ),
        (
            "a//b",
            str![[r#"
error: the value "a//b" would change which folder or file the output results/a//b/a.bam means
 --> w.flow:3:18
  |
3 |     output bam = "results/{{s.id}}/a.bam"
  |                  ^^^^^^^^^^^^^^^^^^^^^^^^
  |
  = note: a value read from a file can't put `..`, a leading `/` or an empty name in an output path
  = note: in the task align[a//b]
  = help: correct it where it was read from; if such paths are meant, write file(...) around it
"#]],
        ),
        (
            "a/..",
            str![[r#"
error: the value "a/.." would change which folder or file the output results/a/../a.bam means
 --> w.flow:3:18
  |
3 |     output bam = "results/{{s.id}}/a.bam"
  |                  ^^^^^^^^^^^^^^^^^^^^^^^^
  |
  = note: a value read from a file can't put `..`, a leading `/` or an empty name in an output path
  = note: in the task align[a/..]
  = help: correct it where it was read from; if such paths are meant, write file(...) around it
"#]],
        ),
        (
            ".",
            str![[r#"
error: the value "." would change which folder or file the output results/./a.bam means
 --> w.flow:3:18
  |
3 |     output bam = "results/{{s.id}}/a.bam"
  |                  ^^^^^^^^^^^^^^^^^^^^^^^^
  |
  = note: a value read from a file can't put `..`, a leading `/` or an empty name in an output path
  = note: in the task align[.]
  = help: correct it where it was read from; if such paths are meant, write file(...) around it
"#]],
        ),
    ] {
        project.write("s.csv", format!("id,n\n{id},1\n")).flow("run w.flow").refuses_with(message);
    }
    project.write("s.csv", "id,n\nplate1/a..b,1\n").flow("check w.flow").succeeds();
}

#[test]
fn a_cell_cannot_steer_an_output_by_a_detour() {
    let with_output = |output: &str| {
        let project = Project::new(&STEERED.replace(r#"output bam = "results/{{s.id}}/a.bam""#, output));
        project.write("s.csv", "id\n../project/w.flow\n").flow("check w.flow")
    };
    for (output, message) in [
        (
            r#"output bam = "results" / s.id"#,
            str![[r#"
error: the value "../project/w.flow" would change which folder or file the output results/../project/w.flow means
 --> w.flow:3:18
  |
3 |     output bam = "results" / s.id
  |                  ^^^^^^^^^^^^^^^^
  |
  = note: a value read from a file can't put `..`, a leading `/` or an empty name in an output path
  = note: in the task align[../project/w.flow]
  = help: correct it where it was read from; if such paths are meant, write file(...) around it
"#]],
        ),
        (
            r#"output bam = dir("results/" + s.id)"#,
            str![[r#"
error: the value "../project/w.flow" would change which folder or file the output results/../project/w.flow means
 --> w.flow:3:18
  |
3 |     output bam = dir("results/" + s.id)
  |                  ^^^^^^^^^^^^^^^^^^^^^^
  |
  = note: a value read from a file can't put `..`, a leading `/` or an empty name in an output path
  = note: in the task align[../project/w.flow]
  = help: correct it where it was read from; if such paths are meant, write file(...) around it
"#]],
        ),
        (
            r#"output bam = temp(replace("results/X", "X", s.id))"#,
            str![[r#"
error: the value "../project/w.flow" would change which folder or file the output results/../project/w.flow means
 --> w.flow:3:18
  |
3 |     output bam = temp(replace("results/X", "X", s.id))
  |                  ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^
  |
  = note: a value read from a file can't put `..`, a leading `/` or an empty name in an output path
  = note: in the task align[../project/w.flow]
  = help: correct it where it was read from; if such paths are meant, write file(...) around it
"#]],
        ),
        (
            r#"output bam = join(["results", s.id], "/")"#,
            str![[r#"
error: the value "../project/w.flow" would change which folder or file the output results/../project/w.flow means
 --> w.flow:3:18
  |
3 |     output bam = join(["results", s.id], "/")
  |                  ^^^^^^^^^^^^^^^^^^^^^^^^^^^^
  |
  = note: a value read from a file can't put `..`, a leading `/` or an empty name in an output path
  = note: in the task align[../project/w.flow]
  = help: correct it where it was read from; if such paths are meant, write file(...) around it
"#]],
        ),
        (
            r#"output bam = fileset(s.id, [".a"])"#,
            str![[r#"
error: the value "../project/w.flow" would change which folder or file the output ../project/w.flow means
 --> w.flow:3:18
  |
3 |     output bam = fileset(s.id, [".a"])
  |                  ^^^^^^^^^^^^^^^^^^^^^
  |
  = note: a value read from a file can't put `..`, a leading `/` or an empty name in an output path
  = note: in the task align[../project/w.flow]
  = help: correct it where it was read from; if such paths are meant, write file(...) around it
"#]],
        ),
        (
            r#"output bam = "results/{{parent(s.id)}}/a""#,
            str![[r#"
error: the value "../project/w.flow" would change which folder or file the output results/../project/a means
 --> w.flow:3:18
  |
3 |     output bam = "results/{{parent(s.id)}}/a"
  |                  ^^^^^^^^^^^^^^^^^^^^^^^^^^^^
  |
  = note: a value read from a file can't put `..`, a leading `/` or an empty name in an output path
  = note: in the task align[../project/w.flow]
  = help: correct it where it was read from; if such paths are meant, write file(...) around it
"#]],
        ),
        (
            "input reads = s.id\n        output bam = \"results/{{reads}}.bam\"",
            str![[r#"
error: the value "../project/w.flow" would change which folder or file the output results/../project/w.flow.bam means
 --> w.flow:4:18
  |
4 |     output bam = "results/{{reads}}.bam"
  |                  ^^^^^^^^^^^^^^^^^^^^^^^
  |
  = note: a value read from a file can't put `..`, a leading `/` or an empty name in an output path
  = note: in the task align[../project/w.flow]
  = help: correct it where it was read from; if such paths are meant, write file(...) around it
"#]],
        ),
    ] {
        with_output(output).refuses_with(message);
    }
    for path in ["name(s.id)", r#"replace(s.id, "/", "_")"#, "file(s.id)"] {
        with_output(&format!("output bam = \"{{{{{path}}}}}.bam\"")).succeeds();
    }
}

#[test]
fn an_output_cannot_be_or_hold_what_matters() {
    for (statements, message) in [
        (
            "input \"data/a.txt\"\n    output \"data/a.txt\"",
            str![[r#"
error: data/a.txt is both an input and an output of one task
 --> w.flow:2:11
  |
2 |     input "data/a.txt"
  |           ^^^^^^^^^^^^
  |
  = help: write the result to a path of its own; outputs are cleared before a task starts
"#]],
        ),
        (
            "input \"data/a.txt\"\n    output dir(\"data\")",
            str![[r#"
error: data/a.txt is both an input and an output of one task
 --> w.flow:2:11
  |
2 |     input "data/a.txt"
  |           ^^^^^^^^^^^^
  |
  = help: write the result to a path of its own; outputs are cleared before a task starts
"#]],
        ),
        (
            "for line in lines(\"data/a.txt\")\n    output dir(\"data\")",
            str![[r#"
error: the output data holds the input data/a.txt
 --> w.flow:3:12
  |
3 |     output dir("data")
  |            ^^^^^^^^^^^
  |
  = note: in the task a[x]
  = help: give the output a path of its own
"#]],
        ),
        (
            "for f in glob(\"data/*.txt\")\n    output \"{{f}}.txt\"",
            str![[r#"
error: the output data/a.txt.txt would be taken for an input by the pattern data/*.txt
 --> w.flow:3:12
  |
3 |     output "{{f}}.txt"
  |            ^^^^^^^^^^^
  |
  = note: in the task a[data/a.txt]
  = help: give the output a path of its own
"#]],
        ),
        (
            "output \"w.flow\"",
            str![[r#"
error: the output w.flow is a file that the workflow itself is read from
 --> w.flow:2:12
  |
2 |     output "w.flow"
  |            ^^^^^^^^
  |
  = help: give the output a path of its own
"#]],
        ),
        (
            "output dir(\".\")",
            str![[r#"
error: the output . is or holds the folder of the run
 --> w.flow:2:12
  |
2 |     output dir(".")
  |            ^^^^^^^^
  |
  = help: give the output a path of its own
"#]],
        ),
        (
            "output dir(\"..\")",
            str![[r#"
error: the output .. is or holds the folder of the run
 --> w.flow:2:12
  |
2 |     output dir("..")
  |            ^^^^^^^^^
  |
  = help: give the output a path of its own
"#]],
        ),
        (
            "output \".flow/x\"",
            str![[r#"
error: the output .flow/x is in flow's own folder
 --> w.flow:2:12
  |
2 |     output ".flow/x"
  |            ^^^^^^^^^
  |
  = help: give the output a path of its own
"#]],
        ),
        (
            "output dir(\"out\")\n    bash: true\nstep b:\n    output \"out/b\"",
            str![[r#"
error: b writes out/b and a writes out, one inside the other
 --> w.flow:5:12
  |
5 |     output "out/b"
  |            ^^^^^^^
  |
  = help: only one task may write into a folder that is an output, so move one of the two
"#]],
        ),
        (
            "output \"out/x/a\"\n    bash: true\nstep b:\n    output dir(\"out\")",
            str![[r#"
error: b writes out and a writes out/x/a, one inside the other
 --> w.flow:5:12
  |
5 |     output dir("out")
  |            ^^^^^^^^^^
  |
  = help: only one task may write into a folder that is an output, so move one of the two
"#]],
        ),
        (
            "output dir(\"data\")\n    bash: true\nstep b:\n    input \"data/a.txt\"",
            str![[r#"
error: a would replace data/a.txt, which flow did not write
 |
 = help: move the file away, replace it with --overwrite, or accept it as the task's result with --adopt
"#]],
        ),
    ] {
        let project = Project::new(&format!("step a:\n    {statements}\n    bash: true"));
        assert_refused(project.write("data/a.txt", "x\n"), "run w.flow", message);
    }
}

#[test]
fn each_mistake_is_told_once_with_its_way_out() {
    for (top, own, message) in [
        (
            "param mem = 4G",
            "",
            str![[r#"
error: a param can't be called `mem`, because --mem is already an option
 --> w.flow:2:7
  |
2 | param mem = 4G
  |       ^^^
  |
  = help: for a default, write mem = ...; otherwise choose another name
"#]],
        ),
        (
            "param force = true",
            "",
            str![[r#"
error: a param can't be called `force`, because --force is already an option
 --> w.flow:2:7
  |
2 | param force = true
  |       ^^^^^
  |
  = help: choose another name
"#]],
        ),
        (
            "param n: integer",
            "",
            str![[r#"
error: there is no type `integer`
 --> w.flow:2:10
  |
2 | param n: integer
  |          ^^^^^^^
  |
  = help: choose from: text, int, float, bool, size, duration, file, dir
"#]],
        ),
        (
            "param n: int = \"1\"",
            "",
            str![[r#"
error: expected an int, but this is text
 --> w.flow:2:16
  |
2 | param n: int = "1"
  |                ^^^
  |
  = help: write int(...)
"#]],
        ),
        (
            "param a = 1",
            "",
            str![[r#"
error: the name `a` is already in use
 --> w.flow:3:6
  |
3 | step a:
  |      ^
  |
  = help: choose another name
"#]],
        ),
        (
            "let n = 1",
            "for n in [1]",
            str![[r#"
error: the name `n` is already in use
 --> w.flow:4:9
  |
4 |     for n in [1]
  |         ^
  |
  = help: choose another name
"#]],
        ),
        (
            "let n = m\nlet m = n",
            "when n > 1",
            str![[r#"
error: this is defined in terms of itself
 --> w.flow:2:5
  |
2 | let n = m
  |     ^
"#]],
        ),
        (
            "default b",
            "",
            str![[r#"
error: there is no step `b`
 --> w.flow:2:9
  |
2 | default b
  |         ^
  |
  = help: choose from: a
"#]],
        ),
        (
            "",
            "for n in 3",
            str![[r#"
error: expected a list, but this is an int
 --> w.flow:4:14
  |
4 |     for n in 3
  |              ^
  |
  = help: to count, write range(3)
"#]],
        ),
        (
            "",
            "for n in rang(3)",
            str![[r#"
error: there is no function `rang`
 --> w.flow:4:14
  |
4 |     for n in rang(3)
  |              ^^^^
  |
  = help: did you mean `range`?
"#]],
        ),
        (
            "",
            "for n in [1, 1]",
            str![[r#"
error: two tasks have the same name, a[1]
 --> w.flow:3:6
  |
3 | step a:
  |      ^
  |
  = help: loop over values that differ, for example with unique() or enumerate()
"#]],
        ),
        (
            "",
            "when 1",
            str![[r#"
error: expected a bool, but this is an int
 --> w.flow:4:10
  |
4 |     when 1
  |          ^
  |
  = help: compare it, as in x != none, x != "" or len(x) > 0
"#]],
        ),
        (
            "",
            "when \"1\" > 1",
            str![[r#"
error: `>` does not work on text and an int
 --> w.flow:4:10
  |
4 |     when "1" > 1
  |          ^^^^^^^
  |
  = help: convert one side with int(), float() or str(); a sheet's cell is always text
"#]],
        ),
        (
            "",
            "when len([1], 2) > 0",
            str![[r#"
error: too many arguments for `len`
 --> w.flow:4:10
  |
4 |     when len([1], 2) > 0
  |          ^^^^^^^^^^^
  |
  = help: write len(list)
"#]],
        ),
        (
            "",
            "output \"{{[1]}}\"",
            str![[r#"
error: a list of int can't be part of a text
 --> w.flow:4:15
  |
4 |     output "{{[1]}}"
  |               ^^^
  |
  = help: write join(list, ",")
"#]],
        ),
        (
            "",
            "output \"{{o}}\"\n    let o = 1",
            str![[r#"
error: `o` is used before it is defined
 --> w.flow:4:15
  |
4 |     output "{{o}}"
  |               ^
  |
  = help: move its line above this one
"#]],
        ),
        (
            "",
            "output \"{{numThreads}}\"",
            str![[r#"
error: `numThreads` is known only when a task is about to run
 --> w.flow:4:15
  |
4 |     output "{{numThreads}}"
  |               ^^^^^^^^^^
  |
  = help: use it in the script, or in a `let` that only the script uses
"#]],
        ),
        (
            "",
            "output \"{{wildcards.sample}}\"",
            str![[r#"
error: there is nothing called `wildcards`
 --> w.flow:4:15
  |
4 |     output "{{wildcards.sample}}"
  |               ^^^^^^^^^
  |
  = help: use the variable of the step's `for`
"#]],
        ),
        (
            "",
            "input temp(\"x\")",
            str![[r#"
error: `temp` can be used only in an output
 --> w.flow:4:11
  |
4 |     input temp("x")
  |           ^^^^
  |
  = help: write output name = temp("path")
"#]],
        ),
        (
            "",
            "input \"data/*.fq\"",
            str![[r#"
error: data/*.fq does not exist, and no step writes it
 --> w.flow:4:11
  |
4 |     input "data/*.fq"
  |           ^^^^^^^^^^^
  |
  = help: to find files by a pattern, write glob("...")
"#]],
        ),
        (
            "",
            "input \"{sample}.fq\"",
            str![[r#"
error: {sample}.fq does not exist, and no step writes it
 --> w.flow:4:11
  |
4 |     input "{sample}.fq"
  |           ^^^^^^^^^^^^^
  |
  = help: a placeholder has two braces on each side: {{name}}
"#]],
        ),
        (
            "",
            "output \"results/\"",
            str![[r#"
error: this output is a file, but ends in a slash
 --> w.flow:4:12
  |
4 |     output "results/"
  |            ^^^^^^^^^^
  |
  = help: for a folder, write dir(...)
"#]],
        ),
        (
            "",
            "output pad(1, 300)",
            str![[r#"
error: a name in this path is longer than 255 bytes
 --> w.flow:4:12
  |
4 |     output pad(1, 300)
  |            ^^^^^^^^^^^
"#]],
        ),
        (
            "",
            "mem = 4",
            str![[r#"
error: `4` is not a size
 --> w.flow:4:11
  |
4 |     mem = 4
  |           ^
  |
  = help: schedulers disagree on its unit: write 4M or 4G
"#]],
        ),
        (
            "",
            "walltime = 12:00",
            str![[r#"
error: `12:00` is not a duration
 --> w.flow:4:16
  |
4 |     walltime = 12:00
  |                ^^^^^
  |
  = help: schedulers disagree on what it means: write 12h00m or 12m00s
"#]],
        ),
        (
            "",
            "threads = 4",
            str![[r#"
error: there is no setting `threads`
 --> w.flow:4:5
  |
4 |     threads = 4
  |     ^^^^^^^
  |
  = help: did you mean `numThreads`?
"#]],
        ),
        (
            "",
            "after \"x\"",
            str![[r#"
error: `after` takes a step, or rows of one
 --> w.flow:4:11
  |
4 |     after "x"
  |           ^^^
  |
  = help: to wait for a file, make it an `input`
"#]],
        ),
    ] {
        let project = Project::new(&format!("#\n{top}\nstep a:\n    {own}\n    bash: true"));
        project.flow("run w.flow").refuses_with(message);
    }
}

#[test]
fn a_step_that_expands_later_is_checked_now() {
    let project = Project::new(
        r#"
        step find:
            output ids = "ids"
            bash: seq 2 > {{ids}}
        step work:
            for id in lines(find.ids)
            input "absent.fa"
            bash: true
        "#,
    );
    project.flow("run w.flow").refuses_with(str![[r#"
error: absent.fa does not exist, and no step writes it
 --> w.flow:6:11
  |
6 |     input "absent.fa"
  |           ^^^^^^^^^^^
  |
  = help: paths start at the folder where flow runs; if a task writes this file, declare it there as an `output`
"#]]);
}

#[test]
fn a_file_that_a_task_is_given_cannot_be_its_output_even_with_overwrite() {
    let project = Project::new(
        r#"
        param genome: file
        param out: file = "out.fa"
        param notes: [file] = []
        step copy:
            output out
            bash: cat {{genome}} > {{out}}
        step tidy:
            for note in notes
            output o = "{{stem(note)}}.txt"
            bash: sort {{note}} > {{o}}
        "#,
    );
    project.write("g.fa", "kept").write("a.txt", "kept").flow("run w.flow --genome g.fa").succeeds();
    for (options, message) in [
        (
            "--out ./g.fa",
            str![[r#"
error: g.fa is both an input and an output of one task
 --> w.flow:6:17
  |
6 |     bash: cat {{genome}} > {{out}}
  |                 ^^^^^^
  |
  = help: write the result to a path of its own; outputs are cleared before a task starts
"#]],
        ),
        (
            "--notes a.txt",
            str![[r#"
error: a.txt is both an input and an output of one task
  --> w.flow:10:18
   |
10 |     bash: sort {{note}} > {{o}}
   |                  ^^^^
   |
   = note: in the task tidy[a.txt]
   = help: write the result to a path of its own; outputs are cleared before a task starts
"#]],
        ),
    ] {
        project.flow(&format!("resume --overwrite {options}")).refuses_with(message);
    }
    assert_eq!([project.read("g.fa"), project.read("a.txt")], ["kept", "kept"]);
}

#[test]
fn a_loop_over_its_own_rows_is_refused() {
    let step = |name: &str, over: &str| format!("step {name}:\n for n in range(9)\n for r in {over}\n bash: true\n");
    for (workflow, message) in [
        (
            "step a:\n for r in a\n bash: true".to_owned(),
            str![[r#"
error: this loop can't start, because its list includes tasks that the loop itself would make
 --> w.flow:2:11
  |
2 |  for r in a
  |           ^
  |
  = help: name single earlier rows instead, as in step[n - 1]
"#]],
        ),
        (
            step("a", "a"),
            str![[r#"
error: this loop can't start, because its list includes tasks that the loop itself would make
 --> w.flow:3:11
  |
3 |  for r in a
  |           ^
  |
  = note: in the task a[8]
  = help: name single earlier rows instead, as in step[n - 1]
"#]],
        ),
        (
            step("a", "b") + &step("b", "a"),
            str![[r#"
error: this loop can't start, because its list includes tasks that the loop itself would make
 --> w.flow:7:11
  |
7 |  for r in a
  |           ^
  |
  = note: in the task b[8]
  = help: name single earlier rows instead, as in step[n - 1]
"#]],
        ),
        (
            step("a", "b") + &step("b", "c") + &step("c", "a"),
            str![[r#"
error: this loop can't start, because its list includes tasks that the loop itself would make
  --> w.flow:11:11
   |
11 |  for r in a
   |           ^
   |
   = note: in the task c[8]
   = help: name single earlier rows instead, as in step[n - 1]
"#]],
        ),
    ] {
        Project::new(&workflow).flow("check w.flow").refuses_with(message);
    }
}
