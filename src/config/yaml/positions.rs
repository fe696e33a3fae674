//! Finds where each node of a YAML document is written, which serde_yaml does not tell.

use std::ops::Range;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use saphyr_parser::{Event, Parser};

/// A node and the nodes in it. An alias has the positions of its anchor's node, since that is where the text is.
pub struct Positions {
    range: Range<usize>,
    /// A list's items, or a map's keys and values by turns.
    children: Vec<Rc<Positions>>,
}

impl Positions {
    /// `None` if saphyr refuses the text. It is stricter than serde_yaml, for example about `[+, -]`, tabs in a list
    /// and a comment that touches a value, so it must not decide whether a file is valid.
    pub fn of(text: &str) -> Option<Rc<Self>> {
        // saphyr counts characters, and spans count bytes.
        let offsets: Vec<u32> = text.char_indices().map(|(offset, _)| offset as u32).collect();
        let offset = |marker: saphyr_parser::Marker| offsets.get(marker.index()).map_or(text.len(), |it| *it as usize);
        // The lists and maps that have not ended yet, each with its anchor.
        let mut open: Vec<(Self, usize)> = Vec::new();
        let mut anchored = FxHashMap::<usize, Rc<Self>>::default();
        for event in Parser::new_from_str(text) {
            let (event, span) = event.ok()?;
            let here = Self { range: offset(span.start)..offset(span.end), children: Vec::new() };
            let (node, anchor) = match event {
                Event::SequenceStart(anchor, _) | Event::MappingStart(anchor, _) => {
                    open.push((here, anchor));
                    continue;
                }
                Event::SequenceEnd | Event::MappingEnd => open.pop().map(|(node, anchor)| (Rc::new(node), anchor))?,
                Event::Scalar(_, _, anchor, _) => (Rc::new(here), anchor),
                Event::Alias(anchor) => (anchored.get(&anchor)?.clone(), anchor),
                _ => continue,
            };
            anchored.insert(anchor, node.clone());
            match open.last_mut() {
                Some((parent, _)) => parent.children.push(node),
                None => return Some(node),
            }
        }
        None
    }

    pub fn range(&self) -> Range<usize> {
        self.range.clone()
    }

    pub fn child(&self, index: usize) -> Option<&Self> {
        self.children.get(index).map(Rc::as_ref)
    }
}
