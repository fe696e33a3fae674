//! The statements of one step.

use flow_executors::Kind;

use super::here_documents;
use super::names::{Context, Resolver};
use crate::lang::expr::{Binary, Name};
use crate::lang::function::Function;
use crate::lang::parse::{ScriptText, Statement};
use crate::lang::placeholders::{self, Language};
use crate::lang::workflow::StepSetting;
use crate::lang::{
    Assert, Clause, Column, Diagnostic, Expr, Op, Placeholder, Role, Script, Setting, Span, Step, Value,
};

const MOST_COLUMNS: usize = 1000;
/// Expansion recurses once for each.
const MOST_CLAUSES: usize = 64;
/// R would paste 100000 as `1e+05`. This is just enough for integers up to 2^53, so tiny p-values keep their exponent.
/// R's own integers are no way out, since their products overflow to NA.
const R_PRELUDE: &str = "options(scipen = 11); ";

pub fn define(resolver: &mut Resolver, name: Name, mut body: Vec<Statement>, mut settings: Vec<StepSetting>) -> Step {
    let clauses = body.iter().filter(|statement| matches!(statement, Statement::For(..) | Statement::When(_))).count();
    if clauses > MOST_CLAUSES || body.iter().map(|it| names_defined_by(it).len().max(1)).sum::<usize>() > MOST_COLUMNS {
        let limits = format!("a step may have {MOST_COLUMNS} statements, of which {MOST_CLAUSES} `for` and `when`");
        resolver.report(name.span.error(format!("the step `{}` is too long", name.text)).help(limits));
        body = vec![Statement::Script(ScriptText::empty(&name.span))];
    }
    resolver.later = body.iter().flat_map(names_defined_by).map(|name| name.text.clone()).collect();
    let mut clauses = Vec::new();
    let mut script: Option<ScriptText> = None;
    // These may use any column, wherever they stand.
    let mut postponed = Vec::new();
    for statement in body {
        match statement {
            Statement::For(names, list) => add_loop(resolver, &mut clauses, names, list),
            Statement::When(condition) => clauses.push(Clause::When(resolver.value(condition))),
            Statement::Column { role, name, expr } => add_column(resolver, role, name, expr),
            Statement::Script(second) if script.is_some() => {
                resolver.report(second.span.error("a step has one script").help("give this one a step of its own"));
            }
            Statement::Script(first) => script = Some(first),
            other => postponed.push(other),
        }
    }
    let (mut asserts, mut after) = (Vec::new(), Vec::new());
    for statement in postponed {
        match statement {
            Statement::Setting(name, expr) => add_setting(resolver, &mut settings, &name, expr, true),
            Statement::After(steps) => after.extend(steps.into_iter().map(|step| resolver.value(step))),
            Statement::Assert(Assert { condition, message }) => asserts.push(Assert {
                condition: resolver.value(condition),
                message: message.map(|message| resolver.value(message)),
            }),
            _ => {}
        }
    }
    let script = script.unwrap_or_else(|| {
        let error = name.span.error(format!("the step `{}` has no script", name.text));
        resolver.report(error.help("end it with `bash:`; to name what a run makes, write `default step, step`"));
        ScriptText::empty(&name.span)
    });
    let script = define_script(resolver, script);
    let columns = std::mem::take(&mut resolver.columns);
    let (keys, uses, params, fields) = Default::default();
    Step {
        name: name.text,
        span: name.span,
        columns,
        clauses,
        asserts,
        after,
        settings,
        script,
        keys,
        uses,
        params,
        fields,
    }
}

fn names_defined_by(statement: &Statement) -> &[Name] {
    match statement {
        Statement::For(names, _) => names,
        Statement::Column { name, .. } => name.as_slice(),
        _ => &[],
    }
}

fn add_loop(resolver: &mut Resolver, clauses: &mut Vec<Clause>, names: Vec<Name>, list: Expr) {
    let mut list = resolver.value(list);
    let first = resolver.columns.len();
    for name in names {
        resolver.check_new_name(&name);
        let Name { text: name, span } = name;
        resolver.columns.push(Column {
            name,
            span,
            role: Role::Loop,
            expr: None,
            uses_runtime_variables: false,
            is_optional: false,
        });
    }
    let columns = first..resolver.columns.len();
    let mut has_members = None;
    if matches!(list.op, Op::Apply(Function::Group)) && columns.len() == 2 {
        // A group is announced before its members are known, and may turn out to have none.
        list.op = Op::Apply(Function::GroupAsKnown);
        let count = Expr::new(Op::Column(first + 1), Vec::new(), list.span.clone()).applied(Function::Len);
        let operands = vec![count, Expr::literal(Value::Int(0), &list.span)];
        has_members = Some(Clause::When(Expr::new(Op::Binary(Binary::Greater), operands, list.span.clone())));
    }
    clauses.push(Clause::For { columns, list });
    clauses.extend(has_members);
}

fn add_column(resolver: &mut Resolver, role: Role, name: Option<Name>, expr: Expr) {
    let expr = match role {
        Role::Output => resolver.resolve_in(Context::Output, expr),
        Role::Input => resolver.value(expr).applied(Function::InputFiles),
        _ => resolver.resolve_in(Context::Running, expr),
    };
    if let Some(name) = &name {
        resolver.check_new_name(name);
        if matches!(Setting::named(&name.text), Some(Setting::Mem | Setting::Walltime | Setting::NumThreads)) {
            let error = name.span.error(format!("`{}` is a setting", name.text));
            resolver.report(error.help(format!("to set it, write {} = ...", name.text)));
        }
    }
    let Name { text: name, span } = name.unwrap_or_else(|| Name { text: String::new(), span: expr.span.clone() });
    let uses_runtime_variables = resolver.uses_runtime_variables(&expr);
    let is_optional = expr.any(&mut |op| matches!(op, Op::Apply(Function::OptionalOutput)));
    resolver.columns.push(Column { name, span, role, expr: Some(expr), uses_runtime_variables, is_optional });
}

pub fn add_setting(
    resolver: &mut Resolver,
    settings: &mut Vec<StepSetting>,
    name: &Name,
    mut expr: Expr,
    is_own: bool,
) {
    let setting = match Setting::lookup(&name.text) {
        Ok(setting) => setting,
        Err(error) => {
            let error = error.at(&name.span);
            return resolver.report(match name.text.as_str() {
                word @ ("input" | "output") => error.help(format!("write {word} name = ...")),
                other if Setting::meant_by(other).is_none() => {
                    error.note(format!("a value of your own is `let {other}`"))
                }
                _ => error,
            });
        }
    };
    if settings.iter().any(|earlier| earlier.setting == setting && earlier.is_own == is_own) {
        resolver.report(name.span.error(format!("`{}` is set twice", name.text)).help("keep one"));
    }
    if let Op::Name(word) = &expr.op {
        let is_choice = match setting {
            Setting::JobSize => word == "auto",
            Setting::Executor => word.parse::<Kind>().is_ok(),
            _ => false,
        };
        if is_choice && !resolver.is_known(word) {
            expr.op = Op::Literal(Value::text(word));
        }
    }
    settings.push(StepSetting { setting, expr: resolver.resolve_in(Context::Setting(setting), expr), is_own });
}

fn is_raw(placeholder: &Expr) -> bool {
    matches!(&placeholder.op, Op::Call(function, names) if function.text == "raw" && names.len() == 1)
}

fn define_script(resolver: &mut Resolver, script: ScriptText) -> Script {
    let command = script.interpreter.join(" ");
    let language = if script.interpreter.is_empty() { Language::Bash } else { Language::of_interpreter(&command) };
    if let Err(error) = here_documents::check(language, &script, is_raw) {
        resolver.report(error);
    }
    let ScriptText { interpreter, mut code, placeholders, .. } = script;
    let places = placeholders::places(language, &code.iter().map(String::as_str).collect::<Vec<_>>());
    if let Some(start) = code.first_mut().filter(|_| language == Language::R && !placeholders.is_empty()) {
        start.insert_str(0, R_PRELUDE);
    }
    let define_placeholder = |((mut expr, span), place): ((Expr, Span), _)| {
        let is_raw = is_raw(&expr);
        if is_raw {
            expr = expr.operands.swap_remove(0);
        }
        let may_be_code = match &expr.op {
            Op::Name(name) => !resolver.is_known(name),
            _ => span.text().trim_start_matches(['{', ' ']).starts_with('.'),
        };
        let known_errors = resolver.errors.len();
        let expr = resolver.resolve_in(Context::Running, expr);
        // Such as awk's {{print}} or docker's {{.Id}}, unless it is a slip for a name that exists.
        let is_slip =
            |error: &&mut Diagnostic| error.help.as_ref().is_some_and(|help| help.starts_with("did you mean"));
        for error in resolver.errors[known_errors..].iter_mut().filter(|error| may_be_code && !is_slip(error)) {
            *error = error.clone().note("if these braces are the script's own, write {{{{ for {{");
        }
        Placeholder {
            uses_runtime_variables: resolver.uses_runtime_variables(&expr),
            expr,
            span,
            place: (!is_raw).then_some(place),
        }
    };
    let placeholders = placeholders.into_iter().zip(places).map(define_placeholder).collect();
    Script { language, interpreter, code, placeholders }
}
