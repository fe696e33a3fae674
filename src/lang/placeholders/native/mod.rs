//! Placeholders in languages that have literals of their own.

mod dialects;
mod literal;
mod quotes;
mod scan;

use dialects::Dialect;
pub(super) use dialects::{JAVASCRIPT, JULIA, PERL, PYTHON, R, RUBY};

use super::datum::write_in_comment;
use super::{Datum, Shape, Unsafe};

#[derive(Clone, Debug)]
pub(super) struct Spot {
    dialect: &'static Dialect,
    context: Context,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Context {
    Code,
    /// Next to a name, a quote or another placeholder, which would change how a literal is read: `f"..."`, `"""`.
    Glued,
    String,
    AfterBackslash,
    Comment,
}

pub(super) fn spots(dialect: &'static Dialect, source: &[u8]) -> Vec<Spot> {
    scan::contexts(dialect, source).into_iter().map(|context| Spot { dialect, context }).collect()
}

impl Spot {
    pub fn check(&self, shape: Shape) -> Result<(), Unsafe> {
        match self.context {
            Context::Code | Context::Comment => Ok(()),
            Context::Glued | Context::String if matches!(shape, Shape::Number | Shape::Unknown) => Ok(()),
            _ => Err(self.refusal()),
        }
    }

    pub fn write(&self, value: &Datum, script: &mut Vec<u8>) -> Result<(), Unsafe> {
        let text = match self.context {
            Context::Code => return self.dialect.write(value, script),
            Context::Comment => {
                write_in_comment(value, script);
                return Ok(());
            }
            Context::String => value.number_text(),
            Context::Glued => value.number_text().filter(|_| matches!(value, Datum::Int(_) | Datum::Float(_))),
            Context::AfterBackslash => None,
        };
        text.map(|text| script.extend_from_slice(&text)).ok_or_else(|| self.refusal())
    }

    fn refusal(&self) -> Unsafe {
        let Dialect { name, joining, .. } = self.dialect;
        match self.context {
            Context::AfterBackslash => Unsafe::new(
                "the backslash before this placeholder would escape the start of its value",
                r"remove the backslash, or write \\ for a literal one",
            ),
            Context::Glued => Unsafe::new(
                format!("only a number can touch a name, a quote or another placeholder in {name}"),
                format!("a placeholder is a whole {name} value: set it apart with a space, or write {joining}"),
            ),
            _ => Unsafe::new(
                format!("only a number can stand inside a string in {name}"),
                format!("a placeholder brings its own quotes, so move it out of the string: {joining}"),
            ),
        }
    }
}
