use std::process::Command;

use snapbox::str;

use crate::common::{Project, Ran, wait_until};
use crate::pipeline;
use crate::snapshot::Shows;

/// But for the lines about the whole run, of which a slow machine gets more.
fn lines_in(ran: &Ran) -> usize {
    ran.text().lines().filter(|line| !line.starts_with('[')).count()
}

#[test]
fn a_batch_log_gets_a_few_plain_lines() {
    let project = Project::new("step many:\n    for i in range(200)\n    bash: echo {{i}}");
    let ran = project.flow("run w.flow").succeeds().says("many: 200/200 done").says("done: 200 tasks ran in");
    assert!(ran.text().lines().count() < 10 && !ran.text().contains(['\x1b', '\r']), "{}", ran.text());
    project.flow("run w.flow").succeeds().says("nothing ran; 200 tasks up to date");
    assert_eq!(project.flow("run w.flow --force many --quiet").succeeds().text(), "");
}

#[test]
fn a_failure_gives_the_task_the_cause_its_output_and_the_way_on() {
    // Which lines about progress come, and when, depends on how fast the machine is.
    let without_progress = [(r"(?m)^.* \d+/\d+ done.*\n", "")];
    pipeline().flow("run w.flow -j 1").fails().shows_after(
        &without_progress,
        str![[r#"
--- stderr
w.flow: 5 tasks, on local
align[b]: exit status 3; it runs again
failed: align[b]: exit status 3, at attempt 2
  | attempt 2 at b
  | sample b is bad
  = what it wrote is in .flow/partial/out/b.bam.partial
  = all its output: flow logs 'align[b]'
failed: 1 task failed, 3 done, 1 not run, in [TIME]
  align[b]: exit status 3
    | sample b is bad
Fix the cause, then go on with `flow resume`. What is done stays done.

"#]],
    );
}

#[test]
fn failures_are_grouped_by_cause_and_message() {
    let project = Project::new(
        r#"
        step read:
            for i in range(60)
            bash:
                if (( {{i}} == 7 )); then echo "the index is corrupt"; exit 1; fi
                if (( {{i}} % 2 )); then echo "can't open data/{{i}}.txt"; exit 1; fi
        "#,
    );
    let ran =
        project.flow("run w.flow").fails().says("30 tasks failed").says("and 26 more").says("read[7]: exit status 1");
    assert!(lines_in(&ran) < 25, "{}", ran.text());
}

#[test]
fn what_a_task_prints_cannot_steer_the_terminal() {
    let project = Project::new(
        r"step noisy:
    bash: printf '10%%\r\033[31mbroken\033[0m\033]0;title\a\n'; exit 1",
    );
    for command in ["run w.flow", "status", "status --failed", "why noisy"] {
        project.flow(command).says("| broken").never_says("\x1b");
    }
}

#[test]
fn a_note_is_told_once_and_a_toy_run_gets_no_advice() {
    let project = Project::new("step a:\n    for i in range(3)\n    bash: true\nstep b:\n    bash: true");
    let ran = project.flow("run w.flow --mem 4000G --walltime 12h").succeeds().never_says("config.yml");
    assert_eq!(ran.text().matches("note:").count(), 1, "{}", ran.text());
}

/// A tmux server of its own, with one window.
struct Terminal<'a>(&'a Project);

impl<'a> Terminal<'a> {
    fn open(project: &'a Project, width: u16, height: u16, command: &str) -> Self {
        let terminal = Self(project);
        let (size, command) = ([width, height].map(|it| it.to_string()), format!("{command}; echo ended; cat"));
        let status = terminal.tmux().args(["new-session", "-d", "-x", &size[0], "-y", &size[1], &command]).status();
        assert!(status.unwrap().success());
        terminal
    }

    fn tmux(&self) -> Command {
        let mut tmux = self.0.program("tmux");
        tmux.args(["-f", "/dev/null", "-S", "tmux.socket"]).env_remove("NO_COLOR").env("SHELL", "/bin/bash");
        tmux
    }

    /// The screen and all that has scrolled off it, with colours, once it shows `words`.
    fn showing(&self, words: &str) -> String {
        let mut screen = String::new();
        wait_until(words, || {
            let captured = self.tmux().args(["capture-pane", "-p", "-e", "-S", "-"]).output().unwrap();
            screen = String::from_utf8_lossy(&captured.stdout).trim_end().to_owned();
            screen.contains(words)
        });
        screen
    }
}

impl Drop for Terminal<'_> {
    fn drop(&mut self) {
        let _ = self.tmux().arg("kill-server").status();
    }
}

fn thirty_steps() -> Project {
    let step =
        |n| format!("step a_step_with_a_rather_long_name_{n}:\n    bash: until [ -e go ]; do sleep 0.05; done\n");
    Project::new(&(0..30).map(step).collect::<String>())
}

#[test]
#[ignore = "needs tmux"]
fn bars_fit_a_small_terminal_and_honour_no_color() {
    let project = thirty_steps();
    let terminal = Terminal::open(&project, 50, 12, "NO_COLOR=1 flow run w.flow -j 1");
    let screen = terminal.showing("0/30 done, 1 running");
    assert!(screen.contains("more steps") && screen.lines().count() <= 12 && !screen.contains('\x1b'), "{screen}");
    project.write("go", "");
    let screen = terminal.showing("ended");
    assert!(screen.contains("done: 30 tasks ran") && !screen.contains("more steps"), "{screen}");
}

#[test]
#[ignore = "needs tmux"]
fn watching_redraws_coloured_bars_in_place() {
    let (project, run) = crate::live_run();
    let terminal = Terminal::open(&project, 100, 20, "flow status --watch");
    let screen = terminal.showing("0/2 done, 1 running");
    assert!(screen.contains(">>>>>>>>") && screen.contains("\x1b[36m"), "{screen}");
    project.write("go", "");
    run.wait().succeeds();
    let screen = terminal.showing("ended");
    assert!(screen.starts_with("run 1: done"), "{screen}");
}

#[test]
fn a_mistake_that_shows_only_during_the_run_is_not_counted_as_a_task() {
    let project = Project::new(
        r#"
        step cut:
            output parts = dir("parts")
            bash: true
        step each:
            for part in glob(cut.parts, "*.csv")
            bash: cat {{part}}
        "#,
    );
    project.flow("run w.flow").fails().says("failed: 1 error, 1 done");
}
