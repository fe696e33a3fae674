//! Running, resuming, and the promises about files and state, on the local executor.

#[path = "../common/mod.rs"]
mod common;

#[test]
fn smoke() {
    let p = common::Project::new("step a:\n    bash: echo $FLOW_TASK >> ran");
    p.flow("run w.flow").succeeds();
    assert_eq!(p.take_ran(), ["a"]);
}
