//! A failed task stops only what depends on it, and says what happened.

use crate::common::Project;
use crate::reruns;

const ONE_BAD_SAMPLE: &str = r#"
    step work:
        for id in ["good", "bad"]
        output out = "{{id}}.txt"
        bash:
            echo $FLOW_TASK >> ran
            echo half > {{out}}
            if [ {{id}} = bad ] && [ ! -d fixed ]; then echo "cannot read the header" >&2; exit 3; fi
    step next:
        for w in work
        bash: echo $FLOW_TASK >> ran; cat {{w.out}}
"#;

#[test]
fn the_message_has_the_task_the_cause_its_output_and_the_way_on() {
    let project = Project::new(ONE_BAD_SAMPLE);
    let ran = project.flow("run w.flow").fails();
    ran.says("work[bad]: exit status 3")
        .says("| cannot read the header")
        .says(".flow/partial/bad.txt.partial")
        .says("flow resume");
    assert_eq!(project.take_ran(), ["next[good]", "work[bad]", "work[good]"]);
    assert_eq!((project.exists("bad.txt"), project.read(".flow/partial/bad.txt.partial")), (false, "half\n".into()));

    assert_eq!(reruns(project.write("fixed/yes", ""), "resume"), ["next[bad]", "work[bad]"]);
    assert!(!project.exists(".flow/partial/bad.txt.partial"));
}

#[test]
fn bash_is_strict_and_has_no_input() {
    for script in ["false; true", "false | true", "echo $UNSET_VARIABLE", "read line"] {
        Project::new(&format!("step a:\n    bash: {script}")).flow("run w.flow").fails().says("exit status");
    }
}

#[test]
fn an_unwritten_output_is_a_failure() {
    let project = Project::new("step a:\n    output [\"x\", \"y\"]\n    bash: touch x");
    project.flow("run w.flow").fails().says("did not write its output y");
    assert!(!project.exists("x"));
}

#[test]
fn an_old_output_can_not_pass_for_a_new_one() {
    let project =
        Project::new("param write = true\nstep a:\n    output \"x\"\n    bash: if {{write}}; then echo 1 >> x; fi");
    project.flow("run w.flow").succeeds();
    project.flow("resume --force a").succeeds();
    assert_eq!(project.read("x"), "1\n");
    project.flow("resume --no-write").fails().says("did not write its output x");
}

#[test]
fn retries_are_counted_in_attempt() {
    let project = Project::new("step a:\n    retries = 2\n    bash: echo {{attempt}} >> ran; test {{attempt}} = 3");
    assert_eq!(reruns(&project, "run w.flow"), ["1", "2", "3"]);
    project.flow("resume --force a --retries 1").fails().says("attempt 2");
}

#[test]
fn a_step_whose_first_twenty_tasks_fail_starts_no_more() {
    let project = Project::new(
        r#"
        step doomed:
            for i in range(500)
            bash: echo $FLOW_TASK >> ran; false
        step other:
            output "other"
            bash: touch other
        "#,
    );
    project.flow("run w.flow -j 1").fails().says("its first 20 tasks have all failed");
    assert_eq!((project.take_ran().len(), project.exists("other")), (20, true));
}

#[test]
fn a_step_with_one_success_goes_on_through_failures() {
    let project = Project::new("step a:\n    for i in range(60)\n    bash: echo $FLOW_TASK >> ran; test {{i}} = 19");
    project.flow("run w.flow -j 1").fails().says("59 tasks failed");
    assert_eq!(project.take_ran().len(), 60);
}

#[test]
fn fail_fast_stops_everything() {
    let project = Project::new(
        r#"
        step slow:
            output out = "slow"
            bash: touch {{out}} started; sleep 1000
        step quick:
            bash: until [ -e started ]; do sleep 0.02; done; false
        "#,
    );
    project.flow("run w.flow -j 2 --fail-fast").fails().says("1 task failed");
    assert!(!project.exists("slow"));
}

#[test]
fn a_link_that_leads_nowhere_is_no_output() {
    let project = Project::new("step a:\n    output o = \"out/x\"\n    bash: ln -s w.flow {{o}}");
    project.flow("run w.flow").fails().says("out/x is a broken symlink to w.flow");
}

#[test]
fn an_output_that_an_idle_process_still_has_open_is_no_result() {
    let project = Project::new("step a:\n    output o = \"x\"\n    bash: (sleep 1000; echo late) > {{o}} &");
    project.flow("run w.flow").fails().says("had not finished with x;").says("`wait`");
}
