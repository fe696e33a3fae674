//! What runs inside every job: it starts, limits, measures and records the tasks in its inbox.

mod board;
mod capture;
mod hasher;
mod inbox;
mod input_sets;
mod inputs;
mod launch;
mod limits;
mod orphans;
mod outcome;
mod process;
mod shortcut;
mod signals;
mod software;
mod stragglers;
mod task;
mod threads;
mod watch;

use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

use flow_executors::process::hostname;

use crate::record::{Appender, Attempt, Ended, JobConfig, TaskSpec, WorkerCommand, WorkerEvent, now_ms};
use crate::sys::{Instant, sleep};
use board::{Board, Halt};
use inbox::Inbox;

pub use launch::command_for;
pub use signals::set_nonblocking;
pub use threads::run;
pub use watch::guard;

/// Marks every process of a task, so that even one that leaves its process group can be found.
const TASK_VARIABLE: &str = "FLOW_TASK_ID";
/// Likewise for all tasks of one worker.
const WORKER_VARIABLE: &str = "FLOW_WORKER_ID";

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) struct Worker {
    /// The job's name and index.
    id: String,
    job_config: JobConfig,
    inbox: Mutex<Inbox>,
    board: Mutex<Board>,
    /// Tells the tasks' threads that the board has changed.
    changed: Condvar,
    journal: Mutex<Appender>,
    /// The journal can't be written, so nothing more may start.
    is_mute: AtomicBool,
    log: capture::Log,
    files: inputs::Files,
    hasher: hasher::Hasher,
    environments: software::Environments,
    machine: launch::Machine,
    shortcut: shortcut::Shortcut,
    /// A program was started by the shortcut.
    has_started_directly: AtomicBool,
}

impl Worker {
    /// Begins the journal, and takes the `orders` with which the inbox was opened. `began` is when the job did.
    /// `None`: the job was given up, or the scheduler has started it twice.
    pub fn begin(
        inbox: Inbox,
        job_config: JobConfig,
        orders: Vec<WorkerCommand>,
        began: Instant,
    ) -> io::Result<Option<Self>> {
        if orders.contains(&WorkerCommand::Revoke) {
            return Ok(None);
        }
        let journal = match Appender::create(&inbox.files.journal()) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => return Ok(None),
            created => created?,
        };
        let id = inbox.files.stem.clone();
        let worker = Worker {
            inbox: Mutex::new(inbox),
            board: Mutex::new(Board::new(&job_config, began)),
            changed: Condvar::new(),
            journal: Mutex::new(journal),
            is_mute: AtomicBool::new(false),
            log: capture::Log::new(job_config.number),
            files: inputs::Files::default(),
            hasher: hasher::Hasher::default(),
            environments: software::Environments::default(),
            machine: launch::Machine::new(&id, &job_config),
            shortcut: shortcut::Shortcut::new(),
            has_started_directly: AtomicBool::new(false),
            id,
            job_config,
        };
        worker.report(&WorkerEvent::Hello { node: hostname(), at_ms: now_ms() });
        worker.take_orders(orders);
        Ok(Some(worker))
    }

    pub fn board(&self) -> MutexGuard<'_, Board> {
        lock(&self.board)
    }

    /// Whether it was written.
    fn report(&self, report: &WorkerEvent) -> bool {
        let written = lock(&self.journal).append(report);
        if let Err(error) = &written
            && !self.is_mute.swap(true, Ordering::Relaxed)
        {
            let _ = writeln!(io::stderr(), "flow worker: can't write its journal: {error}");
        }
        written.is_ok()
    }

    fn report_hashes(&self) {
        self.hasher.take_done().into_iter().for_each(|hashed| _ = self.report(&WorkerEvent::Hashed(hashed)));
    }

    fn wake_manager(&self) {
        if self.job_config.is_attached {
            signals::nudge(libc::STDOUT_FILENO);
        }
    }

    pub fn follow_inbox(&self) {
        // Held throughout, so that orders are taken in the order in which they came.
        let mut inbox = lock(&self.inbox);
        let mut orders = inbox.poll();
        if !self.job_config.is_attached {
            orders.extend(inbox::recalls_for(&orders));
        }
        self.take_orders(orders);
    }

    /// Whether the job has been given up, so that it may touch no output: another attempt may be writing it.
    fn is_revoked(&self) -> bool {
        let is_known = || self.board().halted == Some(Halt::Revoked);
        let is_in_doubt = || !self.job_config.is_attached && !is_known() && lock(&self.inbox).is_stale();
        while is_in_doubt() {
            self.follow_inbox();
            if is_in_doubt() {
                sleep(watch::PERIOD);
            }
        }
        is_known()
    }

    fn take_orders(&self, orders: Vec<WorkerCommand>) {
        let (mut board, mut returned) = (self.board(), Vec::new());
        for order in orders {
            match order {
                WorkerCommand::InputSet(digest, files) => self.files.sets.add(digest, files),
                other => returned.extend(board.take_order(other)),
            }
        }
        drop(board);
        returned.into_iter().for_each(|attempt| _ = self.report(&WorkerEvent::Returned { attempt, for_time: false }));
    }

    /// Gives back a task that the board has handed over but may not start.
    pub fn hand_back(&self, attempt: Attempt, for_time: bool) {
        self.report(&WorkerEvent::Returned { attempt, for_time });
        self.board().release(attempt, None);
    }

    /// Records how a task ended, if that may be recorded, and frees its place.
    pub fn finish(&self, spec: &TaskSpec, ended: Option<Ended>) {
        let measured = ended.as_ref().map(|ended| (ended.outcome.clone(), ended.usage));
        if let Some(ended) = ended {
            self.report(&WorkerEvent::Finished(Box::new(spec.result(Some(self.job_config.number), ended))));
        }
        self.board().release(spec.attempt, measured);
    }

    /// Ends the journal, once no task has a process left.
    pub fn sign_off(&self) -> io::Result<()> {
        let halt = self.board().halted;
        if halt == Some(Halt::Revoked) {
            return Ok(());
        }
        self.files.sets.check_rest(|report| _ = self.report(report));
        if halt.is_none() {
            self.hasher.finish();
        }
        self.report_hashes();
        self.report(&WorkerEvent::Goodbye { signalled: halt == Some(Halt::Signalled) });
        if self.job_config.is_attached {
            return Ok(());
        }
        self.log.sync();
        lock(&self.journal).sync()
    }
}

/// For the simulation, which takes the place of `threads` and of the tasks' processes.
#[cfg(test)]
pub(crate) mod parts {
    pub use super::board::{Halt, Next};
    pub use super::inbox::Inbox;
    pub use super::task::Underway;
    pub use super::watch::{PERIOD, Watch};
}
