//! Splits what a task read into the part that its step's other tasks read too, and the rest.

use std::sync::Mutex;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::record::{Digest, ReadSet, Trace, WorkerEvent, join};
use crate::worker::journal::Journal;
use crate::worker::lock;

/// A set with more paths is stored apart from its result.
const MOST_IN_RESULT: usize = 8;
/// No record may grow without bound.
const MOST_FILES_IN_SET: usize = 65_536;

#[derive(Default)]
pub struct SetSharing {
    /// By step, short hashes of the paths of the task that ended last.
    previous: Mutex<FxHashMap<String, FxHashSet<u32>>>,
    in_journal: Mutex<FxHashSet<Digest>>,
}

impl SetSharing {
    pub fn split(&self, step: &str, mut own: ReadSet, software: ReadSet, journal: &Journal) -> Trace {
        let mut trace = Trace { software: self.store(software, journal), ..Trace::default() };
        if own.count() == 0 {
            return trace;
        }
        let (previous, mut paths) = (lock(&self.previous).remove(step).unwrap_or_default(), FxHashSet::default());
        let mut is_common = |path: &[u8]| {
            let hash = Digest::of(path).short();
            paths.insert(hash);
            previous.contains(&hash)
        };
        let common = ReadSet {
            files: own.files.extract_if(.., |file| is_common(&file.path)).collect(),
            edited: own.edited.extract_if(.., |file| is_common(&file.path)).collect(),
            missing: own.missing.extract_if(.., |path| is_common(path)).collect(),
            listed: own.listed.extract_if(.., |path| is_common(path)).collect(),
            wildcards: own
                .wildcards
                .extract_if(.., |it| is_common(&join(&it.wildcard.folder, &it.wildcard.pattern)))
                .collect(),
            ..ReadSet::default()
        };
        lock(&self.previous).insert(step.to_owned(), paths);
        let apart = (own.count() > MOST_IN_RESULT).then(|| std::mem::take(&mut own));
        for mut set in [common].into_iter().chain(apart).filter(|set| set.count() > 0) {
            while set.files.len() > MOST_FILES_IN_SET {
                let files = set.files.split_off(set.files.len() - MOST_FILES_IN_SET);
                trace.shared.push(self.store(ReadSet { files, ..ReadSet::default() }, journal));
            }
            trace.shared.push(self.store(set, journal));
        }
        trace.own = (own.count() > 0).then(|| own.into());
        trace
    }

    /// Adds all that an `earlier` attempt read. The ledger has its sets already.
    pub fn include(&self, trace: &mut Trace, earlier: &Trace, journal: &Journal) {
        let own = earlier.own.iter().map(|own| self.store((**own).clone(), journal));
        trace.shared.extend(earlier.set_ids().chain(own).filter(|id| *id != trace.software));
        trace.shared.sort_unstable();
        trace.shared.dedup();
    }

    fn store(&self, set: ReadSet, journal: &Journal) -> Digest {
        // The lock is held while it is written, so that no other task's result comes before it.
        let (id, mut in_journal) = (set.id(), lock(&self.in_journal));
        if in_journal.insert(id) {
            journal.write(&WorkerEvent::ReadSet(id, set.into()));
        }
        id
    }
}
