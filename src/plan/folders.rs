//! Folders that a task reads while other tasks write into them.

use std::cell::{OnceCell, RefCell};

use rustc_hash::{FxHashMap, FxHashSet};

use super::Plan;
use super::paths::folders_above;
use super::precedence::Precedence;
use super::survey::Use;
use super::writers::PathQuery;
use crate::lang::eval::{Answer, Halt, World};
use crate::lang::{Bytes, Id};

#[derive(Default)]
pub struct Folders {
    /// Those that some task reads as a whole.
    read: RefCell<FxHashSet<Bytes>>,
    gates: RefCell<FxHashMap<Bytes, Gate>>,
    /// Whether a step, or one that follows it, writes into a folder.
    destinations: RefCell<FxHashMap<(usize, Bytes), bool>>,
    by_name: OnceCell<Precedence>,
}

struct Gate {
    node: Id,
    /// How many outputs the folder had, and the whole run, when it was last looked at.
    inside: usize,
    in_all: usize,
}

impl Plan {
    /// How a task uses the normal `folder`, once all tasks that write into it are known.
    pub(super) fn use_of_folder(&self, folder: &Bytes, how: Use) -> Answer<Use> {
        if self.all_outputs().covering(folder).is_none() {
            self.symlinks().follow_folder(folder);
        }
        let is_output = self.all_outputs().covering(folder).is_some();
        if !how.is_required() || how == Use::Placeholder && (is_output || self.is_destination(folder)) {
            return Ok(Use::Mention);
        }
        if !is_output {
            self.folders.read.borrow_mut().extend(self.symlinks().spellings(folder));
            self.await_writers_in(folder)?;
        }
        let is_input = how == Use::Input || self.all_outputs().has_any_in(folder) && !self.is_destination(folder);
        Ok(if is_input { Use::Input } else { Use::Mention })
    }

    fn await_writers_in(&self, folder: &Bytes) -> Answer<()> {
        let (project, query) = (&self.project, PathQuery::MaybeInside(folder.clone()));
        project.await_unknown_writers(&query)?;
        // If a failure has kept some writers from being made, the folder will not be whole.
        for (step, _) in project.outlines(&query).filter(|(_, outline)| outline.is_specific()) {
            if !self.values.is_expanded(step) && !project.is_upstream(project.asker.get(), step) {
                let dag = self.dag();
                let mut stretches = dag.dependencies(project.milestones[step].expanded);
                if let Some(failed) = stretches.find(|stretch| project.fate(*stretch) == Some(false)) {
                    return Err(Halt::Wait(failed));
                }
            }
        }
        Ok(())
    }

    /// Whether the asking step, or one that follows it, writes there: a placeholder then says where results go.
    fn is_destination(&self, folder: &Bytes) -> bool {
        let (asker, outputs) = (self.project.asker.get(), self.all_outputs());
        let own = self.project.outlines_of(asker);
        if self.symlinks().spellings(folder).any(|it| *it == *b"." || own.iter().any(|outline| outline.lies_in(&it))) {
            return true;
        }
        let key = (asker, folder.clone());
        if let Some(known) = self.folders.destinations.borrow().get(&key) {
            return *known;
        }
        let mut writers: FxHashSet<usize> = outputs.inside(folder).map(|output| self.step_of(output.task)).collect();
        let has_outputs = !writers.is_empty();
        writers.extend(self.project.outlines(&PathQuery::Inside(folder.clone())).map(|(step, _)| step));
        let by_name = self.folders.by_name.get_or_init(|| Precedence::by_name(&self.workflow));
        let is_destination = writers.into_iter().any(|writer| by_name.leads(asker, writer));
        if is_destination || has_outputs {
            self.folders.destinations.borrow_mut().insert(key, is_destination);
        }
        is_destination
    }

    /// A node that ends when all known writers into `folder` have.
    pub(super) fn gate_of(&self, folder: &Bytes) -> Id {
        let (outputs, mut gates) = (self.all_outputs(), self.folders.gates.borrow_mut());
        let in_all = outputs.all().len();
        if let Some(gate) = gates.get(folder).filter(|gate| gate.in_all == in_all) {
            return gate.node;
        }
        let writers: Vec<Id> = outputs.inside(folder).map(|output| output.task).collect();
        let inside = writers.len();
        let node = match gates.get(folder) {
            Some(gate) if gate.inside == inside => gate.node,
            _ => self.project.gate(writers, false),
        };
        self.folders.read.borrow_mut().extend(self.symlinks().spellings(folder));
        gates.insert(folder.clone(), Gate { node, inside, in_all });
        node
    }

    /// The folders that are there only for this one of a step's tasks, as `qc/B` is for `qc/B/report.txt`. Inner ones first.
    pub fn own_folders(&self, task: Id) -> Vec<Bytes> {
        let outputs = self.all_outputs();
        let mut folders = Vec::new();
        for output in outputs.of(task).iter().filter(|_| self.values.rows_of(self.step_of(task)).len() > 1) {
            let is_own = |folder: &&[u8]| outputs.inside(folder).all(|inside| inside.task == task);
            folders.extend(folders_above(&output.path).take_while(is_own).map(Bytes::from));
        }
        folders
    }

    pub(super) fn is_in_read_folder(&self, path: &[u8]) -> bool {
        let read = self.folders.read.borrow();
        !read.is_empty() && folders_above(path).chain([b".".as_slice()]).any(|folder| read.contains(folder))
    }
}
