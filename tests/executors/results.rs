//! A workflow means the same wherever it runs.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use flow::record::Follower;
use flow::state::Entry;

use crate::common::Running;
use crate::testbed::{Testbed, assert_each_ran_once, workers};

const SQUARES: &str = r#"
    param offset = 0
    step square:
        for i in range(3)
        output value = "squares/{{i}}"
        bash: . task.bash; echo {{i * i}} > {{value}}
    step total:
        output result = "total"
        bash: . task.bash; cat {{square.value}} | awk -v sum={{offset}} '{ sum += $1 } END { print sum }' > {{result}}
"#;

#[test]
fn results_flow_downstream_and_only_changes_run_again() {
    let testbed = Testbed::new(SQUARES);
    testbed.flow("run w.flow").succeeds();
    assert_eq!(testbed.read("total"), "5\n");
    assert_eq!(testbed.ran(), ["square[0]", "square[1]", "square[2]", "total"]);

    testbed.remove("record");
    testbed.flow("run w.flow --mem 2G --numThreads 2 --walltime 20m").succeeds();
    assert!(testbed.ran().is_empty());

    testbed.flow("run w.flow --offset 10").succeeds();
    assert_eq!((testbed.read("total"), testbed.ran()), ("15\n".into(), vec!["total".into()]));

    testbed.remove("record").edit("w.flow", "i * i", "i * i * i");
    testbed.flow("resume").succeeds();
    assert_eq!((testbed.read("total"), testbed.ran()), ("19\n".into(), vec!["square[2]".into(), "total".into()]));
    testbed.await_no_jobs();
}

#[test]
fn a_task_moves_on_while_its_siblings_still_run() {
    let testbed = Testbed::new(
        r#"
        step first:
            for i in range(2)
            output made = "first/{{i}}"
            bash: . task.bash; gate {{i}}; touch {{made}}
        step second:
            for f in first
            output made = "second/{{f.i}}"
            bash: cp {{f.made}} {{made}}
        "#,
    );
    let mut run = testbed.start_until("run w.flow -j 2", 2);
    testbed.open_gate("0");
    testbed.during(&mut run, "the second step began", |_| testbed.exists("second/0"));
    assert!(!testbed.exists("first/1"));
    testbed.open_gate("1");
    run.wait().succeeds();
}

#[test]
fn a_task_has_the_users_environment_folder_and_umask() {
    let testbed = Testbed::new(
        r#"
        step look:
            output seen = "seen"
            numThreads = 2
            env = {FROM_STEP: "a 'b'"}
            bash: printf '%s\n' "$FROM_SHELL" "$FROM_STEP" "$OMP_NUM_THREADS" "$(pwd -P)" "$(umask)" "$(own-tool)" "$(cat)" > {{seen}}
        "#,
    );
    testbed.write("tools/own-tool", "#!/bin/sh\necho tool\n");
    fs::set_permissions(testbed.path("tools/own-tool"), fs::Permissions::from_mode(0o755)).unwrap();
    let mut command = testbed.program("bash");
    command.args(["-c", r#"umask 007; PATH=$PWD/tools:$PATH exec "$0" run w.flow -j 2"#, env!("CARGO_BIN_EXE_flow")]);
    command.env("FROM_SHELL", "x, y=$z é");
    Running::start(command).wait().succeeds();
    let folder = testbed.path("").canonicalize().unwrap();
    assert_eq!(testbed.read("seen"), format!("x, y=$z é\na 'b'\n2\n{}\n0007\ntool\n\n", folder.display()));
}

#[test]
fn trunk_workers_run_together_and_no_more_of_them() {
    let testbed = Testbed::with_jobs(&workers(6, &["job_size = 6", "trunk_workers = 3"], "counted gate all"));
    let mut run = testbed.start_until("run w.flow", 3);
    testbed.during(&mut run, "three were counted", |_| testbed.largest_crowd() >= 3);
    assert_eq!(testbed.jobs().len(), 1);
    testbed.open_gate("all");
    run.wait().succeeds();
    assert_eq!(testbed.largest_crowd(), 3);
    assert_each_ran_once(&testbed, 6);
}

#[test]
fn a_step_may_run_beside_the_manager() {
    let testbed = Testbed::with_jobs(
        r#"
        step before:
            executor = "local"
            output made = "before"
            bash: echo 1 > {{made}}
        step queued:
            output made = "queued"
            bash: cat {{before.made}} > {{made}}
        step beside:
            executor = "local"
            output made = "beside"
            bash: cat {{queued.made}} > {{made}}; uname -n >> {{made}}
        "#,
    );
    testbed.flow("run w.flow").succeeds();
    assert_eq!(testbed.read("beside"), format!("1\n{}", testbed.bash("uname -n").stdout));
    let calls = testbed.calls("submit");
    assert!(!calls.is_empty() && calls.iter().all(|call| call.contains("flow-queued-")), "{calls:?}");
}

#[test]
fn large_sources_that_were_touched_are_read_by_jobs_and_only_a_changed_one_reruns() {
    let testbed = Testbed::with_jobs(
        r#"
        step a:
            for name in ["same", "changed"]
            input name
            job_size = 1
            bash: . task.bash; gate hashed
        "#,
    );
    testbed.bash("truncate -s 1100M same changed").succeeds();
    let mut run = testbed.start_until("run w.flow", 1);
    // A worker would leave its hashing unfinished if the tasks took no time.
    testbed.during(&mut run, "both were hashed", |_| {
        let entries: Vec<Entry> = Follower::new(testbed.path(".flow/runs/1.run")).read().unwrap().unwrap();
        entries.iter().filter(|entry| matches!(entry, Entry::Hashed(_))).count() == 2
    });
    testbed.open_gate("hashed");
    run.wait().succeeds();
    testbed.bash("touch same; printf x | dd of=changed bs=1 seek=1000000 conv=notrunc").succeeds();
    testbed.flow("plan w.flow").succeeds().says("was touched; a job reads it first");
    testbed.flow("resume").succeeds().says("jobs read them");
    assert_eq!(testbed.ran(), ["a[changed]", "a[changed]", "a[same]"]);
    testbed.flow("resume").succeeds().says("nothing ran").never_says("touched");
}

#[test]
fn what_a_job_still_writes_for_a_dropped_row_is_not_gathered() {
    let testbed = Testbed::with_jobs(
        r#"
        param samples = ["dropped"]
        step qc:
            for s in samples
            output o = "qc/{{s}}"
            bash: . task.bash; echo half > {{o}}; [ {{s}} = new ] || gate all
        step merge:
            input i = dir("qc")
            output o = "merged"
            bash: cat {{i}}/* > {{o}}
        "#,
    );
    testbed.start_until("run w.flow", 1).kill();
    let mut run = testbed.start("run w.flow --samples new");
    testbed.during(&mut run, "the new row is done", |_| testbed.recorded_successes() == ["qc[new]"]);
    testbed.open_gate("all");
    run.wait().fails().says("qc/dropped is left from qc[dropped]");
    assert!(!testbed.exists("merged"));
}
