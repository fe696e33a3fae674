//! The types of fields, indexing and the binary operators.

use super::typing::{Reach, Typer};
use crate::lang::expr::{Binary, Name};
use crate::lang::{ColumnUse, Expr, Op, Span, Type, Value, eval};

impl Typer<'_> {
    pub(super) fn field(&mut self, owner: &Type, name: &Name) -> Type {
        let missing = |what: &dyn std::fmt::Display| name.span.error(format!("{what} has no field `{}`", name.text));
        match owner {
            Type::Any => Type::Any,
            Type::Cells(table) => {
                if let Some(table) = table.filter(|_| self.reach != Reach::OneBranch) {
                    let is_certain = self.reach == Reach::EveryRow;
                    self.column_uses.push(ColumnUse { table, name: name.clone(), step: self.step, is_certain });
                }
                Type::Text
            }
            Type::Record(fields) => match fields.iter().find(|(field, _)| *field == name.text) {
                Some((_, found)) => found.clone(),
                None => self.refuse(missing(&"this record").suggest(&name.text, fields.iter().map(|(field, _)| field))),
            },
            Type::Row(index) => {
                let step = &self.workflow.steps[*index];
                match step.column(&name.text) {
                    Some(column) if step.columns[column].uses_runtime_variables => {
                        self.refuse(name.span.error(format!("`{}` is known only to its own task", name.text)))
                    }
                    Some(column) => self.column(*index, column),
                    None => self.refuse(step.no_column(&name.text).at(&name.span)),
                }
            }
            _ => match owner.item() {
                Some(item) => Type::list(self.field(&item, name)),
                None if crate::lang::function::SIGNATURES.iter().any(|known| known.name == name.text) => {
                    self.refuse(missing(owner).help(format!("it is a function: {}(...)", name.text)))
                }
                None => self.refuse(missing(owner)),
            },
        }
    }

    pub(super) fn index(&mut self, owner: &Expr, keys: &[Expr], span: &Span) -> Type {
        let owner = self.type_of(owner);
        let given: Vec<Type> = keys.iter().map(|key| self.type_of(key)).collect();
        let has_fields = owner.has_fields() || owner.item().is_some_and(|item| item.has_fields());
        match (&owner, keys, &given[..]) {
            (Type::Table(step), ..) => Type::Row(*step),
            (Type::Any, ..) => Type::Any,
            (_, [Expr { op: Op::Literal(Value::Text(field)), span, .. }], _) if has_fields => {
                self.field(&owner, &Name { text: String::from_utf8_lossy(field).into_owned(), span: span.clone() })
            }
            (Type::Cells(_), _, [key]) if key.is_textual() => Type::Text,
            (_, _, [key]) if has_fields && key.is_textual() => Type::Any,
            (Type::Tuple(places), [Expr { op: Op::Literal(Value::Int(place)), .. }], _) => {
                places.get(*place as usize).cloned().unwrap_or(Type::Any)
            }
            (_, _, [Type::Int | Type::Any]) if owner.is_textual() => Type::Text,
            (_, _, [Type::Int | Type::Any]) if owner.is_list() => owner.item().unwrap_or(Type::Any),
            _ => {
                let given: Vec<String> = given.iter().map(Type::to_string).collect();
                self.refuse(span.error(format!("{owner} can't be indexed by {}", given.join(" and "))))
            }
        }
    }

    pub(super) fn binary(&mut self, operator: Binary, left: &Expr, right: &Expr, span: &Span) -> Type {
        if matches!(operator, Binary::And | Binary::Or) {
            self.expect(left, &Type::Bool);
            self.reached_by(Reach::OneBranch, |typer| typer.expect(right, &Type::Bool));
            return Type::Bool;
        }
        // Zero needs no unit, as in `size(f) > 0`.
        let zero = |operand: &Expr| {
            (operator.is_comparison() && matches!(operand.op, Op::Literal(Value::Int(0)))).then_some(Value::Int(0))
        };
        let zeros = (zero(left), zero(right));
        let (left, right) = (self.type_of(left), self.type_of(right));
        let is_test = operator.is_comparison() || matches!(operator, Binary::In | Binary::NotIn);
        let is_open = left == Type::Any || right == Type::Any;
        let compound = |given: &Type| given.is_list() || given.has_fields();
        match (operator, zeros.0.or(sample_of(&left)), zeros.1.or(sample_of(&right))) {
            (Binary::In | Binary::NotIn, ..) if right.is_textual() || compound(&right) => Type::Bool,
            // Operators are defined once, on values: typical ones show what types they take and give.
            (_, Some(a), Some(b)) => match eval::apply_to_scalars(operator, &a, &b) {
                Ok(result) => Type::of(&result),
                Err(error) => self.refuse(error.at(span)),
            },
            _ if is_open && is_test => Type::Bool,
            _ if is_open => Type::Any,
            _ if operator.is_comparison() && compound(&left) && compound(&right) => Type::Bool,
            (Binary::Add, ..) if left.is_list() && right.is_list() => {
                Type::list(left.join(right).item().unwrap_or(Type::Any))
            }
            _ => self.refuse(span.error(format!("`{}` does not work on {left} and {right}", operator.symbol()))),
        }
    }
}

fn sample_of(given: &Type) -> Option<Value> {
    Some(match given {
        Type::Bool => Value::Bool(true),
        Type::Int => Value::Int(1),
        Type::Float => Value::Float(1.0),
        Type::Size => Value::Size(1),
        Type::Duration => Value::Duration(1),
        Type::Text | Type::File | Type::Dir => given.convert(Value::text("a")),
        _ => return None,
    })
}
