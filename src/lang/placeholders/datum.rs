//! The values that placeholders carry.

use std::borrow::Cow;

use super::{PlaceholderType, Unsafe, is_name_byte};

/// R's parser gives up at 50 open brackets, and the script needs some of its own.
const MAX_DEPTH: usize = 32;

/// A placeholder's value. Text is bytes, which need not be UTF-8.
#[derive(Clone, Debug, PartialEq)]
pub enum Datum<'a> {
    None,
    Bool(bool),
    Int(i64),
    Float(f64),
    Text(Cow<'a, [u8]>),
    Path(Cow<'a, [u8]>),
    List(Vec<Datum<'a>>),
    Record(Vec<(Cow<'a, str>, Datum<'a>)>),
}

impl Datum<'_> {
    /// A single value as it reads within text.
    pub(super) fn text(&self) -> Option<Cow<'_, [u8]>> {
        let text = match self {
            Datum::Text(bytes) | Datum::Path(bytes) => return Some(Cow::Borrowed(bytes)),
            Datum::None | Datum::List(_) | Datum::Record(_) => return None,
            Datum::Bool(truth) => truth.to_string(),
            Datum::Int(number) => number.to_string(),
            Datum::Float(number) if number.is_nan() => "nan".to_owned(),
            Datum::Float(number) => format!("{number:?}"),
        };
        Some(Cow::Owned(text.into_bytes()))
    }

    /// The value's text, if it is a word that needs quoting in no language.
    pub(super) fn harmless_text(&self) -> Option<Cow<'_, [u8]>> {
        self.text().filter(|text| !text.is_empty() && text.iter().copied().all(is_harmless))
    }

    /// The value's text, if it is a number, a size or another word that can pass through code unchanged.
    pub(super) fn number_text(&self) -> Option<Cow<'_, [u8]>> {
        self.harmless_text().filter(|text| !text.contains(&b'/'))
    }

    /// Text is `Unknown`, because a size arrives as text too.
    pub(super) fn value_type(&self) -> PlaceholderType {
        match self {
            Datum::List(_) => PlaceholderType::List,
            Datum::Record(_) => PlaceholderType::Record,
            _ => PlaceholderType::Unknown,
        }
    }

    /// Bounds the recursion of every writer.
    pub(super) fn check_depth(&self) -> Result<(), Unsafe> {
        if self.nests_within(MAX_DEPTH) {
            return Ok(());
        }
        Err(Unsafe::new(
            format!("this value is nested more than {MAX_DEPTH} levels deep"),
            "pass the file that it came from, and read that in the script",
        ))
    }

    fn nests_within(&self, levels: usize) -> bool {
        match self {
            Datum::List(items) => levels > 0 && items.iter().all(|item| item.nests_within(levels - 1)),
            Datum::Record(fields) => levels > 0 && fields.iter().all(|(_, value)| value.nests_within(levels - 1)),
            _ => true,
        }
    }
}

pub(super) fn is_harmless(byte: u8) -> bool {
    is_name_byte(byte) || matches!(byte, b'.' | b'/' | b'+' | b'-')
}

/// A value in a comment has no effect, so one that could end the comment is left out.
pub(super) fn write_in_comment(value: &Datum, script: &mut Vec<u8>) {
    script.extend_from_slice(value.number_text().as_deref().unwrap_or(b"..."));
}
