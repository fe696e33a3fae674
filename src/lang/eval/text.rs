//! Text and paths: joining them, and the functions on them.

use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::rc::Rc;

use bstr::ByteSlice;

use super::{Answer, bytes, expected, fault, integer};
use crate::lang::function::Function;
use crate::lang::value::Steered;
use crate::lang::{Bytes, Diagnostic, Type, Value};

const LONGEST_TEXT: usize = 256 << 20;
const COMPRESSION_ENDINGS: [&str; 5] = [".gz", ".bgz", ".bz2", ".xz", ".zst"];

fn check_length(length: usize) -> Answer<()> {
    if length > LONGEST_TEXT { fault("this text is longer than the limit of 256M") } else { Ok(()) }
}

/// Joins single values into text, which remembers the files in it and any data that steers it.
pub fn concatenate(pieces: &[Value], separator: Option<&Value>) -> Answer<Value> {
    let separator = separator.map(bytes).transpose()?;
    let (mut text, mut files) = (Vec::with_capacity(96), Vec::new());
    let (mut data, mut steered_by) = (Vec::new(), None);
    for (index, piece) in pieces.iter().enumerate() {
        text.extend_from_slice(separator.filter(|_| index > 0).map_or(&[], |separator| separator));
        let start = text.len();
        match piece.spelling() {
            Some(spelling) => text.extend_from_slice(&spelling),
            None if piece.is_none() => {
                return Err(Diagnostic::new("none can't be part of a text")
                    .help("write `x if x != none else ...`")
                    .into());
            }
            None => return expected("a single value", piece),
        }
        check_length(text.len())?;
        match piece {
            Value::Data(value) if might_steer(value) => data.push((start..text.len(), value)),
            Value::Steered(steered) => steered_by = Some(steered.by.clone()),
            _ => {}
        }
        files.extend_from_slice(files_in(piece));
    }
    let steered_by =
        steered_by.or_else(|| data.into_iter().find(|(at, _)| steers(&text, at)).map(|(_, by)| by.clone()));
    Ok(steered(if files.is_empty() { Value::text(text) } else { Value::phrase(text, files) }, steered_by))
}

fn files_in(value: &Value) -> &[Value] {
    match value.plain() {
        Value::Phrase(phrase) => &phrase.files,
        file @ (Value::File(_) | Value::Dir(_) | Value::Fileset(_) | Value::Listfile(_)) => std::slice::from_ref(file),
        _ => &[],
    }
}

fn might_steer(data: &[u8]) -> bool {
    data.contains(&b'/') || matches!(data, b"" | b"." | b"..")
}

/// Whether the data at `place` starts `path` over, climbs out of a folder, or leaves a component of it empty.
fn steers(path: &[u8], place: &Range<usize>) -> bool {
    let start = path[..place.start].rfind_byte(b'/').map_or(0, |slash| slash + 1);
    let end = path[place.end..].find_byte(b'/').map_or(path.len(), |slash| place.end + slash);
    let touched = &path[start..end];
    let is_nowhere = touched == b"." || touched.ends_with(b"/.");
    is_nowhere
        || path[place.clone()].starts_with(b"/")
        || touched.split_str("/").any(|part| matches!(part, b"" | b".."))
}

/// The data that would steer `value` if it were a path.
pub fn steering(value: &Value) -> Option<Bytes> {
    match value {
        Value::Steered(steered) => Some(steered.by.clone()),
        Value::Data(data) if might_steer(data) && steers(data, &(0..data.len())) => Some(data.clone()),
        _ => None,
    }
}

pub fn steered(value: Value, by: Option<Bytes>) -> Value {
    match by {
        Some(by) => Value::Steered(Rc::new(Steered { value, by })),
        None => value,
    }
}

/// `folder / name`.
pub fn join_path(folder: &Value, name: &Value) -> Answer<Value> {
    let (start, end) = (bytes(folder)?, bytes(name)?);
    let pieces = match &**start {
        _ if end.starts_with(b"/") => vec![name.clone()],
        b"." => vec![name.clone()],
        _ if start.ends_with(b"/") => vec![folder.clone(), name.clone()],
        _ => vec![folder.clone(), Value::text("/"), name.clone()],
    };
    let joined = concatenate(&pieces, None)?;
    // Below scratch space or beside another file, a path need not exist yet.
    let path = match folder.plain() {
        Value::Phrase(phrase) => Value::phrase(bytes(&joined)?, phrase.files.clone()),
        _ => Value::File(bytes(&joined)?.clone()),
    };
    Ok(steered(path, steering(&joined)))
}

/// Text that was cut or changed keeps what its source was made from.
pub fn derived(source: &Value, text: &[u8]) -> Value {
    match source {
        Value::Data(_) => Value::Data(text.into()),
        Value::Steered(inner) if might_steer(text) => steered(derived(&inner.value, text), Some(inner.by.clone())),
        _ if files_in(source).is_empty() => Value::text(text),
        _ => Value::phrase(text, files_in(source).to_vec()),
    }
}

fn split_name(path: &[u8]) -> (&[u8], &[u8]) {
    let path = path.trim_end_with(|c| c == '/');
    match path.rsplit_once_str("/") {
        Some((b"", name)) => (b"/", name),
        Some(parts) => parts,
        None => (b".", path),
    }
}

/// The name without its ending, where `.fq.gz` counts as one.
fn stem(name: &[u8]) -> &[u8] {
    let plain = COMPRESSION_ENDINGS.iter().find_map(|ending| name.strip_suffix(ending.as_bytes())).unwrap_or(name);
    [plain.rfind_byte(b'.').map_or(plain, |dot| &plain[..dot]), plain, name]
        .into_iter()
        .find(|it| !it.is_empty())
        .unwrap_or(name)
}

pub fn apply(function: Function, arguments: &[Value]) -> Answer<Value> {
    use Function as F;
    Ok(match (function, arguments) {
        (F::File | F::Dir, [Value::None]) => Value::None,
        (F::Str, [data @ Value::Data(_)]) => data.clone(),
        (F::Str, [_]) => concatenate(arguments, None)?,
        (F::Int, [Value::Float(number)]) if number.abs() < i64::MAX as f64 => Value::Int(*number as i64),
        (F::Int, [Value::Bool(truth)]) => Value::Int(i64::from(*truth)),
        (F::Int, [Value::Size(amount) | Value::Duration(amount)]) => Value::Int(*amount as i64),
        (F::Float, [Value::Size(amount) | Value::Duration(amount)]) => Value::Float(*amount as f64),
        (F::Int | F::Float, [value]) => {
            let spelling = value.spelling().map_or_else(|| expected("text or a number", value), Ok)?;
            if function == F::Int { Type::Int } else { Type::Float }.parse(&spelling)?
        }
        // Saying `file(...)` is how an author vouches for a path from a table.
        (F::File, [path]) => Value::File(bytes(path)?.clone()),
        (F::Dir, [path]) => steered(Value::Dir(bytes(path)?.clone()), steering(path)),
        (F::Name, [path]) => Value::Data(split_name(bytes(path)?).1.into()),
        (F::Stem, [path]) => Value::Data(stem(split_name(bytes(path)?).1).into()),
        (F::Parent, [path]) => {
            steered(Value::phrase(split_name(bytes(path)?).0, files_in(path).to_vec()), steering(path))
        }
        (F::Replace, [text, old, new]) => {
            let (source, old, replacement) = (bytes(text)?, bytes(old)?, bytes(new)?);
            check_length(source.find_iter(old).count().saturating_mul(replacement.len()))?;
            steered(derived(text, &source.replace(old, replacement)), steering(new))
        }
        (F::Split, [text]) => Value::list(bytes(text)?.fields().map(|word| derived(text, word)).collect()),
        (F::Split, [_, separator]) if bytes(separator)?.is_empty() => return fault("the separator is empty"),
        (F::Split, [text, separator]) => {
            Value::list(bytes(text)?.split_str(bytes(separator)?).map(|piece| derived(text, piece)).collect())
        }
        (F::Pad, [value, width]) => {
            let spelling = value.spelling().map_or_else(|| expected("a number", value), Ok)?;
            let width = usize::try_from(integer(width)?).unwrap_or(0);
            check_length(width)?;
            let (sign, digits) = spelling.split_at(usize::from(spelling.starts_with(b"-")));
            derived(value, &[sign, &b"0".repeat(width.saturating_sub(spelling.len())), digits].concat())
        }
        (F::Env, [name, fallback @ ..]) => {
            let found = std::env::var_os(std::ffi::OsStr::from_bytes(bytes(name)?));
            let error =
                || Diagnostic::new(format!("the variable {name} is not set")).help("env(name, fallback) has a default");
            found.map(|value| Value::text(value.as_bytes())).or(fallback.first().cloned()).ok_or_else(error)?
        }
        _ => return fault("these are not the arguments that this function takes"),
    })
}
