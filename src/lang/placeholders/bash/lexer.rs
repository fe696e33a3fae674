//! Reads a shell script by recursive descent, to find how each placeholder is quoted and what it is used as.

use std::ops::Range;

use bstr::ByteSlice;

use super::super::{Language, PLACEHOLDER, PlaceholderContext, is_name_byte};
use super::commands::{self, DECLARATIONS};
use super::cursor::{Cursor, ends_word};
use super::here_document::{HereDocument, HereDocumentForm};
use super::table::PlaceholderTable;
use super::word::{Word, WordPosition};
use super::{Hazard, Quoting, ShellContext};

const MAX_NESTING: usize = 64;
/// The length of `\U0010FFFF`.
const LONGEST_ESCAPE: usize = 10;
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

struct Lexer<'a> {
    language: Language,
    cursor: Cursor<'a>,
    table: PlaceholderTable,
    here_documents: Vec<HereDocument>,
    /// The here-documents whose bodies start after the next newline.
    pending: Vec<usize>,
    nesting: usize,
    /// Part of the script was nested too deeply to be read.
    has_given_up: bool,
}

/// The context of each placeholder, in order.
pub(in super::super) fn contexts(language: Language, source: &[u8]) -> Vec<PlaceholderContext> {
    let Lexer { mut table, here_documents, .. } = Lexer::read(language, source);
    for document in here_documents.into_iter().filter(|document| document.fed_to_shell) {
        table.level = document.level;
        table.restrict(document.body, Hazard::FedToShell);
    }
    table.into_contexts()
}

/// `None` if the script is nested too deeply to tell.
pub(super) fn here_documents(language: Language, source: &[u8]) -> Option<Vec<HereDocument>> {
    let lexer = Lexer::read(language, source);
    (!lexer.has_given_up).then_some(lexer.here_documents)
}

impl<'a> Lexer<'a> {
    fn read(language: Language, source: &'a [u8]) -> Self {
        let (cursor, table) = (Cursor { source, at: 0 }, PlaceholderTable::new(source));
        let mut lexer =
            Lexer { language, cursor, table, here_documents: vec![], pending: vec![], nesting: 0, has_given_up: false };
        lexer.script();
        lexer
    }

    // Commands

    fn script(&mut self) {
        while self.cursor.peek().is_some() {
            self.commands();
        }
    }

    /// Reads up to and including an unmatched `)`.
    fn commands(&mut self) {
        let mut pipeline = Pipeline::default();
        loop {
            self.cursor.skip_blanks();
            if self.cursor.peek().is_none() || self.cursor.eat(")") {
                return self.end_pipeline(&mut pipeline);
            } else if self.cursor.sees("#") {
                self.comment();
            } else if self.cursor.sees("\n") {
                self.end_pipeline(&mut pipeline);
                self.newline();
            } else if self.cursor.eat_any(&[";;&", ";;", ";&"]) {
                self.end_pipeline(&mut pipeline);
                self.case_patterns();
            } else if self.redirection(&mut pipeline) {
            } else if self.cursor.eat_any(&["&&", "||", ";", "&"]) {
                self.end_pipeline(&mut pipeline);
            } else if self.cursor.eat_any(&["|&", "|"]) {
                self.end_command(&mut pipeline);
                self.skip_lines();
            } else if self.cursor.eat("((") {
                self.end_pipeline(&mut pipeline);
                self.double_parentheses();
            } else if self.cursor.eat("(") {
                self.end_command(&mut pipeline);
                self.nested(Self::commands);
            } else {
                self.command_word(&mut pipeline.words);
            }
        }
    }

    fn command_word(&mut self, words: &mut Vec<Word>) {
        let position = match commands::effective(words).first().map(|word| word.text.as_str()) {
            None => WordPosition::Command,
            Some("[" | "test") => WordPosition::Operand,
            Some(name) if name == "export" || DECLARATIONS.contains(&name) => WordPosition::Declaration,
            Some(_) if words.iter().all(Word::is_one_placeholder) => WordPosition::AfterPlaceholders,
            Some(_) => WordPosition::Argument,
        };
        let word = self.word(position);
        let is_descriptor = word.is_literal
            && matches!(self.cursor.peek(), Some(b'<' | b'>'))
            && word.text.bytes().all(|byte| byte.is_ascii_digit());
        if is_descriptor || (position == WordPosition::Command && word.is_assignment) {
            return;
        }
        if position != WordPosition::Command || !word.is_literal {
            return words.push(word);
        }
        match word.text.as_str() {
            "[[" => self.condition(),
            "case" => {
                self.word(WordPosition::Operand);
                self.skip_lines();
                self.cursor.eat("in");
                self.case_patterns();
            }
            "for" | "select" | "function" => {
                let name = self.word(WordPosition::Argument);
                self.table.restrict(name.span, Hazard::VariableName);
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
        let code = commands::code_arguments(words);
        for (word, hazard) in code.hazards {
            self.table.restrict(word, hazard);
        }
        if code.runs_input {
            for span in pipeline.fed_text.drain(..) {
                self.table.restrict(span, Hazard::FedToShell);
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
        if self.cursor.sees_process_substitution() {
            return false;
        } else if self.cursor.eat("<<<") {
            pipeline.fed_text.push(self.word(WordPosition::Input).span);
        } else if self.cursor.eat("<<") {
            pipeline.fed_documents.push(self.announce_here_document());
        } else if self.cursor.eat_any(&[">&", "<&"]) {
            // Bash expands this word twice when it isn't a number.
            let target = self.word(WordPosition::Target);
            self.table.restrict(target.span, Hazard::Descriptor);
        } else if self.cursor.eat_any(&["&>>", "&>", ">>", ">|", "<>", ">", "<"]) {
            self.word(WordPosition::Target);
        } else {
            return false;
        }
        true
    }

    fn comment(&mut self) {
        while let Some(byte) = self.cursor.peek().filter(|&byte| byte != b'\n') {
            if byte == PLACEHOLDER { self.placeholder(Quoting::Comment, false) } else { self.cursor.advance(1) }
        }
    }

    /// Skips blanks, comments and line ends.
    fn skip_lines(&mut self) {
        loop {
            self.cursor.skip_blanks();
            match self.cursor.peek() {
                Some(b'#') => self.comment(),
                Some(b'\n') => self.newline(),
                _ => return,
            }
        }
    }

    /// Reads `a | b)`, or the `esac` that stands in its place.
    fn case_patterns(&mut self) {
        self.skip_lines();
        if self.cursor.eat_keyword("esac") {
            return;
        }
        self.cursor.eat("(");
        loop {
            self.word(WordPosition::Operand);
            self.cursor.skip_blanks();
            if !self.cursor.eat("|") {
                self.cursor.eat(")");
                return;
            }
        }
    }

    /// Reads the rest of `[[ ... ]]`.
    fn condition(&mut self) {
        let mut previous = Word::default();
        loop {
            self.skip_lines();
            if self.cursor.peek().is_none() || self.cursor.eat_keyword("]]") {
                return;
            }
            let word = self.word(if previous.text == "=~" { WordPosition::Regex } else { WordPosition::Operand });
            if word.span.is_empty() {
                // An operator such as `&&` or `(`.
                self.cursor.advance(1);
            } else if COMPARISONS.contains(&word.text.as_str()) {
                self.table.restrict(previous.span, Hazard::Arithmetic);
            } else if COMPARISONS.contains(&previous.text.as_str()) {
                self.table.restrict(word.span.clone(), Hazard::Arithmetic);
            } else if previous.text == "-v" {
                self.table.restrict(word.span.clone(), Hazard::VariableName);
            }
            previous = word;
        }
    }

    // Words

    /// Reads the next word, which is empty if an operator comes first.
    fn word(&mut self, position: WordPosition) -> Word {
        self.cursor.skip_blanks();
        let start = self.cursor.at;
        let mut word = Word::default();
        if matches!(position, WordPosition::Command | WordPosition::Declaration | WordPosition::Element) {
            self.assignment(position, &mut word);
        }
        let value_start = if word.is_assignment { self.cursor.at } else { start };
        self.word_parts(position, &mut word);
        word.span = start..self.cursor.at;
        let has_quotes = self.cursor.source[word.span.clone()].find_byteset(b"'\"").is_some();
        word.is_literal = word.placeholders.is_empty() && word.bare.len() == word.text.len() && !has_quotes;
        word.describe_placeholders(position, value_start, self.cursor.source, &mut self.table);
        word
    }

    /// Reads `name=`, `name[index]+=` or `name=( ... )`, if the word starts so.
    fn assignment(&mut self, position: WordPosition, word: &mut Word) {
        let rest = self.cursor.rest();
        let (name, after) = rest.split_at(rest.iter().take_while(|&&byte| is_name_byte(byte)).count());
        if name.is_empty() != (position == WordPosition::Element) || name.first().is_some_and(u8::is_ascii_digit) {
            return;
        }
        let assigns = |text: &[u8]| text.starts_with(b"=") || text.starts_with(b"+=");
        let line = after.iter().take_while(|&&byte| byte != b'\n');
        let has_subscript =
            after.starts_with(b"[") && line.enumerate().any(|(at, &byte)| byte == b']' && assigns(&after[at + 1..]));
        if !has_subscript && (name.is_empty() || !assigns(after)) {
            return;
        }
        self.cursor.advance(name.len());
        if self.cursor.eat("[") {
            self.arithmetic(b'[', b']');
        }
        word.is_assignment = self.cursor.eat_any(&["=", "+="]);
        word.text = format!("{}=", name.as_bstr());
        word.is_array = self.cursor.eat("(");
        if word.is_array {
            self.nested(Self::array_elements);
        }
    }

    fn array_elements(&mut self) {
        loop {
            self.skip_lines();
            if self.cursor.eat(")") || self.word(WordPosition::Element).span.is_empty() {
                return;
            }
        }
    }

    fn word_parts(&mut self, position: WordPosition, word: &mut Word) {
        // Parentheses of a pattern, within which blanks and operators are part of the word.
        let mut groups = 0usize;
        while let Some(byte) = self.cursor.peek() {
            if self.cursor.sees_process_substitution() {
                self.cursor.advance(2);
                self.substitution();
                word.text.push('$');
                continue;
            }
            if self.quoted_part(word) {
                continue;
            }
            let in_regex = position == WordPosition::Regex;
            let after_glob = word.bare.last().is_some_and(|last| b"?*+@!".contains(last));
            let negates_subshell = word.text == "!" && position != WordPosition::Argument;
            match byte {
                b'(' if in_regex || groups > 0 || (after_glob && !negates_subshell) => groups += 1,
                b')' if groups > 0 => groups -= 1,
                b'|' if in_regex => {}
                _ if groups == 0 && ends_word(byte) => return,
                _ => {}
            }
            word.bare.push(byte);
            word.text.push(char::from(byte));
            self.cursor.advance(1);
        }
    }

    // Quotes and expansions

    /// Outside quotes, reads the placeholder, escape, quotes or expansion under the cursor, if there is one.
    fn quoted_part(&mut self, word: &mut Word) -> bool {
        if self.cursor.eat("'") {
            self.single_quotes(&Quoting::Single, word);
        } else if self.cursor.eat("$'") {
            self.single_quotes(&Quoting::AnsiC, word);
        } else if self.cursor.eat_any(&["\"", "$\""]) {
            self.double_quotes(&Quoting::Double, word);
        } else {
            return self.expanding_part(&Quoting::Bare, word);
        }
        true
    }

    /// Reads what is special both outside quotes and in double quotes, if it is under the cursor.
    fn expanding_part(&mut self, quoting: &Quoting, word: &mut Word) -> bool {
        if self.cursor.peek() == Some(PLACEHOLDER) {
            self.word_placeholder(quoting, false, word);
        } else if self.cursor.eat("\\\n") {
        } else if self.cursor.eat("\\") {
            self.take_escaped(word);
        } else if self.cursor.eat("`") {
            word.text.push('$');
            self.backticks();
        } else if self.cursor.eat("$") {
            word.text.push('$');
            self.expansion(quoting, word);
        } else {
            return false;
        }
        true
    }

    fn take_character(&mut self, word: &mut Word) {
        word.text.extend(self.cursor.peek().map(char::from));
        self.cursor.advance(1);
    }

    /// Reads what follows a backslash.
    fn take_escaped(&mut self, word: &mut Word) {
        if !self.forbid_placeholder(Hazard::AfterBackslash) {
            self.take_character(word);
        }
    }

    fn word_placeholder(&mut self, quoting: &Quoting, needs_break: bool, word: &mut Word) {
        word.placeholders.push(self.cursor.at);
        word.text.push(char::from(PLACEHOLDER));
        self.placeholder(quoting.clone(), needs_break);
    }

    fn single_quotes(&mut self, quoting: &Quoting, word: &mut Word) {
        let has_escapes = matches!(quoting, Quoting::AnsiC);
        // Where the latest escape that takes digits, such as `\x4`, could end.
        let mut escape_end = 0;
        while self.cursor.peek().is_some() && !self.cursor.eat("'") {
            if self.cursor.peek() == Some(PLACEHOLDER) {
                self.word_placeholder(quoting, self.cursor.at < escape_end, word);
            } else if has_escapes && self.cursor.eat("\\") {
                if self.cursor.peek().is_some_and(|kind| kind.is_ascii_digit() || b"xuU".contains(&kind)) {
                    escape_end = self.cursor.at + LONGEST_ESCAPE;
                }
                if self.cursor.sees("c\0") {
                    self.cursor.advance(1);
                }
                self.take_escaped(word);
            } else {
                self.take_character(word);
            }
        }
    }

    fn double_quotes(&mut self, quoting: &Quoting, word: &mut Word) {
        while self.cursor.peek().is_some() && !self.cursor.eat("\"") {
            if !self.expanding_part(quoting, word) {
                self.take_character(word);
            }
        }
    }

    /// Reads what follows a `$`.
    fn expansion(&mut self, quoting: &Quoting, word: &mut Word) {
        while self.cursor.eat("\\\n") {}
        if self.cursor.eat("((") {
            self.double_parentheses();
        } else if self.cursor.eat("(") {
            self.substitution();
        } else if self.cursor.eat("[") {
            self.arithmetic(b'[', b']');
        } else if self.cursor.eat("{") {
            self.nested(|lexer| lexer.parameter(!matches!(quoting, Quoting::Bare)));
        } else if self.cursor.eat_while(is_name_byte) > 0 {
            while self.cursor.eat("\\\n") {
                self.cursor.eat_while(is_name_byte);
            }
            if self.cursor.peek() == Some(PLACEHOLDER) {
                self.word_placeholder(quoting, true, word);
            }
        } else if !self.cursor.eat("$") {
            self.forbid_placeholder(Hazard::AfterDollar);
        }
    }

    /// Reads the rest of `$( )`, `<( )` or `>( )`.
    fn substitution(&mut self) {
        let outer = std::mem::take(&mut self.pending);
        self.table.level += 1;
        self.nested(Self::commands);
        self.table.level -= 1;
        self.pending.extend(outer);
    }

    fn backticks(&mut self) {
        let start = self.cursor.at;
        let mut end = start;
        while self.cursor.source.get(end).is_some_and(|&byte| byte != b'`') {
            end += if self.cursor.source[end] == b'\\' { 2 } else { 1 };
        }
        let outer = std::mem::take(&mut self.pending);
        self.table.level += 1;
        self.up_to(end.min(self.cursor.source.len()), Self::script);
        self.table.level -= 1;
        self.pending = outer;
        self.table.restrict_all(start..self.cursor.at, Hazard::Backticks);
        self.cursor.advance(1);
    }

    /// Reads what follows `((`. If that turns out to be two subshells, the inner one has been read as arithmetic,
    /// which only refuses more values than it needs to.
    fn double_parentheses(&mut self) {
        self.arithmetic(b'(', b')');
        if !self.cursor.eat(")") {
            self.nested(Self::commands);
        }
    }

    /// Reads up to and including the unmatched `close`.
    fn arithmetic(&mut self, open: u8, close: u8) {
        let start = self.cursor.at;
        self.nested(|lexer| {
            let (mut depth, mut word) = (1usize, Word::default());
            while let Some(byte) = lexer.cursor.peek().filter(|_| depth > 0) {
                if byte == PLACEHOLDER {
                    lexer.placeholder(Quoting::Arithmetic, false);
                } else if !lexer.quoted_part(&mut word) {
                    depth = depth + usize::from(byte == open) - usize::from(byte == close);
                    lexer.cursor.advance(1);
                }
            }
        });
        self.table.restrict(start..self.cursor.at, Hazard::Arithmetic);
    }

    /// Reads the rest of `${...}`.
    fn parameter(&mut self, quoted: bool) {
        let start = self.cursor.at;
        self.cursor.eat_any(&["#", "!"]);
        while self.cursor.eat_while(is_name_byte) > 0 || self.cursor.peek() == Some(PLACEHOLDER) {
            if self.cursor.peek() == Some(PLACEHOLDER) {
                self.placeholder(Quoting::Arithmetic, false);
            }
        }
        if self.cursor.at == start {
            self.cursor.eat_any(&["@", "*", "?", "-", "$"]);
        }
        self.table.restrict(start..self.cursor.at, Hazard::ParameterName);
        if self.cursor.eat("[") {
            self.arithmetic(b'[', b']');
        }
        if !self.cursor.eat_any(&[":-", ":=", ":?", ":+"]) && self.cursor.eat(":") {
            return self.arithmetic(b'{', b'}');
        }
        let mut word = Word::default();
        while self.cursor.peek().is_some() && !self.cursor.eat("}") {
            let found = if quoted { self.quoted_operand_part(&mut word) } else { self.quoted_part(&mut word) };
            if !found {
                self.cursor.advance(1);
            }
        }
    }

    fn quoted_operand_part(&mut self, word: &mut Word) -> bool {
        let start = self.cursor.at;
        if self.cursor.eat("\"") {
            self.double_quotes(&Quoting::QuotedOperand { in_quotes: true }, word);
        } else if self.cursor.eat("'") {
            // Whether these marks quote depends on the operator, so the value must be safe either way.
            self.single_quotes(&Quoting::Single, word);
            self.table.restrict_all(start..self.cursor.at, Hazard::Reparsed);
        } else {
            return self.expanding_part(&Quoting::QuotedOperand { in_quotes: false }, word);
        }
        true
    }

    // Here-documents

    /// Reads what follows `<<`, and returns the new document's index.
    fn announce_here_document(&mut self) -> usize {
        let start = self.cursor.at - "<<".len();
        let strips_tabs = self.cursor.eat("-");
        let word = self.word(WordPosition::Input);
        let form = HereDocumentForm::new(&self.cursor.source[word.span.clone()], strips_tabs, self.language);
        self.table.restrict_all(word.span, Hazard::Delimiter);
        let (opening, level, index) = (start..self.cursor.at, self.table.level, self.here_documents.len());
        self.here_documents.push(HereDocument { opening, level, form, ..HereDocument::default() });
        self.pending.push(index);
        index
    }

    /// Steps over a newline and the bodies that follow it.
    fn newline(&mut self) {
        self.cursor.advance(1);
        for index in std::mem::take(&mut self.pending) {
            let document = &mut self.here_documents[index];
            let (end, resume) = document.form.find_end(&self.cursor, self.table.level > 0);
            (document.body, document.is_closed) = (self.cursor.at..end, end < self.cursor.source.len());
            let form = document.form.clone();
            self.up_to(end, |lexer| lexer.here_document_body(&form));
            self.cursor.at = resume;
        }
    }

    fn here_document_body(&mut self, form: &HereDocumentForm) {
        let (start, quoting, mut word) = (self.cursor.at, form.quoting(), Word::default());
        while let Some(byte) = self.cursor.peek() {
            if !((form.expands || byte == PLACEHOLDER) && self.expanding_part(&quoting, &mut word)) {
                self.cursor.advance(1);
            }
        }
        form.describe_placeholders(self.cursor.source, start, &word.placeholders, &mut self.table);
    }

    // Used by all of the above

    /// Every recursion of the lexer goes through here.
    fn nested(&mut self, read: impl FnOnce(&mut Self)) {
        if self.nesting == MAX_NESTING {
            (self.cursor.at, self.has_given_up) = (self.cursor.source.len(), true);
            return;
        }
        self.nesting += 1;
        read(self);
        self.nesting -= 1;
    }

    /// Reads the text up to `end` as if the script stopped there.
    fn up_to(&mut self, end: usize, read: impl FnOnce(&mut Self)) {
        let whole = self.cursor.source;
        self.cursor.source = &whole[..end];
        self.nested(read);
        self.cursor.source = whole;
        self.cursor.at = end;
    }

    /// Records the placeholder under the cursor and steps over it.
    fn placeholder(&mut self, quoting: Quoting, needs_break: bool) {
        self.table.record(self.cursor.at, ShellContext { quoting, needs_break, ..ShellContext::default() });
        self.cursor.advance(1);
    }

    /// Refuses the placeholder under the cursor, if there is one.
    fn forbid_placeholder(&mut self, hazard: Hazard) -> bool {
        let found = self.cursor.peek() == Some(PLACEHOLDER);
        if found {
            self.placeholder(Quoting::Bare, false);
            self.table.restrict_all(self.cursor.at - 1..self.cursor.at, hazard);
        }
        found
    }
}
