//! One attempt at a task: what the worker is told, and what it reports.

use std::fmt;

use bstr::BString;
use flow_executors::units;
use serde::{Deserialize, Serialize};

use super::{Digest, JobNumber, OutputSpec, Seen, Stat, Written};

/// Names one handing of a task to a job. Later ones compare greater.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Attempt {
    pub run: u32,
    pub serial: u32,
}

/// Everything that decides a task's result.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fingerprint {
    pub whole: Digest,
    /// Four bytes for each part, in the order of the walk that made it: enough to say which one changed.
    pub parts: BString,
}

impl Fingerprint {
    pub fn short_parts(&self) -> Vec<u32> {
        self.parts.as_chunks::<4>().0.iter().map(|part| u32::from_le_bytes(*part)).collect()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Script {
    /// The command that is given the script as a file. Empty: bash.
    pub interpreter: Vec<String>,
    pub extension: String,
    pub text: BString,
}

/// The environment that a task runs in.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Software {
    pub setup: Option<String>,
    pub modules: Vec<String>,
    /// An environment's name, or its path.
    pub conda: Option<BString>,
    pub container: Option<BString>,
    pub env: Vec<(String, BString)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct InputSpec {
    pub path: BString,
    /// Its size and mtime, as the manager saw them. `None` for a folder, which need only be there.
    pub stat: Option<Stat>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TaskSpec {
    pub attempt: Attempt,
    /// The task's identity across runs.
    pub key: Digest,
    pub name: String,
    /// Counts from 1; only failures that use up `retries` raise it.
    pub try_number: u32,
    /// Why it runs. Empty the first time.
    pub reason: String,
    pub fingerprint: Fingerprint,
    pub script: Script,
    pub software: Software,
    pub workdir: Option<BString>,
    pub threads: u32,
    pub cores: u32,
    pub gpus: u32,
    pub mem: Option<u64>,
    pub walltime: Option<u64>,
    pub is_chained: bool,
    pub is_service: bool,
    /// No task of its step has succeeded yet.
    pub is_unproven: bool,
    pub inputs: Vec<InputSpec>,
    /// Long lists of inputs that many tasks share, each sent to the job once.
    pub input_sets: Vec<Digest>,
    pub outputs: Vec<OutputSpec>,
    /// What an earlier attempt set aside.
    pub leftovers: Vec<(BString, Digest)>,
    /// Words of the script that might name files, each ended by a NUL.
    pub words: BString,
    /// Those that named files which the task left unchanged last time.
    pub relied_on: Vec<BString>,
    /// Created before the task starts. Its siblings belong to other fingerprints, and are removed.
    pub checkpoint: Option<BString>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    Succeeded,
    Exited(i32),
    Signalled(i32),
    MissingOutput(BString),
    /// It could not be started, or its outputs could not be read.
    Unrunnable(String),
    /// Its modules, environment or container could not be set up, which holds for its whole step.
    NoSoftware(String),
    OutOfMemory,
    OutOfTime,
    Cancelled,
    NodeLost,
    Preempted,
    DiskFull,
    /// Ended through no fault of its own, with its job or its run.
    Interrupted,
    /// A chained task that has more to do.
    Continues,
}

impl Outcome {
    /// Whether the task itself is at fault, so that `retries` are used up.
    pub fn is_blamed(&self) -> bool {
        use Outcome::*;
        !matches!(self, Succeeded | NodeLost | Preempted | DiskFull | Interrupted | Continues)
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Succeeded => f.write_str("succeeded"),
            Self::Exited(status) => write!(f, "exit status {status}"),
            Self::Signalled(signal) => write!(f, "killed by signal {signal}{}", signal_name(*signal)),
            Self::MissingOutput(path) => write!(f, "it did not write its output {path}"),
            Self::Unrunnable(why) | Self::NoSoftware(why) => f.write_str(why),
            Self::OutOfMemory => f.write_str("out of memory"),
            Self::OutOfTime => f.write_str("out of time"),
            Self::Cancelled => f.write_str("its job was cancelled"),
            Self::NodeLost => f.write_str("node lost"),
            Self::Preempted => f.write_str("its job was pre-empted"),
            Self::DiskFull => f.write_str("the disk is full"),
            Self::Interrupted => f.write_str("interrupted"),
            Self::Continues => f.write_str("not finished at the end of its chain"),
        }
    }
}

fn signal_name(signal: i32) -> &'static str {
    match signal {
        libc::SIGABRT => " (SIGABRT)",
        libc::SIGBUS => " (SIGBUS)",
        libc::SIGILL => " (SIGILL)",
        libc::SIGKILL => " (SIGKILL)",
        libc::SIGPIPE => " (SIGPIPE)",
        libc::SIGSEGV => " (SIGSEGV)",
        libc::SIGTERM => " (SIGTERM)",
        _ => "",
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    pub wall_us: u64,
    pub cpu_us: u64,
    pub peak_mem: u64,
}

impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}, peak memory {}", units::duration(self.wall_us / 1_000_000), units::size(self.peak_mem))
    }
}

/// What happened in an attempt, as far as its spec doesn't say.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ended {
    pub outcome: Outcome,
    pub started_ms: u64,
    pub usage: Usage,
    /// After a success: the outputs that are there.
    pub outputs: Vec<Written>,
    /// Files that words of the script named, and that the task left unchanged.
    pub undeclared: Vec<Seen>,
    /// An input that was not as the fingerprint has it, before or after.
    pub changed_input: Option<BString>,
    pub leftovers: Vec<(BString, Digest)>,
    /// Where its output starts in the job's log, if it printed any.
    pub log_offset: Option<u64>,
    /// After a failure: the end of its output.
    pub tail: BString,
}

impl Ended {
    pub fn new(outcome: Outcome, started_ms: u64) -> Self {
        Self {
            outcome,
            started_ms,
            usage: Usage::default(),
            outputs: Vec::new(),
            undeclared: Vec::new(),
            changed_input: None,
            leftovers: Vec::new(),
            log_offset: None,
            tail: BString::default(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TaskResult {
    /// First, so that the ledger can be indexed without decoding the rest.
    pub key: Digest,
    pub attempt: Attempt,
    /// `None` for outputs that were adopted.
    pub job: Option<JobNumber>,
    pub name: String,
    pub try_number: u32,
    /// Why it ran. Empty the first time.
    pub reason: String,
    pub fingerprint: Fingerprint,
    pub cores: u32,
    pub mem: Option<u64>,
    pub walltime: Option<u64>,
    pub ended: Ended,
}

fn step_of(task_name: &str) -> &str {
    task_name.split_once('[').map_or(task_name, |(step, _)| step)
}

impl TaskSpec {
    pub fn step(&self) -> &str {
        step_of(&self.name)
    }

    pub fn result(&self, job: Option<JobNumber>, ended: Ended) -> TaskResult {
        TaskResult {
            key: self.key,
            attempt: self.attempt,
            job,
            name: self.name.clone(),
            try_number: self.try_number,
            reason: self.reason.clone(),
            fingerprint: self.fingerprint.clone(),
            cores: self.cores,
            mem: self.mem,
            walltime: self.walltime,
            ended,
        }
    }
}

impl TaskResult {
    pub fn step(&self) -> &str {
        step_of(&self.name)
    }

    pub fn succeeded(&self) -> bool {
        self.ended.outcome == Outcome::Succeeded
    }
}
