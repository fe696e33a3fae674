//! Sources that are large, and sources that have been archived.

use snapbox::{assert_data_eq, str};

use crate::common::Project;
use crate::{NOTHING, finished_pipeline, reruns};

/// Changes one byte that no sample reads.
const EDIT: &str = "printf x | dd of=big bs=1 seek=1000000 conv=notrunc status=none";

#[test]
fn a_large_source_is_known_by_its_content_however_a_task_comes_by_it() {
    let workflows = [
        "step a:\n    input \"big\"\n    bash: echo $FLOW_TASK >> ran",
        "step a:\n    bash: echo $FLOW_TASK >> ran; test -s big",
        "step a:\n    input dir(\"linked\")\n    bash: echo $FLOW_TASK >> ran",
        "step link:\n    output o = \"o\"\n    bash: ln -s big {{o}}\nstep a:\n    bash: echo $FLOW_TASK >> ran; test -s {{link.o}}",
    ];
    for workflow in workflows {
        let project = Project::new(workflow);
        let after = |change: &str| {
            project.bash(change).succeeds();
            reruns(&project, "run w.flow")
        };
        assert_eq!(after("truncate -s 65M big; mkdir linked; ln -s ../big linked"), ["a"], "{workflow}");
        assert_eq!(after("touch -d tomorrow big"), NOTHING, "{workflow}");
        assert_eq!(after("rm -f o"), NOTHING, "{workflow}");
        assert_eq!(after("cp big copy; mv copy big"), NOTHING, "{workflow}");
        assert_eq!(after(&format!("touch -r big old; {EDIT}; touch -r old big")), ["a"], "{workflow}");
        assert_eq!(after("touch big"), NOTHING, "{workflow}");
        assert_eq!(after(&EDIT.replace("printf x", "printf y")), ["a"], "{workflow}");
    }
}

#[test]
fn huge_files_of_one_size_and_mtime_are_told_apart_without_reading_them() {
    let project = Project::new(
        r#"
        param model: file = "A"
        step stage:
            output o = "model"
            bash: ln -s {{model}} {{o}}
        step use:
            input "given"
            output o = "o"
            bash: head -qc 1 {{stage.o}} given > {{o}}
        "#,
    );
    project
        .bash("for x in A B given C; do echo $x > $x; truncate -s 1T $x; done; touch -d 2026-01-01 A B given C")
        .succeeds();
    project.flow("run w.flow").succeeds();
    project.flow("resume --model B").succeeds();
    assert_eq!(project.read("o"), "Bg");
    project.bash("mv C given; flow resume").succeeds();
    assert_eq!(project.read("o"), "BC");
}

#[test]
fn an_archived_source_matters_only_to_a_task_that_must_run() {
    let project = finished_pipeline();
    project.remove("in/a.txt").write("in/b.txt", "six\n").flow("resume").succeeds().says("in/a.txt is gone");
    assert_eq!(project.take_ran(), ["gather", "mark[b]", "upper[b]"]);
    assert_eq!(project.read("out/all.txt"), "ONE!\nSIX!\n");
    assert_data_eq!(
        project.flow("resume --force upper").refuses().stderr,
        str![[r#"
error: in/a.txt does not exist, and no step writes it
 --> w.flow:4:11
  |
4 |     input text = "in/{{id}}.txt"
  |           ^^^^
  |
  = note: a task that uses it has to run, since it is forced
  = note: in the task upper[a]
  = help: bring the file back


"#]]
    );
    assert_eq!(reruns(project.write("in/a.txt", "one\n"), "resume"), NOTHING);
    project.remove("in/a.txt").remove("out/a.upper").flow("resume").refuses().says("its output out/a.upper is missing");
}

#[test]
fn that_holds_for_every_way_of_using_it() {
    let uses = [
        "input i = dir(\"raw\")\n    bash: cat {{i}}/x > {{o}}",
        "input i = [\"raw/x\" for n in range(40)]\n    bash: cat {{i[0]}} > {{o}}",
        "input i = \"raw/x\"\n    mem = size(i) + 100M\n    bash: cat {{i}} > {{o}}",
        "input i = \"raw/x\"\n    bash: ln -s {{i}} {{o}}",
        "bash: cat raw/x > {{o}} || exit 1",
    ];
    for used in uses {
        let project = Project::new(&format!(
            "param v = 1\nstep a:\n    output o = \"o\"\n    env = {{V: v}}\n    {used}\nstep b:\n    bash: cat {{{{a.o}}}}"
        ));
        project.write("raw/x", "data").bash("mkdir raw/empty; flow run w.flow; mv raw tape").succeeds();
        project.flow("resume").succeeds().says("nothing ran");
        project.flow("resume --v 2").refuses().says("does not exist");
        assert!(project.exists("o"), "{used}");
        project.bash("mv tape raw; flow resume").succeeds().says("nothing ran");
    }
}

#[test]
fn a_new_task_that_lacks_it_is_refused_before_anything_runs() {
    let project = finished_pipeline();
    let more = "step late:\n    input \"in/a.txt\"\n    bash: cat {{gather.all}}\n";
    project.write("w.flow", project.read("w.flow") + more).remove("in/a.txt");
    assert_data_eq!(
        project.flow("resume --suffix ?").refuses().stderr,
        str![[r#"
error: in/a.txt does not exist, and no step writes it
 --> w.flow:4:11
  |
4 |     input text = "in/{{id}}.txt"
  |           ^^^^
  |
  = note: a task that uses it has to run, since it has not run yet
  = help: bring the file back


"#]]
    );
    assert_eq!(project.take_ran(), NOTHING);
}

#[test]
fn a_file_that_a_script_can_do_without_is_not_taken_for_archived() {
    let made_by = |script: &str| {
        let project = Project::new(&format!("step a:\n    output o = \"o\"\n    bash: {script}"));
        project.write("extra.txt", "extra").flow("run w.flow").succeeds();
        project.remove("extra.txt");
        project
    };
    let project = made_by("if [ -e extra.txt ]; then cat extra.txt; fi > {{o}}");
    project.flow("resume").succeeds();
    assert_eq!(project.read("o"), "");

    let project = made_by("cat extra.txt > {{o}} || true");
    assert_data_eq!(
        project.flow("resume").refuses().stderr,
        str![[r#"
error: the script names extra.txt, which is gone, and flow can't tell whether the script needs it
 |
 = help: bring the file back, keep the step's earlier results with --keep a, or run the step without the file with --force a


"#]]
    );
    project.flow("resume --keep a").succeeds();
    project.flow("resume").succeeds().says("nothing ran");
    assert_eq!(project.read("o"), "extra");
}

#[test]
fn what_is_made_through_links_to_an_archived_source_stays() {
    let project = Project::new(
        r#"
        param p = 0
        step link:
            output o = "links/a"
            bash: ln -sr {{file("in")}} {{o}}
        step again:
            output o = "again"
            bash: ln -sr {{link.o}} {{o}}
        step gather:
            input all = [dir("links"), dir("farm")]
            output o = "gathered"
            bash: echo {{p}} | cat - links/* farm/* > {{o}}
        "#,
    );
    project.write("in", "data\n").bash("mkdir farm; ln -s ../in farm/a").succeeds();
    project.flow("run w.flow").succeeds();
    project.remove("in").flow("run w.flow").succeeds().says("nothing ran");
    assert_data_eq!(
        project.flow("run w.flow --p 1").refuses().stderr,
        str![[r#"
error: in does not exist, and no step writes it
 --> w.flow:4:20
  |
4 |     bash: ln -sr {{file("in")}} {{o}}
  |                    ^^^^^^^^^^
  |
  = note: a task that uses it has to run, since {{p}} changed, and is now 1
  = help: bring the file back, or keep the step's earlier results with --keep gather


"#]]
    );
    project.flow("run w.flow --force again").refuses().says("in does not exist");
    project.flow("why gather --p 1").succeeds().says("gather will not run: in does not exist");
    assert_eq!(project.read("gathered"), "0\ndata\ndata\n");
}

#[test]
fn clean_keeps_what_cant_be_made_again() {
    let project = Project::new("step a:\n    input i = \"in\"\n    output o = \"o\"\n    bash: cp {{i}} {{o}}");
    project.write("in", "data").flow("run w.flow").succeeds();
    assert_data_eq!(
        project.remove("in").flow("clean a --yes").succeeds().stdout,
        str![[r#"
Kept (can't be made again: a source is gone):
  o
Nothing to remove.

"#]]
    );
    project.flow("clean --all --yes").succeeds().says("a source is gone");
    assert_eq!(project.read("o"), "data");
}

#[test]
fn a_task_may_touch_its_input() {
    let project =
        Project::new("step a:\n    input i = \"in\"\n    output o = \"o\"\n    bash: touch {{i}}; cp {{i}} {{o}}");
    project.write("in", "data").flow("run w.flow").succeeds().never_says("changed");
    project.flow("run w.flow").succeeds().says("nothing ran");
}

#[test]
fn neither_a_run_nor_clean_removes_a_result_whose_source_is_reached_indirectly() {
    let project = Project::new(
        r#"
        step stage:
            input raw = "raw"
            output folder = dir("staged")
            bash: ln -s ../{{raw}} {{folder}}/
        step link:
            output o = "linked"
            bash: ln -s {{file("raw")}} {{o}}
        step a:
            output o = "from-folder"
            bash: cat {{stage.folder}}/raw > {{o}}
        step b:
            output o = "from-link"
            bash: cat {{link.o}} > {{o}}
        step c:
            output o = "from-name"
            bash: cat raw > {{o}}
        "#,
    );
    project.write("raw", "data").flow("run w.flow").succeeds();
    project.remove("raw").flow("run w.flow").succeeds().says("nothing ran");
    project.flow("clean --all --yes").succeeds();
    assert_eq!(["from-folder", "from-link", "from-name"].map(|path| project.read(path)), ["data"; 3]);
}

#[test]
fn clean_keeps_it_whatever_has_become_of_the_workflow() {
    let workflow = "step trim:\n    output o = temp(\"t\")\n    bash: cp {{file(\"raw\")}} {{o}}\n\
                    step align:\n    output o = \"res/a\"\n    bash: cp {{trim.o}} {{o}}";
    for (change, clean) in [
        ("mv w.flow v.flow", "--all"),
        ("echo step >> w.flow", "align"),
        ("sed -i s,res/,out/, w.flow", "--unused"),
        ("printf 'step p:\\n    bash: true' > p.flow; flow run p.flow", "--all"),
    ] {
        let project = Project::new(workflow);
        project.write("raw", "data").flow("run w.flow").succeeds();
        project.remove("raw").bash(change).succeeds();
        project.flow(&format!("clean {clean} --yes")).succeeds().says("a source is gone");
        assert_eq!(project.read("res/a"), "data");
    }
}

#[test]
fn clean_keeps_the_last_result_that_is_left_of_a_sample() {
    let project = Project::new(
        r#"
        step align:
            output o = "a.bam"
            bash: cp {{file("raw/a")}} {{o}}
        step call:
            output o = "a.vcf"
            bash: cp {{align.o}} {{o}}
        step count:
            for r in glob("raw/*")
            output o = "{{name(r)}}.count"
            bash: wc < {{r}} > {{o}}
        "#,
    );
    project.write("raw/a", "a").write("raw/b", "b").flow("run w.flow").succeeds();
    project.flow("clean align --yes").succeeds();
    project.remove("raw/a").flow("clean --all --yes").succeeds();
    assert_eq!(["a.vcf", "a.count", "b.count"].map(|path| project.exists(path)), [true, true, false]);
}
