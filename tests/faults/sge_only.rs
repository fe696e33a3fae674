//! Grid Engine's error state, and a hosts file that was written for SoS.

use crate::cluster::trial;
use crate::common::Project;
use crate::trial::{Trial, assert_each_ran_once, workers};

#[test]
fn eqw_is_diagnosed_and_cleared() {
    let trial = trial(&workers(1, &[], "true"));
    trial.flow("run w.flow --options='-wd /no/such/folder'").fails().says("can't chdir to /no/such/folder");
    assert_eq!(trial.calls("submit").len(), 3);
    trial.await_no_jobs();
}

#[test]
fn a_task_whose_job_is_once_in_eqw_still_runs() {
    let trial = trial(&workers(1, &["job_size = 1"], "true"));
    trial.hook("submit", r#"if first 1; then set -- -wd /no/such/folder "$@"; fi"#);
    trial.flow("run w.flow").succeeds().says("can't chdir");
    assert_each_ran_once(&trial, 1);
    trial.await_no_jobs();
}

fn with_sos_hosts(workflow: &str) -> Trial {
    let trial = Trial::of(Project::new(workflow));
    trial.write("sos-hosts.yml", include_str!("sos-hosts.yml"));
    trial
}

#[test]
fn a_sos_hosts_file_works_unchanged() {
    let trial =
        with_sos_hosts(&workers(2, &["job_size = 2", "numThreads = 2", "mem = 2G", "walltime = 1h"], "gate all"));
    let run = trial.start_until("run w.flow -c sos-hosts.yml -q lab", 1);
    let shown = trial.on_scheduler(&format!("queue show {}", trial.only_job()));
    shown.says("j_flow-work-").says("smp range: 2").says("h_vmem=2G").says("h_rt=7500");
    trial.open_gate("all");
    run.wait().succeeds();
    assert_each_ran_once(&trial, 2);

    trial.flow("run w.flow -c sos-hosts.yml -q lab -s force").succeeds();
    assert_eq!(trial.ran().len(), 4);
    trial.await_no_jobs();
    trial.remove(".flow");
    trial.flow("run w.flow -c sos-hosts.yml -q lab").refuses();
    trial.flow("run w.flow -c sos-hosts.yml -q lab -s build").succeeds();
    assert_eq!(trial.ran().len(), 4);
}

#[test]
fn a_sos_host_is_based_on_another() {
    let trial = with_sos_hosts(&workers(1, &["mem = 1G"], "echo $QUEUE > record/queue"));
    trial.flow("run w.flow -c sos-hosts.yml -q quick --walltime 1h").refuses().says("max_walltime");
    trial.flow("run w.flow -c sos-hosts.yml -q quick --walltime 5m").succeeds();
    assert_eq!(trial.read("record/queue"), "short.q\n");
}

#[test]
fn a_sos_hosts_job_is_taken_over_and_cancelled() {
    let trial = with_sos_hosts(&workers(1, &["mem = 1G", "walltime = 1h"], "gate never"));
    trial.start_until("run w.flow -c sos-hosts.yml -q lab", 1).kill();
    trial.flow("cancel").succeeds();
    trial.await_no_jobs();
}
