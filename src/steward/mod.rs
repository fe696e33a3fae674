//! Looks after a run that nobody watches: its manager as a job or in the background, and word of its end.
//!
//! A submitted run is a [`Commission`] on disk and a chain of small jobs. Each job is one [`Shift`]: it queues the
//! next to start after itself, manages the run for a while, and leaves. Ending the commission ends the chain.

mod commission;
mod detach;
mod notify;
mod shift;
mod standing;
mod submit;

pub use commission::Commission;
pub use detach::{Detached, Side, detach};
pub use notify::Notifier;
pub use shift::Shift;
pub use standing::{Standing, dismiss, standing};
pub use submit::{ManagerRequest, submit};

/// The manager's job and its successor, which count against `max_running_jobs`.
const OWN_JOBS: u32 = 2;
