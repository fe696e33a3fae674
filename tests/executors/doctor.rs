//! `flow doctor`

use std::fs;

use crate::trial::{Trial, executor, workers};

#[test]
fn it_passes_a_sound_setup_and_leaves_nothing() {
    let trial = Trial::new(&workers(1, &[], "true")).configured("steps: {work: {mem: 1G}}\ndefaults: {mem: 900T}");
    let count = || fs::read_dir(trial.path("")).unwrap().count();
    let before = count();
    trial.flow("doctor").succeeds().says(&executor()).says("folder").says("binary").never_says("warning");
    assert_eq!(count(), before);
    assert_eq!(trial.calls("submit").len(), usize::from(executor() != "local"));
    trial.await_no_jobs();
}

#[test]
fn it_tries_the_chosen_host_or_executor() {
    let trial = Trial::with_jobs("");
    trial.write("site.yml", "hosts: {broken: {setup: 'echo no such module >&2; false'}}");
    trial.flow("doctor -c site.yml -q broken").fails().says("no such module").never_says("flow resume");
    trial.flow("doctor -c site.yml -q brocken").refuses().says("broken");
    trial.flow("doctor --executor slum").refuses().says("slurm");
    let submissions = trial.calls("submit").len();
    trial.flow("doctor --executor local").succeeds();
    assert_eq!(trial.calls("submit").len(), submissions);
}

#[test]
fn it_notices_variables_that_do_not_reach_the_job() {
    let trial = Trial::with_jobs("");
    trial.hook("submit", "unset FLOW_DOCTOR");
    trial.flow("doctor").succeeds().says("warning").says("variables");
}
