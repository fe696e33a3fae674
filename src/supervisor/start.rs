//! What comes before any run, whether the command line, the library or a manager job starts it.

use super::debug_run::DebugRun;
use super::manager_status::refuse_if_submitted;
use super::submitted_run::SubmittedRun;
use crate::lang::Diagnostic;
use crate::launch::{Launch, LoadedRequest, RunRequest};
use crate::state::{Ledger, Run};

/// Shows the user a line. The library shows none.
pub type Tell = fn(&str);

/// A run that nothing forbids. `load_ledger` decides what happens if another manager is at work.
pub fn prepare(
    loaded: &LoadedRequest,
    load_ledger: fn(Tell) -> Result<Ledger, Diagnostic>,
    tell: Tell,
) -> Result<Launch, Vec<Diagnostic>> {
    // Planning may read the outputs that this puts back.
    DebugRun::undo_if_killed(tell)?;
    let launch = loaded.launch(|| load_ledger(tell))?;
    let obstacles = launch.obstacles();
    if obstacles.is_empty() { Ok(launch) } else { Err(obstacles) }
}

/// The ledger, and the run that has the lease, if one does.
pub fn ledger_and_holder(tell: Tell) -> Result<(Ledger, Option<Run>), Diagnostic> {
    Ledger::load_with_holder(|Run { start, .. }| {
        tell(&format!("run {} was managed from {}; waiting to see if it still is", start.number, start.manager.host));
    })
}

/// The ledger, unless a manager has the lease or a manager job is queued.
pub fn free_ledger(tell: Tell) -> Result<Ledger, Diagnostic> {
    refuse_if_submitted()?;
    let (ledger, holder) = ledger_and_holder(tell)?;
    holder.map_or(Ok(ledger), |run| Err(run.lease_error()))
}

/// What `flow resume` repeats. `None` if there has been no run.
pub fn last_request() -> Result<Option<RunRequest>, Diagnostic> {
    // A submitted run may have been stopped before any manager recorded it in the ledger.
    if let Some(submitted) = SubmittedRun::load() {
        return Ok(Some(submitted.request.repeated()));
    }
    Ok(Ledger::last_start()?.map(|start| RunRequest::from_record(start.request.as_deref(), &start.arguments)))
}
