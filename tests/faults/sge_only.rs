//! Grid Engine's error state, and a hosts file that was written for SoS.

use crate::cluster::testbed;
use crate::common::Project;
use crate::testbed::{Testbed, assert_each_ran_once, workers};

#[test]
fn eqw_is_diagnosed_and_cleared() {
    let testbed = testbed(&workers(1, &[], "true"));
    testbed.flow("run w.flow --options='-wd /no/such/folder'").fails().says("can't chdir to /no/such/folder");
    assert_eq!(testbed.calls("submit").len(), 3);
    testbed.await_no_jobs();
}

#[test]
fn a_task_whose_job_is_once_in_eqw_still_runs() {
    let testbed = testbed(&workers(1, &["job_size = 1"], "true"));
    testbed.hook("submit", r#"if first 1; then set -- -wd /no/such/folder "$@"; fi"#);
    testbed.flow("run w.flow").succeeds().says("can't chdir");
    assert_each_ran_once(&testbed, 1);
    testbed.await_no_jobs();
}

fn with_sos_hosts(workflow: &str) -> Testbed {
    let testbed = Testbed::of(Project::new(workflow));
    testbed.write("sos-hosts.yml", include_str!("sos-hosts.yml"));
    testbed
}

#[test]
fn a_sos_hosts_file_works_unchanged() {
    let testbed =
        with_sos_hosts(&workers(2, &["job_size = 2", "numThreads = 2", "mem = 2G", "walltime = 1h"], "gate all"));
    let run = testbed.start_until("run w.flow -c sos-hosts.yml -q lab", 1);
    let shown = testbed.on_scheduler(&format!("queue show {}", testbed.only_job()));
    shown.says("j_flow-work-").says("smp range: 2").says("h_vmem=2G").says("h_rt=7500");
    testbed.open_gate("all");
    run.wait().succeeds();
    assert_each_ran_once(&testbed, 2);

    testbed.flow("run w.flow -c sos-hosts.yml -q lab -s force").succeeds();
    assert_eq!(testbed.ran().len(), 4);
    testbed.await_no_jobs();
    testbed.remove(".flow");
    testbed.flow("run w.flow -c sos-hosts.yml -q lab").refuses();
    testbed.flow("run w.flow -c sos-hosts.yml -q lab -s build").succeeds();
    assert_eq!(testbed.ran().len(), 4);
}

#[test]
fn a_sos_host_is_based_on_another() {
    let testbed = with_sos_hosts(&workers(1, &["mem = 1G"], "echo $QUEUE > record/queue"));
    testbed.flow("run w.flow -c sos-hosts.yml -q quick --walltime 1h").refuses().says("max_walltime");
    testbed.flow("run w.flow -c sos-hosts.yml -q quick --walltime 5m").succeeds();
    assert_eq!(testbed.read("record/queue"), "short.q\n");
}

#[test]
fn a_sos_hosts_job_is_taken_over_and_cancelled() {
    let testbed = with_sos_hosts(&workers(1, &["mem = 1G", "walltime = 1h"], "gate never"));
    testbed.start_until("run w.flow -c sos-hosts.yml -q lab", 1).kill();
    testbed.flow("cancel").succeeds();
    testbed.await_no_jobs();
}
