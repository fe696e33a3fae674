//! Jobs that end, or fail to start, in ways that they did not choose.

use crate::cluster::{Scheduler, trial};
use crate::common::wait_until;
use crate::trial::{Trial, assert_each_ran_once, workers};

/// Holds 300M until the job is killed for it, or `seconds` have passed. Where a scheduler limits address space
/// instead, it fails at once.
fn hog(seconds: &str) -> String {
    format!("perl -e '$x = \"x\"; $x x= 300 << 20; sleep {seconds}'")
}

/// Kills the worker, and with it the job, as a crash would: it writes no exit record.
const KILL_WORKER: &str = "kill -9 $PPID; sleep 300";

#[test]
fn cancelled_by_an_administrator_while_running() {
    let trial = trial(&workers(2, &["job_size = 2"], "[[ {{i}} == 1 ]] || gate all"));
    let run = trial.start_until("run w.flow", 1);
    trial.on_scheduler(&format!("queue cancel {}", trial.only_job())).succeeds();
    run.wait().fails().says("work[0]: its job was cancelled");
    assert_eq!(trial.ran(), ["work[0]", "work[1]"]);
    trial.open_gate("all");
    trial.flow("resume").succeeds();
    assert_eq!(trial.ran(), ["work[0]", "work[0]", "work[1]"]);
}

#[test]
fn cancelled_while_no_manager_ran() {
    let trial = trial(&workers(1, &[], "gate all"));
    trial.start_until("run w.flow", 1).kill();
    trial.on_scheduler(&format!("queue cancel {}", trial.only_job())).succeeds();
    trial.await_no_jobs();
    trial.open_gate("all");
    trial.flow("resume").succeeds();
    assert_eq!(trial.ran(), ["work[0]", "work[0]"]);
}

#[test]
fn cancelled_with_no_accounting() {
    let trial = trial(&workers(1, &[], "gate never"));
    trial.hook("accounting", "echo 'accounting is disabled' >&2; exit 1");
    let run = trial.start_until("run w.flow", 1);
    trial.on_scheduler(&format!("queue cancel {}", trial.only_job())).succeeds();
    run.wait().fails().says("work[0]: its job was cancelled");
}

/// Flow's first job for the task is submitted on hold.
fn with_first_job_held() -> Trial {
    let trial = trial(&workers(1, &["job_size = 1"], "true"));
    let flag = trial.on_hold().trim_start_matches("--options=");
    trial.hook("submit", &format!(r#"if first 1; then set -- {flag} "$@"; fi"#));
    trial
}

#[test]
fn cancelled_by_an_administrator_while_waiting() {
    let trial = with_first_job_held();
    let run = trial.start("run w.flow");
    trial.on_scheduler(&format!("queue cancel {}", trial.only_job())).succeeds();
    run.wait().succeeds();
    assert_each_ran_once(&trial, 1);
}

#[test]
fn held_and_released() {
    let trial = with_first_job_held();
    let mut run = trial.start("run w.flow");
    trial.during(&mut run, "it told of the hold", |run| run.stderr_so_far().contains("is held"));
    trial.on_scheduler(&format!("queue release {}", trial.only_job())).succeeds();
    run.wait().succeeds();
    assert_each_ran_once(&trial, 1);
    assert_eq!(trial.calls("submit").len(), 1);
}

#[test]
fn held_for_ever() {
    let trial = trial(&workers(1, &[], "true")).configured("max_silence: 1s");
    trial.flow(&format!("run w.flow {}", trial.on_hold())).fails().says("held for too long");
    trial.await_no_jobs();
    assert_eq!(trial.ran(), [""; 0]);
}

/// Makes the submitted script exit before it does anything, when `condition` holds.
fn break_script(trial: &Trial, condition: &str) {
    let script = r#"$(echo "$notes"/../project/.flow/jobs/"$(tail -n 1 "$notes/names")".sh)"#;
    // In place, since PBS reads it from standard input, which is open already.
    let broken = format!(r#"text=$(sed '/^# Submitted with/i exit 7' "{script}"); echo "$text" >"{script}""#);
    trial.hook("submit", &format!("if {condition}; then {broken}; fi"));
}

#[test]
fn dead_before_its_script_began_once() {
    let trial = trial(&workers(1, &["job_size = 1"], "true"));
    break_script(&trial, "first 1");
    trial.flow("run w.flow").succeeds();
    assert_each_ran_once(&trial, 1);
    assert_eq!(trial.calls("submit").len(), 2);
}

#[test]
fn dead_before_its_script_began_every_time() {
    let trial = trial(&workers(1, &[], "true"));
    break_script(&trial, "true");
    trial.flow("run w.flow").fails().says("3 jobs in a row ended before it could start");
}

#[test]
fn killed_with_no_accounting() {
    let trial = trial(&workers(1, &[], &format!("mkdir record/once 2>/dev/null && {{ {KILL_WORKER}; }}")));
    trial.hook("accounting", "echo 'accounting is disabled' >&2; exit 1");
    trial.flow("run w.flow --retries 1").succeeds();
    assert_eq!(trial.ran(), ["work[0]", "work[0]"]);
}

#[test]
fn forgotten_while_no_manager_ran() {
    let script = format!("if [[ {{{{i}}}} == 1 ]] && mkdir record/once; then gate die; {KILL_WORKER}; fi");
    let trial = trial(&workers(3, &["job_size = 3"], &script));
    let run = trial.start_until("run w.flow", 2);
    let job = trial.only_job();
    run.kill();
    trial.open_gate("die");
    trial.await_no_jobs();
    if trial.scheduler() == Scheduler::Slurm {
        wait_until("Slurm has forgotten it", || trial.on_scheduler(&format!("scontrol show job {job}")).status != 0);
    }
    trial.flow("resume").succeeds();
    assert_eq!(trial.ran(), ["work[0]", "work[1]", "work[1]", "work[2]"]);
}

#[test]
fn a_worker_that_falls_silent_is_replaced() {
    let trial = trial(&workers(1, &[], "if mkdir record/once; then kill -STOP $PPID; gate never; fi"));
    trial.flow("run w.flow").succeeds().says("fell silent");
    assert_eq!((trial.ran().len(), trial.read("out/0")), (2, "0\n".into()));
    trial.await_no_jobs();
}

#[test]
fn out_of_memory_is_told() {
    let trial = trial(&workers(1, &["mem = 200M"], &hog("280")));
    trial.flow("run w.flow").fails().says("work[0]: out of memory").says("work.mem=400M");
}

#[test]
fn a_retry_doubles_the_memory_and_the_jobs_other_tasks_are_not_blamed() {
    let hog = hog("shift");
    let script = format!(
        "echo {{{{i}}}} {{{{attempt}}}} {{{{mem}}}} >> record/attempts; \
         [[ {{{{i}}}} != 1 ]] || {hog} {{{{280 if attempt == 1 else 3}}}}"
    );
    let trial = trial(&workers(3, &["mem = 256M", "retries = 1", "job_size = 3"], &script));
    trial.flow("run w.flow").succeeds().says("out of memory");
    assert_eq!(trial.sorted_lines("record/attempts"), ["0 1 256M", "1 1 256M", "1 2 512M", "2 1 256M"]);
}

#[test]
fn a_task_beside_one_that_runs_out_of_memory_is_not_blamed() {
    let script = format!("if [[ {{{{i}}}} == 0 ]]; then gate hog; {}; else gate all; fi", hog("280"));
    let trial = trial(&workers(2, &["mem = 128M", "job_size = 2", "trunk_workers = 2"], &script));
    let mut run = trial.start_until("run w.flow", 2);
    trial.open_gate("hog");
    trial.during(&mut run, "the hog failed", |run| run.stderr_so_far().contains("work[0]: out of memory"));
    trial.open_gate("all");
    run.wait().fails().never_says("work[1]: out of memory");
    assert_eq!(trial.read("out/1"), "1\n");
}

/// The task has no walltime of its own, so it is the scheduler's limit that ends it.
#[test]
fn out_of_time_is_told() {
    let trial = trial(&workers(1, &[], "gate never"));
    // As at a site that writes its records only now and then.
    trial.hook("accounting", "if first 1; then exit 1; fi");
    let options = match trial.scheduler() {
        Scheduler::Slurm => "--time=1",
        Scheduler::Sge => "-l h_rt=20",
        Scheduler::OpenPbs | Scheduler::Torque => "-l walltime=20",
    };
    trial.flow(&format!("run w.flow --options='{options}'")).fails().says("work[0]: out of time");
    assert_eq!(trial.ran(), ["work[0]"]);
}
