//! Removes temporary outputs once all that use them are done.

use rustc_hash::FxHashMap;

use super::Judge;
use crate::lang::Id;
use crate::plan::{Dag, Dependents, Kind, Plan, State};
use crate::record::{Written, remove_tree};

/// A task that is done and whose temporary outputs are still there.
struct Watched {
    task: Id,
    /// The consumers that are not known to be done, once all of them are known.
    consumers: Option<Dependents>,
    has_consumer: bool,
}

#[derive(Default)]
pub struct Temps(Vec<Watched>);

impl Temps {
    pub(super) fn watch(&mut self, plan: &Plan, task: Id) {
        if plan.outputs(task).iter().any(|output| output.is_temp() && !plan.is_removed(output)) {
            self.0.push(Watched { task, consumers: None, has_consumer: false });
        }
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// What one sweep has worked out.
#[derive(Default)]
struct Sweep {
    users_known: FxHashMap<(usize, u16), bool>,
    barriers: FxHashMap<Id, bool>,
}

impl Sweep {
    fn is_finished_with(&mut self, plan: &Plan, dag: &Dag, consumer: Id) -> bool {
        let node = &dag[consumer];
        if node.state != State::Done {
            return false;
        }
        if node.kind == Kind::Task {
            // A service counts as done long before it starts.
            return plan.settled(consumer).is_ok_and(|settled| !settled.needs.is_service);
        }
        if let Some(known) = self.barriers.get(&consumer) {
            return *known;
        }
        let mut dependents = dag.dependents(consumer);
        let are_done = std::iter::from_fn(|| dag.next_dependent(&mut dependents))
            .all(|(dependent, _)| self.is_finished_with(plan, dag, dependent));
        *self.barriers.entry(consumer).or_insert(are_done)
    }

    fn is_due(&mut self, plan: &Plan, watched: &mut Watched) -> bool {
        let (dag, step) = (plan.dag(), plan.step_of(watched.task));
        let mut is_known = |column: u16| {
            *self.users_known.entry((step, column)).or_insert_with(|| plan.are_users_known(step, column.into()))
        };
        if dag[watched.task].state != State::Done
            || !plan.outputs(watched.task).iter().all(|output| !output.is_temp() || is_known(output.column))
        {
            return false;
        }
        let consumers = watched.consumers.get_or_insert_with(|| dag.dependents(watched.task));
        loop {
            let before = consumers.clone();
            match dag.next_dependent(consumers) {
                None => return true,
                Some((_, false)) => {}
                Some((consumer, true)) if self.is_finished_with(plan, &dag, consumer) => watched.has_consumer = true,
                Some(_) => {
                    *consumers = before;
                    return false;
                }
            }
        }
    }
}

impl Judge {
    /// The consumers' results must be safe in the ledger first.
    pub fn remove_spent_temps(&mut self, plan: &Plan) {
        let mut sweep = Sweep::default();
        let due: Vec<Watched> = self.temps.0.extract_if(.., |watched| sweep.is_due(plan, watched)).collect();
        for Watched { task, .. } in due.into_iter().filter(|it| it.has_consumer && !plan.keeps_temps(it.task)) {
            // A consumer may have been reopened since it was seen to be done.
            let mut again = Watched { task, consumers: None, has_consumer: false };
            if !sweep.is_due(plan, &mut again) {
                self.temps.0.push(again);
                continue;
            }
            let Some(record) = self.ledger.result(plan.key(task)) else { continue };
            let is_temp =
                |written: &&Written| plan.all_outputs().covering(&written.path).is_some_and(|it| it.is_temp());
            for written in record.ended.outputs.iter().filter(is_temp) {
                if self.ledger.is_as_written(written) && remove_tree(&written.path).is_ok() {
                    plan.note_removed(written);
                    self.contents.forget(None);
                }
            }
        }
    }
}
