//! Hands a value to a script's interpreter as data.
//!
//! [`places`] reads a script once and tells where each placeholder stands. A [`PlaceholderContext`] then writes each
//! task's value so that it arrives exactly, or refuses it.

mod bash;
mod datum;
mod language;
mod native;
#[cfg(test)]
mod tests;

pub use bash::{NearMiss, Unclosed};
pub use datum::Datum;
pub use language::Language;

/// Stands for a placeholder in the text that the lexers read.
const PLACEHOLDER: u8 = 0;

/// A placeholder's static type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PlaceholderType {
    /// An int, float, bool, size or duration.
    Number,
    Text,
    List,
    Record,
    Unknown,
}

/// Why a value can't stand in a placeholder, and what to write instead.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{problem}")]
pub struct Unsafe {
    pub problem: String,
    pub help: String,
}

impl Unsafe {
    fn new(problem: impl Into<String>, help: impl Into<String>) -> Self {
        Unsafe { problem: problem.into(), help: help.into() }
    }
}

/// Where a placeholder stands in its script.
#[derive(Clone, Debug)]
pub struct PlaceholderContext(LanguageContext);

#[derive(Clone, Debug)]
enum LanguageContext {
    Shell(bash::ShellContext),
    Native(native::NativeContext),
    UnknownLanguage,
}

/// Finds the context of each placeholder. `code` is the script's text around them: n+1 pieces for n placeholders.
pub fn places(language: Language, code: &[&str]) -> Vec<PlaceholderContext> {
    let source = joined(code);
    let native = |syntax| {
        native::contexts(syntax, &source)
            .into_iter()
            .map(|context| PlaceholderContext(LanguageContext::Native(context)))
            .collect()
    };
    match language {
        Language::Bash | Language::Shell => bash::contexts(language, &source)
            .into_iter()
            .map(|context| PlaceholderContext(LanguageContext::Shell(context)))
            .collect(),
        Language::Python => native(&native::PYTHON),
        Language::R => native(&native::R),
        Language::Julia => native(&native::JULIA),
        Language::Perl => native(&native::PERL),
        Language::Ruby => native(&native::RUBY),
        Language::JavaScript => native(&native::JAVASCRIPT),
        Language::Other => vec![PlaceholderContext(LanguageContext::UnknownLanguage); code.len().saturating_sub(1)],
    }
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
    /// Refuses, before the run, a type that can't stand here. `PlaceholderType::Unknown` passes unless nothing at all
    /// can stand here.
    pub fn check(&self, value_type: PlaceholderType) -> Result<(), Unsafe> {
        match &self.0 {
            LanguageContext::Shell(context) => context.check(value_type),
            LanguageContext::Native(context) => context.check(value_type),
            LanguageContext::UnknownLanguage
                if matches!(value_type, PlaceholderType::List | PlaceholderType::Record) =>
            {
                Err(unknown_language())
            }
            LanguageContext::UnknownLanguage => Ok(()),
        }
    }

    /// Appends `value` to `script`, or refuses it and leaves `script` as it was.
    ///
    /// `script` must hold the task's script up to this placeholder: in a here-document, the start of the line matters.
    pub fn write(&self, value: &Datum, script: &mut Vec<u8>) -> Result<(), Unsafe> {
        value.check_depth()?;
        let start = script.len();
        let written = match &self.0 {
            LanguageContext::Shell(context) => context.write(value, script),
            LanguageContext::Native(context) => context.write(value, script),
            LanguageContext::UnknownLanguage => {
                value.harmless_text().map(|text| script.extend_from_slice(&text)).ok_or_else(unknown_language)
            }
        };
        written.inspect_err(|_| script.truncate(start))
    }
}

fn unknown_language() -> Unsafe {
    Unsafe::new(
        "flow doesn't know how this interpreter quotes, so a placeholder can hold only a number, or text of letters, digits \
         and `_ . / + -`",
        "pass the value in a file, as with {{listfile(xs)}}, or run the interpreter from `bash:` with the value as an \
         argument",
    )
}

fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_'
}
