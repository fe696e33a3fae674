//! The examples in `workflows/`, each with its result worked out a second way.

#[path = "../common/mod.rs"]
mod common;

mod association;
mod split_apply_combine;
mod sweep;
mod variants;
mod wordcount;

/// A project with a copy of the examples, as a user would start.
fn examples() -> common::Project {
    let project = common::Project::empty();
    assert!(
        project.program("cp").arg("-r").arg(common::repository("workflows/.")).arg(".").status().unwrap().success()
    );
    project
}
