//! Which steps and paths a run is asked for.

use bstr::ByteSlice;

use super::Plan;
use super::paths::{folders_above, range_within};
use super::writers::PathQuery;
use crate::lang::eval::World;
use crate::lang::{Bytes, Diagnostic, Id, MOST_MISTAKES};

const MOST_PATHS_COMPARED: usize = 10_000;

impl Plan {
    pub(super) fn choose_targets(&mut self, targets: &[Vec<u8>]) {
        let steps = &self.workflow.steps;
        if targets.is_empty() {
            self.workflow.default_targets.iter().for_each(|step| self.is_target[*step] = true);
            self.are_targets_named = self.workflow.default_targets.len() < steps.len();
        }
        for target in targets {
            let mut is_step = false;
            for (index, step) in steps.iter().enumerate() {
                if step.goes_by(target) {
                    (self.is_target[index], is_step) = (true, true);
                }
            }
            if !is_step {
                let path = self.project.root.normal(&target.as_slice().into());
                self.project.symlinks.follow(vec![path.clone()]);
                self.wanted_spellings.extend(self.project.symlinks.spellings(&path));
                self.wanted_paths.insert(path);
            }
        }
    }

    /// Whether an output is a target, holds one, or lies in one.
    pub(super) fn is_wanted_path(&self, output: &[u8]) -> bool {
        let wanted = &self.wanted_spellings;
        let is_wanted = |output: Bytes| {
            wanted.contains(&output)
                || wanted.range(range_within(&output)).next().is_some()
                || folders_above(&output).any(|folder| wanted.contains(folder))
        };
        !wanted.is_empty() && self.project.symlinks.spellings_of_place(output).any(is_wanted)
    }

    /// Wants the steps that may yet turn out to write a target, and refuses targets that none can.
    pub(super) fn check_wanted_paths(&mut self) -> Vec<Diagnostic> {
        let mut errors = Vec::new();
        for path in &self.wanted_paths {
            let outputs = self.project.outputs.borrow();
            if outputs.covering(path).is_some() {
                continue;
            }
            let mut wanted: Vec<Id> = outputs.inside(path).map(|output| output.task).collect();
            let query = [PathQuery::Covering(path.clone()), PathQuery::Inside(path.clone())];
            for (step, _) in query.iter().flat_map(|query| self.project.outlines(query)) {
                let expanded = self.project.milestones[step].expanded;
                if self.project.fate(expanded).is_none() || self.cut_short.borrow().contains(&step) {
                    wanted.push(expanded);
                    self.awaited_writers.insert(step);
                }
            }
            if wanted.is_empty() && errors.len() < MOST_MISTAKES {
                errors.push(self.unknown_target(path));
            }
            wanted.into_iter().for_each(|node| self.project.dag.borrow_mut().want(node));
        }
        errors
    }

    /// The targets that no task has turned out to write, told once all tasks that might have are known.
    pub(super) fn take_unwritten_targets(&mut self) -> Vec<Diagnostic> {
        if self.awaited_writers.is_empty() || !self.awaited_writers.iter().all(|step| self.values.is_expanded(*step)) {
            return Vec::new();
        }
        self.awaited_writers.clear();
        let outputs = self.project.outputs.borrow();
        let unwritten = self.wanted_paths.iter().filter(|it| outputs.covering(it).is_none() && !outputs.has_any_in(it));
        unwritten.take(MOST_MISTAKES).map(|path| self.unknown_target(path)).collect()
    }

    fn unknown_target(&self, path: &[u8]) -> Diagnostic {
        let error = Diagnostic::new(format!("`{}` is neither a step nor a path that a step writes", path.as_bstr()));
        if let Some(help) = self.workflow.help_for_task(&path.to_str_lossy()) {
            return error.help(help);
        }
        if path.ends_with(b".flow") {
            return error
                .help("a run has one workflow: `flow run FILE` takes it, and `flow resume` takes the last run's");
        }
        let (name, _) = path.split_once_str("=").unwrap_or_default();
        if let Some(param) = self.workflow.params.iter().find(|param| param.name.as_bytes() == name) {
            return error.help(format!("a param is given as an option: {} VALUE", param.option()));
        }
        if path.find_byteset(b"/.").is_none() {
            return error.suggest(&path.to_str_lossy(), self.workflow.steps.iter().map(|step| &step.name));
        }
        let outputs = self.project.outputs.borrow();
        let paths = outputs.all().iter().take(MOST_PATHS_COMPARED).map(|output| output.path.to_str_lossy());
        error.suggest(&path.to_str_lossy(), paths)
    }
}
