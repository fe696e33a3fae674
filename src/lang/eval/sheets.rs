//! `table(...)`: the sheets that a workflow has read.

use std::cell::RefCell;
use std::rc::Rc;

use bstr::ByteSlice;
use rustc_hash::FxHashMap;

use super::reading::data;
use super::{Answer, Evaluator, bytes, digests};
use crate::lang::{Bytes, ColumnUse, Diagnostic, Fields, List, SourcePosition, Span, Value, sheet, unreadable};

#[derive(Clone)]
struct SheetRecords {
    fields: Rc<Fields>,
    rows: Rc<List>,
}

#[derive(Default)]
pub struct Sheets {
    by_path: RefCell<FxHashMap<Bytes, SheetRecords>>,
    /// The first that each `table(...)` in the workflow's text gave.
    by_call: RefCell<FxHashMap<SourcePosition, SheetRecords>>,
}

impl Sheets {
    /// `call` is the place that asks for it.
    pub fn table(&self, evaluator: &Evaluator, file: &Value, call: &Span) -> Answer<Value> {
        let path = bytes(file)?;
        let known = self.by_path.borrow().get(path).cloned();
        let table = match known {
            Some(table) => table,
            None => {
                let shown = path.to_str_lossy();
                let sheet = sheet::read(&evaluator.read(path)?).map_err(|error| unreadable(&shown, error))?;
                let fields = Fields::new(sheet.columns.clone(), Some(shown.into_owned()));
                let record = |row| Value::record(fields.clone(), sheet.row(row).map(data));
                let rows = List::new((0..sheet.len()).map(record).collect());
                digests::tell_apart(evaluator, &rows);
                self.by_path.borrow_mut().entry(path.clone()).or_insert(SheetRecords { fields, rows }).clone()
            }
        };
        let rows = table.rows.clone();
        self.by_call.borrow_mut().entry(call.place()).or_insert(table);
        Ok(Value::List(rows))
    }

    pub fn check_column(&self, used: &ColumnUse) -> Result<(), Diagnostic> {
        let sheets = self.by_call.borrow();
        let Some(sheet) = sheets.get(&used.table) else { return Ok(()) };
        if sheet.fields.position(&used.name.text).is_none() && (used.is_certain || sheet.rows.is_empty()) {
            return Err(sheet.fields.lacks(&used.name.text).at(&used.name.span));
        }
        Ok(())
    }
}
