//! Which content a file has, with no more looking inside it than is needed.

use std::io;

use rustc_hash::FxHashMap;

use super::{Entry, Ledger};
use crate::record::{Digest, FileKind, Hashed, Seen, Stamp, Status, hash_file, now_ms};

/// A file this fresh could change again within its file system's tick, and keep its times.
const RACY_NANOSECONDS: u64 = 2_000_000_000;
/// Large files that were copied or moved with their mtime are read in full, until one command has read this much of
/// them. The rest are known by their sample, so that moving a project does not cost a reading of all its data.
const MOST_REREAD: u64 = 2 << 30;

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
                stamp = recognise(ledger, path, stamp, seen.iter().chain(recorded))?;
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
    let hash = ledger.versions.hash_of(&stamp);
    Ok(match recorded.filter(|recorded| hash.is_some() && ledger.versions.hash_of(recorded) == hash) {
        Some(recorded) => Stamp { content: recorded.content, is_sampled: recorded.is_sampled, ..stamp },
        None => stamp,
    })
}

pub(super) fn note(ledger: &mut Ledger, path: &[u8], stamp: Stamp) {
    if ledger.versions.seen(path) != Some(stamp) {
        ledger.add(Entry::Seen(Seen { path: path.into(), stamp }));
    }
}

/// Gives a large file that has just been `sampled` the content of an `earlier` stamp, if it still has that.
fn recognise<'a>(
    ledger: &mut Ledger,
    path: &[u8],
    sampled: Stamp,
    earlier: impl Iterator<Item = &'a Stamp>,
) -> io::Result<Stamp> {
    let (size, mut hash) = (sampled.stat.size, None);
    for old in earlier.filter(|old| old.stat.size == size && [0, sampled.sample].contains(&old.sample)) {
        let (has_its_mtime, old_hash) = (sampled.stat.has_mtime_of(&old.stat), ledger.versions.hash_of(old));
        let is_cheap = ledger.versions.reread + size <= MOST_REREAD;
        if hash.is_none() && old_hash.is_some() && (is_cheap || !has_its_mtime) {
            // A version's name does not change with an edit that hides behind the old mtime.
            hash = ledger.versions.hash_of_version(sampled.content).filter(|_| !has_its_mtime);
            if hash.is_none() {
                let read = hash_file(path, size, || true)?;
                ledger.versions.reread += size;
                hash = Some(read);
                if ledger.versions.hash_of_version(sampled.content).is_none() {
                    ledger.add(Entry::Hashed(Hashed { path: path.into(), version: sampled.content, hash: read }));
                }
            }
        }
        if hash.zip(old_hash).map_or(has_its_mtime, |(hash, old_hash)| hash == old_hash) {
            return Ok(Stamp { content: old.content, is_sampled: old.is_sampled || old.is_by_time(), ..sampled });
        }
    }
    Ok(hash.map_or(sampled, |content| Stamp { content, is_sampled: false, ..sampled }))
}
