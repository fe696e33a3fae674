//! Knows which commands read their arguments or their input as code.

use std::ops::Range;

use super::super::Language;
use super::Hazard;
use super::word::Word;

pub(super) const DECLARATIONS: &[&str] = &["declare", "local", "readonly", "typeset"];

/// Commands that run the command in their arguments. A shell is looked for behind any command, not only these.
const WRAPPERS: &[&str] = &[
    "env", "exec", "find", "ionice", "mpiexec", "mpirun", "nice", "nohup", "setsid", "srun", "sshpass", "stdbuf",
    "sudo", "time", "timeout", "xargs",
];
/// Commands to which `sh` is just a word. The list of a `for` loop is read as the command `in`.
const TEXT_TOOLS: &[&str] = &["echo", "grep", "in", "printf", "which"];
const SSH_OPTIONS_WITH_VALUE: &str = "BbcDEeFIiJLlmOopQRSWw";

/// What a command reads as code.
#[derive(Default)]
pub(super) struct CodeArguments {
    pub hazards: Vec<(Range<usize>, Hazard)>,
    /// The command runs its standard input as a shell script.
    pub runs_input: bool,
}

/// The words from the command's name on.
pub(super) fn effective(words: &[Word]) -> &[Word] {
    let is_prefix = |word: &&Word| matches!(word.text.as_str(), "builtin" | "command");
    &words[words.iter().take_while(is_prefix).count()..]
}

pub(super) fn code_arguments(words: &[Word]) -> CodeArguments {
    let mut code = CodeArguments::default();
    let Some((name, arguments)) = words.split_first() else { return code };
    code.builtin(name.program(), arguments);
    if TEXT_TOOLS.contains(&name.program()) {
        return code;
    }
    let wraps = WRAPPERS.contains(&name.program()) || name.is_one_placeholder();
    for (index, word) in words.iter().enumerate() {
        if is_shell(word.program()) {
            code.shell(&words[index + 1..]);
        } else if index == 0 || wraps {
            code.program(word.program(), &words[index + 1..]);
        }
    }
    code
}

fn is_shell(program: &str) -> bool {
    matches!(Language::of_program(program), Language::Bash | Language::Shell) || matches!(program, "csh" | "tcsh")
}

/// Whether `word` is a cluster of short options that holds one of `letters`.
fn has_option(word: &Word, letters: &str) -> bool {
    word.text.strip_prefix('-').is_some_and(|rest| !rest.starts_with('-') && rest.contains(|c| letters.contains(c)))
}

/// The words that give a value to one of `options`, as `--name value` or `--name=value`.
fn values_of<'a>(options: &'a [&str], arguments: &'a [Word]) -> impl Iterator<Item = &'a Word> {
    arguments.iter().enumerate().filter_map(|(index, word)| match word.text.split_once('=') {
        Some((name, _)) => options.contains(&name).then_some(word),
        None => arguments.get(index + 1).filter(|_| options.contains(&word.text.as_str())),
    })
}

impl CodeArguments {
    fn mark<'a>(&mut self, words: impl IntoIterator<Item = &'a Word>, hazard: Hazard) {
        self.hazards.extend(words.into_iter().map(|word| (word.span.clone(), hazard)));
    }

    fn builtin(&mut self, name: &str, arguments: &[Word]) {
        match name {
            "eval" | "alias" => self.mark(arguments, Hazard::Eval),
            "trap" => self.mark(arguments, Hazard::Trap),
            "let" => self.mark(arguments, Hazard::Arithmetic),
            "unset" => self.mark(arguments, Hazard::VariableName),
            "read" => {
                let values: Vec<_> = values_of(&["-d", "-p"], arguments).map(|word| word.span.start).collect();
                self.mark(arguments.iter().filter(|word| !values.contains(&word.span.start)), Hazard::VariableName);
            }
            "printf" => self.mark(values_of(&["-v"], &arguments[..arguments.len().min(2)]), Hazard::VariableName),
            "[" | "test" => self.mark(values_of(&["-v"], arguments), Hazard::VariableName),
            "source" | "." => self.runs_input = arguments.first().is_some_and(|file| file.text == "/dev/stdin"),
            _ if DECLARATIONS.contains(&name) => self.declaration(arguments),
            _ => {}
        }
    }

    fn declaration(&mut self, arguments: &[Word]) {
        let has = |letters| arguments.iter().any(|word| has_option(word, letters));
        if has("i") {
            return self.mark(arguments, Hazard::Arithmetic);
        }
        // With these options, bash parses even a quoted value.
        let parses_values = has("aAn");
        let has_placeholder_in_name = |word: &Word| word.text.split('=').next().is_some_and(|name| name.contains('\0'));
        let parsed = arguments.iter().filter(|word| has_placeholder_in_name(word) || (parses_values && !word.is_array));
        self.mark(parsed, Hazard::VariableName);
    }

    fn program(&mut self, name: &str, arguments: &[Word]) {
        match name {
            "ssh" => self.ssh(arguments),
            "su" | "runuser" | "flock" | "script" => {
                self.mark(values_of(&["-c", "--command"], arguments), Hazard::ShellCommand);
            }
            "sbatch" | "qsub" | "bsub" => {
                self.mark(values_of(&["--wrap"], arguments), Hazard::ShellCommand);
                self.runs_input = true;
            }
            "watch" => self.mark(arguments, Hazard::Reparsed),
            "parallel" if !arguments.iter().any(|word| matches!(word.text.as_str(), "-q" | "--quote")) => {
                self.mark(arguments.iter().take_while(|word| !word.text.starts_with(":::")), Hazard::Reparsed);
            }
            _ => {}
        }
    }

    fn shell(&mut self, arguments: &[Word]) {
        let (mut runs_operand, mut reads_input) = (false, false);
        let mut words = arguments.iter();
        let operand = loop {
            let Some(word) = words.next() else { break None };
            if word.text == "--" {
                break words.next();
            } else if !word.text.starts_with(['-', '+']) {
                break Some(word);
            }
            runs_operand |= has_option(word, "c");
            reads_input |= has_option(word, "s");
            if has_option(word, "oO") || matches!(word.text.as_str(), "+o" | "+O" | "--rcfile" | "--init-file") {
                words.next();
            }
        };
        if runs_operand {
            self.mark(operand, Hazard::ShellCommand);
            // A placeholder that gives no word leaves the next one as the script.
            self.mark(words.next().filter(|_| operand.is_some_and(Word::is_one_placeholder)), Hazard::ShellCommand);
        } else if operand.is_some_and(Word::is_one_placeholder) && words.next().is_some_and(|next| next.text == "-c") {
            // The placeholder may be a script's name or options, so only a word with a space counts as code.
            self.mark(words.next().filter(|word| word.text.contains(' ')), Hazard::ShellCommand);
        } else {
            self.runs_input |= reads_input || operand.is_none_or(|file| file.text == "/dev/stdin");
        }
    }

    fn ssh(&mut self, arguments: &[Word]) {
        let mut host = 0;
        while let Some(option) = arguments.get(host).and_then(|word| word.text.strip_prefix('-')) {
            let value_follows =
                option.find(|c| SSH_OPTIONS_WITH_VALUE.contains(c)).is_some_and(|at| at + 1 == option.len());
            host += if value_follows { 2 } else { 1 };
        }
        let (local, remote) = arguments.split_at(arguments.len().min(host + 1));
        self.mark(local, Hazard::Reparsed);
        self.mark(remote, Hazard::Remote);
        self.runs_input |= remote.is_empty();
    }
}
