//! How tasks become jobs, and the limits on those.

use crate::testbed::{Testbed, assert_each_ran_once, executor, workers};

#[test]
fn bundles_are_jobs_and_go_in_one_array() {
    let testbed = Testbed::with_jobs(&workers(12, &["job_size = 4"], "gate all"));
    let mut run = testbed.start_until("run w.flow", 1);
    testbed.during(&mut run, "all jobs were listed", |_| testbed.jobs().len() == 3);
    testbed.open_gate("all");
    run.wait().succeeds();
    assert_each_ran_once(&testbed, 12);
    let has_arrays = !["local", "custom"].contains(&executor().as_str());
    assert_eq!(testbed.calls("submit").len(), if has_arrays { 1 } else { 3 });
}

#[test]
fn max_running_jobs_caps_the_tasks_at_once() {
    let testbed = Testbed::new(&workers(6, &["job_size = 1"], "counted sleep 0.5")).configured("max_running_jobs: 2");
    testbed.flow("run w.flow -j 4").succeeds();
    assert_each_ran_once(&testbed, 6);
    assert!(testbed.largest_crowd() <= 2);
}

#[test]
fn max_parallel_caps_one_step() {
    let testbed = Testbed::new(&workers(5, &["max_parallel = 2"], "counted sleep 0.5"));
    testbed.flow("run w.flow -j 4").succeeds();
    assert_each_ran_once(&testbed, 5);
    assert!(testbed.largest_crowd() <= 2);
}

#[test]
fn limits_hold_across_a_restart() {
    let testbed = Testbed::with_jobs(&workers(7, &["job_size = 1"], "gate all")).configured("max_running_jobs: 3");
    testbed.watch_queue();
    testbed.start_until("run w.flow", 3).kill();
    let polls = testbed.calls("status").len();
    let mut run = testbed.start("resume");
    testbed.during(&mut run, "it had time to submit more", |_| testbed.calls("status").len() >= polls + 3);
    assert_eq!(testbed.jobs().len(), 3);
    testbed.open_gate("all");
    run.wait().succeeds();
    assert_each_ran_once(&testbed, 7);
    assert!(testbed.longest_queue() <= 3);
}

#[test]
fn finished_tasks_are_seen_without_asking_the_scheduler() {
    let testbed = Testbed::with_jobs(
        r#"
        step link:
            for i in range(3)
            job_size = 1
            input earlier = "task.bash" if i == 0 else link[i - 1].made
            output made = "link/{{i}}"
            bash: cp {{earlier}} {{made}}
        "#,
    )
    .configured("status_check_interval: 10h");
    testbed.flow("run w.flow").succeeds();
    assert_eq!(testbed.read("link/2"), testbed.read("task.bash"));
    testbed.await_no_jobs();
}

/// A shared file system can show another node's files late. Here they are moved away for a while instead.
#[test]
fn a_task_waits_until_its_node_shows_its_inputs() {
    let testbed = Testbed::with_jobs(
        r#"
        step make:
            output single = "single"
            output folder = dir("folder")
            bash: echo 1 > {{single}}; echo 2 > {{folder}}/inside
        step hide:
            after make
            executor = local
            bash: mkdir hidden; mv single folder/inside hidden/
        step read:
            after hide
            output all = "all"
            bash: . task.bash; cat {{make.single}} {{make.folder}}/* > {{all}}
        "#,
    );
    let mut run = testbed.start("run w.flow");
    testbed.during(&mut run, "the files were hidden", |_| testbed.exists("hidden/inside"));
    for (from, to) in [("hidden/single", "single"), ("hidden/inside", "folder/inside")] {
        std::thread::sleep(std::time::Duration::from_secs(2));
        assert!(testbed.ran().is_empty());
        std::fs::rename(testbed.path(from), testbed.path(to)).unwrap();
    }
    run.wait().succeeds();
    assert_eq!(testbed.read("all"), "1\n2\n");
}
