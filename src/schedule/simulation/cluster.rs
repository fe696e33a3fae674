//! The scheduler and the workers. What they see is the truth, so the invariants are checked here.

use std::collections::{BTreeSet, VecDeque};
use std::rc::Rc;

use flow_executors::Ending;

use super::{Clock, Event, Flaw, HOUR, Scenario};
use crate::config::Needs;
use crate::lang::Id;
use crate::record::{JobNumber, Outcome, fits_in_time};
use crate::schedule::{Rejection, Seconds, Shape};

const NODES: usize = 100;
const CORES_PER_NODE: u32 = 16;
/// From a job's start until its worker reads its inbox.
const START_UP: Seconds = 1.0;
/// From an order until the worker has read it.
const ORDER_DELAY: Seconds = 0.25;
const IDLE_LIMIT: Seconds = 55.0;

#[derive(Clone, Debug)]
pub struct Attempt {
    pub task: Id,
    pub needs: Rc<Needs>,
    pub try_number: u32,
}

pub enum Order {
    Run(Attempt),
    Recall(Id),
    Close,
}

pub enum Report {
    Hello(usize, Seconds),
    Started(Id, Seconds),
    Finished(Id, Outcome, Seconds),
    Returned { task: Id, for_time: bool },
    Goodbye,
}

/// What has really become of a task.
#[derive(Clone, Debug, Default)]
pub struct Truth {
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

pub struct Job {
    shape: Rc<Shape>,
    node: Option<usize>,
    began: Seconds,
    last_activity: Seconds,
    inbox: Vec<Order>,
    queue: VecDeque<Attempt>,
    running: Vec<(Attempt, Seconds)>,
    started: u32,
    /// By step.
    longest: Vec<Option<Seconds>>,
    has_greeted: bool,
    is_closed: bool,
    /// What the manager has not read yet.
    pub journal: Vec<Report>,
    /// With the time from which the scheduler's list shows it.
    pub ending: Option<(Ending, Seconds)>,
    /// The task that ran it out of memory.
    pub glutton: Option<Id>,
}

pub struct Cluster<'a> {
    scenario: &'a Scenario,
    pub clock: Clock,
    pub random: fastrand::Rng,
    pub jobs: std::collections::BTreeMap<JobNumber, Job>,
    live: BTreeSet<JobNumber>,
    /// Jobs with something that the manager has not seen.
    pub news: BTreeSet<JobNumber>,
    free_cores: Vec<u32>,
    submissions: Vec<Seconds>,
    stalled_until: Seconds,
    running_by_step: Vec<u32>,
    has_dependents: Vec<bool>,
    pub truth: Vec<Truth>,
    pub first_start: Option<Seconds>,
    /// In core-seconds.
    pub allocated: f64,
    pub busy: f64,
}

impl<'a> Cluster<'a> {
    pub fn new(scenario: &'a Scenario) -> Self {
        let mut has_dependents = vec![false; scenario.tasks.len()];
        scenario.tasks.iter().flat_map(|task| &task.after).for_each(|task| has_dependents[*task as usize] = true);
        Self {
            scenario,
            clock: Clock::default(),
            random: fastrand::Rng::with_seed(scenario.seed),
            jobs: Default::default(),
            live: BTreeSet::new(),
            news: BTreeSet::new(),
            free_cores: vec![CORES_PER_NODE; NODES],
            submissions: Vec::new(),
            stalled_until: 0.0,
            running_by_step: vec![0; scenario.steps.len()],
            has_dependents,
            truth: vec![Truth::default(); scenario.tasks.len()],
            first_start: None,
            allocated: 0.0,
            busy: 0.0,
        }
    }

    fn job(&mut self, number: JobNumber) -> &mut Job {
        self.jobs.get_mut(&number).unwrap()
    }

    pub fn submit(&mut self, first: JobNumber, count: u32, shape: &Rc<Shape>) -> Result<(), Rejection> {
        self.check_limits(count, shape);
        if self.random.f64() < self.scenario.rejections {
            let kinds = [Rejection::Quota, Rejection::ArrayTooLarge, Rejection::Unreachable];
            return Err(self.random.choice(kinds).unwrap());
        }
        let queue = self.scenario.queue;
        let hours = shape.resources.walltime.map_or(1.0, |walltime| walltime as f64 / HOUR);
        for number in first..first + count {
            let job = Job {
                shape: shape.clone(),
                node: None,
                began: 0.0,
                last_activity: 0.0,
                inbox: Vec::new(),
                queue: VecDeque::new(),
                running: Vec::new(),
                started: 0,
                longest: vec![None; self.scenario.steps.len()],
                has_greeted: false,
                is_closed: false,
                journal: Vec::new(),
                ending: None,
                glutton: None,
            };
            assert!(self.jobs.insert(number, job).is_none(), "job number {number} was used twice");
            self.live.insert(number);
            let luck = 1.0 + queue.spread * (2.0 * self.random.f64() - 1.0);
            self.clock.after(queue.wait * luck * hours.powf(queue.backfill), Event::JobStarts(number));
        }
        Ok(())
    }

    fn check_limits(&mut self, count: u32, shape: &Shape) {
        let (quota, now) = (&self.scenario.quota, self.clock.now);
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
        let (asked, ceiling) = (&shape.resources, self.scenario.steps[0].ceiling);
        assert!(ceiling.cores.is_none_or(|most| asked.cores <= most), "more than max_cores");
        assert!(ceiling.mem.is_none_or(|most| asked.mem <= Some(most)), "more than max_mem");
        assert!(ceiling.walltime.is_none_or(|most| asked.walltime <= Some(most)), "more than max_walltime");
    }

    /// An order for a job that was rejected, or has ended, reaches nobody.
    pub fn order(&mut self, number: JobNumber, order: Order) {
        let Some(job) = self.jobs.get_mut(&number).filter(|job| job.ending.is_none()) else { return };
        if job.inbox.is_empty() && job.has_greeted {
            self.clock.after(ORDER_DELAY, Event::WorkerLooks(number));
        }
        job.inbox.push(order);
    }

    pub fn handle(&mut self, event: Event) {
        match event {
            Event::JobStarts(number) if self.live.contains(&number) => self.start_job(number),
            Event::WorkerLooks(number) if self.live.contains(&number) => self.work(number),
            Event::TaskEnds(number, task) if self.live.contains(&number) => self.end_task(number, task),
            Event::WalltimeEnds(number) => self.end_job(number, Ending::OutOfTime),
            Event::Fault => self.strike(),
            _ => {}
        }
    }

    fn strike(&mut self) {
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
        let Some(node) = (0..NODES).find(is_usable) else { return self.clock.after(60.0, Event::JobStarts(number)) };
        self.free_cores[node] -= shape.resources.total_cores();
        self.first_start.get_or_insert(now);
        let job = self.job(number);
        (job.node, job.began, job.last_activity) = (Some(node), now, now);
        self.clock.after(START_UP, Event::WorkerLooks(number));
        if let Some(walltime) = shape.resources.walltime {
            // Schedulers take a moment to enforce it.
            self.clock.after(walltime as f64 + 30.0, Event::WalltimeEnds(number));
        }
    }

    /// The manager reads a busy journal often, and a quiet one every two seconds.
    fn report(&mut self, number: JobNumber, report: Report) {
        let job = self.jobs.get_mut(&number).unwrap();
        // To save time, it is not woken for news on which it would not act.
        let is_routine = match &report {
            Report::Hello(..) | Report::Started(..) | Report::Goodbye => job.is_closed,
            Report::Finished(task, Outcome::Succeeded, _) => {
                let may_be_last = job.queue.is_empty() && self.live.len() == 1;
                job.is_closed && !may_be_last && !self.has_dependents[*task as usize]
            }
            _ => false,
        };
        if !is_routine {
            self.clock.wake_manager(if self.clock.now - job.last_activity < 4.0 { 0.5 } else { 2.0 });
        }
        job.journal.push(report);
        self.news.insert(number);
    }

    fn work(&mut self, number: JobNumber) {
        let now = self.clock.now;
        for order in std::mem::take(&mut self.job(number).inbox) {
            let job = self.job(number);
            job.last_activity = now;
            match order {
                Order::Run(attempt) => job.queue.push_back(attempt),
                Order::Close => job.is_closed = true,
                Order::Recall(task) => {
                    if let Some(position) = job.queue.iter().position(|attempt| attempt.task == task) {
                        job.queue.remove(position);
                        self.report(number, Report::Returned { task, for_time: false });
                    }
                }
            }
        }
        let job = self.job(number);
        if let Some(node) = job.node.filter(|_| !std::mem::replace(&mut job.has_greeted, true)) {
            self.report(number, Report::Hello(node, now));
        }
        while let Some(attempt) = self.job(number).next_that_fits() {
            self.start_task(number, attempt);
        }
        let job = self.job(number);
        if job.running.is_empty() && (job.is_closed || now - job.last_activity >= IDLE_LIMIT) {
            self.report(number, Report::Goodbye);
            self.end_job(number, Ending::Exited(0));
        } else if job.running.is_empty() {
            self.clock.after(IDLE_LIMIT, Event::WorkerLooks(number));
        }
    }

    fn start_task(&mut self, number: JobNumber, attempt: Attempt) {
        let (now, id, asked) = (self.clock.now, attempt.task, &attempt.needs.resources);
        let (task, job) = (&self.scenario.tasks[id as usize], self.jobs.get_mut(&number).unwrap());
        let has = &job.shape.resources;
        let remaining = has.walltime.map_or(f64::MAX, |walltime| walltime as f64 - (now - job.began));
        let has_time = fits_in_time(remaining, asked.walltime, job.shape.at_ceiling, job.longest[task.step as usize]);
        if job.started >= job.shape.slots && !has_time {
            return self.report(number, Report::Returned { task: id, for_time: true });
        }
        assert!(asked.cores <= has.cores && asked.mem <= has.mem, "task {id} is in too small a job");
        assert!(task.after.iter().all(|it| self.truth[*it as usize].has_succeeded), "task {id} lacks an input");
        let truth = &mut self.truth[id as usize];
        assert!(!truth.is_running && !truth.has_succeeded, "task {id} runs twice");
        assert!(truth.failures <= attempt.needs.retries, "task {id} is retried too often");
        truth.is_running = true;
        let running = &mut self.running_by_step[task.step as usize];
        *running += 1;
        assert!(*running <= attempt.needs.max_parallel.unwrap_or(u32::MAX), "more than max_parallel");

        let limit = asked.walltime.map_or(f64::MAX, |walltime| walltime as f64);
        self.clock.after(task.duration.min(limit), Event::TaskEnds(number, id));
        job.started += 1;
        job.running.push((attempt, now));
        self.report(number, Report::Started(id, now));
    }

    fn end_task(&mut self, number: JobNumber, id: Id) {
        let (task, job) = (&self.scenario.tasks[id as usize], self.jobs.get_mut(&number).unwrap());
        let position = job.running.iter().position(|(attempt, _)| attempt.task == id).unwrap();
        let (asked, truth) = (&job.running[position].0.needs.resources, &mut self.truth[id as usize]);
        let outcome = match task.flaw {
            Flaw::NeedsMem(bytes) if asked.mem < Some(bytes) => {
                truth.failures += 1;
                job.glutton = Some(id);
                return self.end_job(number, Ending::OutOfMemory);
            }
            _ if asked.walltime.is_some_and(|walltime| task.duration > walltime as f64) => Outcome::OutOfTime,
            Flaw::Fails(times) if truth.failures < times => Outcome::Exited(1),
            _ => Outcome::Succeeded,
        };
        truth.has_succeeded = outcome == Outcome::Succeeded;
        truth.failures += u32::from(!truth.has_succeeded);
        if truth.has_succeeded {
            let longest = &mut job.longest[task.step as usize];
            *longest = Some(longest.unwrap_or(0.0).max(task.duration));
        }
        let (attempt, since) = job.running.remove(position);
        self.release(&attempt, since);
        self.report(number, Report::Finished(id, outcome, self.clock.now - since));
        self.job(number).last_activity = self.clock.now;
        self.work(number);
    }

    fn release(&mut self, attempt: &Attempt, since: Seconds) {
        self.truth[attempt.task as usize].is_running = false;
        self.running_by_step[self.scenario.tasks[attempt.task as usize].step as usize] -= 1;
        self.busy += (self.clock.now - since) * f64::from(attempt.needs.resources.cores);
    }

    pub fn end_job(&mut self, number: JobNumber, ending: Ending) {
        if !self.live.remove(&number) {
            return;
        }
        for (attempt, since) in std::mem::take(&mut self.job(number).running) {
            let is_loss = !matches!(ending, Ending::OutOfMemory | Ending::OutOfTime);
            let had_its_time = attempt.needs.resources.walltime < Some((self.clock.now - since + 60.0) as u64);
            let truth = &mut self.truth[attempt.task as usize];
            truth.losses += u32::from(is_loss);
            truth.overruns += u32::from(ending == Ending::OutOfTime && had_its_time);
            self.release(&attempt, since);
        }
        let (now, interval) = (self.clock.now, self.scenario.quota.status_interval);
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

impl Job {
    fn next_that_fits(&mut self) -> Option<Attempt> {
        if self.running.len() as u32 >= self.shape.slots {
            return None;
        }
        let asked = || self.running.iter().map(|(attempt, _)| &attempt.needs.resources);
        let (cores, mem): (u32, u64) = (asked().map(|it| it.cores).sum(), asked().filter_map(|it| it.mem).sum());
        let has = &self.shape.resources;
        let fits = |attempt: &Attempt| {
            let asked = &attempt.needs.resources;
            cores + asked.cores <= has.cores && has.mem.is_none_or(|has| mem + asked.mem.unwrap_or(0) <= has)
        };
        let position = self.queue.iter().position(|attempt| self.running.is_empty() || fits(attempt))?;
        self.queue.remove(position)
    }
}
