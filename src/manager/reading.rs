//! Large files that were touched are read by jobs, and the tasks that use them wait to hear whether they have changed.

use std::rc::Rc;

use flow_executors::Resources;
use rustc_hash::FxHashMap;

use crate::config::Needs;
use crate::lang::Id;
use crate::record::{Attempt, Seen, TaskSpec};
use crate::schedule::QueuedTask;

/// Far above the ids of a plan's tasks, and below those that inherited tasks are given.
const FIRST_ID: Id = 1 << 31;
/// A slow file system on a bad day.
const BYTES_PER_SECOND: u64 = 20 << 20;
const LEAST_SECONDS: u64 = 600;
const MEMORY: u64 = 1 << 30;

#[derive(Default)]
pub struct Reading {
    waiting: Vec<Id>,
    /// By the id of each file's ticket.
    unread: FxHashMap<Id, Seen>,
    count: u32,
}

impl Reading {
    pub fn hold_back(&mut self, task: Id) {
        self.waiting.push(task);
    }

    /// The task whose queue and account serve for the reading, if tasks wait and no file is being read yet.
    pub fn due(&self) -> Option<Id> {
        self.waiting.first().copied().filter(|_| self.unread.is_empty())
    }

    /// `like` is what that task needs, and `step` the dispatcher's spare one.
    pub fn ticket(&mut self, file: Seen, like: &Needs, step: u32) -> QueuedTask {
        let (asked, ceiling) = (&like.resources, like.ceiling);
        let seconds = (file.stamp.stat.size / BYTES_PER_SECOND).max(LEAST_SECONDS).next_power_of_two();
        let resources = Resources {
            cores: 1,
            mem: asked.mem.map(|mem| mem.min(MEMORY)),
            walltime: asked.walltime.map(|_| seconds.min(ceiling.walltime.unwrap_or(seconds))),
            queue: asked.queue.clone(),
            account: asked.account.clone(),
            options: asked.options.clone(),
            ..Resources::default()
        };
        self.count += 1;
        self.unread.insert(FIRST_ID + self.count, file);
        QueuedTask::new(
            FIRST_ID + self.count,
            step,
            f32::MAX,
            Rc::new(Needs { ceiling, ..Needs::of(like.executor, resources) }),
        )
    }

    pub fn has(&self, id: Id) -> bool {
        !self.unread.is_empty() && self.unread.contains_key(&id)
    }

    /// `None` unless the ticket is one of its own.
    pub fn spec(&self, ticket: &QueuedTask, attempt: impl FnOnce() -> Attempt) -> Option<TaskSpec> {
        let (file, asked) = (self.unread.get(&ticket.task)?, &ticket.needs.resources);
        Some(TaskSpec {
            attempt: attempt(),
            key: TaskSpec::ONLY_HASHES,
            name: format!("(reading {})", file.path),
            cores: asked.cores,
            mem: asked.mem,
            walltime: asked.walltime,
            unhashed: vec![file.clone()],
            ..TaskSpec::default()
        })
    }

    /// A ticket has ended, however it did. Gives its file.
    pub fn ended(&mut self, id: Id) -> Option<Seen> {
        self.unread.remove(&id)
    }

    /// The tasks that are to be examined again, once no file is being read.
    pub fn release(&mut self) -> Vec<Id> {
        if self.unread.is_empty() { std::mem::take(&mut self.waiting) } else { Vec::new() }
    }
}
