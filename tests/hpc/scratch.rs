//! `workdir = tmp` and `{{tmp}}`.

use std::path::Path;

use crate::common::{Project, wait_until};
use crate::{project, run_until_written};

fn ending_with(last_line: &str) -> Project {
    let project = project(&format!(
        r#"
        step s:
            input data = "data"
            output out = "out"
            workdir = tmp
            bash:
                [[ $PWD == {{{{tmp}}}} ]]
                mkdir sealed; touch sealed/leftover; chmod 500 sealed
                cp {{{{data}}}} {{{{out}}}}
                echo "$PWD" > "$(dirname {{{{out}}}})/where"
                {last_line}
        "#
    ));
    project.write("data", "content");
    project
}

fn await_removal(project: &Project) {
    let scratch = project.read("where");
    assert!(!Path::new(scratch.trim()).starts_with(project.path("")));
    wait_until("the scratch folder is gone", || !Path::new(scratch.trim()).exists());
}

#[test]
fn scratch_is_removed_after_success() {
    let project = ending_with("true");
    project.flow("run w.flow").succeeds();
    assert_eq!(project.read("out"), "content");
    await_removal(&project);
}

#[test]
fn scratch_is_removed_after_failure() {
    let project = ending_with("exit 3");
    project.flow("run w.flow").fails().says("exit status 3");
    await_removal(&project);
}

#[test]
fn scratch_is_removed_after_cancel() {
    let project = ending_with("sleep 300");
    let run = run_until_written(&project, "where");
    assert!(Path::new(project.read("where").trim()).exists());
    project.flow("cancel").succeeds();
    run.wait().exits(130);
    await_removal(&project);
}
