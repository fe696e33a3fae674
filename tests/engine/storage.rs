//! The state under `.flow/`: its growth, its permissions, and damage to it.

use crate::common::Project;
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
    for command in ["run w.flow", "resume", "status", "cancel"] {
        project.flow(command).refuses().says("newer flow");
    }
    assert_eq!(listing(&project), before);
}

/// Whatever is lost is asked about, and never taken for done or destroyed.
#[test]
fn a_ledger_that_is_cut_or_damaged_anywhere_never_gives_a_wrong_result() {
    let project = finished_pipeline();
    let whole = std::fs::read(project.path(".flow/runs/1.run")).unwrap();
    project.write("in/a.txt", "new\n");
    let stride = std::env::var("FLOW_TEST_STRIDE").map_or(37, |stride| stride.parse().unwrap());
    for position in (0..whole.len()).step_by(stride) {
        let mut flipped = whole.clone();
        flipped[position] ^= 1 << (position % 8);
        for damaged in [&whole[..position], &flipped] {
            let planned = project.write(".flow/runs/1.run", damaged).flow("plan w.flow --json");
            match planned.status {
                0 => assert_eq!(planned.json()["to_run"], 3, "at byte {position}"),
                _ => _ = planned.refuses().says("would replace"),
            }
        }
    }
}

#[test]
fn nothing_is_writable_by_others_or_holds_the_environment() {
    let project = Project::new(
        r#"
        step a:
            bash:
                cat {{listfile([1])}}
                test -z "$(find .flow -perm /022)"
                ! grep -r "$API_TOKEN" .flow
        "#,
    );
    let project = project.with_variable("API_TOKEN", "s3cr3t-value");
    project
        .bash(r#"umask 0; flow run w.flow; test -z "$(find .flow -perm /022)"; ! grep -r "$API_TOKEN" .flow"#)
        .succeeds();
    project.bash(r#"rm -r .flow; umask 077; flow run w.flow; test -z "$(find .flow -perm /077)""#).succeeds();
}

#[test]
fn any_bytes_may_be_in_the_projects_path() {
    let project = fresh_pipeline();
    let script =
        r#"odd=$'../a b [c] \xff$x'; cp -r . "$odd"; cd "$odd"; flow run w.flow; flow resume; cat out/all.txt"#;
    project.bash(script).succeeds().says("ONE!\nTWO!\n").says("nothing ran");
}

#[test]
#[ignore = "needs root, to mount a small file system"]
fn a_full_disk_stops_the_run_and_uses_up_no_retries() {
    let project = Project::new(
        r#"
        step a:
            for i in range(30)
            output out = "out/{{i}}"
            bash: echo {{attempt}} >> ../ran; head -c 200K /dev/zero > {{out}}
        "#,
    );
    let script = "mkdir disk; mount -t tmpfs -o size=2M tmpfs disk; cp w.flow disk; cd disk
        flow run w.flow --retries 3 && exit 9
        mount -o remount,size=20M .; flow resume; ls out | wc -l";
    project
        .write("script", script)
        .bash("unshare --mount bash -e script")
        .succeeds()
        .says("free some space")
        .says("30\n");
    assert!(project.take_ran().iter().all(|attempt| attempt == "1"));
}

#[test]
#[ignore = "needs root, to mount a read-only folder and to become another user"]
fn it_works_for_an_ordinary_user_and_says_when_it_can_not_write() {
    let project = fresh_pipeline();
    let as_nobody = "setpriv --reuid=65534 --regid=65534 --clear-groups ../flow";
    project.bash(r#"cp "$(type -P flow)" ..; chmod -R a+rX .."#).succeeds();
    project
        .bash(&format!("{as_nobody} run w.flow"))
        .refuses()
        .says("permission denied")
        .says("a folder that you can write to");
    project.bash(&format!("chown -R 65534 .; {as_nobody} run w.flow")).succeeds();
    let read_only = "unshare --mount bash -ec 'mount --bind -o ro . .; cd \"$PWD\"; flow status; flow resume'";
    project.bash(read_only).refuses().says("gather").says("read-only file system");
}

/// A project that format 1 left finished. Its `.flow` is kept as `state`, which git does not ignore.
#[test]
fn state_of_format_1_opens_whole() {
    let project = Project::empty();
    let fixture = crate::common::repository("tests/engine/fixtures/format-1");
    project.bash(&format!("cp -r '{}'/. .; mv state .flow", fixture.display())).succeeds();
    project.flow("logs count[b]").succeeds().says("counting b");
    project.flow("status").succeeds().says("--unit=letters");
    project.flow("resume").succeeds().says("nothing ran; 4 tasks up to date");
    project.flow("resume --unit bytes").succeeds().says("1 task ran");
}
