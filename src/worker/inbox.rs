//! Follows a job's inbox, from one manager's segment to the next.

use std::io;
use std::time::{Duration, Instant};

use super::signals::{self, Alarm};
use crate::record::{Follower, JobFiles, Order, Terms};

/// A shared file system may take a while to show a new file. If the job was given up, it never will.
const ARRIVAL_LIMIT: Duration = Duration::from_secs(70);
const SUCCESSOR_CHECK: Duration = Duration::from_millis(500);

pub struct Inbox {
    files: JobFiles,
    segment: u32,
    follower: Follower,
    last_check: Instant,
}

/// Listing a folder makes NFS forget that it found a name in it absent.
pub fn refresh(folder: &std::path::Path) {
    let _ = std::fs::read_dir(folder).map(|mut entries| entries.next());
}

impl Inbox {
    pub fn new(files: JobFiles) -> Self {
        Self { segment: 0, follower: Follower::new(files.inbox(0)), files, last_check: Instant::now() }
    }

    /// Waits for the job's terms, and gives them with the orders so far. `None`: the job is not wanted.
    pub fn open(&mut self, alarm: &mut Alarm) -> io::Result<Option<(Terms, Vec<Order>)>> {
        let since = Instant::now();
        loop {
            let mut orders: Vec<Order> = self.follower.read()?.unwrap_or_default();
            if let Some(Order::Open(terms)) = orders.first().cloned() {
                // A later manager may have withdrawn what the first one gave.
                orders.extend(self.read_on(true));
                if terms.is_local {
                    signals::set_nonblocking(libc::STDOUT_FILENO);
                }
                return Ok((!orders.contains(&Order::Revoke)).then_some((terms, orders)));
            }
            if signals::was_signalled() {
                return Ok(None);
            }
            if since.elapsed() > ARRIVAL_LIMIT {
                let path = std::env::current_dir()?.join(&self.follower.path);
                return Err(io::Error::other(format!(
                    "{} is not there: is the folder shared with this node?",
                    path.display()
                )));
            }
            alarm.wait(since.elapsed().clamp(Duration::from_millis(20), Duration::from_secs(2)), false);
            refresh(&JobFiles::folder());
        }
    }

    /// The orders that have come since the last call.
    pub fn poll(&mut self) -> Vec<Order> {
        let is_check_due = self.last_check.elapsed() >= SUCCESSOR_CHECK;
        self.read_on(is_check_due)
    }

    fn read_on(&mut self, looks_for_successor: bool) -> Vec<Order> {
        let mut orders = Vec::new();
        loop {
            // Looked for first, so that all of this segment is read before it is left.
            let next = self.files.inbox(self.segment + 1);
            let has_successor = looks_for_successor && next.exists();
            match self.follower.read() {
                Ok(Some(read)) => orders.extend(read),
                // The job has been written off, or the project's state removed.
                Ok(None) => return vec![Order::Revoke],
                Err(_) => return orders,
            }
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
