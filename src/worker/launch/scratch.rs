//! Private folders on the node, which are removed however their task ends.

use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use crate::record::{TMP_PLACEHOLDER, remove_tree};
use crate::sys;

/// A worker's folder, or a task's within that. The default is none.
#[derive(Default)]
pub struct Scratch(Option<PathBuf>);

impl Scratch {
    /// The folder's name has a random ending. The job's name alone is public, so another user could create it first.
    pub fn for_worker(worker_id: &str) -> io::Result<Self> {
        let (prefix, private) = (prefix_of(worker_id), Permissions::from_mode(0o700));
        Ok(Self(Some(tempfile::Builder::new().prefix(&prefix).permissions(private).tempdir_in(scratch_root())?.keep())))
    }

    /// `{{tmp}}` is a folder within it, so that it starts empty even if the script is written to a file.
    pub fn for_task(of_worker: &Path, name: &str) -> io::Result<Self> {
        let folder = of_worker.join(name);
        fs::create_dir(&folder)?;
        let scratch = Self(Some(folder.clone()));
        fs::create_dir(folder.join("tmp")).map(|()| scratch)
    }

    pub fn folder(&self) -> Option<&Path> {
        self.0.as_deref()
    }

    /// The text with the path of `{{tmp}}` filled in.
    pub fn fill(&self, text: &[u8]) -> OsString {
        OsString::from_vec(match self.folder() {
            Some(folder) => text.replace(TMP_PLACEHOLDER, folder.join("tmp").as_os_str().as_bytes()),
            None => text.to_vec(),
        })
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = self.folder().map(|folder| remove_tree(folder.as_os_str().as_bytes()));
    }
}

/// Removes the scratch folder of a worker that was killed.
pub fn remove_scratch_of(worker_id: &str) {
    let (prefix, user) = (prefix_of(worker_id), sys::process::user_id());
    let is_its = |entry: &fs::DirEntry| {
        entry.file_name().as_bytes().starts_with(prefix.as_bytes()) && entry.metadata().is_ok_and(|it| it.uid() == user)
    };
    fs::read_dir(scratch_root())
        .into_iter()
        .flatten()
        .flatten()
        .filter(is_its)
        .for_each(|it| drop(Scratch(Some(it.path()))));
}

fn prefix_of(worker_id: &str) -> String {
    format!("{worker_id}-")
}

/// Where nodes keep scratch files. Its name goes into scripts unquoted, so it must be a plain one.
fn scratch_root() -> PathBuf {
    let is_plain = |path: &PathBuf| {
        let is_safe = |byte: &u8| byte.is_ascii_alphanumeric() || b"/._-".contains(byte);
        path.is_absolute() && path.is_dir() && path.as_os_str().as_bytes().iter().all(is_safe)
    };
    Some(std::env::temp_dir()).filter(is_plain).unwrap_or_else(|| "/tmp".into())
}
