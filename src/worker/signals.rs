//! What wakes the worker's main thread: a signal, a task's thread, or a local manager's pipe.

use std::io::{self, PipeReader, Read};
use std::os::fd::{AsRawFd, IntoRawFd, RawFd};
use std::sync::atomic::{AtomicI32, Ordering};
use std::time::Duration;

/// How schedulers say that a job is about to be ended.
const ENDINGS: [i32; 6] = [libc::SIGTERM, libc::SIGINT, libc::SIGHUP, libc::SIGUSR1, libc::SIGUSR2, libc::SIGXCPU];

/// The first that came, or 0.
static SIGNAL: AtomicI32 = AtomicI32::new(0);
static BELL: AtomicI32 = AtomicI32::new(-1);

pub fn was_signalled() -> bool {
    SIGNAL.load(Ordering::SeqCst) != 0
}

/// Dies of the signal that was caught, if any, since that is how some schedulers record why a job ended.
pub fn pass_on() {
    let signal = SIGNAL.load(Ordering::SeqCst);
    // SIGXCPU would leave a core file.
    if signal != 0 && signal != libc::SIGXCPU {
        // SAFETY: touches no memory.
        unsafe {
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
        }
    }
}

extern "C" fn on_signal(signal: i32) {
    let _ = SIGNAL.compare_exchange(0, signal, Ordering::SeqCst, Ordering::SeqCst);
    Alarm::ring();
}

/// Writes a byte to a pipe. If that is full, its reader is about to wake anyway.
pub fn nudge(pipe: RawFd) {
    // SAFETY: writes one byte from a live buffer; a bad descriptor is only an error.
    unsafe { libc::write(pipe, [0u8].as_ptr().cast(), 1) };
}

pub fn set_nonblocking(descriptor: RawFd) {
    // SAFETY: changes a flag of a descriptor, and touches no memory.
    unsafe { libc::fcntl(descriptor, libc::F_SETFL, libc::O_NONBLOCK) };
}

/// Waits until one of `descriptors` can be read or is closed, and says which. Negative ones are passed over.
pub fn poll<const N: usize>(descriptors: [RawFd; N], longest: Duration) -> [bool; N] {
    let mut watched = descriptors.map(|fd| libc::pollfd { fd, events: libc::POLLIN, revents: 0 });
    let milliseconds = i32::try_from(longest.as_micros().div_ceil(1000)).unwrap_or(i32::MAX);
    // SAFETY: the pointer and the count describe `watched`.
    unsafe { libc::poll(watched.as_mut_ptr(), N as libc::nfds_t, milliseconds) };
    watched.map(|entry| entry.revents != 0)
}

/// To a process, or with a negative id to a group. Whether there was anyone to get it.
pub fn send(id: i32, signal: i32) -> bool {
    // SAFETY: touches no memory. The ids that mean "everyone" or "my own group" are excluded.
    id.unsigned_abs() > 1 && unsafe { libc::kill(id, signal) } == 0
}

pub struct Alarm {
    rung: PipeReader,
    is_orphaned: bool,
}

impl Alarm {
    pub fn install() -> io::Result<Self> {
        let (rung, bell) = io::pipe()?;
        set_nonblocking(bell.as_raw_fd());
        BELL.store(bell.into_raw_fd(), Ordering::SeqCst);
        for signal in ENDINGS {
            // SAFETY: the handler only stores a flag and writes to a pipe, both of which are safe in one.
            unsafe { libc::signal(signal, on_signal as extern "C" fn(i32) as libc::sighandler_t) };
        }
        // Each further arena would take 64M of address space, which Grid Engine counts as the job's memory.
        #[cfg(target_env = "gnu")]
        // SAFETY: sets a parameter of the allocator, before there are other threads.
        unsafe {
            libc::mallopt(libc::M_ARENA_MAX, 1)
        };
        Ok(Self { rung, is_orphaned: false })
    }

    pub fn ring() {
        nudge(BELL.load(Ordering::SeqCst));
    }

    /// Whether standard input has closed, which for a local worker means that its manager is gone.
    pub fn is_orphaned(&self) -> bool {
        self.is_orphaned
    }

    pub fn wait(&mut self, longest: Duration, has_manager_pipe: bool) {
        let manager = if has_manager_pipe && !self.is_orphaned { libc::STDIN_FILENO } else { -1 };
        let [is_rung, has_news] = poll([self.rung.as_raw_fd(), manager], longest);
        // At least as large as the buffer of standard input, so that nothing is left hidden in that.
        let mut bytes = [0; 8192];
        if is_rung {
            let _ = self.rung.read(&mut bytes);
        }
        self.is_orphaned |= has_news && matches!(io::stdin().read(&mut bytes), Ok(0));
    }
}
