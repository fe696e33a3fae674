//! What is worth knowing about the software of a step's up-to-date results.

use std::cell::LazyCell;
use std::rc::Rc;

use itertools::Itertools;
use rustc_hash::FxHashSet;
use serde_json::{Value, json};

use crate::lang::Id;
use crate::launch::Launch;
use crate::plan::NodeState;
use crate::record::{Digest, Installed, ReadSet};
use crate::view::software::{ProgramFiles, Tool, digest_of, is_system, ran_here};

/// How many of a step's results are read to find out where they were made.
const MOST_SAMPLED: usize = 200;

#[derive(Default)]
pub struct StepSoftware {
    pub mixed: Vec<Tool>,
    /// As they were recorded.
    pub changed: Vec<Installed>,
}

impl StepSoftware {
    /// For each step of the workflow.
    pub fn of_all(launch: &Launch) -> Vec<Self> {
        let (plan, ledger) = (&launch.plan, &launch.staleness.ledger);
        let mut by_step = vec![Vec::new(); plan.workflow.steps.len()];
        for ((step, id), count) in launch.staleness.seen.software_counts.iter().sorted() {
            by_step[*step].extend(ledger.read_set(*id).map(|set| (*id, set, *count)));
        }
        let mut files = ProgramFiles::default();
        let is_all_here = LazyCell::new(|| {
            ledger.jobs.iter().filter(|(_, job)| job.node.is_some()).all(|(job, _)| ran_here(ledger, Some(*job)))
        });
        // Each task may run a program that was built for it.
        let is_made = |it: &Installed| {
            plan.all_outputs().covering(&it.path).is_some() || ledger.side_files.get(&it.path).is_some()
        };
        let of_step = |(step, sets): (usize, Vec<(Digest, Rc<ReadSet>, u32)>)| {
            let used_here = LazyCell::new(|| sets_used_here(launch, step));
            let (mut changed, mut made) = (Vec::new(), FxHashSet::default());
            for (id, program) in sets.iter().flat_map(|(id, set, _)| set.software.iter().map(move |it| (id, it))) {
                if is_made(program) {
                    made.insert(&program.name);
                } else if files.has_changed(program) && (!is_system(program) || *is_all_here || used_here.contains(id))
                {
                    changed.push(program);
                }
            }
            let mut mixed = Tool::all_in(&Vec::from_iter(sets.iter().map(|(_, set, count)| (&**set, *count))));
            mixed.retain(|tool| tool.is_mixed() && !made.contains(&tool.name));
            let changed = changed.into_iter().unique_by(|it| (&it.path, digest_of(it)));
            Self { mixed, changed: changed.sorted_by_key(|it| &it.path).cloned().collect() }
        };
        by_step.into_iter().enumerate().map(of_step).collect()
    }

    pub fn mixed_json(&self) -> Value {
        self.mixed.iter().map(|tool| json!({"name": tool.name, "versions": tool.versions})).collect()
    }

    pub fn changed_json(&self) -> Value {
        let program = |it: &Installed| {
            let digest = digest_of(it).map(|digest| digest.to_string());
            json!({"name": it.name, "path": it.path.to_string(), "version": it.version, "digest": digest})
        };
        self.changed.iter().map(program).collect()
    }
}

/// The ids of the software sets of the step's results that were made on this machine, as far as a sample shows.
fn sets_used_here(Launch { plan, staleness, .. }: &Launch, step: usize) -> FxHashSet<Digest> {
    let is_done = |task: &Id| plan.dag()[*task].state == NodeState::Done;
    let done: Vec<Id> = plan.values.tasks_of(step).iter().copied().filter(is_done).collect();
    let sample = done.iter().step_by(done.len().div_ceil(MOST_SAMPLED).max(1));
    let results = sample.filter_map(|task| staleness.ledger.result(plan.key(*task)));
    results.filter(|it| ran_here(&staleness.ledger, it.job)).filter_map(|it| Some(it.ended.trace?.software)).collect()
}
