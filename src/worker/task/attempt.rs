//! The bookkeeping around a task's script: what is checked and recorded before it starts and after it ends.

use super::outputs;
use crate::record::{Ended, Outcome, TaskSpec, WorkerEvent, now_ms, set_aside};
use crate::worker::Worker;
use crate::worker::inputs::InputSnapshot;

/// An attempt whose start is in the journal.
pub struct StartedAttempt {
    inputs: InputSnapshot,
    started_ms: u64,
    has_cleared: bool,
}

impl StartedAttempt {
    /// Waits for the task's inputs, and records its start. `None` if the journal can't be written.
    pub fn begin(worker: &Worker, spec: &TaskSpec) -> Option<Self> {
        let inputs = worker.inputs.snapshot(spec, || !worker.is_stopped(spec.attempt));
        let started_ms = now_ms();
        let is_recorded = worker.journal.write(&WorkerEvent::Started { attempt: spec.attempt, at_ms: started_ms });
        is_recorded.then_some(Self { inputs, started_ms, has_cleared: false })
    }

    /// Call it just before the script starts, so that a task that can't start keeps its old outputs.
    pub fn clear_outputs(&mut self, worker: &Worker, spec: &TaskSpec) -> Result<(), Outcome> {
        if worker.is_revoked() || worker.is_stopped(spec.attempt) {
            return Err(Outcome::Interrupted);
        }
        outputs::clear(spec)?;
        self.has_cleared = true;
        Ok(())
    }

    /// Stamps the outputs after a success, and otherwise sets them aside. `None` if the job has been revoked.
    pub fn end(self, worker: &Worker, spec: &TaskSpec, outcome: Outcome) -> Option<Ended> {
        if worker.is_revoked() {
            return None;
        }
        let mut ended = Ended { has_cleared: self.has_cleared, ..Ended::new(outcome, self.started_ms) };
        if ended.outcome == Outcome::Succeeded {
            match outputs::stamp(spec) {
                Ok(outputs) => ended.outputs = outputs,
                Err(outcome) => ended.outcome = outcome,
            }
        }
        // After a failure the inputs matter only if their effects stay: in a checkpoint, or a service's answers.
        if ended.outcome == Outcome::Succeeded || spec.checkpoint.is_some() || spec.is_service {
            self.inputs.compare(spec, &mut ended);
        }
        if ended.outcome == Outcome::Succeeded {
            ended.changed_input = ended.changed_input.or_else(|| worker.inputs.sets.check(spec, &worker.journal));
            ended.has_removed_temps |= worker.inputs.sets.lack_temps(spec);
            outputs::remove_checkpoints(spec);
        } else {
            // A changed declared input gives a new fingerprint and checkpoint, so only other inputs are reported.
            let is_declared = |path: &[u8]| spec.inputs.iter().any(|input| input.path == path);
            ended.changed_input.take_if(|path| spec.checkpoint.is_none() || is_declared(path));
            ended.leftovers = if self.has_cleared { set_aside(&spec.outputs) } else { spec.leftovers.clone() };
        }
        Some(ended)
    }
}
