//! The dispatcher's state, and how each event changes it. `decide.rs` turns that state into actions.

mod decide;

use std::collections::BTreeMap;
use std::rc::Rc;

use flow_executors::{Ending, Kind, SubmitError};

use super::job::{Job, JobOrigin, JobPhase, Jobs};
use super::provisioning::Provisioning;
use super::queue::ReadyQueues;
use super::quota::QuotaTracker;
use super::retry::{self, RetryDecision};
use super::{Action, JobShape, KilledTask, QueuedTask, Quota, Seconds, StepState};
use crate::config::Needs;
use crate::lang::Id;
use crate::record::{JobNumber, Outcome, Usage};

/// A step's waiting tasks fail once this many rounds of its jobs in a row have died before starting a task.
const MOST_UNPRODUCTIVE_ROUNDS: u32 = 3;

/// What became of a task after an attempt.
#[derive(Clone, Debug, PartialEq)]
pub enum FollowUp {
    Done,
    /// It has been queued again, with these needs.
    Again(Rc<Needs>),
    Failed,
    /// The caller decides, because the task is inherited or unknown.
    Released,
}

#[derive(Default)]
pub struct Dispatcher {
    pub steps: Vec<StepState>,
    queues: ReadyQueues,
    jobs: Jobs,
    next_job: JobNumber,
    trackers: Vec<QuotaTracker>,
    /// How many jobs each node has lost.
    node_losses: BTreeMap<String, u32>,
    /// What the next call of `decide` hands out.
    actions: Vec<Action>,
}

impl Dispatcher {
    pub fn new(steps: usize, next_job: JobNumber) -> Self {
        // The extra step is for tasks that belong to no step of the workflow, as inherited ones may.
        Self { steps: vec![StepState::default(); steps + 1], next_job, ..Self::default() }
    }

    /// Allows jobs on an executor. `recent` has the times of earlier managers' submissions, which count for the rate.
    pub fn allow(&mut self, quota: Quota, recent: impl IntoIterator<Item = Seconds>) {
        self.trackers.push(QuotaTracker::new(quota, recent.into_iter().collect()));
    }

    pub fn has_quota(&self, executor: Kind) -> bool {
        self.trackers.iter().any(|tracker| tracker.quota.executor == executor)
    }

    /// Starts nothing more. Running tasks may finish.
    pub fn stop(&mut self) {
        self.steps.iter_mut().for_each(|step| step.is_stopped = true);
    }

    /// Whether no more of the step's tasks may start.
    pub fn is_barred(&self, step: u32) -> bool {
        self.steps[step as usize].is_barred()
    }

    /// Whether no task is in a job, and none could be put into one.
    pub fn is_idle(&self) -> bool {
        self.actions.is_empty()
            && self.jobs.values().all(|job| job.tasks.is_empty())
            && self.queues.all().iter().all(|queue| queue.len() == 0 || self.is_barred(queue.step))
    }

    /// How many jobs are queued with a scheduler, and how many are running there.
    pub fn job_counts(&self) -> (u32, u32) {
        let count =
            |phase| self.jobs.values().filter(|job| job.provisioning.has_peers() && job.phase == phase).count() as u32;
        (count(JobPhase::Submitting) + count(JobPhase::Queued), count(JobPhase::Running))
    }

    // Events of tasks

    /// Takes a task that is ready and must run. Its executor must have been [allowed](Self::allow).
    pub fn enqueue(&mut self, task: QueuedTask) {
        self.steps[task.step as usize].queued += 1;
        self.queues.push(task);
    }

    /// Takes back a task that is in no job yet.
    pub fn dequeue(&mut self, task: Id) {
        if let Some(step) = self.queues.remove(task) {
            self.steps[step as usize].queued -= 1;
        }
    }

    pub fn task_started(&mut self, number: JobNumber, task: Id, now: Seconds) {
        let Some(job) = self.jobs.get_mut(&number) else { return };
        if let Some(step) = job.start_task(task, now) {
            self.steps[job.origin.step as usize].unproductive_rounds = 0;
            let step = &mut self.steps[step as usize];
            (step.queued, step.running) = (step.queued - 1, step.running + 1);
        }
    }

    /// An attempt has ended. The task is queued again if the rules in `retry.rs` say so.
    pub fn task_ended(
        &mut self,
        number: JobNumber,
        task: Id,
        outcome: &Outcome,
        usage: &Usage,
        now: Seconds,
    ) -> FollowUp {
        self.task_started(number, task, now);
        let Some(mut task) = self.withdraw(number, task, now) else { return FollowUp::Released };
        let step = &mut self.steps[task.step as usize];
        if *outcome == Outcome::Succeeded {
            step.record_success(usage.wall_us as f64 / 1e6);
        }
        if task.is_inherited {
            return FollowUp::Released;
        }
        match retry::after_attempt(&mut task, outcome, usage) {
            RetryDecision::Done => FollowUp::Done,
            RetryDecision::RunAgain => {
                let needs = task.needs.clone();
                self.enqueue(task);
                FollowUp::Again(needs)
            }
            RetryDecision::Fail => {
                step.failures += 1;
                FollowUp::Failed
            }
            RetryDecision::FailAndHaltStep => {
                step.halt();
                FollowUp::Failed
            }
        }
    }

    /// A worker gave a task back unstarted. If `for_time`, its job has too little time left, and is closed.
    pub fn task_returned(&mut self, number: JobNumber, task: Id, for_time: bool, now: Seconds) {
        if for_time {
            self.close(number);
        }
        if let Some(task) = self.withdraw(number, task, now).filter(|task| !task.is_inherited) {
            self.enqueue(task);
        }
    }

    /// Takes a task out of its job and forgets it. This counts as neither a success nor a failure.
    pub fn withdraw(&mut self, number: JobNumber, task: Id, now: Seconds) -> Option<QueuedTask> {
        let task = self.jobs.get_mut(&number)?.remove_task(task, now)?;
        let step = &mut self.steps[task.queued.step as usize];
        step.parallel -= u32::from(task.is_unbundled);
        *if task.started_at.is_some() { &mut step.running } else { &mut step.queued } -= 1;
        Some(task.queued)
    }

    // Events of jobs

    /// Takes over an earlier manager's job, with the tasks that it holds and the time at which each started.
    pub fn inherit(
        &mut self,
        number: JobNumber,
        shape: Rc<JobShape>,
        is_open: bool,
        tasks: Vec<(QueuedTask, Option<Seconds>)>,
    ) {
        let step = tasks.first().map_or(self.steps.len() as u32 - 1, |(task, _)| task.step);
        let origin = JobOrigin { step, submitted_at: None, is_sized_by_guess: false, unproductive_rounds: 0 };
        self.add_job(Job::new(number, shape, origin, JobPhase::Queued, is_open), tasks.len() as u32);
        for (task, started_at) in tasks {
            let id = task.task;
            self.steps[task.step as usize].queued += 1;
            self.add_task(number, task, 0.0);
            if let Some(started_at) = started_at {
                self.task_started(number, id, started_at);
            }
        }
    }

    /// The scheduler has accepted a submission.
    pub fn submitted(&mut self, first: JobNumber, count: u32) {
        let mut executor = None;
        for (_, job) in self.jobs.range_mut(first..first + count) {
            executor = Some(job.shape.executor);
            if job.phase == JobPhase::Submitting {
                job.phase = JobPhase::Queued;
            }
        }
        if let Some(tracker) = executor.and_then(|executor| self.tracker_of(executor)) {
            tracker.note_acceptance();
        }
    }

    /// A submission was rejected, or could not be found. Its tasks are queued again, or fail if it was `Refused`.
    pub fn rejected(&mut self, first: JobNumber, count: u32, rejection: SubmitError, now: Seconds) {
        // Some of the jobs may be missing, if an earlier manager saw them go.
        let Some(job) = (first..first + count).find_map(|number| self.jobs.get(&number)) else { return };
        let (shape, step) = (job.shape.clone(), job.origin.step);
        (first..first + count).for_each(|number| self.job_gone(number, now));
        if let Some(tracker) = self.tracker_of(shape.executor) {
            tracker.note_rejection(&rejection, count, now);
        }
        if let SubmitError::Refused(reason) = rejection {
            self.fail_waiting(&shape, step, &format!("the scheduler refused its job: {reason}"));
        }
    }

    pub fn job_started(&mut self, number: JobNumber, node: &str, now: Seconds) {
        let Some(job) = self.jobs.get_mut(&number).filter(|job| job.phase != JobPhase::Drained) else { return };
        job.start(node, now);
        let (executor, submitted_at) = (job.shape.executor, job.origin.submitted_at);
        if let Some((tracker, submitted_at)) = self.tracker_of(executor).zip(submitted_at) {
            tracker.note_queue_wait(now - submitted_at);
        }
    }

    /// Gives the job no more tasks.
    pub fn close(&mut self, number: JobNumber) {
        if self.jobs.get_mut(&number).is_some_and(|job| std::mem::take(&mut job.is_open)) {
            self.actions.push(Action::Close(number));
        }
    }

    /// A job was killed. Gives an outcome for each task that it was running, to be passed to `task_ended`.
    pub fn blame(&mut self, number: JobNumber, ending: &Ending, killed: &[KilledTask], now: Seconds) -> Vec<Outcome> {
        let Some(job) = self.jobs.get_mut(&number) else { return vec![Outcome::Interrupted; killed.len()] };
        let outcomes = retry::blame(job, ending, killed, now);
        if outcomes.contains(&Outcome::NodeLost) && job.provisioning.has_peers() {
            *self.node_losses.entry(job.node.clone()).or_default() += 1;
        }
        outcomes
    }

    /// The job will run nothing more, so its unstarted tasks are queued again. End its started tasks first.
    /// `failure` says why it died, unless it left by itself or was told to.
    pub fn job_drained(&mut self, number: JobNumber, failure: Option<&str>, now: Seconds) {
        let Some(job) = self.jobs.get_mut(&number).filter(|job| job.phase != JobPhase::Drained) else { return };
        (job.phase, job.is_open) = (JobPhase::Drained, false);
        let failure = failure.filter(|_| job.tasks_started == 0);
        let step = &mut self.steps[job.origin.step as usize];
        step.parallel -= std::mem::take(&mut job.parallel_share);
        if failure.is_some() {
            step.unproductive_rounds = step.unproductive_rounds.max(job.origin.unproductive_rounds + 1);
        }
        let final_failure = failure.filter(|_| step.unproductive_rounds >= MOST_UNPRODUCTIVE_ROUNDS);

        let (shape, step) = (job.shape.clone(), job.origin.step);
        let mut tasks: Vec<Id> = job.tasks.keys().copied().collect();
        tasks.sort_unstable();
        tasks.into_iter().for_each(|task| self.task_returned(number, task, false, now));
        if let Some(failure) = final_failure {
            let reason = format!("{MOST_UNPRODUCTIVE_ROUNDS} jobs in a row ended before it could start: {failure}");
            self.fail_waiting(&shape, step, &reason);
        }
    }

    /// The scheduler no longer lists the job, so it counts against no limit.
    pub fn job_gone(&mut self, number: JobNumber, now: Seconds) {
        self.job_drained(number, None, now);
        if let Some(tracker) = self.jobs.remove(&number).and_then(|job| self.tracker_of(job.shape.executor)) {
            // The scheduler may take another job now.
            tracker.paused_until = None;
        }
    }

    fn tracker_of(&mut self, executor: Kind) -> Option<&mut QuotaTracker> {
        self.trackers.iter_mut().find(|tracker| tracker.quota.executor == executor)
    }

    /// `tasks` is how many the job is about to get, if it is not open.
    fn add_job(&mut self, mut job: Job, tasks: u32) {
        job.parallel_share = if job.is_open { 0 } else { job.shape.slots.min(tasks) };
        self.steps[job.origin.step as usize].parallel += job.parallel_share;
        self.jobs.insert(job.number, job);
    }

    fn add_task(&mut self, number: JobNumber, task: QueuedTask, load: Seconds) {
        if let Some(job) = self.jobs.get_mut(&number) {
            self.steps[task.step as usize].parallel += u32::from(job.is_open);
            job.add_task(task, load);
        }
    }

    /// Fails the step's waiting tasks that need a job of this shape, unless a running job can still take them.
    fn fail_waiting(&mut self, shape: &JobShape, step: u32, reason: &str) {
        for index in 0..self.queues.all().len() {
            let queue = &self.queues.all()[index];
            let is_affected = queue.step == step && Provisioning::of(shape.executor).fits(shape, &queue.needs);
            if is_affected && !self.jobs.values().any(|job| job.takes_tasks() && job.suits(queue)) {
                while let Some(QueuedTask { task, .. }) = self.queues.pop(index) {
                    self.steps[step as usize].queued -= 1;
                    self.actions.push(Action::Fail { task, outcome: Outcome::Unrunnable(reason.to_owned()) });
                }
            }
        }
    }
}
