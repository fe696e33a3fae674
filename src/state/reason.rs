//! Why a task must run, and how that is worded.

use std::fmt;

use bstr::BString;

use crate::record::Outcome;

#[derive(Clone, Debug, PartialEq)]
pub enum Reason {
    New,
    Forced,
    Unfinished(Outcome),
    MissingOutput(BString),
    /// With the first line that differs, as it was and as it is.
    Script(Option<(String, String)>),
    /// The placeholder as it is written, and its value now.
    Value(String, String),
    Software,
    Setup,
    Input(String),
    /// A whole clause, about something that it was seen to use.
    Seen(String),
    ChangedWhileRunning(BString),
    TempNeeded,
    /// It may turn out to be up to date, once a job has read this large file.
    Touched(BString),
}

impl Reason {
    /// Whether it is of the kind that `--keep` overrules.
    pub fn is_change(&self) -> bool {
        use Reason::*;
        matches!(self, Script(_) | Value(..) | Software | Setup | Input(_) | Seen(_) | ChangedWhileRunning(_))
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::New => f.write_str("it has not run yet"),
            Self::Forced => f.write_str("it is forced"),
            Self::Unfinished(outcome) => write!(f, "its last attempt did not succeed: {outcome}"),
            Self::MissingOutput(path) => write!(f, "its output {path} is missing"),
            Self::Script(None) => f.write_str("its script changed"),
            Self::Script(Some((was, is))) => write!(f, "its script changed: `{was}` is now `{is}`"),
            Self::Value(placeholder, value) => write!(f, "{placeholder} changed, and is now {value}"),
            Self::Software => f.write_str("its software changed"),
            Self::Setup => f.write_str("`setup` in the config changed"),
            Self::Input(what) => write!(f, "{what} changed"),
            Self::Seen(change) => f.write_str(change),
            Self::ChangedWhileRunning(path) => write!(f, "{path} changed while it ran"),
            Self::Touched(path) => write!(f, "{path} was touched; a job reads it first, to see whether it has changed"),
            Self::TempNeeded => f.write_str("a task that must run needs a temporary or side file that it makes"),
        }
    }
}
