//! A file that a task would destroy, and the ways out that are safe for it.

use std::fmt;

use bstr::BString;

use super::ownership::Owner;
use super::staleness::halt;
use super::{StalenessCheck, adoption};
use crate::lang::eval::Answer;
use crate::lang::{Bytes, Diagnostic, Id};
use crate::plan::Plan;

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
    /// Flow wrote it, and the user has since made it their own.
    Disowned,
    /// Tasks read it as their data.
    Source,
}

impl fmt::Display for Conflict {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let whose = match self.kind {
            ConflictKind::Edited { .. } => "was edited since flow wrote it",
            ConflictKind::Foreign { .. } => "flow did not write",
            ConflictKind::Disowned => "you kept as your own file",
            ConflictKind::Source => "flow did not write, and which seems to be an input",
        };
        write!(f, "would replace {}, which {whose}", self.path)
    }
}

/// The first file at the task's output paths whose owner passes `test`.
pub(super) fn file_where(
    staleness: &mut StalenessCheck,
    plan: &Plan,
    task: Id,
    test: impl Fn(Owner) -> bool,
) -> Answer<Option<(BString, Owner)>> {
    let mut own = None;
    for output in plan.outputs(task).iter() {
        let Some(found) = staleness.disk.look(&output.path) else { continue };
        let own = own.get_or_insert_with(|| staleness.ledger.result(plan.key(task))).as_ref();
        let file = staleness.ownership.find(&mut staleness.ledger, plan.symlinks(), (output, found), own, &test);
        if let Some(file) = file.map_err(halt)? {
            return Ok(Some(file));
        }
    }
    Ok(None)
}

impl Conflict {
    /// A file that running the task would destroy, and that is not flow's own.
    pub fn find(staleness: &mut StalenessCheck, plan: &Plan, task: Id) -> Answer<Option<Self>> {
        let Some((path, owner)) = file_where(staleness, plan, task, |it| it != Owner::Flow)? else { return Ok(None) };
        let record = staleness.ledger.result(plan.key(task));
        let is_read = |spelling: Bytes| staleness.ledger.versions.seen(&spelling).is_some() || plan.is_given(&spelling);
        let (path, kind) = if owner == Owner::Edited {
            let is_for_an_output = staleness.reasons.get(&task).is_some_and(|reason| !reason.is_change());
            let is_kept_already = staleness.policy.kept_steps.contains(&plan.step_of(task));
            let can_be_kept = record.is_some_and(|it| it.succeeded()) && !is_for_an_output && !is_kept_already;
            (path, ConflictKind::Edited { can_be_kept })
        } else if record.is_some_and(|it| it.is_source) {
            (path, ConflictKind::Disowned)
        } else if plan.symlinks().spellings_of_place(&path).any(is_read) {
            (path, ConflictKind::Source)
        } else if let Some(named) = plan.named_among_outputs(task).iter().find(|it| staleness.disk.look(it).is_some()) {
            ((**named).into(), ConflictKind::Source)
        } else {
            let can_be_adopted = !staleness.policy.adopt && adoption::would_work(staleness, plan, task);
            (path, ConflictKind::Foreign { can_be_adopted })
        };
        Ok(Some(Self { task: plan.values.name(task), path, kind }))
    }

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
