//! Finds the writers of the paths that a run is asked for, and refuses a path that has none.

use std::collections::BTreeSet;

use bstr::ByteSlice;

use super::errors::PlanErrors;
use crate::lang::{Diagnostic, Id, MOST_MISTAKES};
use crate::plan::Plan;
use crate::plan::pattern_index::PathQuery;

const MOST_PATHS_COMPARED: usize = 10_000;

#[derive(Default)]
pub struct TargetPaths {
    /// The steps that may yet turn out to write a target that no known task writes.
    awaited_writers: BTreeSet<usize>,
}

impl TargetPaths {
    /// Wants the steps that may yet turn out to write a target, and refuses targets that none can.
    pub fn want_writers(&mut self, plan: &Plan, known: &PlanErrors) -> Vec<Diagnostic> {
        let mut errors = Vec::new();
        for path in plan.targets.paths() {
            let outputs = plan.all_outputs();
            if outputs.covering(path).is_some() {
                continue;
            }
            let mut wanted: Vec<Id> = outputs.inside(path).map(|output| output.task).collect();
            let query = [PathQuery::Covering(path.clone()), PathQuery::Inside(path.clone())];
            for (step, _) in query.iter().flat_map(|query| plan.writers().matching(query)) {
                let expanded = plan.writers().milestones(step).expanded;
                if !plan.dag()[expanded].has_ended() || known.has_cut_short(step) {
                    wanted.push(expanded);
                    self.awaited_writers.insert(step);
                }
            }
            if wanted.is_empty() && errors.len() < MOST_MISTAKES {
                errors.push(unknown_target(plan, path));
            }
            wanted.into_iter().for_each(|node| plan.project.dag.borrow_mut().want(node));
        }
        errors
    }

    /// The targets that no task has turned out to write, told once all tasks that might have are known.
    pub fn take_unwritten(&mut self, plan: &Plan) -> Vec<Diagnostic> {
        if self.awaited_writers.is_empty() || !self.awaited_writers.iter().all(|step| plan.values.is_expanded(*step)) {
            return Vec::new();
        }
        self.awaited_writers.clear();
        let outputs = plan.all_outputs();
        let unwritten = plan.targets.paths().filter(|it| outputs.covering(it).is_none() && !outputs.has_any_in(it));
        unwritten.take(MOST_MISTAKES).map(|path| unknown_target(plan, path)).collect()
    }
}

fn unknown_target(plan: &Plan, path: &[u8]) -> Diagnostic {
    let error = Diagnostic::new(format!("`{}` is neither a step nor a path that a step writes", path.as_bstr()));
    if let Some(help) = plan.workflow.help_for_task(&path.to_str_lossy()) {
        return error.help(help);
    }
    if path.ends_with(b".flow") {
        return error.help("give one workflow file, as in `flow run FILE`; `flow resume` needs none, since it uses that of the last run");
    }
    let (name, _) = path.split_once_str("=").unwrap_or_default();
    if let Some(param) = plan.workflow.params.iter().find(|param| param.name.as_bytes() == name) {
        return error.help(format!("a param is given as an option: {} VALUE", param.option()));
    }
    if path.find_byteset(b"/.").is_none() {
        return error.suggest(&path.to_str_lossy(), plan.workflow.steps.iter().map(|step| &step.name));
    }
    let outputs = plan.all_outputs();
    let paths = outputs.all().iter().take(MOST_PATHS_COMPARED).map(|output| output.path.to_str_lossy());
    error.suggest(&path.to_str_lossy(), paths)
}
