//! One manager a folder. The newest run's file is the hold: only one process can create it, and it lapses
//! when its manager is provably dead or its counter stops. No file lock is needed.

use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use bstr::BString;
use flow_executors::process::Identity;

use super::{Ledger, Run, RunStart, run_file};
use crate::lang::Diagnostic;
use crate::record::{STATE_FOLDER, as_path, now_ms, private_file};

const BEAT: Duration = Duration::from_secs(1);
const LAPSE: Duration = Duration::from_secs(20);
/// A run's first record follows its file at once.
const FIRST_RECORD_DELAY: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Liveness {
    Over,
    Alive,
    /// Its manager is on another machine.
    Unproved,
}

impl RunStart {
    pub fn here(number: u32, arguments: Vec<BString>, particulars: Vec<(String, String)>) -> Self {
        Self {
            number,
            at_ms: now_ms(),
            manager: Identity::current(),
            root: std::env::current_dir().unwrap_or_default().as_os_str().as_bytes().into(),
            inode: fs::metadata(".").map_or(0, |root| root.ino()),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            arguments,
            particulars,
        }
    }

    /// Whether it ran in this folder, perhaps before it was moved, and not in one that this is a copy of.
    pub fn is_of_this_project(&self) -> bool {
        let Ok(here) = fs::metadata(".") else { return false };
        match fs::metadata(as_path(&self.root)).ok().filter(|_| as_path(&self.root).join(STATE_FOLDER).exists()) {
            Some(there) if (there.dev(), there.ino()) == (here.dev(), here.ino()) => true,
            Some(there) if there.ino() == self.inode => false,
            // Another project may have taken its old place.
            _ => self.inode == here.ino(),
        }
    }
}

impl Run {
    /// Does not wait.
    pub fn liveness(&self) -> Liveness {
        if self.end.is_some() || !self.start.is_of_this_project() || run_file(self.start.number + 1, "run").exists() {
            return Liveness::Over;
        }
        match self.start.manager.is_alive() {
            Some(true) => Liveness::Alive,
            Some(false) => Liveness::Over,
            None => Liveness::Unproved,
        }
    }

    pub fn held_by(&self) -> Diagnostic {
        let Identity { host, pid, .. } = &self.start.manager;
        Diagnostic::new(format!("run {} is going on in this folder, as process {pid} on {host}", self.start.number))
            .help("`flow status` shows it, and `flow cancel` stops it")
    }
}

/// Whether the run shows a sign of life within `patience`, by this machine's clock.
fn stirs(number: u32, patience: Duration) -> bool {
    let length = || fs::File::open(run_file(number, "run")).and_then(|file| file.metadata()).map(|it| it.len()).ok();
    let signs = || (fs::read(run_file(number, "beat")).ok(), length());
    let (first, since) = (signs(), Instant::now());
    while since.elapsed() < patience {
        thread::sleep(Duration::from_millis(100));
        if signs() != first {
            return true;
        }
    }
    false
}

impl Ledger {
    /// Loads the ledger, and tells whether a manager holds it. That can take a while, in which case `on_wait` is called.
    pub fn load_with_holder(on_wait: impl FnOnce(&Run)) -> Result<(Ledger, Option<Run>), Diagnostic> {
        let mut ledger = Ledger::load()?;
        let newest = |ledger: &Ledger| ledger.runs.last().filter(|run| run.start.number == ledger.last_number).cloned();
        if ledger.last_number > 0 && newest(&ledger).is_none() && stirs(ledger.last_number, FIRST_RECORD_DELAY) {
            ledger = Ledger::load()?;
        }
        let Some(run) = newest(&ledger) else { return Ok((ledger, None)) };
        match run.liveness() {
            Liveness::Alive => Ok((ledger, Some(run))),
            Liveness::Over if run.end.is_some() => Ok((ledger, None)),
            // It may have written more between our reading and its end.
            Liveness::Over => Ledger::load().map(|again| (again.overtaken_since(&run), again)).map(|(by, it)| (it, by)),
            Liveness::Unproved => {
                let is_alive = stirs(run.start.number, 3 * BEAT) || {
                    on_wait(&run);
                    stirs(run.start.number, LAPSE)
                };
                let again = Ledger::load()?;
                let holder = newest(&again).filter(|now| is_alive && now.end.is_none()).or(again.overtaken_since(&run));
                Ok((again, holder))
            }
        }
    }

    fn overtaken_since(&self, run: &Run) -> Option<Run> {
        self.runs.last().filter(|newest| newest.start.number > run.start.number && newest.end.is_none()).cloned()
    }

    /// Fails if this run's file is gone, or another manager has taken over while this one stood still.
    pub fn check_hold(&self) -> Result<(), Diagnostic> {
        if run_file(self.own_number() + 1, "run").exists() {
            return Err(Diagnostic::new(
                "another manager has taken this run over, since this one was silent for too long",
            )
            .help("`flow status` shows it"));
        }
        match fs::metadata(run_file(self.own_number(), "run")) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                Err(Diagnostic::new(format!("{STATE_FOLDER} was removed during the run"))
                    .help("run again with --adopt to accept the outputs that are there"))
            }
            _ => Ok(()),
        }
    }
}

/// Counts on in a file until it is dropped. It has a thread of its own, so that a busy manager doesn't seem dead.
pub struct Heartbeat {
    _stop: mpsc::Sender<()>,
    number: u32,
}

impl Heartbeat {
    pub fn start(number: u32) -> io::Result<Self> {
        let (stop, stopped) = mpsc::channel();
        let beat = move || {
            let mut count = 0u64;
            while stopped.recv_timeout(BEAT) == Err(RecvTimeoutError::Timeout) {
                count += 1;
                // Closing the file is what shows it to other machines.
                let file = private_file().create(true).open(run_file(number, "beat"));
                let _ = file.and_then(|file| file.write_all_at(&count.to_le_bytes(), 0));
            }
        };
        thread::Builder::new().stack_size(128 << 10).spawn(beat).map(|_| Self { _stop: stop, number })
    }
}

impl Drop for Heartbeat {
    fn drop(&mut self) {
        let _ = fs::remove_file(run_file(self.number, "beat"));
    }
}
