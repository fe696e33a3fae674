//! A task's finished script, and the words of it that might name files.

use std::rc::Rc;

use bstr::{BString, ByteSlice};
use flow_executors::{Executor, Layout};

use super::Plan;
use crate::config::{Needs, SettingValues};
use crate::lang::eval::{Answer, Rendering, located};
use crate::lang::{Bytes, Expr, Function, Id, Listfile, Op, Role, RuntimeVariable, Setting, Step, Value};
use crate::record::{Script, Software, TMP_PLACEHOLDER};

/// No file system takes a longer path.
const LONGEST_WORD: usize = 4095;
const MOST_WORDS: usize = 2000;
const PINNING: [(&str, &str); 2] = [("OMP_PLACES", "threads"), ("OMP_PROC_BIND", "close")];

pub struct Rendered {
    pub script: Script,
    pub listfiles: Vec<Rc<Listfile>>,
    /// Each ended by a NUL.
    pub words: BString,
}

impl Plan {
    /// `needs` may have grown since the task's settings were worked out.
    pub fn render(&self, task: Id, needs: &Needs, try_number: u32, checkpoint: &[u8]) -> Answer<Rendered> {
        let settled = self.settled(task)?;
        let step = self.values.step_of(task);
        let script = &step.script;
        let root = &self.root().absolute;
        let root = Some(&root[..]).filter(|_| !settled.values.get(Setting::Workdir).is_none());
        let facts = |fact| match fact {
            RuntimeVariable::Setting(setting) => as_granted(setting, needs, &settled.values),
            RuntimeVariable::Attempt => Value::Int(try_number.into()),
            RuntimeVariable::Mpirun => {
                Value::list(self.launcher(needs, &settled.values).into_iter().map(Value::text).collect())
            }
            RuntimeVariable::Tmp => Value::phrase(TMP_PLACEHOLDER, Vec::new()),
            RuntimeVariable::Checkpoint => {
                Value::phrase(root.map_or(checkpoint.to_vec(), |root| [root, checkpoint].join(&b'/')), Vec::new())
            }
        };
        let mut rendering = Rendering { root, ..Rendering::default() };
        // The script with its values as they are, unquoted, and each text whole.
        let (mut plain, mut texts) = (Vec::new(), Vec::new());
        for (index, code) in script.code.iter().enumerate() {
            rendering.text.extend_from_slice(code.as_bytes());
            plain.extend_from_slice(code.as_bytes());
            if let Some(placeholder) = script.placeholders.get(index) {
                let value = self.values.value(&placeholder.expr, Some(task), Some(&facts))?;
                self.values.fill(placeholder, &value, &mut rendering)?;
                spell_plainly(&value, root, &mut plain, &mut texts);
                // No fingerprint has the file of `text("db{{numThreads}}")`.
                for path in
                    if placeholder.uses_runtime_variables { files_read_by(step, &placeholder.expr) } else { Vec::new() }
                {
                    let path = self.values.value(path, Some(task), Some(&facts)).ok();
                    texts.extend(path.and_then(|path| Some(self.root().resolve(path.bytes()?))));
                }
            }
        }
        for pair in settled.values.items(Setting::Env) {
            plain.push(b'\n');
            spell_plainly(pair, root, &mut plain, &mut texts);
        }
        let interpreter = script.interpreter.clone();
        let script =
            Script { interpreter, extension: script.language.extension().to_owned(), text: rendering.text.into() };
        Ok(Rendered {
            script,
            listfiles: rendering.listfiles,
            words: self.candidates(task, settled.values.get(Setting::Workdir).bytes().map(|it| &**it), &plain, &texts),
        })
    }

    /// The paths at or in the task's outputs that its script names in some other way than through those, as it would
    /// an input: under another spelling or, though it has a placeholder for an output, in a word of its own.
    pub fn named_among_outputs(&self, task: Id) -> Vec<Bytes> {
        let step = self.values.step_of(task);
        let mut is_output = |op: &Op| matches!(op, Op::Column(column) if step.columns[*column].role == Role::Output);
        let (mut plain, mut texts, mut has_placeholder) = (Vec::new(), Vec::new(), false);
        for (index, code) in step.script.code.iter().enumerate() {
            plain.extend_from_slice(code.as_bytes());
            let Some(placeholder) = step.script.placeholders.get(index) else { continue };
            let is_own = placeholder.expr.any(&mut is_output);
            has_placeholder |= is_own;
            match self.values.value(&placeholder.expr, Some(task), None).ok().filter(|_| !is_own) {
                Some(value) => spell_plainly(&value, None, &mut plain, &mut texts),
                None => plain.push(b'$'),
            }
        }
        let outputs = self.all_outputs();
        let is_named = |path: &Bytes| {
            outputs
                .locate(path)
                .is_some_and(|(at, own)| outputs.all()[at].task == task && (has_placeholder || own != *path))
        };
        words_of(&plain, &texts).into_iter().map(|word| self.root().normal(&word.into())).filter(is_named).collect()
    }

    /// The words that start an MPI program. Without ranks there are none, so the program runs by itself.
    fn launcher(&self, needs: &Needs, settings: &SettingValues) -> Vec<String> {
        let Some(layout) = needs.resources.layout else { return Vec::new() };
        // The site's launcher is not in the image, whose own `mpirun` serves for the one node.
        if !settings.get(Setting::Container).is_none() {
            return self.pools.local.launcher(&layout);
        }
        if let Some(template) = self.pools.config.mpirun.as_deref().filter(|_| self.is_on_configured_site(needs)) {
            return site_launcher(template, &layout);
        }
        let Ok(executor) = &self.pools.get(needs.executor).executor.clone() else { return vec!["mpirun".to_owned()] };
        let words = executor.launcher(&layout);
        let is_set = |(name, _): &(&str, &str)| {
            std::env::var_os(name).is_some() || self.software(settings).env.iter().any(|(set, _)| set == name)
        };
        if PINNING.iter().any(is_set) { words } else { with_pinned_threads(words, &layout) }
    }

    /// A launcher that was written for a cluster is not for steps that run beside the manager, or for a local try.
    fn is_on_configured_site(&self, needs: &Needs) -> bool {
        let configured = self.pools.config.executor();
        needs.executor == if configured == flow_executors::Kind::Local { self.pools.main } else { configured }
    }

    pub fn software(&self, settings: &SettingValues) -> Software {
        let path = |setting| settings.get(setting).bytes().map(|bytes| BString::from(&**bytes));
        let root = Some(&self.root().absolute[..]).filter(|_| !settings.get(Setting::Workdir).is_none());
        let variable = |pair: &Value| {
            let pair = located(pair, root)?;
            let (name, value) = pair.split_once_str("=")?;
            Some((name.to_str_lossy().into_owned(), value.into()))
        };
        Software {
            setup: self.pools.config.setup.clone(),
            modules: settings.words(Setting::Modules),
            conda: path(Setting::Conda),
            container: path(Setting::Container),
            env: settings.items(Setting::Env).iter().filter_map(variable).collect(),
        }
    }

    fn candidates(&self, task: Id, workdir: Option<&[u8]>, plain: &[u8], texts: &[Vec<u8>]) -> BString {
        let as_seen_from_root = |word: &[u8]| match workdir {
            Some(workdir) if !word.starts_with(b"/") => self.root().normal(&[workdir, word].join(&b'/').into()),
            _ => self.root().normal(&word.into()),
        };
        let outputs = self.all_outputs();
        // Its own output under another spelling stays, since the script may mean that as its input.
        let is_anothers = |path: &Bytes| {
            !path.starts_with(TMP_PLACEHOLDER.as_bytes())
                && outputs.locate(path).is_none_or(|(at, own)| outputs.all()[at].task != task || own != *path)
        };
        // `setup` may source a file of the project. The site's own files can differ from node to node.
        let of_setup = self.pools.config.setup.iter().flat_map(|setup| setup.as_bytes().split(ends_shell_word));
        let of_setup = of_setup.filter(could_be_path).map(|word| self.root().normal(&word.into()));
        let of_setup = of_setup.filter(|path| !path.starts_with(b"/"));
        let mut joined = Vec::new();
        for path in of_setup
            .chain(words_of(plain, texts).into_iter().map(as_seen_from_root))
            .filter(is_anothers)
            .take(MOST_WORDS)
        {
            joined.extend_from_slice(&path);
            joined.push(0);
        }
        joined.into()
    }
}

fn ends_shell_word(byte: &u8) -> bool {
    byte.is_ascii_whitespace() || b"\"'`;|&<>()".contains(byte)
}

fn could_be_path(word: &&[u8]) -> bool {
    let is_number = word.iter().all(|byte| byte.is_ascii_digit() || *byte == b'.');
    !is_number && word.len() <= LONGEST_WORD && !word.starts_with(b"-") && word.find_byteset(b"$*\0").is_none()
}

/// Those that could be paths, each once.
fn words_of<'a>(script: &'a [u8], texts: &'a [Vec<u8>]) -> Vec<&'a [u8]> {
    let is_separator = |byte: &u8| ends_shell_word(byte) || b"[]{}=,:@".contains(byte);
    // A path may hold some of those, so the script is also cut more coarsely, and at its quotes.
    let code = || script.lines().filter(|line| !line.trim_start().starts_with(b"#"));
    let quoted = |quote: u8| code().flat_map(move |line| line.split(move |byte| *byte == quote).skip(1).step_by(2));
    let words = code().flat_map(|line| line.split(is_separator).chain(line.split(ends_shell_word)));
    let words = texts.iter().map(Vec::as_slice).chain(words).chain(quoted(b'"')).chain(quoted(b'\''));
    let words = words.map(|word| word.strip_prefix(b"$PWD/").unwrap_or(word));
    let mut words: Vec<&[u8]> = words.filter(could_be_path).collect();
    words.sort_unstable();
    words.dedup();
    words
}

/// What is handed to `text`, `lines`, `table` and `json` in `expr`, and in the values with resources that it uses.
fn files_read_by<'a>(step: &'a Step, expr: &'a Expr) -> Vec<&'a Expr> {
    let (mut found, mut unvisited, mut columns) = (Vec::new(), vec![expr], Vec::new());
    while let Some(expr) = unvisited.pop() {
        match expr.op {
            Op::Apply(Function::Text | Function::Lines | Function::Table | Function::Json) => {
                found.extend(expr.operands.first());
            }
            Op::Column(column) if step.columns[column].uses_runtime_variables && !columns.contains(&column) => {
                columns.push(column);
                unvisited.extend(&step.columns[column].expr);
            }
            _ => {}
        }
        unvisited.extend(&expr.operands);
    }
    found
}

/// The config's `mpirun`, with its counts filled in.
fn site_launcher(template: &str, layout: &Layout) -> Vec<String> {
    let counts = [
        ("{ranks}", layout.ranks),
        ("{nodes}", layout.nodes),
        ("{ranks_per_node}", layout.ranks_per_node),
        ("{numThreads}", layout.threads),
    ];
    let mut line = template.to_owned();
    for (name, count) in counts {
        line = line.replace(name, &count.to_string());
    }
    shlex::split(&line).unwrap_or_else(|| vec![line])
}

/// Only if the launcher confines each rank to cores of its own: otherwise all ranks would pin to the same ones.
fn with_pinned_threads(launcher: Vec<String>, layout: &Layout) -> Vec<String> {
    if layout.threads == 1 || !launcher.iter().any(|word| word.starts_with("--cpu-bind=")) {
        return launcher;
    }
    let settings = PINNING.map(|(name, value)| format!("{name}={value}"));
    ["env".to_owned()].into_iter().chain(settings).chain(launcher).collect()
}

/// A setting as the task really gets it.
fn as_granted(setting: Setting, needs: &Needs, settings: &SettingValues) -> Value {
    let layout = needs.resources.layout;
    let ranks = layout.map_or(1, |layout| layout.ranks);
    match setting {
        Setting::NumThreads => Value::Int(needs.threads.into()),
        Setting::Ranks => Value::Int(ranks.into()),
        Setting::Nodes => Value::Int(needs.resources.nodes().into()),
        Setting::Gpus => Value::Int((needs.resources.gpus_per_node() * needs.resources.nodes()).into()),
        Setting::Mem => needs.resources.total_mem().map_or(Value::None, Value::Size),
        Setting::MemPerRank => {
            let ranks_per_node = layout.map_or(1, |layout| layout.ranks_per_node);
            needs.resources.mem.map_or(Value::None, |mem| Value::Size(mem / u64::from(ranks_per_node)))
        }
        Setting::Walltime => needs.resources.walltime.map_or(Value::None, Value::Duration),
        Setting::Executor => Value::text(needs.executor.to_string()),
        other => settings.or_default(other),
    }
}

/// `root` makes paths absolute, as in the script.
fn spell_plainly(value: &Value, root: Option<&[u8]>, plain: &mut Vec<u8>, texts: &mut Vec<Vec<u8>>) {
    match value.plain() {
        // Files are declared already, and a long list of them would only cost time.
        Value::List(list) if list.cache().is_some() && matches!(list.items[0], Value::File(_)) => plain.push(b' '),
        Value::List(list) => list.items.iter().take(MOST_WORDS).for_each(|item| {
            plain.push(b' ');
            spell_plainly(item, root, plain, texts);
        }),
        Value::Record(record) => spell_plainly(&Value::list(record.values.to_vec()), root, plain, texts),
        single => {
            let spelling = located(single, root).unwrap_or_default();
            plain.extend_from_slice(&spelling);
            if matches!(single, Value::Text(_) | Value::Data(_) | Value::Phrase(_)) {
                texts.push(spelling.into_owned());
            }
            if let Value::Phrase(phrase) = single {
                texts.extend(
                    phrase.files.iter().take(MOST_WORDS).filter_map(|it| Some(located(it, root)?.into_owned())),
                );
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threads_are_pinned_only_for_ranks_that_are_confined() {
        let layout = Layout { ranks: 4, nodes: 2, ranks_per_node: 2, threads: 8 };
        let pinned = |line: &str| with_pinned_threads(site_launcher(line, &layout), &layout).join(" ");
        assert_eq!(pinned("srun -n {ranks}"), "srun -n 4");
        assert_eq!(
            pinned("srun --cpu-bind=threads"),
            "env OMP_PLACES=threads OMP_PROC_BIND=close srun --cpu-bind=threads"
        );
    }
}
