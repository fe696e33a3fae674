//! Hashes large sources while tasks run, so that a later run can tell one that was touched from one that has changed.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use rustc_hash::FxHashSet;

use super::lock;
use crate::record::{Digest, Hashed, Seen, Status, hash_file};

/// The longest that a job stays for hashing, once its tasks are done.
const GRACE: Duration = Duration::from_secs(2);

#[derive(Default)]
struct Queue {
    waiting: VecDeque<Seen>,
    taken: FxHashSet<Digest>,
    done: Vec<Hashed>,
    has_thread: bool,
    is_abandoned: bool,
}

/// It has one thread, and that only while there is something to hash.
#[derive(Clone, Default)]
pub struct Hasher(Arc<(Mutex<Queue>, Condvar)>);

impl Hasher {
    pub fn add(&self, file: &Seen) {
        let mut queue = lock(&self.0.0);
        if queue.taken.insert(file.stamp.content) {
            queue.waiting.push_back(file.clone());
            let hasher = self.clone();
            let start = || std::thread::Builder::new().stack_size(128 << 10).spawn(move || hasher.work()).is_ok();
            queue.has_thread = queue.has_thread || start();
        }
    }

    /// What has been hashed since the last call.
    pub fn take_done(&self) -> Vec<Hashed> {
        std::mem::take(&mut lock(&self.0.0).done)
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

/// `None` unless the file is that version from start to end.
pub fn hash(Seen { path, stamp }: Seen, goes_on: impl Fn() -> bool) -> Option<Hashed> {
    let look = || Status::fresh(&path).map(|now| now.stat).filter(|now| now.looks_like(&stamp.stat));
    look()?;
    let hash = hash_file(&path, stamp.stat.size, goes_on).ok()?;
    look().map(|_| Hashed { path: path.clone(), version: stamp.content, hash })
}
