//! From text to a checked workflow, and the evaluation of its expressions.

mod check;
mod diagnostic;
pub mod eval;
mod expr;
mod function;
mod limits;
mod parse;
pub mod placeholders;
mod quantity;
mod setting;
pub mod sheet;
mod types;
mod value;
mod workflow;

use std::io::Read;
use std::path::Path;
use std::rc::Rc;

pub use check::MOST_MISTAKES;
pub use diagnostic::{Diagnostic, Place, Source, Span, nearest, tidy_errors};
pub use expr::{Binary, Expr, Op, RuntimeVariable};
pub use function::Function;
pub use quantity::{parse_duration, parse_seconds, parse_size};
pub use setting::Setting;
pub use types::Type;
pub use value::{Bytes, Fields, Id, List, Listfile, Rows, Slot, Value};
pub use workflow::{Assert, Clause, Column, ColumnUse, Param, Placeholder, Role, Script, Step, Workflow};

pub const LARGEST_SOURCE: u64 = 16 << 20;

/// Reads a file that a person wrote: a workflow, a config or params.
pub fn read_source(path: &Path) -> Result<Rc<Source>, Diagnostic> {
    let shown = path.display().to_string();
    let mut bytes = Vec::new();
    let read = std::fs::File::open(path).and_then(|file| file.take(LARGEST_SOURCE + 1).read_to_end(&mut bytes));
    read.map_err(|error| Diagnostic::new(format!("can't read {shown}: {}", describe(&error))))?;
    if bytes.len() as u64 > LARGEST_SOURCE {
        return Err(Diagnostic::new(format!("{shown} is larger than the limit of 16M"))
            .help("keep long lists in files of their own, and read them with table() or lines()"));
    }
    let text = sheet::decode(&bytes).map_err(|error| unreadable(&shown, error))?;
    let mut text = text.replace("\r\n", "\n").replace('\r', "\n");
    if !text.ends_with('\n') {
        text.push('\n');
    }
    Ok(Rc::new(Source { path: shown, text }))
}

/// An error of the system's, without its number.
pub fn describe(error: &std::io::Error) -> String {
    let text = error.to_string();
    text.split(" (os error").next().unwrap_or_default().to_lowercase()
}

fn unreadable(file: &str, error: sheet::SheetError) -> Diagnostic {
    let place = error.row.map_or(file.to_owned(), |row| format!("{file}, row {row}"));
    Diagnostic::new(format!("{place}: {}", error.cause)).help(error.help)
}
