//! Talks to schedulers. Their commands can take a minute, so each runs off the loop and is answered by a [`Reply`].

mod status;
mod submission;

use std::sync::Arc;
use std::time::Duration;

use flow_executors::{Ending, Executor, JobId, JobRef, JobState, Kind, SubmitError, Unanswered};

use super::jobs::{Cancellation, Tracked};
use super::{Manager, Mode};
use crate::record::{JobFiles, JobNumber, as_path};
use crate::state::Batch;
use crate::sys::Instant;
use submission::{Lookup, Uncertainties};

const LONGEST_CANCEL_PAUSE: Duration = Duration::from_secs(5);

/// Something slow, to be done off the loop.
pub type Call = Box<dyn FnOnce() -> Reply + Send>;

pub enum Reply {
    Submitted(JobNumber, Result<Vec<JobId>, SubmitError>),
    Found(JobNumber, Result<Option<Vec<JobId>>, Unanswered>),
    Status(usize, Vec<JobNumber>, Result<Vec<JobState>, Unanswered>),
    Why(JobNumber, Ending),
    Cancelled(usize, Vec<JobNumber>, Result<(), Unanswered>),
    Built(bstr::BString, Result<bstr::BString, String>),
}

/// One executor, as configured when its jobs were submitted.
pub struct Link {
    kind: Kind,
    options: String,
    executor: Result<Arc<dyn Executor>, String>,
    /// `None` while a call is out.
    status_due: Option<Instant>,
    /// Likewise.
    cancel_due: Option<Instant>,
    lookups: Vec<Lookup>,
    uncertainties: Option<Uncertainties>,
    /// Why its jobs are not getting on, for the user.
    pub remark: Option<String>,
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
        self.links.push(Link {
            kind,
            options: options.clone(),
            executor,
            status_due: Some(Instant::now() + self.status_interval()),
            cancel_due: Some(Instant::now()),
            lookups: Vec::new(),
            uncertainties: None,
            remark: None,
        });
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

    pub(super) fn in_background(&mut self, work: impl FnOnce() -> Reply + Send + 'static) {
        self.calls.push(Box::new(work));
    }

    /// What the last turn has asked for. Each one's reply goes to [`Manager::receive`].
    pub fn take_calls(&mut self) -> Vec<Call> {
        std::mem::take(&mut self.calls)
    }

    /// `ask` gets the executor, or why there is none. The local one answers at once, so it is asked in line.
    fn call(&mut self, link: usize, ask: impl FnOnce(Result<&dyn Executor, Unanswered>) -> Reply + Send + 'static) {
        let executor = self.links[link].executor.clone();
        let work = move || ask(executor.as_deref().map_err(|problem| Unanswered(problem.clone())));
        if self.links[link].kind == Kind::Local { self.receive(work()) } else { self.in_background(work) }
    }

    /// Makes the calls that are due.
    pub(super) fn call_schedulers(&mut self) {
        for link in 0..self.links.len() {
            if is_due(self.links[link].cancel_due) {
                self.ask_to_cancel(link);
            }
            if is_due(self.links[link].status_due) && self.links[link].kind != Kind::Local {
                self.ask_status(link, |_| true);
            }
            self.ask_for_lost_submissions(link);
        }
        for tracked in self.jobs.values_mut() {
            // Without an id, the order in its inbox is all that can reach it.
            if tracked.cancellation == Cancellation::Wanted && tracked.id.is_none() && !tracked.is_submitting {
                tracked.cancellation = Cancellation::Granted(Instant::now());
            }
        }
    }

    pub fn receive(&mut self, reply: Reply) {
        match reply {
            Reply::Submitted(first, result) => self.take_submission(first, result),
            Reply::Found(first, result) => self.take_finding(first, result),
            Reply::Status(link, numbers, result) => self.take_status(link, numbers, result),
            Reply::Why(number, ending) => self.take_ending(number, ending),
            Reply::Cancelled(link, numbers, result) => self.take_cancellation(link, &numbers, result),
            Reply::Built(file, result) => self.take_environment(file, result),
        }
    }

    fn ask_to_cancel(&mut self, link: usize) {
        let (numbers, jobs) = self.references(link, |tracked| tracked.cancellation == Cancellation::Wanted);
        if numbers.is_empty() {
            return;
        }
        self.set_cancellation(&numbers, Cancellation::Asked);
        self.links[link].cancel_due = None;
        self.call(link, move |executor| Reply::Cancelled(link, numbers, executor.and_then(|it| it.cancel(&jobs))));
    }

    fn take_cancellation(&mut self, link: usize, numbers: &[JobNumber], result: Result<(), Unanswered>) {
        let now = Instant::now();
        self.last_activity = now;
        match result {
            Ok(()) => {
                self.links[link].cancel_due = Some(now);
                self.set_cancellation(numbers, Cancellation::Granted(now));
            }
            Err(words) => {
                self.links[link].cancel_due = Some(now + self.status_interval().min(LONGEST_CANCEL_PAUSE));
                self.set_cancellation(numbers, Cancellation::Wanted);
                self.remark(link, format!("can't cancel jobs: {words}"));
            }
        }
        if self.mode != Mode::Working {
            self.links[link].ask_status_within(status::PAUSE_WHILE_ENDING);
        }
    }

    /// Blocks, for when there is no state left to remember them in.
    pub(super) fn cancel_all_now(&self) {
        for (index, link) in self.links.iter().enumerate() {
            if let Ok(executor) = &link.executor {
                let _ = executor.cancel(&self.references(index, |_| true).1);
            }
        }
    }

    fn set_cancellation(&mut self, numbers: &[JobNumber], cancellation: Cancellation) {
        for number in numbers {
            if let Some(tracked) = self.jobs.get_mut(number) {
                tracked.cancellation = cancellation;
            }
        }
    }

    fn remark(&mut self, link: usize, remark: String) {
        let earlier = self.links[link].remark.replace(remark.clone());
        // One about a waiting job is no sign that the user knows of this trouble.
        if earlier.is_none_or(|earlier| earlier.starts_with("job ")) {
            self.warn_once_a_while(&format!("{remark}; flow keeps trying"));
        }
    }
}
