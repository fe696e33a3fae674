//! Reports what planning found wrong, for the tasks that the targets need, without saying one thing a thousand times.

use std::collections::BTreeMap;

use rustc_hash::FxHashSet;

use super::Plan;
use super::dag::Kind;
use super::writers::PathQuery;
use crate::lang::eval::Halt;
use crate::lang::{Diagnostic, Id, Place, Span, tidy_errors};

const MOST_AT_ONE_PLACE: usize = 3;
const LONGEST_CYCLE_SHOWN: usize = 12;

#[derive(Default)]
struct Report {
    /// The errors at each place, and how many more there were.
    places: BTreeMap<Option<Place>, (Vec<Diagnostic>, usize)>,
}

impl Report {
    /// `error` is made only if it will be shown.
    fn add(
        &mut self,
        span: Option<&Span>,
        error: impl FnOnce() -> Diagnostic,
        is_repeat: impl Fn(&Diagnostic) -> bool,
    ) {
        let (errors, more) = self.places.entry(span.map(Span::place)).or_default();
        if errors.iter().any(is_repeat) {
            return;
        }
        if errors.len() < MOST_AT_ONE_PLACE { errors.push(error()) } else { *more += 1 }
    }

    fn finish(self) -> Vec<Diagnostic> {
        let mut all = Vec::new();
        for (mut errors, more) in self.places.into_values() {
            if let Some(last) = errors.pop() {
                errors.push(if more > 0 { last.note(format!("and {more} more like it")) } else { last });
            }
            all.extend(errors);
        }
        tidy_errors(&mut all);
        all
    }
}

impl Plan {
    /// The errors that have come up since the last call.
    pub fn take_faults(&mut self) -> Vec<Diagnostic> {
        let mut report = Report::default();
        let is_wanted = |node: Id| self.project.dag.borrow()[node].is_wanted;
        let faults: Vec<_> = self.faults.borrow_mut().extract_if(.., |(node, _)| is_wanted(*node)).collect();
        for (node, fault) in faults {
            let named = || self.in_task(node, fault.clone());
            report.add(fault.span.as_ref(), named, |known| known.message == fault.message);
        }
        let (project, has_faults) = (self.project.clone(), !report.places.is_empty());
        let missing: Vec<_> = self.missing.extract_if(.., |(node, ..)| project.dag.borrow()[*node].is_wanted).collect();
        let mut told = FxHashSet::default();
        for (node, path, span) in missing {
            // A step that a fault has cut short might have written it, and that fault is then the one to tell.
            let is_cut_short = |step: usize| self.cut_short.borrow().contains(&step);
            let is_explained = has_faults
                && project
                    .outlines(&PathQuery::Covering(path.clone()))
                    .any(|(step, it)| it.is_specific() && is_cut_short(step));
            if !is_explained && told.insert(path.clone()) {
                report.add(Some(&span), || self.in_task(node, project.missing(&path).at(&span)), |_| false);
            }
        }
        let mut errors = report.finish();
        errors.extend(self.take_unwritten_targets());
        errors
    }

    pub fn in_task(&self, node: Id, error: Diagnostic) -> Diagnostic {
        let has_row = matches!(self.project.dag.borrow()[node].kind, Kind::Task | Kind::Expansion);
        let name = has_row.then(|| self.values.name(node));
        match name.filter(|name| name.contains('[') && !error.message.contains(name.as_str())) {
            Some(name) => error.note(format!("in the task {name}")),
            None => error,
        }
    }

    /// What is wrong with the run as a whole, once all that can be known beforehand is.
    pub(super) fn check_whole(&mut self, weights: &[f32]) -> Vec<Diagnostic> {
        let census = self.project.dag.borrow().census.clone();
        let steps = 0..self.workflow.steps.len();
        let is_wanted = |step: &usize| self.is_target[*step] || census[*step].total() + census[*step].unexpanded > 0;
        let reached = self.workflow.reached_from(steps.clone().filter(is_wanted));
        let mut errors = Vec::new();
        for step in steps.filter(|step| reached[*step]) {
            self.project.dag.borrow_mut().want(self.project.milestones[step].started);
            let has_unknown_tasks = census[step].unexpanded > 0 || self.cut_short.borrow().contains(&step);
            if has_unknown_tasks && self.values.rows_of(step).is_empty() {
                self.check_constant_inputs(step);
            }
            let params = self.workflow.steps[step].params.iter().map(|param| &self.workflow.params[*param]);
            errors.extend(params.filter(|param| self.values.is_unset(param)).map(|param| param.missing()));
        }
        for assert in &self.workflow.asserts {
            let is_unreached_param = |error: &Diagnostic| self.workflow.params.iter().any(|it| it.missing() == *error);
            match self.values.assert(assert, None) {
                Err(Halt::Fault(error)) if !is_unreached_param(&error) => errors.push(error),
                Err(Halt::Wait(_)) => {
                    let error = assert.condition.span.error("this can't be known before the run");
                    errors.push(error.help("move the `assert` into the step that it guards"));
                }
                _ => {}
            }
        }
        let cycle = self.project.dag.borrow_mut().measure(weights);
        errors.extend(cycle.map(|cycle| self.spell_out(&cycle)));
        errors.extend(self.take_faults());
        for used in self.workflow.column_uses.iter().filter(|used| used.step.is_none_or(|step| reached[step])) {
            errors.extend(self.values.check_column(used).err());
        }
        tidy_errors(&mut errors);
        errors
    }

    /// For a run that has come to a stand.
    pub fn cycle(&self) -> Option<Diagnostic> {
        let cycle = self.project.dag.borrow().cycle()?;
        Some(self.spell_out(&cycle))
    }

    fn spell_out(&self, cycle: &[Id]) -> Diagnostic {
        let has_row = |id: &&Id| matches!(self.project.dag.borrow()[**id].kind, Kind::Task | Kind::Expansion);
        let members: Vec<Id> = cycle.iter().filter(has_row).copied().collect();
        let mut names: Vec<String> = members.iter().take(LONGEST_CYCLE_SHOWN).map(|id| self.values.name(*id)).collect();
        names.dedup();
        if members.len() > LONGEST_CYCLE_SHOWN {
            names.push("...".into());
        }
        names.extend(names.first().cloned());
        let error = Diagnostic::new(format!("these tasks wait for each other: {}", names.join(" needs ")));
        let error = error.help("a task can use only what is written before it starts");
        members.first().map_or(error.clone(), |first| error.at(&self.values.step_of(*first).span))
    }
}
