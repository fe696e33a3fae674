//! Writes to jobs' inboxes and follows their journals.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::process::{ChildStdin, ChildStdout};
use std::rc::Rc;
use std::time::Duration;

use flow_executors::{Ending, JobId, JobState, Kind};
use rustc_hash::{FxHashMap, FxHashSet};
use tokio::net::unix::pipe;

use super::{Event, Manager};
use crate::record::{
    Appender, Attempt, Chunk, Digest, Follower, JobConfig, JobFiles, JobNumber, Outcome, TaskResult, WorkerCommand,
    WorkerEvent, now_ms,
};
use crate::schedule::Shape;
use crate::state::{Batch, Entry, FORMAT, Ledger, OpenJob};
use crate::sys::Instant;

const LONGEST_POLL: Duration = Duration::from_secs(2);

/// By which a local worker and its manager wake each other.
pub struct Pipes {
    to_worker: ChildStdin,
    from_worker: pipe::Receiver,
    pub is_closed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cancellation {
    Unwanted,
    Wanted,
    Asked,
    Granted(Instant),
}

pub struct Tracked {
    pub job: OpenJob,
    /// Its executor, among the manager's links.
    pub link: usize,
    /// `None` until the scheduler has answered, or if that answer was lost for good.
    pub id: Option<JobId>,
    pub is_submitting: bool,
    pub inbox: Appender,
    /// This manager's segment of the inbox.
    pub segment: u32,
    pub sent_sets: FxHashSet<Digest>,
    pub pipes: Option<Pipes>,
    last_activity: Instant,
    next_poll: Instant,
    /// The last sign of life, by our own clock.
    pub last_heard: Instant,
    /// The last try to read its journal failed.
    pub is_unreadable: bool,
    /// What the scheduler last said, and since when it has said so.
    pub state: Option<(JobState, Instant)>,
    /// How many replies in a row have not listed it.
    pub absences: u32,
    /// With when it was learned.
    pub ending: Option<(Ending, Instant)>,
    pub is_asking_why: bool,
    /// False for an inherited job that may have ended before this run began.
    pub was_seen_alive: bool,
    pub cancellation: Cancellation,
    pub revoked: Option<Instant>,
    /// Why it was given up.
    pub trouble: Option<String>,
    /// Results that wait for the scheduler to say why the job was ended.
    pub interrupted: Vec<TaskResult>,
    pub is_drained: bool,
    /// It belongs to the project that this one is a copy of.
    pub is_foreign: bool,
    log: Follower,
}

impl Tracked {
    pub fn new(job: OpenJob, link: usize, id: Option<JobId>) -> Self {
        let now = Instant::now();
        Self {
            segment: job.segments,
            log: Follower::new(JobFiles::log(job.number)),
            job,
            link,
            is_submitting: id.is_none(),
            id,
            inbox: Appender::default(),
            sent_sets: FxHashSet::default(),
            pipes: None,
            last_activity: now,
            next_poll: now,
            last_heard: now,
            is_unreadable: false,
            state: None,
            absences: 0,
            ending: None,
            is_asking_why: false,
            was_seen_alive: true,
            cancellation: Cancellation::Unwanted,
            revoked: None,
            trouble: None,
            interrupted: Vec::new(),
            is_drained: false,
            is_foreign: false,
        }
    }

    pub fn note_activity(&mut self) {
        self.last_activity = Instant::now();
        self.next_poll = self.last_activity;
    }

    pub fn is_local(&self) -> bool {
        self.job.batch.executor == Kind::Local
    }

    /// Writes the pending orders, after the ledger's records of what led to them.
    pub fn deliver(&mut self, ledger: &mut Ledger) -> io::Result<()> {
        ledger.appender().flush()?;
        ledger.confirm_lease()?;
        self.inbox.deliver(&self.job.files.inbox(self.segment))?;
        self.pipes.iter_mut().for_each(|pipes| _ = pipes.to_worker.write(&[0]));
        Ok(())
    }

    pub fn connect(&mut self, (to_worker, from_worker): (ChildStdin, ChildStdout)) -> io::Result<()> {
        crate::worker::set_nonblocking(to_worker.as_raw_fd());
        let from_worker = pipe::Receiver::from_owned_fd(OwnedFd::from(from_worker))?;
        self.pipes = Some(Pipes { to_worker, from_worker, is_closed: false });
        Ok(())
    }

    /// Whether the run may end without leaving it to do harm. An idle worker that was told to go is given a moment.
    pub fn is_let_go(&self, quiet_for: Duration) -> bool {
        let is_harmless = match self.cancellation {
            Cancellation::Unwanted => self.job.held.is_empty() && quiet_for > Duration::from_secs(3),
            Cancellation::Granted(_) => quiet_for > Duration::from_secs(10),
            _ => false,
        };
        !self.is_submitting
            && (self.is_drained && !matches!(self.cancellation, Cancellation::Wanted | Cancellation::Asked)
                || is_harmless)
    }
}

/// Ends when the local worker has news, or has gone.
pub async fn stirring(jobs: &mut BTreeMap<JobNumber, Tracked>) {
    let mut open =
        jobs.values_mut().rev().filter_map(|tracked| tracked.pipes.as_mut()).filter(|pipes| !pipes.is_closed);
    let Some(pipes) = open.next() else { return std::future::pending().await };
    while pipes.from_worker.readable().await.is_ok() {
        match pipes.from_worker.try_read(&mut [0; 4096]) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => continue,
            Ok(1..) => return,
            _ => break,
        }
    }
    pipes.is_closed = true;
}

impl Manager<'_> {
    /// Writes a new submission down. Gives its first job, for [`Manager::submit`].
    pub(super) fn open_jobs(&mut self, first: JobNumber, count: u32, shape: &Shape, step: u32) -> Option<JobNumber> {
        let config = &self.plan.pools.config;
        let step_name = self.plan.workflow.steps.get(step as usize).map_or("", |step| &step.name);
        let label: String = step_name.chars().filter(char::is_ascii_alphanumeric).take(16).collect();
        let batch = Batch {
            first,
            count,
            name: format!("flow-{}-{:012x}", label.to_ascii_lowercase(), fastrand::u64(..1 << 48)),
            run: self.staleness.ledger.own_number(),
            at_ms: now_ms(),
            executor: shape.executor,
            executor_options: serde_json::to_string(&config.executors).unwrap_or_default(),
            resources: shape.resources.clone(),
            format: FORMAT,
        };
        let job_config = JobConfig {
            number: first,
            slots: shape.slots,
            cores: shape.resources.cores,
            gpus: shape.resources.gpus_per_node(),
            mem: shape.resources.mem,
            walltime: shape.resources.walltime,
            at_ceiling: shape.at_ceiling,
            is_attached: shape.executor == Kind::Local,
            timeout_ms: config.limits.max_silence.as_millis() as u64,
        };
        let link = self.link_for(&batch);
        self.staleness.ledger.add(Entry::Submitting(batch));
        let batch: Rc<Batch> = self.staleness.ledger.jobs.get(&first)?.batch.clone();
        for number in first..first + count {
            let job_config = JobConfig { number, ..job_config.clone() };
            let mut tracked = Tracked::new(OpenJob::new(number, batch.clone(), job_config.clone()), link, None);
            tracked.inbox.push(&WorkerCommand::Open(job_config));
            self.jobs.insert(number, tracked);
        }
        Some(first)
    }

    pub(super) fn order(&mut self, number: JobNumber, order: &WorkerCommand) {
        if let Some(tracked) = self.jobs.get_mut(&number).filter(|tracked| !tracked.is_drained && !tracked.is_foreign) {
            match tracked.job.batch.format {
                // It gets no more tasks, but must still hear when to stop.
                1 => tracked.inbox.push_payload(&postcard::to_stdvec(order).unwrap_or_default()),
                _ => tracked.inbox.push(order),
            }
            tracked.note_activity();
        }
    }

    /// Tells the worker, which may hear sooner, and the scheduler, which can also end a job that hasn't started.
    pub(super) fn cancel_job(&mut self, number: JobNumber) {
        let is_new = |tracked: &&mut Tracked| !tracked.is_drained && tracked.cancellation == Cancellation::Unwanted;
        if let Some(tracked) = self.jobs.get_mut(&number).filter(is_new) {
            tracked.cancellation =
                if tracked.pipes.is_some() { Cancellation::Granted(Instant::now()) } else { Cancellation::Wanted };
            self.order(number, &WorkerCommand::Cancel);
        }
    }

    pub(super) fn deliver_orders(&mut self) -> io::Result<()> {
        let mut addressed = self.jobs.values_mut().filter(|it| it.inbox.pending_bytes() > 0 && !it.is_drained);
        addressed.try_for_each(|tracked| tracked.deliver(&mut self.staleness.ledger))
    }

    pub(super) fn poll_jobs(&mut self) -> io::Result<()> {
        let now = Instant::now();
        let is_due = |tracked: &Tracked| !tracked.is_drained && (tracked.is_local() || now >= tracked.next_poll);
        let due: Vec<JobNumber> =
            self.jobs.iter().filter(|(_, tracked)| is_due(tracked)).map(|(number, _)| *number).collect();
        let is_awaited = |tracked: &Tracked| !tracked.job.has_started && !tracked.is_local();
        if self.files.is_listing_old() && due.iter().any(|number| is_awaited(&self.jobs[number])) {
            self.files.refresh_listing();
        }
        due.into_iter().try_for_each(|number| self.poll_job(number))
    }

    pub(super) fn poll_job(&mut self, number: JobNumber) -> io::Result<()> {
        let Some(tracked) = self.jobs.get_mut(&number) else { return Ok(()) };
        let (had_started, polled) = (tracked.job.has_started, tracked.job.poll(&mut self.staleness.ledger));
        tracked.is_unreadable = polled.is_err();
        let reports = match polled {
            Ok(reports) => reports,
            // A network file system can fail for a moment. If it lasts, the job counts as silent.
            Err(error) if !tracked.is_local() => {
                tracing::warn!(job = number, %error, "can't read a journal");
                Vec::new()
            }
            Err(error) => return Err(error),
        };
        if !reports.is_empty() || tracked.job.has_started != had_started {
            tracked.last_heard = Instant::now();
            tracked.was_seen_alive |= tracked.job.exit_record.is_none();
        }
        if reports.iter().any(|report| !matches!(report, WorkerEvent::Beat(_))) {
            tracked.note_activity();
            self.last_activity = tracked.last_activity;
        }
        tracked.next_poll = Instant::now() + (tracked.last_activity.elapsed() / 8).min(LONGEST_POLL);
        if self.observer.wants_output() {
            self.relay_output(number, &reports)?;
        }
        let now = self.now();
        for report in reports {
            let task_of = |attempt| self.flights.get(&attempt).map(|flight| flight.task);
            match report {
                WorkerEvent::Hello { node, .. } => self.dispatcher.job_started(number, &node, now),
                WorkerEvent::Started { attempt, .. } => {
                    task_of(attempt).into_iter().for_each(|task| self.dispatcher.task_started(number, task, now));
                }
                WorkerEvent::Serving(attempt) => self.services.serving(attempt),
                WorkerEvent::Finished(result) => match self.jobs.get_mut(&number) {
                    Some(tracked)
                        if result.ended.outcome == Outcome::Interrupted
                            && !self.services.was_stopped(result.attempt) =>
                    {
                        tracked.interrupted.push(*result);
                    }
                    _ => self.take_result(number, *result),
                },
                WorkerEvent::Returned { attempt, for_time } => {
                    self.land(attempt)
                        .into_iter()
                        .for_each(|task| self.dispatcher.task_returned(number, task, for_time, now));
                }
                WorkerEvent::InputChanged { path, attempts } => {
                    self.staleness.forget(&self.plan, &path);
                    for (key, attempt) in attempts {
                        let task = self.staleness.ledger.note_changed_input(key, attempt, &path);
                        task.iter().for_each(|task| self.warn_of_changed_input(&path, task));
                    }
                }
                WorkerEvent::Beat(_) | WorkerEvent::Goodbye { .. } | WorkerEvent::Hashed(_) => {}
            }
        }
        Ok(())
    }

    /// Passes on what the job's tasks have printed. `reports` were read before, so their tasks' output is all there.
    fn relay_output(&mut self, number: JobNumber, reports: &[WorkerEvent]) -> io::Result<()> {
        let Some(tracked) = self.jobs.get_mut(&number) else { return Ok(()) };
        let chunks: Vec<Chunk> = tracked.log.read()?.unwrap_or_default();
        let finished =
            reports.iter().filter_map(|it| if let WorkerEvent::Finished(result) = it { Some(result) } else { None });
        let mut names: FxHashMap<Attempt, String> =
            finished.map(|result| (result.attempt, result.name.clone())).collect();
        for Chunk { attempt, bytes } in chunks {
            let own = self.flights.get(&attempt).filter(|_| attempt.run == self.staleness.ledger.own_number());
            names.extend(
                own.filter(|_| !names.contains_key(&attempt)).map(|it| (attempt, self.plan.values.name(it.task))),
            );
            names.get(&attempt).into_iter().for_each(|name| self.observer.observe(Event::Output(name, &bytes)));
        }
        Ok(())
    }
}
