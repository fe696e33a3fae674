//! `flow doctor`

use std::fs;

use crate::testbed::{Testbed, executor, workers};

#[test]
fn it_passes_a_sound_setup_and_leaves_nothing() {
    let testbed = Testbed::new(&workers(1, &[], "true")).configured("steps: {work: {mem: 1G}}\ndefaults: {mem: 900T}");
    let count = || fs::read_dir(testbed.path("")).unwrap().count();
    let before = count();
    testbed.flow("doctor").succeeds().says(&executor()).says("folder").says("binary").never_says("warning");
    assert_eq!(count(), before);
    assert_eq!(testbed.calls("submit").len(), usize::from(executor() != "local"));
    testbed.await_no_jobs();
}

#[test]
fn it_tries_the_chosen_host_or_executor() {
    let testbed = Testbed::with_jobs("");
    testbed.write("site.yml", "hosts: {broken: {setup: 'echo no such module >&2; false'}}");
    testbed.flow("doctor -c site.yml -q broken").fails().says("no such module").never_says("flow resume");
    testbed.flow("doctor -c site.yml -q brocken").refuses().says("broken");
    testbed.flow("doctor --executor slum").refuses().says("slurm");
    let submissions = testbed.calls("submit").len();
    testbed.flow("doctor --executor local").succeeds();
    assert_eq!(testbed.calls("submit").len(), submissions);
}

#[test]
fn it_notices_variables_that_do_not_reach_the_job() {
    let testbed = Testbed::with_jobs("");
    testbed.hook("submit", "unset FLOW_DOCTOR");
    testbed.flow("doctor").succeeds().says("warning").says("variables");
}
