//! What passes between a manager and the worker of one job, and the files that carry it.

use std::path::{Path, PathBuf};

use bstr::BString;
use minicbor::{Decode, Encode};
use serde::{Deserialize, Serialize};

use super::{Attempt, Digest, Hashed, InputSpec, ReadSet, STATE_FOLDER, SideFile, TaskResult, TaskSpec, by_serde};

/// Counts a project's jobs, across runs.
pub type JobNumber = u32;

/// A job's resources, and how its worker should behave.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode, Serialize, Deserialize)]
pub struct JobConfig {
    #[n(0)]
    pub number: JobNumber,
    /// How many tasks may run at once.
    #[n(1)]
    pub slots: u32,
    #[n(2)]
    pub cores: u32,
    #[n(3)]
    pub gpus: u32,
    #[n(4)]
    pub mem: Option<u64>,
    #[n(5)]
    pub walltime: Option<u64>,
    /// The walltime was cut to the longest that is allowed.
    #[n(6)]
    pub at_ceiling: bool,
    /// The worker is a child of its manager: it is woken through a pipe, and ends when that closes.
    #[n(7)]
    pub is_attached: bool,
    /// `max_silence`: how long to wait for news from another machine, or for its files to appear.
    #[n(8)]
    pub timeout_ms: u64,
}

impl JobConfig {
    pub fn heartbeat_ms(&self) -> u64 {
        self.timeout_ms / 30
    }
}

/// A record of an inbox.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode, Serialize, Deserialize)]
pub enum WorkerCommand {
    /// Always the first.
    #[n(0)]
    Open(#[n(0)] JobConfig),
    #[n(1)]
    InputSet(#[n(0)] Digest, #[n(1)] Vec<InputSpec>),
    #[n(2)]
    Run(#[n(0)] Box<TaskSpec>),
    /// Give this task back, unless it has started.
    #[n(3)]
    Recall(#[n(0)] Attempt),
    /// End this task: it is a service that is no longer needed, or its service has died.
    #[n(4)]
    Stop(#[n(0)] Attempt),
    /// No more tasks will come.
    #[n(5)]
    Close,
    /// End all tasks and exit.
    #[n(6)]
    Cancel,
    /// The manager has given up on the job: exit at once, and touch no file.
    #[n(7)]
    Revoke,
}

/// A record of a journal.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode, Serialize, Deserialize)]
pub enum WorkerEvent {
    /// Always the first.
    #[n(0)]
    Hello {
        #[n(0)]
        node: String,
        #[n(1)]
        at_ms: u64,
    },
    #[n(1)]
    Started {
        #[n(0)]
        attempt: Attempt,
        #[n(1)]
        at_ms: u64,
    },
    /// A service's outputs exist.
    #[n(2)]
    Serving(#[n(0)] Attempt),
    #[n(3)]
    Finished(#[n(0)] Box<TaskResult>),
    /// It was never started. `for_time`: too little of the job's time was left.
    #[n(4)]
    Returned {
        #[n(0)]
        attempt: Attempt,
        #[n(1)]
        for_time: bool,
    },
    /// A heartbeat, with the peak memory of the running tasks.
    #[n(5)]
    Beat(#[n(0)] Vec<(Attempt, u64)>),
    /// Always the last. `signalled`: it was told to end from outside, and only the scheduler knows why.
    #[n(6)]
    Goodbye {
        #[n(0)]
        signalled: bool,
    },
    #[n(7)]
    #[serde(skip)]
    Hashed(#[n(0)] Hashed),
    /// An input has turned out to have changed, after these tasks were reported as finished.
    #[n(8)]
    #[serde(skip)]
    InputChanged {
        #[cbor(n(0), with = "by_serde")]
        path: BString,
        /// Each attempt with its task's key.
        #[n(1)]
        attempts: Vec<(Digest, Attempt)>,
    },
    /// Comes once in a job, before the first result whose trace has its id.
    #[n(9)]
    #[serde(skip)]
    ReadSet(#[n(0)] Digest, #[n(1)] Box<ReadSet>),
    /// Come before the result of the task that wrote them.
    #[n(10)]
    #[serde(skip)]
    SideFiles(#[n(0)] Vec<SideFile>),
}

/// A record of a job's log: some of what a task printed.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode, Serialize, Deserialize)]
pub struct Chunk {
    #[n(0)]
    pub attempt: Attempt,
    #[cbor(n(1), with = "by_serde")]
    pub bytes: BString,
}

/// Whether a task may start in a job that has run others and has `remaining` seconds left.
/// `longest` is the longest run seen of its step.
pub fn fits_in_time(remaining: f64, walltime: Option<u64>, at_ceiling: bool, longest: Option<f64>) -> bool {
    const SAFETY_FACTOR: f64 = 3.0;
    let likely_fits = |longest: f64| remaining >= SAFETY_FACTOR * longest;
    match walltime {
        Some(walltime) => remaining >= walltime as f64 || at_ceiling && longest.is_some_and(likely_fits),
        None => longest.is_none_or(likely_fits),
    }
}

/// One job's files. Paths are relative, so that they stay right if the project is moved.
#[derive(Clone, Debug)]
pub struct JobFiles {
    /// The submission's name and the job's index.
    pub stem: String,
}

impl JobFiles {
    pub fn folder() -> PathBuf {
        Path::new(STATE_FOLDER).join("jobs")
    }

    pub fn log_folder() -> PathBuf {
        Path::new(STATE_FOLDER).join("logs")
    }

    /// What the job's tasks printed. It outlives the job's other files.
    pub fn log(number: JobNumber) -> PathBuf {
        Self::log_folder().join(format!("{number}.log"))
    }

    pub fn new(submission: &str, index: u32) -> Self {
        Self { stem: format!("{submission}.{index}") }
    }

    /// Each manager that writes to the job starts a segment of its own.
    pub fn inbox(&self, segment: u32) -> PathBuf {
        Self::folder().join(format!("{}.inbox{segment}", self.stem))
    }

    pub fn journal(&self) -> PathBuf {
        Self::folder().join(format!("{}.journal", self.stem))
    }
}
