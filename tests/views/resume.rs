//! What `flow resume` and the manager jobs of `flow submit` repeat.

use std::os::unix::ffi::OsStrExt;

use snapbox::str;

use crate::common::Project;
use crate::snapshot::Shows;

fn project() -> Project {
    Project::new(
        r#"
        param word = "default"
        param ks = [1]
        param tags = ["t"]
        step say:
            output said = "said"
            bash: echo {{word}} {{ks}} {{len(tags)}} > {{said}}
        step other:
            bash: touch other
        "#,
    )
}

fn last_command(project: &Project) -> String {
    project.flow("status --json").json()["command"].as_str().unwrap().to_owned()
}

#[test]
fn new_options_lie_over_the_last_runs_and_some_apply_once() {
    let project = project();
    project.flow("run w.flow say --ks 2 3 --mem 100M --set say.retries=1 --limit 5 -j 1 --force say").succeeds();
    project.flow("resume --mem 200M --limit none").succeeds().says("nothing ran");
    assert_eq!(last_command(&project), "flow run w.flow -j1 --ks=2 --ks=3 --set=say.retries=1 --mem=200M say");
    project.flow("resume other --ks 4").succeeds();
    assert_eq!(last_command(&project), "flow run w.flow -j1 --ks=4 --set=say.retries=1 --mem=200M other");
}

#[test]
fn a_param_that_has_gone_or_changed_its_type_is_not_dropped_silently() {
    let project = project();
    project.flow("run w.flow --word hi --ks 2 3").succeeds();
    project.edit("w.flow", "word", "greeting").flow("resume").refuses().shows(str![[r#"
--- stderr
error: the last run was given --word, but the workflow no longer has that param
 |
 = help: to go on without it: flow run w.flow --ks=2 --ks=3


"#]]);
    project.edit("w.flow", "greeting", "word").edit("w.flow", "[1]", "1").flow("resume").refuses().shows(str![[r#"
--- stderr
error: expected one value, but there are 2
 |
 = note: it was given for --ks


"#]]);
    project.flow("resume --ks 5").succeeds();
    assert_eq!(project.read("said"), "hi 5 1\n");
}

/// flow 0.1.0 wrote the fixture for `flow submit w.flow say -c queue.yml --word 'good day' --ks 2 3 --set tags=
/// --set say.mem=200M --retries 1 -J 9 -j 1 --limit 5 --fail-fast --force say --overwrite`.
fn submitted_by_0_1_0() -> Project {
    let project = project();
    let mut stored: serde_json::Value = serde_json::from_str(include_str!("fixtures/commission-0.1.0.json")).unwrap();
    stored["root"] = project.path("").as_os_str().as_bytes().into();
    project.write(".flow/manager/commission.json", stored.to_string());
    project.write(".flow/manager/flow-manager-5f194cfa-1.id", "1").write("queue.yml", "executor: local\n");
    project
}

#[test]
fn a_run_that_0_1_0_submitted_can_be_seen_cancelled_and_resumed() {
    let project = submitted_by_0_1_0();
    project.flow("status").succeeds().shows(str![[r#"
Submitted: its manager is queued as job [ID].

"#]]);
    project.flow("cancel").succeeds().shows(str![[r#"
--- stderr
cancelled the submitted run. Go on with `flow submit` or `flow resume`.

"#]]);
    project.write("said", "mine\n").flow("resume").refuses().says("--overwrite");
    project.remove("said").flow("resume").succeeds();
    assert_eq!((project.read("said").as_str(), project.exists("other")), ("good day 2 3 0\n", false));
    let options = "--config=queue.yml -J9 -j1 --limit=5 '--word=good day' --ks=2 --ks=3 --set=tags= --retries=1";
    assert_eq!(last_command(&project), format!("flow run w.flow {options} --set=say.mem=200M --fail-fast say"));
}

#[test]
fn its_manager_job_also_gets_the_options_that_apply_once() {
    let project = submitted_by_0_1_0();
    project.write("said", "mine\n").flow("manage 5f194cfa 1").succeeds();
    assert_eq!(project.read("said"), "good day 2 3 0\n");
}
