//! What `--adopt` may take as a task's result: files that flow did not write, and that nothing shows to be outdated.

use std::io;

use rustc_hash::FxHashSet;

use super::StalenessCheck;
use super::conflict::file_where;
use super::disk::Disk;
use super::fingerprint::Walk;
use super::ownership::Owner;
use crate::lang::Id;
use crate::lang::eval::Answer;
use crate::plan::{Kind, Output, Plan, State};
use crate::record::{Ended, Outcome, Stamp, Written, now_ms};

/// Why the files at the task's output paths can't be adopted, as the end of a sentence about the task.
pub fn obstacle(staleness: &mut StalenessCheck, plan: &Plan, task: Id) -> Answer<Option<&'static str>> {
    // A temporary output is gone by now. It is not needed if all that was made from it is there.
    let (mut seen, mut unvisited) = (FxHashSet::default(), vec![task]);
    while let Some(node) = unvisited.pop() {
        let mut passes_it_on = plan.dag()[node].kind != Kind::Task;
        if !passes_it_on {
            if let Some(obstacle) = own_obstacle(staleness, plan, node)? {
                return Ok(Some(if node == task {
                    obstacle
                } else {
                    "not all that is made from its outputs is there"
                }));
            }
            passes_it_on = plan.outputs(node).iter().any(|output| is_spent(&mut staleness.disk, output));
        }
        if passes_it_on {
            let dag = plan.dag();
            let mut dependents = dag.dependents(node);
            let users = std::iter::from_fn(|| dag.next_dependent(&mut dependents));
            let users: Vec<Id> = users.filter(|(_, takes_temp)| *takes_temp).map(|(user, _)| user).collect();
            if users.is_empty() || plan.dag()[node].kind == Kind::Task && plan.keeps_temps(node) {
                return Ok(Some("not all its outputs are there"));
            }
            unvisited.extend(users.into_iter().filter(|user| seen.insert(*user)));
        }
    }
    Ok(None)
}

fn is_spent(disk: &mut Disk, output: &Output) -> bool {
    output.is_temp() && !output.is_optional() && disk.look(&output.path).is_none()
}

fn own_obstacle(staleness: &mut StalenessCheck, plan: &Plan, task: Id) -> Answer<Option<&'static str>> {
    let outputs = plan.outputs(task);
    let is_spent = outputs.iter().any(|output| is_spent(&mut staleness.disk, output));
    let mut is_missing = |output: &Output| match staleness.disk.look(&output.path) {
        Some(found) => found.is_broken_link() || found.is_folder() != output.is_folder() && !found.is_symlink,
        None => !output.is_optional() && !output.is_temp(),
    };
    Ok(if outputs.iter().any(&mut is_missing) {
        Some("not all its outputs are there")
    } else if staleness.policy.forced_steps.contains(&plan.step_of(task)) {
        Some("it is forced")
    } else if file_where(staleness, plan, task, |owner| owner != Owner::User)?.is_some()
        || is_spent && staleness.ledger.has_result(plan.key(task))
    {
        Some("flow has written its outputs")
    } else if !is_spent && file_where(staleness, plan, task, |_| true)?.is_none() {
        Some("not all its outputs are there")
    } else {
        None
    })
}

/// Whether flow has made one of the task's inputs since its outputs were written.
pub fn is_outdated(staleness: &mut StalenessCheck, plan: &Plan, task: Id, walk: &Walk) -> bool {
    let outputs = plan.outputs(task);
    let Some(oldest) = outputs.iter().filter_map(|output| Some(staleness.disk.look(&output.path)?.stat.mtime)).min()
    else {
        return false;
    };
    let newer = walk.inputs().flat_map(|inputs| &inputs.files).filter(|file| file.mtime > oldest || file.mtime == 0);
    let mut writers = newer.filter_map(|file| Some(plan.all_outputs().covering(&file.path)?.task));
    writers.any(|writer| {
        let result = staleness.ledger.result(plan.key(writer)).filter(|_| !plan.is_service(writer));
        result.is_some_and(|result| result.job.is_some() && result.ended.started_ms as i64 > oldest / 1_000_000)
    })
}

/// Whether `--adopt` is worth suggesting: it could take the task, and each one before it that is not done.
pub fn would_work(staleness: &mut StalenessCheck, plan: &Plan, task: Id) -> bool {
    let is_open = |id: &Id| plan.dag()[*id].state != State::Done;
    let mut unsettled = plan.dag().tasks_before(task);
    unsettled.retain(is_open);
    // Among thousands the first tell enough, and a wrong guess only leads to a clearer refusal.
    unsettled.truncate(100);
    [task].into_iter().chain(unsettled).all(|task| matches!(obstacle(staleness, plan, task), Ok(None)))
}

/// The task's outputs as they lie. A temporary one that is gone has no content, so that any counts as a change.
pub fn ending(disk: &mut Disk, plan: &Plan, task: Id) -> io::Result<Ended> {
    let mut ended = Ended::new(Outcome::Succeeded, now_ms());
    for output in plan.outputs(task).iter() {
        if is_spent(disk, output) {
            let entries = output.is_folder().then(Vec::new);
            ended.outputs.push(Written { path: (*output.path).into(), stamp: Stamp::default(), entries });
        } else if disk.look(&output.path).is_some() {
            ended.outputs.push(Written::stamp(&output.path, true)?);
        }
    }
    Ok(ended)
}
