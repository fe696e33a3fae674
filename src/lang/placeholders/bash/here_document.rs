//! Finds the bodies of here-documents, and writes values that can't end them.

use std::ops::Range;

use bstr::ByteSlice;

use super::super::{Language, PLACEHOLDER, refusal};
use super::Quoting;
use super::cursor::Cursor;
use super::table::PlaceholderTable;
use super::word::touches_text;
use crate::lang::Diagnostic;

/// Expands to nothing, and keeps the text around it from being read together.
const BREAK: &[u8] = b"${0:+}";

#[derive(Default)]
pub(super) struct HereDocument {
    /// The `<<` and the delimiter.
    pub opening: Range<usize>,
    pub body: Range<usize>,
    pub is_closed: bool,
    pub level: usize,
    pub fed_to_shell: bool,
    pub form: HereDocumentForm,
}

#[derive(Clone, Debug, Default)]
pub(super) struct HereDocumentForm {
    pub delimiter: Vec<u8>,
    /// The delimiter is unquoted, so `$`, `\` and backticks are special.
    pub expands: bool,
    /// `<<-`
    pub strips_tabs: bool,
    may_be_dash: bool,
}

/// The line of a here-document on which a placeholder stands.
#[derive(Clone, Debug)]
pub(super) struct HereDocumentLine {
    form: HereDocumentForm,
    /// The text after the placeholder, or `None` if a later placeholder will see the whole line.
    rest: Option<Vec<u8>>,
}

fn without_quotes(word: &[u8]) -> Vec<u8> {
    let (mut text, mut open) = (Vec::new(), None);
    let mut bytes = word.iter().copied();
    while let Some(byte) = bytes.next() {
        match (byte, open) {
            (b'\'' | b'"', None) => open = Some(byte),
            (b'\\', None) => text.extend(bytes.next()),
            _ if open == Some(byte) => open = None,
            _ => text.push(byte),
        }
    }
    text
}

impl HereDocumentForm {
    /// `written` is the word after `<<` or `<<-`.
    pub fn new(written: &[u8], strips_tabs: bool, language: Language) -> Self {
        let expands = written.find_byteset(b"'\"\\").is_none();
        Self { delimiter: without_quotes(written), expands, strips_tabs, may_be_dash: language != Language::Bash }
    }

    /// For a body that starts at the cursor, gives where it ends and where the commands go on.
    pub fn find_end(&self, cursor: &Cursor, is_in_substitution: bool) -> (usize, usize) {
        let mut start = cursor.at;
        let mut continued = false;
        for line in cursor.rest().split_inclusive(|&byte| byte == b'\n') {
            let text = line.strip_suffix(b"\n").unwrap_or(line);
            match self.after_delimiter(text).filter(|_| !continued) {
                Some([]) => return (start, start + line.len()),
                Some(rest @ [b')', ..]) if is_in_substitution => return (start, start + text.len() - rest.len()),
                _ => {}
            }
            continued = self.expands && text.iter().rev().take_while(|&&byte| byte == b'\\').count() % 2 == 1;
            start += line.len();
        }
        (start, start)
    }

    /// The quoting of a placeholder in the body, until `describe_placeholders` has seen its line.
    pub fn quoting(&self) -> Quoting {
        Quoting::HereDocument(HereDocumentLine { form: self.clone(), rest: None })
    }

    /// Records the line of each placeholder in the body, which is `source[start..]`. `own` has the offsets of those
    /// that stand in the text itself, and not in a `$( )` or `${ }` within it.
    pub fn describe_placeholders(&self, source: &[u8], start: usize, own: &[usize], table: &mut PlaceholderTable) {
        for at in (start..source.len()).filter(|&at| source[at] == PLACEHOLDER) {
            let Some(context) = table.context_at(at) else { continue };
            let (before, after) = (&source[start..at], &source[at + 1..]);
            let rest = &after[..after.find_byteset(b"\n\0").unwrap_or(after.len())];
            let rest = (after.get(rest.len()) != Some(&PLACEHOLDER)).then(|| rest.to_vec());
            let line = HereDocumentLine { form: self.clone(), rest };
            if own.binary_search(&at).is_err() {
                context.enclosing.push(line);
                continue;
            }
            context.quoting = Quoting::HereDocument(line);
            context.glued = touches_text(before, after);
            context.needs_break |= self.expands && self.could_join_into_delimiter(before, after);
        }
    }

    pub fn unindented<'a>(&self, line: &'a [u8]) -> &'a [u8] {
        &line[line.iter().take_while(|&&byte| self.strips_tabs && byte == b'\t').count()..]
    }

    fn after_delimiter<'a>(&self, line: &'a [u8]) -> Option<&'a [u8]> {
        self.unindented(line).strip_prefix(self.delimiter.as_slice())
    }

    /// Dash drops a non-ASCII byte at which a line stops looking like the delimiter.
    fn could_lose_a_byte(&self, line: &[u8]) -> bool {
        let line = self.unindented(line);
        let alike = line.iter().zip(&self.delimiter).take_while(|(ours, theirs)| ours == theirs).count();
        self.may_be_dash && alike > 0 && line.get(alike).is_some_and(|byte| !byte.is_ascii())
    }

    /// Within `$( )`, bash also stops at a line that starts with the delimiter and holds a `)`.
    fn could_end_at(&self, line: &[u8]) -> bool {
        self.after_delimiter(line).is_some_and(|rest| rest.is_empty() || rest.contains(&b')'))
    }

    /// Whether a backslash joins the placeholder's line to another, with only bits of the delimiter in between.
    fn could_join_into_delimiter(&self, before: &[u8], after: &[u8]) -> bool {
        let fits = |byte: &&u8| self.delimiter.contains(byte) || matches!(**byte, PLACEHOLDER | b'\t');
        let left = before.len() - before.iter().rev().take_while(fits).count();
        before[..left].ends_with(b"\\\n") || after[after.iter().take_while(fits).count()..].starts_with(b"\\\n")
    }
}

impl HereDocumentLine {
    pub fn write(&self, text: &[u8], needs_break: bool, script: &mut Vec<u8>) -> Result<(), Diagnostic> {
        let start = script.len();
        self.append(text, needs_break, script);
        let Err(error) = self.check_lines(text, start, script) else { return Ok(()) };
        if !self.form.expands {
            return Err(error);
        }
        script.truncate(start);
        self.append(text, true, script);
        Ok(())
    }

    fn append(&self, text: &[u8], with_breaks: bool, script: &mut Vec<u8>) {
        let line_start = if with_breaks { BREAK } else { b"" };
        script.extend_from_slice(line_start);
        for &byte in text {
            if self.form.expands && matches!(byte, b'\\' | b'$' | b'`') {
                script.push(b'\\');
            }
            script.push(byte);
            if byte == b'\n' {
                script.extend_from_slice(line_start);
            }
        }
    }

    /// Checks a value in a `$( )` within the document. Bash looks for the delimiter first, so quotes there don't help.
    pub fn check_enclosed(&self, start: usize, script: &[u8]) -> Result<(), Diagnostic> {
        let text = &script[start..];
        if text.contains(&b'\n') || (text.ends_with(b"\\") && self.rest.as_ref().is_some_and(Vec::is_empty)) {
            return Err(refusal(
                "a line break in this value could end the here-document around it",
                "set `x={{x}}` before the here-document, and write \"$x\" here",
            ));
        }
        self.check_lines(text, start, script)
    }

    /// Checks every line that holds a part of `text`, which was written from `start` on.
    fn check_lines(&self, text: &[u8], start: usize, script: &[u8]) -> Result<(), Diagnostic> {
        let line_start = script[..start].rfind_byte(b'\n').map_or(0, |at| at + 1);
        if self.form.strips_tabs {
            let leads_line = script[line_start..start].iter().all(|&byte| byte == b'\t');
            if (leads_line && text.starts_with(b"\t")) || text.contains_str("\n\t") {
                return Err(refusal(
                    "`<<-` would strip the tab that starts a line of this value",
                    "write `<<` instead, or leave the delimiter unquoted",
                ));
            }
        }
        let mut lines = script[line_start..].split(|&byte| byte == b'\n');
        let last = lines.next_back().zip(self.rest.as_deref()).map(|(head, rest)| [head, rest].concat());
        if lines.chain(last.as_deref()).any(|line| self.form.could_end_at(line) || self.form.could_lose_a_byte(line)) {
            let marker = self.form.delimiter.as_bstr();
            let problem =
                format!("a line of this value looks too much like `{marker}`, and could end the here-document");
            return Err(refusal(problem, "choose another delimiter, or leave it unquoted"));
        }
        Ok(())
    }
}
