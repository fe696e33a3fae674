//! Files as they are now, with no more looking inside them than is needed.

use std::io;
use std::os::unix::fs::MetadataExt;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Entry, Ledger};
use crate::lang::Bytes;
use crate::plan::{folders_above, in_parallel};
use crate::record::{Digest, STATE_FOLDER, Seen, Stamp, Stat, Written, as_path, entries_of, now_ms};

/// A file this fresh could change again within its file system's tick, and keep its times.
const RACY_NANOSECONDS: i64 = 2_000_000_000;

#[derive(Clone, Copy, Debug)]
pub struct Sighting {
    pub stat: Stat,
    pub is_folder: bool,
    /// A symbolic or hard link, whose data has another name and can change through that.
    pub is_link: bool,
}

impl Sighting {
    pub fn of(path: &[u8]) -> Option<Self> {
        let own = std::fs::symlink_metadata(as_path(path)).ok()?;
        let stat = if own.is_symlink() { Stat::of(path)? } else { Stat::from(&own) };
        Some(Self { stat, is_folder: own.is_dir(), is_link: own.is_symlink() || own.is_file() && own.nlink() > 1 })
    }
}

#[derive(Default)]
pub struct Disk {
    prefetched: FxHashMap<Bytes, Option<Sighting>>,
    /// Folders that were looked for. While nothing runs, all below one that is absent is absent too.
    folders: Option<FxHashMap<Box<[u8]>, bool>>,
    /// The folders that have been refreshed since a task last ended.
    refreshed: FxHashSet<Digest>,
}

impl Disk {
    /// Says whether files may be changing because tasks run.
    pub fn set_still(&mut self, is_still: bool) {
        *self = Self { folders: is_still.then(FxHashMap::default), ..Self::default() };
    }

    fn is_surely_absent(&mut self, path: &[u8]) -> bool {
        fn is_absent(folders: &mut FxHashMap<Box<[u8]>, bool>, folder: &[u8]) -> bool {
            if let Some(known) = folders.get(folder) {
                return *known;
            }
            let is_parent_absent = folders_above(folder).next().is_some_and(|parent| is_absent(folders, parent));
            // Only near the top is a folder likely to hold enough outputs to be worth a call of its own.
            let is_near_top = folders_above(folder).nth(1).is_none() || folders.len() < 64;
            if is_parent_absent || !is_near_top {
                return is_parent_absent;
            }
            *folders.entry(folder.into()).or_insert(!as_path(folder).exists())
        }
        let parent = folders_above(path).next().filter(|_| path.len() < 4096);
        self.folders.as_mut().zip(parent).is_some_and(|(folders, parent)| is_absent(folders, parent))
    }

    /// Looks at many paths at once, for the calls to [`Disk::look`] that follow.
    pub fn prefetch(&mut self, mut paths: Vec<Bytes>) {
        paths.retain(|path| !self.is_surely_absent(path));
        let plain: Vec<&[u8]> = paths.iter().map(|path| &**path).collect();
        let sightings = in_parallel(&plain, |path| Sighting::of(path));
        self.prefetched.clear();
        self.prefetched.extend(paths.into_iter().zip(sightings));
    }

    pub fn look(&mut self, path: &[u8]) -> Option<Sighting> {
        match self.prefetched.get(path) {
            Some(known) => *known,
            None => (!self.is_surely_absent(path)).then(|| Sighting::of(path))?,
        }
    }

    /// Gives `seen` if that is the file as a node `recorded` it. Otherwise this machine may be behind, and looks again.
    pub fn confirm(&mut self, path: &[u8], seen: Option<Sighting>, recorded: &Stamp) -> Option<Sighting> {
        match seen {
            Some(seen) if seen.is_folder || recorded.vouches_for(&seen.stat) => return Some(seen),
            Some(_) => Stat::refresh(path),
            // Temporary outputs are absent by the million, and one refresh serves for all in a folder.
            None => {
                let folder = as_path(path).with_file_name(".").into_os_string().into_encoded_bytes();
                if self.refreshed.insert(Digest::of(&folder)) {
                    Stat::refresh(&folder);
                }
            }
        }
        let now = Sighting::of(path);
        if self.folders.is_some() && (seen.is_some() || now.is_some()) {
            self.prefetched.insert(path.into(), now);
        }
        now
    }

    /// A task has ended, so what was refreshed may be behind again.
    pub fn note_writes(&mut self) {
        self.refreshed.clear();
    }
}

/// The stamp of a file that looks like `now`. `recorded` is an earlier one, whose content it may still have.
pub fn stamp_of(ledger: &mut Ledger, path: &[u8], now: Stat, recorded: Option<&Stamp>) -> io::Result<Stamp> {
    let vouches = |stamp: &&Stamp| stamp.vouches_for(&now);
    if let Some(known) = recorded.filter(vouches).or_else(|| ledger.seen.get(&Digest::of(path)).filter(vouches)) {
        return Ok(Stamp { stat: now, content: known.content });
    }
    let metadata = Stat::metadata(path)?;
    let mut stamp = Stamp::of_source(path, &metadata)?;
    // A large output was hashed by its worker, so only its content can show that it is still the same.
    let may_be_same = |old: &&Stamp| old.stat.size == now.size && old.content != stamp.content && !old.is_by_time();
    if recorded.filter(may_be_same).is_some() && !now.is_small() {
        stamp = Stamp::by_content(path, &metadata)?;
    }
    let is_racy = now.is_small() && (now_ms() as i64 * 1_000_000).abs_diff(stamp.stat.ctime) < RACY_NANOSECONDS as u64;
    if !is_racy {
        ledger.add(Entry::Seen(Seen { path: path.into(), stamp }));
    }
    Ok(stamp)
}

/// The stamp of all that is in a source folder, and in the folders that it links to.
pub fn stamp_of_folder(ledger: &mut Ledger, folder: &[u8]) -> io::Result<Stamp> {
    let identity = |metadata: &std::fs::Metadata| (metadata.dev(), metadata.ino());
    let mut seen = FxHashSet::from_iter([identity(&Stat::metadata(folder)?)]);
    let (mut entries, mut unlisted) = (Vec::new(), vec![Vec::new()]);
    while let Some(within) = unlisted.pop() {
        for (name, own) in entries_of(&[folder, &within].join(&b'/'))? {
            let name = [&within, name.as_slice()].concat();
            let path = [folder, &name].join(&b'/');
            if name.split(|byte| *byte == b'/').any(|part| part == STATE_FOLDER.as_bytes()) {
                continue;
            }
            let metadata = if own.is_symlink() { Stat::metadata(&path)? } else { own };
            if metadata.is_dir() {
                unlisted.extend(seen.insert(identity(&metadata)).then(|| [&name, b"/".as_slice()].concat()));
            } else {
                entries.push(Seen { path: name.into(), stamp: stamp_of(ledger, &path, Stat::from(&metadata), None)? });
            }
        }
    }
    Ok(Written::folder_stamp(&entries))
}
