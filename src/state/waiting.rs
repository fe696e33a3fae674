//! Makes a task wait for the writers of files that the plan did not know it uses.

use crate::lang::Id;
use crate::lang::eval::{Answer, NoValue};
use crate::plan::Plan;

/// Waits for the tasks that have yet to write any of `paths`, unless they depend on `task`.
pub fn await_writers<'a>(plan: &Plan, task: Id, paths: impl Iterator<Item = &'a [u8]>) -> Answer<()> {
    let mut awaited: Vec<Id> = {
        let (outputs, dag) = (plan.all_outputs(), plan.dag());
        let writers = paths.filter_map(|path| Some(outputs.covering(path)?.task));
        writers.filter(|it| dag[*it].is_wanted && !dag[*it].has_ended()).collect()
    };
    awaited.retain(|writer| !plan.followers.includes(plan, task, *writer));
    awaited.iter().for_each(|writer| plan.followers.note(plan.step_of(*writer), plan.step_of(task)));
    if awaited.is_empty() { Ok(()) } else { Err(NoValue::Wait(plan.barrier(task, awaited))) }
}
