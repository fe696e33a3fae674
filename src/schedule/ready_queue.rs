//! Ready tasks, queued by step and by roughly what they need.

use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::rc::Rc;

use super::have_same_place;
use crate::config::Needs;
use crate::lang::Id;

/// A task, as far as scheduling knows it.
#[derive(Clone, Debug)]
pub struct QueuedTask {
    pub task: Id,
    pub step: u32,
    /// The highest goes first.
    pub priority: f32,
    pub needs: Rc<Needs>,
    pub try_number: u32,
    /// An earlier manager handed it out, so what follows its end is not decided here.
    pub is_inherited: bool,
    /// How many jobs of its chain it has been through.
    pub(super) links: u32,
    pub(super) losses: u8,
    /// It gets a job to itself, so that it is clear who is to blame if that is killed.
    pub(super) is_solo: bool,
}

impl QueuedTask {
    pub fn new(task: Id, step: u32, priority: f32, needs: Rc<Needs>) -> Self {
        Self { task, step, priority, needs, try_number: 1, is_inherited: false, links: 0, losses: 0, is_solo: false }
    }

    pub fn inherited(self) -> Self {
        Self { is_inherited: true, ..self }
    }
}

impl Ord for QueuedTask {
    fn cmp(&self, other: &Self) -> Ordering {
        self.priority.total_cmp(&other.priority).then(other.task.cmp(&self.task))
    }
}

impl PartialOrd for QueuedTask {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for QueuedTask {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for QueuedTask {}

pub struct ReadyQueue {
    pub step: u32,
    /// Enough for any of its tasks.
    pub needs: Rc<Needs>,
    pub is_solo: bool,
    tickets: BinaryHeap<QueuedTask>,
}

/// Amounts within about a fifth of each other count as alike, so that per-task settings still share jobs.
fn bracket(amount: Option<u64>) -> Option<i32> {
    amount.map(|amount| ((amount as f64).log2() * 4.0).ceil() as i32)
}

impl ReadyQueue {
    pub fn new(ticket: QueuedTask) -> Self {
        let (step, needs, is_solo) = (ticket.step, ticket.needs.clone(), ticket.is_solo);
        Self { step, needs, is_solo, tickets: BinaryHeap::from([ticket]) }
    }

    pub fn takes(&self, ticket: &QueuedTask) -> bool {
        let (ours, theirs) = (&self.needs, &ticket.needs);
        let kind = |needs: &Needs| {
            let asked = &needs.resources;
            let sizes = (asked.cores, needs.resources.gpus_per_node(), bracket(asked.mem), bracket(asked.walltime));
            (needs.executor, needs.job_size, needs.trunk_workers, needs.max_parallel, needs.is_service, sizes)
        };
        (self.step, self.is_solo) == (ticket.step, ticket.is_solo)
            && (Rc::ptr_eq(ours, theirs)
                || kind(ours) == kind(theirs) && have_same_place(&ours.resources, &theirs.resources))
    }

    pub fn push(&mut self, ticket: QueuedTask) {
        let (ours, theirs) = (&self.needs.resources, &ticket.needs.resources);
        if theirs.mem > ours.mem || theirs.walltime > ours.walltime {
            let ours = &mut Rc::make_mut(&mut self.needs).resources;
            (ours.mem, ours.walltime) = (ours.mem.max(theirs.mem), ours.walltime.max(theirs.walltime));
        }
        self.tickets.push(ticket);
    }

    /// Cores, memory and walltime, to order lanes by.
    pub fn size(&self) -> (u32, Option<u64>, Option<u64>) {
        let asked = &self.needs.resources;
        (asked.cores, asked.mem, asked.walltime)
    }

    pub fn peek(&self) -> Option<&QueuedTask> {
        self.tickets.peek()
    }

    pub fn pop(&mut self) -> Option<QueuedTask> {
        if self.tickets.capacity() > 1024 + 2 * self.tickets.len() {
            self.tickets.shrink_to_fit();
        }
        self.tickets.pop()
    }

    /// Whether it was there.
    pub fn remove(&mut self, task: Id) -> bool {
        let before = self.tickets.len();
        self.tickets.retain(|ticket| ticket.task != task);
        self.tickets.len() < before
    }

    pub fn len(&self) -> u32 {
        self.tickets.len() as u32
    }

    pub fn is_empty(&self) -> bool {
        self.tickets.is_empty()
    }

    /// The number of tasks that each of its jobs is given at submission. `None`: its jobs stay open.
    pub fn job_size(&self) -> Option<u32> {
        let on_cluster = self.needs.executor != flow_executors::Kind::Local;
        if self.is_solo { Some(1) } else { self.needs.job_size }.filter(|_| on_cluster)
    }
}
