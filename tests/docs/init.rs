use crate::common::Project;

/// With only these scripts on PATH, so that this machine's own schedulers are not found.
fn init_with(commands: &[(&str, &str)], arguments: &str) -> Project {
    let project = Project::empty();
    for (name, script) in commands {
        project.write(format!("bin/{name}"), format!("#!/bin/sh\n{script}\n"));
    }
    project
        .bash(&format!("mkdir -p bin; chmod -R +x bin; f=$(command -v flow); PATH=$PWD/bin $f init {arguments}"))
        .succeeds();
    project
}

#[test]
fn the_project_runs_at_once() {
    let project = init_with(&[], "'my project'");
    assert!(project.read("my project/config.yml").starts_with("executor: local\n"));
    project.bash("cd 'my project' && flow run workflow.flow").succeeds();
    assert_eq!(project.read("my project/results/summary.tsv"), "id\treads\tgc\nliver\t2\t0.70\nlung\t3\t0.27\n");
}

#[test]
fn the_configs_commented_keys_are_valid() {
    let project = init_with(&[], "");
    project.bash(r"sed -i -E 's/^# ( *[a-z_]+:)/\1/' config.yml; grep -q ^max_cores config.yml").succeeds();
    project.flow("run workflow.flow").succeeds();
}

#[test]
fn a_scheduler_that_does_not_answer_is_not_chosen() {
    let project = init_with(&[("sbatch", "exit 1"), ("sinfo", "exit 1"), ("scontrol", "exit 1")], "--config-only");
    assert!(project.read("config.yml").starts_with("executor: local\n"));
    assert!(!project.exists("workflow.flow"));
}

#[test]
fn it_never_overwrites_or_mixes_the_example_with_the_users_files() {
    let project = Project::empty();
    project.write("samples.csv", "mine\n").write("config.yml", "max_cores: 1\n");
    project.flow("init").succeeds().says("kept  samples.csv").says("kept  config.yml");
    assert_eq!([project.read("samples.csv"), project.read("config.yml")], ["mine\n", "max_cores: 1\n"]);
    assert!(!project.exists("workflow.flow"));

    project.remove("samples.csv").write(".gitignore", "mine\n");
    project.flow("init").succeeds().says("wrote workflow.flow");
    project.flow("init").succeeds().never_says("wrote");
    assert_eq!(project.read(".gitignore"), "mine\n");
}

#[test]
fn bad_requests_are_refused() {
    let project = Project::empty();
    project.write("file", "");
    project.flow("init file --executor local").refuses().says("can't write file/config.yml");
    project.flow("init --executor slrum").refuses().says("choose from");
    assert!(!project.exists("config.yml"));
}
