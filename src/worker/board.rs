//! The worker's queue and its running tasks: what may start, and what must be ended.

use std::collections::VecDeque;
use std::time::Duration;

use flow_executors::process;
use rustc_hash::FxHashMap;

use super::{TASK_VARIABLE, signals};
use crate::record::{Attempt, JobConfig, Outcome, TaskSpec, Usage, WorkerCommand, fits_in_time};
use crate::schedule::FAILURES_THAT_HALT;
use crate::sys::Instant;

/// Between asking a task to end and killing it. Shorter than any scheduler's own.
const GRACE: Duration = Duration::from_secs(2);
/// With no word from a manager for this long, a job gives its node back.
const IDLE_LIMIT: Duration = Duration::from_secs(55);
/// How far down the queue a task that fits may pass others that don't.
const MOST_PASSED: usize = 64;

/// Why the worker ends early.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Halt {
    Cancelled,
    Signalled,
    Revoked,
}

/// Why a task was ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cut {
    OutOfTime,
    /// A service that is no longer needed, or a task whose service died.
    Stopped,
    Halted(Halt),
}

/// What a task has been given of the job.
#[derive(Clone, Debug, Default)]
pub struct Grant {
    /// Positions in the job's list of GPUs.
    pub gpus: Vec<u32>,
}

pub enum Next {
    Start(Box<TaskSpec>, Grant),
    Return { attempt: Attempt, for_time: bool },
}

#[derive(Default)]
pub struct Running {
    step: String,
    cores: u32,
    mem: u64,
    gpus: Vec<u32>,
    takes_slot: bool,
    limit: Option<Duration>,
    is_chained: bool,
    /// Its process group and its marker, while it has processes.
    pub process: Option<(i32, String)>,
    pub since: Option<Instant>,
    pub peak_mem: u64,
    pub is_warned: bool,
    pub cut: Option<Cut>,
    kill_at: Option<Instant>,
}

#[derive(Default)]
struct StepTally {
    failures: u32,
    longest: Option<f64>,
}

pub struct Board {
    job_config: JobConfig,
    began: Instant,
    queue: VecDeque<Box<TaskSpec>>,
    pub running: FxHashMap<Attempt, Running>,
    steps: FxHashMap<String, StepTally>,
    started: u32,
    last_release: Instant,
    pub last_order: Instant,
    pub is_closed: bool,
    pub halted: Option<Halt>,
}

impl Running {
    fn signal(&self, signal: i32) {
        if let Some((group, marker)) = &self.process {
            signals::send(-group, signal);
            if signal == libc::SIGKILL {
                process::signal_marked(TASK_VARIABLE, marker, signal);
            }
        }
    }

    fn end(&mut self, cut: Cut) {
        if self.cut.is_none() {
            // A revoked job's tasks may be running elsewhere by now, and get no time to write more.
            let grace = if cut == Cut::Halted(Halt::Revoked) { Duration::ZERO } else { GRACE };
            (self.cut, self.kill_at) = (Some(cut), Some(Instant::now() + grace));
            self.signal(libc::SIGTERM);
        }
    }

    /// When it is to be warned, ended and killed, as far as that is still ahead.
    fn deadlines(&self) -> [Option<Instant>; 3] {
        let limit = self.limit.filter(|_| self.cut.is_none());
        let end = self.since.zip(limit).and_then(|(since, limit)| since.checked_add(limit));
        let notice =
            |limit: Duration| (limit / 10).clamp(Duration::from_secs(2), Duration::from_secs(600)).min(limit / 2);
        let warning =
            end.zip(limit).filter(|_| self.is_chained && !self.is_warned).map(|(end, limit)| end - notice(limit));
        [warning, end, self.kill_at]
    }
}

impl Board {
    pub fn new(job_config: &JobConfig, began: Instant) -> Self {
        let (queue, running, steps, started, is_closed, halted) = Default::default();
        let (job_config, last_release, last_order) = (job_config.clone(), began, began);
        Self { job_config, began, queue, running, steps, started, last_release, last_order, is_closed, halted }
    }

    /// Gives a task that is handed back.
    pub fn take_order(&mut self, order: WorkerCommand) -> Option<Attempt> {
        self.last_order = Instant::now();
        match order {
            WorkerCommand::Run(spec) => self.queue.push_back(spec),
            WorkerCommand::Recall(attempt) | WorkerCommand::Stop(attempt) => {
                if matches!(order, WorkerCommand::Stop(_)) {
                    self.running.entry(attempt).and_modify(|running| running.end(Cut::Stopped));
                }
                let position = self.queue.iter().rposition(|spec| spec.attempt == attempt)?;
                return self.queue.remove(position).map(|spec| spec.attempt);
            }
            WorkerCommand::Close => self.is_closed = true,
            WorkerCommand::Cancel => self.halt(Halt::Cancelled),
            WorkerCommand::Revoke => self.halt(Halt::Revoked),
            WorkerCommand::Open(_) | WorkerCommand::InputSet(..) => {}
        }
        None
    }

    pub fn halt(&mut self, halt: Halt) {
        let halt = if halt == Halt::Revoked { halt } else { self.halted.unwrap_or(halt) };
        self.halted = Some(halt);
        super::software::abandon();
        self.running.values_mut().for_each(|running| running.end(Cut::Halted(halt)));
    }

    pub fn enforce_deadlines(&mut self) {
        let now = Instant::now();
        for running in self.running.values_mut() {
            match running.deadlines().map(|deadline| deadline.is_some_and(|deadline| deadline <= now)) {
                [.., true] => {
                    running.kill_at = Some(now + GRACE);
                    running.signal(libc::SIGKILL);
                }
                [_, true, _] => running.end(Cut::OutOfTime),
                [true, ..] => {
                    running.is_warned = true;
                    running.signal(libc::SIGUSR1);
                }
                _ => {}
            }
        }
    }

    pub fn time_to_next_deadline(&self) -> Duration {
        let next = self.running.values().flat_map(Running::deadlines).flatten().min();
        next.map_or(Duration::MAX, |next| next.saturating_duration_since(Instant::now()))
    }

    /// Whether the worker should leave.
    pub fn is_over(&self) -> bool {
        let has_waited_enough =
            !self.job_config.is_attached && self.last_release.max(self.last_order).elapsed() > IDLE_LIMIT;
        self.running.is_empty()
            && (self.halted.is_some() || self.queue.is_empty() && (self.is_closed || has_waited_enough))
    }

    /// Whether the task has been told to end.
    pub fn is_cut(&self, attempt: Attempt) -> bool {
        self.running.get(&attempt).is_none_or(|running| running.cut.is_some())
    }

    pub fn has_queue(&self) -> bool {
        !self.queue.is_empty()
    }

    /// Whether the manager should hear of it now, rather than when it next looks.
    pub fn is_short_of_work(&self) -> bool {
        let slots = self.job_config.slots as usize;
        self.halted.is_some() || self.queue.len() < slots || self.queue.len() == 16 * slots
    }

    fn slots_taken(&self) -> u32 {
        self.running.values().filter(|running| running.takes_slot).count() as u32
    }

    /// Whether there is room for a task beside the one that the caller is about to take.
    pub fn could_run_more(&self) -> bool {
        self.slots_taken() + 1 < self.job_config.slots
    }

    pub fn threads_wanted(&self) -> usize {
        let services = self.queue.iter().take(MOST_PASSED).filter(|spec| self.is_weightless(spec)).count();
        self.running.len()
            + services
            + self.queue.len().min(self.job_config.slots.saturating_sub(self.slots_taken()) as usize)
    }

    fn is_weightless(&self, spec: &TaskSpec) -> bool {
        spec.is_service && self.job_config.is_attached
    }

    pub fn next(&mut self) -> Option<Next> {
        if self.halted.is_some() || signals::was_signalled() {
            return None;
        }
        let counted = || self.running.values().filter(|running| running.takes_slot);
        let (cores, mem) = counted().fold((0, 0), |(cores, mem), running| (cores + running.cores, mem + running.mem));
        let mut free_gpus: Vec<u32> =
            (0..self.job_config.gpus).filter(|gpu| self.running.values().all(|it| !it.gpus.contains(gpu))).collect();
        let taken = self.slots_taken();
        let has_room = |spec: &TaskSpec| {
            taken < self.job_config.slots
                && cores + spec.cores <= self.job_config.cores
                && self.job_config.mem.is_none_or(|has| mem + spec.mem.unwrap_or(0) <= has)
        };
        let fits = |spec: &TaskSpec| {
            self.running.is_empty()
                || spec.gpus as usize <= free_gpus.len() && (self.is_weightless(spec) || has_room(spec))
        };
        let position = self.queue.iter().take(MOST_PASSED).position(|spec| fits(spec))?;
        let spec = self.queue.remove(position)?;

        let tally = self.steps.get(spec.step());
        let longest = tally.and_then(|tally| tally.longest);
        let remaining = self.job_config.walltime.map(|walltime| walltime as f64 - self.began.elapsed().as_secs_f64());
        let has_time = |remaining| fits_in_time(remaining, spec.walltime, self.job_config.at_ceiling, longest);
        let for_time = self.started >= self.job_config.slots && !remaining.is_none_or(has_time);
        let is_halted =
            spec.is_unproven && longest.is_none() && tally.is_some_and(|it| it.failures >= FAILURES_THAT_HALT);
        if for_time || is_halted {
            // It stays on the board until its return is written, so that the worker doesn't leave before.
            self.running.insert(spec.attempt, Running::default());
            return Some(Next::Return { attempt: spec.attempt, for_time });
        }
        self.started += 1;
        free_gpus.truncate(spec.gpus as usize);
        let mut limit = spec.walltime.map(Duration::from_secs);
        if let Some(remaining) = remaining.filter(|_| spec.is_chained) {
            // A link must end in time to be recorded, even in a job that got no margin.
            limit = limit.min(Duration::try_from_secs_f64((remaining - 15.0).max(remaining / 2.0)).ok().or(limit));
        }
        let running = Running {
            step: spec.step().to_owned(),
            cores: spec.cores,
            mem: spec.mem.unwrap_or(0),
            gpus: free_gpus.clone(),
            takes_slot: !self.is_weightless(&spec),
            limit,
            is_chained: spec.is_chained,
            ..Running::default()
        };
        self.running.insert(spec.attempt, running);
        Some(Next::Start(spec, Grant { gpus: free_gpus }))
    }

    /// Notes that a task's first process has started, and ends it at once if that was ordered meanwhile.
    pub fn launched(&mut self, attempt: Attempt, group: i32, marker: String) {
        if let Some(running) = self.running.get_mut(&attempt) {
            (running.process, running.since) = (Some((group, marker)), Some(Instant::now()));
            if running.cut.is_some() {
                running.signal(libc::SIGKILL);
            }
        }
    }

    /// Notes that a task's processes are gone. Its limits no longer apply while its outputs are hashed.
    pub fn landed(&mut self, attempt: Attempt) -> (Option<Cut>, bool, u64) {
        let Some(running) = self.running.get_mut(&attempt) else { return Default::default() };
        (running.process, running.since, running.kill_at) = (None, None, None);
        (running.cut, running.is_warned, running.peak_mem)
    }

    pub fn release(&mut self, attempt: Attempt, finished: Option<(Outcome, Usage)>) {
        self.last_release = Instant::now();
        let Some((running, (outcome, usage))) = self.running.remove(&attempt).zip(finished) else { return };
        let tally = self.steps.entry(running.step).or_default();
        if outcome == Outcome::Succeeded {
            tally.longest = Some(tally.longest.unwrap_or(0.0).max(usage.wall_us as f64 / 1e6));
        } else {
            tally.failures += 1;
        }
    }
}
