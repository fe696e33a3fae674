//! The files that a script only names, which a task's result records as it found them.

use std::sync::LazyLock;

use bstr::{BString, ByteSlice};
use regex::bytes::Regex;

use super::Ledger;
use super::fingerprint::Walk;
use super::versions::{note, stamp_of};
use crate::lang::eval::Answer;
use crate::lang::{Diagnostic, Id};
use crate::plan::Plan;
use crate::record::{Digest, Seen, Status, TaskResult};

/// How bash, Python, R and their like ask whether a file is there, or go on without it.
static TEST: LazyLock<Option<Regex>> = LazyLock::new(|| {
    Regex::new(r"(?-u)(\[|\btest|&&|\|\||-[ao]|\bif|\bunless)\s+(!\s+)?-[efrs]\s|exists|is_?file|FileNotFound").ok()
});
static FALLBACK: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(r"(?-u)\|\||\btry").ok());
static GIVING_UP: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r"(?-u)\b(exit|die|stop|stopifnot|raise|assert|quit)\b").ok());

/// What it means that a named file is gone.
#[derive(Clone, Copy, PartialEq)]
enum Absence {
    /// The script can't do without it, so it has been archived.
    Archived,
    /// The script asks whether it is there, and so would now do something else.
    Tested,
    Unclear,
}

/// How the files stand that `record` names.
#[derive(Default)]
pub struct Named {
    /// Those that are there, as they are now.
    pub present: Vec<Seen>,
    pub changed: Option<BString>,
    pub archived: Vec<BString>,
    unclear: Option<BString>,
}

impl Named {
    pub fn of(plan: &Plan, ledger: &mut Ledger, task: Id, record: &TaskResult) -> Answer<Self> {
        let (mut named, mut script) = (Self::default(), None);
        for Seen { path, stamp } in &record.ended.undeclared {
            let writer = plan.all_outputs().covering(path).cloned();
            if writer.is_some() {
                plan.sources.forget(path);
            }
            let has_changed = match plan.sources.get(&path.as_slice().into()) {
                Some(found) => {
                    let now = stamp_of(ledger, path, &found, Some(stamp)).ok();
                    named.present.extend(now.map(|stamp| Seen { path: path.clone(), stamp }));
                    now.is_none_or(|now| now.content != stamp.content)
                }
                None if writer.is_some() && Status::of(path).is_err() => !writer.is_some_and(|output| output.is_temp()),
                None => {
                    if script.is_none() {
                        script = Some(plan.render(task, &plan.settled(task)?.needs, 1, b"")?);
                    }
                    let is_still_named =
                        |it: &&crate::plan::Rendered| it.words.split_str("\0").any(|word| word == path);
                    let absence = script.as_ref().filter(is_still_named).map(|it| absence_of(&it.script.text, path));
                    named.archived.extend((absence == Some(Absence::Archived)).then(|| path.clone()));
                    named.unclear = named.unclear.or((absence == Some(Absence::Unclear)).then(|| path.clone()));
                    absence == Some(Absence::Tested)
                }
            };
            if has_changed && named.changed.is_none() {
                named.changed = Some(path.clone());
            }
        }
        Ok(named)
    }

    /// Running the task could destroy a result that can't be made again, and not running it could keep a wrong one.
    pub fn doubt(&self, step: &str, keep: &str) -> Option<Diagnostic> {
        let path = self.unclear.as_ref()?;
        let error =
            Diagnostic::new(format!("{path} is gone, and flow can't tell whether the script can do without it"));
        Some(error.help(format!(
            "bring it back, let the step's results stand with {keep} {step}, or run without it with --force {step}"
        )))
    }
}

/// Sums up the files that a service names and that differ from how it first found them, for its users' fingerprints.
/// Those were made before it was known which files it names, so files that never changed must add nothing.
pub fn edits_under_service(plan: &Plan, ledger: &mut Ledger, record: &TaskResult, walk: &Walk) -> Digest {
    let mut edits = Digest::default();
    let is_counted = |seen: &&Seen| walk.own[1].files.iter().any(|file| *file.path == **seen.path);
    for Seen { path, stamp } in record.ended.undeclared.iter().filter(|seen| !is_counted(seen)) {
        let name = [record.key.to_string().as_bytes(), b"\0", path].concat();
        let first = ledger.versions.seen(&name).unwrap_or(*stamp);
        note(ledger, &name, first);
        let found = plan.sources.get(&path.as_slice().into());
        let now = found.and_then(|found| stamp_of(ledger, path, &found, Some(&first)).ok()).unwrap_or(*stamp);
        if now.content != first.content {
            edits = edits.plus(Digest::of_pair(path, now.content));
        }
    }
    edits
}

fn absence_of(script: &[u8], path: &[u8]) -> Absence {
    let has = |pattern: &Option<Regex>, text: &[u8]| pattern.as_ref().is_some_and(|pattern| pattern.is_match(text));
    let name = path.rsplit_str("/").next().unwrap_or(path);
    let own_lines = || script.lines().filter(|line| line.contains_str(name));
    if own_lines().any(|line| has(&TEST, line)) && !has(&GIVING_UP, script) {
        Absence::Tested
    } else if has(&TEST, script) || own_lines().any(|line| has(&FALLBACK, line) && !has(&GIVING_UP, line)) {
        Absence::Unclear
    } else {
        Absence::Archived
    }
}
