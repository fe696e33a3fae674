//! Placeholders in languages that have literals of their own.

mod languages;
mod literal;
mod quotes;
mod scan;

use languages::LiteralSyntax;
pub(super) use languages::{JAVASCRIPT, JULIA, PERL, PYTHON, R, RUBY};

use super::datum::write_in_comment;
use super::{Datum, PlaceholderType, Unsafe};

#[derive(Clone, Debug)]
pub(super) struct NativeContext {
    syntax: &'static LiteralSyntax,
    state: LexicalState,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum LexicalState {
    Code,
    /// Next to a name, a quote or another placeholder, which would change how a literal is read: `f"..."`, `"""`.
    Glued,
    String,
    AfterBackslash,
    Comment,
}

pub(super) fn contexts(syntax: &'static LiteralSyntax, source: &[u8]) -> Vec<NativeContext> {
    scan::states(syntax, source).into_iter().map(|state| NativeContext { syntax, state }).collect()
}

impl NativeContext {
    pub fn check(&self, value_type: PlaceholderType) -> Result<(), Unsafe> {
        match self.state {
            LexicalState::Code | LexicalState::Comment => Ok(()),
            LexicalState::Glued | LexicalState::String
                if matches!(value_type, PlaceholderType::Number | PlaceholderType::Unknown) =>
            {
                Ok(())
            }
            _ => Err(self.refusal()),
        }
    }

    pub fn write(&self, value: &Datum, script: &mut Vec<u8>) -> Result<(), Unsafe> {
        let text = match self.state {
            LexicalState::Code => return self.syntax.write(value, script),
            LexicalState::Comment => {
                write_in_comment(value, script);
                return Ok(());
            }
            LexicalState::String => value.number_text(),
            LexicalState::Glued => value.number_text().filter(|_| matches!(value, Datum::Int(_) | Datum::Float(_))),
            LexicalState::AfterBackslash => None,
        };
        text.map(|text| script.extend_from_slice(&text)).ok_or_else(|| self.refusal())
    }

    fn refusal(&self) -> Unsafe {
        let LiteralSyntax { name, joining, .. } = self.syntax;
        match self.state {
            LexicalState::AfterBackslash => Unsafe::new(
                "the backslash before this placeholder would escape the start of its value",
                r"remove the backslash, or write \\ for a literal one",
            ),
            LexicalState::Glued => Unsafe::new(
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
