//! A task's outputs: as declared, as written, and as left by an attempt that failed.

use std::ffi::CString;
use std::fs::{self, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use bstr::{BString, ByteSlice};
use minicbor::{Decode, Encode};
use serde::{Deserialize, Serialize};

use super::{Digest, Seen, Stamp, Stat, as_path, by_serde};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode, Serialize, Deserialize)]
pub enum OutputKind {
    #[n(0)]
    File,
    #[n(1)]
    Folder,
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode, Serialize, Deserialize)]
pub struct OutputSpec {
    #[cbor(n(0), with = "by_serde")]
    pub path: BString,
    #[n(1)]
    pub kind: OutputKind,
    #[n(2)]
    pub optional: bool,
    /// What the manager found there and allows to be replaced, as a [`OutputSpec::survey`]. Anything else stays.
    #[n(3)]
    pub replaces: Option<Digest>,
}

impl OutputSpec {
    /// Sums up the names, sizes and times of what is at `path`, or gives `None` if nothing is.
    pub fn survey(path: &[u8]) -> io::Result<Option<Digest>> {
        let summary = |name: &[u8], stat: Stat| {
            super::Digester::default().bytes(name).number(stat.size).number(stat.mtime as u64).finish()
        };
        let metadata = match fs::symlink_metadata(as_path(path)) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            found => found?,
        };
        if !metadata.is_dir() {
            return Ok(Some(summary(b"", Stat::from(&metadata))));
        }
        let entries = entries_of(path)?;
        Ok(Some(entries.iter().fold(Digest::default(), |sum, (name, found)| sum.plus(summary(name, found.into())))))
    }

    /// The survey of what is at its path. If the manager found something else, this node may only be behind.
    pub fn found(&self) -> io::Result<Option<Digest>> {
        let found = Self::survey(&self.path);
        if found.as_ref().is_ok_and(|found| *found == self.replaces) {
            return found;
        }
        Stat::refresh(&self.path);
        Self::survey(&self.path)
    }
}

/// An output as its task left it.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode, Serialize, Deserialize)]
pub struct Written {
    #[cbor(n(0), with = "by_serde")]
    pub path: BString,
    /// For a folder, the size and content are those of its entries together.
    #[n(1)]
    pub stamp: Stamp,
    /// For a folder, each file at any depth, by its path within.
    #[n(2)]
    pub entries: Option<Vec<Seen>>,
}

impl Written {
    /// Hashes what is at `path`. A link to a file is a source in all but name, and is stamped as one.
    pub fn stamp(path: &[u8], as_source: bool) -> io::Result<Self> {
        let stamp_file = |path: &[u8], own: Metadata| {
            if as_source || own.is_symlink() {
                Stamp::of_source(path, &Stat::metadata(path)?)
            } else {
                Stamp::by_content(path, &own)
            }
        };
        let own = fs::symlink_metadata(as_path(path))?;
        if own.is_symlink() && !as_path(path).exists() {
            return Err(io::Error::other("it is a link that leads nowhere; `ln -sr` makes a relative one that holds"));
        }
        if !own.is_dir() {
            return Ok(Self { path: path.into(), stamp: stamp_file(path, own)?, entries: None });
        }
        let mut entries = Vec::new();
        for (name, own) in entries_of(path)? {
            let stamp = stamp_file(&[path, &name].join(&b'/'), own)?;
            entries.push(Seen { path: name, stamp });
        }
        Ok(Self { path: path.into(), stamp: Self::folder_stamp(&entries), entries: Some(entries) })
    }

    pub fn folder_stamp(entries: &[Seen]) -> Stamp {
        let mut stamp = Stamp::default();
        for entry in entries {
            stamp.stat.size += entry.stamp.stat.size;
            stamp.content = stamp.content.plus(Digest::of_pair(&entry.path, entry.stamp.content));
        }
        stamp
    }

    /// Each file of it, by its whole path.
    pub fn files(&self) -> impl Iterator<Item = (BString, Stamp)> {
        let inside = self.entries.iter().flatten();
        let inside = inside.map(|entry| ([self.path.as_slice(), &entry.path].join(&b'/').into(), entry.stamp));
        self.entries.is_none().then(|| (self.path.clone(), self.stamp)).into_iter().chain(inside)
    }
}

/// Everything but folders at any depth in `folder`, sorted, by its path within. Links are not followed.
pub fn entries_of(folder: &[u8]) -> io::Result<Vec<(BString, Metadata)>> {
    let mut entries = Vec::new();
    let mut unlisted = vec![Vec::new()];
    while let Some(within) = unlisted.pop() {
        for entry in fs::read_dir(as_path(folder).join(as_path(&within)))? {
            let entry = entry?;
            let name = [&within, entry.file_name().as_bytes()].concat();
            let metadata = entry.metadata()?;
            if metadata.is_dir() {
                unlisted.push([&name, b"/".as_slice()].concat());
            } else {
                entries.push((name.into(), metadata));
            }
        }
    }
    entries.sort_unstable_by(|a: &(BString, _), b| a.0.cmp(&b.0));
    Ok(entries)
}

pub fn is_for_want_of_room(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
}

/// Removes a file or a folder. A link is removed, never followed.
pub fn remove_tree(path: &[u8]) -> io::Result<()> {
    match fs::symlink_metadata(as_path(path)) {
        Ok(metadata) if metadata.is_dir() => remove_folder(as_path(path)),
        Ok(_) => fs::remove_file(as_path(path)),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        Err(error) => Err(error),
    }
}

/// Tools such as Go, and `cp -r` of read-only data, leave folders that can't be written to. Those are opened up, unless
/// the folder above is read-only too: then somebody has locked it in.
fn remove_folder(folder: &Path) -> io::Result<()> {
    let above = CString::new(folder.with_file_name(".").as_os_str().as_bytes())?;
    // SAFETY: the pointer is to a live C string.
    if unsafe { libc::access(above.as_ptr(), libc::W_OK) } != 0 {
        return Err(io::Error::last_os_error());
    }
    match fs::remove_dir_all(folder) {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {}
        removed => return removed,
    }
    let mut closed = vec![folder.to_owned()];
    while let Some(next) = closed.pop() {
        // One that is somebody else's may be open already.
        let _ = fs::set_permissions(&next, fs::Permissions::from_mode(0o700));
        let inside = fs::read_dir(next)?.flatten().filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        closed.extend(inside.map(|entry| entry.path()));
    }
    fs::remove_dir_all(folder)
}

/// Moves what an unfinished attempt left to `NAME.partial`, or to `NAME.partial.2` and so on if that is taken.
/// Gives each new path with its survey, by which the next attempt knows that it may remove it.
pub fn set_aside(outputs: &[OutputSpec]) -> Vec<(BString, Digest)> {
    let move_one = |output: &OutputSpec| {
        Stat::refresh(&output.path);
        let found = OutputSpec::survey(&output.path).ok()??;
        if output.replaces == Some(found) || fs::remove_dir(as_path(&output.path)).is_ok() {
            return None;
        }
        let suffixes = (1..).map(|n| if n == 1 { ".partial".to_owned() } else { format!(".partial.{n}") });
        let mut names = suffixes.map(|suffix| [output.path.as_bytes(), suffix.as_bytes()].concat());
        let free = names.find(|name| fs::symlink_metadata(as_path(name)).is_err())?;
        fs::rename(as_path(&output.path), as_path(&free)).ok()?;
        Some((free.into(), found))
    };
    outputs.iter().filter_map(move_one).collect()
}
