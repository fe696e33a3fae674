//! What is refused before anything runs.

use crate::common::Project;
use crate::{assert_refused, listing};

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
        r#"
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
        "#,
    );
}

#[test]
fn every_line_that_cannot_be_read_is_shown() {
    let project = Project::new(
        r#"
        rule align:
        step call:
            output vcf = 'a.vcf'
            for s of samples
            bash: echo {{vcf
        "#,
    );
    assert_refused(
        &project,
        "run w.flow",
        r#"
        error: `rule` does not start a statement
         --> w.flow:1:1
          |
        1 | rule align:
          | ^^^^
          |
          = help: did you mean `step name:`?

        error: unexpected `'a.vcf'`
         --> w.flow:3:18
          |
        3 |     output vcf = 'a.vcf'
          |                  ^^^^^^^
          |
          = help: text goes in double quotes: "like this"

        error: unexpected `of`
         --> w.flow:4:11
          |
        4 |     for s of samples
          |           ^^
          |
          = help: the form is: for item in list

        error: this is not a placeholder
         --> w.flow:5:16
          |
        5 |     bash: echo {{vcf
          |                ^^^^^
          |
          = help: a placeholder is {{ expression }}; one brace needs no escape, and {{{{ is two

        4 errors
        "#,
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
        r#"
        error: these tasks wait for each other: hen needs egg needs hen
         --> w.flow:4:6
          |
        4 | step hen:
          |      ^^^
          |
          = help: a task can use only what is written before it starts
        "#,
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
    project.flow("run w.flow").refuses().says("data/2.fq does not exist").says("and 97 more").never_says("data/3.fq");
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
        r#"
        error: align[a] and align[b] both write out.bam
         --> w.flow:3:12
          |
        3 |     output bam = "out.bam"
          |            ^^^
          |
          = help: put what tells the tasks apart into the path
        "#,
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
        r#"
        error: the value "../raw" would steer the output results/../raw/a.bam elsewhere
         --> w.flow:3:18
          |
        3 |     output bam = "results/{{s.id}}/a.bam"
          |                  ^^^^^^^^^^^^^^^^^^^^^^^^
          |
          = note: data in an output's path can't start with /, hold .., or be empty
          = note: in the task align[../raw]
          = help: correct it where it was read from; if such paths are meant, write file(...) around it
        "#,
    );
    for id in ["/etc", "", "a//b", "a/..", "."] {
        project.write("s.csv", format!("id,n\n{id},1\n")).flow("run w.flow").refuses().says("would steer");
    }
    project.write("s.csv", "id,n\nplate1/a..b,1\n").flow("check w.flow").succeeds();
}

#[test]
fn a_cell_cannot_steer_an_output_by_a_detour() {
    let with_output = |output: &str| {
        let project = Project::new(&STEERED.replace(r#"output bam = "results/{{s.id}}/a.bam""#, output));
        project.write("s.csv", "id\n../project/w.flow\n").flow("check w.flow")
    };
    for output in [
        r#"output bam = "results" / s.id"#,
        r#"output bam = dir("results/" + s.id)"#,
        r#"output bam = temp(replace("results/X", "X", s.id))"#,
        r#"output bam = join(["results", s.id], "/")"#,
        r#"output bam = fileset(s.id, [".a"])"#,
        r#"output bam = "results/{{parent(s.id)}}/a""#,
        "input reads = s.id\n        output bam = \"results/{{reads}}.bam\"",
    ] {
        with_output(output).refuses().says("would steer");
    }
    for path in ["name(s.id)", r#"replace(s.id, "/", "_")"#, "file(s.id)"] {
        with_output(&format!("output bam = \"{{{{{path}}}}}.bam\"")).succeeds();
    }
}

#[test]
fn an_output_cannot_be_or_hold_what_matters() {
    for (statements, cause) in [
        ("input \"data/a.txt\"\n    output \"data/a.txt\"", "both an input and an output"),
        ("input \"data/a.txt\"\n    output dir(\"data\")", "both an input and an output"),
        ("for line in lines(\"data/a.txt\")\n    output dir(\"data\")", "holds the input data/a.txt"),
        ("for f in glob(\"data/*.txt\")\n    output \"{{f}}.txt\"", "would be taken for an input"),
        ("output \"w.flow\"", "the workflow itself"),
        ("output dir(\".\")", "the folder of the run"),
        ("output dir(\"..\")", "the folder of the run"),
        ("output \".flow/x\"", "flow's own folder"),
        ("output dir(\"out\")\n    bash: true\nstep b:\n    output \"out/b\"", "one inside the other"),
        ("output \"out/x/a\"\n    bash: true\nstep b:\n    output dir(\"out\")", "one inside the other"),
        ("output dir(\"data\")\n    bash: true\nstep b:\n    input \"data/a.txt\"", "data"),
    ] {
        let project = Project::new(&format!("step a:\n    {statements}\n    bash: true"));
        let before = listing(project.write("data/a.txt", "x\n"));
        project.flow("run w.flow").refuses().says(cause);
        assert_eq!(listing(&project), before);
    }
}

#[test]
fn each_mistake_is_told_once_with_its_way_out() {
    for (top, own, cause) in [
        ("param mem = 4G", "", "--mem already works"),
        ("param force = true", "", "--force already works"),
        ("param n: integer", "", "there is no type `integer`"),
        ("param n: int = \"1\"", "", "expected an int, but this is text"),
        ("param a = 1", "", "the name `a` is already in use"),
        ("let n = 1", "for n in [1]", "the name `n` is already in use"),
        ("let n = m\nlet m = n", "when n > 1", "defined in terms of itself"),
        ("default b", "", "there is no step `b`"),
        ("", "for n in 3", "write range(3)"),
        ("", "for n in rang(3)", "did you mean `range`?"),
        ("", "for n in [1, 1]", "two tasks are both a[1]"),
        ("", "when 1", "expected a bool"),
        ("", "when \"1\" > 1", "convert with int()"),
        ("", "when len([1], 2) > 0", "too many arguments"),
        ("", "output \"{{[1]}}\"", "join(list"),
        ("", "output \"{{o}}\"\n    let o = 1", "move its line above"),
        ("", "output \"{{numThreads}}\"", "known only when a task is about to run"),
        ("", "output \"{{wildcards.sample}}\"", "the step's `for`"),
        ("", "input temp(\"x\")", "marks an output"),
        ("", "input \"data/*.fq\"", "glob("),
        ("", "input \"{sample}.fq\"", "two braces"),
        ("", "output \"results/\"", "dir(...)"),
        ("", "output pad(1, 300)", "longer than 255 bytes"),
        ("", "mem = 4", "write 4M or 4G"),
        ("", "walltime = 12:00", "12h00m or 12m00s"),
        ("", "threads = 4", "did you mean `numThreads`?"),
        ("", "after \"x\"", "a file is an `input`"),
    ] {
        let project = Project::new(&format!("#\n{top}\nstep a:\n    {own}\n    bash: true"));
        project.flow("run w.flow").refuses().says(cause).says("w.flow:").says("^").never_says(" errors");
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
    project.flow("run w.flow").refuses().says("absent.fa does not exist");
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
    for options in ["--out ./g.fa", "--notes a.txt"] {
        project.flow(&format!("resume --overwrite {options}")).refuses().says("both an input and an output");
    }
    assert_eq!([project.read("g.fa"), project.read("a.txt")], ["kept", "kept"]);
}

#[test]
fn a_loop_over_its_own_rows_is_refused() {
    let step = |name: &str, over: &str| format!("step {name}:\n for n in range(9)\n for r in {over}\n bash: true\n");
    for workflow in [
        "step a:\n for r in a\n bash: true".to_owned(),
        step("a", "a"),
        step("a", "b") + &step("b", "a"),
        step("a", "b") + &step("b", "c") + &step("c", "a"),
    ] {
        Project::new(&workflow).flow("check w.flow").refuses().says("rows that it would have to make itself");
    }
}
