//! The project's history: what all managers have recorded, one file for each run.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::rc::Rc;

use bstr::BString;
use rustc_hash::FxHashMap;

use super::compaction::{self, Compaction};
use super::entry::{Entry, RunStart, StepUsage, key_in};
use super::layout::{LedgerFile, check_format, create_layout, newest_run_on_disk, run_file, state_error};
use super::lease::{LeaseState, RunActivity};
use super::runs::{JobRecord, Liveness, Run};
use super::scripts::ScriptTexts;
use super::store::RecordStore;
use super::versions::Versions;
use crate::lang::{Diagnostic, Step};
use crate::record::{
    Appender, Attempt, Digest, Fingerprint, Follower, JobNumber, ReadSet, Seen, SideFile, SideFiles, Stamp, TaskResult,
    TaskSpec, Trace, decode,
};
use crate::sys;

/// What is in memory is built by applying entries, both when they are read and when they are added.
#[derive(Default)]
pub struct Ledger {
    /// Oldest first.
    pub runs: Vec<Run>,
    pub jobs: BTreeMap<JobNumber, JobRecord>,
    pub versions: Versions,
    pub side_files: SideFiles,
    read_sets: FxHashMap<Digest, Rc<ReadSet>>,
    scripts: ScriptTexts,
    store: RecordStore,
    lease: LeaseState,
}

/// Loading.
impl Ledger {
    /// Changes nothing on disk.
    pub fn load() -> Result<Ledger, Diagnostic> {
        check_format()?;
        // A file can vanish while it is read, if a manager is compacting.
        let mut attempts = (0..5).map(|_| Self::read_files());
        let settled = attempts.find(|read| !read.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotFound));
        settled.unwrap_or_else(Self::read_files).map_err(state_error)
    }

    fn read_files() -> io::Result<Ledger> {
        let mut ledger = Ledger::default();
        ledger.store = RecordStore::open(|entry| ledger.apply(entry))?;
        Ok(ledger)
    }

    /// Also gives the run that holds the lease, if one does. `on_wait` is called if finding that out takes a while.
    pub fn load_with_holder(on_wait: impl Fn(&Run)) -> Result<(Ledger, Option<Run>), Diagnostic> {
        let mut ledger = Ledger::load()?;
        loop {
            let (number, run) = (ledger.store.previous_run(), ledger.previous_run().cloned());
            if number == 0 || run.as_ref().is_some_and(|run| run.end.is_some()) {
                return Ok((ledger, None));
            }
            let activity = RunActivity::of(number);
            let is_active = match run.as_ref().map(|run| (run, run.liveness())) {
                None => activity.await_first_record(),
                Some((_, Liveness::Alive)) => return Ok((ledger, run)),
                Some((_, Liveness::Over)) => false,
                Some((run, Liveness::Unproved)) => activity.await_heartbeat(|| on_wait(run)),
            };
            // Meanwhile its manager may have written more, and another run may have followed it.
            ledger = Ledger::load()?;
            let unended = ledger.previous_run().filter(|run| run.end.is_none()).cloned();
            if ledger.store.previous_run() == number && unended.is_some() == run.is_some() {
                if !is_active {
                    ledger.lease = LeaseState::after_death_of(activity);
                    return Ok((ledger, None));
                } else if unended.is_some() {
                    return Ok((ledger, unended));
                }
            }
        }
    }

    /// What the last run was started with. Quicker than loading, since no result is indexed.
    pub fn last_start() -> Result<Option<RunStart>, Diagnostic> {
        check_format()?;
        let mut found = None;
        for file in LedgerFile::current().map_err(state_error)?.into_iter().rev() {
            let scanned = Follower::new(file.path()).scan_past_damage(|payload, _| {
                if key_in(payload).is_none()
                    && let Ok(Entry::RunStarted(start)) = decode(payload)
                    && start.has_request()
                {
                    found = Some(start);
                }
                Ok(())
            });
            scanned.map_err(state_error)?;
            if found.is_some() {
                break;
            }
        }
        Ok(found)
    }
}

/// Questions.
impl Ledger {
    /// The number of this process's run, whether or not that has begun.
    pub fn own_number(&self) -> u32 {
        self.store.own_run()
    }

    pub fn has_earlier_runs(&self) -> bool {
        self.store.previous_run() > 0
    }

    /// The run of the newest file. `None` while that file has no first record.
    pub(super) fn previous_run(&self) -> Option<&Run> {
        self.runs.last().filter(|run| run.start.number == self.store.previous_run())
    }

    /// The newest run that was asked to do work.
    pub fn last_run(&self) -> Option<&Run> {
        self.runs.iter().rfind(|run| !run.start.arguments.is_empty())
    }

    pub fn next_job_number(&self) -> JobNumber {
        self.jobs.last_key_value().map_or(1, |(number, _)| number + 1)
    }

    /// For each step's name, what its tasks used in the last run that ran any.
    pub fn usage_by_step(&self) -> FxHashMap<&str, StepUsage> {
        let steps = self.runs.iter().flat_map(|run| &run.steps).filter(|step| step.usage.ran > 0);
        steps.map(|step| (step.name.as_str(), step.usage)).collect()
    }

    /// The script that a task of `step` had with this fingerprint, as it was written.
    pub fn script_of(&self, fingerprint: &Fingerprint, step: &str) -> Option<&String> {
        self.scripts.get(fingerprint, step)
    }

    /// `None` only if the ledger is damaged.
    pub fn read_set(&self, id: Digest) -> Option<Rc<ReadSet>> {
        self.read_sets.get(&id).cloned()
    }

    /// All the sets of a trace.
    pub fn sets_of<'a>(&'a self, trace: &'a Trace) -> impl Iterator<Item = &'a ReadSet> {
        trace.set_ids().filter_map(|id| Some(&**self.read_sets.get(&id)?)).chain(trace.own.as_deref())
    }

    pub fn has_result(&self, key: Digest) -> bool {
        self.store.locate(key).is_some()
    }

    /// The task's last result.
    pub fn result(&self, key: Digest) -> Option<TaskResult> {
        self.store.read(self.store.locate(key)?)
    }

    /// Every result on record, oldest first, with whether it is its task's last.
    pub fn each_result(&self, visit: impl FnMut(TaskResult, bool)) -> io::Result<()> {
        self.store.each_result(visit)
    }

    /// Each task's last result, oldest first.
    pub fn each_last_result(&self, visit: impl FnMut(TaskResult)) -> io::Result<()> {
        self.store.each_last_result(visit)
    }

    pub(super) fn store(&self) -> &RecordStore {
        &self.store
    }
}

/// Recording.
impl Ledger {
    /// Until [`Ledger::begin`], the entry is only kept in memory.
    pub fn add(&mut self, entry: Entry) {
        self.store.push(&entry);
        self.apply(entry);
    }

    fn apply(&mut self, entry: Entry) {
        match (entry, self.runs.last_mut()) {
            (Entry::Seen(seen), _) => self.versions.add_seen(&seen),
            (Entry::Hashed(hashed), _) => self.versions.add_hashed(&hashed),
            (Entry::ReadSet(id, set), _) => drop(self.read_sets.insert(id, set.into())),
            (Entry::SideFile(side), _) => self.side_files.insert(*side),
            (Entry::Script(key, text), _) => self.scripts.insert(key, text),
            (Entry::RunStarted(start), _) => {
                let (steps, jobs, failures, end) = Default::default();
                self.runs.push(Run { start, steps, jobs, failures, end });
            }
            (Entry::Progress(progress), Some(run)) => run.update(progress),
            (Entry::Failure(failure), Some(run)) => run.failures.push(failure),
            (Entry::RunEnded(end), Some(run)) => run.end = Some(end),
            (Entry::Progress(_) | Entry::Failure(_) | Entry::RunEnded(_), None) | (Entry::Result(_), _) => {}
            (Entry::Submitting(batch), _) => {
                let (id, node, started_ms, drained_ms, is_gone) = Default::default();
                let record = JobRecord { batch: Rc::new(batch), id, node, started_ms, drained_ms, is_gone };
                let numbers = record.batch.first..record.batch.first + record.batch.count;
                self.jobs.extend(numbers.map(|number| (number, record.clone())));
            }
            (Entry::Submitted(first, ids), _) => {
                self.jobs.range_mut(first..).zip(ids).for_each(|((_, job), id)| job.id = Some(id));
            }
            (Entry::JobStarted { number, node, at_ms }, _) => {
                self.change_job(number, |job| (job.node, job.started_ms) = (Some(node), Some(at_ms)));
            }
            (Entry::JobDrained { number, at_ms }, _) => self.change_job(number, |job| job.drained_ms = Some(at_ms)),
            (Entry::JobGone(number), _) => self.change_job(number, |job| job.is_gone = true),
        }
    }

    fn change_job(&mut self, number: JobNumber, change: impl FnOnce(&mut JobRecord)) {
        self.jobs.get_mut(&number).map(change);
    }

    /// Adds the result of an attempt, unless that of the same or a later attempt is on record.
    pub fn add_result(&mut self, mut result: TaskResult) {
        if result.key == TaskSpec::ONLY_HASHES {
            return;
        }
        if let Some(known) = self.result(result.key) {
            if known.attempt >= result.attempt {
                return;
            }
            // An attempt that was killed has no trace. The one before still says which tasks it has to wait for.
            if !result.succeeded() && result.ended.trace.is_none() {
                result.ended.trace = known.ended.trace;
            }
            // An attempt can fail before it clears the old outputs, which are then still flow's own.
            if !result.succeeded() && !result.ended.has_cleared {
                result.is_source = known.is_source || known.job.is_none();
                (result.ended.outputs, result.sources) = (known.ended.outputs, known.sources);
                if result.ended.undeclared.is_empty() && result.fingerprint == known.fingerprint {
                    result.ended.undeclared = known.ended.undeclared;
                    result.ended.changed_input = result.ended.changed_input.or(known.ended.changed_input);
                }
            }
        }
        self.amend(result);
    }

    /// Makes this the task's last result, whichever attempt it is of.
    pub(super) fn amend(&mut self, result: TaskResult) {
        self.add(Entry::Result(Box::new(result)));
    }

    /// Notes that `path` changed while an attempt ran, whose success is on record. Gives the task's name.
    pub fn note_changed_input(&mut self, key: Digest, attempt: Attempt, path: &BString) -> Option<String> {
        let is_unmarked = |result: &TaskResult| result.attempt == attempt && result.ended.changed_input.is_none();
        let mut result = self.result(key).filter(|result| is_unmarked(result) && result.succeeded())?;
        result.ended.changed_input = Some(path.clone());
        let name = result.name.clone();
        self.amend(result);
        Some(name)
    }

    pub(super) fn note_stamp(&mut self, path: &[u8], stamp: Stamp) {
        if self.versions.seen(path) != Some(stamp) {
            self.add(Entry::Seen(Seen { path: path.into(), stamp }));
        }
    }

    pub(super) fn note_read_set(&mut self, id: Digest, set: &ReadSet) {
        if !self.read_sets.contains_key(&id) {
            self.add(Entry::ReadSet(id, set.clone().into()));
        }
    }

    pub(super) fn note_side_file(&mut self, reported: &SideFile) {
        if let Some(side) = self.side_files.updated(reported) {
            self.add(Entry::SideFile(side.into()));
        }
    }

    pub(super) fn note_script(&mut self, fingerprint: &Fingerprint, step: &Step) {
        if let Some(entry) = self.scripts.missing_entry(fingerprint, step) {
            self.add(entry);
        }
    }

    /// For flushing and syncing what has been added.
    pub fn appender(&mut self) -> &mut Appender {
        self.store.appender()
    }

    pub fn is_worth_compacting(&self) -> bool {
        compaction::is_due(&self.store)
    }

    /// Compacts all runs before this one. Results can't be looked up afterwards, so a manager does this last.
    pub fn compact(&mut self) -> io::Result<()> {
        // The results that this run has superseded are dropped, so its own must be on disk first.
        self.appender().sync()?;
        let Self { store, runs, jobs, versions, side_files, lease, .. } = self;
        Compaction { store, runs, jobs, versions, side_files }.run(lease)
    }
}

/// The lease.
impl Ledger {
    /// Creates this run's file, which takes the lease. `Ok(false)`: another manager got there first.
    pub fn begin(&mut self, start: RunStart) -> io::Result<bool> {
        let follows_crash = self.runs.last().is_some_and(|run| run.end.is_none());
        self.add(Entry::RunStarted(start));
        create_layout()?;
        // This run will remove journals whose results are in the previous file, which may not have been synced.
        if let Some(previous) = self.store.earlier().last().filter(|_| follows_crash) {
            sys::sync(&previous.handle)?;
        }
        self.lease.take(self.store.own_run(), self.store.appender())
    }

    /// A paused process may have lost its lease. Call this right before anything that could harm another manager.
    pub fn confirm_lease(&self) -> io::Result<()> {
        self.lease.confirm(self.own_number())
    }

    /// Whether another manager has been at work since this ledger was loaded.
    pub fn is_outdated(&self) -> bool {
        run_file(self.own_number(), "run").exists() || self.lease.has_predecessor_woken()
    }

    /// Whether this run's file has been removed, so that no later manager could find its jobs.
    pub fn is_wiped(&self) -> bool {
        newest_run_on_disk().is_ok_and(|newest| newest < self.own_number())
    }
}
