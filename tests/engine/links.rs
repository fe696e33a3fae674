//! A file is known by what it is, whichever links lead to it.

use snapbox::{assert_data_eq, str};

use crate::common::Project;
use crate::{NOTHING, concurrently, finished_pipeline, reruns};

fn after(workflow: &str, set_up: &str) -> Project {
    let project = Project::new(workflow);
    project.bash(set_up).succeeds();
    project
}

/// `b` reads what `a` writes to `real/mid`, and spells that as `{input}`.
fn reader_of(input: &str) -> String {
    format!(
        r#"
        param v = "x"
        step b:
            input i = {input}
            output o = "end"
            bash: echo $FLOW_TASK >> ran; cat $(find -L {{{{i}}}} -type f | head -n 1) > {{{{o}}}}
        step a:
            output o = "real/mid"
            bash: echo $FLOW_TASK >> ran; sleep 0.1; echo {{{{v}}}} > {{{{o}}}}
        "#
    )
}

#[test]
fn an_input_depends_on_its_writer_through_any_link() {
    let cases = [
        (r#""alias/mid""#, "ln -s real alias"),
        (r#""alias/mid""#, "mkdir ../scratch; ln -s ../scratch real; ln -s $PWD/../scratch alias"),
        (r#""../scratch/mid""#, "mkdir ../scratch; ln -s ../scratch real"),
        (r#""latest""#, "ln -s real/mid first; ln -s first latest"),
        (r#"["latest" for n in range(40)]"#, "ln -s real/mid latest"),
        (r#"dir("alias")"#, "mkdir real; ln -s real alias"),
        (r#""alias""#, "mkdir real; ln -s real alias"),
        (r#"glob("alias/m*")"#, "mkdir real; ln -s real alias"),
    ];
    concurrently(cases, |(input, set_up)| {
        let project = after(&reader_of(input), set_up);
        assert_eq!(reruns(&project, "run w.flow b"), ["a", "b"], "{input}");
        assert_eq!(reruns(&project, "resume --v y"), ["a", "b"], "{input}");
        assert_eq!(project.read("end"), "y\n", "{input}");
        assert_eq!(reruns(&project, "resume"), NOTHING, "{input}");
    });
}

#[test]
fn a_folder_of_links_waits_for_the_outputs_that_they_lead_to() {
    let project = after(&reader_of(r#"dir("farm")"#), "mkdir farm; ln -s ../real/mid farm/one");
    project.flow("run w.flow -j 2").succeeds();
    project.flow("resume --v y").succeeds();
    assert_eq!(project.read("end"), "y\n");
}

#[test]
fn a_writer_that_is_known_only_at_run_time_is_found_through_a_link() {
    let project = after(
        r#"
        step last:
            input i = "alias/x.txt"
            output o = "end"
            bash: cp {{i}} {{o}}
        step ids:
            output list = "ids"
            bash: echo x > {{list}}
        step each:
            for id in lines(ids.list)
            output o = "real/{{id}}.txt"
            bash: echo {{id}} > {{o}}
        "#,
        "mkdir real; ln -s real alias",
    );
    project.flow("run w.flow").succeeds();
    assert_eq!(project.read("end"), "x\n");
}

#[test]
fn one_linked_folder_among_many_is_found() {
    let project = after(
        r#"
        step a:
            for n in range(40)
            output o = "out/{{n}}/x"
            bash: echo {{n}} > {{o}}
        step b:
            input i = "elsewhere/x"
            bash: grep 37 {{i}}
        "#,
        "mkdir -p out/{0..36} elsewhere; ln -s ../elsewhere out/37",
    );
    project.flow("run w.flow b").succeeds().says("2 tasks ran");
}

#[test]
fn outputs_clash_through_links() {
    let clash = |first: &str, second: &str| {
        let workflow =
            format!("step a:\n    output {first}\n    bash: true\nstep b:\n    output {second}\n    bash: true");
        after(&workflow, "mkdir real; ln -s real alias").flow("run w.flow").refuses()
    };
    clash(r#""real/x""#, r#""alias/x""#)
        .says("a writes real/x and b writes alias/x, which a symlink makes the same file");
    clash(r#"dir("real/d")"#, r#""alias/d/x""#).says("one inside the other");
    clash(r#""alias/d/x""#, r#"dir("real/d")"#).says("one inside the other");
}

#[test]
fn an_output_that_is_really_an_input_is_refused_even_with_overwrite() {
    let cases = [
        ("input i = \"real/x\"\n    output o = \"results/x\"", "both an input and an output"),
        ("input i = \"shortcut\"\n    output o = \"real/x\"", "both an input and an output"),
        ("input i = dir(\"results\")\n    output o = \"real/x\"", "both an input and an output"),
        ("for i in glob(\"real/*\")\n    output o = \"results/{{name(i)}}\"", "would be taken for an input"),
        ("for i in lines(\"real/x\")\n    output o = \"results/x\"", "the workflow itself is read from"),
    ];
    for (statements, words) in cases {
        let workflow = format!("step a:\n    {statements}\n    bash: sort {{{{i}}}} > {{{{o}}}}");
        let project = after(&workflow, "mkdir real; ln -s real results; ln -s real/x shortcut; echo precious > real/x");
        project.flow("run w.flow --overwrite").refuses().says(words).never_says("--overwrite");
        assert_eq!(project.read("real/x"), "precious\n");
    }
}

#[test]
fn overwrite_is_not_suggested_for_a_file_that_serves_as_an_input() {
    let named = "step a:\n    output o = \"results/x\"\n    bash: sort real/x > {{o}}";
    let project = after(named, "mkdir real; ln -s real results; echo precious > real/x");
    assert_data_eq!(
        project.flow("run w.flow").refuses().stderr,
        str![[r#"
error: a would replace real/x, which flow did not write, and which seems to be an input
 |
 = help: give the output a different path, or move that file away


"#]]
    );
    project.write("v.flow", "step use:\n    input \"data\"\n    bash: true").write("data", "precious");
    project.flow("run v.flow").succeeds();
    project.write("w.flow", "step a:\n    output \"data\"\n    bash: true");
    project.flow("run w.flow").refuses().says("seems to be an input").never_says("--overwrite");
}

#[test]
fn results_may_be_moved_and_linked_back() {
    let project = finished_pipeline();
    project.bash("cp -r out ../scratch; rm -r out; ln -s ../scratch out").succeeds();
    assert_eq!(reruns(&project, "resume"), NOTHING);
    assert_eq!(reruns(&project, "resume --suffix ?"), ["gather", "mark[a]", "mark[b]"]);
    project.flow("why ../scratch/all.txt").succeeds().says("is an output of gather");
    project.flow("clean mark ../scratch/all.txt --yes").succeeds();
    assert_eq!(project.bash("ls out/").stdout, "a.upper\nb.upper\n");
}

#[test]
fn an_output_that_was_moved_and_linked_back_is_up_to_date_and_its_copy_is_never_touched() {
    for (output, file) in [(r#"dir("made")"#, "made/f"), (r#""made""#, "made")] {
        let project = Project::new(&format!(
            "param v = 1\nstep a:\n    output o = {output}\n    bash: echo $FLOW_TASK >> ran; echo {{{{v}}}} > {file}\n\
             step b:\n    bash: echo $FLOW_TASK >> ran; ls {{{{a.o}}}}"
        ));
        assert_eq!(reruns(&project, "run w.flow"), ["a", "b"]);
        project.bash("mkdir archive; mv made archive; ln -s archive/made made").succeeds();
        assert_eq!(reruns(&project, "resume"), NOTHING);
        project.flow("clean a --yes").succeeds().says("moved, and linked back");
        project.write(file, "edited").flow("resume --v 2").refuses().says("was edited");
        assert_eq!(reruns(project.write(file, "1\n"), "resume --v 2"), ["a", "b"]);
        assert_eq!([project.read(file), project.read(format!("archive/{file}"))], ["2\n", "1\n"]);
    }
}

#[test]
fn an_edit_is_safe_though_the_file_has_a_second_name() {
    let project = finished_pipeline();
    project.bash("echo mine >> out/all.txt; cp -al out snapshot").succeeds();
    project.flow("resume --suffix ?").refuses().says("out/all.txt, which was edited");
}

#[test]
fn a_hard_link_that_a_task_made_follows_its_source() {
    let project = Project::new("step a:\n    input i = \"raw\"\n    output o = \"o\"\n    bash: ln {{i}} {{o}}");
    project.write("raw", "one").flow("run w.flow").succeeds();
    project.write("raw", "three").flow("resume").succeeds().never_says("edited");
    assert_eq!(project.read("o"), "three");
}

#[test]
fn what_an_output_links_to_counts_if_that_is_a_folder() {
    for (output, link) in [(r#""ref""#, "ref"), (r#"dir("staged")"#, "staged/ref")] {
        let project = Project::new(&format!(
            "step a:\n    output o = {output}\n    bash: ln -sr data {link}\n\
             step b:\n    output o = \"end\"\n    bash: echo $FLOW_TASK >> ran; find -L {{{{a.o}}}} -type f | xargs cat > {{{{o}}}}"
        ));
        assert_eq!(reruns(project.write("data/x", "one"), "run w.flow"), ["b"]);
        assert_eq!(reruns(&project, "resume"), NOTHING);
        assert_eq!(reruns(project.write("data/x", "three"), "resume"), ["b"]);
        assert_eq!(project.read("end"), "three");
    }
}

#[test]
fn a_broken_link_in_a_folder_output_is_a_failure() {
    let project =
        Project::new("step a:\n    output d = dir(\"out\")\n    bash: touch {{tmp}}/x; ln -s {{tmp}}/x {{d}}/x");
    project.flow("run w.flow").fails().says("out/x is a broken symlink");
}

#[test]
fn an_output_whose_link_has_broken_is_made_again() {
    let project = Project::new("step a:\n    output o = \"o\"\n    bash: ln -s $PWD/data {{o}}");
    project.write("data", "x").flow("run w.flow").succeeds();
    project
        .bash("mv ../project ../moved; mkdir ../project; cd ../moved; flow resume; cat o")
        .succeeds()
        .says("1 task ran");
}

#[test]
fn a_temporary_file_stays_for_as_long_as_an_output_links_to_it() {
    for (link, stays) in [(r#""link""#, true), (r#"temp("link")"#, false)] {
        let project = Project::new(&format!(
            r#"
            step a:
                output o = temp("work/a")
                bash: echo data > {{{{o}}}}
            step b:
                output o = {link}
                bash: ln -sr {{{{a.o}}}} {{{{o}}}}
            step c:
                output o = "c"
                bash: test -d go; cat {{{{b.o}}}} > {{{{o}}}}
            "#
        ));
        project.flow("run w.flow").fails();
        project.write("go/now", "").flow("resume").succeeds().says("1 task ran");
        assert_eq!((project.read("c").as_str(), project.exists("work/a")), ("data\n", stays));
        project.flow("resume").succeeds().says("nothing ran");
        project.flow("resume --force c").succeeds();
    }
}

#[test]
fn a_temporary_file_waits_for_a_task_that_reads_it_through_a_link() {
    let workflow = reader_of(r#""alias/mid""#).replace(r#""real/mid""#, r#"temp("real/mid")"#);
    let project = after(&workflow, "mkdir real; ln -s real alias");
    assert_eq!(reruns(&project, "run w.flow"), ["a", "b"]);
    assert!(!project.exists("real/mid"));
    assert_eq!(reruns(&project, "resume"), NOTHING);
    assert_eq!(reruns(&project, "resume --force b"), ["a", "b"]);
}

#[test]
fn any_depth_follows_links_and_finds_each_file_once() {
    let project = after(
        "step a:\n    output o = \"o\"\n    bash: echo {{glob(\"fq/**/*.fq\")}} > {{o}}",
        "mkdir -p store/run2/deep fq/run1; touch outside.fq fq/run1/a.fq store/run2/deep/b.fq
        ln -s ../store/run2 fq/run2; ln -s run1 fq/latest; ln -s ../store/run2/deep fq/shortcut
        ln -s .. fq/up; ln -s ../../fq store/run2/back; ln -s self fq/self",
    );
    project.flow("run w.flow").succeeds();
    assert_eq!(project.read("o"), "fq/run1/a.fq fq/run2/deep/b.fq\n");
}

#[test]
fn a_circle_of_links_is_an_error_and_no_hang() {
    let project = after("step a:\n    input [\"one/x\", \"two\"]\n    bash: true", "ln -s two one; ln -s one two");
    project.flow("run w.flow").refuses().says("one/x does not exist");
}

#[test]
fn cleaning_spares_a_former_output_that_is_read_through_a_link() {
    let project = finished_pipeline();
    project.bash("ln -s out alias; ln -s out/b.upper latest").succeeds();
    project
        .write("w.flow", "step a:\n    input [\"alias/a.upper\", \"latest\"]\n    bash: true")
        .flow("resume")
        .succeeds();
    project.flow("clean --unused --yes").succeeds();
    assert_eq!(project.bash("ls out").stdout, "a.upper\nb.upper\n");
}

#[test]
fn originals_that_took_the_place_of_their_copies_are_not_flows_to_remove() {
    let project =
        Project::new("step s:\n    input i = \"raw/a\"\n    output o = \"st/a\"\n    bash: sleep 0.02; cp {{i}} {{o}}");
    project.write("raw/a", "reads").flow("run w.flow").succeeds();
    project.bash("rm -r st; ln -s raw st").succeeds();
    project
        .write("w.flow", "step u:\n    input i = glob(\"raw/*\")\n    output o = \"u\"\n    bash: cat {{i}} > {{o}}");
    project.flow("run w.flow").succeeds();
    project.flow("clean --all --yes").succeeds();
    assert_eq!(project.read("raw/a"), "reads");
}

#[test]
fn a_link_that_no_longer_leads_to_its_input_is_made_again() {
    let project = Project::new(
        r#"
        step stage:
            output o = "staged"
            bash: ln -s $(realpath {{file("current/r")}}) {{o}}
        step use:
            output o = "used"
            bash: cat {{stage.o}} > {{o}}
        "#,
    );
    project.write("v1/r", "same").write("v2/r", "same").bash("ln -s v1 current").succeeds();
    project.flow("run w.flow").succeeds();
    project.write("v1/r", "edited").bash("ln -sfn v2 current").succeeds();
    project.flow("run w.flow").succeeds();
    assert_eq!([project.read("staged"), project.read("used")], ["same", "same"]);
}

#[test]
fn an_output_that_was_merged_with_an_equal_one_does_not_change_with_it() {
    let project = Project::new(
        "step s:\n    for x in [\"a\", \"b\"]\n    input i = \"{{x}}.in\"\n    output o = x\n    bash: cat {{i}} > {{o}}",
    );
    project.write("a.in", "0").write("b.in", "0").flow("run w.flow").succeeds();
    project.bash("ln -sf a b").succeeds();
    project.flow("run w.flow").succeeds().says("nothing ran");
    project.write("a.in", "1").flow("run w.flow").fails().says("would replace b");
    project.flow("run w.flow --overwrite").succeeds();
    assert_eq!([project.read("a"), project.read("b")], ["1", "0"]);
}

#[test]
fn an_edit_of_a_hard_link_is_still_an_edit_in_a_snapshot() {
    let project = Project::new("step a:\n    output o = \"out/a\"\n    bash: ln {{file(\"in\")}} {{o}}");
    project.write("in", "data").flow("run w.flow").succeeds();
    project.bash("sed -i s/data/edited/ out/a; cp -al out snapshot").succeeds();
    project.write("in", "new").flow("run w.flow").refuses().says("was edited");
}
