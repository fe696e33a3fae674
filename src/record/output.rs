//! A task's outputs: as declared, and as written.

use std::ffi::CString;
use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use bstr::BString;
use minicbor::{Decode, Encode};
use serde::{Deserialize, Serialize};

use super::{Digest, FileKind, Seen, Stamp, Stat, Status, as_path, by_serde};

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
        let own = match Status::own(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            found => found?,
        };
        if !own.is_folder() {
            return Ok(Some(summary(b"", own.stat)));
        }
        let files = entries_of(path)?.into_iter().filter(|(_, own)| !own.is_folder());
        Ok(Some(files.fold(Digest::default(), |sum, (name, own)| sum.plus(summary(&name, own.stat)))))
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
    /// For a folder, each file and each empty folder at any depth, by its path within.
    #[n(2)]
    pub entries: Option<Vec<Seen>>,
}

impl Written {
    /// Hashes what is at `path`. A link to a file is a source in all but name, and is stamped as one.
    pub fn stamp(path: &[u8], as_source: bool) -> io::Result<Self> {
        let stamp_one = |path: &[u8], own: Status| {
            let status = own.followed(path);
            if status.is_broken_link() {
                return Err(broken_link(path));
            }
            if as_source || own.is_symlink { Stamp::of_source(path, &status) } else { Stamp::by_content(path, &status) }
        };
        let own = Status::own(path)?;
        if !own.is_folder() {
            return Ok(Self { path: path.into(), stamp: stamp_one(path, own)?, entries: None });
        }
        let mut entries = Vec::new();
        for (name, own) in entries_of(path)? {
            let stamp = stamp_one(&[path, &name].join(&b'/'), own)?;
            entries.push(Seen { path: name, stamp });
        }
        Ok(Self { path: path.into(), stamp: Self::folder_stamp(&entries), entries: Some(entries) })
    }

    pub fn folder_stamp(entries: &[Seen]) -> Stamp {
        let mut stamp = Stamp { kind: FileKind::Folder, ..Stamp::default() };
        for entry in entries {
            stamp.stat.size += entry.stamp.stat.size;
            stamp.content = stamp.content.plus(Digest::of_pair(&entry.path, entry.stamp.content));
        }
        stamp
    }

    /// Itself or, for a folder, its entries, by their whole paths.
    pub fn files(&self) -> impl Iterator<Item = (BString, Stamp)> {
        let inside = self.entries.iter().flatten();
        let inside = inside.map(|entry| ([self.path.as_slice(), &entry.path].join(&b'/').into(), entry.stamp));
        self.entries.is_none().then(|| (self.path.clone(), self.stamp)).into_iter().chain(inside)
    }
}

/// An output that is, or holds, a link that leads nowhere.
#[derive(Debug, thiserror::Error)]
#[error("its output {link} is a broken symlink to {target}; copy the data, link with `ln -sr`, or remove the link")]
pub struct BrokenLink {
    link: BString,
    target: String,
}

fn broken_link(path: &[u8]) -> io::Error {
    let target = fs::read_link(as_path(path)).unwrap_or_default().display().to_string();
    io::Error::other(BrokenLink { link: path.into(), target })
}

/// The files, links and empty folders at any depth in `folder`, sorted, by their path within. Links are not followed.
pub fn entries_of(folder: &[u8]) -> io::Result<Vec<(BString, Status)>> {
    let mut entries = Vec::new();
    let mut unlisted: Vec<Option<(BString, Status)>> = vec![None];
    while let Some(inner) = unlisted.pop() {
        let within = inner.as_ref().map_or(Vec::new(), |(name, _)| [name, b"/".as_slice()].concat());
        let mut names = Vec::new();
        for entry in fs::read_dir(as_path(folder).join(as_path(&within)))? {
            let name = entry?.file_name();
            // NFS keeps a removed file under such a name for as long as it is open.
            if !name.as_bytes().strip_prefix(b".nfs").is_some_and(|id| id.iter().all(u8::is_ascii_hexdigit)) {
                names.push(BString::from([&within, name.as_bytes()].concat()));
            }
        }
        entries.extend(inner.filter(|_| names.is_empty()));
        let statuses = super::in_parallel(&names, |name| Status::own(&[folder, name].join(&b'/')));
        for (name, own) in names.into_iter().zip(statuses) {
            let own = own?;
            if own.is_folder() { unlisted.push(Some((name, own))) } else { entries.push((name, own)) }
        }
    }
    entries.sort_unstable_by(|a, b| a.0.cmp(&b.0));
    Ok(entries)
}

/// The size of a file, or of all files in a folder. A link counts as the file that it leads to.
pub fn size_of(path: &[u8]) -> io::Result<u64> {
    let status = Status::fresh(path).filter(|it| !it.is_broken_link()).ok_or(ErrorKind::NotFound)?;
    if !status.is_folder() {
        return Ok(status.stat.size);
    }
    let followed = entries_of(path)?.into_iter().map(|(name, own)| own.followed(&[path, &name].join(&b'/')));
    Ok(followed.filter(Status::is_file).map(|file| file.stat.size).sum())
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
