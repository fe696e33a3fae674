//! Reads processes from `/proc`, and signals them.

use std::os::unix::fs::MetadataExt;
use std::time::Duration;
use std::{fs, io};

use rustix::fs::Mode;
use rustix::process::{self, Pid, Signal};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Process {
    pub pid: i32,
    pub parent: i32,
    pub group: i32,
    /// The kernel's letter: `R`, `S`, `D`, `T` and so on.
    pub state: u8,
    /// User and system time, with that of the children that it has waited for.
    pub cpu_ticks: u64,
    /// Resident memory, in bytes.
    pub resident: u64,
    /// When it started, in clock ticks after boot.
    pub started: u64,
}

impl Process {
    pub(crate) fn is_zombie(&self) -> bool {
        matches!(self.state, b'Z' | b'X')
    }
}

pub fn hostname() -> String {
    rustix::system::uname().nodename().to_string_lossy().trim().into()
}

/// Differs after each boot. Empty if it can't be read.
pub fn boot_id() -> String {
    fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default().trim().replace('-', "")
}

/// Differs between containers, in which the same pid means different processes. 0 if it can't be read.
pub fn pid_namespace() -> u64 {
    fs::metadata("/proc/self/ns/pid").map_or(0, |namespace| namespace.ino())
}

pub fn own_pid() -> i32 {
    std::process::id().cast_signed()
}

pub fn user_id() -> u32 {
    process::geteuid().as_raw()
}

pub fn umask() -> u32 {
    let shown = super::field("/proc/self/status", "Umask:").and_then(|mask| u32::from_str_radix(&mask, 8).ok());
    // On older kernels the only way to read it is to change it for a moment, which other threads may notice.
    shown.unwrap_or_else(|| {
        let mask = process::umask(Mode::from_raw_mode(0o077));
        process::umask(mask);
        mask.as_raw_mode()
    })
}

pub fn pids() -> impl Iterator<Item = i32> {
    fs::read_dir("/proc").into_iter().flatten().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
}

/// The user that a process belongs to.
pub fn owner(pid: i32) -> Option<u32> {
    fs::metadata(format!("/proc/{pid}")).ok().map(|folder| folder.uid())
}

/// The environment that a process was started with, as `NAME=value` entries that each end in a NUL.
pub fn environment(pid: i32) -> Vec<u8> {
    let read = || fs::read(format!("/proc/{pid}/environ"));
    for _ in 0..20 {
        match read() {
            // During an exec the file is empty or cut short. A process that is asleep is not in an exec.
            Ok(part) if !part.ends_with(&[0]) => match stat(pid) {
                Some(process) if matches!(process.state, b'R' | b'D') => std::thread::sleep(Duration::from_millis(1)),
                _ => break,
            },
            environment => return environment.unwrap_or_default(),
        }
    }
    read().unwrap_or_default()
}

pub fn stat(pid: i32) -> Option<Process> {
    let text = fs::read(format!("/proc/{pid}/stat")).ok()?;
    // These fields follow the command's name, which is in parentheses and may contain any character.
    let fields: Vec<&str> =
        str::from_utf8(text.rsplit(|byte| *byte == b')').next()?).ok()?.split_whitespace().collect();
    // Numbered as in proc(5).
    let number = |field: usize| fields.get(field - 3)?.parse::<i64>().ok();
    let amount = |field: usize| number(field).map(|value| value.max(0).cast_unsigned());
    Some(Process {
        pid,
        parent: number(4)? as i32,
        group: number(5)? as i32,
        state: fields.first()?.bytes().next()?,
        cpu_ticks: (14..=17).map(amount).sum::<Option<u64>>()?,
        resident: amount(24)?.saturating_mul(rustix::param::page_size() as u64),
        started: amount(22)?,
    })
}

/// Without a signal, this only checks that the process exists and may be signalled.
pub fn signal(pid: i32, signal: Option<Signal>) -> io::Result<()> {
    let pid = checked(pid)?;
    Ok(signal.map_or_else(|| process::test_kill_process(pid), |signal| process::kill_process(pid, signal))?)
}

pub fn kill_group(group: i32) -> io::Result<()> {
    Ok(process::kill_process_group(checked(group)?, Signal::KILL)?)
}

/// To `kill`, 0 and negative ids mean whole groups of processes.
fn checked(pid: i32) -> io::Result<Pid> {
    Pid::from_raw(pid.max(0)).ok_or(io::ErrorKind::InvalidInput.into())
}
