//! Asks for jobs, within the limits and at a polite pace.

use std::collections::VecDeque;
use std::rc::Rc;

use flow_executors::{Gpus, Kind, NodeKind, Resources};

use super::job::{Job, Phase, Shape};
use super::lane::Lane;
use super::sizing::{Backlog, WORK_WORTH_A_JOB, slots_for, worth};
use super::{Action, Dispatcher, Seconds};
use crate::config::Rate;
use crate::record::JobNumber;

/// How long a part-filled bundle waits for tasks that are still to come.
const BUNDLE_PATIENCE: Seconds = 600.0;
/// How long a queued job is kept with no work in sight, since its place in the queue is worth something.
const SURPLUS_GRACE: Seconds = 15.0;
const BACK_OFF: std::ops::RangeInclusive<Seconds> = 2.0..=300.0;
const LOSSES_THAT_TAINT_A_NODE: u32 = 2;

/// What one executor allows.
#[derive(Clone, Debug)]
pub struct Quota {
    pub executor: Kind,
    /// Queued and running together. For the local executor, tasks.
    pub max_jobs: u32,
    pub max_total_cores: Option<u32>,
    pub max_array: Option<u32>,
    pub rate: Option<Rate>,
    /// How long it takes to learn that a job has left the queue.
    pub status_interval: Seconds,
    /// For the local executor, whose one job has all of it.
    pub machine: NodeKind,
}

/// Why nothing was queued.
#[derive(Clone, Debug)]
pub enum Rejection {
    /// For good, in the scheduler's words.
    Refused(String),
    /// The user has too many jobs.
    Quota,
    ArrayTooLarge,
    Unreachable,
}

pub struct Account {
    pub quota: Quota,
    /// When its latest submissions were made.
    recent: VecDeque<Seconds>,
    quiet_until: Seconds,
    back_off: Seconds,
    /// An array counts in full against a quota, so after a refusal a smaller one may get through.
    array_that_fits: u32,
    queue_wait: Option<Seconds>,
}

impl Account {
    pub fn note_wait(&mut self, wait: Seconds) {
        self.queue_wait = Some(self.queue_wait.map_or(wait, |mean| 0.9 * mean + 0.1 * wait));
    }

    /// One of our jobs has left the queue.
    pub fn note_room(&mut self) {
        self.quiet_until = 0.0;
    }

    fn may_submit(&self, now: Seconds) -> bool {
        let is_too_soon = |rate: Rate| {
            let earlier = self.recent.iter().rev().nth(rate.count as usize - 1);
            earlier.is_some_and(|earlier| now - earlier < rate.per.as_secs_f64())
        };
        now >= self.quiet_until && !self.quota.rate.is_some_and(is_too_soon)
    }
}

/// Jobs that are worth asking for.
struct Wish {
    lane: usize,
    shape: Shape,
    count: u32,
    /// The tasks that each is given at once.
    bundle: Option<u32>,
}

impl Dispatcher {
    /// `recent`: when earlier managers last submitted, which counts towards the rate.
    pub fn allow(&mut self, quota: Quota, recent: impl IntoIterator<Item = Seconds>) {
        let (recent, back_off) = (recent.into_iter().collect(), *BACK_OFF.start());
        self.accounts.push(Account {
            quota,
            recent,
            quiet_until: 0.0,
            back_off,
            array_that_fits: u32::MAX,
            queue_wait: None,
        });
    }

    pub fn has_quota(&self, executor: Kind) -> bool {
        self.accounts.iter().any(|account| account.quota.executor == executor)
    }

    pub fn submitted(&mut self, first: JobNumber, count: u32) {
        let mut executor = None;
        for (_, job) in self.jobs.range_mut(first..first + count) {
            executor = Some(job.shape.executor);
            job.phase = if job.phase == Phase::Submitting { Phase::Queued } else { job.phase };
        }
        if let Some(account) = executor.and_then(|executor| self.account(executor)) {
            (account.back_off, account.array_that_fits) =
                (*BACK_OFF.start(), account.array_that_fits.saturating_mul(2));
        }
    }

    pub fn rejected(&mut self, first: JobNumber, count: u32, rejection: Rejection, now: Seconds) {
        let Some((shape, step)) = self.jobs.get(&first).map(|job| (job.shape.clone(), job.step)) else { return };
        (first..first + count).for_each(|number| self.job_gone(number, now));
        let Some(account) = self.account(shape.executor) else { return };
        match rejection {
            Rejection::Refused(words) => self.give_up(&shape, step, &format!("the scheduler refused its job: {words}")),
            Rejection::ArrayTooLarge if count > 1 => account.quota.max_array = Some(count / 2),
            Rejection::Quota if count > 1 => account.array_that_fits = count / 2,
            _ => {
                account.quiet_until = now + account.back_off;
                account.back_off = (2.0 * account.back_off).min(*BACK_OFF.end());
            }
        }
    }

    fn jobs_of(&self, executor: Kind) -> impl Iterator<Item = &Job> {
        self.jobs.values().filter(move |job| job.shape.executor == executor)
    }

    /// How many more jobs of `cores` cores the limits allow.
    fn room(&self, quota: &Quota, cores: u32) -> u32 {
        let (count, used) = self
            .jobs_of(quota.executor)
            .fold((0, 0), |(count, used): (u32, u32), job| (count + 1, used.saturating_add(job.shape.total_cores())));
        let by_cores = quota.max_total_cores.map_or(u32::MAX, |most| most.saturating_sub(used) / cores.max(1));
        quota.max_jobs.saturating_sub(count).min(by_cores)
    }

    /// Whether every lane of the executor could have one more job.
    pub(super) fn has_room(&self, executor: Kind) -> bool {
        let cores =
            self.lanes.iter().filter(|lane| lane.needs.executor == executor).map(|lane| lane.needs.total_cores());
        let account = self.accounts.iter().find(|account| account.quota.executor == executor);
        account.is_some_and(|account| {
            self.room(&account.quota, cores.max().unwrap_or(1)) > 0 && account.quiet_until == 0.0
        })
    }

    pub(super) fn submit(&mut self, now: Seconds) {
        for index in 0..self.accounts.len() {
            let quota = self.accounts[index].quota.clone();
            let wishes = if quota.executor == Kind::Local { self.wish_local(&quota) } else { self.wishes(index, now) };
            let is_busy = self.jobs_of(quota.executor).any(|job| job.phase == Phase::Submitting);
            let account = &self.accounts[index];
            let most_at_once = quota.max_array.unwrap_or(u32::MAX).min(account.array_that_fits).max(1);
            let granted = wishes.into_iter().find_map(|wish| {
                let room = if quota.executor == Kind::Local { 1 } else { self.room(&quota, wish.shape.total_cores()) };
                Some(Wish { count: wish.count.min(room).min(most_at_once), ..wish }).filter(|wish| wish.count > 0)
            });
            if let Some(wish) = granted.filter(|_| !is_busy && account.may_submit(now)) {
                let account = &mut self.accounts[index];
                account.quiet_until = 0.0;
                account.recent.push_back(now);
                account
                    .recent
                    .drain(..account.recent.len().saturating_sub(quota.rate.map_or(0, |rate| rate.count as usize)));
                self.ask_for(wish, now);
            }
        }
    }

    fn ask_for(&mut self, mut wish: Wish, now: Seconds) {
        let tainted = self.losses_by_node.iter().filter(|(_, losses)| **losses >= LOSSES_THAT_TAINT_A_NODE);
        let step = self.lanes[wish.lane].step;
        // If jobs that avoid them never start, there may be no other nodes.
        if self.steps[step as usize].barren_rounds == 0 && wish.shape.resources.nodelist.is_empty() {
            wish.shape.resources.avoid_nodes = tainted.map(|(node, _)| node.clone()).collect();
            wish.shape.resources.avoid_nodes.sort_unstable();
        }
        let (first, shape) = (self.next_job, Rc::new(wish.shape));
        self.next_job += wish.count;
        self.actions.push(Action::Submit { first, count: wish.count, shape: shape.clone(), step });
        for number in first..self.next_job {
            let mut job = Job::new(shape.clone(), step, wish.bundle.is_none(), Some(now));
            let state = &mut self.steps[step as usize];
            (job.round, job.charge) = (state.barren_rounds, wish.bundle.map_or(0, |_| shape.slots));
            state.occupied += job.charge;
            let is_unproven = !state.is_proven;
            self.jobs.insert(number, job);
            for _ in 0..wish.bundle.unwrap_or(0) {
                let Some(ticket) = self.lanes[wish.lane].pop() else { break };
                self.actions.push(Action::Assign { job: number, ticket: ticket.clone(), is_unproven });
                self.hand_over(number, ticket, 0.0);
            }
            self.actions.extend(wish.bundle.map(|_| Action::Close(number)));
        }
        self.lanes[wish.lane].since = now;
    }

    /// One job at a time has the whole machine.
    fn wish_local(&self, quota: &Quota) -> Vec<Wish> {
        let is_waiting = |lane: &Lane| lane.needs.executor == Kind::Local && self.available(lane) > 0;
        let is_vacant = self.jobs_of(Kind::Local).all(|job| job.phase == Phase::Drained);
        let wish = |lane| {
            let NodeKind { cores, mem, gpus, .. } = quota.machine;
            let gpus = gpus.filter(|count| *count > 0).map(|count| Gpus { model: None, count });
            let resources = Resources { cores, mem, gpus, ..Resources::default() };
            let shape = Shape { executor: Kind::Local, resources, slots: cores.min(quota.max_jobs), at_ceiling: false };
            Wish { lane, shape, count: 1, bundle: None }
        };
        is_vacant.then(|| self.lanes.iter().position(is_waiting)).flatten().map(wish).into_iter().collect()
    }

    /// The most urgent first. Queued jobs that no work is left for are cancelled on the way.
    fn wishes(&mut self, account: usize, now: Seconds) -> Vec<Wish> {
        let executor = self.accounts[account].quota.executor;
        let is_waiting =
            |index: &usize| self.lanes[*index].needs.executor == executor && self.available(&self.lanes[*index]) > 0;
        let (mut open, closed): (Vec<usize>, Vec<usize>) =
            (0..self.lanes.len()).filter(is_waiting).partition(|index| self.lanes[*index].job_size().is_none());
        let mut wishes: Vec<Wish> = closed.into_iter().filter_map(|lane| self.wish_bundles(lane, now)).collect();

        // Each lane, from the largest down, leads those that its jobs could serve too.
        open.sort_by_key(|index| {
            let asked = &self.lanes[*index].needs.resources;
            (asked.cores, asked.mem, asked.walltime)
        });
        let is_supply = |(_, job): &(&JobNumber, &Job)| job.is_open && job.shape.executor == executor;
        let mut unclaimed: Vec<JobNumber> = self.jobs.iter().filter(is_supply).map(|(number, _)| *number).collect();
        let mut surplus = Vec::new();
        while let Some(leader) = open.pop() {
            let lane = &self.lanes[leader];
            let sample = Shape::closed(&lane.needs, slots_for(&lane.needs), u32::MAX);
            let family: Vec<usize> = open.extract_if(.., |it| sample.suits(&self.lanes[*it])).chain([leader]).collect();
            let serves = |number: &mut JobNumber| {
                let job = &self.jobs[number];
                job.shape.suits(lane) && self.has_time_for(job, lane, now)
            };
            let supply: Vec<JobNumber> = unclaimed.extract_if(.., serves).collect();
            wishes.extend(self.wish_open(account, &family, &supply, &mut surplus, now));
        }
        // What started jobs hold may yet be recalled for a queued one.
        let spare_work: f64 = self.jobs_of(executor).filter(|job| job.is_open).map(|job| job.backlog).sum();
        let queued = unclaimed.into_iter().filter(|number| self.jobs[number].phase == Phase::Queued);
        surplus.extend(queued.skip((spare_work / WORK_WORTH_A_JOB) as usize));

        let is_crowded = !wishes.is_empty() && !self.has_room(executor);
        for (number, job) in self.jobs.iter_mut().filter(|(_, job)| job.is_open && job.phase == Phase::Queued) {
            job.surplus_since = surplus.contains(number).then(|| job.surplus_since.unwrap_or(now));
            if job.surplus_since.is_some_and(|since| is_crowded || now - since >= SURPLUS_GRACE) {
                job.is_open = false;
                self.actions.push(Action::Cancel(*number));
            }
        }
        wishes.sort_by(|a, b| self.lanes[b.lane].peek().cmp(&self.lanes[a.lane].peek()));
        wishes
    }

    fn wish_bundles(&self, index: usize, now: Seconds) -> Option<Wish> {
        let lane = &self.lanes[index];
        let (step, size) = (&self.steps[lane.step as usize], lane.job_size()?);
        let is_more_in_sight = || step.coming > 0 && self.jobs.values().any(|job| !job.held.is_empty());
        let (bundle, count) = match lane.len() / size {
            0 if now - lane.since < BUNDLE_PATIENCE && is_more_in_sight() => return None,
            0 => (lane.len(), 1),
            full => (size, full),
        };
        let free = lane.needs.max_parallel.map_or(u32::MAX, |most| most.saturating_sub(step.occupied));
        let shape = Shape::closed(&lane.needs, bundle, free);
        Some(Wish { lane: index, count: count.min(free / shape.slots), shape, bundle: Some(bundle) })
    }

    /// `family` ends with its leader, and `supply` is the jobs that can serve it.
    fn wish_open(
        &self,
        account: usize,
        family: &[usize],
        supply: &[JobNumber],
        surplus: &mut Vec<JobNumber>,
        now: Seconds,
    ) -> Option<Wish> {
        let (account, leader) = (&self.accounts[account], *family.last()?);
        let needs = &self.lanes[leader].needs;
        // In slots.
        let (mut demand, mut ready) = (0.0, 0);
        for lane in family.iter().map(|index| &self.lanes[*index]) {
            ready += self.available(lane);
            demand += f64::from(self.available(lane)) * worth(self.steps[lane.step as usize].mean());
        }
        let (mut slots_had, mut slots_queued) = (0, 0);
        for job in supply.iter().map(|number| &self.jobs[number]) {
            slots_had += job.shape.slots;
            slots_queued += if job.phase == Phase::Running { 0 } else { job.shape.slots };
            demand += (job.backlog * f64::from(job.shape.slots) / WORK_WORTH_A_JOB).min(job.unstarted().into());
            for held in job.running.iter().map(|task| &job.held[task]) {
                let so_far = now - held.started.unwrap_or(now);
                demand += worth(self.steps[held.ticket.step as usize].mean().map(|mean| mean.max(so_far)));
            }
        }
        let wanted = (demand.ceil() as u32).max(1);
        let mut spare = slots_had.saturating_sub(wanted);
        for number in supply.iter().rev().filter(|number| self.jobs[number].phase == Phase::Queued) {
            let Some(left) = spare.checked_sub(self.jobs[number].shape.slots) else { break };
            spare = left;
            surplus.push(*number);
        }
        let lacking = wanted.saturating_sub(slots_had).min(ready.saturating_sub(slots_queued));
        if lacking == 0 {
            return None;
        }

        let sample = Shape::closed(needs, slots_for(needs), u32::MAX);
        let waiting =
            family.iter().map(|index| (&self.steps[self.lanes[*index].step as usize], self.lanes[*index].len()));
        let is_alike = |needs: &Rc<crate::config::Needs>| needs.job_size.is_none() && sample.could_be_for(needs);
        let later = self.steps.iter().filter(|step| step.coming > 0 && step.needs.as_ref().is_some_and(is_alike));
        let (mut tasks, mut work) = (0.0, Some(0.0));
        for (step, count) in waiting.chain(later.map(|step| (step, step.coming))) {
            tasks += f64::from(count);
            work = work.zip(step.mean()).map(|(work, mean)| work + mean * f64::from(count));
        }
        let slots = slots_for(needs).min(needs.max_parallel.unwrap_or(u32::MAX)).min(tasks as u32).max(1);
        let count = lacking.div_ceil(slots);
        let by_cores = account.quota.max_total_cores.map_or(u32::MAX, |most| most / needs.total_cores().max(1));
        let all_slots = wanted.min(account.quota.max_jobs.saturating_mul(slots)).min(by_cores).max(1);
        let backlog = Backlog {
            tasks_each: tasks / f64::from(all_slots),
            mean_duration: work.map(|work| work / tasks),
            queue_wait: account.queue_wait.unwrap_or(0.0) + account.quota.status_interval,
        };
        Some(Wish { lane: leader, shape: Shape::open(needs, slots, &backlog), count, bundle: None })
    }
}
