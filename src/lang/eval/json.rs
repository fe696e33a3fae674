//! Reads JSON straight into values, along with the `NaN` and `Infinity` that Python writes.

use std::borrow::Cow;
use std::fmt;

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;
use serde::de::{Deserialize, Deserializer, Error, MapAccess, SeqAccess, Visitor};

use crate::lang::{Fields, Value, limits};

/// Those words reach the parser as strings that start with this, which Unicode reserves for such use.
const MARK: char = '\u{fdd0}';
const WORDS: [&str; 3] = ["NaN", "-Infinity", "Infinity"];

pub fn parse(text: &str) -> serde_json::Result<Value> {
    serde_json::from_str(&with_words_marked(text)).map(|Json(value)| value)
}

fn with_words_marked(text: &str) -> Cow<'_, str> {
    if !WORDS.iter().any(|word| text.contains(word)) {
        return text.into();
    }
    let (mut marked, mut copied) = (String::new(), 0);
    let (mut is_in_string, mut is_escaped) = (false, false);
    for (at, character) in text.char_indices() {
        match character {
            _ if is_escaped => is_escaped = false,
            '\\' => is_escaped = true,
            '"' => is_in_string = !is_in_string,
            _ if is_in_string || at < copied => {}
            _ if let Some(word) = WORDS.iter().find(|word| text[at..].starts_with(*word)) => {
                marked += &format!("{}\"{MARK}{word}\"", &text[copied..at]);
                copied = at + word.len();
            }
            _ => {}
        }
    }
    (marked + &text[copied..]).into()
}

struct Json(Value);

impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Json, D::Error> {
        deserializer.deserialize_any(Reader).map(Json)
    }
}

struct Reader;

impl<'de> Visitor<'de> for Reader {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::None)
    }

    fn visit_bool<E>(self, truth: bool) -> Result<Value, E> {
        Ok(Value::Bool(truth))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Value, E> {
        Ok(Value::Int(number))
    }

    fn visit_u64<E>(self, number: u64) -> Result<Value, E> {
        Ok(i64::try_from(number).map_or(Value::Float(number as f64), Value::Int))
    }

    fn visit_f64<E>(self, number: f64) -> Result<Value, E> {
        Ok(Value::Float(number))
    }

    fn visit_str<E>(self, text: &str) -> Result<Value, E> {
        let number = text.strip_prefix(MARK).and_then(|word| word.parse().ok());
        Ok(number.map_or_else(|| Value::Data(text.as_bytes().into()), Value::Float))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Value, A::Error> {
        let mut items = Vec::new();
        while let Some(Json(item)) = list.next_element()? {
            limits::check_items(items.len() + 1).map_err(|error| A::Error::custom(&error.message))?;
            items.push(item);
        }
        items.shrink_to_fit();
        Ok(Value::list(items))
    }

    /// Of a key that is given twice the last value counts, as in Python.
    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Value, A::Error> {
        let mut fields = IndexMap::with_hasher(FxBuildHasher);
        while let Some((name, Json(value))) = map.next_entry::<String, _>()? {
            fields.insert(name, value);
        }
        let (names, values): (_, Vec<_>) = fields.into_iter().unzip();
        Ok(Value::record(Fields::new(names, None), values))
    }
}
