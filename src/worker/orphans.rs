//! Adopts the processes whose parents have ended, so that what a script left running is found without a search.
//!
//! Linux makes them children of the main thread. Scripts are children of the tasks' threads, and so are not among them.

use std::collections::BTreeMap;
use std::sync::Mutex;

use flow_executors::process;

use super::lock;

/// When each orphan started, as far as that has been looked up. An id can't be used again until it is reaped.
/// The lock also keeps reaping apart from reading the list of children, which could then skip one.
static STARTS: Mutex<BTreeMap<i32, u64>> = Mutex::new(BTreeMap::new());

/// `guard` is the main thread's one child of its own.
pub fn start_adopting(guard: Option<u32>) {
    // SAFETY: sets a flag of this process, and touches no memory.
    unsafe { libc::prctl(libc::PR_SET_CHILD_SUBREAPER, 1 as libc::c_ulong) };
    lock(&STARTS).extend(guard.map(|guard| (guard.cast_signed(), 0)));
}

/// Reaps the calling thread's children that have ended, and no other thread's. Gives whether it has any left.
pub fn reap() -> bool {
    let mut starts = lock(&STARTS);
    loop {
        match try_wait(-1, libc::__WNOTHREAD) {
            ended @ 1.. => _ = starts.remove(&ended),
            other => return other == 0,
        }
    }
}

/// The living orphans that started at `since` or later, in ticks after boot. Where the system keeps no list of
/// children, other tasks' scripts are given too. Only for a task's thread whose script has been reaped.
pub fn started_since(since: u64) -> Vec<i32> {
    listed_since(since).unwrap_or_else(|| {
        let worker = std::process::id().cast_signed();
        // Twice, since a search misses a child whose parent starts it and ends meanwhile.
        let all = process::all().into_iter().chain(process::all());
        all.filter(|it| it.parent == worker && it.started >= since).map(|it| it.pid).collect()
    })
}

fn listed_since(since: u64) -> Option<Vec<i32>> {
    // Old versions of Linux give an orphan to the thread that started its ancestor.
    if reap() {
        return None;
    }
    let mut starts = lock(&STARTS);
    loop {
        let listed = std::fs::read_to_string(format!("/proc/self/task/{}/children", std::process::id())).ok()?;
        let mut recent: Vec<i32> = listed.split_whitespace().filter_map(|pid| pid.parse().ok()).collect();
        recent.retain(|&pid| *starts.entry(pid).or_insert_with(|| process::started(pid).unwrap_or(u64::MAX)) >= since);
        let ended: Vec<i32> = recent.iter().copied().filter(|&pid| try_wait(pid, 0) > 0).collect();
        if ended.is_empty() {
            return Some(recent);
        }
        // These may have left children of their own since the list was read.
        ended.iter().for_each(|pid| _ = starts.remove(pid));
    }
}

fn try_wait(pid: i32, options: i32) -> i32 {
    // SAFETY: with a null pointer for the status, it touches no memory.
    unsafe { libc::waitpid(pid, std::ptr::null_mut(), libc::WNOHANG | options) }
}
