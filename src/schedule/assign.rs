//! Gives tasks to the open jobs that have started, and takes them back where that is better.

use super::job::{Held, Job, Phase};
use super::ready_queue::{QueuedTask, ReadyQueue};
use super::{Action, Dispatcher, Seconds};
use crate::record::{JobNumber, fits_in_time};

/// How much work a job holds beyond what it runs, so that it never waits for the manager.
const CLUSTER_HORIZON: Seconds = 60.0;
const LOCAL_HORIZON: Seconds = 0.2;
/// A task of more horizons than this is never queued behind another.
const HORIZONS_OF_A_SHORT_TASK: f64 = 4.0;
/// A job that has started nothing for this long is held up by a long task, and gives back those behind it.
const STALL: Seconds = 2.0 * HORIZONS_OF_A_SHORT_TASK * CLUSTER_HORIZON;
const MOST_UNSTARTED: u32 = 4096;
/// How long an idle job waits for tasks that are yet to become ready.
const IDLE_GRACE: Seconds = 20.0;

impl Job {
    fn is_taking(&self) -> bool {
        self.is_open && self.phase == Phase::Running
    }

    fn is_stalled(&self, now: Seconds) -> bool {
        !self.is_local() && self.running.last().is_some_and(|latest| now - latest.since > STALL)
    }
}

impl Dispatcher {
    /// How many of the lane's tasks may be handed out now.
    pub(super) fn available(&self, lane: &ReadyQueue) -> u32 {
        let room = lane.needs.max_parallel.map(|most| most.saturating_sub(self.steps[lane.step as usize].occupied));
        if self.is_barred(lane.step) { 0 } else { lane.len().min(room.unwrap_or(u32::MAX)) }
    }

    pub(super) fn hand_over(&mut self, number: JobNumber, ticket: QueuedTask, load: Seconds) {
        if let Some(job) = self.jobs.get_mut(&number) {
            self.steps[ticket.step as usize].occupied += u32::from(job.is_open);
            job.add(ticket, load);
        }
    }

    /// Whether the job would still have the time for one of the lane's tasks, after those that it holds.
    pub(super) fn has_time_for(&self, job: &Job, lane: &ReadyQueue, now: Seconds) -> bool {
        let Some(walltime) = job.shape.resources.walltime.filter(|_| job.phase == Phase::Running) else { return true };
        let remaining = walltime as f64 - (now - job.started) - job.backlog;
        let (asked, longest) = (lane.needs.resources.walltime, self.steps[lane.step as usize].longest);
        // A job at the ceiling has no margin, yet must take the tasks that it was asked for.
        let is_fresh = job.given_tasks < job.shape.slots && now - job.started < IDLE_GRACE;
        is_fresh || fits_in_time(remaining, asked, job.shape.at_ceiling, longest)
    }

    pub(super) fn assign(&mut self, now: Seconds) {
        let (mut takers, mut open_jobs) = (Vec::new(), 0);
        for (number, job) in &self.jobs {
            open_jobs += u32::from(job.is_open && !job.is_local());
            if job.is_taking() {
                takers.push(*number);
            }
        }
        // Every job gets what it can start before any gets more.
        for number in &takers {
            while let Some(lane) = self.lane_to_start(&self.jobs[number], now) {
                self.give(*number, lane);
            }
        }
        for number in &takers {
            while let Some(lane) = self.lane_to_queue(&self.jobs[number], open_jobs, now) {
                self.give(*number, lane);
            }
        }
        self.recall_surplus(now);
    }

    fn give(&mut self, number: JobNumber, lane: usize) {
        let Some(ticket) = self.lanes[lane].pop() else { return };
        let mean = self.steps[ticket.step as usize].mean();
        let load = mean.map_or(0.0, |mean| self.jobs[&number].load_of(&ticket.needs, mean));
        self.actions.push(Action::Assign { job: number, ticket: ticket.clone(), is_unproven: false });
        self.hand_over(number, ticket, load);
    }

    /// The lane of the job's best next task among those that it could start at once.
    fn lane_to_start(&self, job: &Job, now: Seconds) -> Option<usize> {
        if !job.is_local() && !job.has_free_slot() {
            return None;
        }
        self.best_lane(job, now, |_, ticket| job.has_room_for(&ticket.needs))
    }

    /// A task is queued behind others only if it is known to be short, and enough are left for the other jobs.
    fn lane_to_queue(&self, job: &Job, open_jobs: u32, now: Seconds) -> Option<usize> {
        let horizon = if job.is_local() { LOCAL_HORIZON } else { CLUSTER_HORIZON };
        let unstarted = job.unstarted();
        if job.backlog >= horizon || unstarted >= MOST_UNSTARTED || job.is_stalled(now) {
            return None;
        }
        let room = if unstarted == 0 { HORIZONS_OF_A_SHORT_TASK * horizon } else { horizon - job.backlog };
        self.best_lane(job, now, |lane, ticket| {
            let step = &self.steps[lane.step as usize];
            step.is_proven
                && lane.needs.max_parallel.is_none()
                && !lane.needs.is_service
                && (job.is_local() || unstarted < lane.len().div_ceil(open_jobs.max(1)))
                && step.mean().is_some_and(|mean| job.load_of(&ticket.needs, mean) <= room)
        })
    }

    /// A cluster job takes the largest tasks that it can, since smaller jobs can't; and then the most urgent.
    fn best_lane(
        &self,
        job: &Job,
        now: Seconds,
        is_welcome: impl Fn(&ReadyQueue, &QueuedTask) -> bool,
    ) -> Option<usize> {
        let mut best = None;
        for (index, lane) in self.lanes.iter().enumerate() {
            let Some(ticket) = lane.peek() else { continue };
            let (cores, mem, _) = if job.is_local() { Default::default() } else { lane.size() };
            let candidate = Some((cores, mem, ticket, index));
            // The cheapest test comes first, since a workflow can have thousands of steps.
            if candidate > best
                && is_welcome(lane, ticket)
                && self.available(lane) > 0
                && job.shape.suits_lane(lane)
                && self.has_time_for(job, lane, now)
            {
                best = candidate;
            }
        }
        best.map(|(.., index)| index)
    }

    /// While a job is idle, the others give up half of what they have not started. A stalled one gives up all.
    fn recall_surplus(&mut self, now: Seconds) {
        let is_idle = |job: &&Job| job.is_taking() && !job.is_local() && job.has_free_slot();
        let mut idle: Vec<_> = self.jobs.values().filter(is_idle).map(|job| job.shape.clone()).collect();
        idle.dedup();
        for (number, job) in &mut self.jobs {
            let surplus = job.held.len().saturating_sub(job.shape.slots as usize);
            let is_stalled = job.is_stalled(now);
            if surplus == 0 || job.is_local() || idle.is_empty() && !is_stalled || job.is_being_recalled() {
                continue;
            }
            // A fixed bundle stays as it is.
            let is_wanted = |held: &&mut Held| {
                held.occupies
                    && held.started.is_none()
                    && (is_stalled || idle.iter().any(|it| it.suits(&held.ticket.needs)))
            };
            let mut waiting: Vec<_> = job.held.values_mut().filter(is_wanted).collect();
            waiting.sort_by(|a, b| a.ticket.cmp(&b.ticket));
            for held in waiting.into_iter().take(if is_stalled { surplus } else { surplus.div_ceil(2) }) {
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
            let is_unwanted =
                |held: &&mut Held| held.started.is_none() && !held.is_recalled && is_barred[held.ticket.step as usize];
            let mut tasks: Vec<_> = job.held.values_mut().filter(is_unwanted).collect();
            tasks.sort_by_key(|held| held.ticket.task);
            let is_emptied = matches!(job.phase, Phase::Queued | Phase::Submitting) && !tasks.is_empty();
            for held in tasks {
                held.is_recalled = true;
                self.actions.push(Action::Recall { job: *number, task: held.ticket.task });
            }
            self.actions.extend(is_emptied.then_some(Action::Cancel(*number)));
        }
    }

    pub(super) fn close_idle(&mut self, now: Seconds) {
        let is_idle = |job: &Job| job.is_taking() && !job.is_local() && job.held.is_empty();
        let idle: Vec<JobNumber> = self.jobs.iter().filter(|(_, job)| is_idle(job)).map(|(it, _)| *it).collect();
        let is_recalling = !idle.is_empty() && self.jobs.values().any(Job::is_being_recalled);
        for number in idle {
            let job = &self.jobs[&number];
            let executor = job.shape.executor;
            // Its place in the queue is wanted for tasks that it can't take.
            let is_in_the_way = || {
                self.lanes.iter().any(|lane| lane.needs.executor == executor && self.available(lane) > 0)
                    && !self.has_room(executor)
            };
            let may_get_more = self.steps.iter().any(|step| {
                step.coming + step.queued > 0 && step.needs.as_ref().is_none_or(|needs| job.shape.suits(needs))
            });
            if now - job.idle_since > IDLE_GRACE || !may_get_more && !is_recalling || is_in_the_way() {
                self.close(number);
            }
        }
    }
}
