//! How a command ends: its exit status, or why it stopped before doing its work.

use crate::lang::Diagnostic;
use crate::state::{Conclusion, Run};
use crate::view;

pub const TASK_FAILED: u8 = 1;
pub const REFUSED: u8 = 2;
pub const INTERRUPTED: u8 = 130;

pub type Exit = Result<u8, Stop>;

pub enum Stop {
    Refused(Vec<Diagnostic>),
    /// clap's own message, which is help or a usage error.
    Usage(clap::Error),
}

impl Stop {
    /// Prints it, and returns the exit status.
    pub fn report(self) -> u8 {
        match self {
            Self::Refused(errors) => view::tell_errors(&errors),
            Self::Usage(message) => {
                let _ = message.print();
                if !message.use_stderr() {
                    return 0;
                }
            }
        }
        REFUSED
    }
}

impl<E: Into<Vec<Diagnostic>>> From<E> for Stop {
    fn from(errors: E) -> Self {
        Self::Refused(errors.into())
    }
}

pub fn status_of(run: &Run) -> u8 {
    match run.end.map(|end| end.conclusion) {
        Some(Conclusion::Done) => 0,
        Some(Conclusion::Failed) => TASK_FAILED,
        _ => INTERRUPTED,
    }
}
