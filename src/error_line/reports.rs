//! Reads the reports with which R, Python, Java, Node and Rust end a program.

use super::wording::{is_frame, is_trailer};

/// R breaks a long error after the call, and its packages add a line for each cause.
const MOST_R_LINES: usize = 5;

pub struct CrashReport {
    pub message: String,
    /// The index of the line after it.
    pub end: usize,
}

pub fn last(lines: &[&str]) -> Option<CrashReport> {
    let readers = [r_error, python_exception, exception_above_frames, rust_panic];
    readers.into_iter().filter_map(|read| read(lines)).max_by_key(|report| report.end)
}

fn is_indented(line: &str) -> bool {
    line.starts_with([' ', '\t'])
}

fn r_error(lines: &[&str]) -> Option<CrashReport> {
    let halted = lines.iter().rposition(|line| *line == "Execution halted")?;
    // R doesn't start a new line after a progress bar or the like.
    let start_in = |line: &str| line.find("Error in ").or_else(|| line.find("Error:").filter(|_| !is_indented(line)));
    let (first, column) = (0..halted).rev().find_map(|index| Some((index, start_in(lines[index])?)))?;
    let is_addition = |line: &str| {
        ["Calls:", "In addition:", "Backtrace:", "Warning message", "Run `rlang::"]
            .iter()
            .any(|it| line.starts_with(it))
    };
    let rest = lines[first + 1..halted].iter().copied().take_while(|line| !is_addition(line));
    let is_in_word = lines[first][..column].ends_with(char::is_alphabetic);
    let head = if is_in_word { lines[first] } else { &lines[first][column..] };
    let parts: Vec<&str> = [head].into_iter().chain(rest).take(MOST_R_LINES).map(str::trim).collect();
    Some(CrashReport { message: parts.join(" "), end: halted + 1 })
}

fn python_exception(lines: &[&str]) -> Option<CrashReport> {
    // Python also prints exceptions that it ignores as it shuts down.
    let is_ignored = |index: usize| lines[..index].last().is_some_and(|line| line.starts_with("Exception ignored"));
    let starts = |&index: &usize| lines[index].ends_with("Traceback (most recent call last):") && !is_ignored(index);
    let start = (0..lines.len()).rfind(starts).filter(|&start| !is_indented(lines[start]))?;
    let at = (start + 1..lines.len()).find(|&index| !is_indented(lines[index]))?;
    // Some messages start on the line below.
    let end = lines.len().min(at + if lines[at].ends_with(':') { 2 } else { 1 });
    let message = lines[at..end].iter().map(|line| line.trim()).collect::<Vec<_>>().join(" ");
    let ignored = (end..lines.len()).rfind(|&index| is_ignored(index));
    let last_ignored = ignored.and_then(|start| (start + 1..lines.len()).find(|&index| !is_indented(lines[index])));
    Some(CrashReport { message, end: last_ignored.map_or(end, |index| index + 1) })
}

/// Java's and Node's. Of Java's chain of causes this finds the last, which is the root cause.
fn exception_above_frames(lines: &[&str]) -> Option<CrashReport> {
    const LONGEST_MESSAGE: usize = 5;
    let end = lines.iter().rposition(|line| is_frame(line))? + 1;
    let names_exception =
        |line: &&&str| line.split([' ', ':']).any(|word| word.ends_with("Exception") || word.ends_with("Error"));
    let above = lines[..end].iter().rev().filter(|line| !is_indented(line) && !is_trailer(line));
    let line = above.take(LONGEST_MESSAGE).find(names_exception)?;
    // A thread's name differs from task to task.
    let in_thread = line.strip_prefix("Exception in thread \"").and_then(|rest| Some(rest.split_once("\" ")?.1));
    Some(CrashReport { message: in_thread.or(line.strip_prefix("Caused by: ")).unwrap_or(line).to_owned(), end })
}

fn rust_panic(lines: &[&str]) -> Option<CrashReport> {
    let at = lines.iter().rposition(|line| line.starts_with("thread '") && line.contains(" panicked at "))?;
    let message = lines.get(at + 1).filter(|_| lines[at].ends_with(':'))?;
    let end = lines.iter().rposition(|line| is_frame(line)).map_or(0, |frame| frame + 1);
    Some(CrashReport { message: (*message).to_owned(), end: end.max(at + 2) })
}
