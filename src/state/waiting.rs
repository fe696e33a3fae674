//! Makes a task wait for the writers of files that the plan did not know it uses.

use std::cell::LazyCell;

use rustc_hash::FxHashSet;

use crate::lang::Id;
use crate::lang::eval::{Answer, NoValue};
use crate::plan::{Dag, Plan};

/// Waits for the tasks that have yet to write any of `paths`, unless they depend on `task`.
pub fn await_writers<'a>(plan: &Plan, task: Id, paths: impl Iterator<Item = &'a [u8]>) -> Answer<()> {
    let awaited: Vec<Id> = {
        let (outputs, dag) = (plan.all_outputs(), plan.dag());
        let followers = LazyCell::new(|| followers_of(&dag, task));
        let writers = paths.filter_map(|path| Some(outputs.covering(path)?.task));
        writers.filter(|it| dag[*it].is_wanted && !dag[*it].has_ended() && !followers.contains(it)).collect()
    };
    if awaited.is_empty() { Ok(()) } else { Err(NoValue::Wait(plan.barrier(task, awaited))) }
}

/// The task, and all that depends on it.
fn followers_of(dag: &Dag, task: Id) -> FxHashSet<Id> {
    let (mut seen, mut unvisited) = (FxHashSet::from_iter([task]), vec![task]);
    while let Some(node) = unvisited.pop() {
        unvisited.extend(dag.dependents_of(node).filter(|dependent| seen.insert(*dependent)));
    }
    seen
}
