//! Past a limit there is a message, and within it large workflows are planned.

use snapbox::str;

use crate::common::{Project, Ran};
use crate::{Snapshots, with_idle_step};

fn repeated(count: usize, line: impl Fn(usize) -> String) -> String {
    (1..=count).map(line).collect()
}

/// A chain of `let`s. The first is `first`, and each other is `next`, in which `X` stands for the one before.
fn built_up(first: &str, next: &str, count: usize) -> String {
    let line = |n: usize| format!("let x{n} = {}\n", next.replace('X', &format!("x{}", n - 1)));
    format!("let x0 = {first}\n{}assert x{count} != none", repeated(count, line))
}

/// As on a login node that caps each process's memory.
fn check_within(mebibytes: usize, project: &Project, options: &str) -> Ran {
    project.bash(&format!("ulimit -v {}; flow check w.flow {options}", mebibytes << 10))
}

#[test]
fn what_is_too_large_or_too_deep_is_refused() {
    for (lines, message) in [
        (
            "#".repeat(17 << 20),
            str![[r#"
error: w.flow is larger than the limit of 16M
 |
 = help: keep long lists in files of their own, and read them with table() or lines()
"#]],
        ),
        (
            format!("let x = {}1{}", "(".repeat(100_000), ")".repeat(100_000)),
            str![[r#"
error: unexpected `((((((((((((((((((((((((`
 --> w.flow:1:58
  |
1 | let x = (((((((((((((((((((((((((((((((((((((((((((((((((((((((((((((((((((((((((((((((((((((((((((((((((((((((((((((((((((((((((((((...
  |                                                          ^^^^^^^^^^^^^^^^^^^^^^^^
  |
  = help: brackets may be nested at most 48 deep
"#]],
        ),
        (
            format!("let x = {}", "\"{{{".repeat(100)),
            str![[r#"
error: unexpected `{{"{{{"{{{"{{{"{{{"{{{"{`
 --> w.flow:1:207
  |
1 | ...{{{"{{{"{{{"{{{"{{{"{{{"{{{"{{{"{{{"{{{"{{{"{{{"{{{"{{{"{{{"{{{"{{{"{{{"{{{"{{{"{{{"{{{"{{{"{{{"{{{"{{{"{{{"{{{"{{{"{{{"{{{"{{{"{{...
  |                                                         ^^^^^^^^^^^^^^^^^^^^^^^^
  |
  = help: brackets may be nested at most 48 deep
"#]],
        ),
        (
            format!("let x = 1{}", " + 1".repeat(10_000)),
            str![[r#"
error: this expression is more than 200 operations deep
 --> w.flow:1:9
  |
1 | let x = 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1...
  |         ^
  |
  = help: split it up with `let`
"#]],
        ),
        (
            format!("let x = {}1", "-".repeat(10_000)),
            str![[r#"
error: this expression is more than 200 operations deep
 --> w.flow:1:9
  |
1 | let x = -----------------------------------------------------------------------------------------------------------------------------...
  |         ^
  |
  = help: split it up with `let`
"#]],
        ),
        (
            format!("let x0 = 1\n{}", repeated(100, |n| format!("let x{n} = [x{}]\n", n - 1))),
            str![[r#"
error: this value is too large
  --> w.flow:65:5
   |
65 | let x64 = [x63]
   |     ^^^
   |
   = help: values may be nested at most 64 deep
"#]],
        ),
        (
            format!("assert x1 > 0\n{}let x2001 = 1", repeated(2000, |n| format!("let x{n} = x{} + 1\n", n + 1))),
            str![[r#"
error: this depends on a chain of more than 500 other values
   --> w.flow:251:12
    |
251 | let x250 = x251 + 1
    |            ^^^^^^^^
"#]],
        ),
        (
            "assert len(range(10 ** 12)) > 0".to_owned(),
            str![[r#"
error: a list may have at most 20000000 items
 --> w.flow:1:12
  |
1 | assert len(range(10 ** 12)) > 0
  |            ^^^^^^^^^^^^^^^
"#]],
        ),
        (
            "assert pad(1, 10 ** 12) != \"\"".to_owned(),
            str![[r#"
error: this text is longer than the limit of 256M
 --> w.flow:1:8
  |
1 | assert pad(1, 10 ** 12) != ""
  |        ^^^^^^^^^^^^^^^^
"#]],
        ),
        (
            "step a:\n for x in range(9999)\n for y in range(9999)\n bash: true".to_owned(),
            str![[r#"
error: a workflow may have at most 20000000 tasks
 --> w.flow:1:6
  |
1 | step a:
  |      ^
  |
  = help: let each task do more, for example with chunks()
"#]],
        ),
        (
            "step a:\n for x in range(4000)\n for y in range(4000)\n bash: true\nstep b:\n for x in a\n bash: true"
                .to_owned(),
            str![[r#"
error: a workflow may have at most 20000000 tasks
 --> w.flow:5:6
  |
5 | step b:
  |      ^
  |
  = help: let each task do more, for example with chunks()
"#]],
        ),
        (
            format!("step a:\n{} bash: true", " when true\n".repeat(5000)),
            str![[r#"
error: the step `a` is too long
 --> w.flow:1:6
  |
1 | step a:
  |      ^
  |
  = help: a step may have 1000 statements, of which 64 may be `for` or `when`
"#]],
        ),
        (
            "assert len([[x, y] for x in range(10 ** 6) for y in range(10 ** 6)]) > 0".to_owned(),
            str![[r#"
error: nested loops may have at most 1000000000 iterations
 --> w.flow:1:12
  |
1 | assert len([[x, y] for x in range(10 ** 6) for y in range(10 ** 6)]) > 0
  |            ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^
"#]],
        ),
        (
            "assert len([x for x in range(9999) for y in range(9999)]) > 0".to_owned(),
            str![[r#"
error: a list may have at most 20000000 items
 --> w.flow:1:12
  |
1 | assert len([x for x in range(9999) for y in range(9999)]) > 0
  |            ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^
"#]],
        ),
        (
            "step a:\n for x in range(99999)\n for y in range(99999)\n when x < 0\n bash: true".to_owned(),
            str![[r#"
error: a workflow may have at most 20000000 tasks
 --> w.flow:1:6
  |
1 | step a:
  |      ^
  |
  = help: let each task do more, for example with chunks()
"#]],
        ),
        (
            built_up("[1]", "[X, X]", 50),
            str![[r#"
error: a value may have at most 1000000000 parts
  --> w.flow:30:11
   |
30 | let x29 = [x28, x28]
   |           ^^^^^^^^^^
"#]],
        ),
        (
            built_up("file(\"a\")", "name(replace(X, \"b\", X))", 50),
            str![[r#"
error: a value may have at most 1000000000 parts
  --> w.flow:29:16
   |
29 | let x28 = name(replace(x27, "b", x27))
   |                ^^^^^^^^^^^^^^^^^^^^^^
"#]],
        ),
        (
            "step a:\n for n in range(600)\n let v = [a[n - 1].v] if n > 0 else 0\n python: {{v}}".to_owned(),
            str![[r#"
error: this value is built up more than 500 levels deep
 --> w.flow:3:10
  |
3 |  let v = [a[n - 1].v] if n > 0 else 0
  |          ^^^^^^^^^^^^
  |
  = note: in the task a[501]

error: this value is nested more than 32 levels deep
 --> w.flow:4:10
  |
4 |  python: {{v}}
  |          ^^^^^
  |
  = note: in the task a[33]
  = help: pass the file that it came from, and read that in the script

2 errors
"#]],
        ),
        (
            "assert pad(1, 10 ** 8)[0] != \"\"".to_owned(),
            str![[r#"
error: this text is too long to be indexed or sliced
 --> w.flow:1:8
  |
1 | assert pad(1, 10 ** 8)[0] != ""
  |        ^^^^^^^^^^^^^^^^^^
"#]],
        ),
        (
            "assert replace(pad(1, 99999), \"0\", pad(1, 99999)) != \"\"".to_owned(),
            str![[r#"
error: this text is longer than the limit of 256M
 --> w.flow:1:8
  |
1 | assert replace(pad(1, 99999), "0", pad(1, 99999)) != ""
  |        ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^
"#]],
        ),
        (
            "import \"w.flow\" as again".to_owned(),
            str![[r#"
error: w.flow imports itself
 --> w.flow:1:8
  |
1 | import "w.flow" as again
  |        ^^^^^^^^
  |
  = help: move what the files share into another file, and import that from both
"#]],
        ),
    ] {
        check_within(512, &with_idle_step(&lines), "").refuses_with(message);
    }
}

/// flow can't tell in advance how large these get, so they need as much memory as the limit allows.
#[test]
fn what_grows_is_refused_at_the_limit() {
    for (lines, message) in [
        (
            built_up("\"ab\"", "X + X", 60),
            str![[r#"
error: this text is longer than the limit of 256M
  --> w.flow:29:11
   |
29 | let x28 = x27 + x27
   |           ^^^^^^^^^
"#]],
        ),
        (
            built_up("[1]", "X + X", 60),
            str![[r#"
error: a list may have at most 20000000 items
  --> w.flow:26:11
   |
26 | let x25 = x24 + x24
   |           ^^^^^^^^^
"#]],
        ),
        (
            built_up("file(\"a\")", "\"{{X}}{{X}}\"", 60),
            str![[r#"
error: a list may have at most 20000000 items
  --> w.flow:26:11
   |
26 | let x25 = "{{x24}}{{x24}}"
   |           ^^^^^^^^^^^^^^^^
"#]],
        ),
        (
            "assert len([pad(x, 10 ** 8) for x in range(1000)]) > 0".to_owned(),
            str![[r#"
error: this list needs more memory than the limit of 2G
 --> w.flow:1:12
  |
1 | assert len([pad(x, 10 ** 8) for x in range(1000)]) > 0
  |            ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^
"#]],
        ),
        (
            "assert len(lines(\"/dev/zero\")) > 0".to_owned(),
            str![[r#"
error: /dev/zero is larger than 1G, the most that a workflow reads
 --> w.flow:1:12
  |
1 | assert len(lines("/dev/zero")) > 0
  |            ^^^^^^^^^^^^^^^^^^
  |
  = help: read the file in a step's script instead
"#]],
        ),
        (
            "assert len(split(pad(1, 10 ** 8), \"0\")) > 0".to_owned(),
            str![[r#"
error: a list may have at most 20000000 items
 --> w.flow:1:12
  |
1 | assert len(split(pad(1, 10 ** 8), "0")) > 0
  |            ^^^^^^^^^^^^^^^^^^^^^^^^^^^
"#]],
        ),
    ] {
        check_within(3072, &with_idle_step(&lines), "").refuses_with(message);
    }
}

#[test]
fn loops_that_depend_on_each_other_are_counted_before_memory_runs_out() {
    let pairs =
        |count: usize| Project::new(&format!("step a:\n for x in range({count})\n for y in range(x)\n bash: true"));
    check_within(1024, &pairs(1_000_000), "").refuses_with(str![[r#"
error: a workflow may have at most 20000000 tasks
 --> w.flow:1:6
  |
1 | step a:
  |      ^
  |
  = note: in the task a[1414,1009]
  = help: let each task do more, for example with chunks()
"#]]);
    check_within(1024, &pairs(1415), "").succeeds().says("1000405 tasks");
}

#[test]
fn imports_cannot_multiply() {
    let project = with_idle_step("import \"0.flow\" as a");
    for n in 0..30 {
        project.write(format!("{n}.flow"), format!("import \"{0}.flow\" as a\nimport \"{0}.flow\" as b", n + 1));
    }
    check_within(512, project.write("30.flow", "let x = 1"), "").refuses_with(str![[r#"
error: too many imports
 --> 29.flow:2:8
  |
2 | import "30.flow" as b
  |        ^^^^^^^^^
  |
  = help: a workflow may have 10000 imports, nested 32 deep, of 16M in all
"#]]);
}

#[test]
fn a_file_with_too_much_in_it_is_refused() {
    const COUNT: usize = 20_000_002;
    for (function, content, message) in [
        (
            "lines",
            "a\n".repeat(COUNT),
            str![[r#"
error: a list may have at most 20000000 items
 --> w.flow:1:12
  |
1 | assert len(lines("data")) > 0
  |            ^^^^^^^^^^^^^
"#]],
        ),
        (
            "json",
            format!("[{}1]", "1,".repeat(COUNT)),
            str![[r#"
error: data: a list may have at most 20000000 items at line 1 column 40000003
 --> w.flow:1:12
  |
1 | assert len(json("data")) > 0
  |            ^^^^^^^^^^^^
"#]],
        ),
        (
            "json",
            "[".repeat(100_000),
            str![[r#"
error: data: recursion limit exceeded at line 1 column 128
 --> w.flow:1:12
  |
1 | assert len(json("data")) > 0
  |            ^^^^^^^^^^^^
"#]],
        ),
        (
            "table",
            "a\n".repeat(COUNT),
            str![[r#"
error: data: the sheet is too large: it has more than 20 million rows
 --> w.flow:1:12
  |
1 | assert len(table("data")) > 0
  |            ^^^^^^^^^^^^^
  |
  = help: a sheet lists tasks; hand data of this size to a step as an input file
"#]],
        ),
    ] {
        let project = with_idle_step(&format!("assert len({function}(\"data\")) > 0"));
        check_within(1536, project.write("data", content), "").refuses_with(message);
    }
    for (function, message) in [
        (
            "lines",
            str![[r#"
error: data is larger than 1G, the most that a workflow reads
 --> w.flow:1:12
  |
1 | assert len(lines("data")) > 0
  |            ^^^^^^^^^^^^^
  |
  = help: read the file in a step's script instead
"#]],
        ),
        (
            "json",
            str![[r#"
error: data is larger than 1G, the most that a workflow reads
 --> w.flow:1:12
  |
1 | assert len(json("data")) > 0
  |            ^^^^^^^^^^^^
  |
  = help: read the file in a step's script instead
"#]],
        ),
        (
            "table",
            str![[r#"
error: data is larger than 1G, the most that a workflow reads
 --> w.flow:1:12
  |
1 | assert len(table("data")) > 0
  |            ^^^^^^^^^^^^^
  |
  = help: read the file in a step's script instead
"#]],
        ),
    ] {
        let project = with_idle_step(&format!("assert len({function}(\"data\")) > 0"));
        std::fs::File::create(project.path("data")).unwrap().set_len(1 << 31).unwrap();
        check_within(512, &project, "").refuses_with(message);
    }
}

#[test]
fn a_config_or_params_file_cannot_blow_up() {
    let laughs = repeated(12, |n| format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9)));
    let aliases = "*a,".repeat(10_000);
    for (content, message) in [
        (
            "#".repeat(17 << 20),
            str![[r#"
error: big.yml is larger than the limit of 16M
 |
 = help: keep long lists in files of their own, and read them with table() or lines()
"#]],
        ),
        (
            "a: ".to_owned() + &"[".repeat(1 << 20),
            str![[r#"
error: brackets are nested too deeply
 --> big.yml:1:1004
  |
1 | ...[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[...
  |                                                                    ^
"#]],
        ),
        (
            format!("a:\n {}x", "- ".repeat(10_000)),
            str![[r#"
error: this is not valid YAML: recursion limit exceeded
 --> big.yml:2:256
  |
2 | ...- - - - - - - - - - - - - - - - - - - - - - - - - - - - - - - - - - - - - - - - - - - - - - - - - - - - - - - - - - - - - - - - - ...
  |                                                                    ^
  |
  = help: each line is `key: value`
"#]],
        ),
        (
            format!("a0: &a0 x\n{laughs}"),
            str![[r#"
error: this is not valid YAML: repetition limit exceeded
 --> big.yml:1:1
  |
1 | a0: &a0 x
  | ^
  |
  = help: each line is `key: value`
"#]],
        ),
        (
            format!("a: &a [{}]\nb: [{aliases}]", "x,".repeat(10_000)),
            str!["error: with its aliases written out, big.yml is larger than the limit of 16M"],
        ),
        (
            format!("a: &a {}\nb: !tag [{aliases}]", "x".repeat(1 << 20)),
            str!["error: with its aliases written out, big.yml is larger than the limit of 16M"],
        ),
    ] {
        let project = with_idle_step("#");
        let as_config = check_within(512, project.write("big.yml", &content), "-c big.yml");
        assert_eq!(check_within(512, &project, "--params big.yml").refuses().stderr, as_config.stderr);
        as_config.refuses_with(message);
    }
    let project = with_idle_step("#");
    project.write("config.yml", repeated(10_001, |n| format!("k{n}: 1\n")));
    check_within(512, &project, "").refuses_with(str!["error: config.yml has more than 10000 keys"]);
}

#[test]
fn params_that_a_program_wrote_on_one_line_are_read() {
    let project = with_idle_step("param samples = {}\nassert len(items(samples)) == 100000");
    let entries = repeated(100_000, |n| format!("\"s\\u00e9{n}\": 1,"));
    project.write("p.json", format!("{{\"samples\": {{{}}}}}", entries.trim_end_matches(',')));
    check_within(512, &project, "--params p.json").succeeds();
}

#[test]
fn ten_million_tasks_pass_the_count() {
    let project =
        Project::new("step a:\n for x in range(5000)\n for y in range(2000)\n bash: true\nstep b:\n bash: true");
    project.flow("check w.flow b").succeeds();
}

#[test]
fn a_long_chain_and_all_to_all_are_planned() {
    let project = Project::new(
        r#"
        step chain:
            for n in range(10000)
            input before = chain[n + 1].o if n < 9999 else none
            output o = "chain/{{n}}"
            bash: touch {{o}}
        step all:
            for n in range(10000)
            output o = "all/{{n}}"
            input links = chain.o
            bash: cat {{links}} {{listfile(links)}} {{join(links, ",")}} > {{o}}
        "#,
    );
    project.flow("check w.flow").succeeds().says("20000 tasks");
}

#[test]
fn a_file_of_many_steps_is_planned() {
    let step = |n: usize| format!("step s{n}:\n output o = \"{n}\"\n bash: cp {{{{s{}.o}}}} {{{{o}}}}\n", n + 1);
    let project = Project::new(&(repeated(1999, step) + "step s2000:\n output o = \"first\"\n bash: touch {{o}}"));
    project.flow("check w.flow").succeeds().says("2000 steps");
}
