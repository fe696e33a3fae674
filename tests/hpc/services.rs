//! `service`. tests/unattended runs this file too, so that it needs no cluster to be run.

use super::{jobs_outlive_manager, project};
use crate::common::{Project, Ran, Running, wait_until};

/// A server that notes its start and its stop in `events`, and dies when the file `poison` appears.
const SERVER: &str = r#"
    param edition = 1
    walltime = 4m
    step server:
        service = true
        output address = "address"
        bash:
            echo start {{edition}} >> events
            trap 'echo stop >> events; exit' TERM
            echo {{edition}} > {{address}}.new; mv {{address}}.new {{address}}
            until [[ -e poison ]]; do sleep 0.1; done
            exit 9
"#;

/// Two consumers, with a step between them that does not use the server. The first waits while the file `pause` exists.
const USERS: &str = r#"
    step first:
        output out = "first"
        bash:
            echo first >> events
            echo yes > begun
            while [[ -e pause ]]; do sleep 0.1; done
            cp {{server.address}} {{out}}
    step between:
        output out = "between"
        bash: cp {{first.out}} {{out}}
    step last:
        output out = "last"
        bash: echo last >> events; cat {{between.out}} {{server.address}} > {{out}}
"#;

fn served(users: &str) -> Project {
    project(&format!("{SERVER}{users}"))
}

fn events(project: &Project) -> String {
    project.read("events").trim().replace('\n', ", ")
}

#[test]
fn a_service_lasts_from_its_first_user_to_its_last_and_is_not_started_for_users_that_are_done() {
    let project = served(USERS);
    project.flow("run w.flow").succeeds();
    assert_eq!(events(&project), "start 1, first, last, stop");
    project.remove("events").flow("run w.flow").succeeds();
    assert!(!project.exists("events"));
    project.remove("last").flow("run w.flow").succeeds();
    assert_eq!(events(&project), "start 1, last, stop");
}

#[test]
fn a_service_stops_without_waiting_for_the_rest_of_the_run() {
    let project = served(
        r#"
    step user:
        output out = "out"
        bash: cp {{server.address}} {{out}}
    step afterwards:
        input user.out
        bash: until grep -q stop events; do sleep 0.1; done
"#,
    );
    project.flow("run w.flow").succeeds();
}

#[test]
fn the_users_of_a_service_that_dies_fail_with_that_cause() {
    let project = served(
        r#"
    step user:
        for i in range(3)
        max_parallel = 1
        retries = 2
        after server
        output out = "out{{i}}"
        bash: echo $FLOW_TASK >> ran; touch poison; sleep 300
    step summary:
        output out = "summary"
        bash: echo {{ok(user).out}} > {{out}}
"#,
    );
    project.flow("run w.flow").fails().says("its service server died: exit status 9");
    assert_eq!(project.take_ran().len(), 1);
    assert!(project.exists("summary"));
}

#[test]
fn a_service_that_never_comes_up_fails_its_users_unstarted() {
    let project = served(USERS);
    project.edit("w.flow", "echo start {{edition}} >> events", "exit 4");
    project.flow("run w.flow").fails().says("its service server died: exit status 4");
    assert!(!project.exists("events"));
}

#[test]
fn a_service_that_failed_is_not_counted_as_done() {
    let project = served("    step client:\n        bash: cat {{server.address}}\n");
    project.edit("w.flow", ">> events\n", ">> events; exit 4\n");
    project.flow("run w.flow --retries 2").fails().says("2 tasks failed, 0 done").never_says("up to date");
    assert_eq!(events(&project), "start 1");
    let server = &project.flow("status --json").json()["steps"][0];
    assert_eq!((&server["done"], &server["failed"]), (&0.into(), &1.into()));
    project.flow("why server").says("server failed: exit status 4");

    project.edit("w.flow", "; exit 4", "").flow("resume").succeeds();
    assert_eq!(project.flow("status --json").json()["done"], 2);
    project.flow("why server").says("server is up to date");
}

#[test]
fn a_service_that_is_up_is_shown_as_running() {
    let project = served(USERS);
    project.write("pause", "");
    let run = project.start("run w.flow");
    wait_until("the first consumer has begun", || project.exists("begun"));
    wait_until("both are counted", || project.flow("status --json").json()["running"] == 2);
    assert_eq!(project.flow("status --json").json()["done"], 0);
    project.flow("why server").says("server is running");
    project.remove("pause");
    run.wait().succeeds();
}

const WORKERS: &str = r#"
    step worker:
        for i in range(2)
        service = true
        output ready = "ready{{i}}"
        bash:
            trap 'echo worker >> events; exit' TERM
            cp {{server.address}} {{ready}}.new; mv {{ready}}.new {{ready}}
            while true; do sleep 0.1; done
    step client:
        after worker
        bash: cat ready0 ready1 > seen
"#;

#[test]
fn services_that_use_another_start_after_it_and_stop_before_it() {
    let project = served(WORKERS);
    project.flow("run w.flow").succeeds();
    assert_eq!(project.read("seen"), "1\n1\n");
    assert_eq!(events(&project), "start 1, worker, worker, stop");
}

#[test]
fn limits_that_could_never_hold_a_user_and_its_services_are_refused() {
    let project = served(WORKERS);
    project.flow("run w.flow -J 3").refuses().says("4 jobs at once, but `max_running_jobs` is 3");
    project.flow("run w.flow --set worker.max_parallel=1").refuses().says("`max_parallel` is 1");
    project.flow("run w.flow --limit 1").succeeds();
    project.write("config.yml", "max_total_cores: 3\n").flow("run w.flow").refuses().says("4 cores at once");
    assert!(!project.exists("events"));
}

#[test]
fn services_for_each_sample_take_turns_under_a_tight_limit() {
    let project = project(
        r#"
        walltime = 4m
        step server:
            for sample in range(3)
            service = true
            output address = "address{{sample}}"
            bash:
                mkdir only-one
                trap 'rmdir only-one; exit' TERM
                echo {{sample}} | tee -a starts > {{address}}.new; mv {{address}}.new {{address}}
                while true; do sleep 0.1; done
        step load:
            for s in server
            output out = "loaded{{s.sample}}"
            bash: cp {{s.address}} {{out}}
        step query:
            for l in load
            bash: cat {{l.out}} {{l.s.address}} >> answers
        "#,
    );
    project.flow("run w.flow -J 2").succeeds();
    assert_eq!(project.sorted_lines("starts"), ["0", "1", "2"]);
    assert_eq!(project.sorted_lines("answers"), ["0", "0", "1", "1", "2", "2"]);
}

#[test]
fn an_idle_service_makes_way_for_a_task_that_does_not_fit_beside_it() {
    let project = served(USERS);
    project.write("config.yml", "max_total_cores: 2\n").flow("run w.flow -j 2 --set between.numThreads=2").succeeds();
    assert_eq!(events(&project), "start 1, first, stop, start 1, last, stop");
}

fn with_manager_killed() -> Project {
    let project = served(USERS);
    project.write("pause", "");
    let mut run = project.start("run w.flow");
    wait_until("the first consumer has begun", || {
        assert!(!run.has_ended(), "the run ended early");
        !project.sorted_lines("begun").is_empty()
    });
    run.kill();
    project
}

/// Resumes with `options`, and waits until the new manager has the first consumer.
fn take_up(project: &Project, options: &str) -> Running {
    project.remove("begun");
    let run = project.start(&format!("resume {options}"));
    wait_until("the run is taken up", || run.stderr_so_far().contains("taking over") || project.exists("begun"));
    run
}

fn take_over(project: &Project, options: &str) -> Ran {
    let run = take_up(project, options);
    project.remove("pause");
    run.wait()
}

#[test]
fn a_service_on_a_cluster_outlives_its_manager_and_is_taken_over() {
    let project = with_manager_killed();
    take_over(&project, "").succeeds();
    let again = if jobs_outlive_manager() { "" } else { "stop, start 1, first, " };
    assert_eq!(events(&project), format!("start 1, first, {again}last, stop"));
}

#[test]
fn an_inherited_service_that_has_changed_is_replaced() {
    let project = with_manager_killed();
    take_over(&project, "--edition 2").succeeds();
    assert_eq!(events(&project), "start 1, first, stop, start 2, first, last, stop");
    assert_eq!(project.read("last"), "2\n2\n");
}

#[test]
fn a_service_that_dies_after_a_takeover_fails_its_user() {
    let project = with_manager_killed();
    let run = take_up(&project, "");
    project.write("poison", "");
    let ran = run.wait().fails();
    // If it was dead before it could be adopted, a new one was started, and died likewise.
    ran.says("its service server died: exit status 9");
    assert!(!project.exists("first"));
}

#[test]
fn a_user_whose_service_died_with_no_manager_there_runs_again_with_a_new_one() {
    let project = with_manager_killed();
    project.write("poison", "");
    wait_until("the service has ended", || !project.exists("address"));
    let run = project.remove("poison").remove("begun").start("resume");
    wait_until("the user has started again", || project.exists("begun"));
    project.remove("pause");
    run.wait().succeeds();
    assert!(events(&project).ends_with("start 1, first, last, stop"));
}

#[test]
fn a_service_with_only_a_folder_is_ready_once_that_has_something_in_it() {
    let project = project(
        r#"
        walltime = 4m
        step server:
            service = true
            output state = dir("state")
            output optional("notes")
            bash: sleep 1; touch {{state}}/address; sleep 1000
        step user:
            bash: test -e {{server.state}}/address
        "#,
    );
    project.flow("run w.flow").succeeds();
}

#[test]
fn a_service_with_a_file_may_leave_its_folder_empty() {
    let project = project(
        r#"
        walltime = 4m
        step server:
            service = true
            output logs = dir("logs")
            output address = "address"
            bash: sleep 1; touch {{address}}; sleep 1000
        step user:
            bash: test -e {{server.address}}
        "#,
    );
    project.flow("run w.flow").succeeds();
}
