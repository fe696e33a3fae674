//! Splits a script into commands, and their words by what each is for.

use std::ops::Range;

use super::super::PLACEHOLDER;
use super::commands::{self, DECLARATIONS};
use super::lexer::Lexer;
use super::words::{Position, Word, ends_word};
use super::{Hazard, Quoting};

/// Keywords that another command follows.
const PREFIXES: &[&str] = &["!", "{", "coproc", "do", "elif", "else", "if", "then", "time", "until", "while"];
const COMPARISONS: &[&str] = &["-eq", "-ne", "-lt", "-le", "-gt", "-ge"];

/// The command being read, and what has been fed into its pipeline so far.
#[derive(Default)]
struct Pipeline {
    words: Vec<Word>,
    /// Here-strings, and the arguments of `echo` and `printf`.
    fed_text: Vec<Range<usize>>,
    fed_documents: Vec<usize>,
}

impl Lexer<'_> {
    pub fn script(&mut self) {
        while self.peek().is_some() {
            self.commands();
        }
    }

    /// Reads up to and including an unmatched `)`.
    pub fn commands(&mut self) {
        let mut pipeline = Pipeline::default();
        loop {
            self.skip_blanks();
            if self.peek().is_none() || self.eat(")") {
                return self.end_pipeline(&mut pipeline);
            } else if self.sees("#") {
                self.comment();
            } else if self.sees("\n") {
                self.end_pipeline(&mut pipeline);
                self.newline();
            } else if self.eat_any(&[";;&", ";;", ";&"]) {
                self.end_pipeline(&mut pipeline);
                self.case_patterns();
            } else if self.redirection(&mut pipeline) {
            } else if self.eat_any(&["&&", "||", ";", "&"]) {
                self.end_pipeline(&mut pipeline);
            } else if self.eat_any(&["|&", "|"]) {
                self.end_command(&mut pipeline);
                self.skip_lines();
            } else if self.eat("((") {
                self.end_pipeline(&mut pipeline);
                self.double_parentheses();
            } else if self.eat("(") {
                self.end_command(&mut pipeline);
                self.nested(Self::commands);
            } else {
                self.command_word(&mut pipeline.words);
            }
        }
    }

    fn command_word(&mut self, words: &mut Vec<Word>) {
        let position = match commands::effective(words).first().map(|word| word.text.as_str()) {
            None => Position::Command,
            Some("[" | "test") => Position::Operand,
            Some(name) if name == "export" || DECLARATIONS.contains(&name) => Position::Declaration,
            Some(_) if words.iter().all(Word::is_one_placeholder) => Position::AfterPlaceholders,
            Some(_) => Position::Argument,
        };
        let word = self.word(position);
        let is_descriptor = word.is_literal
            && matches!(self.peek(), Some(b'<' | b'>'))
            && word.text.bytes().all(|byte| byte.is_ascii_digit());
        if is_descriptor || (position == Position::Command && word.is_assignment) {
            return;
        }
        if position != Position::Command || !word.is_literal {
            return words.push(word);
        }
        match word.text.as_str() {
            "[[" => self.condition(),
            "case" => {
                self.word(Position::Operand);
                self.skip_lines();
                self.eat("in");
                self.case_patterns();
            }
            "for" | "select" | "function" => {
                let name = self.word(Position::Argument);
                self.restrict(name.span, Hazard::VariableName);
            }
            keyword if PREFIXES.contains(&keyword) => {}
            // An option of `time` or `command`.
            "-p" => {}
            _ => words.push(word),
        }
    }

    fn end_command(&mut self, pipeline: &mut Pipeline) {
        let words = std::mem::take(&mut pipeline.words);
        let words = commands::effective(&words);
        let reading = commands::reading(words);
        for (word, hazard) in reading.hazards {
            self.restrict(word, hazard);
        }
        if reading.runs_input {
            for span in pipeline.fed_text.drain(..) {
                self.restrict(span, Hazard::FedToShell);
            }
            for document in pipeline.fed_documents.drain(..) {
                self.here_documents[document].fed_to_shell = true;
            }
        }
        if words.first().is_some_and(|name| matches!(name.program(), "echo" | "printf")) {
            pipeline.fed_text.extend(words.iter().map(|word| word.span.clone()));
        }
    }

    fn end_pipeline(&mut self, pipeline: &mut Pipeline) {
        self.end_command(pipeline);
        *pipeline = Pipeline::default();
    }

    fn redirection(&mut self, pipeline: &mut Pipeline) -> bool {
        if self.sees_process_substitution() {
            return false;
        } else if self.eat("<<<") {
            pipeline.fed_text.push(self.word(Position::Input).span);
        } else if self.eat("<<") {
            pipeline.fed_documents.push(self.announce_here_document());
        } else if self.eat_any(&[">&", "<&"]) {
            // Bash expands this word twice when it isn't a number.
            let target = self.word(Position::Target);
            self.restrict(target.span, Hazard::Descriptor);
        } else if self.eat_any(&["&>>", "&>", ">>", ">|", "<>", ">", "<"]) {
            self.word(Position::Target);
        } else {
            return false;
        }
        true
    }

    fn comment(&mut self) {
        loop {
            self.eat_while(|byte| byte != b'\n' && byte != PLACEHOLDER);
            if self.peek() != Some(PLACEHOLDER) {
                return;
            }
            self.placeholder(Quoting::Comment, false);
        }
    }

    /// Skips blanks, comments and line ends.
    pub fn skip_lines(&mut self) {
        loop {
            self.skip_blanks();
            match self.peek() {
                Some(b'#') => self.comment(),
                Some(b'\n') => self.newline(),
                _ => return,
            }
        }
    }

    fn eat_keyword(&mut self, keyword: &str) -> bool {
        self.rest().get(keyword.len()).is_none_or(|&next| ends_word(next)) && self.eat(keyword)
    }

    /// Reads `a | b)`, or the `esac` that stands in its place.
    fn case_patterns(&mut self) {
        self.skip_lines();
        if self.eat_keyword("esac") {
            return;
        }
        self.eat("(");
        loop {
            self.word(Position::Operand);
            self.skip_blanks();
            if !self.eat("|") {
                self.eat(")");
                return;
            }
        }
    }

    /// Reads the rest of `[[ ... ]]`.
    fn condition(&mut self) {
        let mut previous = Word::default();
        loop {
            self.skip_lines();
            if self.peek().is_none() || self.eat_keyword("]]") {
                return;
            }
            let word = self.word(if previous.text == "=~" { Position::Regex } else { Position::Operand });
            if word.span.is_empty() {
                // An operator such as `&&` or `(`.
                self.advance(1);
            } else if COMPARISONS.contains(&word.text.as_str()) {
                self.restrict(previous.span, Hazard::Arithmetic);
            } else if COMPARISONS.contains(&previous.text.as_str()) {
                self.restrict(word.span.clone(), Hazard::Arithmetic);
            } else if previous.text == "-v" {
                self.restrict(word.span.clone(), Hazard::VariableName);
            }
            previous = word;
        }
    }
}
