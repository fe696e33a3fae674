//! Tells which character separates a text's cells.

use super::SheetError;
use super::delimited::Splitter;
use super::header::{self, SAMPLE_ROWS};

/// The separator named by Excel's first line `sep=;`, and the text from that line's end on.
pub(super) fn declared(text: &str) -> Option<(u8, &str)> {
    let (line, rest) = text.split_at(text.find(['\r', '\n']).unwrap_or(text.len()));
    let (name, value) = line.trim_start_matches('"').split_once('=')?;
    let (&separator, padding) = value.as_bytes().split_first()?;
    let is_padding = padding.iter().all(|byte| b"\",;\t ".contains(byte));
    (name.eq_ignore_ascii_case("sep") && is_padding && separator != b'"').then_some((separator, rest))
}

/// How well a separator explains the first rows. Greater is better, field by field.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct SeparatorFit {
    /// The header and the rows that are as wide as it is.
    matching_rows: usize,
    /// Tabs are hardly ever part of a cell.
    is_tab: bool,
    columns: usize,
}

pub(super) fn detect(text: &str) -> Result<u8, SheetError> {
    let mut fits = [b'\t', b';', b','].map(|separator| (fit(text, separator), separator));
    fits.sort_by_key(|&(fit, _)| fit);
    match fits {
        [_, (Some((second, _)), _), (Some((best, line)), _)] if second == best => Err(SheetError::new(
            "both commas and semicolons could be what separates the cells",
            "add `sep=,` or `sep=;` as the file's first line",
        )
        .at(line)),
        // With one column no separator fits, and the stable sort leaves the comma last.
        [_, _, (_, separator)] => Ok(separator),
    }
}

/// The fit and the header's line, if the separator splits the header at all.
fn fit(text: &str, separator: u8) -> Option<(SeparatorFit, usize)> {
    let comments = text.split(['\r', '\n']).take_while(|line| line.is_empty() || line.starts_with('#')).count();
    let mut splitter = Splitter::new(text, separator);
    // A wrong separator makes quotes look broken. Really broken ones are reported when the whole text is read.
    let _ = splitter.read_rows(comments + SAMPLE_ROWS);
    let grid = splitter.grid;
    let index = header::find(&grid)?;
    let header = grid.row(index);
    let rows = grid.rows_from(index);
    let matching_rows =
        rows.filter(|row| row.width >= header.extent().max(2) && row.extent() <= header.extent()).count();
    let fit = SeparatorFit { matching_rows, is_tab: separator == b'\t', columns: header.extent() };
    (header.width > 1).then_some((fit, header.line))
}
