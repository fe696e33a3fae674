//! Tells whether a failed task ran into a limit of the node, rather than a fault of its own.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::record::{TaskSpec, as_path, is_for_want_of_room};

/// A disk with less room than this counts as full.
const PROBE_SIZE: u64 = 1 << 20;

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

/// Whether there really is no room where the task writes. If it `said_so`, it may have meant some other device.
/// If not, it may have sent its errors to a file, or spoken another language.
pub fn is_disk_full(spec: &TaskSpec, said_so: bool) -> bool {
    // Only writing shows a quota, but that is too dear for every failure.
    let probe = |folder: &Path| {
        if !said_so && free_bytes(&File::open(folder)?).is_none_or(|free| free >= PROBE_SIZE) {
            return Ok(());
        }
        let mut file = tempfile::tempfile_in(folder)?;
        io::copy(&mut io::repeat(1).take(PROBE_SIZE), &mut file)?;
        // NFS reports a failed write only now.
        file.sync_data()
    };
    let folders = spec.outputs.iter().take(8).map(|output| as_path(&output.path).with_file_name("."));
    folders.chain([".".into()]).any(|folder| probe(&folder).is_err_and(|error| is_for_want_of_room(&error)))
}

fn free_bytes(file: &File) -> Option<u64> {
    // SAFETY: all zeros is a valid `statvfs`, and the pointer is to a live local.
    unsafe {
        let mut space: libc::statvfs = std::mem::zeroed();
        (libc::fstatvfs(file.as_raw_fd(), &mut space) == 0).then(|| space.f_bavail.saturating_mul(space.f_frsize))
    }
}
