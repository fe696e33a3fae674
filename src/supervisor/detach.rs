//! Moves a run into the background once nothing forbids it.

use std::io::{self, PipeWriter, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;

use crate::record::{create_folder, private_file};
use crate::state::run_file;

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
pub struct Detached {
    to_parent: Option<PipeWriter>,
    run: u32,
}

/// Splits the process. The manager keeps the terminal until [`Detached::leave_terminal`], so that it can still refuse
/// the run, or be interrupted. Call it while there is only one thread.
pub fn detach() -> io::Result<Side> {
    let (mut from_manager, to_parent) = io::pipe()?;
    // SAFETY: with a single thread, the child is a whole copy of this process.
    let pid = match unsafe { libc::fork() } {
        -1 => return Err(io::Error::last_os_error()),
        0 => return Ok(Side::Manager(Detached { to_parent: Some(to_parent), run: 0 })),
        pid => pid,
    };
    drop(to_parent);
    let mut run = [0; 4];
    if from_manager.read_exact(&mut run).is_ok() {
        return Ok(Side::Began { run: u32::from_le_bytes(run), pid });
    }
    let mut status = 0;
    // SAFETY: it writes only to `status`.
    if unsafe { libc::waitpid(pid, &mut status, 0) } == -1 {
        return Err(io::Error::last_os_error());
    }
    let status = ExitStatus::from_raw(status);
    Ok(Side::Ended(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8))
}

impl Detached {
    /// Where a run in the background prints.
    pub fn output(run: u32) -> PathBuf {
        run_file(run, "out")
    }

    /// From here on a hang-up or Ctrl-C does not reach this process. Returns the standard error that it had.
    pub fn leave_terminal(&mut self, run: u32) -> io::Result<std::fs::File> {
        self.run = run;
        let path = Self::output(run);
        create_folder(path.parent().unwrap_or(Path::new(".")))?;
        let (output, nothing) =
            (private_file().create(true).append(true).open(path)?, std::fs::File::open("/dev/null")?);
        let terminal = std::os::fd::AsFd::as_fd(&io::stderr()).try_clone_to_owned()?;
        // SAFETY: these touch no memory, and the descriptors are open.
        unsafe {
            libc::setsid();
            libc::dup2(nothing.as_raw_fd(), libc::STDIN_FILENO);
            libc::dup2(output.as_raw_fd(), libc::STDOUT_FILENO);
            libc::dup2(output.as_raw_fd(), libc::STDERR_FILENO);
        }
        console::set_colors_enabled_stderr(false);
        Ok(terminal.into())
    }

    /// Lets the user's command end.
    pub fn release_parent(&mut self) {
        if let Some(mut pipe) = self.to_parent.take() {
            let _ = pipe.write_all(&self.run.to_le_bytes());
        }
    }
}
