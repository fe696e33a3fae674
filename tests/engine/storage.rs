//! The state under `.flow/`: its growth, and disks that fail it.

use snapbox::{assert_data_eq, str};

use crate::common::{Project, Ran};
use crate::{NOTHING, finished_pipeline, fresh_pipeline, listing, reruns};

fn files_of_state(project: &Project) -> usize {
    project.bash("find .flow -type f").succeeds().stdout.lines().count()
}

#[test]
fn files_do_not_grow_with_tasks() {
    let project =
        Project::new("step a:\n    for i in range(300)\n    bash: cat {{listfile([i])}} > /dev/null; echo {{i}}");
    project.flow("run w.flow").succeeds();
    assert!(files_of_state(&project) < 10);
}

#[test]
fn old_runs_are_compacted_and_nothing_that_counts_is_lost() {
    let project = finished_pipeline();
    project.edit("w.flow", "tr a-z", "echo said once; tr a-z").flow("resume").succeeds();
    for run in 0..40 {
        project.flow(&format!("resume --suffix {run}")).succeeds();
    }
    assert!(files_of_state(&project) < 45);
    project.take_ran();
    assert_eq!(reruns(&project, "resume"), NOTHING);
    project.flow("logs upper[a]").succeeds().says("said once");
    project.write("out/a.upper", "edited").flow("resume --force upper").refuses().says("was edited");
}

#[test]
fn state_from_a_newer_version_is_refused_untouched() {
    let project = finished_pipeline();
    project.write(".flow/format", "99\n");
    let before = listing(&project);
    let with_file = ["run", "run --detach", "submit", "check", "plan"].map(|command| format!("{command} w.flow"));
    let others =
        ["resume", "status", "logs gather", "why gather", "debug gather", "report", "cancel", "clean --all -y"];
    for command in with_file.iter().map(String::as_str).chain(others) {
        project.flow(command).refuses().says("newer flow");
    }
    assert_data_eq!(
        project.flow("graph").refuses().stderr,
        str![[r#"
error: .flow has format 99, from a newer flow
 |
 = help: this flow reads formats up to 2, and has changed nothing; use the newer one


"#]]
    );
    assert_eq!(listing(&project), before);
}

/// Runs `script` where it can mount what it likes. `disk` is a file system of 2M, and `fill` takes all its room.
fn with_small_disk(project: &Project, script: &str) -> Ran {
    let start = "mkdir disk; mount -t tmpfs -o size=2M tmpfs disk; top=$PWD
        fill() { cat /dev/zero > $top/disk/filler 2> /dev/null || true; }
        exits() { status=0; \"${@:2}\" || status=$?; test $status = $1; }";
    project.write("script", format!("{start}\n{script}")).bash("unshare --mount bash -e script").succeeds()
}

/// Thirty tasks write 6M. Each notes its attempt outside the small disk, and keeps its errors to itself.
const HEAVY: &str = r#"
    retries = 3
    step a:
        for i in range(30)
        output out = "out/{{i}}"
        bash: echo {{attempt}} >> $top/ran; head -c 200K /dev/zero > {{out}} 2> /dev/null
"#;

#[test]
#[ignore = "needs root, to mount a small file system"]
fn a_disk_that_fills_stops_the_run_and_uses_up_no_retries() {
    let holds_all = "cp w.flow disk; cd disk";
    let holds_outputs = "ln -s disk out";
    let is_full_from_the_start = "ln -s disk out; fill";
    for layout in [holds_all, holds_outputs, is_full_from_the_start] {
        let project = Project::new(HEAVY);
        let script = format!(
            "export top; {layout}; flow run w.flow && exit 9
            mount -o remount,size=20M $top/disk; flow resume; cat out/[0-9]* | wc -c"
        );
        with_small_disk(&project, &script).says("free some space").says("6144000\n");
        assert!(project.take_ran().iter().all(|attempt| attempt == "1"), "{layout}");
    }
}

#[test]
#[ignore = "needs root, to mount a small file system"]
fn no_room_for_the_state_refuses_a_run_and_spoils_nothing() {
    let project = fresh_pipeline();
    let script = "mkdir .flow; mount --bind disk .flow
        fill; exits 2 flow run w.flow; test ! -e ran
        rm disk/filler; flow run w.flow
        fill; exits 2 flow resume --suffix '?'; flow status
        rm disk/filler; flow resume";
    with_small_disk(&project, script).says("free some space").says("nothing ran; 5 tasks up to date");
}

/// The tenth task does `damage` to the disk that holds `.flow`. `remedy` follows once the run has stopped.
fn state_is_unwritable_in_mid_run(damage: &str, remedy: &str) -> Ran {
    let project = Project::new(
        r#"
        step a:
            for i in range(60)
            output out = "out/{{i}}"
            bash:
                echo {{attempt}} >> ran; echo half > {{out}}
                if [ {{i}} = 9 ] && mkdir once; then eval "$damage"; fi
                echo whole >> {{out}}
        step b:
            for made in a
            bash: grep whole {{made.out}}
        "#,
    );
    let script = format!(
        "mkdir .flow; mount --bind disk .flow; export -f fill; export top damage='{damage}'
        exits 2 flow run w.flow --retries 3; {remedy}; flow resume; flow resume"
    );
    let ran = with_small_disk(&project, &script).says("nothing ran; 120 tasks up to date");
    (0..60).for_each(|index| assert_eq!(project.read(format!("out/{index}")), "half\nwhole\n"));
    assert!(project.take_ran().iter().all(|attempt| attempt == "1"));
    ran
}

#[test]
#[ignore = "needs root, to mount a small file system"]
fn the_state_runs_out_of_room_in_mid_run() {
    // The links keep flow from making room by removing a job's files, and going on.
    state_is_unwritable_in_mid_run("ln .flow/jobs/* .flow/; fill", "rm disk/filler").says("free some space");
}

#[test]
#[ignore = "needs root, to mount a read-only folder"]
fn the_state_turns_read_only_in_mid_run() {
    state_is_unwritable_in_mid_run("mount --bind -o ro .flow .flow", "umount --lazy .flow")
        .says("read-only file system");
}

#[test]
#[ignore = "needs root, to mount a read-only folder"]
fn a_read_only_project_can_be_looked_at_but_not_run() {
    let script = "mount --bind -o ro . .; cd $top; flow status; flow why gather; flow plan w.flow; exits 2 flow resume";
    with_small_disk(&finished_pipeline(), script).says("read-only file system").says("a folder that you can write to");
}
