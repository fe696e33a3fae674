use crate::common::Project;
use crate::{finished_pipeline, pipeline};

const CLUSTER: &str = concat!(
    include_str!("background.yml"),
    "max_cores: 16\nmax_mem: 64G\nmax_walltime: 100h\ndefaults: {walltime: 1h}\n"
);

#[test]
fn a_plan_counts_tasks_and_gives_each_settings_origin() {
    let project = pipeline();
    project.write("config.yml", "steps:\n  align: {walltime: 2h}\n");
    let plan = project.flow("plan w.flow --mem 100M").succeeds().says("5 of 5 tasks would run");
    plan.says("mem = 100M (option)").says("walltime = 2h (config steps)").says("retries = 1 (step)");
    assert!(!project.exists(".flow") && !project.exists("out"));
}

#[test]
fn a_plan_says_why_and_how_long_once_there_is_history() {
    let project = finished_pipeline();
    project.flow("plan w.flow").succeeds().says("Nothing to run: 5 of 5 tasks up to date");
    project.flow("plan w.flow --greeting hi").succeeds().says("{{greeting}} changed").says("expected to take");
    let plan = project.flow("run -n w.flow --greeting hi --json").json();
    assert_eq!((&plan["to_run"], &plan["steps"][0]["up_to_date"]), (&4.into(), &1.into()));
}

#[test]
fn many_steps_that_read_each_others_files_by_path_are_planned_and_run_in_any_order() {
    let reader = |n: usize| {
        let (read, written) = (format!("lines(\"out{}/x.txt\")", n - 1), format!("\"out{n}/{{{{v}}}}.txt\""));
        format!("step s{n}:\n    for v in {read}\n    output o = {written}\n    bash: echo x > {{{{o}}}}\n")
    };
    let mut steps: Vec<String> = (1..100).map(reader).collect();
    steps.push("step s0:\n    output o = \"out0/x.txt\"\n    bash: echo x > {{o}}\n".into());
    steps.push("step count:\n    bash: echo {{len(glob(\"out*/*.txt\"))}} > count\n".into());
    fastrand::Rng::with_seed(1).shuffle(&mut steps);
    let project = Project::new(&steps.concat());
    assert_eq!(project.flow("plan w.flow").succeeds().stdout.matches("known after s0").count(), 99);
    project.flow("run w.flow").succeeds().says("101 tasks ran");
    assert_eq!(project.read("count"), "100\n");
}

#[test]
fn a_plan_for_a_cluster_gives_jobs_and_core_hours() {
    let project = Project::new(
        "step fit:\n    for i in range(1000)\n    job_size = 50\n    numThreads = 2\n    bash: echo {{i}}",
    );
    project.write("config.yml", CLUSTER);
    project.flow("plan w.flow").succeeds().says("in 20 jobs").says("at most 2000 core-hours");
    assert_eq!(project.flow("plan w.flow --json").json()["steps"][0]["job_request"]["cores"], 2);
    project
        .flow("plan w.flow --scripts")
        .succeeds()
        .says("# The jobs of fit:\n#!/bin/bash")
        .says("# The task fit[0]:\necho 0");
}

#[test]
fn a_plan_shows_the_working_of_an_mpi_layout() {
    let project = Project::new("step sim:\n    ranks = 32\n    mem_per_rank = 8G\n    bash: {{mpirun}} true");
    project.write("config.yml", CLUSTER.replace("{command}", "# {nodes}\n  {command}"));
    project.flow("plan w.flow").succeeds().says("32 ranks of 1 core and 8G each").says("4 nodes of 8 ranks");
}
