//! A job that waits for the end of another, as a manager's successor does.

use std::time::Duration;

use flow_executors::{Options, Resources, Submission};

use crate::cluster::testbed;
use crate::common::wait_until;
use crate::testbed::executor;

#[test]
fn a_job_starts_after_one_that_fails_or_is_forgotten() {
    let testbed = testbed("");
    let scheduler = flow_executors::open(executor().parse().unwrap(), &Options::default()).unwrap();
    let submit = |name: &str, script: &str, after: Option<String>| {
        let submission = Submission {
            name: name.into(),
            count: 1,
            command: vec!["bash".into(), "-c".into(), script.into()],
            workdir: testbed.path(""),
            folder: testbed.path(""),
            resources: Resources { after, ..Resources::default() },
        };
        scheduler.submit(&submission).unwrap().remove(0)
    };
    let first = submit("first", "FLOW_TASK=first; . task.bash; gate all; touch over; exit 3", None);
    submit("second", "cp over second", Some(first.clone()));
    wait_until("the first job has started", || !testbed.ran().is_empty());
    std::thread::sleep(Duration::from_secs(5));
    testbed.open_gate("all");
    wait_until("the second job has run", || testbed.exists("second"));

    submit("third", "touch third", Some(first.clone()));
    let unknown = format!("999999{}", first.trim_start_matches(|letter: char| letter.is_ascii_digit()));
    submit("fourth", "touch fourth", Some(unknown));
    wait_until("the later jobs have run", || testbed.exists("third") && testbed.exists("fourth"));
}
