//! Tasks that use other tasks' outputs without declaring them, and the side files that they leave beside those.

use crate::common::Project;
use crate::{NOTHING, reruns};

/// `out/ID.txt` for each line of `ids`, and a step `reader` with these lines.
fn with_reader(lines: &str) -> Project {
    let project = Project::new(&format!(
        r#"
        param text = "old"
        step make:
            for id in lines("ids")
            output made = "out/{{{{id}}}}.txt"
            bash: echo {{{{text}}}} > {{{{made}}}}
        step reader:
            output result = "result"
            {}
        "#,
        lines.replace('\n', "\n            ")
    ));
    project.write("ids", "a\nb\n");
    project
}

#[test]
fn a_dropped_output_is_no_obstacle_once_the_script_stops_reading_it() {
    let project = with_reader(r#"bash: d=out; for id in {{lines("ids")}}; do cat $d/$id.txt; done > {{result}}"#);
    project.flow("run w.flow").succeeds();
    project.write("ids", "a\n").flow("run w.flow").succeeds();
    assert_eq!(project.read("result"), "old\n");
}

#[test]
fn a_changed_script_whose_wildcard_matches_a_dropped_output_does_not_start() {
    let project = with_reader("bash: echo reader >> ran; cat out/*.txt > {{result}}");
    assert_eq!(reruns(&project, "run w.flow"), ["reader"]);
    project.write("ids", "a\n").edit("w.flow", "cat out", "sort out");
    project.flow("run w.flow").says("out/b.txt is left from make[b]").says("flow clean --unused");
    assert_eq!(project.take_ran(), NOTHING);
}

#[test]
fn a_wildcard_loses_its_matches_when_the_folder_is_cleaned_away() {
    let project = with_reader("bash: shopt -s nullglob; cat /dev/null out/*.txt > {{result}}");
    project.flow("run w.flow").succeeds();
    project.write("ids", "").flow("clean --unused w.flow --yes").succeeds();
    assert!(!project.exists("out"));
    project.flow("run w.flow").succeeds();
    assert_eq!(project.read("result"), "");
}

#[test]
fn an_index_of_an_output_that_was_read_too_early_goes_with_the_attempt() {
    let project = Project::new(
        r#"
        step make:
            output made = "a.txt"
            bash:
                echo half > {{made}}
                d=sign; until [ -s ${d}al/indexed ]; do sleep 0.05; done
                echo whole > {{made}}
                echo > ${d}al/written
        step reader:
            output result = "result"
            bash:
                f=a; until [ -s $f.txt ]; do sleep 0.05; done
                [ -e $f.txt.idx ] || cat $f.txt > $f.txt.idx
                d=sign; echo > ${d}al/indexed
                until [ -s ${d}al/written ]; do sleep 0.05; done
                cat $f.txt.idx > {{result}}
        "#,
    );
    project.write("signal/indexed", "").write("signal/written", "");
    project.flow("run w.flow -j 2").succeeds().says("before that was ready");
    assert_eq!(project.read("result"), "whole\n");
}

#[test]
fn an_index_of_a_services_output_goes_when_that_starts_again() {
    let project = Project::new(
        r#"
        param port = 1
        step server:
            output address = "address.txt"
            service = true
            bash: echo {{port}} > new; mv new {{address}}; exec sleep 600
        step client:
            input address = server.address
            output result = "result"
            bash: [ -e {{address}}.idx ] || cp {{address}} {{address}}.idx; cat {{address}}.idx > {{result}}
        "#,
    );
    project.flow("run w.flow").succeeds();
    project.flow("run w.flow --port 2").succeeds();
    assert_eq!(project.read("result"), "2\n");
}

#[test]
fn an_index_of_an_edited_output_goes_when_that_is_made_as_before() {
    let project = with_reader("bash: f=out/a.txt; [ -e $f.idx ] || cp $f $f.idx; cat $f.idx > {{result}}");
    project.flow("run w.flow").succeeds();
    project.write("out/a.txt", "edited\n").flow("run w.flow").succeeds();
    assert_eq!(project.read("result"), "edited\n");
    project.remove("out/a.txt").flow("run w.flow").succeeds();
    assert_eq!(project.read("result"), "old\n");
}

#[test]
fn a_new_index_of_an_output_is_no_new_match() {
    let project = with_reader("bash: cat out/* > {{result}}");
    project.flow("run w.flow").succeeds();
    project.write("out/a.txt.idx", "").flow("run w.flow").succeeds().says("nothing ran");
}

/// A temporary folder with a file and a subfolder, which flow removes once `reader` has run this script.
fn with_temporary_folder(script: &str) -> Project {
    Project::new(&format!(
        r#"
        step make:
            output folder = temp(dir("parts"))
            bash: echo make >> ran; mkdir parts/empty; echo a > parts/a
        step reader:
            input part = make.folder + "/a"
            output result = "result"
            bash: {script}
        "#
    ))
}

#[test]
fn a_file_in_a_removed_temporary_folder_is_no_match_for_subfolders() {
    let project = with_temporary_folder("echo parts/*/ > {{result}}");
    assert_eq!(reruns(&project, "run w.flow"), ["make"]);
    assert!(!project.exists("parts"));
    assert_eq!(reruns(&project, "run w.flow"), NOTHING);
}

#[test]
fn an_index_that_went_with_a_temporary_folder_has_not_changed() {
    let project = with_temporary_folder(
        "[ -e {{part}}.idx ] || { cp {{part}} {{part}}.idx; exit 1; }; cat {{part}}.idx > {{result}}",
    );
    project.flow("run w.flow").fails();
    assert_eq!(reruns(&project, "run w.flow"), ["make"]);
    assert!(!project.exists("parts"));
    assert_eq!(reruns(&project, "run w.flow"), NOTHING);
}

#[test]
fn an_index_goes_with_its_file_whichever_link_it_was_made_through() {
    for (link, path) in [("ln -s out view", "view/a.txt"), ("ln -s out/a.txt picked.txt", "picked.txt")] {
        let script = "bash: [ -e {{given}}.idx ] || cp {{given}} {{given}}.idx; cat {{given}}.idx > {{result}}";
        let project = with_reader(&format!("input given = \"{path}\"\n{script}"));
        project.bash(link).succeeds();
        project.flow("run w.flow").succeeds();
        project.flow("run w.flow --text new").succeeds();
        assert_eq!(project.read("result"), "new\n", "{path}");
    }
}

#[test]
fn a_source_may_be_archived_that_was_read_through_another_tasks_link() {
    let project = Project::new(
        r#"
        step link:
            input raw = "raw.txt"
            output linked = "linked.txt"
            bash: ln -s {{raw}} {{linked}}
        step reader:
            output result = "result"
            bash: name=linked; cat $name.txt > {{result}}
        "#,
    );
    project.write("raw.txt", "data\n").flow("run w.flow").succeeds();
    project.remove("raw.txt").flow("run w.flow").succeeds().says("nothing ran");
}

#[test]
fn a_listing_counts_where_the_results_are_a_link_to_scratch_space() {
    let project = with_reader("input all = make.made\nbash: d=out; (cd $d; cat *.txt) > {{result}}");
    let scratch = tempfile::tempdir_in("/var/tmp").unwrap();
    std::os::unix::fs::symlink(scratch.path(), project.path("out")).unwrap();
    project.flow("run w.flow").succeeds();
    project.write("out/c.txt", "more\n").flow("run w.flow").succeeds();
    assert_eq!(project.read("result"), "old\nold\nmore\n");
}

#[test]
fn a_task_that_only_measures_a_folder_does_not_wait_for_the_gather_below_it() {
    let project = Project::new(
        r#"
        step a:
            for i in range(3)
            output o = "res/{{i}}.txt"
            bash: du -s . > {{o}}
        step b:
            output o = "res/count"
            bash: sleep 0.2; d=res; ls $d | grep -c txt > {{o}}
        "#,
    );
    project.flow("run w.flow -j 4").succeeds();
    assert_eq!(project.read("res/count"), "3\n");
}

#[test]
fn a_walk_does_not_meet_the_old_output_of_a_later_step() {
    let project = Project::new(
        r#"
        step all:
            output o = "all"
            bash: d=res; cat $d/* > {{o}}
        step last:
            output o = "res/last"
            bash: wc -c < {{all.o}} > {{o}}
        "#,
    );
    for text in ["1", "22"] {
        project.write("res/a", text).flow("run w.flow").succeeds();
        assert_eq!([project.read("all"), project.read("res/last")], [text.to_owned(), format!("{}\n", text.len())]);
        project.flow("run w.flow").succeeds().says("nothing ran");
    }
}
