//! The names of tasks, which come from their loop values.

use std::fmt::Write;

use super::tables::Tables;
use crate::lang::{List, Rows, Slot, Step, Value};
use crate::record::{Digest, Digester};

const LONGEST_LABEL: usize = 80;

/// Visits the single values that name `value`. Of a list with more than `most` items, only its ends.
fn labels(tables: &Tables, value: &Value, most: usize, visit: &mut dyn FnMut(&Value)) {
    let mut unvisited = vec![value.clone()];
    while let Some(value) = unvisited.pop() {
        match &value {
            Value::Record(record) => {
                unvisited.extend(record.values.iter().take(record.telling_fields.get().into()).rev().cloned());
            }
            Value::Row(row) => {
                let known =
                    tables.step_of(*row).keys.iter().filter_map(|column| tables.cell(tables.frame(*row), *column));
                unvisited.extend(known.rev());
            }
            Value::List(list) => match &list.items[..] {
                [first, .., last] if list.len() > most => {
                    unvisited.extend([last.clone(), Value::text(".."), first.clone()]);
                }
                items => unvisited.extend(items.iter().rev().cloned()),
            },
            Value::Rows(rows) => unvisited.extend(if_all_known(tables, rows)),
            single => visit(single),
        }
    }
}

pub fn digest_of_labels(tables: &Tables, values: &[Value]) -> Digest {
    let mut digester = Digester::default();
    for value in values {
        labels(tables, value, usize::MAX, &mut |label| {
            digester.bytes(&label.spelling().unwrap_or_default());
        });
    }
    digester.finish()
}

/// Such as `align[NA12878]`.
pub fn name(tables: &Tables, step: &Step, keys: &[Value]) -> String {
    let mut name = step.name.clone();
    let mut separator = '[';
    let mut add = |label: &Value| {
        name.push(std::mem::replace(&mut separator, ','));
        let label = match label.bytes().filter(|bytes| str::from_utf8(bytes).is_err()) {
            // Shown as replacement characters, two such names would be one.
            Some(bytes) => bytes.escape_ascii().to_string(),
            None => label.to_string(),
        };
        // The end of a long path says more than its start.
        let surplus = label.chars().count().saturating_sub(LONGEST_LABEL);
        name.push_str(if surplus > 0 { "..." } else { "" });
        for character in label.chars().skip(surplus) {
            if character.is_control() {
                let _ = write!(name, "{}", character.escape_default());
            } else {
                name.push(character);
            }
        }
    };
    keys.iter().for_each(|key| labels(tables, key, 4, &mut add));
    if separator == ',' {
        name.push(']');
    }
    name
}

fn if_all_known(tables: &Tables, rows: &Rows) -> Option<Value> {
    if rows.known.get().is_none() {
        let row = |slot| if let Slot::Row(row) = slot { Some(Value::Row(row)) } else { None };
        let _ = rows.known.set(List::new(tables.resolve(&rows.slots).into_iter().map(row).collect::<Option<_>>()?));
    }
    rows.known.get().cloned().map(Value::List)
}
