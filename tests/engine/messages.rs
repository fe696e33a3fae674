//! The whole text of those messages about state and staleness that no other test shows in full.

use snapbox::{assert_data_eq, str};

use crate::common::{Project, wait_until};
use crate::{finished_pipeline, fresh_pipeline};

/// The first line of `flow why`, after a change to a project that was up to date.
fn reason_after(change: &str, options: &str) -> String {
    let project = Project::new(
        r#"
        param word = "one"
        param spare = 1
        step a:
            input [file("in"), dir("folder")]
            input list = glob("many/*")
            output o = "o"
            env = {A: 1}
            bash: bash tool; echo {{word}} {{spare if gpus > 0 else 0}} > {{o}}
        "#,
    );
    project.bash("mkdir folder many; touch in tool many/{1..40}; flow run w.flow").succeeds();
    project.bash(change).succeeds();
    project.flow(&format!("why a {options}")).succeeds().stdout.lines().next().unwrap().to_owned() + "\n"
}

#[test]
fn reasons_for_running_again() {
    let changes = [
        ("rm o", ""),
        ("sed -i 's/bash tool/sh tool/' w.flow", ""),
        ("true", "--word two"),
        ("true", "--spare 2"),
        ("sed -i 's/A: 1/A: 2/' w.flow", ""),
        ("echo 'setup: export B=1' > config.yml", ""),
        ("echo new > in", ""),
        ("echo new > many/7", ""),
        ("mkdir folder/empty", ""),
        ("sed -i 's/file(\"in\"), //' w.flow", ""),
        ("echo true > tool", ""),
        ("echo false > tool; flow resume || true", ""),
        ("echo 'echo later > in' > tool; flow resume; truncate -s 0 in", ""),
    ];
    let reasons: String = changes.iter().map(|(change, options)| reason_after(change, options)).collect();
    assert_data_eq!(
        reasons,
        str![[r#"
a will run: its output o is missing
a will run: its script changed: `bash tool; echo {{word}} {{spare if gpus > 0 else 0}} > {{o}}` is now `sh tool; echo {{word}} {{spare if gpus > 0 else 0}} > {{o}}`
a will run: {{word}} changed, and is now two
a will run: {{spare if gpus > 0 else 0}} changed, and is now 2
a will run: its software changed
a will run: `setup` in the config changed
a will run: its input in changed
a will run: a file of list changed
a will run: a folder or a service that it uses changed
a will run: the list of its inputs changed
a will run: tool, which its script names, changed
a failed: exit status 1; `flow resume` tries it again
a will run: in changed while it ran

"#]]
    );
}

#[test]
fn a_pattern_finds_many_outputs_that_are_no_longer_made() {
    let project = Project::new(
        r#"
        param n = 13
        step make:
            for i in range(n)
            output o = "parts/{{pad(i, 2)}}"
            bash: touch {{o}}
        step merge:
            bash: cat {{glob("parts/*")}}
        "#,
    );
    project.flow("run w.flow").succeeds();
    assert_data_eq!(
        project.flow("run w.flow --n 1").refuses().stderr,
        str![[r#"
error: the pattern parts/* finds 12 outputs that the workflow no longer makes
 --> w.flow:7:17
  |
7 |     bash: cat {{glob("parts/*")}}
  |                 ^^^^^^^^^^^^^^^
  |
  = note: parts/01 is left from make[1]
  = note: parts/02 is left from make[2]
  = note: parts/03 is left from make[3]
  = note: parts/04 is left from make[4]
  = note: parts/05 is left from make[5]
  = note: parts/06 is left from make[6]
  = note: parts/07 is left from make[7]
  = note: parts/08 is left from make[8]
  = note: parts/09 is left from make[9]
  = note: parts/10 is left from make[10]
  = note: and 2 more
  = help: to leave such files out, move them away, or see what `flow clean --unused w.flow '--n=1'` would remove; to use them from now on, add --keep parts/


"#]]
    );
}

#[test]
fn a_file_that_only_the_script_names_is_gone() {
    let project = Project::new("param v = 1\nstep a:\n    output o = \"o\"\n    bash: echo {{v}} | cat - raw > {{o}}");
    project.write("raw", "data").flow("run w.flow").succeeds();
    assert_data_eq!(
        project.remove("raw").flow("resume --v 2").refuses().stderr,
        str![[r#"
error: raw does not exist, and no step writes it
 |
 = note: a task that uses it has to run, since {{v}} changed, and is now 2
 = note: its script names that file; --force a runs it anyway
 = help: bring the file back


"#]]
    );
}

#[test]
fn obstacles_to_adopting() {
    let project = Project::new(
        r#"
        step a:
            output t = temp("t")
            output log = "log"
            bash: touch {{t}} {{log}}
        step b:
            output o = "o"
            bash: cp {{a.t}} {{o}}
        "#,
    );
    assert_data_eq!(
        project.write("t", "mine").flow("run w.flow --adopt").refuses().stderr,
        str![[r#"
error: a would replace t, which flow did not write
 |
 = note: --adopt can't take a: some of its outputs are missing
 = help: move those files away, then run with --adopt again


"#]]
    );
    assert_data_eq!(
        project.write("log", "mine").flow("run w.flow --adopt --force a").refuses().stderr,
        str![[r#"
error: a would replace t, which flow did not write
 |
 = note: --adopt can't take a: it is forced
 = help: move those files away, then run with --adopt again


"#]]
    );
    assert_data_eq!(
        project.remove("t").flow("run w.flow --adopt").refuses().stderr,
        str![[r#"
error: a would replace log, which flow did not write
 |
 = note: --adopt can't take a: its temporary output is gone, and a task that uses it can't be adopted
 = help: move those files away, then run with --adopt again


"#]]
    );
}

#[test]
fn a_file_is_where_an_outputs_folder_should_be() {
    let project = Project::new("step a:\n    output o = \"out\"\n    bash: touch {{o}}");
    project.flow("run w.flow").succeeds();
    let ran = project.edit("w.flow", "\"out\"", "\"out/a\"").flow("run w.flow").fails();
    assert_data_eq!(
        errors_in(&ran.stderr),
        str![[r#"
error: can't read the output out/a: not a directory
 |
 = help: a file has the name of a folder in that path; move it away or, if it is an old output, see `flow clean --unused`

"#]]
    );
}

#[test]
fn the_state_is_removed_during_a_run() {
    let project = Project::new("step a:\n    bash: touch started; sleep 1000");
    let run = project.start("run w.flow");
    wait_until("the task runs", || project.exists("started"));
    project.bash("mv .flow ../removed").succeeds();
    assert_data_eq!(
        errors_in(&run.wait().refuses().stderr),
        str![[r#"
error: .flow was removed during the run
 |
 = help: remove the outputs of the tasks that were running, then run with --adopt to keep the rest

"#]]
    );
}

#[test]
fn the_state_folder_is_a_file() {
    assert_data_eq!(
        fresh_pipeline().write(".flow", "").flow("run w.flow").refuses().stderr,
        str![[r#"
error: can't use .flow, where flow keeps its state: not a directory
 |
 = help: run flow in a folder that you can write to


"#]]
    );
}

#[test]
fn notes_on_results_that_stay() {
    let project = finished_pipeline();
    project.write("out/all.txt", "edited").remove("in/a.txt").edit("w.flow", "cut -d' ' -f1", "cat");
    assert_data_eq!(
        project.flow("resume --keep mark").succeeds().stderr,
        str![[r#"
note: out/all.txt was edited since flow wrote it; it stays, and is used as it is
note: kept the results of 2 tasks that would have run again
note: the input in/a.txt is gone; the results that were made from it stay
done: nothing ran; 5 tasks up to date

"#]]
    );
}

#[test]
fn what_clean_would_remove_and_keep() {
    let project = fresh_pipeline();
    project.write("out/a.upper", "MINE\n").flow("run w.flow --adopt").succeeds();
    project.write("out/a.marked", "edited").bash("mv out/b.marked moved; ln -s ../moved out/b.marked").succeeds();
    project.edit("w.flow", "cat {{mark.marked}} > {{all}}", "echo half > {{all}}; false").flow("resume").fails();
    assert_data_eq!(
        project.flow("clean upper mark").succeeds().stdout,
        str![[r#"
To remove (left by failed attempts):
  .flow/partial/out/all.txt.partial  5B
To remove (outputs of upper):
  out/b.upper  4B
Kept (adopted, not written by flow):
  out/a.upper
Kept (edited since):
  out/a.marked
Kept (moved, and linked back):
  out/b.marked
Would remove 2 paths, 9B. Add --yes to do so.

"#]]
    );
    assert_data_eq!(
        project.flow("clean uper").refuses().stderr,
        str![[r#"
error: flow has no record of a step, task or output called `uper`
 |
 = help: did you mean `upper`?


"#]]
    );
}

/// The errors among a run's progress lines.
fn errors_in(stderr: &str) -> String {
    let is_of_error = |line: &&str| line.starts_with("error") || line.trim_start().starts_with(['=', '|']);
    stderr.lines().filter(is_of_error).flat_map(|line| [line, "\n"]).collect()
}
