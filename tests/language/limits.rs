//! Past a limit there is a message, and within it large workflows are planned.

use crate::common::{Project, Ran};
use crate::with_idle_step;

fn repeated(count: usize, line: impl Fn(usize) -> String) -> String {
    (1..=count).map(line).collect()
}

/// `x0` is `first`, and each further one is `next` of the one before, which stands for `X`.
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
    for (lines, cause) in [
        ("#".repeat(17 << 20), "limit of 16M"),
        (format!("let x = {}1{}", "(".repeat(100_000), ")".repeat(100_000)), "48 deep"),
        (format!("let x = {}", "\"{{{".repeat(100)), "w.flow:1"),
        (format!("let x = 1{}", " + 1".repeat(10_000)), "operations deep"),
        (format!("let x = {}1", "-".repeat(10_000)), "operations deep"),
        (format!("let x0 = 1\n{}", repeated(100, |n| format!("let x{n} = [x{}]\n", n - 1))), "64 deep"),
        (
            format!("assert x1 > 0\n{}let x2001 = 1", repeated(2000, |n| format!("let x{n} = x{} + 1\n", n + 1))),
            "chain",
        ),
        ("assert len(range(10 ** 12)) > 0".to_owned(), "at most 20000000 items"),
        ("assert pad(1, 10 ** 12) != \"\"".to_owned(), "limit of 256M"),
        ("step a:\n for x in range(9999)\n for y in range(9999)\n bash: true".to_owned(), "at most 20000000 tasks"),
        (
            "step a:\n for x in range(4000)\n for y in range(4000)\n bash: true\nstep b:\n for x in a\n bash: true"
                .to_owned(),
            "tasks",
        ),
        (format!("step a:\n{} bash: true", " when true\n".repeat(5000)), "too long"),
        ("assert len([[x, y] for x in range(10 ** 6) for y in range(10 ** 6)]) > 0".to_owned(), "loops may turn"),
        ("assert len([x for x in range(9999) for y in range(9999)]) > 0".to_owned(), "at most 20000000 items"),
        ("step a:\n for x in range(99999)\n for y in range(99999)\n when x < 0\n bash: true".to_owned(), "tasks"),
        (built_up("[1]", "[X, X]", 50), "at most 1000000000 parts"),
        (built_up("file(\"a\")", "name(replace(X, \"b\", X))", 50), "at most 1000000000 parts"),
        (
            "step a:\n for n in range(600)\n let v = [a[n - 1].v] if n > 0 else 0\n python: {{v}}".to_owned(),
            "500 levels",
        ),
        ("assert pad(1, 10 ** 8)[0] != \"\"".to_owned(), "too long to be indexed"),
        ("assert replace(pad(1, 99999), \"0\", pad(1, 99999)) != \"\"".to_owned(), "limit of 256M"),
        ("import \"w.flow\" as again".to_owned(), "imports itself"),
    ] {
        check_within(512, &with_idle_step(&lines), "").refuses().says(cause);
    }
}

/// These can't be foreseen, so they take up to the limit's own memory.
#[test]
fn what_grows_is_refused_at_the_limit() {
    for (lines, cause) in [
        (built_up("\"ab\"", "X + X", 60), "limit of 256M"),
        (built_up("[1]", "X + X", 60), "at most 20000000 items"),
        (built_up("file(\"a\")", "\"{{X}}{{X}}\"", 60), "at most 20000000 items"),
        ("assert len([pad(x, 10 ** 8) for x in range(1000)]) > 0".to_owned(), "limit of 2G"),
        ("assert len(lines(\"/dev/zero\")) > 0".to_owned(), "larger than 1G"),
        ("assert len(split(pad(1, 10 ** 8), \"0\")) > 0".to_owned(), "at most 20000000 items"),
    ] {
        check_within(3072, &with_idle_step(&lines), "").refuses().says(cause);
    }
}

#[test]
fn loops_that_depend_on_each_other_are_counted_before_memory_runs_out() {
    let pairs =
        |count: usize| Project::new(&format!("step a:\n for x in range({count})\n for y in range(x)\n bash: true"));
    check_within(1024, &pairs(1_000_000), "").refuses().says("at most 20000000 tasks");
    check_within(1024, &pairs(1415), "").succeeds().says("1000405 tasks");
}

#[test]
fn imports_cannot_multiply() {
    let project = with_idle_step("import \"0.flow\" as a");
    for n in 0..30 {
        project.write(format!("{n}.flow"), format!("import \"{0}.flow\" as a\nimport \"{0}.flow\" as b", n + 1));
    }
    check_within(512, project.write("30.flow", "let x = 1"), "").refuses().says("too many imports");
}

#[test]
fn a_file_with_too_much_in_it_is_refused() {
    const COUNT: usize = 20_000_002;
    for (function, content, cause) in [
        ("lines", "a\n".repeat(COUNT), "at most 20000000 items"),
        ("json", format!("[{}1]", "1,".repeat(COUNT)), "at most 20000000 items"),
        ("json", "[".repeat(100_000), "recursion limit"),
        ("table", "a\n".repeat(COUNT), "more than 20 million rows"),
    ] {
        let project = with_idle_step(&format!("assert len({function}(\"data\")) > 0"));
        check_within(1536, project.write("data", content), "").refuses().says(cause);
        std::fs::File::create(project.path("data")).unwrap().set_len(1 << 31).unwrap();
        check_within(512, &project, "").refuses().says("larger than 1G");
    }
}

#[test]
fn a_config_or_params_file_cannot_blow_up() {
    let laughs = repeated(12, |n| format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9)));
    let aliases = "*a,".repeat(10_000);
    for (content, cause) in [
        ("#".repeat(17 << 20), "limit of 16M"),
        ("a: ".to_owned() + &"[".repeat(1 << 20), "nested too deeply"),
        (format!("a:\n {}x", "- ".repeat(10_000)), "recursion limit"),
        (format!("a0: &a0 x\n{laughs}"), "repetition limit"),
        (format!("a: &a [{}]\nb: [{aliases}]", "x,".repeat(10_000)), "aliases written out"),
        (format!("a: &a {}\nb: !tag [{aliases}]", "x".repeat(1 << 20)), "aliases written out"),
    ] {
        let project = with_idle_step("#");
        for option in ["-c big.yml", "--params big.yml"] {
            check_within(512, project.write("big.yml", &content), option).refuses().says(cause);
        }
    }
    let project = with_idle_step("#");
    project.write("config.yml", repeated(10_001, |n| format!("k{n}: 1\n")));
    check_within(512, &project, "").refuses().says("more than 10000 keys");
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
