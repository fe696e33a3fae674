//! What the ledger knows about the contents of files.
//!
//! A small file is known by its hash. A large one is first known by a *version*: a digest of its size, its times and
//! a sample of its bytes. The hash of that version is added once a job has read the whole file.

use bstr::BString;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::record::{Digest, Hashed, Seen, Stamp};

/// How many bytes of large files one command may read itself.
const READ_BUDGET: u64 = 1 << 30;

#[derive(Default)]
pub struct Versions {
    /// By path, as a manager last saw it.
    seen: FxHashMap<Digest, Stamp>,
    /// By version.
    hashes: FxHashMap<Digest, Digest>,
    /// By path, the version that was hashed last.
    last_hashed: FxHashMap<Digest, Digest>,
    pub touched: TouchedFiles,
}

impl Versions {
    pub(super) fn add_seen(&mut self, seen: &Seen) {
        self.seen.insert(Digest::of(&seen.path), seen.stamp);
    }

    pub(super) fn add_hashed(&mut self, hashed: &Hashed) {
        self.hashes.insert(hashed.version, hashed.hash);
        self.last_hashed.insert(Digest::of(&hashed.path), hashed.version);
    }

    pub fn seen(&self, path: &[u8]) -> Option<Stamp> {
        self.seen.get(&Digest::of(path)).copied()
    }

    pub(super) fn hash_of_version(&self, version: Digest) -> Option<Digest> {
        self.hashes.get(&version).copied()
    }

    pub(super) fn last_hashed(&self, path: &[u8]) -> Option<Digest> {
        (!self.last_hashed.is_empty()).then(|| self.last_hashed.get(&Digest::of(path)).copied())?
    }

    pub(super) fn has_large_files(&self) -> bool {
        !self.hashes.is_empty()
    }

    /// The hash of all its bytes, if they have been read.
    pub(super) fn hash_of(&self, stamp: &Stamp) -> Option<Digest> {
        if stamp.is_sampled || stamp.is_by_time() { self.hash_of_version(stamp.content) } else { Some(stamp.content) }
    }

    /// `stamp`, with the `content` of `earlier` if the two are known to have the same bytes.
    pub(super) fn unify(&self, stamp: Stamp, earlier: &Stamp) -> Stamp {
        let is_same = self.hash_of(&stamp).is_some_and(|hash| self.hash_of(earlier) == Some(hash));
        if is_same { with_content_of(earlier, stamp) } else { stamp }
    }
}

pub fn with_content_of(earlier: &Stamp, stamp: Stamp) -> Stamp {
    Stamp { content: earlier.content, is_sampled: earlier.is_sampled || earlier.is_by_time(), ..stamp }
}

/// Large files with a new mtime, but the same size and sample. Only reading them shows whether they changed, and a
/// login node is no place to read terabytes.
#[derive(Default)]
pub struct TouchedFiles {
    /// How much of the budget is used.
    bytes_read: u64,
    /// While this is set, such a file counts as unchanged, and is queued for a job to read.
    may_defer: bool,
    /// The queue, by path.
    unread: FxHashMap<BString, Stamp>,
    /// The file that was deferred last, while the current task was checked.
    latest: Option<BString>,
    /// The versions that a job has tried to read.
    tried: FxHashSet<Digest>,
}

impl TouchedFiles {
    pub fn unread(&self) -> impl Iterator<Item = Seen> {
        self.unread.iter().map(|(path, stamp)| Seen { path: path.clone(), stamp: *stamp })
    }

    /// If the job did not manage to hash the file, this process will.
    pub fn mark_tried(&mut self, file: &Seen) {
        self.unread.remove(&file.path);
        self.tried.insert(file.stamp.content);
    }

    pub(super) fn is_within_budget(&self, size: u64) -> bool {
        self.bytes_read + size <= READ_BUDGET
    }

    pub(super) fn count_read(&mut self, size: u64) {
        self.bytes_read += size;
    }

    pub(super) fn allow_deferring(&mut self, may_defer: bool) {
        (self.may_defer, self.latest) = (may_defer, None);
    }

    /// Queues the file for a job, if that is allowed and no job has tried it.
    pub(super) fn try_defer(&mut self, path: &[u8], sampled: Stamp) -> bool {
        let defers = self.may_defer && !self.tried.contains(&sampled.content);
        if defers {
            self.unread.insert(path.into(), sampled);
            self.latest = Some(path.into());
        }
        defers
    }

    pub(super) fn has_latest(&self) -> bool {
        self.latest.is_some()
    }

    pub(super) fn take_latest(&mut self) -> Option<BString> {
        self.latest.take()
    }

    pub(super) fn has_unread(&self) -> bool {
        !self.unread.is_empty()
    }

    pub(super) fn first_unread(&self, files: &[Seen]) -> Option<BString> {
        files.iter().map(|file| &file.path).find(|path| self.unread.contains_key(*path)).cloned()
    }
}
