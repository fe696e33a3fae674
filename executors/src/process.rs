//! Identifies this machine's processes, and finds those that have a marker in their environment.

use std::io::ErrorKind;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::sys::Signal;
use crate::sys::process::{self as sys, environment, own_pid, pids, stat};
pub use crate::sys::process::{Process, hostname};

/// Identifies one process, even after its pid has been reused and when seen from another machine.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    pub host: String,
    pub pid: i32,
    boot: String,
    namespace: u64,
    /// Clock ticks after boot.
    started: u64,
}

impl Identity {
    pub fn current() -> Identity {
        Identity::of(own_pid())
    }

    pub(crate) fn of(pid: i32) -> Identity {
        Identity {
            host: hostname(),
            pid,
            boot: sys::boot_id(),
            namespace: sys::pid_namespace(),
            started: started(pid).unwrap_or(0),
        }
    }

    /// `None` if this machine can't tell. That includes a process of another boot, since machines can share a name.
    pub fn is_alive(&self) -> Option<bool> {
        let here = Identity::current();
        let same_table = (&self.host, &self.boot, self.namespace) == (&here.host, &here.boot, here.namespace);
        if !same_table || self.boot.is_empty() || self.started == 0 || self.pid <= 0 {
            return None;
        }
        match stat(self.pid) {
            Some(process) => Some(process.started == self.started && !process.is_zombie()),
            // `/proc` may be mounted so that it hides other users' processes.
            None => sys::signal(self.pid, None)
                .is_err_and(|error| error.kind() != ErrorKind::PermissionDenied)
                .then_some(false),
        }
    }

    pub(crate) fn to_id(&self) -> String {
        format!("{}@{}/{}/{}/{}", self.pid, self.host, self.boot, self.namespace, self.started)
    }

    pub(crate) fn from_id(id: &str) -> Option<Identity> {
        let (pid, place) = id.split_once('@')?;
        let mut parts = place.rsplitn(4, '/');
        Some(Identity {
            pid: pid.parse().ok()?,
            started: parts.next()?.parse().ok()?,
            namespace: parts.next()?.parse().ok()?,
            boot: parts.next()?.into(),
            host: parts.next()?.into(),
        })
    }
}

/// Every process that can be seen, zombies aside.
pub fn all() -> Vec<Process> {
    pids().filter_map(stat).filter(|process| !process.is_zombie()).collect()
}

/// When a process started, in clock ticks after boot. A zombie has a start too.
pub fn started(pid: i32) -> Option<u64> {
    stat(pid).map(|process| process.started)
}

/// A variable of the environment that a process was started with.
pub fn variable(pid: i32, name: &str) -> Option<Vec<u8>> {
    let value = |entry: &[u8]| Some(entry.strip_prefix(name.as_bytes())?.strip_prefix(b"=")?.to_vec());
    environment(pid).split(|byte| *byte == 0).find_map(value)
}

/// Signals every other process of this user whose environment has `variable=value`, and counts them.
/// `signal` is the number of a standard signal, or 0 to only count.
pub fn signal_marked(variable: &str, value: &str, signal: i32) -> usize {
    let named = Signal::from_named_raw(signal);
    if named.is_none() && signal != 0 {
        return 0;
    }
    marked(variable, value).filter(|pid| sys::signal(*pid, named).is_ok()).count()
}

/// Kills the marked processes, and any that they start meanwhile. Gives up on one that is stuck in the kernel.
pub fn end_marked(variable: &str, value: &str) {
    let deadline = Instant::now() + Duration::from_secs(5);
    while signal_marked(variable, value, Signal::KILL.as_raw()) > 0 && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// The marked process that the others descend from, if it is still there.
pub(crate) fn oldest_marked(variable: &str, value: &str) -> Option<Identity> {
    let oldest = marked(variable, value).filter_map(stat).min_by_key(|process| (process.started, process.pid));
    oldest.map(|process| Identity::of(process.pid))
}

fn marked(variable: &str, value: &str) -> impl Iterator<Item = i32> {
    let mark = format!("{variable}={value}");
    let (own, user) = (own_pid(), sys::user_id());
    pids().filter(move |pid| {
        *pid != own
            && sys::owner(*pid) == Some(user)
            && environment(*pid).split(|byte| *byte == 0).any(|entry| entry == mark.as_bytes())
    })
}
