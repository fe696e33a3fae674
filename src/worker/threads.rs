//! The threads that run tasks, one task at a time each, and how they wake the main thread.

use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Condvar, PoisonError};
use std::time::Duration;

use super::Worker;
use super::table::NextTask;
use super::task::TaskRunner;
use crate::sys::{pipe, signal};

const STACK_SIZE: usize = 512 << 10;

/// Threads are started as they are needed, and last until the process exits.
#[derive(Clone)]
pub struct TaskThreads {
    worker: Arc<Worker>,
    runner: Arc<TaskRunner>,
    main_thread: Arc<Wakeup>,
    /// Idle threads wait on this, with the task table's lock.
    table_changed: Arc<Condvar>,
    count: usize,
}

impl TaskThreads {
    pub fn new(worker: Arc<Worker>, runner: Arc<TaskRunner>, main_thread: Arc<Wakeup>) -> Self {
        Self { worker, runner, main_thread, table_changed: Arc::default(), count: 0 }
    }

    /// Makes do with fewer threads if the machine allows no more. Fails only if it allows none.
    pub fn grow_to(&mut self, wanted: usize) -> io::Result<()> {
        while self.count < wanted {
            let threads = self.clone();
            match std::thread::Builder::new().stack_size(STACK_SIZE).spawn(move || threads.work()) {
                Ok(_) => self.count += 1,
                Err(error) if self.count == 0 => return Err(error),
                Err(_) => break,
            }
        }
        Ok(())
    }

    pub fn wake_all(&self) {
        self.table_changed.notify_all();
    }

    fn work(&self) {
        let worker = &*self.worker;
        let mut table = worker.table();
        loop {
            let Some(next) = table.next() else {
                table = self.table_changed.wait(table).unwrap_or_else(PoisonError::into_inner);
                continue;
            };
            drop(table);
            match next {
                NextTask::Return { attempt, for_time } => worker.hand_back(attempt, for_time),
                NextTask::Start(spec, gpus) => worker.finish(&spec, self.runner.run(worker, &spec, &gpus)),
            }
            table = worker.table();
            if table.is_short_of_work() {
                worker.connection.wake_manager();
                // The main thread has to read the inbox again, or else it may be time to exit.
                if worker.connection.is_polled() || !table.expects_more_tasks() {
                    self.main_thread.wake();
                }
            }
            if table.has_work_for_more_threads() {
                self.wake_all();
            }
        }
    }
}

/// A pipe that the main thread sleeps on. Signals and the tasks' threads write to it.
pub struct Wakeup {
    reader: PipeReader,
    writer: PipeWriter,
}

impl Wakeup {
    pub fn catching(signals: &[i32]) -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        pipe::set_nonblocking(&writer);
        signal::catch(signals)?;
        signal::forward_to_pipe(signals, &writer)?;
        Ok(Self { reader, writer })
    }

    fn wake(&self) {
        pipe::wake(&self.writer);
    }

    /// Sleeps until it is woken, also through `manager_pipe`. Sets that to `None` once the manager has closed it.
    pub fn wait(&self, timeout: Duration, manager_pipe: &mut Option<BorrowedFd>) {
        let [is_woken, has_news] = pipe::wait_readable([Some(self.reader.as_fd()), *manager_pipe], timeout);
        if is_woken {
            pipe::drain(&self.reader);
        }
        manager_pipe.take_if(|manager| has_news && pipe::drain(manager));
    }
}
