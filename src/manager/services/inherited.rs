//! Services in the jobs of an earlier manager.
//!
//! One that is just what this run would start is adopted. Any other is a stray: it is stopped once its users have
//! ended, and no service starts before then, since it may need the stray's files or its place.
//! A user whose service is gone is stopped, and so comes back to this run as unfinished.

use flow_executors::JobState;
use rustc_hash::FxHashMap;

use super::{Manager, Phase, Services};
use crate::lang::Id;
use crate::plan::State;
use crate::record::{Attempt, Fingerprint, JobNumber, TaskSpec};

pub(super) struct Inherited {
    job: JobNumber,
    fingerprint: Fingerprint,
    adopted_as: Option<Id>,
    /// The attempts of that manager that may be using it.
    users: Vec<Attempt>,
    has_ended: bool,
}

impl Services {
    pub fn inherit(&mut self, job: JobNumber, spec: &TaskSpec, is_serving: bool) {
        let fingerprint = spec.fingerprint.clone();
        let inherited = Inherited { job, fingerprint, adopted_as: None, users: Vec::new(), has_ended: false };
        self.inherited.insert(spec.attempt, inherited);
        if is_serving {
            self.serving(spec.attempt);
        }
    }

    /// To be told of every inherited attempt that ends.
    pub fn landed(&mut self, attempt: Attempt) {
        self.inherited.entry(attempt).and_modify(|inherited| inherited.has_ended = true);
    }

    pub(super) fn has_strays(&self) -> bool {
        self.inherited.values().any(|inherited| inherited.adopted_as.is_none())
    }

    pub(super) fn adopted_flight(&self, service: Id) -> Option<(JobNumber, Attempt)> {
        let found = self.inherited.iter().find(|(_, inherited)| inherited.adopted_as == Some(service));
        found.map(|(attempt, inherited)| (inherited.job, *attempt))
    }

    pub(super) fn adopted_in_use(&self) -> impl Iterator<Item = Id> {
        self.inherited.values().filter(|it| !it.users.is_empty()).filter_map(|inherited| inherited.adopted_as)
    }
}

impl Manager<'_> {
    pub(super) fn review_inherited(&mut self) {
        if self.services.inherited.is_empty() && (self.services.has_adopted || !self.services.are_in_workflow) {
            return;
        }
        if !self.services.has_adopted {
            // A journal can't say that its job was killed while no manager looked, so the scheduler is heard first.
            let is_heard_of = |job| self.jobs.get(&job).is_none_or(|it| it.is_local() || it.state.is_some());
            if !self.services.inherited.values().all(|inherited| inherited.has_ended || is_heard_of(inherited.job)) {
                return;
            }
            self.services.has_adopted = true;
            self.adopt_services();
        }
        let ended: Vec<_> = self.services.inherited.extract_if(|_, inherited| inherited.has_ended).collect();
        for (_, inherited) in ended {
            self.bury(inherited);
        }
        let mut unused_strays = Vec::new();
        for (attempt, inherited) in &mut self.services.inherited {
            inherited.users.retain(|user| self.flights.contains_key(user));
            if inherited.adopted_as.is_none() && inherited.users.is_empty() {
                unused_strays.push((inherited.job, *attempt));
            }
        }
        unused_strays.into_iter().for_each(|(job, attempt)| self.stop_attempt(job, attempt));
    }

    fn adopt_services(&mut self) {
        if self.flights.is_empty() {
            return;
        }
        let tasks = (0..self.plan.workflow.steps.len()).flat_map(|step| self.plan.values.rows_of(step).to_vec());
        let services = tasks.filter(|task| self.plan.dag()[*task].state == State::Done && self.plan.is_service(*task));
        let flights: FxHashMap<Id, Attempt> =
            services.filter_map(|service| Some((service, self.staleness.flight_of(&self.plan, service)?.0))).collect();

        let mut sound = flights.clone();
        sound.retain(|service, attempt| self.is_as_it_would_be_started(*service, *attempt));
        for (service, attempt) in &sound {
            // Workers are of no use with another scheduler than the one that they were started with.
            if self.services_of(*service).iter().all(|used| sound.contains_key(used)) {
                self.services.phases.insert(*service, Phase::Starting);
                self.services.inherited.entry(*attempt).and_modify(|it| it.adopted_as = Some(*service));
            }
        }

        let own_run = self.staleness.ledger.own_number();
        let is_user = |attempt: &&Attempt| attempt.run < own_run && !self.services.inherited.contains_key(attempt);
        for user in self.flights.keys().filter(is_user).copied().collect::<Vec<_>>() {
            let task = self.awaiting.get(&user).and_then(|tasks| tasks.first()).copied();
            let used = task.map(|task| self.services_of(task));
            let has_ended = |service: &Id| match flights.get(service) {
                Some(attempt) => !self.services.inherited.contains_key(attempt),
                None => self.staleness.ledger.has_result(self.plan.key(*service)),
            };
            if used.as_ref().is_some_and(|used| used.iter().any(has_ended)) {
                self.stop_inherited(user);
            }
            for (attempt, inherited) in &mut self.services.inherited {
                // What a task uses is not known if this run has no such task.
                if used.as_ref().is_none_or(|used| used.iter().any(|service| flights.get(service) == Some(attempt))) {
                    inherited.users.push(user);
                }
            }
        }
    }

    fn is_as_it_would_be_started(&mut self, service: Id, attempt: Attempt) -> bool {
        let Some(inherited) = self.services.inherited.get(&attempt).filter(|it| !it.has_ended) else { return false };
        // Local tasks end with their manager.
        let job = self.jobs.get(&inherited.job).filter(|tracked| !tracked.is_local() && !tracked.is_foreign);
        let state: Option<&JobState> = job.and_then(|tracked| tracked.state.as_ref()).map(|(state, _)| state);
        state.is_some_and(|state| !state.is_gone())
            && self.staleness.has_fingerprint(&self.plan, service, &inherited.fingerprint)
    }

    fn bury(&mut self, inherited: Inherited) {
        inherited.users.into_iter().for_each(|user| self.stop_inherited(user));
        let Some(service) = inherited.adopted_as else { return };
        if self.services.phases.get(&service) == Some(&Phase::Stopping) {
            return self.services.stopped(service);
        }
        let failure = self.staleness.ledger.result(self.plan.key(service)).filter(|result| !result.succeeded());
        let cause = failure.map_or("its job ended".to_owned(), |result| result.ended.outcome.to_string());
        self.service_failed(service, &cause);
    }

    fn stop_inherited(&mut self, attempt: Attempt) {
        if let Some((job, _)) = self.flights.get(&attempt).and_then(|flight| self.attempts.get(&flight.task)) {
            self.stop_attempt(*job, attempt);
        }
    }
}
