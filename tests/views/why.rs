use snapbox::str;

use crate::common::Project;
use crate::snapshot::Shows;
use crate::{failed_pipeline, finished_pipeline, live_run, pipeline};

#[test]
fn it_names_the_changed_param_script_line_or_file() {
    let project = finished_pipeline();
    project.flow("why 'align[a]'").succeeds().shows(str![[r#"
align[a] is up to date

Last attempt, in run 1:
  succeeded, at [DATE], in [TIME] and [MEMORY], on [HOST]
  it ran because it had not run yet
  flow run w.flow

Inputs:
  out/index.txt  (from index)

Also depends on, since its script names them:
  mended

Outputs:
  out/a.bam

Software:
  [PROGRAMS]

Script:
  echo attempt 1 at a
  echo hello | cat - out/index.txt > out/a.bam
  [ 'a' != b ] || [ -e mended ] || { echo "sample a is bad" >&2; exit 3; }

"#]]);
    project.flow("why 'align[a]' --greeting hi").succeeds().shows(str![[r#"
align[a] will run: {{greeting}} changed, and is now hi
  --greeting was hello, and is now hi

Last attempt, in run 1:
  succeeded, at [DATE], in [TIME] and [MEMORY], on [HOST]
  it ran because it had not run yet
  flow run w.flow

Inputs:
  out/index.txt  (from index)

Also depends on, since its script names them:
  mended

Outputs:
  out/a.bam

Software:
  [PROGRAMS]

Script, as written when it last ran:
  echo attempt {{attempt}} at {{s}}
  echo {{greeting}} | cat - {{index.idx}} > {{bam}}
  [ {{s}} != b ] || [ -e mended ] || { echo "sample {{s}} is bad" >&2; exit 3; }

"#]]);
    project.edit("w.flow", "echo attempt", "echo try");
    project.flow("why align:a").succeeds().shows(str![[r#"
align[a] will run: its script changed: `echo attempt {{attempt}} at {{s}}` is now `echo try {{attempt}} at {{s}}`

Last attempt, in run 1:
  succeeded, at [DATE], in [TIME] and [MEMORY], on [HOST]
  it ran because it had not run yet
  flow run w.flow

Inputs:
  out/index.txt  (from index)

Also depends on, since its script names them:
  mended

Outputs:
  out/a.bam

Software:
  [PROGRAMS]

Script, as written when it last ran:
  echo attempt {{attempt}} at {{s}}
  echo {{greeting}} | cat - {{index.idx}} > {{bam}}
  [ {{s}} != b ] || [ -e mended ] || { echo "sample {{s}} is bad" >&2; exit 3; }

"#]]);
    project.write("notes.txt", "other notes\n");
    project.flow("why summary").succeeds().shows(str![[r#"
summary is waiting: a task before it must run first; it then runs again only if something that it depends on has changed
  it waits for index, which will run: notes.txt, which its script names, changed

Last attempt, in run 1:
  succeeded, at [DATE], in [TIME] and [MEMORY], on [HOST]
  it ran because it had not run yet
  flow run w.flow

Inputs:
  out/a.bam  (from align[a])
  out/b.bam  (from align[b])
  out/c.bam  (from align[c])

Outputs:
  out/total.txt

Software:
  [PROGRAMS]

Script, as written when it last ran:
  cat {{align.bam}} > {{total}}

"#]]);
}

#[test]
fn it_says_why_a_task_ran() {
    let project = finished_pipeline();
    project.flow("resume --greeting hi").succeeds();
    project.flow("why summary").succeeds().shows(str![[r#"
summary is up to date

Last attempt, in run 2:
  succeeded, at [DATE], in [TIME] and [MEMORY], on [HOST]
  it ran because its input out/a.bam changed
  flow run w.flow --greeting=hi

Inputs:
  out/a.bam  (from align[a])
  out/b.bam  (from align[b])
  out/c.bam  (from align[c])

Outputs:
  out/total.txt

Software:
  [PROGRAMS]

Script:
  cat out/a.bam out/b.bam out/c.bam > out/total.txt

"#]]);
}

#[test]
fn it_says_which_command_and_inputs_made_a_file() {
    let project = finished_pipeline();
    project.flow("why out/total.txt").succeeds().shows(str![[r#"
out/total.txt is an output of summary
summary is up to date

Last attempt, in run 1:
  succeeded, at [DATE], in [TIME] and [MEMORY], on [HOST]
  it ran because it had not run yet
  flow run w.flow

Inputs:
  out/a.bam  (from align[a])
  out/b.bam  (from align[b])
  out/c.bam  (from align[c])

Outputs:
  out/total.txt

Software:
  [PROGRAMS]

Script:
  cat out/a.bam out/b.bam out/c.bam > out/total.txt

"#]]);
    let json = project.flow("why out/index.txt --json").json();
    assert_eq!([&json["task"], &json["state"], &json["undeclared"][0]["path"]], ["index", "up_to_date", "notes.txt"]);
    project.flow("why notes.txt").succeeds().shows(str![[r#"
notes.txt is written by no task

Used by:
  index

"#]]);
    project.write("out/total.txt", "by hand\n").flow("why summary").succeeds().shows(str![[r#"
summary is up to date

Last attempt, in run 1:
  succeeded, at [DATE], in [TIME] and [MEMORY], on [HOST]
  it ran because it had not run yet
  flow run w.flow

Inputs:
  out/a.bam  (from align[a])
  out/b.bam  (from align[b])
  out/c.bam  (from align[c])

Outputs:
  out/total.txt  (edited since)

Software:
  [PROGRAMS]

Script:
  cat out/a.bam out/b.bam out/c.bam > out/total.txt

"#]]);
}

#[test]
fn a_changed_script_is_not_passed_off_as_the_one_that_made_a_file() {
    let project = finished_pipeline();
    project.edit("w.flow", "cat {{align.bam}}", "sort {{align.bam}}");
    assert_eq!(
        project.flow("why out/total.txt --json").json()["script"].as_str().map(str::trim),
        Some("cat {{align.bam}} > {{total}}")
    );
    project.remove("w.flow").flow("why out/total.txt").succeeds().shows(str![[r#"
out/total.txt is an output of summary
summary will not run: the workflow can't be planned now, as `flow resume -n` shows; this is from the record

Last attempt, in run 1:
  succeeded, at [DATE], in [TIME] and [MEMORY], on [HOST]
  it ran because it had not run yet
  flow run w.flow

Outputs:
  out/total.txt

Software:
  [PROGRAMS]

Script, as written when it last ran:
  cat {{align.bam}} > {{total}}

"#]]);
}

#[test]
fn it_leads_from_a_waiting_task_to_the_failure() {
    let project = failed_pipeline();
    project.flow("why summary").succeeds().shows(str![[r#"
summary is waiting: it has not run yet, and a task before it must run first
  it waits for align[b], which failed: exit status 3

Inputs:
  out/a.bam  (from align[a])
  out/b.bam  (from align[b])
  out/c.bam  (from align[c])

Outputs:
  out/total.txt  (not there)

Script:
  cat out/a.bam out/b.bam out/c.bam > out/total.txt

"#]]);
    project.flow("why align").succeeds().shows(str![[r#"
align[a], like 1 other, is up to date
align[b] failed: exit status 3
For more, ask about one: flow why 'align[a]'

"#]]);
    project.flow("why sumary").refuses().shows(str![[r#"
--- stderr
error: `sumary` is not a task, step or file of this workflow
 |
 = help: did you mean `summary`?


"#]]);
}

#[test]
fn it_answers_before_and_during_a_run() {
    pipeline().flow("why w.flow index").succeeds().shows(str![[r#"
index will run: it has not run yet

Outputs:
  out/index.txt  (not there)

Script:
  cat notes.txt > out/index.txt

"#]]);
    let (project, run) = live_run();
    project.flow("why slow").succeeds().shows(str![[r#"
slow is running: for [TIME] so far; on [HOST]

Outputs:
  slow.txt  (not there)

Script:
  echo before
  touch started
  until [ -e go ]; do sleep 0.05; done
  echo after | tee slow.txt

"#]]);
    project.flow("why next").succeeds().shows(str![[r#"
next is waiting: it has not run yet, and a task before it must run first
  it waits for slow, which is running

Inputs:
  slow.txt  (from slow)

Outputs:
  next.txt  (not there)

Script:
  cat slow.txt | tee next.txt

"#]]);
    project.write("go", "");
    run.wait().succeeds();
}

#[test]
fn params_may_be_named_like_its_options_and_steps_may_be_unknown_yet() {
    let project = Project::new(
        r#"
        param all = 1
        step find:
            output ids = "ids.txt"
            bash: seq {{all}} > {{ids}}
        step each:
            for id in lines(find.ids)
            bash: echo {{id}}
        "#,
    );
    project.flow("plan w.flow").succeeds().shows(str![[r#"
step  tasks  to run  why
find      1       1  it has not run yet
each      ?       ?  known after find

1 of 1 task would run, and more once they are known.

"#]]);
    project.flow("why w.flow each").succeeds().shows(str![[r#"
The step's tasks are known after find.

"#]]);
    project.flow("run w.flow --all 2").succeeds();
    project.flow("why 'each[2]' --all").succeeds().shows(str![[r#"
each[2] is up to date

Last attempt, in run 1:
  succeeded, at [DATE], in [TIME] and [MEMORY], on [HOST]
  it ran because it had not run yet
  flow run w.flow --all=2

Software:
  [PROGRAMS]

Script:
  echo 2

"#]]);
}

#[test]
fn a_task_that_went_on_with_ok_is_not_said_to_wait() {
    let project = Project::new(
        r#"
        step fit:
            for n in [1, 2]
            output o = "fit/{{n}}"
            bash: test {{n}} = 1; echo 1 > {{o}}
        step best:
            let b = min(ok(fit), float(text(.o)))
            output o = "best"
            bash: echo {{b.n}} > {{o}}
        step all:
            output o = "all"
            bash: cat {{ok(fit).o}} > {{o}}
        "#,
    );
    project.flow("run w.flow").fails();
    project.flow("why best").succeeds().never_says("wait").shows(str![[r#"
best succeeded: ok() left out the tasks that failed; it runs again if one of them succeeds later, or anything else changes
  it went on without fit[2], which failed: exit status 1

Last attempt, in run 1:
  succeeded, at [DATE], in [TIME] and [MEMORY], on [HOST]
  it ran because it had not run yet
  flow run w.flow

After:
  fit[1]
  fit[2]

Outputs:
  best

Software:
  [PROGRAMS]

Script, as written when it last ran:
  echo {{b.n}} > {{o}}

"#]]);
    project.flow("why all").succeeds().never_says("wait").shows(str![[r#"
all succeeded: ok() left out the tasks that failed; it runs again if one of them succeeds later, or anything else changes
  it went on without fit[2], which failed: exit status 1

Last attempt, in run 1:
  succeeded, at [DATE], in [TIME] and [MEMORY], on [HOST]
  it ran because it had not run yet
  flow run w.flow

After:
  fit[1]
  fit[2]

Outputs:
  all

Software:
  [PROGRAMS]

Script, as written when it last ran:
  cat {{ok(fit).o}} > {{o}}

"#]]);
}
