//! Looks after a folder that nobody watches: its manager as a job or in the background, word of a run's end, and what
//! a killed trial left.
//!
//! A submitted run is a [`Commission`] on disk and a chain of small jobs. Each job is one [`Shift`]: it queues the
//! next to start after itself, manages the run for a while, and leaves. Ending the commission ends the chain.

mod commission;
mod detach;
mod hold;
mod notify;
mod shift;
mod standing;
mod submit;
mod trial;

pub use commission::Commission;
pub use detach::{Detached, Side, detach};
pub use hold::Hold;
pub use notify::Notifier;
pub use shift::Shift;
pub use standing::{Standing, dismiss, refuse_if_submitted, standing};
pub use submit::{ManagerRequest, submit};
pub use trial::{Trial, is_taken};

/// The manager's job and its successor, which count against `max_running_jobs`.
const OWN_JOBS: u32 = 2;
