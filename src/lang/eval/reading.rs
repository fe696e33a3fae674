//! Functions that read files, and the turning of text into paths.

use std::rc::Rc;

use bstr::ByteSlice;

use super::{Answer, Evaluator, bytes, expected, fault, json, text};
use crate::lang::function::Function;
use crate::lang::limits::{MOST_ITEMS, Tally, check_items, check_text};
use crate::lang::value::Fileset;
use crate::lang::{ColumnUse, Diagnostic, Fields, List, Listfile, Span, Value, sheet, unreadable};
use crate::record::{Digest, STATE_FOLDER};

#[derive(Clone)]
pub struct ReadSheet {
    fields: Rc<Fields>,
    rows: Rc<List>,
}

impl Evaluator {
    /// `call` is the place that asks for it.
    pub(super) fn table(&self, file: &Value, call: &Span) -> Answer<Value> {
        let path = bytes(file)?;
        let known = self.sheets.borrow().get(path).cloned();
        let table = match known {
            Some(table) => table,
            None => {
                let shown = path.to_str_lossy();
                let sheet = sheet::read(&self.world.read(path)?).map_err(|error| unreadable(&shown, error))?;
                let fields = Fields::new(sheet.columns.clone(), Some(shown.into_owned()));
                let record = |row| Value::record(fields.clone(), sheet.row(row).map(data));
                let rows = List::new((0..sheet.len()).map(record).collect());
                self.tell_apart(&rows);
                self.sheets.borrow_mut().entry(path.clone()).or_insert(ReadSheet { fields, rows }).clone()
            }
        };
        let rows = table.rows.clone();
        self.sheets_by_call.borrow_mut().entry(call.place()).or_insert(table);
        Ok(Value::List(rows))
    }

    /// Holds a use against the sheet's header, which also finds what no row has got as far as using.
    pub fn check_column(&self, used: &ColumnUse) -> Result<(), Diagnostic> {
        let sheets = self.sheets_by_call.borrow();
        let Some(sheet) = sheets.get(&used.table) else { return Ok(()) };
        if sheet.fields.position(&used.name.text).is_none() && (used.is_certain || sheet.rows.is_empty()) {
            return Err(sheet.fields.lacks(&used.name.text).at(&used.name.span));
        }
        Ok(())
    }

    pub(super) fn read(&self, function: Function, file: &Value) -> Answer<Value> {
        let path = bytes(file)?;
        let (content, shown) = (self.world.read(path)?, path.to_str_lossy());
        let text = sheet::decode(&content).map_err(|error| unreadable(&shown, error))?;
        match function {
            Function::Lines => {
                let lines = text.split(['\n', '\r']).map(str::trim).filter(|line| !line.is_empty());
                check_items(lines.clone().take(MOST_ITEMS + 1).count())?;
                Ok(Value::list(lines.map(data).collect()))
            }
            Function::Json => json::parse(&text).or_else(|error| fault(format!("{shown}: {error}"))),
            _ => {
                check_text(text.len())?;
                Ok(data(text.trim_end_matches(['\n', '\r'])))
            }
        }
    }

    /// Of one file, or of several together.
    pub(super) fn size(&self, files: &Value) -> Answer<u64> {
        Ok(match files.plain() {
            Value::None => 0,
            Value::List(list) => self.each(&list.items, |file| self.size(file))?.into_iter().sum(),
            Value::Fileset(set) => self.each(&set.members, |path| self.world.size(path))?.into_iter().sum(),
            _ => self.world.size(bytes(files)?)?,
        })
    }

    /// Leaves out each `none`, which would make the whole list vanish from a command: `[s.r1, optional(s.r2)]`.
    fn list_of_paths(&self, list: &List, convert: fn(&Self, Value) -> Answer<Value>) -> Answer<Value> {
        let mut paths = self.each(list, |item| convert(self, item.clone()))?;
        paths.retain(|path| !path.is_none());
        Ok(Value::list(paths))
    }

    /// Makes a file of each text in `paths`.
    pub(super) fn as_files(&self, paths: Value) -> Answer<Value> {
        match paths.plain() {
            Value::List(list) if list.items.iter().all(|item| matches!(item, Value::File(_))) => Ok(paths),
            Value::List(list) => self.list_of_paths(list, Self::as_files),
            Value::None | Value::Dir(_) | Value::Fileset(_) | Value::Listfile(_) => Ok(paths),
            path if bytes(path)?.is_empty() => {
                Err(Diagnostic::new("this path is empty").help("optional(...) makes an empty cell none").into())
            }
            path => Ok(text::steered_like(&paths, Value::File(bytes(path)?.clone()))),
        }
    }

    pub(super) fn as_output(&self, paths: Value) -> Answer<Value> {
        if let Some(data) = text::steering(&paths) {
            let error =
                Diagnostic::new(format!("the value {:?} would steer the output {paths} elsewhere", data.as_bstr()));
            let help = "correct it where it was read from; if such paths are meant, write file(...) around it";
            return Err(error
                .note("data in an output's path can't start with /, hold .., or be empty")
                .help(help)
                .into());
        }
        match paths {
            Value::List(list) => self.list_of_paths(&list, Self::as_output),
            Value::Listfile(_) => fault("a listfile can't be an output"),
            single => self.as_files(single.plain().clone()),
        }
    }

    /// A path that came from a table or a param must exist: a slip in it should not pass for "none".
    pub(super) fn optional_input(&self, path: &Value) -> Answer<Value> {
        match path.plain() {
            Value::List(list) => Ok(Value::list(self.each(&list.items, |item| self.optional_input(item))?)),
            plain if plain.bytes().is_some_and(|path| path.is_empty()) => Ok(Value::None),
            plain @ (Value::Text(_) | Value::Phrase(_)) if !self.world.exists(bytes(plain)?)? => Ok(Value::None),
            _ => self.as_files(path.clone()),
        }
    }

    /// `root` makes its paths absolute.
    pub(super) fn listfile(&self, items: Rc<List>, root: Option<&[u8]>) -> Answer<Value> {
        let spell = |item: &Value| match item {
            Value::None => Ok(Vec::new()),
            _ => super::render::located(item, root)
                .map_or_else(|| expected("a single value", item), |it| Ok(it.into_owned())),
        };
        let records = self.each(&items.items, |item| self.as_flat_record(item))?;
        let (mut content, mut ending) = (Vec::new(), "txt");
        if let Some(Some(first)) = records.first() {
            let mut writer = csv::Writer::from_writer(&mut content);
            let names: Vec<&String> = first.iter().map(|(name, _)| name).collect();
            let mut written = writer.write_record(&names);
            for record in &records {
                let record = record.as_ref().filter(|it| it.iter().map(|(name, _)| name).eq(names.iter().copied()));
                let Some(record) = record else { return fault("the records of a listfile must have the same fields") };
                written = written.and(writer.write_record(self.each(record, |(_, value)| spell(value))?));
            }
            written.map_err(|error| Diagnostic::new(error.to_string()))?;
            ending = "csv";
        } else {
            let flat = self.list(&self.apply_to_lists(Function::Flatten, &[Value::List(items.clone())])?)?;
            for item in flat.items.iter().filter(|item| !item.is_none()) {
                let line = spell(item)?;
                if line.contains(&b'\n') {
                    return fault(format!(
                        "{:?} has a line break, so it can't be a line of a listfile",
                        line.as_bstr()
                    ));
                }
                content.extend(line.into_iter().chain([b'\n']));
            }
        }
        let path = format!("{STATE_FOLDER}/lists/{}.{ending}", Digest::of(&content));
        Ok(Value::Listfile(Rc::new(Listfile { path: path.as_bytes().into(), content, items })))
    }

    /// With the fields of the records in it as its own, such as `s.id`.
    fn as_flat_record(&self, value: &Value) -> Answer<Option<Vec<(String, Value)>>> {
        let Some(fields) = self.as_record(value)? else { return Ok(None) };
        let mut flat = Vec::new();
        for (name, field) in fields {
            match self.as_flat_record(&field)? {
                Some(inner) => flat.extend(inner.into_iter().map(|(part, value)| (format!("{name}.{part}"), value))),
                None => flat.push((name, field)),
            }
        }
        Ok(Some(flat))
    }

    /// The fields of a record, or the named columns of a row.
    pub fn as_record(&self, value: &Value) -> Answer<Option<Vec<(String, Value)>>> {
        Ok(match value {
            Value::Record(record) => {
                Some(record.fields.names.iter().cloned().zip(record.values.iter().cloned()).collect())
            }
            Value::Row(row) => {
                let columns =
                    self.step_of(*row).columns.iter().filter(|it| !it.name.is_empty() && !it.uses_runtime_variables);
                let names: Vec<&String> = columns.map(|column| &column.name).collect();
                Some(self.each(&names, |name| Ok(((*name).clone(), self.row_field(*row, name)?)))?)
            }
            _ => None,
        })
    }
}

pub fn fileset(prefix: &Value, endings: &[Value]) -> Answer<Value> {
    if prefix.is_none() {
        return Ok(Value::None);
    }
    let start = bytes(prefix)?;
    let (mut members, mut tally) = (Vec::new(), Tally::default());
    for ending in endings {
        let member = text::concatenate(&[prefix.clone(), ending.clone()], None)?;
        if text::steering(prefix).is_none() && text::steering(&member).is_some() {
            return fault(format!("the ending {ending} would steer a file of this set elsewhere"));
        }
        tally.add(&member)?;
        members.push(bytes(&member)?.clone());
    }
    Ok(text::steered_like(prefix, Value::Fileset(Rc::new(Fileset { prefix: start.clone(), members }))))
}

fn data(text: &str) -> Value {
    Value::Data(text.as_bytes().into())
}
