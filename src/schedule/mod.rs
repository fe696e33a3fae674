//! Decides which task goes to which job, and which jobs to ask for: events in, actions out.
//! It has no clock, file or process, so a simulation can take it through any run.

mod account;
mod assign;
mod demand;
mod job;
mod ready_queue;
mod retry;
#[cfg(test)]
mod simulation;
mod sizing;
mod submit;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::rc::Rc;

use flow_executors::{Kind, Resources};
use rustc_hash::FxHashMap;

use crate::config::Needs;
use crate::lang::Id;
use crate::record::{JobNumber, Outcome};

pub use account::{Quota, Rejection};
pub use job::{Phase, Shape};
pub use ready_queue::QueuedTask;
pub use retry::{Casualty, Fate};

use account::Account;
use job::Job;
use ready_queue::ReadyQueue;

/// Since the run began.
pub type Seconds = f64;

/// A step whose first tasks have all failed starts no more.
pub const FAILURES_THAT_HALT: u32 = 20;

#[derive(Clone, Debug)]
pub enum Action {
    /// The jobs `first` to `first + count - 1`, with one command. Their first tasks follow as further actions.
    Submit {
        first: JobNumber,
        count: u32,
        shape: Rc<Shape>,
        step: u32,
    },
    /// `is_unproven`: its worker should itself stop a step whose tasks all fail.
    Assign {
        job: JobNumber,
        ticket: QueuedTask,
        is_unproven: bool,
    },
    Recall {
        job: JobNumber,
        task: Id,
    },
    /// It gets no more tasks.
    Close(JobNumber),
    /// It has not started, and is not needed.
    Cancel(JobNumber),
    /// No job can be had for the task.
    Fail {
        task: Id,
        outcome: Outcome,
    },
}

#[derive(Clone, Debug, Default)]
pub struct StepState {
    /// Tasks that are still waiting for others. Whoever drives the dispatcher keeps this current.
    pub coming: u32,
    /// What they will need, if it is the same for all.
    pub needs: Option<Rc<Needs>>,
    /// How long a task took in an earlier run.
    pub remembered: Option<Seconds>,
    /// A task of it has succeeded, now or earlier.
    pub is_proven: bool,
    /// Ready, and not started.
    pub queued: u32,
    pub running: u32,
    failures: u32,
    finished: u32,
    total_time: Seconds,
    longest: Option<Seconds>,
    /// How many of its tasks could be running, for `max_parallel`.
    occupied: u32,
    /// Rounds of jobs in a row that ended before they ran anything.
    barren_rounds: u32,
}

impl StepState {
    pub fn is_halted(&self) -> bool {
        !self.is_proven && self.failures >= FAILURES_THAT_HALT
    }

    fn mean(&self) -> Option<Seconds> {
        (self.finished > 0).then(|| self.total_time / f64::from(self.finished)).or(self.remembered)
    }
}

#[derive(Default)]
pub struct Dispatcher {
    pub steps: Vec<StepState>,
    accounts: Vec<Account>,
    /// Only those that have tasks.
    lanes: Vec<ReadyQueue>,
    jobs: BTreeMap<JobNumber, Job>,
    next_job: JobNumber,
    losses_by_node: FxHashMap<String, u32>,
    is_stopped: bool,
    actions: Vec<Action>,
}

impl Dispatcher {
    pub fn new(steps: usize, next_job: JobNumber) -> Self {
        // One more, for inherited tasks of steps that the workflow no longer has.
        Self { steps: vec![StepState::default(); steps + 1], next_job, ..Self::default() }
    }

    /// Takes a task that is ready and must run. Its executor must have been given a [`Quota`].
    pub fn enqueue(&mut self, ticket: QueuedTask) {
        self.steps[ticket.step as usize].queued += 1;
        match self.lanes.iter_mut().rfind(|lane| lane.takes(&ticket)) {
            Some(lane) => lane.push(ticket),
            None => self.lanes.push(ReadyQueue::new(ticket)),
        }
    }

    /// Takes back a task that is in no job yet.
    pub fn dequeue(&mut self, task: Id) {
        for lane in &mut self.lanes {
            self.steps[lane.step as usize].queued -= u32::from(lane.remove(task));
        }
    }

    /// Takes over a job of an earlier manager, with the tasks that it holds and when each started.
    pub fn inherit(
        &mut self,
        number: JobNumber,
        shape: Rc<Shape>,
        is_open: bool,
        tasks: Vec<(QueuedTask, Option<Seconds>)>,
    ) {
        let step = tasks.first().map_or(self.steps.len() as u32 - 1, |(ticket, _)| ticket.step);
        let mut job = Job::new(shape, step, is_open, None);
        job.phase = Phase::Queued;
        if !is_open {
            job.charge = job.shape.slots.min(tasks.len() as u32);
            self.steps[step as usize].occupied += job.charge;
        }
        self.jobs.insert(number, job);
        for (ticket, started) in tasks {
            let task = ticket.task;
            self.steps[ticket.step as usize].queued += 1;
            self.hand_over(number, ticket, 0.0);
            if let Some(started) = started {
                self.task_started(number, task, started);
            }
        }
    }

    /// Works out what to do now.
    pub fn decide(&mut self, now: Seconds) -> Vec<Action> {
        self.lanes.retain(|lane| !lane.is_empty());
        self.withdraw_halted();
        self.assign(now);
        self.submit(now);
        self.close_idle(now);
        std::mem::take(&mut self.actions)
    }

    /// Starts nothing more. What runs may finish.
    pub fn stop(&mut self) {
        self.is_stopped = true;
    }

    /// Whether no task is in a job, and none could be put into one.
    pub fn is_idle(&self) -> bool {
        let is_waiting = |lane: &ReadyQueue| !lane.is_empty() && !self.is_barred(lane.step);
        self.actions.is_empty()
            && self.jobs.values().all(|job| job.held.is_empty())
            && !self.lanes.iter().any(is_waiting)
    }

    /// Whether no more of the step's tasks may start.
    pub fn is_barred(&self, step: u32) -> bool {
        self.is_stopped || self.steps[step as usize].is_halted()
    }

    /// Cluster jobs that are queued, and that are running.
    pub fn job_counts(&self) -> (u32, u32) {
        let on_cluster = self.jobs.values().filter(|job| job.shape.executor != Kind::Local);
        on_cluster.fold((0, 0), |(queued, running), job| match job.phase {
            Phase::Submitting | Phase::Queued => (queued + 1, running),
            Phase::Running => (queued, running + 1),
            Phase::Drained => (queued, running),
        })
    }

    pub fn job_started(&mut self, number: JobNumber, node: &str, now: Seconds) {
        let Some(job) = self.jobs.get_mut(&number).filter(|job| job.phase != Phase::Drained) else { return };
        (job.phase, job.started, job.idle_since, job.node) = (Phase::Running, now, now, node.to_owned());
        let account = self.accounts.iter_mut().find(|account| account.quota.executor == job.shape.executor);
        if let Some((account, submitted)) = account.zip(job.submitted) {
            account.note_wait(now - submitted);
        }
    }

    pub fn task_started(&mut self, number: JobNumber, task: Id, now: Seconds) {
        let Some(job) = self.jobs.get_mut(&number) else { return };
        if let Some(step) = job.start(task, now) {
            self.steps[job.step as usize].barren_rounds = 0;
            let step = &mut self.steps[step as usize];
            (step.queued, step.running) = (step.queued - 1, step.running + 1);
        }
    }

    /// Takes a task out of its job without any verdict, and forgets it.
    pub fn withdraw(&mut self, number: JobNumber, task: Id, now: Seconds) -> Option<QueuedTask> {
        let job = self.jobs.get_mut(&number)?;
        let held = job.remove(task, now)?;
        let step = &mut self.steps[held.ticket.step as usize];
        step.occupied -= u32::from(held.occupies);
        *if held.started.is_some() { &mut step.running } else { &mut step.queued } -= 1;
        Some(held.ticket)
    }

    /// The worker gave a task back unstarted. `for_time`: its job has too little time left.
    pub fn task_returned(&mut self, number: JobNumber, task: Id, for_time: bool, now: Seconds) {
        if for_time {
            self.close(number);
        }
        if let Some(ticket) = self.withdraw(number, task, now).filter(|ticket| !ticket.is_inherited) {
            self.enqueue(ticket);
        }
    }

    /// The job will run nothing more. Tasks that it had started must have been ended first.
    /// `trouble`: what it died of, if it did not leave by itself or on our word.
    pub fn job_drained(&mut self, number: JobNumber, trouble: Option<&str>, now: Seconds) {
        const BARREN_ROUNDS_TOLERATED: u32 = 3;
        let Some(job) = self.jobs.get_mut(&number).filter(|job| job.phase != Phase::Drained) else { return };
        (job.phase, job.is_open) = (Phase::Drained, false);
        let step = &mut self.steps[job.step as usize];
        step.occupied -= std::mem::take(&mut job.charge);
        let trouble = trouble.filter(|_| job.started_tasks == 0);
        if trouble.is_some() {
            step.barren_rounds = step.barren_rounds.max(job.round + 1);
        }
        let is_hopeless = step.barren_rounds >= BARREN_ROUNDS_TOLERATED;
        let (shape, step, mut tasks) = (job.shape.clone(), job.step, Vec::from_iter(job.held.keys().copied()));
        tasks.sort_unstable();
        tasks.into_iter().for_each(|task| self.task_returned(number, task, false, now));
        if let Some(trouble) = trouble.filter(|_| is_hopeless) {
            self.give_up(
                &shape,
                step,
                &format!("{BARREN_ROUNDS_TOLERATED} jobs in a row ended before it could start: {trouble}"),
            );
        }
    }

    /// The scheduler no longer lists the job, so it counts against no limit.
    pub fn job_gone(&mut self, number: JobNumber, now: Seconds) {
        self.job_drained(number, None, now);
        if let Some(job) = self.jobs.remove(&number) {
            self.account(job.shape.executor).into_iter().for_each(Account::note_room);
        }
    }

    fn account(&mut self, executor: Kind) -> Option<&mut Account> {
        self.accounts.iter_mut().find(|account| account.quota.executor == executor)
    }

    /// The job gets no more tasks.
    pub fn close(&mut self, number: JobNumber) {
        if self.jobs.get_mut(&number).is_some_and(|job| std::mem::take(&mut job.is_open)) {
            self.actions.push(Action::Close(number));
        }
    }

    /// Fails the step's waiting tasks that need a job of this shape, unless some job can still take them.
    fn give_up(&mut self, shape: &Shape, step: u32, why: &str) {
        for lane in self.lanes.iter_mut().filter(|lane| lane.step == step && shape.could_be_for(&lane.needs)) {
            if !self.jobs.values().any(|job| job.is_open && job.phase == Phase::Running && job.shape.suits_lane(lane)) {
                for ticket in std::iter::from_fn(|| lane.pop()) {
                    self.steps[step as usize].queued -= 1;
                    self.actions.push(Action::Fail { task: ticket.task, outcome: Outcome::Unrunnable(why.to_owned()) });
                }
            }
        }
    }
}

/// Whether two requests would go to the same nodes, sizes aside.
fn have_same_place(a: &Resources, b: &Resources) -> bool {
    let model = |resources: &'_ Resources| resources.gpus.as_ref().map(|gpus| gpus.model.clone());
    (&a.queue, &a.account, &a.options, a.layout) == (&b.queue, &b.account, &b.options, b.layout)
        && (a.exclusive, &a.nodelist, &a.constraint) == (b.exclusive, &b.nodelist, &b.constraint)
        && (a.mem.is_some(), a.walltime.is_some()) == (b.mem.is_some(), b.walltime.is_some())
        && model(a) == model(b)
}
