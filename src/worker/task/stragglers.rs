//! Finds the processes that a task's script left behind, also those that left its process group.

use std::path::PathBuf;
use std::time::Duration;

use bstr::BString;
use flow_executors::process::{self, Process};
use rustc_hash::{FxHashMap, FxHashSet};

use super::orphans::Orphans;
use crate::record::{OutputSpec, as_path};
use crate::sys::{self, procfs, signal};
use crate::worker::TASK_VARIABLE;
use crate::worker::launch::SpawnedScript;

pub struct Stragglers<'a> {
    orphans: &'a Orphans,
    group: i32,
    marker: String,
    /// When the script started, in ticks after boot. An older process, such as an agent from `setup`, is not its.
    since: u64,
    outputs: &'a [OutputSpec],
    /// The name of the pipe that the task prints to, if a process still has that open.
    pipe: Option<PathBuf>,
    /// By pid and start time. A process that was found stays the task's, even if it closes the file that identified it.
    known: FxHashSet<(i32, u64)>,
}

impl<'a> Stragglers<'a> {
    pub fn new(orphans: &'a Orphans, script: &SpawnedScript, outputs: &'a [OutputSpec]) -> Self {
        let (group, marker, pipe) =
            (script.group, script.marker.clone(), script.output.as_ref().and_then(procfs::path_of));
        Self { orphans, group, marker, since: script.since, outputs, pipe, known: FxHashSet::default() }
    }

    /// A quick check. Most tasks leave nothing running, and so need no search through all the machine's processes.
    pub fn may_exist(&self) -> bool {
        !self.possible_orphans().is_empty() || signal::group_exists(self.group)
    }

    /// The orphans that are neither older than the script nor marked as another task's.
    fn possible_orphans(&self) -> Vec<i32> {
        let mut recent = self.orphans.started_since(self.since);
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

    /// If an orphan or any of its descendants belongs to the task, they all do.
    fn search(&mut self) -> Vec<Process> {
        let mut recent = process::all();
        recent.retain(|process| process.started >= self.since);
        let worker = sys::process::own_pid();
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
        let is_output = |file: PathBuf| outputs.iter().any(|output| file.starts_with(output));
        // Only its standard streams are compared: a script that is being started has copies of all the worker's pipes.
        self.pipe.as_ref().is_some_and(|pipe| procfs::output_streams(pid).any(|stream| stream == *pipe))
            || procfs::files_open_for_writing(pid).any(is_output)
    }

    /// An output that a straggler has open, or in which it has a file open.
    pub fn open_output(&mut self) -> Option<BString> {
        let open: Vec<_> = self.find().iter().flat_map(|it| procfs::open_files(it.pid)).collect();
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
            signal::send_to_group(self.group, signal::SIGKILL);
            if found.iter().filter(|it| it.group != self.group && signal::kill(it.pid)).count() == 0 {
                break;
            }
            std::thread::sleep(Duration::from_millis(2));
        }
        process::end_marked(TASK_VARIABLE, &self.marker);
    }
}
