//! Finds the processes that a task's script left behind, also those that left its process group.

use std::fs;
use std::io::PipeReader;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::time::Duration;

use bstr::BString;
use flow_executors::process::{self, Process};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{TASK_VARIABLE, orphans, signals};
use crate::record::{OutputSpec, as_path};

pub struct Stragglers<'a> {
    group: i32,
    marker: String,
    /// When the script started, in ticks after boot. Nothing older can be its own, such as an agent from `setup`.
    since: u64,
    outputs: &'a [OutputSpec],
    /// How `/proc` names the pipe that the task prints to, if something still holds that.
    pipe: Option<PathBuf>,
    /// By id and start. One that has been found stays the task's, even if it closes the file that gave it away.
    known: FxHashSet<(i32, u64)>,
}

impl<'a> Stragglers<'a> {
    pub fn new(group: i32, marker: String, since: u64, outputs: &'a [OutputSpec], pipe: Option<&PipeReader>) -> Self {
        let pipe = pipe.and_then(|pipe| fs::read_link(format!("/proc/self/fd/{}", pipe.as_raw_fd())).ok());
        Self { group, marker, since, outputs, pipe, known: FxHashSet::default() }
    }

    /// Cheap, so that the usual task, which leaves nothing, needs no look at all the machine's processes.
    pub fn may_exist(&self) -> bool {
        !self.possible_orphans().is_empty() || signals::send(-self.group, 0)
    }

    /// Those that are neither older than the script nor marked as another task's.
    fn possible_orphans(&self) -> Vec<i32> {
        let mut recent = orphans::started_since(self.since);
        recent.retain(|&pid| self.has_marker(pid) != Some(false));
        recent
    }

    /// A search misses the child of a process that starts one and ends meanwhile, as `setsid` may. So finding nothing
    /// counts only if there are no orphans, or if they have stayed the same through two searches.
    pub fn find(&mut self) -> Vec<Process> {
        const MOST_SEARCHES: usize = 20;
        let mut earlier: [Vec<i32>; 2] = Default::default();
        for _ in 0..MOST_SEARCHES {
            let found = self.search();
            if !found.is_empty() {
                return found;
            }
            let orphans = self.possible_orphans();
            if orphans.iter().all(|orphan| earlier.iter().all(|list| list.contains(orphan))) {
                break;
            }
            earlier = [std::mem::take(&mut earlier[1]), orphans];
        }
        Vec::new()
    }

    /// Each orphan's family belongs to the task as a whole or not at all.
    fn search(&mut self) -> Vec<Process> {
        let mut recent = process::all();
        recent.retain(|process| process.started >= self.since);
        let worker = std::process::id().cast_signed();
        let by_id: FxHashMap<i32, &Process> = recent.iter().map(|process| (process.pid, process)).collect();
        let orphan_above = |process: &Process| {
            let line = std::iter::successors(Some(process), |child| by_id.get(&child.parent).copied());
            line.take(recent.len()).find(|ancestor| ancestor.parent == worker).map(|orphan| orphan.pid)
        };
        let outputs: Vec<PathBuf> = self.outputs.iter().flat_map(|it| as_path(&it.path).canonicalize()).collect();
        let mut own_orphans = FxHashSet::default();
        for process in &recent {
            let orphan = orphan_above(process).filter(|orphan| !own_orphans.contains(orphan));
            own_orphans.extend(orphan.filter(|&orphan| self.is_own(process, orphan, &outputs)));
        }
        let is_found = |process: &&Process| {
            process.group == self.group || orphan_above(process).is_some_and(|it| own_orphans.contains(&it))
        };
        let found: Vec<Process> = recent.iter().filter(is_found).copied().collect();
        self.known.extend(found.iter().map(|process| (process.pid, process.started)));
        found
    }

    fn is_own(&self, process: &Process, orphan: i32, outputs: &[PathBuf]) -> bool {
        if process.group == self.group || self.known.contains(&(process.pid, process.started)) {
            return true;
        }
        // A service may be writing an output for the task, and must not be ended with it.
        let marked = self.has_marker(orphan).or_else(|| self.has_marker(process.pid));
        marked.unwrap_or_else(|| self.writes_for_task(process.pid, outputs))
    }

    /// `None` if it has no task's marker, as after `env -i`.
    fn has_marker(&self, pid: i32) -> Option<bool> {
        process::variable(pid, TASK_VARIABLE).map(|marker| marker == self.marker.as_bytes())
    }

    fn writes_for_task(&self, pid: i32, outputs: &[PathBuf]) -> bool {
        // A script that is just being started has copies of all the worker's descriptors, but not under these numbers.
        let prints_here = |stream| fs::read_link(format!("/proc/{pid}/fd/{stream}")).ok() == self.pipe;
        // The link's permissions are the mode in which the file was opened.
        let is_for_writing =
            |link: &PathBuf| link.symlink_metadata().is_ok_and(|it| it.permissions().mode() & 0o200 != 0);
        let is_output = |file: PathBuf| outputs.iter().any(|output| file.starts_with(output));
        self.pipe.is_some() && [1, 2].into_iter().any(prints_here)
            || descriptors(pid).filter(is_for_writing).flat_map(fs::read_link).any(is_output)
    }

    /// An output that one of them has open, itself or a file in it.
    pub fn open_output(&mut self) -> Option<BString> {
        let open: Vec<_> = self.find().iter().flat_map(|it| descriptors(it.pid)).flat_map(fs::read_link).collect();
        let is_open = |path: &&BString| {
            as_path(path).canonicalize().is_ok_and(|output| open.iter().any(|file| file.starts_with(&output)))
        };
        self.outputs.iter().map(|output| &output.path).find(is_open).cloned()
    }

    /// Kills them, and any that they start meanwhile. Gives up on one that is stuck in the kernel.
    pub fn end(&mut self) {
        const MOST_ROUNDS: usize = 50;
        for _ in 0..MOST_ROUNDS {
            // The search comes first, since a process may be known only by its parent.
            let found = if self.may_exist() { self.find() } else { Vec::new() };
            signals::send(-self.group, libc::SIGKILL);
            if found.iter().filter(|it| it.group != self.group && signals::send(it.pid, libc::SIGKILL)).count() == 0 {
                break;
            }
            std::thread::sleep(Duration::from_millis(2));
        }
        process::end_marked(TASK_VARIABLE, &self.marker);
    }
}

fn descriptors(pid: i32) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten().map(|descriptor| descriptor.path())
}
