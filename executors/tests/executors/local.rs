use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::ChildStdin;

use flow_executors::local::{JOB_VARIABLE, Local};
use flow_executors::process::{self, Identity};
use flow_executors::{Ending, Executor, JobRef, JobState, Resources, Submission};

use crate::support::{eventually, job, submission};

/// Starts a script, and gives its job, its input and the first line that it prints.
fn start(local: &Local, name: &str, script: &str) -> (JobRef, ChildStdin, String) {
    let name = format!("{name}-{}", std::process::id());
    let command = ["/bin/sh", "-c", script].map(Into::into).into();
    let submission = Submission { name: name.clone(), command, ..submission(Path::new("/"), 1, Resources::default()) };
    let id = local.submit(&submission).unwrap().remove(0);
    let (input, output) = local.take_pipes(&id).unwrap();
    (job(&id, &name), input, BufReader::new(output).lines().next().unwrap().unwrap())
}

fn state(local: &Local, job: &JobRef) -> JobState {
    local.status(std::slice::from_ref(job)).unwrap().remove(0)
}

#[test]
fn a_job_runs_until_its_input_closes() {
    let local = Local::default();
    let (job, input, line) = start(&local, "plain", "echo $FLOW_JOB $FLOW_JOB_INDEX $PWD; cat");
    assert_eq!((line, state(&local, &job)), (format!("{} 0 /", job.name), JobState::Running));
    drop(input);
    eventually("it ends", || state(&local, &job) == JobState::Ended);
    assert_eq!(local.ending(&job), Ending::Exited(0));
}

#[test]
fn an_abnormal_end_takes_the_leftovers_along() {
    let local = Local::default();
    let (job, ..) = start(&local, "killed", "setsid sleep 60 & echo; kill -9 $$");
    eventually("it ends", || state(&local, &job) == JobState::Ended);
    assert_eq!((local.ending(&job), process::signal_marked(JOB_VARIABLE, &job.name, 0)), (Ending::Exited(137), 0));
}

#[test]
fn another_manager_finds_and_cancels_a_job() {
    let (earlier, later) = (Local::default(), Local::default());
    let (job, _input, _) = start(&earlier, "earlier", "sleep 60 & echo; wait");
    assert_eq!(later.find(&job.name, 1), Ok(Some(vec![job.id.clone()])));
    assert_eq!(state(&later, &job), JobState::Running);
    let elsewhere = JobRef { id: job.id.replacen('@', "@other-", 1), ..job.clone() };
    let recycled = JobRef { id: format!("{}0", job.id), name: "other".into(), ..job.clone() };
    assert_eq!(later.status(&[elsewhere, recycled]), Ok(vec![JobState::Absent; 2]));
    later.cancel(std::slice::from_ref(&job)).unwrap();
    eventually("it is gone", || state(&later, &job) == JobState::Absent);
    assert_eq!(later.find(&job.name, 1), Ok(None));
    assert_eq!(earlier.ending(&job), Ending::Exited(143));
}

#[test]
fn this_process_and_this_machine_are_described() {
    let mut identity = Identity::current();
    assert_eq!(identity.is_alive(), Some(true));
    assert!(process::all().iter().any(|process| process.pid == identity.pid && process.resident > 0));
    identity.host += "-other";
    assert_eq!(identity.is_alive(), None);
    let node = Local::default().site().queues.remove(0).nodes.remove(0);
    assert!(node.cores >= 1 && node.mem > Some(1 << 20), "{node:?}");
}
