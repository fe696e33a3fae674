//! Past a limit there is a message, and within it large workflows are planned.

use crate::common::Project;
use crate::with_idle_step;

fn repeated(count: usize, line: impl Fn(usize) -> String) -> String {
    (1..=count).map(line).collect()
}

#[test]
fn what_is_too_large_or_too_deep_is_refused() {
    for (lines, cause) in [
        ("#".repeat(17 << 20), "limit of 16M"),
        (format!("let x = {}1{}", "(".repeat(10_000), ")".repeat(10_000)), "48 deep"),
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
    ] {
        with_idle_step(&lines).flow("check w.flow").refuses().says(cause);
    }
}

#[test]
fn a_config_cannot_blow_up() {
    let laughs = repeated(12, |n| format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9)));
    for config in ["a: ".to_owned() + &"[".repeat(1 << 20), format!("a0: &a0 x\n{laughs}")] {
        with_idle_step("#").write("config.yml", config).flow("check w.flow").refuses().says("config.yml");
    }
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
