//! Takes over what earlier managers left: their jobs, and what they used of the limits.

use std::rc::Rc;
use std::time::Duration;

use flow_executors::local::JOB_VARIABLE;
use flow_executors::{Ending, JobState, Kind, Resources, process};

use super::jobs::Tracked;
use super::{Event, Manager, RunningAttempt};
use crate::config::{Needs, Pool};
use crate::lang::{Diagnostic, Id};
use crate::record::{JobConfig, WorkerCommand, now_ms};
use crate::schedule::{QueuedTask, Quota, Seconds, Shape};
use crate::state::{FORMAT, OpenJob, trouble};
use crate::sys::{Instant, sleep};

/// `own_jobs` are taken by the manager itself, and have one core each.
pub fn quota_of(pool: &Pool, own_jobs: u32) -> Quota {
    let is_local = pool.kind == Kind::Local;
    let own_jobs = if is_local { 0 } else { own_jobs };
    Quota {
        executor: pool.kind,
        max_jobs: pool.max_running_jobs().saturating_sub(own_jobs).max(1),
        max_total_cores: pool.limits.max_total_cores.map(|most| most.saturating_sub(own_jobs).max(1)),
        max_array: pool.site().max_array,
        rate: pool.limits.max_submit_rate.filter(|_| !is_local),
        status_interval: pool.limits.status_check_interval.as_secs_f64(),
        machine: if is_local { pool.machine() } else { Default::default() },
    }
}

/// A local worker ends its tasks and leaves when its manager dies. This waits for that, and ends whatever doesn't.
fn await_orphan(job_name: &str) {
    const PATIENCE: Duration = Duration::from_secs(5);
    let since = Instant::now();
    while process::signal_marked(JOB_VARIABLE, job_name, 0) > 0 && since.elapsed() < PATIENCE {
        sleep(Duration::from_millis(20));
    }
    process::end_marked(JOB_VARIABLE, job_name);
}

impl Manager<'_> {
    /// A time on a record, as seconds since this run began. Good for estimates only, since clocks differ.
    fn seconds_at(&self, at_ms: u64) -> Seconds {
        self.now() - now_ms().saturating_sub(at_ms) as f64 / 1000.0
    }

    pub(super) fn recent_submissions(&self, executor: Kind) -> Vec<Seconds> {
        let batches = self.staleness.ledger.jobs.iter().filter(|(number, job)| **number == job.batch.first);
        batches
            .filter(|(_, job)| job.batch.executor == executor)
            .map(|(_, job)| self.seconds_at(job.batch.at_ms))
            .collect()
    }

    pub(super) fn remember_durations(&mut self) {
        let usage = self.staleness.ledger.usage_by_step();
        let dag = self.plan.dag();
        for (index, (step, state)) in self.plan.workflow.steps.iter().zip(&mut self.dispatcher.steps).enumerate() {
            // If none of its tasks is up to date, the step has changed, and so may its duration have.
            state.is_proven = dag.census[index].count(crate::plan::State::Done) > 0;
            state.remembered =
                usage.get(step.name.as_str()).and_then(|usage| usage.mean_seconds()).filter(|_| state.is_proven);
            state.needs = self.plan.settled_for_step(index).and_then(Result::ok).map(|settled| settled.needs.clone());
        }
    }

    pub(super) fn take_over(&mut self, mut undrained: Vec<OpenJob>) -> Result<(), Diagnostic> {
        let ledger = &self.staleness.ledger;
        let lingering = ledger.jobs.iter().filter(|(_, job)| job.drained_ms.is_some() && !job.is_gone);
        let at_work = undrained
            .iter()
            .filter(|job| !job.held.is_empty() && job.exit_record.is_none() && !job.job_config.is_attached);
        let at_work = at_work.count();
        undrained.extend(lingering.map(|(number, job)| OpenJob::new(*number, job.batch.clone(), JobConfig::default())));
        let mut next_id = Id::MAX;
        let mut are_any_ours = false;
        for job in undrained {
            let Some(record) = self.staleness.ledger.jobs.get(&job.number).cloned() else { continue };
            let (number, batch) = (job.number, job.batch.clone());
            let run = self.staleness.ledger.runs.iter().rfind(|run| run.start.number == batch.run);
            let is_foreign = run.is_some_and(|run| !run.start.is_of_this_project());
            let has_died_here = run.is_some_and(|run| run.start.manager.is_alive() == Some(false));
            let is_orphan = batch.executor == Kind::Local && has_died_here && !is_foreign;
            are_any_ours |= !is_foreign;

            let mut tasks = Vec::new();
            for spec in job.held_specs().map_err(trouble)? {
                next_id -= 1;
                let steps = &self.plan.workflow.steps;
                let step = steps.iter().position(|step| step.name == spec.step()).unwrap_or(steps.len());
                let resources =
                    Resources { cores: spec.cores, mem: spec.mem, walltime: spec.walltime, ..batch.resources.clone() };
                let needs = Needs { is_service: spec.is_service, ..Needs::of(batch.executor, resources) };
                let held = job.held.get(&spec.attempt).copied().unwrap_or_default();
                let ticket = QueuedTask::new(next_id, step as u32, 0.0, Rc::new(needs)).inherited();
                tasks.push((ticket, held.started_ms.map(|at_ms| self.seconds_at(at_ms))));
                self.flights.insert(spec.attempt, RunningAttempt { task: next_id, listfiles: Vec::new() });
                self.attempts.insert(next_id, (number, spec.attempt));
                if spec.is_service {
                    self.services.inherit(number, &spec, held.is_serving);
                }
            }
            let (slots, at_ceiling) = (job.job_config.slots.max(1), job.job_config.at_ceiling);
            let shape =
                Rc::new(Shape { executor: batch.executor, resources: batch.resources.clone(), slots, at_ceiling });
            let is_drained = record.drained_ms.is_some();
            let is_open = !job.is_closed
                && !is_drained
                && !is_foreign
                && job.exit_record.is_none()
                && batch.executor != Kind::Local;
            self.dispatcher.inherit(number, shape, is_open && job.segments > 0 && batch.format == FORMAT, tasks);
            if let Some((node, started_ms)) = record.node.as_ref().zip(record.started_ms) {
                self.dispatcher.job_started(number, node, self.seconds_at(started_ms));
            }
            if is_drained {
                self.dispatcher.job_drained(number, None, self.now());
            }

            let link = self.link_for(&batch);
            let mut tracked = Tracked::new(job, link, record.id);
            (tracked.is_drained, tracked.is_foreign) = (is_drained, is_foreign);
            tracked.is_submitting &= !is_foreign && !is_orphan;
            tracked.was_seen_alive = false;
            if is_orphan {
                await_orphan(&batch.name);
                tracked.state = Some((JobState::Ended, Instant::now()));
                tracked.ending = Some((Ending::NodeLost, Instant::now()));
            }
            let is_sought = |other: &Tracked| other.is_submitting && other.job.batch.first == batch.first;
            if tracked.is_submitting && !self.jobs.values().any(is_sought) {
                self.links[link].look_for(batch.first, "its manager died while submitting it".into());
            }
            self.links[link].ask_status_within(Duration::ZERO);
            self.jobs.insert(number, tracked);
            // It can't read this flow's tasks, and would only hold its place while it waited for more.
            if is_open && batch.format != FORMAT {
                self.order(number, &WorkerCommand::Close);
            }
        }
        if at_work > 0 && are_any_ours && !self.options.cancels {
            let jobs = if at_work == 1 { "1 job".to_owned() } else { format!("{at_work} jobs") };
            self.observer.observe(Event::Note(&format!("taking over {jobs} from the last run")));
        }
        Ok(())
    }
}
