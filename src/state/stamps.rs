//! Finds out which content a file has, reading as little of it as possible.

use std::io;

use super::entry::Entry;
use super::ledger::Ledger;
use super::versions::with_content_of;
use crate::record::{FileKind, FileMetadata, Hashed, Stamp, hash_file, now_ms};

/// A file this fresh could change again within one tick of its file system's clock, and keep its times.
const RACY_NANOSECONDS: u64 = 2_000_000_000;

/// The stamp of the file that `now` describes. If its bytes are those of `recorded`, so is its `content`.
pub fn stamp_of(ledger: &mut Ledger, path: &[u8], now: &FileMetadata, recorded: Option<&Stamp>) -> io::Result<Stamp> {
    let as_now = |known: &Stamp| Stamp { stat: now.stat, kind: FileKind::of(now), ..*known };
    if let Some(recorded) = recorded.filter(|recorded| recorded.vouches_for(&now.stat)) {
        return Ok(as_now(recorded));
    }
    let seen = ledger.versions.seen(path);
    let stamp = match seen.filter(|seen| seen.vouches_for(&now.stat)) {
        Some(seen) => as_now(&seen),
        None => {
            let fresh = Stamp::of_source(path, now)?;
            let Some(stamp) = recognise(ledger, path, fresh, seen.iter().chain(recorded))? else {
                // Until a job has read it, it counts as unchanged.
                return Ok(Stamp { is_sampled: true, ..as_now(recorded.or(seen.as_ref()).unwrap_or(&fresh)) });
            };
            ledger.note_stamp(path, without_racy_times(stamp));
            stamp
        }
    };
    Ok(recorded.map_or(stamp, |recorded| ledger.versions.unify(stamp, recorded)))
}

/// A fresh file is recorded without its ctime, so that it is hashed again next time. Its content is still needed, in
/// case it is archived before then.
fn without_racy_times(mut stamp: Stamp) -> Stamp {
    let age = (now_ms() as i64 * 1_000_000).abs_diff(stamp.stat.ctime);
    if stamp.stat.is_small() && age < RACY_NANOSECONDS {
        stamp.stat.ctime = 0;
    }
    stamp
}

/// Gives a large file, which has only been sampled, the content of an `earlier` stamp if it has the same bytes.
/// `None`: a job is to find that out.
fn recognise<'a>(
    ledger: &mut Ledger,
    path: &[u8],
    fresh: Stamp,
    earlier: impl Iterator<Item = &'a Stamp>,
) -> io::Result<Option<Stamp>> {
    if !fresh.is_sampled {
        return Ok(Some(fresh));
    }
    let (size, version) = (fresh.stat.size, fresh.content);
    let mut hash = ledger.versions.hash_of_version(version);
    for old in earlier.filter(|old| old.stat.size == size && [0, fresh.sample].contains(&old.sample)) {
        let (has_same_mtime, old_hash) = (fresh.stat.has_mtime_of(&old.stat), ledger.versions.hash_of(old));
        if let (None, Some(old_hash)) = (hash, old_hash) {
            let touched = &mut ledger.versions.touched;
            let is_costly = !touched.is_within_budget(size);
            // Two files from one archive may have the same size, sample and mtime, and still differ.
            let is_relinked = fresh.kind.is_symlink() && old.kind.is_symlink() && fresh.stat.inode != old.stat.inode;
            let found = if is_costly && has_same_mtime && !is_relinked {
                // Otherwise, moving a project would mean reading all its data.
                old_hash
            } else if is_costly && touched.try_defer(path, fresh) {
                return Ok(None);
            } else {
                touched.count_read(size);
                hash_file(path, size, || true)?
            };
            ledger.add(Entry::Hashed(Hashed { path: path.into(), version, hash: found }));
            hash = Some(found);
        }
        if hash.zip(old_hash).map_or(has_same_mtime, |(hash, old_hash)| hash == old_hash) {
            return Ok(Some(with_content_of(old, fresh)));
        }
    }
    Ok(Some(fresh))
}

/// In nanoseconds, and early by one tick of the clock that files get their times from.
pub fn as_file_time(at_ms: u64) -> i64 {
    const CLOCK_TICK_MS: i64 = 10;
    (at_ms as i64 - CLOCK_TICK_MS).saturating_mul(1_000_000)
}
