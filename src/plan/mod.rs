//! From a workflow, its params and the config to tasks and their graph, which grows as the run goes on.

mod branches;
mod dag;
mod faults;
mod folders;
mod grow;
mod link;
mod missing;
mod output_pattern;
mod outputs;
mod paths;
mod precedence;
mod project;
mod script;
mod services;
mod sources;
mod survey;
mod symlinks;
mod targets;
mod writers;

use std::cell::{Ref, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;

use rustc_hash::FxHashSet;

use crate::config::{Needs, Pools, SettingValues, StepSettings};
use crate::lang::eval::{Answer, Evaluator};
use crate::lang::{Bytes, Diagnostic, Id, List, Setting, Span, Value, Workflow, describe};
use crate::record::{Digest, Written};

pub use dag::{Census, Dag, Dependents, Kind, State};
pub use outputs::Output;
pub use paths::{Root, as_base, folders_above, range_within, within};
pub use project::{Archive, Gather};
pub use script::Rendered;
pub use survey::{Part, Survey, Use, is_file_of};
pub use symlinks::Symlinks;

/// What a run is asked to do.
pub struct Request {
    pub workflow: Rc<Workflow>,
    pub params: Vec<(usize, Value)>,
    pub settings: Vec<StepSettings>,
    pub pools: Rc<Pools>,
    /// Steps or paths. None: the workflow's default.
    pub targets: Vec<Vec<u8>>,
    /// Only this many tasks of each step may run.
    pub limit: Option<usize>,
    pub archive: Archive,
}

/// A task's settings, and what they come to.
pub struct Settled {
    pub values: SettingValues,
    pub needs: Rc<Needs>,
}

pub struct Plan {
    pub workflow: Rc<Workflow>,
    pub values: Evaluator,
    pub settings: Vec<StepSettings>,
    pub pools: Rc<Pools>,
    pub sources: sources::Sources,
    /// The workflow's file, as results name it.
    pub file: String,
    /// Sources that are gone, but that an earlier run used. Each is with the node that uses it, and the place.
    pub archived: Vec<(Id, Bytes, Span)>,
    new_source_files: RefCell<Vec<(Bytes, Span)>>,
    project: Rc<project::Project>,
    limit: Option<usize>,
    is_target: Vec<bool>,
    /// Whether the user or `default` named the targets, so that their temporary files stay.
    are_targets_named: bool,
    wanted_paths: BTreeSet<Bytes>,
    /// Those, and what links make of them.
    wanted_spellings: BTreeSet<Bytes>,
    /// The steps that may yet turn out to write a target that none is known to.
    awaited_writers: BTreeSet<usize>,
    task_count: usize,
    identities: FxHashSet<Digest>,
    /// For the steps whose tasks all have the same.
    uniform_settings: RefCell<Vec<Option<Answer<Rc<Settled>>>>>,
    notes: RefCell<Vec<String>>,
    faults: RefCell<Vec<(Id, Diagnostic)>>,
    missing: Vec<(Id, Bytes, Span)>,
    /// The steps of which a fault has kept some tasks from being made.
    cut_short: RefCell<BTreeSet<usize>>,

    // What linking keeps.
    unlinked: Vec<Id>,
    /// Tasks that read a file to find what they depend on, and are linked again when it is there.
    incomplete: FxHashSet<Id>,
    incomplete_by_step: Vec<u32>,
    /// No task of the step has been linked in full, so its constant placeholders are unchecked.
    is_first_of_step: Vec<bool>,
    new_barriers: RefCell<Vec<Id>>,
    shared_sources: RefCell<Vec<(Id, Bytes, Span)>>,
    folders: folders::Folders,
}

impl Plan {
    /// Makes every task that can be known before the run, or gives all that is wrong.
    pub fn new(request: Request) -> Result<Plan, Vec<Diagnostic>> {
        let Request { workflow, params, settings, pools, targets, limit, archive } = request;
        let root =
            Root::current().map_err(|error| Diagnostic::new(format!("can't use this folder: {}", describe(&error))))?;
        let project = Rc::new(project::Project::new(&workflow, root, archive));
        let own_files = workflow.sources.iter().map(|source| source.path.as_str()).chain(["config.yml"]);
        own_files.for_each(|path| project.note_read(path.as_bytes()));
        let file = workflow.sources.first().map(|source| project.name_of_workflow(source.path.as_bytes()));
        let roots: Vec<Id> = project.milestones.iter().map(|milestones| milestones.started).collect();
        let steps = workflow.steps.len();
        let mut plan = Plan {
            values: Evaluator::new(workflow.clone(), project.clone(), params, &roots),
            workflow,
            settings,
            pools,
            sources: Default::default(),
            file: file.unwrap_or_default(),
            archived: Vec::new(),
            new_source_files: Default::default(),
            project,
            limit,
            is_target: vec![false; steps],
            are_targets_named: !targets.is_empty(),
            wanted_paths: BTreeSet::new(),
            wanted_spellings: BTreeSet::new(),
            awaited_writers: BTreeSet::new(),
            task_count: 0,
            identities: Default::default(),
            uniform_settings: RefCell::new(vec![None; steps]),
            notes: Default::default(),
            faults: Default::default(),
            missing: Vec::new(),
            cut_short: Default::default(),
            unlinked: Vec::new(),
            incomplete: Default::default(),
            incomplete_by_step: vec![0; steps],
            is_first_of_step: vec![true; steps],
            new_barriers: Default::default(),
            shared_sources: Default::default(),
            folders: Default::default(),
        };
        plan.outline();
        plan.values.check_task_count(|step| plan.project.asker.set(step))?;
        plan.choose_targets(&targets);
        for step in &plan.workflow.order {
            let mut dag = plan.project.dag.borrow_mut();
            if plan.is_target[*step] {
                dag.want(roots[*step]);
            }
            dag.release(roots[*step]);
        }
        plan.advance();
        let mut errors = plan.check_wanted_paths();
        errors.extend(plan.check_whole(&plan.weights()));
        errors.extend(plan.check_services());
        if errors.is_empty() { Ok(plan) } else { Err(errors) }
    }

    fn outline(&mut self) {
        let outline = |(index, step)| {
            self.project.asker.set(index);
            output_pattern::OutputPattern::of_step(step, &self.values, &self.project.root, &self.project.symlinks)
        };
        let outlines = self.workflow.steps.iter().enumerate().map(outline).collect();
        let _ = self.project.writers.set(writers::Writers::new(outlines));
        for param in self.workflow.params.iter().filter(|param| param.value_type.name().contains("file")) {
            let given = self.values.global(param.global).and_then(|it| self.paths_of(&List::new(vec![it]), Use::Input));
            let given: Vec<Bytes> = given.into_iter().flatten().map(|(path, _)| path).collect();
            self.project.symlinks.follow(given.clone());
            for path in given {
                // A param may also name a file that the run makes.
                let is_made = |path: &Bytes| {
                    self.project
                        .outlines(&writers::PathQuery::Covering(path.clone()))
                        .any(|(_, it)| it.is_exactly(path))
                };
                let spellings: Vec<Bytes> = self.project.symlinks.spellings(&path).collect();
                self.project.param_paths.borrow_mut().extend(spellings.iter().cloned());
                if !spellings.iter().any(is_made) {
                    self.project.given_files.borrow_mut().extend(spellings.into_iter().map(|it| (it, param.option())));
                }
            }
        }
    }

    /// A step weighs its walltime, where it has one.
    fn weights(&self) -> Vec<f32> {
        let walltime = |step: usize| self.typical_settings(step)?.needs.resources.walltime;
        (0..self.workflow.steps.len()).map(|step| walltime(step).map_or(1.0, |seconds| seconds as f32)).collect()
    }

    /// Says on whose behalf values are about to be evaluated, and gives that step.
    fn ask_for(&self, node: Id) -> usize {
        let step = self.step_of(node);
        self.project.asker.set(step);
        step
    }

    /// Does all that has become possible without running a task.
    fn advance(&mut self) {
        loop {
            let next = self.project.dag.borrow_mut().next_ready(false);
            match next {
                Some(id) if self.project.dag.borrow()[id].kind == Kind::Expansion => self.expand(id),
                Some(barrier) => self.project.dag.borrow_mut().finish(barrier, true),
                None if self.unlinked.is_empty() => return,
                None => self.link_new_tasks(),
            }
        }
    }

    /// A task whose dependencies are all done. It stays [`State::Active`] until [`Plan::finish`].
    pub fn next_ready(&mut self) -> Option<Id> {
        loop {
            self.advance();
            let task = self.project.dag.borrow_mut().next_ready(true)?;
            if self.incomplete.is_empty() || !self.incomplete.remove(&task) {
                return Some(task);
            }
            let step = self.step_of(task);
            self.incomplete_by_step[step] -= 1;
            self.project.dag.borrow_mut().hold(task);
            self.unlinked.push(task);
        }
    }

    pub fn finish(&mut self, task: Id, succeeded: bool) {
        self.project.dag.borrow_mut().finish(task, succeeded);
    }

    /// Makes `task` wait while `producers`, which were done, run again.
    pub fn wait_for_rerun(&mut self, task: Id, producers: &[Id]) {
        self.project.dag.borrow_mut().hold(task);
        producers.iter().for_each(|producer| self.project.reopen(*producer));
        self.project.dag.borrow_mut().release(task);
    }

    pub fn note_rewritten(&self, task: Id) {
        self.project.note_rewritten(task);
    }

    /// Makes a task that was handed out wait for one more node.
    pub fn wait_for(&mut self, task: Id, awaited: Id) {
        let mut dag = self.project.dag.borrow_mut();
        dag.hold(task);
        dag.depend(task, awaited, false);
        dag.release(task);
    }

    /// Has a task that was handed out be handed out again.
    pub fn requeue(&mut self, task: Id) {
        self.wait_for_rerun(task, &[]);
    }

    pub fn dag(&self) -> Ref<'_, Dag> {
        self.project.dag.borrow()
    }

    pub fn root(&self) -> &Root {
        &self.project.root
    }

    pub fn symlinks(&self) -> &Symlinks {
        &self.project.symlinks
    }

    /// See [`Plan::file`].
    pub fn name_of_workflow(&self, path: &[u8]) -> String {
        self.project.name_of_workflow(path)
    }

    /// All that evaluation has come across so far, in that order.
    pub fn gathers(&self) -> Ref<'_, Vec<Gather>> {
        self.project.gathers.borrow()
    }

    /// Whether the workflow has a step of this name, whose outputs look as if `path` could be one.
    pub fn could_write(&self, step: &str, path: &Bytes) -> bool {
        let query = writers::PathQuery::Covering(path.clone());
        self.project.outlines(&query).any(|(index, _)| self.workflow.steps[index].name == step)
    }

    /// The steps with an output whose path, as it is written, singles out such paths as this.
    pub fn steps_that_could_write(&self, path: &Bytes) -> Vec<usize> {
        let query = writers::PathQuery::Covering(path.clone());
        self.project.outlines(&query).filter(|(_, outline)| outline.is_specific()).map(|(step, _)| step).collect()
    }

    /// The files that tasks have been found to use since the last call, and that no task writes.
    pub fn take_new_source_files(&self) -> Vec<(Bytes, Span)> {
        self.new_source_files.take()
    }

    /// A node that ends when all of `tasks` have succeeded.
    pub fn gate(&self, tasks: Vec<Id>) -> Id {
        crate::lang::eval::World::gate(&*self.project, tasks, false)
    }

    /// Whether a param names the file.
    pub fn is_given(&self, path: &[u8]) -> bool {
        self.project.given_files.borrow().contains_key(path)
    }

    /// As [`Plan::is_given`], but also for a file that a step could make.
    pub fn is_value_of_param(&self, path: &[u8]) -> bool {
        self.project.param_paths.borrow().contains(path)
    }

    pub fn step_of(&self, node: Id) -> usize {
        self.dag()[node].step as usize
    }

    pub fn outputs(&self, task: Id) -> Ref<'_, [Output]> {
        Ref::map(self.project.outputs.borrow(), |outputs| outputs.of(task))
    }

    pub fn all_outputs(&self) -> Ref<'_, outputs::Outputs> {
        self.project.outputs.borrow()
    }

    /// What a task is known by across runs: its outputs or, without any, its step and loop values.
    pub fn key(&self, task: Id) -> Digest {
        let paths = self.outputs(task).iter().map(|output| Digest::of(&output.path)).reduce(Digest::plus);
        paths.unwrap_or_else(|| self.values.identity(task))
    }

    /// The files that the workflow itself has read, such as sheets.
    pub fn files_read(&self) -> Vec<Bytes> {
        self.project.read_sources.borrow().iter().cloned().collect()
    }

    /// The steps that were asked for, and have no task so far.
    pub fn taskless_targets(&self) -> impl Iterator<Item = &crate::lang::Step> {
        let is_taskless = |step: &usize| self.is_target[*step] && self.values.rows_of(*step).is_empty();
        (0..self.workflow.steps.len()).filter(is_taskless).map(|step| &self.workflow.steps[step])
    }

    pub fn is_limited(&self) -> bool {
        self.limit.is_some()
    }

    /// Whether `--limit` keeps it from running.
    pub fn is_beyond_limit(&self, task: Id) -> bool {
        self.limit
            .is_some_and(|limit| self.values.rows_of(self.step_of(task)).get(limit).is_some_and(|first| task >= *first))
    }

    /// Whether its outputs are wanted as they lie: it was named as a target, or a folder that holds its temporary
    /// files is an input.
    pub fn is_asked_for(&self, task: Id) -> bool {
        let is_wanted = |output: &Output| {
            let mut spellings = self.symlinks().spellings_of_place(&output.path);
            spellings.any(|it| self.wanted_spellings.contains(&it) || output.is_temp() && self.is_in_read_folder(&it))
        };
        self.are_targets_named && self.is_target[self.step_of(task)] || self.outputs(task).iter().any(is_wanted)
    }

    /// Whether its temporary outputs must stay, whatever becomes of their consumers.
    pub fn keeps_temps(&self, task: Id) -> bool {
        self.is_asked_for(task) || self.project.consulted.borrow().contains(&task)
    }

    pub fn has_removed(&self) -> bool {
        !self.project.removed.borrow().is_empty()
    }

    /// Whether every task that might use `column` of `step` has been made and linked.
    pub fn are_users_known(&self, step: usize, column: usize) -> bool {
        let field = &self.workflow.steps[step].columns[column].name;
        self.workflow.steps.iter().enumerate().all(|(index, other)| {
            let is_known = self.values.is_expanded(index) && self.incomplete_by_step[index] == 0;
            let might_use = || field.is_empty() || other.fields.contains(field);
            is_known || !might_use() || !self.project.is_upstream(step, index)
        })
    }

    /// From now on, evaluation answers for this output from its record.
    pub fn note_removed(&self, written: &Written) {
        self.project.removed.borrow_mut().insert(written.path.as_slice().into(), written.clone());
    }

    pub fn is_removed(&self, output: &Output) -> bool {
        output.is_temp() && self.project.removed.borrow().contains_key(&output.path)
    }

    /// Lines for the user about requests that were cut down to the machine.
    pub fn notes_from(&self, first: usize) -> Vec<String> {
        self.notes.borrow()[first..].to_vec()
    }

    /// For each step, the others that it depends on: by name, or by a path that its first task uses.
    pub fn steps_before(&self) -> Vec<Vec<u32>> {
        let dag = self.dag();
        let before = |(index, step): (usize, &crate::lang::Step)| {
            let first = self.values.rows_of(index).first().copied();
            let by_path = first.into_iter().flat_map(|task| dag.tasks_before(task)).map(|task| dag[task].step);
            let mut steps: Vec<u32> = step.uses.iter().map(|used| *used as u32).chain(by_path).collect();
            steps.retain(|step| *step as usize != index);
            steps.sort_unstable();
            steps.dedup();
            steps
        };
        self.workflow.steps.iter().enumerate().map(before).collect()
    }

    pub fn settled(&self, task: Id) -> Answer<Rc<Settled>> {
        let step = self.ask_for(task);
        self.settled_for_step(step).unwrap_or_else(|| self.settle(step, Some(task)))
    }

    /// Those of its first task, or of all.
    pub fn typical_settings(&self, step: usize) -> Option<Rc<Settled>> {
        let first = self.values.rows_of(step).first().copied();
        first.map(|task| self.settled(task)).or_else(|| self.settled_for_step(step))?.ok()
    }

    /// `None` if the step's tasks differ.
    pub fn settled_for_step(&self, step: usize) -> Option<Answer<Rc<Settled>>> {
        if let Some(known) = &self.uniform_settings.borrow()[step] {
            return Some(known.clone());
        }
        let settled = self.settings[step].are_uniform().then(|| self.settle(step, None))?;
        if !matches!(settled, Err(crate::lang::eval::Halt::Wait(_))) {
            self.uniform_settings.borrow_mut()[step] = Some(settled.clone());
        }
        Some(settled)
    }

    fn settle(&self, step: usize, task: Option<Id>) -> Answer<Rc<Settled>> {
        let settings = &self.settings[step];
        let values = settings.values(&self.values, task)?;
        let mut notes = Vec::new();
        let needs = Needs::work_out(&values, &self.pools, &mut notes).map_err(|(setting, error): (Setting, _)| {
            match (settings.span(setting), settings.origin(setting)) {
                (None, Some(origin)) => error.note(format!("its `{}` comes from: {origin}", setting.name())),
                _ => error,
            }
            .at(settings.span(setting).unwrap_or(&self.workflow.steps[step].span))
        })?;
        let mut known = self.notes.borrow_mut();
        notes.retain(|note| !known.contains(note));
        known.extend(notes);
        Ok(Rc::new(Settled { values, needs: Rc::new(needs) }))
    }
}
