//! What the views show of the files and software that tasks were seen to use.

use serde_json::json;
use snapbox::str;

use crate::common::Project;
use crate::snapshot::Shows;

const WITH_TOOL: &str = r#"
    param samples = ["a", "b"]
    param depth = 20

    step total:
        output sum = "sum.txt"
        bash: cat {{call.out}} > {{sum}}

    step call:
        for s in samples
        output out = "out/{{s}}.txt"
        bash: PATH=env/bin:$PATH phaser {{depth}} > {{out}}
"#;

const WITH_SIDE_FILES: &str = r#"
    step genome:
        output fa = "ref/g.fa"
        bash: echo ACGT > {{fa}}

    step counts:
        output table = "counts/a.txt"
        bash: echo 1 > {{table}}

    step use:
        input fa = genome.fa
        output out = "out.txt"
        bash:
            cat counts/*.txt > {{out}}
            echo $FLAVOUR >> {{out}}
            bash helper.sh {{fa}}
"#;

/// As conda would.
fn install(project: &Project, version: &str) {
    project.bash("rm -rf env").succeeds();
    project.write(format!("env/conda-meta/phaser-{version}-0.json"), r#"{"files": ["bin/phaser"]}"#);
    project.write("env/bin/phaser", format!("#!/bin/bash\necho {version}\n"));
    project.bash("chmod +x env/bin/phaser").succeeds();
}

fn with_tool() -> Project {
    let project = Project::new(WITH_TOOL);
    install(&project, "1.0");
    project.flow("run w.flow").succeeds();
    project
}

fn with_side_files() -> Project {
    let project = Project::new(WITH_SIDE_FILES).with_variable("FLAVOUR", "private");
    let helper = "cat $1 settings.txt > $1.fai; cat absent.txt || true; echo x > $1.stats; echo x > notes.log\n";
    project.write("helper.sh", helper).write("settings.txt", "s\n");
    project.flow("run w.flow").succeeds();
    project
}

#[test]
fn why_shows_what_was_declared_and_what_was_seen() {
    let project = with_side_files();
    project.flow("why use").succeeds().shows(str![[r#"
use is up to date

Last attempt, in run 1:
  succeeded, at [DATE], in [TIME] and [MEMORY], on [HOST]
  it ran because it had not run yet
  flow run w.flow

Inputs:
  ref/g.fa  (from genome)

Also depends on, since its script names them:
  helper.sh

Also depends on, since it was seen to read them:
  counts/a.txt  (from counts)
  settings.txt

Wildcards:
  counts/*.txt  (matched 1)

Variables:
  FLAVOUR

Outputs:
  out.txt

Side files that it wrote:
  notes.log
  ref/g.fa.fai
  ref/g.fa.stats

Software:
  [PROGRAMS]

Script:
  cat counts/*.txt > out.txt
  echo $FLAVOUR >> out.txt
  bash helper.sh ref/g.fa

"#]]);
    project
        .flow("why use --all")
        .succeeds()
        .says("Looked for, and not found:")
        .says("\n  absent.txt")
        .never_says("private");
    let seen = &project.flow("why use --json").json()["seen"];
    assert!(seen["missing"].as_array().unwrap().contains(&json!("absent.txt")));
    assert_eq!(seen["variables"], json!(["FLAVOUR"]));
    project.flow("why settings.txt").succeeds().shows(str![[r#"
settings.txt is written by no task

Used by:
  use

"#]]);
    project.flow("why ref/g.fa.fai").succeeds().shows(str![[r#"
ref/g.fa.fai is a side file of the step use
  use wrote it without declaring it
  it belongs to ref/g.fa

"#]]);
    project.write("notes.log", "mine\n").flow("why notes.log").succeeds().says("step use, and was edited since");
}

#[test]
fn why_says_what_was_not_watched() {
    let project = Project::new(
        r#"
        step blind:
            watch = false
            bash: echo
        step bare:
            bash: env -i /bin/cat w.flow | wc
        "#,
    );
    project.flow("run w.flow").succeeds();
    project.flow("why blind").succeeds().says("Not watched: it ran with `watch = false`").never_says("Software");
    project.flow("why bare").succeeds().says("what these programs read is not known:\n  cat\n");
}

#[test]
fn changed_software_is_shown_and_reruns_nothing() {
    let project = with_tool();
    project.bash("touch env/bin/phaser; flow plan w.flow").succeeds().never_says("changed");
    install(&project, "1.1");
    project.flow("plan w.flow").succeeds().shows(str![[r#"
step   tasks  to run  why
call       2       0
total      1       0

phaser has changed since results of call were made; nothing reruns for that, but `--force call` would.

Nothing to run: 3 of 3 tasks up to date.

"#]]);
    let why = project.flow("why call:a").succeeds();
    why.says("phaser has changed since it ran; nothing reruns for that, but `--force call` would");
    assert_eq!(project.flow("plan w.flow --json").json()["steps"][0]["changed_software"][0]["version"], "1.0");
    project.remove("env/bin/phaser").flow("plan w.flow").succeeds().never_says("changed");
    project.flow("why call:a").succeeds().never_says("changed");
}

#[test]
fn a_changed_program_of_the_project_is_only_a_reason_to_run() {
    let project = Project::new("step a:\n    bash: mine\n");
    project.write("bin/mine", "#!/bin/bash\necho 1\n").bash("chmod +x bin/mine; flow run w.flow").succeeds();
    project.write("bin/mine", "#!/bin/bash\necho 2\n");
    for command in ["why a", "plan w.flow"] {
        project.flow(command).succeeds().says("bin/mine").never_says("nothing reruns");
    }
}

#[test]
fn mixed_versions_are_counted_in_the_plan_and_the_methods() {
    let project = with_tool();
    install(&project, "1.1");
    project.flow("resume --samples a b c").succeeds();
    project.flow("resume -n").succeeds().says("different versions of phaser: 1.0 (2 tasks) and 1.1 (1 task).");
    let versions = &project.flow("resume -n --json").json()["steps"][0]["mixed_software"][0]["versions"];
    assert_eq!(versions[1], json!({"version": "1.1", "digest": null, "tasks": 1}));
    let machines = [(r"(?m)^\| (bash|cat) .*\n", "| $1 [AS INSTALLED]\n"), (r"with flow \S+", "with flow [VERSION].")];
    project.flow("report --format md -o -").succeeds().shows_after(&machines, str![[r#"
<!-- `flow report` wrote this file, and may replace it unless you remove this line. -->

# Methods

The workflow was run with flow [VERSION]. Commands are shown as they were written, with `{{...}}` where each task's files and values were filled in.

## call

The step call (3 tasks) was run with phaser in versions 1.0 (2 tasks) and 1.1 (1 task).

```bash
PATH=env/bin:$PATH phaser {{depth}} > {{out}}
```

| Parameter | Value |
| --- | --- |
| depth | 20 |
| samples | a, b, c |

| Software | Version | Known from | Digest (XXH3-128) | Tasks |
| --- | --- | --- | --- | --- |
| phaser | 1.0 | conda package phaser | b3f7bd320b0cd0c3d8ad378343796b01 | 2 |
| phaser | 1.1 | conda package phaser | 102ded78ca807830c23bd8c8b7c82f8f | 1 |
| bash [AS INSTALLED]

## total

The step total (1 task) was run with standard shell tools.

```bash
cat {{call.out}} > {{sum}}
```

| Software | Version | Known from | Digest (XXH3-128) | Tasks |
| --- | --- | --- | --- | --- |
| cat [AS INSTALLED]

"#]]);
}

#[test]
fn the_methods_say_how_results_were_made_and_not_what_would_run_now() {
    let project = with_tool();
    project.edit("w.flow", "phaser {{depth}}", "phaser -x {{depth}}").edit("w.flow", "= 20", "= 30");
    let methods = || project.flow("report --format md -o -").succeeds().says("phaser {{depth}}").says("| depth | 20 |");
    methods().says("The results of 2 tasks may be out of date.").never_says("-x");
    project.flow("resume --keep call").succeeds();
    methods().says("The results of 2 tasks were kept");
    project.remove("w.flow");
    methods().says("Parameter of the run");
}

#[test]
fn users_text_stays_text_in_the_methods() {
    let project = Project::new("param note = \"\"\nstep say:\n    bash: echo {{note}} '````'\n");
    project.flow("run w.flow --note '<b>|*a*_'").succeeds();
    let methods = project.flow("report --format md -o -").succeeds();
    methods.says("`````bash\necho {{note}} '````'\n`````\n").says(r"| note | \<b\>\|\*a\*\_ |");
}

#[test]
fn the_methods_replace_only_their_own_file() {
    let project = with_tool();
    project.write("README.md", "# Mine\n").flow("report -o README.md").refuses().says("was not written by flow");
    assert_eq!(project.read("README.md"), "# Mine\n");
    project.flow("report -o methods.md").succeeds();
    project.flow("report -o methods.md").succeeds();
}

#[test]
fn clean_takes_an_outputs_unedited_side_files_with_it() {
    let project = with_side_files();
    project.write("ref/g.fa.stats", "mine\n").flow("clean genome --yes").succeeds().shows(str![[r#"
To remove (outputs of genome):
  ref/g.fa  5B
To remove (side files of those outputs):
  ref/g.fa.fai  7B
Kept (edited since):
  ref/g.fa.stats
Removed 2 paths, 12B.

"#]]);
    assert!(!project.exists("ref/g.fa.fai") && project.exists("ref/g.fa.stats") && project.exists("notes.log"));
}

#[test]
fn an_attempt_that_looked_too_early_is_no_failure() {
    let project = Project::new(
        r#"
        step late:
            output text = "late.txt"
            bash: until [ -e looked ]; do sleep 0.05; done; echo late > {{text}}
        step early:
            output text = "early.txt"
            bash: bash look.sh > {{text}}
        "#,
    );
    project.write("look.sh", "echo looking >&2; trap 'touch looked' EXIT; cat late.txt\n");
    project.flow("run w.flow -j 2").succeeds().says("2 tasks ran").never_says("failed");
    project.flow("logs early --all").succeeds().says("attempt 1 (run 1): discarded, since it looked at late.txt");
    assert_eq!(project.flow("status --json").json()["failed"], 0);
    project.flow("report --format csv -o -").succeeds().says(r#""early","early","discarded""#).never_says("failed");
}

#[test]
fn a_service_that_must_start_is_planned_to_run() {
    let project = Project::new(
        r#"
        step server:
            service = true
            output address = "address.txt"
            bash: echo here > {{address}}; sleep 600
        step client:
            output out = "out.txt"
            bash: cp {{server.address}} {{out}}
        "#,
    );
    project.flow("plan w.flow").succeeds().shows(str![[r#"
step    tasks  to run  why
server      1       1  it is a service, and a task that uses it must run
client      1       1  it has not run yet

server  service = true (step)

2 of 2 tasks would run.

"#]]);
    project.flow("run w.flow -j 2").succeeds();
    project.flow("plan w.flow").succeeds().says("Nothing to run: 2 of 2 tasks");
    project.flow("report --format md -o -").succeeds().says("## server");
}
