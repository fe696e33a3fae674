//! One shell word, and what its text means for the placeholders in it.

use std::ops::Range;

use bstr::ByteSlice;

use super::super::language::program_name;
use super::super::{PLACEHOLDER, is_name_byte};
use super::table::PlaceholderTable;
use super::{Hazard, Quoting, Unquoted, WordRole};

/// Where a word stands in its command.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum WordPosition {
    Command,
    /// After nothing but placeholders, such as `{{mpirun}}`, which may give no word and leave this one as the command.
    AfterPlaceholders,
    Argument,
    /// An argument of `export`, `local` and the like, which may be an assignment.
    Declaration,
    /// Within `name=( ... )`.
    Element,
    /// In a test or a `case`.
    Operand,
    /// After `=~`.
    Regex,
    /// After `<<<`.
    Input,
    Target,
}

#[derive(Default)]
pub(super) struct Word {
    pub span: Range<usize>,
    /// Without its quotes, with a NUL for each placeholder and a `$` for each expansion. Exact only for ASCII.
    pub text: String,
    /// It has no quotes, expansions or placeholders, so it can be a keyword.
    pub is_literal: bool,
    pub is_assignment: bool,
    pub is_array: bool,
    /// Where its own placeholders are, leaving out those within expansions.
    pub placeholders: Vec<usize>,
    /// Its characters that stand outside quotes.
    pub bare: Vec<u8>,
}

impl Word {
    pub fn is_one_placeholder(&self) -> bool {
        self.text.as_bytes() == [PLACEHOLDER]
    }

    pub fn program(&self) -> &str {
        program_name(&self.text)
    }

    /// Records what the finished word means for its placeholders. In an assignment, `value_start` is after the `=`.
    pub fn describe_placeholders(
        &self,
        position: WordPosition,
        value_start: usize,
        source: &[u8],
        table: &mut PlaceholderTable,
    ) {
        let role = match position {
            _ if self.is_assignment => WordRole::Value,
            WordPosition::Operand | WordPosition::Regex | WordPosition::Input => WordRole::Value,
            WordPosition::Target => WordRole::Target,
            _ => WordRole::Argument,
        };
        let unquoted = self.unquoted(position, source.get(self.span.end));
        for &at in &self.placeholders {
            let (before, after) = (&source[value_start..at], &source[at + 1..self.span.end]);
            if let Some(context) = table.context_at(at) {
                (context.role, context.unquoted) = (role, unquoted);
                context.starts_word =
                    !self.is_assignment && position != WordPosition::Input && before.iter().all(|&byte| is_quote(byte));
                context.glued = match context.quoting {
                    Quoting::Bare => !before.is_empty() || !after.is_empty(),
                    _ => touches_text(before, after),
                };
            }
        }
        if position == WordPosition::Command && !self.is_assignment {
            let text = &source[self.span.clone()];
            let name = text.iter().take_while(|&&byte| is_name_byte(byte) || byte == PLACEHOLDER).count();
            if text.get(name) == Some(&b'=') {
                table.restrict_all(self.span.start..self.span.start + name, Hazard::AssignedName);
            }
        }
    }

    /// Which values can go without quotes in this word, given the byte after it.
    fn unquoted(&self, position: WordPosition, next: Option<&u8>) -> Unquoted {
        let outside_home = self.bare.strip_prefix(b"~/").filter(|_| self.text.starts_with("~/")).unwrap_or(&self.bare);
        let could_be_descriptor = matches!(next, Some(b'<' | b'>' | b'('));
        let by_neighbours = if could_be_descriptor || outside_home.find_byteset(b"~[(").is_some() {
            Unquoted::Nothing
        } else if self.bare.contains(&b'{') {
            // `{1..{{n}}}` counts only if its ends are unquoted.
            Unquoted::Integers
        } else {
            Unquoted::Words
        };
        by_neighbours.min(match position {
            WordPosition::Command if self.is_assignment => Unquoted::Words,
            WordPosition::Command | WordPosition::AfterPlaceholders if self.span.len() == 1 => Unquoted::Commands,
            WordPosition::AfterPlaceholders if self.text.starts_with('-') => Unquoted::Words,
            WordPosition::Command | WordPosition::AfterPlaceholders => Unquoted::Paths,
            WordPosition::Operand => Unquoted::Integers,
            WordPosition::Regex => Unquoted::Nothing,
            _ => Unquoted::Words,
        })
    }
}

fn is_quote(byte: u8) -> bool {
    matches!(byte, b'"' | b'\'')
}

/// Whether anything but quote marks and white space lies next to a placeholder.
pub(super) fn touches_text(before: &[u8], after: &[u8]) -> bool {
    let left = before.iter().rfind(|&&byte| !is_quote(byte));
    let right = after.iter().find(|&&byte| !is_quote(byte));
    [left, right].into_iter().flatten().any(|byte| !byte.is_ascii_whitespace())
}
