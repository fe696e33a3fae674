//! Follows a job's inbox, from one manager's segment to the next.

use std::io;
use std::time::Duration;

use crate::record::{Attempt, Follower, JobConfig, JobFiles, WorkerCommand};
use crate::state::run_file;
use crate::sys::Instant;

/// A shared file system may take a while to show a new file. If the job was given up, it never will.
const ARRIVAL_LIMIT: Duration = Duration::from_secs(70);
/// Longer than the worker waits between two looks.
const STALENESS: Duration = Duration::from_secs(1);
const SUCCESSOR_CHECK: Duration = Duration::from_millis(500);

pub struct Inbox {
    pub files: JobFiles,
    segment: u32,
    follower: Follower,
    last_check: Instant,
    last_read: Instant,
}

/// Takes back the tasks among new `orders` whose manager has been replaced. It may have written them late, after
/// standing still, so that its successor doesn't know of them.
pub fn recalls_for(orders: &[WorkerCommand]) -> Vec<WorkerCommand> {
    let attempts =
        orders.iter().filter_map(|order| if let WorkerCommand::Run(spec) = order { Some(spec.attempt) } else { None });
    let attempts: Vec<Attempt> = attempts.collect();
    let by_run = attempts.chunk_by(|a, b| a.run == b.run).filter(|given| run_file(given[0].run + 1, "run").exists());
    by_run.flatten().copied().map(WorkerCommand::Recall).collect()
}

impl Inbox {
    pub fn new(files: JobFiles) -> Self {
        let now = Instant::now();
        Self { segment: 0, follower: Follower::new(files.inbox(0)), files, last_check: now, last_read: now }
    }

    /// The job's terms and the orders so far. `None`: not yet.
    pub fn open(&mut self) -> io::Result<Option<(JobConfig, Vec<WorkerCommand>)>> {
        let mut orders: Vec<WorkerCommand> = self.follower.read()?.unwrap_or_default();
        if let Some(WorkerCommand::Open(job_config)) = orders.first().cloned() {
            // A later manager may have withdrawn what the first one gave.
            orders.extend(self.read_on(true));
            return Ok(Some((job_config, orders)));
        }
        if self.last_read.elapsed() > ARRIVAL_LIMIT {
            let path = std::env::current_dir()?.join(&self.follower.path);
            let problem = format!("{} is not there: is the folder shared with this node?", path.display());
            return Err(io::Error::other(problem));
        }
        Ok(None)
    }

    /// The orders that have come since the last call.
    pub fn poll(&mut self) -> Vec<WorkerCommand> {
        let is_check_due = self.last_check.elapsed() >= SUCCESSOR_CHECK;
        self.read_on(is_check_due)
    }

    /// Whether the job may have been given up since it was last read, as when the node has stood still.
    pub fn is_stale(&self) -> bool {
        self.last_read.elapsed() > STALENESS
    }

    fn read_on(&mut self, looks_for_successor: bool) -> Vec<WorkerCommand> {
        let mut orders = Vec::new();
        loop {
            // Looked for first, so that all of this segment is read before it is left.
            let next = self.files.inbox(self.segment + 1);
            let has_successor = looks_for_successor && next.exists();
            let now = Instant::now();
            match self.follower.read() {
                Ok(Some(read)) => orders.extend(read),
                // The job has been written off, or the project's state removed.
                Ok(None) => return vec![WorkerCommand::Revoke],
                Err(_) if self.last_read.elapsed() > ARRIVAL_LIMIT => return vec![WorkerCommand::Revoke],
                Err(_) => return orders,
            }
            self.last_read = now;
            if looks_for_successor {
                self.last_check = Instant::now();
            }
            if !has_successor {
                return orders;
            }
            (self.segment, self.follower) = (self.segment + 1, Follower::new(next));
        }
    }
}
