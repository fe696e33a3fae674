//! The names under which simulation/node.rs knows the worker's parts.

// MERGE: in simulation/, use the names on the left of each `as` and inside each function, then delete this file.
pub use super::inbox::Inbox;
pub use super::monitor::Monitor as Watch;
pub use super::table::{NextTask as Next, Shutdown as Halt};
pub use super::task::attempt::StartedAttempt as Underway;
use super::{Worker, table::TaskTable};
use crate::record::{Attempt, Outcome, TaskSpec};

pub const PERIOD: std::time::Duration = super::TICK;

impl Worker {
    pub fn board(&self) -> std::sync::MutexGuard<'_, TaskTable> {
        self.table()
    }

    pub fn sign_off(&self) -> std::io::Result<()> {
        self.close()
    }
}

impl TaskTable {
    pub fn halt(&mut self, reason: Halt) {
        self.shut_down(reason);
    }

    pub fn is_cut(&self, attempt: Attempt) -> bool {
        self.is_stopped(attempt)
    }
}

impl Watch {
    pub fn keep(&mut self, worker: &Worker) {
        self.tick(worker);
    }
}

impl Underway {
    pub fn make_way(&mut self, worker: &Worker, spec: &TaskSpec) -> Result<(), Outcome> {
        self.clear_outputs(worker, spec)
    }
}
