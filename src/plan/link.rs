//! Gives a task its dependencies, and finds what is wrong with it before it can run.

use std::collections::BTreeSet;
use std::rc::Rc;

use bstr::ByteSlice;

use super::Plan;
use super::dag::Kind;
use super::project::Gather;
use super::survey::{Part, Use};
use super::writers::PathQuery;
use crate::lang::eval::{Answer, Halt, Rendering, World};
use crate::lang::{Bytes, Diagnostic, Expr, Id, List, Op, Role, RuntimeVariable, Setting, Span, Value};

/// Marks a long list that can have no barrier, since it holds outputs of the step that uses it.
const UNSHARED: Id = Id::MAX;

/// What linking a task finds.
#[derive(Default)]
pub struct Links {
    /// With whether a temporary file comes from there.
    dependencies: Vec<(Id, bool)>,
    sources: Vec<(Bytes, Span)>,
    faults: Vec<Diagnostic>,
    is_incomplete: bool,
}

impl Links {
    fn keep<T>(&mut self, answer: Answer<T>, span: &Span) -> Option<T> {
        match answer {
            Ok(value) => return Some(value),
            Err(Halt::Fault(error)) => self.faults.push(error.at(span)),
            Err(Halt::Wait(id)) => {
                self.dependencies.push((id, false));
                self.is_incomplete = true;
            }
        }
        None
    }
}

fn own_output(what: &str) -> Diagnostic {
    Diagnostic::new(format!("{what} both an input and an output of one task"))
        .help("write the result to a path of its own; outputs are cleared before a task starts")
}

impl Plan {
    /// Links the tasks that are new, and releases them.
    pub(super) fn link_new_tasks(&mut self) {
        let tasks = std::mem::take(&mut self.unlinked);
        let mut sources = self.link_all(&tasks);
        // Only now is it known which sources are links. Those that lead to an output are no sources after all.
        if self.look_up_sources(sources.iter().map(|(_, path, _)| path)) {
            let misled = sources.iter().filter(|(_, path, _)| self.may_be_written(path)).map(|(task, ..)| *task);
            let misled = Vec::from_iter(BTreeSet::from_iter(misled));
            sources.retain(|(task, ..)| misled.binary_search(task).is_err());
            sources.extend(self.link_all(&misled));
        }
        sources.append(&mut self.shared_sources.take());
        for (node, path, span) in sources {
            match self.sources.get(&path) {
                Some(found) if found.is_folder() => self.note_gather(&path, &span),
                Some(_) => self.new_source_files.get_mut().push((path, span)),
                None if (self.project.archive)(&path).is_some() => self.archived.push((node, path, span)),
                None => {
                    self.missing.push((node, path, span));
                    self.project.dag.borrow_mut().finish(node, false);
                }
            }
        }
        let mut dag = self.project.dag.borrow_mut();
        tasks.into_iter().chain(self.new_barriers.take()).for_each(|node| dag.release(node));
    }

    /// Gives the sources that they use.
    fn link_all(&mut self, tasks: &[Id]) -> Vec<(Id, Bytes, Span)> {
        let (mut sources, mut links) = (Vec::new(), Links::default());
        for task in tasks {
            self.find_links(*task, &mut links);
            let step = self.ask_for(*task);
            if links.is_incomplete && self.incomplete.insert(*task) {
                self.incomplete_by_step[step] += 1;
            }
            self.apply(*task, &mut links, &mut sources);
            self.is_first_of_step[step] &= std::mem::take(&mut links.is_incomplete);
        }
        sources
    }

    /// Gives whether any turned out to be a symbolic link.
    fn look_up_sources<'a>(&self, paths: impl Iterator<Item = &'a Bytes>) -> bool {
        let links = self.sources.look_up_all(paths);
        let has_links = !links.is_empty();
        self.symlinks().follow(links);
        has_links
    }

    fn may_be_written(&self, path: &Bytes) -> bool {
        let query = [PathQuery::Covering(path.clone()), PathQuery::Inside(path.clone())];
        let outputs = self.all_outputs();
        outputs.covering(path).is_some()
            || outputs.has_any_in(path)
            || query.iter().any(|it| self.project.has_outline(it))
    }

    fn note_gather(&self, folder: &Bytes, span: &Span) {
        let mut gathers = self.project.gathers.borrow_mut();
        // The tasks of a step mostly share their folders.
        if !gathers.iter().rev().take(8).any(|known| known.folder == *folder && known.span.place() == span.place()) {
            gathers.push(Gather { folder: folder.clone(), search: None, span: span.clone() });
        }
    }

    fn apply(&self, node: Id, links: &mut Links, sources: &mut Vec<(Id, Bytes, Span)>) {
        let mut dag = self.project.dag.borrow_mut();
        links.dependencies.sort_unstable_by_key(|(id, via_temp)| (*id, !via_temp));
        links.dependencies.dedup_by_key(|(id, _)| *id);
        links.dependencies.drain(..).for_each(|(on, via_temp)| dag.depend(node, on, via_temp));
        if !links.faults.is_empty() {
            dag.finish(node, false);
            self.faults.borrow_mut().extend(links.faults.drain(..).map(|fault| (node, fault)));
        }
        // One that is known to exist need not be kept for the look-up.
        let unknown = links.sources.drain(..).filter(|(path, _)| !self.sources.is_known_file(path));
        sources.extend(unknown.map(|(path, span)| (node, path, span)));
    }

    fn find_links(&self, task: Id, links: &mut Links) {
        let index = self.ask_for(task);
        let step = &self.workflow.steps[index];
        // In the order of the rows, a value that builds on the row before is one step away and not thousands.
        if step.uses.contains(&index) {
            for (column, _) in step.with_role(Role::Let).filter(|(_, column)| !column.uses_runtime_variables) {
                let _ = self.values.column(task, column);
            }
        }
        for assert in &step.asserts {
            links.keep(self.values.assert(assert, Some(task)), &assert.condition.span);
        }
        for after in &step.after {
            let found = self.values.rows_before(after, task).and_then(|rows| self.link_rows(&rows, links));
            links.keep(found, &after.span);
        }
        // If its settings must wait, what else it depends on is still worth knowing now.
        let settled = links.keep(self.settled(task), &step.span);
        let unset = Default::default();
        let settings = settled.as_ref().map_or(&unset, |settled| &settled.values);
        let Some(survey) = links.keep(self.survey(task, settings), &step.span) else {
            return self.find_links_piecemeal(task, links);
        };
        for (part, span) in survey.parts.iter().chain(&survey.further_parts) {
            self.link_part(task, part, span, links);
        }
        let mut script = Rendering::default();
        for (placeholder, value) in step.script.placeholders.iter().zip(&survey.placeholders) {
            links.faults.extend(self.check_not_overwritten(task, &placeholder.expr, value).err());
            let is_surely_fine = matches!(value, Value::Int(0..)) && !self.is_first_of_step[index];
            if !is_surely_fine && (self.is_first_of_step[index] || !placeholder.expr.is_constant()) {
                script.text.clear();
                links.keep(self.values.fill(placeholder, value, &mut script), &placeholder.span);
            }
        }
        if let Some(settled) = settled.filter(|_| self.is_first_of_step[index]) {
            let asked =
                [(Setting::Mem, settled.needs.resources.mem), (Setting::Walltime, settled.needs.resources.walltime)];
            for (setting, _) in asked.into_iter().filter(|(_, amount)| amount.is_none()) {
                let is_used =
                    |op: &_| matches!(op, Op::RuntimeVariable(RuntimeVariable::Setting(used)) if *used == setting);
                if let Some(expr) = step.exprs().find(|expr| expr.any(&mut |op| is_used(op))) {
                    let error = expr.span.error(format!("`{}` is used, but is not set", setting.name()));
                    links.faults.push(error.help(format!("set it in the step, or give --{}", setting.name())));
                }
            }
        }
    }

    /// A path that a param or loop hands to the script is an input, unless the step declares just that its output.
    fn check_not_overwritten(&self, task: Id, placeholder: &Expr, value: &Value) -> Result<(), Diagnostic> {
        let (Value::File(path) | Value::Dir(path)) = value.plain() else { return Ok(()) };
        let step = self.values.step_of(task);
        let is_given = match placeholder.op {
            Op::Global(global) => step.params.iter().any(|param| self.workflow.params[*param].global == global),
            Op::Column(column) => step.columns[column].role == Role::Loop,
            _ => false,
        };
        if !is_given {
            return Ok(());
        }
        let (outputs, path) = (self.project.outputs.borrow(), self.project.root.normal(path));
        let output = outputs.locate(&path).map(|(position, path)| (&outputs.all()[position], path));
        match output.filter(|(output, path)| output.task == task && output.path == *path).map(|(output, _)| output) {
            Some(output) if !self.workflow.passes_on(step, output.column.into(), &placeholder.op) => {
                Err(own_output(&format!("{} is", path.as_bstr())).at(&placeholder.span))
            }
            _ => Ok(()),
        }
    }

    /// A survey stops at the first value that it can't have. This goes on, to find all dependencies and faults.
    pub(super) fn find_links_piecemeal(&self, task: Id, links: &mut Links) {
        let step = self.values.step_of(task);
        let inputs = step.with_role(Role::Input).filter_map(|(_, it)| Some((it.expr.as_ref()?, Use::Input)));
        let placeholders = step
            .script
            .placeholders
            .iter()
            .filter(|placeholder| !placeholder.uses_runtime_variables)
            .map(|placeholder| (&placeholder.expr, Use::Placeholder));
        for (expr, how) in inputs.chain(placeholders) {
            let mut parts = Vec::new();
            let value = self.values.value(expr, Some(task), None);
            links.keep(value.and_then(|value| self.parts_of(&value, how, &mut |part| parts.push(part))), &expr.span);
            parts.iter().for_each(|part| self.link_part(task, part, &expr.span, links));
        }
    }

    /// A step that is expanded only at run time still has its constant settings and inputs checked now.
    pub(super) fn check_constant_inputs(&mut self, index: usize) {
        let (step, node) = (&self.workflow.steps[index], self.project.milestones[index].started);
        self.project.asker.set(index);
        if let Some(Err(Halt::Fault(error))) = self.settled_for_step(index) {
            self.faults.borrow_mut().push((node, error));
        }
        let inputs = step.with_role(Role::Input).filter_map(|(_, it)| Some((it.expr.as_ref()?, Use::Input)));
        let placeholders = step.script.placeholders.iter().map(|placeholder| (&placeholder.expr, Use::Placeholder));
        for (expr, how) in inputs.chain(placeholders).filter(|(expr, _)| expr.is_constant()) {
            let mut paths = Vec::new();
            let found = self.values.value(expr, None, None).and_then(|it| self.paths_of(&List::new(vec![it]), how));
            match found {
                Ok(found) => paths = found,
                Err(Halt::Fault(error)) => self.faults.borrow_mut().push((node, error)),
                Err(Halt::Wait(_)) => {}
            }
            self.look_up_sources(paths.iter().map(|(path, _)| path));
            let may_be_own = |path: &[u8]| self.project.outline_covers(index, path);
            for (path, _) in paths.into_iter().filter(|(path, how)| how.is_required() && !may_be_own(path)) {
                let is_filled =
                    self.all_outputs().has_any_in(&path) || self.project.has_outline(&PathQuery::Inside(path.clone()));
                let is_absent = || self.sources.get(&path).is_none() && (self.project.archive)(&path).is_none();
                if !is_filled && matches!(self.project.writer_of(&path), Ok(None)) && is_absent() {
                    self.missing.push((node, path, expr.span.clone()));
                }
            }
        }
    }

    fn link_rows(&self, rows: &Value, links: &mut Links) -> Answer<()> {
        match rows {
            Value::None => {}
            Value::Row(row) => links.dependencies.push((*row, false)),
            _ => {
                let list = self.values.list(rows)?;
                let Some(cache) = list.cache() else {
                    return list.items.iter().try_for_each(|it| self.link_rows(it, links));
                };
                if cache.after.get().is_none() {
                    let mut inner = Links::default();
                    list.items.iter().try_for_each(|item| self.link_rows(item, &mut inner))?;
                    cache
                        .after
                        .set(Some(self.project.gate(inner.dependencies.iter().map(|(id, _)| *id).collect(), false)));
                }
                links.dependencies.extend(cache.after.get().map(|gate| (gate, false)));
            }
        }
        Ok(())
    }

    fn link_part(&self, task: Id, part: &Part, span: &Span, links: &mut Links) {
        let linked = match part {
            Part::Path(path, how) => self.link_path(task, path, *how, span, links),
            Part::Shared(list, how) => self.link_list(task, list, *how, span, links),
        };
        links.keep(linked, span);
    }

    fn link_path(&self, task: Id, path: &Bytes, how: Use, span: &Span, links: &mut Links) -> Answer<()> {
        let outputs = self.project.outputs.borrow();
        let is_source = match outputs.covering(path) {
            Some(output) if output.task != task => {
                links.dependencies.push((output.task, output.is_temp()));
                false
            }
            Some(_) if how == Use::Input => return Err(own_output(&format!("{} is", path.as_bstr())).into()),
            Some(_) => false,
            None => how.is_required() && self.project.writer_of(path)?.is_none(),
        };
        if is_source {
            // It may be a folder though it was not written as dir(...).
            self.project.await_unknown_writers(&PathQuery::Inside(path.clone()))?;
        }
        if is_source && outputs.has_any_in(path) {
            let folders: Vec<Bytes> = self.symlinks().spellings(path).collect();
            let is_inside = |inner: Bytes| {
                folders
                    .iter()
                    .any(|it| super::within(it, &inner).is_some() || **it == *b"." && !inner.starts_with(b"/"))
            };
            let own = outputs.of(task).iter().find(|it| self.symlinks().spellings_of_place(&it.path).any(is_inside));
            if let Some(own) = own {
                return Err(own_output(&format!("{}, inside {}, is", own.path.as_bstr(), path.as_bstr())).into());
            }
            self.note_gather(path, span);
            links.dependencies.push((self.gate_of(path), true));
        } else if is_source {
            links.sources.push((path.clone(), span.clone()));
        }
        Ok(())
    }

    fn link_list(&self, task: Id, list: &Rc<List>, how: Use, span: &Span, links: &mut Links) -> Answer<()> {
        let Some(cache) = list.cache() else { return Ok(()) };
        let (slot, step) = (&cache.barriers[how as usize], self.project.asker.get());
        if let Some(barrier) = slot.get().filter(|barrier| *barrier != UNSHARED) {
            links.dependencies.push((barrier, true));
            return Ok(());
        }
        if let Some((asker, awaited)) = cache.awaited.get()
            && asker == step
            && self.project.fate(awaited).is_none()
        {
            return Err(Halt::Wait(awaited));
        }
        let mut inner = Links::default();
        let mut holds_own = false;
        let paths = self.paths_of(list, how)?;
        let is_source = |(path, how): &&(Bytes, Use)| how.is_required() && self.all_outputs().covering(path).is_none();
        self.look_up_sources(paths.iter().filter(is_source).map(|(path, _)| path));
        for (path, how) in paths {
            holds_own |= self.project.outputs.borrow().covering(&path).is_some_and(|output| output.task == task);
            let linked = self.link_path(task, &path, how, span, &mut inner);
            inner.keep(linked, span);
        }
        if holds_own || slot.get() == Some(UNSHARED) {
            slot.set(Some(UNSHARED));
        } else if inner.is_incomplete {
            let awaited = self.project.gate(inner.dependencies.drain(..).map(|(id, _)| id).collect(), false);
            cache.awaited.set(Some((step, awaited)));
            inner.dependencies.push((awaited, false));
        }
        if inner.is_incomplete || slot.get() == Some(UNSHARED) {
            links.dependencies.append(&mut inner.dependencies);
            links.sources.append(&mut inner.sources);
            links.faults.append(&mut inner.faults);
            links.is_incomplete |= inner.is_incomplete;
            return Ok(());
        }
        let barrier = self.project.dag.borrow_mut().add(Kind::Barrier, step, 0.0);
        self.apply(barrier, &mut inner, &mut self.shared_sources.borrow_mut());
        self.new_barriers.borrow_mut().push(barrier);
        slot.set(Some(barrier));
        links.dependencies.push((barrier, true));
        Ok(())
    }

    /// The barrier that stands for a shared list's files, if it has one.
    pub fn barrier_of(&self, list: &List, how: Use) -> Option<Id> {
        list.cache()?.barriers[how as usize].get().filter(|barrier| *barrier != UNSHARED)
    }
}
