//! How the manager and a job's worker learn that the other has written something.

use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::process::{ChildStdin, ChildStdout};
use std::time::Duration;

use flow_executors::Capabilities;
use tokio::net::unix::pipe;

use crate::sys::Instant;

const LONGEST_POLL_PAUSE: Duration = Duration::from_secs(2);

/// Each side polls the other's file. The manager does so less often the longer the job has been quiet.
/// If the worker runs on this machine, each side wakes the other through a pipe instead.
pub struct Channel {
    is_remote: bool,
    last_activity: Instant,
    next_poll: Instant,
    /// `None` before the worker has started, after it has gone, and if another manager started it.
    pub pipes: Option<Pipes>,
}

pub struct Pipes {
    to_worker: ChildStdin,
    from_worker: pipe::Receiver,
    is_closed: bool,
}

impl Channel {
    pub fn new(executor: Capabilities) -> Self {
        let now = Instant::now();
        Self { is_remote: !executor.shares_machine, last_activity: now, next_poll: now, pipes: None }
    }

    /// Takes the pipes of a worker that has just started. If that fails the worker exits, and is replaced.
    pub fn connect(&mut self, to_worker: ChildStdin, from_worker: ChildStdout) {
        crate::sys::pipe::set_nonblocking(&to_worker);
        let from_worker = pipe::Receiver::from_owned_fd(OwnedFd::from(from_worker));
        self.pipes = from_worker.ok().map(|from_worker| Pipes { to_worker, from_worker, is_closed: false });
    }

    /// Whether the worker writes from another machine, so that its files can show late or be unreadable for a while.
    pub fn is_remote(&self) -> bool {
        self.is_remote
    }

    /// Whether an open pipe shows that the worker is alive.
    pub fn is_open(&self) -> bool {
        self.pipes.as_ref().is_some_and(|pipes| !pipes.is_closed)
    }

    pub fn is_poll_due(&self, now: Instant) -> bool {
        !self.is_remote || now >= self.next_poll
    }

    /// More is likely to follow, so the next polls come soon.
    pub fn note_activity(&mut self) {
        self.last_activity = Instant::now();
        self.next_poll = self.last_activity;
    }

    pub fn note_poll(&mut self) {
        self.next_poll = Instant::now() + (self.last_activity.elapsed() / 8).min(LONGEST_POLL_PAUSE);
    }

    pub fn wake_worker(&mut self) {
        if let Some(pipes) = &mut self.pipes {
            let _ = pipes.to_worker.write(&[0]);
        }
    }

    /// Ends when the worker has written to its pipe, or has closed it.
    pub async fn woken(&mut self) {
        let Some(pipes) = &mut self.pipes else { return std::future::pending().await };
        while pipes.from_worker.readable().await.is_ok() {
            match pipes.from_worker.try_read(&mut [0; 4096]) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => continue,
                Ok(1..) => return,
                _ => break,
            }
        }
        pipes.is_closed = true;
    }
}
