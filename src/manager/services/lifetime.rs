//! Takes each service from wanted to up, and down again when it is no longer worth its place.

use rustc_hash::FxHashSet;

use super::{Manager, Phase};
use crate::lang::Id;
use crate::record::{Attempt, JobNumber};

impl Manager<'_> {
    /// Gives whether any has changed its phase.
    pub(super) fn advance_services(&mut self) -> bool {
        let mut has_changed = false;
        for service in self.services.live() {
            let before = self.services.phases.get(&service).cloned();
            self.advance_service(service);
            has_changed |= self.services.phases.get(&service) != before.as_ref();
        }
        has_changed
    }

    fn advance_service(&mut self, service: Id) {
        let flight = self.flight_of_service(service);
        let own_services = self.services.uses.get(&service).cloned().unwrap_or_default();
        let is_barred = self.dispatcher.is_barred(self.plan.step_of(service) as u32);
        match (self.services.phases.get(&service), flight) {
            (Some(Phase::Wanted | Phase::Starting), None) if is_barred => {
                self.dispatcher.dequeue(service);
                self.service_failed(service, "no more tasks of its step are started");
            }
            (Some(Phase::Wanted), _) if self.services.are_up(&own_services) => {
                self.services.phases.insert(service, Phase::Preparing);
                self.enqueue(service);
            }
            (Some(Phase::Starting), Some((_, attempt))) if self.services.serving.contains(&attempt) => {
                self.services.phases.insert(service, Phase::Up);
            }
            (Some(Phase::Stopping), Some((job, attempt))) => self.stop_attempt(job, attempt),
            // It was never in a job, or has been handed back unstarted.
            (Some(Phase::Stopping), None) => {
                self.dispatcher.dequeue(service);
                self.services.stopped(service);
            }
            _ => {}
        }
    }

    fn flight_of_service(&self, service: Id) -> Option<(JobNumber, Attempt)> {
        self.attempts.get(&service).copied().or_else(|| self.services.adopted_flight(service))
    }

    /// Gives whether any was found.
    pub(super) fn stop_unneeded(&mut self) -> bool {
        let services = &self.services;
        let live = services.live();
        let mut in_use: FxHashSet<Id> = services.admitted.keys().flat_map(|it| it.services.iter().copied()).collect();
        in_use.extend(services.adopted_in_use());
        // Those that use others go first, lest they take the others' end for a fault.
        in_use.extend(live.iter().filter_map(|service| services.uses.get(service)).flat_map(|used| used.iter()));
        let is_idle = |service: &Id| !in_use.contains(service) && services.phases[service] != Phase::Stopping;
        let mut idle: Vec<Id> = live.iter().copied().filter(is_idle).collect();
        if idle.is_empty() {
            return false;
        }

        // One that will be used again stays while the run can go on beside it. If it can't, all make way for one party.
        let can_go_on = self.can_go_on_beside(&live);
        let parties = services.waiting.keys().take(if can_go_on { usize::MAX } else { 1 });
        let awaited: FxHashSet<Id> = parties.flat_map(|likeness| likeness.services.iter().copied()).collect();
        idle.retain(|service| {
            let is_of_use = awaited.contains(service) || can_go_on && self.plan.has_later_user(*service);
            !is_of_use || services.lost_by(*service).is_some()
        });
        self.services.phases.extend(idle.iter().map(|service| (*service, Phase::Stopping)));
        !idle.is_empty()
    }

    fn can_go_on_beside(&self, live: &[Id]) -> bool {
        let services = &self.services;
        let can_work = |(step, (_, largest)): (&usize, &(u32, Id))| {
            let state = &self.dispatcher.steps[*step];
            let fits = || self.plan.crowding(&[live, &[*largest]].concat(), self.options.own_jobs).is_none();
            state.running > 0 || state.queued > 0 && !self.dispatcher.is_barred(*step as u32) && fits()
        };
        !services.admitted.is_empty()
            || !self.awaiting.is_empty()
            || self.environments.is_building()
            || services.phases.values().any(|phase| *phase == Phase::Stopping)
            || services.largest.iter().any(can_work)
    }
}
