//! Killing the manager or its worker, and two managers in one folder.

use snapbox::{assert_data_eq, str};

use crate::common::{Project, Running, wait_until};
use crate::{is_alive, reruns};

/// `stuck` has written half of its output, and waits for the folder `go`.
fn halfway() -> (Project, Running) {
    let project = Project::new(
        r#"
        step first:
            output out = "first"
            bash: echo $FLOW_TASK >> ran; touch {{out}}
        step stuck:
            input first.out
            output out = "stuck"
            bash:
                echo half > {{out}}
                sleep 1000 & echo $! > child
                echo $PPID > worker.new; mv worker.new worker
                until [ -d go ]; do sleep 0.02; done
                kill $!
                echo $FLOW_TASK >> ran; echo whole >> {{out}}
        "#,
    );
    let run = project.start("run w.flow");
    wait_until("the second task runs", || project.exists("worker"));
    (project, run)
}

#[track_caller]
fn goes_on_cleanly(project: &Project) {
    project.write("go/now", "");
    assert_eq!(reruns(project, "resume"), ["first", "stuck"]);
    assert_eq!((project.read("stuck"), project.exists(".flow/partial/stuck.partial")), ("half\nwhole\n".into(), false));
}

#[test]
fn a_signal_ends_local_tasks_with_their_children() {
    for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP] {
        let (project, run) = halfway();
        run.signal(signal);
        run.wait().exits(130).says("flow resume");
        assert!(
            !is_alive(&project, "child") && !project.exists("stuck") && project.exists(".flow/partial/stuck.partial")
        );
        goes_on_cleanly(&project);
    }
}

#[test]
fn so_does_killing_the_manager() {
    let (project, run) = halfway();
    run.kill();
    wait_until("the task's child is gone", || !is_alive(&project, "child"));
    goes_on_cleanly(&project);
}

#[test]
fn killing_manager_and_worker_together_leaves_nothing_running() {
    let (project, run) = halfway();
    run.signal(libc::SIGSTOP);
    project.bash("kill -9 $(cat worker); mv child old_child; rm worker").succeeds();
    run.kill();
    assert_eq!(project.flow("plan w.flow --json").json()["to_run"], 1);
    let resumed = project.start("resume");
    wait_until("the task runs again", || project.exists("worker"));
    assert!(!is_alive(&project, "old_child"));
    project.write("go/now", "");
    resumed.wait().succeeds();
    assert_eq!(
        (project.take_ran(), project.read("stuck")),
        (vec!["first".into(), "stuck".into()], "half\nwhole\n".into())
    );
}

/// As `pkill -9 flow` would.
#[test]
fn killing_every_process_called_flow_leaves_nothing_running() {
    let (project, run) = halfway();
    let guard = "grep -l task-guard $(printf '/proc/%s/comm ' $(cat /proc/$(cat worker)/task/*/children))";
    wait_until("the guard has its own name", || project.bash(guard).status == 0);
    run.signal(libc::SIGSTOP);
    let named = "for pid in $(cat worker /proc/$(cat worker)/task/*/children); do
        if grep -qs flow /proc/$pid/comm; then echo $pid; fi; done";
    project.bash(&format!("kill -9 $({named})")).succeeds();
    run.kill();
    wait_until("the task's child is gone", || !is_alive(&project, "child"));
}

#[test]
fn a_killed_worker_is_replaced_and_costs_no_retry() {
    let (project, run) = halfway();
    project.bash("mv child old_child; mv worker old; kill -9 $(cat old)").succeeds();
    wait_until("the task runs again", || project.exists("worker"));
    assert!(!is_alive(&project, "old_child"));
    project.write("go/now", "");
    run.wait().succeeds();
    assert_eq!(project.read("stuck"), "half\nwhole\n");
}

#[test]
fn a_task_that_keeps_killing_its_worker_fails_at_the_third_time() {
    let project = Project::new("step a:\n    bash: echo $FLOW_TASK >> ran; kill -9 $PPID; sleep 1000");
    project.flow("run w.flow").fails().says("node lost");
    assert_eq!(project.take_ran(), ["a", "a", "a"]);
}

#[test]
fn a_second_manager_is_told_who_has_the_lease() {
    let (project, run) = halfway();
    let refusal = project.flow("resume").refuses().stderr.replace(&format!("process {} ", run.id()), "process PID ");
    assert_data_eq!(
        refusal,
        str![[r#"
error: run 1 is going on in this folder, as process PID on [..]
 |
 = help: `flow status` shows it, and `flow cancel` stops it


"#]]
    );
    project.flow("cancel").succeeds();
    run.wait().exits(130);
    assert!(!is_alive(&project, "child"));
    goes_on_cleanly(&project);
}

#[test]
fn of_managers_that_race_one_runs() {
    let project = Project::new("step a:\n    bash: echo $FLOW_TASK >> ran; until [ -d go ]; do sleep 0.02; done");
    let mut runs: Vec<Running> = (0..6).map(|_| project.start("run w.flow")).collect();
    wait_until("all but one are refused", || {
        runs.iter_mut().map(Running::has_ended).filter(|ended| *ended).count() == 5
    });
    project.write("go/now", "");
    let mut statuses: Vec<i32> = runs.into_iter().map(|run| run.wait().status).collect();
    statuses.sort_unstable();
    assert_eq!((statuses, project.take_ran()), (vec![0, 2, 2, 2, 2, 2], vec!["a".to_owned()]));
}

#[test]
fn a_copy_made_during_a_run_leaves_the_original_alone() {
    let (project, run) = halfway();
    project.bash("cp -r . ../copy; cd ../copy; mkdir go; flow resume").succeeds();
    assert_eq!(project.read("../copy/stuck"), "half\nwhole\n");
    assert!(is_alive(&project, "child"));
    project.write("go/now", "");
    run.wait().succeeds();
}

#[test]
fn removing_the_state_ends_the_run_and_its_tasks() {
    let (project, run) = halfway();
    project.bash("mv .flow ../removed").succeeds();
    run.wait().refuses().says(".flow");
    wait_until("the task's child is gone", || !is_alive(&project, "child"));
}

/// `FLOW_TEST_KILLS` sets how many.
#[test]
fn kills_at_random_instants_lose_and_repeat_nothing() {
    const WORKFLOW: &str = r#"
        retries = 1000
        step make:
            for i in range(40)
            output out = temp("made/{{i}}")
            bash: echo "start $FLOW_TASK" >> ran; echo {{i}} > {{out}}; sleep 0.01; echo end >> {{out}}
        step cut:
            for pair in chunks(make.out, 20)
            output parts = dir("parts/{{name(pair[0])}}")
            bash: echo "start $FLOW_TASK" >> ran; cat {{pair}} | split -l 4 - {{parts}}/
        step count:
            for c in cut
            for part in glob(c.parts, "*")
            output out = "counts/{{name(c.parts)}}-{{name(part)}}"
            bash: echo "start $FLOW_TASK" >> ran; : > {{out}}; sleep 0.01; cksum < {{part}} >> {{out}}
        step gather:
            output all = "all"
            bash: echo "start $FLOW_TASK" >> ran; cat {{count.out}} > {{all}}
    "#;
    let contents = |project: &Project| {
        project.bash("find made parts counts all -type f ! -path '*.partial*' | sort | xargs cksum").succeeds().stdout
    };
    let undisturbed = Project::new(WORKFLOW);
    let began = std::time::Instant::now();
    undisturbed.flow("run w.flow").succeeds();
    let window = began.elapsed().as_micros() as u64 / 3;
    let mut random = fastrand::Rng::with_seed(9);
    let mut kills_left: u32 = std::env::var("FLOW_TEST_KILLS").map_or(20, |count| count.parse().unwrap());
    while kills_left > 0 {
        let project = Project::new(WORKFLOW);
        let mut recorded = std::collections::BTreeSet::new();
        loop {
            let mut run = project.start("run w.flow");
            std::thread::sleep(std::time::Duration::from_micros(random.u64(..window)));
            if kills_left == 0 || run.has_ended() {
                run.wait().succeeds();
                break;
            }
            let children =
                std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", run.id())).unwrap_or_default();
            let victims = random.u8(..3);
            if victims > 0 {
                // SAFETY: touches no memory. These are the children of a manager that this test started.
                children
                    .split_whitespace()
                    .for_each(|worker| _ = unsafe { libc::kill(worker.parse().unwrap(), libc::SIGKILL) });
            }
            if victims == 1 {
                std::thread::sleep(std::time::Duration::from_micros(random.u64(..50_000)));
            }
            run.kill();
            kills_left -= 1;
            for start in project.take_ran() {
                assert!(!recorded.contains(&start["start ".len()..]), "{start} after it was recorded");
            }
            recorded.extend(project.recorded_successes());
            project.take_ran();
        }
        assert!(project.take_ran().iter().all(|start| !recorded.contains(&start["start ".len()..])));
        assert_eq!(contents(&project), contents(&undisturbed));
        project.await_no_processes();
    }
}
