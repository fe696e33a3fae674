//! The manager dies, leaves or is told to stop, while tasks are running.

use crate::common::{Running, wait_until};
use crate::testbed::{Testbed, assert_each_ran_once, tasks, workers};

/// Five tasks in at most two jobs, where task 0 has finished and two others wait at the gate `all`.
pub fn under_way(job_size: &str) -> (Testbed, Running) {
    let workflow = workers(5, &[&format!("job_size = {job_size}")], "[[ {{i}} == 0 ]] || gate all");
    let testbed = Testbed::with_jobs(&workflow).configured("max_running_jobs: 2");
    let run = testbed.start_until("run w.flow", 3);
    (testbed, run)
}

fn jobs_outlive(signal: i32, job_size: &str) {
    let (testbed, run) = under_way(job_size);
    run.signal(signal);
    run.wait().exits(if signal == libc::SIGKILL { 137 } else { 130 });
    assert_eq!(testbed.jobs().len(), 2);
    let mut run = testbed.start("resume");
    testbed.during(&mut run, "it took the jobs over", |run| run.stderr_so_far().contains("taking over 2 jobs"));
    testbed.open_gate("all");
    run.wait().succeeds();
    assert_each_ran_once(&testbed, 5);
    testbed.await_no_jobs();
}

#[test]
fn jobs_outlive_sigkill() {
    jobs_outlive(libc::SIGKILL, "2");
}

#[test]
fn jobs_outlive_sigterm() {
    jobs_outlive(libc::SIGTERM, "1");
}

#[test]
fn jobs_outlive_a_hang_up() {
    jobs_outlive(libc::SIGHUP, "1");
}

#[test]
fn jobs_that_take_further_tasks_outlive_sigkill() {
    let testbed = Testbed::with_jobs(&workers(5, &[], "gate all")).configured("max_running_jobs: 2");
    testbed.start_until("run w.flow", 2).kill();
    let run = testbed.start("resume");
    testbed.open_gate("all");
    run.wait().succeeds();
    assert_each_ran_once(&testbed, 5);
    testbed.await_no_jobs();
}

#[test]
fn what_jobs_finish_with_no_manager_counts() {
    let (testbed, run) = under_way("2");
    run.kill();
    testbed.open_gate("all");
    testbed.await_no_jobs();
    assert_eq!(testbed.ran(), tasks("work", 4));
    testbed.flow("resume").succeeds();
    assert_each_ran_once(&testbed, 5);
}

/// Kills the manager while its submit command, which has run `before`, hangs.
fn die_submitting(before: &str) {
    let testbed = Testbed::with_jobs(&workers(2, &["job_size = 1"], "gate all")).configured("max_running_jobs: 2");
    testbed.hook("submit", &format!(r#"{before} >/dev/null; touch "$notes/hanging"; exec sleep 300"#));
    let mut run = testbed.start("run w.flow");
    testbed.during(&mut run, "it submitted", |_| testbed.exists("../notes/hanging"));
    run.kill();
    testbed.watch_queue();
    let run = testbed.start_until("resume", 2);
    assert_eq!(testbed.jobs().len(), 2);
    testbed.open_gate("all");
    run.wait().succeeds();
    assert_each_ran_once(&testbed, 2);
}

#[test]
fn a_job_submitted_at_the_instant_of_death_is_taken_over() {
    die_submitting("real");
}

#[test]
fn a_job_that_just_missed_being_submitted_is_submitted() {
    die_submitting("true");
}

#[test]
fn resume_finishes_after_sigkill_on_any_executor() {
    let testbed =
        Testbed::new(&(workers(1, &[], "true") + "step last:\n    input work.made\n    bash: . task.bash; gate all\n"));
    testbed.start_until("run w.flow", 2).kill();
    testbed.open_gate("all");
    testbed.flow("resume").succeeds();
    assert_eq!(testbed.ran().iter().filter(|task| *task == "work[0]").count(), 1);
}

/// `stop` must end two tasks that are half done, and their jobs. They run again at the next `resume`.
fn is_stopped_by(stop: impl FnOnce(&Testbed, Running)) {
    let testbed = Testbed::new(&workers(2, &["job_size = 1"], "echo half > {{made}}; counted gate all"));
    let mut run = testbed.start("run w.flow -j 2");
    testbed.during(&mut run, "both were half done", |_| testbed.exists("out/0") && testbed.exists("out/1"));
    stop(&testbed, run);
    testbed.await_no_jobs();
    wait_until("their outputs are set aside", || !testbed.exists("out/0") && !testbed.exists("out/1"));
    testbed.open_gate("all");
    testbed.flow("resume").succeeds();
    assert_eq!(testbed.ran(), ["work[0]", "work[0]", "work[1]", "work[1]"]);
    assert_eq!(testbed.read("out/1"), "1\n");
}

#[test]
fn ctrl_c_ends_the_jobs() {
    is_stopped_by(|_, run| {
        run.signal(libc::SIGINT);
        run.wait().exits(130);
    });
}

#[test]
fn cancel_ends_the_manager_and_its_jobs() {
    is_stopped_by(|testbed, run| {
        testbed.flow("cancel").succeeds();
        run.wait().exits(130);
    });
}

#[test]
fn cancel_ends_the_jobs_of_a_dead_manager() {
    is_stopped_by(|testbed, run| {
        run.kill();
        testbed.flow("cancel").succeeds();
    });
}

#[test]
fn ctrl_c_during_a_submission_leaves_no_job() {
    let testbed = Testbed::with_jobs(&workers(1, &["job_size = 1"], "gate never"));
    testbed.hook("submit", r#"until [[ -e $notes/go || ! -d $notes ]]; do sleep 0.1; done"#);
    let mut run = testbed.start("run w.flow");
    testbed.during(&mut run, "it submitted", |_| !testbed.calls("submit").is_empty());
    run.signal(libc::SIGINT);
    testbed.write("../notes/go", "");
    run.wait().exits(130);
    testbed.await_no_jobs();
    assert!(!testbed.exists("out/0"));
}
