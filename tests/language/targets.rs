//! What a run makes: its targets, `default` and `--limit`.

use snapbox::str;

use crate::Snapshots;
use crate::common::Project;

const WORKFLOW: &str = r#"
    param title: text
    step make:
        for n in range(3)
        output o = "made/{{n}}.txt"
        bash: echo {{n}} > {{o}}; echo $FLOW_TASK >> ran
    step copy:
        for m in make
        output o = "copied/{{m.n}}.txt"
        bash: cp {{m.o}} {{o}}; echo $FLOW_TASK >> ran
    step report:
        output o = "report"
        bash: echo {{title}} $(cat {{copy.o}}) > {{o}}; echo $FLOW_TASK >> ran
    "#;

#[test]
fn a_target_is_a_step_a_file_or_a_folder() {
    let project = Project::new(WORKFLOW);
    project.flow("run w.flow ./copied/1.txt").succeeds();
    assert_eq!(project.take_ran(), ["copy[1]", "make[1]"]);
    project.flow("run w.flow make").succeeds();
    assert_eq!(project.take_ran(), ["make[0]", "make[2]"]);
    project.flow("run w.flow copied/").succeeds();
    assert_eq!(project.take_ran(), ["copy[0]", "copy[2]"]);
    project.flow("run w.flow cpoy").refuses_with(str![[r#"
error: `cpoy` is neither a step nor a path that a step writes
 |
 = help: did you mean `copy`?
"#]]);
    project.flow("run w.flow copied/1.text").refuses_with(str![[r#"
error: `copied/1.text` is neither a step nor a path that a step writes
 |
 = help: did you mean `copied/1.txt`?
"#]]);
}

#[test]
fn default_names_the_targets_and_a_param_is_required_only_if_they_reach_it() {
    let project = Project::new(WORKFLOW);
    project.flow("run w.flow").refuses_with(str![[r#"
error: the param `title` needs a value
 --> w.flow:1:7
  |
1 | param title: text
  |       ^^^^^
  |
  = help: give it with --title TEXT
"#]]);
    project.edit("w.flow", "step make", "default make\nstep make").flow("run w.flow").succeeds();
    assert_eq!(project.take_ran(), ["make[0]", "make[1]", "make[2]"]);
    project.flow("run w.flow report").refuses_with(str![[r#"
error: the param `title` needs a value
 --> w.flow:1:7
  |
1 | param title: text
  |       ^^^^^
  |
  = help: give it with --title TEXT
"#]]);
}

#[test]
fn limit_runs_the_first_tasks_and_what_needs_the_rest_waits() {
    let project = Project::new(WORKFLOW);
    project.flow("run w.flow --title T --limit 1").succeeds();
    assert_eq!(project.take_ran(), ["copy[0]", "make[0]"]);
    project.flow("run w.flow --title T").succeeds();
    assert_eq!(project.take_ran(), ["copy[1]", "copy[2]", "make[1]", "make[2]", "report"]);
}

const LATE: &str = r#"
    step find:
        output ids = "ids"
        bash: seq 3 > {{ids}}
    step work:
        for id in lines(find.ids)
        output o = "out/{{id}}.txt"
        bash: touch {{o}}; echo $FLOW_TASK >> ran
    "#;

#[test]
fn a_target_may_be_known_only_at_run_time() {
    for (arguments, count) in [("out/2.txt", 1), ("out", 3), ("--limit 2", 2)] {
        let project = Project::new(LATE);
        project.flow(&format!("run w.flow {arguments}")).succeeds();
        assert_eq!(project.take_ran().len(), count, "{arguments}");
    }
}

#[test]
fn a_target_that_no_task_turns_out_to_write_is_an_error() {
    let project = Project::new(LATE);
    project.flow("run w.flow out/7.txt").fails_with(str![[r#"
error: `out/7.txt` is neither a step nor a path that a step writes
 |
 = help: did you mean `out/1.txt`?
"#]]);
    project.flow("run w.flow out/7.txt").refuses_with(str![[r#"
error: `out/7.txt` is neither a step nor a path that a step writes
 |
 = help: did you mean `out/1.txt`?
"#]]);
}
