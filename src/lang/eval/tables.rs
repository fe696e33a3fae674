//! Each step as a table, with a row for each task and a column for each of its variables, inputs and outputs.
//!
//! Where a step's loops had to stop, the table has a pending row. It holds the values that are known so far, and stands
//! for all the rows that its expansion will give.

use std::cell::{Cell, Ref, RefCell};
use std::ops::Range;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::Id;
use crate::lang::{RowId, Rows, Slot, Step, Value, Workflow};

/// Where a row's cells are.
#[derive(Clone, Copy, Default)]
pub struct Frame {
    /// Of the row's task, or of its expansion.
    pub id: Id,
    pub step: u32,
    base: u32,
}

/// Where the loops of a pending row go on.
#[derive(Clone, Copy)]
pub struct ResumePoint {
    pub clause: usize,
    /// That clause loops over the rows that this other pending row will give.
    pub follows: Option<RowId>,
}

struct Pending {
    resume: ResumePoint,
    /// The first of the pending rows that have each taken over that same loop from the one before.
    origin: RowId,
    /// What it came to, once it has been expanded.
    slots: Option<Vec<Slot>>,
}

struct Table {
    whole: Rc<Rows>,
    /// The cells in which its loops run. The id is that of its first expansion.
    scratch: Frame,
    tasks: RefCell<Vec<Id>>,
    /// All that it has had, except the first.
    pending_rows: RefCell<Vec<RowId>>,
    unexpanded: Cell<usize>,
}

pub struct Tables {
    workflow: Rc<Workflow>,
    tables: Vec<Table>,
    /// All rows' cells lie in one vector, so that a row costs no allocation. An empty cell is yet to be worked out.
    cells: RefCell<Vec<Option<Value>>>,
    /// By row.
    frames: RefCell<Vec<Frame>>,
    /// By id.
    rows: RefCell<Vec<RowId>>,
    pending: RefCell<FxHashMap<RowId, Pending>>,
}

impl Tables {
    pub fn new(workflow: Rc<Workflow>, roots: &[Id]) -> Self {
        let (tables, cells, frames, rows, pending) = Default::default();
        let mut all = Self { workflow: workflow.clone(), tables, cells, frames, rows, pending };
        for (index, (step, root)) in workflow.steps.iter().zip(roots).enumerate() {
            let cells = all.cells.get_mut();
            let scratch = Frame { id: *root, step: index as u32, base: cells.len() as u32 };
            cells.resize(cells.len() + step.columns.len(), None);
            let row = all.copy_to_new_row(scratch, *root);
            let resume = ResumePoint { clause: 0, follows: None };
            all.pending.get_mut().insert(row, Pending { resume, origin: row, slots: None });
            let (whole, (tasks, pending_rows)) = (Rows::new(index, true, vec![Slot::Pending(row)]), Default::default());
            all.tables.push(Table { whole, scratch, tasks, pending_rows, unexpanded: Cell::new(1) });
        }
        all
    }

    pub fn workflow(&self) -> &Workflow {
        &self.workflow
    }

    pub fn frame(&self, row: RowId) -> Frame {
        self.frames.borrow()[row.0 as usize]
    }

    pub fn row_of(&self, id: Id) -> RowId {
        self.rows.borrow()[id as usize]
    }

    pub fn id_of(&self, row: RowId) -> Id {
        self.frame(row).id
    }

    pub fn step_of(&self, row: RowId) -> &Step {
        &self.workflow.steps[self.frame(row).step as usize]
    }

    /// The value that stands for all of the step's rows.
    pub fn whole(&self, step: usize) -> Value {
        Value::Rows(self.tables[step].whole.clone())
    }

    pub fn tasks_of(&self, step: usize) -> Ref<'_, Vec<Id>> {
        self.tables[step].tasks.borrow()
    }

    pub fn pending_rows_of(&self, step: usize) -> Ref<'_, Vec<RowId>> {
        self.tables[step].pending_rows.borrow()
    }

    pub fn is_expanded(&self, step: usize) -> bool {
        self.tables[step].unexpanded.get() == 0
    }

    /// Otherwise it is, or was, a pending row.
    pub fn is_task(&self, row: RowId) -> bool {
        !self.pending.borrow().contains_key(&row)
    }

    pub fn is_unexpanded(&self, row: RowId) -> bool {
        self.pending.borrow().get(&row).is_some_and(|pending| pending.slots.is_none())
    }

    pub fn is_first_expansion(&self, frame: Frame) -> bool {
        self.tables[frame.step as usize].scratch.id == frame.id
    }

    pub fn cell(&self, frame: Frame, column: usize) -> Option<Value> {
        self.cells.borrow()[frame.base as usize + column].clone()
    }

    pub fn set_cell(&self, frame: Frame, column: usize, value: Value) {
        self.cells.borrow_mut()[frame.base as usize + column] = Some(value);
    }

    /// Sets a loop variable, and forgets all that came after it.
    pub fn bind(&self, frame: Frame, column: usize, value: Value) {
        self.cells.borrow_mut()[self.cells_of(frame)][column..].fill(None);
        self.set_cell(frame, column, value);
    }

    /// Does `work`, then puts the frame's cells back as they were.
    pub fn restoring(&self, frame: Frame, work: impl FnOnce()) {
        let saved = self.cells.borrow()[self.cells_of(frame)].to_vec();
        work();
        self.cells.borrow_mut()[self.cells_of(frame)].clone_from_slice(&saved);
    }

    fn cells_of(&self, frame: Frame) -> Range<usize> {
        frame.base as usize..frame.base as usize + self.workflow.steps[frame.step as usize].columns.len()
    }

    fn copy_to_new_row(&self, scratch: Frame, id: Id) -> RowId {
        let (mut cells, mut frames) = (self.cells.borrow_mut(), self.frames.borrow_mut());
        let (row, mut rows) = (RowId(frames.len() as u32), self.rows.borrow_mut());
        frames.push(Frame { id, step: scratch.step, base: cells.len() as u32 });
        cells.extend_from_within(self.cells_of(scratch));
        if rows.len() <= id as usize {
            rows.resize(id as usize + 1, RowId(0));
        }
        rows[id as usize] = row;
        row
    }

    /// Copies a pending row into its step's scratch cells, and gives those.
    pub fn resume(&self, row: RowId) -> Option<(Frame, ResumePoint)> {
        let (resume, saved) = (self.pending.borrow().get(&row)?.resume, self.frame(row));
        let (scratch, mut cells) = (self.tables[saved.step as usize].scratch, self.cells.borrow_mut());
        for (from, to) in self.cells_of(saved).zip(self.cells_of(scratch)) {
            cells[to] = cells[from].clone();
        }
        Some((Frame { id: saved.id, ..scratch }, resume))
    }

    /// Keeps the cells of a running loop as the row of `task`.
    pub fn add_task(&self, scratch: Frame, task: Id) -> RowId {
        self.tables[scratch.step as usize].tasks.borrow_mut().push(task);
        self.copy_to_new_row(scratch, task)
    }

    /// Keeps the cells of a loop that has to stop, as the pending row of `expansion`.
    pub fn add_pending(&self, scratch: Frame, expansion: Id, resume: ResumePoint) -> RowId {
        let (row, mut pending) = (self.copy_to_new_row(scratch, expansion), self.pending.borrow_mut());
        let before = &pending[&self.row_of(scratch.id)];
        let is_same_loop = before.resume.follows.is_some() && before.resume.clause == resume.clause;
        let origin = if is_same_loop { before.origin } else { row };
        pending.insert(row, Pending { resume, origin, slots: None });
        let table = &self.tables[scratch.step as usize];
        table.unexpanded.update(|count| count + 1);
        table.pending_rows.borrow_mut().push(row);
        row
    }

    /// Notes what a pending row has come to.
    pub fn finish_expansion(&self, row: RowId, mut slots: Vec<Slot>) {
        slots.shrink_to_fit();
        self.pending.borrow_mut().entry(row).and_modify(|pending| pending.slots = Some(slots));
        self.tables[self.frame(row).step as usize].unexpanded.update(|count| count - 1);
    }

    /// Whether some of what `upstream` has yet to give would come out of the loop that `follower` goes on with.
    pub fn feeds_itself(&self, follower: RowId, upstream: RowId) -> bool {
        let pending = self.pending.borrow();
        let origin = pending[&follower].origin;
        self.resolve(&[Slot::Pending(upstream)]).into_iter().any(|slot| {
            let first = if let Slot::Pending(row) = slot { Some(row) } else { None };
            std::iter::successors(first, |row| pending[row].resume.follows).any(|row| pending[&row].origin == origin)
        })
    }

    /// `slots`, with each pending row that has been expanded replaced by what it came to.
    pub fn resolve(&self, slots: &[Slot]) -> Vec<Slot> {
        let pending = self.pending.borrow();
        let (mut resolved, mut unvisited) = (Vec::new(), vec![slots.iter()]);
        while let Some(current) = unvisited.last_mut() {
            let Some(slot) = current.next() else {
                unvisited.pop();
                continue;
            };
            let expanded = if let Slot::Pending(row) = slot { pending[row].slots.as_ref() } else { None };
            match expanded {
                Some(inner) => unvisited.push(inner.iter()),
                None => resolved.push(*slot),
            }
        }
        resolved
    }
}
