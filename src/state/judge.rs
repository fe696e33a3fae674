//! Decides whether a task whose dependencies are done must run.

use bstr::BString;
use rustc_hash::{FxHashMap, FxHashSet};

use super::disk::{Disk, stamp_of};
use super::fingerprint::{Contents, Reason, Walk};
use super::ownership::{Conflict, Ownership, Standing};
use super::{Ledger, OpenJob, Temps, trouble};
use crate::lang::eval::{Answer, Halt};
use crate::lang::{Bytes, Diagnostic, Id, describe};
use crate::plan::{Part, Plan};
use crate::record::{Attempt, Digest, Ended, Outcome, Stamp, Stat, TaskResult, TaskSpec, Written, now_ms};

/// What the user allows, for this run only.
#[derive(Clone, Debug, Default)]
pub struct Policy {
    pub forced_steps: Vec<usize>,
    pub overwrite: bool,
    pub adopt: bool,
    /// Failures from this run on are final, as they would be had one manager seen them all.
    pub failures_stand_from: Option<u32>,
}

#[derive(Debug)]
pub enum Verdict {
    /// It has been marked as done.
    Done,
    Stale(Reason),
    /// It has been put back, until temporary inputs have been made again.
    Postponed,
    /// A job of an earlier manager has it, or a task that writes one of its paths.
    InFlight(Attempt),
    /// It failed under an earlier manager of this same run.
    Failed(Box<TaskResult>),
    /// It can't even be described.
    Broken(Diagnostic),
}

#[derive(Default)]
pub struct Judge {
    pub ledger: Ledger,
    pub policy: Policy,
    pub temps: Temps,
    /// Outputs that were found edited, and stay.
    pub edited: Vec<BString>,
    pub adopted: u32,
    pub(super) disk: Disk,
    pub(super) contents: Contents,
    ownership: Ownership,
    /// Tasks in earlier managers' jobs, by their key and by each of their paths.
    in_flight: FxHashMap<Digest, Attempt>,
    inherited: FxHashSet<Attempt>,
    /// Tasks that must run again to bring a temporary file back.
    revived: FxHashSet<Id>,
    /// For the tasks that must run again.
    pub(super) reasons: FxHashMap<Id, Reason>,
    serial: u32,
}

fn halt(error: std::io::Error) -> Halt {
    Diagnostic::new(format!("can't read one of its files: {}", describe(&error))).into()
}

impl Judge {
    pub fn new(ledger: Ledger, policy: Policy, jobs: &[OpenJob]) -> Result<Self, Diagnostic> {
        let mut judge = Self { ledger, policy, ..Self::default() };
        judge.ledger.doubt_unrecorded_changes(jobs).map_err(trouble)?;
        for job in jobs {
            for spec in job.held_specs().map_err(trouble)? {
                judge.inherited.insert(spec.attempt);
                let paths = spec.outputs.iter().map(|output| Digest::of(&output.path));
                judge.in_flight.extend(paths.chain([spec.key]).map(|digest| (digest, spec.attempt)));
            }
        }
        Ok(judge)
    }

    /// An inherited attempt has ended, or was given back.
    pub fn landed(&mut self, attempt: Attempt) {
        self.inherited.remove(&attempt);
        self.disk.note_writes();
    }

    pub(super) fn next_attempt(&mut self) -> Attempt {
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
        attempts.map(|attempt| (*attempt, self.inherited.contains(attempt))).max_by_key(|(_, is_flying)| *is_flying)
    }

    pub fn examine(&mut self, plan: &mut Plan, task: Id) -> Verdict {
        match self.try_examine(plan, task) {
            Ok(verdict) => verdict,
            Err(Halt::Fault(error)) => Verdict::Broken(error),
            Err(Halt::Wait(awaited)) => {
                plan.wait_for(task, awaited);
                Verdict::Postponed
            }
        }
    }

    fn try_examine(&mut self, plan: &mut Plan, task: Id) -> Answer<Verdict> {
        let (flight, needs) = (self.flight_of(plan, task), plan.settled(task)?.needs.clone());
        if let Some((attempt, true)) = flight.filter(|_| !needs.is_service) {
            return Ok(Verdict::InFlight(attempt));
        }
        let record = self.ledger.result(plan.key(task));
        // A task that has never run needs no fingerprint yet, unless its inputs may be gone.
        let is_plainly_new = record.is_none() && !self.policy.adopt && !needs.is_service && !plan.has_removed();
        if is_plainly_new {
            return Ok(Verdict::Stale(Reason::New));
        }
        let named = record.iter().flat_map(|record| &record.ended.undeclared).map(|seen| seen.path.as_slice());
        await_writers(plan, task, named)?;
        let walk = self.contents.walk(plan, &mut self.ledger, task)?;
        if needs.is_service {
            // It is started only for a task that must run. To its users it is what it would be started as.
            let start = plan.all_outputs().start_of(task);
            let stamp = Stamp { content: walk.fingerprint.whole, ..Stamp::default() };
            (0..plan.outputs(task).len()).for_each(|index| self.contents.set_output(start + index, stamp));
            plan.finish(task, true);
            return Ok(Verdict::Done);
        }
        let is_of_this_run =
            |record: &TaskResult| self.policy.failures_stand_from.is_some_and(|run| record.attempt.run >= run);
        let has_been_tried = record.as_ref().is_some_and(is_of_this_run);
        let reason = match record {
            None => Reason::New,
            Some(record) if !record.succeeded() => {
                let is_recent = has_been_tried || flight.is_some_and(|(attempt, _)| attempt == record.attempt);
                let is_final = record.ended.outcome.is_blamed() && record.try_number > needs.retries;
                if is_recent && is_final && record.fingerprint.whole == walk.fingerprint.whole {
                    return Ok(Verdict::Failed(Box::new(record)));
                }
                Reason::Unfinished(record.ended.outcome)
            }
            // It has just ended, and this machine may not show its outputs yet.
            Some(record)
                if flight.is_some_and(|(attempt, _)| attempt == record.attempt)
                    && record.fingerprint.whole == walk.fingerprint.whole
                    && record.ended.changed_input.is_none()
                    && !self.revived.contains(&task)
                    && !self.policy.forced_steps.contains(&plan.step_of(task)) =>
            {
                self.settle(plan, task, &record.ended.outputs);
                return Ok(Verdict::Done);
            }
            Some(record) => match self.compare(plan, task, &walk, &record)? {
                Some(reason) => reason,
                None => return Ok(Verdict::Done),
            },
        };
        if self.policy.adopt && !has_been_tried && self.adopt(plan, task, &walk, &reason)? {
            return Ok(Verdict::Done);
        }
        let producers = walk.removed_producers();
        if producers.is_empty() || plan.is_beyond_limit(task) {
            self.reasons.extend((reason != Reason::New).then(|| (task, reason.clone())));
            return Ok(Verdict::Stale(reason));
        }
        self.revived.extend(&producers);
        plan.wait_for_rerun(task, &producers);
        Ok(Verdict::Postponed)
    }

    /// Gives what has changed since a success. If nothing has, the task is done.
    fn compare(&mut self, plan: &mut Plan, task: Id, walk: &Walk, record: &TaskResult) -> Answer<Option<Reason>> {
        let first_run = self.policy.failures_stand_from.unwrap_or(self.ledger.own_number());
        if record.attempt.run < first_run && self.policy.forced_steps.contains(&plan.step_of(task)) {
            return Ok(Some(Reason::Forced));
        }
        if record.fingerprint.whole != walk.fingerprint.whole {
            return Ok(Some(walk.difference(&record.fingerprint, &plan.values.step_of(task).script, &self.ledger)));
        }
        if self.revived.contains(&task) {
            return Ok(Some(Reason::TempNeeded));
        }
        // Running it again within this run could go on for ever, if it is the task itself that changes the file.
        if record.attempt.run < self.ledger.own_number() {
            if let Some(path) = &record.ended.changed_input {
                return Ok(Some(Reason::Disturbed(path.clone())));
            }
            for seen in &record.ended.undeclared {
                if self.ledger.ran_on_cluster(record) && plan.all_outputs().covering(&seen.path).is_some() {
                    Stat::refresh(&seen.path);
                    plan.sources.forget(&seen.path);
                }
                let is_same = match plan.sources.get(&seen.path.as_slice().into()) {
                    Some(found) => {
                        let now = stamp_of(&mut self.ledger, &seen.path, found.stat, Some(&seen.stamp));
                        now.is_ok_and(|now| now.content == seen.stamp.content)
                    }
                    None => plan.all_outputs().covering(&seen.path).is_some_and(|output| output.is_temp()),
                };
                if !is_same {
                    return Ok(Some(Reason::Input(format!("{}, which its script names,", seen.path))));
                }
            }
        }

        let (mut present, mut removed, mut edited) = (Vec::new(), Vec::new(), Vec::new());
        let keeps_temps = plan.outputs(task).iter().any(|output| output.is_temp()) && plan.is_asked_for(task);
        for (output, written) in plan.outputs(task).iter().zip(align(plan, task, &record.ended.outputs)) {
            let standing = written.map(|it| self.ownership.standing(&mut self.disk, &mut self.ledger, record, it));
            match (standing.transpose().map_err(halt)?, written) {
                (Some(Standing::Present(now, is_edited)), _)
                    if now.entries.is_some() == output.is_folder()
                        || self.disk.look(&now.path).is_some_and(|it| it.is_link) =>
                {
                    edited.extend(is_edited.then(|| now.path.clone()));
                    present.push(now);
                }
                (Some(Standing::Missing), Some(written))
                    if output.is_temp() && !keeps_temps && self.disk.look(&output.path).is_none() =>
                {
                    present.push(written.clone());
                    removed.push(written);
                }
                (None, _) if output.is_optional() => {
                    // One that somebody has supplied since is used as it is.
                    present.extend(self.disk.look(&output.path).and_then(|_| Written::stamp(&output.path, true).ok()));
                }
                _ => return Ok(Some(Reason::MissingOutput((*output.path).into()))),
            }
        }
        removed.into_iter().for_each(|written| plan.note_removed(written));
        self.edited.extend(edited);
        self.settle(plan, task, &present);
        Ok(None)
    }

    /// Marks a task as done, with these outputs.
    fn settle(&mut self, plan: &mut Plan, task: Id, outputs: &[Written]) {
        let start = plan.all_outputs().start_of(task);
        for (index, written) in align(plan, task, outputs).into_iter().enumerate() {
            self.contents.set_output(start + index, written.map(|written| written.stamp).unwrap_or_default());
            written.filter(|written| written.entries.is_some()).into_iter().for_each(|it| self.contents.set_folder(it));
        }
        self.revived.remove(&task);
        self.reasons.remove(&task);
        self.temps.watch(plan, task);
        plan.finish(task, true);
    }

    pub fn fingerprint(&mut self, plan: &Plan, task: Id) -> Answer<Digest> {
        Ok(self.contents.walk(plan, &mut self.ledger, task)?.fingerprint.whole)
    }

    /// Every file that the task is declared to depend on.
    pub fn uses(&self, plan: &Plan, task: Id) -> Answer<Vec<Bytes>> {
        let mut paths = Vec::new();
        for (part, _) in plan.survey(task, &plan.settled(task)?.values)?.parts {
            match part {
                Part::Path(path, how) => paths.push((path, how)),
                Part::Shared(list, how) => paths.extend(plan.paths_of(&list, how)?),
            }
        }
        let (outputs, mut seen) = (plan.all_outputs(), FxHashSet::default());
        paths.retain(|(path, how)| outputs.covering(path).map_or(how.is_required(), |output| output.task != task));
        Ok(paths.into_iter().map(|(path, _)| path).filter(|path| seen.insert(path.clone())).collect())
    }

    /// Takes a success of this run's own.
    pub fn accept(&mut self, plan: &mut Plan, task: Id, result: TaskResult) {
        plan.note_rewritten(task);
        self.disk.note_writes();
        if let Some(path) = &result.ended.changed_input {
            plan.sources.forget(path);
            self.contents.forget(Some(path));
        }
        // A script may have named one of them, and had it looked at before it was written.
        result.ended.outputs.iter().for_each(|written| plan.sources.forget(&written.path));
        // An input that was being made again while it ran is no fault of its own, and is mended within this run.
        let must_repeat = result.ended.changed_input.is_some() && plan.dag().is_overtaken(task);
        self.settle(plan, task, &result.ended.outputs);
        self.revived.extend(must_repeat.then_some(task));
        self.ledger.add_result(result);
    }

    /// Whether `--adopt` could take what is there for the task's outputs.
    pub(super) fn is_adoptable(&mut self, plan: &Plan, task: Id) -> bool {
        let outputs = plan.outputs(task);
        let present: Vec<bool> = outputs.iter().map(|output| self.disk.look(&output.path).is_some()).collect();
        present.contains(&true)
            && outputs.iter().zip(present).all(|(output, is_there)| is_there || output.is_optional())
    }

    fn adopt(&mut self, plan: &mut Plan, task: Id, walk: &Walk, reason: &Reason) -> Answer<bool> {
        // Flow's own result from inputs that have changed is known to be out of date.
        let has_other_inputs =
            self.ledger.result(plan.key(task)).is_some_and(|old| !walk.has_inputs_of(&old.fingerprint));
        let is_faulty = matches!(reason, Reason::Input(_) | Reason::Disturbed(_) | Reason::MissingOutput(_));
        let is_outdated = (has_other_inputs || is_faulty) && self.conflict(plan, task)?.is_none();
        let is_forced = self.policy.forced_steps.contains(&plan.step_of(task));
        if is_outdated || is_forced || !self.is_adoptable(plan, task) {
            return Ok(false);
        }
        let mut ended = Ended::new(Outcome::Succeeded, now_ms());
        for output in plan.outputs(task).iter().filter(|output| self.disk.look(&output.path).is_some()) {
            ended.outputs.push(Written::stamp(&output.path, true).map_err(halt)?);
        }
        let (attempt, key, name) = (self.next_attempt(), plan.key(task), plan.values.name(task));
        let spec = TaskSpec { attempt, key, name, fingerprint: walk.fingerprint.clone(), ..TaskSpec::default() };
        self.note_script(plan, task, &spec);
        self.accept(plan, task, spec.result(None, ended));
        self.adopted += 1;
        Ok(true)
    }

    /// A file that running the task would destroy, and that is not flow's own.
    pub fn conflict(&mut self, plan: &Plan, task: Id) -> Answer<Option<Conflict>> {
        let mut own = None;
        for output in plan.outputs(task).iter() {
            let Some(sighting) = self.disk.look(&output.path) else { continue };
            let own = own.get_or_insert_with(|| self.ledger.result(plan.key(task)));
            let remote = own.as_ref().filter(|own| self.ledger.ran_on_cluster(own));
            let sighting =
                match remote.iter().flat_map(|own| &own.ended.outputs).find(|written| *written.path == *output.path) {
                    Some(written) => self.disk.confirm(&output.path, Some(sighting), &written.stamp),
                    None => Some(sighting),
                };
            let Some(sighting) = sighting else { continue };
            if let Some(conflict) =
                self.ownership.conflict(&mut self.ledger, output, sighting, own.as_ref()).map_err(halt)?
            {
                return Ok(Some(conflict));
            }
        }
        Ok(None)
    }
}

/// Waits for the tasks that have yet to write files which this one's script only names, if they can go first.
pub(super) fn await_writers<'a>(plan: &Plan, task: Id, named: impl Iterator<Item = &'a [u8]>) -> Answer<()> {
    let (outputs, dag) = (plan.all_outputs(), plan.dag());
    let follows_task = |writer: Id| {
        let (mut seen, mut unvisited) = (FxHashSet::default(), vec![task]);
        while let Some(node) = unvisited.pop() {
            if node == writer {
                return true;
            }
            let mut dependents = dag.dependents(node);
            let later = std::iter::from_fn(|| dag.next_dependent(&mut dependents)).map(|(dependent, _)| dependent);
            unvisited.extend(later.filter(|dependent| seen.insert(*dependent)));
        }
        false
    };
    let mut writers = named.filter_map(|path| Some(outputs.covering(path)?.task));
    let awaited = writers.find(|writer| dag[*writer].is_wanted && !dag[*writer].has_ended() && !follows_task(*writer));
    awaited.map_or(Ok(()), |writer| Err(Halt::Wait(writer)))
}

/// For each of the task's outputs, its record if it has one.
fn align<'a>(plan: &Plan, task: Id, written: &'a [Written]) -> Vec<Option<&'a Written>> {
    let outputs = plan.outputs(task);
    if outputs.iter().map(|output| &*output.path).eq(written.iter().map(|written| written.path.as_slice())) {
        return written.iter().map(Some).collect();
    }
    let by_path: FxHashMap<&[u8], &Written> =
        written.iter().map(|written| (written.path.as_slice(), written)).collect();
    outputs.iter().map(|output| by_path.get(&*output.path).copied()).collect()
}
