//! This machine's processes, from Linux's `/proc`.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

/// One process, told apart from any other that has had its pid, here or elsewhere.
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
            boot: fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default().trim().replace('-', ""),
            namespace: fs::metadata("/proc/self/ns/pid").map_or(0, |namespace| namespace.ino()),
            started: started(pid).unwrap_or(0),
        }
    }

    /// `None` when that can't be proved from here. Another boot counts as elsewhere, since machines can share a name.
    pub fn is_alive(&self) -> Option<bool> {
        let here = Identity::current();
        let same_table = (&self.host, &self.boot, self.namespace) == (&here.host, &here.boot, here.namespace);
        if !same_table || self.boot.is_empty() || self.started == 0 || self.pid <= 0 {
            return None;
        }
        match stat(self.pid) {
            Some(process) => Some(process.started == self.started && !process.is_zombie()),
            // `/proc` may be mounted so that it hides other users' processes.
            None => send(self.pid, 0).is_err_and(|error| error.kind() != ErrorKind::PermissionDenied).then_some(false),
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

pub fn hostname() -> String {
    fs::read_to_string("/proc/sys/kernel/hostname").map_or_else(|_| "localhost".into(), |name| name.trim().into())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Process {
    pub pid: i32,
    pub parent: i32,
    pub group: i32,
    /// The kernel's letter: `R`, `S`, `D`, `T` and so on.
    pub state: u8,
    /// User and system time, with that of the children that it has waited for.
    pub cpu_ticks: u64,
    /// Bytes.
    pub resident: u64,
    /// Clock ticks after boot.
    pub started: u64,
}

impl Process {
    fn is_zombie(&self) -> bool {
        matches!(self.state, b'Z' | b'X')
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
pub fn signal_marked(variable: &str, value: &str, signal: i32) -> usize {
    marked(variable, value).filter(|pid| send(*pid, signal).is_ok()).count()
}

/// Kills the marked processes, and any that they start meanwhile. Gives up on one that is stuck in the kernel.
pub fn end_marked(variable: &str, value: &str) {
    let deadline = Instant::now() + Duration::from_secs(5);
    while signal_marked(variable, value, libc::SIGKILL) > 0 && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// The marked process that the others descend from, if it is still there.
pub(crate) fn oldest_marked(variable: &str, value: &str) -> Option<Identity> {
    let oldest = marked(variable, value).filter_map(stat).min_by_key(|process| (process.started, process.pid));
    oldest.map(|process| Identity::of(process.pid))
}

pub(crate) fn send(pid: i32, signal: i32) -> io::Result<()> {
    // SAFETY: kill touches no memory.
    if unsafe { libc::kill(pid, signal) } == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

pub(crate) fn user_id() -> u32 {
    // SAFETY: geteuid touches no memory.
    unsafe { libc::geteuid() }
}

/// A value from a file of `Name: value` lines, such as `/proc/meminfo`.
pub(crate) fn field(file: &str, name: &str) -> Option<String> {
    let text = fs::read(file).ok()?;
    String::from_utf8_lossy(&text).lines().find_map(|line| Some(line.strip_prefix(name)?.trim().to_string()))
}

fn marked(variable: &str, value: &str) -> impl Iterator<Item = i32> {
    let mark = format!("{variable}={value}");
    let (own, user) = (own_pid(), user_id());
    pids().filter(move |pid| {
        *pid != own
            && fs::metadata(format!("/proc/{pid}")).is_ok_and(|folder| folder.uid() == user)
            && environment(*pid).split(|byte| *byte == 0).any(|entry| entry == mark.as_bytes())
    })
}

fn environment(pid: i32) -> Vec<u8> {
    let read = || fs::read(format!("/proc/{pid}/environ"));
    for _ in 0..20 {
        match read() {
            // An exec empties it for a moment, or cuts the reading short, and meanwhile the process isn't asleep.
            Ok(part) if !part.ends_with(&[0]) => match stat(pid) {
                Some(process) if matches!(process.state, b'R' | b'D') => std::thread::sleep(Duration::from_millis(1)),
                _ => break,
            },
            environment => return environment.unwrap_or_default(),
        }
    }
    read().unwrap_or_default()
}

fn own_pid() -> i32 {
    std::process::id().cast_signed()
}

fn pids() -> impl Iterator<Item = i32> {
    fs::read_dir("/proc").into_iter().flatten().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
}

fn stat(pid: i32) -> Option<Process> {
    let text = fs::read(format!("/proc/{pid}/stat")).ok()?;
    // The command's name comes before, in parentheses, and may hold anything.
    let fields: Vec<&str> =
        str::from_utf8(text.rsplit(|byte| *byte == b')').next()?).ok()?.split_whitespace().collect();
    // Numbered as in proc(5).
    let number = |field: usize| fields.get(field - 3)?.parse::<i64>().ok();
    let amount = |field: usize| number(field).map(|value| value.max(0).cast_unsigned());
    // SAFETY: sysconf touches no memory.
    let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as u64;
    Some(Process {
        pid,
        parent: number(4)? as i32,
        group: number(5)? as i32,
        state: fields.first()?.bytes().next()?,
        cpu_ticks: (14..=17).map(amount).sum::<Option<u64>>()?,
        resident: amount(24)?.saturating_mul(page),
        started: amount(22)?,
    })
}
