//! How tasks are told apart: by the digests of their loop values, and for people by name.

use std::fmt::Write;

use rustc_hash::FxHashMap;

use super::{Answer, Evaluator};
use crate::lang::value::Record;
use crate::lang::{Id, List, Step, Value};
use crate::record::{Digest, Digester};

const LONGEST_LABEL: usize = 80;

impl Evaluator {
    /// Equal for equal values. A row counts as its loop values, so `b[s]` works where `b` loops over `a[s]`.
    pub(super) fn digest(&self, value: &Value) -> Answer<Digest> {
        let tagged = |tag: u64, number: u64| Digester::default().number(tag).number(number).finish();
        Ok(match value {
            Value::None => tagged(0, 0),
            Value::Bool(truth) => tagged(1, u64::from(*truth)),
            Value::Int(number) => tagged(2, *number as u64),
            Value::Float(number) if *number as i64 as f64 == *number => tagged(2, *number as i64 as u64),
            Value::Float(number) => tagged(3, number.to_bits()),
            Value::Size(bytes) => tagged(4, *bytes),
            Value::Duration(seconds) => tagged(5, *seconds),
            Value::List(_) | Value::Rows(_) => self.digest_of_items(&self.list(value)?.items)?,
            Value::Record(record) => {
                let mut fields = record.fields.names.iter().zip(&record.values);
                fields.try_fold(tagged(6, 0), |sum, (name, value)| {
                    self.digest(value).map(|digest| sum.plus(Digest::of_pair(name.as_bytes(), digest)))
                })?
            }
            Value::Row(row) => self.digest_of_keys(&self.keys(*row)?)?,
            _ => Digest::of(super::bytes(value)?),
        })
    }

    fn digest_of_items(&self, items: &[Value]) -> Answer<Digest> {
        let mut digester = Digester::default();
        for item in items {
            digester.digest(self.digest(item)?);
        }
        Ok(digester.number(7).finish())
    }

    pub(super) fn digest_of_keys(&self, keys: &[Value]) -> Answer<Digest> {
        if let [key] = keys { self.digest(key) } else { self.digest_of_items(keys) }
    }

    fn keys(&self, row: Id) -> Answer<Vec<Value>> {
        self.step_of(row).keys.iter().map(|column| self.column(row, *column)).collect()
    }

    /// Visits the single values that name `value`. Of a list with more than `most` items, only its ends.
    fn labels(&self, value: &Value, most: usize, visit: &mut dyn FnMut(&Value)) {
        let mut unvisited = vec![value.clone()];
        while let Some(value) = unvisited.pop() {
            match &value {
                Value::Record(record) => {
                    unvisited.extend(record.values.iter().take(record.telling_fields.get().into()).rev().cloned());
                }
                Value::Row(row) => {
                    let known = self.step_of(*row).keys.iter().filter_map(|column| self.column(*row, *column).ok());
                    unvisited.extend(known.rev());
                }
                Value::List(list) => match &list.items[..] {
                    [first, .., last] if list.items.len() > most => {
                        unvisited.extend([last.clone(), Value::text(".."), first.clone()]);
                    }
                    items => unvisited.extend(items.iter().rev().cloned()),
                },
                Value::Rows(_) => unvisited.extend(self.list(&value).ok().map(Value::List)),
                single => visit(single),
            }
        }
    }

    pub(super) fn digest_of_labels(&self, values: &[Value]) -> Digest {
        let mut digester = Digester::default();
        for value in values {
            self.labels(value, usize::MAX, &mut |label| {
                digester.bytes(&label.spelling().unwrap_or_default());
            });
        }
        digester.finish()
    }

    /// What a task without outputs is known by.
    pub fn identity(&self, row: Id) -> Digest {
        Digest::of_pair(self.step_of(row).name.as_bytes(), self.digest_of_labels(&[Value::Row(row)]))
    }

    /// Such as `align[NA12878]`.
    pub fn name(&self, row: Id) -> String {
        self.name_with(self.step_of(row), &[Value::Row(row)])
    }

    pub(super) fn name_with(&self, step: &Step, keys: &[Value]) -> String {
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
        keys.iter().for_each(|key| self.labels(key, 4, &mut add));
        if separator == ',' {
            name.push(']');
        }
        name
    }

    /// Finds, for each record that is about to be looped over, the fewest leading fields that no other shares.
    pub(super) fn tell_apart(&self, list: &List) {
        if list.cache().is_some_and(|cache| cache.is_told_apart.replace(true)) {
            return;
        }
        let mut alike: Vec<(&Record, Digest)> = Vec::new();
        for item in &list.items {
            let parts = match item {
                Value::List(pair) if pair.cache().is_none() => &pair.items[..],
                single => std::slice::from_ref(single),
            };
            let records = parts.iter().filter_map(|part| if let Value::Record(it) = part { Some(&**it) } else { None });
            alike.extend(records.enumerate().map(|(place, record)| (record, Digest::from(place as u128))));
        }
        for width in 1..=u16::MAX {
            let mut counts: FxHashMap<Digest, u32> = FxHashMap::default();
            alike.retain_mut(|(record, prefix)| {
                let Some(value) = record.values.get(usize::from(width) - 1) else { return false };
                record.telling_fields.set(record.telling_fields.get().max(width));
                *prefix = Digester::default().digest(*prefix).digest(self.digest(value).unwrap_or_default()).finish();
                *counts.entry(*prefix).or_default() += 1;
                true
            });
            alike.retain(|(_, prefix)| counts[prefix] > 1);
            if alike.is_empty() {
                break;
            }
        }
    }
}
