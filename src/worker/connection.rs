//! How a worker is connected to its manager. This is the only place where a local job differs from one on a cluster.

use std::os::fd::BorrowedFd;
use std::time::Duration;

use super::TICK;
use crate::record::JobConfig;
use crate::sys::pipe;

#[derive(Clone, Copy)]
pub struct Connection {
    /// Standard input and output are pipes to the manager, through which each side wakes the other.
    has_pipes: bool,
    /// Another manager may take the job over, or revoke it while it is paused.
    pub outlives_manager: bool,
    /// A scheduler has reserved cores for the job, and notes which signal ended it.
    pub has_allocation: bool,
    /// The manager is sure to see the journal and the log only once they have been synced.
    pub needs_sync_to_publish: bool,
    pub sync_interval: Duration,
    /// How long a task waits for an input that was written on another machine.
    pub input_timeout: Duration,
    /// How long the worker stays without work or a command.
    pub idle_timeout: Duration,
}

impl Connection {
    pub fn of(config: &JobConfig) -> Self {
        if config.is_attached { Self::PIPES } else { Self::polled_files(Duration::from_millis(config.timeout_ms)) }
    }

    /// The worker is a child of the manager, and ends with it. Syncing only guards against a crash of the machine.
    const PIPES: Self = Self {
        has_pipes: true,
        outlives_manager: false,
        has_allocation: false,
        needs_sync_to_publish: false,
        sync_interval: Duration::from_secs(5),
        input_timeout: Duration::ZERO,
        idle_timeout: Duration::MAX,
    };

    /// The worker and the manager share only a file system.
    fn polled_files(input_timeout: Duration) -> Self {
        Self {
            has_pipes: false,
            outlives_manager: true,
            has_allocation: true,
            needs_sync_to_publish: true,
            sync_interval: Duration::from_millis(100),
            input_timeout,
            idle_timeout: Duration::from_secs(55),
        }
    }

    /// Tells the manager that the worker has started. Gives the pipe through which the manager announces commands,
    /// and which closes when the manager is gone.
    pub fn open(&self) -> Option<BorrowedFd<'static>> {
        self.has_pipes.then(|| {
            pipe::set_nonblocking(pipe::stdout());
            self.wake_manager();
            pipe::stdin()
        })
    }

    /// Has the manager read the journal at once. Without pipes, it does so at its next poll.
    pub fn wake_manager(&self) {
        if self.has_pipes {
            pipe::wake(pipe::stdout());
        }
    }

    /// Whether new commands are noticed only by reading the inbox again.
    pub fn is_polled(&self) -> bool {
        !self.has_pipes
    }

    /// How soon a worker that is short of work reads its inbox again: quickly at first, then less and less often.
    pub fn poll_interval(&self, since_last_command: Duration) -> Duration {
        if self.has_pipes { TICK } else { (since_last_command / 8).clamp(Duration::from_millis(10), TICK) }
    }
}
