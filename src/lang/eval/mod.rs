//! Evaluates a checked workflow. Files are reached through a [`World`], which may answer "not yet".

mod expand;
mod json;
mod lists;
mod naming;
mod operators;
mod reading;
mod render;
mod rows;
mod search;
mod text;

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::expr::Name;
use super::function::Function;
use super::limits::{self, Bulk, DEEPEST, Tally};
use super::{Assert, Bytes, Diagnostic, Expr, Id, Op, Place, RuntimeVariable, Value, Workflow};

pub use expand::{Builder, Declared};
pub use operators::{apply_to_scalars, compare};
pub use render::{Rendering, located};
pub use search::{Search, capture_names};
pub use text::{as_folder, concatenate, derived};

/// Why there is no value.
#[derive(Clone, Debug)]
pub enum Halt {
    /// Ask again once this has ended.
    Wait(Id),
    Fault(Diagnostic),
}

impl From<Diagnostic> for Halt {
    fn from(error: Diagnostic) -> Self {
        Self::Fault(error)
    }
}

impl Halt {
    pub fn at(self, span: &super::Span) -> Self {
        match self {
            Self::Fault(error) => Self::Fault(error.at(span)),
            wait => wait,
        }
    }
}

pub type Answer<T> = Result<T, Halt>;

fn fault<T>(message: impl Into<String>) -> Answer<T> {
    Err(Diagnostic::new(message).into())
}

fn expected<T>(wanted: &str, given: &Value) -> Answer<T> {
    let shown = if given.spelling().is_some() { format!(": {given}") } else { String::new() };
    fault(format!("expected {wanted}, but this is {}{shown}", given.kind()))
}

/// What lies outside the workflow's text: files, and how far the run has come.
pub trait World {
    fn read(&self, path: &[u8]) -> Answer<Vec<u8>>;
    fn size(&self, path: &[u8]) -> Answer<u64>;
    fn exists(&self, path: &[u8]) -> Answer<bool>;
    fn find(&self, search: &Rc<Search>, span: &super::Span) -> Answer<Vec<Bytes>>;
    /// Whether it succeeded, once it has ended.
    fn fate(&self, id: Id) -> Option<bool>;
    /// Something that ends when all of `ids` have succeeded or, if `despite_failures`, have ended at all.
    fn gate(&self, ids: Vec<Id>, despite_failures: bool) -> Id;
    /// The step on whose behalf files are being asked about.
    fn asker(&self) -> usize;
}

pub type RuntimeVariables<'a> = &'a dyn Fn(RuntimeVariable) -> Value;

#[derive(Clone)]
enum Memo {
    Unvisited,
    Visiting,
    Known(Answer<Value>),
    Waiting { on: Id, asker: usize },
}

/// The variables that an expression sees.
#[derive(Default)]
struct Scope<'a> {
    frame: rows::Frame,
    facts: Option<RuntimeVariables<'a>>,
    bound: Vec<Value>,
    /// The paths that `temp` and `optional` were applied to.
    marks: Vec<(Function, Value)>,
}

pub struct Evaluator {
    workflow: Rc<Workflow>,
    world: Rc<dyn World>,
    globals: RefCell<Vec<Memo>>,
    store: rows::Store,
    sheets: RefCell<FxHashMap<Bytes, reading::ReadSheet>>,
    /// The first that each `table(...)` gave.
    sheets_by_call: RefCell<FxHashMap<Place, reading::ReadSheet>>,
    matchers: search::Matchers,
    depth: Cell<usize>,
}

impl Evaluator {
    /// `roots` gives each step the id under which it is first expanded.
    pub fn new(workflow: Rc<Workflow>, world: Rc<dyn World>, params: Vec<(usize, Value)>, roots: &[Id]) -> Self {
        let mut globals = vec![Memo::Unvisited; workflow.globals.len()];
        for param in workflow.params.iter().filter(|param| workflow.globals[param.global].expr.is_none()) {
            globals[param.global] = Memo::Known(Err(param.missing().into()));
        }
        for (param, value) in params {
            globals[workflow.params[param].global] = Memo::Known(Ok(value));
        }
        let store = rows::Store::new(&workflow, roots);
        let (sheets, sheets_by_call, matchers, depth) = Default::default();
        Self { workflow, world, globals: RefCell::new(globals), store, sheets, sheets_by_call, matchers, depth }
    }

    /// The value of an expression, for one task or, if `row` is `None`, outside any.
    pub fn value(&self, expr: &Expr, row: Option<Id>, facts: Option<RuntimeVariables>) -> Answer<Value> {
        let frame = row.map(|row| self.store.frame(row)).unwrap_or_default();
        self.eval(expr, &mut Scope { frame, facts, ..Scope::default() })
    }

    pub fn assert(&self, assert: &Assert, row: Option<Id>) -> Answer<()> {
        let holds = truth(&self.value(&assert.condition, row, None)?);
        if holds.map_err(|halt| halt.at(&assert.condition.span))? {
            return Ok(());
        }
        let message = assert.message.as_ref().map(|message| self.value(message, row, None)).transpose()?;
        Err(assert.condition.span.error(message.map_or("this does not hold".to_owned(), |it| it.to_string())).into())
    }

    /// Whether a param has neither a value nor a default.
    pub fn is_unset(&self, param: &super::Param) -> bool {
        self.workflow.globals[param.global].expr.is_none() && self.global(param.global).is_err()
    }

    pub fn global(&self, index: usize) -> Answer<Value> {
        let global = &self.workflow.globals[index];
        match &self.globals.borrow()[index] {
            Memo::Known(known) => return known.clone(),
            Memo::Waiting { on, asker } if *asker == self.world.asker() && self.world.fate(*on) != Some(true) => {
                return Err(Halt::Wait(*on));
            }
            Memo::Visiting => return Err(global.span.error("this is defined in terms of itself").into()),
            _ => {}
        }
        self.globals.borrow_mut()[index] = Memo::Visiting;
        let mut answer = global.expr.as_ref().map_or(Ok(Value::None), |expr| self.eval(expr, &mut Scope::default()));
        if let Some(declared) = &global.declared {
            answer = answer.map(|value| declared.convert(value));
        }
        self.globals.borrow_mut()[index] = match &answer {
            Err(Halt::Wait(on)) => Memo::Waiting { on: *on, asker: self.world.asker() },
            _ => Memo::Known(answer.clone()),
        };
        answer
    }

    fn eval(&self, expr: &Expr, scope: &mut Scope) -> Answer<Value> {
        if let Op::Literal(value) = &expr.op {
            return Ok(value.clone());
        }
        let depth = self.depth.get();
        if depth >= DEEPEST {
            return Err(expr.span.error(format!("this depends on a chain of more than {DEEPEST} other values")).into());
        }
        self.depth.set(depth + 1);
        let answer = self.compute(expr, scope).and_then(|value| Ok(Bulk::of(&value).check().map(|()| value)?));
        self.depth.set(depth);
        answer.map_err(|halt| match (&expr.op, &expr.operands[..]) {
            (Op::Field(name), _) => halt.at(&name.span),
            (Op::Index, [_, key @ Expr { op: Op::Literal(Value::Text(_)), .. }]) => halt.at(&key.span),
            _ => halt.at(&expr.span),
        })
    }

    fn compute(&self, expr: &Expr, scope: &mut Scope) -> Answer<Value> {
        match (&expr.op, &expr.operands[..]) {
            (Op::Global(global), _) => self.global(*global),
            (Op::Column(column), _) => self.cell(scope.frame, *column, scope.facts),
            (Op::Bound(distance), _) => Ok(scope.bound[scope.bound.len() - 1 - distance].clone()),
            (Op::RuntimeVariable(fact), _) => Ok(scope.facts.map_or(Value::None, |facts| facts(*fact))),
            (Op::Step(step), _) => self.step(*step),
            (Op::Text, pieces) => text::concatenate(&self.eval_all(pieces, scope)?, None),
            (Op::List, items) => Ok(Value::list(self.eval_all(items, scope)?)),
            (Op::Record(fields), values) => Ok(Value::record(fields.clone(), self.eval_all(values, scope)?)),
            (Op::Field(name), [owner]) => self.field(&self.eval(owner, scope)?, &name.text),
            (Op::Index, [owner, keys @ ..]) => self.index(&self.eval(owner, scope)?, &self.eval_all(keys, scope)?),
            (Op::Slice, [owner, bounds @ ..]) => self.slice(&self.eval(owner, scope)?, &self.eval_all(bounds, scope)?),
            (Op::Not, [operand]) => Ok(Value::Bool(!self.test(operand, scope)?)),
            (Op::Negate, [operand]) => operators::negate(&self.eval(operand, scope)?),
            (Op::Binary(operator), [left, right]) => self.binary(*operator, left, right, scope),
            (Op::If, [condition, then, otherwise]) => {
                self.eval(if self.test(condition, scope)? { then } else { otherwise }, scope)
            }
            (Op::Each { names, flattens }, [list, condition, body]) => {
                self.comprehension(names, *flattens, [list, condition, body], scope)
            }
            (Op::Apply(function), [list, key, rest @ ..]) if function.takes_key() => {
                let (list, rest) = (self.eval(list, scope)?, self.eval_all(rest, scope)?);
                let mut keys = Tally::default();
                self.apply_with_key(*function, &list, &rest, &mut |item| {
                    scope.bound.push(item.clone());
                    let answer = self.eval(key, scope);
                    scope.bound.pop();
                    answer.and_then(|key| Ok(keys.add(&key).map(|()| key)?))
                })
            }
            (Op::Apply(function), [marked]) if function.marks_output() => {
                let paths = self.as_output(self.eval(marked, scope)?)?;
                scope.marks.push((*function, paths.clone()));
                Ok(paths)
            }
            (Op::Apply(Function::Table), [file]) => self.table(&self.eval(file, scope)?, &expr.span),
            (Op::Apply(function @ (Function::Glob | Function::Match)), [folder, pattern, empty]) => {
                let (folder, pattern) = (self.eval(folder, scope)?, self.eval(pattern, scope)?);
                self.search(*function, &folder, &pattern, self.test(empty, scope)?, &expr.span)
            }
            (Op::Apply(Function::Ok), [rows]) => self.succeeded(&self.rows(rows, scope)?),
            (Op::Mistake(error), _) => Err(error.clone().into()),
            (Op::Apply(function), arguments) => self.apply(*function, &self.eval_all(arguments, scope)?),
            _ => fault("this can't be evaluated"),
        }
    }

    /// For `after` and `ok`, to which a step that its `when` has switched off is one with no rows.
    fn rows(&self, expr: &Expr, scope: &mut Scope) -> Answer<Value> {
        match expr.op {
            Op::Step(step) => Ok(Value::Rows(self.store.tables[step].whole.clone())),
            _ => self.eval(expr, scope),
        }
    }

    /// The rows that an `after` of `task` names.
    pub fn rows_before(&self, after: &Expr, task: Id) -> Answer<Value> {
        self.rows(after, &mut Scope { frame: self.store.frame(task), ..Scope::default() })
    }

    fn eval_all(&self, exprs: &[Expr], scope: &mut Scope) -> Answer<Vec<Value>> {
        self.each(exprs, |expr| self.eval(expr, scope))
    }

    fn test(&self, condition: &Expr, scope: &mut Scope) -> Answer<bool> {
        truth(&self.eval(condition, scope)?).map_err(|halt| halt.at(&condition.span))
    }

    /// Maps `items`, and waits once for all that are not ready. Waiting for one at a time would be quadratic.
    fn each<T, U>(&self, items: &[T], mut work: impl FnMut(&T) -> Answer<U>) -> Answer<Vec<U>> {
        let (mut results, mut awaited) = (Vec::with_capacity(items.len()), Vec::new());
        for item in items {
            match work(item) {
                Ok(result) => results.push(result),
                Err(Halt::Wait(id)) if awaited.last() == Some(&id) => {}
                Err(Halt::Wait(id)) => awaited.push(id),
                Err(fault) => return Err(fault),
            }
        }
        if awaited.is_empty() { Ok(results) } else { Err(Halt::Wait(self.world.gate(awaited, false))) }
    }

    fn comprehension(&self, names: &[Name], flattens: bool, parts: [&Expr; 3], scope: &mut Scope) -> Answer<Value> {
        let [list, condition, body] = parts;
        let list = self.list(&self.eval(list, scope)?)?;
        if flattens && keeps_all(condition) {
            self.check_product(list.len(), body)?;
        }
        let (mut results, mut tally) = (Vec::new(), Tally::default());
        self.each(&list, |item| {
            let outer = scope.bound.len();
            self.unpack(item, names.len(), |value| scope.bound.push(value))?;
            let kept = self.test(condition, scope).and_then(|keep| keep.then(|| self.eval(body, scope)).transpose());
            scope.bound.truncate(outer);
            let Some(result) = kept? else { return Ok(()) };
            tally.add(&result)?;
            match result {
                Value::List(inner) if flattens => results.extend(inner.items.iter().cloned()),
                result => results.push(result),
            }
            Ok(limits::check_items(results.len())?)
        })?;
        Ok(Value::list(results))
    }

    /// Refuses an absurd product before it is tried, if the loops within one of `count` turns are always the same.
    fn check_product(&self, mut count: usize, mut inner: &Expr) -> Answer<()> {
        while let (Op::Each { flattens, .. }, [list, condition, body]) = (&inner.op, &inner.operands[..]) {
            let Some(length) = self.sure_length(list).filter(|_| count > 0) else { break };
            count = count.saturating_mul(length);
            limits::check_turns(count)?;
            match (keeps_all(condition), flattens) {
                (true, true) => inner = body,
                (true, false) => return Ok(limits::check_items(count)?),
                (false, _) => break,
            }
        }
        Ok(())
    }

    /// The length of a list that is the same each time, if it can be known now.
    fn sure_length(&self, list: &Expr) -> Option<usize> {
        match list.is_constant().then(|| self.value(list, None, None))?.ok()? {
            Value::Rows(rows) => Some(self.store.resolve(&rows.slots).len()),
            Value::List(list) => Some(list.len()),
            _ => None,
        }
    }

    /// Hands `item` to one variable, or its parts to several.
    fn unpack(&self, item: &Value, count: usize, mut bind: impl FnMut(Value)) -> Answer<()> {
        match item {
            _ if count == 1 => bind(item.clone()),
            Value::List(parts) if parts.items.len() == count => parts.items.iter().cloned().for_each(bind),
            _ => return expected(&format!("a list of {count} items"), item),
        }
        Ok(())
    }

    fn field(&self, owner: &Value, name: &str) -> Answer<Value> {
        match owner {
            Value::Row(row) => self.row_field(*row, name),
            Value::Record(record) => match record.fields.position(name) {
                Some(position) => Ok(record.values[position].clone()),
                None => Err(record.fields.lacks(name).into()),
            },
            Value::List(_) | Value::Rows(_) => {
                let list = self.list_once(owner)?;
                let mut column = self.each(&list.items, |item| self.field(item, name))?;
                if matches!(list.items.first(), Some(Value::Row(_))) {
                    column.retain(|value| !value.is_none());
                }
                Ok(Value::list(column))
            }
            _ => fault(format!("{} has no field `{name}`", owner.kind())),
        }
    }

    fn apply(&self, function: Function, arguments: &[Value]) -> Answer<Value> {
        use Function as F;
        match (function, arguments) {
            (F::Lines | F::Text | F::Json, [file]) => self.read(function, file),
            (F::Size, [files]) => self.size(files).map(Value::Size),
            (F::InputFiles, [paths]) => self.as_files(paths.clone()),
            (F::Optional, [path]) => self.optional_input(path),
            (F::Listfile, [items]) => self.listfile(self.list(items)?, None),
            (F::Fileset, [prefix, endings]) => reading::fileset(prefix, &self.list(endings)?.items),
            (F::Join, [items, separator]) => text::concatenate(&self.list(items)?.items, Some(separator)),
            (F::Range | F::Len | F::Enumerate | F::Zip | F::Chunks | F::Unique | F::Flatten | F::Sum, _) => {
                self.apply_to_lists(function, arguments)
            }
            _ => text::apply(function, arguments),
        }
    }
}

fn keeps_all(condition: &Expr) -> bool {
    matches!(condition.op, Op::Literal(Value::Bool(true)))
}

fn truth(value: &Value) -> Answer<bool> {
    if let Value::Bool(truth) = value { Ok(*truth) } else { expected("true or false", value) }
}

fn integer(value: &Value) -> Answer<i64> {
    if let Value::Int(number) = value { Ok(*number) } else { expected("an int", value) }
}

fn bytes(value: &Value) -> Answer<&Bytes> {
    value.bytes().map_or_else(|| expected("text or a path", value), Ok)
}
