use crate::common::{Project, wait_until};
use crate::{failed_pipeline, finished_pipeline, live_run};

#[test]
fn it_prints_the_exact_script_and_nothing_else() {
    let project = failed_pipeline();
    let printed = project.flow("debug summary").succeeds().says("bash -euo pipefail");
    assert_eq!(printed.stdout, "cat out/a.bam out/b.bam out/c.bam > out/total.txt\n");
    project.flow("debug out/a.bam --greeting 'good day'").succeeds().says("echo 'good day' |");
    project.flow("debug align").refuses().says("flow debug 'align[a]'");
    project.flow("debug summary --run").refuses().says("needs out/b.bam, which is not there");
}

#[test]
fn a_trial_never_counts_as_a_result() {
    let project = failed_pipeline();
    project.flow("debug align:b -x").fails().says("+ exit 3").says("sample b is bad");
    project.write("mended", "").flow("debug align:b --run").succeeds().says(".flow/debug/out/b.bam.debug.2");
    assert!(!project.exists("out/b.bam"));
    assert_eq!(project.read(".flow/debug/out/b.bam.debug.2"), "hello\nnotes\n");
    project.flow("status").succeeds().says("run 1: failed");
    project.flow("resume").succeeds().says("2 tasks ran");
}

#[test]
fn a_trial_leaves_a_result_as_it_was() {
    let project = finished_pipeline();
    project.flow("debug align:a --run --greeting changed").succeeds();
    assert_eq!(
        [project.read("out/a.bam"), project.read(".flow/debug/out/a.bam.debug")],
        ["hello\nnotes\n", "changed\nnotes\n"]
    );
    project.flow("resume").succeeds().says("nothing ran").never_says("edited");
    project.flow("logs align a").succeeds().says("attempt 1 at a").never_says("attempts");
}

#[test]
fn an_output_inside_another_is_put_back_too() {
    let (folder, file) = ("output folder = dir(\"d\")", "output text = \"d/text\"");
    for [first, second] in [[folder, file], [file, folder]] {
        let project = Project::new(&format!(
            "param n = 1\nstep write:\n    {first}\n    {second}\n    bash: echo {{{{n}}}} > {{{{text}}}}"
        ));
        project.flow("run w.flow").succeeds();
        project.flow("debug write --run --n 2").succeeds();
        assert_eq!(project.bash("grep -r . d").stdout, "d/text:1\n");
        project.flow("resume").succeeds().says("nothing ran");
    }
}

#[test]
fn a_trial_has_the_tasks_environment_lists_and_scratch_space() {
    let project = Project::new(
        r#"
        step show:
            numThreads = 1
            env = {COLOUR: "green"}
            bash:
                touch {{tmp}}/x {{checkpoint}}/x
                echo $COLOUR $OMP_NUM_THREADS $FLOW_TASK $(cat {{listfile(["p", "q"])}})
        "#,
    );
    assert_eq!(project.flow("debug w.flow show --run").succeeds().stdout, "green 1 show p q\n");
    assert!(!project.exists(".flow/checkpoints"));
}

fn with_a_slow_trial() -> (Project, crate::common::Running) {
    let project = Project::new(
        r#"
        step write:
            output text = "text.txt"
            bash:
                if [ -e slow ]; then echo half > {{text}}; flock held bash -c 'touch started; sleep 600'; fi
                echo whole > {{text}}
        step other:
            bash: true
        "#,
    );
    project.flow("run w.flow").succeeds();
    let trial = project.write("slow", "").start("debug write --run");
    wait_until("the trial runs", || project.exists("started"));
    (project, trial)
}

#[test]
fn an_interrupted_trial_puts_the_outputs_back() {
    let (project, trial) = with_a_slow_trial();
    project.flow("resume").refuses().says("is going on in this folder");
    trial.signal(libc::SIGTERM);
    trial.wait().exits(130);
    assert_eq!(project.read("text.txt"), "whole\n");
    project.flow("resume").succeeds().says("nothing ran");
}

#[test]
fn a_killed_trial_is_undone_by_the_next_command_that_changes_files() {
    for command in ["resume", "clean --yes", "debug other --run"] {
        let (project, trial) = with_a_slow_trial();
        trial.kill();
        for view in ["status", "plan w.flow", "why write", "clean"] {
            project.flow(view).says("`flow resume` puts them back");
        }
        assert_eq!(project.read("text.txt.before-debug"), "whole\n");
        project.flow(command).succeeds().says("was killed").says("what it wrote is in .flow/debug/text.txt.debug");
        assert_eq!([project.read("text.txt"), project.read(".flow/debug/text.txt.debug")], ["whole\n", "half\n"]);
        assert!(!project.exists("text.txt.before-debug"));
        // The trial's script held this until it was ended.
        project.bash("flock held true").succeeds();
        project.flow("resume").succeeds().says("nothing ran").never_says("note:");
    }
}

#[test]
fn an_output_that_was_moved_back_by_hand_stays() {
    let (project, trial) = with_a_slow_trial();
    trial.kill();
    project.bash("mv text.txt.before-debug text.txt").succeeds();
    project.flow("resume").succeeds().says("nothing ran");
    assert_eq!((project.read("text.txt").as_str(), project.exists(".flow/debug/text.txt.debug")), ("whole\n", false));
}

#[test]
fn a_live_runs_task_is_not_tried() {
    let (project, run) = live_run();
    project.flow("debug slow").succeeds().says("echo before");
    project.flow("debug slow --run").refuses().says("a run is going on");
    project.write("go", "");
    run.wait().succeeds();
}
