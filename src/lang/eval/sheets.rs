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

/// `call` is the place that asks for it.
pub fn table(evaluator: &Evaluator, file: &Value, call: &Span) -> Answer<Value> {
    let (Sheets { by_path, by_call }, path) = (&evaluator.values.sheets, bytes(file)?);
    if !by_path.borrow().contains_key(path) {
        let shown = path.to_str_lossy();
        let sheet = sheet::read(&evaluator.world.read(evaluator.asker, path)?).map_err(|it| unreadable(&shown, it))?;
        let fields = Fields::new(sheet.columns.clone(), Some(shown.into_owned()));
        let rows = List::new(sheet.rows().map(|cells| Value::record(fields.clone(), cells.map(data))).collect());
        digests::tell_apart(evaluator, &rows);
        by_path.borrow_mut().insert(path.clone(), SheetRecords { fields, rows });
    }
    let table = &by_path.borrow()[path];
    by_call.borrow_mut().entry(call.place()).or_insert_with(|| table.clone());
    Ok(Value::List(table.rows.clone()))
}

impl Sheets {
    pub fn check_column(&self, used: &ColumnUse) -> Result<(), Diagnostic> {
        let sheets = self.by_call.borrow();
        let Some(sheet) = sheets.get(&used.table) else { return Ok(()) };
        if sheet.fields.position(&used.name.text).is_none() && (used.is_certain || sheet.rows.is_empty()) {
            return Err(sheet.fields.lacks(&used.name.text).at(&used.name.span));
        }
        Ok(())
    }
}
