//! Turns what an expansion makes into nodes, and guards what its outputs may be.

use bstr::ByteSlice;

use super::Plan;
use super::dag::Kind;
use super::outputs::Output;
use super::paths::{instead_of_shell, range_within, shell_parts, within};
use crate::lang::eval::{Builder, Declared, Halt, Search};
use crate::lang::{Bytes, Diagnostic, Id};
use crate::record::STATE_FOLDER;

struct Growth<'a> {
    plan: &'a Plan,
    step: usize,
    height: f32,
    is_wanted: bool,
    tasks: Vec<Id>,
    /// A task, the column of its output, and the output that it collides with.
    collisions: Vec<(Id, u32, Bytes, Output)>,
}

impl Plan {
    pub(super) fn expand(&mut self, id: Id) {
        let step = self.ask_for(id);
        let height = self.project.dag.borrow()[id].height;
        let is_wanted = self.is_target[step];
        let mut growth = Growth { plan: self, step, height, is_wanted, tasks: Vec::new(), collisions: Vec::new() };
        if let Some(awaited) = self.values.expand(id, &mut growth) {
            return self.wait_for(id, awaited);
        }
        let Growth { tasks, collisions, .. } = growth;
        for (task, column, path, other) in collisions {
            self.refuse_collision(task, column, &path, &other);
        }
        if self.workflow.steps[step].with_role(crate::lang::Role::Output).next().is_none() {
            self.refuse_twins(&tasks);
        }
        self.task_count += tasks.len();
        if self.unlinked.is_empty() {
            self.unlinked = tasks
        } else {
            self.unlinked.extend(tasks)
        }
        self.project.dag.borrow_mut().finish(id, true);
    }

    fn refuse(&self, task: Id, error: Diagnostic) {
        self.faults.borrow_mut().push((task, error));
        self.project.dag.borrow_mut().finish(task, false);
    }

    fn refuse_collision(&self, task: Id, column: u32, path: &[u8], other: &Output) {
        let (ours, theirs) = (self.values.name(task), self.values.name(other.task));
        let (path, other_path) = (path.as_bstr(), other.path.as_bstr());
        let is_same_file = self.project.symlinks.real(path) == self.project.symlinks.real(other_path);
        let error = match is_same_file {
            true if path != other_path => Diagnostic::new(format!(
                "{theirs} writes {other_path} and {ours} writes {path}, which a symlink makes the same file"
            ))
            .help("give each a path of its own"),
            true if ours == theirs => Diagnostic::new(format!("two tasks {ours} write {path}"))
                .help("their loop has the same values twice: remove one, or use unique()"),
            true => Diagnostic::new(format!("{theirs} and {ours} both write {path}"))
                .help("put what tells the tasks apart into the path"),
            false => {
                Diagnostic::new(format!("{ours} writes {path} and {theirs} writes {other_path}, one inside the other"))
                    .help("a folder that is an output belongs to its task alone")
            }
        };
        let error = if path.contains(&b'{') {
            error.note("a placeholder has two braces on each side: {{name}}")
        } else {
            error
        };
        let error = error.at(&self.values.step_of(task).columns[column as usize].span);
        // Whichever of the two the targets need, it must not run.
        [task, other.task].into_iter().for_each(|task| self.refuse(task, error.clone()));
    }

    /// Tasks without outputs are known by their loop values alone.
    fn refuse_twins(&mut self, tasks: &[Id]) {
        for task in tasks {
            if !self.identities.insert(self.values.identity(*task)) {
                let error =
                    self.values.step_of(*task).span.error(format!("two tasks are both {}", self.values.name(*task)));
                self.refuse(
                    *task,
                    error.help("loop over values that differ, for example with unique() or enumerate()"),
                );
            }
        }
    }
}

impl Growth<'_> {
    fn add(&self, kind: Kind) -> Id {
        let mut dag = self.plan.project.dag.borrow_mut();
        let id = dag.add(kind, self.step, self.height);
        if self.is_wanted {
            dag.want(id);
        }
        id
    }

    /// A `$` that came with a sample's name is only a character. One that the author typed was meant for a shell.
    fn check_spelling(&self, declared: &Declared) -> Result<(), Diagnostic> {
        let is_typed = |part: &&[u8]| {
            let written = self.plan.workflow.steps[self.step].columns[declared.column as usize].expr.as_ref();
            let mut outlines = self.plan.project.outlines_of(self.step).iter();
            *part == b"~"
                || written.is_some_and(|expr| expr.span.text().as_bytes().contains_str(part))
                || outlines.any(|outline| outline.holds(part))
        };
        let Some(part) = shell_parts(&declared.path).find(is_typed) else { return Ok(()) };
        let error =
            Diagnostic::new(format!("the output {} would be written under just that name", declared.path.as_bstr()));
        Err(error.help(instead_of_shell(part)))
    }

    /// Outputs are cleared before their task starts, so none may be or hold something that matters.
    fn check(&self, path: &[u8], is_folder: bool) -> Result<(), Diagnostic> {
        self.check_as(path, path, is_folder)?;
        self.plan.project.symlinks.aliases_of_place(path).try_for_each(|alias| self.check_as(path, &alias, is_folder))
    }

    /// For one spelling of the output that is `shown`.
    fn check_as(&self, shown: &[u8], path: &[u8], is_folder: bool) -> Result<(), Diagnostic> {
        let project = &self.plan.project;
        let refusal = |what: String| {
            Err(Diagnostic::new(format!("the output {} {what}", shown.as_bstr()))
                .help("give the output a path of its own"))
        };
        if project.root.is_under(path) {
            return refusal("is or holds the folder of the run".into());
        }
        if path == STATE_FOLDER.as_bytes() || within(STATE_FOLDER.as_bytes(), path).is_some() {
            return refusal("is in flow's own folder".into());
        }
        if [b"/dev".as_slice(), b"/proc", b"/sys"].iter().any(|system| within(system, path).is_some())
            && !path.starts_with(b"/dev/shm/")
        {
            return refusal("is not a file that a task can own".into());
        }
        let read = project.read_sources.borrow();
        if read.contains(path) {
            return refusal("is a file that the workflow itself is read from".into());
        }
        let searches = project.searches.borrow();
        let taken_by =
            |search: &Search| refusal(format!("would be taken for an input by the pattern {}", search.shown));
        if is_folder {
            let inside = range_within(path);
            let given = project.given_files.borrow();
            if let Some(held) = read.range(inside.clone()).chain(given.range(inside.clone()).map(|it| it.0)).next() {
                return refusal(format!("holds the input {}", held.as_bstr()));
            }
            if let Some(search) = searches.range(inside).flat_map(|(_, alike)| alike).next() {
                return taken_by(search);
            }
        }
        if searches.is_empty() {
            return Ok(());
        }
        for start in [0].into_iter().chain(path.find_iter("/").map(|slash| slash + 1)) {
            let (base, rest) = path.split_at(start);
            for search in searches.get(base).into_iter().flatten() {
                if search.matches(rest) || is_folder && search.enters(rest) {
                    return taken_by(search);
                }
            }
        }
        Ok(())
    }
}

impl Builder for Growth<'_> {
    fn task(&mut self, outputs: &[Declared]) -> Id {
        let (task, project) = (self.add(Kind::Task), &self.plan.project);
        self.tasks.push(task);
        for declared in outputs {
            let path = project.root.normal(&declared.path);
            if let Err(error) = self.check_spelling(declared).and_then(|()| self.check(&path, declared.is_folder)) {
                self.plan.refuse(
                    task,
                    error.at(&self.plan.workflow.steps[self.step].columns[declared.column as usize].span),
                );
                continue;
            }
            if self.plan.is_wanted_path(&path) {
                project.dag.borrow_mut().want(task);
            }
            let collision = project.outputs.borrow_mut().add(task, path.clone(), declared);
            self.collisions.extend(collision.map(|other| (task, declared.column, path, other)));
        }
        task
    }

    fn pending(&mut self, cause: Halt) -> Id {
        let (id, project) = (self.add(Kind::Expansion), &self.plan.project);
        let milestones = &project.milestones[self.step];
        let mut dag = project.dag.borrow_mut();
        dag.depend(milestones.expanded, id, false);
        match cause {
            Halt::Wait(awaited) => dag.depend(id, awaited, false),
            Halt::Fault(error) => {
                self.plan.faults.borrow_mut().push((id, error));
                self.plan.cut_short.borrow_mut().insert(self.step);
                dag.finish(id, false);
            }
        }
        dag.release(id);
        id
    }

    fn task_count(&self) -> usize {
        self.plan.task_count + self.tasks.len()
    }
}
