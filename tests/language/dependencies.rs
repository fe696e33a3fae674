//! A task depends on a file, however the file reaches its script.

use crate::common::Project;

/// Asks for `use` alone, which must bring in `make`.
#[track_caller]
fn assert_depends(statements: &str) {
    let project = Project::new(&format!(
        "step make:\n    output bam = \"out/a.bam\"\n    bash: echo 1 > {{{{bam}}}}\nstep use:\n    {statements}\n"
    ));
    assert_eq!(project.flow("plan w.flow use --json").json()["to_run"], 2, "{statements}");
}

#[test]
fn no_text_function_loses_a_dependency() {
    for expression in [
        r#""--in={{make.bam}}""#,
        r#""--in=" + make.bam"#,
        "str(make.bam)",
        "name(make.bam)",
        "stem(make.bam)",
        r#""{{stem(make.bam)}}.x""#,
        "parent(make.bam)",
        "dir(parent(make.bam))",
        r#"parent(make.bam) / "b""#,
        r#"replace(make.bam, ".bam", "")"#,
        r#"replace("--in=X", "X", make.bam)"#,
        r#"split(make.bam, ".")[0]"#,
        "make.bam[:-4]",
        "pad(make.bam, 20)",
        r#"join([make.bam, "x"], ",")"#,
        r#"join(["{{make.bam}}:{{n}}" for n in range(100)], ",")"#,
        "listfile([make.bam])",
        "{path: make.bam}.path",
        r#"raw("cat {{make.bam}}")"#,
        r#"file("out/a.bam")"#,
    ] {
        assert_depends(&format!("bash: echo {{{{ {expression} }}}}"));
    }
}

#[test]
fn inputs_and_variables_make_dependencies() {
    for statement in [
        "input make.bam",
        r#"input "./out/../out/a.bam""#,
        r#"input dir("out")"#,
        r#"input glob("out/*.bam")"#,
        "env = {BAM: make.bam}",
        r#"env = "BAM={{make.bam}}""#,
    ] {
        assert_depends(&format!("{statement}\n    bash: true"));
    }
}

#[test]
fn a_path_made_from_another_depends_on_the_step_that_writes_it() {
    let project = Project::new(
        r#"
        step make:
            output bam = "a.bam"
            bash: echo 1 > {{bam}}
        step index:
            output bai = "{{make.bam}}.bai"
            bash: cp {{make.bam}} {{bai}}
        step use:
            output o = "used"
            bash: cp {{"{{make.bam}}.bai"}} {{o}}
        "#,
    );
    project.flow("run w.flow use").succeeds();
    assert_eq!(project.read("used"), "1\n");
}

#[test]
fn a_path_that_is_written_out_waits_for_a_step_that_expands_later() {
    let project = Project::new(
        r#"
        step use:
            input parts = ["out/{{n}}.txt" for n in range(40)]
            output o = "all"
            bash: cat {{parts}} | wc -l > {{o}}
        step work:
            for id in lines(find.ids)
            output o = "out/{{id}}.txt"
            bash: echo > {{o}}
        step find:
            output ids = "ids"
            bash: seq 0 39 > {{ids}}
        "#,
    );
    project.flow("run w.flow use").succeeds();
    assert_eq!(project.read("all"), "40\n");
}

#[test]
fn a_file_that_a_script_merely_names_counts_too() {
    let project = Project::new(
        r#"
        step run:
            for s in table("s.csv")
            output o = "{{s.id}}.out"
            bash: bash tool.sh --exclude=drop.txt {{s.data}} > {{o}}; echo $FLOW_TASK >> ran
        "#,
    );
    project.write("s.csv", "id,data\na,a.dat\nb,b.dat\n").write("tool.sh", "true");
    project.write("drop.txt", "").write("a.dat", "").write("b.dat", "").flow("run w.flow").succeeds();
    project.take_ran();
    for (changed, expected) in [("a.dat", 1), ("drop.txt", 2), ("tool.sh", 2)] {
        project.write(changed, "true # changed").flow("run w.flow").succeeds();
        assert_eq!(project.take_ran().len(), expected, "{changed}");
    }
}

#[test]
fn in_another_folder_paths_are_absolute_and_labels_are_not() {
    let project = Project::new(
        r#"
        step make:
            output bam = "out/a.bam"
            bash: echo 1 > {{bam}}
        step use:
            workdir = tmp
            let list = "--list={{listfile([make.bam])}}"
            output o = "used"
            bash:
                printf '%s\n' {{"--out/a.bam={{replace(make.bam, ".bam", ".bai")}}"}} {{parent(make.bam)}} > {{o}}
                echo {{stem(make.bam)}} {{replace(make.bam, "/", "_")}} {{split(make.bam, "/")[1]}} >> {{o}}
                list={{list}}; cat "${list#--list=}" >> {{o}}
        "#,
    );
    project.flow("run w.flow").succeeds();
    let root = project.path("").canonicalize().unwrap();
    assert_eq!(
        project.read("used").replace(root.to_str().unwrap(), "ROOT"),
        "--out/a.bam=ROOT/out/a.bai\nROOT/out\na out_a.bam a.bam\nROOT/out/a.bam\n"
    );
}
