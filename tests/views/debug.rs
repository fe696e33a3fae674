use snapbox::str;

use crate::common::{Project, Ran, Running, wait_until};
use crate::snapshot::Shows;
use crate::{assert_status_of_failed_pipeline, failed_pipeline, finished_pipeline, live_run};

#[test]
fn it_prints_the_exact_script_and_nothing_else() {
    let project = failed_pipeline();
    project.flow("debug summary").succeeds().shows(str![[r#"
cat out/a.bam out/b.bam out/c.bam > out/total.txt
--- stderr
# summary runs with bash -euo pipefail, and OMP_NUM_THREADS=1

"#]]);
    project.flow("debug out/a.bam --greeting 'good day'").succeeds().shows(str![[r#"
echo attempt 1 at a
echo 'good day' | cat - out/index.txt > out/a.bam
[ 'a' != b ] || [ -e mended ] || { echo "sample a is bad" >&2; exit 3; }
--- stderr
# align[a] runs with bash -euo pipefail, and OMP_NUM_THREADS=1

"#]]);
    project.flow("debug align").refuses().shows(str![[r#"
--- stderr
error: `align` could be any of 3 tasks
 |
 = help: name one: flow debug 'align[a]'


"#]]);
    project.flow("debug summary --run").refuses().shows(str![[r#"
--- stderr
error: summary needs out/b.bam, which is not there
 |
 = help: `flow why out/b.bam` says what makes it


"#]]);
}

#[test]
fn a_debug_run_never_counts_as_a_result() {
    let project = failed_pipeline();
    // The two sides of a pipe are traced in either order.
    let pipe = [(r"\+ (echo hello|cat - out/index.txt)", "+ [ONE SIDE OF THE PIPE]")];
    project.flow("debug align:b -x").fails().shows_after(
        &pipe,
        str![[r#"
attempt 1 at b
--- stderr
+ echo attempt 1 at b
+ [ONE SIDE OF THE PIPE]
+ [ONE SIDE OF THE PIPE]
+ '[' b '!=' b ']'
+ '[' -e mended ']'
+ echo 'sample b is bad'
sample b is bad
+ exit 3
# what it wrote is in .flow/debug/out/b.bam.debug
# align[b]: exit status 3. This was a debug run, so the task's outputs and record are unchanged.

"#]],
    );
    project.write("mended", "").flow("debug align:b --run").succeeds().shows(str![[r#"
attempt 1 at b
--- stderr
# what it wrote is in .flow/debug/out/b.bam.debug.2
# align[b]: succeeded. This was a debug run, so the task's outputs and record are unchanged.

"#]]);
    assert!(!project.exists("out/b.bam"));
    assert_eq!(project.read(".flow/debug/out/b.bam.debug.2"), "hello\nnotes\n");
    assert_status_of_failed_pipeline(&project);
    project.flow("resume").succeeds().says("2 tasks ran");
}

#[test]
fn a_debug_run_leaves_a_result_as_it_was() {
    let project = finished_pipeline();
    project.flow("debug align:a --run --greeting changed").succeeds();
    assert_eq!(
        [project.read("out/a.bam"), project.read(".flow/debug/out/a.bam.debug")],
        ["hello\nnotes\n", "changed\nnotes\n"]
    );
    project.flow("resume").succeeds().says("nothing ran").never_says("edited");
    project
        .flow("logs align a")
        .succeeds()
        .shows(str![[r#"
attempt 1 at a

"#]])
        .never_says("attempts");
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
fn a_debug_run_has_the_tasks_environment_lists_and_scratch_space() {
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

fn with_a_slow_debug_run() -> (Project, Running) {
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
    let debug_run = project.write("slow", "").start("debug write --run");
    wait_until("the task runs", || project.exists("started"));
    // The task looked for this file in vain, so it would run again.
    project.remove("slow");
    (project, debug_run)
}

#[test]
fn an_interrupted_debug_run_puts_the_outputs_back() {
    let (project, debug_run) = with_a_slow_debug_run();
    project.flow("resume").refuses().says("is going on in this folder");
    debug_run.signal(libc::SIGTERM);
    debug_run.wait().exits(130);
    assert_eq!(project.read("text.txt"), "whole\n");
    project.flow("resume").succeeds().says("nothing ran");
}

fn notes_of(ran: Ran) -> Ran {
    let stderr = ran.stderr.split_inclusive('\n').filter(|line| line.starts_with("note: ")).collect();
    Ran { stdout: String::new(), stderr, ..ran }
}

#[test]
fn a_killed_debug_run_is_undone_by_the_next_command_that_changes_files() {
    for command in ["resume", "clean --yes", "debug other --run"] {
        let (project, debug_run) = with_a_slow_debug_run();
        debug_run.kill();
        for view in ["status", "plan w.flow", "why write", "clean"] {
            notes_of(project.flow(view)).shows(str![[r#"
--- stderr
note: `flow debug --run` has set the outputs of write aside; if it was killed, `flow resume` puts them back

"#]]);
        }
        assert_eq!(project.read("text.txt.before-debug"), "whole\n");
        notes_of(project.flow(command).succeeds()).shows(str![[r#"
--- stderr
note: `flow debug --run` was killed; the outputs of write have been put back
note: what it wrote is in .flow/debug/text.txt.debug

"#]]);
        assert_eq!([project.read("text.txt"), project.read(".flow/debug/text.txt.debug")], ["whole\n", "half\n"]);
        assert!(!project.exists("text.txt.before-debug"));
        // The debug run's script held this until it was ended.
        project.bash("flock held true").succeeds();
        project.flow("resume").succeeds().says("nothing ran").never_says("note:");
    }
}

#[test]
fn an_output_that_was_moved_back_by_hand_stays() {
    let (project, debug_run) = with_a_slow_debug_run();
    debug_run.kill();
    project.bash("mv text.txt.before-debug text.txt").succeeds();
    project.flow("resume").succeeds().says("nothing ran");
    assert_eq!((project.read("text.txt").as_str(), project.exists(".flow/debug/text.txt.debug")), ("whole\n", false));
}

#[test]
fn a_live_runs_task_gets_no_debug_run() {
    let (project, run) = live_run();
    project.flow("debug slow").succeeds().shows(str![[r#"
echo before
touch started
until [ -e go ]; do sleep 0.05; done
echo after | tee slow.txt
--- stderr
# slow runs with bash -euo pipefail, and OMP_NUM_THREADS=1

"#]]);
    project.flow("debug slow --run").refuses().shows(str![[r#"
--- stderr
error: a run is going on in this folder, and may use the files of slow
 |
 = help: wait for it, or stop it with `flow cancel`. Only a task that has failed in it can be run now


"#]]);
    project.write("go", "");
    run.wait().succeeds();
}
