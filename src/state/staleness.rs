//! Decides whether a task whose dependencies are done must run.

use bstr::{BString, ByteSlice};
use rustc_hash::{FxHashMap, FxHashSet};

use super::contents::Service;
use super::disk::Disk;
use super::fingerprint::{Reason, Walk, Walker};
use super::named::{Named, edits_under_service};
use super::ownership::Ownership;
use super::present::{Present, align};
use super::spec::{HandedOut, sources_of};
use super::unused::{Unused, workflows_of};
use super::waiting::await_writers;
use super::{Entry, Ledger, OpenJob, Policy, Temps, adoption, trouble};
use crate::lang::eval::{Answer, Halt};
use crate::lang::{Diagnostic, Id, describe};
use crate::plan::{Plan, folders_above};
use crate::record::{Attempt, Digest, Kept, TaskResult, TaskSpec, Written};

#[derive(Debug)]
pub enum TaskStatus {
    /// It has been marked as done.
    Done,
    Stale(Reason),
    /// It has been put back, until temporary inputs have been made again.
    Postponed,
    /// A job of an earlier manager has it, or a task that writes one of its paths or where it gathers.
    InFlight(Attempt),
    /// It failed under an earlier manager of this same run.
    Failed(Box<TaskResult>),
    /// It can't even be described.
    Broken(Diagnostic),
}

/// What the user should hear of.
#[derive(Default)]
pub struct Findings {
    /// Outputs that were found edited, and stay.
    pub edited: Vec<BString>,
    /// Sources that are gone, of tasks that are up to date.
    pub archived: std::collections::BTreeSet<BString>,
    /// Counts of tasks.
    pub adopted: u32,
    pub kept: u32,
}

#[derive(Default)]
pub struct StalenessCheck {
    pub ledger: Ledger,
    pub policy: Policy,
    pub temps: Temps,
    pub findings: Findings,
    pub unused: Unused,
    pub(super) disk: Disk,
    pub(super) walker: Walker,
    pub(super) ownership: Ownership,
    pub(super) handed_out: HandedOut,
    /// Only before anything has run is it sure that no task before an adopted one has to.
    pub(super) may_adopt: bool,
    /// Tasks in earlier managers' jobs, by their key and by each of their paths.
    in_flight: FxHashMap<Digest, Attempt>,
    /// Those that have yet to land, with their keys.
    inherited: FxHashMap<Attempt, Digest>,
    /// Tasks that must run again to bring a temporary file back.
    revived: FxHashSet<Id>,
    /// For the tasks that must run again.
    pub(super) reasons: FxHashMap<Id, Reason>,
    serial: u32,
}

pub(super) fn halt(error: std::io::Error) -> Halt {
    Diagnostic::new(format!("can't read one of its files: {}", describe(&error))).into()
}

impl StalenessCheck {
    pub fn new(ledger: Ledger, policy: Policy, jobs: &[OpenJob]) -> Result<Self, Diagnostic> {
        let mut staleness = Self { ledger, policy, ..Self::default() };
        staleness.ledger.doubt_unrecorded_changes(jobs).map_err(trouble)?;
        for job in jobs {
            for spec in job.held_specs().map_err(trouble)? {
                staleness.inherited.insert(spec.attempt, spec.key);
                staleness.unused.inherit(&spec);
                let paths = spec.outputs.iter().map(|output| Digest::of(&output.path));
                staleness.in_flight.extend(paths.chain([spec.key]).map(|digest| (digest, spec.attempt)));
            }
        }
        Ok(staleness)
    }

    /// An inherited attempt has ended, or was given back.
    pub fn landed(&mut self, attempt: Attempt) {
        self.inherited.remove(&attempt).into_iter().for_each(|key| self.unused.landed(key));
    }

    pub fn next_attempt(&mut self) -> Attempt {
        self.serial += 1;
        Attempt { run: self.ledger.own_number(), serial: self.serial }
    }

    /// An inherited attempt at the task or at one of its paths, and whether that is still in flight.
    pub fn flight_of(&self, plan: &Plan, task: Id) -> Option<(Attempt, bool)> {
        if self.in_flight.is_empty() {
            return None;
        }
        let paths: Vec<Digest> = plan.outputs(task).iter().map(|output| Digest::of(&output.path)).collect();
        let attempts = paths.into_iter().chain([plan.key(task)]).filter_map(|digest| self.in_flight.get(&digest));
        attempts.map(|attempt| (*attempt, self.inherited.contains_key(attempt))).max_by_key(|(_, is_flying)| *is_flying)
    }

    pub fn examine(&mut self, plan: &mut Plan, task: Id) -> TaskStatus {
        let verdict = self.with_jobs_to_read(plan, |staleness, plan| staleness.try_examine(plan, task));
        match verdict {
            Ok(verdict) => verdict,
            Err(Halt::Fault(error)) => TaskStatus::Broken(error),
            Err(Halt::Wait(awaited)) => {
                plan.wait_for(task, awaited);
                TaskStatus::Postponed
            }
        }
    }

    /// A login node is no place to read terabytes.
    pub(super) fn with_jobs_to_read<T>(&mut self, plan: &mut Plan, work: impl FnOnce(&mut Self, &mut Plan) -> T) -> T {
        self.ledger.versions.touched.is_left_to_jobs = plan.pools.main != flow_executors::Kind::Local;
        let result = work(self, plan);
        self.ledger.versions.touched.is_left_to_jobs = false;
        self.ledger.versions.touched.take_last();
        result
    }

    /// Whether the task was found stale only until a job has read some large file.
    pub fn awaits_reading(&mut self, task: Id) -> bool {
        matches!(self.reasons.get(&task), Some(Reason::Touched(_))) && self.reasons.remove(&task).is_some()
    }

    fn stale(&mut self, task: Id, reason: Reason) -> TaskStatus {
        self.reasons.extend((reason != Reason::New).then(|| (task, reason.clone())));
        TaskStatus::Stale(reason)
    }

    /// One of the task's files that a job has yet to read.
    fn touched_input(&mut self, plan: &Plan, walk: &Walk) -> Option<BString> {
        let touched = &mut self.ledger.versions.touched;
        let folders =
            walk.inputs().flat_map(|it| it.folders()).filter_map(|it| self.walker.contents.files_in(plan, it));
        let mut in_folders = folders.filter_map(|(files, _)| touched.first_among(files.sampled.iter()));
        let found = touched.first_among(walk.inputs().flat_map(|inputs| &inputs.sampled)).or_else(|| in_folders.next());
        touched.take_last().or(found)
    }

    fn try_examine(&mut self, plan: &mut Plan, task: Id) -> Answer<TaskStatus> {
        let (flight, needs) = (self.flight_of(plan, task), plan.settled(task)?.needs.clone());
        if let Some((attempt, true)) = flight.filter(|_| !needs.is_service) {
            return Ok(TaskStatus::InFlight(attempt));
        }
        self.unused.check(plan, &mut self.ledger, &self.policy);
        if let Some(refusal) = self.unused.refusals.get(&plan.step_of(task)) {
            return Err(refusal.clone().into());
        }
        if let Some(attempt) = self.unused.awaited.get(&plan.step_of(task)) {
            return Ok(TaskStatus::InFlight(*attempt));
        }
        let record = self.ledger.result(plan.key(task));
        // A task that has never run needs no fingerprint yet, unless its inputs may be gone, or have to be read.
        let needs_look = plan.has_removed() || !plan.archived.is_empty() || self.ledger.versions.has_large_files();
        if record.is_none() && !self.may_adopt && !needs.is_service && !needs_look {
            return Ok(TaskStatus::Stale(Reason::New));
        }
        let named = || record.iter().flat_map(|record| &record.ended.undeclared);
        plan.symlinks().follow(named().filter(|it| it.stamp.kind.is_symlink()).map(|it| it.path[..].into()).collect());
        await_writers(plan, task, named().map(|seen| seen.path.as_slice()))?;
        let paths = named().map(|seen| seen.path.as_slice());
        self.unused.check_named((plan, plan.step_of(task)), &mut self.ledger, &self.policy, paths)?;
        let walk = self.walker.walk(plan, &mut self.ledger, task)?;
        if let Some(path) = self.touched_input(plan, &walk) {
            return Ok(self.stale(task, Reason::Touched(path)));
        }
        if needs.is_service {
            // It is started only for a task that must run.
            if self.may_adopt && record.is_none() && self.has_any_output(plan, task) {
                let adopted = self.adopted(plan, task, &walk)?;
                self.ledger.add_result(adopted);
            }
            let edits = record.map(|it| edits_under_service(plan, &mut self.ledger, &it, &walk)).unwrap_or_default();
            let service = Service {
                halves: [walk.halves[0], walk.halves[1].plus(edits)],
                removed: walk.removed_producers(),
                archived: walk.first_archived().cloned(),
            };
            self.walker.contents.set_service(plan, task, service);
            plan.finish(task, true);
            return Ok(TaskStatus::Done);
        }
        let has_been_tried =
            self.policy.failures_stand_from.zip(record.as_ref()).is_some_and(|(run, it)| it.attempt.run >= run);
        let reason = match &record {
            None => Reason::New,
            Some(record) if !record.succeeded() => {
                let is_recent = has_been_tried || flight.is_some_and(|(attempt, _)| attempt == record.attempt);
                let is_final = record.ended.outcome.is_blamed() && record.try_number > needs.retries;
                if is_recent && is_final && walk.matches(&record.fingerprint) {
                    return Ok(TaskStatus::Failed(Box::new(record.clone())));
                }
                Reason::Unfinished(record.ended.outcome.clone())
            }
            // It has just ended, and this machine may not show its outputs yet.
            Some(record)
                if flight.is_some_and(|(attempt, _)| attempt == record.attempt)
                    && walk.matches(&record.fingerprint)
                    && record.ended.changed_input.is_none()
                    && !self.revived.contains(&task)
                    && !self.is_forced(plan, task) =>
            {
                self.settle(plan, task, &record.ended.outputs);
                return Ok(TaskStatus::Done);
            }
            Some(record) => match self.compare(plan, task, &walk, record)? {
                Some(reason @ Reason::Touched(_)) => return Ok(self.stale(task, reason)),
                Some(reason) => reason,
                None => return Ok(TaskStatus::Done),
            },
        };
        if self.may_adopt
            && adoption::obstacle(self, plan, task)?.is_none()
            && !adoption::is_outdated(self, plan, task, &walk)
        {
            self.adopt(plan, task, &walk)?;
            return Ok(TaskStatus::Done);
        }
        if let Some(path) = walk.first_archived().filter(|_| !plan.is_beyond_limit(task)) {
            let (error, step) = (must_run_without(plan, path, &reason), &plan.values.step_of(task).name);
            let help = format!(
                "bring the file back, or let the step's earlier results stand with {} {step}",
                self.policy.keep_option
            );
            return Err(if reason.is_change() { error.help(help) } else { error }.into());
        }
        let producers = walk.removed_producers();
        if producers.is_empty() || plan.is_beyond_limit(task) {
            return Ok(self.stale(task, reason));
        }
        self.revived.extend(&producers);
        plan.wait_for_rerun(task, &producers);
        Ok(TaskStatus::Postponed)
    }

    /// Whether a result is from before the user gave the options that apply once.
    pub(super) fn is_from_earlier(&self, record: &TaskResult) -> bool {
        record.attempt.run < self.policy.failures_stand_from.unwrap_or(self.ledger.own_number())
    }

    /// A service runs only for its users, so forcing it forces them.
    pub(super) fn is_forced(&self, plan: &Plan, task: Id) -> bool {
        let is_named = |task: &Id| self.policy.forced_steps.contains(&plan.step_of(*task));
        let may_have_service = !self.policy.forced_steps.is_empty() && plan.has_services();
        is_named(&task) || may_have_service && self.walker.services_of(plan, task).iter().any(is_named)
    }

    pub(super) fn may_keep(&self, plan: &Plan, task: Id, record: &TaskResult) -> bool {
        self.policy.kept_steps.contains(&plan.step_of(task)) && record.succeeded() && self.is_from_earlier(record)
    }

    /// Gives what has changed since a success. If nothing has, or the user keeps it all the same, the task is done.
    fn compare(&mut self, plan: &mut Plan, task: Id, walk: &Walk, record: &TaskResult) -> Answer<Option<Reason>> {
        if self.is_from_earlier(record) && self.is_forced(plan, task) {
            return Ok(Some(Reason::Forced));
        }
        // Running it again within this run could go on for ever, if it is the task itself that changes a file.
        let is_old = record.attempt.run < self.ledger.own_number();
        let named = if is_old { Named::of(plan, &mut self.ledger, task, record)? } else { Named::default() };
        let step = &plan.workflow.steps[plan.step_of(task)];
        let is_same = walk.matches(&record.fingerprint) || walk.matches(record.made_with());
        let change = (!is_same).then(|| walk.difference(record, &step.script, &self.ledger));
        let disturbed = record.ended.changed_input.clone().filter(|_| is_old).map(Reason::Disturbed);
        let change = change
            .or(disturbed)
            .or(named.changed.as_ref().map(|it| Reason::Input(format!("{it}, which its script names,"))));
        let (is_kept, doubt) = (self.may_keep(plan, task, record), named.doubt(&step.name, self.policy.keep_option));
        let must_run =
            change.clone().filter(|_| !is_kept).or(self.revived.contains(&task).then_some(Reason::TempNeeded));
        let may_dangle = walk.first_archived().is_some() || !named.archived.is_empty() || is_kept;
        let outputs = match must_run {
            None => Present::of(self, plan, (task, record), may_dangle)?,
            Some(reason) => Err(reason),
        };
        let outputs = match (outputs, named.archived.first()) {
            // It would lose its outputs, and then fail.
            (Err(reason), Some(path)) if self.has_any_output(plan, task) && !plan.is_beyond_limit(task) => {
                let error = must_run_without(plan, path, &reason);
                return Err(error
                    .note(format!("its script names that file; --force {} runs it anyway", step.name))
                    .into());
            }
            (Err(reason), _) => return Ok(Some(reason)),
            (Ok(outputs), _) => outputs,
        };
        if let Some(path) = self.ledger.versions.touched.take_last() {
            return Ok(Some(Reason::Touched(path)));
        }
        if let Some(doubt) = doubt.clone().filter(|_| !is_kept) {
            return Err(doubt.into());
        }

        let despite = change.map(|it| it.to_string()).or(doubt.map(|_| "a file that its script names is gone".into()));
        let is_known_here = record.workflows.contains(&plan.file) && !record.is_source && record.step() == step.name;
        if despite.is_some() || record.fingerprint.is_format_1() || !is_known_here {
            let (fingerprint, workflows) = (walk.fingerprint.clone(), self.workflows_for(plan, Some(record)));
            let sources = sources_of(plan, &self.ledger, walk);
            let mut amended = TaskResult { fingerprint, workflows, sources, is_source: false, ..record.clone() };
            amended.name = plan.values.name(task);
            if let Some(despite) = despite {
                let (run, made_with) = (self.ledger.own_number(), record.made_with().clone());
                amended.kept = Some(Box::new(Kept { run, despite, made_with }));
                (amended.ended.changed_input, amended.ended.undeclared) = (None, named.present);
                self.findings.kept += 1;
            }
            self.note_script(plan, task, &amended.fingerprint);
            self.ledger.add(Entry::Result(Box::new(amended)));
        }
        let archived = named.archived.into_iter().chain(walk.first_archived().map(|it| (**it).into()));
        for source in archived {
            outputs.broken_links().for_each(|link| self.walker.contents.set_broken_link(&link, &source));
            self.findings.archived.insert(source);
        }
        outputs.removed.iter().for_each(|written| plan.note_removed(written));
        self.findings.edited.extend(outputs.edited);
        self.settle(plan, task, &outputs.outputs);
        Ok(None)
    }

    fn has_any_output(&mut self, plan: &Plan, task: Id) -> bool {
        plan.outputs(task).iter().any(|output| self.disk.look(&output.path).is_some())
    }

    /// For the task's next record.
    pub(super) fn workflows_for(&self, plan: &Plan, record: Option<&TaskResult>) -> Vec<String> {
        let mut workflows = record.map(|record| workflows_of(plan, &self.ledger, record)).unwrap_or_default();
        workflows.extend((!workflows.contains(&plan.file)).then(|| plan.file.clone()));
        workflows
    }

    /// Marks a task as done, with these outputs.
    fn settle(&mut self, plan: &mut Plan, task: Id, outputs: &[Written]) {
        let start = plan.all_outputs().start_of(task);
        for (index, written) in align(plan, task, outputs).into_iter().enumerate() {
            self.walker.contents.set_output(start + index, written);
        }
        self.revived.remove(&task);
        self.reasons.remove(&task);
        self.temps.watch(plan, task, outputs);
        plan.finish(task, true);
    }

    /// Whether the task has this fingerprint now.
    pub fn has_fingerprint(&mut self, plan: &Plan, task: Id, fingerprint: &crate::record::Fingerprint) -> bool {
        self.walker.walk(plan, &mut self.ledger, task).is_ok_and(|walk| walk.matches(fingerprint))
    }

    /// Takes a success of this run's own.
    pub fn accept(&mut self, plan: &mut Plan, task: Id, mut result: TaskResult) {
        plan.note_rewritten(task);
        // A new link to a large file that was only touched must not wake the tasks after it.
        for written in result.ended.outputs.iter_mut().filter(|written| written.stamp.is_sampled) {
            let earlier = self.ledger.result(result.key).into_iter().flat_map(|earlier| earlier.ended.outputs);
            for earlier in earlier.filter(|earlier| earlier.path == written.path) {
                written.stamp = self.ledger.versions.named_as(written.stamp, &earlier.stamp);
            }
        }
        result.ended.changed_input.iter().for_each(|path| self.forget(plan, path));
        // A script may have named one of them, and had it looked at before it was written.
        for path in result.ended.outputs.iter().map(|written| written.path.as_slice()) {
            [path].into_iter().chain(folders_above(path)).for_each(|path| plan.sources.forget(path));
        }
        // An input that was being made again while it ran is no fault of its own, and is mended within this run.
        let must_repeat = result.ended.changed_input.is_some() && plan.dag().is_overtaken(task);
        self.settle(plan, task, &result.ended.outputs);
        self.revived.extend(must_repeat.then_some(task));
        self.ledger.add_result(result);
    }

    /// At the end of a run: see [`HandedOut::note_added_files`].
    pub fn note_added_files(&mut self) -> Vec<(BString, String)> {
        self.handed_out.note_added_files(&mut self.ledger)
    }

    /// For an input that has changed during the run.
    pub fn forget(&mut self, plan: &Plan, path: &[u8]) {
        plan.sources.forget(path);
        self.walker.contents.forget(Some(path));
    }

    fn adopted(&mut self, plan: &Plan, task: Id, walk: &Walk) -> Answer<TaskResult> {
        let ended = adoption::ending(&mut self.disk, plan, task).map_err(halt)?;
        let (attempt, key, name) = (self.next_attempt(), plan.key(task), plan.values.name(task));
        let (fingerprint, workflows) = (walk.fingerprint.clone(), vec![plan.file.clone()]);
        Ok(TaskSpec { attempt, key, name, fingerprint, workflows, ..TaskSpec::default() }.result(None, ended))
    }

    fn adopt(&mut self, plan: &mut Plan, task: Id, walk: &Walk) -> Answer<()> {
        let result = self.adopted(plan, task, walk)?;
        self.note_script(plan, task, &walk.fingerprint);
        for written in result.ended.outputs.iter().filter(|written| self.disk.look(&written.path).is_none()) {
            plan.note_removed(written);
        }
        self.settle(plan, task, &result.ended.outputs);
        self.ledger.add_result(result);
        self.findings.adopted += 1;
        Ok(())
    }
}

/// The error for a task that has to run, and whose source is gone.
pub(super) fn must_run_without(plan: &Plan, path: &[u8], reason: &Reason) -> Diagnostic {
    let error = Diagnostic::new(format!("{} does not exist, and no step writes it", path.as_bstr()));
    let error = error.note(format!("a task that uses it has to run, since {reason}")).help("bring the file back");
    let place = plan.archived.iter().find(|(_, archived, _)| **archived == *path);
    place.map_or(error.clone(), |(.., span)| error.at(span))
}
