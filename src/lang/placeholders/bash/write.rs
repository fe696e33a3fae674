//! Checks and quotes a value for its place in a shell script.

use std::borrow::Cow;

use bstr::{ByteSlice, ByteVec};

use super::super::refusal;
use super::super::spelling::{is_harmless, number_text, text_of};
use super::hazard::Allows;
use super::{Hazard, Quoting, ShellContext, Unquoted, WordRole};
use crate::lang::{Diagnostic, Type, Value};

/// The keywords of bash, ksh and zsh that are spelled with harmless characters.
const KEYWORDS: &[&str] = &[
    "case",
    "coproc",
    "do",
    "done",
    "elif",
    "else",
    "end",
    "esac",
    "fi",
    "for",
    "foreach",
    "function",
    "if",
    "in",
    "nocorrect",
    "repeat",
    "select",
    "then",
    "time",
    "until",
    "while",
];

impl ShellContext {
    pub fn check(&self, given: &Type) -> Result<(), Diagnostic> {
        let is_words = given.is_list() || matches!(given, Type::Text | Type::File | Type::Dir);
        match self.hazard.map(|hazard| (hazard, hazard.allows())) {
            Some((hazard, Allows::Nothing)) => Err(hazard.refusal()),
            Some((hazard, Allows::Integers | Allows::Numbers)) if is_words => Err(hazard.refusal()),
            _ if given.has_fields() => Err(record()),
            _ if given.is_list() && matches!(self.quoting, Quoting::Bare) => self.check_bare_list(),
            _ => Ok(()),
        }
    }

    fn check_bare_list(&self) -> Result<(), Diagnostic> {
        let (problem, help) = match self.role {
            WordRole::Target => {
                ("a redirection takes one file, not a list", "pick one item, or write `cat {{xs}} | ...`")
            }
            _ if self.glued => (
                "a list can't be joined to other text in one word",
                r#"for one word write {{join(xs, ",")}}; for one word per item write {{["--opt=" + x for x in xs]}}"#,
            ),
            WordRole::Value => (
                "only one word can stand here, not a list",
                r#"write "{{xs}}" to join the items with spaces, or `name=({{xs}})` for an array"#,
            ),
            WordRole::Argument => return Ok(()),
        };
        Err(refusal(problem, help))
    }

    pub fn write(&self, value: &Value, script: &mut Vec<u8>) -> Result<(), Diagnostic> {
        self.check(&Type::Any)?;
        match value {
            Value::None => self.check_none()?,
            Value::List(_) => self.check(&Type::list(Type::Any))?,
            _ => {}
        }
        let start = script.len();
        self.write_items(value, script)?;
        self.enclosing.iter().try_for_each(|line| line.check_enclosed(start, script))
    }

    fn write_items(&self, value: &Value, script: &mut Vec<u8>) -> Result<(), Diagnostic> {
        if matches!(self.quoting, Quoting::Bare) && self.role == WordRole::Argument {
            let mut first = true;
            return self.each_item(value, &mut |item| {
                if !std::mem::take(&mut first) {
                    script.push(b' ');
                }
                self.write_text(&self.item_text(item, self.starts_word), script)
            });
        }
        let mut texts = Vec::new();
        self.each_item(value, &mut |item| {
            texts.push(self.item_text(item, self.starts_word && texts.is_empty()));
            Ok(())
        })?;
        self.write_text(&texts.join(&b' '), script)
    }

    fn check_none(&self) -> Result<(), Diagnostic> {
        let problem = match self.hazard {
            Some(hazard) if hazard.allows() < Allows::HarmlessText => "this value is none, where a number is needed",
            _ if self.role == WordRole::Target => "this value is none, so the redirection has no file",
            _ if self.glued => "this value is none, and the text joined to it would mean something else alone",
            _ => return Ok(()),
        };
        Err(refusal(
            problem,
            r#"give a fallback, {{x if x != none else "..."}}, or drop an option with its value: {{["--opt", x]}}"#,
        ))
    }

    /// Visits the single values in order. A list that holds a none has no items.
    fn each_item<'a>(
        &self,
        value: &'a Value,
        visit: &mut impl FnMut(&'a Value) -> Result<(), Diagnostic>,
    ) -> Result<(), Diagnostic> {
        match value {
            Value::None => Ok(()),
            Value::Record(_) => Err(record()),
            Value::List(items) if items.iter().any(Value::is_none) => Ok(()),
            Value::List(items) => items.iter().try_for_each(|item| self.each_item(item, visit)),
            _ => match self.hazard {
                Some(hazard) if !survives(hazard, value) => Err(hazard.refusal()),
                _ => visit(value),
            },
        }
    }

    fn item_text<'a>(&self, item: &'a Value, starts_word: bool) -> Cow<'a, [u8]> {
        let text = text_of(item).unwrap_or_default();
        if starts_word && item.is_path() && text.starts_with(b"-") { [b"./", &*text].concat().into() } else { text }
    }

    fn write_text(&self, text: &[u8], script: &mut Vec<u8>) -> Result<(), Diagnostic> {
        self.check_bytes(text)?;
        let lacks = |special: &[u8]| !self.needs_break && text.find_byteset(special).is_none();
        let (before, after) = match &self.quoting {
            Quoting::HereDocument(line) => return line.write(text, self.needs_break, script),
            Quoting::Bare if self.needs_break || !self.unquoted.allows(text) => ("'", "'"),
            // Leaving the quotes is safer than backslashes, which some multi-byte locales read as half a character.
            Quoting::Double if !lacks(b"\"\\$`") => ("\"'", "'\""),
            Quoting::AnsiC if !lacks(b"'\\") => ("''", "'$'"),
            Quoting::QuotedOperand { in_quotes: false } => ("\"", "\""),
            // `a--1` would decrement, and `${x:-1}` would be a default.
            Quoting::Arithmetic if text.starts_with(b"-") => ("(", ")"),
            _ => ("", ""),
        };
        script.push_str(before);
        if before.ends_with('\'') || matches!(self.quoting, Quoting::Single) {
            text.replace_into("'", r"'\''", script);
        } else {
            script.push_str(text);
        }
        script.push_str(after);
        Ok(())
    }

    fn check_bytes(&self, text: &[u8]) -> Result<(), Diagnostic> {
        if text.contains(&0) {
            return Err(refusal("bash can't hold text with a NUL byte", "pass the data in a file"));
        }
        if matches!(self.quoting, Quoting::QuotedOperand { .. })
            && (self.needs_break || text.find_byteset(b"\"'\\$`}").is_some())
        {
            return Err(refusal(
                "shells disagree on how to quote this value inside \"${...}\"",
                "set `x={{x}}` on a line of its own, and write \"$x\" here",
            ));
        }
        Ok(())
    }
}

impl Unquoted {
    fn allows(self, text: &[u8]) -> bool {
        let is_word = |extra: &[u8]| text.iter().all(|byte| is_harmless(*byte) || extra.contains(byte));
        !text.is_empty()
            && match self {
                Unquoted::Nothing => false,
                Unquoted::Integers => is_integer(text),
                Unquoted::Paths => is_word(b"") && text.contains(&b'/'),
                Unquoted::Commands => is_word(b"") && !KEYWORDS.iter().any(|keyword| keyword.as_bytes() == text),
                // In zsh, `=name` expands to a command's path, also after a colon.
                Unquoted::Words => is_word(b",:=@%") && !text.starts_with(b"=") && !text.contains_str(":="),
            }
    }
}

fn is_integer(text: &[u8]) -> bool {
    let digits = text.strip_prefix(b"-").unwrap_or(text);
    !digits.is_empty() && digits.iter().all(u8::is_ascii_digit)
}

/// Whether a single value keeps its meaning when a shell reads it a second time.
fn survives(hazard: Hazard, value: &Value) -> bool {
    match hazard.allows() {
        Allows::Nothing => false,
        // A leading zero would make it octal.
        Allows::Integers => text_of(value).is_some_and(|text| {
            text.to_str().is_ok_and(|text| text.parse::<i64>().is_ok_and(|n| n.to_string() == text))
        }),
        Allows::Numbers => number_text(value).is_some(),
        Allows::HarmlessText => text_of(value).is_some_and(|text| {
            !text.is_empty() && text.iter().all(|byte| is_harmless(*byte) || b"@:,".contains(byte))
        }),
    }
}

fn record() -> Diagnostic {
    refusal("bash has no records", "write one field, such as {{row.id}}, or {{listfile(rows)}} for a CSV file")
}
