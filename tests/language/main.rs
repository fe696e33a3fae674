//! The workflow language, params, options and the config, through the binary.

#[path = "../common/mod.rs"]
mod common;

mod config;
mod dependencies;
mod fan_out;
mod files;
mod folders;
mod here_documents;
mod imports;
mod limits;
mod mutations;
mod params;
mod placeholders;
mod references;
mod refusals;
mod sheets;
mod slips;
mod targets;
mod values;

use common::{Project, dedent};

/// A workflow whose one step does nothing, below these lines.
fn with_idle_step(lines: &str) -> Project {
    let project = Project::empty();
    project.write("w.flow", dedent(lines) + "step idle:\n    bash: true\n");
    project
}

/// Every file and folder of the project.
fn listing(project: &Project) -> String {
    project.bash("find . | sort").succeeds().stdout
}

/// The command is refused with exactly this message, and touches nothing.
#[track_caller]
fn assert_refused(project: &Project, arguments: &str, message: &str) {
    let before = listing(project);
    let printed = project.flow(arguments).refuses().stderr;
    assert!(printed.trim_end() == dedent(message).trim_end(), "it printed:\n{printed}");
    assert_eq!(listing(project), before);
}

/// Bash that waits for another task to make `path`, and fails if it never does.
fn awaiting(path: &str) -> String {
    format!("for _ in $(seq 2400); do [ -e {path} ] || sleep 0.05; done; test -e {path}")
}
