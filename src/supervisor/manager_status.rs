//! A submitted run as other commands see it: where its manager is, and how to stop it.

use flow_executors::{JobId, JobState, Unanswered};

use super::submitted_run::{SubmittedRun, folder};
use crate::lang::Diagnostic;
use crate::state::state_error;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ManagerStatus {
    /// With the scheduler's reason, where it gives one.
    Queued(JobId, Option<String>),
    Running(JobId),
    /// The scheduler did not answer, with this error.
    Unknown(String),
    /// The manager ended before its run did, for this reason.
    Stopped(String),
}

impl ManagerStatus {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Queued(..) => "queued",
            Self::Running(_) => "running",
            Self::Unknown(_) => "unknown",
            Self::Stopped(_) => "stopped",
        }
    }

    pub fn describe(&self) -> String {
        match self {
            Self::Queued(id, None) => format!("its manager is queued as job {id}"),
            Self::Queued(id, Some(why)) => format!("its manager is queued as job {id} ({why})"),
            Self::Running(id) => format!("its manager runs as job {id}"),
            Self::Unknown(error) => format!("the scheduler can't be asked about its manager's job: {error}"),
            Self::Stopped(why) => format!("its manager stopped: {why}"),
        }
    }

    /// Whether a manager is at work, or may yet be.
    pub fn goes_on(&self) -> bool {
        !matches!(self, Self::Stopped(_))
    }

    /// `None` if the run ended in a way that the ledger shows.
    pub(super) fn of(submitted: &SubmittedRun) -> Option<Self> {
        if submitted.end().is_none()
            && let Some(status) = Self::ask(submitted).unwrap_or_else(|Unanswered(error)| Some(Self::Unknown(error)))
        {
            return Some(status);
        }
        // Read again, since it may have ended while the scheduler was asked.
        let vanished =
            format!("its job has left the queue; see {}, and repeat the `flow submit` command", folder().display());
        submitted.end().unwrap_or(Err(vanished)).err().map(Self::Stopped)
    }

    fn ask(submitted: &SubmittedRun) -> Result<Option<Self>, Unanswered> {
        let executor = submitted.open_executor()?;
        let jobs = submitted.latest_jobs(&*executor, |_| true)?;
        let states = executor.status(&jobs)?;
        Ok(jobs.into_iter().zip(states).find_map(|(job, state)| match state {
            JobState::Ended | JobState::Absent => None,
            JobState::Running | JobState::Suspended => Some(Self::Running(job.id)),
            JobState::Queued(why) => Some(Self::Queued(job.id, why)),
            JobState::Held(why) | JobState::Stuck(why) | JobState::Unfamiliar(why) => {
                Some(Self::Queued(job.id, Some(why)))
            }
        }))
    }
}

/// Asks the scheduler. `None` unless a submitted run is going on here, or its manager could not finish it.
pub fn manager_status() -> Option<ManagerStatus> {
    ManagerStatus::of(&SubmittedRun::load()?)
}

/// A manager job that is still queued has no lease yet, but no other run may start before it.
pub fn refuse_if_submitted() -> Result<(), Diagnostic> {
    let Some(status) = manager_status().filter(ManagerStatus::goes_on) else { return Ok(()) };
    Err(Diagnostic::new(format!("a submitted run is going on in this folder: {}", status.describe()))
        .help("`flow status` shows it, and `flow cancel` stops it"))
}

/// Lets no further manager job start, and has a running one cancel its run. Returns whether there was any.
pub fn cancel_submitted() -> Result<bool, Diagnostic> {
    let Some(submitted) = SubmittedRun::load().filter(|submitted| submitted.end().is_none()) else { return Ok(false) };
    let was_going_on = ManagerStatus::of(&submitted).is_some_and(|status| status.goes_on());
    submitted.record_end(&Ok(())).map_err(state_error)?;
    // A job that can't be cancelled now exits as soon as it starts.
    let _ = submitted.cancel_queued();
    Ok(was_going_on)
}
