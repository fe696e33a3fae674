use snapbox::str;

use crate::common::Project;
use crate::snapshot::Shows;
use crate::{finished_pipeline, pipeline};

const CLUSTER: &str = concat!(
    include_str!("background.yml"),
    "max_cores: 16\nmax_mem: 64G\nmax_walltime: 100h\ndefaults: {walltime: 1h}\n"
);

#[test]
fn a_plan_counts_tasks_and_gives_each_settings_origin() {
    let project = pipeline();
    project.write("config.yml", "steps:\n  align: {walltime: 2h}\n");
    project.flow("plan w.flow --mem 100M").succeeds().shows(str![[r#"
step     tasks  to run  why
index        1       1  it has not run yet
align        3       3  it has not run yet
summary      1       1  it has not run yet

every step  mem = 100M (option)
align       walltime = 2h (config steps), retries = 1 (step)

5 of 5 tasks would run.

"#]]);
    assert!(!project.exists(".flow") && !project.exists("out"));
}

#[test]
fn a_plan_says_why_and_how_long_once_there_is_history() {
    let project = finished_pipeline();
    project.flow("plan w.flow").succeeds().shows(str![[r#"
step     tasks  to run  why
index        1       0
align        3       0
summary      1       0

Nothing to run: 5 of 5 tasks up to date.

"#]]);
    project.flow("plan w.flow --greeting hi").succeeds().shows(str![[r#"
step     tasks  to run  why
index        1       0
align        3       3  {{greeting}} changed, and is now hi
summary      1       1  a task before it runs, and may change its inputs

align  retries = 1 (step)

4 of 5 tasks would run; expected to take [TIME].

"#]]);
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
    project.flow("plan w.flow").succeeds().shows(str![[r#"
step  tasks  to run  why
fit    1000    1000  it has not run yet

fit  numThreads = 2 (step), walltime = 1h (config), job_size = 50 (step), executor = custom (config)
     20 jobs on custom, of up to 50 tasks, each asking for 2 cores, 2d2h5m

1000 of 1000 tasks would run, in 20 jobs; at most 2000 core-hours.

"#]]);
    assert_eq!(project.flow("plan w.flow --json").json()["steps"][0]["job_request"]["cores"], 2);
    let without_environment = [(r"(?m)^export .*\n", ""), (r"umask \d+", "umask [MASK]")];
    project.flow("plan w.flow --scripts").succeeds().shows_after(&without_environment, str![[r##"
# The jobs of fit:
#!/bin/bash
# Submitted with: setsid bash [PROJECT]/.flow/jobs/flow-preview.sh </dev/null >/dev/null 2>&1 & echo $!
exec /bin/bash -c 'umask [MASK] && exec >>"$1" 2>&1 && umask [MASK] && cd "$2" && shift 2 && FLOW_JOB_INDEX=0 exec "$@"' flow [PROJECT]/.flow/jobs/flow-preview.0.out [PROJECT] [PROJECT]/.flow/bin/flow worker flow-preview
# The task fit[0]:
echo 0

step  tasks  to run  why
fit    1000    1000  it has not run yet

fit  numThreads = 2 (step), walltime = 1h (config), job_size = 50 (step), executor = custom (config)
     20 jobs on custom, of up to 50 tasks, each asking for 2 cores, 2d2h5m

1000 of 1000 tasks would run, in 20 jobs; at most 2000 core-hours.

"##]]);
}

#[test]
fn a_plan_shows_the_working_of_an_mpi_layout() {
    let project = Project::new("step sim:\n    ranks = 32\n    mem_per_rank = 8G\n    bash: {{mpirun}} true");
    project.write("config.yml", CLUSTER.replace("{command}", "# {nodes}\n  {command}"));
    project.flow("plan w.flow").succeeds().shows(str![[r#"
step  tasks  to run  why
sim       1       1  it has not run yet

sim  ranks = 32 (step), mem_per_rank = 8G (step), walltime = 1h (config), executor = custom (config)
     32 ranks of 1 core and 8G each; a node has 16 cores and 64G: 4 nodes of 8 ranks
     1 job on custom, asking for 4 nodes of 8 cores, 64G, 1h3m

1 of 1 task would run, in about 1 job; at most 32 core-hours.

"#]]);
}
