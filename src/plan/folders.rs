//! Folders that a task reads while other tasks write into them.

use std::cell::{OnceCell, RefCell};

use rustc_hash::{FxHashMap, FxHashSet};

use super::Plan;
use super::paths::folders_above;
use super::pattern_index::PathQuery;
use super::precedence::Precedence;
use super::uses::Use;
use crate::lang::eval::{Answer, Asker, NoValue, World};
use crate::lang::{Bytes, Id};

#[derive(Default)]
pub struct Folders {
    /// Those that some task reads as a whole.
    inputs: RefCell<FxHashSet<Bytes>>,
    barriers: RefCell<FxHashMap<Bytes, FolderBarrier>>,
    /// Whether a step, or one that follows it, writes into a folder.
    destinations: RefCell<FxHashMap<(usize, Bytes), bool>>,
    by_name: OnceCell<Precedence>,
}

struct FolderBarrier {
    node: Id,
    /// How many outputs the folder had, and the whole run, when it was last looked at.
    inside: usize,
    in_all: usize,
}

impl Folders {
    /// How a task uses the normal `folder`, once all tasks that write into it are known.
    pub fn use_of_folder(&self, plan: &Plan, asker: Asker, folder: &Bytes, how: Use) -> Answer<Use> {
        if plan.all_outputs().covering(folder).is_none() {
            plan.symlinks().follow_folder(folder);
        }
        let is_output = plan.all_outputs().covering(folder).is_some();
        if !how.is_required() || how == Use::Placeholder && (is_output || self.is_destination(plan, asker, folder)) {
            return Ok(Use::Mention);
        }
        if !is_output {
            self.inputs.borrow_mut().extend(plan.symlinks().spellings(folder));
            await_writers_in(plan, asker, folder)?;
        }
        let is_input =
            how == Use::Input || plan.all_outputs().has_any_in(folder) && !self.is_destination(plan, asker, folder);
        Ok(if is_input { Use::Input } else { Use::Mention })
    }

    /// Whether the asking step, or one that follows it, writes there: a placeholder then says where results go.
    fn is_destination(&self, plan: &Plan, asker: Asker, folder: &Bytes) -> bool {
        let Asker::Step(asker) = asker else { return true };
        let (own, outputs) = (plan.writers().patterns_of(asker), plan.all_outputs());
        if plan.symlinks().spellings(folder).any(|it| *it == *b"." || own.iter().any(|pattern| pattern.lies_in(&it))) {
            return true;
        }
        let key = (asker, folder.clone());
        if let Some(known) = self.destinations.borrow().get(&key) {
            return *known;
        }
        let mut writers: FxHashSet<usize> = outputs.inside(folder).map(|output| plan.step_of(output.task)).collect();
        let has_outputs = !writers.is_empty();
        writers.extend(plan.writers().matching(&PathQuery::Inside(folder.clone())).map(|(step, _)| step));
        let by_name = self.by_name.get_or_init(|| Precedence::by_name(&plan.workflow));
        let is_destination = writers.into_iter().any(|writer| by_name.leads(asker, writer));
        if is_destination || has_outputs {
            self.destinations.borrow_mut().insert(key, is_destination);
        }
        is_destination
    }

    /// A node that ends when all known writers into `folder` have.
    pub fn barrier_of(&self, plan: &Plan, asker: Asker, folder: &Bytes) -> Id {
        let (outputs, mut barriers) = (plan.all_outputs(), self.barriers.borrow_mut());
        let in_all = outputs.all().len();
        if let Some(barrier) = barriers.get(folder).filter(|barrier| barrier.in_all == in_all) {
            return barrier.node;
        }
        let writers: Vec<Id> = outputs.inside(folder).map(|output| output.task).collect();
        let inside = writers.len();
        let node = match barriers.get(folder) {
            Some(barrier) if barrier.inside == inside => barrier.node,
            _ => plan.project.barrier(asker, writers, false),
        };
        self.inputs.borrow_mut().extend(plan.symlinks().spellings(folder));
        barriers.insert(folder.clone(), FolderBarrier { node, inside, in_all });
        node
    }

    /// Whether `path` lies in a folder that some task reads as a whole.
    pub fn is_in_input(&self, path: &[u8]) -> bool {
        let inputs = self.inputs.borrow();
        !inputs.is_empty() && folders_above(path).chain([b".".as_slice()]).any(|folder| inputs.contains(folder))
    }
}

fn await_writers_in(plan: &Plan, asker: Asker, folder: &Bytes) -> Answer<()> {
    let (writers, query) = (plan.writers(), PathQuery::MaybeInside(folder.clone()));
    plan.project.await_unknown_writers(asker, &query)?;
    // If a failure has kept some writers from being made, the folder will not be whole.
    for (step, _) in writers.matching(&query).filter(|(_, pattern)| pattern.is_specific()) {
        if !plan.values.is_expanded(step) && !writers.is_upstream(asker, step) {
            let dag = plan.dag();
            let mut expansions = dag.dependencies(writers.milestones(step).expanded);
            if let Some(failed) = expansions.find(|id| plan.project.has_succeeded(*id) == Some(false)) {
                return Err(NoValue::Wait(failed));
            }
        }
    }
    Ok(())
}
