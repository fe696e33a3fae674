//! Each step as a table: its rows' cells, the stretches that are not known yet, and lookup by key.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::{Answer, Evaluator, Halt, RuntimeVariables, Scope, expected};
use crate::lang::{Diagnostic, Id, List, Rows, Slot, Step, Value, Workflow};
use crate::record::Digest;

/// Where a row's cells are.
#[derive(Clone, Copy, Default)]
pub struct Frame {
    pub id: Id,
    pub step: u32,
    pub base: u32,
}

/// An expansion that had to stop, and where it goes on.
pub struct Pending {
    pub clause: usize,
    /// That clause loops over the rows that this other expansion will give.
    pub follows: Option<Id>,
    /// The first of the stretches that have each taken over that same loop from the one before.
    pub origin: Id,
    /// What it came to.
    pub slots: Option<Vec<Slot>>,
}

/// Finds rows by a digest. `None` stands for several rows.
#[derive(Default)]
struct Index {
    indexed: usize,
    rows: FxHashMap<Digest, Option<Id>>,
}

/// A step's pending stretches, by the row that each may come to.
#[derive(Default)]
pub struct Stretches {
    pub unsorted: Vec<Id>,
    /// Those that have all their loop values, under the digests of both their key and their name.
    by_digest: FxHashMap<Digest, Vec<Id>>,
    /// Those that may come to any rows.
    open: Vec<Id>,
}

pub struct Table {
    pub stretches: RefCell<Stretches>,
    pub whole: Rc<Rows>,
    /// The cells in which its loops run.
    pub scratch: Frame,
    /// In the order in which they became known.
    pub rows: RefCell<Vec<Id>>,
    pub unexpanded: Cell<usize>,
    by_key: RefCell<Index>,
    by_name: RefCell<Index>,
}

/// All rows' cells lie in one vector, so that a row costs no allocation. An empty cell is yet to be worked out.
#[derive(Default)]
pub struct Store {
    pub cells: RefCell<Vec<Option<Value>>>,
    /// Step and base, by id.
    frames: RefCell<Vec<(u32, u32)>>,
    pub pendings: RefCell<FxHashMap<Id, Pending>>,
    pub tables: Vec<Table>,
}

impl Store {
    pub fn new(workflow: &Workflow, roots: &[Id]) -> Self {
        let mut store = Self::default();
        for (index, (step, root)) in workflow.steps.iter().zip(roots).enumerate() {
            let cells = store.cells.get_mut();
            let scratch = Frame { id: *root, step: index as u32, base: cells.len() as u32 };
            cells.resize(cells.len() + step.columns.len(), None);
            let whole = Rows::new(index, true, vec![Slot::Pending(*root)]);
            let (rows, by_key, by_name) = Default::default();
            let stretches = RefCell::new(Stretches { open: vec![*root], ..Stretches::default() });
            store.tables.push(Table { stretches, whole, scratch, rows, unexpanded: Cell::new(1), by_key, by_name });
            store.keep(*root, scratch, step.columns.len());
            store.pendings.get_mut().insert(*root, Pending { clause: 0, follows: None, origin: *root, slots: None });
        }
        store
    }

    pub fn frame(&self, id: Id) -> Frame {
        let (step, base) = self.frames.borrow()[id as usize];
        Frame { id, step, base }
    }

    /// Copies the cells of a running loop, for good.
    pub fn keep(&self, id: Id, scratch: Frame, width: usize) {
        let (mut cells, mut frames) = (self.cells.borrow_mut(), self.frames.borrow_mut());
        if frames.len() <= id as usize {
            frames.resize(id as usize + 1, (0, 0));
        }
        frames[id as usize] = (scratch.step, cells.len() as u32);
        cells.extend_from_within(scratch.base as usize..scratch.base as usize + width);
    }

    /// Whether some of what `upstream` has yet to give would come out of the loop that `follower` goes on with.
    pub fn feeds_itself(&self, follower: Id, upstream: Id) -> bool {
        let pendings = self.pendings.borrow();
        let origin = pendings[&follower].origin;
        self.resolve(&[Slot::Pending(upstream)]).into_iter().any(|slot| {
            let first = if let Slot::Pending(id) = slot { Some(id) } else { None };
            std::iter::successors(first, |id| pendings[id].follows).any(|id| pendings[&id].origin == origin)
        })
    }

    /// `slots`, with each expansion that has been done replaced by what it came to.
    pub fn resolve(&self, slots: &[Slot]) -> Vec<Slot> {
        let pendings = self.pendings.borrow();
        let (mut resolved, mut unvisited) = (Vec::new(), vec![slots.iter()]);
        while let Some(current) = unvisited.last_mut() {
            let Some(slot) = current.next() else {
                unvisited.pop();
                continue;
            };
            let expanded = if let Slot::Pending(id) = slot { pendings[id].slots.as_ref() } else { None };
            match expanded {
                Some(inner) => unvisited.push(inner.iter()),
                None => resolved.push(*slot),
            }
        }
        resolved
    }
}

impl Evaluator {
    pub fn step_of(&self, row: Id) -> &Step {
        &self.workflow.steps[self.store.frame(row).step as usize]
    }

    /// The rows that are known so far.
    pub fn rows_of(&self, step: usize) -> std::cell::Ref<'_, Vec<Id>> {
        self.store.tables[step].rows.borrow()
    }

    pub fn is_expanded(&self, step: usize) -> bool {
        self.store.tables[step].unexpanded.get() == 0
    }

    /// Works a cell out when it is first asked for, which is what lets rows refer to each other.
    pub(super) fn cell(&self, frame: Frame, column: usize, facts: Option<RuntimeVariables>) -> Answer<Value> {
        let position = frame.base as usize + column;
        if let Some(known) = &self.store.cells.borrow()[position] {
            return Ok(known.clone());
        }
        let definition = &self.workflow.steps[frame.step as usize].columns[column];
        let Some(expr) = &definition.expr else { return Err(Halt::Wait(frame.id)) };
        let mut value = self.eval(expr, &mut Scope { frame, facts, ..Scope::default() })?;
        if definition.role == crate::lang::Role::Output {
            value = self.as_output(value).map_err(|halt| halt.at(&expr.span))?;
        }
        if !definition.uses_runtime_variables {
            self.store.cells.borrow_mut()[position] = Some(value.clone());
        }
        Ok(value)
    }

    pub fn column(&self, row: Id, column: usize) -> Answer<Value> {
        self.cell(self.store.frame(row), column, None)
    }

    pub(super) fn row_field(&self, row: Id, name: &str) -> Answer<Value> {
        let step = self.step_of(row);
        let column = step.column(name).ok_or_else(|| step.no_column(name))?;
        let value = self.column(row, column)?;
        if !step.columns[column].is_optional {
            return Ok(value);
        }
        // Only a row that is known for certain has outputs on record.
        if self.store.pendings.borrow().contains_key(&row) {
            return Err(Halt::Wait(row));
        }
        self.without_absent(&value)
    }

    fn without_absent(&self, paths: &Value) -> Answer<Value> {
        match paths {
            Value::File(path) | Value::Dir(path) if !self.world.exists(path)? => Ok(Value::None),
            Value::Fileset(set) if self.each(&set.members, |path| self.world.exists(path))?.contains(&false) => {
                Ok(Value::None)
            }
            Value::List(list) => {
                let present = self.each(&list.items, |item| self.without_absent(item))?;
                Ok(Value::list(present.into_iter().filter(|item| !item.is_none()).collect()))
            }
            _ => Ok(paths.clone()),
        }
    }

    pub(super) fn step(&self, index: usize) -> Answer<Value> {
        let (step, whole) = (&self.workflow.steps[index], Value::Rows(self.store.tables[index].whole.clone()));
        if step.has_loop() {
            return Ok(whole);
        }
        let error = || {
            Diagnostic::new(format!("the step `{}` has no task, since its `when` does not hold", step.name))
                .help("use it under the same condition, as in `x if condition else y`")
        };
        Ok(self.list(&whole)?.items.first().cloned().ok_or_else(error)?)
    }

    /// Waits for the pending stretches that may yet give the row with these keys.
    fn await_row(&self, step: usize, keys: &[Value]) -> Answer<()> {
        let table = &self.store.tables[step];
        let unsorted = std::mem::take(&mut table.stretches.borrow_mut().unsorted);
        for id in unsorted {
            let row = Value::Row(id);
            let digests = self.digest(&row).map(|by_key| [by_key, self.digest_of_labels(&[row])]);
            let mut stretches = table.stretches.borrow_mut();
            match digests {
                Ok(digests) => digests.into_iter().for_each(|it| stretches.by_digest.entry(it).or_default().push(id)),
                Err(_) => stretches.open.push(id),
            }
        }
        let wanted = [self.digest_of_keys(keys)?, self.digest_of_labels(keys)];
        let is_pending = |id: &Id| self.store.pendings.borrow()[id].slots.is_none();
        let mut stretches = table.stretches.borrow_mut();
        while let Some(open) = stretches.open.last() {
            if is_pending(open) {
                return self.list(&Value::Rows(table.whole.clone())).map(drop);
            }
            stretches.open.pop();
        }
        let alike = wanted.iter().filter_map(|digest| stretches.by_digest.get(digest)).flatten();
        alike.copied().find(is_pending).map_or(Ok(()), |id| Err(Halt::Wait(id)))
    }

    pub fn list(&self, value: &Value) -> Answer<Rc<List>> {
        let list = self.list_once(value)?;
        if let Value::Rows(rows) = value {
            rows.known.get_or_init(|| list.clone());
        }
        Ok(list)
    }

    /// For a caller that goes through all of it anyway, and so gains nothing from its being kept.
    pub(super) fn list_once(&self, value: &Value) -> Answer<Rc<List>> {
        let rows = match value {
            Value::List(list) => return Ok(list.clone()),
            Value::Rows(rows) => rows,
            _ => return expected("a list", value),
        };
        if let Some(known) = rows.known.get() {
            return Ok(known.clone());
        }
        if let Some(awaited) = rows.awaited.get().filter(|awaited| self.world.fate(*awaited) != Some(true)) {
            return Err(Halt::Wait(awaited));
        }
        let listed = self.each(&self.store.resolve(&rows.slots), |slot| match slot {
            Slot::Row(row) => Ok(Value::Row(*row)),
            Slot::Pending(pending) => Err(Halt::Wait(*pending)),
        });
        if let Err(Halt::Wait(awaited)) = listed {
            rows.awaited.set(Some(awaited));
        }
        listed.map(List::new)
    }

    /// `ok(rows)`: those that succeeded, once all have ended.
    pub(super) fn succeeded(&self, rows: &Value) -> Answer<Value> {
        let slot =
            |item: &Value| if let Value::Row(row) = item { Ok(Slot::Row(*row)) } else { expected("a step", item) };
        let slots = match rows {
            Value::Rows(rows) => self.store.resolve(&rows.slots),
            Value::List(list) => self.each(&list.items, slot)?,
            single => vec![slot(single)?],
        };
        let ids = slots.iter().map(|(Slot::Row(id) | Slot::Pending(id))| *id);
        let unended: Vec<Id> = ids.clone().filter(|id| self.world.fate(*id).is_none()).collect();
        if !unended.is_empty() {
            return Err(Halt::Wait(self.world.gate(unended, true)));
        }
        Ok(Value::list(ids.filter(|id| self.world.fate(*id) == Some(true)).map(Value::Row).collect()))
    }

    /// `step[keys]`, by loop values or else by the task's name.
    pub(super) fn look_up(&self, index: usize, keys: &[Value]) -> Answer<Option<Id>> {
        let (step, table) = (&self.workflow.steps[index], &self.store.tables[index]);
        let loops: Vec<usize> = step.with_role(crate::lang::Role::Loop).map(|(column, _)| column).collect();
        let keys: Vec<Value> = match keys.len() == loops.len() {
            true => {
                loops.iter().zip(keys).filter(|(at, _)| step.keys.contains(at)).map(|(_, key)| key.clone()).collect()
            }
            false => keys.to_vec(),
        };
        let find = |index: &RefCell<Index>, wanted: Digest, digest_of: &dyn Fn(Id) -> Answer<Digest>| -> Answer<_> {
            let mut index = index.borrow_mut();
            for row in &table.rows.borrow()[index.indexed..] {
                index.rows.entry(digest_of(*row)?).and_modify(|found| *found = None).or_insert(Some(*row));
                index.indexed += 1;
            }
            Ok(index.rows.get(&wanted).copied())
        };
        let mut found = find(&table.by_key, self.digest_of_keys(&keys)?, &|row| self.digest(&Value::Row(row)))?;
        if found.is_none() && keys.iter().all(|key| key.spelling().is_some()) {
            found = find(&table.by_name, self.digest_of_labels(&keys), &|row| {
                Ok(self.digest_of_labels(&[Value::Row(row)]))
            })?;
        }
        match found {
            Some(None) => Err(Diagnostic::new(format!("several tasks are {}", self.name_with(step, &keys)))
                .help("loop over values that differ, for example with unique() or enumerate()")
                .into()),
            None if table.unexpanded.get() > 0 => self.await_row(index, &keys).map(|()| None),
            found => Ok(found.flatten()),
        }
    }
}
