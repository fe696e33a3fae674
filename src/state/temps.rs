//! Removes temporary outputs once all that use them are done, and keeps track of those that are needed again.

use rustc_hash::{FxHashMap, FxHashSet};

use super::ledger::Ledger;
use super::ownership::is_as_written;
use super::side_files;
use crate::lang::{Bytes, Id};
use crate::plan::{Dag, DagNodeKind, Dependents, NodeState, Plan, declared_inputs};
use crate::record::{FileMetadata, TaskResult, Trace, Written, is_index, remove_tree};

/// A task that is done and whose temporary outputs are still there.
struct Watched {
    task: Id,
    /// The consumers that are not known to be done, once all of them are known.
    consumers: Option<Dependents>,
    has_consumer: bool,
}

#[derive(Default)]
pub struct Temps {
    watched: Vec<Watched>,
    /// For a task, the links among other outputs that lead to its temporary ones.
    links: FxHashMap<Id, Vec<Bytes>>,
    /// Links that have yet to be followed.
    new_links: Vec<Bytes>,
}

impl Temps {
    /// Call this for each task that is done.
    pub(super) fn watch(&mut self, plan: &Plan, task: Id, outputs: &[Written]) {
        if plan.outputs(task).iter().any(|output| output.is_temp() && !plan.temp_files().is_removed(output)) {
            self.watched.push(Watched { task, consumers: None, has_consumer: false });
        }
        let may_link = |written: &&Written| written.entries.is_some() || written.stamp.kind.is_symlink();
        let links = outputs.iter().filter(may_link).flat_map(Written::files).filter(|(_, it)| it.kind.is_symlink());
        self.new_links.extend(links.map(|(path, _)| Bytes::from(path.as_slice())));
    }

    pub fn len(&self) -> usize {
        self.watched.len()
    }

    pub fn is_empty(&self) -> bool {
        self.watched.is_empty()
    }

    /// Removes the temporary outputs whose consumers are all done. Gives whether there were any.
    pub(super) fn remove_spent(&mut self, plan: &Plan, ledger: &mut Ledger) -> bool {
        let mut sweep = Sweep::default();
        let mut due: Vec<Watched> = self.watched.extract_if(.., |watched| sweep.is_due(plan, watched)).collect();
        due.retain(|it| it.has_consumer && !plan.keeps_temps(it.task));
        if !due.is_empty() {
            self.follow_links(plan);
        }
        let (mut kept, mut has_removed) = (Vec::new(), false);
        // The later ones first, since they may be links to the earlier.
        for Watched { task, .. } in due.into_iter().rev() {
            // A consumer may have been reopened since it was seen to be done.
            let mut again = Watched { task, consumers: None, has_consumer: false };
            if !sweep.is_due(plan, &mut again) || self.is_linked_to(plan, task) {
                kept.push(again);
            } else {
                has_removed |= remove_temps_of(plan, ledger, task);
            }
        }
        self.watched.splice(..0, kept.into_iter().rev());
        has_removed
    }

    fn follow_links(&mut self, plan: &Plan) {
        let (links, outputs) = (std::mem::take(&mut self.new_links), plan.all_outputs());
        plan.symlinks().follow(links.clone());
        for link in links {
            let own = outputs.covering(&link).map(|output| output.path.clone());
            let targets = plan.symlinks().aliases(&link);
            let reached = targets.flat_map(|it| outputs.covering(&it).into_iter().chain(outputs.inside(&it)));
            for temp in reached.filter(|output| output.is_temp() && Some(&output.path) != own.as_ref()) {
                self.links.entry(temp.task).or_default().push(link.clone());
            }
        }
    }

    /// Whether a link that is still there would break without the task's temporary outputs.
    fn is_linked_to(&self, plan: &Plan, task: Id) -> bool {
        let goes_with_it =
            |link: &[u8]| plan.all_outputs().covering(link).is_some_and(|it| it.task == task && it.is_temp());
        self.links
            .get(&task)
            .is_some_and(|links| links.iter().any(|it| !goes_with_it(it) && FileMetadata::own(it).is_ok()))
    }
}

/// Which tasks need temporary or side files that have been removed, and which run again to bring them back.
#[derive(Default)]
pub(super) struct Revivals {
    revived: FxHashSet<Id>,
    /// Tasks that turned out to need such files as they were about to start, with those files' tasks.
    wanted: FxHashMap<Id, Vec<Id>>,
    /// Tasks that failed for want of a side file, each with the task that made it, and its path.
    lacking_side_file: FxHashMap<Id, (Id, Bytes)>,
    /// Tasks that failed while such a file was gone, and have been given another go for that.
    excused: FxHashSet<Id>,
    given_side_files: FxHashSet<Id>,
}

impl Revivals {
    pub fn revive(&mut self, producers: impl IntoIterator<Item = Id>) {
        self.revived.extend(producers);
    }

    pub fn is_revived(&self, task: Id) -> bool {
        self.revived.contains(&task)
    }

    pub fn note_done(&mut self, task: Id) {
        self.revived.remove(&task);
    }

    pub fn note_wanted(&mut self, task: Id, producers: Vec<Id>) {
        self.wanted.insert(task, producers);
    }

    /// What [`Revivals::note_wanted`] was told, less the tasks whose outputs are back.
    pub fn take_wanted(&mut self, plan: &Plan, task: Id) -> Option<Vec<Id>> {
        if let Some((maker, path)) = self.lacking_side_file.remove(&task) {
            plan.hold_temps_for(task, maker);
            return Some(Vec::from_iter(FileMetadata::fresh(&path).is_none().then_some(maker)));
        }
        let mut producers = self.wanted.remove(&task)?;
        producers.retain(|producer| has_removed_temps(plan, *producer));
        Some(producers)
    }

    /// For a task that must run: the tasks whose side files it read last time, and that are gone. A tool may build an
    /// index itself, so that is waited for only after a failure. Answers only once.
    pub fn makers_of_side_files(&mut self, plan: &Plan, ledger: &Ledger, task: Id, trace: &Trace) -> Vec<Id> {
        if ledger.side_files.is_empty() || self.given_side_files.contains(&task) {
            return Vec::new();
        }
        let read = ledger.sets_of(trace).flat_map(|set| &set.files).filter(|seen| !is_index(&seen.path));
        let makers: Vec<Id> =
            read.filter_map(|seen| side_files::maker_of_missing(plan, ledger, task, &seen.path)).collect();
        makers.iter().for_each(|maker| plan.hold_temps_for(task, *maker));
        self.given_side_files.extend((!makers.is_empty()).then_some(task));
        makers
    }

    /// A file that the task needed, and that can be made again: a temporary input that another task has just used up,
    /// or a side file of an earlier step. Answers only once.
    pub fn excuse_failure(&mut self, plan: &Plan, ledger: &Ledger, task: Id, result: &TaskResult) -> Option<Bytes> {
        if self.excused.contains(&task) {
            return None;
        }
        let mut side_file = || {
            let mut missed = result.ended.trace.iter().flat_map(|it| ledger.sets_of(it)).flat_map(|set| &set.missing);
            let (path, maker) =
                missed.find_map(|it| Some((it, side_files::maker_of_missing(plan, ledger, task, it)?)))?;
            self.lacking_side_file.insert(task, (maker, path.as_slice().into()));
            Some(path.as_slice().into())
        };
        note_used_up(plan, ledger, task).or_else(&mut side_file).inspect(|_| _ = self.excused.insert(task))
    }
}

pub(super) fn has_removed_temps(plan: &Plan, task: Id) -> bool {
    plan.outputs(task).iter().any(|output| plan.temp_files().is_removed(output))
}

/// Answers that are cached during one pass over the watched tasks.
#[derive(Default)]
struct Sweep {
    /// By step and output.
    users_known: FxHashMap<(usize, u16), bool>,
    /// Whether all that waits on each is done.
    barriers: FxHashMap<Id, bool>,
}

impl Sweep {
    fn is_finished_with(&mut self, plan: &Plan, dag: &Dag, consumer: Id) -> bool {
        let node = &dag[consumer];
        if node.state != NodeState::Done {
            return false;
        }
        if node.kind == DagNodeKind::Task {
            // A service counts as done long before it starts.
            return plan.task_settings(consumer).is_ok_and(|task_settings| !task_settings.needs.is_service);
        }
        if let Some(known) = self.barriers.get(&consumer) {
            return *known;
        }
        let mut dependents = dag.dependents(consumer);
        let are_done = std::iter::from_fn(|| dag.next_dependent(&mut dependents))
            .all(|(dependent, _)| self.is_finished_with(plan, dag, dependent));
        *self.barriers.entry(consumer).or_insert(are_done)
    }

    fn is_due(&mut self, plan: &Plan, watched: &mut Watched) -> bool {
        let (dag, step) = (plan.dag(), plan.step_of(watched.task));
        let mut is_known = |column: u16| {
            *self.users_known.entry((step, column)).or_insert_with(|| plan.are_users_known(step, column.into()))
        };
        if dag[watched.task].state != NodeState::Done
            || !plan.outputs(watched.task).iter().all(|output| !output.is_temp() || is_known(output.column))
        {
            return false;
        }
        let consumers = watched.consumers.get_or_insert_with(|| dag.dependents(watched.task));
        loop {
            let before = consumers.clone();
            match dag.next_dependent(consumers) {
                None => return true,
                Some((_, false)) => {}
                Some((consumer, true)) if self.is_finished_with(plan, &dag, consumer) => watched.has_consumer = true,
                Some(_) => {
                    *consumers = before;
                    return false;
                }
            }
        }
    }
}

/// Leaves those that were adopted or edited. Gives whether any was removed.
fn remove_temps_of(plan: &Plan, ledger: &mut Ledger, task: Id) -> bool {
    let Some(record) = ledger.result(plan.key(task)).filter(|it| it.job.is_some()) else { return false };
    let is_temp = |written: &&Written| plan.all_outputs().covering(&written.path).is_some_and(|it| it.is_temp());
    let temps = record.ended.outputs.iter().filter(is_temp);
    let removed = temps.filter(|written| is_as_written(ledger, written) && remove_tree(&written.path).is_ok());
    let removed: Vec<&Written> = removed.collect();
    for written in &removed {
        plan.temp_files().note_removed(written);
        side_files::remove_own(plan, ledger, task, &written.path);
    }
    !removed.is_empty()
}

/// Has the task's temporary inputs that are gone count as removed by flow. Gives one of them.
pub(super) fn note_used_up(plan: &Plan, ledger: &Ledger, task: Id) -> Option<Bytes> {
    let mut gone = None;
    for path in declared_inputs(plan, task).ok()? {
        let Some(temp) = plan.all_outputs().covering(&path).filter(|it| it.is_temp()).cloned() else { continue };
        let record = FileMetadata::fresh(&temp.path).is_none().then(|| ledger.result(plan.key(temp.task))).flatten();
        for written in record.iter().flat_map(|it| &it.ended.outputs).filter(|written| *written.path == *temp.path) {
            plan.temp_files().note_removed(written);
            gone = Some(temp.path.clone());
        }
    }
    gone
}
