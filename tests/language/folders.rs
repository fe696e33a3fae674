//! A folder that one task reads and others write into.

use crate::common::Project;

fn filled_at_run_time(reading: &str) -> Project {
    let steps = r#"
        param n = 3
        param results: dir = "c"
        step all:
            output o = "all.txt"
            READING
        step cut:
            output parts = dir("parts")
            bash: test {{n}} != 0; seq {{n}} | split -l 1 - {{parts}}/
        step count:
            for p in glob(cut.parts, "*")
            output o = "c/{{name(p)}}"
            bash: cat {{p}} > {{o}}
        "#;
    Project::new(&steps.replace("READING", &reading.replace("; ", "\n            ")))
}

#[test]
fn a_reader_waits_for_writers_that_are_found_during_the_run() {
    for reading in [
        r#"input d = dir("c"); bash: cat {{d}}/* > {{o}}"#,
        r#"input d = "c"; bash: cat {{d}}/* > {{o}}"#,
        r#"after count; input d = dir("c"); bash: cat {{d}}/* > {{o}}"#,
        "bash: cat {{results}}/* > {{o}}",
    ] {
        let project = filled_at_run_time(reading);
        project.flow("run w.flow all").succeeds();
        assert_eq!(project.read("all.txt"), "1\n2\n3\n", "{reading}");
        project.flow("run w.flow --n 5").succeeds();
        assert_eq!(project.read("all.txt"), "1\n2\n3\n4\n5\n", "{reading}");
        project.flow("resume").succeeds().says("nothing ran");
    }
}

#[test]
fn a_reader_does_not_run_if_a_failure_hides_the_writers() {
    let project = filled_at_run_time(r#"input d = dir("c"); bash: ls {{d}} > {{o}}"#);
    project.write("c/old", "").flow("run w.flow --n 0").fails();
    assert!(!project.exists("all.txt"));
}

#[test]
fn a_folder_that_results_go_to_is_no_input() {
    let project = Project::new(
        r#"
        param out: dir = "out"
        step first:
            output o = "first"
            bash: echo {{out}} > {{o}}
        step second:
            for n in range(2)
            output o = out / "{{n}}"
            bash: cp {{first.o}} {{out}}/{{n}}
        "#,
    );
    project.flow("run w.flow").succeeds();
    project.write("out/other", "").flow("resume").succeeds().says("nothing ran");
}

#[test]
fn temporary_files_in_an_input_folder_stay() {
    let project = Project::new(
        r#"
        step part:
            for i in range(2)
            output o = temp("parts/{{i}}")
            bash: echo {{i}} > {{o}}
        step joined:
            output o = "joined"
            bash: cat {{part.o}} > {{o}}
        # more
        "#,
    );
    project.flow("run w.flow").succeeds();
    assert!(!project.exists("parts/0"));
    let reader = "step all:\n    input d = dir(\"parts\")\n    output o = \"all\"\n    bash: cat {{d}}/* > {{o}}";
    project.edit("w.flow", "# more", reader).flow("run w.flow").succeeds();
    assert_eq!(project.read("all"), "0\n1\n");
    assert!(project.exists("parts/0"));
    project.flow("resume").succeeds().says("nothing ran");
}
