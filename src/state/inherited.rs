//! The tasks that were still in the jobs of earlier managers when this one started.

use std::io;

use bstr::BString;
use rustc_hash::FxHashMap;

use super::jobs::OpenJob;
use crate::lang::Id;
use crate::plan::Plan;
use crate::record::{Attempt, Digest};

#[derive(Default)]
pub struct InheritedTasks {
    by_key: FxHashMap<Digest, Attempt>,
    by_output: FxHashMap<Digest, Attempt>,
    /// The attempts that have not ended yet, each with its task's key and outputs.
    running: FxHashMap<Attempt, (Digest, Vec<BString>)>,
}

impl InheritedTasks {
    pub(super) fn of(jobs: &[OpenJob]) -> io::Result<Self> {
        let mut inherited = Self::default();
        for job in jobs {
            for spec in job.assigned_specs()? {
                let outputs: Vec<BString> = spec.outputs.into_iter().map(|output| output.path).collect();
                inherited.by_key.insert(spec.key, spec.attempt);
                inherited.by_output.extend(outputs.iter().map(|path| (Digest::of(path), spec.attempt)));
                inherited.running.insert(spec.attempt, (spec.key, outputs));
            }
        }
        Ok(inherited)
    }

    /// The attempt has ended, or was handed back.
    pub fn note_ended(&mut self, attempt: Attempt) {
        self.running.remove(&attempt);
    }

    /// An attempt at this task, or at one that writes any of its outputs. One that is still running is preferred.
    pub fn attempt_for(&self, plan: &Plan, task: Id) -> Option<Attempt> {
        if self.by_key.is_empty() {
            return None;
        }
        let outputs = plan.outputs(task);
        let writers = outputs.iter().filter_map(|output| self.by_output.get(&Digest::of(&output.path)));
        writers.chain(self.by_key.get(&plan.key(task))).copied().max_by_key(|attempt| self.is_running(*attempt))
    }

    pub(super) fn is_running(&self, attempt: Attempt) -> bool {
        self.running.contains_key(&attempt)
    }

    pub(super) fn running_attempt(&self, key: Digest) -> Option<Attempt> {
        self.by_key.get(&key).copied().filter(|attempt| self.is_running(*attempt))
    }

    /// The key and outputs of each task that is still running.
    pub(super) fn running(&self) -> impl ExactSizeIterator<Item = &(Digest, Vec<BString>)> {
        self.running.values()
    }
}
