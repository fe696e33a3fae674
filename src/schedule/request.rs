//! Compares the ready tasks with the jobs that there are: which jobs to submit, and which queued ones to cancel.

use std::cmp::Reverse;

use super::job::{Job, JobPhase};
use super::provisioning::Provisioning;
use super::queue::{QueueIndex, ReadyQueue};
use super::quota::QuotaTracker;
use super::shape::{Backlog, WORK_WORTH_A_JOB, slot_share, slots_for};
use super::snapshot::Snapshot;
use super::{JobShape, Seconds};
use crate::record::JobNumber;

/// How long a queued job is kept with no work in sight, because its place in the queue is worth something.
const SURPLUS_GRACE: Seconds = 15.0;
/// Where jobs wait less than this, one that turns out too short is simply followed by another.
const SLOW_QUEUE: Seconds = 120.0;
/// Less than this much of a slot is a rounding error.
const NEGLIGIBLE: f64 = 1e-9;

/// Jobs of one shape that are worth submitting.
pub struct JobRequest {
    pub queue: QueueIndex,
    pub shape: JobShape,
    pub count: u32,
    /// How many tasks each job gets at once. `None`: the jobs stay open.
    pub bundle_size: Option<u32>,
}

/// Open jobs that are still queued, and are not wanted as they are.
#[derive(Default)]
pub struct UnneededJobs {
    /// No work is left for these. Sorted.
    surplus: Vec<JobNumber>,
    /// These were sized by a guess, and would run out of time long before the work is done.
    too_short: Vec<JobNumber>,
    /// The limits are reached, and other jobs are needed.
    is_room_needed: bool,
}

impl UnneededJobs {
    /// Whether to cancel this queued job now.
    pub fn should_cancel(&self, job: &mut Job, now: Seconds) -> bool {
        let number = job.number;
        let surplus_for = job.note_surplus(self.surplus.binary_search(&number).is_ok(), now);
        surplus_for.is_some_and(|time| self.is_room_needed || time >= SURPLUS_GRACE) || self.too_short.contains(&number)
    }
}

/// The next submission to an executor, if one is needed and the limits allow it, and the jobs that are not needed.
pub fn next_request(state: Snapshot, tracker: &QuotaTracker) -> (Option<JobRequest>, UnneededJobs) {
    match Provisioning::of(tracker.quota.executor) {
        Provisioning::WholeMachine => (whole_machine(state, tracker), UnneededJobs::default()),
        Provisioning::ManyJobs => most_urgent(state, tracker),
    }
}

/// Whether the limits would allow one more job for any of the executor's queues.
pub fn has_room_for_all(state: Snapshot, tracker: &QuotaTracker) -> bool {
    let queues = state.queues.iter().filter(|queue| queue.needs.executor == tracker.quota.executor);
    let cores = queues.map(|queue| JobShape::for_one_round(&queue.needs).resources.total_cores()).max().unwrap_or(1);
    tracker.room(state.jobs, cores) > 0 && tracker.paused_until.is_none()
}

fn whole_machine(state: Snapshot, tracker: &QuotaTracker) -> Option<JobRequest> {
    let quota = &tracker.quota;
    if tracker.own_jobs(state.jobs).any(|job| job.phase != JobPhase::Drained) {
        return None;
    }
    let (queue, _) = state.waiting_for(quota.executor).next()?;
    Some(JobRequest { queue, shape: JobShape::whole_machine(quota), count: 1, bundle_size: None })
}

fn most_urgent(state: Snapshot, tracker: &QuotaTracker) -> (Option<JobRequest>, UnneededJobs) {
    let waiting = state.waiting_for(tracker.quota.executor);
    let (unbundled, bundled): (Vec<_>, Vec<_>) = waiting.partition(|(_, queue)| queue.bundle_size.is_none());
    let mut requests = bundles(state, &bundled);
    let (open, mut unneeded) = open_jobs(state, tracker, unbundled);
    requests.extend(open);
    unneeded.is_room_needed = !requests.is_empty() && !unneeded.surplus.is_empty() && !has_room_for_all(state, tracker);

    // The sort is stable, so among equally urgent requests the largest stays first.
    let urgency = |request: &JobRequest| state.queues[request.queue].peek().map_or(0.0, |task| task.priority);
    requests.sort_by(|a, b| urgency(b).total_cmp(&urgency(a)));
    let within_limits = |request: JobRequest| {
        let room = tracker.room(state.jobs, request.shape.resources.total_cores());
        let count = request.count.min(room).min(tracker.largest_array());
        (count > 0).then_some(JobRequest { count, ..request })
    };
    (requests.into_iter().find_map(within_limits), unneeded)
}

/// The jobs for queues with a fixed `job_size`. A bundle that is not full waits as long as other work may yet fill it.
fn bundles(state: Snapshot, queues: &[(QueueIndex, &ReadyQueue)]) -> Vec<JobRequest> {
    let is_filling = |queue: &ReadyQueue| {
        queue.bundle_size.is_some_and(|size| queue.len() < size) && state.step_of(queue).coming > 0
    };
    let is_other_work_going_on = || {
        state.jobs.values().any(|job| job.tasks.values().any(|task| !task.queued.needs.is_service))
            || state.queues.iter().any(|queue| state.available(queue) > 0 && !is_filling(queue))
    };
    let most_urgent_filling =
        queues.iter().filter(|(_, queue)| is_filling(queue)).max_by_key(|(_, queue)| queue.peek());
    let goes_unfilled = most_urgent_filling.filter(|_| !is_other_work_going_on()).map(|(index, _)| *index);

    let request = |&(index, queue): &(QueueIndex, &ReadyQueue)| {
        let size = queue.bundle_size?.min(queue.len());
        let free = state.step_of(queue).room_under(queue.needs.max_parallel);
        let shape = JobShape::for_bundle(&queue.needs, size, free);
        let count = (queue.len() / size).min(free / shape.slots);
        Some(JobRequest { queue: index, shape, count, bundle_size: Some(size) })
    };
    let due = queues.iter().filter(|(index, queue)| !is_filling(queue) || goes_unfilled == Some(*index));
    due.filter_map(request).collect()
}

/// An open job, and how many of its slots no work has been counted against yet.
struct SpareSlots<'a> {
    job: &'a Job,
    slots: f64,
    is_needed: bool,
}

/// The jobs for queues with `job_size = auto`. It goes from the largest tasks down. Each queue uses the slots that
/// larger ones leave over, and asks for jobs of its own size for the rest, so one large task doesn't make all jobs
/// large.
fn open_jobs(
    state: Snapshot,
    tracker: &QuotaTracker,
    mut queues: Vec<(QueueIndex, &ReadyQueue)>,
) -> (Vec<JobRequest>, UnneededJobs) {
    queues.sort_by_key(|(_, queue)| {
        let asked = &queue.needs.resources;
        Reverse((asked.cores, asked.mem, asked.walltime))
    });
    let open = tracker.own_jobs(state.jobs).filter(|job| job.is_open);
    let mut existing: Vec<_> =
        open.map(|job| SpareSlots { job, slots: spare_slots(state, job), is_needed: false }).collect();
    existing.sort_by_key(|spare| spare.job.phase != JobPhase::Running);

    // Each request comes with the slots that it leaves over.
    let (mut requests, mut too_short) = (Vec::<(JobRequest, f64)>::new(), Vec::new());
    for (index, queue) in queues {
        let mut unmet = slots_wanted(state, queue);
        let backlog = std::cell::LazyCell::new(|| backlog_of(state, tracker, queue));
        for spare in existing.iter_mut().filter(|spare| spare.slots > NEGLIGIBLE) {
            if unmet > NEGLIGIBLE && spare.job.suits(queue) && state.has_time(spare.job, queue) {
                cover(&mut unmet, &mut spare.slots);
                spare.is_needed = true;
                if is_worth_replacing(state, tracker, spare.job, queue)
                    && backlog.outlasts(&spare.job.shape, &queue.needs)
                {
                    too_short.push(spare.job.number);
                }
            }
        }
        for (_, left_over) in requests.iter_mut().filter(|(request, _)| request.shape.suits(&queue.needs)) {
            cover(&mut unmet, left_over);
        }
        if unmet > NEGLIGIBLE {
            let count = (unmet / f64::from(backlog.slots)).ceil();
            let shape = JobShape::for_backlog(&queue.needs, &backlog);
            let request = JobRequest { queue: index, shape, count: count as u32, bundle_size: None };
            requests.push((request, count * f64::from(backlog.slots) - unmet));
        }
    }
    let unneeded = UnneededJobs { surplus: surplus_jobs(&existing), too_short, is_room_needed: false };
    (requests.into_iter().map(|(request, _)| request).collect(), unneeded)
}

/// Covers as much of `unmet` as `spare` can.
fn cover(unmet: &mut f64, spare: &mut f64) {
    let covered = unmet.min(*spare);
    *unmet -= covered;
    *spare -= covered;
}

/// The queued jobs that no queue needs. Some are kept for the tasks that running jobs may yet give back.
fn surplus_jobs(existing: &[SpareSlots]) -> Vec<JobNumber> {
    let recallable = |job: &Job| (job.backlog / WORK_WORTH_A_JOB).min(job.unstarted().into());
    let kept = existing.iter().map(|spare| recallable(spare.job)).sum::<f64>() as usize;
    let unneeded = existing.iter().filter(|spare| spare.job.phase == JobPhase::Queued && !spare.is_needed);
    unneeded.skip(kept).map(|spare| spare.job.number).collect()
}

fn slots_wanted(state: Snapshot, queue: &ReadyQueue) -> f64 {
    // Tasks under `max_parallel` are handed out one at a time, so each needs a slot however short it is.
    let mean = state.step_of(queue).mean_duration().filter(|_| queue.needs.max_parallel.is_none());
    f64::from(state.available(queue)) * slot_share(mean.map(|mean| mean.max(1e-3)))
}

fn spare_slots(state: Snapshot, job: &Job) -> f64 {
    let slots = f64::from(job.shape.slots);
    let mut taken = (job.backlog * slots / WORK_WORTH_A_JOB).max(f64::from(job.unestimated));
    for task in &job.running {
        taken +=
            slot_share(state.steps[task.step as usize].mean_duration().map(|mean| mean.max(state.now - task.since)));
    }
    (slots - taken).max(0.0)
}

/// In a slow queue, replacing a short job now costs less than queueing again after it has run out of time.
fn is_worth_replacing(state: Snapshot, tracker: &QuotaTracker, job: &Job, queue: &ReadyQueue) -> bool {
    job.origin.is_sized_by_guess
        && job.phase == JobPhase::Queued
        && job.origin.step == queue.step
        && tracker.queue_wait > Some(SLOW_QUEUE)
        && state.step_of(queue).mean_duration().is_some()
}

/// All the work that new jobs for the queue would take, now and later, spread over as many jobs as there can be.
fn backlog_of(state: Snapshot, tracker: &QuotaTracker, queue: &ReadyQueue) -> Backlog {
    let (quota, needs) = (&tracker.quota, &queue.needs);
    let typical = JobShape::for_one_round(needs);
    let is_alike = |it: &&ReadyQueue| !it.runs_alone && !state.step_of(it).is_barred() && typical.suits(&it.needs);
    let ready = state.queues.iter().filter(is_alike).map(|queue| (state.step_of(queue), queue.len()));
    let later = state.steps.iter().filter(|it| it.coming > 0 && it.needs.as_ref().is_some_and(|it| typical.suits(it)));
    let (mut tasks, mut known_work, mut is_guessed) = (0.0, 0.0, false);
    for (step, count) in ready.chain(later.map(|step| (step, step.coming))) {
        tasks += f64::from(count);
        known_work += step.mean_duration().unwrap_or(0.0) * f64::from(count);
        is_guessed |= step.mean_duration().is_none();
    }

    let slots = slots_for(needs).min(needs.max_parallel.unwrap_or(u32::MAX)).min(tasks as u32).max(1);
    let by_cores = quota.max_total_cores.map_or(u32::MAX, |most| most / needs.resources.total_cores().max(1));
    let allowed = quota.max_jobs.saturating_mul(slots).min(by_cores).max(1);
    let wanted: f64 = state.queues.iter().filter(is_alike).map(|queue| slots_wanted(state, queue)).sum();
    let all_slots = wanted.max(slots.into()).min(allowed.into());
    Backlog {
        slots,
        tasks_per_slot: tasks / all_slots,
        known_work_per_slot: known_work / all_slots,
        is_guessed,
        mean_duration: state.step_of(queue).mean_duration(),
        queue_wait: tracker.queue_wait.unwrap_or(0.0) + quota.status_interval,
    }
}
