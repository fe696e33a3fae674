//! Keeps a task's outputs aside while `flow debug --run` tries it, and puts them back even if that is killed.

use std::fs;
use std::io::Write;
use std::path::PathBuf;

use bstr::{BString, ByteSlice};
use flow_executors::process::{Identity, end_marked};
use minicbor::{Decode, Encode};
use serde::Deserialize;

use super::Lease;
use crate::lang::{Diagnostic, describe};
use crate::record::{
    Ended, Outcome, TaskResult, TaskSpec, as_path, by_serde, decode, encode, move_aside, now_ms, private_file,
};
use crate::state::{Entry, Ledger, folder, trouble};

/// It is written down before anything is moved, and can be undone from any point, any number of times.
#[derive(Encode, Decode, Deserialize)]
pub struct DebugRun {
    #[n(0)]
    task: String,
    #[cbor(n(1), with = "by_serde")]
    owner: Identity,
    /// The value of [`DebugRun::MARK`].
    #[n(2)]
    pub mark: String,
    /// Each output, with the name under which it waits if it was there.
    #[cbor(n(3), with = "by_serde")]
    outputs: Vec<(BString, Option<BString>)>,
    #[n(4)]
    success: Option<TaskResult>,
}

fn note_file() -> PathBuf {
    folder("trial")
}

impl DebugRun {
    /// Marks the task's processes, so that none is left to write once the outputs are back.
    pub const MARK: &str = "FLOW_DEBUG";

    /// Without a hold, a run is going on, and the task must have neither outputs nor a success.
    pub fn begin(spec: &TaskSpec, hold: Option<&mut Lease>) -> Result<Self, Diagnostic> {
        let aside = |path: &BString| is_taken(path).then(|| waiting_place(path));
        let trial = Self {
            task: spec.name.clone(),
            owner: Identity::current(),
            mark: format!("{:016x}", fastrand::u64(..)),
            outputs: spec.outputs.iter().map(|output| (output.path.clone(), aside(&output.path))).collect(),
            success: hold.as_ref().and_then(|hold| hold.ledger.result(spec.key)).filter(TaskResult::succeeded),
        };
        let Some(hold) = hold else { return Ok(trial) };
        trial.save().map_err(trouble)?;
        if let Err(error) = trial.set_aside(hold.ledger) {
            trial.end(Some(hold))?;
            return Err(error);
        }
        Ok(trial)
    }

    fn save(&self) -> std::io::Result<()> {
        let mut file = private_file().create(true).truncate(true).open(note_file())?;
        let mut payload = Vec::new();
        encode(self, &mut payload);
        file.write_all(&payload)?;
        file.sync_all()
    }

    /// One that was cut short while it was written had moved nothing.
    fn load() -> Option<Self> {
        decode(&fs::read(note_file()).ok()?).ok()
    }

    fn set_aside(&self, ledger: &mut Ledger) -> Result<(), Diagnostic> {
        // Meanwhile nothing may take a half-written file for the task's result.
        if let Some(success) = &self.success {
            let ended = Ended { outputs: success.ended.outputs.clone(), ..Ended::new(Outcome::Interrupted, now_ms()) };
            record(ledger, TaskResult { ended, ..success.clone() })?;
        }
        // One that lies in another has gone with it.
        let mut moves = self.outputs.iter().filter(|(path, _)| is_taken(path));
        moves.try_for_each(|(path, aside)| aside.as_ref().map_or(Ok(()), |aside| rename(path, aside)))
    }

    /// Puts all back as it was, and gives the names that what the trial wrote has now.
    pub fn end(&self, hold: Option<&mut Lease>) -> Result<Vec<BString>, Diagnostic> {
        let mut written = Vec::new();
        // An output that is not at its waiting place has not left yet, or is back already.
        for (path, aside) in
            self.outputs.iter().rev().filter(|(_, aside)| aside.as_ref().is_none_or(|aside| is_taken(aside)))
        {
            // An empty folder is only what was made ready for it.
            let _ = fs::remove_dir(as_path(path));
            if is_taken(path) {
                let failure = |error| Diagnostic::new(format!("can't move {path} aside: {}", describe(&error)));
                written.push(move_aside(path, "debug").map_err(failure)?);
            }
            aside.as_ref().map_or(Ok(()), |aside| rename(aside, path))?;
        }
        if let Some(hold) = hold {
            self.success.clone().map_or(Ok(()), |success| record(hold.ledger, success))?;
            fs::remove_file(note_file()).map_err(trouble)?;
        }
        written.reverse();
        Ok(written)
    }

    /// For commands that change nothing, and would otherwise show the task as interrupted without saying why.
    pub fn remark() -> Option<String> {
        Self::load().map(|Self { task, .. }| {
            format!(
                "`flow debug --run` has set the outputs of {task} aside; if it was killed, `flow resume` puts them back"
            )
        })
    }

    /// Ends a trial whose process was killed, and gives lines that say so. One that is going on is left alone.
    pub fn end_abandoned() -> Result<Vec<String>, Diagnostic> {
        if Self::load().is_none() {
            return Ok(Vec::new());
        }
        let (mut ledger, None) = Ledger::load_with_holder(|_| {})? else { return Ok(Vec::new()) };
        let mut hold = Lease::take(&mut ledger)?;
        let Some(trial) = Self::load() else { return Ok(Vec::new()) };
        // In a copy of the project, the owner may still be at work on the original.
        if trial.owner.is_alive() == Some(false) {
            end_marked(Self::MARK, &trial.mark);
        }
        let written = trial.end(Some(&mut hold))?;
        let first =
            format!("`flow debug --run` was killed; the outputs of {} are again as they were before it", trial.task);
        Ok([first].into_iter().chain(written.iter().map(|path| format!("what it wrote is in {path}"))).collect())
    }
}

fn record(ledger: &mut Ledger, result: TaskResult) -> Result<(), Diagnostic> {
    ledger.add(Entry::Result(Box::new(result)));
    ledger.appender().sync().map_err(trouble)
}

/// A link that leads nowhere counts too.
pub fn is_taken(path: &[u8]) -> bool {
    as_path(path).symlink_metadata().is_ok()
}

/// Beside the output, where its owner will find it and removing `.flow` can't lose it.
fn waiting_place(path: &[u8]) -> BString {
    let numbers = [String::new()].into_iter().chain((2_u64..).map(|number| format!(".{number}")));
    let mut names = numbers.map(|number| [path, b".before-debug", number.as_bytes()].concat());
    names.find(|name| !is_taken(name)).unwrap_or_default().into()
}

fn rename(from: &[u8], to: &[u8]) -> Result<(), Diagnostic> {
    fs::rename(as_path(from), as_path(to)).map_err(|error| {
        Diagnostic::new(format!("can't move {} to {}: {}", from.as_bstr(), to.as_bstr(), describe(&error)))
    })
}
