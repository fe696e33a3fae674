//! YAML as a tree whose scalars stay as they were typed, so that `1.10` and `007` survive.

use std::fmt;
use std::path::Path;
use std::rc::Rc;

use serde::de::{self, Deserialize, DeserializeSeed, Deserializer};
use serde_yaml::Value as Shape;

use crate::lang::{Diagnostic, Fields, Source, Span, Value, read_source};

#[derive(Clone, Debug)]
pub enum Node {
    Null,
    Text(String),
    List(Vec<Node>),
    Map(Vec<Entry>),
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub key: String,
    /// Of the key.
    pub span: Span,
    pub value: Node,
}

/// Reads a file whose top level is a map, or is empty.
pub fn read(path: &Path) -> Result<Vec<Entry>, Diagnostic> {
    let source = read_source(path)?;
    check_nesting(&source)?;
    let failure = |error: serde_yaml::Error| {
        let text = error.to_string();
        let message = format!("this is not valid YAML: {}", text.split(" at line ").next().unwrap_or_default());
        let start = error.location().map_or(0, |location| source.text.floor_char_boundary(location.index()));
        let line = source.text[..start].rfind('\n').map_or(0, |end| end + 1);
        let help = match () {
            _ if source.text[line..].trim_start_matches(' ').starts_with('\t') => {
                "YAML is indented with spaces, not tabs"
            }
            _ if source.text.contains('\u{a0}') => {
                "the file has non-breaking spaces, as pasted text may: use plain ones"
            }
            _ => "each line is `key: value`",
        };
        Span::new(&source, start, start).error(message).help(help)
    };
    // The parser gives a scalar's own text only to a reader that knows that a scalar comes next: hence two passes.
    let shape = Shape::deserialize(serde_yaml::Deserializer::from_str(&source.text)).map_err(failure)?;
    if shape.is_null() {
        return Ok(Vec::new());
    }
    let reader = Reader { shape: &shape, source: &source, from: 0 };
    match reader.deserialize(serde_yaml::Deserializer::from_str(&source.text)).map_err(failure)? {
        Node::Map(entries) => Ok(entries),
        _ => Err(Span::new(&source, 0, 0).error("expected lines of `key: value`").help("put a space after each colon")),
    }
}

/// The parser refuses deep nesting too, but only after a time that grows with the square of the depth.
fn check_nesting(source: &Rc<Source>) -> Result<(), Diagnostic> {
    const DEEPEST: usize = 1000;
    let mut depth = 0usize;
    for (position, byte) in source.text.bytes().enumerate() {
        match byte {
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth = depth.saturating_sub(1),
            _ => {}
        }
        if depth > DEEPEST {
            return Err(Span::new(source, position, position + 1).error("brackets are nested too deeply"));
        }
    }
    Ok(())
}

/// Lays `stronger` over `base`. Maps are merged key by key.
pub fn overlay(base: &mut Vec<Entry>, stronger: Vec<Entry>) {
    for entry in stronger {
        match (base.iter_mut().find(|known| known.key == entry.key), entry) {
            (Some(Entry { value: Node::Map(inner), .. }), Entry { value: Node::Map(over), .. }) => overlay(inner, over),
            (Some(known), entry) => *known = entry,
            (None, entry) => base.push(entry),
        }
    }
}

impl Entry {
    pub fn text(&self) -> Result<&str, Diagnostic> {
        match &self.value {
            Node::Text(text) => Ok(text),
            _ => Err(self.span.error(format!("`{}` takes a single value", self.key))),
        }
    }

    pub fn entries(&self) -> Result<&[Entry], Diagnostic> {
        match &self.value {
            Node::Map(entries) => Ok(entries),
            Node::Null => Ok(&[]),
            _ => Err(self.span.error(format!("`{}` takes indented lines of `key: value`", self.key))),
        }
    }
}

impl Node {
    /// With every scalar as text.
    pub fn to_value(&self) -> Value {
        match self {
            Self::Null => Value::None,
            Self::Text(text) => Value::text(text),
            Self::List(items) => Value::list(items.iter().map(Self::to_value).collect()),
            Self::Map(entries) => {
                let fields = Fields::new(entries.iter().map(|entry| entry.key.clone()).collect(), None);
                Value::record(fields, entries.iter().map(|entry| entry.value.to_value()))
            }
        }
    }
}

#[derive(Clone, Copy)]
struct Reader<'a> {
    shape: &'a Shape,
    source: &'a Rc<Source>,
    /// Where in the text its parent's key is.
    from: usize,
}

impl Reader<'_> {
    /// The parser keeps no positions, so a key is looked for after the one before it.
    fn find_key(&self, key: &str, from: usize) -> Option<Span> {
        let text = &self.source.text;
        let is_key = |start: &usize| {
            let line = text[..*start].rsplit('\n').next().unwrap_or_default();
            let starts_word = line.is_empty() || line.ends_with([' ', '{', ',', '"', '\'']);
            starts_word
                && !line.contains('#')
                && text[start + key.len()..].trim_start_matches(['"', '\'', ' ']).starts_with(':')
        };
        let start = text[from..].match_indices(key).map(|(offset, _)| from + offset).find(is_key)?;
        Some(Span::new(self.source, start, start + key.len()))
    }
}

impl<'de> DeserializeSeed<'de> for Reader<'_> {
    type Value = Node;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Node, D::Error> {
        match self.shape {
            Shape::Null => de::IgnoredAny::deserialize(deserializer).map(|_| Node::Null),
            Shape::Sequence(_) => deserializer.deserialize_seq(self),
            Shape::Mapping(_) => deserializer.deserialize_map(self),
            _ => String::deserialize(deserializer).map(Node::Text),
        }
    }
}

impl<'de> de::Visitor<'de> for Reader<'_> {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a list or a map")
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, mut items: A) -> Result<Node, A::Error> {
        let mut nodes = Vec::new();
        for shape in self.shape.as_sequence().into_iter().flatten() {
            nodes.extend(items.next_element_seed(Reader { shape, ..self })?);
        }
        Ok(Node::List(nodes))
    }

    fn visit_map<A: de::MapAccess<'de>>(self, mut map: A) -> Result<Node, A::Error> {
        let (mut inherited, mut own, mut from) = (Vec::new(), Vec::new(), self.from);
        for shape in self.shape.as_mapping().into_iter().flat_map(|mapping| mapping.values()) {
            let key: String = map.next_key()?.unwrap_or_default();
            let span = self.find_key(&key, from).unwrap_or_else(|| Span::new(self.source, from, from));
            from = span.end as usize;
            match (key.as_str(), map.next_value_seed(Reader { shape, from, ..self })?) {
                ("<<", Node::Map(entries)) => inherited = entries,
                (_, value) => own.push(Entry { key, span, value }),
            }
        }
        inherited.retain(|entry| own.iter().all(|mine| mine.key != entry.key));
        Ok(Node::Map(inherited.into_iter().chain(own).collect()))
    }
}
