//! Digests of values: to compare and group them, and for fingerprints.

use std::borrow::Cow;

use rustc_hash::FxHashMap;

use super::text::path_starts;
use super::{Answer, Evaluator};
use crate::lang::value::Record;
use crate::lang::{List, Value};
use crate::record::{Digest, Digester};

/// Equal for equal values. A row counts as its loop values, so `b[s]` works where `b` loops over `a[s]`.
pub fn digest(evaluator: &Evaluator, value: &Value) -> Answer<Digest> {
    let tagged = |tag: u64, number: u64| Digester::default().number(tag).number(number).finish();
    Ok(match value {
        Value::None => tagged(0, 0),
        Value::Bool(truth) => tagged(1, u64::from(*truth)),
        Value::Int(number) => tagged(2, *number as u64),
        Value::Float(number) if *number as i64 as f64 == *number => tagged(2, *number as i64 as u64),
        Value::Float(number) => tagged(3, number.to_bits()),
        Value::Size(bytes) => tagged(4, *bytes),
        Value::Duration(seconds) => tagged(5, *seconds),
        Value::List(_) | Value::Rows(_) => digest_of_items(evaluator, &evaluator.list(value)?.items)?,
        Value::Record(record) => {
            let mut fields = record.fields.names.iter().zip(&record.values);
            fields.try_fold(tagged(6, 0), |sum, (name, value)| {
                digest(evaluator, value).map(|digest| sum.plus(Digest::of_pair(name.as_bytes(), digest)))
            })?
        }
        Value::Row(row) => {
            let (frame, columns) = (evaluator.tables().frame(*row), &evaluator.tables().step_of(*row).keys);
            let keys: Answer<Vec<Value>> = columns.iter().map(|column| evaluator.cell(frame, *column, None)).collect();
            digest_of_keys(evaluator, &keys?)?
        }
        _ => Digest::of(super::bytes(value)?),
    })
}

fn digest_of_items(evaluator: &Evaluator, items: &[Value]) -> Answer<Digest> {
    let mut digester = Digester::default();
    for item in items {
        digester.digest(digest(evaluator, item)?);
    }
    Ok(digester.number(7).finish())
}

pub fn digest_of_keys(evaluator: &Evaluator, keys: &[Value]) -> Answer<Digest> {
    if let [key] = keys { digest(evaluator, key) } else { digest_of_items(evaluator, keys) }
}

/// Finds, for each record that is about to be looped over, the fewest leading fields that no other shares.
pub fn tell_apart(evaluator: &Evaluator, list: &List) {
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
            *prefix = Digester::default().digest(*prefix).digest(digest(evaluator, value).unwrap_or_default()).finish();
            *counts.entry(*prefix).or_default() += 1;
            true
        });
        alike.retain(|(_, prefix)| counts[prefix] > 1);
        if alike.is_empty() {
            break;
        }
    }
}

/// Sums up what a script would see of `value`, wherever the project lies: `root` is left out of paths.
pub fn fingerprint(evaluator: &Evaluator, value: &Value, root: &[u8]) -> Answer<Digest> {
    let mut digester = Digester::default();
    match value.plain() {
        Value::None => digester.number(0),
        Value::Rows(_) => return fingerprint(evaluator, &Value::List(evaluator.list(value)?), root),
        Value::List(list) => {
            if let Some(known) = list.cache().and_then(|cache| cache.digest.get()) {
                return Ok(*known);
            }
            for item in &list.items {
                digester.digest(fingerprint(evaluator, item, root)?);
            }
            let whole = digester.number(1).finish();
            return Ok(list.cache().map_or(whole, |cache| *cache.digest.get_or_init(|| whole)));
        }
        Value::Listfile(listfile) => {
            digester.digest(fingerprint(evaluator, &Value::List(listfile.items.clone()), root)?)
        }
        Value::Record(_) | Value::Row(_) => {
            for (name, value) in evaluator.as_record(value)?.unwrap_or_default() {
                digester.bytes(name.as_bytes()).digest(fingerprint(evaluator, &value, root)?);
            }
            digester.number(2)
        }
        single => {
            let spelling = single.spelling().unwrap_or_default();
            let within = spelling.strip_prefix(root).and_then(|rest| rest.strip_prefix(b"/"));
            let plain = if *spelling == *root { b"." } else { within.unwrap_or(&spelling) };
            let plain = match single {
                Value::File(_) | Value::Dir(_) => without_detours(plain),
                _ if path_starts(single) == [0] => plain.strip_prefix(b"./").unwrap_or(plain).into(),
                _ => plain.into(),
            };
            digester.bytes(&plain).number(3 + u64::from(single.bytes().is_some()))
        }
    };
    Ok(digester.finish())
}

/// Without `./` or doubled slashes. A last slash stays, since it means something to tools such as rsync.
fn without_detours(path: &[u8]) -> Cow<'_, [u8]> {
    let parts = || path.split(|byte| *byte == b'/');
    let is_needed = |part: &&[u8]| !matches!(*part, b"" | b".");
    if parts().all(|part| is_needed(&part)) {
        return path.into();
    }
    let start: &[u8] = if path.starts_with(b"/") { b"/" } else { b"" };
    let middle = bstr::join("/", parts().filter(is_needed));
    let end: &[u8] = if path.ends_with(b"/") { b"/" } else { b"" };
    [start, if middle.is_empty() { b"." } else { &middle }, end].concat().into()
}
