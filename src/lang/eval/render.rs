//! Fills a script's placeholders.

use std::borrow::Cow;
use std::rc::Rc;

use bstr::ByteSlice;

use super::text::path_starts;
use super::{Answer, Evaluator, expected, listfile};
use crate::lang::placeholders::Datum;
use crate::lang::{Listfile, Placeholder, Value};

/// A script as it is being written.
#[derive(Default)]
pub struct Rendering<'a> {
    /// Makes paths absolute, for a task that runs in another folder.
    pub root: Option<&'a [u8]>,
    pub text: Vec<u8>,
    /// The files that must be written for it.
    pub listfiles: Vec<Rc<Listfile>>,
}

/// How a single value reads for a task that runs outside `root`.
pub fn located<'v>(value: &'v Value, root: Option<&[u8]>) -> Option<Cow<'v, [u8]>> {
    let spelling = value.spelling()?;
    let Some(root) = root else { return Some(spelling) };
    let (mut absolute, mut copied) = (Vec::new(), 0);
    for start in path_starts(value).iter().copied().filter(|start| spelling.get(*start) != Some(&b'/')) {
        absolute.extend([&spelling[copied..start], root, b"/"].concat());
        copied = start;
    }
    absolute.extend_from_slice(&spelling[copied..]);
    Some(absolute.into())
}

/// Appends a placeholder's value to the script, as data.
pub fn fill(evaluator: &Evaluator, placeholder: &Placeholder, value: &Value, script: &mut Rendering) -> Answer<()> {
    let written = match &placeholder.place {
        Some(place) => datum(evaluator, value, script).and_then(|datum| {
            let refused = place.write(&datum, &mut script.text);
            refused.map_err(|refusal| placeholder.span.error(refusal.problem).help(refusal.help).into())
        }),
        None if value.is_none() => Ok(()),
        None => match (datum(evaluator, value, script)?, value.spelling()) {
            (Datum::Text(code) | Datum::Path(code), _) | (_, Some(code)) => {
                script.text.extend_from_slice(&code);
                Ok(())
            }
            _ => expected("text", value),
        },
    };
    written.map_err(|cause| cause.at(&placeholder.span))
}

fn datum<'v>(evaluator: &Evaluator, value: &'v Value, script: &mut Rendering) -> Answer<Datum<'v>> {
    let text = |value| located(value, script.root).unwrap_or_default();
    Ok(match value.plain() {
        Value::None => Datum::None,
        Value::Bool(truth) => Datum::Bool(*truth),
        Value::Int(number) => Datum::Int(*number),
        Value::Float(number) => Datum::Float(*number),
        Value::Duration(seconds) => Datum::Int(*seconds as i64),
        Value::File(_) | Value::Dir(_) | Value::Fileset(_) => Datum::Path(text(value)),
        Value::Listfile(listfile) => Datum::Path(with_listfile(evaluator, text(value), listfile, script)?),
        Value::Phrase(phrase) => {
            let mut text = text(value);
            for file in phrase.files.iter() {
                if let Value::Listfile(listfile) = file {
                    text = with_listfile(evaluator, text, listfile, script)?;
                }
            }
            Datum::Text(text)
        }
        Value::List(list) => {
            Datum::List(list.items.iter().map(|item| datum(evaluator, item, script)).collect::<Answer<_>>()?)
        }
        Value::Rows(_) => owned(datum(evaluator, &Value::List(evaluator.list(value)?), script)?),
        Value::Record(_) | Value::Row(_) => {
            let fields = evaluator.as_record(value)?.unwrap_or_default().into_iter();
            let entry = |(name, value): (String, Value)| Ok((name.into(), owned(datum(evaluator, &value, script)?)));
            Datum::Record(fields.map(entry).collect::<Answer<_>>()?)
        }
        _ => Datum::Text(text(value)),
    })
}

/// Has a listfile that `text` names written. A task that runs elsewhere gets one with absolute paths.
fn with_listfile<'v>(
    evaluator: &Evaluator,
    text: Cow<'v, [u8]>,
    listfile: &Rc<Listfile>,
    script: &mut Rendering,
) -> Answer<Cow<'v, [u8]>> {
    if script.root.is_some()
        && let Value::Listfile(relocated) = listfile::listfile(evaluator, listfile.items.clone(), script.root)?
    {
        let text = text.replace(&listfile.path, &relocated.path);
        script.listfiles.push(relocated);
        return Ok(text.into());
    }
    script.listfiles.push(listfile.clone());
    Ok(text)
}

fn owned(datum: Datum<'_>) -> Datum<'static> {
    match datum {
        Datum::None => Datum::None,
        Datum::Bool(truth) => Datum::Bool(truth),
        Datum::Int(number) => Datum::Int(number),
        Datum::Float(number) => Datum::Float(number),
        Datum::Text(text) => Datum::Text(text.into_owned().into()),
        Datum::Path(path) => Datum::Path(path.into_owned().into()),
        Datum::List(items) => Datum::List(items.into_iter().map(owned).collect()),
        Datum::Record(fields) => {
            Datum::Record(fields.into_iter().map(|(name, value)| (name.into_owned().into(), owned(value))).collect())
        }
    }
}
