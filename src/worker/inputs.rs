//! Looks at a task's inputs before and after it runs, and at the files that words of its script name.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use bstr::{BString, ByteSlice};
use rustc_hash::{FxHashMap, FxHashSet};

use super::lock;
use crate::ambient::{Instant, sleep};
use crate::record::{Digest, InputSpec, STATE_FOLDER, Seen, Stamp, Stat, TaskSpec, as_path};

/// How long a word that named no file is taken to name none. `cat` and `echo` would otherwise cost a call each time.
const ABSENCE_HOLDS: Duration = Duration::from_millis(250);
const MOST_REMEMBERED: usize = 4096;

#[derive(Default)]
pub struct Files {
    /// Emptied once its files have been seen to be there.
    sets: Mutex<FxHashMap<Digest, Arc<[InputSpec]>>>,
    stamps: Mutex<FxHashMap<BString, Stamp>>,
    /// For each word, how often in a row and when last it was found to name no file.
    absences: Mutex<FxHashMap<BString, (u32, Instant)>>,
}

/// A task's files as they were when it started.
pub struct Before {
    inputs: Vec<(BString, Stat)>,
    undeclared: Vec<Seen>,
    changed: Option<BString>,
}

impl Files {
    pub fn add_set(&self, digest: Digest, files: Vec<InputSpec>) {
        lock(&self.sets).entry(digest).or_insert(files.into());
    }

    /// Waits, for at most `patience` and while `goes_on`, until this node shows what the inputs' writers wrote.
    pub fn before(&self, spec: &TaskSpec, patience: Duration, goes_on: impl Fn() -> bool) -> Before {
        // A set that many tasks share is looked at for the first of them only; the fingerprint covers the rest.
        let unseen = |digest| lock(&self.sets).get(digest).cloned();
        let sets: Vec<Arc<[InputSpec]>> = spec.input_sets.iter().filter_map(unseen).collect();
        let mut before = Before { inputs: Vec::new(), undeclared: Vec::new(), changed: None };
        let since = Instant::now();
        for input in spec.inputs.iter().chain(sets.iter().flat_map(|set| set.iter())) {
            let mut now = Stat::of(&input.path);
            let is_behind = |now: &Option<Stat>| match (now, input.stat) {
                (Some(now), Some(written)) => now.mtime.max(now.ctime) < written.mtime,
                (now, _) => now.is_none(),
            };
            while is_behind(&now) && since.elapsed() < patience && goes_on() {
                sleep((since.elapsed() / 4).clamp(Duration::from_millis(20), Duration::from_secs(1)));
                Stat::refresh(&input.path);
                now = Stat::of(&input.path);
            }
            match (now, input.stat) {
                (Some(now), Some(expected)) if now.looks_like(&expected) => {
                    before.inputs.push((input.path.clone(), now))
                }
                (_, Some(_)) => before.changed = Some(input.path.clone()),
                _ => {}
            }
        }
        if before.changed.is_none() {
            spec.input_sets.iter().for_each(|digest| _ = lock(&self.sets).insert(*digest, Arc::default()));
        }
        let declared: FxHashSet<&[u8]> = spec.inputs.iter().map(|input| input.path.as_slice()).collect();
        let words = spec.words.split_str("\0").filter(|word| !word.is_empty() && !declared.contains(word));
        before.undeclared = words.filter_map(|word| self.named_by(word)).collect();
        before
    }

    fn named_by(&self, word: &[u8]) -> Option<Seen> {
        const ABSENCES_THAT_CONVINCE: u32 = 16;
        let is_volatile =
            ["/proc/", "/sys/", "/dev/", STATE_FOLDER].iter().any(|start| word.starts_with(start.as_bytes()));
        let is_convinced =
            |(count, when): &(u32, Instant)| *count >= ABSENCES_THAT_CONVINCE && when.elapsed() < ABSENCE_HOLDS;
        let could_be_program = word.find_byteset(b"./").is_none();
        if is_volatile || could_be_program && lock(&self.absences).get(word.as_bstr()).is_some_and(is_convinced) {
            return None;
        }
        let Some(metadata) = std::fs::metadata(as_path(word)).ok().filter(|metadata| metadata.is_file()) else {
            if could_be_program {
                let mut absences = lock(&self.absences);
                let count = absences.get(word.as_bstr()).map_or(0, |(count, _)| count.saturating_add(1));
                remember(&mut absences, word, (count, Instant::now()));
            }
            return None;
        };
        let known = lock(&self.stamps).get(word.as_bstr()).copied().filter(|known| known.stat == Stat::from(&metadata));
        let stamp = known.or_else(|| Stamp::of_source(word, &metadata).ok())?;
        remember(&mut lock(&self.stamps), word, stamp);
        Some(Seen { path: word.into(), stamp })
    }
}

fn remember<T>(memory: &mut FxHashMap<BString, T>, word: &[u8], value: T) {
    if memory.len() >= MOST_REMEMBERED {
        memory.clear();
    }
    memory.insert(word.into(), value);
}

impl Before {
    /// Gives an input that is not what the fingerprint says, and the named files that the task left unchanged.
    pub fn after(mut self, spec: &TaskSpec) -> (Option<BString>, Vec<Seen>) {
        let has_changed = |path: &[u8], then: &Stat| Stat::of(path).is_none_or(|now| !now.looks_like(then));
        let declared = self.inputs.into_iter().find(|(path, then)| has_changed(path, then)).map(|(path, _)| path);
        // A named file that changes is taken for the task's own work, unless the task has only read it before.
        let written: Vec<Seen> =
            self.undeclared.extract_if(.., |seen| has_changed(&seen.path, &seen.stamp.stat)).collect();
        let named = written.into_iter().map(|seen| seen.path).find(|path| spec.relied_on.contains(path));
        (self.changed.or(declared).or(named), self.undeclared)
    }
}
