//! Finds a here-document that never ends. Bash would take the rest of the script as its text, and still succeed.

use std::ops::Range;

use bstr::ByteSlice;

use super::super::{Language, PLACEHOLDER};
use super::here_document::HereDocument;
use super::lexer::here_documents;

/// Offsets count one byte for each placeholder.
#[derive(Debug)]
pub struct Unclosed {
    /// The `<<` and the marker after it.
    pub opening: Range<usize>,
    pub marker: String,
    /// Where the line that was probably meant to end it starts, and why it doesn't.
    pub near_miss: Option<(usize, NearMiss)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NearMiss {
    Indented,
    /// After `<<-`, which removes only tabs.
    IndentedWithSpaces,
    BlanksAfter,
    TextAfter,
    /// The line before ends with a backslash.
    Continued,
    /// It is in quotes, or in another case.
    Misspelt,
}

/// Gives only the first, because the rest of the script is its text.
pub(in super::super) fn unclosed(language: Language, source: &[u8]) -> Option<Unclosed> {
    let documents = here_documents(language, source)?;
    let document = documents.iter().find(|document| is_surely_open(document, source))?;
    let mut start = document.body.start;
    let mut near_misses = Vec::new();
    for line in source[document.body.clone()].split(|&byte| byte == b'\n') {
        near_misses.extend(near_miss(document, line).map(|why| (start, why)));
        start += line.len() + 1;
    }
    // A line of the text itself may well start with the marker's word.
    let near_miss = near_misses.into_iter().min_by_key(|(_, why)| *why == NearMiss::TextAfter);
    let marker = document.form.delimiter.to_str_lossy().into_owned();
    Some(Unclosed { opening: document.opening.clone(), marker, near_miss })
}

fn is_surely_open(document: &HereDocument, source: &[u8]) -> bool {
    let (form, written) = (&document.form, &source[document.opening.clone()]);
    // The shell does more to such a marker than remove its quotes, so flow can't be sure what ends the document.
    let is_unusual = written.contains(&PLACEHOLDER)
        || ["$'", "$\"", "\\\n", "\\\\"].iter().any(|text| written.contains_str(text))
        || written.contains(&b'"') && written.contains(&b'\\');
    let has_marker = !form.delimiter.is_empty() || !form.expands;
    let ends_once_joined = || {
        let joined = source[document.body.clone()].replace("\\\n", "");
        form.expands && joined.lines().any(|line| form.unindented(line) == form.delimiter)
    };
    (!document.is_closed || is_closed_by_the_next(document, source)) && has_marker && !is_unusual && !ends_once_joined()
}

/// Whether its last line is mistyped, so that it runs on to the end of the next document with the same marker.
fn is_closed_by_the_next(document: &HereDocument, source: &[u8]) -> bool {
    let opens_another = |line: &&[u8]| {
        let marker = line.split_once_str("<<").map(|(_, rest)| rest.trim_start_with(|c| "-'\"\\ ".contains(c)));
        marker.is_some_and(|marker| marker.starts_with(&document.form.delimiter))
    };
    let lines: Vec<&[u8]> = source[document.body.clone()].lines().collect();
    let is_meant_as_end = |line: &&[u8]| line.trim() == document.form.delimiter;
    lines.iter().position(opens_another).is_some_and(|next| lines[..next].iter().any(is_meant_as_end))
}

fn near_miss(document: &HereDocument, line: &[u8]) -> Option<NearMiss> {
    let (form, marker) = (&document.form, document.form.delimiter.as_slice());
    let line = form.unindented(line);
    let Some(after) = line.trim_start().strip_prefix(marker).filter(|_| !marker.is_empty()) else {
        let bare = line.trim().trim_with(|c| c == '\'' || c == '"');
        return (!bare.is_empty() && bare.eq_ignore_ascii_case(marker)).then_some(NearMiss::Misspelt);
    };
    Some(match after.trim().first() {
        Some(_) if after.first().is_some_and(|&byte| super::super::is_name_byte(byte)) => return None,
        Some(_) => NearMiss::TextAfter,
        None if !line.starts_with(marker) && form.strips_tabs => NearMiss::IndentedWithSpaces,
        None if !line.starts_with(marker) => NearMiss::Indented,
        None if after.is_empty() => NearMiss::Continued,
        None => NearMiss::BlanksAfter,
    })
}
