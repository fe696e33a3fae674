//! What the file system says about paths, asked once, and many at a time.

use std::cell::RefCell;
use std::fs::Metadata;

use rustc_hash::FxHashMap;

use crate::lang::Bytes;
use crate::record::{Stat, as_path};

/// On a network file system each call is a round trip, so many are kept under way at once.
const MOST_THREADS: usize = 32;
const PATHS_PER_THREAD: usize = 64;
/// Calls that take less than this are answered from memory, and gain only from further cores.
const SLOW_CALL: std::time::Duration = std::time::Duration::from_micros(100);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Found {
    pub stat: Stat,
    pub is_folder: bool,
    /// Not a folder, a pipe or a device.
    pub is_plain: bool,
}

impl From<Metadata> for Found {
    fn from(metadata: Metadata) -> Self {
        Self { stat: Stat::from(&metadata), is_folder: metadata.is_dir(), is_plain: metadata.is_file() }
    }
}

/// Applies a function that calls the file system to each item, on as many threads as pay.
pub fn in_parallel<T: Sync, U: Send>(items: &[T], call: impl Fn(&T) -> U + Sync) -> Vec<U> {
    let (sample, rest) = items.split_at(items.len().min(8));
    let started = std::time::Instant::now();
    let mut results: Vec<U> = sample.iter().map(&call).collect();
    let threads = match started.elapsed() > SLOW_CALL * 8 {
        true => (rest.len() / 4).min(MOST_THREADS),
        false if rest.len() < 8 * PATHS_PER_THREAD => 1,
        false => std::thread::available_parallelism().map_or(1, usize::from).min(4),
    };
    let mut shares = rest.chunks(rest.len().div_ceil(threads.max(1)).max(1));
    let work = |share: &[T]| share.iter().map(&call).collect::<Vec<U>>();
    std::thread::scope(|scope| {
        let own = shares.next().unwrap_or_default();
        let start =
            |share| (share, std::thread::Builder::new().stack_size(256 << 10).spawn_scoped(scope, move || work(share)));
        let others: Vec<_> = shares.map(start).collect();
        results.extend(work(own));
        for (share, thread) in others {
            // Login nodes limit threads; what found none is done here.
            results.extend(thread.ok().and_then(|thread| thread.join().ok()).unwrap_or_else(|| work(share)));
        }
    });
    results
}

/// Files that no task writes, as they were when first asked about.
#[derive(Default)]
pub struct Sources(RefCell<FxHashMap<Bytes, Option<Found>>>);

fn look_up(path: &[u8]) -> Option<Found> {
    std::fs::metadata(as_path(path)).ok().map(Found::from)
}

impl Sources {
    pub fn get(&self, path: &Bytes) -> Option<Found> {
        *self.0.borrow_mut().entry(path.clone()).or_insert_with(|| look_up(path))
    }

    pub fn is_known_to_exist(&self, path: &[u8]) -> bool {
        self.0.borrow().get(path).is_some_and(Option::is_some)
    }

    pub fn forget(&self, path: &[u8]) {
        self.0.borrow_mut().remove(path);
    }

    pub fn look_up_all<'a>(&self, paths: impl Iterator<Item = &'a Bytes>) {
        let mut known = self.0.borrow_mut();
        let unknown = paths.filter(|path| !known.contains_key(*path) && known.insert((*path).clone(), None).is_none());
        let unknown: Vec<&[u8]> = unknown.map(|path| &**path).collect();
        for (path, found) in unknown.iter().zip(in_parallel(&unknown, |path| look_up(path))) {
            known.get_mut(*path).into_iter().for_each(|entry| *entry = found);
        }
    }
}
