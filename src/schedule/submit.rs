//! Asks for jobs, within the limits and at a polite pace.

use std::rc::Rc;

use flow_executors::{Gpus, Kind, NodeKind, Resources};

use super::account::{Account, Quota, Rejection};
use super::job::{Job, Phase, Shape};
use super::ready_queue::ReadyQueue;
use super::{Action, Dispatcher, Seconds};
use crate::record::JobNumber;

const LOSSES_THAT_TAINT_A_NODE: u32 = 2;

/// Jobs that are worth asking for.
pub(super) struct JobRequest {
    pub lane: usize,
    pub shape: Shape,
    pub count: u32,
    /// The tasks that each is given at once. `None`: they stay open.
    pub bundle: Option<u32>,
}

impl Dispatcher {
    /// `recent`: when earlier managers last submitted, which counts towards the rate.
    pub fn allow(&mut self, quota: Quota, recent: impl IntoIterator<Item = Seconds>) {
        self.accounts.push(Account::new(quota, recent.into_iter().collect()));
    }

    pub fn has_quota(&self, executor: Kind) -> bool {
        self.accounts.iter().any(|account| account.quota.executor == executor)
    }

    pub fn submitted(&mut self, first: JobNumber, count: u32) {
        let mut executor = None;
        for (_, job) in self.jobs.range_mut(first..first + count) {
            executor = Some(job.shape.executor);
            if job.phase == Phase::Submitting {
                job.phase = Phase::Queued;
            }
        }
        if let Some(account) = executor.and_then(|executor| self.account(executor)) {
            account.note_acceptance();
        }
    }

    pub fn rejected(&mut self, first: JobNumber, count: u32, rejection: Rejection, now: Seconds) {
        // An earlier manager may have seen some of them go.
        let any = self.jobs.range(first..first + count).next();
        let Some((shape, step)) = any.map(|(_, job)| (job.shape.clone(), job.step)) else { return };
        (first..first + count).for_each(|number| self.job_gone(number, now));
        if let Some(account) = self.account(shape.executor) {
            account.note_rejection(&rejection, count, now);
        }
        if let Rejection::Refused(words) = rejection {
            self.give_up(&shape, step, &format!("the scheduler refused its job: {words}"));
        }
    }

    pub(super) fn jobs_of(&self, executor: Kind) -> impl Iterator<Item = &Job> {
        self.jobs.values().filter(move |job| job.shape.executor == executor)
    }

    /// How many more jobs of `cores` cores the limits allow.
    fn room(&self, quota: &Quota, cores: u32) -> u32 {
        let (mut count, mut used) = (0, 0u32);
        for job in self.jobs_of(quota.executor) {
            count += 1;
            used = used.saturating_add(job.shape.resources.total_cores());
        }
        let by_cores = quota.max_total_cores.map_or(u32::MAX, |most| most.saturating_sub(used) / cores.max(1));
        // The cores of a submitted manager must not keep a task that the config allows from ever running.
        quota.max_jobs.saturating_sub(count).min(by_cores).max(u32::from(count == 0))
    }

    /// Whether every lane of the executor could have one more job.
    pub(super) fn has_room(&self, executor: Kind) -> bool {
        let lanes = self.lanes.iter().filter(|lane| lane.needs.executor == executor);
        let cores = lanes.map(|lane| Shape::sample(&lane.needs).resources.total_cores()).max().unwrap_or(1);
        let account = self.accounts.iter().find(|account| account.quota.executor == executor);
        account.is_some_and(|account| self.room(&account.quota, cores) > 0 && !account.is_backing_off())
    }

    /// Makes at most one submission to each executor.
    pub(super) fn submit(&mut self, now: Seconds) {
        for index in 0..self.accounts.len() {
            let executor = self.accounts[index].quota.executor;
            let wish = if executor == Kind::Local { self.wish_local(index) } else { self.wish_on_cluster(index, now) };
            let is_answer_due = || self.jobs_of(executor).any(|job| job.phase == Phase::Submitting);
            if let Some(wish) = wish.filter(|_| self.accounts[index].may_submit(now) && !is_answer_due()) {
                self.accounts[index].note_submission(now);
                self.ask_for(wish, index, now);
            }
        }
    }

    fn ask_for(&mut self, mut wish: JobRequest, account: usize, now: Seconds) {
        let step = self.lanes[wish.lane].step;
        let state = &self.steps[step as usize];
        let (round, is_unproven) = (state.barren_rounds, !state.is_proven);
        let is_provisional = state.mean().is_none() || self.accounts[account].queue_wait().is_none();
        // If jobs that avoid them never start, there may be no other nodes.
        if round == 0 && wish.shape.resources.nodelist.is_empty() {
            let tainted = self.losses_by_node.iter().filter(|(_, losses)| **losses >= LOSSES_THAT_TAINT_A_NODE);
            wish.shape.resources.avoid_nodes = tainted.map(|(node, _)| node.clone()).collect();
            wish.shape.resources.avoid_nodes.sort_unstable();
        }
        let (first, shape) = (self.next_job, Rc::new(wish.shape));
        self.next_job += wish.count;
        self.actions.push(Action::Submit { first, count: wish.count, shape: shape.clone(), step });
        for number in first..self.next_job {
            let mut job = Job::new(shape.clone(), step, wish.bundle.is_none(), Some(now));
            (job.round, job.is_provisional) = (round, is_provisional);
            job.charge = wish.bundle.map_or(0, |_| shape.slots);
            self.steps[step as usize].occupied += job.charge;
            self.jobs.insert(number, job);
            let Some(bundle) = wish.bundle else { continue };
            for _ in 0..bundle {
                let Some(ticket) = self.lanes[wish.lane].pop() else { break };
                self.actions.push(Action::Assign { job: number, ticket: ticket.clone(), is_unproven });
                self.hand_over(number, ticket, 0.0);
            }
            self.actions.push(Action::Close(number));
        }
    }

    /// One job at a time has the whole machine.
    fn wish_local(&self, account: usize) -> Option<JobRequest> {
        if self.jobs_of(Kind::Local).any(|job| job.phase != Phase::Drained) {
            return None;
        }
        let lane = self.lanes.iter().position(|lane| lane.needs.executor == Kind::Local && self.available(lane) > 0)?;
        let Quota { machine: NodeKind { cores, mem, gpus, .. }, max_jobs, .. } = self.accounts[account].quota;
        let gpus = gpus.filter(|count| *count > 0).map(|count| Gpus { model: None, count });
        let resources = Resources { cores, mem, gpus, ..Resources::default() };
        let shape = Shape { executor: Kind::Local, resources, slots: cores.min(max_jobs), at_ceiling: false };
        Some(JobRequest { lane, shape, count: 1, bundle: None })
    }

    /// The most urgent wish that the limits leave room for. Queued jobs that are of no use are cancelled on the way.
    fn wish_on_cluster(&mut self, account: usize, now: Seconds) -> Option<JobRequest> {
        let executor = self.accounts[account].quota.executor;
        let is_waiting = |lane: &ReadyQueue| lane.needs.executor == executor && self.available(lane) > 0;
        let waiting = (0..self.lanes.len()).filter(|index| is_waiting(&self.lanes[*index]));
        let (open, closed): (Vec<usize>, Vec<usize>) = waiting.partition(|it| self.lanes[*it].job_size().is_none());

        let mut wishes = self.wish_bundles(&closed);
        let demand = self.weigh_demand(account, open, now);
        wishes.extend(demand.wishes);
        let is_crowded = !wishes.is_empty() && !demand.surplus.is_empty() && !self.has_room(executor);
        self.cancel_needless(executor, &demand.surplus, &demand.too_short, is_crowded, now);

        // Stable, so that among equals the largest stays first.
        let urgency = |wish: &JobRequest| self.lanes[wish.lane].peek().map_or(0.0, |ticket| ticket.priority);
        wishes.sort_by(|a, b| urgency(b).total_cmp(&urgency(a)));
        let account = &self.accounts[account];
        wishes.into_iter().find_map(|wish| {
            let count = wish
                .count
                .min(self.room(&account.quota, wish.shape.resources.total_cores()))
                .min(account.largest_array());
            (count > 0).then_some(JobRequest { count, ..wish })
        })
    }

    /// A bundle that is not full waits for as long as other work may yet fill it.
    fn wish_bundles(&self, lanes: &[usize]) -> Vec<JobRequest> {
        let is_filling = |lane: &ReadyQueue| {
            lane.job_size().is_some_and(|size| lane.len() < size) && self.steps[lane.step as usize].coming > 0
        };
        let is_anything_moving = || {
            self.jobs.values().any(|job| job.held.values().any(|held| !held.ticket.needs.is_service))
                || self.lanes.iter().any(|lane| self.available(lane) > 0 && !is_filling(lane))
        };
        let filling = lanes.iter().copied().filter(|index| is_filling(&self.lanes[*index]));
        let first_to_go = filling.max_by_key(|index| self.lanes[*index].peek()).filter(|_| !is_anything_moving());

        let wish = |index: usize| {
            let lane = &self.lanes[index];
            let bundle = lane.job_size()?.min(lane.len());
            let occupied = self.steps[lane.step as usize].occupied;
            let free = lane.needs.max_parallel.map_or(u32::MAX, |most| most.saturating_sub(occupied));
            let shape = Shape::closed(&lane.needs, bundle, free);
            Some(JobRequest {
                lane: index,
                count: (lane.len() / bundle).min(free / shape.slots),
                shape,
                bundle: Some(bundle),
            })
        };
        let is_due = |index: &usize| !is_filling(&self.lanes[*index]) || first_to_go == Some(*index);
        lanes.iter().copied().filter(is_due).filter_map(wish).collect()
    }
}
