//! Starts a service when a task that uses it must run, and stops it when no more will.
//!
//! To the plan a service is done as soon as it could start. Its users are held back here instead.

use flow_executors::Kind as Executor;
use rustc_hash::{FxHashMap, FxHashSet};

use super::Manager;
use crate::lang::{Diagnostic, Id, Setting};
use crate::plan::{Kind, Plan, State};
use crate::record::{Attempt, Digest, JobNumber, Order, Outcome, TaskSpec};

#[derive(Clone, Debug, PartialEq)]
enum Phase {
    /// Waiting for its own services, for a job, or for its outputs.
    Starting,
    Up,
    Stopping,
    /// Its users fail with this.
    Dead(String),
}

struct Inherited {
    job: JobNumber,
    fingerprint: Digest,
    is_serving: bool,
    claimed_by: Option<Id>,
    is_stopping: bool,
}

#[derive(Default)]
pub struct Services {
    is_service_step: Vec<bool>,
    phases: FxHashMap<Id, Phase>,
    /// All the services, at any remove, of each task that is held back or in flight.
    uses: FxHashMap<Id, Vec<Id>>,
    held_back: Vec<Id>,
    inherited: FxHashMap<Attempt, Inherited>,
    serving: FxHashSet<Attempt>,
    stopped: FxHashSet<Attempt>,
    is_review_due: bool,
}

impl Services {
    pub fn new(plan: &Plan) -> Self {
        let is_service_step =
            plan.settings.iter().map(|settings| settings.origin(Setting::Service).is_some()).collect();
        Self { is_service_step, ..Self::default() }
    }

    pub fn has(&self, task: Id) -> bool {
        self.phases.contains_key(&task)
    }

    pub fn inherit(&mut self, job: JobNumber, spec: &TaskSpec, is_serving: bool) {
        let fingerprint = spec.fingerprint.whole;
        self.inherited
            .insert(spec.attempt, Inherited { job, fingerprint, is_serving, claimed_by: None, is_stopping: false });
    }

    pub fn serving(&mut self, attempt: Attempt) {
        self.serving.insert(attempt);
        self.inherited.entry(attempt).and_modify(|inherited| inherited.is_serving = true);
    }

    /// An inherited attempt has ended.
    pub fn landed(&mut self, attempt: Attempt) {
        if let Some(Inherited { claimed_by: Some(service), is_stopping, .. }) = self.inherited.remove(&attempt) {
            if is_stopping {
                self.phases.remove(&service)
            } else {
                self.phases.insert(service, Phase::Dead("it ended".into()))
            };
        }
    }

    pub fn stopped(&mut self, service: Id) {
        self.phases.remove(&service);
        self.uses.remove(&service);
    }

    pub fn was_stopped(&self, attempt: Attempt) -> bool {
        self.stopped.contains(&attempt)
    }

    /// Why the task can't run, if one of its services has died.
    pub fn lost_by(&self, task: Id) -> Option<Diagnostic> {
        let phases = self.uses.get(&task)?.iter().filter_map(|service| self.phases.get(service));
        phases.filter_map(|phase| if let Phase::Dead(why) = phase { Some(Diagnostic::new(why)) } else { None }).next()
    }
}

impl Manager<'_> {
    fn is_service(&self, task: Id) -> bool {
        self.services.is_service_step[self.plan.step_of(task)]
            && self.plan.settled(task).is_ok_and(|it| it.needs.is_service)
    }

    /// Whether all the task's services are up. If not, it is held back until they are.
    pub(super) fn await_services(&mut self, task: Id) -> bool {
        if !self.services.is_service_step.contains(&true) {
            return true;
        }
        let services = self.plan.services_of(task, |candidate| self.is_service(candidate));
        let are_up = services.iter().all(|service| self.services.phases.get(service) == Some(&Phase::Up));
        if !services.is_empty() {
            self.services.uses.insert(task, services);
        }
        if !are_up {
            self.services.held_back.push(task);
            self.services.is_review_due = true;
        }
        are_up
    }

    pub(super) fn service_failed(&mut self, task: Id, cause: &str) {
        if let Some(phase) = self.services.phases.get_mut(&task) {
            *phase = Phase::Dead(format!("its service {} died: {cause}", self.plan.values.name(task)));
            let users = self.services.uses.iter().filter(|(_, services)| services.contains(&task));
            let flights: Vec<_> = users.filter_map(|(user, _)| self.attempts.get(user).copied()).collect();
            flights.into_iter().for_each(|(job, attempt)| self.stop(job, attempt));
        }
    }

    fn stop(&mut self, job: JobNumber, attempt: Attempt) {
        if self.services.stopped.insert(attempt) {
            self.order(job, &Order::Stop(attempt));
        }
    }

    pub(super) fn review_services(&mut self) {
        if self.services.phases.is_empty() && self.services.held_back.is_empty() && self.services.inherited.is_empty() {
            return;
        }
        let Services { phases, inherited, serving, .. } = &mut self.services;
        for (service, phase) in phases.iter_mut().filter(|(_, phase)| **phase == Phase::Starting) {
            let own = self.attempts.get(service).is_some_and(|(_, attempt)| serving.contains(attempt));
            if own || inherited.values().any(|it| it.claimed_by == Some(*service) && it.is_serving && !it.is_stopping) {
                *phase = Phase::Up;
            }
        }
        // Starting one service can hold back another, which needs a further look.
        self.services.is_review_due = true;
        while std::mem::take(&mut self.services.is_review_due) {
            for task in std::mem::take(&mut self.services.held_back) {
                self.advance_user(task);
            }
        }
        self.stop_unneeded();
    }

    fn advance_user(&mut self, task: Id) {
        if let Some(error) = self.services.lost_by(task) {
            return self.fail_unstarted(task, Outcome::Unrunnable(error.message.clone()));
        }
        let services = self.services.uses.get(&task).cloned().unwrap_or_default();
        if services.iter().all(|service| self.services.phases.get(service) == Some(&Phase::Up)) {
            return self.enqueue(task);
        }
        let unstarted: Vec<Id> = services.iter().filter(|service| !self.services.has(**service)).copied().collect();
        let live = self.services.phases.iter().filter(|(_, phase)| !matches!(phase, Phase::Dead(_))).map(|(it, _)| *it);
        let together: Vec<Id> = live.chain(unstarted.iter().copied()).collect();
        // Services that filled every place in the queue would wait for ever for their users.
        if !self.is_service(task)
            && !unstarted.is_empty()
            && self.plan.crowding(task, &together, self.options.own_jobs).is_some()
        {
            if let Some(error) = self.plan.crowding(task, &services, self.options.own_jobs) {
                return self.fail_unstarted(task, Outcome::Unrunnable(error.message.clone()));
            }
        } else {
            unstarted.into_iter().for_each(|service| self.start_service(service));
        }
        self.services.held_back.push(task);
    }

    fn start_service(&mut self, service: Id) {
        self.services.phases.insert(service, Phase::Starting);
        let flight = self.judge.flight_of(&self.plan, service).filter(|(_, is_flying)| *is_flying);
        let Some((attempt, _)) = flight else { return self.enqueue(service) };
        let fingerprint = self.judge.fingerprint(&self.plan, service).ok();
        let Some(inherited) = self.services.inherited.get_mut(&attempt) else { return };
        inherited.claimed_by = Some(service);
        // One that was started otherwise is stopped, and then started afresh.
        if Some(inherited.fingerprint) != fingerprint
            || inherited.is_stopping
            || self.jobs.get(&inherited.job).is_none_or(|it| it.is_local())
        {
            inherited.is_stopping = true;
            let job = inherited.job;
            self.stop(job, attempt);
        }
    }

    fn stop_unneeded(&mut self) {
        let dag = self.plan.dag();
        let Services { uses, phases, .. } = &mut self.services;
        uses.retain(|user, _| {
            dag[*user].state == State::Active || phases.get(user).is_some_and(|it| !matches!(it, Phase::Dead(_)))
        });
        let held_back: FxHashSet<Id> = self.services.held_back.iter().copied().collect();
        let is_barred = |user: &Id| self.dispatcher.is_barred(dag[*user].step) && !self.attempts.contains_key(user);
        let is_stalled =
            |user: &Id, services: &[Id]| held_back.contains(user) && !services.iter().all(|it| self.services.has(*it));
        let users =
            self.services.uses.iter().filter(|(user, services)| !is_barred(user) && !is_stalled(user, services));
        let in_use: FxHashSet<Id> = users.flat_map(|(_, services)| services).copied().collect();
        let is_other_work =
            self.attempts.keys().any(|task| !self.services.has(*task) && !self.is_inherited_service(*task))
                || self
                    .dispatcher
                    .steps
                    .iter()
                    .zip(&self.services.is_service_step)
                    .any(|(step, is_service)| !is_service && step.queued > 0 && !step.is_halted());
        // A user that is still to come keeps it up, unless that is at the cost of users that are ready.
        let has_later_user = |service: Id| {
            let (mut seen, mut unvisited) = (FxHashSet::default(), vec![service]);
            while let Some(mut dependents) = unvisited.pop().map(|node| dag.dependents(node)) {
                while let Some((user, _)) = dag.next_dependent(&mut dependents) {
                    match &dag[user] {
                        node if node.kind == Kind::Task && node.is_wanted && node.state == State::Waiting => {
                            return true;
                        }
                        node if (node.kind != Kind::Task || self.is_service(user)) && seen.insert(user) => {
                            unvisited.push(user)
                        }
                        _ => {}
                    }
                }
            }
            false
        };
        let is_needed = |service: &Id| {
            in_use.contains(service) || is_other_work && held_back.is_empty() && has_later_user(*service)
        };
        let is_live = |phase: &Phase| matches!(phase, Phase::Up | Phase::Starting);
        let unneeded = self.services.phases.iter().filter(|(service, phase)| is_live(phase) && !is_needed(service));
        let unneeded: Vec<Id> = unneeded.map(|(service, _)| *service).collect();
        drop(dag);

        let own_run = self.judge.ledger.own_number();
        let has_inherited_user =
            self.flights.keys().any(|it| it.run < own_run && !self.services.inherited.contains_key(it));
        let mut orders = Vec::new();
        for (attempt, inherited) in self.services.inherited.iter_mut().filter(|_| !has_inherited_user) {
            if inherited.claimed_by.is_none_or(|service| unneeded.contains(&service)) {
                inherited.is_stopping = true;
                orders.push((inherited.job, *attempt));
            }
        }
        for service in unneeded {
            match self.attempts.get(&service).copied() {
                Some((job, attempt))
                    if self
                        .jobs
                        .get(&job)
                        .is_some_and(|it| it.job.has_started || it.job.batch.executor == Executor::Local) =>
                {
                    self.services.phases.insert(service, Phase::Stopping);
                    orders.push((job, attempt));
                }
                Some((job, _)) => self.cancel_job(job),
                None if self.services.inherited.values().any(|it| it.claimed_by == Some(service)) => {}
                None => {
                    self.dispatcher.dequeue(service);
                    self.services.held_back.retain(|held| *held != service);
                    self.services.stopped(service);
                }
            }
        }
        orders.into_iter().for_each(|(job, attempt)| self.stop(job, attempt));
    }

    fn is_inherited_service(&self, task: Id) -> bool {
        self.attempts.get(&task).is_some_and(|(_, attempt)| self.services.inherited.contains_key(attempt))
    }
}
