//! The file on the node that a task's processes append their events to, and what those say about each path.

use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use bstr::BString;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::lang::Bytes;
use crate::plan::{Root, within};
use crate::record::{FileMetadata, join, name_of, private_file};
use crate::sys::file::discard_start;
use crate::sys::preloaded::{Action, Event};

const READ_SIZE: usize = 64 << 10;
/// What has been read is given back to the file system in pieces of this size.
const DISCARD_SIZE: u64 = 1 << 20;

/// One task uses it at a time, and the next goes on at its end.
pub struct EventLog {
    file: File,
    path: PathBuf,
    buffer: Box<[u8]>,
    /// How much of the file has been read, and how much discarded.
    read: u64,
    discarded: u64,
    is_damaged: bool,
}

/// A file as a process found it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Version {
    pub size: u64,
    pub mtime: i64,
    pub inode: u64,
}

impl Version {
    pub fn is(&self, now: &FileMetadata) -> bool {
        (self.size, self.mtime) == (now.stat.size, now.stat.mtime)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lister {
    Import,
    Display,
    Shell,
    Program,
    Copier,
}

#[derive(Clone, Copy, Debug)]
pub struct Listed {
    /// Of several, the one whose listing says the most about the task's inputs.
    pub by: Lister,
    /// When that was, and the folder's mtime then.
    pub at: i64,
    pub mtime: i64,
}

/// All that a task did with one path.
#[derive(Clone, Copy, Debug, Default)]
pub struct Access {
    /// When it first read or ran the file, if the task had not made that itself.
    pub read: Option<Version>,
    pub has_run: bool,
    pub is_created: bool,
    /// It read the file after it had made it.
    pub is_read_back: bool,
    pub is_modified: bool,
    pub is_appended: bool,
    pub is_removed: bool,
    /// It looked in vain, before it did anything else with the path.
    pub is_missed: bool,
    pub listed: Option<Listed>,
}

impl Access {
    pub fn is_written(&self) -> bool {
        self.is_created || self.is_modified || self.is_appended || self.is_removed
    }
}

#[derive(Default)]
pub struct Accesses {
    /// By normal path.
    pub paths: FxHashMap<Bytes, Access>,
    /// The patterns that were given to `glob`, as normal paths.
    pub patterns: FxHashSet<Bytes>,
    /// The programs that were about to start, by path or by name, each with whether it was sure to be unwatched.
    pub starting: FxHashMap<Bytes, bool>,
    /// The names of those that did report.
    pub reported: FxHashSet<Bytes>,
    pub first_program: Bytes,
    /// Events were lost, or there was no log at all.
    pub is_incomplete: bool,
    /// By inode, the files that are being renamed, with whether the task made them.
    moving: FxHashMap<u64, bool>,
}

impl EventLog {
    pub fn create_in(folder: &Path) -> io::Result<Self> {
        let path = folder.join(format!("{:08x}.events", fastrand::u32(..)));
        let file = private_file().create_new(true).open(&path)?;
        Ok(Self { file, path, buffer: vec![0; READ_SIZE].into(), read: 0, discarded: 0, is_damaged: false })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whether it is still there, and has been read to its end.
    pub fn is_intact(&self) -> bool {
        !self.is_damaged && self.file.metadata().is_ok_and(|it| it.nlink() > 0 && it.len() == self.read)
    }

    pub fn read_into(&mut self, accesses: &mut Accesses, root: &Root, links: &FolderLinks) {
        let (mut has_more, moved_to) = (true, std::env::current_dir().unwrap_or_default());
        while has_more && !self.is_damaged {
            let count = self.file.read_at(&mut self.buffer, self.read).unwrap_or(0);
            let mut unread = &self.buffer[..count];
            while let Some(event) = Event::take(&mut unread).map_err(|_| self.is_damaged = true).ok().flatten() {
                accesses.add(&event, normal_path(&event, root, links, moved_to.as_os_str().as_encoded_bytes()));
            }
            self.read += (count - unread.len()) as u64;
            has_more = count == READ_SIZE && unread.len() < count;
        }
        if self.read - self.discarded >= DISCARD_SIZE {
            self.discarded = self.read;
            discard_start(&self.file, self.read);
        }
    }
}

/// The links to folders at the top of the project, each with where it leads. After `cd results`, or in an open folder,
/// the kernel reports only the latter.
pub struct FolderLinks(Vec<(BString, BString)>);

impl FolderLinks {
    pub fn at_top() -> Self {
        let entries = std::fs::read_dir(".").into_iter().flatten().flatten();
        let links = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink()));
        let with_target = |link: std::fs::DirEntry| {
            let target = link.path().canonicalize().ok().filter(|it| it.is_dir())?;
            Some((link.file_name().into_encoded_bytes().into(), target.into_os_string().into_encoded_bytes().into()))
        };
        Self(links.filter_map(with_target).collect())
    }

    fn respell(&self, folder: &[u8], root: &Root) -> Option<BString> {
        self.0.iter().filter(|(_, target)| !root.is_under(target)).find_map(|(link, target)| {
            if folder == *target { Some(link.clone()) } else { Some(join(link, within(target, folder)?)) }
        })
    }
}

/// A path that was relative to a folder in the project stays relative, so that it moves with the project.
/// `now` is the project's folder, which differs from `root` if it has been moved during the job.
fn normal_path(Event { folder, path, .. }: &Event, root: &Root, links: &FolderLinks, now: &[u8]) -> Bytes {
    let joined = match within(&root.absolute, folder).or_else(|| within(now, folder)) {
        _ if folder.is_empty() || **folder == *root.absolute || *folder == now => (*path).into(),
        Some(inner) => [inner, path].join(&b'/').into(),
        None => [links.respell(folder, root).as_deref().map_or(*folder, Vec::as_slice), path].join(&b'/').into(),
    };
    root.normal(&joined)
}

impl Accesses {
    fn add(&mut self, event: &Event, path: Bytes) {
        let version = Version { size: event.size as u64, mtime: event.mtime, inode: event.inode };
        match event.action {
            Action::Globbed => {
                self.patterns.insert(path);
                return;
            }
            Action::Running => _ = self.reported.insert(name_of(&path).into()),
            Action::Starting | Action::StartingUnwatched => {
                *self.starting.entry(path.clone()).or_default() |= event.action == Action::StartingUnwatched;
                if version == Version::default() {
                    return;
                }
            }
            _ => {}
        }
        let access = self.paths.entry(path).or_default();
        let mut list = |by: Lister| {
            let listed = access.listed.get_or_insert(Listed { by, at: event.size, mtime: event.mtime });
            listed.by = listed.by.max(by);
        };
        match event.action {
            Action::Listed => list(Lister::Program),
            Action::ListedByShell => list(Lister::Shell),
            Action::ListedForImport => list(Lister::Import),
            Action::ListedForDisplay => list(Lister::Display),
            // To replace a file that it has read, as `sed -i` does, is to edit it.
            Action::Created if access.read.is_some() => access.is_modified = true,
            Action::Created => access.is_created = true,
            Action::Modified => access.is_modified = true,
            Action::ListedWhole => list(Lister::Copier),
            Action::Appended => access.is_appended = true,
            Action::Removed => access.is_removed = true,
            Action::MovedFrom => {
                access.is_removed = true;
                self.moving.insert(event.inode, access.is_created);
            }
            // A file of the user's stays the user's under its new name.
            Action::MovedTo if self.moving.remove(&event.inode) == Some(true) && access.read.is_none() => {
                access.is_created = true
            }
            Action::MovedTo => access.is_modified = true,
            Action::Found => access.is_missed = false,
            Action::Missed => access.is_missed |= access.read.is_none() && !access.is_written(),
            _ if access.is_created || access.is_modified && access.read.is_none() => access.is_read_back = true,
            action => {
                access.read.get_or_insert(version);
                access.has_run |= action != Action::Read;
            }
        }
    }
}
