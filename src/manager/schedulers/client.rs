//! What the manager remembers about one executor: when to ask it next, and what has gone wrong with it.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use flow_executors::{Executor, JobId, Kind, Unanswered};

use crate::record::JobNumber;
use crate::schedule::Rejection;
use crate::state::Batch;
use crate::sys::Instant;

/// A scheduler that stalled may act on a submission some time after the submit command gave up.
const LOOKUP_PAUSE: Duration = Duration::from_secs(2);
/// A submission counts as lost when this many lookups have not found it.
const MISSES_UNTIL_LOST: u32 = 2;
/// When this many submissions in a row are lost, the scheduler is refusing them in words that flow does not know.
const LOSSES_UNTIL_REFUSED: u32 = 5;

/// One executor, with the options that its jobs were submitted with.
pub struct SchedulerClient {
    kind: Kind,
    options: String,
    executor: Result<Arc<dyn Executor>, String>,
    pub status: CallTimer,
    pub cancel: CallTimer,
    lookups: Vec<Lookup>,
    /// How many submissions in a row were lost, and when the first was.
    losses: Option<(u32, Instant)>,
    remark: Option<Remark>,
}

/// When a call is next due. `None` while one is waiting for its reply.
pub struct CallTimer(Option<Instant>);

/// A submission that may or may not have reached the queue.
struct Lookup {
    name: String,
    numbers: Range<JobNumber>,
    /// What the submit command said.
    error: String,
    misses: u32,
    timer: CallTimer,
}

/// Why the executor's jobs are not making progress, for the user.
enum Remark {
    JobWaits(String),
    CallFailed(String),
}

impl CallTimer {
    pub fn after(pause: Duration) -> Self {
        Self(Some(Instant::now() + pause))
    }

    pub fn is_due(&self) -> bool {
        self.0.is_some_and(|due| due <= Instant::now())
    }

    pub fn await_reply(&mut self) {
        self.0 = None;
    }

    pub fn bring_forward_to(&mut self, pause: Duration) {
        self.0 = self.0.map(|due| due.min(Instant::now() + pause));
    }
}

impl SchedulerClient {
    pub fn new(batch: &Batch, executor: Result<Arc<dyn Executor>, String>, status_interval: Duration) -> Self {
        let (kind, options) = (batch.executor, batch.executor_options.clone());
        let (status, cancel) = (CallTimer::after(status_interval), CallTimer::after(Duration::ZERO));
        Self { kind, options, executor, status, cancel, lookups: Vec::new(), losses: None, remark: None }
    }

    pub fn serves(&self, batch: &Batch) -> bool {
        self.kind == batch.executor && self.options == batch.executor_options
    }

    pub fn has_queue(&self) -> bool {
        self.kind.capabilities().has_queue
    }

    pub fn executor(&self) -> Result<Arc<dyn Executor>, Unanswered> {
        self.executor.clone().map_err(Unanswered)
    }

    pub fn remark(&self) -> Option<(String, bool)> {
        let remark @ (Remark::JobWaits(text) | Remark::CallFailed(text)) = self.remark.as_ref()?;
        Some((text.clone(), matches!(remark, Remark::JobWaits(_))))
    }

    /// A status call has succeeded. `reason` is why a job waits, if that is worth showing.
    pub fn note_waiting(&mut self, reason: Option<String>) {
        self.remark = reason.map(Remark::JobWaits);
    }

    /// Gives whether this is the first of a series of failed calls.
    pub fn note_failed_call(&mut self, problem: String) -> bool {
        !matches!(self.remark.replace(Remark::CallFailed(problem)), Some(Remark::CallFailed(_)))
    }

    pub fn note_accepted(&mut self) {
        self.losses = None;
        self.remark.take_if(|remark| matches!(remark, Remark::CallFailed(_)));
    }

    /// Starts to look for a submission by its name, unless that is under way.
    pub fn look_for(&mut self, name: &str, numbers: Range<JobNumber>, error: String) {
        if self.lookups.iter().all(|lookup| lookup.numbers != numbers) {
            let timer = CallTimer::after(Duration::ZERO);
            self.lookups.push(Lookup { name: name.to_owned(), numbers, error, misses: 0, timer });
        }
    }

    /// The submissions to ask for now, by name.
    pub fn take_due_lookups(&mut self) -> Vec<(String, Range<JobNumber>)> {
        let due = self.lookups.iter_mut().filter(|lookup| lookup.timer.is_due());
        due.map(|lookup| {
            lookup.timer.await_reply();
            (lookup.name.clone(), lookup.numbers.clone())
        })
        .collect()
    }

    pub fn retry_lookup(&mut self, numbers: &Range<JobNumber>, pause: Duration) {
        if let Some(lookup) = self.take_lookup(numbers) {
            self.lookups.push(Lookup { timer: CallTimer::after(pause), ..lookup });
        }
    }

    /// Takes the answer to a lookup. Gives what became of the submission, once that is certain.
    pub fn note_lookup(
        &mut self,
        numbers: &Range<JobNumber>,
        found: Option<Vec<JobId>>,
        max_silence: Duration,
    ) -> Option<Result<Vec<JobId>, Rejection>> {
        let lookup = self.take_lookup(numbers)?;
        let misses = lookup.misses + 1;
        if found.is_none() && misses < MISSES_UNTIL_LOST && self.has_queue() {
            self.lookups.push(Lookup { misses, timer: CallTimer::after(LOOKUP_PAUSE), ..lookup });
            return None;
        }
        Some(found.ok_or_else(|| self.note_loss(lookup.error, max_silence)))
    }

    fn take_lookup(&mut self, numbers: &Range<JobNumber>) -> Option<Lookup> {
        self.lookups.extract_if(.., |lookup| lookup.numbers == *numbers).next()
    }

    fn note_loss(&mut self, error: String, max_silence: Duration) -> Rejection {
        let (count, since) = self.losses.get_or_insert((0, Instant::now()));
        *count += 1;
        // Templates may have no command for lookups, and then answer "not found" while the scheduler is down.
        let may_be_outage = self.kind == Kind::Custom && since.elapsed() <= 2 * max_silence;
        if *count < LOSSES_UNTIL_REFUSED || may_be_outage { Rejection::Unreachable } else { Rejection::Refused(error) }
    }
}
