//! `.flow/` on disk: the ledger, the hold, jobs in flight, and what is stale and why.

mod adoption;
mod compact;
mod conflict;
mod contents;
mod disk;
mod entry;
mod fingerprint;
mod jobs;
mod lease;
mod ledger;
mod named;
mod ownership;
mod policy;
mod preflight;
mod present;
mod recovery;
mod source_folder;
mod spec;
mod staleness;
mod temps;
mod unused;
mod versions;
mod waiting;

use std::path::{Path, PathBuf};

use crate::lang::{Diagnostic, describe};
use crate::record::{STATE_FOLDER, is_for_want_of_room};

pub use conflict::{Conflict, ConflictKind};
pub use entry::{Batch, Conclusion, Entry, Failure, JobCounts, Progress, RunEnd, RunStart, StepProgress, StepUsage};
pub use fingerprint::Reason;
pub use jobs::{Held, OpenJob, read_log};
pub use lease::{Heartbeat, Liveness};
pub use ledger::{FORMAT, JobRecord, Ledger, Run, check_format};
pub use ownership::is_as_written;
pub use policy::Policy;
pub use preflight::Preflight;
pub use spec::{Grant, Prepared};
pub use staleness::{Findings, StalenessCheck, TaskStatus};
pub use temps::Temps;
pub use unused::{is_of_workflow, is_other_workflow, workflows_of};

pub fn folder(name: &str) -> PathBuf {
    Path::new(STATE_FOLDER).join(name)
}

/// One of a run's files, by its ending.
pub fn run_file(number: u32, ending: &str) -> PathBuf {
    folder("runs").join(format!("{number}.{ending}"))
}

/// For a failure to read or write flow's own files.
pub fn trouble(error: std::io::Error) -> Diagnostic {
    let error = match error.downcast::<lease::Lost>() {
        Ok(lost) => return lost.into(),
        Err(error) => error,
    };
    let diagnostic =
        Diagnostic::new(format!("can't use {STATE_FOLDER}, where flow keeps its state: {}", describe(&error)));
    match error.kind() {
        _ if is_for_want_of_room(&error) => {
            diagnostic.help("free some space, then run `flow resume`; nothing that was recorded is lost")
        }
        std::io::ErrorKind::Other => diagnostic
            .help(format!("move {STATE_FOLDER} away, remove the outputs that are unfinished or outdated, and run with --adopt to keep the rest")),
        _ => diagnostic.help("run flow in a folder that you can write to"),
    }
}
