//! Finds, before anything is touched, what is up to date, what must run, and what stands in its way.

use super::{Conflict, Judge, Reason, Verdict};
use crate::lang::eval::Halt;
use crate::lang::{Diagnostic, Id};
use crate::plan::{Kind, Plan, State};

/// How many tasks' outputs are looked at in one go.
const BATCH: usize = 8192;

#[derive(Default)]
pub struct Preflight {
    /// Tasks that could start now.
    pub stale: Vec<Id>,
    /// Why, for those that have run before.
    pub reasons: Vec<(Id, Reason)>,
    /// Tasks that are in flight, or failed under an earlier manager of this run.
    pub others: Vec<(Id, Verdict)>,
    pub errors: Vec<Diagnostic>,
}

impl Judge {
    /// Marks all that is up to date as done.
    pub fn preflight(&mut self, plan: &mut Plan) -> Preflight {
        let mut found = Preflight::default();
        self.disk.set_still(true);
        let mut prefetched = 0;
        while let Some(task) = plan.next_ready() {
            if prefetched == 0 {
                let upcoming: Vec<Id> = [task].into_iter().chain(plan.dag().upcoming()).take(BATCH).collect();
                prefetched = upcoming.len();
                let has_run = |task: &&Id| self.ledger.has_earlier_runs() && self.ledger.has_result(plan.key(**task));
                let with_record: Vec<Id> = upcoming.iter().filter(has_run).copied().collect();
                self.prefetch(plan, &with_record);
            }
            prefetched -= 1;
            match self.examine(plan, task) {
                Verdict::Done | Verdict::Postponed => {}
                Verdict::Stale(reason) => {
                    found.stale.push(task);
                    found.reasons.extend((reason != Reason::New).then_some((task, reason)));
                }
                Verdict::Broken(error) => found.errors.push(plan.in_task(task, error)),
                other => found.others.push((task, other)),
            }
        }
        found.errors.truncate(10);
        found.errors.extend(plan.take_faults());
        if !self.policy.overwrite {
            found.errors.extend(self.conflicts(plan));
        }
        self.disk.set_still(false);
        found
    }

    fn prefetch(&mut self, plan: &Plan, tasks: &[Id]) {
        let outputs = plan.all_outputs();
        self.disk.prefetch(tasks.iter().flat_map(|task| outputs.of(*task)).map(|output| output.path.clone()).collect());
    }

    /// Looks at every task that may have to run: one that is refused halfway through a run costs far more.
    fn conflicts(&mut self, plan: &Plan) -> Option<Diagnostic> {
        let may_run = |id: &Id| {
            let node = &plan.dag()[*id];
            node.kind == Kind::Task && node.is_wanted && matches!(node.state, State::Waiting | State::Active)
        };
        let ids = plan.dag().ids();
        let tasks: Vec<Id> = ids.filter(may_run).filter(|task| !plan.is_beyond_limit(*task)).collect();
        let mut conflicts = Vec::new();
        for batch in tasks.chunks(BATCH) {
            self.prefetch(plan, batch);
            for task in batch {
                let is_exempt = self.flight_of(plan, *task).is_some()
                    || self.policy.adopt && plan.dag()[*task].state == State::Waiting && self.is_adoptable(plan, *task);
                match self.conflict(plan, *task) {
                    _ if is_exempt => {}
                    Ok(Some(conflict)) => conflicts.push((plan.values.name(*task), conflict)),
                    Err(Halt::Fault(error)) => return Some(plan.in_task(*task, error)),
                    _ => {}
                }
            }
        }
        let refusal = (!conflicts.is_empty()).then(|| Conflict::refusal(&conflicts))?;
        Some(if self.policy.adopt {
            refusal.note("--adopt takes a task only if all its outputs are there")
        } else {
            refusal
        })
    }
}
