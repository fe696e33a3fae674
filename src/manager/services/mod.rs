//! Starts a service when a task that uses it must run, and stops it when no more will.
//!
//! To the plan a service is done as soon as it could start, so users that are up to date never start it. Those that
//! must run are held back here, in parties. A party is admitted once the limits have room for its services and one of
//! its users, beside all live services and one user of each other admitted party. So every admitted party can finish.

mod inherited;
mod lifetime;

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

use flow_executors::Kind as Executor;
use rustc_hash::{FxHashMap, FxHashSet};

use super::Manager;
use crate::lang::{Diagnostic, Id};
use crate::plan::{Plan, State};
use crate::record::{Attempt, JobNumber, Outcome, WorkerCommand};

/// A service that has none is down, and can be started.
#[derive(Clone, Debug, PartialEq)]
enum Phase {
    /// Waiting for its own services.
    Wanted,
    /// Waiting for its software to be built.
    Preparing,
    /// Waiting for a job, or for its outputs.
    Starting,
    Up,
    Stopping,
    /// For the rest of the run. Its users fail with this.
    Dead(String),
}

/// What the users in one party have in common, so that any one of them stands for all against the limits.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Likeness {
    services: Rc<[Id]>,
    step: usize,
    cores: u32,
    gpus: u32,
}

struct ConsumerGroup {
    sample: Id,
    held_back: Vec<Id>,
    /// Those that the dispatcher has been given. Ones that have ended are dropped from the front.
    released: VecDeque<Id>,
}

#[derive(Default)]
pub struct Services {
    are_in_workflow: bool,
    phases: FxHashMap<Id, Phase>,
    waiting: BTreeMap<Likeness, ConsumerGroup>,
    admitted: BTreeMap<Likeness, ConsumerGroup>,
    /// The services of each task that has been queued, at any remove.
    uses: FxHashMap<Id, Rc<[Id]>>,
    /// For [`Plan::services_of`].
    known: FxHashMap<Id, Rc<[Id]>>,
    /// For each step that is no service, its queued task with the most cores, and their number.
    largest: FxHashMap<usize, (u32, Id)>,
    inherited: FxHashMap<Attempt, inherited::Inherited>,
    has_adopted: bool,
    serving: FxHashSet<Attempt>,
    told_to_stop: FxHashSet<Attempt>,
}

impl Services {
    pub fn new(plan: &Plan) -> Self {
        Self { are_in_workflow: plan.has_services(), ..Self::default() }
    }

    /// Whether the task is a service that this run has started.
    pub fn has(&self, task: Id) -> bool {
        self.phases.contains_key(&task)
    }

    pub fn serving(&mut self, attempt: Attempt) {
        self.serving.insert(attempt);
    }

    /// It has ended as it was told to.
    pub fn stopped(&mut self, service: Id) {
        if !matches!(self.phases.get(&service), Some(Phase::Dead(_))) {
            self.phases.remove(&service);
        }
    }

    pub fn was_stopped(&self, attempt: Attempt) -> bool {
        self.told_to_stop.contains(&attempt)
    }

    /// Why the task can't run, if one of its services has died.
    pub fn lost_by(&self, task: Id) -> Option<Diagnostic> {
        self.death_among(self.uses.get(&task)?).map(Diagnostic::new)
    }

    fn death_among(&self, services: &[Id]) -> Option<String> {
        services.iter().find_map(|service| match self.phases.get(service) {
            Some(Phase::Dead(why)) => Some(why.clone()),
            _ => None,
        })
    }

    fn are_up(&self, services: &[Id]) -> bool {
        services.iter().all(|service| self.phases.get(service) == Some(&Phase::Up))
    }

    /// Those that take up room, or soon will.
    fn live(&self) -> Vec<Id> {
        let live = self.phases.iter().filter(|(_, phase)| !matches!(phase, Phase::Dead(_)));
        let mut live: Vec<Id> = live.map(|(service, _)| *service).collect();
        live.sort_unstable();
        live
    }
}

impl Manager<'_> {
    /// Whether the task may go to the dispatcher now. If not, it is queued again when it may.
    pub(super) fn await_services(&mut self, task: Id) -> bool {
        if !self.services.are_in_workflow {
            return true;
        }
        let Ok(needs) = self.plan.settled(task).map(|settled| settled.needs.clone()) else { return true };
        if needs.is_service {
            // It may have been given up while its software was built.
            let phase = self.services.phases.get_mut(&task).filter(|phase| **phase == Phase::Preparing);
            return phase.map(|phase| *phase = Phase::Starting).is_some();
        }
        let (step, cores) = (self.plan.step_of(task), needs.resources.total_cores());
        let largest = self.services.largest.entry(step).or_insert((cores, task));
        *largest = (cores, task).max(*largest);
        let services = self.services_of(task);
        if services.is_empty() {
            return true;
        }
        if services.iter().any(|service| self.plan.is_beyond_limit(*service)) {
            return false;
        }
        let are_up = self.services.are_up(&services);
        let likeness = Likeness { services, step, cores, gpus: needs.resources.gpus_per_node() };
        match self.services.admitted.get_mut(&likeness) {
            Some(party) if are_up => {
                party.released.push_back(task);
                return true;
            }
            Some(party) => party.held_back.push(task),
            None => {
                let party = ConsumerGroup { sample: task, held_back: Vec::new(), released: VecDeque::new() };
                self.services.waiting.entry(likeness).or_insert(party).held_back.push(task);
            }
        }
        false
    }

    fn services_of(&mut self, task: Id) -> Rc<[Id]> {
        let services = self.plan.services_of(task, &mut self.services.known);
        if !services.is_empty() {
            self.services.uses.insert(task, services.clone());
        }
        services
    }

    /// To be told of every task that fails.
    pub(super) fn service_failed(&mut self, task: Id, cause: &str) {
        if self.services.has(task) {
            // If it died of another's death, that is what its users should hear.
            let first = self.services.lost_by(task).map(|error| error.message.clone());
            let why = first.unwrap_or_else(|| format!("its service {} died: {cause}", self.plan.values.name(task)));
            self.services.phases.insert(task, Phase::Dead(why));
        }
    }

    /// Moves services and their users on, as far as that goes without waiting.
    pub(super) fn review_services(&mut self) {
        self.review_inherited();
        while !self.services.phases.is_empty() || !self.services.waiting.is_empty() {
            let has_failed_users = self.fail_hopeless_parties();
            if has_failed_users {
                // A step that takes what succeeded may be ready now.
                self.examine_ready();
            }
            self.dismiss_finished_parties();
            self.admit_parties();
            let has_changed_phase = self.advance_services();
            self.release_users();
            if !has_failed_users && !has_changed_phase && !self.stop_unneeded() {
                return;
            }
        }
    }

    /// Fails the users whose service has died. Gives whether there were any.
    fn fail_hopeless_parties(&mut self) -> bool {
        let Services { waiting, admitted, .. } = &self.services;
        let death = |likeness: &Likeness| Some((likeness.clone(), self.services.death_among(&likeness.services)?));
        let hopeless: Vec<(Likeness, String)> = waiting.keys().chain(admitted.keys()).filter_map(death).collect();
        let mut has_failed_any = false;
        for (likeness, why) in hopeless {
            let party = self.services.waiting.remove(&likeness).or_else(|| self.services.admitted.remove(&likeness));
            let Some(mut party) = party else { continue };
            let mut unstarted = std::mem::take(&mut party.held_back);
            for user in std::mem::take(&mut party.released) {
                if let Some((job, attempt)) = self.attempts.get(&user).copied() {
                    // It fails when its job reports its end, or here if that hands it back.
                    self.stop_attempt(job, attempt);
                    party.released.push_back(user);
                } else if self.plan.dag()[user].state == State::Active {
                    self.dispatcher.dequeue(user);
                    unstarted.push(user);
                }
            }
            if !party.released.is_empty() {
                self.services.admitted.insert(likeness, party);
            }
            has_failed_any |= !unstarted.is_empty();
            self.fail_users(unstarted, &why);
        }
        has_failed_any
    }

    fn fail_users(&mut self, users: Vec<Id>, why: &str) {
        for user in users {
            if self.plan.dag()[user].state == State::Active {
                self.fail_unstarted(user, Outcome::Unrunnable(why.to_owned()));
            }
        }
    }

    fn dismiss_finished_parties(&mut self) {
        let dag = self.plan.dag();
        let is_barred = |likeness: &Likeness| self.dispatcher.is_barred(likeness.step as u32);
        self.services.waiting.retain(|likeness, _| !is_barred(likeness));
        self.services.admitted.retain(|likeness, party| {
            while party.released.pop_front_if(|user| dag[*user].state != State::Active).is_some() {}
            if is_barred(likeness) {
                party.released.iter().any(|user| self.attempts.contains_key(user))
            } else {
                !party.held_back.is_empty() || !party.released.is_empty()
            }
        });
    }

    fn admit_parties(&mut self) {
        // Those that need nothing started go first: a service is in others' way for as long as it has users left.
        let needs_no_more = |likeness: &&Likeness| likeness.services.iter().all(|service| self.services.has(*service));
        let served: Vec<Likeness> = self.services.waiting.keys().filter(needs_no_more).cloned().collect();
        for likeness in served {
            self.try_to_admit(likeness);
        }
        while let Some(first) = self.services.waiting.keys().next().cloned() {
            if !self.try_to_admit(first) {
                break;
            }
        }
    }

    /// Gives whether the party waits no longer.
    fn try_to_admit(&mut self, likeness: Likeness) -> bool {
        let Some(sample) = self.services.waiting.get(&likeness).map(|party| party.sample) else { return true };
        let own_jobs = self.options.own_jobs;
        if let Some(error) = self.plan.refusal_of(sample, &likeness.services, own_jobs) {
            let users = self.services.waiting.remove(&likeness).map(|party| party.held_back).unwrap_or_default();
            self.fail_users(users, &error.message);
            self.examine_ready();
            return true;
        }
        let phase_of = |service: &Id| self.services.phases.get(service);
        let down: Vec<Id> = likeness.services.iter().filter(|service| phase_of(service).is_none()).copied().collect();
        let users: Vec<Id> = self.services.admitted.values().map(|party| party.sample).chain([sample]).collect();
        let must_wait = likeness.services.iter().any(|service| phase_of(service) == Some(&Phase::Stopping))
            || !down.is_empty() && (self.services.has_strays() || self.would_overfill_machine(&users))
            || self.plan.crowding(&[&self.services.live()[..], &down, &users].concat(), own_jobs).is_some();
        if must_wait {
            return false;
        }
        for service in down {
            self.services_of(service);
            self.services.phases.insert(service, Phase::Wanted);
        }
        self.services.admitted.extend(self.services.waiting.remove_entry(&likeness));
        true
    }

    /// No limit holds local services back, so they are started only for as many users as could run at once.
    fn would_overfill_machine(&self, users: &[Id]) -> bool {
        let needs = users.iter().filter_map(|user| self.plan.settled(*user).ok()).map(|settled| settled.needs.clone());
        let cores: u32 =
            needs.filter(|needs| needs.executor == Executor::Local).map(|it| it.resources.total_cores()).sum();
        cores > 0 && cores > self.plan.pools.get(Executor::Local).machine().cores
    }

    fn release_users(&mut self) {
        let served = self.services.admitted.keys().filter(|likeness| self.services.are_up(&likeness.services));
        for likeness in served.cloned().collect::<Vec<_>>() {
            let users = self.services.admitted.get_mut(&likeness).map(|party| std::mem::take(&mut party.held_back));
            users.into_iter().flatten().for_each(|user| self.enqueue(user));
        }
    }

    fn stop_attempt(&mut self, number: JobNumber, attempt: Attempt) {
        if !self.services.told_to_stop.insert(attempt) {
            return;
        }
        self.order(number, &WorkerCommand::Stop(attempt));
        // A job that is still queued, for this alone, need not start just to hand it back.
        let job = self.jobs.get(&number).filter(|tracked| !tracked.is_local()).map(|tracked| &tracked.job);
        if job.is_some_and(|job| !job.has_started && job.held.len() == 1) {
            self.cancel_job(number);
        }
    }
}
