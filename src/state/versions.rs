//! Which content a file has, with no more looking inside it than is needed.

use std::io;

use bstr::BString;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Entry, Ledger};
use crate::record::{Digest, FileKind, Hashed, Seen, Stamp, Status, hash_file, now_ms};

/// A file this fresh could change again within its file system's tick, and keep its times.
const RACY_NANOSECONDS: u64 = 2_000_000_000;
/// How much of large files one command reads without more ado. Past that, one that has kept its mtime is known by its
/// sample, so that moving a project costs no reading of all its data, and one that was touched is left to a job.
const MOST_REREAD: u64 = 1 << 30;

/// What the ledger knows of files.
#[derive(Default)]
pub struct Versions {
    /// By path, as a manager last saw it.
    seen: FxHashMap<Digest, Stamp>,
    /// By the name that a large file's version was given when it was sampled.
    hashes: FxHashMap<Digest, Digest>,
    /// By path, the version that was hashed last.
    last_hashed: FxHashMap<Digest, Digest>,
    reread: u64,
    pub touched: Touched,
}

/// Large files with a new mtime, and the size and sample that they had. Only reading them shows whether they changed.
#[derive(Default)]
pub struct Touched {
    /// While this holds, such a file is taken for unchanged, and is noted here for a job to read.
    pub is_left_to_jobs: bool,
    /// By path.
    unread: FxHashMap<BString, Stamp>,
    /// The one that was asked about last, until that is taken.
    last: Option<BString>,
    /// The versions that jobs have had their turn at.
    tried: FxHashSet<Digest>,
}

impl Touched {
    pub(super) fn take_last(&mut self) -> Option<BString> {
        self.last.take()
    }

    /// Whether the task at hand has come across one.
    pub(super) fn is_pending(&self) -> bool {
        self.last.is_some()
    }

    pub(super) fn first_among<'a>(&self, mut files: impl Iterator<Item = &'a Seen>) -> Option<BString> {
        let found = (!self.unread.is_empty()).then(|| files.find(|file| self.unread.contains_key(&file.path)))?;
        found.map(|file| file.path.clone())
    }

    pub fn unread(&self) -> impl Iterator<Item = Seen> {
        self.unread.iter().map(|(path, stamp)| Seen { path: path.clone(), stamp: *stamp })
    }

    /// What a job has failed to read will be read here.
    pub fn mark_tried(&mut self, file: &Seen) {
        self.unread.remove(&file.path);
        self.tried.insert(file.stamp.content);
    }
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

    /// `stamp`, with the `content` of `earlier` if the two are known to have the same bytes.
    pub(super) fn named_as(&self, stamp: Stamp, earlier: &Stamp) -> Stamp {
        match self.hash_of(&stamp).filter(|hash| self.hash_of(earlier) == Some(*hash)) {
            Some(_) => {
                Stamp { content: earlier.content, is_sampled: earlier.is_sampled || earlier.is_by_time(), ..stamp }
            }
            None => stamp,
        }
    }

    /// The hash of all its bytes, if they have been read.
    fn hash_of(&self, stamp: &Stamp) -> Option<Digest> {
        if stamp.is_sampled || stamp.is_by_time() { self.hash_of_version(stamp.content) } else { Some(stamp.content) }
    }
}

/// The stamp of the file that `now` describes. It has the `content` of `recorded` if it has that one's bytes.
pub fn stamp_of(ledger: &mut Ledger, path: &[u8], now: &Status, recorded: Option<&Stamp>) -> io::Result<Stamp> {
    let as_now = |known: &Stamp| Stamp { stat: now.stat, kind: FileKind::of(now), ..*known };
    if let Some(recorded) = recorded.filter(|recorded| recorded.vouches_for(&now.stat)) {
        return Ok(as_now(recorded));
    }
    let seen = ledger.versions.seen(path);
    let stamp = match seen.filter(|seen| seen.vouches_for(&now.stat)) {
        Some(seen) => as_now(&seen),
        None => {
            let mut stamp = Stamp::of_source(path, now)?;
            if stamp.is_sampled {
                match recognise(ledger, path, stamp, seen.iter().chain(recorded))? {
                    Some(recognised) => stamp = recognised,
                    None => {
                        return Ok(Stamp { is_sampled: true, ..as_now(recorded.or(seen.as_ref()).unwrap_or(&stamp)) });
                    }
                }
            }
            let age = (now_ms() as i64 * 1_000_000).abs_diff(stamp.stat.ctime);
            let mut noted = stamp;
            // It is still noted, for the day when the file has been archived, but then vouches for nothing.
            if stamp.stat.is_small() && age < RACY_NANOSECONDS {
                noted.stat.ctime = 0;
            }
            note(ledger, path, noted);
            stamp
        }
    };
    Ok(recorded.map_or(stamp, |recorded| ledger.versions.named_as(stamp, recorded)))
}

pub(super) fn note(ledger: &mut Ledger, path: &[u8], stamp: Stamp) {
    if ledger.versions.seen(path) != Some(stamp) {
        ledger.add(Entry::Seen(Seen { path: path.into(), stamp }));
    }
}

/// Gives a large file that has just been `sampled` the content of an `earlier` stamp, if it still has that.
/// `None`: that is left to a job to find out.
fn recognise<'a>(
    ledger: &mut Ledger,
    path: &[u8],
    sampled: Stamp,
    earlier: impl Iterator<Item = &'a Stamp>,
) -> io::Result<Option<Stamp>> {
    let (size, version) = (sampled.stat.size, sampled.content);
    let mut hash = ledger.versions.hash_of_version(version);
    for old in earlier.filter(|old| old.stat.size == size && [0, sampled.sample].contains(&old.sample)) {
        let (has_its_mtime, old_hash) = (sampled.stat.has_mtime_of(&old.stat), ledger.versions.hash_of(old));
        let Versions { touched, reread, .. } = &mut ledger.versions;
        if let (None, Some(old_hash)) = (hash, old_hash) {
            let is_cheap = *reread + size <= MOST_REREAD;
            // Files of one format may differ in few bytes, and get one mtime from the archive that they came in.
            let is_retargeted =
                sampled.kind.is_symlink() && old.kind.is_symlink() && sampled.stat.inode != old.stat.inode;
            let found = if !is_cheap && has_its_mtime && !is_retargeted {
                old_hash
            } else if !is_cheap && touched.is_left_to_jobs && !touched.tried.contains(&version) {
                touched.unread.insert(path.into(), sampled);
                touched.last = Some(path.into());
                return Ok(None);
            } else {
                *reread += size;
                hash_file(path, size, || true)?
            };
            ledger.add(Entry::Hashed(Hashed { path: path.into(), version, hash: found }));
            hash = Some(found);
        }
        if hash.zip(old_hash).map_or(has_its_mtime, |(hash, old_hash)| hash == old_hash) {
            return Ok(Some(Stamp { content: old.content, is_sampled: old.is_sampled || old.is_by_time(), ..sampled }));
        }
    }
    Ok(Some(sampled))
}
