//! Writes a value as a literal of the script's language.

use bstr::{ByteSlice, ByteVec};

use super::super::refusal;
use super::super::spelling::is_harmless;
use super::languages::{LiteralSyntax, Strings};
use crate::lang::{Diagnostic, Value};

const LARGEST_EXACT_DOUBLE: u64 = 1 << 53;
/// For R, whose lines must be short. A fully escaped name and string of this length still fit after `LONG_LINE`.
const LONG_STRING: usize = 200;
const LONG_LINE: usize = 2000;

impl LiteralSyntax {
    pub(super) fn write(&self, value: &Value, script: &mut Vec<u8>) -> Result<(), Diagnostic> {
        let start = script.len();
        self.literal(value, script)?;
        // `-2 ** 2` is -4.
        if script.get(start) == Some(&b'-') {
            script.insert(start, b'(');
            script.push(b')');
        }
        Ok(())
    }

    fn literal(&self, value: &Value, script: &mut Vec<u8>) -> Result<(), Diagnostic> {
        match value {
            Value::None => script.push_str(self.none),
            Value::Bool(truth) => script.push_str(if *truth { self.truth } else { self.falsehood }),
            Value::Int(number) if self.only_doubles && number.unsigned_abs() > LARGEST_EXACT_DOUBLE => {
                return Err(refusal(
                    format!("{} can't hold the integer {number} exactly", self.name),
                    "pass {{str(x)}} to keep its digits, or {{float(x)}} to round it",
                ));
            }
            Value::Int(number) => script.push_str(number.to_string()),
            Value::Float(number) if number.is_nan() => script.push_str(self.nan),
            Value::Float(number) if number.is_infinite() => {
                script.push_str(if *number < 0.0 { "-" } else { "" });
                script.push_str(self.infinity);
            }
            Value::Float(number) => script.push_str(format!("{number:?}")),
            Value::List(items) => self.list(items, script)?,
            Value::Record(record) => {
                let fields = record.fields.names.iter().zip(&record.values);
                self.sequence(self.record, fields, script, |(name, value), script| self.field(name, value, script))?;
            }
            _ => self.text(&value.spelling().unwrap_or_default(), script)?,
        }
        Ok(())
    }

    fn list(&self, items: &[Value], script: &mut Vec<u8>) -> Result<(), Diagnostic> {
        let brackets = match &self.vectors {
            Some(vectors) if items.is_empty() => [vectors.empty, ""],
            Some(vectors) if items.iter().all(|item| share_a_vector(&items[0], item)) => vectors.brackets,
            _ => self.list,
        };
        self.sequence(brackets, items, script, |item, script| self.literal(item, script))
    }

    fn field(&self, name: &str, value: &Value, script: &mut Vec<u8>) -> Result<(), Diagnostic> {
        if self.joins_long_strings.is_some() && !(1..=LONG_STRING).contains(&name.len()) {
            return Err(refusal(
                format!("a field's name in {} must have 1 to {LONG_STRING} bytes", self.name),
                "pass only the fields that the script needs",
            ));
        }
        script.push_str(self.key[0]);
        self.string(name.as_bytes(), script)?;
        script.push_str(self.key[1]);
        self.literal(value, script)
    }

    fn sequence<T>(
        &self,
        [open, close]: [&str; 2],
        items: impl IntoIterator<Item = T>,
        script: &mut Vec<u8>,
        write: impl Fn(T, &mut Vec<u8>) -> Result<(), Diagnostic>,
    ) -> Result<(), Diagnostic> {
        script.push_str(open);
        for (index, item) in items.into_iter().enumerate() {
            if index > 0 {
                script.push_str(", ");
            }
            let line_is_long = || script.len() - script.rfind_byte(b'\n').unwrap_or(0) > LONG_LINE;
            if self.joins_long_strings.is_some() && line_is_long() {
                script.push(b'\n');
            }
            write(item, script)?;
        }
        script.push_str(close);
        Ok(())
    }

    fn text(&self, text: &[u8], script: &mut Vec<u8>) -> Result<(), Diagnostic> {
        let Some(join) = self.joins_long_strings.filter(|_| text.len() > LONG_STRING) else {
            return self.string(text, script);
        };
        self.sequence(join, text.chunks(LONG_STRING), script, |piece, script| self.string(piece, script))
    }

    /// Writes only ASCII, so that the literal doesn't depend on the locale in which the script is read.
    fn string(&self, text: &[u8], script: &mut Vec<u8>) -> Result<(), Diagnostic> {
        let cannot_hold =
            |what| refusal(format!("a string in {} can't hold {what}", self.name), "pass the data in a file");
        if self.strings == Strings::BytesWithoutNul && text.contains(&0) {
            return Err(cannot_hold("a NUL byte"));
        }
        script.push(b'"');
        for chunk in text.utf8_chunks() {
            chunk.valid().chars().for_each(|character| self.character(character, script));
            for &byte in chunk.invalid() {
                match self.strings {
                    Strings::Bytes | Strings::BytesWithoutNul => escape_byte(byte, script),
                    Strings::CodePoints => script.push_str(format!("\\udc{byte:02x}")),
                    Strings::Utf16 => return Err(cannot_hold("bytes that aren't UTF-8")),
                }
            }
        }
        script.push(b'"');
        Ok(())
    }

    fn character(&self, character: char, script: &mut Vec<u8>) {
        let code = u32::from(character);
        match (u8::try_from(character).ok().filter(u8::is_ascii), &self.strings) {
            (Some(byte), _) if is_harmless(byte) || self.readable.contains(&byte) => script.push(byte),
            (Some(b'\n'), _) => script.push_str("\\n"),
            (Some(b'\t'), _) => script.push_str("\\t"),
            (None, Strings::CodePoints) if code > 0xffff => script.push_str(format!("\\U{code:08x}")),
            (None, Strings::CodePoints) => script.push_str(format!("\\u{code:04x}")),
            (None, Strings::Utf16) => script.push_str(format!("\\u{{{code:x}}}")),
            _ => character.encode_utf8(&mut [0; 4]).bytes().for_each(|byte| escape_byte(byte, script)),
        }
    }
}

fn escape_byte(byte: u8, script: &mut Vec<u8>) {
    script.push_str(format!("\\x{byte:02x}"));
}

/// Whether a vector would hold both without converting one.
fn share_a_vector(first: &Value, other: &Value) -> bool {
    let is_text = |value: &Value| value.bytes().is_some() || matches!(value, Value::Size(_));
    match (first, other) {
        (Value::Bool(_), Value::Bool(_)) | (Value::Int(_) | Value::Float(_), Value::Int(_) | Value::Float(_)) => true,
        _ => is_text(first) && is_text(other),
    }
}
