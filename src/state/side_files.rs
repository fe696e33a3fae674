//! Which side files a task must take no notice of, and when one goes.

use bstr::{BString, ByteSlice};
use rustc_hash::FxHashSet;

use super::entry::Entry;
use super::ledger::Ledger;
use super::stamps::stamp_of;
use crate::lang::Id;
use crate::plan::Plan;
use crate::plan::services::is_service;
use crate::record::{
    FileKind, FileMetadata, SideFile, Stamp, TaskResult, Trace, as_path, folder_of, is_index, remove_tree,
};

/// Whether `path` is an unedited side file that the task could not count on in a run from scratch, because its own
/// step or a later one made it. With `or_index`, any index is one too, and so is anything in a step's folder.
pub fn is_clutter_for(plan: &Plan, ledger: &Ledger, task: Id, path: &[u8], or_index: bool) -> bool {
    if ledger.side_files.is_empty() {
        return false;
    }
    let Some(side) = plan.symlinks().spellings_of_place(path).find_map(|it| ledger.side_files.unedited(&it)) else {
        return false;
    };
    if let Some(output) = plan.all_outputs().covering(path) {
        return *output.path != *path;
    }
    let is_own_or_later = |maker: usize| plan.followers.of_step(plan, plan.step_of(task))[maker];
    or_index && is_index(path) || step_that_made(plan, &side).is_some_and(is_own_or_later)
}

/// By its name alone. It may not be on record as a side file yet, if the task that made it is still running.
pub fn is_index_of_output(plan: &Plan, path: &[u8]) -> bool {
    is_index(path) && path.rfind_iter(".").any(|dot| plan.all_outputs().covering(&path[..dot]).is_some())
}

/// It is found by its output first, since the step may have been renamed.
fn step_that_made(plan: &Plan, side: &SideFile) -> Option<usize> {
    let by_output = side.task_output.as_ref().and_then(|path| Some(plan.all_outputs().covering(path)?.task));
    let by_name = || plan.workflow.steps.iter().position(|step| step.name == side.step);
    by_output.map(|task| plan.step_of(task)).or_else(by_name)
}

/// Removes side files before a task could take them for current.
#[derive(Default)]
pub struct SideFileCleaner {
    /// All side files have been compared with the files that they belong to.
    has_checked_all: bool,
    /// The intermediates that this run has removed. Another task may have made one again, and be using it.
    cleared: FxHashSet<BString>,
}

impl SideFileCleaner {
    /// For when outputs were written that [`SideFileCleaner::after_success`] was not told of.
    pub fn check_all_again(&mut self) {
        self.has_checked_all = false;
    }

    /// For a task that is to start afresh: removes those that it made, and those of its step that it read last time.
    pub fn remove_intermediates(&mut self, plan: &Plan, ledger: &Ledger, task: Id) {
        if ledger.side_files.is_empty() {
            return;
        }
        let (mut all, record) = (ledger.side_files.made_by(plan.key(task)), ledger.result(plan.key(task)));
        let read =
            record.iter().flat_map(|it| &it.ended.trace).flat_map(|it| ledger.sets_of(it)).flat_map(|set| &set.files);
        let shared = read.filter_map(|seen| ledger.side_files.get(&seen.path));
        all.extend(shared.filter(|side| step_that_made(plan, side) == Some(plan.step_of(task))));
        let is_own_work = |side: &SideFile| side.task == plan.key(task) && side.attempt.run == ledger.own_number();
        all.retain(|side| {
            side.is_intermediate
                && (self.cleared.insert(side.path.clone())
                    || is_own_work(side) && record.as_ref().is_some_and(|it| !it.succeeded()))
        });
        // What is in a folder comes before that.
        all.sort_unstable_by(|a, b| b.path.cmp(&a.path));
        let (folders, files): (Vec<_>, Vec<_>) = all.iter().partition(|side| side.stamp.kind == FileKind::Folder);
        files.iter().for_each(|side| remove_if_unedited(plan, side));
        // A folder that it left empty may be a mark that it has run.
        let filled: FxHashSet<&[u8]> = all.iter().map(|side| folder_of(&side.path)).collect();
        for folder in folders.iter().filter(|folder| filled.contains(folder.path.as_slice())) {
            let _ = std::fs::remove_dir(as_path(&folder.path));
        }
    }

    pub fn before_start(&mut self, plan: &Plan, ledger: &mut Ledger, task: Id) {
        if !std::mem::replace(&mut self.has_checked_all, true) {
            remove_all_outdated(plan, ledger);
        }
        if ledger.side_files.is_empty() {
            return;
        }
        for output in plan.outputs(task).iter() {
            // A service's users start before it has a result to compare with.
            if is_service(plan, task) {
                remove(plan, ledger, &output.path, |_, _| true);
            } else {
                remove_own(plan, ledger, task, &output.path);
            }
        }
    }

    /// Call it before the result is recorded. The side files that other tasks made for an output stay if that is as
    /// before, since those tasks then don't run again.
    pub fn after_success(&self, plan: &Plan, ledger: &Ledger, result: &TaskResult) {
        if ledger.side_files.is_empty() {
            return;
        }
        let before = ledger.result(result.key).map(|it| it.ended.outputs).unwrap_or_default();
        for now in &result.ended.outputs {
            let is_as_before = || before.iter().any(|it| it.path == now.path && it.stamp.content == now.stamp.content);
            // That is not enough by itself, since the file may have been edited, and indexed, in between.
            let is_same_large = |then: &Stamp| then.is_sampled && then.sample == now.stamp.sample && is_as_before();
            remove(plan, ledger, &now.path, |_, then| then.content != now.stamp.content && !is_same_large(then));
        }
    }

    /// An attempt that looked too early may have indexed an output that was old, or half written.
    pub fn after_discard(&self, plan: &Plan, ledger: &Ledger, task: Id, trace: &Trace) {
        let shared: Vec<_> = trace.shared.iter().filter_map(|id| ledger.read_set(*id)).collect();
        let read = shared.iter().map(|set| &**set).chain(trace.own.as_deref()).flat_map(|set| &set.files);
        for seen in read.filter(|seen| plan.all_outputs().covering(&seen.path).is_some()) {
            remove_own(plan, ledger, task, &seen.path);
        }
    }
}

/// Removes those of `owner` that the task made itself, and so will make again.
pub fn remove_own(plan: &Plan, ledger: &Ledger, task: Id, owner: &[u8]) {
    if !ledger.side_files.is_empty() {
        let first = plan.outputs(task).first().map(|output| output.path.clone());
        remove(plan, ledger, owner, |side, _| side.task_output.as_ref().map(|it| it.as_slice()) == first.as_deref());
    }
}

/// The side files that a successful task has read are intermediates from now on.
pub fn note_read(ledger: &mut Ledger, trace: &Trace) {
    let read = ledger.sets_of(trace).flat_map(|set| &set.files).filter_map(|seen| ledger.side_files.get(&seen.path));
    let new: Vec<_> = read.filter(|it| it.is_product() && !it.is_intermediate && !it.is_irreplaceable).collect();
    new.iter()
        .for_each(|side| ledger.add(Entry::SideFile(SideFile { is_intermediate: true, ..(**side).clone() }.into())));
}

/// Whether its task has succeeded since, without writing it again.
pub fn is_superseded(ledger: &Ledger, side: &SideFile) -> bool {
    side.is_product() && ledger.result(side.task).is_some_and(|it| it.succeeded() && it.attempt > side.attempt)
}

/// The task of an earlier step that would make `path` again, if that is a side file which is gone.
pub fn maker_of_missing(plan: &Plan, ledger: &Ledger, task: Id, path: &[u8]) -> Option<Id> {
    let side = ledger.side_files.get(path).filter(|_| FileMetadata::fresh(path).is_none())?;
    let maker = plan.all_outputs().covering(side.task_output.as_ref()?)?.task;
    let is_kept = ledger.result(side.task).is_some_and(|result| result.kept.is_some());
    let is_later = plan.followers.of_step(plan, plan.step_of(task))[plan.step_of(maker)];
    (!is_kept && !is_later && !is_superseded(ledger, &side)).then_some(maker)
}

/// Removes those whose file has changed since they were made.
fn remove_all_outdated(plan: &Plan, ledger: &mut Ledger) {
    let owners = ledger.side_files.owners();
    let found = FileMetadata::of_all(&Vec::from_iter(owners.iter().map(|path| path.as_slice())));
    for (owner, now) in owners.iter().zip(found) {
        let Some(now) = now.filter(FileMetadata::is_file) else { continue };
        let mut outdated = ledger.side_files.belonging_to(owner);
        outdated.retain(|side| {
            side.belongs_to.as_ref().is_some_and(|then| has_changed(plan, ledger, owner, &now, &then.stamp))
        });
        if !outdated.is_empty() {
            remove(plan, ledger, owner, |side, _| outdated.iter().any(|it| it.path == side.path));
        }
    }
}

fn has_changed(plan: &Plan, ledger: &mut Ledger, owner: &[u8], now: &FileMetadata, then: &Stamp) -> bool {
    let Ok(now) = stamp_of(ledger, owner, now, Some(then)) else { return false };
    // A large output is known only by a sample here. Had it changed, the side file would have gone then.
    let is_same_output = || now.is_sampled && now.sample == then.sample && plan.all_outputs().covering(owner).is_some();
    now.content != then.content && !is_same_output()
}

/// Removes those that belong to `owner` and pass `test`.
/// `test` also gets the stamp that `owner` had when the side file was made.
fn remove(plan: &Plan, ledger: &Ledger, owner: &[u8], test: impl Fn(&SideFile, &Stamp) -> bool) {
    for side in plan.symlinks().spellings_of_place(owner).flat_map(|it| ledger.side_files.belonging_to(&it)) {
        if side.belongs_to.as_ref().is_some_and(|owner| test(&side, &owner.stamp)) {
            remove_if_unedited(plan, &side);
        }
    }
}

/// It stays too if it has become an output.
fn remove_if_unedited(plan: &Plan, side: &SideFile) {
    let outputs = plan.all_outputs();
    let is_output = outputs.locate(&side.path).is_some_and(|(at, path)| outputs.all()[at].path == path);
    if !is_output && FileMetadata::fresh(&side.path).is_some_and(|now| now.is_file() && side.is_unedited(&now)) {
        let _ = remove_tree(&side.path);
        plan.sources.forget(&side.path);
    }
}
