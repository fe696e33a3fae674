//! Moves a run into the background once nothing forbids it.

use std::io::{self, PipeWriter, Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};

use crate::record::{create_folder, private_file};
use crate::state::run_file;
use crate::sys;

/// Which process this is after [`detach`].
pub enum Side {
    /// The process that manages the run.
    Manager(Detached),
    /// The user's command, once the manager has begun this run.
    Began { run: u32, pid: i32 },
    /// The user's command, after the manager has ended without beginning, with this status.
    Ended(u8),
}

/// The manager's end of a pipe to the user's command, which waits for the run to begin.
pub struct Detached(PipeWriter);

/// Splits the process. The manager keeps the terminal until [`Detached::leave_terminal`], so that it can still refuse
/// the run, or be interrupted. Call it while there is only one thread.
pub fn detach() -> io::Result<Side> {
    let (mut from_manager, to_parent) = io::pipe()?;
    let Some(pid) = sys::process::fork()? else {
        return Ok(Side::Manager(Detached(to_parent)));
    };
    drop(to_parent);
    let mut run = [0; 4];
    if from_manager.read_exact(&mut run).is_ok() {
        return Ok(Side::Began { run: u32::from_le_bytes(run), pid });
    }
    let status = sys::process::reap(pid, true).ok_or_else(io::Error::last_os_error)?.status;
    Ok(Side::Ended(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8))
}

impl Detached {
    /// Where a run in the background prints.
    pub fn output(run: u32) -> PathBuf {
        run_file(run, "out")
    }

    /// From here on a hang-up or Ctrl-C does not reach this process. Returns the standard error that it had.
    pub fn leave_terminal(&self, run: u32) -> io::Result<std::fs::File> {
        let path = Self::output(run);
        create_folder(path.parent().unwrap_or(Path::new(".")))?;
        let output = private_file().create(true).append(true).open(path)?;
        let terminal = std::os::fd::AsFd::as_fd(&io::stderr()).try_clone_to_owned()?;
        sys::process::leave_terminal(&output)?;
        console::set_colors_enabled_stderr(false);
        Ok(terminal.into())
    }

    /// Lets the user's command end.
    pub fn release_parent(mut self, run: u32) {
        let _ = self.0.write_all(&run.to_le_bytes());
    }
}
