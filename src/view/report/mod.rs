//! A run's attempts, as one page for people and as a trace for programs.

mod page;
mod trace;

use rustc_hash::FxHashMap;

use super::history::{History, ended_ms};
use super::tasks::Membership;
use crate::lang::{Diagnostic, Id};
use crate::plan::Plan;
use crate::record::{Ended, Outcome, TaskResult, now_ms};
use crate::state::{Run, trouble};

pub struct Report<'a> {
    history: &'a History,
    run: Run,
    /// In the order in which they started.
    rows: Vec<Row>,
    /// Positions in `rows`, first to last. Empty without a plan.
    critical_path: Vec<usize>,
}

/// One attempt.
struct Row {
    result: TaskResult,
    is_running: bool,
    /// No later attempt at its task is on record.
    is_last: bool,
}

impl Row {
    fn state(&self) -> &'static str {
        match self.result.ended.outcome {
            _ if self.is_running => "running",
            Outcome::Succeeded if self.result.job.is_none() => "adopted",
            Outcome::Succeeded => "done",
            Outcome::Continues => "continued",
            Outcome::Interrupted => "interrupted",
            _ => "failed",
        }
    }

    fn cause(&self) -> String {
        if self.state() == "failed" { super::failure::cause(&self.result) } else { String::new() }
    }
}

impl<'a> Report<'a> {
    /// `with_earlier`: also the results of earlier runs that this one builds on.
    pub fn new(history: &'a History, run: Run, plan: Option<&Plan>, with_earlier: bool) -> Result<Self, Diagnostic> {
        let membership = plan.map(Membership::of);
        let steps: rustc_hash::FxHashSet<&str> = run.steps.iter().map(|step| step.name.as_str()).collect();
        let is_built_on = |result: &TaskResult| {
            membership.as_ref().map_or_else(|| steps.contains(result.step()), |it| it.may_have(result))
        };
        let mut rows = Vec::new();
        let read = history.ledger.each_result(|mut result, is_last| {
            let is_own = result.attempt.run == run.start.number;
            if is_own || with_earlier && is_last && is_built_on(&result) {
                // What is not shown would take most of the memory.
                (result.ended.outputs, result.ended.undeclared, result.fingerprint) = Default::default();
                rows.push(Row { result, is_running: false, is_last });
            }
        });
        read.map_err(trouble)?;
        for task in history.flying()?.into_iter().filter(|_| history.is_last(&run)) {
            let Some(started_ms) = task.started_ms else { continue };
            let mut ended = Ended::new(Outcome::Interrupted, started_ms);
            ended.usage.wall_us = now_ms().saturating_sub(started_ms) * 1000;
            rows.push(Row { result: task.spec.result(Some(task.job), ended), is_running: true, is_last: true });
        }
        // Of two records of one attempt, the later counts.
        let mut attempts = rustc_hash::FxHashSet::default();
        rows.reverse();
        rows.retain(|row| attempts.insert(row.result.attempt));
        rows.sort_by_cached_key(|row| (row.result.ended.started_ms, row.result.attempt));
        let critical_path = plan.zip(membership).map(|(plan, it)| critical_path(plan, &it, &rows)).unwrap_or_default();
        Ok(Self { history, run, rows, critical_path })
    }
}

/// From the task that ended last, back through the dependency that each had to wait for longest.
fn critical_path(plan: &Plan, membership: &Membership, rows: &[Row]) -> Vec<usize> {
    let task_of = |(position, row): (usize, &Row)| Some((*membership.by_key.get(&row.result.key)?, position));
    let mut positions: FxHashMap<Id, usize> = rows.iter().enumerate().filter_map(task_of).collect();
    let end_of = |(task, position): (Id, usize)| (ended_ms(&rows[position].result), position, task);
    let mut next = positions.iter().map(|(task, position)| end_of((*task, *position))).max();
    let mut path = Vec::new();
    while let Some((_, position, task)) = next {
        path.push(position);
        positions.remove(&task);
        let before = plan.dag().tasks_before(task);
        let ran_before = before.iter().filter_map(|task| Some((*task, *positions.get(task)?)));
        next = ran_before.filter(|(_, earlier)| *earlier < position).map(end_of).max();
    }
    path.reverse();
    path
}
