//! Weighs the ready tasks against the open jobs: which to add, and which queued ones are of no use.

use flow_executors::Kind;

use super::job::{Job, Phase, Shape};
use super::ready_queue::ReadyQueue;
use super::sizing::{Backlog, WORK_WORTH_A_JOB, slots_for, worth};
use super::submit::JobRequest;
use super::{Action, Dispatcher, Seconds};
use crate::record::JobNumber;

/// How long a queued job is kept with no work in sight, since its place in the queue is worth something.
const SURPLUS_GRACE: Seconds = 15.0;
/// In a quicker queue, a job that turns out too short is simply followed by another.
const SLOW_QUEUE: Seconds = 120.0;
/// Less than this much of a slot is rounding.
const NEGLIGIBLE: f64 = 1e-9;

#[derive(Default)]
pub(super) struct Demand {
    pub wishes: Vec<JobRequest>,
    /// Queued jobs that no work is left for, in order.
    pub surplus: Vec<JobNumber>,
    /// Queued jobs that were sized on a guess, and would have to be followed by others.
    pub too_short: Vec<JobNumber>,
}

/// An open job, and how many of its slots are not spoken for.
struct Offer<'a> {
    number: JobNumber,
    job: &'a Job,
    spare: f64,
    is_wanted: bool,
}

/// Covers as much of `unmet` as `spare` can.
fn draw(unmet: &mut f64, spare: &mut f64) {
    let drawn = unmet.min(*spare);
    *unmet -= drawn;
    *spare -= drawn;
}

impl Dispatcher {
    /// Goes through the lanes from the largest tasks down. Each is served by what larger ones have left over, and
    /// asks for jobs of its own size for the rest, so that one large task doesn't make every job large.
    pub(super) fn weigh_demand(&self, account: usize, mut lanes: Vec<usize>, now: Seconds) -> Demand {
        let executor = self.accounts[account].quota.executor;
        lanes.sort_by_key(|index| std::cmp::Reverse(self.lanes[*index].size()));
        let open = self.jobs.iter().filter(|(_, job)| job.is_open && job.shape.executor == executor);
        let offer = |(number, job)| Offer { number, job, spare: self.spare_slots(job, now), is_wanted: false };
        let mut offers: Vec<Offer> = open.map(|(number, job)| offer((*number, job))).collect();
        offers.sort_by_key(|offer| offer.job.phase != Phase::Running);

        let mut demand = Demand::default();
        let mut spare_of_wishes = Vec::new();
        for index in lanes {
            let lane = &self.lanes[index];
            let mut unmet = self.slots_wanted(lane);
            let mut outlook = None;
            for offer in offers.iter_mut().filter(|offer| offer.spare > NEGLIGIBLE) {
                if unmet > NEGLIGIBLE && offer.job.shape.suits(&lane.needs) && self.has_time_for(offer.job, lane, now) {
                    draw(&mut unmet, &mut offer.spare);
                    offer.is_wanted = true;
                    if self.is_replaceable(account, offer.job, lane) {
                        let backlog = outlook.get_or_insert_with(|| self.backlog_for(account, lane));
                        demand
                            .too_short
                            .extend(backlog.outgrows(&offer.job.shape, &lane.needs).then_some(offer.number));
                    }
                }
            }
            for (wish, spare) in demand.wishes.iter().zip(&mut spare_of_wishes) {
                if wish.shape.suits(&lane.needs) {
                    draw(&mut unmet, spare);
                }
            }
            if unmet > NEGLIGIBLE {
                let backlog = outlook.unwrap_or_else(|| self.backlog_for(account, lane));
                let count = (unmet / f64::from(backlog.slots)).ceil();
                spare_of_wishes.push(count * f64::from(backlog.slots) - unmet);
                let shape = Shape::open(&lane.needs, &backlog);
                demand.wishes.push(JobRequest { lane: index, shape, count: count as u32, bundle: None });
            }
        }
        // What started jobs hold may yet be recalled for a queued one.
        let recallable = |job: &Job| (job.backlog / WORK_WORTH_A_JOB).min(job.unstarted().into());
        let kept = offers.iter().map(|offer| recallable(offer.job)).sum::<f64>() as usize;
        let unwanted = offers.iter().filter(|offer| offer.job.phase == Phase::Queued && !offer.is_wanted);
        demand.surplus = unwanted.skip(kept).map(|offer| offer.number).collect();
        demand
    }

    fn slots_wanted(&self, lane: &ReadyQueue) -> f64 {
        // Tasks under `max_parallel` are handed out one at a time, so each needs a slot however short it is.
        let mean = self.steps[lane.step as usize].mean().filter(|_| lane.needs.max_parallel.is_none());
        f64::from(self.available(lane)) * worth(mean.map(|mean| mean.max(1e-3)))
    }

    fn spare_slots(&self, job: &Job, now: Seconds) -> f64 {
        let slots = f64::from(job.shape.slots);
        let mut taken = (job.backlog * slots / WORK_WORTH_A_JOB).max(f64::from(job.unguessed));
        for running in &job.running {
            taken += worth(self.steps[running.step as usize].mean().map(|mean| mean.max(now - running.since)));
        }
        (slots - taken).max(0.0)
    }

    /// Queueing anew now costs less than queueing anew once the job has started and run out of time.
    fn is_replaceable(&self, account: usize, job: &Job, lane: &ReadyQueue) -> bool {
        job.is_provisional
            && job.phase == Phase::Queued
            && job.step == lane.step
            && self.accounts[account].queue_wait() > Some(SLOW_QUEUE)
            && self.steps[lane.step as usize].mean().is_some()
    }

    /// All that new jobs for the lane would take, now and later, spread over the jobs that there can be.
    fn backlog_for(&self, account: usize, lane: &ReadyQueue) -> Backlog {
        let (account, needs) = (&self.accounts[account], &lane.needs);
        let sample = Shape::sample(needs);
        let alike =
            || self.lanes.iter().filter(|it| !it.is_solo && !self.is_barred(it.step) && sample.suits(&it.needs));
        let ready = alike().map(|lane| (&self.steps[lane.step as usize], lane.len()));
        let later =
            self.steps.iter().filter(|it| it.coming > 0 && it.needs.as_ref().is_some_and(|it| sample.suits(it)));
        let (mut tasks, mut known_work, mut is_guessed) = (0.0, 0.0, false);
        for (step, count) in ready.chain(later.map(|step| (step, step.coming))) {
            tasks += f64::from(count);
            known_work += step.mean().unwrap_or(0.0) * f64::from(count);
            is_guessed |= step.mean().is_none();
        }

        let slots = slots_for(needs).min(needs.max_parallel.unwrap_or(u32::MAX)).min(tasks as u32).max(1);
        let by_cores =
            account.quota.max_total_cores.map_or(u32::MAX, |most| most / needs.resources.total_cores().max(1));
        let allowed = account.quota.max_jobs.saturating_mul(slots).min(by_cores).max(1);
        let wanted: f64 = alike().map(|lane| self.slots_wanted(lane)).sum();
        let all_slots = wanted.max(slots.into()).min(allowed.into());
        Backlog {
            slots,
            tasks_each: tasks / all_slots,
            known_work_each: known_work / all_slots,
            is_guessed,
            mean_duration: self.steps[lane.step as usize].mean(),
            queue_wait: account.queue_wait().unwrap_or(0.0) + account.quota.status_interval,
        }
    }

    /// `is_crowded`: the places of surplus jobs are wanted for others.
    pub(super) fn cancel_needless(
        &mut self,
        executor: Kind,
        surplus: &[JobNumber],
        too_short: &[JobNumber],
        is_crowded: bool,
        now: Seconds,
    ) {
        for (number, job) in &mut self.jobs {
            if !job.is_open || job.phase != Phase::Queued || job.shape.executor != executor {
                continue;
            }
            job.surplus_since = surplus.binary_search(number).ok().map(|_| job.surplus_since.unwrap_or(now));
            let is_spare = job.surplus_since.is_some_and(|since| is_crowded || now - since >= SURPLUS_GRACE);
            if is_spare || too_short.contains(number) {
                job.is_open = false;
                self.actions.push(Action::Cancel(*number));
            }
        }
    }
}
