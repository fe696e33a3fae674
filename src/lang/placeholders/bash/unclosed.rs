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
    pub near_miss: Option<(usize, &'static str)>,
}

const TEXT_AFTER: &str = "has other text after it; give it a line of its own";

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
    let near_miss = near_misses.into_iter().min_by_key(|(_, why)| *why == TEXT_AFTER);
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

/// Why a line that resembles the marker does not end the document.
fn near_miss(document: &HereDocument, line: &[u8]) -> Option<&'static str> {
    let (form, marker) = (&document.form, document.form.delimiter.as_slice());
    let line = form.unindented(line);
    let Some(after) = line.trim_start().strip_prefix(marker).filter(|_| !marker.is_empty()) else {
        let bare = line.trim().trim_with(|c| c == '\'' || c == '"');
        let is_misspelt = !bare.is_empty() && bare.eq_ignore_ascii_case(marker);
        return is_misspelt.then_some("is written differently; use the same capitals, and no quotes");
    };
    Some(match after.trim().first() {
        Some(_) if after.first().is_some_and(|&byte| super::super::is_name_byte(byte)) => return None,
        Some(_) => TEXT_AFTER,
        None if !line.starts_with(marker) && form.strips_tabs => {
            "is indented with spaces, and `<<-` removes only tabs; line it up with the script's least indented line"
        }
        None if !line.starts_with(marker) => "is indented; line it up with the script's least indented line",
        None if after.is_empty() => "is joined to the line before, which ends with a backslash; remove that backslash",
        None => "has blanks after it; remove them",
    })
}
