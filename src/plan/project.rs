//! The files of a project as evaluation sees them: what a task has yet to write is "not yet".

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::Read;
use std::rc::Rc;

use bstr::ByteSlice;
use rustc_hash::{FxHashMap, FxHashSet};

use super::dag::{Dag, Kind, State};
use super::output_pattern::OutputPattern;
use super::outputs::{Output, Outputs};
use super::paths::{Root, as_base, within};
use super::precedence::Precedence;
use super::symlinks::Symlinks;
use super::writers::{PathQuery, Writers};
use crate::lang::eval::{Answer, Halt, Search, World};
use crate::lang::{Bytes, Diagnostic, Id, Span, Workflow, describe};
use crate::record::{Status, Written, as_path, size_of};

const LARGEST_READ: u64 = 1 << 30;
/// A shorter one is quickly made again, and there may be one for each of a million paths.
const SHORTEST_QUEUE_KEPT: usize = 32;

/// The nodes that tell how far a step's tasks are known.
#[derive(Clone, Copy)]
pub struct Milestones {
    /// The step's first expansion.
    pub started: Id,
    /// Ends when all its expansions have.
    pub expanded: Id,
}

/// A place where the workflow takes whatever files it finds.
#[derive(Clone)]
pub struct Gather {
    pub folder: Bytes,
    /// `None`: all that is in the folder.
    pub search: Option<Rc<Search>>,
    pub span: Span,
}

/// The size that a source had, if it is gone but an earlier run used it.
pub type Archive = Box<dyn Fn(&[u8]) -> Option<u64>>;

pub struct Project {
    pub root: Root,
    pub symlinks: Rc<Symlinks>,
    pub archive: Archive,
    pub gathers: RefCell<Vec<Gather>>,
    pub dag: RefCell<Dag>,
    pub outputs: RefCell<Outputs>,
    pub milestones: Vec<Milestones>,
    /// Unset while the outlines themselves are worked out.
    pub writers: OnceCell<Writers>,
    pub asker: Cell<usize>,
    /// Each step comes after those that it names or has had to wait for.
    precedence: RefCell<Precedence>,
    /// Temporary outputs that have been removed, as they were written.
    pub removed: RefCell<FxHashMap<Bytes, Written>>,
    /// Tasks whose outputs the workflow itself reads, which must therefore stay.
    pub consulted: RefCell<FxHashSet<Id>>,
    /// Files that were read, and patterns that were searched, as sources. No output may turn out to be among them.
    pub read_sources: RefCell<BTreeSet<Bytes>>,
    /// By the folder that they start in: empty, or ending in a slash.
    pub searches: RefCell<BTreeMap<Bytes, Vec<Rc<Search>>>>,
    /// The steps before this one are fully expanded.
    first_growing: Cell<usize>,
    /// Where many steps are awaited one after another: each with its milestone, the first last.
    queues: RefCell<FxHashMap<PathQuery, Vec<(usize, Id)>>>,
    /// The files that params name, each with its option.
    pub given_files: RefCell<BTreeMap<Bytes, String>>,
    /// Those, and the ones that a step could make.
    pub param_paths: RefCell<FxHashSet<Bytes>>,
    pub missing_count: Cell<usize>,
}

impl Project {
    pub fn new(workflow: &Workflow, root: Root, archive: Archive) -> Self {
        let mut dag = Dag::new(workflow.steps.len());
        let milestones = |step| {
            let (started, expanded) = (dag.add(Kind::Expansion, step, 0.0), dag.add(Kind::Lenient, step, 0.0));
            dag.depend(expanded, started, false);
            dag.release(expanded);
            Milestones { started, expanded }
        };
        let milestones = (0..workflow.steps.len()).map(milestones).collect();
        let symlinks = Rc::new(Symlinks::new(root.clone()));
        Self {
            root,
            outputs: RefCell::new(Outputs::new(symlinks.clone())),
            symlinks,
            archive,
            gathers: Default::default(),
            dag: RefCell::new(dag),
            milestones,
            writers: Default::default(),
            asker: Default::default(),
            precedence: RefCell::new(Precedence::by_name(workflow)),
            removed: Default::default(),
            consulted: Default::default(),
            read_sources: Default::default(),
            searches: Default::default(),
            first_growing: Default::default(),
            queues: Default::default(),
            given_files: Default::default(),
            param_paths: Default::default(),
            missing_count: Default::default(),
        }
    }

    fn unreadable(&self, path: &[u8], error: &std::io::Error) -> Halt {
        match error.kind() {
            std::io::ErrorKind::NotFound => self.missing(path),
            _ => Diagnostic::new(format!("can't read {}: {}", path.as_bstr(), describe(error))),
        }
        .into()
    }

    pub fn outlines_of(&self, step: usize) -> &[OutputPattern] {
        self.writers.get().map_or(&[], |writers| writers.of_step(step))
    }

    /// Each with its step.
    pub fn outlines<'a>(&'a self, query: &PathQuery) -> impl Iterator<Item = (usize, &'a OutputPattern)> {
        let mut by_alias = Vec::new();
        for alias in query.aliases(&self.symlinks) {
            by_alias.extend(self.writers.get().into_iter().flat_map(|writers| writers.find(&alias)));
        }
        self.writers.get().into_iter().flat_map(|writers| writers.find(query)).chain(by_alias)
    }

    pub fn name_of_workflow(&self, path: &[u8]) -> String {
        self.symlinks.real(&self.root.normal(&path.into())).to_str_lossy().into_owned()
    }

    /// Notes a file that the workflow itself is made from.
    pub fn note_read(&self, path: &[u8]) {
        let path = self.root.normal(&path.into());
        self.symlinks.follow(vec![path.clone()]);
        self.read_sources.borrow_mut().extend(self.symlinks.spellings(&path));
    }

    pub fn has_outline(&self, query: &PathQuery) -> bool {
        self.outlines(query).next().is_some()
    }

    /// Whether the outputs of `step` look as if the normal `path` could be one, or lie in one.
    pub fn outline_covers(&self, step: usize, path: &[u8]) -> bool {
        let covers = |path: Bytes| self.outlines_of(step).iter().any(|it| it.is_specific() && it.may_cover(&path));
        self.symlinks.spellings(path).any(covers)
    }

    pub fn is_upstream(&self, step: usize, of: usize) -> bool {
        self.precedence.borrow().leads(step, of)
    }

    fn wait_for(&self, id: Id) -> Halt {
        self.precedence.borrow_mut().add(self.dag.borrow()[id].step as usize, self.asker.get());
        Halt::Wait(id)
    }

    /// Has a task that was done be looked at again.
    pub fn reopen(&self, task: Id) {
        self.dag.borrow_mut().reopen(task);
        self.note_rewritten(task);
    }

    /// The task's temporary outputs no longer count as removed.
    pub fn note_rewritten(&self, task: Id) {
        for output in self.outputs.borrow().of(task).iter().filter(|output| output.is_temp()) {
            self.removed.borrow_mut().remove(&output.path);
        }
    }

    fn is_growing(&self) -> bool {
        let mut unchecked = self.milestones.iter().skip(self.first_growing.get());
        let growing = unchecked.position(|milestones| self.fate(milestones.expanded).is_none());
        self.first_growing.update(|first| growing.map_or(self.milestones.len(), |skipped| first + skipped));
        growing.is_some()
    }

    /// Waits for the steps whose unknown tasks might write what is sought, in the order in which they are written.
    pub fn await_unknown_writers(&self, query: &PathQuery) -> Answer<()> {
        if !self.is_growing() {
            return Ok(());
        }
        let is_open = |(_, milestone): &(usize, Id)| self.fate(*milestone).is_none();
        let kept = self.queues.borrow_mut().remove(query);
        let mut queue = kept.unwrap_or_else(|| {
            let with_milestone = |(step, outline): (usize, &OutputPattern)| {
                let Milestones { started, expanded } = self.milestones[step];
                (step, if outline.is_specific() { expanded } else { started })
            };
            let mut queue: Vec<_> = self.outlines(query).map(with_milestone).filter(is_open).collect();
            queue.sort_unstable_by(|a, b| b.cmp(a));
            queue
        });
        while queue.pop_if(|first| !is_open(first)).is_some() {}
        let awaited = queue.iter().copied().rfind(|it| is_open(it) && !self.is_upstream(self.asker.get(), it.0));
        if queue.len() >= SHORTEST_QUEUE_KEPT {
            self.queues.borrow_mut().insert(query.clone(), queue);
        }
        awaited.map_or(Ok(()), |(_, milestone)| Err(self.wait_for(milestone)))
    }

    /// The output that the normal `path` is or lies in. `None`: it is a source.
    pub fn writer_of(&self, path: &Bytes) -> Answer<Option<Output>> {
        let known = self.outputs.borrow().covering(path).cloned();
        if known.is_none() {
            self.await_unknown_writers(&PathQuery::Covering(path.clone()))?;
        }
        Ok(known)
    }

    /// As [`Project::writer_of`], once the file has been written.
    fn await_file(&self, path: &[u8]) -> Answer<Option<Output>> {
        let path = self.root.normal(&path.into());
        if self.outputs.borrow().covering(&path).is_none() {
            self.symlinks.follow(vec![path.clone()]);
        }
        match self.writer_of(&path)? {
            Some(output) if self.fate(output.task) != Some(true) => Err(self.wait_for(output.task)),
            writer => Ok(writer),
        }
    }

    /// The size of a removed temporary file, or of all that was in a removed folder. `None` if it is not removed.
    fn removed_size(&self, path: &[u8], writer: Option<Output>) -> Option<Option<u64>> {
        let (removed, writer) = (self.removed.borrow(), writer?);
        let (_, path) = self.outputs.borrow().locate(&self.root.normal(&path.into()))?;
        let written = removed.get(&writer.path)?;
        let Some(inside) = within(&written.path, &path) else { return Some(Some(written.stamp.stat.size)) };
        let entries = written.entries.as_deref().unwrap_or_default();
        Some(
            entries
                .binary_search_by(|entry| entry.path.as_slice().cmp(inside))
                .ok()
                .map(|at| entries[at].stamp.stat.size),
        )
    }

    /// The tasks' outputs that a search of sources would meet, once they are written.
    fn await_matching_outputs(&self, folder: &[u8], base: &[u8], search: &Search) -> Answer<Vec<Output>> {
        let query = meeting(base, search);
        self.await_unknown_writers(&query)?;
        if !self.has_outline(&query) {
            return Ok(Vec::new());
        }
        let is_met = |rest: &[u8], output: &Output| search.matches(rest) || output.is_folder() && search.enters(rest);
        let met: Vec<Output> = self.outputs.borrow().inside_where(folder, is_met).cloned().collect();
        let unwritten: Vec<Id> = met.iter().map(|it| it.task).filter(|task| self.fate(*task) != Some(true)).collect();
        unwritten.iter().for_each(|task| drop(self.wait_for(*task)));
        if unwritten.is_empty() { Ok(met) } else { Err(Halt::Wait(self.gate(unwritten, false))) }
    }
}

fn meeting(base: &[u8], search: &Search) -> PathQuery {
    PathQuery::Meeting(base.into(), search.ending[..].into())
}

impl World for Project {
    fn read(&self, path: &[u8]) -> Answer<Vec<u8>> {
        match self.await_file(path)? {
            Some(output) if self.removed.borrow().contains_key(&output.path) => {
                // Being consulted, it is found lacking when its task is looked at again.
                self.consulted.borrow_mut().insert(output.task);
                self.reopen(output.task);
                return Err(self.wait_for(output.task));
            }
            Some(output) => _ = self.consulted.borrow_mut().insert(output.task),
            None => self.note_read(path),
        }
        let is_too_large = |size: u64| size > LARGEST_READ;
        if !Status::fresh(path).is_some_and(|found| is_too_large(found.stat.size)) {
            // A pipe or a device has no size to go by.
            let mut content = Vec::new();
            let read = File::open(as_path(path)).and_then(|file| file.take(LARGEST_READ + 1).read_to_end(&mut content));
            if !is_too_large(read.map_err(|error| self.unreadable(path, &error))? as u64) {
                return Ok(content);
            }
        }
        let error = Diagnostic::new(format!("{} is larger than 1G, the most that a workflow reads", path.as_bstr()));
        Err(error.help("let a step read it").into())
    }

    fn size(&self, path: &[u8]) -> Answer<u64> {
        if let Some(size) = self.removed_size(path, self.await_file(path)?) {
            return size.ok_or_else(|| self.missing(path).into());
        }
        let archived = |error| (self.archive)(&self.root.normal(&path.into())).ok_or(error);
        size_of(path).or_else(archived).map_err(|error| self.unreadable(path, &error))
    }

    fn exists(&self, path: &[u8]) -> Answer<bool> {
        let removed = self.removed_size(path, self.await_file(path)?);
        Ok(removed.map_or_else(|| Status::fresh(path).is_some(), |size| size.is_some()))
    }

    fn find(&self, search: &Rc<Search>, span: &Span) -> Answer<Vec<Bytes>> {
        let folder = self.root.normal(&[&search.base, b".".as_slice()].concat().into());
        let base = as_base(&folder);
        let writers = match self.await_file(&folder)? {
            Some(writer) => vec![writer],
            None => {
                let gather = Gather { folder: folder.clone(), search: Some(search.clone()), span: span.clone() };
                self.gathers.borrow_mut().push(gather);
                let writers = self.await_matching_outputs(&folder, &base, search)?;
                if self.writers.get().is_none() || self.has_outline(&meeting(&base, search)) {
                    let mut searches = self.searches.borrow_mut();
                    for folder in self.symlinks.spellings(&folder) {
                        let alike = searches.entry(as_base(&folder).into()).or_default();
                        if alike.iter().all(|known| known.shown != search.shown) {
                            alike.push(search.clone());
                        }
                    }
                }
                writers
            }
        };
        crate::record::refresh_folder(as_path(&folder));
        let mut found = search.walk().map_err(|error| self.unreadable(&folder, &error))?;
        let removed = self.removed.borrow();
        let bases = Vec::from_iter(self.symlinks.spellings(&folder).map(|folder| as_base(&folder)));
        for (path, _) in writers.iter().filter_map(|writer| removed.get(&writer.path)).flat_map(Written::files) {
            let spellings = Vec::from_iter(self.symlinks.spellings_of_place(&path));
            let within_base = |base: &Vec<u8>| spellings.iter().find_map(|path| path.strip_prefix(&base[..]));
            let Some(rest) = bases.iter().find_map(within_base) else { continue };
            let it_and_its_folders = [rest].into_iter().chain(super::paths::folders_above(rest));
            found.extend(it_and_its_folders.filter(|rest| search.matches(rest)).map(<[u8]>::to_vec));
        }
        Ok(found.into_iter().map(|rest| [&search.base[..], &rest].concat().into()).collect())
    }

    fn fate(&self, id: Id) -> Option<bool> {
        let node = &self.dag.borrow()[id];
        node.has_ended().then_some(node.state == State::Done)
    }

    fn gate(&self, mut ids: Vec<Id>, despite_failures: bool) -> Id {
        ids.sort_unstable();
        ids.dedup();
        if let ([only], false) = (&ids[..], despite_failures) {
            return *only;
        }
        let mut dag = self.dag.borrow_mut();
        let gate = dag.add(if despite_failures { Kind::Lenient } else { Kind::Barrier }, self.asker.get(), 0.0);
        ids.into_iter().for_each(|id| dag.depend(gate, id, false));
        dag.release(gate);
        gate
    }

    fn asker(&self) -> usize {
        self.asker.get()
    }
}
