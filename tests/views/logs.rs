use snapbox::str;

use crate::common::{Project, wait_until};
use crate::snapshot::Shows;
use crate::{failed_pipeline, live_run};

#[test]
fn a_task_is_found_by_name_roughly_by_name_or_by_path() {
    let project = failed_pipeline();
    for typed in ["'align[a]'", "align a", "ALIGN:A", "out/a.bam", "./out//a.bam"] {
        assert_eq!(project.flow(&format!("logs {typed}")).succeeds().stdout, "attempt 1 at a\n", "{typed}");
    }
    // What may match several tasks gets a heading.
    for typed in ["", "b"] {
        project.flow(&format!("logs {typed}")).succeeds().shows(str![[r#"
==> align[b] <==
attempt 2 at b
sample b is bad
--- stderr
(the last of 2 attempts; --all shows each)

"#]]);
    }
    for typed in ["out/b.bam", ".flow/partial/out/b.bam.partial"] {
        project.flow(&format!("logs {typed}")).succeeds().shows(str![[r#"
attempt 2 at b
sample b is bad
--- stderr
(the last of 2 attempts; --all shows each)

"#]]);
    }
    project.flow("logs align").succeeds().shows(str![[r#"
==> align[a] <==
attempt 1 at a
==> align[b] <==
attempt 2 at b
sample b is bad
==> align[c] <==
attempt 1 at c

"#]]);
    project.flow("logs index").succeeds().shows(str![[r#"
--- stderr
index printed nothing

"#]]);
    project.flow("logs algin").refuses().shows(str![[r#"
--- stderr
error: no task has run here that is called `algin`, or writes that path
 |
 = note: if it has yet to run, `flow why algin` says why
 = help: did you mean `align`?


"#]]);
    project.flow("logs summary").refuses().shows(str![[r#"
--- stderr
error: no task has run here that is called `summary`, or writes that path
 |
 = note: if it has yet to run, `flow why summary` says why
 = help: choose from: align, align[a], align[b], align[c], index


"#]]);
}

#[test]
fn a_name_is_not_taken_for_a_longer_one() {
    let project = Project::new("step n:\n    for i in [10, 1, 11]\n    bash: printf {{i}}");
    project.flow("run w.flow -j 1").succeeds();
    assert_eq!(project.flow("logs n 1").succeeds().stdout, "1");
    assert_eq!(project.flow("logs n").succeeds().stdout, "==> n[10] <==\n10\n==> n[1] <==\n1\n==> n[11] <==\n11");
}

#[test]
fn earlier_attempts_are_kept() {
    let project = failed_pipeline();
    project.write("mended", "").flow("resume").succeeds();
    project.flow("logs align b").succeeds().shows(str![[r#"
attempt 1 at b
--- stderr
(the last of 3 attempts; --all shows each)

"#]]);
    assert_eq!(project.flow("logs align b --attempt 2").succeeds().stdout, "attempt 2 at b\nsample b is bad\n");
    project.flow("logs align b --all").succeeds().shows(str![[r#"
==> align[b], attempt 1 (run 1): exit status 3 <==
attempt 1 at b
sample b is bad
==> align[b], attempt 2 (run 1): exit status 3, at attempt 2 <==
attempt 2 at b
sample b is bad
==> align[b], attempt 3 (run 2): succeeded <==
attempt 1 at b

"#]]);
    project.flow("logs align b --attempt 4").refuses().shows(str![[r#"
--- stderr
error: there is no such attempt: 3 attempts on record
 |
 = help: --all shows each


"#]]);
}

#[test]
fn following_prints_each_line_once_and_waits_for_a_task_to_start() {
    let (project, run) = live_run();
    wait_until("the first line is there", || project.flow("logs slow").stdout == "before\n");
    let (running, unstarted) = (project.start("logs slow -f"), project.start("logs next -f"));
    wait_until("it says that it waits", || unstarted.stderr_so_far().contains("waiting for next"));
    project.write("go", "");
    run.wait().succeeds();
    assert_eq!(running.wait().succeeds().stdout, "before\nafter\n");
    assert_eq!(unstarted.wait().succeeds().stdout, "after\n");
}

#[test]
fn silent_attempts_and_tasks_are_counted_as_such() {
    let project = crate::common::Project::new("step a:\n    for i in range(2)\n    retries = 1\n    bash: exit 1");
    project.flow("run w.flow").fails();
    project.flow("logs a").says("none of these 2 tasks printed anything");
    project.flow("logs a --all").says("none of these 4 attempts printed anything");
}
