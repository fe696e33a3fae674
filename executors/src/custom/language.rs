//! SoS's template language: text with Python expressions in braces, as in an f-string.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use minijinja::formatting::{FormatStyle, format};
use minijinja::value::{Rest, Value};
use minijinja::{Environment, Error, ErrorKind, UndefinedBehavior, filters};
use regex_lite::Regex;

const RESERVED: &str = "int float str round min max if else and or not in True False None";

/// Jinja's expressions are Python's, as far as templates go.
static PYTHON: LazyLock<Environment> = LazyLock::new(|| {
    let mut python = Environment::empty();
    python.set_undefined_behavior(UndefinedBehavior::Strict);
    python.set_unknown_method_callback(|state, value, method, arguments| match (method, value.as_str()) {
        ("format", Some(format)) if is_too_wide(format) => Err(too_wide()),
        _ => minijinja_contrib::pycompat::unknown_method_callback(state, value, method, arguments),
    });
    python.add_function("int", filters::int);
    python.add_function("float", filters::float);
    python.add_function("str", |value: Value| value.to_string());
    python.add_function("round", |value: f64| value.round_ties_even() as i64);
    python.add_function("min", |values: Rest<Value>| values.iter().min().cloned());
    python.add_function("max", |values: Rest<Value>| values.iter().max().cloned());
    python
});

/// A format's width is allocated, however large it is.
fn is_too_wide(format: &str) -> bool {
    format.split(|letter: char| !letter.is_ascii_digit()).any(|number| number.len() > 3)
}

fn too_wide() -> Error {
    Error::new(ErrorKind::InvalidOperation, "its format is too wide")
}

pub(super) enum Piece<'a> {
    Text(&'a str),
    Placeholder(Placeholder<'a>),
}

/// `{expression!conversion:format}`. The conversion is dropped: values are quoted wherever they need it.
pub(super) struct Placeholder<'a> {
    pub expression: &'a str,
    pub format: &'a str,
}

pub(super) fn parse(mut template: &str) -> Result<Vec<Piece<'_>>, String> {
    let mut pieces = Vec::new();
    while let Some((text, rest)) = template.find(['{', '}']).and_then(|at| template.split_at_checked(at)) {
        pieces.push(Piece::Text(text));
        template = if let Some(after) = rest.strip_prefix("{{") {
            pieces.push(Piece::Text("{"));
            after
        } else if let Some(after) = rest.strip_prefix("}}") {
            pieces.push(Piece::Text("}"));
            after
        } else {
            let (inside, after) =
                rest.strip_prefix('{').and_then(|rest| split_outside(rest, "}")).ok_or_else(|| {
                    let line = rest.lines().next().unwrap_or_default();
                    format!("a brace has no partner at `{line}`; write `{{{{` or `}}}}` for the brace itself")
                })?;
            let (inside, format) = split_outside(inside, ":").unwrap_or((inside, ""));
            let expression = ["!q", "!r", "!s"].iter().find_map(|it| inside.strip_suffix(it)).unwrap_or(inside).trim();
            pieces.push(Piece::Placeholder(Placeholder { expression, format }));
            after
        };
    }
    pieces.push(Piece::Text(template));
    Ok(pieces)
}

/// Splits at the first `mark` that is not inside quotes or brackets.
fn split_outside<'a>(text: &'a str, mark: &str) -> Option<(&'a str, &'a str)> {
    let (mut depth, mut quote) = (0, None);
    for (at, letter) in text.char_indices() {
        match (quote, letter) {
            (Some(open), _) => quote = Some(open).filter(|open| *open != letter),
            (None, '\'' | '"') => quote = Some(letter),
            (None, '(' | '[') => depth += 1,
            (None, ')' | ']') => depth -= 1,
            (None, _) if depth <= 0 && mark.contains(letter) => return text.get(..at).zip(text.get(at + 1..)),
            _ => {}
        }
    }
    None
}

impl Placeholder<'_> {
    /// Picked from the text, because minijinja's own list misses a name that is sliced.
    pub fn variables(&self) -> BTreeSet<String> {
        static WORD: LazyLock<Result<Regex, regex_lite::Error>> =
            LazyLock::new(|| Regex::new(r#"'[^']*'|"[^"]*"|\.?\w+"#));
        let words = WORD.iter().flat_map(|word| word.find_iter(self.expression)).map(|word| word.as_str());
        let is_name = |word: &&str| word.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_');
        words.filter(is_name).filter(|name| !RESERVED.split(' ').any(|word| word == *name)).map(String::from).collect()
    }

    pub fn evaluate(&self, variables: &BTreeMap<String, Value>) -> Result<String, String> {
        let value = PYTHON.compile_expression(self.expression).and_then(|it| it.eval(variables.clone()));
        let text = value.and_then(|value| match self.format {
            _ if value.is_undefined() => Err(Error::new(ErrorKind::UndefinedError, "it has no value")),
            "" => Ok(value.to_string()),
            spec if is_too_wide(spec) => Err(too_wide()),
            spec => format(FormatStyle::StrFormat, &format!("{{:{spec}}}"), &[value]),
        });
        text.map_err(|error| self.blame(error))
    }

    fn blame(&self, error: Error) -> String {
        let detail = error.detail().map_or(error.kind().to_string(), String::from);
        format!("can't work out `{{{}}}`: {detail}", self.expression)
    }
}
