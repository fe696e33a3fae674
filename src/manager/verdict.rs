//! Decides when a job is over, and what that means for its tasks.
//!
//! Journals say what happened. The scheduler says only whether a job still exists and, if it vanished, why.
//! Neither is believed at once, since files show late and schedulers give wrong answers.

use std::io;
use std::time::Duration;

use flow_executors::{Ending, JobState};
use rustc_hash::FxHashMap;

use super::jobs::{Cancellation, Tracked};
use super::{Event, Manager, Mode};
use crate::record::{Attempt, JobNumber, Outcome, WorkerCommand, now_ms};
use crate::schedule::Casualty;
use crate::state::Entry;
use crate::sys::Instant;

/// For a dying job's last records to arrive.
const LAST_WORDS: Duration = Duration::from_secs(1);
/// Grid Engine writes its accounting file every 15 seconds, by default.
const ACCOUNTING_DELAY: Duration = Duration::from_secs(20);
/// A job may be held for this many times `max_silence`: an hour, by default.
const HOLD_PATIENCE: u32 = 12;
const MOST_MOVES_NAMED: usize = 5;

enum Step {
    Wait,
    AskWhy,
    /// It is alive as far as the scheduler knows, but is of no use.
    GiveUp(String),
    Drain(Ending),
    Forget,
}

impl Tracked {
    fn is_unlisted(&self) -> bool {
        self.state.as_ref().is_some_and(|(state, _)| state.is_gone()) || self.id.is_none() && !self.is_submitting
    }

    fn next_step(&self, patience: Duration, is_ending: bool) -> Step {
        let (job, silence) = (&self.job, self.last_heard.elapsed());
        let is_written_off = self.revoked.is_some_and(|revoked| revoked.elapsed() > patience);
        if self.is_drained {
            let is_stuck_in_queue = silence > HOLD_PATIENCE * patience;
            let is_settled =
                matches!(self.cancellation, Cancellation::Unwanted | Cancellation::Granted(_)) || self.is_unlisted();
            let is_gone = (self.is_unlisted() || is_written_off || is_stuck_in_queue) && !self.is_submitting;
            return if is_gone && is_settled || self.is_foreign { Step::Forget } else { Step::Wait };
        }
        let is_ours_to_end = self.cancellation != Cancellation::Unwanted && self.trouble.is_none();
        match job.exit_record {
            _ if self.is_foreign => return Step::Drain(Ending::Preempted),
            None if self.is_unreadable && silence < patience => return Step::Wait,
            Some(signalled) if !signalled || self.interrupted.is_empty() || is_ours_to_end => {
                return Step::Drain(if signalled && !is_ours_to_end { Ending::Unknown } else { Ending::Exited(0) });
            }
            _ if is_written_off => return Step::Drain(Ending::NodeLost),
            _ => {}
        }
        if let Cancellation::Granted(when) = self.cancellation
            && !job.has_started
            && !self.is_local()
            && (job.held.is_empty() || when.elapsed() > LAST_WORDS)
        {
            return Step::Drain(Ending::Cancelled);
        }
        if self.is_unlisted() {
            return self.step_for_unlisted(patience, is_ending);
        }
        let listed_for = self.state.as_ref().map_or(Duration::ZERO, |(_, since)| since.elapsed());
        match self.state.as_ref().map(|(state, _)| state) {
            _ if self.revoked.is_some() || self.pipes.is_some() => Step::Wait,
            Some(JobState::Suspended) => Step::Wait,
            _ if job.has_started && silence > patience => Step::GiveUp("it fell silent".into()),
            _ if job.has_started => Step::Wait,
            Some(JobState::Running) if listed_for > patience => {
                Step::GiveUp("it showed no sign of life; is this folder shared with the nodes?".into())
            }
            Some(JobState::Stuck(why)) => Step::GiveUp(why.clone()),
            Some(JobState::Held(why) | JobState::Unfamiliar(why)) if listed_for > HOLD_PATIENCE * patience => {
                Step::GiveUp(format!("it was held for too long: {why}"))
            }
            _ => Step::Wait,
        }
    }

    fn step_for_unlisted(&self, patience: Duration, is_ending: bool) -> Step {
        let job = &self.job;
        if self.is_asking_why {
            return Step::Wait;
        }
        let Some((ending, learned)) = &self.ending else { return Step::AskWhy };
        let is_listed_as_ended = matches!(self.state, Some((JobState::Ended, _)));
        let is_confirmed = is_listed_as_ended || *ending != Ending::Unknown;
        let cancelled = if let Cancellation::Granted(when) = self.cancellation { Some(when) } else { None };
        if self.id.is_some() && !self.is_local() && !(is_ending && cancelled.is_some()) {
            // Of a job that never started there is no record, so its ending is only a guess from its absence.
            let is_proven = is_listed_as_ended || job.exit_record.is_some() || is_confirmed && job.has_started;
            if !is_proven && self.absences < 2 {
                return Step::Wait;
            }
            if let Some(step) = self.await_accounting(patience) {
                return step;
            }
        }
        let delay = match ending {
            _ if job.exit_record.is_some() || self.is_local() && is_confirmed => Duration::ZERO,
            // It left by itself, so its goodbye is on its way.
            Ending::Exited(0) if !job.held.is_empty() && self.revoked.is_none() => patience,
            // Torque kills a cancelled worker before it can say goodbye, and may keep no record.
            _ if self.revoked.is_some() || cancelled.is_some() && (is_confirmed || self.absences >= 2) => LAST_WORDS,
            _ if *ending != Ending::Unknown || is_confirmed && (job.held.is_empty() || !job.has_started) => LAST_WORDS,
            // It may have left by itself too, while this machine has a stale view of its journal.
            _ if self.was_seen_alive && !job.held.is_empty() && !self.is_local() => patience,
            // Only its silence for several heartbeats shows that the scheduler's list was right.
            _ if job.has_started => Duration::from_millis(3 * job.job_config.heartbeat_ms()) + LAST_WORDS,
            _ if job.held.is_empty() && self.id.is_some() => Duration::ZERO,
            _ => patience,
        };
        let waited = self.last_heard.max(cancelled.unwrap_or(*learned)).max(*learned).elapsed();
        if waited < delay { Step::Wait } else { Step::Drain(ending.clone()) }
    }

    /// Asks once more why a job ended, if a task's fate hangs on it and the record may only be late.
    fn await_accounting(&self, patience: Duration) -> Option<Step> {
        let (Some((Ending::Unknown, learned)), Some((_, unlisted))) = (&self.ending, &self.state) else { return None };
        let has_casualties = !self.interrupted.is_empty() || self.job.held.values().any(|it| it.started_ms.is_some());
        let written_by = *unlisted + ACCOUNTING_DELAY.min(patience / 4);
        if !has_casualties || !self.was_seen_alive || self.revoked.is_some() || *learned >= written_by {
            return None;
        }
        Some(if Instant::now() < written_by { Step::Wait } else { Step::AskWhy })
    }

    /// A worker that is signalled leaves in good order, so a scheduler may see nothing amiss in a job that it ended.
    /// `started_ms` is by the node's clock, as results are.
    fn ending_by_signal(&self, started_ms: Option<u64>) -> Ending {
        let ends = self.interrupted.iter().map(|result| result.ended.started_ms + result.ended.usage.wall_us / 1000);
        let lasted = ends.max().zip(started_ms).map(|(end, start)| end.saturating_sub(start) / 1000);
        match lasted.zip(self.job.job_config.walltime) {
            // The job began before its worker did, and a warning comes ahead of the limit.
            Some((lasted, walltime)) if lasted + (walltime / 10).min(120) >= walltime => Ending::OutOfTime,
            _ => Ending::Cancelled,
        }
    }
}

impl Manager<'_> {
    pub(super) fn review_jobs(&mut self) -> io::Result<()> {
        self.check_local_jobs();
        let (patience, is_ending) = (self.plan.pools.config.limits.max_silence, self.mode != Mode::Working);
        let steps = self.jobs.iter().map(|(number, tracked)| {
            // An inherited worker beats at the pace that it was given.
            let patience = patience.max(Duration::from_millis(tracked.job.job_config.timeout_ms));
            (*number, tracked.next_step(patience, is_ending))
        });
        let steps: Vec<_> = steps.filter(|(_, step)| !matches!(step, Step::Wait)).collect();
        for (number, step) in steps {
            match step {
                Step::Wait => {}
                Step::AskWhy => self.ask_why(number),
                Step::GiveUp(why) => self.give_up(number, why),
                Step::Drain(ending) => self.drain(number, ending)?,
                Step::Forget => {
                    self.jobs.remove(&number);
                    self.staleness.ledger.add(Entry::JobGone(number));
                    self.dispatcher.job_gone(number, self.now());
                    self.files.is_sweep_due = true;
                }
            }
        }
        Ok(())
    }

    fn give_up(&mut self, number: JobNumber, why: String) {
        self.order(number, &WorkerCommand::Revoke);
        let Some(tracked) = self.jobs.get_mut(&number) else { return };
        let warning = format!("giving up job {}: {why}", tracked.id.as_ref().unwrap_or(&tracked.job.batch.name));
        (tracked.revoked, tracked.trouble, tracked.cancellation) =
            (Some(Instant::now()), Some(why), Cancellation::Wanted);
        // One that never started is replaced only once it is drained, and so counted among the step's barren jobs.
        if tracked.job.has_started {
            self.dispatcher.close(number);
        }
        self.warn_once_a_while(&warning);
    }

    /// Accounts for all of the job's tasks.
    fn drain(&mut self, number: JobNumber, mut ending: Ending) -> io::Result<()> {
        if self.jobs.get(&number).is_some_and(|tracked| !tracked.job.has_started) {
            self.files.refresh_listing();
        }
        let knowledge = |tracked: &Tracked| (tracked.last_heard, tracked.is_unreadable);
        let known = self.jobs.get(&number).map(knowledge);
        self.poll_job(number)?;
        let now = self.now();
        // Whatever it has just said changes the picture.
        let is_unchanged = |tracked: &&mut Tracked| Some(knowledge(tracked)) == known || tracked.is_foreign;
        let Some(tracked) = self.jobs.get_mut(&number).filter(is_unchanged) else { return Ok(()) };
        let is_on_our_word = tracked.cancellation != Cancellation::Unwanted && tracked.trouble.is_none();
        let is_unexplained = matches!(ending, Ending::Exited(_) | Ending::Unknown);
        if tracked.job.exit_record == Some(true) && is_unexplained && !tracked.is_local() {
            ending = tracked.ending_by_signal(self.staleness.ledger.jobs.get(&number).and_then(|job| job.started_ms));
        }
        // Whoever cancels a run's jobs and then starts it again wants their tasks to run.
        let was_cancelled_earlier = ending == Ending::Cancelled && !tracked.was_seen_alive;
        let is_orderly =
            is_on_our_word || was_cancelled_earlier || tracked.is_foreign || tracked.job.exit_record == Some(false);
        if tracked.revoked.is_some() || tracked.is_local() && !is_orderly {
            ending = Ending::NodeLost;
        }
        let trouble = (!is_orderly)
            .then(|| tracked.trouble.take().unwrap_or_else(|| describe(&ending, &tracked.job.last_words())));

        let interrupted = std::mem::take(&mut tracked.interrupted);
        let running = tracked
            .job
            .held
            .iter()
            .filter(|(_, held)| held.started_ms.is_some())
            .map(|(it, held)| (*it, held.peak_mem));
        let struck: Vec<(Attempt, u64)> =
            running.chain(interrupted.iter().map(|it| (it.attempt, it.ended.usage.peak_mem))).collect();
        let casualty = |(attempt, peak_mem): &(Attempt, u64)| Casualty {
            task: self.flights.get(attempt).map_or(u32::MAX, |flight| flight.task),
            peak_mem: *peak_mem,
        };
        let casualties: Vec<Casualty> = struck.iter().map(casualty).collect();
        let outcomes = if is_orderly { Vec::new() } else { self.dispatcher.blame(number, &ending, &casualties, now) };
        let outcomes: FxHashMap<Attempt, Outcome> = struck.iter().map(|(attempt, _)| *attempt).zip(outcomes).collect();
        let outcome_of = |attempt: Attempt| outcomes.get(&attempt).cloned().unwrap_or(Outcome::Interrupted);

        let mut results = Vec::new();
        if tracked.job.exit_record.is_none() {
            let mut moved = Vec::new();
            results = tracked.job.salvage(&self.staleness.ledger, outcome_of, |task, path| {
                moved.push(format!("{task} was interrupted; what lay at its output's path is now in {path}"));
            })?;
            let more = moved.len().saturating_sub(MOST_MOVES_NAMED);
            moved.truncate(MOST_MOVES_NAMED);
            moved.extend((more > 0).then(|| format!("{more} more outputs of interrupted tasks were moved likewise")));
            moved.iter().for_each(|note| self.observer.observe(Event::Note(note)));
            // A job that was only missing from a list may yet turn up, and must then do nothing.
            if !tracked.is_foreign {
                tracked.job.revoke();
            }
        }
        results.extend(interrupted.into_iter().map(|mut result| {
            result.ended.outcome = outcome_of(result.attempt);
            result
        }));
        let held: Vec<Attempt> = std::mem::take(&mut tracked.job.held).into_keys().collect();
        tracked.is_drained = true;
        tracing::info!(job = number, id = tracked.id, ?ending, trouble, "job ended");
        results.into_iter().for_each(|result| self.take_result(number, result));
        held.into_iter().for_each(|attempt| _ = self.land(attempt));
        self.dispatcher.job_drained(number, trouble.as_deref(), now);
        self.staleness.ledger.add(Entry::JobDrained { number, at_ms: now_ms() });
        self.files.is_sweep_due = true;
        self.last_activity = Instant::now();
        Ok(())
    }

    pub(super) fn warn_once_a_while(&mut self, warning: &str) {
        tracing::warn!(warning);
        if self.tally.is_warning_due() {
            self.observer.observe(Event::Warning(warning));
        }
    }
}

fn describe(ending: &Ending, last_words: &str) -> String {
    let what = match ending {
        Ending::Exited(status) => format!("the job ended with status {status}"),
        Ending::OutOfMemory => "the job ran out of memory".into(),
        Ending::OutOfTime => "the job ran out of time".into(),
        Ending::Cancelled => "the job was cancelled".into(),
        Ending::NodeLost => "the job's node or its worker was lost".into(),
        Ending::Preempted => "the job was pre-empted".into(),
        Ending::NeverStarted(why) => why.clone(),
        Ending::Unknown => "the job vanished".into(),
    };
    if last_words.is_empty() { what } else { format!("{what} ({last_words})") }
}
