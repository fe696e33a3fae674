//! Gives tasks to the open jobs that have started, and takes them back where that is better.

use flow_executors::Kind;

use super::job::{Job, Phase};
use super::lane::{Lane, Ticket};
use super::{Action, Dispatcher, Seconds};
use crate::record::{JobNumber, fits_in_time};

/// How much work a job holds beyond what it runs, so that it never waits for the manager.
const CLUSTER_HORIZON: Seconds = 60.0;
const LOCAL_HORIZON: Seconds = 0.2;
const MOST_UNSTARTED: u32 = 4096;
/// How long an idle job waits for tasks that are yet to become ready.
const IDLE_GRACE: Seconds = 20.0;

impl Dispatcher {
    /// How many of the lane's tasks may be handed out now.
    pub(super) fn available(&self, lane: &Lane) -> u32 {
        let room = lane.needs.max_parallel.map(|most| most.saturating_sub(self.steps[lane.step as usize].occupied));
        if self.is_barred(lane.step) { 0 } else { lane.len().min(room.unwrap_or(u32::MAX)) }
    }

    pub(super) fn hand_over(&mut self, number: JobNumber, ticket: Ticket, load: Seconds) {
        if let Some(job) = self.jobs.get_mut(&number) {
            self.steps[ticket.step as usize].occupied += u32::from(job.is_open);
            job.add(ticket, load);
        }
    }

    /// Whether the job would still have the time for one of the lane's tasks, after those that it holds.
    pub(super) fn has_time_for(&self, job: &Job, lane: &Lane, now: Seconds) -> bool {
        let Some(walltime) = job.shape.resources.walltime.filter(|_| job.phase == Phase::Running) else { return true };
        let remaining = walltime as f64 - (now - job.started) - job.backlog;
        let (asked, longest) = (lane.needs.resources.walltime, self.steps[lane.step as usize].longest);
        job.given_tasks < job.shape.slots && now - job.started < IDLE_GRACE
            || fits_in_time(remaining, asked, job.shape.at_ceiling, longest)
    }

    pub(super) fn assign(&mut self, now: Seconds) {
        let is_taking = |job: &Job| job.is_open && job.phase == Phase::Running;
        let open_jobs =
            self.jobs.values().filter(|job| job.is_open && job.shape.executor != Kind::Local).count() as u32;
        let takers: Vec<JobNumber> =
            self.jobs.iter().filter(|(_, job)| is_taking(job)).map(|(number, _)| *number).collect();
        // Every job gets what it can start before any gets more.
        for is_ahead in [false, true] {
            for number in &takers {
                while let Some((index, load)) = self.choose(&self.jobs[number], is_ahead, open_jobs, now) {
                    let Some(ticket) = self.lanes[index].pop() else { break };
                    self.actions.push(Action::Assign { job: *number, ticket: ticket.clone(), is_unproven: false });
                    self.hand_over(*number, ticket, load);
                }
            }
        }
        self.recall_for_idle(&takers);
    }

    /// The lane whose first task is the job's best next one, with that task's load.
    fn choose(&self, job: &Job, is_ahead: bool, open_jobs: u32, now: Seconds) -> Option<(usize, Seconds)> {
        let is_local = job.shape.executor == Kind::Local;
        let horizon = if is_local { LOCAL_HORIZON } else { CLUSTER_HORIZON };
        if if is_ahead {
            job.backlog >= horizon || job.unstarted() >= MOST_UNSTARTED
        } else {
            !is_local && !job.has_free_slot()
        } {
            return None;
        }
        let candidate = |(index, lane): (usize, &'_ Lane)| {
            let (ticket, step) = (lane.peek()?, &self.steps[lane.step as usize]);
            let load = step.mean().map(|mean| job.load_of(&ticket.needs, mean));
            let is_welcome = if is_ahead {
                // A task is queued behind others only if it is known to be short, and enough are left for other jobs.
                let is_short = load
                    .is_some_and(|load| job.backlog + load <= horizon || job.unstarted() == 0 && load <= 4.0 * horizon);
                let share = if is_local { u32::MAX } else { lane.len().div_ceil(open_jobs.max(1)) };
                is_short
                    && step.is_proven
                    && lane.needs.max_parallel.is_none()
                    && !lane.needs.is_service
                    && job.unstarted() < share
            } else {
                job.has_room_for(&ticket.needs)
            };
            let is_possible = || self.available(lane) > 0 && job.shape.suits(lane) && self.has_time_for(job, lane, now);
            (is_welcome && is_possible()).then(|| (index, load.unwrap_or(0.0)))
        };
        self.lanes.iter().enumerate().filter_map(candidate).max_by_key(|(index, _)| self.lanes[*index].peek())
    }

    /// While a job is idle, the others give up half of what they have not started.
    fn recall_for_idle(&mut self, takers: &[JobNumber]) {
        let is_idle = |job: &&Job| job.shape.executor != Kind::Local && job.has_free_slot();
        let mut idle: Vec<_> =
            takers.iter().map(|number| &self.jobs[number]).filter(is_idle).map(|it| it.shape.clone()).collect();
        idle.dedup();
        for (number, job) in self.jobs.iter_mut().filter(|(_, job)| !idle.is_empty() && job.unstarted() > 0) {
            let surplus = (job.held.len() as u32).saturating_sub(job.shape.slots);
            if surplus == 0 || !job.is_open || job.held.values().any(|held| held.is_recalled) {
                continue;
            }
            let mut waiting: Vec<_> = job.held.values_mut().filter(|held| held.started.is_none()).collect();
            waiting.retain(|held| idle.iter().any(|shape| shape.could_be_for(&held.ticket.needs)));
            waiting.sort_by(|a, b| a.ticket.cmp(&b.ticket));
            for held in waiting.into_iter().take(surplus.div_ceil(2) as usize) {
                held.is_recalled = true;
                self.actions.push(Action::Recall { job: *number, task: held.ticket.task });
            }
        }
    }

    /// Takes back the unstarted tasks of steps that may start no more.
    pub(super) fn withdraw_halted(&mut self) {
        if !self.is_stopped && !self.steps.iter().any(|step| step.queued > 0 && step.is_halted()) {
            return;
        }
        let is_barred: Vec<bool> = (0..self.steps.len() as u32).map(|step| self.is_barred(step)).collect();
        for (number, job) in &mut self.jobs {
            let is_queued = matches!(job.phase, Phase::Queued | Phase::Submitting);
            let unwanted = |held: &&mut super::job::Held| {
                held.started.is_none() && !held.is_recalled && is_barred[held.ticket.step as usize]
            };
            let mut tasks: Vec<_> = job.held.values_mut().filter(unwanted).collect();
            tasks.sort_by_key(|held| held.ticket.task);
            let is_emptied = is_queued && !tasks.is_empty();
            for held in tasks {
                held.is_recalled = true;
                self.actions.push(Action::Recall { job: *number, task: held.ticket.task });
            }
            self.actions.extend(is_emptied.then_some(Action::Cancel(*number)));
        }
    }

    pub(super) fn close_idle(&mut self, now: Seconds) {
        let is_idle = |job: &Job| job.is_open && job.phase == Phase::Running && job.held.is_empty();
        let is_recalling =
            || self.jobs.values().any(|job| job.is_open && job.held.values().any(|held| held.is_recalled));
        let is_spare = |job: &Job| {
            let executor = job.shape.executor;
            // Its place in the queue is wanted for tasks that it can't take.
            let is_in_the_way =
                self.lanes.iter().any(|lane| lane.needs.executor == executor && self.available(lane) > 0);
            let may_get_more = self.steps.iter().any(|step| {
                step.coming + step.queued > 0 && step.needs.as_ref().is_none_or(|needs| job.shape.could_be_for(needs))
            });
            executor != Kind::Local
                && (now - job.idle_since > IDLE_GRACE
                    || is_in_the_way && !self.has_room(executor)
                    || !may_get_more && !is_recalling())
        };
        let spare: Vec<JobNumber> =
            self.jobs.iter().filter(|(_, job)| is_idle(job) && is_spare(job)).map(|(it, _)| *it).collect();
        spare.into_iter().for_each(|number| self.close(number));
    }
}
