//! Which services a task uses, and whether the limits leave room for them all at once.

use flow_executors::Kind as Executor;
use rustc_hash::FxHashSet;

use super::{Kind, Plan};
use crate::lang::{Diagnostic, Id, Setting};

impl Plan {
    /// Those that it depends on, and theirs.
    pub fn services_of(&self, task: Id, is_service: impl Fn(Id) -> bool) -> Vec<Id> {
        let (mut services, mut seen, mut unvisited) = (Vec::new(), FxHashSet::default(), vec![task]);
        while let Some(user) = unvisited.pop() {
            let before = self.dag().tasks_before(user, |node| node.kind != Kind::Expansion);
            let found: Vec<Id> = before.into_iter().filter(|other| is_service(*other) && seen.insert(*other)).collect();
            unvisited.extend(&found);
            services.extend(found);
        }
        services
    }

    /// The limit that `user` and `services` would pass if they all ran together.
    pub fn crowding(&self, user: Id, services: &[Id], own_jobs: u32) -> Option<Diagnostic> {
        let all: Vec<_> =
            services.iter().chain([&user]).filter_map(|task| Some((*task, self.settled(*task).ok()?))).collect();
        let refusal = |needed: String, limit: String| {
            let error = Diagnostic::new(format!(
                "{} and its services need {needed} at once, but {limit}",
                self.values.name(user)
            ));
            Some(error.at(&self.values.step_of(user).span).help("raise the limit, or use fewer services"))
        };
        for (task, settled) in &all {
            let pool = self.pools.get(settled.needs.executor);
            let together = || all.iter().filter(|(_, other)| other.needs.executor == pool.kind);
            let jobs = together().count() as u32 + if pool.kind == Executor::Local { 0 } else { own_jobs };
            if jobs > pool.max_running_jobs() && together().count() > 1 {
                return refusal(format!("{jobs} jobs"), format!("`max_running_jobs` is {}", pool.max_running_jobs()));
            }
            let cores: u64 = together().map(|(_, other)| u64::from(other.needs.total_cores())).sum();
            let stated = [
                ("max_total_cores", pool.limits.max_total_cores),
                ("max_cores", pool.limits.max_cores.filter(|_| pool.kind == Executor::Local)),
            ];
            if let Some((key, Some(most))) =
                stated.into_iter().find(|(_, most)| most.is_some_and(|most| cores > most.into()))
            {
                return refusal(format!("{cores} cores"), format!("`{key}` is {most}"));
            }
            let of_step = all.iter().filter(|(other, _)| self.step_of(*other) == self.step_of(*task)).count() as u32;
            if let Some(most) = settled.needs.max_parallel.filter(|most| of_step > *most) {
                return refusal(format!("{of_step} tasks of one step"), format!("its `max_parallel` is {most}"));
            }
        }
        None
    }

    /// Tries the first task of each step. Any others are tried when they are about to run.
    pub(super) fn check_services(&self) -> Vec<Diagnostic> {
        if self.settings.iter().all(|settings| settings.origin(Setting::Service).is_none()) {
            return Vec::new();
        }
        let is_service = |task| self.settled(task).is_ok_and(|settled| settled.needs.is_service);
        let firsts = (0..self.workflow.steps.len()).filter_map(|step| self.values.rows_of(step).first().copied());
        let users = firsts.filter(|task| self.dag()[*task].is_wanted && !is_service(*task));
        let with_services =
            users.map(|user| (user, self.services_of(user, is_service))).filter(|(_, it)| !it.is_empty());
        with_services.filter_map(|(user, services)| self.crowding(user, &services, 0)).collect()
    }
}
