//! Runs the tests of services without a cluster, on the local executor.

#[path = "../hpc/services.rs"]
mod local;

use crate::common::{Project, wait_until};

fn project(workflow: &str) -> Project {
    Project::new(workflow)
}

fn jobs_outlive_manager() -> bool {
    false
}

/// A local service ends with its manager. Here the jobs are background processes, which outlive it as a cluster's do.
#[test]
fn a_service_that_outlives_its_manager_is_adopted_and_then_stopped() {
    let project = project(
        r#"
        step server:
            service = true
            output address = "address"
            bash:
                echo start >> events
                trap 'echo stop >> events; exit' TERM
                touch {{address}}
                while true; do sleep 0.1; done
        step first:
            after server
            output out = "first"
            bash: echo first >> events; until [ -e g? ]; do sleep 0.05; done; touch {{out}}
        step last:
            after server
            input first.out
            bash: echo last >> events
        "#,
    );
    project.write("config.yml", format!("status_check_interval: 1s\n{}", include_str!("../views/background.yml")));
    let run = project.start("run w.flow");
    wait_until("the first consumer runs", || project.sorted_lines("events").len() == 2);
    run.kill();
    let run = project.start("resume");
    wait_until("the jobs are taken over", || run.stderr_so_far().contains("taking over 2 jobs"));
    project.write("go", "");
    run.wait().succeeds();
    assert_eq!(project.read("events"), "start\nfirst\nlast\nstop\n");
}
