//! The records of the ledger. Variants and fields are encoded by position: their order is the stored format.

use bstr::BString;
use flow_executors::process::Identity;
use flow_executors::{JobId, Kind, Resources};
use serde::{Deserialize, Serialize};

use crate::record::{Digest, JobNumber, Seen, TaskResult};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Entry {
    /// For one key, the last one counts.
    Result(Box<TaskResult>),
    /// A file that the manager hashed.
    Seen(Seen),
    /// A step's script as written, by the first part of its tasks' fingerprints.
    Script(u32, String),
    RunStarted(RunStart),
    Progress(Progress),
    Failure(Failure),
    RunEnded(RunEnd),
    /// Written and synced before the scheduler is asked.
    Submitting(Batch),
    Submitted(JobNumber, Vec<JobId>),
    JobStarted {
        number: JobNumber,
        node: String,
        at_ms: u64,
    },
    /// All its tasks are accounted for, and its inbox and journal may go.
    JobDrained {
        number: JobNumber,
        at_ms: u64,
    },
    /// It no longer counts against any limit.
    JobGone(JobNumber),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunStart {
    pub number: u32,
    pub at_ms: u64,
    pub manager: Identity,
    /// The project's folder and its inode, which tell a copy from the original.
    pub root: BString,
    pub inode: u64,
    pub version: String,
    /// What `flow resume` repeats. Empty for a run that only cancelled jobs.
    pub arguments: Vec<BString>,
    /// Params and limits, for people.
    pub particulars: Vec<(String, String)>,
}

/// The steps that changed since the last such record, by their position.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Progress {
    pub steps: Vec<(u32, StepProgress)>,
    pub jobs: JobCounts,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StepProgress {
    pub name: String,
    /// The steps that it depends on.
    pub after: Vec<u32>,
    pub total: u32,
    /// Includes those that were up to date.
    pub done: u32,
    pub running: u32,
    pub queued: u32,
    pub failed: u32,
    /// Kept from running by a failure.
    pub blocked: u32,
    /// More tasks will be known later.
    pub is_growing: bool,
    pub usage: StepUsage,
}

impl StepProgress {
    pub fn sum(steps: &[StepProgress]) -> StepProgress {
        let mut sum = StepProgress::default();
        for step in steps {
            (sum.total, sum.done, sum.failed) =
                (sum.total + step.total, sum.done + step.done, sum.failed + step.failed);
            (sum.running, sum.queued) = (sum.running + step.running, sum.queued + step.queued);
            (sum.blocked, sum.is_growing) = (sum.blocked + step.blocked, sum.is_growing || step.is_growing);
            (sum.usage.ran, sum.usage.wall_us) =
                (sum.usage.ran + step.usage.ran, sum.usage.wall_us + step.usage.wall_us);
        }
        sum
    }

    /// Tasks that have neither succeeded nor failed, and are not kept from running by a failure.
    pub fn remaining(&self) -> u32 {
        self.total.saturating_sub(self.done + self.failed + self.blocked)
    }
}

/// Over the tasks of a step that ran to success in one run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StepUsage {
    pub ran: u32,
    pub wall_us: u64,
    pub cpu_us: u64,
    pub longest_us: u64,
    pub peak_mem: u64,
    /// The most that any of them asked for.
    pub cores: u32,
    pub mem: Option<u64>,
    pub walltime: Option<u64>,
}

impl StepUsage {
    pub fn add(&mut self, result: &TaskResult) {
        let usage = result.ended.usage;
        self.ran += 1;
        self.wall_us += usage.wall_us;
        self.cpu_us += usage.cpu_us;
        self.longest_us = self.longest_us.max(usage.wall_us);
        self.peak_mem = self.peak_mem.max(usage.peak_mem);
        (self.cores, self.mem) = (self.cores.max(result.cores), self.mem.max(result.mem));
        self.walltime = self.walltime.max(result.walltime);
    }

    pub fn mean_seconds(&self) -> Option<f64> {
        (self.ran > 0).then(|| self.wall_us as f64 / 1e6 / f64::from(self.ran))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct JobCounts {
    pub queued: u32,
    pub running: u32,
    /// 0 where there are no cluster jobs.
    pub limit: u32,
    /// Why things are not moving, if they aren't.
    pub remark: Option<String>,
}

/// A task that failed for good in its run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Failure {
    pub key: Digest,
    pub name: String,
    pub cause: String,
    /// The last line that it printed.
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Conclusion {
    Done,
    Failed,
    Cancelled,
    /// The manager was told to leave. Its cluster jobs go on.
    Left,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct RunEnd {
    pub at_ms: u64,
    pub conclusion: Conclusion,
}

/// One submission: the jobs `first` to `first + count - 1`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Batch {
    pub first: JobNumber,
    pub count: u32,
    pub name: String,
    pub run: u32,
    pub at_ms: u64,
    pub executor: Kind,
    /// As JSON, so that the jobs can be watched and cancelled even if the config changes.
    pub executor_options: String,
    pub resources: Resources,
}
