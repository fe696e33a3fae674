//! Where a submitted run's manager is, as seen from outside, and how to stop it.

use flow_executors::{JobId, JobState, Unanswered};

use super::SubmittedRun;
use crate::lang::Diagnostic;
use crate::state::trouble;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Standing {
    /// With the scheduler's reason, where it gives one.
    Queued(JobId, Option<String>),
    Running(JobId),
    /// The scheduler can't be asked, so the manager may be either.
    Unknown(String),
    /// It ended before its run did, for this reason.
    Stopped(String),
}

impl Standing {
    pub fn state(&self) -> &'static str {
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
            Self::Unknown(words) => format!("its manager is a job, of which the scheduler says nothing: {words}"),
            Self::Stopped(why) => format!("its manager stopped: {why}"),
        }
    }

    /// Whether a manager is at work, or may yet be.
    pub fn goes_on(&self) -> bool {
        !matches!(self, Self::Stopped(_))
    }
}

/// `None` unless the folder has a submitted run that is going on, or that its manager could not finish.
/// It asks the scheduler.
pub fn standing() -> Option<Standing> {
    SubmittedRun::load()?.standing()
}

/// A manager that is only queued has no hold yet, but the folder is its own all the same.
pub fn refuse_if_submitted() -> Result<(), Diagnostic> {
    let Some(standing) = standing().filter(Standing::goes_on) else { return Ok(()) };
    Err(Diagnostic::new(format!("a submitted run is going on in this folder: {}", standing.describe()))
        .help("`flow status` shows it, and `flow cancel` stops it"))
}

/// Lets no further manager start, and tells a running one to cancel its run. Gives whether there was any.
pub fn dismiss() -> Result<bool, Diagnostic> {
    let Some(commission) = SubmittedRun::load().filter(|commission| commission.ending().is_none()) else {
        return Ok(false);
    };
    let was_going_on = commission.standing().is_some_and(|standing| standing.goes_on());
    commission.end("").map_err(trouble)?;
    // A job that can't be cancelled now leaves as soon as it starts.
    let _ = commission.cancel_queued();
    Ok(was_going_on)
}

impl SubmittedRun {
    pub(super) fn standing(&self) -> Option<Standing> {
        let mut ending = self.ending();
        if ending.is_none() {
            match self.ask_scheduler() {
                Ok(Some(standing)) => return Some(standing),
                Err(Unanswered(words)) => return Some(Standing::Unknown(words)),
                // It may have ended while we asked.
                Ok(None) => ending = self.ending(),
            }
        }
        let outputs = super::submitted_run::folder();
        let vanished =
            || format!("its job has left the queue; see {}, and repeat the `flow submit` command", outputs.display());
        Some(ending.unwrap_or_else(vanished)).filter(|problem| !problem.is_empty()).map(Standing::Stopped)
    }

    fn ask_scheduler(&self) -> Result<Option<Standing>, Unanswered> {
        let executor = self.open_executor()?;
        let mut jobs = Vec::new();
        for shift in self.latest_shifts() {
            jobs.extend(self.job(&*executor, shift)?);
        }
        let states = executor.status(&jobs)?;
        Ok(jobs.into_iter().zip(states).find_map(|(job, state)| match state {
            JobState::Ended | JobState::Absent => None,
            JobState::Running | JobState::Suspended => Some(Standing::Running(job.id)),
            JobState::Queued(why) => Some(Standing::Queued(job.id, why)),
            JobState::Held(why) | JobState::Stuck(why) | JobState::Unfamiliar(why) => {
                Some(Standing::Queued(job.id, Some(why)))
            }
        }))
    }
}
