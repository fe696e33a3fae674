//! The script's placeholders, with what the lexer has found out about each.

use std::ops::Range;

use super::super::{PLACEHOLDER, PlaceholderContext};
use super::{Hazard, Quoting, ShellContext};

pub(super) struct PlaceholderTable {
    /// How many `$( )` or backticks enclose the text being read.
    pub level: usize,
    /// In the order of the script.
    rows: Vec<PlaceholderRow>,
}

struct PlaceholderRow {
    offset: usize,
    level: usize,
    context: ShellContext,
}

impl PlaceholderTable {
    pub fn new(source: &[u8]) -> Self {
        // A placeholder keeps this context only if the lexer gives up before it gets there.
        let unread = ShellContext { hazard: Some(Hazard::TooDeep), ..ShellContext::default() };
        let offsets = (0..source.len()).filter(|&offset| source[offset] == PLACEHOLDER);
        let rows = offsets.map(|offset| PlaceholderRow { offset, level: 0, context: unread.clone() }).collect();
        Self { level: 0, rows }
    }

    pub fn record(&mut self, offset: usize, context: ShellContext) {
        let level = self.level;
        if let [row] = self.rows_in(offset..offset + 1) {
            *row = PlaceholderRow { offset, level, context };
        }
    }

    pub fn context_at(&mut self, offset: usize) -> Option<&mut ShellContext> {
        self.rows_in(offset..offset + 1).first_mut().map(|row| &mut row.context)
    }

    pub fn restrict_all(&mut self, span: Range<usize>, hazard: Hazard) {
        self.rows_in(span).iter_mut().for_each(|row| row.context.restrict(hazard));
    }

    /// Like `restrict_all`, but milder on a placeholder in an inner `$( )`. That one is only an argument of a command
    /// whose output lands in the span.
    pub fn restrict(&mut self, span: Range<usize>, hazard: Hazard) {
        let level = self.level;
        for row in self.rows_in(span) {
            if row.level == level {
                row.context.restrict(hazard);
            } else if hazard != Hazard::Arithmetic {
                row.context.restrict(Hazard::Reparsed);
            }
        }
    }

    pub fn into_contexts(self) -> Vec<PlaceholderContext> {
        let context = |row: PlaceholderRow| match row.context.quoting {
            Quoting::Comment => PlaceholderContext::Comment,
            _ => PlaceholderContext::Shell(row.context),
        };
        self.rows.into_iter().map(context).collect()
    }

    fn rows_in(&mut self, span: Range<usize>) -> &mut [PlaceholderRow] {
        let [first, end] = [span.start, span.end].map(|at| self.rows.partition_point(|row| row.offset < at));
        &mut self.rows[first..end]
    }
}
