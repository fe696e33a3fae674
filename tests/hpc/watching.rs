//! What tasks use without declaring it, in jobs, containers, modules and conda environments.

use flow::record::{Follower, Installed};
use flow::state::Entry;

use crate::common::Project;
use crate::software::give_apptainer;
use crate::{installed, project, set_up};

#[track_caller]
fn gives(project: &Project, expected: &str) {
    project.flow("run w.flow").succeeds();
    assert_eq!(project.read("o").split_whitespace().collect::<Vec<_>>().join(" "), expected);
    project.flow("run w.flow").succeeds().says("nothing ran");
}

fn write_tool(project: &Project, path: &str, script: &str) {
    project.write(path, format!("#!/bin/sh\n{script}\n")).bash(&format!("chmod +x {path}")).succeeds();
}

/// The version of a program of the first run, and what that is known from.
#[track_caller]
fn version_of(project: &Project, name: &str) -> (Option<String>, String) {
    let entries: Vec<Entry> = Follower::new(project.path(".flow/runs/1.run")).read().unwrap().unwrap();
    let sets = entries.into_iter().filter_map(|it| if let Entry::ReadSet(_, set) = it { Some(set) } else { None });
    let Installed { version, origin, .. } = sets.flat_map(|set| set.software).find(|it| it.name == name).unwrap();
    (version, origin.unwrap())
}

#[test]
fn a_gather_that_declares_nothing_gets_every_sample_and_follows_its_tool() {
    let project = project(
        r#"
        param n = 2
        step count:
            for i in range(n)
            output "counts/{{i}}.txt"
            bash: sleep 1; echo {{i}} > counts/{{i}}.txt
        step all:
            output o = "o"
            bash: merge > {{o}}
        "#,
    );
    write_tool(&project, "bin/merge", "cat counts/*.txt");
    gives(&project, "0 1");
    gives(project.edit("w.flow", "n = 2", "n = 3"), "0 1 2");
    write_tool(&project, "bin/merge", "sort -r counts/*.txt");
    gives(&project, "2 1 0");
    let (version, origin) = version_of(&project, "cat");
    assert!(version.is_some() && origin == "Debian package coreutils", "{origin}");
}

#[test]
fn a_task_in_a_container_is_watched_and_has_bin_and_the_images_files_do_not_count() {
    let image = installed("image.sif");
    let project = project(&format!("step s:\n    container = \"{image}\"\n    output \"o\"\n    bash: show > o"));
    give_apptainer(&project);
    write_tool(&project, "bin/show", "cat /etc/image-name d/*.txt");
    gives(project.write("d/a.txt", "1\n"), "the test image 1");
    gives(project.write("d/a.txt", "22\n").write("d/b.txt", "3"), "the test image 22 3");
    assert_eq!(version_of(&project, "bash"), (None, format!("container {image}")));
}

#[test]
fn a_modules_tool_is_recorded_with_its_version_and_reruns_nothing() {
    let project = project("step s:\n    modules = \"tool/1.0\"\n    output \"o\"\n    bash: tool > o");
    let folder = project.path("apps/tool/1.0/bin");
    project.write("modules/tool/1.0", format!("#%Module\nprepend-path PATH {}\n", folder.display()));
    set_up(&project, "unset -f module; export MODULEPATH=$PWD/modules");
    for said in ["old", "newer"] {
        write_tool(&project, "apps/tool/1.0/bin/tool", &format!("echo {said}"));
        gives(&project, "old");
    }
    assert_eq!(version_of(&project, "tool"), (Some("1.0".into()), "module tool/1.0".into()));
}

#[test]
fn an_environment_that_flow_builds_has_its_packages_version_recorded() {
    let project = project("step s:\n    conda = \"env.yml\"\n    output \"o\"\n    bash: greet > o");
    let channel = format!("file://{}", installed("channel"));
    set_up(&project, &format!("export CONDA_PKGS_DIRS=$PWD/packages CONDA_CHANNELS={channel}"));
    gives(project.write("env.yml", format!("channels: ['{channel}']\ndependencies: [greet]\n")), "hello");
    assert_eq!(version_of(&project, "greet"), (Some("1".into()), "conda package greet".into()));
}
