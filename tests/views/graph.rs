use snapbox::str;

use crate::common::Project;
use crate::snapshot::Shows;
use crate::{failed_pipeline, pipeline};

#[test]
fn the_last_run_is_drawn_with_counts_and_states() {
    let project = failed_pipeline();
    project.flow("graph").succeeds().shows(str![[r##"
digraph flow {
  node [shape=box, style="rounded,filled", fontname=Helvetica]
  "index" [label="index\n1/1 done", fillcolor="#dff3e3", color="#2e8b4f"]
  "align" [label="align\n2/3 done, 1 failed", fillcolor="#fbe0de", color="#c7362c"]
  "summary" [label="summary\n0/1 done, 1 blocked", fillcolor="#f1f2f4", color="#7d8590"]
  "index" -> "align"
  "align" -> "summary"
}

"##]]);
    project.flow("graph --format mermaid").succeeds().shows(str![[r#"
flowchart TD
  s0("index<br>1/1 done"):::done
  s1("align<br>2/3 done, 1 failed"):::failed
  s2("summary<br>0/1 done, 1 blocked"):::waiting
  s0 --> s1
  s1 --> s2
  classDef done fill:#dff3e3,stroke:#2e8b4f,color:#1f2328
  classDef running fill:#dcebfb,stroke:#2b72c4,color:#1f2328
  classDef failed fill:#fbe0de,stroke:#c7362c,color:#1f2328
  classDef waiting fill:#f1f2f4,stroke:#7d8590,color:#1f2328

"#]]);
    project.flow("graph -o g.svg").succeeds();
    let svg = project.read("g.svg");
    assert_eq!([svg.matches("<rect").count(), svg.matches("marker-end").count()], [3, 2]);
}

#[test]
fn a_workflow_is_drawn_before_any_run() {
    let project = pipeline();
    project.flow("graph w.flow -o g.mmd --greeting hi").succeeds();
    assert!(project.read("g.mmd").contains("align<br>0/3 done"));
    project.flow("graph w.flow -o notes.txt").refuses().shows(str![[r#"
--- stderr
error: the name notes.txt doesn't say which format to write
 |
 = help: end it in .dot or .svg or .mmd, or give --format


"#]]);
    assert_eq!(project.read("notes.txt"), "notes\n");
}

#[test]
fn steps_that_take_turns_are_drawn_too() {
    let project = Project::new(
        r#"
        step guess:
            for i in range(3)
            input last = [] if i == 0 else [check[i - 1].score]
            output text = "guess{{i}}"
            bash: touch {{text}}
        step check:
            for i in range(3)
            output score = "score{{i}}"
            bash: cp {{guess[i].text}} {{score}}
        "#,
    );
    let svg = project.flow("graph w.flow --format svg").succeeds().never_says("NaN").stdout;
    assert_eq!(svg.matches("marker-end").count(), 2);
}
