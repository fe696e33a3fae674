//! The limits on how many jobs flow has, and on how often it calls the scheduler.

use crate::cluster::testbed;
use crate::testbed::{Testbed, assert_each_ran_once, workers};

/// The seconds between each call in a role and the next.
fn pauses(testbed: &Testbed, role: &str) -> Vec<f64> {
    let time = |call: &String| call.split(' ').next().unwrap().replace(',', ".").parse::<f64>().unwrap();
    testbed.calls(role).windows(2).map(|pair| time(&pair[1]) - time(&pair[0])).collect()
}

#[test]
fn max_running_jobs_is_never_passed() {
    let testbed = testbed(&workers(10, &["job_size = 1"], "gate all")).configured("max_running_jobs: 3");
    testbed.watch_queue();
    let run = testbed.start_until("run w.flow", 3);
    testbed.open_gate("all");
    run.wait().succeeds();
    assert_each_ran_once(&testbed, 10);
    assert!(testbed.longest_queue() <= 3);
}

#[test]
fn max_total_cores_is_never_passed() {
    let testbed = testbed(&workers(5, &["job_size = 1", "numThreads = 2"], "sleep 1")).configured("max_total_cores: 5");
    testbed.watch_queue();
    testbed.flow("run w.flow").succeeds();
    assert_each_ran_once(&testbed, 5);
    assert!(testbed.longest_queue() <= 2);
}

#[test]
fn max_submit_rate_holds_across_a_restart() {
    let testbed =
        testbed(&workers(3, &["job_size = 1", "mem = (i + 1) * 1G"], "true")).configured("max_submit_rate: 1/20s");
    testbed.start_until("run w.flow", 1).kill();
    testbed.flow("resume").succeeds();
    assert_each_ran_once(&testbed, 3);
    // The pause is counted from the decision to submit, which a busy machine may be slow to act on.
    let pauses = pauses(&testbed, "submit");
    assert!(pauses.len() == 2 && pauses.iter().all(|pause| *pause > 10.0), "{pauses:?}");
}

#[test]
fn there_is_one_status_call_an_interval_however_many_jobs() {
    let testbed = testbed(&workers(4, &["job_size = 1", "mem = (i + 1) * 1G"], "gate all"));
    let testbed = testbed.configured("status_check_interval: 3s");
    let mut run = testbed.start_until("run w.flow", 4);
    testbed.write("../notes/status.calls", "");
    testbed.during(&mut run, "it had asked four times", |_| testbed.calls("status").len() >= 4);
    let pauses = pauses(&testbed, "status");
    assert!(pauses.iter().all(|pause| *pause >= 3.0), "{pauses:?}");
    testbed.open_gate("all");
    run.wait().succeeds();
}
