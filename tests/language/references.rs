//! The ways of referring to a step, and what each waits for.

use snapbox::str;

use crate::common::Project;
use crate::{Snapshots, awaiting};

#[test]
fn a_task_starts_when_its_own_upstream_task_ends() {
    let project = Project::new(&format!(
        r#"
        step align:
            for s in [{{id: "slow"}}, {{id: "quick"}}]
            output bam = "{{{{s.id}}}}.bam"
            bash: if [ {{{{s.id}}}} = slow ]; then {}; fi; echo {{{{s.id}}}} > {{{{bam}}}}
        step index:
            for a in align
            output bai = "{{{{a.s.id}}}}.bai"
            bash: cp {{{{a.bam}}}} {{{{bai}}}}
        "#,
        awaiting("quick.bai")
    ));
    project.flow("run w.flow -j 2").succeeds();
    assert_eq!(project.read("slow.bai"), "slow\n");
}

#[test]
fn looping_over_a_step_waits_for_it_without_using_a_file() {
    let project = Project::new(
        r#"
        step load:
            for n in [1, 2]
            bash: test {{n}} = 1
        step report:
            for row in load
            bash: echo $FLOW_TASK >> ran
        "#,
    );
    project.flow("run w.flow").fails();
    assert_eq!(project.take_ran(), ["report[1]"]);
}

#[test]
fn a_column_is_in_loop_order_without_its_nones() {
    let project = Project::new(
        r#"
        step make:
            for n in [3, 1, 2]
            output o = "{{n}}.txt" if n != 1 else none
            let double = 2 * n
            bash: for path in {{o}}; do echo {{n}} > $path; done
        step all:
            output o = "all"
            bash: echo {{make.o}} / {{make.double}} / {{len(make)}} > {{o}}
        "#,
    );
    project.flow("run w.flow").succeeds();
    assert_eq!(project.read("all"), "3.txt 2.txt / 6 2 4 / 3\n");
}

#[test]
fn a_task_is_looked_up_by_its_loop_values_or_its_name() {
    let project = Project::new(
        r#"
        let rows = table("s.csv")
        step align:
            for s in rows
            output bam = "{{s.id}}.bam"
            bash: echo {{s.id}} > {{bam}}
        step sorted:
            for a in align
            output bam = "{{a.s.id}}.sorted"
            bash: cp {{a.bam}} {{bam}}
        step pair:
            for s in rows
            when s.normal != ""
            output o = "{{s.id}}.pair"
            bash: cat {{align[s].bam}} {{sorted[s].bam}} {{align[s.normal].bam}} > {{o}}
        "#,
    );
    project.write("s.csv", "id,normal\nT,N\nN,\n").flow("run w.flow").succeeds();
    assert_eq!(project.read("T.pair"), "T\nT\nN\n");
    project.write("s.csv", "id,normal\nT,X\n").flow("run w.flow").refuses_with(str![[r#"
error: there is no task align[X]
  --> w.flow:14:52
   |
14 |     bash: cat {{align[s].bam}} {{sorted[s].bam}} {{align[s.normal].bam}} > {{o}}
   |                                                    ^^^^^^^^^^^^^^^
   |
   = note: in the task pair[T]
   = help: a task is looked up by its loop values: align[s]
"#]]);
}

#[test]
fn a_step_may_use_its_own_earlier_rows() {
    let project = Project::new(
        r#"
        step forecast:
            for model in ["a", "b"]
            for day in range(3)
            input before = forecast[model, day - 1].state if day > 0 else none
            output state = "{{model}}{{day}}"
            bash: (cat /dev/null {{before}}; echo {{model}}{{day}}) > {{state}}
        "#,
    );
    project.flow("run w.flow").succeeds();
    assert_eq!(project.read("b2"), "b0\nb1\nb2\n");
}

#[test]
fn two_steps_may_take_turns() {
    let project = Project::new(
        r#"
        step expect:
            for round in range(3)
            output o = "e{{round}}"
            bash: (cat /dev/null {{maximise[round - 1].o if round > 0 else none}}; printf E) > {{o}}
        step maximise:
            for round in range(3)
            output o = "m{{round}}"
            bash: (cat {{expect[round].o}}; printf M) > {{o}}
        "#,
    );
    project.flow("run w.flow").succeeds();
    assert_eq!(project.read("m2"), "EMEMEM");
}

#[test]
fn a_group_waits_only_for_its_own_members() {
    let project = Project::new(
        r#"
        step fit:
            for lr in [2, 1]
            for depth in [5]
            for seed in range(2)
            output o = "fit/{{lr}}-{{seed}}"
            bash: test {{lr}}{{seed}} != 11; echo {{seed}} > {{o}}
        step mean:
            for key, fits in group(fit, [.lr, .depth])
            output o = "mean/{{key[0]}}-{{key[1]}}"
            bash: cat {{fits.o}} > {{o}}; echo $FLOW_TASK >> ran
        "#,
    );
    project.flow("run w.flow").fails();
    assert_eq!(project.take_ran(), ["mean[2,5]"]);
    assert_eq!(project.read("mean/2-5"), "0\n1\n");
}

#[test]
fn ok_gives_the_rows_that_succeeded_and_takes_in_the_rest_once_they_do() {
    let project = Project::new(
        r#"
        step fit:
            for n in [1, 2, 3]
            output loss = "{{n}}.loss"
            bash: test {{n}} != 1 -o -e "$PWD/mended"; echo {{n}} > {{loss}}
        step best:
            output o = "best"
            bash: echo {{min(ok(fit), float(text(.loss))).n}} {{ok(fit).loss}} > {{o}}
        step by_parity:
            for odd, rows in group(fit, .n % 2)
            output o = "parity{{odd}}"
            bash: cat {{ok(rows).loss}} > {{o}}
        "#,
    );
    project.flow("run w.flow").fails();
    assert_eq!([project.read("best"), project.read("parity1")], ["2 2.loss 3.loss\n", "3\n"]);
    project.write("mended", "").flow("resume").succeeds();
    assert_eq!([project.read("best"), project.read("parity1")], ["1 1.loss 2.loss 3.loss\n", "1\n3\n"]);
}

#[test]
fn after_orders_steps_and_passes_over_one_that_is_switched_off() {
    let project = Project::new(
        r#"
        param prepare = true
        step second:
            after first
            bash: echo second >> order
        step first:
            when prepare
            bash: echo first >> order
        "#,
    );
    project.flow("run w.flow second").succeeds();
    assert_eq!(project.read("order"), "first\nsecond\n");
    project.remove("order").flow("run w.flow --no-prepare --force second").succeeds();
    assert_eq!(project.read("order"), "second\n");
}

#[test]
fn a_name_in_a_step_may_hide_a_step() {
    let project = Project::new(
        r#"
        step tree:
            output tree = "tree.txt"
            bash: echo oak > {{tree}}
        step draw:
            input tree = steps.tree.tree
            output name = "drawn"
            bash: cp {{tree}} {{name}}; test {{name(tree)}} = tree.txt
        "#,
    );
    project.flow("run w.flow").succeeds();
    assert_eq!(project.read("drawn"), "oak\n");
}

#[test]
fn an_assert_in_a_step_holds_for_each_task() {
    let project = Project::new(
        r#"
        step count:
            for n in [1, 0]
            output o = "{{n}}.txt"
            bash: seq {{n}} > {{o}}
        step use:
            for c in count
            assert size(c.o) > 0, "{{c.o}} is empty"
            assert c.n < 5
            bash: echo $FLOW_TASK >> ran
        "#,
    );
    project.flow("run w.flow").fails_with(str![[r#"
error: 0.txt is empty
 --> w.flow:7:12
  |
7 |     assert size(c.o) > 0, "{{c.o}} is empty"
  |            ^^^^^^^^^^^^^
  |
  = note: in the task use[0]
"#]]);
    assert_eq!(project.take_ran(), ["use[1]"]);
    project.edit("w.flow", "[1, 0]", "[1, 7]").flow("run w.flow").refuses_with(str![[r#"
error: this condition is false
 --> w.flow:8:12
  |
8 |     assert c.n < 5
  |            ^^^^^^^
  |
  = note: in the task use[7]
"#]]);
}

#[test]
fn a_value_may_build_on_the_row_before_for_thousands_of_rows() {
    let project = Project::new(
        r#"
        step running:
            for n in range(3000)
            let total = n + running[n - 1].total if n > 0 else 0
            bash: true
        step last:
            bash: echo {{running[2999].total}} > total
        "#,
    );
    project.flow("run w.flow last").succeeds();
    assert_eq!(project.read("total"), "4498500\n");
}
