//! Adopts the processes whose parents have ended, so that what a script left running is found without a search.
//!
//! Linux makes them children of the main thread. Scripts are children of the tasks' threads, and so are not among them.

use std::collections::BTreeMap;
use std::sync::Mutex;

use flow_executors::process;

use crate::sys;
use crate::worker::lock;

pub struct Orphans {
    /// A cache of when each orphan started. Its pid can't be reused until it is reaped.
    /// The lock also prevents reaping while the list of children is read, which could make that skip one.
    starts: Mutex<BTreeMap<i32, u64>>,
}

impl Orphans {
    /// `guard` is the main thread's only child that is no orphan. It is noted as older than any task.
    pub fn start_adopting(guard: Option<i32>) -> Self {
        sys::process::adopt_orphans();
        Self { starts: Mutex::new(guard.map(|pid| (pid, 0)).into_iter().collect()) }
    }

    /// Reaps the calling thread's children that have ended. Gives whether it has any left.
    pub fn reap(&self) -> bool {
        let mut starts = lock(&self.starts);
        sys::process::reap_children_of_thread(|pid| _ = starts.remove(&pid))
    }

    /// The living orphans that started at `since` or later, in ticks after boot. Where the system keeps no list of
    /// children, other tasks' scripts are given too. Call it on a task's thread, after its script has been reaped.
    pub fn started_since(&self, since: u64) -> Vec<i32> {
        self.listed_since(since).unwrap_or_else(|| {
            let worker = sys::process::own_pid();
            // Twice, since a search misses a child whose parent starts it and ends meanwhile.
            let all = process::all().into_iter().chain(process::all());
            all.filter(|it| it.parent == worker && it.started >= since).map(|it| it.pid).collect()
        })
    }

    fn listed_since(&self, since: u64) -> Option<Vec<i32>> {
        // Old versions of Linux give an orphan to the thread that started its ancestor, so the list would miss it.
        if self.reap() {
            return None;
        }
        let mut starts = lock(&self.starts);
        loop {
            let mut recent = sys::procfs::children_of_main_thread()?;
            recent.retain(|&pid| {
                *starts.entry(pid).or_insert_with(|| process::started(pid).unwrap_or(u64::MAX)) >= since
            });
            let ended: Vec<i32> =
                recent.iter().copied().filter(|&pid| sys::process::reap(pid, false).is_some()).collect();
            if ended.is_empty() {
                return Some(recent);
            }
            // These may have left children of their own since the list was read.
            ended.iter().for_each(|pid| _ = starts.remove(pid));
        }
    }
}
