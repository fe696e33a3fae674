//! What tasks write without declaring it: it blocks nothing, wakes nothing, and does not outlive its file.

use crate::common::Project;
use crate::{NOTHING, reruns};

#[test]
fn indexes_in_a_steps_folder_are_no_rows_and_do_not_block_it() {
    let project = Project::new(
        r#"
        param n = 10
        step cut:
            output parts = dir("parts")
            bash: seq {{n}} | split -l 5 - {{parts}}/
        step count:
            for part in glob(cut.parts, "*")
            output lines = "counts/{{name(part)}}"
            bash: echo "$FLOW_TASK" >> ran; touch {{part}}.idx; wc -l < {{part}} > {{lines}}
        "#,
    );
    assert_eq!(reruns(&project, "run w.flow").len(), 2);
    assert_eq!(reruns(&project, "run w.flow"), NOTHING);
    project.flow("run w.flow --n 3").succeeds();
    assert!(!project.exists("parts/ab.idx"));
}

#[test]
fn an_index_beside_a_source_is_no_match_of_the_pattern_that_finds_the_source() {
    let project = Project::new(
        r#"
        step a:
            for f in glob("in/*")
            output o = "out/{{name(f)}}"
            bash: echo "$FLOW_TASK" >> ran; cp {{f}} {{f}}.sum; cp {{f}} {{o}}
        "#,
    );
    assert_eq!(reruns(project.write("in/x", "1"), "run w.flow").len(), 1);
    assert_eq!(reruns(&project, "run w.flow"), NOTHING);
}

#[test]
fn a_stamp_in_an_input_folder_wakes_nothing_but_the_users_own_file_does() {
    let project = Project::new(
        r#"
        step a:
            for i in range(3)
            input d = dir("db")
            output o = "o{{i}}"
            bash: echo "$FLOW_TASK" >> ran; date +%N > {{d}}/.lastused; mkdir -p {{d}}/tmp; cp {{d}}/f {{o}}
        "#,
    );
    project.write("db/f", "x").flow("run w.flow").succeeds().never_says("warning");
    project.take_ran();
    assert_eq!(reruns(&project, "run w.flow"), NOTHING);
    assert_eq!(reruns(project.write("db/__pycache__/m.cpython-311.pyc", ""), "run w.flow"), NOTHING);
    assert_eq!(reruns(project.write("db/g", "y"), "run w.flow").len(), 3);
}

/// Each task builds the index unless it is there, and then uses only that.
const INDEXED: &str = r#"
    param genome = "old"
    step make:
        output fa = "made.fa"
        bash: echo {{genome}} > {{fa}}
    step use:
        for ref in [make.fa, file("given.fa")]
        output o = "out/{{name(ref)}}"
        bash: echo "$FLOW_TASK" >> ran; [ -e {{ref}}.fai ] || cp {{ref}} {{ref}}.fai; cp {{ref}}.fai {{o}}
"#;

#[test]
fn a_stale_index_goes_with_its_file_whether_that_is_a_source_or_an_output() {
    let project = Project::new(INDEXED);
    project.write("given.fa", "old\n").flow("run w.flow").succeeds();
    project.write("given.fa", "new\n").flow("run w.flow --genome new").succeeds();
    assert_eq!([project.read("out/made.fa"), project.read("out/given.fa")], ["new\n", "new\n"]);
    project.take_ran();
    assert_eq!(reruns(project.remove("made.fa.fai"), "resume"), NOTHING);
}

#[test]
fn an_index_stays_if_it_is_the_users_or_its_file_is_as_before() {
    let project = Project::new(INDEXED);
    project.write("given.fa", "old\n").flow("run w.flow").succeeds();
    project.write("given.fa.fai", "mine\n").write("given.fa", "new\n").flow("run w.flow --force make").succeeds();
    assert_eq!([project.read("given.fa.fai"), project.read("made.fa.fai")], ["mine\n", "old\n"]);
}

#[test]
fn a_file_that_a_task_edits_in_place_stays_the_users() {
    let project = Project::new("step a:\n    input \"a.txt\"\n    bash: cat a.txt; sed -i s/x/y/ a.txt.notes");
    project.write("a.txt", "1").write("a.txt.notes", "x").flow("run w.flow").succeeds();
    project.write("a.txt", "22").flow("run w.flow").succeeds();
    assert_eq!(project.read("a.txt.notes"), "y");
}

#[test]
fn a_later_step_that_reads_a_side_file_follows_its_content() {
    let project = Project::new(
        r#"
        param n = 1
        step a:
            output done = "done"
            bash: echo {{n}} > stats; touch {{done}}
        step b:
            input a.done
            output o = "o"
            bash: f=sta; cat ${f}ts > {{o}}
        "#,
    );
    project.flow("run w.flow").succeeds();
    project.flow("run w.flow --n 22").succeeds();
    assert_eq!(project.read("o"), "22\n");
}

#[test]
fn a_temporary_input_may_be_used_up() {
    let project = Project::new(
        r#"
        step call:
            output o = temp("a.vcf")
            bash: echo x > {{o}}; echo "$FLOW_TASK" >> ran
        step zip:
            output o = "a.vcf.gz"
            bash: gzip {{call.o}}; echo "$FLOW_TASK" >> ran
        step count:
            after zip
            output o = "count"
            bash: wc -l < {{call.o}} > {{o}}
        "#,
    );
    assert_eq!(reruns(&project, "run w.flow zip"), ["call", "zip"]);
    assert_eq!(reruns(&project, "run w.flow zip"), NOTHING);
    assert_eq!(reruns(&project, "run w.flow"), ["call"]);
    assert_eq!((reruns(&project, "run w.flow"), project.read("count")), (Vec::new(), "1\n".into()));
}

#[test]
fn the_only_copy_of_a_file_is_never_removed() {
    let project = Project::new(
        r#"
        step a:
            input "ref.fa"
            bash:
                if [ -e download ]; then mv download ref.fa.gtf; gunzip ref.fa.alt.gz; fi
                cat ref.fa ref.fa.gtf ref.fa.alt
        "#,
    );
    project.write("ref.fa", "1").write("download", "genes").bash("echo alt | gzip > ref.fa.alt.gz").succeeds();
    project.flow("run w.flow").succeeds();
    project.write("ref.fa", "22").flow("run w.flow").succeeds().never_says("nothing ran");
    assert_eq!([project.read("ref.fa.gtf"), project.read("ref.fa.alt")], ["genes", "alt\n"]);
}

#[test]
fn intermediates_go_before_a_rerun_and_logs_stay() {
    let project = Project::new(
        r#"
        step a:
            output o = "o"
            bash:
                d=in; [ -e cache ] || cat $d/a > cache; cat cache > {{o}}
                mkdir report_data; touch report_data/table
                echo ran >> history; tail -n 1 history
        "#,
    );
    for text in ["1", "22", "333"] {
        project.write("in/a", text).flow("run w.flow").succeeds();
        assert_eq!(project.read("o"), text);
        project.flow("run w.flow").succeeds().says("nothing ran");
    }
    assert_eq!(project.sorted_lines("history").len(), 3);
}

#[test]
fn a_task_that_fails_for_want_of_an_index_has_that_made_again() {
    let project = Project::new(
        r#"
        param n = 1
        step index:
            input "g.fa"
            output done = "indexed"
            bash: cp g.fa g.fa.bwt; touch {{done}}
        step align:
            input index.done
            output o = "o"
            bash: g=g.fa; (cat $g.bwt; echo {{n}}) > {{o}}
        "#,
    );
    project.write("g.fa", "g").flow("run w.flow").succeeds();
    project.remove("g.fa.bwt").flow("run w.flow").succeeds().says("nothing ran");
    project.flow("run w.flow --n 2").succeeds();
    assert_eq!(project.read("o"), "g2\n");
}

#[test]
fn those_of_a_dropped_sample_are_refused_and_cleaned_like_its_outputs() {
    let project = Project::new(
        r#"
        step qc:
            for id in lines("ids")
            output page = "qc/{{id}}.html"
            bash: touch {{page}}; echo {{id}} > qc/{{id}}.zip
        step all:
            input qc.page
            output o = "o"
            bash: cat qc/*.zip > {{o}}
        "#,
    );
    project.write("ids", "A\nB").flow("run w.flow").succeeds();
    project.write("ids", "A").flow("run w.flow").fails().says("qc/B.zip is left from qc[B]");
    project.flow("clean --unused w.flow --yes").succeeds();
    project.flow("run w.flow").succeeds();
    assert_eq!(project.read("o"), "A\n");
}

#[test]
fn those_that_a_rerun_no_longer_writes_are_gone_and_those_that_were_removed_come_back() {
    let project = Project::new(
        r#"
        param n = 3
        param v = 1
        step cut:
            output done = "done"
            bash: seq {{n}} | split -l 1 - part_; touch {{done}}
        step join:
            input cut.done
            output o = "o"
            bash: cat part_* > {{o}}; : {{v}}
        "#,
    );
    project.flow("run w.flow").succeeds();
    project.flow("run w.flow --n 2").succeeds();
    assert_eq!(project.read("o"), "1\n2\n");
    project.remove("part_aa").flow("resume").succeeds().says("nothing ran");
    project.flow("resume --v 2").succeeds();
    assert_eq!(project.read("o"), "1\n2\n");
}

#[test]
fn an_intermediate_that_a_steps_tasks_share_is_made_again_by_whichever_comes_first() {
    let project = Project::new(
        r#"
        step a:
            for id in lines("ids")
            input "g"
            output o = "out/{{id}}"
            bash: [ -e cache ] || cp g cache; cat cache > {{o}}
        "#,
    );
    project.write("ids", "B").write("g", "old").flow("run w.flow").succeeds();
    project.write("ids", "A\nB").write("g", "newer").flow("run w.flow -j 1").succeeds();
    assert_eq!([project.read("out/A"), project.read("out/B")], ["newer", "newer"]);
}

#[test]
fn one_that_the_user_has_edited_counts_and_stays() {
    let script = "[ -e cfg ] || echo k=1 > cfg; sed -i s/x/y/ cfg; cat cfg > {{o}}";
    let project = Project::new(&format!("step a:\n    output o = \"o\"\n    bash: {script}"));
    project.flow("run w.flow").succeeds();
    project.write("cfg", "k=22").flow("run w.flow").succeeds();
    assert_eq!(project.read("o"), "k=22");
    project.flow("run w.flow --force a").succeeds();
    assert_eq!(project.read("cfg"), "k=22");
}

#[test]
fn two_steps_may_use_the_same_name_for_a_scratch_file() {
    let step = |name: &str, after: &str| {
        format!("step {name}:\n    {after}\n    input \"{name}.in\"\n    bash: cp {name}.in tmp; cat tmp\n")
    };
    let project = Project::new(&(step("a", "") + &step("b", "after a")));
    for text in ["1", "22"] {
        project.write("a.in", text).write("b.in", "b").flow("run w.flow").succeeds();
        project.flow("run w.flow").succeeds().says("nothing ran");
    }
}
