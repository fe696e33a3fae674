//! The words of a script that might name files which the task does not declare.

use bstr::{BString, ByteSlice};

use super::Plan;
use super::mentions::wildcards_in;
use crate::lang::eval::located;
use crate::lang::{Bytes, Id, Op, Role, Value};
use crate::record::{TMP_PLACEHOLDER, Wildcard};

/// No file system takes a longer path.
const LONGEST_WORD: usize = 4095;
const MOST_WORDS: usize = 2000;

/// A script with its values as they are, without quoting.
#[derive(Default)]
pub struct PlainScript {
    text: Vec<u8>,
    /// Values that may be paths as a whole, whatever characters they have.
    whole_values: Vec<Vec<u8>>,
}

impl PlainScript {
    pub fn push_code(&mut self, code: &str) {
        self.text.extend_from_slice(code.as_bytes());
    }

    pub fn push_path(&mut self, path: Vec<u8>) {
        self.whole_values.push(path);
    }

    /// `root` makes paths absolute, as in the script.
    pub fn push_value(&mut self, value: &Value, root: Option<&[u8]>) {
        match value.plain() {
            // Files are declared already, and a long list of them would only cost time.
            Value::List(list) if list.cache().is_some() && matches!(list.items[0], Value::File(_)) => {
                self.text.push(b' ')
            }
            Value::List(list) => list.items.iter().take(MOST_WORDS).for_each(|item| {
                self.text.push(b' ');
                self.push_value(item, root);
            }),
            Value::Record(record) => self.push_value(&Value::list(record.values.to_vec()), root),
            single => {
                let spelling = located(single, root).unwrap_or_default();
                self.text.extend_from_slice(&spelling);
                if matches!(single, Value::Text(_) | Value::Data(_) | Value::Phrase(_)) {
                    self.whole_values.push(spelling.into_owned());
                }
                if let Value::Phrase(phrase) = single {
                    self.whole_values.extend(
                        phrase.files.iter().take(MOST_WORDS).filter_map(|it| Some(located(it, root)?.into_owned())),
                    );
                }
            }
        }
    }

    /// Those that could be paths, each once.
    fn words(&self) -> Vec<&[u8]> {
        let is_separator = |byte: &u8| ends_shell_word(byte) || b"[]{}=,:@".contains(byte);
        // A path may hold some of those, so the script is also cut more coarsely, and at its quotes.
        let code = || self.text.lines().filter(|line| !line.trim_start().starts_with(b"#"));
        let quoted = |quote: u8| code().flat_map(move |line| line.split(move |byte| *byte == quote).skip(1).step_by(2));
        let words = code().flat_map(|line| line.split(is_separator).chain(line.split(ends_shell_word)));
        let words = self.whole_values.iter().map(Vec::as_slice).chain(words).chain(quoted(b'"')).chain(quoted(b'\''));
        let words = words.map(|word| word.strip_prefix(b"$PWD/").unwrap_or(word));
        let mut words: Vec<&[u8]> = words.filter(could_be_path).collect();
        words.sort_unstable();
        words.dedup();
        words
    }

    /// The normal paths that the script may name, other than the task's own outputs. Each is ended by a NUL.
    pub fn possible_paths(&self, plan: &Plan, task: Id, workdir: Option<&[u8]>) -> BString {
        let (outputs, words) = (plan.all_outputs(), self.words());
        let commands = if plan.bin.is_in_use(&outputs) { &words[..] } else { &[] };
        let programs = commands.iter().filter_map(|word| Some(plan.bin.program(word, &outputs)?.as_slice().into()));
        // Its own output under another spelling stays, since the script may mean that as its input.
        let is_anothers = |path: &Bytes| {
            !path.starts_with(TMP_PLACEHOLDER.as_bytes())
                && outputs.locate(path).is_none_or(|(at, own)| outputs.all()[at].task != task || own != *path)
        };
        // `setup` may source a file of the project. The site's own files can differ from node to node.
        let of_setup = plan.pools.config.setup.iter().flat_map(|setup| setup.as_bytes().split(ends_shell_word));
        let of_setup = of_setup.filter(could_be_path).map(|word| plan.root().normal(&word.into()));
        let of_setup = of_setup.filter(|path| !path.starts_with(b"/"));
        let mut joined = Vec::new();
        let named = words.iter().map(|word| as_seen_from_root(plan, word, workdir));
        for path in of_setup.chain(programs).chain(named).filter(is_anothers).take(MOST_WORDS) {
            joined.extend_from_slice(&path);
            joined.push(0);
        }
        joined.into()
    }

    /// With normal folders, and each with whether its matches may be inputs.
    pub fn wildcards(&self, plan: &Plan, is_bash: bool, workdir: Option<&[u8]>) -> Vec<(Wildcard, bool)> {
        let mut wildcards = wildcards_in(&self.text, is_bash);
        for (wildcard, _) in &mut wildcards {
            wildcard.folder = (*as_seen_from_root(plan, &wildcard.folder, workdir)).into();
        }
        wildcards.retain(|(wildcard, _)| !wildcard.folder.starts_with(TMP_PLACEHOLDER.as_bytes()));
        wildcards
    }
}

fn as_seen_from_root(plan: &Plan, word: &[u8], workdir: Option<&[u8]>) -> Bytes {
    match workdir {
        Some(workdir) if !word.starts_with(b"/") => plan.root().normal(&[workdir, word].join(&b'/').into()),
        _ => plan.root().normal(&word.into()),
    }
}

/// The paths at or in the task's outputs that its script names in some other way than through those, as it would
/// an input: under another spelling or, though it has a placeholder for an output, in a word of its own.
pub fn named_among_outputs(plan: &Plan, task: Id) -> Vec<Bytes> {
    let step = plan.values.step_of(task);
    let mut is_output = |op: &Op| matches!(op, Op::Column(column) if step.columns[*column].role == Role::Output);
    let (mut plain, mut has_placeholder) = (PlainScript::default(), false);
    for (index, code) in step.script.code.iter().enumerate() {
        plain.push_code(code);
        let Some(placeholder) = step.script.placeholders.get(index) else { continue };
        let is_own = placeholder.expr.any(&mut is_output);
        has_placeholder |= is_own;
        match plan.evaluator(task).value(&placeholder.expr, Some(task), None).ok().filter(|_| !is_own) {
            Some(value) => plain.push_value(&value, None),
            None => plain.push_code("$"),
        }
    }
    let outputs = plan.all_outputs();
    let is_named = |path: &Bytes| {
        outputs
            .locate(path)
            .is_some_and(|(at, own)| outputs.all()[at].task == task && (has_placeholder || own != *path))
    };
    plain.words().into_iter().map(|word| plan.root().normal(&word.into())).filter(is_named).collect()
}

fn ends_shell_word(byte: &u8) -> bool {
    byte.is_ascii_whitespace() || b"\"'`;|&<>()".contains(byte)
}

fn could_be_path(word: &&[u8]) -> bool {
    let is_number = word.iter().all(|byte| byte.is_ascii_digit() || *byte == b'.');
    !is_number && word.len() <= LONGEST_WORD && !word.starts_with(b"-") && word.find_byteset(b"$*\0").is_none()
}
