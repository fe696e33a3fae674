//! Counts how far the run has come, for the observer and for `flow status`.

use std::time::Duration;

use bstr::BString;
use flow_executors::{Kind, units};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Event, Manager};
use crate::lang::Diagnostic;
use crate::plan::{Plan, State};
use crate::record::TaskResult;
use crate::state::{Entry, Findings, JobCounts, Progress, StepProgress};
use crate::sys::Instant;

const SHOW_PERIOD: Duration = Duration::from_millis(100);
const WARNING_PERIOD: Duration = Duration::from_secs(30);

/// The counts, and what has been said already.
#[derive(Default)]
pub struct Tally {
    steps: Vec<StepProgress>,
    positions: FxHashMap<String, usize>,
    last_shown: Option<Instant>,
    last_recorded: Option<Instant>,
    last_warning: Option<Instant>,
    said: FxHashSet<String>,
    errors_at: FxHashMap<Option<u32>, u32>,
    notes_told: usize,
    edits_told: usize,
    has_told_of_archive: bool,
    /// Results were adopted or kept, which no job's journal could tell again.
    pub has_amended: bool,
    pub is_disk_full: bool,
}

impl Tally {
    pub fn new(plan: &Plan) -> Self {
        let progress = |(step, after): (&crate::lang::Step, _)| StepProgress {
            name: step.name.clone(),
            after,
            ..Default::default()
        };
        let steps: Vec<StepProgress> = plan.workflow.steps.iter().zip(plan.steps_before()).map(progress).collect();
        let positions = steps.iter().enumerate().map(|(position, step)| (step.name.clone(), position)).collect();
        Self { steps, positions, ..Self::default() }
    }

    pub fn add(&mut self, result: &TaskResult) {
        if let Some(position) = self.positions.get(result.step()) {
            self.steps[*position].usage.add(result);
        }
    }

    /// Whether `topic` comes up for the first time for this task's step.
    pub fn is_news(&mut self, topic: &str, result: &TaskResult) -> bool {
        self.said.insert(format!("{} {topic}", result.step()))
    }

    pub fn is_first_quota(&mut self) -> bool {
        self.said.insert("quota".into())
    }

    /// The summary counts the rest.
    pub fn is_worth_showing(&mut self, error: &Diagnostic) -> bool {
        let count = self.errors_at.entry(error.span.as_ref().map(|span| span.start)).or_default();
        *count += 1;
        *count <= 3
    }

    pub fn is_warning_due(&mut self) -> bool {
        let is_due = self.last_warning.is_none_or(|last| last.elapsed() > WARNING_PERIOD);
        self.last_warning = is_due.then(Instant::now).or(self.last_warning);
        is_due
    }
}

/// The params and limits of a run, for its report.
pub fn particulars(plan: &Plan) -> Vec<(String, String)> {
    let param = |param: &crate::lang::Param| Some((param.option(), plan.values.global(param.global).ok()?.to_string()));
    let pool = plan.pools.get(plan.pools.main);
    let limits = [
        ("executor", Some(pool.kind.to_string())),
        (
            "max_running_jobs",
            Some(pool.max_running_jobs()).filter(|most| *most < u32::MAX).map(|most| most.to_string()),
        ),
        ("max_cores", pool.limits.max_cores.map(|most| most.to_string())),
        ("max_total_cores", pool.limits.max_total_cores.map(|most| most.to_string())),
        ("max_mem", pool.limits.max_mem.map(units::size)),
        ("max_walltime", pool.limits.max_walltime.map(units::duration)),
    ];
    let limits = limits.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?)));
    plan.workflow.params.iter().filter_map(param).chain(limits).collect()
}

impl Manager<'_> {
    /// Tells the dispatcher what is still to come.
    pub(super) fn note_outlook(&mut self) {
        for (census, step) in self.plan.dag().census.iter().zip(&mut self.dispatcher.steps) {
            step.coming = census.count(State::Waiting) + census.unexpanded;
        }
    }

    /// Passes on what planning and judging have come across.
    pub(super) fn report_findings(&mut self) {
        const MOST_EDITS_NAMED: usize = 5;
        for note in self.plan.notes_from(self.tally.notes_told) {
            self.tally.notes_told += 1;
            self.observer.observe(Event::Note(&note));
        }
        let Findings { edited, archived, adopted, kept } = std::mem::take(&mut self.staleness.findings);
        let named = MOST_EDITS_NAMED.saturating_sub(self.tally.edits_told).min(edited.len());
        for path in &edited[..named] {
            self.observer.observe(Event::Note(&format!(
                "{path} was edited since flow wrote it; it stays, and is used as it is"
            )));
        }
        if named > 0 && named < edited.len() {
            self.observer.observe(Event::Note(&format!("so were {} more outputs", edited.len() - named)));
        }
        self.tally.edits_told += edited.len();
        let sources = std::mem::take(&mut self.staleness.unused.kept);
        self.tally.has_amended |= adopted + kept + sources > 0;
        let tasks = |count: u32| if count == 1 { "1 task".to_owned() } else { format!("{count} tasks") };
        let gone = archived.first().filter(|_| !std::mem::replace(&mut self.tally.has_told_of_archive, true));
        let notes = [
            (adopted > 0).then(|| format!("took the existing outputs of {} as done", tasks(adopted))),
            (kept > 0).then(|| format!("kept the results of {} that would have run again", tasks(kept))),
            (sources > 0).then(|| format!("from now on, the outputs of {} count as your own files", tasks(sources))),
            gone.map(|path| match archived.len() {
                1 => format!("the input {path} is gone; the results that were made from it stay"),
                _ => format!("inputs such as {path} are gone; the results that were made from them stay"),
            }),
        ];
        notes.iter().flatten().for_each(|note| self.observer.observe(Event::Note(note)));
    }

    /// Says it once for each step.
    pub(super) fn warn_of_changed_input(&mut self, path: &BString, task: &str) {
        if self.tally.said.insert(format!("{} disturbed", task.split('[').next().unwrap_or(task))) {
            let warning = format!("{path} changed while {task} ran, so that will run again next time");
            self.observer.observe(Event::Warning(&warning));
        }
    }

    pub(super) fn report_progress(&mut self, is_last: bool) {
        // Thousands of steps are counted less often.
        let period = SHOW_PERIOD.max(Duration::from_micros(100) * self.tally.steps.len() as u32);
        if self.options.cancels || !is_last && self.tally.last_shown.is_some_and(|last| last.elapsed() < period) {
            return;
        }
        self.tally.last_shown = Some(Instant::now());
        let dag = self.plan.dag();
        for (index, step) in self.tally.steps.iter_mut().enumerate() {
            let (census, state) = (&dag.census[index], &self.dispatcher.steps[index]);
            (step.total, step.done) = (census.total(), census.count(State::Done));
            // A step that a failure keeps from being expanded still has unknown tasks.
            step.is_growing = census.unexpanded > 0 || step.is_growing && !self.plan.values.is_expanded(index);
            (step.failed, step.blocked) = (census.count(State::Failed), census.count(State::Blocked));
            (step.running, step.queued) = (state.running, state.queued);
        }
        let (queued, running) = self.dispatcher.job_counts();
        let on_cluster = self.jobs.values().map(|tracked| tracked.job.batch.executor).find(|kind| *kind != Kind::Local);
        let limit = on_cluster.map_or(0, |kind| self.plan.pools.get(kind).max_running_jobs());
        let jobs = JobCounts { queued, running, limit, remark: self.links.iter().find_map(|link| link.remark.clone()) };
        self.observer.observe(Event::Progress(&self.tally.steps, &jobs));

        let period = (self.began.elapsed() / 500).clamp(Duration::from_millis(500), Duration::from_secs(10));
        let Some(known) = self.staleness.ledger.runs.last() else { return };
        if is_last || self.tally.last_recorded.is_none_or(|last| last.elapsed() >= period) {
            let is_new = |(index, step): &(u32, &StepProgress)| known.steps.get(*index as usize) != Some(step);
            let steps: Vec<_> =
                (0..).zip(&self.tally.steps).filter(is_new).map(|(at, step)| (at, step.clone())).collect();
            if !steps.is_empty() || jobs != known.jobs {
                self.tally.last_recorded = Some(Instant::now());
                self.staleness.ledger.add(Entry::Progress(Progress { steps, jobs }));
            }
        }
    }
}
