//! How single values read in a script, in any language.

use std::borrow::Cow;

use super::is_name_byte;
use crate::lang::Value;

/// A single value as it reads within text.
pub fn text_of(value: &Value) -> Option<Cow<'_, [u8]>> {
    match value {
        Value::Float(number) if number.is_nan() => Some(b"nan".into()),
        _ => value.spelling(),
    }
}

/// The value's text, if it is a word that needs quoting in no language.
pub fn harmless_text(value: &Value) -> Option<Cow<'_, [u8]>> {
    text_of(value).filter(|text| !text.is_empty() && text.iter().copied().all(is_harmless))
}

/// The value's text, if it is a number, a size or another word that can pass through code unchanged.
pub fn number_text(value: &Value) -> Option<Cow<'_, [u8]>> {
    harmless_text(value).filter(|text| !text.contains(&b'/'))
}

pub fn is_harmless(byte: u8) -> bool {
    is_name_byte(byte) || matches!(byte, b'.' | b'/' | b'+' | b'-')
}
