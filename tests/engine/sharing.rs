//! A machine that others use too. `executors/sharing.rs` has what must hold on clusters as well.

use crate::common::{Project, wait_until};

/// Runs `script` as a user who is bound by permissions, and owns the project.
fn as_ordinary_user(project: &Project, script: &str) -> crate::common::Ran {
    project.write("../script", script).bash(
        r#"cp "$(type -P flow)" ..; PATH=${PWD%/*}:$PATH
        ((EUID == 0)) || exec bash -e ../script
        chown -R 65534 ..; setpriv --reuid=65534 --regid=65534 --clear-groups bash -e ../script"#,
    )
}

#[test]
fn a_folder_that_may_not_be_written_is_refused() {
    let project = Project::new("step a:\n    bash: true");
    as_ordinary_user(&project, "chmod a-w .; flow run w.flow || echo status $?; chmod u+w .")
        .says("status 2")
        .says("permission denied")
        .says("a folder that you can write to");
}

#[test]
fn read_only_folders_that_a_task_made_are_removed_unless_the_user_has_locked_them_in() {
    let project = Project::new(
        r#"
        step a:
            output made = dir("out/made")
            bash:
                for top in {{made}} {{tmp}} {{checkpoint}}; do
                    mkdir -p $top/deep; ln reference $top/deep/hard; ln -s $PWD/locked $top/deep/soft; chmod a-w $top/deep
                done
                echo {{tmp}} {{checkpoint}} > places
        "#,
    );
    let script = "mkdir locked; touch reference locked/file; chmod -R a-w reference locked
        flow run w.flow; flow resume --force a
        for place in $(cat places); do test ! -e $place; done
        chmod a-w out; flow resume --force a && exit 9
        chmod u+w out; test -e out/made/deep/hard
        flow resume; flow clean --all --yes; test ! -e out/made
        test ! -w reference; test ! -w locked; test -e locked/file; chmod u+w locked";
    as_ordinary_user(&project, script).succeeds();
}

#[test]
fn scratch_space_is_private_and_its_name_can_not_be_taken() {
    let project = Project::new(
        r#"
        step squat:
            bash: mkdir $TMPDIR/$FLOW_WORKER_ID; touch $TMPDIR/$FLOW_WORKER_ID/theirs
        step use:
            after squat
            bash:
                umask 0; touch {{tmp}}/own
                stat -c %a $TMPDIR/$FLOW_WORKER_ID?* > mode
                if mkdir once; then kill -9 $PPID; sleep 1000; fi
        "#,
    );
    project.bash("mkdir -m 1777 ../tmp; umask 0; TMPDIR=${PWD%/*}/tmp flow run w.flow").succeeds();
    assert_eq!(project.read("mode"), "700\n");
    wait_until("only the other's file is left", || project.bash("find ../tmp -type f -printf %f").stdout == "theirs");
}

/// Every place that flow removes is left as a link to `kept`, or with one in it.
#[test]
fn no_removal_follows_a_link() {
    let project = Project::new(
        r#"
        param n = 1
        param status = 0
        step a:
            output folder = dir("folder/")
            output alias = dir("alias/")
            output single = "single"
            output brief = temp(dir("brief"))
            output brief_alias = temp(dir("brief_alias"))
            bash:
                for inside in {{folder}} {{brief}} {{tmp}} {{checkpoint}}; do ln -sfn $PWD/kept $inside/link; done
                ln -s kept/precious {{single}}
                for whole in {{alias}} {{brief_alias}}; do rmdir $whole; ln -s $PWD/kept ${whole%/}; done
                if (({{n}} % 2)); then
                    for whole in {{tmp}} {{checkpoint}}; do rm -r $whole; ln -s $PWD/kept $whole; done
                fi
                exit {{status}}
        step b:
            bash: ls {{a.brief}} {{a.brief_alias}}
        "#,
    );
    project.write("kept/precious", "data");
    let commands = [
        ("run w.flow", 0),
        ("resume --n 2", 0),
        ("resume --n 3 --status 1", 1),
        ("resume --n 4", 1),
        ("clean --yes", 0),
        ("resume --n 5", 1),
        ("clean --all --yes", 0),
        ("resume --status 0 --overwrite", 0),
        ("clean --all --yes", 0),
    ];
    for (command, status) in commands {
        project.flow(command).exits(status);
        assert_eq!(project.bash("ls kept; cat kept/precious").stdout, "precious\ndata", "after {command}");
    }
    assert!(!project.exists("folder") && !project.exists("brief") && !project.exists("brief_alias"));
}

#[test]
fn debugging_a_task_opens_nothing_to_others() {
    let project = Project::new(
        "step a:\n    bash: cat {{listfile([1])}}; ls {{checkpoint}}; find .flow -perm /022 -printf 'open: %p\\n'",
    );
    project
        .bash("umask 0; flow run w.flow --quiet; flow debug a --run")
        .succeeds()
        .says("1\n")
        .never_says("open: .flow");
}
