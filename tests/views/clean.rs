use snapbox::str;

use crate::common::Project;
use crate::snapshot::Shows;
use crate::{assert_status_of_failed_pipeline, failed_pipeline, finished_pipeline, live_run, pipeline};

#[test]
fn by_itself_it_takes_only_what_failed_attempts_left_and_only_when_told() {
    let project = failed_pipeline();
    project
        .flow("clean")
        .succeeds()
        .shows(str![[r#"
To remove (left by failed attempts):
  .flow/partial/out/b.bam.partial  12B
Would remove 1 path, 12B. Add --yes to do so.

"#]])
        .never_says("out/a.bam");
    assert!(project.exists(".flow/partial/out/b.bam.partial"));
    project.flow("clean --yes").succeeds().shows(str![[r#"
To remove (left by failed attempts):
  .flow/partial/out/b.bam.partial  12B
Removed 1 path, 12B.

"#]]);
    assert!(!project.exists(".flow/partial/out/b.bam.partial") && project.exists("out/a.bam"));
    assert_status_of_failed_pipeline(&project);
    project.write("mended", "").flow("resume").succeeds().says("2 tasks ran");
}

#[test]
fn named_outputs_go_and_are_made_again() {
    let project = finished_pipeline();
    project.flow("clean algn --yes").refuses().shows(str![[r#"
--- stderr
error: flow has no record of a step, task or output called `algn`
 |
 = help: did you mean `align`?


"#]]);
    project.flow("clean a --yes").refuses();
    let json = project.flow("clean 'align[a]' out/c.bam summary --yes --json").json();
    assert_eq!(json["paths"].as_array().unwrap().len(), 3);
    assert_eq!(project.bash("ls out").stdout, "b.bam\nindex.txt\n");
    project.flow("resume").succeeds().says("3 tasks ran");
}

#[test]
fn what_flow_did_not_write_or_somebody_edited_stays() {
    let project = pipeline();
    project.write("out/index.txt", "mine\n").flow("run w.flow --adopt").fails();
    project
        .write("out/a.bam", "edited\n")
        .write(".flow/partial/out/b.bam.partial", "rescued\n")
        .write("out/own.txt", "");
    // The size of the logs depends on the pieces in which the output arrived.
    project.flow("clean --all --yes").succeeds().shows_after(
        &[(r"(logs  |paths, )\d+B", "$1[SIZE]")],
        str![[r#"
To remove (flow's own):
  .flow/logs  [SIZE]
To remove (outputs of align):
  out/c.bam  11B
Kept (adopted, not written by flow):
  out/index.txt
Kept (edited since):
  .flow/partial/out/b.bam.partial
  out/a.bam
Removed 2 paths, [SIZE].

"#]],
    );
    assert_eq!(project.bash("ls out").stdout, "a.bam\nindex.txt\nown.txt\n");
    assert_eq!(project.read(".flow/partial/out/b.bam.partial"), "rescued\n");
}

#[test]
fn a_folder_with_a_strangers_file_stays_and_no_link_leads_out_of_an_output() {
    let project = Project::new(
        r#"
        step make:
            for name in ["added", "linking", "moved"]
            output folder = dir("out/{{name}}/d")
            bash: echo made > {{folder}}/x; ln -s ../../../precious {{folder}}/link
        "#,
    );
    project.write("precious/data", "data").flow("run w.flow").succeeds();
    project.write("out/added/d/mine", "").bash("mv out/moved out/elsewhere; ln -s elsewhere out/moved").succeeds();
    project.flow("clean make --yes").succeeds().shows(str![[r#"
To remove (outputs of make):
  out/linking/d  22B
  out/moved/d    22B
Kept (edited since):
  out/added/d
Removed 2 paths, 44B.

"#]]);
    assert!(["out/added/d/x", "out/moved", "precious/data"].iter().all(|path| project.exists(path)));
    assert!(!project.exists("out/linking/d") && !project.exists("out/elsewhere/d"));
}

#[test]
fn unused_outputs_go_unless_they_have_become_inputs() {
    let project = finished_pipeline();
    project.write(
        "w.flow",
        r#"step again:
    for line in lines("out/a.bam")
    input "out/b.bam"
    bash: cat out/c.bam
"#,
    );
    project.flow("run w.flow").succeeds();
    project.flow("clean --unused --yes").succeeds().shows(str![[r#"
To remove (outputs of index):
  out/index.txt  6B
To remove (outputs of summary):
  out/total.txt  36B
Kept (now an input of the workflow):
  out/a.bam
  out/b.bam
  out/c.bam
Removed 2 paths, 42B.

"#]]);
    assert_eq!(project.bash("ls out").stdout, "a.bam\nb.bam\nc.bam\n");
    project.remove("w.flow").flow("clean --unused --yes").refuses().shows(str![[r#"
--- stderr
error: the last run's workflow can't be planned, so flow can't tell which outputs are unused
 |
 = help: `flow resume -n` says why


"#]]);
}

#[test]
fn it_refuses_during_a_run() {
    let (project, run) = live_run();
    project.flow("clean --all --yes").refuses().shows(str![[r#"
--- stderr
error: run 1 is going on in this folder, as process [ID] on [HOST]
 |
 = help: `flow status` shows it, and `flow cancel` stops it


"#]]);
    project.write("go", "");
    run.wait().succeeds();
}
