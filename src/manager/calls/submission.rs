//! Submits jobs, and finds out what became of a submission whose reply was lost.

use std::io;
use std::ops::Range;
use std::time::Duration;

use flow_executors::{JobId, Kind, Submission, SubmitError, Unanswered};

use super::{Link, Reply, is_due};
use crate::manager::{Event, Manager};
use crate::record::{JobFiles, JobNumber, as_path, now_ms};
use crate::schedule::Rejection;
use crate::state::Entry;
use crate::sys::Instant;

/// A controller that stalled may act on a submission some time after its command gave up.
const LOOKUP_PAUSE: Duration = Duration::from_secs(2);
const MISSES_THAT_CONVINCE: u32 = 2;
/// A failure that keeps coming while the scheduler answers other questions is a refusal in unfamiliar words.
const UNCERTAINTIES_TOLERATED: u32 = 5;

/// A submission that may or may not have reached the queue.
pub(super) struct Lookup {
    first: JobNumber,
    words: String,
    misses: u32,
    /// `None` while the question is out.
    due: Option<Instant>,
}

/// The submissions in a row that failed for no known reason.
pub(super) struct Uncertainties {
    count: u32,
    since: Instant,
}

impl Link {
    pub fn look_for(&mut self, first: JobNumber, words: String) {
        self.lookups.push(Lookup { first, words, misses: 0, due: Some(Instant::now()) });
    }

    /// For a submission that failed with these words, and proved not to have been queued.
    fn judge_failure(&mut self, words: String, patience: Duration) -> Rejection {
        let failures = self.uncertainties.get_or_insert(Uncertainties { count: 0, since: Instant::now() });
        failures.count += 1;
        // Templates may have no way to ask, and then say "not found" while the scheduler is down.
        let may_be_outage = self.kind == Kind::Custom && failures.since.elapsed() <= 2 * patience;
        if failures.count < UNCERTAINTIES_TOLERATED || may_be_outage {
            Rejection::Unreachable
        } else {
            Rejection::Refused(words)
        }
    }
}

impl Manager<'_> {
    pub(in crate::manager) fn submit(&mut self, first: JobNumber) -> io::Result<()> {
        let Some(tracked) = self.jobs.get(&first) else { return Ok(()) };
        let (batch, link) = (tracked.job.batch.clone(), tracked.link);
        let workdir = as_path(&self.plan.root().absolute).to_owned();
        let program = self.files.worker_program(self.options.worker.as_deref(), batch.executor)?;
        // A local job can't outlive a crash, but the next run must know that it may have spoiled recorded outputs.
        if batch.executor != Kind::Local || self.staleness.ledger.has_earlier_runs() {
            self.staleness.ledger.appender().sync()?;
        }
        let submission = Submission {
            name: batch.name.clone(),
            count: batch.count,
            command: vec![workdir.join(program).into(), "worker".into(), batch.name.clone().into()],
            folder: workdir.join(JobFiles::folder()),
            workdir,
            resources: batch.resources.clone(),
        };
        tracing::info!(name = batch.name, count = batch.count, resources = ?batch.resources, "submitting");
        self.call(link, move |executor| {
            let executor = executor.map_err(|Unanswered(problem)| SubmitError::Refused(problem));
            Reply::Submitted(first, executor.and_then(|executor| executor.submit(&submission)))
        });
        Ok(())
    }

    pub(super) fn take_submission(&mut self, first: JobNumber, result: Result<Vec<JobId>, SubmitError>) {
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

    fn batch_of(&self, first: JobNumber) -> Range<JobNumber> {
        first..first + self.staleness.ledger.jobs.get(&first).map_or(0, |job| job.batch.count)
    }

    /// `ids` is empty if the jobs showed themselves, but the scheduler can't name them.
    fn confirm(&mut self, first: JobNumber, ids: Vec<JobId>) {
        tracing::info!(first, ?ids, "submitted");
        let numbers = self.batch_of(first);
        for (number, tracked) in self.jobs.range_mut(numbers.clone()) {
            tracked.id = ids.get((number - first) as usize).cloned();
            tracked.is_submitting = false;
            tracked.note_activity();
            let link = &mut self.links[tracked.link];
            (link.uncertainties, link.remark) = (None, link.remark.take().filter(|it| it.starts_with("job ")));
            if tracked.is_local()
                && let Some(pipes) = tracked.id.as_ref().and_then(|id| self.plan.pools.local.take_pipes(id))
            {
                // Without its pipes the worker ends, and is replaced like any that is lost.
                let _ = tracked.connect(pipes);
            }
        }
        self.staleness.ledger.add(Entry::Submitted(first, ids));
        self.dispatcher.submitted(first, numbers.len() as u32);
        self.last_activity = Instant::now();
    }

    fn reject(&mut self, first: JobNumber, rejection: Rejection) {
        tracing::info!(first, ?rejection, "not submitted");
        let numbers = self.batch_of(first);
        // If the scheduler was wrong and they do run, they must either be seen to or find nothing to do.
        if self.has_shown_itself(first) {
            return self.confirm(first, Vec::new());
        }
        // The next turn ends the run.
        if self.staleness.ledger.confirm_lease().is_err() {
            return;
        }
        for number in numbers.clone() {
            let Some(tracked) = self.jobs.remove(&number) else { continue };
            tracked.job.revoke();
            for attempt in tracked.job.held.into_keys() {
                self.land(attempt);
            }
            self.staleness.ledger.add(Entry::JobDrained { number, at_ms: now_ms() });
            self.staleness.ledger.add(Entry::JobGone(number));
        }
        self.files.is_sweep_due = true;
        self.dispatcher.rejected(first, numbers.len() as u32, rejection, self.now());
    }

    /// Whether one of the submission's jobs has begun its journal, or may have.
    fn has_shown_itself(&mut self, first: JobNumber) -> bool {
        self.files.refresh_listing();
        for number in self.batch_of(first) {
            // An error shows again at the next regular poll.
            let _ = self.poll_job(number);
        }
        self.jobs.range(self.batch_of(first)).any(|(_, tracked)| tracked.job.has_started || tracked.is_unreadable)
    }

    pub(super) fn ask_for_lost_submissions(&mut self, link: usize) {
        let mut query = Vec::new();
        for lookup in self.links[link].lookups.iter_mut().filter(|lookup| is_due(lookup.due)) {
            lookup.due = None;
            query.push(lookup.first);
        }
        for first in query {
            let Some(batch) = self.staleness.ledger.jobs.get(&first).map(|job| &job.batch) else { continue };
            let (name, count) = (batch.name.clone(), batch.count);
            self.call(link, move |executor| Reply::Found(first, executor.and_then(|it| it.find(&name, count))));
        }
    }

    pub(super) fn take_finding(&mut self, first: JobNumber, result: Result<Option<Vec<JobId>>, Unanswered>) {
        let (interval, patience) = (self.status_interval(), self.plan.pools.config.limits.max_silence);
        let Some((index, mut lookup)) = self.links.iter_mut().enumerate().find_map(|(index, link)| {
            Some((index, link.lookups.extract_if(.., |lookup| lookup.first == first).next()?))
        }) else {
            return;
        };
        let link = &mut self.links[index];
        let pause = match result {
            Ok(Some(ids)) => return self.confirm(first, ids),
            Ok(None) if lookup.misses + 1 >= MISSES_THAT_CONVINCE || link.kind == Kind::Local => {
                let rejection = link.judge_failure(lookup.words, patience);
                return self.reject(first, rejection);
            }
            Ok(None) => {
                lookup.misses += 1;
                LOOKUP_PAUSE
            }
            Err(words) => {
                self.remark(index, format!("the scheduler does not answer: {words}"));
                interval
            }
        };
        lookup.due = Some(Instant::now() + pause);
        self.links[index].lookups.push(lookup);
    }
}
