//! Every system call that the standard library lacks, and all that only Linux has. No other module may use `unsafe`.

pub mod child;
pub mod memory;
pub mod process;

use std::fs;

pub use rustix::io::Errno;
pub use rustix::process::Signal;

/// A value from a file of `Name: value` lines, such as `/proc/meminfo`.
fn field(file: &str, name: &str) -> Option<String> {
    let text = fs::read(file).ok()?;
    String::from_utf8_lossy(&text).lines().find_map(|line| Some(line.strip_prefix(name)?.trim().to_string()))
}
