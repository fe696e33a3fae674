//! Turns a worksheet's cell into the text that was typed into it.

use std::borrow::Cow;

use calamine::{DataRef, ExcelDateTime};

/// The serial number of 1 January 10000, past which Excel shows no date.
const END_OF_DATES: f64 = 2_958_466.0;

/// `format` is the cell's number format, such as `000`.
pub(super) fn text<'a>(value: &'a DataRef, format: &str) -> Cow<'a, str> {
    match value {
        DataRef::Empty => "".into(),
        DataRef::SharedString(text) => (*text).into(),
        DataRef::String(text) | DataRef::DateTimeIso(text) | DataRef::DurationIso(text) => text.into(),
        DataRef::Bool(truth) => if *truth { "TRUE" } else { "FALSE" }.into(),
        DataRef::Int(value) => formatted(value.to_string(), format).into(),
        DataRef::Float(value) => formatted(number(*value), format).into(),
        DataRef::DateTime(value) => date_or_time(value).into(),
        DataRef::Error(error) => error.to_string().into(),
    }
}

fn number(value: f64) -> String {
    // Excel shows 15 digits, which hides the noise in a sum such as 0.1 + 0.2.
    let shown = if value.fract() == 0.0 { value } else { format!("{value:.14e}").parse().unwrap_or(value) };
    format!("{shown:?}").trim_end_matches(".0").to_owned()
}

/// Applies a format that makes an id of a whole number, such as `000` or `"S"00-00`. Other formats round or
/// decorate a quantity, whose full value is kept.
fn formatted(number: String, format: &str) -> String {
    let Some(pattern) = id_pattern(format).filter(|_| number.bytes().all(|byte| byte.is_ascii_digit())) else {
        return number;
    };
    let mut places = pattern.iter().filter(|part| part.is_none()).count();
    let padded = "0".repeat(places.saturating_sub(number.len())) + &number;
    let mut digits = padded.as_str();
    let mut id = String::new();
    for part in pattern {
        if let Some(literal) = part {
            id.push(literal);
        } else {
            places -= 1;
            // The first place takes the digits that there is no room for.
            let (taken, rest) = digits.split_at(digits.len() - places);
            id.push_str(taken);
            digits = rest;
        }
    }
    id
}

/// The format's literal characters, with `None` for each digit.
fn id_pattern(format: &str) -> Option<Vec<Option<char>>> {
    let mut pattern = Vec::new();
    let mut characters = format.chars();
    while let Some(character) = characters.next() {
        match character {
            '0' => pattern.push(None),
            '-' => pattern.push(Some('-')),
            '\\' => pattern.push(Some(characters.next()?)),
            '"' => pattern.extend(characters.by_ref().take_while(|&next| next != '"').map(Some)),
            _ => return None,
        }
    }
    // Text after the digits is a unit.
    (pattern.last() == Some(&None)).then_some(pattern)
}

fn date_or_time(value: &ExcelDateTime) -> String {
    let days = value.as_f64();
    if !(0.0..END_OF_DATES).contains(&days) {
        return number(days);
    }
    if value.is_duration() || days < 1.0 {
        let milliseconds = (days * 86_400_000.0).round() as u64;
        return clock(milliseconds);
    }
    let (year, month, day, hour, minute, second, millisecond) = value.to_ymd_hms_milli();
    let date = format!("{year:04}-{month:02}-{day:02}");
    match ((u64::from(hour) * 60 + u64::from(minute)) * 60 + u64::from(second)) * 1000 + u64::from(millisecond) {
        0 => date,
        milliseconds => format!("{date}T{}", clock(milliseconds)),
    }
}

fn clock(milliseconds: u64) -> String {
    let seconds = milliseconds / 1000;
    let whole = format!("{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60);
    match milliseconds % 1000 {
        0 => whole,
        fraction => format!("{whole}.{fraction:03}"),
    }
}
