//! YAML as a tree whose scalars stay as they were typed, so that `1.10` and `007` survive.

mod bounds;

use std::fmt;
use std::path::Path;
use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};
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
    bounds::check(&source)?;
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
    let reader = Reader { shape: &shape, keys: &Keys::of(&source), from: 0 };
    match reader.deserialize(serde_yaml::Deserializer::from_str(&source.text)).map_err(failure)? {
        Node::Map(entries) => Ok(entries),
        _ => Err(Span::new(&source, 0, 0).error("expected lines of `key: value`").help("put a space after each colon")),
    }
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

/// At any depth of maps.
pub fn count_keys(entries: &[Entry]) -> usize {
    entries.iter().map(|entry| 1 + if let Node::Map(inner) = &entry.value { count_keys(inner) } else { 0 }).sum()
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
    keys: &'a Keys<'a>,
    /// Where in the text its parent's key is.
    from: usize,
}

/// The parser keeps no positions, so this has all that looks like a key: where each ends, by its last word.
struct Keys<'a> {
    source: &'a Rc<Source>,
    ends: FxHashMap<&'a str, Vec<usize>>,
}

fn last_word(text: &str) -> &str {
    text.rsplit([' ', '{', ',', ':', '"', '\'']).next().unwrap_or_default()
}

impl<'a> Keys<'a> {
    fn of(source: &'a Rc<Source>) -> Self {
        let (mut ends, mut start) = (FxHashMap::<_, Vec<_>>::default(), 0);
        for line in source.text.split_inclusive('\n') {
            let code = line.split('#').next().unwrap_or_default();
            for (colon, _) in code.match_indices(':') {
                let before = code[..colon].trim_end_matches(['"', '\'', ' ']);
                ends.entry(last_word(before)).or_default().push(start + before.len());
            }
            start += line.len();
        }
        Keys { source, ends }
    }

    /// The first after `from`.
    fn find(&self, key: &str, from: usize) -> Span {
        let ends = self.ends.get(last_word(key)).map_or(&[][..], Vec::as_slice);
        match ends.get(ends.partition_point(|end| *end <= from)) {
            Some(&end) if self.source.text[..end].ends_with(key) => Span::new(self.source, end - key.len(), end),
            _ => Span::new(self.source, from, from),
        }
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
            let span = self.keys.find(&key, from);
            from = span.end as usize;
            match (key.as_str(), map.next_value_seed(Reader { shape, from, ..self })?) {
                ("<<", Node::Map(entries)) => inherited = entries,
                (_, value) => own.push(Entry { key, span, value }),
            }
        }
        if !inherited.is_empty() {
            let own: FxHashSet<&str> = own.iter().map(|entry| entry.key.as_str()).collect();
            inherited.retain(|entry| !own.contains(entry.key.as_str()));
        }
        Ok(Node::Map(inherited.into_iter().chain(own).collect()))
    }
}
