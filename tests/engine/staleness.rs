//! What runs again, and what does not.

use crate::common::Project;
use crate::{NOTHING, finished_pipeline, listing, reruns};

#[test]
fn a_finished_run_has_nothing_to_do() {
    let project = finished_pipeline();
    assert_eq!(project.read("out/all.txt"), "ONE!\nTWO!\n");
    project.flow("resume").succeeds().says("nothing ran; 5 tasks up to date");
    assert_eq!(reruns(&project, "run w.flow"), NOTHING);
}

#[test]
fn resources_rerun_nothing_even_in_a_placeholder() {
    let project = finished_pipeline();
    assert_eq!(reruns(&project, "resume --mem 1G --numThreads 2 --walltime 5m --retries 2 --job_size 7"), NOTHING);
}

#[test]
fn a_param_reruns_only_what_uses_it() {
    let project = finished_pipeline();
    project.flow("plan w.flow --suffix ?").succeeds().says("{{suffix}} changed");
    assert_eq!(reruns(&project, "resume --suffix ?"), ["gather", "mark[a]", "mark[b]"]);
    assert_eq!(project.read("out/all.txt"), "ONE?\nTWO?\n");
    assert_eq!(reruns(&project, "resume"), NOTHING);
}

#[test]
fn a_param_beside_a_resource_in_one_placeholder_still_counts() {
    let project = Project::new(
        r#"
        param q = 1
        step a:
            bash: echo $FLOW_TASK {{["-t", numThreads, "-q", q]}} | cut -c1 >> ran
        "#,
    );
    assert_eq!(reruns(&project, "run w.flow"), ["a"]);
    assert_eq!(reruns(&project, "resume --numThreads 2"), NOTHING);
    assert_eq!(reruns(&project, "resume --q 2"), ["a"]);
}

#[test]
fn an_input_reruns_only_its_own_line() {
    let project = finished_pipeline();
    project.write("in/b.txt", "six\n");
    assert_eq!(reruns(&project, "resume"), ["gather", "mark[b]", "upper[b]"]);
    assert_eq!(project.read("out/all.txt"), "ONE!\nSIX!\n");
}

#[test]
fn the_same_bytes_wake_nobody() {
    let project = finished_pipeline();
    project.bash("touch in/a.txt out/a.upper").succeeds();
    assert_eq!(reruns(&project, "resume"), NOTHING);
    project.write("in/a.txt", "ONE\n");
    assert_eq!(reruns(&project, "resume"), ["upper[a]"]);
    project.edit("w.flow", "tr a-z A-Z", "tr '[:lower:]' '[:upper:]'");
    project.flow("plan w.flow").succeeds().says("`tr a-z A-Z < {{text}} > {{loud}}` is now `tr '[:lower:]'");
    assert_eq!(reruns(&project, "resume"), ["upper[a]", "upper[b]"]);
}

#[test]
fn a_change_that_keeps_size_and_mtime_is_seen() {
    let project = finished_pipeline();
    project.bash("cp -p in/a.txt old; echo ten > in/a.txt; touch -r old in/a.txt").succeeds();
    assert_eq!(reruns(&project, "resume"), ["gather", "mark[a]", "upper[a]"]);
}

#[test]
fn a_source_that_there_was_no_time_to_read_is_known_by_its_sample_and_time() {
    let project = Project::new("step a:\n    input \"big\"\n    bash: echo $FLOW_TASK >> ran");
    project.bash("truncate -s 1T big").succeeds();
    assert_eq!(reruns(&project, "run w.flow"), ["a"]);
    project.bash("chmod a+x big").succeeds();
    assert_eq!(reruns(&project, "resume"), NOTHING);
    project.bash("touch -d '1 hour ago' big").succeeds();
    assert_eq!(reruns(&project, "resume"), ["a"]);
}

#[test]
fn a_large_output_that_was_only_touched_is_known_by_its_content() {
    let project = Project::new(
        r#"
        step a:
            output big = "big"
            bash: echo $FLOW_TASK >> ran; truncate -s 65M {{big}}
        step b:
            bash: echo $FLOW_TASK >> ran; test -s {{a.big}}
        "#,
    );
    assert_eq!(reruns(&project, "run w.flow"), ["a", "b"]);
    project.bash("touch -d '1 hour' big").succeeds();
    assert_eq!(reruns(&project, "resume"), NOTHING);
}

#[test]
fn a_missing_output_is_made_again() {
    let project = finished_pipeline();
    project.remove("out/a.upper");
    assert_eq!(reruns(&project, "resume"), ["upper[a]"]);
}

#[test]
fn names_and_order_are_not_identity() {
    let project = finished_pipeline();
    project.edit("w.flow", "loud", "shouted").edit("w.flow", "step gather", "step collect");
    assert_eq!(reruns(&project, "resume"), NOTHING);
    project.write("in/c.txt", "new\n").edit("w.flow", r#"["a", "b"]"#, r#"["c", "b", "a"]"#);
    assert_eq!(reruns(&project, "resume"), ["collect", "mark[c]", "upper[c]"]);
}

#[test]
fn force_applies_once() {
    let project = finished_pipeline();
    assert_eq!(reruns(&project, "run w.flow --force mark"), ["mark[a]", "mark[b]"]);
    assert_eq!(reruns(&project, "resume"), NOTHING);
}

#[test]
fn a_copied_or_moved_project_is_up_to_date() {
    let project = finished_pipeline();
    project.bash("cp -r . ../copy && cd ../copy && flow resume && mv ../copy ../moved && flow resume").succeeds();
    assert!(!project.exists("../moved/ran"));
    project.bash(r#"cd ../moved && flow run "$PWD/w.flow""#).succeeds().says("nothing ran");
}

#[test]
fn an_input_that_changes_under_a_task_leaves_it_stale() {
    let project = Project::new(
        r#"
        step a:
            input text = "in.txt"
            output copy = "copy"
            bash:
                echo $FLOW_TASK >> ran
                cat {{text}} > {{copy}}
                if [ ! -e meddled/ ]; then mkdir meddled; echo later > {{text}}; fi
        "#,
    );
    project.write("in.txt", "first\n");
    project.flow("run w.flow").succeeds().says("in.txt changed while a ran");
    project.take_ran();
    assert_eq!(reruns(&project, "resume"), ["a"]);
    assert_eq!(project.read("copy"), "later\n");
    assert_eq!(reruns(&project, "resume"), NOTHING);
}

#[test]
fn files_that_a_script_only_names_are_dependencies() {
    let project = Project::new(
        r#"
        step a:
            for s in table("s.csv")
            bash:
                echo $FLOW_TASK >> ran
                bash {{here}}/tool.sh --exclude=drop.txt {{s.path}} "with space.txt" ref/{{s.id}}.fa
        "#,
    );
    project.write("s.csv", "id,path\nx,data/x (1).txt\ny,data/y.txt\n").write("tool.sh", "true");
    let named = ["drop.txt", "with space.txt", "data/x (1).txt", "data/y.txt", "ref/x.fa", "ref/y.fa"];
    named.iter().for_each(|path| _ = project.write(path, "1"));
    assert_eq!(reruns(&project, "run w.flow"), ["a[x]", "a[y]"]);
    for path in ["tool.sh", "drop.txt", "with space.txt"] {
        project.write(path, "true # changed");
        assert_eq!(reruns(&project, "resume"), ["a[x]", "a[y]"], "{path}");
    }
    project.write("data/x (1).txt", "22");
    assert_eq!(reruns(&project, "resume"), ["a[x]"]);
    project.write("ref/y.fa", "22");
    assert_eq!(reruns(&project, "resume"), ["a[y]"]);
    assert_eq!(reruns(&project, "resume"), NOTHING);
}

#[test]
fn a_named_file_that_another_task_rewrites_wakes_its_reader_in_the_same_run() {
    let project = Project::new(
        r#"
        param word = "one"
        step a:
            output "a.txt"
            bash: echo {{word}} > a.txt
        step b:
            after a
            output copy = "b.txt"
            bash: cat a.txt > {{copy}}
        "#,
    );
    project.flow("run w.flow").succeeds();
    project.flow("resume --word two").succeeds();
    assert_eq!(project.read("b.txt"), "two\n");
    project.edit("w.flow", "    after a\n", "").flow("resume --word three").succeeds();
    assert_eq!(project.read("b.txt"), "three\n");
}

#[test]
fn a_task_that_only_names_anothers_output_never_reads_half_of_it() {
    let project = Project::new(
        r#"
        step reader:
            output copy = "copy"
            bash: cat slow.txt > {{copy}}
        step writer:
            output "slow.txt"
            bash: echo half > slow.txt; sleep 0.2; echo whole >> slow.txt;
        "#,
    );
    project.flow("run w.flow -j 2").succeeds();
    assert_eq!(project.read("copy"), "half\nwhole\n");
}

#[test]
fn a_folder_counts_by_the_entries_that_its_task_wrote() {
    let project = Project::new(
        r#"
        param second = "2"
        step cut:
            output parts = dir("parts")
            bash:
                echo $FLOW_TASK >> ran
                test -z "$(ls -A {{parts}})"
                mkdir {{parts}}/deep; echo 1 > {{parts}}/one; echo {{second}} > {{parts}}/deep/two
        step each:
            for part in glob(cut.parts, "**/{one,two}")
            output "out/{{name(part)}}"
            bash: echo $FLOW_TASK >> ran; cp {{part}} out/
        "#,
    );
    assert_eq!(reruns(&project, "run w.flow").len(), 3);
    assert_eq!(reruns(&project, "resume --second 3"), ["cut", "each[parts/deep/two]"]);
    project.remove("parts/one");
    assert_eq!(reruns(&project, "resume"), ["cut"]);
    project.write("parts/mine", "notes");
    assert_eq!(reruns(&project, "resume"), NOTHING);
    project.flow("resume --second 4").refuses().says("parts/mine");
}

#[test]
fn a_source_folder_counts_by_all_that_is_in_it() {
    let project = Project::new("step a:\n    input dir(\"data\")\n    bash: echo $FLOW_TASK >> ran");
    project.write("data/deep/one", "1");
    assert_eq!(reruns(&project, "run w.flow"), ["a"]);
    assert_eq!(reruns(&project, "resume"), NOTHING);
    project.write("data/deep/two", "2");
    assert_eq!(reruns(&project, "resume"), ["a"]);
}

#[test]
fn an_output_that_links_to_an_input_follows_it() {
    let project = Project::new(
        r#"
        step link:
            input real = "real.txt"
            output alias = "out/alias"
            bash: ln -s ../{{real}} {{alias}}
        step copy:
            output copied = "out/copy"
            bash: cat {{link.alias}} > {{copied}}
        "#,
    );
    project.write("real.txt", "one").flow("run w.flow").succeeds();
    project.write("real.txt", "three").flow("resume").succeeds();
    assert_eq!((project.read("out/copy"), project.read("real.txt")), ("three".into(), "three".into()));
}

#[test]
fn planning_and_checking_change_nothing() {
    let project = finished_pipeline();
    project.write("in/a.txt", "changed\n");
    let before = listing(&project);
    for command in ["plan w.flow", "check w.flow", "resume -n --adopt", "run -n w.flow --force upper", "status"] {
        project.flow(command).succeeds();
    }
    assert_eq!(listing(&project), before);
}

#[test]
fn a_named_file_that_is_edited_under_a_task_stays_a_dependency() {
    let project = Project::new("step a:\n    bash: echo $FLOW_TASK >> ran; cat tool; bash meddle");
    project.write("tool", "1").write("meddle", "");
    assert_eq!(reruns(&project, "run w.flow"), ["a"]);
    assert_eq!(reruns(project.write("meddle", "[ -d once ] || { mkdir once; echo 22 > tool; }"), "resume"), ["a"]);
    assert_eq!(reruns(&project, "resume"), ["a"]);
    assert_eq!(reruns(&project, "resume"), NOTHING);
}

#[test]
fn names_in_a_script_start_at_its_workdir() {
    let project =
        Project::new("step a:\n    workdir = \"sim\"\n    bash: echo $FLOW_TASK >> ../ran; cat own $PWD/../common");
    project.write("sim/own", "1").write("common", "1");
    assert_eq!(reruns(&project, "run w.flow"), ["a"]);
    assert_eq!(reruns(project.write("sim/own", "22"), "resume"), ["a"]);
    assert_eq!(reruns(project.write("common", "22"), "resume"), ["a"]);
}

#[test]
fn a_source_folder_includes_the_folders_that_it_links_to() {
    let project = Project::new("step a:\n    input dir(\"data\")\n    bash: echo $FLOW_TASK >> ran");
    project.write("real/x", "1").bash("mkdir data; ln -s ../real data/sample; ln -s ../data real/loop").succeeds();
    assert_eq!(reruns(&project, "run w.flow"), ["a"]);
    assert_eq!(reruns(&project, "resume"), NOTHING);
    assert_eq!(reruns(project.write("real/x", "22"), "resume"), ["a"]);
}
