//! How each language spells its literals.

use super::quotes::{self, Quote};

#[derive(Debug)]
pub(in super::super) struct LiteralSyntax {
    pub name: &'static str,
    /// How to join a placeholder to other text, for messages.
    pub joining: &'static str,
    /// Recognises the string or comment that starts between the two texts.
    pub quote_at: fn(before: &[u8], rest: &[u8]) -> Option<Quote>,
    pub none: &'static str,
    pub truth: &'static str,
    pub falsehood: &'static str,
    pub infinity: &'static str,
    pub nan: &'static str,
    /// Every number is a double, so integers past 2^53 lose digits.
    pub only_doubles: bool,
    pub strings: Strings,
    /// Punctuation left unescaped in a string. It is empty for languages whose strings the scanner can only guess at,
    /// so that a literal that lands inside another string can't become code.
    pub readable: &'static [u8],
    pub list: [&'static str; 2],
    pub vectors: Option<Vectors>,
    /// Set if lines must be kept short: Rscript reads 4096 bytes at a time, and fails on a token that is cut in two.
    pub joins_long_strings: Option<[&'static str; 2]>,
    pub record: [&'static str; 2],
    /// Around a field's name.
    pub key: [&'static str; 2],
}

#[derive(Debug, PartialEq, Eq)]
pub(in super::super) enum Strings {
    Bytes,
    /// R has no NUL in strings. Its `\u` is avoided, as such a string names no file under `LANG=C`.
    BytesWithoutNul,
    /// Other bytes become lone surrogates, as in Python's own file names.
    CodePoints,
    Utf16,
}

/// The form of a list whose items are all of one simple type.
#[derive(Debug)]
pub(in super::super) struct Vectors {
    pub brackets: [&'static str; 2],
    pub empty: &'static str,
}

const MOST_PUNCTUATION: &[u8] = b" !#%&'()*,:;<=>?@[]^{|}~";

/// Most other languages start from this one, and list only what they do differently.
pub(in super::super) const RUBY: LiteralSyntax = LiteralSyntax {
    name: "Ruby",
    joining: r#""prefix " + {{x}}"#,
    quote_at: quotes::ruby,
    none: "nil",
    truth: "true",
    falsehood: "false",
    infinity: "Float::INFINITY",
    nan: "Float::NAN",
    only_doubles: false,
    strings: Strings::Bytes,
    readable: b"",
    list: ["[", "]"],
    vectors: None,
    joins_long_strings: None,
    record: ["({", "})"],
    key: ["", " => "],
};

pub(in super::super) const PYTHON: LiteralSyntax = LiteralSyntax {
    name: "Python",
    joining: r#""prefix " + {{x}}, or `x = {{x}}` first and then f"prefix {x}""#,
    quote_at: quotes::python,
    none: "None",
    truth: "True",
    falsehood: "False",
    infinity: "float('inf')",
    nan: "float('nan')",
    strings: Strings::CodePoints,
    readable: MOST_PUNCTUATION,
    record: ["{", "}"],
    key: ["", ": "],
    ..RUBY
};

pub(in super::super) const R: LiteralSyntax = LiteralSyntax {
    name: "R",
    joining: r#"paste0("prefix ", {{x}})"#,
    quote_at: quotes::r,
    none: "NULL",
    truth: "TRUE",
    falsehood: "FALSE",
    infinity: "Inf",
    nan: "NaN",
    only_doubles: true,
    strings: Strings::BytesWithoutNul,
    readable: MOST_PUNCTUATION,
    list: ["list(", ")"],
    vectors: Some(Vectors { brackets: ["c(", ")"], empty: "character(0)" }),
    joins_long_strings: Some(["paste0(", ")"]),
    record: ["list(", ")"],
    key: ["", " = "],
};

pub(in super::super) const JULIA: LiteralSyntax = LiteralSyntax {
    name: "Julia",
    joining: r#"string("prefix ", {{x}})"#,
    quote_at: quotes::julia,
    none: "nothing",
    infinity: "Inf",
    nan: "NaN",
    readable: MOST_PUNCTUATION,
    record: ["Dict(", ")"],
    ..RUBY
};

pub(in super::super) const PERL: LiteralSyntax = LiteralSyntax {
    name: "Perl",
    joining: r#""prefix " . {{x}}"#,
    quote_at: quotes::perl,
    none: "undef",
    truth: "1",
    falsehood: "0",
    infinity: "(9**9**9)",
    nan: "(9**9**9 - 9**9**9)",
    record: ["+{", "}"],
    ..RUBY
};

pub(in super::super) const JAVASCRIPT: LiteralSyntax = LiteralSyntax {
    name: "JavaScript",
    quote_at: quotes::javascript,
    none: "null",
    infinity: "Infinity",
    nan: "NaN",
    only_doubles: true,
    strings: Strings::Utf16,
    // A computed key, because a plain `__proto__` would set the prototype.
    key: ["[", "]: "],
    ..RUBY
};
