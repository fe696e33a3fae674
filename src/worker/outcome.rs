//! What the way in which a task's script ended means.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use bstr::ByteSlice;

use super::board::Cut;
use super::capture::Capture;
use super::process::SIGNAL_LAG;
use super::{limits, signals};
use crate::record::{Outcome, TaskSpec};

/// `exit 75` is sysexits.h's "try again later".
const CONTINUE_STATUS: i32 = 75;
const FAILED_ALLOCATIONS: [&str; 6] =
    ["MemoryError", "annot allocate", "bad_alloc", "ut of memory", "memory allocation of", "memory exhausted"];

/// `is_warned`: a chained task was told that its time is nearly up.
pub fn check(spec: &TaskSpec, status: ExitStatus, cut: Option<Cut>, is_warned: bool, capture: &Capture) -> Outcome {
    match cut {
        Some(Cut::Stopped) if spec.is_service => return Outcome::Succeeded,
        Some(Cut::OutOfTime) if spec.is_chained => return Outcome::Continues,
        Some(Cut::OutOfTime) => return Outcome::OutOfTime,
        Some(_) => return Outcome::Interrupted,
        None => {}
    }
    // Bash reports a child's death by signal n as 128 + n.
    let signal = status.signal().or(status.code().filter(|code| (129..160).contains(code)).map(|code| code - 128));
    if matches!(signal, Some(libc::SIGTERM | libc::SIGKILL | libc::SIGUSR2)) {
        std::thread::sleep(SIGNAL_LAG);
    }
    // Even a script that caught the signal and ended well may have left its outputs half written.
    if signals::was_signalled() {
        return Outcome::Interrupted;
    }
    if spec.is_chained {
        // Outputs can't show that it has finished: they may be half written, and folders exist from the start.
        // When one MPI rank stops to save its state, the launcher kills the others.
        let has_heeded_warning = is_warned && (signal.is_some() || status.success());
        if has_heeded_warning || status.code() == Some(CONTINUE_STATUS) {
            return Outcome::Continues;
        }
    }
    let said = |words: &[&str]| words.iter().any(|word| capture.tail().contains_str(word));
    if status.success() && spec.is_service {
        Outcome::Unrunnable("the service ended while it was needed".into())
    } else if status.success() {
        Outcome::Succeeded
    } else if signal == Some(libc::SIGKILL) && limits::has_new_memory_kill()
        || said(&FAILED_ALLOCATIONS) && limits::is_address_space_limited()
    {
        Outcome::OutOfMemory
    } else if limits::is_disk_full(spec, said(&["No space left on device", "Disk quota exceeded"])) {
        Outcome::DiskFull
    } else {
        status.code().map_or(Outcome::Signalled(status.signal().unwrap_or(0)), Outcome::Exited)
    }
}
