//! The folders and long lists of inputs that a job's tasks share.
//!
//! Checking every file after every task would take files times tasks calls. So a set is checked only now and then, and
//! a change counts against all the tasks that have ended since the last check.

use std::sync::{Arc, Mutex};

use bstr::BString;
use rustc_hash::FxHashMap;

use crate::record::{Attempt, Digest, FileMetadata, InputSpec, Stamp, TaskSpec, WorkerEvent, in_parallel};
use crate::sys::Instant;
use crate::worker::journal::Journal;
use crate::worker::lock;

/// The pause between two checks of a set is this many times as long as a check takes.
const PAUSE_FACTOR: u32 = 20;

struct InputSet {
    /// Sorted by path.
    files: Arc<[InputSpec]>,
    /// Its files are visible on this node.
    has_arrived: bool,
    next_check: Option<Instant>,
    /// The tasks that have succeeded since the last check, with their keys.
    unchecked: Vec<(Digest, Attempt)>,
    changed: Option<BString>,
}

#[derive(Default)]
pub struct InputSets(Mutex<FxHashMap<Digest, InputSet>>);

impl InputSets {
    pub fn add(&self, digest: Digest, mut files: Vec<InputSpec>) {
        files.sort_unstable_by(|a, b| a.path.cmp(&b.path));
        let set = InputSet {
            files: files.into(),
            has_arrived: false,
            next_check: None,
            unchecked: Vec::new(),
            changed: None,
        };
        lock(&self.0).entry(digest).or_insert(set);
    }

    /// Whether one of the task's sets has the file.
    pub fn contain(&self, spec: &TaskSpec, path: &[u8]) -> bool {
        let has_it = |set: &InputSet| set.files.binary_search_by(|file| file.path.as_slice().cmp(path)).is_ok();
        spec.input_sets.iter().any(|digest| lock(&self.0).get(digest).is_some_and(has_it))
    }

    /// Whether the first temporary file of one of the task's sets is gone. A task that uses them up takes all.
    pub fn lack_temps(&self, spec: &TaskSpec) -> bool {
        let first_temp =
            |digest| Some(lock(&self.0).get(digest)?.files.iter().take(64).find(|it| it.is_temp)?.path.clone());
        spec.input_sets.iter().filter_map(first_temp).any(|path| FileMetadata::own(&path).is_err())
    }

    /// Calls `wait` with the files of each of the task's sets. After it gives true, that set is skipped.
    pub fn await_arrival(&self, spec: &TaskSpec, wait: impl Fn(&[InputSpec]) -> bool) {
        for digest in &spec.input_sets {
            let files = lock(&self.0).get(digest).filter(|set| !set.has_arrived).map(|set| set.files.clone());
            if files.is_some_and(|files| wait(&files)) {
                lock(&self.0).entry(*digest).and_modify(|set| set.has_arrived = true);
            }
        }
    }

    /// For a task that has succeeded: gives a file that has changed. Earlier tasks that used it go to the journal.
    pub fn check(&self, spec: &TaskSpec, journal: &Journal) -> Option<BString> {
        let check_one = |digest: &Digest| {
            let mut sets = lock(&self.0);
            let set = sets.get_mut(digest)?;
            if set.changed.is_some() {
                return set.changed.clone();
            }
            if set.next_check.is_some_and(|next| Instant::now() < next) {
                set.unchecked.push((spec.key, spec.attempt));
                return None;
            }
            drop(sets);
            self.check_now(*digest, journal)
        };
        spec.input_sets.iter().find_map(check_one)
    }

    /// Makes the checks that were put off. Call it when no more tasks will run.
    pub fn check_remaining(&self, journal: &Journal) {
        let due = Vec::from_iter(lock(&self.0).iter().filter(|(_, set)| !set.unchecked.is_empty()).map(|it| *it.0));
        due.into_iter().for_each(|digest| drop(self.check_now(digest, journal)));
    }

    fn check_now(&self, digest: Digest, journal: &Journal) -> Option<BString> {
        let take = |set: &mut InputSet| (set.files.clone(), std::mem::take(&mut set.unchecked));
        let (files, attempts) = lock(&self.0).get_mut(&digest).map(take)?;
        let since = Instant::now();
        let changed = in_parallel(&files, has_changed).iter().position(|it| *it).map(|at| files[at].path.clone());
        lock(&self.0).entry(digest).and_modify(|set| {
            set.next_check = Some(Instant::now() + PAUSE_FACTOR * since.elapsed());
            set.changed = set.changed.take().or(changed.clone());
        });
        if let Some(path) = changed.clone().filter(|_| !attempts.is_empty()) {
            journal.write(&WorkerEvent::InputChanged { path, attempts });
        }
        changed
    }
}

fn has_changed(file: &InputSpec) -> bool {
    let Some(expected) = file.stat else { return false };
    let Ok(now) = FileMetadata::of(&file.path) else { return !file.is_temp };
    let has_content = |content| Stamp::of_source(&file.path, &now).is_ok_and(|now| now.content == content);
    !now.stat.looks_like(&expected) && !file.content.is_some_and(has_content)
}
