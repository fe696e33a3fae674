//! What the file system says about a path now, and not what this machine has cached.
//!
//! An NFS client answers `stat` from its cache for up to a minute, and remembers for as long that a name was absent.
//! Asking the server about a file ends the first, and asking about its folder the second.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use bstr::ByteSlice;
use rustc_hash::FxHashSet;
use rustix::fs::{AtFlags, CWD, FileType, StatxFlags};

use super::{Stat, in_parallel};

pub fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Status {
    pub stat: Stat,
    file_type: FileType,
    /// The path itself is a symbolic link.
    pub is_symlink: bool,
    pub has_other_names: bool,
}

impl Status {
    /// Follows a link, but describes a broken one rather than calling it absent.
    pub fn of(path: &[u8]) -> io::Result<Self> {
        Self::own(path).map(|own| own.followed(path))
    }

    /// Describes a link itself.
    pub fn own(path: &[u8]) -> io::Result<Self> {
        Self::ask(as_path(path), false)
    }

    /// As [`Status::of`], for a name that another machine may have made or replaced.
    pub fn fresh(path: &[u8]) -> Option<Self> {
        refresh_folder(as_path(folder_of(path)));
        Self::of(path).ok()
    }

    /// As [`Status::fresh`], asking about each folder once.
    pub fn of_all(paths: &[&[u8]]) -> Vec<Option<Self>> {
        let folders = Vec::from_iter(FxHashSet::from_iter(paths.iter().map(|path| folder_of(path))));
        in_parallel(&folders, |folder| refresh_folder(as_path(folder)));
        in_parallel(paths, |path| Self::of(path).ok())
    }

    /// From what [`Status::own`] gave to what [`Status::of`] gives.
    pub fn followed(self, path: &[u8]) -> Self {
        let target = self.is_symlink.then(|| Self::ask(as_path(path), true).ok()).flatten();
        target.map_or(self, |target| Self { is_symlink: true, ..target })
    }

    pub fn is_file(&self) -> bool {
        self.file_type == FileType::RegularFile
    }

    pub fn is_folder(&self) -> bool {
        self.file_type == FileType::Directory
    }

    /// Of a status that was followed.
    pub fn is_broken_link(&self) -> bool {
        self.file_type == FileType::Symlink
    }

    fn new(mode: u32, names: u64, stat: Stat) -> Self {
        let file_type = FileType::from_raw_mode(mode);
        let has_other_names = file_type == FileType::RegularFile && names > 1;
        Self { stat, file_type, is_symlink: file_type == FileType::Symlink, has_other_names }
    }

    fn ask(path: &Path, follows: bool) -> io::Result<Self> {
        let flags = AtFlags::STATX_FORCE_SYNC | if follows { AtFlags::empty() } else { AtFlags::SYMLINK_NOFOLLOW };
        let found = match rustix::fs::statx(CWD, path, flags, StatxFlags::BASIC_STATS) {
            Err(rustix::io::Errno::NOSYS) => return Self::ask_by_opening(path, follows),
            found => found?,
        };
        let [mtime, ctime] = [found.stx_mtime, found.stx_ctime].map(|it| nanoseconds(it.tv_sec, it.tv_nsec.into()));
        let stat = Stat { size: found.stx_size, mtime, ctime, inode: found.stx_ino };
        Ok(Self::new(found.stx_mode.into(), found.stx_nlink.into(), stat))
    }

    /// Before Linux 4.11, as on CentOS 7, only opening a file makes NFS ask its server.
    fn ask_by_opening(path: &Path, follows: bool) -> io::Result<Self> {
        let describe = || if follows { fs::metadata(path) } else { fs::symlink_metadata(path) };
        let mut found = describe()?;
        // Opening a pipe or a device could wait for ever.
        if found.is_file() || found.is_dir() {
            found = File::open(path).and_then(|file| file.metadata()).or_else(|_| describe())?;
        }
        let (mtime, ctime) =
            (nanoseconds(found.mtime(), found.mtime_nsec()), nanoseconds(found.ctime(), found.ctime_nsec()));
        Ok(Self::new(found.mode(), found.nlink(), Stat { size: found.len(), mtime, ctime, inode: found.ino() }))
    }
}

fn nanoseconds(seconds: i64, rest: i64) -> i64 {
    seconds.saturating_mul(1_000_000_000).saturating_add(rest)
}

/// The folder that `path` lies in.
pub fn folder_of(path: &[u8]) -> &[u8] {
    path.rfind_byte(b'/').map_or(b".", |slash| &path[..slash.max(1)])
}

/// Has this machine forget which names it found absent in `folder`. Gives whether that is there.
pub fn refresh_folder(folder: &Path) -> bool {
    let is_reached = |path: &Path| Status::ask(path, true).is_ok_and(|found| found.is_folder());
    let upward = folder.ancestors().map(|it| if it.as_os_str().is_empty() { Path::new(".") } else { it });
    let unreached: Vec<&Path> = upward.take_while(|path| !is_reached(path)).collect();
    unreached.into_iter().rev().all(is_reached)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_old_kernel_is_told_the_same() {
        let folder = tempfile::tempdir().unwrap();
        let [file, second, link, broken] = ["file", "second", "link", "broken"].map(|name| folder.path().join(name));
        fs::write(&file, "data").and_then(|()| fs::hard_link(&file, second)).unwrap();
        std::os::unix::fs::symlink("file", &link).and_then(|()| std::os::unix::fs::symlink("none", &broken)).unwrap();
        for path in [&file, &link, &broken, folder.path()] {
            for follows in [false, true] {
                assert_eq!(Status::ask(path, follows).ok(), Status::ask_by_opening(path, follows).ok());
            }
        }
    }
}
