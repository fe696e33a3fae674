//! Keeps a task's outputs aside while `flow debug --run` tries it, and puts them back even if that is killed.

use std::fs;
use std::io::Write;
use std::path::PathBuf;

use bstr::{BString, ByteSlice};
use flow_executors::process::{Identity, end_marked};
use minicbor::{Decode, Encode};
use serde::Deserialize;

use super::lease::Lease;
use crate::lang::{Diagnostic, describe};
use crate::record::{
    Ended, Outcome, TaskResult, TaskSpec, as_path, by_serde, decode, encode, move_aside, now_ms, private_file,
};
use crate::state::{Entry, Ledger, folder, state_error};

/// What a debug run has set aside. It is saved before anything is moved, and can be undone from any point, any number
/// of times.
#[derive(Encode, Decode, Deserialize)]
pub struct DebugRun {
    #[n(0)]
    task: String,
    #[cbor(n(1), with = "by_serde")]
    owner: Identity,
    /// The value of [`DebugRun::MARK`].
    #[n(2)]
    pub mark: String,
    /// Each output, with the name that it is moved to if it exists.
    #[cbor(n(3), with = "by_serde")]
    outputs: Vec<(BString, Option<BString>)>,
    #[n(4)]
    success: Option<TaskResult>,
}

fn saved_file() -> PathBuf {
    folder("trial")
}

impl DebugRun {
    /// Marks the task's processes, so that none is left to write once the outputs are back.
    pub const MARK: &str = "FLOW_DEBUG";

    /// There is no `lease` while a run is going on. The task must then have neither outputs nor a success on record.
    pub fn begin(spec: &TaskSpec, lease: Option<&mut Lease>) -> Result<Self, Diagnostic> {
        let aside = |path: &BString| is_taken(path).then(|| backup_path(path));
        let debug_run = Self {
            task: spec.name.clone(),
            owner: Identity::current(),
            mark: format!("{:016x}", fastrand::u64(..)),
            outputs: spec.outputs.iter().map(|output| (output.path.clone(), aside(&output.path))).collect(),
            success: lease.as_ref().and_then(|lease| lease.ledger.result(spec.key)).filter(TaskResult::succeeded),
        };
        let Some(lease) = lease else { return Ok(debug_run) };
        debug_run.save().map_err(state_error)?;
        if let Err(error) = debug_run.set_aside(lease.ledger) {
            debug_run.end(Some(lease))?;
            return Err(error);
        }
        Ok(debug_run)
    }

    fn save(&self) -> std::io::Result<()> {
        let mut file = private_file().create(true).truncate(true).open(saved_file())?;
        let mut payload = Vec::new();
        encode(self, &mut payload);
        file.write_all(&payload)?;
        file.sync_all()
    }

    /// A file that was only half written counts as none, since nothing had been moved yet.
    fn load() -> Option<Self> {
        decode(&fs::read(saved_file()).ok()?).ok()
    }

    fn set_aside(&self, ledger: &mut Ledger) -> Result<(), Diagnostic> {
        // The task counts as interrupted for now, so that no run takes a half-written file for its result.
        if let Some(success) = &self.success {
            let ended = Ended { outputs: success.ended.outputs.clone(), ..Ended::new(Outcome::Interrupted, now_ms()) };
            record(ledger, TaskResult { ended, ..success.clone() })?;
        }
        // An output inside another one has been moved with it.
        let mut moves = self.outputs.iter().filter(|(path, _)| is_taken(path));
        moves.try_for_each(|(path, aside)| aside.as_ref().map_or(Ok(()), |aside| rename(path, aside)))
    }

    /// Puts the outputs and the record back. Returns where the files that the debug run wrote are now.
    pub fn end(&self, lease: Option<&mut Lease>) -> Result<Vec<BString>, Diagnostic> {
        let mut written = Vec::new();
        // An output without its backup has not been moved yet, or is back already.
        for (path, aside) in
            self.outputs.iter().rev().filter(|(_, aside)| aside.as_ref().is_none_or(|aside| is_taken(aside)))
        {
            // An empty folder was made for the task, not by it.
            let _ = fs::remove_dir(as_path(path));
            if is_taken(path) {
                let failure = |error| Diagnostic::new(format!("can't move {path} aside: {}", describe(&error)));
                written.push(move_aside(path, "debug").map_err(failure)?);
            }
            aside.as_ref().map_or(Ok(()), |aside| rename(aside, path))?;
        }
        if let Some(lease) = lease {
            self.success.clone().map_or(Ok(()), |success| record(lease.ledger, success))?;
            fs::remove_file(saved_file()).map_err(state_error)?;
        }
        written.reverse();
        Ok(written)
    }

    /// For commands that change nothing, and would otherwise show the task as interrupted without saying why.
    pub fn mention(tell: fn(&str)) {
        if let Some(Self { task, .. }) = Self::load() {
            tell(&format!(
                "note: `flow debug --run` has set the outputs of {task} aside; if it was killed, `flow resume` puts them back"
            ));
        }
    }

    /// Undoes a debug run whose process was killed, and says so. One that is going on is left alone.
    pub fn undo_if_killed(tell: fn(&str)) -> Result<(), Diagnostic> {
        if Self::load().is_none() {
            return Ok(());
        }
        let (mut ledger, None) = Ledger::load_with_holder(|_| {})? else { return Ok(()) };
        let mut lease = Lease::take(&mut ledger)?;
        let Some(killed) = Self::load() else { return Ok(()) };
        // In a copy of the project, the owner may still be at work on the original.
        if killed.owner.is_alive() == Some(false) {
            end_marked(Self::MARK, &killed.mark);
        }
        let written = killed.end(Some(&mut lease))?;
        tell(&format!("note: `flow debug --run` was killed; the outputs of {} have been put back", killed.task));
        written.iter().for_each(|path| tell(&format!("note: what it wrote is in {path}")));
        Ok(())
    }
}

fn record(ledger: &mut Ledger, result: TaskResult) -> Result<(), Diagnostic> {
    ledger.add(Entry::Result(Box::new(result)));
    ledger.appender().sync().map_err(state_error)
}

/// Whether anything has this path, even a broken symlink.
pub fn is_taken(path: &[u8]) -> bool {
    as_path(path).symlink_metadata().is_ok()
}

/// A free name beside the output, where its owner will find it and removing `.flow` can't lose it.
fn backup_path(path: &[u8]) -> BString {
    let numbers = [String::new()].into_iter().chain((2_u64..).map(|number| format!(".{number}")));
    let mut names = numbers.map(|number| [path, b".before-debug", number.as_bytes()].concat());
    names.find(|name| !is_taken(name)).unwrap_or_default().into()
}

fn rename(from: &[u8], to: &[u8]) -> Result<(), Diagnostic> {
    fs::rename(as_path(from), as_path(to)).map_err(|error| {
        Diagnostic::new(format!("can't move {} to {}: {}", from.as_bstr(), to.as_bstr(), describe(&error)))
    })
}
