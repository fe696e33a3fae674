//! Tells from one line's wording whether it may say what went wrong.

/// The beginnings of lines that interpreters and launchers add after any error.
const TRAILERS: &[&str] = &[
    "Execution halted",
    "Calls: ",
    "In addition: Warning",
    "stack backtrace:",
    "Stack backtrace:",
    "note: run with `RUST_BACKTRACE",
    "note: Some details are omitted",
    "Node.js v",
    "srun: Terminating ",
    "srun: Job step aborted",
    "srun: launch/slurm: ",
    "ERROR conda.cli.main_run",
    "Primary job  terminated normally",
    "a non-zero exit code. Per user-direction",
    "mpirun detected that one or more processes exited",
    "the job to be terminated. The first process",
    "Process name: [[",
    "Exit code:  ",
];
const EXIT_WORDS: &str = "abort aborted aborting bye exit exited exiting halted halting quit quitting stopping \
    terminated terminating";
const ERROR_WORDS: &str = "cannot can't couldn't denied error exception failed failure fatal invalid missing unable";
/// The other words of lines that give no reason, such as "Exiting due to previous errors".
const FILLERS: &str = "a above an because by caused command critical details due encountered errors execution for \
    has info job log now occurred of on pipeline previous process program run see the to warn warning was will with";
const DATE_WORDS: &str = "jan feb mar apr may jun jul aug sep oct nov dec mon tue wed thu fri sat sun am pm utc t z";

fn words(line: &str) -> impl Iterator<Item = &str> {
    line.split(|c: char| !c.is_alphabetic() && c != '\'').filter(|word| !word.is_empty())
}

fn is_among(list: &str, word: &str) -> bool {
    list.split(' ').any(|known| known.eq_ignore_ascii_case(word))
}

/// A line of a stack trace of Java, Node or Rust.
pub fn is_frame(line: &str) -> bool {
    let text = line.trim_start();
    let is_numbered = text.split_once(": ").is_some_and(|(number, _)| number.parse::<u16>().is_ok());
    text.len() < line.len() && (text.starts_with("at ") || text.starts_with("... ") || is_numbered)
}

pub fn is_trailer(line: &str) -> bool {
    let text = line.trim_start();
    // `make: *** No rule to make target` is an error of make's own.
    let is_makes = (text.starts_with("make") || text.starts_with("gmake"))
        && [": *** [", ": *** Waiting", ": *** Deleting", ": Leaving directory"].iter().any(|it| text.contains(it));
    is_makes
        || is_frame(line)
        || super::is_remark(line)
        || TRAILERS.iter().any(|start| text.starts_with(start))
        || text.starts_with("srun: error: ") && (text.contains("Exited with exit code") || text.ends_with("Terminated"))
        || text.starts_with("Try '") && text.contains("--help")
        || !text.contains(char::is_alphanumeric)
}

/// Such as "Exiting." or "12:00:03 FATAL ERROR, exiting", which give no reason.
pub fn only_announces_failure(line: &str) -> bool {
    let is_empty_word = |word| [EXIT_WORDS, ERROR_WORDS, FILLERS, DATE_WORDS].iter().any(|list| is_among(list, word));
    // A time stamp comes first. A number that comes later may be the reason, as in "Error 404".
    let has_code = line.trim_end_matches(['.', '!', ')', ']']).ends_with(|c: char| c.is_ascii_digit());
    let is_exit_status = |word| is_among("code status", word) && says_it_exits(line);
    words(line).all(|word| is_empty_word(word) || is_exit_status(word))
        && (says_it_exits(line) || !has_code && (mentions_error(line) || line == "Caused by:"))
}

pub fn says_it_exits(line: &str) -> bool {
    words(line).any(|word| is_among(EXIT_WORDS, word))
}

pub fn mentions_error(line: &str) -> bool {
    words(line).any(|word| is_among(ERROR_WORDS, word))
        || ["No such ", "no such ", "not found", "ould not "].iter().any(|phrase| line.contains(phrase))
}

/// A line that is labelled as an error, or in the form `tool: cannot ...`.
pub fn is_complaint(line: &str) -> bool {
    let is_from_tool = line.split_once(": ").is_some_and(|(tool, _)| !tool.contains(' '));
    words(line).any(|word| matches!(word, "ERROR" | "FATAL" | "CRITICAL"))
        || words(line).next().is_some_and(|first| is_among("error fatal", first)) && !line.starts_with(' ')
        || is_from_tool && mentions_error(line)
}
