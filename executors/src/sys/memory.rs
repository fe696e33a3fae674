//! How much memory Linux lets this process use.

use std::fs;
use std::path::Path;

use crate::units::parse_size;

/// In bytes: the installed memory, or a cgroup's limit if that is lower.
pub fn limit() -> Option<u64> {
    let installed = super::field("/proc/meminfo", "MemTotal:").and_then(|size| parse_size(&size.replace(' ', "")));
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    installed.into_iter().chain(cgroup_memory(&groups, Path::new("/sys/fs/cgroup"))).min()
}

/// The tightest limit on the process's cgroup and those above it, in version 1 or 2.
fn cgroup_memory(groups: &str, mount: &Path) -> Option<u64> {
    let tightest = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(":/")?;
        let (root, file) = match controllers {
            "" => (mount.to_path_buf(), "memory.max"),
            _ if controllers.split(',').any(|name| name == "memory") => (mount.join("memory"), "memory.limit_in_bytes"),
            _ => return None,
        };
        let limit = |group: &Path| fs::read_to_string(root.join(group).join(file)).ok()?.trim().parse::<u64>().ok();
        Path::new(group).ancestors().filter_map(limit).min()
    };
    groups.lines().filter_map(tightest).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_cgroup_above_the_process_counts() {
        let mount = tempfile::tempdir().unwrap();
        for (file, limit) in
            [("job/step/memory.max", "max\n"), ("job/memory.max", "4096\n"), ("memory/memory.limit_in_bytes", "8192\n")]
        {
            let path = mount.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, limit).unwrap();
        }
        assert_eq!(cgroup_memory("0::/job/step\n", mount.path()), Some(4096));
        assert_eq!(cgroup_memory("5:cpu:/job\n4:memory:/docker/abc\n", mount.path()), Some(8192));
        assert_eq!(cgroup_memory("0::/other\n", mount.path()), None);
    }
}
