//! What newcomers type, and what they are told.

use crate::common::Project;
use crate::with_idle_step;

fn step(lines: &str) -> Project {
    let project = Project::empty();
    project.write("w.flow", format!("step a:\n    {}\n", lines.replace('\n', "\n    ")));
    project
}

#[test]
fn a_path_is_not_read_as_a_shell_would() {
    for (path, name) in [("~/x", "HOME"), ("$SCRATCH/x", "SCRATCH"), ("a/{{1 + 1}}/${USER}/{{1 + 1}}", "USER")] {
        for role in ["input", "output"] {
            let project = step(&format!("{role} \"{path}\"\nbash: true"));
            project.flow("check w.flow").refuses().says(&format!("env(\"{name}\")"));
        }
    }
    let project = step("for id in lines(\"ids\")\noutput o = \"{{id}}.txt\"\nbash: touch {{o}}");
    project.write("ids", "a$b\n").flow("run w.flow").succeeds();
    assert!(project.exists("a$b.txt"));
}

#[test]
fn an_empty_cell_leaves_no_file_without_a_stem() {
    let project = step("for r in table(\"s.csv\")\noutput o = \"out/{{r.id}}.txt\"\nbash: touch {{o}}");
    project.write("s.csv", "id,n\n,1\n").flow("check w.flow").refuses().says("out/.txt");
    project.edit("w.flow", "out/", "out/x").flow("check w.flow").succeeds();
}

#[test]
#[ignore = "needs R"]
fn r_pastes_whole_numbers_in_full_and_multiplies_them_safely() {
    let project = step("let n = 100000\noutput o = \"o\"\nR: writeLines(paste({{n}}, {{n}} * {{n}}, 1e-50), {{o}})");
    project.flow("run w.flow").succeeds();
    assert_eq!(project.read("o"), "100000 10000000000 1e-50\n");
}

#[test]
fn another_spelling_of_a_path_reruns_nothing() {
    let project = Project::new("param g: file\nstep a:\n    bash: echo {{g}} {{\"{{g}}.fai\"}}\n");
    project.write("ref.fa", "").flow("run w.flow --g ref.fa").succeeds();
    project.flow("run w.flow --g ./ref.fa").succeeds().says("nothing ran");
}

#[test]
fn pythons_nan_and_infinity_are_floats() {
    let project = step("let m = json(\"m.json\")\n    bash: echo {{m.loss}} {{min(m.loss)}} {{m.note}} > o");
    project.write("m.json", r#"{"note": 1, "note": "a \" NaN", "loss": [NaN, Infinity,-Infinity, -1]}"#);
    project.flow("run w.flow").succeeds();
    assert_eq!(project.read("o"), "nan inf -inf -1 -inf a \" NaN\n");
    project.write("m.json", "[1,\nNaNa]").flow("check w.flow").refuses().says("m.json: expected `,` or `]` at line 2");
}

#[test]
fn a_negative_float_may_have_an_exponent() {
    let project = Project::new("param off = 0.5\nparam xs = [0.5]\nstep a:\n    bash: echo {{off}} {{xs}} > o\n");
    project.flow("run w.flow --off -1e-3 --xs 1.5 -2e-2 2.5").succeeds();
    assert_eq!(project.read("o"), "-0.001 1.5 -0.02 2.5\n");
}

#[test]
fn slips_in_a_step_are_explained() {
    for (lines, help) in [
        ("python: for i in range(2):\n    print(i)", "start the script on the line below"),
        ("bash: |\n    true", "a script needs no `|`"),
        ("bash: awk '{{print}}'", "write {{{{ for {{"),
        ("bash: docker inspect -f '{{.Id}}'", "write {{{{ for {{"),
        ("numThreads = 8/2\nbash: true", "divide with //"),
    ] {
        step(lines).flow("check w.flow").refuses().says(help);
    }
    Project::new("step bwa-mem:\n    bash: true\n").flow("check w.flow").refuses().says("no dash");
}

#[test]
fn slips_in_options_are_explained() {
    let project = with_idle_step("param min_quality = 3\n");
    for (options, help) in [
        ("--min_quality 0.5", "`: float`"),
        ("--min-q 1", "did you mean --min_quality?"),
        ("--mem=0G", "`mem` can't be zero"),
        ("'idle[a]'", "remove that output"),
        ("--force 'idle[a,b]'", "remove that output"),
    ] {
        project.flow(&format!("run w.flow {options}")).refuses().says(help);
    }
}

#[test]
fn a_limit_can_be_lifted() {
    let project = step("for i in range(3)\nbash: echo {{i}} >> ran");
    project.flow("run w.flow --limit 1").succeeds().says("`flow resume --limit none`");
    project.flow("resume --limit none").succeeds();
    assert_eq!(project.take_ran().len(), 3);
}

#[test]
fn a_step_without_tasks_is_mentioned() {
    let project = Project::new(
        r#"
        step find:
            output ids = "ids"
            bash: echo x > {{ids}}
        step some:
            for id in lines(find.ids)
            bash: true
        step empty:
            for id in lines(find.ids)
            when id == "y"
            bash: true
        "#,
    );
    project.flow("run w.flow").succeeds().says("empty: no tasks").never_says("some: no tasks");
    project.flow("run w.flow find").succeeds().never_says("no tasks");
}

#[test]
fn force_takes_an_imports_name() {
    let project = with_idle_step("import \"lib.flow\" as qc\n");
    project.write("lib.flow", "step a:\n    bash: echo a >> ran\nstep b:\n    bash: echo b >> ran\n");
    project.flow("run w.flow qc").succeeds();
    project.take_ran();
    project.flow("resume --force qc").succeeds();
    assert_eq!(project.take_ran(), ["a", "b"]);
}
