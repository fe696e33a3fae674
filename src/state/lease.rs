//! One manager a folder. The newest run's file is the hold: only one process can create it, and it lapses
//! when its manager is provably dead or its counter stops. No file lock is needed.
//!
//! A manager that seemed dead may only have stood still. So it beats and then looks for a successor before it acts
//! again, while a successor creates its file and then looks for a beat. At least one of them sees the other.

use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{cmp, fs, io, thread};

use bstr::BString;
use flow_executors::process::Identity;

use super::ledger::current_files;
use super::{Ledger, Run, RunStart, run_file};
use crate::lang::Diagnostic;
use crate::record::{STATE_FOLDER, as_path, now_ms, private_file};
use crate::sys::{self, Instant, sleep};

const BEAT: Duration = Duration::from_secs(1);
const LAPSE: Duration = Duration::from_secs(20);
/// A run's first record follows its file at once.
const FIRST_RECORD_DELAY: Duration = Duration::from_secs(2);

/// For this long after it was confirmed, the hold is taken on trust.
const LEASE: Duration = Duration::from_millis(500);

/// Why a manager must stop at once.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub(super) enum Lost {
    #[error("another manager has taken this run over, since this one was silent for too long")]
    TakenOver,
    #[error("{STATE_FOLDER} was removed during the run")]
    Removed,
}

impl From<Lost> for Diagnostic {
    fn from(lost: Lost) -> Self {
        Diagnostic::new(lost.to_string()).help(match lost {
            Lost::TakenOver => "`flow status` shows it",
            Lost::Removed => {
                "remove the outputs of the tasks that were running, then run with --adopt to keep the rest"
            }
        })
    }
}

/// A run's counter and the length of its file. One of them changes as long as its manager lives.
#[derive(Debug, PartialEq)]
pub(super) struct Signs(u32, Option<Vec<u8>>, Option<u64>);

impl Signs {
    fn of(run: u32) -> Self {
        let length = sys::open(&run_file(run, "run")).map(|(_, length)| length);
        Self(run, fs::read(run_file(run, "beat")).ok(), length.ok())
    }

    pub fn have_changed(&self) -> bool {
        Self::of(self.0) != *self
    }

    /// By this machine's clock.
    fn change_within(&self, patience: Duration) -> bool {
        let since = Instant::now();
        while since.elapsed() < patience {
            sleep(Duration::from_millis(100));
            if self.have_changed() {
                return true;
            }
        }
        false
    }
}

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
            manager: sys::identity(),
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

impl Ledger {
    /// Loads the ledger, and tells whether a manager holds it. That can take a while, in which case `on_wait` is called.
    pub fn load_with_holder(on_wait: impl Fn(&Run)) -> Result<(Ledger, Option<Run>), Diagnostic> {
        let mut ledger = Ledger::load()?;
        loop {
            let (number, run) = (ledger.last_number, ledger.newest_run().cloned());
            if number == 0 || run.as_ref().is_some_and(|run| run.end.is_some()) {
                return Ok((ledger, None));
            }
            let signs = Signs::of(number);
            let stirs = match run.as_ref().map(|run| (run, run.liveness())) {
                None => signs.change_within(FIRST_RECORD_DELAY),
                Some((_, Liveness::Alive)) => return Ok((ledger, run)),
                Some((_, Liveness::Over)) => false,
                Some((run, Liveness::Unproved)) => {
                    signs.change_within(3 * BEAT) || {
                        on_wait(run);
                        signs.change_within(LAPSE)
                    }
                }
            };
            // It may have written more since our reading, and another may have followed it.
            ledger = Ledger::load()?;
            let unended = ledger.newest_run().filter(|run| run.end.is_none()).cloned();
            if ledger.last_number == number && unended.is_some() == run.is_some() {
                if !stirs {
                    ledger.presumed_dead = Some(signs);
                    return Ok((ledger, None));
                } else if unended.is_some() {
                    return Ok((ledger, unended));
                }
            }
        }
    }

    /// `None` while its file has no first record.
    fn newest_run(&self) -> Option<&Run> {
        self.runs.last().filter(|run| run.start.number == self.last_number)
    }

    /// Whether a manager has been at work since this was loaded.
    pub fn is_outdated(&self) -> bool {
        run_file(self.own_number(), "run").exists() || self.presumed_dead.as_ref().is_some_and(Signs::have_changed)
    }

    /// To be called right before anything that another manager's work could suffer from. Fails if this run's file is
    /// gone, or another manager has taken over while this one stood still.
    pub fn confirm_lease(&self) -> io::Result<()> {
        let (now, unconfirmed) = (Instant::now(), self.confirmed.get().map_or(Duration::MAX, |then| then.elapsed()));
        if unconfirmed < LEASE {
            return Ok(());
        }
        if unconfirmed > BEAT {
            Heartbeat::beat(self.own_number());
        }
        // Listed, since a network file system remembers for a while that a name was absent.
        match current_files().map(|(_, newest)| newest.cmp(&self.own_number())) {
            Ok(cmp::Ordering::Greater) => return Err(io::Error::other(Lost::TakenOver)),
            Ok(cmp::Ordering::Less) => return Err(io::Error::other(Lost::Removed)),
            Ok(cmp::Ordering::Equal) => self.confirmed.set(Some(now)),
            // A file server's hiccup ends no run. The next call looks again.
            Err(_) => {}
        }
        Ok(())
    }

    /// Whether all record of this run has gone, so that no later manager could find its jobs.
    pub fn is_wiped(&self) -> bool {
        current_files().is_ok_and(|(_, last)| last < self.own_number())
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
            while stopped.recv_timeout(BEAT) == Err(RecvTimeoutError::Timeout) {
                Self::beat(number);
            }
        };
        thread::Builder::new().stack_size(128 << 10).spawn(beat).map(|_| Self { _stop: stop, number })
    }

    pub fn beat(number: u32) {
        static COUNT: AtomicU64 = AtomicU64::new(1);
        let count = COUNT.fetch_add(1, Ordering::Relaxed);
        // Closing the file is what shows it to other machines.
        let file = private_file().create(true).open(run_file(number, "beat"));
        let _ = file.and_then(|file| file.write_all_at(&count.to_le_bytes(), 0));
    }
}

impl Drop for Heartbeat {
    fn drop(&mut self) {
        let _ = fs::remove_file(run_file(self.number, "beat"));
    }
}
