//! Walks a script's strings and comments to tell which placeholders stand in code.

use bstr::ByteSlice;

use super::super::{PLACEHOLDER, is_name_byte};
use super::LexicalState;
use super::languages::LiteralSyntax;
use super::quotes::{Quote, closing};

enum OpenToken {
    Quote(Quote),
    /// A bracket of the code inside a string.
    Bracket(u8),
}

struct Scanner<'a> {
    syntax: &'a LiteralSyntax,
    source: &'a [u8],
    open: Vec<OpenToken>,
}

pub(super) fn states(syntax: &LiteralSyntax, source: &[u8]) -> Vec<LexicalState> {
    let mut scanner = Scanner { syntax, source, open: Vec::new() };
    let mut states = Vec::new();
    let mut at = 0;
    while at < source.len() {
        let length = if source[at] == PLACEHOLDER { 1 } else { scanner.step(at) };
        if source[at] == PLACEHOLDER {
            states.push(scanner.state(at));
        } else if source[at] == b'\\' && length == 2 && source.get(at + 1) == Some(&PLACEHOLDER) {
            states.push(LexicalState::AfterBackslash);
        } else {
            let skipped = source[at..].iter().take(length).filter(|&&byte| byte == PLACEHOLDER);
            states.extend(skipped.map(|_| LexicalState::String));
        }
        at += length;
    }
    states
}

impl Scanner<'_> {
    fn state(&self, at: usize) -> LexicalState {
        let glues = |byte: &u8| is_name_byte(*byte) || !byte.is_ascii() || b"\"'`\0".contains(byte);
        match self.open.first() {
            Some(OpenToken::Quote(quote)) if quote.is_comment => LexicalState::Comment,
            Some(_) => LexicalState::String,
            None if self.source[..at].last().is_some_and(glues) || self.source.get(at + 1).is_some_and(glues) => {
                LexicalState::Glued
            }
            None => LexicalState::Code,
        }
    }

    /// Reads the token at `at` and returns its length.
    fn step(&mut self, at: usize) -> usize {
        let (before, rest) = self.source.split_at(at);
        let bracket = match self.open.last() {
            Some(OpenToken::Quote(_)) => return self.step_in_quote(rest),
            Some(OpenToken::Bracket(bracket)) => Some(*bracket),
            None => None,
        };
        // Inside a string's code, a lone `'` or a `#` is part of a format, as in f"{n:#x}".
        let is_real = |quote: &Quote| {
            let line = || rest[quote.opening_length..].lines().next().unwrap_or_default();
            bracket.is_none() || (!quote.is_comment && line().contains_str(&quote.close))
        };
        if let Some(quote) = (self.syntax.quote_at)(before, rest).filter(is_real) {
            let length = quote.opening_length;
            self.open.push(OpenToken::Quote(quote));
            return length;
        }
        if bracket == Some(rest[0]) {
            self.open.push(OpenToken::Bracket(rest[0]));
        } else if bracket.map(closing) == Some(rest[0]) {
            self.open.pop();
        }
        1
    }

    fn step_in_quote(&mut self, rest: &[u8]) -> usize {
        let Some(OpenToken::Quote(quote)) = self.open.last() else { return 1 };
        // In an f-string, a brace is escaped by doubling it and not by a backslash.
        let doubles_braces = quote.interpolation == Some(b"{");
        if doubles_braces && rest.starts_with(b"\\{") {
            1
        } else if (quote.has_escapes && rest[0] == b'\\') || (doubles_braces && rest.starts_with(b"{{")) {
            2
        } else if rest.starts_with(&quote.close) {
            self.close_quote(rest)
        } else if let Some(opening) = quote.interpolation.filter(|opening| rest.starts_with(opening)) {
            self.open.push(OpenToken::Bracket(opening[opening.len() - 1]));
            opening.len()
        } else if let Some(opening) = quote.nests.as_ref().filter(|opening| rest.starts_with(opening)) {
            let length = opening.len();
            self.open.push(OpenToken::Quote(Quote { has_replacement: false, ..quote.clone() }));
            length
        } else {
            1
        }
    }

    fn close_quote(&mut self, rest: &[u8]) -> usize {
        let Some(OpenToken::Quote(quote)) = self.open.pop() else { return 1 };
        if !quote.has_replacement {
            return quote.close.len();
        }
        // The replacement of `s{a}{b}` has an opening of its own; that of `s/a/b/` doesn't.
        let opening = if quote.nests.is_some() { rest[1..].trim_ascii_start() } else { rest };
        self.open.extend(opening.first().map(|&mark| OpenToken::Quote(Quote::delimited(0, mark))));
        rest.len() - opening.len() + 1
    }
}
