//! What the file system says about paths, asked once, and many at a time.

use std::cell::RefCell;

use rustc_hash::FxHashMap;

use crate::lang::Bytes;
use crate::record::FileMetadata;

/// Files that no task writes, as they were when first asked about.
#[derive(Default)]
pub struct Sources(RefCell<FxHashMap<Bytes, Option<FileMetadata>>>);

impl Sources {
    /// `None` for a broken link too.
    pub fn get(&self, path: &Bytes) -> Option<FileMetadata> {
        let found = *self.0.borrow_mut().entry(path.clone()).or_insert_with(|| FileMetadata::fresh(path));
        found.filter(|found| !found.is_broken_link())
    }

    pub fn is_known_file(&self, path: &[u8]) -> bool {
        self.0.borrow().get(path).is_some_and(|found| found.is_some_and(|found| found.is_file()))
    }

    pub fn forget(&self, path: &[u8]) {
        self.0.borrow_mut().remove(path);
    }

    /// Gives the symbolic links among those that are new to it.
    pub fn look_up_all<'a>(&self, paths: impl Iterator<Item = &'a Bytes>) -> Vec<Bytes> {
        let mut known = self.0.borrow_mut();
        let unknown = paths.filter(|path| !known.contains_key(*path) && known.insert((*path).clone(), None).is_none());
        let unknown: Vec<&[u8]> = unknown.map(|path| &**path).collect();
        let mut links = Vec::new();
        for (path, found) in unknown.iter().zip(FileMetadata::of_all(&unknown)) {
            known.get_mut(*path).into_iter().for_each(|entry| *entry = found);
            links.extend(found.filter(|found| found.is_symlink).map(|_| Bytes::from(*path)));
        }
        links
    }
}
