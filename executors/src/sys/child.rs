//! Starts child processes apart from the terminal, and reads their pipes.

use std::fs::File;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags};
use rustix::fs::{Mode, OFlags};
use rustix::process::{self, Signal};

/// Gives the child a session of its own, so that Ctrl-C and a hang-up at the terminal don't reach it.
pub fn start_in_new_session(command: &mut Command) {
    // SAFETY: the closure makes one system call, and neither allocates nor locks.
    unsafe {
        command.pre_exec(|| {
            let _ = process::setsid();
            Ok(())
        })
    };
}

/// Has the kernel kill the child when the thread that started it ends, and gives the child this umask.
pub fn kill_with_parent_and_set_umask(command: &mut Command, umask: u32) {
    // SAFETY: the closure only makes system calls, and neither allocates nor locks.
    unsafe {
        command.pre_exec(move || {
            let _ = process::set_parent_process_death_signal(Some(Signal::KILL));
            process::umask(Mode::from_raw_mode(umask));
            Ok(())
        })
    };
}

pub fn set_nonblocking(pipe: &File) {
    let _ = rustix::fs::fcntl_setfl(pipe, OFlags::NONBLOCK);
}

/// Returns once one of the pipes has data or has been closed, or after `timeout`.
pub fn wait_readable<'a>(pipes: impl Iterator<Item = &'a File>, timeout: Duration) {
    let mut watched: Vec<PollFd> = pipes.map(|pipe| PollFd::new(pipe, PollFlags::IN)).collect();
    let _ = rustix::event::poll(&mut watched, timeout.try_into().ok().as_ref());
}
