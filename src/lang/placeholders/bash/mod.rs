//! Placeholders in bash, and in the shells that quote like it.
//!
//! `lexer` reads the script once and gives each placeholder a [`ShellContext`]. `write` uses that to quote a value or
//! refuse it.

mod commands;
mod cursor;
mod hazard;
mod here_document;
mod lexer;
mod table;
mod unclosed;
mod word;
mod write;

pub(super) use hazard::Hazard;
use here_document::HereDocumentLine;
pub(super) use lexer::contexts;
pub use unclosed::Unclosed;
pub(super) use unclosed::unclosed;

/// All that decides how a value is written at one placeholder.
#[derive(Clone, Debug, Default)]
pub struct ShellContext {
    quoting: Quoting,
    role: WordRole,
    unquoted: Unquoted,
    hazard: Option<Hazard>,
    /// Other text touches the placeholder.
    glued: bool,
    starts_word: bool,
    /// The text before it would swallow the value's first characters, as `$name` and `\x4` do.
    needs_break: bool,
    /// The here-documents in whose `$( )` or `${ }` the placeholder stands.
    enclosing: Vec<HereDocumentLine>,
}

#[derive(Clone, Debug, Default)]
enum Quoting {
    #[default]
    Bare,
    Single,
    Double,
    /// `$'...'`
    AnsiC,
    /// The operand of `"${name:-...}"`, inside quotes of its own or not.
    QuotedOperand {
        in_quotes: bool,
    },
    HereDocument(HereDocumentLine),
    Arithmetic,
    Comment,
}

/// What the placeholder's word is to the command.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum WordRole {
    /// Any number of words can stand here.
    Argument,
    /// Exactly one word: an assignment's value, a pattern, an operand of a test.
    #[default]
    Value,
    /// The file of a redirection.
    Target,
}

/// Which simple words keep their meaning without quotes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Unquoted {
    #[default]
    Nothing,
    Integers,
    /// Those that can't be part of a keyword or an assignment.
    Paths,
    /// Those that aren't a keyword or an assignment.
    Commands,
    Words,
}

impl ShellContext {
    /// Keeps the strictest of the hazards that apply.
    fn restrict(&mut self, hazard: Hazard) {
        if self.hazard.is_none_or(|known| hazard.allows() < known.allows()) {
            self.hazard = Some(hazard);
        }
    }
}
