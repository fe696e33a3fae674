//! What failed attempts and dropped rows have left is never gathered.

use snapbox::{assert_data_eq, str};

use crate::common::{Project, wait_until};
use crate::{NOTHING, reruns};

/// The sample `bad` fails halfway.
fn gathering(by: &str) -> Project {
    Project::new(&format!(
        r#"
        param samples = ["a", "b"]
        step qc:
            for s in samples
            output o = "results/qc/{{{{s}}}}.txt"
            bash: echo {{{{s}}}} > {{{{o}}}}; test {{{{s}}}} != bad
        step merge:
            input i = {by}
            output o = "all"
            bash: echo $FLOW_TASK >> ran; find {{{{i}}}} -type f | sort | xargs cat > {{{{o}}}}
        "#
    ))
}

const GATHERS: [&str; 3] = [r#"dir("results/qc")"#, r#"glob("results/qc/*")"#, r#"glob("results/**/*.txt")"#];

#[test]
fn what_a_failed_or_debugged_attempt_wrote_is_kept_out_of_reach() {
    for by in GATHERS {
        let project = gathering(by);
        project.flow("run w.flow --samples a bad").fails().says(".flow/partial/results/qc/bad.txt.partial");
        project.flow("debug qc:a --run").succeeds().says(".flow/debug/results/qc/a.txt.debug");
        project.flow("run w.flow --samples a").succeeds();
        assert_eq!([project.read("all"), project.read(".flow/partial/results/qc/bad.txt.partial")], ["a\n", "bad\n"]);
    }
}

#[test]
fn on_another_file_system_it_stays_there() {
    let scratch = tempfile::tempdir_in("/dev/shm").unwrap();
    let project = gathering(GATHERS[0]);
    project.bash(&format!("ln -s {} results", scratch.path().display())).succeeds();
    project.flow("run w.flow --samples a bad").fails();
    let left = project.bash("find .flow results/ -name '*.partial'").stdout;
    let is_one_file_system = project.bash("stat -L -c %d . results | uniq | wc -l").stdout == "1\n";
    let top = if is_one_file_system { ".flow/partial/results" } else { "results/.flow/partial" };
    assert_eq!(left, format!("{top}/qc/bad.txt.partial\n"));
    project.flow("logs results/qc/bad.txt").succeeds();
    project.flow("run w.flow --samples a").succeeds();
    assert_eq!(project.read("all"), "a\n");
    project.flow("clean --yes").succeeds();
    assert_eq!(project.bash("ls -A results/").stdout, "qc\n");
}

#[test]
fn a_name_of_the_greatest_length_is_set_aside_too() {
    let project = Project::new("step a:\n    output o = pad(1, 255)\n    bash: echo half > {{o}}; test -d fixed");
    project.flow("run w.flow").fails().says(".partial");
    project.write("fixed/now", "").flow("resume").succeeds();
    assert!(!project.exists(".flow/partial"));
}

#[test]
fn a_dropped_rows_output_is_refused_until_it_is_removed() {
    for by in GATHERS {
        let project = gathering(by);
        assert_eq!(reruns(&project, "run w.flow"), ["merge"]);
        for command in ["run", "check", "plan"] {
            let refused = project.flow(&format!("{command} w.flow --samples a")).refuses();
            refused.says("results/qc/b.txt is left from qc[b]").says("`flow clean --unused w.flow '--samples=a'`");
        }
        project.flow("run w.flow qc --samples a").succeeds();
        project.flow("clean --unused w.flow --samples=a --yes").succeeds().says("Removed 1 path");
        assert_eq!(reruns(&project, "run w.flow --samples a"), ["merge"]);
        assert_eq!(project.read("all"), "a\n");
    }
}

#[test]
fn or_until_it_is_kept() {
    let project = gathering(GATHERS[0]);
    assert_eq!(reruns(&project, "run w.flow"), ["merge"]);
    assert_data_eq!(
        project.flow("run w.flow --samples a --keep qc").refuses().stderr,
        str![[r#"
error: the folder results/qc holds an output that the workflow no longer makes
 --> w.flow:7:11
  |
7 |     input i = dir("results/qc")
  |           ^
  |
  = note: results/qc/b.txt is left from qc[b]
  = help: to leave such files out, move them away, or see what `flow clean --unused w.flow '--samples=a'` would remove; to use them from now on, add --keep results/qc/


"#]]
    );
    assert_eq!(reruns(&project, "run w.flow --samples a --keep results/qc/"), NOTHING);
    assert_data_eq!(
        project.flow("clean --unused --yes").succeeds().stdout,
        str![[r#"
Kept (kept as your own files):
  results/qc/b.txt
Nothing to remove.

"#]]
    );
    assert_eq!(reruns(&project, "run w.flow --samples a c"), ["merge"]);
    assert_eq!(project.read("all"), "a\nb\nc\n");
}

#[test]
fn it_is_found_behind_a_link_and_under_a_new_name_for_the_workflow() {
    let project = gathering(r#"dir("alias/qc")"#);
    project
        .bash("mkdir ../scratch; ln -s ../scratch results; ln -s results alias; flow run w.flow; mv w.flow v.flow")
        .succeeds();
    project.flow("run v.flow --samples a").refuses().says("results/qc/b.txt");
    project.flow("clean --unused --yes v.flow --samples a").succeeds().says("Removed 1 path");
}

#[test]
fn rows_that_go_at_run_time_are_found_then() {
    let project = Project::new(
        r#"
        param n = 3
        step ids:
            output list = "ids"
            bash: seq {{n}} > {{list}}
        step each:
            for id in lines(ids.list)
            output o = "parts/{{id}}"
            bash: echo {{id}} > {{o}}
        step merge:
            input d = dir("parts")
            output o = "all"
            bash: cat {{d}}/* > {{o}}
        "#,
    );
    project.flow("run w.flow").succeeds();
    project.flow("resume").succeeds().says("nothing ran");
    project.flow("resume --n 2").fails().says("parts/3 is left from each[3]");
    project.flow("clean --unused --yes").succeeds();
    project.flow("resume").succeeds();
    assert_eq!(project.read("all"), "1\n2\n");
}

#[test]
fn another_workflows_results_may_be_gathered_and_are_not_unused() {
    let project = gathering(GATHERS[0]);
    project.flow("run w.flow").succeeds();
    project.write("plot.flow", "step plot:\n    bash: cat {{glob(\"results/qc/*\")}}").flow("run plot.flow").succeeds();
    project.flow("clean --unused --yes").succeeds().says("Nothing to remove");
    // A copy has the same tasks, and so shares their results.
    project.bash("cp w.flow v.flow; flow run v.flow; flow run v.flow qc --samples a").succeeds();
    assert_data_eq!(
        project.flow("clean --unused --yes").succeeds().stdout,
        str![[r#"
Kept (results of another workflow too):
  results/qc/b.txt
Nothing to remove.

"#]]
    );
    assert!(project.exists("results/qc/b.txt") && project.exists("all"));
}

#[test]
fn a_dropped_output_that_an_input_or_a_script_names_is_refused_too() {
    let uses = [
        "input a = optional(\"out/a\")\n    bash: cat /dev/null {{a}} > {{o}}",
        "input a = \"out/a\"\n    bash: cat {{a}} > {{o}}",
        "after make\n    bash: if [ -e out/a ]; then cat out/a; fi > {{o}}",
    ];
    for user in uses {
        let project = Project::new(&format!(
            "param trim = true\nstep make:\n    when trim\n    output o = \"out/a\"\n    bash: echo a > {{{{o}}}}\n\
             step use:\n    output o = \"used\"\n    {user}"
        ));
        project.flow("run w.flow").succeeds();
        project.flow("run w.flow --no-trim").refuses().says("out/a is left from make").says("--keep out/a");
        project.flow("run w.flow --no-trim --keep out/a").succeeds();
        project.flow("run w.flow --no-trim").succeeds().says("nothing ran");
    }
}

#[test]
fn an_output_that_has_moved_is_not_taken_from_its_old_place() {
    let project = Project::new(
        r#"
        step index:
            output o = "ref.idx"
            bash: echo old > {{o}}
        step use:
            input i = "ref.idx"
            output o = "used"
            bash: cat {{i}} > {{o}}
        "#,
    );
    project.flow("run w.flow").succeeds();
    project.edit("w.flow", "output o = \"ref.idx\"", "output o = \"idx/ref.idx\"");
    assert_data_eq!(
        project.flow("run w.flow").refuses().stderr,
        str![[r#"
error: this step uses an output that the workflow no longer makes
 --> w.flow:5:11
  |
5 |     input i = "ref.idx"
  |           ^
  |
  = note: ref.idx is left from index
  = help: to leave such files out, move them away; to use them from now on, add --keep ./ref.idx


"#]]
    );
}

#[test]
fn an_earlier_result_may_be_given_as_a_param_or_built_on_by_its_own_step() {
    let project = Project::new(
        r#"
        param n = 1
        param start = file("state0")
        step advance:
            input i = "state{{n - 1}}"
            output o = "state{{n}}"
            bash: cat {{i}} {{i}} > {{o}}
        step look:
            output o = "looked"
            bash: cat {{start}} > {{o}}
        "#,
    );
    project.write("state0", "x").flow("run w.flow").succeeds();
    project.flow("run w.flow --n 2").succeeds();
    project.flow("run w.flow --n 3 --start state1").succeeds();
    assert_eq!([project.read("state3"), project.read("looked")], ["xxxxxxxx", "xx"]);
}

#[test]
fn a_row_that_failed_or_was_cleaned_leaves_no_empty_folder() {
    let project = gathering(GATHERS[0]);
    project.edit("w.flow", "{{s}}.txt", "{{s}}/r.txt").flow("run w.flow --samples a b bad").fails();
    project.flow("clean --unused w.flow --samples a --yes").succeeds();
    assert_eq!(project.bash("ls results/qc").stdout, "a\n");
}

#[test]
fn a_folder_that_a_fan_out_gathers_need_not_exist_when_the_run_starts() {
    let project = Project::new(
        r#"
        step a:
            output o = "out/a/1"
            bash: echo x > {{o}}
        step b:
            output o = "list"
            bash: cat {{a.o}} > {{o}}
        step c:
            for n in lines(b.o)
            input all = dir("out/a")
            output o = "c/{{n}}"
            bash: ls {{all}} > {{o}}
        "#,
    );
    project.flow("run w.flow").succeeds();
    assert_eq!(project.read("c/x"), "1\n");
}

#[test]
fn what_is_left_of_a_former_folder_output_is_refused() {
    for by in [r#"dir("out")"#, r#"glob("out/*")"#] {
        let project = Project::new(&format!(
            "step a:\n    output o = dir(\"out\")\n    bash: touch out/x out/y\nstep b:\n    input i = {by}\n    bash: true"
        ));
        project.flow("run w.flow").succeeds();
        project.edit("w.flow", "o = dir(\"out\")", "o = \"out/x\"").edit("w.flow", " out/y", "");
        project.flow("run w.flow").refuses().says("out is left from a").never_says("flow clean");
        project.remove("out/y").flow("run w.flow").succeeds();
    }
}

#[test]
fn an_index_that_was_built_once_may_be_given_from_then_on() {
    let project = Project::new(
        r#"
        param index: file? = none
        step build:
            when index == none
            output o = "ref.idx"
            bash: echo i > {{o}}
        step align:
            input i = index if index != none else build.o
            bash: cat {{i}}
        "#,
    );
    project.flow("run w.flow").succeeds();
    project.flow("run w.flow --index ref.idx").succeeds().says("nothing ran");
}

#[test]
fn clean_takes_outputs_in_a_gathered_folder_and_is_suggested_only_where_it_helps() {
    let project = gathering(GATHERS[0]);
    project.flow("run w.flow").succeeds();
    project.flow("clean qc --yes").succeeds().says("Removed 2 paths");
    project.flow("run w.flow").succeeds();
    project.remove(".flow").flow("run w.flow --adopt").succeeds();
    assert_data_eq!(
        project.flow("run w.flow --samples a").refuses().stderr,
        str![[r#"
error: the folder results/qc holds an output that the workflow no longer makes
 --> w.flow:7:11
  |
7 |     input i = dir("results/qc")
  |           ^
  |
  = note: results/qc/b.txt is left from qc[b]
  = help: to leave such files out, move them away; to use them from now on, add --keep results/qc/


"#]]
    );
}

#[test]
fn a_results_folder_that_was_purged_is_named() {
    let project = gathering(GATHERS[0]);
    project.bash("ln -s purged results").succeeds();
    project.flow("run w.flow").fails().says("results is a link to a folder that is gone");
}

#[test]
fn what_a_crash_left_half_written_is_not_gathered() {
    let project = gathering(GATHERS[0]);
    project.edit("w.flow", "test {{s}} != bad", "echo $PPID > new; mv new worker; [ -d go ] || sleep 1000");
    let run = project.start("run w.flow --samples a");
    wait_until("the task runs", || project.exists("worker"));
    run.signal(libc::SIGSTOP);
    project.bash("kill -9 $(cat worker)").succeeds();
    run.kill();
    project.write("go/now", "").flow("resume").succeeds();
    assert_eq!(project.read("all"), "a\n");
}
