//! The other spellings that symbolic links give a path.
//!
//! A path keeps the spelling that the workflow gave it, so that moving `results` to scratch and linking it back changes
//! nothing on record. Two paths are the same file if any of their spellings are the same.

use std::cell::RefCell;
use std::fs;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use rustc_hash::FxHashMap;

use super::paths::{Root, folders_above};
use crate::lang::Bytes;
use crate::record::{FileMetadata, as_path, folder_of, in_parallel};

/// The same limit as in Linux. It stops a loop of links from being followed for ever.
const MOST_LINKS_FOLLOWED: usize = 40;
/// A folder is listed once this many of its subfolders have been asked about, as with one for each sample.
const LOOKUPS_BEFORE_LISTING: u32 = 16;

#[derive(Clone)]
enum Folder {
    Absent,
    /// Neither it nor a folder above it is a link.
    Real,
    /// Its spelling, with the first link on the way to it followed.
    Linked(Bytes),
}

enum Children {
    LookedUp(u32),
    /// Its folders and links, with whether each is a link.
    Listed(FxHashMap<Box<[u8]>, bool>),
}

pub struct Symlinks {
    root: Root,
    folders: RefCell<FxHashMap<Box<[u8]>, Folder>>,
    children: RefCell<FxHashMap<Box<[u8]>, Children>>,
    /// Where the paths lead that are links themselves, as far as [`Symlinks::follow`] was told of them.
    targets: RefCell<FxHashMap<Bytes, Bytes>>,
}

impl Symlinks {
    pub fn new(root: Root) -> Self {
        let (folders, children, targets) = Default::default();
        Self { root, folders, children, targets }
    }

    /// The other spellings of the normal `path`, each with one more link followed.
    pub fn aliases(&self, path: &[u8]) -> impl Iterator<Item = Bytes> + use<'_> {
        let next = |path: &[u8]| self.through_folder(path).or_else(|| self.targets.borrow().get(path).cloned());
        std::iter::successors(next(path), move |path| next(path)).take(MOST_LINKS_FOLLOWED)
    }

    /// The aliases that links among its folders give. If `path` is a link itself, that is not followed, since an
    /// output replaces the link.
    pub fn aliases_of_place(&self, path: &[u8]) -> impl Iterator<Item = Bytes> + use<'_> {
        std::iter::successors(self.through_folder(path), |path| self.through_folder(path)).take(MOST_LINKS_FOLLOWED)
    }

    /// `path`, then its [`Symlinks::aliases`].
    pub fn spellings(&self, path: &[u8]) -> impl Iterator<Item = Bytes> + use<'_> {
        std::iter::once(path.into()).chain(self.aliases(path))
    }

    /// `path`, then its [`Symlinks::aliases_of_place`].
    pub fn spellings_of_place(&self, path: &[u8]) -> impl Iterator<Item = Bytes> + use<'_> {
        std::iter::once(path.into()).chain(self.aliases_of_place(path))
    }

    /// The spelling of that place which has no link among its folders.
    pub fn real(&self, path: &[u8]) -> Bytes {
        self.aliases_of_place(path).last().unwrap_or_else(|| path.into())
    }

    /// Reads those of `paths` that are links themselves. That costs a call each, so it is not done for every path.
    pub fn follow(&self, mut paths: Vec<Bytes>) {
        for _ in 0..MOST_LINKS_FOLLOWED {
            if paths.is_empty() {
                return;
            }
            let places: Vec<Bytes> = paths.drain(..).map(|path| self.real(&path)).collect();
            let read = in_parallel(&Vec::from_iter(places.iter().map(|place| &**place)), |place| read_link(place));
            for (place, target) in places.into_iter().zip(read) {
                let Some(target) = target.map(|target| self.root.normal(&target.into())) else {
                    self.targets.borrow_mut().remove(&place);
                    continue;
                };
                self.targets.borrow_mut().insert(place, target.clone());
                paths.push(target);
            }
        }
    }

    /// As [`Symlinks::follow`], for one that is meant as a folder. It is read only once.
    pub fn follow_folder(&self, folder: &[u8]) {
        let mut place = self.real(folder);
        for _ in 0..MOST_LINKS_FOLLOWED {
            let Folder::Linked(target) = self.folder(&place) else { return };
            self.targets.borrow_mut().insert(place, target.clone());
            place = self.real(&target);
        }
    }

    fn through_folder(&self, path: &[u8]) -> Option<Bytes> {
        if path.starts_with(b"../") || path == b".." {
            return Some(self.root.resolve(path).into());
        }
        let folder = folders_above(path).next()?;
        let Folder::Linked(target) = self.folder(folder) else { return None };
        Some(self.joined(&target, &path[folder.len()..]))
    }

    fn joined(&self, folder: &[u8], rest: &[u8]) -> Bytes {
        self.root.normal(&[folder, rest].concat().into())
    }

    fn folder(&self, path: &[u8]) -> Folder {
        if let Some(known) = self.folders.borrow().get(path) {
            return known.clone();
        }
        // No file system takes such a path, and it must not exhaust the stack.
        if path.len() >= crate::sys::file::PATH_MAX {
            return Folder::Absent;
        }
        match folders_above(path).next().map(|above| (self.folder(above), &path[above.len()..])) {
            Some((Folder::Absent, _)) => return Folder::Absent,
            Some((Folder::Linked(target), rest)) => return Folder::Linked(self.joined(&target, rest)),
            _ => {}
        }
        if let Some(listed) = self.listed(path) {
            return listed;
        }
        let found = match FileMetadata::own(path) {
            Ok(own) if own.is_folder() => Folder::Real,
            Ok(own) if own.is_symlink => {
                read_link(path).map_or(Folder::Absent, |target| Folder::Linked(self.root.normal(&target.into())))
            }
            _ => Folder::Absent,
        };
        self.folders.borrow_mut().insert(path.into(), found.clone());
        found
    }

    /// What the listing of the folder above says about it. `None` if there is none yet, or it is a link.
    fn listed(&self, path: &[u8]) -> Option<Folder> {
        let (above, mut children) = (folder_of(path), self.children.borrow_mut());
        if !children.contains_key(above) {
            children.insert(above.into(), Children::LookedUp(0));
        }
        let children = children.get_mut(above)?;
        if let Children::LookedUp(count) = children {
            *count += 1;
            *children = Children::Listed((*count == LOOKUPS_BEFORE_LISTING).then(|| list(above))??);
        }
        let Children::Listed(names) = children else { return None };
        match names.get(as_path(path).file_name()?.as_bytes()) {
            None => Some(Folder::Absent),
            Some(is_link) => (!is_link).then_some(Folder::Real),
        }
    }
}

/// As a path from the folder of the run.
fn read_link(path: &[u8]) -> Option<Vec<u8>> {
    let target = fs::read_link(as_path(path)).ok()?;
    Some(as_path(folder_of(path)).join(target).into_os_string().into_vec())
}

fn list(folder: &[u8]) -> Option<FxHashMap<Box<[u8]>, bool>> {
    let mut names = FxHashMap::default();
    for entry in fs::read_dir(as_path(folder)).ok()? {
        let entry = entry.ok()?;
        let kind = entry.file_type().ok()?;
        names.extend((!kind.is_file()).then(|| (entry.file_name().as_bytes().into(), kind.is_symlink())));
    }
    Some(names)
}
