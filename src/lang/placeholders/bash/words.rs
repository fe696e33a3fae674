//! Reads one shell word, and works out what its placeholders have to guard against.

use std::ops::Range;

use bstr::ByteSlice;

use super::super::language::program_name;
use super::super::{PLACEHOLDER, is_name_byte};
use super::lexer::Lexer;
use super::{Hazard, Quoting, Role, Unquoted};

/// Where a word stands in its command.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Position {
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

impl Position {
    pub fn role(self) -> Role {
        match self {
            Position::Command
            | Position::AfterPlaceholders
            | Position::Argument
            | Position::Declaration
            | Position::Element => Role::Argument,
            Position::Operand | Position::Regex | Position::Input => Role::Value,
            Position::Target => Role::Target,
        }
    }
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
    bare: Vec<u8>,
}

impl Word {
    pub fn is_one_placeholder(&self) -> bool {
        self.text.as_bytes() == [PLACEHOLDER]
    }

    pub fn program(&self) -> &str {
        program_name(&self.text)
    }
}

pub(super) fn ends_word(byte: u8) -> bool {
    b" \t\n;&|()<>".contains(&byte)
}

impl Lexer<'_> {
    /// Reads the next word, which is empty if an operator comes first.
    pub fn word(&mut self, position: Position) -> Word {
        self.skip_blanks();
        let start = self.at;
        let mut word = Word::default();
        if matches!(position, Position::Command | Position::Declaration | Position::Element) {
            self.assignment(position, &mut word);
        }
        let value_start = if word.is_assignment { self.at } else { start };
        self.word_parts(position, &mut word);
        word.span = start..self.at;
        word.is_literal = word.placeholders.is_empty() && word.bare.len() == word.text.len() && !self.has_quotes(&word);
        self.settle_placeholders(position, value_start, &word);
        word
    }

    fn has_quotes(&self, word: &Word) -> bool {
        self.source[word.span.clone()].find_byteset(b"'\"").is_some()
    }

    pub fn sees_process_substitution(&self) -> bool {
        self.sees("<(") || self.sees(">(")
    }

    /// Reads `name=`, `name[index]+=` or `name=( ... )`, if the word starts so.
    fn assignment(&mut self, position: Position, word: &mut Word) {
        let rest = self.rest();
        let (name, after) = rest.split_at(rest.iter().take_while(|&&byte| is_name_byte(byte)).count());
        if name.is_empty() != (position == Position::Element) || name.first().is_some_and(u8::is_ascii_digit) {
            return;
        }
        let assigns = |text: &[u8]| text.starts_with(b"=") || text.starts_with(b"+=");
        let line = after.iter().take_while(|&&byte| byte != b'\n');
        let has_subscript =
            after.starts_with(b"[") && line.enumerate().any(|(at, &byte)| byte == b']' && assigns(&after[at + 1..]));
        if !has_subscript && (name.is_empty() || !assigns(after)) {
            return;
        }
        self.advance(name.len());
        if self.eat("[") {
            self.arithmetic(b'[', b']');
        }
        word.is_assignment = self.eat_any(&["=", "+="]);
        word.text = format!("{}=", name.as_bstr());
        word.is_array = self.eat("(");
        if word.is_array {
            self.nested(Self::array_elements);
        }
    }

    fn array_elements(&mut self) {
        loop {
            self.skip_lines();
            if self.eat(")") || self.word(Position::Element).span.is_empty() {
                return;
            }
        }
    }

    fn word_parts(&mut self, position: Position, word: &mut Word) {
        // Parentheses of a pattern, within which blanks and operators are part of the word.
        let mut groups = 0usize;
        while let Some(byte) = self.peek() {
            if self.sees_process_substitution() {
                self.advance(2);
                self.substitution();
                word.text.push('$');
                continue;
            }
            if self.quoted_part(word) {
                continue;
            }
            let in_regex = position == Position::Regex;
            let after_glob = word.bare.last().is_some_and(|last| b"?*+@!".contains(last));
            let negates_subshell = word.text == "!" && position != Position::Argument;
            match byte {
                b'(' if in_regex || groups > 0 || (after_glob && !negates_subshell) => groups += 1,
                b')' if groups > 0 => groups -= 1,
                b'|' if in_regex => {}
                _ if groups == 0 && ends_word(byte) => return,
                _ => {}
            }
            word.bare.push(byte);
            word.text.push(char::from(byte));
            self.advance(1);
        }
    }

    fn settle_placeholders(&mut self, position: Position, value_start: usize, word: &Word) {
        let source = self.source;
        let unquoted = self.unquoted(position, word);
        for &at in &word.placeholders {
            let (before, after) = (&source[value_start..at], &source[at + 1..word.span.end]);
            for spot in self.spots_in(at..at + 1) {
                spot.role = if word.is_assignment { Role::Value } else { position.role() };
                spot.unquoted = unquoted;
                spot.starts_word =
                    !word.is_assignment && position != Position::Input && before.iter().all(|&byte| is_quote(byte));
                spot.glued = match spot.quoting {
                    Quoting::Bare => !before.is_empty() || !after.is_empty(),
                    _ => touches_text(before, after),
                };
            }
        }
        if position == Position::Command && !word.is_assignment {
            let text = &source[word.span.clone()];
            let name = text.iter().take_while(|&&byte| is_name_byte(byte) || byte == PLACEHOLDER).count();
            if text.get(name) == Some(&b'=') {
                self.restrict_all(word.span.start..word.span.start + name, Hazard::AssignedName);
            }
        }
    }

    fn unquoted(&self, position: Position, word: &Word) -> Unquoted {
        let outside_home = word.bare.strip_prefix(b"~/").filter(|_| word.text.starts_with("~/")).unwrap_or(&word.bare);
        let could_be_descriptor = matches!(self.peek(), Some(b'<' | b'>' | b'('));
        let by_neighbours = if could_be_descriptor || outside_home.find_byteset(b"~[(").is_some() {
            Unquoted::Nothing
        } else if word.bare.contains(&b'{') {
            // `{1..{{n}}}` counts only if its ends are unquoted.
            Unquoted::Integers
        } else {
            Unquoted::Words
        };
        by_neighbours.min(match position {
            Position::Command if word.is_assignment => Unquoted::Words,
            Position::Command | Position::AfterPlaceholders if word.span.len() == 1 => Unquoted::Commands,
            Position::AfterPlaceholders if word.text.starts_with('-') => Unquoted::Words,
            Position::Command | Position::AfterPlaceholders => Unquoted::Paths,
            Position::Operand => Unquoted::Integers,
            Position::Regex => Unquoted::Nothing,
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
