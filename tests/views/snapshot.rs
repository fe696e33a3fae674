//! Compares all that a command printed with a snapshot. `SNAPSHOTS=overwrite cargo test --test views` rewrites them.

use std::sync::LazyLock;

use regex::bytes::Regex;
use snapbox::data::Inline;
use snapbox::{IntoData, assert_data_eq};

use crate::common::Ran;

/// What differs from one run or machine to the next.
static REDACTIONS: LazyLock<Vec<(Regex, &str)>> = LazyLock::new(|| {
    let host = regex::escape(&flow::executors::process::hostname());
    let rules = [
        (r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d", "[DATE]"),
        (r"\b(\d+m)?[\d.]+s\b", "[TIME]"),
        (r"\[TIME\] and [\d.]+[BKMG]?", "[TIME] and [MEMORY]"),
        (r"\nSoftware:\n(  [^\n]*\n)+", "\nSoftware:\n  [PROGRAMS]\n"),
        (r"\b(process|job) \d+", "$1 [ID]"),
        (r"[^\s']*/flow-test-\w+/project", "[PROJECT]"),
        (&format!(r"\bon {host}([\s.,;]|$)"), "on [HOST]$1"),
    ];
    rules.map(|(pattern, replacement)| (regex(pattern), replacement)).into()
});

fn regex(pattern: &str) -> Regex {
    Regex::new(&format!("(?-u){pattern}")).unwrap()
}

fn replaced(text: String, pattern: &Regex, replacement: &str) -> String {
    String::from_utf8(pattern.replace_all(text.as_bytes(), replacement.as_bytes()).into()).unwrap()
}

pub trait Shows: Sized {
    /// Standard output, and then standard error under a line that says so.
    #[track_caller]
    fn shows(self, expected: Inline) -> Self {
        self.shows_after(&[], expected)
    }

    /// With further replacements of patterns, which come after the usual ones.
    fn shows_after(self, replacements: &[(&str, &str)], expected: Inline) -> Self;
}

impl Shows for Ran {
    #[track_caller]
    fn shows_after(self, replacements: &[(&str, &str)], expected: Inline) -> Self {
        let heading = if self.stderr.is_empty() { "" } else { "--- stderr\n" };
        let text = format!("{}{heading}{}", self.stdout, self.stderr);
        let text = REDACTIONS.iter().fold(text, |text, (pattern, with)| replaced(text, pattern, with));
        let text = replacements.iter().fold(text, |text, (pattern, with)| replaced(text, &regex(pattern), with));
        assert_data_eq!(text, expected.raw());
        self
    }
}
