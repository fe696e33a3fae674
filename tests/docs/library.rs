//! The library, through its example: a program that is its own worker can't be a test harness.

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use crate::common::{Project, Ran, Running, repository, wait_until};

/// `cargo test` has usually built it already, but not if only this test was asked for.
static EXAMPLE: LazyLock<PathBuf> = LazyLock::new(|| {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--quiet", "--example", "own_executor", "--message-format=json", "--manifest-path"]);
    let built = Ran::from(cargo.arg(repository("Cargo.toml")).output().unwrap()).succeeds();
    let mut messages = built.stdout.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
    messages.rfind(|message| message["target"]["name"] == "own_executor").unwrap()["executable"]
        .as_str()
        .unwrap()
        .into()
});

fn own_executor(project: &Project, arguments: &[&str]) -> Ran {
    let mut command = project.program(&*EXAMPLE);
    command.args(arguments);
    Running::start(command).wait()
}

#[test]
fn it_leaves_the_folder_to_a_submitted_run_and_becomes_the_last_run_after_that() {
    let project = Project::new("param word = \"submitted\"\nstep say:\n    bash: echo {{word}} > said");
    let never_starts = "executor: custom\ntask_template: '{command}'\nsubmit_cmd: echo 1\n\
                        status_cmd: echo 1 PENDING\nkill_cmd: 'true'\n";
    // `flow submit` waits ten seconds for a job that never starts, unless the run is cancelled meanwhile.
    let submit = project.write("queue.yml", never_starts).start("submit w.flow -c queue.yml");
    wait_until("it is submitted", || submit.stderr_so_far().contains("submitted the manager"));
    own_executor(&project, &["w.flow", "word=own"]).fails().says("a submitted run is going on");
    project.flow("cancel").succeeds();
    submit.wait().succeeds();
    own_executor(&project, &["w.flow", "word=own"]).succeeds();
    assert_eq!(project.flow("resume -n --json").json()["to_run"], 0);
}

#[test]
fn plans_and_runs_on_an_executor_of_ones_own() {
    let project = Project::new(
        r#"
        param count = 1
        param bad = -1
        step write:
            for n in range(count)
            output niceness = "{{n}}.txt"
            bash: [[ {{n}} != {{bad}} ]]; nice > {{niceness}}
        "#,
    );
    let ran = own_executor(&project, &["w.flow", "count=3", "bad=1"]).fails();
    ran.says("write: 3 of 3 to run").says("2 ran").says("write[1] failed: exit status 1");
    assert_eq!(project.read("2.txt"), "19\n");

    own_executor(&project, &["w.flow", "count=3"]).succeeds().says("write: 3 of 3 to run");
    own_executor(&project, &["w.flow", "count=3"]).succeeds().says("write: 0 of 3 to run").says("0 ran");
    assert_eq!(project.flow("resume -n --json").json()["tasks"], 3);
    own_executor(&project, &["w.flow", "cuont=3"]).fails().says("did you mean `count`?");
}
