use crate::common::Project;
use crate::{failed_pipeline, finished_pipeline, live_run, pipeline};

#[test]
fn it_names_the_changed_param_script_line_or_file() {
    let project = finished_pipeline();
    project.flow("why 'align[a]'").succeeds().says("align[a] is up to date");
    project
        .flow("why 'align[a]' --greeting hi")
        .succeeds()
        .says("will run")
        .says("--greeting was hello, and is now hi");
    project.edit("w.flow", "echo attempt", "echo try");
    project.flow("why align:a").succeeds().says("`echo attempt {{attempt}} at {{s}}` is now `echo try");
    project.write("notes.txt", "other notes\n");
    project.flow("why summary").succeeds().says("it waits for index, which will run: notes.txt");
}

#[test]
fn it_says_why_a_task_ran() {
    let project = finished_pipeline();
    project.flow("resume --greeting hi").succeeds();
    project.flow("why summary").succeeds().says("it ran because").says(".bam changed").says("--greeting=hi");
}

#[test]
fn it_says_which_command_and_inputs_made_a_file() {
    let project = finished_pipeline();
    let why = project.flow("why out/total.txt").succeeds().says("out/total.txt is an output of summary");
    why.says("cat out/a.bam out/b.bam out/c.bam > out/total.txt").says("out/b.bam  (from align[b])");
    let json = project.flow("why out/index.txt --json").json();
    assert_eq!([&json["task"], &json["state"], &json["undeclared"][0]["path"]], ["index", "up_to_date", "notes.txt"]);
    project.flow("why notes.txt").succeeds().says("written by no task").says("Used by:\n  index");
    project.write("out/total.txt", "by hand\n").flow("why summary").succeeds().says("out/total.txt  (edited since)");
}

#[test]
fn a_changed_script_is_not_passed_off_as_the_one_that_made_a_file() {
    let project = finished_pipeline();
    project.edit("w.flow", "cat {{align.bam}}", "sort {{align.bam}}");
    assert_eq!(
        project.flow("why out/total.txt --json").json()["script"].as_str().map(str::trim),
        Some("cat {{align.bam}} > {{total}}")
    );
    project.remove("w.flow").flow("why out/total.txt").succeeds().says("from the record").says("cat {{align.bam}}");
}

#[test]
fn it_leads_from_a_waiting_task_to_the_failure() {
    let project = failed_pipeline();
    project.flow("why summary").succeeds().says("it waits for align[b], which failed: exit status 3");
    project.flow("why align").succeeds().says("align[a], like 1 other, is up to date").says("align[b] failed");
    project.flow("why sumary").refuses().says("did you mean `summary`?");
}

#[test]
fn it_answers_before_and_during_a_run() {
    pipeline().flow("why w.flow index").succeeds().says("index will run: it has not run yet");
    let (project, run) = live_run();
    project.flow("why slow").succeeds().says("slow is running");
    project.flow("why next").succeeds().says("it waits for slow, which is running");
    project.write("go", "");
    run.wait().succeeds();
}

#[test]
fn params_may_be_named_like_its_options_and_steps_may_be_unknown_yet() {
    let project = Project::new(
        r#"
        param all = 1
        step find:
            output ids = "ids.txt"
            bash: seq {{all}} > {{ids}}
        step each:
            for id in lines(find.ids)
            bash: echo {{id}}
        "#,
    );
    project.flow("plan w.flow").succeeds().says("known after find").says("and more once they are known");
    project.flow("why w.flow each").succeeds().says("known after find");
    project.flow("run w.flow --all 2").succeeds();
    project.flow("why 'each[2]' --all").succeeds().says("each[2] is up to date");
}

#[test]
fn a_task_that_went_on_with_ok_is_not_said_to_wait() {
    let project = Project::new(
        r#"
        step fit:
            for n in [1, 2]
            output o = "fit/{{n}}"
            bash: test {{n}} = 1; echo 1 > {{o}}
        step best:
            let b = min(ok(fit), float(text(.o)))
            output o = "best"
            bash: echo {{b.n}} > {{o}}
        step all:
            output o = "all"
            bash: cat {{ok(fit).o}} > {{o}}
        "#,
    );
    project.flow("run w.flow").fails();
    for step in ["best", "all"] {
        let told = project.flow(&format!("why {step}")).succeeds().says(&format!("{step} succeeded"));
        told.says("it went on without fit[2], which failed").never_says("wait");
    }
}
