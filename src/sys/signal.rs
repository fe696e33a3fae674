//! Catches signals, and sends them. Every signal number here is one of the `SIG` constants.

use std::io::{self, PipeWriter};
use std::sync::atomic::{AtomicI32, Ordering};

use rustix::process::{self, Pid, Signal};
pub use signal_hook::consts::signal::*;
use signal_hook::low_level;

/// 0 until a signal is caught.
static FIRST_CAUGHT: AtomicI32 = AtomicI32::new(0);

/// From here on these signals don't end the process. [`caught`] tells whether one has come.
pub fn catch(signals: &[i32]) -> io::Result<()> {
    signals.iter().try_for_each(|&signal| {
        let note = move || _ = FIRST_CAUGHT.compare_exchange(0, signal, Ordering::SeqCst, Ordering::SeqCst);
        // SAFETY: the handler only updates an atomic. The safe `flag` module would keep the last signal, not the first.
        unsafe { low_level::register(signal, note) }.map(drop)
    })
}

/// The first signal that came, of those given to [`catch`].
pub fn caught() -> Option<i32> {
    Some(FIRST_CAUGHT.load(Ordering::SeqCst)).filter(|signal| *signal != 0)
}

/// Has each of these signals write a byte to `pipe`, which wakes a thread that waits on it.
pub fn forward_to_pipe(signals: &[i32], pipe: &PipeWriter) -> io::Result<()> {
    signals.iter().try_for_each(|&signal| low_level::pipe::register(signal, pipe.try_clone()?).map(drop))
}

/// Ends this process as if the signal had never been caught.
pub fn die_of(signal: i32) {
    let _ = low_level::emulate_default_handler(signal);
}

/// Whether this process ignores the signal, as it ignores SIGHUP under `nohup`.
pub fn is_ignored(signal: i32) -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and without a new action the call only writes to `current`.
    unsafe {
        let mut current: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut current) == 0 && current.sa_sigaction == libc::SIG_IGN
    }
}

/// Gives whether there was such a process.
pub fn kill(pid: i32) -> bool {
    target(pid).is_some_and(|pid| process::kill_process(pid, Signal::KILL).is_ok())
}

pub fn send_to_group(group: i32, signal: i32) {
    if let Some((group, signal)) = target(group).zip(Signal::from_named_raw(signal)) {
        let _ = process::kill_process_group(group, signal);
    }
}

/// Whether the process group has a process left.
pub fn group_exists(group: i32) -> bool {
    target(group).is_some_and(|group| process::test_kill_process_group(group).is_ok())
}

/// Refuses 0 and 1, which as groups mean "my own group" and "every process".
fn target(id: i32) -> Option<Pid> {
    Some(id).filter(|id| *id > 1).and_then(Pid::from_raw)
}
