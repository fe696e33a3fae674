//! What a script leaves running is treated alike, whether or not it has left the script's process group.

use crate::common::Project;
use crate::is_alive;

/// Ways to start `bash child` in the background, with its standard output in the task's output.
const ESCAPES: [&str; 8] = [
    "timeout 600 bash child > {{o}} &",
    "setsid bash child > {{o}} &",
    "nohup setsid bash child > {{o}} 2>/dev/null &",
    "setsid --fork bash child > {{o}} 2>/dev/null",
    "set -m; bash child > {{o}} 2>/dev/null &",
    "env -i setsid bash child > {{o}} 2>/dev/null &",
    "setsid env -i bash -c 'bash child > \"$0\"; true' {{o}} &>/dev/null &",
    "true | tee >(timeout 600 bash child > {{o}} 2>/dev/null)",
];
/// Works for longer than an idle process is given.
const WORK: &str = "until ((SECONDS > 2)); do :; done";

/// The script ends once `child` has begun.
fn leaving(escape: &str, child: &str) -> Project {
    let project = Project::new(&format!(
        "step a:\n    output o = \"o\"\n    bash:\n        {escape}\n        until [ -s pid ]; do sleep 0.01; done"
    ));
    project.write("child", format!("echo $$ > pid; {child}"));
    project
}

#[test]
fn a_writer_is_waited_for() {
    for escape in ESCAPES {
        let project = leaving(escape, &format!("echo first; {WORK}; echo last"));
        project.flow("run w.flow").succeeds();
        assert_eq!(project.read("o"), "first\nlast\n", "{escape}");
    }
}

#[test]
fn one_that_has_yet_to_open_the_output_is_waited_for() {
    for escape in ["setsid bash child &>/dev/null &", "setsid env -i bash child &"] {
        let project = leaving(escape, &format!("{WORK}; echo late > o"));
        project.flow("run w.flow").succeeds();
        assert_eq!(project.read("o"), "late\n", "{escape}");
    }
}

#[test]
fn a_writer_that_is_still_detaching_itself_is_not_missed() {
    let project = Project::new(
        r#"
        step a:
            for i in range(100)
            output o = "o/{{i}}"
            bash:
                exec &>/dev/null
                env -i setsid --fork setsid --fork setsid --fork sh -c 'sleep 0.02; echo whole' > {{o}} &
        step b:
            for written in a
            bash: test -s {{written.o}}
        "#,
    );
    project.flow("run w.flow -j 6").succeeds();
}

#[test]
fn an_idler_with_an_output_open_fails_the_task_and_is_ended() {
    for escape in ESCAPES {
        let project = leaving(escape, "sleep 1000; echo late");
        project.flow("run w.flow").fails().says("had not finished with o;");
        assert!(!is_alive(&project, "pid"), "{escape}");
    }
}

#[test]
fn walltime_ends_a_writer_that_has_no_marker() {
    let project = leaving("env -i setsid bash child > {{o}} 2>/dev/null &", "while :; do :; done");
    project.flow("run w.flow --walltime 3s").fails().says("out of time");
    assert!(!is_alive(&project, "pid"));
}

#[test]
#[ignore = "needs python3"]
fn a_new_session_of_pythons_is_waited_for() {
    let project = Project::new(
        r#"
        step a:
            output o = "o"
            python:
                from subprocess import DEVNULL, Popen
                Popen(["bash", "child"], stdout=open({{o}}, "w"), stderr=DEVNULL, start_new_session=True, env={})
        "#,
    );
    project.write("child", format!("{WORK}; echo last")).flow("run w.flow").succeeds();
    assert_eq!(project.read("o"), "last\n");
}

#[test]
fn what_other_tasks_and_setup_left_running_is_left_alone() {
    let project = Project::new(
        r#"
        step slow:
            bash: bash -e beside
        step quick:
            output o = "o"
            bash: touch {{o}}; until [ -s marked -a -s reader ]; do sleep 0.01; done
        step last:
            after quick
            bash: touch over
        "#,
    );
    // In a file, since a script that names `o` would wait for the step that writes it.
    let beside = "
        until [ -e o ]; do sleep 0.01; done
        setsid --fork bash -c 'echo $$ > marked; exec sleep 60' >> o
        env -i setsid --fork bash -c 'echo $$ > reader; exec sleep 60' < o &>/dev/null
        until [ -e over ]; do sleep 0.01; done
        for name in marked reader agent; do grep -q sleep /proc/$(cat $name)/cmdline; kill $(cat $name); done";
    project.write("beside", beside).write("config.yml", "setup: 'setsid sleep 60 & echo $! > agent'");
    project.flow("run w.flow -j 2 --walltime 1m").succeeds();
}

#[test]
fn orphans_are_reaped_while_their_task_goes_on() {
    let project = Project::new(
        r#"
        step a:
            walltime = 1m
            bash:
                (sleep 0.1 & echo $! > pid)
                while [ -e /proc/$(cat pid) ]; do sleep 0.05; done
        "#,
    );
    project.flow("run w.flow").succeeds();
}

#[test]
fn a_background_block_that_has_yet_to_write_an_output_fails_its_task() {
    let project =
        Project::new("step a:\n    output o = \"o.txt\"\n    bash: touch {{o}}; (sleep 30; echo end >> {{o}}) &");
    project.flow("run w.flow").fails().says("had not finished with o.txt");
}
