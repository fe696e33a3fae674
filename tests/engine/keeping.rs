//! `--keep` and `--adopt`: results that count as done on the user's word, and are labelled so.

use snapbox::{assert_data_eq, str};

use crate::common::Project;
use crate::{NOTHING, finished_pipeline, fresh_pipeline, reruns};

/// Three genes, of which the last has failed.
fn with_a_failed_gene() -> Project {
    let project = Project::new(
        r#"
        step fit:
            for gene in range(3)
            output o = "o/{{gene}}"
            bash: echo $FLOW_TASK >> ran; test {{gene}} != 2; bash helper > {{o}}
        step gather:
            bash: echo $FLOW_TASK >> ran; cat {{fit.o}}
        "#,
    );
    project.write("helper", "echo 1").flow("run w.flow").fails();
    project.take_ran();
    project
}

#[test]
fn after_a_fix_the_tasks_that_succeeded_stay_done_and_say_so() {
    let project = with_a_failed_gene();
    project.edit("w.flow", "test {{gene}} != 2; ", "").write("helper", "echo 2");
    project.flow("resume --keep fit").succeeds().says("kept the results of 2 tasks");
    assert_eq!(project.take_ran(), ["fit[2]", "gather"]);
    assert_eq!(reruns(&project, "resume"), NOTHING);
    project
        .flow("why fit:0")
        .succeeds()
        .says("kept with --keep in run 2, though its script changed")
        .says("test {{gene}}");
    project.flow("why fit:2").succeeds().never_says("kept");
    project.flow("report -o -").succeeds().says("kept in run 2");
    project
        .flow("report -o - --format csv")
        .succeeds()
        .says(r#""fit[0]","fit","kept""#)
        .says(r#""fit[2]","fit","done""#);
}

#[test]
fn keeping_applies_once_and_to_results_that_are_there() {
    let project = with_a_failed_gene();
    project.edit("w.flow", "!= 2", "!= 3").remove("o/1");
    assert_eq!(reruns(&project, "resume --keep fit"), ["fit[1]", "fit[2]", "gather"]);
    assert_eq!(reruns(project.write("helper", "echo 1 "), "resume"), ["fit[0]", "fit[1]", "fit[2]"]);
    project.flow("resume --keep fti").refuses().says("did you mean `fit`?");
    project.flow("resume --keep fit --force fit").refuses().says("both forced and kept");
}

#[test]
fn a_param_may_still_be_called_keep() {
    let project = Project::new("param keep = \"a\"\nstep a:\n    output o = \"o\"\n    bash: echo {{keep}} > {{o}}");
    project.flow("run w.flow --keep b").succeeds();
    assert_data_eq!(
        project.write("o", "mine").flow("resume --keep c").refuses().stderr,
        str![[r#"
error: a would replace o, which was edited since flow wrote it
 |
 = help: move the file away, replace it with --overwrite, or keep the step's earlier results with --keep-results a


"#]]
    );
    project.flow("resume --keep c --keep-results a").succeeds().says("nothing ran");
}

#[test]
fn adopting_one_file_passes_no_outdated_result_off_as_new() {
    let project = finished_pipeline();
    project.write("w.flow", project.read("w.flow") + "step notes:\n    output \"notes\"\n    bash: false\n");
    assert_data_eq!(
        project.write("notes", "mine").flow("resume").refuses().stderr,
        str![[r#"
error: notes would replace notes, which flow did not write
 |
 = help: move the file away, replace it with --overwrite, or accept it as the task's result with --adopt


"#]]
    );
    assert_eq!(reruns(&project, "resume --adopt --suffix ?"), ["gather", "mark[a]", "mark[b]"]);
}

#[test]
fn a_task_is_not_adopted_if_one_before_it_has_to_run_or_has_run_since() {
    let project = fresh_pipeline();
    project.write("out/all.txt", "old").bash("touch -d yesterday out/all.txt").succeeds();
    project.flow("run w.flow").refuses().never_says("--adopt");
    assert_data_eq!(
        project.flow("run w.flow --adopt").refuses().stderr,
        str![[r#"
error: gather would replace out/all.txt, which flow did not write
 |
 = note: --adopt can't take gather: a task before it has to run
 = help: move those files away, then run with --adopt again


"#]]
    );
    project.flow("run w.flow mark").succeeds();
    assert_data_eq!(
        project.flow("run w.flow --adopt").refuses().stderr,
        str![[r#"
error: gather would replace out/all.txt, which flow did not write
 |
 = note: --adopt can't take gather: flow has made one of its inputs since its outputs were written
 = help: move those files away, then run with --adopt again


"#]]
    );
    assert_eq!(project.read("out/all.txt"), "old");
}

#[test]
fn a_folder_of_flows_with_a_file_added_is_not_adopted() {
    let project = Project::new(
        r#"
        param build = "old"
        step ref:
            output d = dir("ref")
            bash: echo {{build}} > {{d}}/g.fa
        step call:
            output o = "calls"
            bash: cp {{ref.d}}/g.fa {{o}}
        "#,
    );
    project.flow("run w.flow").succeeds();
    project
        .write("ref/g.fa.fai", "index")
        .flow("resume --build new")
        .refuses()
        .says("ref/g.fa.fai")
        .never_says("--adopt");
    project.flow("resume --build new --adopt").refuses();
    project.flow("resume --build new --overwrite").succeeds();
    assert_eq!(project.read("calls"), "new\n");
}

#[test]
fn a_file_that_the_user_supplies_for_a_failed_task_is_adopted() {
    let project = with_a_failed_gene();
    project.write("o/2", "by hand").flow("resume").refuses().says("--adopt");
    assert_eq!(reruns(&project, "resume --adopt"), ["gather"]);
}

#[test]
fn lost_state_is_rebuilt_without_the_temporary_files() {
    let project = fresh_pipeline();
    project.edit("w.flow", r#""out/{{id}}.upper""#, r#"temp("out/{{id}}.upper")"#).flow("run w.flow").succeeds();
    project.remove(".flow").take_ran();
    assert_eq!(reruns(&project, "run w.flow --adopt"), NOTHING);
    assert_eq!(reruns(&project, "resume"), NOTHING);
    assert_eq!(reruns(&project, "resume --suffix ?").len(), 5);
    assert_eq!(project.read("out/all.txt"), "ONE?\nTWO?\n");
}

#[test]
fn the_report_lists_no_outdated_result_as_done() {
    let project = finished_pipeline();
    project.edit("w.flow", "echo \"$(cat", "test {{u.id}} = b; echo \"$(cat").flow("resume --suffix ?").fails();
    let trace = project.flow("report -o - --format csv").succeeds();
    trace
        .says(r#""gather","gather","outdated""#)
        .says(r#""upper[a]","upper","done""#)
        .says(r#""mark[b]","mark","done""#);
    project.flow("resume upper").succeeds();
    project.flow("report -o - --format csv").succeeds().never_says("gather");
}

#[test]
fn an_adopted_temporary_output_is_not_removed() {
    let project = Project::new(
        "step a:\n    output o = temp(\"a\")\n    bash: echo new > {{o}}\n\
         step b:\n    output o = \"b\"\n    bash: cat {{a.o}} > {{o}}",
    );
    project.write("a", "mine\n").flow("run w.flow --adopt").succeeds();
    assert_eq!([project.read("a"), project.read("b")], ["mine\n", "mine\n"]);
}

#[test]
fn an_output_that_was_kept_as_the_users_own_is_not_replaced() {
    let project = Project::new(
        r#"
        param samples = ["a", "b"]
        step qc:
            for s in samples
            output o = "qc/{{s}}"
            bash: echo old > {{o}}
        step all:
            input i = dir("qc")
            bash: true
        "#,
    );
    project.flow("run w.flow").succeeds();
    project.flow("run w.flow --samples a --keep qc/").succeeds();
    assert_data_eq!(
        project.edit("w.flow", "old", "new").flow("run w.flow").refuses().stderr,
        str![[r#"
error: qc[b] would replace qc/b, which you kept as your own file
 |
 = help: move the file away, or replace it with --overwrite


"#]]
    );
    assert_eq!(project.read("qc/b"), "old\n");
}

#[test]
fn no_hint_offers_up_a_file_that_the_script_reads() {
    let steps = [
        "for s in [{id: \"A\", reads: \"A/raw\"}]\n    output o = dir(s.id)\n    bash: cat {{s.reads}} > {{o}}/trimmed",
        "output o = dir(\"A\")\n    bash: cat {{file(\"A/raw\")}} > {{o}}/trimmed",
        "output o = \"A/raw\"\n    bash: sort A/raw > {{o}}",
    ];
    for step in steps {
        let project = Project::new(&format!("step a:\n    {step}"));
        let refused = project.write("A/raw", "ACGT").flow("run w.flow").refuses();
        refused.says("A/raw").never_says("--overwrite").never_says("--adopt");
    }
}

#[test]
fn cleaning_a_step_leaves_its_namesake_in_another_workflow() {
    let project = Project::new("step a:\n    output o = \"mine\"\n    bash: touch {{o}}");
    project.write("other.flow", project.read("w.flow").replace("mine", "theirs"));
    project.flow("run other.flow").succeeds();
    project.flow("run w.flow").succeeds();
    assert_data_eq!(
        project.flow("clean a --yes").succeeds().stdout,
        str![[r#"
To remove (outputs of a):
  mine  0B
Kept (results of another workflow):
  theirs
Removed 1 path, 0B.

"#]]
    );
    assert_eq!([project.exists("mine"), project.exists("theirs")], [false, true]);
}

#[test]
fn an_edit_stays_while_a_temporary_input_is_made_again_for_another_task() {
    let project = Project::new(
        "step a:\n    output o = temp(\"a\")\n    bash: echo a > {{o}}\n\
         step b:\n    output o = \"b\"\n    bash: cat {{a.o}} > {{o}}\n\
         step c:\n    output o = \"c\"\n    bash: cat {{a.o}} {{b.o}} > {{o}}",
    );
    project.flow("run w.flow").succeeds();
    project.write("b", "edited\n").flow("run w.flow").succeeds();
    assert_eq!([project.read("b"), project.read("c")], ["edited\n", "a\nedited\n"]);
}

#[test]
fn a_trace_replaces_only_a_trace_and_clean_knows_a_renamed_step() {
    let project = Project::new("step old:\n    output o = \"a\"\n    bash: touch {{o}}");
    project.write("samples.csv", "id\n").flow("run w.flow").succeeds();
    project.flow("report -o samples.csv").refuses().says("is no trace");
    project.flow("report -o trace.csv").succeeds();
    project.edit("w.flow", "old", "new").flow("run w.flow").succeeds().says("nothing ran");
    project.flow("report -o trace.csv").succeeds();
    project.flow("clean new --yes").succeeds().says("Removed 1 path");
    assert_eq!(project.read("samples.csv"), "id\n");
}
