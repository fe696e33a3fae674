//! From text to statements, by the grammar in `grammar/flow.pest`.

mod expression;
mod mistake;
mod script;

use std::rc::Rc;

use pest::Parser as _;
use pest::iterators::Pair;

use super::expr::Name;
use super::{Assert, Diagnostic, Expr, Op, Role, Source, Span, Type, Value};

pub use script::ScriptText;

#[derive(pest_derive::Parser)]
#[grammar = "../grammar/flow.pest"]
struct Grammar;

pub enum Statement {
    Param {
        name: Name,
        declared: Option<Type>,
        is_optional: bool,
        default: Option<Expr>,
        help: String,
    },
    Default(Vec<Name>),
    Import {
        path: Name,
        alias: Name,
        arguments: Vec<(Option<Name>, Expr)>,
    },
    Step {
        name: Name,
        body: Vec<Statement>,
    },
    /// A `let`, `input` or `output`.
    Column {
        role: Role,
        name: Option<Name>,
        expr: Expr,
    },
    Setting(Name, Expr),
    Assert(Assert),
    For(Vec<Name>, Expr),
    When(Expr),
    After(Vec<Expr>),
    Script(ScriptText),
}

/// Gives the statements, or every line that has a mistake.
pub fn parse(source: &Rc<Source>) -> Result<Vec<Statement>, Vec<Diagnostic>> {
    let mut reader = Reader { source, base: 0, errors: Vec::new() };
    let file = Grammar::parse(Rule::file, &source.text).map_err(|error| reader.unexpected(0, &error))?;
    let statements = file.flat_map(Pair::into_inner).filter_map(|pair| reader.statement(pair)).collect();
    if reader.errors.is_empty() { Ok(statements) } else { Err(reader.errors) }
}

struct Reader<'a> {
    source: &'a Rc<Source>,
    /// Where in the source the text that is being parsed starts.
    base: usize,
    errors: Vec<Diagnostic>,
}

/// The parts of a pair that carry meaning: keywords that only introduce them are left out.
fn parts(pair: Pair<'_, Rule>) -> std::iter::Peekable<impl Iterator<Item = Pair<'_, Rule>>> {
    use Rule::*;
    let is_noise = |rule| {
        let opens_statement = matches!(rule, kw_param | kw_let | kw_assert | kw_default | kw_import | kw_for);
        opens_statement || matches!(rule, kw_when | kw_input | kw_output | kw_after | kw_as | kw_if | kw_else | comment)
    };
    pair.into_inner().filter(move |part| !is_noise(part.as_rule())).peekable()
}

impl Reader<'_> {
    fn span(&self, pair: &Pair<Rule>) -> Span {
        // A rule that ends in something optional takes the blanks before that.
        let start = self.base + pair.as_span().start();
        Span::new(self.source, start, start + pair.as_str().trim_end().len())
    }

    fn name(&self, pair: &Pair<Rule>) -> Name {
        Name { text: pair.as_str().to_owned(), span: self.span(pair) }
    }

    fn names(&self, pair: Pair<Rule>) -> Vec<Name> {
        parts(pair).map(|name| self.name(&name)).collect()
    }

    fn fail<T>(&mut self, error: Diagnostic) -> Option<T> {
        self.errors.push(error);
        None
    }

    /// Text that must be known without evaluating anything.
    fn plain_text(&mut self, pair: Pair<Rule>) -> Option<Name> {
        let Expr { op, span, .. } = self.text(pair)?;
        match op {
            Op::Literal(Value::Text(text)) => Some(Name { text: String::from_utf8_lossy(&text).into_owned(), span }),
            _ => self.fail(span.error("this text can't hold a placeholder").help("write it out")),
        }
    }

    fn statement(&mut self, pair: Pair<Rule>) -> Option<Statement> {
        let (rule, span) = (pair.as_rule(), self.span(&pair));
        if matches!(rule, Rule::bad_top | Rule::bad_step) {
            return self.fail(self.mistake_in(&span, rule == Rule::bad_step));
        }
        let mut inner = parts(pair);
        Some(match rule {
            Rule::top_line | Rule::step_line => self.statement(inner.next()?)?,
            Rule::step => {
                let name = self.name(&parts(inner.next()?).next()?);
                Statement::Step { name, body: inner.filter_map(|line| self.statement(line)).collect() }
            }
            Rule::param => {
                let name = self.name(&inner.next()?);
                let written = inner.next_if(|part| part.as_rule() == Rule::type_name);
                let is_optional = written.as_ref().is_some_and(|written| written.as_str().trim_end().ends_with('?'));
                let declared = written.and_then(|written| self.type_name(written));
                let default = inner.next().and_then(|default| self.expr(default));
                Statement::Param { name, declared, is_optional, default, help: help_beside(&span) }
            }
            Rule::let_ | Rule::input | Rule::output => Statement::Column {
                role: match rule {
                    Rule::input => Role::Input,
                    Rule::output => Role::Output,
                    _ => Role::Let,
                },
                name: inner.next_if(|part| part.as_rule() == Rule::name).map(|name| self.name(&name)),
                expr: self.expr(inner.next()?)?,
            },
            Rule::setting => Statement::Setting(self.name(&inner.next()?), self.expr(inner.next()?)?),
            Rule::assert => Statement::Assert(Assert {
                condition: self.expr(inner.next()?)?,
                message: inner.next().and_then(|message| self.expr(message)),
            }),
            Rule::default => Statement::Default(inner.map(|name| self.name(&name)).collect()),
            Rule::import => Statement::Import {
                path: self.plain_text(inner.next()?)?,
                alias: self.name(&inner.next()?),
                arguments: inner.next().and_then(|arguments| self.arguments(arguments)).unwrap_or_default(),
            },
            Rule::for_ => Statement::For(self.names(inner.next()?), self.expr(inner.last()?)?),
            Rule::when => Statement::When(self.expr(inner.next()?)?),
            Rule::after => Statement::After(inner.filter_map(|step| self.expr(step)).collect()),
            Rule::script => Statement::Script(self.script(inner.next()?, inner.next()?, inner.next()?)?),
            _ => return None,
        })
    }

    fn type_name(&mut self, pair: Pair<Rule>) -> Option<Type> {
        let is_list = pair.as_str().starts_with('[');
        let name = self.name(&parts(pair).next()?);
        let Some((_, found)) = Type::NAMES.into_iter().find(|(known, _)| *known == name.text) else {
            let error = name.span.error(format!("there is no type `{}`", name.text));
            return self.fail(error.suggest(&name.text, Type::NAMES.map(|(known, _)| known)));
        };
        Some(if is_list { Type::list(found) } else { found })
    }
}

/// The comment on a statement's line.
fn help_beside(statement: &Span) -> String {
    let rest = statement.source.text[statement.end as usize..].lines().next().unwrap_or_default();
    rest.trim().trim_start_matches('#').trim().to_owned()
}

/// The comment that a file starts with.
pub fn opening_comment(source: &Source) -> String {
    let lines = source.text.lines().skip_while(|line| line.starts_with("#!") || line.trim().is_empty());
    lines.map_while(|line| line.strip_prefix('#')).map(str::trim).collect::<Vec<_>>().join("\n")
}
