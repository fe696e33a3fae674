//! Links new tasks, a batch at a time, and looks up the sources that they use.

use std::collections::BTreeSet;

use rustc_hash::FxHashSet;

use super::errors::PlanErrors;
use super::task_links::{Links, ListBarriers, TaskLinker, look_up_sources};
use crate::lang::{Bytes, Id};
use crate::plan::Plan;
use crate::plan::graph::SourceUse;
use crate::plan::pattern_index::PathQuery;

pub struct Linker {
    /// Tasks that must read a file to find what they depend on. They are linked again when it is there.
    partly_linked: FxHashSet<Id>,
    /// Whether some task of the step has been linked in full, so that what all its tasks share has been checked.
    is_step_checked: Vec<bool>,
    lists: ListBarriers,
}

impl Linker {
    pub fn new(plan: &Plan) -> Self {
        let is_step_checked = vec![false; plan.workflow.steps.len()];
        Self { partly_linked: FxHashSet::default(), is_step_checked, lists: ListBarriers::default() }
    }

    /// Whether the task has to be linked again. It then no longer counts as partly linked.
    pub fn take_partly_linked(&mut self, plan: &mut Plan, task: Id) -> bool {
        let was_partly_linked = !self.partly_linked.is_empty() && self.partly_linked.remove(&task);
        if was_partly_linked {
            let step = plan.step_of(task);
            plan.partly_linked[step] -= 1;
        }
        was_partly_linked
    }

    /// Links a batch of tasks, and releases them. Their sources are looked up together, which is much quicker.
    pub fn link(&mut self, plan: &mut Plan, tasks: Vec<Id>, errors: &mut PlanErrors) {
        let mut sources = self.link_each(plan, &tasks, errors);
        // Only now is it known which sources are symlinks. Those that lead to an output are no sources after all.
        if look_up_sources(plan, sources.iter().map(|source| &source.path)) {
            let misled = sources.iter().filter(|source| may_be_written(plan, &source.path)).map(|source| source.node);
            let misled = Vec::from_iter(BTreeSet::from_iter(misled));
            sources.retain(|source| misled.binary_search(&source.node).is_err());
            sources.extend(self.link_each(plan, &misled, errors));
        }
        let (barriers, their_sources) = self.lists.take_new();
        for source in sources.into_iter().chain(their_sources) {
            match plan.sources.get(&source.path) {
                Some(found) if found.is_folder() => plan.reads().note_listing(&source.path, None, &source.span),
                Some(_) => plan.reads().note_source_file(source.path, source.span),
                None if plan.project.archived_size(&source.path).is_some() => plan.archived.push(source),
                None => {
                    plan.finish(source.node, false);
                    errors.add_missing(source);
                }
            }
        }
        let mut dag = plan.project.dag.borrow_mut();
        tasks.into_iter().chain(barriers).for_each(|node| dag.release(node));
    }

    /// Gives the sources that the tasks use.
    fn link_each(&mut self, plan: &mut Plan, tasks: &[Id], errors: &mut PlanErrors) -> Vec<SourceUse> {
        let (mut sources, mut links) = (Vec::new(), Links::default());
        for task in tasks.iter().copied() {
            let step = plan.step_of(task);
            TaskLinker::new(plan, task, &mut self.lists, errors).find_links(self.is_step_checked[step], &mut links);
            if !links.is_incomplete() {
                self.is_step_checked[step] = true;
            } else if self.partly_linked.insert(task) {
                plan.partly_linked[step] += 1;
            }
            links.apply(plan, task, &mut sources, errors);
        }
        sources
    }
}

fn may_be_written(plan: &Plan, path: &Bytes) -> bool {
    let (outputs, queries) = (plan.all_outputs(), [PathQuery::Covering(path.clone()), PathQuery::Inside(path.clone())]);
    outputs.covering(path).is_some()
        || outputs.has_any_in(path)
        || queries.iter().any(|it| plan.writers().has_match(it))
}
