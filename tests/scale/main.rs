//! Large and unattended runs, on the real scheduler that `FLOW_TEST_CONFIG` names.

#[path = "../common/mod.rs"]
mod common;

mod bundling;
mod submit;

use common::Project;

fn on_cluster(workflow: &str) -> Project {
    assert!(std::env::var_os("FLOW_TEST_CONFIG").is_some(), "these tests need a cluster: see docs/testing.md");
    Project::new(workflow).on_executor_under_test()
}
