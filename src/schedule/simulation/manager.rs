//! The loop around the real dispatcher and graph. All but its [`Disk`] is lost when it is killed.

use std::collections::BTreeMap;
use std::rc::Rc;

use flow_executors::Ending;

use super::Scenario;
use super::cluster::{Attempt, Cluster, Order, Report};
use crate::lang::Id;
use crate::plan::{Dag, Kind, State};
use crate::record::{Ended, JobNumber, Outcome, TaskResult, TaskSpec, Usage};
use crate::schedule::{Action, Casualty, Dispatcher, Fate, QueuedTask, Rejection, Seconds, Shape};

/// From a submit command to its answer.
const ANSWER_DELAY: Seconds = 0.5;

struct Held {
    attempt: Attempt,
    started: Option<Seconds>,
    is_inherited: bool,
}

impl Held {
    /// The dispatcher knows an inherited task under a number of its own.
    fn ticket(&self) -> Id {
        if self.is_inherited { Id::MAX - self.attempt.task } else { self.attempt.task }
    }
}

struct JobRecord {
    shape: Rc<Shape>,
    is_open: bool,
    is_drained: bool,
    started: Option<(usize, Seconds)>,
    held: BTreeMap<Id, Held>,
}

struct Unanswered {
    first: JobNumber,
    count: u32,
    answer: Result<(), Rejection>,
    due: Seconds,
}

/// What the ledger and the inboxes would hold.
#[derive(Default)]
pub struct Disk {
    jobs: BTreeMap<JobNumber, JobRecord>,
    next_job: JobNumber,
    submissions: Vec<Seconds>,
    unanswered: Vec<Unanswered>,
    successes: rustc_hash::FxHashSet<Id>,
    setbacks: BTreeMap<Id, TaskResult>,
}

pub struct Manager<'a> {
    scenario: &'a Scenario,
    pub disk: Disk,
    dispatcher: Dispatcher,
    dag: Dag,
    began: Seconds,
    last_activity: Seconds,
    next_tick: Seconds,
}

impl<'a> Manager<'a> {
    pub fn start(scenario: &'a Scenario, disk: Disk, now: Seconds) -> Self {
        let mut dag = Dag::new(scenario.steps.len());
        for task in &scenario.tasks {
            let id = dag.add(Kind::Task, task.step as usize, 0.0);
            task.after.iter().for_each(|before| dag.depend(id, *before, false));
            dag.want(id);
            dag.release(id);
        }
        let weights: Vec<f32> = scenario.steps.iter().map(|it| it.resources.walltime.unwrap_or(1) as f32).collect();
        assert_eq!(dag.measure(&weights), None);
        let mut dispatcher = Dispatcher::new(scenario.steps.len(), disk.next_job);
        dispatcher.allow(scenario.quota.clone(), disk.submissions.clone());
        for (state, needs) in dispatcher.steps.iter_mut().zip(&scenario.steps) {
            state.needs = Some(needs.clone());
        }
        for task in &disk.successes {
            dispatcher.steps[scenario.tasks[*task as usize].step as usize].is_proven = true;
        }
        let mut manager = Self { scenario, disk, dispatcher, dag, began: now, last_activity: now, next_tick: now };
        manager.take_over(now);
        manager
    }

    fn take_over(&mut self, now: Seconds) {
        let mut in_flight = rustc_hash::FxHashSet::default();
        for (number, job) in &mut self.disk.jobs {
            let mut tasks = Vec::new();
            for (task, held) in &mut job.held {
                held.is_inherited = true;
                let step = self.scenario.tasks[*task as usize].step;
                tasks.push((
                    QueuedTask::new(held.ticket(), step, 0.0, held.attempt.needs.clone()).inherited(),
                    held.started,
                ));
                in_flight.insert(*task);
            }
            self.dispatcher.inherit(*number, job.shape.clone(), job.is_open && !job.is_drained, tasks);
            if let Some((node, started)) = job.started {
                self.dispatcher.job_started(*number, &node.to_string(), started);
            }
            if job.is_drained {
                self.dispatcher.job_drained(*number, None, now);
            }
        }
        while let Some(task) = self.dag.next_ready(true) {
            if !in_flight.contains(&task) {
                self.examine(task);
            }
        }
    }

    fn examine(&mut self, task: Id) {
        if self.disk.successes.contains(&task) {
            return self.dag.finish(task, true);
        }
        let node = &self.dag[task];
        let mut ticket = QueuedTask::new(task, node.step, node.height, self.scenario.steps[node.step as usize].clone());
        if let Some(earlier) = self.disk.setbacks.get(&task) {
            if earlier.ended.outcome.is_blamed() && earlier.try_number > ticket.needs.retries {
                return self.dag.finish(task, false);
            }
            ticket.carry_on(earlier);
        }
        self.dispatcher.enqueue(ticket);
    }

    /// One turn of the loop. Gives whether the run is over.
    pub fn look(&mut self, cluster: &mut Cluster) -> bool {
        let now = cluster.clock.now;
        self.take_answers(now);
        for number in std::mem::take(&mut cluster.news) {
            self.follow(number, cluster);
        }
        loop {
            while let Some(task) = self.dag.next_ready(true) {
                self.examine(task);
            }
            for (census, step) in self.dag.census.iter().zip(&mut self.dispatcher.steps) {
                step.coming = census.count(State::Waiting);
            }
            let actions = self.dispatcher.decide(now);
            if actions.is_empty() {
                break;
            }
            self.last_activity = now;
            actions.into_iter().for_each(|action| self.perform(action, cluster));
        }
        // The real loop never sleeps long. This one looks ever more rarely while nothing happens.
        let tick = now + (2.0 * (now - self.last_activity)).max(10.0);
        if self.next_tick <= now || tick < self.next_tick {
            self.next_tick = tick;
            cluster.clock.wake_manager_at(tick);
        }
        self.dispatcher.is_idle()
    }

    fn perform(&mut self, action: Action, cluster: &mut Cluster) {
        let now = cluster.clock.now;
        match action {
            Action::Submit { first, count, shape, .. } => {
                for number in first..first + count {
                    let (shape, held) = (shape.clone(), BTreeMap::new());
                    self.disk
                        .jobs
                        .insert(number, JobRecord { shape, is_open: true, is_drained: false, started: None, held });
                }
                self.disk.next_job = first + count;
                self.disk.submissions.push(now);
                let (answer, due) = (cluster.submit(first, count, &shape), now + ANSWER_DELAY);
                self.disk.unanswered.push(Unanswered { first, count, answer, due });
                cluster.clock.wake_manager_at(due);
            }
            Action::Assign { job, ticket, .. } => {
                let attempt = Attempt { task: ticket.task, needs: ticket.needs, try_number: ticket.try_number };
                self.job(job)
                    .held
                    .insert(ticket.task, Held { attempt: attempt.clone(), started: None, is_inherited: false });
                cluster.order(job, Order::Run(attempt));
            }
            Action::Recall { job, task } => cluster.order(job, Order::Recall(task.min(Id::MAX - task))),
            Action::Close(job) => {
                // It may have gone since.
                self.disk.jobs.entry(job).and_modify(|job| job.is_open = false);
                cluster.order(job, Order::Close);
            }
            Action::Cancel(job) => {
                self.job(job).is_open = false;
                cluster.end_job(job, Ending::Cancelled);
            }
            Action::Fail { task, .. } => {
                assert!(self.scenario.faults >= 3, "task {task} is given up without cause");
                cluster.truth[task as usize].had_no_job = true;
                self.dag.finish(task, false);
            }
        }
    }

    fn job(&mut self, number: JobNumber) -> &mut JobRecord {
        self.disk.jobs.get_mut(&number).unwrap()
    }

    fn take_answers(&mut self, now: Seconds) {
        for Unanswered { first, count, answer, .. } in
            Vec::from_iter(self.disk.unanswered.extract_if(.., |it| it.due <= now))
        {
            match answer {
                Ok(()) => self.dispatcher.submitted(first, count),
                Err(rejection) => {
                    for number in first..first + count {
                        self.land_all(number);
                        self.disk.jobs.remove(&number);
                    }
                    self.dispatcher.rejected(first, count, rejection, now);
                }
            }
        }
    }

    fn follow(&mut self, number: JobNumber, cluster: &mut Cluster) {
        let (now, job) = (cluster.clock.now, cluster.jobs.get_mut(&number).unwrap());
        // A manager goes by its own clock, except for what happened before it began.
        let began = self.began;
        let dated = |at: Seconds| if at < began { at } else { now };
        for report in std::mem::take(&mut job.journal) {
            self.last_activity = now;
            match report {
                Report::Hello(node, at) => {
                    self.job(number).started = Some((node, at));
                    self.dispatcher.job_started(number, &node.to_string(), dated(at));
                }
                Report::Started(task, at) => {
                    let held = self.job(number).held.get_mut(&task).unwrap();
                    held.started = Some(at);
                    let ticket = held.ticket();
                    self.dispatcher.task_started(number, ticket, dated(at));
                }
                Report::Finished(task, outcome, duration) => self.take_result(number, task, outcome, duration, now),
                Report::Returned { task, for_time } => {
                    let held = self.job(number).held.remove(&task).unwrap();
                    self.dispatcher.task_returned(number, held.ticket(), for_time, now);
                    if held.is_inherited {
                        self.examine(task);
                    }
                }
                Report::Goodbye => self.drain(number, None, now),
            }
        }
        match job.ending.clone() {
            Some((ending, listed)) if listed <= now => {
                self.bury(number, &ending, job.glutton, now);
                self.dispatcher.job_gone(number, now);
                self.disk.jobs.remove(&number);
                self.last_activity = now;
            }
            Some(_) => _ = cluster.news.insert(number),
            None => {}
        }
    }

    /// Accounts for the tasks that the job was running when it ended.
    fn bury(&mut self, number: JobNumber, ending: &Ending, glutton: Option<Id>, now: Seconds) {
        let running = self.job(number).held.values().filter(|held| held.started.is_some());
        let casualty = |held: &Held| {
            let peak_mem = if glutton == Some(held.attempt.task) { u64::MAX } else { 0 };
            (held.attempt.task, Casualty { task: held.ticket(), peak_mem })
        };
        let (tasks, casualties): (Vec<Id>, Vec<Casualty>) = running.map(casualty).unzip();
        let is_orderly = matches!(ending, Ending::Exited(0) | Ending::Cancelled);
        let outcomes = match is_orderly {
            true => vec![Outcome::Interrupted; tasks.len()],
            false => self.dispatcher.blame(number, ending, &casualties, now),
        };
        tasks.into_iter().zip(outcomes).for_each(|(task, outcome)| self.take_result(number, task, outcome, 0.0, now));
        self.drain(number, (!is_orderly).then_some("it was killed"), now);
    }

    fn drain(&mut self, number: JobNumber, trouble: Option<&str>, now: Seconds) {
        self.land_all(number);
        self.job(number).is_drained = true;
        self.dispatcher.job_drained(number, trouble, now);
    }

    /// The dispatcher queues its own tasks again, but not those that it inherited.
    fn land_all(&mut self, number: JobNumber) {
        for (task, held) in std::mem::take(&mut self.job(number).held) {
            if held.is_inherited {
                self.examine(task);
            }
        }
    }

    fn take_result(&mut self, number: JobNumber, task: Id, outcome: Outcome, duration: Seconds, now: Seconds) {
        let held = self.job(number).held.remove(&task).unwrap();
        let usage = Usage { wall_us: (duration * 1e6) as u64, ..Usage::default() };
        let fate = self.dispatcher.task_ended(number, held.ticket(), &outcome, &usage, now);
        if outcome == Outcome::Succeeded {
            self.disk.successes.insert(task);
        } else {
            let (asked, try_number) = (&held.attempt.needs.resources, held.attempt.try_number);
            let spec = TaskSpec { try_number, mem: asked.mem, walltime: asked.walltime, ..TaskSpec::default() };
            self.disk.setbacks.insert(task, spec.result(Some(number), Ended::new(outcome, 0)));
        }
        match fate {
            Fate::Done | Fate::Failed => self.dag.finish(task, fate == Fate::Done),
            Fate::Released => self.examine(task),
            Fate::Again(_) => {}
        }
    }

    /// Ends the jobs that are left, after which the dispatcher must count nothing as under way.
    pub fn finish(&mut self, cluster: &mut Cluster) {
        for number in self.disk.jobs.keys() {
            cluster.end_job(*number, Ending::Cancelled);
            self.dispatcher.job_gone(*number, cluster.clock.now);
        }
        assert_eq!(self.dispatcher.job_counts(), (0, 0));
        for step in &self.dispatcher.steps {
            assert_eq!((step.running, step.occupied), (0, 0), "a count has drifted");
            assert!(step.queued == 0 || step.is_halted(), "a task was left queued");
        }
    }

    pub fn states(&self) -> Vec<State> {
        self.dag.ids().map(|task| self.dag[task].state).collect()
    }

    pub fn halted_steps(&self) -> Vec<bool> {
        self.dispatcher.steps.iter().map(|step| step.is_halted()).collect()
    }
}
