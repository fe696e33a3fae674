//! A position in a script's text, and the ways to move it on.

pub(super) struct Cursor<'a> {
    /// The script, cut off at the end of the here-document or backticks being read.
    pub source: &'a [u8],
    pub at: usize,
}

impl<'a> Cursor<'a> {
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

    pub fn eat_keyword(&mut self, keyword: &str) -> bool {
        self.rest().get(keyword.len()).is_none_or(|&next| ends_word(next)) && self.eat(keyword)
    }

    pub fn sees_process_substitution(&self) -> bool {
        self.sees("<(") || self.sees(">(")
    }
}

pub(super) fn ends_word(byte: u8) -> bool {
    b" \t\n;&|()<>".contains(&byte)
}
