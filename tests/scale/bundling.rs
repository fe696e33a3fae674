//! How many jobs and files a run takes.

use crate::common::{Project, wait_until};
use crate::on_cluster;

/// By the first run's own log, so that other users of the cluster are not counted.
fn jobs_submitted(project: &Project) -> u32 {
    let log = project.read(".flow/runs/1.log");
    let count = |line: &str| line.split(" count=").nth(1)?.split(' ').next()?.parse::<u32>().ok();
    log.lines().filter(|line| line.contains("submitting")).map(|line| count(line).unwrap()).sum()
}

fn files_below(folder: &std::path::Path) -> usize {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    entries.map(|entry| if entry.path().is_dir() { files_below(&entry.path()) } else { 1 }).sum()
}

#[test]
fn ten_thousand_short_tasks_in_three_steps_take_few_jobs_and_files() {
    let project = on_cluster(
        r#"
        step a:
            for i in range(3334)
            output o = "a/{{i}}"
            bash: echo {{i}} > {{o}}
        step b:
            for x in a
            output o = "b/{{x.i}}"
            bash: echo $(< {{x.o}}) > {{o}}
        step c:
            for y in b
            output o = "c/{{y.x.i}}"
            bash: echo $(< {{y.o}}) > {{o}}
        "#,
    );
    project.write("config.yml", "max_running_jobs: 8\n");
    let mut running = project.start("run w.flow");
    let mut most_files = 0;
    wait_until("the run ends", || {
        most_files = most_files.max(files_below(&project.path(".flow")));
        running.has_ended()
    });
    running.wait().succeeds();
    let jobs = jobs_submitted(&project);
    println!("{jobs} jobs, at most {most_files} files");
    assert!((1..=24).contains(&jobs) && most_files < 200);
    assert_eq!((files_below(&project.path("c")), project.read("c/3333")), (3334, "3333\n".into()));
}

#[test]
fn a_fixed_job_size_is_kept_when_tasks_become_ready_one_by_one() {
    let project = on_cluster(
        r#"
        step a:
            for i in range(200)
            executor = local
            max_parallel = 1
            output o = "a/{{i}}"
            bash: touch {{o}}
        step b:
            for x in a
            job_size = 50
            output o = "b/{{x.i}}"
            bash: cp {{x.o}} {{o}}
        "#,
    );
    project.flow("run w.flow").succeeds();
    let local_jobs = 1;
    assert_eq!(jobs_submitted(&project), 4 + local_jobs);
}
