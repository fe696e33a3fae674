//! Waits on pipes, and uses them to wake another thread or process.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags};
use rustix::fs::OFlags;
pub use rustix::stdio::{stdin, stdout};

pub fn set_nonblocking(pipe: impl AsFd) {
    let _ = rustix::fs::fcntl_setfl(pipe, OFlags::NONBLOCK);
}

/// Writes one byte. It may fail on a full pipe, whose reader is about to wake anyway.
pub fn wake(pipe: impl AsFd) {
    let _ = rustix::io::write(pipe, &[0]);
}

/// Discards what [`wake`] has written to a pipe that is readable. Gives whether the writer has closed it.
pub fn drain(pipe: impl AsFd) -> bool {
    rustix::io::read(pipe, &mut [0; 8192]) == Ok(0)
}

/// Waits until a pipe has data or has been closed, a signal comes, or `timeout` has passed. Gives which can be read.
pub fn wait_readable<const N: usize>(pipes: [Option<BorrowedFd>; N], timeout: Duration) -> [bool; N] {
    let mut watched: Vec<PollFd> = pipes.iter().flatten().map(|pipe| PollFd::new(pipe, PollFlags::IN)).collect();
    let _ = rustix::event::poll(&mut watched, timeout.try_into().ok().as_ref());
    let mut results = watched.iter().map(|watched| !watched.revents().is_empty());
    pipes.map(|pipe| pipe.is_some() && results.next() == Some(true))
}
