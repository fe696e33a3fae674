//! A job, as far as scheduling knows it: what it has, and what it holds.

use std::rc::Rc;

use flow_executors::{Kind, Resources};
use rustc_hash::FxHashMap;

use super::ready_queue::{QueuedTask, ReadyQueue};
use super::{Seconds, have_same_place};
use crate::config::Needs;
use crate::lang::Id;

/// A task that starts this soon after its job has had all of the job's time.
const FRESH: Seconds = 60.0;

#[derive(Clone, Debug, PartialEq)]
pub struct Shape {
    pub executor: Kind,
    pub resources: Resources,
    /// How many tasks run at once.
    pub slots: u32,
    /// Its walltime was cut to the longest allowed.
    pub at_ceiling: bool,
}

impl Shape {
    /// Whether such a job is large enough for the task, and in the right place.
    pub(super) fn could_be_for(&self, needs: &Needs) -> bool {
        let (has, asked) = (&self.resources, &needs.resources);
        let is_large_enough = asked.cores <= has.cores
            && asked.mem <= has.mem
            && needs.resources.gpus_per_node() <= self.resources.gpus_per_node();
        self.executor == needs.executor
            && (self.executor == Kind::Local
                || is_large_enough && asked.walltime <= has.walltime && have_same_place(has, asked))
    }

    /// Whether an open job of this shape should take such tasks: they fit, and would not leave most of it idle.
    pub(super) fn suits(&self, needs: &Needs) -> bool {
        if self.executor == Kind::Local {
            return needs.executor == Kind::Local;
        }
        let (has, asked, slots) = (&self.resources, &needs.resources, u64::from(self.slots));
        needs.job_size.is_none()
            && self.slots <= needs.trunk_workers
            && u64::from(has.cores) <= 2 * slots * u64::from(asked.cores)
            && has.mem.zip(asked.mem).is_none_or(|(has, asked)| has <= (4 * slots).saturating_mul(asked))
            && self.could_be_for(needs)
    }

    pub(super) fn suits_lane(&self, lane: &ReadyQueue) -> bool {
        lane.job_size().is_none() && self.suits(&lane.needs)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// The scheduler may or may not have it yet.
    Submitting,
    Queued,
    Running,
    /// It runs nothing more, but counts against the limits until the scheduler lets it go.
    Drained,
}

pub struct Held {
    pub ticket: QueuedTask,
    pub started: Option<Seconds>,
    pub is_recalled: bool,
    /// It counts towards `max_parallel` by itself, and not through its job.
    pub occupies: bool,
    /// It was among the first that this manager saw the job start.
    is_first: bool,
    /// How much of the job's time it is expected to take.
    load: Seconds,
}

pub struct Running {
    task: Id,
    pub step: u32,
    pub since: Seconds,
}

#[derive(Default)]
struct Claimed {
    tasks: u32,
    cores: u64,
    mem: u128,
    gpus: u64,
}

pub struct Job {
    pub shape: Rc<Shape>,
    /// The step that it was submitted for.
    pub step: u32,
    pub phase: Phase,
    pub is_open: bool,
    pub node: String,
    /// `None` if it was inherited.
    pub submitted: Option<Seconds>,
    pub started: Seconds,
    pub idle_since: Seconds,
    /// Since when it has been queued with no work in sight for it.
    pub surplus_since: Option<Seconds>,
    /// It was sized before it was known how long its tasks take and its queue is.
    pub is_provisional: bool,
    /// How many barren rounds came before it.
    pub round: u32,
    /// What it counts towards its step's `max_parallel`.
    pub charge: u32,
    pub held: FxHashMap<Id, Held>,
    pub given_tasks: u32,
    pub started_tasks: u32,
    /// Oldest first.
    pub running: Vec<Running>,
    /// The expected time of the tasks that it has not started.
    pub backlog: Seconds,
    /// Those among them whose time is not known.
    pub unguessed: u32,
    claimed: Claimed,
}

impl Job {
    pub fn new(shape: Rc<Shape>, step: u32, is_open: bool, submitted: Option<Seconds>) -> Self {
        Self {
            shape,
            step,
            phase: Phase::Submitting,
            is_open,
            node: String::new(),
            submitted,
            started: 0.0,
            idle_since: 0.0,
            surplus_since: None,
            is_provisional: false,
            round: 0,
            charge: 0,
            held: FxHashMap::default(),
            given_tasks: 0,
            started_tasks: 0,
            running: Vec::new(),
            backlog: 0.0,
            unguessed: 0,
            claimed: Claimed::default(),
        }
    }

    pub fn is_local(&self) -> bool {
        self.shape.executor == Kind::Local
    }

    pub fn is_being_recalled(&self) -> bool {
        self.held.values().any(|held| held.is_recalled && held.started.is_none())
    }

    /// Whether the task has had all of the job's time, so that another job like it would do no better.
    pub fn was_all_for(&self, task: Id) -> bool {
        let is_early = |started: Seconds| started - self.started < FRESH;
        self.held
            .get(&task)
            .is_some_and(|held| held.ticket.is_solo || held.is_first && held.started.is_some_and(is_early))
    }

    pub fn unstarted(&self) -> u32 {
        (self.held.len() - self.running.len()) as u32
    }

    pub fn has_free_slot(&self) -> bool {
        self.claimed.tasks < self.shape.slots
    }

    /// Whether the task could start at once, beside all that the job holds.
    pub fn has_room_for(&self, needs: &Needs) -> bool {
        let (has, asked, claimed) = (&self.shape.resources, &needs.resources, &self.claimed);
        let has_slot = self.has_free_slot()
            && claimed.cores + u64::from(asked.cores) <= has.cores.into()
            && has.mem.is_none_or(|has| claimed.mem + u128::from(asked.mem.unwrap_or(0)) <= has.into());
        let has_gpus = needs.resources.gpus_per_node() == 0
            || claimed.gpus + u64::from(needs.resources.gpus_per_node()) <= self.shape.resources.gpus_per_node().into();
        has_gpus && (has_slot || self.is_weightless(needs))
    }

    /// A local service mostly waits for its users, and counting it could keep them from ever starting.
    /// Its GPUs are its own all the same.
    fn is_weightless(&self, needs: &Needs) -> bool {
        needs.is_service && self.shape.executor == Kind::Local
    }

    fn claim(&mut self, needs: &Needs, sign: i8) {
        self.claimed.gpus =
            self.claimed.gpus.wrapping_add_signed(i64::from(sign) * i64::from(needs.resources.gpus_per_node()));
        if !self.is_weightless(needs) {
            let claimed = &mut self.claimed;
            claimed.tasks = claimed.tasks.wrapping_add_signed(sign.into());
            claimed.cores = claimed.cores.wrapping_add_signed(i64::from(sign) * i64::from(needs.resources.cores));
            claimed.mem =
                claimed.mem.wrapping_add_signed(i128::from(sign) * i128::from(needs.resources.mem.unwrap_or(0)));
        }
    }

    /// How much of this job's time a task of `duration` takes, given that others run beside it.
    pub fn load_of(&self, needs: &Needs, duration: Seconds) -> Seconds {
        let has = &self.shape.resources;
        let by_mem = needs.resources.mem.zip(has.mem).map_or(0.0, |(asked, has)| asked as f64 / has as f64);
        let by_cores = f64::from(needs.resources.cores) / f64::from(has.cores.max(1));
        duration * by_cores.max(by_mem).max(1.0 / f64::from(self.shape.slots))
    }

    pub fn add(&mut self, ticket: QueuedTask, load: Seconds) {
        self.claim(&ticket.needs, 1);
        self.backlog += load;
        self.unguessed += u32::from(load == 0.0);
        self.given_tasks += 1;
        let held = Held { ticket, started: None, is_recalled: false, occupies: self.is_open, is_first: false, load };
        self.held.insert(held.ticket.task, held);
    }

    /// Gives the task's step, unless it was known to have started.
    pub fn start(&mut self, task: Id, now: Seconds) -> Option<u32> {
        let held = self.held.get_mut(&task).filter(|held| held.started.is_none())?;
        (held.started, held.is_first) = (Some(now), self.started_tasks < self.shape.slots);
        self.started_tasks += 1;
        self.backlog -= held.load;
        self.unguessed -= u32::from(held.load == 0.0);
        self.running.push(Running { task, step: held.ticket.step, since: now });
        Some(held.ticket.step)
    }

    pub fn remove(&mut self, task: Id, now: Seconds) -> Option<Held> {
        let held = self.held.remove(&task)?;
        self.claim(&held.ticket.needs, -1);
        match held.started {
            Some(_) => self.running.retain(|running| running.task != task),
            None => {
                self.backlog -= held.load;
                self.unguessed -= u32::from(held.load == 0.0);
            }
        }
        if self.held.is_empty() {
            (self.idle_since, self.backlog) = (now, 0.0);
        }
        Some(held)
    }
}
