//! Limits on the values and tasks that a workflow may make. `docs/language.md` lists them.

use std::rc::Rc;

use super::{Diagnostic, List, Value};

/// The fuzzer gets low limits, so that it can reach them, and doesn't report a large but finite job as a hang.
#[allow(unexpected_cfgs)]
const SCALE: usize = if cfg!(fuzzing) { 10_000 } else { 1 };

/// The most items in a list, and the most tasks in a workflow.
pub const MOST_ITEMS: usize = 20_000_000 / SCALE;
/// The most iterations of nested loops. Even those that a condition skips take time.
pub const MOST_TURNS: usize = 50 * MOST_ITEMS;
/// Values are evaluated and traversed by recursion, so their depth must fit the stack.
pub const DEEPEST: usize = 500;
const MOST_PARTS: usize = 1_000_000_000 / SCALE;
const LONGEST_TEXT: usize = (256 << 20) / SCALE;
const LARGEST_LIST: usize = (2 << 30) / SCALE;

fn within(amount: usize, limit: usize, message: impl FnOnce() -> String) -> Result<(), Diagnostic> {
    if amount > limit { Err(Diagnostic::new(message())) } else { Ok(()) }
}

pub fn check_items(count: usize) -> Result<(), Diagnostic> {
    within(count, MOST_ITEMS, || format!("a list may have at most {MOST_ITEMS} items"))
}

pub fn check_turns(count: usize) -> Result<(), Diagnostic> {
    within(count, MOST_TURNS, || format!("nested loops may have at most {MOST_TURNS} iterations"))
}

pub fn check_text(length: usize) -> Result<(), Diagnostic> {
    within(length, LONGEST_TEXT, || "this text is longer than the limit of 256M".into())
}

/// The work of traversing a value. Parts are shared, so `[x, x]` doubles the work but takes almost no memory.
#[derive(Clone, Copy, Debug, Default)]
#[repr(Rust, packed(2))]
pub struct ValueSize {
    parts: u32,
    depth: u16,
}

impl ValueSize {
    /// The size of a value that holds `values`.
    pub fn around<'a>(values: impl IntoIterator<Item = &'a Value>) -> ValueSize {
        values.into_iter().map(ValueSize::of).fold(ValueSize::default(), |whole, part| ValueSize {
            parts: whole.parts.saturating_add(part.parts).saturating_add(1),
            depth: whole.depth.max(part.depth.saturating_add(1)),
        })
    }

    pub fn of(value: &Value) -> ValueSize {
        match value {
            Value::List(list) => list.bulk,
            Value::Record(record) => record.bulk,
            Value::Traced(traced) => traced.bulk,
            Value::Phrase(phrase) => phrase.files.bulk,
            Value::Listfile(listfile) => listfile.items.bulk,
            _ => ValueSize::default(),
        }
    }

    pub fn check(self) -> Result<(), Diagnostic> {
        within(self.parts as usize, MOST_PARTS, || format!("a value may have at most {MOST_PARTS} parts"))?;
        within(self.depth.into(), DEEPEST, || format!("this value is built up more than {DEEPEST} levels deep"))
    }
}

/// The memory of a list that is being built. It can be too much even if each item is within the limits.
#[derive(Default)]
pub struct ListMemory(usize);

impl ListMemory {
    pub fn add(&mut self, item: &Value) -> Result<(), Diagnostic> {
        self.0 += own_bytes(item);
        within(self.0, LARGEST_LIST, || "this list needs more memory than the limit of 2G".into())
    }
}

/// The memory of a value, without the parts that it shares with other values.
fn own_bytes(value: &Value) -> usize {
    fn is_own<T: ?Sized>(part: &Rc<T>) -> bool {
        Rc::strong_count(part) == 1
    }
    let all = |values: &[Value]| size_of::<List>() + values.iter().map(own_bytes).sum::<usize>();
    size_of::<Value>()
        + match value {
            Value::List(list) if is_own(list) => all(list),
            Value::Record(record) if is_own(record) => all(&record.values),
            Value::Traced(traced) if is_own(traced) => own_bytes(&traced.value) + all(&traced.cut_from),
            Value::Phrase(phrase) if is_own(phrase) => phrase.text.len() + all(&phrase.files),
            Value::Fileset(set) if is_own(set) => set.members.iter().map(|path| size_of::<Value>() + path.len()).sum(),
            Value::Listfile(listfile) if is_own(listfile) => listfile.content.len(),
            Value::Text(text) | Value::Data(text) | Value::File(text) | Value::Dir(text) if is_own(text) => text.len(),
            _ => 0,
        }
}
