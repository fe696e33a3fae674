//! Private folders on the node, which are removed however their task ends.

use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use bstr::ByteSlice;

use crate::record::TMP_PLACEHOLDER;

/// A worker's folder, or a task's within that. The default is none.
#[derive(Default)]
pub struct Scratch(Option<PathBuf>);

impl Scratch {
    pub fn create(folder: PathBuf) -> io::Result<Self> {
        std::fs::DirBuilder::new().mode(0o700).create(&folder)?;
        Ok(Self(Some(folder)))
    }

    /// With a folder for `{{tmp}}`, which starts empty even where the script lies in a file.
    pub fn for_task(folder: PathBuf) -> io::Result<Self> {
        let tmp = folder.join("tmp");
        let scratch = Self::create(folder)?;
        std::fs::create_dir(tmp)?;
        Ok(scratch)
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
        if let Some(folder) = self.folder() {
            remove_scratch(folder);
        }
    }
}

fn remove_scratch(folder: &Path) {
    if std::fs::remove_dir_all(folder).is_err() {
        // Tools such as Go leave folders that can't be written to.
        let _ = Command::new("chmod").args(["-R", "u+rwX"]).arg(folder).stderr(Stdio::null()).status();
        let _ = std::fs::remove_dir_all(folder);
    }
}

/// Where nodes keep scratch files. Its name goes into scripts unquoted, so it must be a plain one.
pub fn scratch_of(worker_id: &str) -> PathBuf {
    let is_plain = |path: &PathBuf| {
        let is_safe = |byte: &u8| byte.is_ascii_alphanumeric() || b"/._-".contains(byte);
        path.is_absolute() && path.is_dir() && path.as_os_str().as_bytes().iter().all(is_safe)
    };
    Some(std::env::temp_dir()).filter(is_plain).unwrap_or_else(|| "/tmp".into()).join(worker_id)
}
