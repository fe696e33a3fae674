//! What follows from the files that a task was seen to use: which tasks it comes after, and whether it is up to date.
//!
//! A trace is a few sets of paths, and most tasks of a step have the same. So each answer is worked out once for a set
//! and a step. `writers` finds the tasks behind a set's paths, and `changes` compares the paths with how they are now.

mod changes;
mod folders;
mod writers;

use std::rc::Rc;

use bstr::BString;
use rustc_hash::{FxHashMap, FxHashSet};

use super::ledger::Ledger;
use super::ownership::is_as_written;
use super::reason::Reason;
use crate::config::SettingValues;
use crate::lang::eval::{Answer, NoValue};
use crate::lang::{Diagnostic, Id, Setting, Value};
use crate::plan::{Plan, Rendered};
use crate::record::{
    Digest, Evidence, FileMetadata, Matches, Outcome, ReadSet, TaskResult, Trace, Variable, Wildcard, folder_of, join,
    move_aside,
};
pub use changes::SeenChanges;
use changes::SetComparison;
use folders::FolderCache;
use writers::{SetWriters, WriterSearch};

/// Beyond this, tasks mostly have sets of their own, which nothing asks about twice.
const MOST_REMEMBERED: usize = 4096;

/// What the trace of an attempt that has just ended shows.
pub enum Review {
    Sound,
    /// It used outputs whose tasks have yet to be checked. Its result is compared with them afterwards.
    Unsettled,
    /// It looked at this path before that was written.
    TooEarly(BString),
}

#[derive(Default)]
pub struct SeenReads {
    /// By step and the id of a software set, how many tasks are up to date with it.
    pub software_counts: FxHashMap<(usize, Digest), u32>,
    writers: FxHashMap<(Digest, usize), Rc<SetWriters>>,
    changes: FxHashMap<(Digest, usize), Rc<SeenChanges>>,
    folders: FolderCache,
    /// For each task that this run has seen succeed, how many attempts had been handed out by then, plus one.
    ended_after: Vec<u32>,
    /// By step, folders that one of its tasks listed too early. Its other tasks are likely to list them too.
    listed_too_early: FxHashMap<usize, Vec<BString>>,
    /// Each a step, and the step and column of an output that it uses.
    advised: FxHashSet<(usize, usize, u16)>,
}

pub fn is_watched(settings: &SettingValues) -> bool {
    !matches!(settings.get(Setting::Watch), Value::Bool(false))
}

/// The record's trace, unless watching has been turned off since.
pub fn trace_of<'a>(plan: &Plan, task: Id, record: &'a TaskResult) -> Option<&'a Trace> {
    record.ended.trace.as_ref().filter(|_| is_task_watched(plan, task))
}

fn is_task_watched(plan: &Plan, task: Id) -> bool {
    plan.task_settings(task).is_ok_and(|it| is_watched(&it.values))
}

fn input_wildcards(script: &Rendered) -> impl Iterator<Item = &Wildcard> {
    script.wildcards.iter().filter(|(_, is_input)| *is_input).map(|(wildcard, _)| wildcard)
}

fn remember<T>(cache: &mut FxHashMap<(Digest, usize), Rc<T>>, key: (Digest, usize), value: &Rc<T>) {
    if cache.len() >= MOST_REMEMBERED {
        cache.clear();
    }
    cache.insert(key, value.clone());
}

/// Which tasks it comes after.
impl SeenReads {
    /// `id` is `None` for a set that only this task has.
    fn writers_of(
        &mut self,
        plan: &Plan,
        ledger: &Ledger,
        task: Id,
        id: Option<Digest>,
        set: &ReadSet,
    ) -> Rc<SetWriters> {
        let key = id.map(|id| (id, plan.step_of(task)));
        if let Some(known) = key.and_then(|key| self.writers.get(&key)).filter(|known| known.is_current(plan)) {
            return known.clone();
        }
        let writers = Rc::new(WriterSearch::new(plan, ledger, task, &self.ended_after).run(set));
        if let Some(key) = key.filter(|_| !writers.is_for_one_task) {
            remember(&mut self.writers, key, &writers);
        }
        writers
    }

    fn writers_in(&mut self, plan: &Plan, ledger: &Ledger, task: Id, trace: &Trace) -> Vec<Rc<SetWriters>> {
        let shared = trace.set_ids().filter_map(|id| Some((id, ledger.read_set(id)?)));
        let mut all: Vec<_> = shared.map(|(id, set)| self.writers_of(plan, ledger, task, Some(id), &set)).collect();
        all.extend(trace.own.iter().map(|own| self.writers_of(plan, ledger, task, None, own)));
        all
    }

    /// Waits for the tasks whose outputs the task used last time.
    pub fn await_writers(&mut self, plan: &Plan, ledger: &Ledger, task: Id, trace: &Trace) -> Answer<()> {
        self.writers_in(plan, ledger, task, trace).iter().try_for_each(|writers| writers.await_all(plan, task))
    }

    /// Before the task starts, waits for the tasks whose outputs its script's wildcards would match. Gives those whose
    /// outputs among them are temporary, and have been removed.
    pub fn await_wildcards(&mut self, plan: &Plan, ledger: &Ledger, task: Id, script: &Rendered) -> Answer<Vec<Id>> {
        if !is_task_watched(plan, task) {
            return Ok(Vec::new());
        }
        let unmatched = |it: &Wildcard| Matches { wildcard: it.clone(), names: Vec::new(), evidence: Evidence::Used };
        let wildcards = input_wildcards(script).map(unmatched).collect();
        let listed = self.listed_too_early.get(&plan.step_of(task)).cloned().unwrap_or_default();
        let set = ReadSet { wildcards, listed, ..ReadSet::default() };
        if set.count() == 0 {
            return Ok(Vec::new());
        }
        let writers = self.writers_of(plan, ledger, task, Some(set.id()), &set);
        writers.await_all(plan, task)?;
        Ok(writers.hold_temps(plan, task))
    }

    /// What the script's wildcards match now.
    pub fn matches_of(&mut self, plan: &Plan, task: Id, script: &Rendered) -> Vec<BString> {
        let mut paths = Vec::new();
        for wildcard in input_wildcards(script).filter(|_| is_task_watched(plan, task)) {
            paths.extend(self.folders.expand(plan, wildcard).iter().map(|name| join(&wildcard.folder, name)));
        }
        paths
    }

    /// For a task that must run: keeps the temporary outputs that it used last time. Gives the tasks of those that
    /// have been removed.
    pub fn hold_temps(&mut self, plan: &Plan, ledger: &Ledger, task: Id, trace: &Trace) -> Vec<Id> {
        self.writers_in(plan, ledger, task, trace).iter().flat_map(|writers| writers.hold_temps(plan, task)).collect()
    }

    /// Fails if the attempt shows a cycle.
    pub fn review(&mut self, plan: &Plan, ledger: &mut Ledger, task: Id, result: &TaskResult) -> Answer<Review> {
        let Some(trace) = &result.ended.trace else { return Ok(Review::Sound) };
        let all = self.writers_in(plan, ledger, task, trace);
        let has_succeeded = result.succeeded();
        let pending = all.iter().filter_map(|writers| writers.pending.as_ref());
        if let Some(pending) = pending.clone().find(|it| it.will_run || !has_succeeded) {
            self.learn(plan, task, ledger, trace, &pending.path);
            return Ok(Review::TooEarly(pending.path.clone()));
        }
        if pending.count() > 0 {
            return Ok(Review::Unsettled);
        }
        if let Some(path) = self.changed_meanwhile(plan, ledger, task, result, &all) {
            self.learn(plan, task, ledger, trace, &path);
            return Ok(Review::TooEarly(path));
        }
        let read: Vec<&(BString, Id)> = all.iter().flat_map(|writers| &writers.reads_of_later).collect();
        if !read.is_empty() && read.iter().all(|(path, writer)| hide_from_walk(plan, ledger, trace, path, *writer)) {
            return Ok(Review::TooEarly(read[0].0.clone()));
        }
        let missed = all.iter().filter_map(|it| it.miss_of_later.as_ref()).filter(|_| result.ended.outcome.is_blamed());
        read.into_iter()
            .chain(missed)
            .next()
            .map_or(Ok(Review::Sound), |(path, writer)| Err(cycle(plan, task, *writer, path)))
    }

    fn learn(&mut self, plan: &Plan, task: Id, ledger: &Ledger, trace: &Trace, path: &BString) {
        let known = self.listed_too_early.entry(plan.step_of(task)).or_default();
        // A folder that only this task lists is of no use to the others.
        let mut shared = trace.shared.iter().filter_map(|id| ledger.read_set(*id));
        if !known.contains(path) && shared.any(|set| set.listed.contains(path)) {
            known.push(path.clone());
        }
    }

    /// For a result of this run: an output that was written, or removed, after the attempt looked at it.
    fn changed_meanwhile(
        &mut self,
        plan: &Plan,
        ledger: &mut Ledger,
        task: Id,
        result: &TaskResult,
        all: &[Rc<SetWriters>],
    ) -> Option<BString> {
        let is_late = |ended_after: u32| ended_after > result.attempt.serial;
        let mut listed = all.iter().filter_map(|writers| writers.last_in_listed.as_ref());
        if let Some((_, folder)) = listed.find(|(ended_after, _)| is_late(*ended_after)) {
            return Some(folder.clone());
        }
        let may_differ = all.iter().any(|writers| is_late(writers.last_ended_after) || !writers.temps.is_empty());
        let trace = result.ended.trace.as_ref().filter(|_| may_differ)?;
        let sets: Vec<Rc<ReadSet>> = trace.set_ids().filter_map(|id| ledger.read_set(id)).collect();
        let mut comparison = SetComparison::new(plan, ledger, &mut self.folders, task, true);
        let mut sets = sets.iter().map(|set| &**set).chain(trace.own.as_deref());
        Some(sets.find_map(|set| comparison.run(set).changed)?.path)
    }

    /// The `input` lines that would declare what the attempt used of other steps, each only once in a run.
    pub fn advice(&mut self, plan: &Plan, ledger: &Ledger, task: Id, trace: &Trace) -> Vec<String> {
        let (step, mut lines) = (plan.step_of(task), Vec::new());
        for used in self.writers_in(plan, ledger, task, trace).iter().flat_map(|writers| &writers.columns) {
            if self.advised.insert((step, used.step, used.column)) {
                lines.push(used.advice(plan, task));
            }
        }
        lines
    }

    /// Call it for each task that this run sees succeed. `attempts` have been handed out so far.
    pub fn note_success(&mut self, plan: &Plan, task: Id, result: &TaskResult, attempts: u32) {
        self.ended_after.resize(self.ended_after.len().max(task as usize + 1), 0);
        self.ended_after[task as usize] = attempts + 1;
        self.folders.note_outputs(plan, task, &result.ended.outputs);
    }

    /// Call it when tasks that were done are to run again.
    pub fn forget(&mut self) {
        self.writers.clear();
        self.changes.clear();
    }
}

/// Whether it is up to date.
impl SeenReads {
    /// Call it once the task's writers are done.
    pub fn changes(&mut self, plan: &Plan, ledger: &mut Ledger, task: Id, record: &TaskResult) -> SeenChanges {
        let Some(trace) = trace_of(plan, task, record) else { return SeenChanges::default() };
        // A result of this run is not repeated for a source that was edited since, or the run might never end.
        if record.attempt.run == ledger.own_number() && record.ended.outcome != Outcome::Continues {
            let all = self.writers_in(plan, ledger, task, trace);
            let changed = self.changed_meanwhile(plan, ledger, task, record, &all);
            return changed.map(SeenChanges::of_file).unwrap_or_default();
        }
        let mut all = SeenChanges::default();
        for id in trace.set_ids() {
            all.add(&self.changes_in(plan, ledger, task, id));
        }
        if let Some(own) = &trace.own {
            all.add(&SetComparison::new(plan, ledger, &mut self.folders, task, false).run(own));
        }
        all
    }

    fn changes_in(&mut self, plan: &Plan, ledger: &mut Ledger, task: Id, id: Digest) -> Rc<SeenChanges> {
        let key = (id, plan.step_of(task));
        if let Some(known) = self.changes.get(&key) {
            return known.clone();
        }
        let changes = Rc::new(match ledger.read_set(id) {
            Some(set) => SetComparison::new(plan, ledger, &mut self.folders, task, false).run(&set),
            None => SeenChanges::of_file("the record of the files".into()),
        });
        // If a job has yet to read one of the files, every other task has to find that too.
        if !ledger.versions.touched.has_latest() {
            remember(&mut self.changes, key, &changes);
        }
        changes
    }

    /// For `--keep`: the trace as it would be if the task had just run.
    pub fn brought_up_to_date(&mut self, plan: &Plan, ledger: &mut Ledger, task: Id, trace: &Trace) -> Trace {
        let mut refresh = |ledger: &mut Ledger, set: &ReadSet| {
            SetComparison::new(plan, ledger, &mut self.folders, task, false).refreshed(set)
        };
        let own = trace.own.as_ref().map(|own| refresh(ledger, own).into());
        let mut store = |id: Digest| {
            let set = ledger.read_set(id).map(|set| refresh(ledger, &set)).unwrap_or_default();
            let id = set.id();
            ledger.note_read_set(id, &set);
            id
        };
        let current =
            |it: &Variable| Some(Variable::current(&it.name)).filter(|now| now.hash.is_some()).unwrap_or(it.clone());
        let (software, shared) = (store(trace.software), trace.shared.iter().copied().map(store).collect());
        Trace { software, shared, own, variables: trace.variables.iter().map(current).collect() }
    }
}

/// A variable that is not set now has not changed, since the user may only be in another shell.
pub fn changed_variable(trace: &Trace) -> Option<Reason> {
    let has_changed = |it: &&Variable| Variable::current(&it.name).hash.is_some_and(|now| Some(now) != it.hash);
    trace.variables.iter().find(has_changed).map(|it| Reason::Input(format!("the variable {}", it.name)))
}

/// A task that reads all that a folder holds may meet an old output of a task that comes after it. A run from scratch
/// would not have that yet, so it is moved away, and made again in its turn. Gives whether it is out of the way.
fn hide_from_walk(plan: &Plan, ledger: &mut Ledger, trace: &Trace, path: &[u8], writer: Id) -> bool {
    let has_listed = |set: &ReadSet| {
        let mut folders = set.listed.iter().chain(set.wildcards.iter().map(|it| &it.wildcard.folder));
        folders.any(|folder| folder == folder_of(path))
    };
    let output = plan.all_outputs().covering(path).map(|output| output.path.clone());
    let record = ledger.result(plan.key(writer)).filter(|it| it.job.is_some() && ledger.sets_of(trace).any(has_listed));
    let written = record.into_iter().flat_map(|it| it.ended.outputs).find(|it| Some(&**it.path) == output.as_deref());
    written.is_some_and(|written| {
        plan.sources.forget(&written.path);
        FileMetadata::fresh(&written.path).is_none()
            || is_as_written(ledger, &written)
                && ledger.confirm_lease().is_ok()
                && move_aside(&written.path, "partial").is_ok()
    })
}

fn cycle(plan: &Plan, reader: Id, writer: Id, path: &BString) -> NoValue {
    let (step, [reader, writer]) = (&plan.values.step_of(writer).name, [reader, writer].map(|it| plan.values.name(it)));
    let error = Diagnostic::new(format!("{reader} and {writer} depend on each other"))
        .note(format!("{reader} tried to read {path}, which {writer} writes"))
        .note(format!("{writer} has to wait for {reader}, as it uses what that makes"));
    let help = format!(
        "change one of the scripts, or move {path} away if {reader} can do without it; if {step} no longer uses the \
         other's output, run with --force {step}"
    );
    error.help(help).into()
}
