//! Checks types. What it can't know, such as a table's columns, evaluation checks when it sees the values.

use crate::lang::function::Function;
use crate::lang::placeholders::Shape;
use crate::lang::{
    Assert, Clause, ColumnUse, Diagnostic, Expr, Op, Role, RuntimeVariable, Span, Type, Value, Workflow,
};

/// Beyond this many expressions within expressions, types are left to evaluation.
const DEEPEST: usize = 400;

#[derive(Clone)]
enum Memo {
    Unvisited,
    Visiting,
    Known(Type),
}

/// Which rows get as far as the expression that is being typed.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reach {
    EveryRow,
    SomeRows,
    /// It may be guarded, as in `s.r2 if "r2" in s else none`.
    OneBranch,
}

pub struct Typer<'a> {
    pub(super) workflow: &'a Workflow,
    globals: Vec<Memo>,
    columns: Vec<Vec<Memo>>,
    pub(super) step: Option<usize>,
    pub(super) bound: Vec<Type>,
    depth: usize,
    pub(super) reach: Reach,
    pub(super) column_uses: Vec<ColumnUse>,
    pub(super) errors: Vec<Diagnostic>,
}

/// Also fills in the params' types and the steps' keys.
pub fn check(workflow: &mut Workflow) -> Vec<Diagnostic> {
    let mut typer = Typer {
        workflow,
        globals: vec![Memo::Unvisited; workflow.globals.len()],
        columns: workflow.steps.iter().map(|step| vec![Memo::Unvisited; step.columns.len()]).collect(),
        step: None,
        bound: Vec::new(),
        depth: 0,
        reach: Reach::SomeRows,
        column_uses: Vec::new(),
        errors: Vec::new(),
    };
    let globals: Vec<Type> = (0..workflow.globals.len()).map(|global| typer.global(global)).collect();
    workflow.asserts.iter().for_each(|assert| typer.assert(assert));
    let mut loops = Vec::new();
    for step in &workflow.order {
        typer.within(Some(*step), |typer| typer.check_step(*step));
        loops.push((*step, typer.keys(*step), typer.rows_looped_over(*step)));
    }
    let Typer { errors, column_uses, .. } = typer;
    workflow.column_uses = column_uses;
    for (step, keys, rows) in loops {
        workflow.steps[step].keys = keys;
        workflow.steps[step].after.extend(rows);
    }
    for param in &mut workflow.params {
        param.value_type = globals[param.global].clone();
    }
    errors
}

impl Typer<'_> {
    /// The step's loop variables, but for a list that comes with a key, as a group's members do.
    fn keys(&mut self, step: usize) -> Vec<usize> {
        let mut keys = Vec::new();
        for clause in &self.workflow.steps[step].clauses {
            if let Clause::For { columns, .. } = clause {
                keys.extend(columns.clone().filter(|at| *at == columns.start || !self.column(step, *at).is_list()));
            }
        }
        keys
    }

    /// A task comes after the rows that it loops over, unless it asks with `ok` how they ended.
    fn rows_looped_over(&mut self, index: usize) -> Vec<Expr> {
        let step = &self.workflow.steps[index];
        if step.exprs().any(|expr| expr.any(&mut |op| matches!(op, Op::Apply(Function::Ok)))) {
            return Vec::new();
        }
        let mut rows = Vec::new();
        for (at, column) in step.with_role(Role::Loop) {
            let given = self.column(index, at);
            if matches!(given.item().unwrap_or(given), Type::Row(_)) {
                rows.push(Expr::new(Op::Column(at), Vec::new(), column.span.clone()));
            }
        }
        rows
    }

    fn check_step(&mut self, index: usize) {
        let step = &self.workflow.steps[index];
        for column in 0..step.columns.len() {
            self.column(index, column);
        }
        for clause in &step.clauses {
            if let Clause::When(condition) = clause {
                self.expect(condition, &Type::Bool);
            }
        }
        step.asserts.iter().for_each(|assert| self.assert(assert));
        for after in &step.after {
            let given = self.type_of(after);
            if !matches!(given.item().unwrap_or(given), Type::Row(_) | Type::Table(_) | Type::Any) {
                self.errors.push(after.span.error("`after` takes a step, or rows of one").help("a file is an `input`"));
            }
        }
        for written in &step.settings {
            // An option may take its place.
            let given = self.reached_by(Reach::SomeRows, |typer| typer.type_of(&written.expr));
            let checked = match &written.expr.op {
                Op::Literal(value) => written.setting.accept(value.clone()).map(drop),
                _ => written.setting.accept_type(&given),
            };
            self.errors.extend(checked.err().map(|error| error.at(&written.expr.span)));
        }
        for placeholder in &step.script.placeholders {
            let shape = match self.type_of(&placeholder.expr) {
                Type::Any => Shape::Unknown,
                Type::Text | Type::File | Type::Dir => Shape::Text,
                Type::List(_) | Type::Tuple(_) | Type::Table(_) => Shape::List,
                Type::Record(_) | Type::Cells(_) | Type::Row(_) => Shape::Record,
                _ => Shape::Number,
            };
            if let Some(Err(refusal)) = placeholder.place.as_ref().map(|place| place.check(shape)) {
                self.errors.push(placeholder.span.error(refusal.problem).help(refusal.help));
            }
        }
    }

    fn assert(&mut self, assert: &Assert) {
        self.expect(&assert.condition, &Type::Bool);
        if let Some(message) = &assert.message {
            self.reached_by(Reach::SomeRows, |typer| typer.expect(message, &Type::Text));
        }
    }

    /// Types a definition, which sees none of the variables of the place that asked for it.
    fn within<T>(&mut self, step: Option<usize>, work: impl FnOnce(&mut Self) -> T) -> T {
        let is_filter = |clause: &Clause| matches!(clause, Clause::When(_));
        let has_all_rows = step.is_some_and(|step| !self.workflow.steps[step].clauses.iter().any(is_filter));
        let outer = (std::mem::replace(&mut self.step, step), std::mem::take(&mut self.bound), self.reach);
        self.reach = if has_all_rows { Reach::EveryRow } else { Reach::SomeRows };
        let found = work(self);
        (self.step, self.bound, self.reach) = outer;
        found
    }

    pub(super) fn reached_by<T>(&mut self, reach: Reach, work: impl FnOnce(&mut Self) -> T) -> T {
        let outer = self.reach;
        if outer != Reach::OneBranch {
            self.reach = reach;
        }
        let found = work(self);
        self.reach = outer;
        found
    }

    /// Values that are built from each other could otherwise grow without bound.
    fn bounded(&mut self, found: Type, span: &Span) -> Type {
        const DEEPEST_VALUE: usize = 64;
        if found.is_within(DEEPEST_VALUE, &mut 100_000) {
            return found;
        }
        self.refuse(span.error("this value is too large").help(format!("values may be nested {DEEPEST_VALUE} deep")))
    }

    fn global(&mut self, index: usize) -> Type {
        match &self.globals[index] {
            Memo::Known(known) => return known.clone(),
            Memo::Visiting => return Type::Any,
            Memo::Unvisited => self.globals[index] = Memo::Visiting,
        }
        let global = &self.workflow.globals[index];
        let found = self.within(None, |typer| match (&global.declared, &global.expr) {
            (Some(declared), expr) => {
                expr.iter().for_each(|expr| typer.expect(expr, declared));
                declared.clone()
            }
            (None, Some(expr)) => typer.type_of(expr),
            (None, None) => Type::Text,
        });
        let found = self.bounded(found, &global.span);
        self.globals[index] = Memo::Known(found.clone());
        found
    }

    pub(super) fn column(&mut self, step: usize, index: usize) -> Type {
        match &self.columns[step][index] {
            Memo::Known(known) => return known.clone(),
            Memo::Visiting => return Type::Any,
            Memo::Unvisited => self.columns[step][index] = Memo::Visiting,
        }
        let definition = &self.workflow.steps[step];
        let column = &definition.columns[index];
        let looped = definition.clauses.iter().find_map(|clause| match clause {
            Clause::For { columns, list } if columns.contains(&index) => Some((columns, list)),
            _ => None,
        });
        let found = self.within(Some(step), |typer| match (&column.expr, looped) {
            (Some(expr), _) if column.role == Role::Output => typer.paths(expr),
            (Some(expr), _) if column.role == Role::Let => typer.reached_by(Reach::SomeRows, |it| it.type_of(expr)),
            (Some(expr), _) => typer.type_of(expr),
            (None, Some((columns, list))) => typer.unpacked(list, columns.len()).swap_remove(index - columns.start),
            (None, None) => Type::Any,
        });
        let found = self.bounded(found, &column.span);
        self.columns[step][index] = Memo::Known(found.clone());
        found
    }

    /// The type of an input or output.
    pub(super) fn paths(&mut self, expr: &Expr) -> Type {
        fn as_files(given: &Type) -> Option<Type> {
            match given {
                Type::Text | Type::File => Some(Type::File),
                Type::Any | Type::Dir => Some(given.clone()),
                _ => as_files(&given.item()?).map(Type::list),
            }
        }
        let given = self.type_of(expr);
        as_files(&given).unwrap_or_else(|| {
            let error = expr.span.error(format!("expected a path or a list of paths, but this is {given}"));
            let has_fields = given.has_fields() || given.item().is_some_and(|item| item.has_fields());
            self.refuse(if has_fields { error.help("add the field that holds the path, as in .name") } else { error })
        })
    }

    /// The types of `count` variables that loop over `list`.
    fn unpacked(&mut self, list: &Expr, count: usize) -> Vec<Type> {
        match self.item_of(list) {
            item if count == 1 => vec![item],
            Type::Tuple(places) if places.len() == count => places.to_vec(),
            Type::List(item) => vec![(*item).clone(); count],
            Type::Any => vec![Type::Any; count],
            item => {
                let error = list.span.error(format!("each item of this is {item}, which can't fill {count} names"));
                vec![self.refuse(error.help("several names take the pairs of zip, enumerate or group")); count]
            }
        }
    }

    pub(super) fn item_of(&mut self, list: &Expr) -> Type {
        let given = self.type_of(list);
        given.item().unwrap_or_else(|| {
            let error = list.span.error(format!("expected a list, but this is {given}"));
            self.refuse(match given {
                Type::Int => error.help(format!("to count, write range({})", list.span.text())),
                Type::Text | Type::File => {
                    error.help("table(f) and lines(f) read a file, and glob(pattern) finds files")
                }
                Type::Row(_) => error.help("a step with no `for` has one task: use its outputs as step.name"),
                _ => error,
            })
        })
    }

    pub(super) fn refuse(&mut self, error: Diagnostic) -> Type {
        self.errors.push(error);
        Type::Any
    }

    pub(super) fn expect(&mut self, expr: &Expr, wanted: &Type) {
        let given = self.type_of(expr);
        if !wanted.accepts(&given) {
            let error = expr.span.error(format!("expected {wanted}, but this is {given}"));
            self.errors.push(match (wanted, given) {
                (Type::Int | Type::Float, Type::Text) => error.help(format!("write {}(...)", wanted.name())),
                (Type::Bool, _) => error.help("compare it, as in x != none, x != \"\" or len(x) > 0"),
                (Type::Text, Type::Int | Type::Float) => error.help("write str(...)"),
                _ => error,
            });
        }
    }

    pub(super) fn type_of(&mut self, expr: &Expr) -> Type {
        if self.depth >= DEEPEST {
            return Type::Any;
        }
        self.depth += 1;
        let found = self.infer(expr);
        self.depth -= 1;
        found
    }

    fn infer(&mut self, expr: &Expr) -> Type {
        match (&expr.op, &expr.operands[..]) {
            (Op::Literal(value), _) => Type::of(value),
            (Op::Text, pieces) => {
                pieces.iter().for_each(|piece| self.expect_single(piece));
                Type::Text
            }
            (Op::List, items) => {
                let types: Vec<Type> = items.iter().map(|item| self.type_of(item)).collect();
                Type::list(types.into_iter().reduce(Type::join).unwrap_or(Type::Any))
            }
            (Op::Record(fields), values) => {
                Type::Record(fields.names.iter().cloned().zip(values.iter().map(|value| self.type_of(value))).collect())
            }
            (Op::Field(name), [owner]) => {
                let owner = self.type_of(owner);
                self.field(&owner, name)
            }
            (Op::Index, [owner, keys @ ..]) => self.index(owner, keys, &expr.span),
            (Op::Slice, [owner, bounds @ ..]) => {
                bounds.iter().for_each(|bound| self.expect(bound, &Type::Int));
                match self.type_of(owner) {
                    Type::Any => Type::Any,
                    given if given.is_textual() => Type::Text,
                    given => given
                        .item()
                        .map_or_else(|| self.refuse(expr.span.error(format!("{given} can't be sliced"))), Type::list),
                }
            }
            (Op::Not, [operand]) => {
                self.expect(operand, &Type::Bool);
                Type::Bool
            }
            (Op::Negate, [operand]) => match self.type_of(operand) {
                given if given.is_number() => given,
                given => self.refuse(expr.span.error(format!("{given} can't be negative"))),
            },
            (Op::Binary(operator), [left, right]) => self.binary(*operator, left, right, &expr.span),
            (Op::If, [condition, then, otherwise]) => {
                self.expect(condition, &Type::Bool);
                match self.reached_by(Reach::OneBranch, |typer| (typer.type_of(then), typer.type_of(otherwise))) {
                    (given, _) if matches!(otherwise.op, Op::Literal(Value::None)) => given,
                    (_, given) if matches!(then.op, Op::Literal(Value::None)) => given,
                    (then, otherwise) => then.join(otherwise),
                }
            }
            (Op::Each { names, flattens }, [list, condition, body]) => {
                let variables = self.unpacked(list, names.len());
                self.bound.extend(variables);
                self.expect(condition, &Type::Bool);
                let reach = if matches!(condition.op, Op::Literal(_)) { Reach::SomeRows } else { Reach::OneBranch };
                let body = self.reached_by(reach, |typer| typer.type_of(body));
                self.bound.truncate(self.bound.len() - names.len());
                if *flattens { body } else { Type::list(body) }
            }
            (Op::Apply(Function::InputFiles), [paths]) => self.paths(paths),
            (Op::Apply(function), operands) => self.call(*function, operands, &expr.span),
            (Op::Global(global), _) => self.global(*global),
            (Op::Column(column), _) => self.step.map_or(Type::Any, |step| self.column(step, *column)),
            (Op::Bound(distance), _) => self.bound.iter().rev().nth(*distance).cloned().unwrap_or(Type::Any),
            (Op::Step(step), _) if self.workflow.steps[*step].has_loop() => Type::Table(*step),
            (Op::Step(step), _) => Type::Row(*step),
            (Op::RuntimeVariable(RuntimeVariable::Setting(setting)), _) => setting.value_type(),
            (Op::RuntimeVariable(RuntimeVariable::Attempt), _) => Type::Int,
            (Op::RuntimeVariable(RuntimeVariable::Mpirun), _) => Type::list(Type::Text),
            (Op::RuntimeVariable(RuntimeVariable::Tmp | RuntimeVariable::Checkpoint), _) => Type::Dir,
            _ => Type::Any,
        }
    }

    /// For what must read as one piece of text.
    pub(super) fn expect_single(&mut self, expr: &Expr) {
        let given = self.type_of(expr);
        if given.is_list() || given.has_fields() {
            let help = if given.is_list() { "write join(list, \",\")" } else { "add a field, as in .id" };
            self.errors.push(expr.span.error(format!("{given} can't be part of a text")).help(help));
        }
    }
}
