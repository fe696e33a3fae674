//! Tasks that are known only once a file has been written.

use snapbox::str;

use crate::common::Project;
use crate::{Snapshots, awaiting};

const NESTED: &str = r#"
    param counts = [2, 0, 1]
    step cut:
        for n in counts
        output parts = dir("parts/{{n}}")
        bash: for i in $(seq {{n}}); do seq $i > {{parts}}/$i.csv; done; echo $FLOW_TASK >> ran
    step find:
        for c in cut
        for part in glob(c.parts, "*.csv", empty = true)
        output ids = "ids/{{c.n}}-{{stem(part)}}"
        bash: cp {{part}} {{ids}}; echo $FLOW_TASK >> ran
    step work:
        for f in find
        for id in lines(f.ids)
        output o = "work/{{name(f.ids)}}-{{id}}"
        bash: test {{id}} != "${BROKEN:-}"; echo {{name(o)}} > {{o}}; echo work >> ran
    step by_count:
        for n, rows in group(work, .f.c.n)
        output o = "by/{{n}}"
        bash: cat {{rows.o}} > {{o}}
    step all:
        output o = "all"
        bash: cat /dev/null {{work.o}} > {{o}}
    "#;

#[test]
fn fan_out_nests_and_may_be_empty() {
    let project = Project::new(NESTED);
    project.flow("plan w.flow").succeeds().says("known after cut");
    project.flow("run w.flow").succeeds();
    assert_eq!(project.read("all"), "2-1-1\n2-2-1\n2-2-2\n1-1-1\n");
    assert_eq!(project.bash("ls by; cat by/1").stdout, "1\n2\n1-1-1\n");
    project.take_ran();
    project.flow("run w.flow").succeeds();
    assert!(project.take_ran().is_empty());
    assert_eq!(project.flow("plan w.flow --json").json()["to_run"], 0);
    project.flow("run w.flow --counts 0").succeeds();
    assert_eq!(project.read("all"), "");
}

#[test]
fn fan_out_resumes_halfway() {
    let project = Project::new(NESTED);
    project.bash("BROKEN=2 flow run w.flow").fails();
    assert!(project.exists("by/1") && !project.exists("by/2") && !project.exists("all"));
    project.take_ran();
    project.flow("resume").succeeds();
    assert_eq!(project.take_ran(), ["work"]);
    assert_eq!(project.read("by/2"), "2-1-1\n2-2-1\n2-2-2\n");
}

#[test]
fn other_samples_and_their_groups_go_on_while_one_waits_to_expand() {
    let project = Project::new(
        &r#"
        step cut:
            for id in ["slow", "quick"]
            output ids = "{{id}}.ids"
            bash: if [ {{id}} = slow ]; then AWAIT; fi; seq 2 > {{ids}}
        step work:
            for c in cut
            for n in lines(c.ids)
            output o = "{{c.id}}.{{n}}"
            bash: echo {{n}} > {{o}}
        step merge:
            for id, rows in group(work, .c.id)
            output o = "{{id}}.merged"
            bash: cat {{rows.o}} > {{o}}
        "#
        .replace("AWAIT", &awaiting("quick.merged")),
    );
    project.flow("run w.flow -j 2").succeeds();
    assert_eq!(project.read("slow.merged"), "1\n2\n");
}

#[test]
fn a_table_that_a_step_writes_decides_the_tasks_afresh_when_it_changes() {
    let project = Project::new(
        r#"
        param least = 2
        step qc:
            output passed = "passed.csv"
            bash: (echo id; seq {{least}} 3) > {{passed}}
        step call:
            for s in table(qc.passed)
            output o = "{{s.id}}.vcf"
            bash: echo {{s.id}} > {{o}}; echo $FLOW_TASK >> ran
        step all:
            output o = "all"
            bash: cat {{call.o}} > {{o}}
        "#,
    );
    project.flow("run w.flow").succeeds();
    assert_eq!(project.take_ran(), ["call[2]", "call[3]"]);
    project.flow("run w.flow --least 1").succeeds();
    assert_eq!(project.take_ran(), ["call[1]"]);
    project.flow("run w.flow --least 3").succeeds();
    assert!(project.take_ran().is_empty());
    assert_eq!(project.read("all"), "3\n");
}

#[test]
fn when_settings_and_placeholders_may_read_an_output() {
    let project = Project::new(
        r#"
        step make:
            for n in [0, 2]
            output data = "{{n}}.data"
            output counts = "{{n}}.json"
            bash: head -c {{n}}K /dev/zero > {{data}}; echo '{"n": {{n}}}' > {{counts}}
        step use:
            for m in make
            when size(m.data) > 0
            mem = 100M + 1024 * size(m.data)
            bash: echo {{json(m.counts).n + 1}} {{mem}} >> ran
        "#,
    );
    project.flow("run w.flow").succeeds();
    assert_eq!(project.take_ran(), ["3 102M"]);
}

#[test]
fn an_error_at_run_time_fails_its_own_sample_alone() {
    let project = Project::new(
        r#"
        step cut:
            for n in [0, 1]
            output parts = dir("parts{{n}}")
            bash: for i in $(seq {{n}}); do touch {{parts}}/$i.csv; done
        step work:
            for c in cut
            for part in glob(c.parts, "*.csv")
            bash: echo {{part}} >> ran
        step all:
            after work
            bash: echo all >> ran
        "#,
    );
    project.flow("run w.flow").fails_with(str![[r#"
error: no file matches parts0/*.csv
 --> w.flow:7:17
  |
7 |     for part in glob(c.parts, "*.csv")
  |                 ^^^^^^^^^^^^^^^^^^^^^^
  |
  = note: in the task work[0]
  = help: paths start at the folder where flow runs; if none is fine, add `empty = true`
"#]]);
    assert_eq!(project.take_ran(), ["parts1/1.csv"]);
}

#[test]
fn a_line_written_at_run_time_cannot_steer_an_output() {
    let project = Project::new(
        r#"
        step find:
            output ids = "ids"
            bash: printf 'a\n../b\n' > {{ids}}
        step work:
            for id in lines(find.ids)
            output o = "out/{{id}}"
            bash: touch {{o}}
        "#,
    );
    project.flow("run w.flow").fails_with(str![[r#"
error: the value "../b" would change which folder or file the output out/../b means
 --> w.flow:6:16
  |
6 |     output o = "out/{{id}}"
  |                ^^^^^^^^^^^^
  |
  = note: a value read from a file can't put `..`, a leading `/` or an empty name in an output path
  = note: in the task work[../b]
  = help: correct it where it was read from; if such paths are meant, write file(...) around it
"#]]);
    assert!(project.exists("out/a") && !project.exists("b"));
}

#[test]
fn a_step_may_go_on_until_it_converges() {
    let project = Project::new(
        r#"
        step refine:
            for n in range(6)
            when n == 0 or (n - 1 in refine and int(text(refine[n - 1].error)) > 3)
            output error = "error{{n}}"
            bash: echo {{5 - n}} > {{error}}; echo $FLOW_TASK >> ran
        "#,
    );
    project.flow("run w.flow").succeeds();
    assert_eq!(project.take_ran(), ["refine[0]", "refine[1]", "refine[2]"]);
}

#[test]
fn a_lookup_waits_only_for_the_row_that_it_names() {
    let project = Project::new(
        r#"
        step qc:
            for id in ["good", "broken"]
            output status = "{{id}}.qc"
            bash: test {{id}} = good; echo pass > {{status}}
        step align:
            for q in qc
            when text(q.status) == "pass"
            output bam = "{{q.id}}.bam"
            bash: touch {{bam}}
        step call:
            for id in ["good", "broken"]
            bash: ls {{align[id].bam}} >> ran
        "#,
    );
    project.flow("run w.flow").fails();
    assert_eq!(project.take_ran(), ["good.bam"]);
}

#[test]
fn a_step_whose_tasks_depend_on_their_own_number_is_a_cycle() {
    for (loops, message) in [
        (
            "for n in range(len(a))",
            str![[r#"
error: these tasks wait for each other: a needs a
 --> w.flow:1:6
  |
1 | step a:
  |      ^
  |
  = help: a task can use only what is written before it starts
"#]],
        ),
        (
            "for n in range(3)\n    when len(a) > n",
            str![[r#"
error: these tasks wait for each other: a[2] needs a[2]
 --> w.flow:1:6
  |
1 | step a:
  |      ^
  |
  = help: a task can use only what is written before it starts
"#]],
        ),
    ] {
        let project = Project::new(&format!("step a:\n    {loops}\n    bash: true"));
        project.flow("check w.flow").refuses_with(message);
    }
}
