//! Runs a step's `for` and `when` lines to make its rows. Where it can't go on, it leaves a stretch pending.

use std::ops::Range;

use rustc_hash::FxHashSet;

use super::rows::{Frame, Pending};
use super::{Answer, Evaluator, Halt, Scope};
use crate::lang::function::Function;
use crate::lang::limits::{MOST_ITEMS, MOST_TURNS};
use crate::lang::{Bytes, Clause, Diagnostic, Expr, Id, Op, Role, Slot, Step, Value};

/// Counting works out the loops' lists a second time, so it waits until this many rows have been made.
const COUNT_AHEAD_AT: usize = MOST_ITEMS / 20;

/// One path that a task must write.
#[derive(Clone, Debug)]
pub struct Declared {
    pub path: Bytes,
    pub column: u32,
    pub is_folder: bool,
    pub is_temp: bool,
    pub is_optional: bool,
}

/// Takes what an expansion makes, and gives each part its id.
pub trait Builder {
    fn task(&mut self, outputs: &[Declared]) -> Id;
    fn pending(&mut self, cause: Halt) -> Id;
    fn task_count(&self) -> usize;
}

struct Expansion<'a> {
    evaluator: &'a Evaluator,
    builder: &'a mut dyn Builder,
    step: &'a Step,
    frame: Frame,
    first_clause: usize,
    slots: Vec<Slot>,
    outputs: Vec<Declared>,
    is_over_limit: bool,
}

impl Evaluator {
    /// Goes on where the expansion `id` stopped. If it gets no further, gives what it must wait for now: it stays
    /// the same expansion, so that one which waits for itself is a cycle and not an endless line of successors.
    pub fn expand(&self, id: Id, builder: &mut dyn Builder) -> Option<Id> {
        let (saved, step) = (self.store.frame(id), self.step_of(id));
        let table = &self.store.tables[saved.step as usize];
        let (clause, follows) = self.store.pendings.borrow().get(&id).map(|it| (it.clause, it.follows))?;
        for column in 0..step.columns.len() {
            let mut cells = self.store.cells.borrow_mut();
            cells[table.scratch.base as usize + column] = cells[saved.base as usize + column].clone();
        }
        let (frame, slots, outputs) = (Frame { id, ..table.scratch }, Vec::new(), Vec::new());
        let mut expansion = Expansion {
            evaluator: self,
            builder,
            step,
            frame,
            first_clause: clause,
            slots,
            outputs,
            is_over_limit: false,
        };
        match (follows, step.clauses.get(clause)) {
            (Some(upstream), Some(Clause::For { list, .. })) if self.store.feeds_itself(id, upstream) => {
                let error = list.span.error("this loop goes over rows that it would have to make itself");
                expansion.suspend(
                    clause,
                    None,
                    error.help("name single earlier rows instead, as in step[n - 1]").into(),
                );
            }
            (Some(upstream), Some(Clause::For { columns, .. })) => {
                expansion.loop_over_rows(clause, columns.start, &[Slot::Pending(upstream)]);
            }
            _ if clause == 0 && step.clauses.len() > 1 && self.is_absurd(step) => expansion.refuse_more(),
            _ => match expansion.try_run(clause) {
                // A step's first expansion always ends, since others wait to see what it could make.
                Err(Halt::Wait(awaited)) if id != table.scratch.id && expansion.slots.is_empty() => {
                    return Some(awaited);
                }
                Err(halt) => expansion.suspend(clause, None, halt),
                Ok(()) => {}
            },
        }
        expansion.slots.shrink_to_fit();
        if let Some(pending) = self.store.pendings.borrow_mut().get_mut(&id) {
            pending.slots = Some(expansion.slots);
        }
        table.unexpanded.set(table.unexpanded.get() - 1);
        None
    }

    /// Refuses a workflow whose loops are sure to give too many tasks, before any time or memory goes into them.
    pub fn check_task_count(&self, mut ask_for: impl FnMut(usize)) -> Result<(), Diagnostic> {
        let mut counts = vec![0; self.workflow.steps.len()];
        let mut total: usize = 0;
        for index in self.workflow.order.iter().copied() {
            let step = &self.workflow.steps[index];
            ask_for(index);
            let length = |clause: &Clause| match clause {
                Clause::For { list: Expr { op: Op::Step(upstream), .. }, .. } => counts[*upstream],
                _ => self.sure_turns(clause).unwrap_or(0),
            };
            counts[index] = step.clauses.iter().map(length).fold(1, usize::saturating_mul);
            total = total.saturating_add(counts[index]);
            if total > MOST_ITEMS {
                return Err(too_many_tasks(step));
            }
        }
        Ok(())
    }

    /// How often a loop turns, if that is the same each time and can be known now.
    fn sure_turns(&self, clause: &Clause) -> Option<usize> {
        if let Clause::For { list, .. } = clause { self.sure_length(list) } else { None }
    }

    /// Whether a step's leading loops are sure to turn too often, so that they need not be tried.
    fn is_absurd(&self, step: &Step) -> bool {
        let is_thinned = step.clauses.iter().any(|clause| matches!(clause, Clause::When(_)));
        let turns = step.clauses.iter().map_while(|clause| self.sure_turns(clause)).fold(1, usize::saturating_mul);
        turns > if is_thinned { MOST_TURNS } else { MOST_ITEMS }
    }
}

fn too_many_tasks(step: &Step) -> Diagnostic {
    let error = step.span.error(format!("a workflow may have at most {MOST_ITEMS} tasks"));
    error.help("let each task do more, for example with chunks()")
}

impl Expansion<'_> {
    fn scope(&self) -> Scope<'static> {
        Scope { frame: self.frame, ..Scope::default() }
    }

    fn run(&mut self, clause: usize) {
        if let Err(halt) = self.try_run(clause) {
            self.suspend(clause, None, halt);
        }
    }

    fn try_run(&mut self, clause: usize) -> Answer<()> {
        let evaluator = self.evaluator;
        match self.step.clauses.get(clause) {
            None => self.add_row()?,
            Some(Clause::When(condition)) => {
                if evaluator.test(condition, &mut self.scope())? {
                    self.run(clause + 1);
                }
            }
            Some(Clause::For { columns, list: expr }) => {
                // What stands above this loop is worked out once for all its turns, if it can be yet.
                for column in (0..columns.start).filter(|column| self.step.columns[*column].role == Role::Let) {
                    if !self.step.columns[column].uses_runtime_variables {
                        let _ = evaluator.cell(self.frame, column, None);
                    }
                }
                match evaluator.eval(expr, &mut self.scope())? {
                    Value::Rows(rows) if columns.len() == 1 => self.loop_over_rows(clause, columns.start, &rows.slots),
                    value => {
                        let list = evaluator.list(&value).map_err(|halt| halt.at(&expr.span))?;
                        evaluator.tell_apart(&list);
                        for item in &list.items {
                            if self.is_over_limit {
                                break;
                            }
                            self.bind_all(columns, item).map_err(|halt| halt.at(&expr.span))?;
                            self.run(clause + 1);
                        }
                    }
                }
            }
        }
        Ok(())
    }

    fn loop_over_rows(&mut self, clause: usize, column: usize, slots: &[Slot]) {
        for slot in self.evaluator.store.resolve(slots) {
            // A pending stretch is bound too: what it already knows can decide a group.
            let (Slot::Row(id) | Slot::Pending(id)) = slot;
            self.bind(column, Value::Row(id));
            match slot {
                _ if self.is_over_limit => break,
                Slot::Row(_) => self.run(clause + 1),
                Slot::Pending(_) => self.suspend(clause, Some(id), Halt::Wait(id)),
            }
        }
    }

    fn bind_all(&self, columns: &Range<usize>, item: &Value) -> Answer<()> {
        let mut column = columns.clone();
        self.evaluator.unpack(item, columns.len(), |value| self.bind(column.next().unwrap_or_default(), value))
    }

    /// Sets a loop variable, and forgets all that came after it.
    fn bind(&self, column: usize, value: Value) {
        let base = self.frame.base as usize;
        let mut cells = self.evaluator.store.cells.borrow_mut();
        cells[base + column..base + self.step.columns.len()].fill(None);
        cells[base + column] = Some(value);
    }

    fn suspend(&mut self, clause: usize, follows: Option<Id>, cause: Halt) {
        let store = &self.evaluator.store;
        let id = self.builder.pending(cause);
        store.keep(id, self.frame, self.step.columns.len());
        let mut pendings = store.pendings.borrow_mut();
        let before = &pendings[&self.frame.id];
        let origin = if before.follows.is_some() && before.clause == clause { before.origin } else { id };
        pendings.insert(id, Pending { clause, follows, origin, slots: None });
        store.tables[self.frame.step as usize].unexpanded.update(|count| count + 1);
        store.tables[self.frame.step as usize].stretches.borrow_mut().unsorted.push(id);
        self.slots.push(Slot::Pending(id));
    }

    fn refuse_more(&mut self) {
        self.is_over_limit = true;
        self.suspend(0, None, too_many_tasks(self.step).into());
    }

    /// Whether all its turns give too many rows. Unlike making them, counting them takes no memory.
    fn will_overflow(&self) -> bool {
        if self.step.clauses.len() - self.first_clause < 2 {
            return false;
        }
        let (cells, base) = (&self.evaluator.store.cells, self.frame.base as usize);
        let own = base..base + self.step.columns.len();
        let (saved, mut count) = (cells.borrow()[own.clone()].to_vec(), 0);
        let _ = self.count_rows(self.first_clause, &mut count);
        cells.borrow_mut()[own].clone_from_slice(&saved);
        count > MOST_ITEMS
    }

    /// Stops once past the limit, or where something can't be known yet.
    fn count_rows(&self, clause: usize, count: &mut usize) -> Answer<()> {
        let evaluator = self.evaluator;
        match self.step.clauses.get(clause) {
            None => *count += 1,
            Some(Clause::When(condition)) => {
                if evaluator.test(condition, &mut self.scope())? {
                    self.count_rows(clause + 1, count)?;
                }
            }
            Some(Clause::For { columns, list }) => {
                let list = evaluator.list_once(&evaluator.eval(list, &mut self.scope())?)?;
                if clause + 1 == self.step.clauses.len() {
                    *count += list.len();
                    return Ok(());
                }
                for item in list.iter() {
                    if *count > MOST_ITEMS {
                        break;
                    }
                    self.bind_all(columns, item)?;
                    self.count_rows(clause + 1, count)?;
                }
            }
        }
        Ok(())
    }

    fn add_row(&mut self) -> Answer<()> {
        if self.builder.task_count() >= MOST_ITEMS || (self.slots.len() == COUNT_AHEAD_AT && self.will_overflow()) {
            self.refuse_more();
            return Ok(());
        }
        self.outputs.clear();
        for (index, column) in self.step.with_role(Role::Output) {
            let Some(expr) = &column.expr else { continue };
            let mut scope = self.scope();
            let value = self.evaluator.eval(expr, &mut scope)?;
            let value = self.evaluator.as_output(value).map_err(|halt| halt.at(&expr.span))?;
            self.declare(index, &value, &scope.marks).map_err(|error| error.at(&expr.span))?;
            self.evaluator.store.cells.borrow_mut()[self.frame.base as usize + index] = Some(value);
        }
        let (store, id) = (&self.evaluator.store, self.builder.task(&self.outputs));
        store.keep(id, self.frame, self.step.columns.len());
        store.tables[self.frame.step as usize].rows.borrow_mut().push(id);
        self.slots.push(Slot::Row(id));
        Ok(())
    }

    fn declare(&mut self, column: usize, value: &Value, marks: &[(Function, Value)]) -> Result<(), Diagnostic> {
        let mut marked: [FxHashSet<Bytes>; 2] = Default::default();
        for (mark, paths) in marks {
            let set = &mut marked[usize::from(*mark == Function::Temp)];
            each_path(paths, &mut |path, _| set.extend([path.clone()]));
        }
        let mut problem = None;
        each_path(value, &mut |path, is_folder| {
            let [is_optional, is_temp] = [0, 1].map(|mark| marked[mark].contains(path));
            problem = problem.take().or_else(|| check_path(path, is_folder).err());
            self.outputs.push(Declared { path: path.clone(), column: column as u32, is_folder, is_temp, is_optional });
        });
        problem.map_or(Ok(()), Err)
    }
}

fn check_path(path: &[u8], is_folder: bool) -> Result<(), Diagnostic> {
    const LONGEST_NAME: usize = 255;
    if path.contains(&0) {
        return Err(Diagnostic::new("a path can't hold a NUL character"));
    }
    if path.ends_with(b"/") && !is_folder {
        return Err(Diagnostic::new("this output is a file, but ends in a slash").help("for a folder, write dir(...)"));
    }
    if path.len() > LONGEST_NAME && path.split(|byte| *byte == b'/').any(|name| name.len() > LONGEST_NAME) {
        return Err(Diagnostic::new(format!("a name in this path is longer than {LONGEST_NAME} bytes")));
    }
    Ok(())
}

fn each_path(value: &Value, visit: &mut dyn FnMut(&Bytes, bool)) {
    match value {
        Value::File(path) => visit(path, false),
        Value::Dir(path) => visit(path, true),
        Value::Fileset(set) => set.members.iter().for_each(|path| visit(path, false)),
        Value::List(list) => list.items.iter().for_each(|item| each_path(item, visit)),
        _ => {}
    }
}
