//! What Linux's `/proc` shows of a process's children and open files.

use std::fs;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use super::process::own_pid;

/// The running program. Unlike its usual path, this works even after the file has been replaced or removed.
pub const OWN_PROGRAM: &str = "/proc/self/exe";

/// `None` if the kernel was built without such lists.
pub fn children_of_main_thread() -> Option<Vec<i32>> {
    let listed = fs::read_to_string(format!("/proc/self/task/{}/children", own_pid())).ok()?;
    Some(listed.split_whitespace().filter_map(|pid| pid.parse().ok()).collect())
}

/// The path of a file that this process has open. A pipe gets a name such as `pipe:[123]`, the same at both ends.
pub fn path_of(file: impl AsFd) -> Option<PathBuf> {
    fs::read_link(format!("/proc/self/fd/{}", file.as_fd().as_raw_fd())).ok()
}

/// Where a process's standard output and standard error go.
pub fn output_streams(pid: i32) -> impl Iterator<Item = PathBuf> {
    [1, 2].into_iter().flat_map(move |stream| fs::read_link(format!("/proc/{pid}/fd/{stream}")))
}

pub fn open_files(pid: i32) -> impl Iterator<Item = PathBuf> {
    descriptors(pid).flat_map(fs::read_link)
}

pub fn files_open_for_writing(pid: i32) -> impl Iterator<Item = PathBuf> {
    // The link's permissions are the mode in which the file was opened.
    let is_for_writing = |link: &PathBuf| link.symlink_metadata().is_ok_and(|it| it.permissions().mode() & 0o200 != 0);
    descriptors(pid).filter(is_for_writing).flat_map(fs::read_link)
}

fn descriptors(pid: i32) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten().map(|descriptor| descriptor.path())
}
