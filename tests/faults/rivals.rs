//! A manager under another host name, which to flow is on another login node.

use crate::cluster::testbed;
use crate::common::Running;
use crate::testbed::{assert_each_ran_once, workers};

#[test]
fn a_manager_that_stood_still_is_replaced_and_does_nothing_more() {
    let testbed = testbed(&workers(6, &["job_size = 1"], "gate all"));
    let mut apart = testbed.program("unshare");
    apart.args(["--uts", "bash", "-c", "hostname login2 && exec flow run w.flow -J 2"]);
    let mut first = Running::start(apart);
    testbed.during(&mut first, "two tasks started", |_| testbed.ran().len() == 2);
    testbed.flow("resume").refuses().says("on login2");

    first.signal(libc::SIGSTOP);
    let mut second = testbed.start("resume");
    testbed.during(&mut second, "it took over", |run| run.stderr_so_far().contains("taking over 2 jobs"));
    // Both managers will now find two tasks finished, and room for two more jobs.
    testbed.open_gate("all");
    testbed.during(&mut second, "two tasks finished", |_| testbed.recorded_successes().len() >= 2);
    first.signal(libc::SIGCONT);
    first.wait().refuses().says("another manager has taken this run over");
    second.wait().succeeds();
    assert_each_ran_once(&testbed, 6);
}
