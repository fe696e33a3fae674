//! The scheduler and the workers. They know what really happens, so the invariants are checked here.

use std::collections::{BTreeSet, VecDeque};
use std::rc::Rc;

use flow_executors::{Ending, SubmitError};

use super::{Clock, Flaw, HOUR, Occurrence, Workload};
use crate::config::Needs;
use crate::lang::Id;
use crate::record::{JobNumber, Outcome, fits_in_time};
use crate::schedule::{JobShape, Seconds};

const NODES: usize = 100;
const CORES_PER_NODE: u32 = 16;
/// The time from a job's start until its worker reads its inbox.
const START_UP: Seconds = 1.0;
/// The time from a command until the worker has read it.
const COMMAND_DELAY: Seconds = 0.25;
const IDLE_LIMIT: Seconds = 55.0;

#[derive(Clone, Debug)]
pub struct SimAttempt {
    pub task: Id,
    pub needs: Rc<Needs>,
    pub try_number: u32,
}

pub enum SimCommand {
    Run(SimAttempt),
    Recall(Id),
    Close,
}

pub enum SimEvent {
    Hello(usize, Seconds),
    Started(Id, Seconds),
    Finished(Id, Outcome, Seconds),
    Returned { task: Id, for_time: bool },
    Exit,
}

/// What has really become of a task.
#[derive(Clone, Debug, Default)]
pub struct SimTaskHistory {
    pub is_running: bool,
    pub has_succeeded: bool,
    /// Attempts that failed through its own fault.
    pub failures: u32,
    /// Attempts that were lost with their node or job.
    pub losses: u32,
    /// Attempts that ended with their job's time, within a minute of their own.
    pub overruns: u32,
    /// The dispatcher gave it up, after jobs in a row were killed before they ran anything.
    pub had_no_job: bool,
}

pub struct SimJob {
    shape: Rc<JobShape>,
    node: Option<usize>,
    began: Seconds,
    last_activity: Seconds,
    inbox: Vec<SimCommand>,
    queue: VecDeque<SimAttempt>,
    running: Vec<(SimAttempt, Seconds)>,
    started: u32,
    /// By step.
    longest: Vec<Option<Seconds>>,
    has_said_hello: bool,
    is_closed: bool,
    /// What the manager has not read yet.
    pub journal: Vec<SimEvent>,
    /// How it ended, and the time from which the scheduler's list shows that.
    pub ending: Option<(Ending, Seconds)>,
    /// The task that ran it out of memory.
    pub out_of_memory_task: Option<Id>,
}

pub struct SimCluster<'a> {
    workload: &'a Workload,
    pub clock: Clock,
    pub random: fastrand::Rng,
    pub jobs: std::collections::BTreeMap<JobNumber, SimJob>,
    live: BTreeSet<JobNumber>,
    /// Jobs with something that the manager has not seen.
    pub news: BTreeSet<JobNumber>,
    free_cores: Vec<u32>,
    submissions: Vec<Seconds>,
    stalled_until: Seconds,
    running_by_step: Vec<u32>,
    has_dependents: Vec<bool>,
    pub history: Vec<SimTaskHistory>,
    pub first_start: Option<Seconds>,
    /// In core-seconds.
    pub allocated: f64,
    pub busy: f64,
}

impl<'a> SimCluster<'a> {
    pub fn new(workload: &'a Workload) -> Self {
        let mut has_dependents = vec![false; workload.tasks.len()];
        workload.tasks.iter().flat_map(|task| &task.after).for_each(|task| has_dependents[*task as usize] = true);
        Self {
            workload,
            clock: Clock::default(),
            random: fastrand::Rng::with_seed(workload.seed),
            jobs: Default::default(),
            live: BTreeSet::new(),
            news: BTreeSet::new(),
            free_cores: vec![CORES_PER_NODE; NODES],
            submissions: Vec::new(),
            stalled_until: 0.0,
            running_by_step: vec![0; workload.steps.len()],
            has_dependents,
            history: vec![SimTaskHistory::default(); workload.tasks.len()],
            first_start: None,
            allocated: 0.0,
            busy: 0.0,
        }
    }

    fn job(&mut self, number: JobNumber) -> &mut SimJob {
        self.jobs.get_mut(&number).unwrap()
    }

    pub fn submit(&mut self, first: JobNumber, count: u32, shape: &Rc<JobShape>) -> Result<(), SubmitError> {
        self.check_limits(count, shape);
        if self.random.f64() < self.workload.rejections {
            let kinds =
                [SubmitError::Quota, SubmitError::ArrayTooLarge, SubmitError::Uncertain].map(|it| it(String::new()));
            return Err(self.random.choice(kinds).unwrap());
        }
        let queue = self.workload.queue;
        let hours = shape.resources.walltime.map_or(1.0, |walltime| walltime as f64 / HOUR);
        for number in first..first + count {
            let job = SimJob {
                shape: shape.clone(),
                node: None,
                began: 0.0,
                last_activity: 0.0,
                inbox: Vec::new(),
                queue: VecDeque::new(),
                running: Vec::new(),
                started: 0,
                longest: vec![None; self.workload.steps.len()],
                has_said_hello: false,
                is_closed: false,
                journal: Vec::new(),
                ending: None,
                out_of_memory_task: None,
            };
            assert!(self.jobs.insert(number, job).is_none(), "job number {number} was used twice");
            self.live.insert(number);
            let luck = 1.0 + queue.spread * (2.0 * self.random.f64() - 1.0);
            self.clock.after(queue.wait * luck * hours.powf(queue.backfill), Occurrence::JobStarts(number));
        }
        Ok(())
    }

    fn check_limits(&mut self, count: u32, shape: &JobShape) {
        let (quota, now) = (&self.workload.quota, self.clock.now);
        assert!(self.live.len() as u32 + count <= quota.max_jobs, "more than max_running_jobs");
        assert!(count <= quota.max_array.unwrap_or(count), "too large an array");
        if let Some(most) = quota.max_total_cores {
            let used: u32 = self.live.iter().map(|number| self.jobs[number].shape.resources.total_cores()).sum();
            assert!(used + count * shape.resources.total_cores() <= most, "more than max_total_cores");
        }
        if let Some(rate) = quota.rate {
            let lately = self.submissions.iter().rev().take_while(|then| now - **then < rate.per.as_secs_f64());
            assert!(lately.count() < rate.count as usize, "more than max_submit_rate");
        }
        self.submissions.push(now);
        let (asked, ceiling) = (&shape.resources, self.workload.steps[0].ceiling);
        assert!(ceiling.cores.is_none_or(|most| asked.cores <= most), "more than max_cores");
        assert!(ceiling.mem.is_none_or(|most| asked.mem <= Some(most)), "more than max_mem");
        assert!(ceiling.walltime.is_none_or(|most| asked.walltime <= Some(most)), "more than max_walltime");
    }

    /// A command for a job that was rejected, or has ended, reaches nobody.
    pub fn send(&mut self, number: JobNumber, command: SimCommand) {
        let Some(job) = self.jobs.get_mut(&number).filter(|job| job.ending.is_none()) else { return };
        if job.inbox.is_empty() && job.has_said_hello {
            self.clock.after(COMMAND_DELAY, Occurrence::WorkerLooks(number));
        }
        job.inbox.push(command);
    }

    pub fn handle(&mut self, event: Occurrence) {
        match event {
            Occurrence::JobStarts(number) if self.live.contains(&number) => self.start_job(number),
            Occurrence::WorkerLooks(number) if self.live.contains(&number) => self.work(number),
            Occurrence::TaskEnds(number, task) if self.live.contains(&number) => self.end_task(number, task),
            Occurrence::WalltimeEnds(number) => self.end_job(number, Ending::OutOfTime),
            Occurrence::Fault => self.inject_fault(),
            _ => {}
        }
    }

    fn inject_fault(&mut self) {
        let Some(number) = self.random.choice(&self.live).copied() else { return };
        let Some(node) = self.jobs[&number].node else { return };
        match self.random.u32(..4) {
            0 => self.stalled_until = self.clock.now + HOUR * self.random.f64(),
            1 => self.end_job(number, Ending::Preempted),
            2 => self.end_job(number, Ending::Exited(137)),
            _ => {
                let there: Vec<_> = self.live.iter().copied().filter(|it| self.jobs[it].node == Some(node)).collect();
                there.into_iter().for_each(|number| self.end_job(number, Ending::NodeLost));
            }
        }
    }

    fn start_job(&mut self, number: JobNumber) {
        let (now, shape) = (self.clock.now, self.jobs[&number].shape.clone());
        let is_usable = |node: &usize| {
            self.free_cores[*node] >= shape.resources.total_cores()
                && !shape.resources.avoid_nodes.contains(&node.to_string())
        };
        let Some(node) = (0..NODES).find(is_usable) else {
            return self.clock.after(60.0, Occurrence::JobStarts(number));
        };
        self.free_cores[node] -= shape.resources.total_cores();
        self.first_start.get_or_insert(now);
        let job = self.job(number);
        (job.node, job.began, job.last_activity) = (Some(node), now, now);
        self.clock.after(START_UP, Occurrence::WorkerLooks(number));
        if let Some(walltime) = shape.resources.walltime {
            // Schedulers take a moment to enforce it.
            self.clock.after(walltime as f64 + 30.0, Occurrence::WalltimeEnds(number));
        }
    }

    /// The manager reads a busy journal often, and a quiet one every two seconds.
    fn report(&mut self, number: JobNumber, event: SimEvent) {
        let job = self.jobs.get_mut(&number).unwrap();
        // To save time, it is not woken for news on which it would not act.
        let is_routine = match &event {
            SimEvent::Hello(..) | SimEvent::Started(..) | SimEvent::Exit => job.is_closed,
            SimEvent::Finished(task, Outcome::Succeeded, _) => {
                let may_be_last = job.queue.is_empty() && self.live.len() == 1;
                job.is_closed && !may_be_last && !self.has_dependents[*task as usize]
            }
            _ => false,
        };
        if !is_routine {
            self.clock.wake_manager(if self.clock.now - job.last_activity < 4.0 { 0.5 } else { 2.0 });
        }
        job.journal.push(event);
        self.news.insert(number);
    }

    fn work(&mut self, number: JobNumber) {
        let now = self.clock.now;
        for command in std::mem::take(&mut self.job(number).inbox) {
            let job = self.job(number);
            job.last_activity = now;
            match command {
                SimCommand::Run(attempt) => job.queue.push_back(attempt),
                SimCommand::Close => job.is_closed = true,
                SimCommand::Recall(task) => {
                    if let Some(position) = job.queue.iter().position(|attempt| attempt.task == task) {
                        job.queue.remove(position);
                        self.report(number, SimEvent::Returned { task, for_time: false });
                    }
                }
            }
        }
        let job = self.job(number);
        if let Some(node) = job.node.filter(|_| !std::mem::replace(&mut job.has_said_hello, true)) {
            self.report(number, SimEvent::Hello(node, now));
        }
        while let Some(attempt) = self.job(number).next_that_fits() {
            self.start_task(number, attempt);
        }
        let job = self.job(number);
        if job.running.is_empty() && (job.is_closed || now - job.last_activity >= IDLE_LIMIT) {
            self.report(number, SimEvent::Exit);
            self.end_job(number, Ending::Exited(0));
        } else if job.running.is_empty() {
            self.clock.after(IDLE_LIMIT, Occurrence::WorkerLooks(number));
        }
    }

    fn start_task(&mut self, number: JobNumber, attempt: SimAttempt) {
        let (now, id, asked) = (self.clock.now, attempt.task, &attempt.needs.resources);
        let (task, job) = (&self.workload.tasks[id as usize], self.jobs.get_mut(&number).unwrap());
        let has = &job.shape.resources;
        let remaining = has.walltime.map_or(f64::MAX, |walltime| walltime as f64 - (now - job.began));
        let has_time = fits_in_time(remaining, asked.walltime, job.shape.at_ceiling, job.longest[task.step as usize]);
        if job.started >= job.shape.slots && !has_time {
            return self.report(number, SimEvent::Returned { task: id, for_time: true });
        }
        assert!(asked.cores <= has.cores && asked.mem <= has.mem, "task {id} is in too small a job");
        assert!(task.after.iter().all(|it| self.history[*it as usize].has_succeeded), "task {id} lacks an input");
        let history = &mut self.history[id as usize];
        assert!(!history.is_running && !history.has_succeeded, "task {id} runs twice");
        assert!(history.failures <= attempt.needs.retries, "task {id} is retried too often");
        history.is_running = true;
        let running = &mut self.running_by_step[task.step as usize];
        *running += 1;
        assert!(*running <= attempt.needs.max_parallel.unwrap_or(u32::MAX), "more than max_parallel");

        let limit = asked.walltime.map_or(f64::MAX, |walltime| walltime as f64);
        self.clock.after(task.duration.min(limit), Occurrence::TaskEnds(number, id));
        job.started += 1;
        job.running.push((attempt, now));
        self.report(number, SimEvent::Started(id, now));
    }

    fn end_task(&mut self, number: JobNumber, id: Id) {
        let (task, job) = (&self.workload.tasks[id as usize], self.jobs.get_mut(&number).unwrap());
        let position = job.running.iter().position(|(attempt, _)| attempt.task == id).unwrap();
        let (asked, history) = (&job.running[position].0.needs.resources, &mut self.history[id as usize]);
        let outcome = match task.flaw {
            Flaw::NeedsMem(bytes) if asked.mem < Some(bytes) => {
                history.failures += 1;
                job.out_of_memory_task = Some(id);
                return self.end_job(number, Ending::OutOfMemory);
            }
            _ if asked.walltime.is_some_and(|walltime| task.duration > walltime as f64) => Outcome::OutOfTime,
            Flaw::Fails(times) if history.failures < times => Outcome::Exited(1),
            _ => Outcome::Succeeded,
        };
        history.has_succeeded = outcome == Outcome::Succeeded;
        history.failures += u32::from(!history.has_succeeded);
        if history.has_succeeded {
            let longest = &mut job.longest[task.step as usize];
            *longest = Some(longest.unwrap_or(0.0).max(task.duration));
        }
        let (attempt, since) = job.running.remove(position);
        self.release(&attempt, since);
        self.report(number, SimEvent::Finished(id, outcome, self.clock.now - since));
        self.job(number).last_activity = self.clock.now;
        self.work(number);
    }

    fn release(&mut self, attempt: &SimAttempt, since: Seconds) {
        self.history[attempt.task as usize].is_running = false;
        self.running_by_step[self.workload.tasks[attempt.task as usize].step as usize] -= 1;
        self.busy += (self.clock.now - since) * f64::from(attempt.needs.resources.cores);
    }

    pub fn end_job(&mut self, number: JobNumber, ending: Ending) {
        if !self.live.remove(&number) {
            return;
        }
        for (attempt, since) in std::mem::take(&mut self.job(number).running) {
            let is_loss = !matches!(ending, Ending::OutOfMemory | Ending::OutOfTime);
            let had_its_time = attempt.needs.resources.walltime < Some((self.clock.now - since + 60.0) as u64);
            let history = &mut self.history[attempt.task as usize];
            history.losses += u32::from(is_loss);
            history.overruns += u32::from(ending == Ending::OutOfTime && had_its_time);
            self.release(&attempt, since);
        }
        let (now, interval) = (self.clock.now, self.workload.quota.status_interval);
        let listed = ((now.max(self.stalled_until) / interval).floor() + 1.0) * interval;
        let job = self.jobs.get_mut(&number).unwrap();
        job.ending = Some((ending, listed));
        if let Some(node) = job.node {
            self.free_cores[node] += job.shape.resources.total_cores();
            self.allocated += (now - job.began) * f64::from(job.shape.resources.total_cores());
        }
        self.news.insert(number);
        self.clock.wake_manager_at(listed);
    }
}

impl SimJob {
    fn next_that_fits(&mut self) -> Option<SimAttempt> {
        if self.running.len() as u32 >= self.shape.slots {
            return None;
        }
        let asked = || self.running.iter().map(|(attempt, _)| &attempt.needs.resources);
        let (cores, mem): (u32, u64) = (asked().map(|it| it.cores).sum(), asked().filter_map(|it| it.mem).sum());
        let has = &self.shape.resources;
        let fits = |attempt: &SimAttempt| {
            let asked = &attempt.needs.resources;
            cores + asked.cores <= has.cores && has.mem.is_none_or(|has| mem + asked.mem.unwrap_or(0) <= has)
        };
        let position = self.queue.iter().position(|attempt| self.running.is_empty() || fits(attempt))?;
        self.queue.remove(position)
    }
}
