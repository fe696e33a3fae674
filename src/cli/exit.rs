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
    /// clap's own message, which is help or a usage error, with the mistakes that were found before it.
    Usage(clap::Error, Vec<Diagnostic>),
}

impl Stop {
    /// Prints it, and returns the exit status.
    pub fn report(self) -> u8 {
        match self {
            Self::Refused(errors) => view::tell_errors(&errors),
            Self::Usage(help, _) if !help.use_stderr() => {
                let _ = help.print();
                return 0;
            }
            Self::Usage(error, earlier) => {
                view::tell_errors(&earlier);
                let _ = error.print();
            }
        }
        REFUSED
    }
}

impl From<Vec<Diagnostic>> for Stop {
    fn from(errors: Vec<Diagnostic>) -> Self {
        Self::Refused(errors)
    }
}

impl From<Diagnostic> for Stop {
    fn from(error: Diagnostic) -> Self {
        Self::Refused(vec![error])
    }
}

impl From<clap::Error> for Stop {
    fn from(error: clap::Error) -> Self {
        Self::Usage(error, Vec::new())
    }
}

pub fn status_of(run: &Run) -> u8 {
    match run.end.map(|end| end.conclusion) {
        Some(Conclusion::Done) => 0,
        Some(Conclusion::Failed) => TASK_FAILED,
        _ => INTERRUPTED,
    }
}
