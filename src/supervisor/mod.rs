//! Looks after a folder that nobody watches: its manager as a job or in the background, word of a run's end, and what
//! a killed trial left.
//!
//! A submitted run is a [`SubmittedRun`] on disk and a chain of small jobs. Each job is one [`ManagerJob`]: it queues the
//! next to start after itself, manages the run for a while, and leaves. Ending the commission ends the chain.

mod debug_run;
mod detach;
mod lease;
mod manager_job;
mod notify;
mod standing;
mod submit;
mod submitted_run;

pub use debug_run::{DebugRun, is_taken};
pub use detach::{Detached, Side, detach};
pub use lease::Lease;
pub use manager_job::ManagerJob;
pub use notify::Notifier;
pub use standing::{Standing, dismiss, refuse_if_submitted, standing};
pub use submit::{ManagerRequest, submit};
pub use submitted_run::SubmittedRun;

/// The manager's job and its successor, which count against `max_running_jobs`.
const OWN_JOBS: u32 = 2;
