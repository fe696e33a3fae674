//! `listfile(...)`: a file that holds a list, for lists too long for a command line.

use std::rc::Rc;

use bstr::ByteSlice;

use super::{Answer, Evaluator, expected, lists, refuse};
use crate::lang::{Diagnostic, List, Listfile, Value};
use crate::record::{Digest, STATE_FOLDER};

/// `root` makes its paths absolute.
pub fn listfile(evaluator: &Evaluator, items: Rc<List>, root: Option<&[u8]>) -> Answer<Rc<Listfile>> {
    let spell = |item: &Value| match item {
        Value::None => Ok(Vec::new()),
        _ => super::render::located(item, root)
            .map_or_else(|| expected("a single value", item), |it| Ok(it.into_owned())),
    };
    let records = evaluator.each(&items.items, |item| as_flat_record(evaluator, item))?;
    let (mut content, mut ending) = (Vec::new(), "txt");
    if let Some(Some(first)) = records.first() {
        let mut writer = csv::Writer::from_writer(&mut content);
        let names: Vec<&String> = first.iter().map(|(name, _)| name).collect();
        let mut written = writer.write_record(&names);
        for record in &records {
            let record = record.as_ref().filter(|it| it.iter().map(|(name, _)| name).eq(names.iter().copied()));
            let Some(record) = record else { return refuse("the records of a listfile must have the same fields") };
            written = written.and(writer.write_record(evaluator.each(record, |(_, value)| spell(value))?));
        }
        written.map_err(|error| Diagnostic::new(error.to_string()))?;
        ending = "csv";
    } else {
        for item in lists::flatten(evaluator, &Value::List(items.clone()))?.iter().filter(|item| !item.is_none()) {
            let line = spell(item)?;
            if line.contains(&b'\n') {
                return refuse(format!("{:?} has a line break, so it can't be a line of a listfile", line.as_bstr()));
            }
            content.extend(line.into_iter().chain([b'\n']));
        }
    }
    let path = format!("{STATE_FOLDER}/lists/{}.{ending}", Digest::of(&content));
    Ok(Rc::new(Listfile { path: path.as_bytes().into(), content, items }))
}

/// With the fields of the records in it as its own, such as `s.id`.
fn as_flat_record(evaluator: &Evaluator, value: &Value) -> Answer<Option<Vec<(String, Value)>>> {
    let Some(fields) = evaluator.as_record(value)? else { return Ok(None) };
    let mut flat = Vec::new();
    for (name, field) in fields {
        match as_flat_record(evaluator, &field)? {
            Some(inner) => flat.extend(inner.into_iter().map(|(part, value)| (format!("{name}.{part}"), value))),
            None => flat.push((name, field)),
        }
    }
    Ok(Some(flat))
}
