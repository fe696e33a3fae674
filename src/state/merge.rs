// MERGE: make each change below, then delete this file and its lines in mod.rs.

use super::conflict::Conflict;
use super::preflight::Preflight;
use super::staleness::StalenessCheck;
use crate::lang::Id;
use crate::lang::eval::Answer;
use crate::plan::Plan;
use crate::record::Attempt;

// MERGE: use the new names everywhere.
pub use super::jobs::AssignedTask as Held;
pub use super::layout::state_error as trouble;
pub use super::spec::{AttemptRequest as Grant, PreparedTask as Prepared};

impl StalenessCheck {
    // MERGE: in launch/, call `Preflight::run(&mut staleness, &mut plan)`.
    pub fn preflight(&mut self, plan: &mut Plan) -> Preflight {
        Preflight::run(self, plan)
    }

    // MERGE: in manager/, call `staleness.inherited.note_ended(attempt)`.
    pub fn landed(&mut self, attempt: Attempt) {
        self.inherited.note_ended(attempt);
    }

    // MERGE: in manager/services/, call `staleness.inherited.attempt_for(plan, task)`, which gives only the attempt.
    pub fn flight_of(&self, plan: &Plan, task: Id) -> Option<(Attempt, bool)> {
        self.inherited.attempt_for(plan, task).map(|attempt| (attempt, self.inherited.is_running(attempt)))
    }
}

impl Conflict {
    // MERGE: in view/why/, call `staleness.conflict(plan, task)`.
    pub fn find(staleness: &mut StalenessCheck, plan: &Plan, task: Id) -> Answer<Option<Self>> {
        staleness.conflict(plan, task)
    }
}
