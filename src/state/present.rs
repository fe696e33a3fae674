//! The outputs of a task that has succeeded, as they are now.

use bstr::BString;
use rustc_hash::FxHashMap;

use super::ownership::Standing;
use super::staleness::halt;
use super::waiting::await_writers;
use super::{Reason, StalenessCheck};
use crate::lang::Id;
use crate::lang::eval::Answer;
use crate::plan::Plan;
use crate::record::{Status, TaskResult, Written, as_path};

#[derive(Default)]
pub struct Present {
    /// With the temporary ones that have been removed.
    pub outputs: Vec<Written>,
    pub removed: Vec<Written>,
    pub edited: Vec<BString>,
}

impl Present {
    /// `Err`: why the task must run for the sake of an output. If `may_dangle`, its links may lead to archived sources.
    pub fn of(
        staleness: &mut StalenessCheck,
        plan: &Plan,
        (task, record): (Id, &TaskResult),
        may_dangle: bool,
    ) -> Answer<Result<Self, Reason>> {
        let (mut present, mut misled) = (Self::default(), None);
        let keeps_temps = plan.outputs(task).iter().any(|output| output.is_temp()) && plan.keeps_temps(task);
        for (output, written) in plan.outputs(task).iter().zip(align(plan, task, &record.ended.outputs)) {
            let found = staleness.disk.look(&output.path);
            let is_link = found.is_some_and(|found| found.is_symlink);
            let is_shared = is_link && written.is_some_and(|it| !it.stamp.kind.is_symlink()) && {
                await_shared(plan, task, &output.path)?
            };
            let standing = written.map(|written| {
                staleness.ownership.standing(
                    &mut staleness.ledger,
                    plan.symlinks(),
                    (record, written),
                    found,
                    may_dangle,
                )
            });
            match (standing.transpose().map_err(halt)?, written) {
                (Some(Standing::Present { now, is_edited }), Some(written))
                    if now.entries.is_some() == output.is_folder() || is_link =>
                {
                    if now.stamp.content != written.stamp.content && (is_shared || !is_edited && has_symlink(&now)) {
                        misled = Some(now.path.clone());
                    }
                    present.edited.extend((is_edited && !is_shared).then(|| now.path.clone()));
                    present.outputs.push(now);
                }
                (Some(Standing::Missing), Some(written)) if output.is_temp() && !keeps_temps && found.is_none() => {
                    present.outputs.push(written.clone());
                    present.removed.push(written.clone());
                }
                // One that somebody has supplied since is used as it is.
                (None, _) if output.is_optional() => {
                    present.outputs.extend(found.and_then(|_| Written::stamp(&output.path, true).ok()));
                }
                _ => return Ok(Err(Reason::MissingOutput((*output.path).into()))),
            }
        }
        // Its inputs are as they were, so the link leads to something else, and a run from scratch may not make it so.
        let is_explained = may_dangle || record.kept.is_some() || record.job.is_none() || !present.edited.is_empty();
        Ok(match misled.filter(|_| !is_explained) {
            Some(path) => Err(Reason::Input(format!("what its output {path} links to"))),
            None => Ok(present),
        })
    }

    /// The links among them that lead nowhere now, or were temporary and are gone.
    pub fn broken_links(&self) -> impl Iterator<Item = BString> {
        let links = self.outputs.iter().flat_map(Written::files).filter(|(_, stamp)| stamp.kind.is_symlink());
        links.map(|(path, _)| path).filter(|path| Status::of(path).ok().is_none_or(|now| now.is_broken_link()))
    }
}

fn has_symlink(written: &Written) -> bool {
    written.files().any(|(_, stamp)| stamp.kind.is_symlink())
}

/// Whether `link` leads to another task's output, as it does once a tool has merged equal files. Waits for that task.
fn await_shared(plan: &Plan, task: Id, link: &[u8]) -> Answer<bool> {
    let Ok(target) = as_path(link).canonicalize() else { return Ok(false) };
    let target = plan.root().normal(&target.as_os_str().as_encoded_bytes().into());
    await_writers(plan, task, [&*target].into_iter())?;
    Ok(plan.all_outputs().covering(&target).is_some_and(|output| output.task != task))
}

/// For each of the task's outputs, its record if it has one.
pub fn align<'a>(plan: &Plan, task: Id, written: &'a [Written]) -> Vec<Option<&'a Written>> {
    let outputs = plan.outputs(task);
    if outputs.iter().map(|output| &*output.path).eq(written.iter().map(|written| written.path.as_slice())) {
        return written.iter().map(Some).collect();
    }
    let by_path: FxHashMap<&[u8], &Written> =
        written.iter().map(|written| (written.path.as_slice(), written)).collect();
    outputs.iter().map(|output| by_path.get(&*output.path).copied()).collect()
}
