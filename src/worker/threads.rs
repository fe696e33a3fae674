//! The worker's life. Its main thread follows the inbox and keeps watch; each running task has a thread of its own.

use std::io;
use std::process::Child;
use std::sync::atomic::Ordering;
use std::sync::{Arc, PoisonError};
use std::time::Duration;

use flow_executors::process::end_marked;

use super::board::{Halt, Next};
use super::inbox::Inbox;
use super::signals::{self, Alarm};
use super::{WORKER_VARIABLE, Worker, limits, orphans, task, watch};
use crate::record::{JobFiles, refresh_folder};
use crate::sys::Instant;

const STACK_SIZE: usize = 512 << 10;

/// Runs the job that is number `index` of `submission`, in the project's folder, until it has nothing more to do.
pub fn run(submission: &str, index: u32) -> io::Result<()> {
    let began = Instant::now();
    let mut alarm = Alarm::install()?;
    let mut inbox = Inbox::new(JobFiles::new(submission, index));
    let (job_config, orders) = loop {
        match inbox.open()? {
            Some(opened) => break opened,
            None if signals::was_signalled() => return Ok(()),
            None => alarm.wait(began.elapsed().clamp(Duration::from_millis(20), Duration::from_secs(2)), false),
        }
        refresh_folder(&JobFiles::folder());
    };
    let Some(worker) = Worker::begin(inbox, job_config, orders, began)?.map(Arc::new) else { return Ok(()) };
    if worker.job_config.is_attached {
        signals::set_nonblocking(libc::STDOUT_FILENO);
    }
    limits::start_counting();
    let guard = watch::post_guard(&worker.id);
    orphans::start_adopting(guard.as_ref().map(Child::id));
    worker.wake_manager();
    worker.serve(&mut alarm);
    if worker.machine.may_have_strays() || worker.has_started_directly.load(Ordering::Relaxed) {
        end_marked(WORKER_VARIABLE, &worker.id);
    }
    worker.machine.clean_up();
    // A guard that was killed has been reaped with the orphans, and its id may be another's by now.
    if let Some(mut guard) = guard
        && matches!(guard.try_wait(), Ok(None))
    {
        let _ = guard.kill().and_then(|()| guard.wait());
    }
    worker.sign_off()?;
    if !worker.job_config.is_attached {
        signals::pass_on();
    }
    Ok(())
}

impl Worker {
    fn serve(self: &Arc<Self>, alarm: &mut Alarm) {
        let mut watch = watch::Watch::new();
        let mut threads = 0;
        loop {
            let mut board = self.board();
            if signals::was_signalled() {
                board.halt(Halt::Signalled);
            } else if self.job_config.is_attached && alarm.is_orphaned() || self.is_mute.load(Ordering::Relaxed) {
                board.halt(Halt::Cancelled);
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
            if board.is_over() {
                return;
            }
            // A job that is about to run dry looks for orders often, and less so the longer none come.
            let polling = match self.job_config.is_attached {
                false if board.is_short_of_work() => {
                    (board.last_order.elapsed() / 8).clamp(Duration::from_millis(10), watch::PERIOD)
                }
                _ => watch::PERIOD,
            };
            let pause = board.time_to_next_deadline().min(polling);
            drop(board);
            self.changed.notify_all();
            watch.keep(self);
            orphans::reap();
            alarm.wait(pause, self.job_config.is_attached);
            self.follow_inbox();
        }
    }

    /// The life of one thread: takes tasks from the board, one after another.
    fn work(&self) {
        let mut board = self.board();
        loop {
            let Some(next) = board.next() else {
                board = self.changed.wait(board).unwrap_or_else(PoisonError::into_inner);
                continue;
            };
            drop(board);
            match next {
                Next::Return { attempt, for_time } => self.hand_back(attempt, for_time),
                Next::Start(spec, grant) => self.finish(&spec, task::run(self, &spec, &grant)),
            }
            board = self.board();
            if board.is_short_of_work() {
                self.wake_manager();
                if !self.job_config.is_attached || board.is_closed || board.halted.is_some() {
                    Alarm::ring();
                }
            }
            if board.has_queue() && board.could_run_more() {
                self.changed.notify_all();
            }
        }
    }
}
