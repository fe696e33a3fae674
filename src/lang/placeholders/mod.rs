//! Hands a value to a script's interpreter as data.
//!
//! [`places`] reads a script once and tells where each placeholder stands. A [`PlaceholderContext`] then writes each
//! task's value so that it arrives exactly, or refuses it.

mod bash;
mod language;
mod native;
mod spelling;
#[cfg(test)]
mod tests;

use bash::ShellContext;
pub use bash::Unclosed;
pub use language::Language;
use native::NativeContext;
use spelling::{harmless_text, number_text};

use super::{Diagnostic, Type, Value};

/// Stands for a placeholder in the text that the lexers read.
const PLACEHOLDER: u8 = 0;
/// R's parser gives up at 50 open brackets, and the script needs some of its own. It also bounds the writers' recursion.
const MAX_DEPTH: usize = 32;

/// Where a placeholder stands in its script.
#[derive(Clone, Debug)]
pub enum PlaceholderContext {
    Shell(ShellContext),
    Native(NativeContext),
    Comment,
    UnknownLanguage,
}

/// Finds the context of each placeholder. `code` is the script's text around them: n+1 pieces for n placeholders.
pub fn places(language: Language, code: &[&str]) -> Vec<PlaceholderContext> {
    let syntax = match language {
        Language::Bash | Language::Shell => return bash::contexts(language, &joined(code)),
        Language::Other => return vec![PlaceholderContext::UnknownLanguage; code.len().saturating_sub(1)],
        Language::Python => &native::PYTHON,
        Language::R => &native::R,
        Language::Julia => &native::JULIA,
        Language::Perl => &native::PERL,
        Language::Ruby => &native::RUBY,
        Language::JavaScript => &native::JAVASCRIPT,
    };
    native::contexts(syntax, &joined(code))
}

/// The first here-document of a shell script that has no end. `code` is as for [`places`].
pub fn unclosed_here_document(language: Language, code: &[&str]) -> Option<Unclosed> {
    matches!(language, Language::Bash | Language::Shell).then(|| bash::unclosed(language, &joined(code))).flatten()
}

fn joined(code: &[&str]) -> Vec<u8> {
    // A NUL of the script's own must not be taken for a placeholder.
    let pieces: Vec<String> = code.iter().map(|piece| piece.replace('\0', "?")).collect();
    pieces.join("\0").into_bytes()
}

impl PlaceholderContext {
    /// Refuses, before the run, a type that can't stand here. `Type::Any` passes unless nothing at all can stand here.
    pub fn check(&self, given: &Type) -> Result<(), Diagnostic> {
        match self {
            Self::Shell(context) => context.check(given),
            Self::Native(context) => context.check(given),
            Self::UnknownLanguage if given.is_list() || given.has_fields() => Err(unknown_language()),
            Self::UnknownLanguage | Self::Comment => Ok(()),
        }
    }

    /// Appends `value` to `script`, or refuses it and leaves `script` as it was. A step's rows must have been turned
    /// into records.
    ///
    /// `script` must hold the task's script up to this placeholder: in a here-document, the start of the line matters.
    pub fn write(&self, value: &Value, script: &mut Vec<u8>) -> Result<(), Diagnostic> {
        if !nests_within(value, MAX_DEPTH) {
            let problem = format!("this value is nested more than {MAX_DEPTH} levels deep");
            return Err(refusal(problem, "pass the file that it came from, and read that in the script"));
        }
        let start = script.len();
        let text = match self {
            Self::Shell(context) => return context.write(value, script).inspect_err(|_| script.truncate(start)),
            Self::Native(context) => return context.write(value, script).inspect_err(|_| script.truncate(start)),
            // A value in a comment has no effect, so one that could end the comment is left out.
            Self::Comment => number_text(value).unwrap_or(b"...".into()),
            Self::UnknownLanguage => harmless_text(value).ok_or_else(unknown_language)?,
        };
        script.extend_from_slice(&text);
        Ok(())
    }
}

fn nests_within(value: &Value, levels: usize) -> bool {
    let parts: &[Value] = match value {
        Value::List(items) => items,
        Value::Record(record) => &record.values,
        _ => return true,
    };
    levels > 0 && parts.iter().all(|part| nests_within(part, levels - 1))
}

/// Why a value can't stand in a placeholder, and what to write instead.
fn refusal(problem: impl Into<String>, help: impl Into<String>) -> Diagnostic {
    Diagnostic::new(problem).help(help)
}

fn unknown_language() -> Diagnostic {
    refusal(
        "flow doesn't know how this interpreter quotes, so a placeholder can hold only a number, or text of letters, digits \
         and `_ . / + -`",
        "pass the value in a file, as with {{listfile(xs)}}, or run the interpreter from `bash:` with the value as an \
         argument",
    )
}

fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_'
}
