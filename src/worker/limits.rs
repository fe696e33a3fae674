//! Tells whether a failed task ran into a limit of the node, rather than a fault of its own.

use std::sync::atomic::{AtomicU64, Ordering};

use crate::record::{TaskSpec, as_path};

static KILLS_EXPLAINED: AtomicU64 = AtomicU64::new(0);

/// How often the kernel has killed for want of memory, in this process's cgroup or else on the whole machine.
fn memory_kills() -> u64 {
    let count_in = |path: String| {
        let text = std::fs::read_to_string(path).ok()?;
        text.lines().find_map(|line| line.strip_prefix("oom_kill ")?.parse::<u64>().ok())
    };
    let groups = std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let counters = groups.lines().filter_map(|line| match line.splitn(3, ':').collect::<Vec<_>>()[..] {
        [_, "", path] => Some(format!("/sys/fs/cgroup{path}/memory.events")),
        [_, "memory", path] => Some(format!("/sys/fs/cgroup/memory{path}/memory.oom_control")),
        _ => None,
    });
    counters.chain(["/proc/vmstat".to_owned()]).find_map(count_in).unwrap_or(0)
}

/// Kills before now are none of this worker's tasks'.
pub fn start_counting() {
    KILLS_EXPLAINED.store(memory_kills(), Ordering::Relaxed);
}

pub fn has_new_memory_kill() -> bool {
    let now = memory_kills();
    KILLS_EXPLAINED.swap(now, Ordering::Relaxed) < now
}

/// Grid Engine and Torque enforce memory this way: nothing is killed, but allocations fail.
pub fn is_address_space_limited() -> bool {
    [libc::RLIMIT_AS, libc::RLIMIT_DATA].into_iter().any(|resource| {
        let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        // SAFETY: the pointer is to a live local.
        unsafe { libc::getrlimit(resource, &mut limit) == 0 && limit.rlim_cur != libc::RLIM_INFINITY }
    })
}

/// Whether there really is no room where the task writes. It may have meant some other device.
pub fn is_disk_full(spec: &TaskSpec) -> bool {
    use std::io::{ErrorKind, Write};
    let probe = |folder: &std::path::Path| tempfile::tempfile_in(folder)?.write_all(&vec![1; 1 << 20]);
    let is_full = |error: std::io::Error| matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded);
    let folders = spec.outputs.iter().take(8).map(|output| as_path(&output.path).with_file_name("."));
    folders.chain([".".into()]).any(|folder| probe(&folder).is_err_and(is_full))
}
