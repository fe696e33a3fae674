//! Fills a script's placeholders.

use std::borrow::Cow;
use std::rc::Rc;

use bstr::ByteSlice;

use super::text::path_starts;
use super::{Answer, Evaluator, expected};
use crate::lang::placeholders::Datum;
use crate::lang::{Listfile, Placeholder, Value};
use crate::record::{Digest, Digester};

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

impl Evaluator {
    /// Appends a placeholder's value to the script, as data.
    pub fn fill(&self, placeholder: &Placeholder, value: &Value, script: &mut Rendering) -> Answer<()> {
        let written = match &placeholder.place {
            Some(place) => self.datum(value, script).and_then(|datum| {
                let refused = place.write(&datum, &mut script.text);
                refused.map_err(|refusal| placeholder.span.error(refusal.problem).help(refusal.help).into())
            }),
            None if value.is_none() => Ok(()),
            None => match (self.datum(value, script)?, value.spelling()) {
                (Datum::Text(code) | Datum::Path(code), _) | (_, Some(code)) => {
                    script.text.extend_from_slice(&code);
                    Ok(())
                }
                _ => expected("text", value),
            },
        };
        written.map_err(|halt| halt.at(&placeholder.span))
    }

    fn datum<'v>(&self, value: &'v Value, script: &mut Rendering) -> Answer<Datum<'v>> {
        let text = |value| located(value, script.root).unwrap_or_default();
        Ok(match value.plain() {
            Value::None => Datum::None,
            Value::Bool(truth) => Datum::Bool(*truth),
            Value::Int(number) => Datum::Int(*number),
            Value::Float(number) => Datum::Float(*number),
            Value::Duration(seconds) => Datum::Int(*seconds as i64),
            Value::File(_) | Value::Dir(_) | Value::Fileset(_) => Datum::Path(text(value)),
            Value::Listfile(listfile) => Datum::Path(self.with_listfile(text(value), listfile, script)?),
            Value::Phrase(phrase) => {
                let mut text = text(value);
                for file in phrase.files.iter() {
                    if let Value::Listfile(listfile) = file {
                        text = self.with_listfile(text, listfile, script)?;
                    }
                }
                Datum::Text(text)
            }
            Value::List(list) => {
                Datum::List(list.items.iter().map(|item| self.datum(item, script)).collect::<Answer<_>>()?)
            }
            Value::Rows(_) => owned(self.datum(&Value::List(self.list(value)?), script)?),
            Value::Record(_) | Value::Row(_) => {
                let fields = self.as_record(value)?.unwrap_or_default().into_iter();
                let entry = |(name, value): (String, Value)| Ok((name.into(), owned(self.datum(&value, script)?)));
                Datum::Record(fields.map(entry).collect::<Answer<_>>()?)
            }
            _ => Datum::Text(text(value)),
        })
    }

    /// Has a listfile that `text` names written. A task that runs elsewhere gets one with absolute paths.
    fn with_listfile<'v>(
        &self,
        text: Cow<'v, [u8]>,
        listfile: &Rc<Listfile>,
        script: &mut Rendering,
    ) -> Answer<Cow<'v, [u8]>> {
        if script.root.is_some()
            && let Value::Listfile(relocated) = self.listfile(listfile.items.clone(), script.root)?
        {
            let text = text.replace(&listfile.path, &relocated.path);
            script.listfiles.push(relocated);
            return Ok(text.into());
        }
        script.listfiles.push(listfile.clone());
        Ok(text)
    }

    /// Sums up what a script would see of `value`, wherever the project lies: `root` is left out of paths.
    pub fn fingerprint(&self, value: &Value, root: &[u8]) -> Answer<Digest> {
        let mut digester = Digester::default();
        match value.plain() {
            Value::None => digester.number(0),
            Value::Rows(_) => return self.fingerprint(&Value::List(self.list(value)?), root),
            Value::List(list) => {
                if let Some(known) = list.cache().and_then(|cache| cache.digest.get()) {
                    return Ok(*known);
                }
                for item in &list.items {
                    digester.digest(self.fingerprint(item, root)?);
                }
                let digest = digester.number(1).finish();
                return Ok(list.cache().map_or(digest, |cache| *cache.digest.get_or_init(|| digest)));
            }
            Value::Listfile(listfile) => digester.digest(self.fingerprint(&Value::List(listfile.items.clone()), root)?),
            Value::Record(_) | Value::Row(_) => {
                for (name, value) in self.as_record(value)?.unwrap_or_default() {
                    digester.bytes(name.as_bytes()).digest(self.fingerprint(&value, root)?);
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
