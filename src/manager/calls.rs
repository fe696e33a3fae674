//! Talks to schedulers. Their commands can take a minute, so each runs off the loop and is answered by a [`Reply`].

use std::ffi::OsString;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use flow_executors::{Ending, Executor, JobId, JobRef, JobState, Kind, Submission, SubmitError, Unanswered};

use super::jobs::{Cancellation, Tracked};
use super::{Event, Manager, Mode};
use crate::record::{JobFiles, JobNumber, as_path, now_ms};
use crate::schedule::Rejection;
use crate::state::{Batch, Entry};

/// A controller that stalled may act on a submission some time after its command gave up.
const LOOKUP_PAUSE: Duration = Duration::from_secs(2);
const MISSES_THAT_CONVINCE: u32 = 2;
/// A failure that keeps coming while the scheduler answers other questions is a refusal in unfamiliar words.
const UNCERTAINTIES_TOLERATED: u32 = 5;
const MOST_QUESTIONS_AT_ONCE: usize = 4;
const REASON_PATIENCE: Duration = Duration::from_secs(20);

pub enum Reply {
    Submitted(JobNumber, Result<Vec<JobId>, SubmitError>),
    Found(JobNumber, Result<Option<Vec<JobId>>, Unanswered>),
    Status(usize, Vec<JobNumber>, Result<Vec<JobState>, Unanswered>),
    Why(JobNumber, Ending),
    Cancelled(usize, Vec<JobNumber>, Result<(), Unanswered>),
    Built(bstr::BString, Result<bstr::BString, String>),
}

/// A submission that may or may not have reached the queue.
struct Lookup {
    first: JobNumber,
    words: String,
    misses: u32,
    /// `None` while the question is out.
    due: Option<Instant>,
}

/// One executor, as configured when its jobs were submitted.
pub struct Link {
    kind: Kind,
    options: String,
    executor: Result<Arc<dyn Executor>, String>,
    /// `None` while a call is out.
    status_due: Option<Instant>,
    cancel_due: Option<Instant>,
    lookups: Vec<Lookup>,
    uncertainties: Option<(u32, Instant)>,
    pub remark: Option<String>,
}

impl Link {
    pub fn look_for(&mut self, first: JobNumber, words: String) {
        self.lookups.push(Lookup { first, words, misses: 0, due: Some(Instant::now()) });
    }

    pub fn ask_status_now(&mut self) {
        self.status_due = self.status_due.map(|_| Instant::now());
    }
}

fn is_due(due: Option<Instant>) -> bool {
    due.is_some_and(|due| due <= Instant::now())
}

impl Manager<'_> {
    pub(super) fn link_for(&mut self, batch: &Batch) -> usize {
        let (kind, options) = (batch.executor, &batch.executor_options);
        if let Some(known) = self.links.iter().position(|link| link.kind == kind && link.options == *options) {
            return known;
        }
        let pools = &self.plan.pools;
        let stored: flow_executors::Options = serde_json::from_str(options).unwrap_or_default();
        let executor =
            if stored == pools.config.executors { pools.get(kind).executor.clone() } else { pools.open(kind, &stored) };
        let (status_due, cancel_due) = (Some(Instant::now() + self.status_interval()), Some(Instant::now()));
        let (options, lookups, uncertainties, remark) = (options.clone(), Vec::new(), None, None);
        self.links.push(Link { kind, options, executor, status_due, cancel_due, lookups, uncertainties, remark });
        self.links.len() - 1
    }

    fn status_interval(&self) -> Duration {
        self.plan.pools.config.limits.status_check_interval
    }

    fn reference(&self, tracked: &Tracked) -> Option<JobRef> {
        let batch = &tracked.job.batch;
        Some(JobRef {
            id: tracked.id.clone().filter(|_| !tracked.is_foreign)?,
            name: batch.name.clone(),
            index: tracked.job.number - batch.first,
            folder: as_path(&self.plan.root().absolute).join(JobFiles::folder()),
            resources: batch.resources.clone(),
        })
    }

    fn references(&self, link: usize, wanted: impl Fn(&Tracked) -> bool) -> (Vec<JobNumber>, Vec<JobRef>) {
        let chosen = self.jobs.values().filter(|tracked| tracked.link == link && wanted(tracked));
        chosen.filter_map(|tracked| Some((tracked.job.number, self.reference(tracked)?))).unzip()
    }

    pub(super) fn in_background(&self, work: impl FnOnce() -> Reply + Send + 'static) {
        let replies = self.replies.clone();
        tokio::task::spawn_blocking(move || replies.send(work()));
    }

    /// `ask` gets the executor, or why there is none. The local one answers at once, so it is asked in line.
    fn call(&mut self, link: usize, ask: impl FnOnce(Result<&dyn Executor, Unanswered>) -> Reply + Send + 'static) {
        let executor = self.links[link].executor.clone();
        let work = move || ask(executor.as_deref().map_err(|problem| Unanswered(problem.clone())));
        if self.links[link].kind == Kind::Local { self.receive(work()) } else { self.in_background(work) }
    }

    pub(super) fn submit(&mut self, first: JobNumber) -> io::Result<()> {
        let Some((batch, link)) = self.jobs.get(&first).map(|it| (it.job.batch.clone(), it.link)) else {
            return Ok(());
        };
        let workdir = as_path(&self.plan.root().absolute).to_owned();
        let program = self.files.worker_program(self.options.worker.as_deref(), batch.executor)?;
        if batch.executor != Kind::Local {
            self.judge.ledger.appender().sync()?;
        }
        let submission = Submission {
            name: batch.name.clone(),
            count: batch.count,
            command: vec![workdir.join(program).into(), OsString::from("worker"), batch.name.clone().into()],
            folder: workdir.join(JobFiles::folder()),
            workdir,
            resources: batch.resources.clone(),
        };
        tracing::info!(name = batch.name, count = batch.count, resources = ?batch.resources, "submitting");
        self.call(link, move |executor| {
            let refused = |problem: Unanswered| SubmitError::Refused(problem.0);
            Reply::Submitted(first, executor.map_err(refused).and_then(|executor| executor.submit(&submission)))
        });
        Ok(())
    }

    pub(super) fn ask_why(&mut self, number: JobNumber) {
        if self.jobs.values().filter(|tracked| tracked.is_asking_why).count() >= MOST_QUESTIONS_AT_ONCE {
            return;
        }
        let Some((job, link)) = self.jobs.get(&number).map(|tracked| (self.reference(tracked), tracked.link)) else {
            return;
        };
        self.jobs.entry(number).and_modify(|tracked| tracked.is_asking_why = true);
        self.call(link, move |executor| {
            Reply::Why(number, executor.ok().zip(job).map_or(Ending::Unknown, |(executor, job)| executor.ending(&job)))
        });
    }

    /// A worker of our own is looked at only once its pipe has closed.
    pub(super) fn check_local_jobs(&mut self) {
        let is_unwatched = |tracked: &Tracked| tracked.pipes.as_ref().is_none_or(|pipes| pipes.is_closed);
        for link in 0..self.links.len() {
            if self.links[link].kind == Kind::Local {
                self.ask_status(link, |tracked| {
                    is_unwatched(tracked) && !tracked.state.as_ref().is_some_and(|it| it.0.is_gone())
                });
            }
        }
    }

    fn ask_status(&mut self, link: usize, wanted: impl Fn(&Tracked) -> bool) {
        let (numbers, jobs) = self.references(link, wanted);
        if !numbers.is_empty() {
            self.links[link].status_due = None;
            self.call(link, move |executor| Reply::Status(link, numbers, executor.and_then(|it| it.status(&jobs))));
        }
    }

    pub(super) fn call_schedulers(&mut self) {
        for link in 0..self.links.len() {
            if is_due(self.links[link].cancel_due) {
                let (numbers, jobs) = self.references(link, |tracked| tracked.cancellation == Cancellation::Wanted);
                if !numbers.is_empty() {
                    self.set_cancellation(&numbers, Cancellation::Asked);
                    self.links[link].cancel_due = None;
                    self.call(link, move |executor| {
                        Reply::Cancelled(link, numbers, executor.and_then(|it| it.cancel(&jobs)))
                    });
                }
            }
            if is_due(self.links[link].status_due) && self.links[link].kind != Kind::Local {
                self.ask_status(link, |_| true);
            }
            let lookups = self.links[link].lookups.iter_mut().filter(|lookup| is_due(lookup.due));
            let due: Vec<JobNumber> = lookups.map(|lookup| (lookup.due = None, lookup.first).1).collect();
            for first in due {
                let Some(batch) = self.judge.ledger.jobs.get(&first).map(|job| &job.batch) else { continue };
                let (name, count) = (batch.name.clone(), batch.count);
                self.call(link, move |executor| Reply::Found(first, executor.and_then(|it| it.find(&name, count))));
            }
        }
        // Without an id, the order in its inbox is all that can reach it.
        let unreachable =
            self.jobs.values_mut().filter(|it| it.cancellation == Cancellation::Wanted && it.id.is_none());
        unreachable
            .filter(|it| !it.is_submitting)
            .for_each(|it| it.cancellation = Cancellation::Granted(Instant::now()));
    }

    /// Blocks, for when there is no state left to remember them in.
    pub(super) fn cancel_all_now(&self) {
        for (index, link) in self.links.iter().enumerate() {
            let _ = link.executor.as_ref().map(|executor| executor.cancel(&self.references(index, |_| true).1));
        }
    }

    fn set_cancellation(&mut self, numbers: &[JobNumber], cancellation: Cancellation) {
        numbers.iter().for_each(|number| _ = self.jobs.entry(*number).and_modify(|it| it.cancellation = cancellation));
    }

    pub(super) fn receive(&mut self, reply: Reply) {
        let interval = self.status_interval();
        match reply {
            Reply::Submitted(first, result) => self.take_submission(first, result),
            Reply::Found(first, result) => self.take_finding(first, result),
            Reply::Status(link, numbers, result) => {
                let pause = if self.mode == Mode::Working { interval } else { interval.min(Duration::from_secs(2)) };
                self.links[link].status_due = Some(Instant::now() + pause);
                match result {
                    Ok(states) => self.take_states(link, numbers.into_iter().zip(states)),
                    Err(Unanswered(words)) => self.remark(link, format!("the scheduler does not answer: {words}")),
                }
            }
            Reply::Why(number, ending) => {
                self.jobs
                    .entry(number)
                    .and_modify(|it| (it.ending, it.is_asking_why) = (Some((ending, Instant::now())), false));
            }
            Reply::Cancelled(link, numbers, result) => {
                let pause = if result.is_ok() { Duration::ZERO } else { interval.min(Duration::from_secs(5)) };
                self.links[link].cancel_due = Some(Instant::now() + pause);
                self.set_cancellation(
                    &numbers,
                    if result.is_ok() { Cancellation::Granted(Instant::now()) } else { Cancellation::Wanted },
                );
                self.last_activity = Instant::now();
                if self.mode != Mode::Working {
                    self.links[link].status_due =
                        self.links[link].status_due.map(|due| due.min(Instant::now() + LOOKUP_PAUSE));
                }
                result.err().into_iter().for_each(|words| self.remark(link, format!("can't cancel jobs: {words}")));
            }
            Reply::Built(file, result) => self.take_environment(file, result),
        }
    }

    fn remark(&mut self, link: usize, remark: String) {
        if self.links[link].remark.replace(remark.clone()).is_none() {
            self.warn_once_a_while(&format!("{remark}; flow keeps trying"));
        }
    }

    fn take_states(&mut self, link: usize, states: impl Iterator<Item = (JobNumber, JobState)>) {
        let mut waiting_reason = None;
        for (number, state) in states {
            let Some(tracked) = self.jobs.get_mut(&number) else { continue };
            tracked.absences = if state == JobState::Absent { tracked.absences + 1 } else { 0 };
            if state == JobState::Suspended {
                tracked.last_heard = Instant::now();
            }
            // Accounting may have caught up, or the job may be back on the list.
            if !state.is_gone() || tracked.absences == 2 && matches!(tracked.ending, Some((Ending::Unknown, _))) {
                tracked.ending = None;
            }
            if state.is_gone() {
                tracked.pipes = None;
            }
            let waited = Duration::from_millis(now_ms().saturating_sub(tracked.job.batch.at_ms));
            let id = tracked.id.as_deref().unwrap_or_default();
            match &state {
                _ if tracked.is_drained => {}
                JobState::Held(why) => waiting_reason = Some(format!("job {id} is held: {why}")),
                JobState::Unfamiliar(word) => waiting_reason = Some(format!("job {id} is in the state {word}")),
                JobState::Queued(Some(why)) if waited > REASON_PATIENCE && waiting_reason.is_none() => {
                    waiting_reason = Some(format!("job {id} waits: {why}"));
                }
                _ => {}
            }
            let is_same =
                |(known, _): &(JobState, Instant)| std::mem::discriminant(known) == std::mem::discriminant(&state);
            let since = tracked.state.take().filter(is_same).map_or_else(Instant::now, |(_, since)| since);
            tracked.state = Some((state, since));
        }
        self.links[link].remark = waiting_reason;
    }

    fn take_submission(&mut self, first: JobNumber, result: Result<Vec<JobId>, SubmitError>) {
        let Some(link) = self.jobs.get(&first).map(|tracked| tracked.link) else { return };
        match result {
            Ok(ids) => self.confirm(first, ids),
            Err(SubmitError::Uncertain(words)) => {
                self.remark(link, format!("a submission went unanswered: {words}"));
                self.links[link].look_for(first, words);
            }
            Err(SubmitError::Refused(words)) => self.reject(first, Rejection::Refused(words)),
            Err(SubmitError::ArrayTooLarge(_)) => self.reject(first, Rejection::ArrayTooLarge),
            Err(SubmitError::Quota(words)) => {
                if self.tally.is_first_quota() {
                    self.observer.observe(Event::Note(&format!("the scheduler takes no more jobs for now: {words}")));
                }
                self.reject(first, Rejection::Quota);
            }
        }
    }

    fn batch_of(&self, first: JobNumber) -> std::ops::Range<JobNumber> {
        first..first + self.judge.ledger.jobs.get(&first).map_or(0, |job| job.batch.count)
    }

    /// `ids` is empty if the jobs showed themselves, but the scheduler can't name them.
    fn confirm(&mut self, first: JobNumber, ids: Vec<JobId>) {
        tracing::info!(first, ?ids, "submitted");
        let numbers = self.batch_of(first);
        for (number, tracked) in self.jobs.range_mut(numbers.clone()) {
            (tracked.id, tracked.is_submitting) = (ids.get((number - first) as usize).cloned(), false);
            tracked.note_activity();
            self.links[tracked.link].uncertainties = None;
            let pipes =
                tracked.id.as_ref().filter(|_| tracked.is_local()).and_then(|id| self.plan.pools.local.take_pipes(id));
            pipes.into_iter().for_each(|pipes| _ = tracked.connect(pipes));
        }
        self.judge.ledger.add(Entry::Submitted(first, ids));
        self.dispatcher.submitted(first, numbers.len() as u32);
        self.last_activity = Instant::now();
    }

    fn reject(&mut self, first: JobNumber, rejection: Rejection) {
        tracing::info!(first, ?rejection, "not submitted");
        let numbers = self.batch_of(first);
        for number in numbers.clone() {
            let Some(tracked) = self.jobs.remove(&number) else { continue };
            self.files.revoke(&tracked.job);
            tracked.job.held.into_keys().for_each(|attempt| _ = self.land(attempt));
            self.judge.ledger.add(Entry::JobDrained { number, at_ms: now_ms() });
            self.judge.ledger.add(Entry::JobGone(number));
        }
        self.files.is_sweep_due = true;
        self.dispatcher.rejected(first, numbers.len() as u32, rejection, self.now());
    }

    fn take_finding(&mut self, first: JobNumber, result: Result<Option<Vec<JobId>>, Unanswered>) {
        let Some(index) = self.links.iter().position(|link| link.lookups.iter().any(|it| it.first == first)) else {
            return;
        };
        self.files.refresh_listing();
        self.batch_of(first).for_each(|number| _ = self.poll_job(number));
        let has_shown_itself = self.jobs.range(self.batch_of(first)).any(|(_, tracked)| tracked.job.has_started);
        let (interval, patience) = (self.status_interval(), self.plan.pools.config.limits.max_silence);
        let link = &mut self.links[index];
        let Some(mut lookup) = link.lookups.extract_if(.., |lookup| lookup.first == first).next() else { return };
        match result {
            Ok(Some(ids)) => self.confirm(first, ids),
            Ok(None) if has_shown_itself => self.confirm(first, Vec::new()),
            Ok(None) if lookup.misses + 1 >= MISSES_THAT_CONVINCE || link.kind == Kind::Local => {
                let (count, since) = link.uncertainties.get_or_insert((0, Instant::now()));
                *count += 1;
                // Templates may have no way to ask, and then say "not found" while the scheduler is down.
                let is_final =
                    *count >= UNCERTAINTIES_TOLERATED && (link.kind != Kind::Custom || since.elapsed() > 2 * patience);
                self.reject(first, if is_final { Rejection::Refused(lookup.words) } else { Rejection::Unreachable });
            }
            answer => {
                lookup.misses += u32::from(answer.is_ok());
                lookup.due = Some(Instant::now() + if answer.is_ok() { LOOKUP_PAUSE } else { interval });
                link.lookups.push(lookup);
            }
        }
    }
}
