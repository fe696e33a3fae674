//! What runs inside every job: it starts, limits, measures and records the tasks in its inbox.
//!
//! The main thread follows the inbox and keeps watch; each running task has a thread of its own.

mod board;
mod capture;
mod inbox;
mod inputs;
mod launch;
mod limits;
mod outcome;
mod process;
mod shortcut;
mod signals;
mod software;
mod task;
mod watch;

use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use flow_executors::process::{end_marked, hostname};

use crate::record::{Appender, JobFiles, Order, Report, Terms, now_ms};
use board::{Board, Halt, Next};
use inbox::Inbox;

pub use inbox::refresh;
pub use launch::command_for;
pub use signals::set_nonblocking;
pub use watch::guard;

/// Marks every process of a task, so that even one that leaves its process group can be found.
const TASK_VARIABLE: &str = "FLOW_TASK_ID";
/// Likewise for all tasks of one worker.
const WORKER_VARIABLE: &str = "FLOW_WORKER_ID";
/// With no word from a manager for this long, a job gives its node back.
const IDLE_LIMIT: Duration = Duration::from_secs(55);
const STACK_SIZE: usize = 512 << 10;

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

struct Worker {
    /// The job's name and index.
    id: String,
    terms: Terms,
    board: Mutex<Board>,
    /// Tells the tasks' threads that the board has changed.
    changed: Condvar,
    journal: Mutex<Appender>,
    /// The journal can't be written, so nothing more may start.
    is_mute: AtomicBool,
    log: capture::Log,
    files: inputs::Files,
    environments: software::Environments,
    machine: launch::Machine,
    shortcut: shortcut::Shortcut,
    /// A program was started by the shortcut.
    has_started_directly: AtomicBool,
}

/// Runs the job that is number `index` of `submission`, in the project's folder, until it has nothing more to do.
pub fn run(submission: &str, index: u32) -> io::Result<()> {
    let began = Instant::now();
    let mut alarm = signals::Alarm::install()?;
    let files = JobFiles::new(submission, index);
    let mut inbox = Inbox::new(files.clone());
    let Some((terms, first_orders)) = inbox.open(&mut alarm)? else { return Ok(()) };
    let journal = match Appender::create(&files.journal()) {
        // The scheduler started this job twice.
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => return Ok(()),
        created => created?,
    };
    let id = format!("{submission}.{index}");
    let worker = Arc::new(Worker {
        board: Mutex::new(Board::new(&terms, began)),
        changed: Condvar::new(),
        journal: Mutex::new(journal),
        is_mute: AtomicBool::new(false),
        log: capture::Log::new(terms.number),
        files: inputs::Files::default(),
        environments: software::Environments::default(),
        machine: launch::Machine::new(&id, &terms),
        shortcut: shortcut::Shortcut::new(),
        has_started_directly: AtomicBool::new(false),
        id,
        terms,
    });
    limits::start_counting();
    let guard = watch::post_guard(&worker.id);
    worker.report(&Report::Hello { node: hostname(), at_ms: now_ms() });
    worker.wake_manager();
    let halt = worker.serve(inbox, first_orders, &mut alarm);
    if worker.machine.may_have_strays() || worker.has_started_directly.load(Ordering::Relaxed) {
        end_marked(WORKER_VARIABLE, &worker.id);
    }
    worker.machine.clean_up();
    let _ = guard.map(|mut guard| guard.kill().and_then(|()| guard.wait()));
    if halt != Some(Halt::Revoked) {
        worker.report(&Report::Goodbye { signalled: halt == Some(Halt::Signalled) });
        if !worker.terms.is_local {
            worker.log.sync();
            lock(&worker.journal).sync()?;
            signals::pass_on();
        }
    }
    Ok(())
}

impl Worker {
    /// Whether it was written.
    fn report(&self, report: &Report) -> bool {
        let written = lock(&self.journal).append(report);
        if let Err(error) = &written
            && !self.is_mute.swap(true, Ordering::Relaxed)
        {
            let _ = writeln!(io::stderr(), "flow worker: can't write its journal: {error}");
        }
        written.is_ok()
    }

    fn wake_manager(&self) {
        if self.terms.is_local {
            signals::nudge(libc::STDOUT_FILENO);
        }
    }

    fn serve(self: &Arc<Self>, mut inbox: Inbox, mut orders: Vec<Order>, alarm: &mut signals::Alarm) -> Option<Halt> {
        let mut watch = watch::Watch::new();
        let (mut threads, mut last_order) = (0, Instant::now());
        loop {
            if !orders.is_empty() {
                last_order = Instant::now();
            }
            let mut board = lock(&self.board);
            if signals::was_signalled() {
                board.halt(Halt::Signalled);
            } else if self.terms.is_local && alarm.is_orphaned() || self.is_mute.load(Ordering::Relaxed) {
                board.halt(Halt::Cancelled);
            }
            let mut returned = Vec::new();
            for order in orders {
                match order {
                    Order::InputSet(digest, files) => self.files.add_set(digest, files),
                    other => returned.extend(board.take_order(other)),
                }
            }
            board.enforce_deadlines();
            while threads < board.threads_wanted() {
                let worker = self.clone();
                let started = std::thread::Builder::new().stack_size(STACK_SIZE).spawn(move || worker.work());
                if started.is_err() && threads == 0 {
                    board.halt(Halt::Cancelled);
                }
                let Ok(_) = started else { break };
                threads += 1;
            }
            let idle_for = board.idle_since().map(|since| since.max(last_order).elapsed());
            let has_waited_enough = !self.terms.is_local && idle_for.is_some_and(|idle| idle > IDLE_LIMIT);
            if idle_for.is_some() && (board.is_closed || board.halted.is_some()) || has_waited_enough {
                return board.halted;
            }
            let (pause, is_short_of_work) = (board.time_to_next_deadline(), board.is_short_of_work());
            drop(board);
            self.changed.notify_all();
            returned.into_iter().for_each(|attempt| _ = self.report(&Report::Returned { attempt, for_time: false }));
            watch.keep(self);
            // A job that is about to run dry looks for orders often, and less so the longer none come.
            let polling = match self.terms.is_local {
                false if is_short_of_work => {
                    (last_order.elapsed() / 8).clamp(Duration::from_millis(10), Duration::from_millis(500))
                }
                _ => watch::PERIOD,
            };
            alarm.wait(pause.min(polling), self.terms.is_local);
            orders = inbox.poll();
        }
    }

    /// The life of one thread: takes tasks from the board, one after another.
    fn work(&self) {
        let mut board = lock(&self.board);
        loop {
            let Some(next) = board.next() else {
                board = self.changed.wait(board).unwrap_or_else(PoisonError::into_inner);
                continue;
            };
            drop(board);
            let (attempt, finished) = match next {
                Next::Return { attempt, for_time } => {
                    self.report(&Report::Returned { attempt, for_time });
                    (attempt, None)
                }
                Next::Start(spec, grant) => {
                    let result = task::run(self, &spec, &grant)
                        .map(|ended| Box::new(spec.result(Some(self.terms.number), ended)));
                    let finished = result.as_ref().map(|result| (result.ended.outcome.clone(), result.ended.usage));
                    result.into_iter().for_each(|result| _ = self.report(&Report::Finished(result)));
                    (spec.attempt, finished)
                }
            };
            board = lock(&self.board);
            board.release(attempt, finished);
            if board.is_short_of_work() {
                self.wake_manager();
                if !self.terms.is_local || board.is_closed || board.halted.is_some() {
                    signals::Alarm::ring();
                }
            }
            if board.has_queue() && board.could_run_more() {
                self.changed.notify_all();
            }
        }
    }
}
