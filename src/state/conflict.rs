//! A file that a task would destroy, and the ways out that are safe for it.

use std::fmt;

use bstr::BString;

use crate::lang::Diagnostic;

#[derive(Clone, Debug)]
pub struct Conflict {
    pub task: String,
    pub path: BString,
    pub kind: ConflictKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConflictKind {
    /// Flow wrote it once. If the task succeeded then, `--keep` would let it stand.
    Edited {
        can_be_kept: bool,
    },
    Foreign {
        can_be_adopted: bool,
    },
    /// Tasks read it as their data.
    Source,
}

impl fmt::Display for Conflict {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let whose = match self.kind {
            ConflictKind::Edited { .. } => "was edited since flow wrote it",
            ConflictKind::Foreign { .. } => "flow did not write",
            ConflictKind::Source => "flow did not write, and which has served as an input",
        };
        write!(f, "would replace {}, which {whose}", self.path)
    }
}

impl Conflict {
    /// One error for all of them. `keep` is the option `--keep`, as this workflow must spell it.
    pub fn refusal(conflicts: &[Conflict], keep: &str) -> Diagnostic {
        const MOST_LISTED: usize = 10;
        let line = |conflict: &Conflict| format!("{} {conflict}", conflict.task);
        let error = match conflicts {
            [only] => Diagnostic::new(line(only)),
            _ => {
                let error =
                    Diagnostic::new(format!("{} tasks would replace files that are not flow's own", conflicts.len()));
                let (sources, others): (Vec<_>, Vec<_>) =
                    conflicts.iter().partition(|it| it.kind == ConflictKind::Source);
                sources.into_iter().chain(others).take(MOST_LISTED).map(line).fold(error, Diagnostic::note)
            }
        };
        error.help(Self::ways_out(conflicts, keep))
    }

    pub fn ways_out(conflicts: &[Conflict], keep: &str) -> String {
        let first = |kind: ConflictKind| conflicts.iter().find(|conflict| conflict.kind == kind);
        if first(ConflictKind::Source).is_some() {
            return "give the output a path of its own, or move that file away".to_owned();
        }
        let mut ways = vec!["move it away".to_owned(), "replace it with --overwrite".to_owned()];
        if let Some(edited) = first(ConflictKind::Edited { can_be_kept: true }) {
            let step = edited.task.split('[').next().unwrap_or_default();
            ways.push(format!("let the step's earlier results stand with {keep} {step}"));
        }
        if first(ConflictKind::Foreign { can_be_adopted: true }).is_some() {
            ways.push("accept it as the task's result with --adopt".to_owned());
        }
        let last = ways.pop().unwrap_or_default();
        format!("{}, or {last}", ways.join(", "))
    }
}
