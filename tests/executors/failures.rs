//! A task that fails is reported alike everywhere, and stops only what depends on it.

use crate::testbed::{Testbed, workers};

#[test]
fn a_failure_is_explained_and_resume_runs_only_the_rest() {
    let script = "echo said-{{i}}; [[ {{i}} != 1 || -e record/open/mended ]] || { echo broken >&2; exit 3; }";
    let summary = "step summary:\n    output all = \"all\"\n    bash: . task.bash; cat {{work.made}} > {{all}}\n";
    let testbed = Testbed::new(&(workers(3, &[], script) + summary));
    testbed.flow("run w.flow").fails().says("work[1]").says("exit status 3").says("broken").says("flow resume");
    assert_eq!(testbed.ran(), ["work[0]", "work[1]", "work[2]"]);
    testbed.flow("logs 'work[1]'").succeeds().says("said-1").says("broken").never_says("said-0");
    testbed.flow("logs 'work[2]'").succeeds().says("said-2");

    testbed.open_gate("mended");
    testbed.flow("resume").succeeds();
    assert_eq!(testbed.ran(), ["summary", "work[0]", "work[1]", "work[1]", "work[2]"]);
    assert_eq!(testbed.read("all"), "0\n1\n2\n");
}

/// Grid Engine would run the job again after 99, and keep it in `Eqw` after 100.
#[test]
fn exit_99_and_100_are_ordinary_failures() {
    let testbed = Testbed::new(&workers(2, &["job_size = 1"], "exit {{99 + i}}"));
    testbed.flow("run w.flow").fails().says("exit status 99").says("exit status 100");
    testbed.await_no_jobs();
    assert_eq!(testbed.ran(), ["work[0]", "work[1]"]);
}

#[test]
fn walltime_ends_the_task_but_not_the_rest_of_its_job() {
    let settings = ["walltime = 8s", "job_size = 2"];
    let testbed =
        Testbed::new(&workers(2, &settings, "if [[ {{i}} == 0 ]]; then echo half > {{made}}; gate never; fi"));
    testbed.flow("run w.flow").fails().says("work[0]").says("out of time");
    assert!(!testbed.exists("out/0"));
    assert_eq!((testbed.read(".flow/partial/out/0.partial"), testbed.read("out/1")), ("half\n".into(), "1\n".into()));
}

#[test]
fn retries_are_used_and_then_run_out() {
    let testbed = Testbed::new(&workers(2, &["retries = 2"], "[[ {{i}} == 0 && {{attempt}} == 2 ]] || exit 1"));
    testbed.flow("run w.flow").fails().says("work[1]").says("attempt 3");
    assert_eq!(testbed.ran(), ["work[0]", "work[0]", "work[1]", "work[1]", "work[1]"]);
    assert_eq!(testbed.read("out/0"), "0\n");
}

#[test]
fn a_missing_output_is_a_failure() {
    let testbed = Testbed::new(&workers(1, &[], "exit 0"));
    testbed.flow("run w.flow").fails().says("did not write its output out/0");
}
