//! What the manager remembers about one executor: when to ask it next, and what has gone wrong with it.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use flow_executors::{Executor, Kind, SubmitError, Unanswered};

use crate::record::JobNumber;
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
    pub kind: Kind,
    pub options: String,
    pub executor: Result<Arc<dyn Executor>, Unanswered>,
    /// When the next call may be made. These two are `None` while one waits for its reply.
    pub status_due: Option<Instant>,
    pub cancel_due: Option<Instant>,
    /// A lookup that is under way travels with its call, and is not here.
    pub lookups: Vec<Lookup>,
    /// How many submissions in a row were lost, and when the first was.
    pub losses: Option<(u32, Instant)>,
    pub remark: Option<Remark>,
}

/// A submission that may or may not have reached the queue.
pub struct Lookup {
    pub name: String,
    pub numbers: Range<JobNumber>,
    /// What the submit command said.
    pub error: String,
    pub misses: u32,
    pub due: Instant,
}

/// Why the executor's jobs are not making progress, for the user.
pub struct Remark {
    pub text: String,
    /// Otherwise it is the scheduler's reason for keeping a job waiting.
    pub is_failed_call: bool,
}

impl SchedulerClient {
    pub fn new(batch: &Batch, executor: Result<Arc<dyn Executor>, Unanswered>, status_interval: Duration) -> Self {
        let (kind, options) = (batch.executor, batch.executor_options.clone());
        let (status_due, cancel_due) = (Some(Instant::now() + status_interval), Some(Instant::now()));
        Self { kind, options, executor, status_due, cancel_due, lookups: Vec::new(), losses: None, remark: None }
    }

    pub fn has_queue(&self) -> bool {
        self.kind.capabilities().has_queue
    }

    /// Starts to look for a submission by its name, unless that is planned already.
    pub fn look_for(&mut self, name: String, numbers: Range<JobNumber>, error: String) {
        if self.lookups.iter().all(|lookup| lookup.numbers != numbers) {
            self.lookups.push(Lookup { name, numbers, error, misses: 0, due: Instant::now() });
        }
    }

    /// A lookup has found nothing. Gives the submission's error, once it counts as lost.
    pub fn note_miss(&mut self, lookup: Lookup, max_silence: Duration) -> Option<SubmitError> {
        let misses = lookup.misses + 1;
        if misses < MISSES_UNTIL_LOST && self.has_queue() {
            self.lookups.push(Lookup { misses, due: Instant::now() + LOOKUP_PAUSE, ..lookup });
            return None;
        }
        let (count, since) = self.losses.get_or_insert((0, Instant::now()));
        *count += 1;
        let may_be_outage = !self.kind.capabilities().reports_outages && since.elapsed() <= 2 * max_silence;
        let is_refused = *count >= LOSSES_UNTIL_REFUSED && !may_be_outage;
        Some(if is_refused { SubmitError::Refused(lookup.error) } else { SubmitError::Uncertain(lookup.error) })
    }
}
