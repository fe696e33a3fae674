//! What each service really did, and the invariants that involve services.

use super::queue::SimulatedJob;
use super::scenario::Scenario;
use crate::record::Attempt;

#[derive(Clone, Copy, PartialEq)]
enum InstanceState {
    Running,
    /// A manager told it to stop.
    Stopped,
    /// It ended with its job.
    Killed,
}

/// One start of a service.
struct Instance {
    service: usize,
    attempt: Attempt,
    job: usize,
    state: InstanceState,
    has_served: bool,
    /// The scripts that started while it was up and have not ended, each with its job.
    consumers: Vec<(Attempt, usize)>,
}

#[derive(Default)]
pub struct ServiceTruth {
    instances: Vec<Instance>,
    /// The number of the newest run.
    pub run: u32,
}

impl ServiceTruth {
    pub fn service_starts(
        &mut self,
        scenario: &Scenario,
        jobs: &[SimulatedJob],
        service: usize,
        attempt: Attempt,
        job: usize,
    ) {
        let name = &scenario.services[service].name;
        let is_rival = |it: &Instance| it.service == service && it.is_running() && !jobs[it.job].may_be_replaced;
        assert!(jobs[job].may_be_replaced || !self.instances.iter().any(is_rival), "{name} runs twice at once");
        self.consumer_starts(jobs, name, &scenario.services[service].services, attempt, job);
        let state = InstanceState::Running;
        self.instances.push(Instance { service, attempt, job, state, has_served: false, consumers: Vec::new() });
    }

    pub fn service_serves(&mut self, attempt: Attempt) {
        self.instances.iter_mut().filter(|it| it.attempt == attempt).for_each(|it| it.has_served = true);
    }

    /// A manager stops a service only after its consumers have ended. That includes services that use it, except
    /// after a takeover: the inherited services that a manager does not adopt are all stopped at once.
    pub fn service_ends(&mut self, jobs: &[SimulatedJob], name: &str, attempt: Attempt, was_stopped: bool) {
        self.consumer_ends(&[], attempt);
        let services: Vec<Attempt> = self.instances.iter().map(|it| it.attempt).collect();
        let is_excused = |consumer: &Attempt| consumer.run < self.run && services.contains(consumer);
        let instance = self.instances.iter_mut().find(|it| it.attempt == attempt).unwrap();
        instance.state = if was_stopped { InstanceState::Stopped } else { InstanceState::Killed };
        let is_in_use = instance.consumers.iter().any(|(it, job)| !is_excused(it) && !jobs[*job].may_be_written_off());
        assert!(
            !was_stopped || !is_in_use || jobs[instance.job].may_be_replaced,
            "{name} is stopped while it is in use"
        );
    }

    /// A consumer starts only while its services are up, unless one was killed and the manager has yet to hear of it.
    pub fn consumer_starts(
        &mut self,
        jobs: &[SimulatedJob],
        name: &str,
        services: &[usize],
        attempt: Attempt,
        job: usize,
    ) {
        for service in services {
            let served = |it: &&mut Instance| it.service == *service && it.has_served;
            let instance = self.instances.iter_mut().filter(served).max_by_key(|it| it.attempt);
            let is_usable = instance.as_ref().is_some_and(|it| it.state != InstanceState::Stopped);
            assert!(is_usable || jobs[job].may_be_written_off(), "{name} starts while its service is down");
            instance.filter(|it| it.is_running()).into_iter().for_each(|it| it.consumers.push((attempt, job)));
        }
    }

    /// Gives whether all of its services were up from its start to its end. Otherwise its script fails.
    pub fn consumer_ends(&mut self, services: &[usize], attempt: Attempt) -> bool {
        let used = self.instances.iter_mut().filter_map(|instance| {
            let position = instance.consumers.iter().position(|(consumer, _)| *consumer == attempt)?;
            instance.consumers.remove(position);
            instance.is_running().then_some(())
        });
        used.count() == services.len()
    }

    pub fn job_ends(&mut self, job: usize) {
        for instance in &mut self.instances {
            instance.consumers.retain(|(_, its_job)| *its_job != job);
            if instance.job == job && instance.is_running() {
                instance.state = InstanceState::Killed;
            }
        }
    }

    /// The services that run although a manager could have stopped them.
    pub fn running(&self, jobs: &[SimulatedJob]) -> Vec<Attempt> {
        self.instances
            .iter()
            .filter(|it| it.is_running() && !jobs[it.job].may_be_replaced)
            .map(|it| it.attempt)
            .collect()
    }
}

impl Instance {
    fn is_running(&self) -> bool {
        self.state == InstanceState::Running
    }
}
