//! The cursor that the shell lexer's parts share, and its record of the placeholders.

use std::ops::Range;

use super::super::{Language, PLACEHOLDER};
use super::here_document::HereDocument;
use super::{Hazard, Quoting, Spot};

const MAX_NESTING: usize = 64;

pub(super) struct Lexer<'a> {
    /// The script, cut off at the end of the here-document or backticks being read.
    pub source: &'a [u8],
    pub at: usize,
    pub language: Language,
    /// How many `$( )` enclose the cursor.
    pub level: usize,
    pub here_documents: Vec<HereDocument>,
    /// The here-documents whose bodies start after the next newline.
    pub pending: Vec<usize>,
    /// Part of the script was nested too deeply to be read.
    pub has_given_up: bool,
    nesting: usize,
    placeholders: Vec<Placeholder>,
}

struct Placeholder {
    position: usize,
    level: usize,
    spot: Spot,
}

pub(in super::super) fn spots(language: Language, source: &[u8]) -> Vec<Spot> {
    let mut lexer = Lexer::new(language, source);
    lexer.script();
    for document in std::mem::take(&mut lexer.here_documents) {
        if document.fed_to_shell {
            lexer.level = document.level;
            lexer.restrict(document.body, Hazard::FedToShell);
        }
    }
    lexer.placeholders.into_iter().map(|placeholder| placeholder.spot).collect()
}

impl<'a> Lexer<'a> {
    pub fn new(language: Language, source: &'a [u8]) -> Self {
        // The lexer passes over a placeholder only when it gives up.
        let unseen = Spot { hazard: Some(Hazard::TooDeep), ..Spot::new(Quoting::Bare) };
        let placeholders = (0..source.len())
            .filter(|&position| source[position] == PLACEHOLDER)
            .map(|position| Placeholder { position, level: 0, spot: unseen.clone() })
            .collect();
        Lexer {
            source,
            at: 0,
            language,
            level: 0,
            here_documents: vec![],
            pending: vec![],
            has_given_up: false,
            nesting: 0,
            placeholders,
        }
    }

    pub fn rest(&self) -> &'a [u8] {
        self.source.get(self.at..).unwrap_or_default()
    }

    pub fn peek(&self) -> Option<u8> {
        self.rest().first().copied()
    }

    pub fn advance(&mut self, count: usize) {
        self.at = (self.at + count).min(self.source.len());
    }

    pub fn sees(&self, text: &str) -> bool {
        self.rest().starts_with(text.as_bytes())
    }

    pub fn eat(&mut self, text: &str) -> bool {
        let found = self.sees(text);
        if found {
            self.advance(text.len());
        }
        found
    }

    pub fn eat_any(&mut self, texts: &[&str]) -> bool {
        texts.iter().any(|text| self.eat(text))
    }

    pub fn eat_while(&mut self, wanted: impl Fn(u8) -> bool) -> usize {
        let count = self.rest().iter().take_while(|&&byte| wanted(byte)).count();
        self.advance(count);
        count
    }

    pub fn skip_blanks(&mut self) {
        while self.eat_any(&[" ", "\t", "\\\n"]) {}
    }

    /// Every recursion of the lexer goes through here.
    pub fn nested(&mut self, read: impl FnOnce(&mut Self)) {
        if self.nesting == MAX_NESTING {
            (self.at, self.has_given_up) = (self.source.len(), true);
            return;
        }
        self.nesting += 1;
        read(self);
        self.nesting -= 1;
    }

    /// Reads the text up to `end` as if the script stopped there.
    pub fn up_to(&mut self, end: usize, read: impl FnOnce(&mut Self)) {
        let whole = self.source;
        self.source = &whole[..end];
        self.nested(read);
        self.source = whole;
        self.at = end;
    }

    /// Records the placeholder under the cursor and steps over it.
    pub fn placeholder(&mut self, quoting: Quoting, needs_break: bool) {
        let (position, level) = (self.at, self.level);
        for placeholder in self.placeholders_in(position..position + 1) {
            *placeholder = Placeholder { position, level, spot: Spot { needs_break, ..Spot::new(quoting.clone()) } };
        }
        self.advance(1);
    }

    /// Refuses the placeholder under the cursor, if there is one.
    pub fn forbid_placeholder(&mut self, hazard: Hazard) -> bool {
        let found = self.peek() == Some(PLACEHOLDER);
        if found {
            self.placeholder(Quoting::Bare, false);
            self.restrict_all(self.at - 1..self.at, hazard);
        }
        found
    }

    pub fn spots_in(&mut self, span: Range<usize>) -> impl Iterator<Item = &mut Spot> {
        self.placeholders_in(span).iter_mut().map(|placeholder| &mut placeholder.spot)
    }

    pub fn restrict_all(&mut self, span: Range<usize>, hazard: Hazard) {
        self.spots_in(span).for_each(|spot| spot.restrict(hazard));
    }

    /// Like `restrict_all`, but a placeholder in an inner `$( )` is only the argument of a command whose output lands here.
    pub fn restrict(&mut self, span: Range<usize>, hazard: Hazard) {
        let level = self.level;
        for placeholder in self.placeholders_in(span) {
            if placeholder.level == level {
                placeholder.spot.restrict(hazard);
            } else if hazard != Hazard::Arithmetic {
                placeholder.spot.restrict(Hazard::Reparsed);
            }
        }
    }

    fn placeholders_in(&mut self, span: Range<usize>) -> &mut [Placeholder] {
        let [first, end] =
            [span.start, span.end].map(|at| self.placeholders.partition_point(|placeholder| placeholder.position < at));
        &mut self.placeholders[first..end]
    }
}
