use crate::common::Project;
use crate::{failed_pipeline, pipeline};

#[test]
fn the_last_run_is_drawn_with_counts_and_states() {
    let project = failed_pipeline();
    project.flow("graph").succeeds().says(r#""index" -> "align""#).says(r#"label="align\n2/3 done, 1 failed""#);
    project
        .flow("graph --format mermaid")
        .succeeds()
        .says(r#"s1("align<br>2/3 done, 1 failed"):::failed"#)
        .says("s1 --> s2");
    project.flow("graph -o g.svg").succeeds();
    let svg = project.read("g.svg");
    assert_eq!([svg.matches("<rect").count(), svg.matches("marker-end").count()], [3, 2]);
}

#[test]
fn a_workflow_is_drawn_before_any_run() {
    let project = pipeline();
    project.flow("graph w.flow -o g.mmd --greeting hi").succeeds();
    assert!(project.read("g.mmd").contains("align<br>0/3 done"));
    project.flow("graph w.flow -o notes.txt").refuses().says("end it in .dot or .svg");
    assert_eq!(project.read("notes.txt"), "notes\n");
}

#[test]
fn steps_that_take_turns_are_drawn_too() {
    let project = Project::new(
        r#"
        step guess:
            for i in range(3)
            input last = [] if i == 0 else [judge[i - 1].verdict]
            output text = "guess{{i}}"
            bash: touch {{text}}
        step judge:
            for i in range(3)
            output verdict = "verdict{{i}}"
            bash: cp {{guess[i].text}} {{verdict}}
        "#,
    );
    let svg = project.flow("graph w.flow --format svg").succeeds().never_says("NaN").stdout;
    assert_eq!(svg.matches("marker-end").count(), 2);
}
