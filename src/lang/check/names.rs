//! Replaces each name in an expression by what it means.

use rustc_hash::FxHashMap;

use super::MOST_MISTAKES;
use crate::lang::expr::Name;
use crate::lang::function::{Function, SIGNATURES, Signature};
use crate::lang::{Column, Diagnostic, Expr, Op, RuntimeVariable, Setting, Span, Value};

#[derive(Clone, Copy)]
pub enum Meaning {
    Global(usize),
    Step(usize),
    Module(usize),
}

/// The top-level names of one file.
pub struct Namespace {
    pub names: FxHashMap<String, Meaning>,
    pub params: Vec<(String, usize)>,
    pub here: Value,
}

const RESERVED: [&str; 5] = ["here", "steps", "true", "false", "none"];
/// Names from other engines and languages, and what takes their place.
const OTHER_WORDS: [(&str, &str); 7] = [
    ("input", "give the input a name, as in `input reads = ...`, and use that"),
    ("output", "give the output a name, as in `output bam = ...`, and use that"),
    ("wildcards", "use the variable of the step's `for`"),
    ("params", "use the param by its own name"),
    ("config", "declare a `param`, and give it with --params"),
    ("task", "use the setting by its own name, as in {{numThreads}}"),
    ("null", "write none"),
];
/// Stands in the list of bound variables for the item of a key.
const ITEM: &str = ".";

impl Namespace {
    pub fn check_free(&self, name: &Name) -> Result<(), Diagnostic> {
        let taken = RESERVED.contains(&name.text.as_str()) || self.names.contains_key(&name.text);
        if taken { Err(already_used(name)) } else { Ok(()) }
    }
}

fn already_used(name: &Name) -> Diagnostic {
    name.span.error(format!("the name `{}` is already in use", name.text)).help("choose another")
}

/// What an expression may use, by where it stands.
#[derive(Clone, Copy, PartialEq)]
pub enum Context {
    /// Decides what tasks there are, so it can't depend on how they run.
    Planning,
    Output,
    /// Worked out when the task is about to run.
    Running,
    Setting(Setting),
}

pub struct Resolver<'a> {
    namespaces: &'a [Namespace],
    own: &'a Namespace,
    pub errors: &'a mut Vec<Diagnostic>,
    /// Of the step that is being resolved, so far.
    pub columns: Vec<Column>,
    /// Its columns that are yet to come.
    pub later: Vec<String>,
    bound: Vec<String>,
    context: Context,
}

impl<'a> Resolver<'a> {
    pub fn new(namespaces: &'a [Namespace], own: usize, errors: &'a mut Vec<Diagnostic>) -> Self {
        let (columns, later, bound) = Default::default();
        Self { namespaces, own: &namespaces[own], errors, columns, later, bound, context: Context::Planning }
    }

    pub fn report(&mut self, error: Diagnostic) {
        self.errors.push(error);
    }

    pub fn value(&mut self, expr: Expr) -> Expr {
        self.resolve_in(Context::Planning, expr)
    }

    pub fn resolve_in(&mut self, context: Context, expr: Expr) -> Expr {
        self.context = context;
        self.resolve(expr)
    }

    pub fn uses_runtime_variables(&self, expr: &Expr) -> bool {
        expr.any(&mut |op| {
            matches!(op, Op::RuntimeVariable(_))
                || matches!(op, Op::Column(at) if self.columns[*at].uses_runtime_variables)
        })
    }

    pub fn is_known(&self, name: &str) -> bool {
        self.own.names.contains_key(name) || self.columns.iter().any(|column| column.name == name)
    }

    /// Only a step may be hidden, since it stays within reach as `steps.name`.
    pub fn check_new_name(&mut self, name: &Name) {
        let hides_step = matches!(self.own.names.get(&name.text), Some(Meaning::Step(_)));
        let is_local = self.bound.contains(&name.text) || self.columns.iter().any(|column| column.name == name.text);
        if name.text != "_" && (is_local || !hides_step && self.own.check_free(name).is_err()) {
            self.report(already_used(name));
        }
    }

    /// One step, or all those of an import.
    pub fn steps_named(&mut self, target: &Name) -> Vec<usize> {
        let mut namespace = Some(self.own);
        let mut meaning = None;
        for part in target.text.split('.') {
            meaning = namespace.and_then(|namespace| namespace.names.get(part).copied());
            namespace = if let Some(Meaning::Module(module)) = meaning { Some(&self.namespaces[module]) } else { None };
        }
        let (mut steps, mut unvisited) = (Vec::new(), Vec::from_iter(meaning));
        while let Some(meaning) = unvisited.pop() {
            match meaning {
                Meaning::Step(step) => steps.push(step),
                Meaning::Module(module) => unvisited.extend(self.namespaces[module].names.values()),
                Meaning::Global(_) => {}
            }
        }
        if steps.is_empty() {
            self.report(unknown("step", target, self.own.names.keys()));
        }
        steps
    }

    fn resolve(&mut self, expr: Expr) -> Expr {
        let span = expr.span.clone();
        self.try_resolve(expr).unwrap_or_else(|error| {
            self.report(error.clone());
            Expr::new(Op::Mistake(error), Vec::new(), span)
        })
    }

    fn try_resolve(&mut self, mut expr: Expr) -> Result<Expr, Diagnostic> {
        if let Some(meaning) = self.top_level_meaning(&expr)? {
            let op = match meaning {
                Meaning::Global(global) => Op::Global(global),
                Meaning::Step(step) => Op::Step(step),
                Meaning::Module(module) => {
                    let error = expr.span.error(format!("`{}` is an imported file", expr.span.text()));
                    return Err(error.suggest("", sorted(self.namespaces[module].names.keys())));
                }
            };
            return Ok(Expr::new(op, Vec::new(), expr.span));
        }
        match &expr.op {
            Op::Name(name) => expr.op = self.local_meaning(name, &expr.span)?,
            Op::Item => {
                let help = "it works in the key of group, sort, min and max";
                expr.op = self.bound_as(ITEM).ok_or_else(|| expr.span.error("a field of what?").help(help))?;
            }
            Op::Call(function, names) => {
                let signature = SIGNATURES.iter().find(|signature| signature.name == function.text);
                let known = SIGNATURES.iter().map(|signature| signature.name);
                let signature = signature.ok_or_else(|| unknown("function", function, known))?;
                expr.operands = arrange(signature, names, expr.operands, &expr.span)?;
                expr.op = Op::Apply(self.in_context(signature.function, &function.span)?);
            }
            _ => {}
        }
        for (index, operand) in std::mem::take(&mut expr.operands).into_iter().enumerate() {
            let outer = self.bound.len();
            match &expr.op {
                Op::Each { names, .. } if index > 0 => names.iter().for_each(|name| {
                    self.check_new_name(name);
                    self.bound.push(name.text.clone());
                }),
                _ => self.bound.extend(vec![ITEM.to_owned(); expr.binds_for(index)]),
            }
            expr.operands.push(self.resolve(operand));
            self.bound.truncate(outer);
        }
        Ok(expr)
    }

    fn in_context(&self, function: Function, span: &Span) -> Result<Function, Diagnostic> {
        match function {
            Function::Optional if self.context == Context::Output => Ok(Function::OptionalOutput),
            Function::Temp if self.context != Context::Output => {
                Err(span.error("`temp` marks an output").help("write output name = temp(\"path\")"))
            }
            Function::Raw => {
                Err(span.error("`raw` must be the whole of a script's placeholder").help("write {{raw(text)}}"))
            }
            _ => Ok(function),
        }
    }

    fn bound_as(&self, name: &str) -> Option<Op> {
        self.bound.iter().rev().position(|bound| bound == name).map(Op::Bound)
    }

    /// For `name`, `steps.name` and `imported.name`.
    fn top_level_meaning(&self, expr: &Expr) -> Result<Option<Meaning>, Diagnostic> {
        let (namespace, field) = match (&expr.op, &expr.operands[..]) {
            (Op::Name(name), _) => {
                let is_hidden = self.bound.contains(name) || self.columns.iter().any(|column| column.name == *name);
                return Ok(self.own.names.get(name).copied().filter(|_| !is_hidden));
            }
            (Op::Field(field), [Expr { op: Op::Name(name), .. }]) if name == "steps" => (self.own, field),
            (Op::Field(field), [owner]) => match self.top_level_meaning(owner)? {
                Some(Meaning::Module(module)) => (&self.namespaces[module], field),
                _ => return Ok(None),
            },
            _ => return Ok(None),
        };
        let meaning = namespace.names.get(&field.text).copied();
        meaning.map(Some).ok_or_else(|| unknown("step", field, namespace.names.keys()))
    }

    fn local_meaning(&self, name: &str, span: &Span) -> Result<Op, Diagnostic> {
        let too_early = || {
            span.error(format!("`{name}` is known only when a task is about to run"))
                .help("use it in the script, or in a `let` that only the script uses")
        };
        if let Some(bound) = self.bound_as(name) {
            return Ok(bound);
        }
        if let Some(index) = self.columns.iter().position(|column| column.name == name) {
            let is_planning = matches!(self.context, Context::Planning | Context::Output);
            return if is_planning && self.columns[index].uses_runtime_variables {
                Err(too_early())
            } else {
                Ok(Op::Column(index))
            };
        }
        if name == "here" {
            return Ok(Op::Literal(self.own.here.clone()));
        }
        if self.later.iter().any(|later| later == name) {
            return Err(span
                .error(format!("`{name}` is used before it is defined"))
                .help("move its line above this one"));
        }
        match (RuntimeVariable::named(name), self.context) {
            (Some(fact), Context::Running) | (Some(fact @ RuntimeVariable::Tmp), Context::Setting(_)) => {
                Ok(Op::RuntimeVariable(fact))
            }
            (Some(RuntimeVariable::Setting(used)), Context::Setting(setting)) if used < setting => {
                Ok(Op::RuntimeVariable(RuntimeVariable::Setting(used)))
            }
            (Some(_), Context::Setting(setting)) => {
                let error = span.error(format!("`{}` can't depend on `{name}`", setting.name()));
                Err(error.help("`retries` already doubles the memory or time that ran out; share values with `let`"))
            }
            (Some(_), _) => Err(too_early()),
            (None, _) => Err(self.unknown_name(name, span)),
        }
    }

    fn unknown_name(&self, name: &str, span: &Span) -> Diagnostic {
        let error = span.error(format!("there is nothing called `{name}`"));
        if self.errors.len() > MOST_MISTAKES {
            return error;
        }
        if let Some((_, ours)) = OTHER_WORDS.iter().find(|(other, _)| *other == name) {
            return error.help(*ours);
        }
        let local = self.bound.iter().chain(self.columns.iter().map(|column| &column.name));
        let mut known: Vec<&str> = local.chain(self.own.names.keys()).map(String::as_str).collect();
        known.retain(|name| !name.is_empty() && *name != ITEM);
        known.sort_unstable();
        let built_in = RESERVED.into_iter().chain(RuntimeVariable::NAMES.map(|(name, _)| name));
        let setting = Setting::meant_by(name).filter(|_| self.context == Context::Running);
        match crate::lang::nearest(name, known.iter().copied().chain(built_in)).or(setting) {
            Some(meant) => error.help(format!("did you mean `{meant}`?")),
            None if self.context == Context::Running => error.suggest(name, known),
            None => error.help(format!("if it is text, write \"{name}\"")),
        }
    }
}

fn sorted<S: AsRef<str>>(names: impl IntoIterator<Item = S>) -> Vec<S> {
    let mut names: Vec<S> = names.into_iter().collect();
    names.sort_by(|a, b| a.as_ref().cmp(b.as_ref()));
    names
}

fn unknown<S: AsRef<str>>(what: &str, name: &Name, known: impl IntoIterator<Item = S>) -> Diagnostic {
    name.span.error(format!("there is no {what} `{}`", name.text)).suggest(&name.text, sorted(known))
}

/// Brings a call's arguments into the one form that typing and evaluation know.
fn arrange(
    signature: &Signature,
    names: &[Option<Name>],
    arguments: Vec<Expr>,
    span: &Span,
) -> Result<Vec<Expr>, Diagnostic> {
    let usage = || format!("write {}", signature.usage);
    let mut flag = signature.flag.map(|_| Expr::literal(Value::Bool(false), span));
    let mut operands = Vec::new();
    for (name, argument) in names.iter().zip(arguments) {
        match name {
            None => operands.push(argument),
            Some(name) if Some(name.text.as_str()) == signature.flag => flag = Some(argument),
            Some(name) => {
                let error = name.span.error(format!("`{}` has no argument `{}`", signature.name, name.text));
                return Err(error.help(usage()).suggest(&name.text, signature.flag));
            }
        }
    }
    if !(signature.least..=signature.most).contains(&operands.len()) {
        let amount = if operands.len() < signature.least { "few" } else { "many" };
        return Err(span.error(format!("too {amount} arguments for `{}`", signature.name)).help(usage()));
    }
    let has_key = matches!(&operands[..], [_, key] if key.any(&mut |op| matches!(op, Op::Item)));
    let item = Expr::new(Op::Item, Vec::new(), span.clone());
    match signature.function {
        Function::Glob | Function::Match if operands.len() == 1 => operands.insert(0, Expr::literal(Value::None, span)),
        Function::Sort | Function::Min | Function::Max if operands.len() == 1 => operands.push(item),
        Function::Min | Function::Max if !has_key => operands = vec![Expr::new(Op::List, operands, span.clone()), item],
        Function::Group | Function::Sort if !has_key => {
            return Err(span.error("a key starts with a dot, such as .id").help(usage()));
        }
        _ => {}
    }
    operands.extend(flag);
    Ok(operands)
}
