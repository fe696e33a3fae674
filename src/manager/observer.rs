//! What a run tells whoever watches it.

use crate::config::Needs;
use crate::lang::Diagnostic;
use crate::plan::Plan;
use crate::record::TaskResult;
use crate::state::{JobCounts, Run, StepProgress};

pub enum Event<'a> {
    Began(&'a Plan),
    Note(&'a str),
    Warning(&'a str),
    /// An error in the workflow that could not be found before the run, or one that stops it.
    Error(&'a Diagnostic),
    Succeeded(&'a TaskResult),
    /// The attempt failed, and another will follow with these needs.
    Retrying(&'a TaskResult, &'a Needs),
    Failed(&'a TaskResult),
    /// A task's name and some of what it printed.
    Output(&'a str, &'a [u8]),
    Progress(&'a [StepProgress], &'a JobCounts),
    Ended(&'a Run),
    /// The run stops because the manager can't keep its state.
    Abandoned,
}

pub trait Observer {
    fn observe(&mut self, event: Event);

    /// Whether to send [`Event::Output`], for which the manager has to read the jobs' logs.
    fn wants_output(&self) -> bool {
        false
    }

    /// Whether the process exits after this run, so that its memory need not be freed.
    fn is_last_run(&self) -> bool {
        false
    }
}

impl<F: FnMut(Event)> Observer for F {
    fn observe(&mut self, event: Event) {
        self(event);
    }
}
