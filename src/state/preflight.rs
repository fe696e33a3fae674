//! Finds, before anything is touched, what is up to date, what must run, and what stands in its way.

use rustc_hash::{FxHashMap, FxHashSet};

use super::staleness::must_run_without;
use super::{Conflict, Reason, StalenessCheck, TaskStatus, adoption};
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
    pub others: Vec<(Id, TaskStatus)>,
    pub errors: Vec<Diagnostic>,
    /// The tasks that those errors stop, each with the message.
    pub refused: FxHashMap<Id, String>,
}

impl StalenessCheck {
    /// Marks all that is up to date as done.
    pub fn preflight(&mut self, plan: &mut Plan) -> Preflight {
        let mut found = Preflight::default();
        self.disk.set_still(true);
        let first_run = self.policy.failures_stand_from.unwrap_or(u32::MAX);
        self.may_adopt = self.policy.adopt && self.ledger.last_run().is_none_or(|run| run.start.number < first_run);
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
                TaskStatus::Done | TaskStatus::Postponed => {}
                TaskStatus::Stale(reason) => {
                    found.stale.push(task);
                    found.reasons.extend((reason != Reason::New).then_some((task, reason)));
                }
                TaskStatus::Broken(error) => {
                    found.refused.insert(task, error.message.clone());
                    if !self.unused.refusals.contains_key(&plan.step_of(task)) {
                        found.errors.push(plan.in_task(task, error));
                    }
                }
                other => found.others.push((task, other)),
            }
        }
        self.may_adopt = false;
        found.errors.extend(self.lacking_sources(plan));
        found.errors.truncate(10);
        self.unused.check(plan, &mut self.ledger, &self.policy);
        for (step, census) in plan.dag().census.iter().enumerate() {
            let refusal = self.unused.refusals.get(&step).filter(|_| census.total() + census.unexpanded > 0);
            found.errors.extend(refusal.filter(|it| !found.errors.contains(it)).cloned());
        }
        found.errors.extend(plan.take_faults());
        if !self.policy.overwrite {
            found.errors.extend(self.with_jobs_to_read(plan, |staleness, plan| staleness.conflicts(plan)));
        }
        self.disk.set_still(false);
        found
    }

    /// For the tasks that are sure to run once those before them have, and whose sources are gone.
    fn lacking_sources(&self, plan: &Plan) -> Vec<Diagnostic> {
        let dag = plan.dag();
        let is_sure_to_run = |task: &Id| {
            let is_waiting =
                dag[*task].kind == Kind::Task && dag[*task].is_wanted && dag[*task].state == State::Waiting;
            is_waiting
                && !plan.is_beyond_limit(*task)
                && !plan.is_service(*task)
                && !self.ledger.has_result(plan.key(*task))
        };
        let mut barriers = FxHashSet::default();
        let lacking = plan.archived.iter().filter_map(|(node, path, _)| {
            let task = match dag[*node].kind {
                Kind::Task => Some(*node).filter(is_sure_to_run),
                _ => barriers.insert(*node).then(|| dag.dependents_of(*node).find(is_sure_to_run))?,
            };
            Some((task?, path))
        });
        lacking.take(10).map(|(task, path)| plan.in_task(task, must_run_without(plan, path, &Reason::New))).collect()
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
        let (mut conflicts, mut unadopted) = (Vec::new(), None);
        for batch in tasks.chunks(BATCH) {
            self.prefetch(plan, batch);
            for task in batch {
                let is_waiting = plan.dag()[*task].state == State::Waiting;
                match Conflict::find(self, plan, *task) {
                    _ if self.flight_of(plan, *task).is_some() => {}
                    Ok(Some(_)) if is_waiting && self.will_be_kept(plan, *task) => {}
                    // It is up to date, and waits only while a temporary file is made again for another task.
                    Ok(Some(_)) if is_waiting && plan.dag()[*task].generation > 0 => {}
                    Ok(Some(conflict)) => {
                        unadopted = unadopted.or(self.policy.adopt.then_some((*task, is_waiting)));
                        conflicts.push(conflict);
                    }
                    Err(Halt::Fault(error)) => return Some(plan.in_task(*task, error)),
                    _ => {}
                }
            }
        }
        let refusal = (!conflicts.is_empty()).then(|| Conflict::refusal(&conflicts, self.policy.keep_option))?;
        let Some((task, is_waiting)) = unadopted else { return Some(refusal) };
        let why = adoption::obstacle(self, plan, task).ok().flatten().unwrap_or(match is_waiting {
            true => "a task before it has to run",
            false => "flow has made one of its inputs since its outputs were written",
        });
        // Nothing has been adopted yet, so --overwrite would replace all the rest too.
        let refusal = refusal.note(format!("--adopt can't take {}: {why}", plan.values.name(task)));
        Some(refusal.help("move those files away, then run with --adopt again"))
    }

    fn will_be_kept(&self, plan: &Plan, task: Id) -> bool {
        self.ledger.result(plan.key(task)).is_some_and(|record| self.may_keep(plan, task, &record))
    }
}
