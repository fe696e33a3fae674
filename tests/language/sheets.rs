//! Files as people save them, and what a change to a sheet reruns.

use snapbox::str;

use crate::Snapshots;
use crate::common::{Project, dedent};

const WORKFLOW: &str = r#"
    step align:
        for s in table("s.csv")
        output bam = "{{s.id}}.bam"
        bash: echo {{s.patient}} > {{bam}}; echo $FLOW_TASK >> ran
    step tell:
        for a in align
        bash: test -e {{a.bam}}; echo $FLOW_TASK >> ran
    step call:
        for patient, runs in group(align, .s.patient)
        output vcf = "{{patient}}.vcf"
        bash: cat {{runs.bam}} > {{vcf}}; echo $FLOW_TASK >> ran
    "#;
const SHEET: &str = "id,patient\n001,P\n002,Q\n";

fn after_a_run() -> Project {
    let project = Project::new(WORKFLOW);
    project.write("s.csv", SHEET).flow("run w.flow").succeeds();
    assert_eq!(project.take_ran(), ["align[001]", "align[002]", "call[P]", "call[Q]", "tell[001]", "tell[002]"]);
    project
}

#[test]
fn every_form_of_a_sheet_gives_the_same_tasks() {
    let project = after_a_run();
    let mut workbook = rust_xlsxwriter::Workbook::new();
    workbook.add_worksheet().write_row_matrix(0, 0, [["id", "patient"], ["001", "P"], ["002", "Q"]]).unwrap();
    for sheet in [
        SHEET.replace(',', ";").into_bytes(),
        SHEET.replace(',', "\t").replace('\n', "\r\n").into_bytes(),
        format!("\u{feff}{SHEET}").into_bytes(),
        format!("\u{feff}{SHEET}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        b"Samples of March,\n\n ID , Patient\n001,P\n,\n002,Q".to_vec(),
        workbook.save_to_buffer().unwrap(),
    ] {
        let plan = project.write("s.csv", &sheet).flow("plan w.flow --json").json();
        assert_eq!(plan["to_run"], 0, "{}", String::from_utf8_lossy(&sheet));
        project.flow("check w.flow").says("6 tasks");
    }
}

#[test]
fn a_change_to_a_sheet_reruns_only_what_changed() {
    let project = after_a_run();
    for (sheet, expected) in [
        ("id,patient\n002,Q\n001,P\n", &[][..]),
        ("id,patient,note\n002,Q,x\n001,P,y\n", &[]),
        ("id,patient\n003,P\n002,Q\n001,P\n", &["align[003]", "call[P]", "tell[003]"]),
        ("id,patient\n003,P\n002,Q\n", &["call[P]"]),
        ("id,patient\n003,P\n002,R\n", &["align[002]", "call[R]", "tell[002]"]),
    ] {
        project.write("s.csv", sheet).flow("run w.flow").succeeds();
        assert_eq!(project.take_ran(), expected, "{sheet}");
    }
}

#[test]
fn what_is_ambiguous_is_refused_with_file_row_and_cause() {
    let project = Project::new(WORKFLOW);
    for (sheet, message) in [
        (
            &b"id,patient,ID\n1,P,2\n"[..],
            str![[r#"
error: s.csv, row 1: columns 1 and 3 are both named `ID`
 --> w.flow:2:14
  |
2 |     for s in table("s.csv")
  |              ^^^^^^^^^^^^^^
  |
  = help: rename or remove one; letter case doesn't tell names apart
"#]],
        ),
        (
            b"id,patient\n1,P\n2\n",
            str![[r#"
error: s.csv, row 3: the row has 1 cell, but the header on line 1 has 2
 --> w.flow:2:14
  |
2 |     for s in table("s.csv")
  |              ^^^^^^^^^^^^^^
  |
  = help: end the row with a separator for each empty cell; if it is a note, remove it or move it above the header
"#]],
        ),
        (
            b"id,patient\n1,M\xfcller\n",
            str![[r#"
error: s.csv, row 2: the line has bytes that aren't valid UTF-8
 --> w.flow:2:14
  |
2 |     for s in table("s.csv")
  |              ^^^^^^^^^^^^^^
  |
  = help: save the file as UTF-8 (in Excel: "CSV UTF-8"), or convert it with `iconv -t UTF-8 -f ENCODING`
"#]],
        ),
    ] {
        project.write("s.csv", sheet).flow("run w.flow").refuses_with(message);
    }
}

#[test]
fn an_unknown_column_is_found_even_without_rows() {
    let project = Project::new(WORKFLOW);
    project.write("s.csv", "id,person\n");
    project.flow("run w.flow").refuses_with(str![[r#"
error: s.csv has no column `patient`
 --> w.flow:4:20
  |
4 |     bash: echo {{s.patient}} > {{bam}}; echo $FLOW_TASK >> ran
  |                    ^^^^^^^
  |
  = note: its columns are id, person
  = help: correct the name here or in the sheet's header

error: s.csv has no column `patient`
 --> w.flow:9:42
  |
9 |     for patient, runs in group(align, .s.patient)
  |                                          ^^^^^^^
  |
  = note: its columns are id, person
  = help: correct the name here or in the sheet's header

2 errors
"#]]);
    project.write("s.csv", "id,patient\n").flow("run w.flow").succeeds();
}

#[test]
fn a_column_that_is_asked_about_may_be_absent() {
    let project = Project::new(
        r#"
        param paired = false
        step show:
            for s in table("s.csv")
            bash: echo {{s.r2 if "r2" in s else "single"}} >> ran
        step pair:
            for s in table("s.csv")
            when paired
            bash: echo {{s.r2}}
        "#,
    );
    project.write("s.csv", SHEET).flow("run w.flow").succeeds();
    assert_eq!(project.take_ran(), ["single", "single"]);
}

#[test]
fn a_workflow_or_config_saved_on_windows_or_with_tabs_is_the_same() {
    let project = after_a_run();
    project.write("config.yml", "\u{feff}defaults:\r\n  mem: 100M\r\n");
    let workflow = dedent(WORKFLOW);
    for saved in [format!("\u{feff}{}", workflow.replace('\n', "\r\n")), workflow.replace("    ", "\t")] {
        project.write("w.flow", saved.trim_end()).flow("run w.flow").succeeds();
        assert!(project.take_ran().is_empty());
    }
}
