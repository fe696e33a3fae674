//! What the worker does now and then: it measures memory, gives a sign of life, and syncs its files.

use std::io::Read;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use flow_executors::process::{self, Process};
use rustc_hash::FxHashMap;

use super::{WORKER_VARIABLE, Worker, lock};
use crate::record::WorkerEvent;
use crate::sys::{self, Instant};

/// The longest that the main thread sleeps.
pub const PERIOD: Duration = Duration::from_millis(500);
/// On a cluster a sync is what shows results to the manager. Locally it only guards against a crash.
const CLUSTER_SYNC: Duration = Duration::from_millis(100);
const LOCAL_SYNC: Duration = Duration::from_secs(5);

pub struct Watch {
    next_sample: Instant,
    last_beat: Instant,
    last_sync: Instant,
}

impl Watch {
    pub fn new() -> Self {
        let now = Instant::now();
        Self { next_sample: now, last_beat: now, last_sync: now.checked_sub(CLUSTER_SYNC).unwrap_or(now) }
    }

    pub(crate) fn keep(&mut self, worker: &Worker) {
        worker.report_hashes();
        let has_outgrown = Instant::now() >= self.next_sample && self.sample(worker);
        if has_outgrown || self.last_beat.elapsed().as_millis() >= worker.job_config.heartbeat_ms().into() {
            self.last_beat = Instant::now();
            let peaks = worker.board().running.iter().map(|(attempt, running)| (*attempt, running.peak_mem)).collect();
            worker.report(&WorkerEvent::Beat(peaks));
        }
        if self.last_sync.elapsed() >= if worker.job_config.is_attached { LOCAL_SYNC } else { CLUSTER_SYNC } {
            self.last_sync = Instant::now();
            if !worker.job_config.is_attached {
                worker.log.sync();
            }
            let unsynced = lock(&worker.journal).take_unsynced();
            let _ = unsynced.map(|journal| sys::sync(&journal));
        }
    }

    /// The kernel reports only the largest single process, so a pipeline's total is sampled.
    /// Gives whether a peak has grown so much that it should be on record, in case the job is killed for it.
    fn sample(&mut self, worker: &Worker) -> bool {
        let is_worth_it = |since: Instant| since.elapsed() >= Duration::from_millis(100);
        if !worker.board().running.values().any(|running| running.since.is_some_and(is_worth_it)) {
            return false;
        }
        let began = Instant::now();
        let totals = resident_by_group(&process::all());
        // A node with thousands of processes is looked at less often.
        self.next_sample = began + (began.elapsed() * 200).clamp(PERIOD / 2, 20 * PERIOD);
        let mut has_outgrown = false;
        for running in worker.board().running.values_mut() {
            let total = running.process.as_ref().and_then(|(group, _)| totals.get(group)).copied().unwrap_or(0);
            has_outgrown |= total > running.peak_mem + running.peak_mem / 8 + (8 << 20);
            running.peak_mem = running.peak_mem.max(total);
        }
        has_outgrown
    }
}

/// Each process counts for its own group, and for those of its ancestors, since `mpirun` and `timeout` start new ones.
fn resident_by_group(processes: &[Process]) -> FxHashMap<i32, u64> {
    const DEEPEST: usize = 32;
    let by_id: FxHashMap<i32, &Process> = processes.iter().map(|process| (process.pid, process)).collect();
    let mut totals = FxHashMap::default();
    for process in processes {
        let line = std::iter::successors(Some(process), |child| by_id.get(&child.parent).copied());
        let mut groups: Vec<i32> = line.take(DEEPEST).map(|ancestor| ancestor.group).collect();
        groups.dedup();
        groups.into_iter().for_each(|group| *totals.entry(group).or_default() += process.resident);
    }
    totals
}

/// Starts a process that outlives the worker just long enough to end its tasks. A scheduler that kills only the job's
/// own process group would otherwise leave them running.
pub(super) fn post_guard(worker_id: &str) -> Option<Child> {
    let mut command = Command::new(std::env::current_exe().ok()?);
    command.args(["guard", worker_id]).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
    // Without the job's mark, a manager that ends a dead worker's processes lets this one finish.
    command.env_remove(flow_executors::local::JOB_VARIABLE).process_group(0).spawn().ok()
}

/// The life of that process.
pub fn guard(worker_id: &str) {
    // Under a name of its own, `pkill -9 flow` leaves it to do its work.
    // SAFETY: the name is a string that ends in NUL, and is only read.
    unsafe { libc::prctl(libc::PR_SET_NAME, c"task-guard".as_ptr()) };
    let _ = std::io::stdin().read_to_end(&mut Vec::new());
    process::end_marked(WORKER_VARIABLE, worker_id);
    super::launch::remove_scratch_of(worker_id);
}
