use crate::common::{Project, Running, wait_until};
use crate::{failed_pipeline, live_run};

#[test]
fn status_says_which_task_failed_why_and_what_to_type() {
    let project = failed_pipeline();
    let status = project.flow("status").succeeds().says("run 1: failed: flow run w.flow");
    status.says("align[b]: exit status 3").says("sample b is bad").says("flow logs 'align[b]'").says("flow resume");
    project.flow("status --failed").succeeds().says("| attempt 2 at b").says(".flow/partial/out/b.bam.partial");
    let json = project.flow("status --json").json();
    assert_eq!([&json["total"], &json["done"], &json["failed"], &json["blocked"]], [5, 3, 1, 1]);
    assert_eq!(json["failures"][0]["task"], "align[b]");
}

#[test]
fn earlier_runs_stay_on_record() {
    let project = failed_pipeline();
    project.write("mended", "").flow("resume").succeeds();
    project.flow("status").succeeds().says("run 2: done").never_says("flow resume");
    project.flow("status --run 1").succeeds().says("run 1: failed").says("sample b is bad");
    project.flow("status --run 1 --failed").succeeds().says("failed: align[b]: exit status 3");
    project.flow("status --run 9").refuses().says("flow status --runs");
    project.flow("status --usage").succeeds().says("peak memory").says("summary").never_says("index");
    let runs = project.flow("status --runs --json").json();
    assert_eq!([&runs[0]["state"], &runs[1]["state"]], ["failed", "done"]);
}

#[test]
fn a_live_run_shows_what_is_running_and_can_be_watched() {
    let (project, run) = live_run();
    project.flow("status").succeeds().says("run 1: running").says("Running:\n  slow");
    let mut command = project.program("bash");
    command.args(["-c", "flow status --watch | tee watched; exit ${PIPESTATUS[0]}"]);
    let watcher = Running::start(command);
    wait_until("it is watched", || project.sorted_lines("watched") == ["0/2 done, 1 running"]);
    project.write("go", "");
    run.wait().succeeds();
    watcher.wait().succeeds().says("run 1: done");
}

#[test]
fn local_tasks_do_not_seem_to_outlive_their_manager() {
    let (project, run) = live_run();
    wait_until("its output is in the log", || project.flow("logs slow").stdout == "before\n");
    run.kill();
    project.flow("status").succeeds().says("run 1: stopped").says("is gone").says("flow resume");
    assert_eq!(project.flow("status --json").json()["running"], 0);
    project.flow("logs slow -f").succeeds().says("before");
}

#[test]
fn a_run_without_its_manager_shows_what_its_jobs_have_done_since() {
    let project = Project::new(
        r#"
        step work:
            for i in range(4)
            job_size = 4
            bash:
                touch started
                until [ -e go{{i}} ]; do sleep 0.05; done
                [ {{i}} != 1 ] || { echo "no luck"; exit 1; }
        "#,
    );
    project.write("config.yml", include_str!("background.yml"));
    let run = project.start("run w.flow");
    wait_until("the job runs", || project.exists("started") && project.flow("status --json").json()["total"] == 4);
    run.kill();
    project.write("go0", "").write("go1", "");
    let counts = || {
        let status = project.flow("status --json").json();
        ["done", "failed", "running", "queued"].map(|state| status[state].as_u64().unwrap())
    };
    wait_until("the job has got to its third task", || counts() == [1, 1, 1, 1]);
    project.flow("status").succeeds().says("stopped").says("1 job going on").says("work[2]").says("no luck");
    project.flow("clean --all --yes").refuses().says("flow cancel");
    project.write("go2", "").write("go3", "");
    project.flow("status --watch").succeeds().never_says("going on");
    assert_eq!(counts(), [3, 1, 0, 0]);
}
