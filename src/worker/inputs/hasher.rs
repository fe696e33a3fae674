//! Hashes large sources while tasks run, so that a later run can tell one that was touched from one that has changed.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use rustc_hash::FxHashSet;

use crate::record::{Digest, FileMetadata, Hashed, Seen, WorkerEvent, hash_file};
use crate::worker::journal::Journal;
use crate::worker::lock;

/// How long a job waits for the hashing once its tasks are done.
const GRACE: Duration = Duration::from_secs(2);

#[derive(Default)]
struct HashQueue {
    waiting: VecDeque<Seen>,
    versions_added: FxHashSet<Digest>,
    done: Vec<Hashed>,
    has_thread: bool,
    is_abandoned: bool,
}

/// It has one thread, and that only while there is something to hash.
#[derive(Clone, Default)]
pub struct Hasher(Arc<(Mutex<HashQueue>, Condvar)>);

impl Hasher {
    pub fn add(&self, file: &Seen) {
        let mut queue = lock(&self.0.0);
        if queue.versions_added.insert(file.stamp.content) {
            queue.waiting.push_back(file.clone());
            let hasher = self.clone();
            let start = || std::thread::Builder::new().stack_size(128 << 10).spawn(move || hasher.work()).is_ok();
            queue.has_thread = queue.has_thread || start();
        }
    }

    /// Records what has been hashed since the last call.
    pub fn report(&self, journal: &Journal) {
        let done = std::mem::take(&mut lock(&self.0.0).done);
        done.into_iter().for_each(|hashed| _ = journal.write(&WorkerEvent::Hashed(hashed)));
    }

    /// Waits a moment for the rest, and gives up what takes longer.
    pub fn finish(&self) {
        let waited = self.0.1.wait_timeout_while(lock(&self.0.0), GRACE, |queue| queue.has_thread);
        waited.unwrap_or_else(PoisonError::into_inner).0.is_abandoned = true;
    }

    fn work(&self) {
        let mut queue = lock(&self.0.0);
        while let Some(file) = queue.waiting.pop_front() {
            drop(queue);
            let hashed = hash(file, || !lock(&self.0.0).is_abandoned);
            queue = lock(&self.0.0);
            queue.done.extend(hashed);
        }
        queue.has_thread = false;
        self.0.1.notify_all();
    }
}

/// `None` if the file differs from its stamp, before or after it is read.
pub fn hash(Seen { path, stamp }: Seen, should_continue: impl Fn() -> bool) -> Option<Hashed> {
    let look = || FileMetadata::fresh(&path).map(|now| now.stat).filter(|now| now.looks_like(&stamp.stat));
    look()?;
    let hash = hash_file(&path, stamp.stat.size, should_continue).ok()?;
    look().map(|_| Hashed { path: path.clone(), version: stamp.content, hash })
}
