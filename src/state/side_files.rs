//! Which side files a task must take no notice of, and when one goes.

use super::ledger::Ledger;
use super::stamps::stamp_of;
use crate::lang::Id;
use crate::plan::Plan;
use crate::record::{FileMetadata, SideFile, Stamp, Written, is_index, remove_tree};

/// Whether `path` is an unedited side file that the task could not count on in a run from scratch, because its own
/// step or a later one made it. With `or_index`, any index is one too, and so is anything in a step's folder.
pub fn is_clutter_for(plan: &Plan, ledger: &Ledger, task: Id, path: &[u8], or_index: bool) -> bool {
    if ledger.side_files.is_empty() {
        return false;
    }
    let Some(side) = plan.symlinks().spellings_of_place(path).find_map(|it| ledger.side_files.unedited(&it)) else {
        return false;
    };
    let outputs = plan.all_outputs();
    if let Some(output) = outputs.covering(path) {
        return *output.path != *path;
    }
    let by_output = side.task_output.as_ref().and_then(|path| Some(plan.step_of(outputs.covering(path)?.task)));
    let maker = by_output.or_else(|| plan.workflow.steps.iter().position(|step| step.name == side.step));
    or_index && is_index(path) || maker.is_some_and(|maker| plan.followers.of_step(plan, plan.step_of(task))[maker])
}

/// Removes those that belong to `owner` and pass `test`, unless they were edited or have become outputs.
fn remove(plan: &Plan, ledger: &Ledger, owner: &[u8], mut test: impl FnMut(&SideFile, &Stamp) -> bool) {
    for side in plan.symlinks().spellings_of_place(owner).flat_map(|it| ledger.side_files.belonging_to(&it)) {
        let is_output =
            plan.all_outputs().locate(&side.path).is_some_and(|(at, path)| plan.all_outputs().all()[at].path == path);
        if side.belongs_to.as_ref().is_some_and(|owner| test(&side, &owner.stamp))
            && !is_output
            && FileMetadata::fresh(&side.path).is_some_and(|now| now.is_file() && side.is_unedited(&now))
        {
            let _ = remove_tree(&side.path);
            plan.sources.forget(&side.path);
        }
    }
}

/// For an output that is about to be cleared, or is temporary and goes: its own task will make these again.
pub fn remove_own(plan: &Plan, ledger: &Ledger, task: Id, output: &[u8]) {
    if !ledger.side_files.is_empty() {
        let first = plan.outputs(task).first().map(|output| output.path.clone());
        remove(plan, ledger, output, |side, _| side.task_output.as_ref().map(|it| it.as_slice()) == first.as_deref());
    }
}

/// For an output that has been made again. Those that other tasks made stay if it is as before, since those tasks
/// then don't run again.
pub fn remove_outdated_by(plan: &Plan, ledger: &Ledger, now: &Written, before: Option<&Written>) {
    if before.is_none_or(|before| before.stamp.content != now.stamp.content) {
        remove(plan, ledger, &now.path, |_, then| then.content != now.stamp.content);
    }
}

/// Removes those whose file has changed since they were made. Call it before the first task starts.
pub fn remove_all_outdated(plan: &Plan, ledger: &mut Ledger) {
    let owners = ledger.side_files.owners();
    let found = FileMetadata::of_all(&Vec::from_iter(owners.iter().map(|path| path.as_slice())));
    for (owner, now) in
        owners.iter().zip(found).filter_map(|(owner, now)| Some((owner, now.filter(FileMetadata::is_file)?)))
    {
        let is_output = plan.all_outputs().covering(owner).is_some();
        let mut outdated = Vec::new();
        for side in ledger.side_files.belonging_to(owner) {
            let Some(then) = side.belongs_to.as_ref().map(|it| it.stamp) else { continue };
            // A large output is known only by a sample here. Had it changed, the side file would have gone then.
            let is_same =
                |now: Stamp| now.content == then.content || is_output && now.is_sampled && now.sample == then.sample;
            outdated.extend(
                stamp_of(ledger, owner, &now, Some(&then)).is_ok_and(|now| !is_same(now)).then(|| side.path.clone()),
            );
        }
        if !outdated.is_empty() {
            remove(plan, ledger, owner, |side, _| outdated.contains(&side.path));
        }
    }
}
