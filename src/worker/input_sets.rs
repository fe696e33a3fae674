//! The folders and long lists of inputs that a job's tasks share.
//!
//! Looking at every file after every task would cost the product of the two counts. So a set is looked at only as often
//! as is cheap, and a change counts against all tasks that have ended since the last look.

use std::sync::{Arc, Mutex};

use bstr::BString;
use rustc_hash::FxHashMap;

use super::lock;
use crate::record::{Attempt, Digest, InputSpec, Stamp, Status, TaskSpec, WorkerEvent, in_parallel};
use crate::sys::Instant;

/// Between two looks at a set, this many times as long passes as a look takes.
const PAUSE_FACTOR: u32 = 20;

struct Set {
    files: Arc<[InputSpec]>,
    /// Its files have shown on this node.
    has_arrived: bool,
    next_look: Option<Instant>,
    /// The tasks that have succeeded since the last look, by their keys.
    unchecked: Vec<(Digest, Attempt)>,
    changed: Option<BString>,
}

#[derive(Default)]
pub struct InputSets(Mutex<FxHashMap<Digest, Set>>);

impl InputSets {
    pub fn add(&self, digest: Digest, files: Vec<InputSpec>) {
        let set =
            Set { files: files.into(), has_arrived: false, next_look: None, unchecked: Vec::new(), changed: None };
        lock(&self.0).entry(digest).or_insert(set);
    }

    /// Calls `wait` with the files of each of the task's sets, until it once gives that they have shown.
    pub fn await_arrival(&self, spec: &TaskSpec, wait: impl Fn(&[InputSpec]) -> bool) {
        for digest in &spec.input_sets {
            let files = lock(&self.0).get(digest).filter(|set| !set.has_arrived).map(|set| set.files.clone());
            if files.is_some_and(|files| wait(&files)) {
                lock(&self.0).entry(*digest).and_modify(|set| set.has_arrived = true);
            }
        }
    }

    /// For a task that has succeeded: gives a file that has changed. Earlier tasks that this concerns are reported.
    pub fn check(&self, spec: &TaskSpec, report: impl Fn(&WorkerEvent)) -> Option<BString> {
        let check_one = |digest: &Digest| {
            let mut sets = lock(&self.0);
            let set = sets.get_mut(digest)?;
            if set.changed.is_some() {
                return set.changed.clone();
            }
            if set.next_look.is_some_and(|next| Instant::now() < next) {
                set.unchecked.push((spec.key, spec.attempt));
                return None;
            }
            drop(sets);
            self.look_at(*digest, &report)
        };
        spec.input_sets.iter().find_map(check_one)
    }

    /// For when no more tasks will run.
    pub fn check_rest(&self, report: impl Fn(&WorkerEvent)) {
        let due = Vec::from_iter(lock(&self.0).iter().filter(|(_, set)| !set.unchecked.is_empty()).map(|it| *it.0));
        due.into_iter().for_each(|digest| drop(self.look_at(digest, &report)));
    }

    fn look_at(&self, digest: Digest, report: &impl Fn(&WorkerEvent)) -> Option<BString> {
        let take = |set: &mut Set| (set.files.clone(), std::mem::take(&mut set.unchecked));
        let (files, attempts) = lock(&self.0).get_mut(&digest).map(take)?;
        let since = Instant::now();
        let changed = in_parallel(&files, has_changed).iter().position(|it| *it).map(|at| files[at].path.clone());
        lock(&self.0).entry(digest).and_modify(|set| {
            set.next_look = Some(Instant::now() + PAUSE_FACTOR * since.elapsed());
            set.changed = set.changed.take().or(changed.clone());
        });
        if let Some(path) = changed.clone().filter(|_| !attempts.is_empty()) {
            report(&WorkerEvent::InputChanged { path, attempts });
        }
        changed
    }
}

fn has_changed(file: &InputSpec) -> bool {
    let Some(expected) = file.stat else { return false };
    let Ok(now) = Status::of(&file.path) else { return true };
    let has_content = |content| Stamp::of_source(&file.path, &now).is_ok_and(|now| now.content == content);
    !now.stat.looks_like(&expected) && !file.content.is_some_and(has_content)
}
