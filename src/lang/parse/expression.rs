//! From the grammar's pairs to expressions.

use std::sync::LazyLock;

use pest::iterators::Pair;
use pest::pratt_parser::{Assoc, Op as Operator, PrattParser};
use rustc_hash::FxHashSet;

use super::mistake::doubled_braces;
use super::{Reader, Rule, parts};
use crate::lang::expr::{Binary, Name};
use crate::lang::{Diagnostic, Expr, Fields, Op, Span, Value, parse_duration, parse_size};

/// Every later pass recurses over an expression, so its depth is bounded here.
const DEEPEST: usize = 200;

/// Python's order of precedence.
static OPERATORS: LazyLock<PrattParser<Rule>> = LazyLock::new(|| {
    let left = |rule| Operator::infix(rule, Assoc::Left);
    PrattParser::new()
        .op(left(Rule::kw_or))
        .op(left(Rule::kw_and))
        .op(Operator::prefix(Rule::kw_not))
        .op(left(Rule::comparison) | left(Rule::kw_in) | left(Rule::not_in))
        .op(left(Rule::sum))
        .op(left(Rule::product))
        .op(Operator::prefix(Rule::negate))
        .op(Operator::infix(Rule::power, Assoc::Right))
        .op(Operator::postfix(Rule::field) | Operator::postfix(Rule::subscript))
});

fn depth(expr: &Expr) -> usize {
    1 + expr.operands.iter().map(depth).max().unwrap_or(0)
}

fn too_deep(span: &Span) -> Diagnostic {
    let start = Span { end: span.start, ..span.clone() };
    start.error(format!("this expression is more than {DEEPEST} operations deep")).help("split it up with `let`")
}

impl Reader<'_> {
    pub(super) fn expr(&mut self, pair: Pair<Rule>) -> Option<Expr> {
        let (rule, span) = (pair.as_rule(), self.span(&pair));
        if pair.clone().into_inner().nth(DEEPEST).is_some() {
            return self.fail(too_deep(&span));
        }
        let expr = if rule == Rule::operation { self.operation(pair)? } else { self.conditional(pair)? };
        if depth(&expr) > DEEPEST { self.fail(too_deep(&span)) } else { Some(expr) }
    }

    fn exprs<'i>(&mut self, pairs: impl Iterator<Item = Pair<'i, Rule>>) -> Option<Vec<Expr>> {
        pairs.map(|pair| self.expr(pair)).collect::<Vec<_>>().into_iter().collect()
    }

    /// `a if b else c if d else e`, built from its end.
    fn conditional(&mut self, pair: Pair<Rule>) -> Option<Expr> {
        let mut operations = self.exprs(parts(pair))?;
        let mut expr = operations.pop()?;
        while let (Some(condition), Some(then)) = (operations.pop(), operations.pop()) {
            let span = then.span.to(&expr.span);
            expr = Expr::new(Op::If, vec![condition, then, expr], span);
        }
        Some(expr)
    }

    fn operation(&mut self, pair: Pair<Rule>) -> Option<Expr> {
        let reader = std::cell::RefCell::new(self);
        OPERATORS
            .map_primary(|primary| reader.borrow_mut().primary(primary))
            .map_prefix(|prefix, operand: Option<Expr>| {
                let operand = operand?;
                let span = reader.borrow().span(&prefix).to(&operand.span);
                Some(Expr::new(
                    if prefix.as_rule() == Rule::negate { Op::Negate } else { Op::Not },
                    vec![operand],
                    span,
                ))
            })
            .map_postfix(|operand, postfix| reader.borrow_mut().postfix(operand?, postfix))
            .map_infix(|left, infix, right| {
                let symbol = if infix.as_rule() == Rule::not_in { "not in" } else { infix.as_str() };
                Some(binary(Binary::SYMBOLS.iter().find(|(known, _)| *known == symbol)?.1, left?, right?))
            })
            .parse(pair.into_inner())
    }

    fn postfix(&mut self, operand: Expr, pair: Pair<Rule>) -> Option<Expr> {
        let (rule, span) = (pair.as_rule(), operand.span.to(&self.span(&pair)));
        let mut inner = parts(pair);
        if rule == Rule::field {
            return Some(Expr::new(Op::Field(self.name(&inner.next()?)), vec![operand], span));
        }
        let mut operands = vec![operand];
        while let Some(index) = inner.next_if(|part| part.as_rule() == Rule::expr) {
            operands.push(self.expr(index)?);
        }
        let Some(end) = inner.next() else { return Some(Expr::new(Op::Index, operands, span)) };
        let absent = Expr::literal(Value::None, &span);
        operands.resize(2, absent.clone());
        let mut inner = parts(end);
        let end = inner.next_if(|part| part.as_rule() == Rule::expr);
        for bound in [end, inner.next().and_then(|stride| parts(stride).next())] {
            operands.push(bound.map_or(Some(absent.clone()), |bound| self.expr(bound))?);
        }
        Some(Expr::new(Op::Slice, operands, span))
    }

    fn primary(&mut self, pair: Pair<Rule>) -> Option<Expr> {
        let span = self.span(&pair);
        let (op, operands) = match pair.as_rule() {
            Rule::text => return self.text(pair),
            Rule::list => return self.list(pair),
            Rule::group => return Some(Expr { span, ..self.expr(parts(pair).next()?)? }),
            Rule::quantity => match quantity(pair.as_str()) {
                Ok(value) => (Op::Literal(value), Vec::new()),
                Err(error) => return self.fail(error.at(&span)),
            },
            Rule::call => {
                let mut inner = parts(pair);
                let function = self.name(&inner.next()?);
                let (names, operands) = self.arguments(inner.next()?)?.into_iter().unzip();
                (Op::Call(function, names), operands)
            }
            Rule::record => self.record(pair)?,
            Rule::item_field => match parts(pair).next() {
                Some(field) => (Op::Field(self.name(&field)), vec![Expr::new(Op::Item, Vec::new(), span.clone())]),
                None => (Op::Item, Vec::new()),
            },
            _ => match pair.as_str() {
                "none" => (Op::Literal(Value::None), Vec::new()),
                truth @ ("true" | "false") => (Op::Literal(Value::Bool(truth == "true")), Vec::new()),
                name => (Op::Name(name.to_owned()), Vec::new()),
            },
        };
        Some(Expr::new(op, operands, span))
    }

    pub(super) fn arguments(&mut self, pair: Pair<Rule>) -> Option<Vec<(Option<Name>, Expr)>> {
        let argument = |argument| {
            let mut inner = parts(argument);
            let name = inner.next_if(|part| part.as_rule() == Rule::name).map(|name| self.name(&name));
            Some((name, self.expr(inner.next()?)?))
        };
        parts(pair).map(argument).collect()
    }

    fn record(&mut self, pair: Pair<Rule>) -> Option<(Op, Vec<Expr>)> {
        let (mut names, mut operands, mut seen) = (Vec::new(), Vec::new(), FxHashSet::default());
        for mut entry in parts(pair).map(parts) {
            let key = entry.next()?;
            let key = if key.as_rule() == Rule::text { self.plain_text(key)? } else { self.name(&key) };
            if !seen.insert(key.text.clone()) {
                return self.fail(key.span.error(format!("the field `{}` is given twice", key.text)));
            }
            names.push(key.text);
            operands.push(self.expr(entry.next()?)?);
        }
        Some((Op::Record(Fields::new(names, None)), operands))
    }

    fn list(&mut self, pair: Pair<Rule>) -> Option<Expr> {
        let span = self.span(&pair);
        let (generators, items): (Vec<_>, Vec<_>) = parts(pair).partition(|part| part.as_rule() == Rule::generator);
        let mut items = self.exprs(items.into_iter())?;
        if generators.is_empty() {
            return Some(Expr::new(Op::List, items, span));
        }
        let mut body = items.pop()?;
        for (index, generator) in generators.into_iter().rev().enumerate() {
            if index >= DEEPEST || generator.clone().into_inner().nth(DEEPEST).is_some() {
                return self.fail(too_deep(&span));
            }
            let mut inner = parts(generator);
            let names = self.names(inner.next()?);
            let list = self.expr(inner.nth(1)?)?;
            let condition = self.exprs(inner)?.into_iter().reduce(|all, next| binary(Binary::And, all, next));
            let condition = condition.unwrap_or_else(|| Expr::literal(Value::Bool(true), &span));
            body = Expr::new(Op::Each { names, flattens: index > 0 }, vec![list, condition, body], span.clone());
        }
        Some(body)
    }

    pub(super) fn text(&mut self, pair: Pair<Rule>) -> Option<Expr> {
        let span = self.span(&pair);
        let (mut pieces, mut literal) = (Vec::new(), Vec::new());
        let end_literal = |literal: &mut Vec<u8>| Expr::literal(Value::text(std::mem::take(literal)), &span);
        for part in parts(pair) {
            match part.as_rule() {
                Rule::braces => literal.extend(b"{{"),
                Rule::repeat_count => self.errors.push(doubled_braces(&self.span(&part))),
                Rule::escape => literal.extend(unescape(part.as_str())),
                Rule::placeholder => {
                    pieces.extend((!literal.is_empty()).then(|| end_literal(&mut literal)));
                    pieces.push(self.expr(parts(part).next()?)?);
                }
                _ => literal.extend(part.as_str().as_bytes()),
            }
        }
        if pieces.is_empty() {
            return Some(end_literal(&mut literal));
        }
        pieces.extend((!literal.is_empty()).then(|| end_literal(&mut literal)));
        Some(Expr::new(Op::Text, pieces, span))
    }
}

/// `a < b < c` means `a < b and b < c`, as in Python.
fn binary(operator: Binary, left: Expr, right: Expr) -> Expr {
    let span = left.span.to(&right.span);
    let is_bare = |expr: &Expr| expr.operands.last().is_some_and(|last| last.span.end == expr.span.end);
    let previous = match (&left.op, &left.operands[..]) {
        (Op::Binary(Binary::And), [_, last]) if is_bare(&left) => last,
        _ => &left,
    };
    if let (Op::Binary(before), [_, middle]) = (&previous.op, &previous.operands[..])
        && before.is_comparison()
        && operator.is_comparison()
        && is_bare(previous)
        // Copying a middle that holds a chain itself would double the size at each level.
        && !middle.any(&mut |op| matches!(op, Op::Binary(Binary::And)))
    {
        let next = Expr::new(Op::Binary(operator), vec![middle.clone(), right], middle.span.to(&span));
        return Expr::new(Op::Binary(Binary::And), vec![left, next], span);
    }
    Expr::new(Op::Binary(operator), vec![left, right], span)
}

/// An escape that means nothing stays as it is, as in Python, so that `"\."` can be a pattern.
fn unescape(escape: &str) -> Vec<u8> {
    let body = &escape[1..];
    let code = || u32::from_str_radix(body[1..].trim_matches(['{', '}']), 16).ok();
    let character = match body.as_bytes() {
        [b'x', _, _] => return code().map(|byte| byte as u8).into_iter().collect(),
        [b'u', _, ..] => code().and_then(char::from_u32),
        b"n" => Some('\n'),
        b"t" => Some('\t'),
        b"r" => Some('\r'),
        b"0" => Some('\0'),
        [itself @ (b'\\' | b'"' | b'\'')] => Some(char::from(*itself)),
        _ => None,
    };
    character.map_or(escape.to_owned(), String::from).into_bytes()
}

/// `30m` is minutes and `30M` is mebibytes.
fn quantity(typed: &str) -> Result<Value, Diagnostic> {
    let digits = typed.replace('_', "");
    if digits.bytes().all(|byte| byte.is_ascii_digit()) {
        let too_large =
            || Diagnostic::new(format!("{typed} is too large for an int")).help("quote it, to make it text");
        return digits.parse().map(Value::Int).map_err(|_| too_large());
    }
    if let Ok(number) = digits.parse() {
        return Ok(Value::Float(number));
    }
    if typed.contains(':') {
        return parse_duration(typed).map(Value::Duration);
    }
    let size = parse_size(typed).ok().filter(|_| !typed.ends_with('m')).map(Value::Size);
    size.or_else(|| parse_duration(typed).ok().map(Value::Duration)).ok_or_else(|| {
        Diagnostic::new(format!("`{typed}` is not a number, a size or a duration"))
            .help("write it like 20, 0.5, 40G or 1h30m; text goes in double quotes")
    })
}
