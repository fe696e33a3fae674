//! Reads the quotes and expansions within a word.

use super::super::{PLACEHOLDER, is_name_byte};
use super::lexer::Lexer;
use super::words::Word;
use super::{Hazard, Quoting};

/// The length of `\U0010FFFF`.
const LONGEST_ESCAPE: usize = 10;

impl Lexer<'_> {
    /// Outside quotes, reads the placeholder, escape, quotes or expansion under the cursor, if there is one.
    pub fn quoted_part(&mut self, word: &mut Word) -> bool {
        if self.eat("'") {
            self.single_quotes(&Quoting::Single, word);
        } else if self.eat("$'") {
            self.single_quotes(&Quoting::AnsiC, word);
        } else if self.eat_any(&["\"", "$\""]) {
            self.double_quotes(&Quoting::Double, word);
        } else {
            return self.expanding_part(&Quoting::Bare, word);
        }
        true
    }

    /// Reads what is special both outside quotes and in double quotes, if it is under the cursor.
    pub fn expanding_part(&mut self, quoting: &Quoting, word: &mut Word) -> bool {
        if self.peek() == Some(PLACEHOLDER) {
            self.word_placeholder(quoting, false, word);
        } else if self.eat("\\\n") {
        } else if self.eat("\\") {
            if !self.forbid_placeholder(Hazard::AfterBackslash) {
                self.take_character(word);
            }
        } else if self.eat("`") {
            word.text.push('$');
            self.backticks();
        } else if self.eat("$") {
            word.text.push('$');
            self.expansion(quoting, word);
        } else {
            return false;
        }
        true
    }

    fn take_character(&mut self, word: &mut Word) {
        word.text.extend(self.peek().map(char::from));
        self.advance(1);
    }

    fn word_placeholder(&mut self, quoting: &Quoting, needs_break: bool, word: &mut Word) {
        word.placeholders.push(self.at);
        word.text.push(char::from(PLACEHOLDER));
        self.placeholder(quoting.clone(), needs_break);
    }

    fn single_quotes(&mut self, quoting: &Quoting, word: &mut Word) {
        let has_escapes = matches!(quoting, Quoting::AnsiC);
        // Where the latest escape that takes digits, such as `\x4`, could end.
        let mut escape_end = 0;
        while self.peek().is_some() && !self.eat("'") {
            if self.peek() == Some(PLACEHOLDER) {
                self.word_placeholder(quoting, self.at < escape_end, word);
            } else if has_escapes && self.eat("\\") {
                if self.peek().is_some_and(|kind| kind.is_ascii_digit() || b"xuU".contains(&kind)) {
                    escape_end = self.at + LONGEST_ESCAPE;
                }
                if self.sees("c\0") {
                    self.advance(1);
                }
                if !self.forbid_placeholder(Hazard::AfterBackslash) {
                    self.take_character(word);
                }
            } else {
                self.take_character(word);
            }
        }
    }

    fn double_quotes(&mut self, quoting: &Quoting, word: &mut Word) {
        while self.peek().is_some() && !self.eat("\"") {
            if !self.expanding_part(quoting, word) {
                self.take_character(word);
            }
        }
    }

    /// Reads what follows a `$`.
    fn expansion(&mut self, quoting: &Quoting, word: &mut Word) {
        while self.eat("\\\n") {}
        if self.eat("((") {
            self.double_parentheses();
        } else if self.eat("(") {
            self.substitution();
        } else if self.eat("[") {
            self.arithmetic(b'[', b']');
        } else if self.eat("{") {
            self.nested(|lexer| lexer.parameter(!matches!(quoting, Quoting::Bare)));
        } else if self.eat_while(is_name_byte) > 0 {
            while self.eat("\\\n") {
                self.eat_while(is_name_byte);
            }
            if self.peek() == Some(PLACEHOLDER) {
                self.word_placeholder(quoting, true, word);
            }
        } else if !self.eat("$") {
            self.forbid_placeholder(Hazard::AfterDollar);
        }
    }

    /// Reads the rest of `$( )`, `<( )` or `>( )`.
    pub fn substitution(&mut self) {
        let outer = std::mem::take(&mut self.pending);
        self.level += 1;
        self.nested(Self::commands);
        self.level -= 1;
        self.pending.extend(outer);
    }

    fn backticks(&mut self) {
        let start = self.at;
        let mut end = start;
        while self.source.get(end).is_some_and(|&byte| byte != b'`') {
            end += if self.source[end] == b'\\' { 2 } else { 1 };
        }
        let outer = std::mem::take(&mut self.pending);
        self.level += 1;
        self.up_to(end.min(self.source.len()), Self::script);
        self.level -= 1;
        self.pending = outer;
        self.restrict_all(start..self.at, Hazard::Backticks);
        self.advance(1);
    }

    /// Reads what follows `((`. If that turns out to be two subshells, the inner one has been judged too strictly.
    pub fn double_parentheses(&mut self) {
        self.arithmetic(b'(', b')');
        if !self.eat(")") {
            self.nested(Self::commands);
        }
    }

    /// Reads up to and including the unmatched `close`.
    pub fn arithmetic(&mut self, open: u8, close: u8) {
        let start = self.at;
        self.nested(|lexer| {
            let (mut depth, mut word) = (1usize, Word::default());
            while let Some(byte) = lexer.peek().filter(|_| depth > 0) {
                if byte == PLACEHOLDER {
                    lexer.placeholder(Quoting::Arithmetic, false);
                } else if !lexer.quoted_part(&mut word) {
                    depth = depth + usize::from(byte == open) - usize::from(byte == close);
                    lexer.advance(1);
                }
            }
        });
        self.restrict(start..self.at, Hazard::Arithmetic);
    }

    /// Reads the rest of `${...}`.
    fn parameter(&mut self, quoted: bool) {
        let start = self.at;
        self.eat_any(&["#", "!"]);
        while self.eat_while(is_name_byte) > 0 || self.peek() == Some(PLACEHOLDER) {
            if self.peek() == Some(PLACEHOLDER) {
                self.placeholder(Quoting::Arithmetic, false);
            }
        }
        if self.at == start {
            self.eat_any(&["@", "*", "?", "-", "$"]);
        }
        self.restrict(start..self.at, Hazard::ParameterName);
        if self.eat("[") {
            self.arithmetic(b'[', b']');
        }
        if !self.eat_any(&[":-", ":=", ":?", ":+"]) && self.eat(":") {
            return self.arithmetic(b'{', b'}');
        }
        let mut word = Word::default();
        while self.peek().is_some() && !self.eat("}") {
            let found = if quoted { self.quoted_operand_part(&mut word) } else { self.quoted_part(&mut word) };
            if !found {
                self.advance(1);
            }
        }
    }

    fn quoted_operand_part(&mut self, word: &mut Word) -> bool {
        let start = self.at;
        if self.eat("\"") {
            self.double_quotes(&Quoting::QuotedOperand { in_quotes: true }, word);
        } else if self.eat("'") {
            // Whether these marks quote depends on the operator, so the value must be safe either way.
            self.single_quotes(&Quoting::Single, word);
            self.restrict_all(start..self.at, Hazard::Reparsed);
        } else {
            return self.expanding_part(&Quoting::QuotedOperand { in_quotes: false }, word);
        }
        true
    }
}
