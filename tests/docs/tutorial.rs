//! Types what the tutorial says to type, and expects what it shows.

use std::path::PathBuf;

use regex::bytes::Regex;

use crate::common::Project;
use crate::page;

/// Whole lines must be equal, but for durations and the lines that only a slow run prints. `...` stands for any number of lines.
fn is_shown(shown: &str, printed: &str) -> bool {
    let duration = Regex::new(r"(?-u)\b([0-9]+m)?[0-9.]+[sm]\b").unwrap();
    let timeless = |text: &str| String::from_utf8(duration.replace_all(text.as_bytes(), b"TIME").into()).unwrap();
    let line = |line: &str| if line == "..." { "(.*\n)*".to_owned() } else { regex::escape(line) + "\n" };
    let pattern: String = timeless(shown).lines().map(line).collect();
    let printed: String = timeless(printed).split_inclusive('\n').filter(|line| !line.starts_with("[TIME] ")).collect();
    Regex::new(&format!("(?-u)^{pattern}$")).unwrap().is_match(printed.as_bytes())
}

#[test]
fn replays() {
    let project = Project::empty();
    let mut folder = PathBuf::from(".");
    let mut failures = 0;
    for block in page::blocks("docs/tutorial.md") {
        if let Some(file) = block.file.filter(|_| block.language != "console") {
            project.write(folder.join(file), &block.text);
        }
        if block.language != "console" {
            continue;
        }
        for exchange in format!("\n{}", block.text.trim_end()).split("\n$ ").skip(1) {
            let (command, shown) = exchange.split_once('\n').unwrap_or((exchange, ""));
            let ran = project.bash(&format!("cd {}; exec 2>&1; {command}", folder.display()));
            let context =
                format!("{}: `{command}` exited with {} and printed:\n{}", block.place, ran.status, ran.stdout);
            let should_fail = command.starts_with("flow run") && shown.contains("failed");
            assert_eq!(ran.status, i32::from(should_fail), "{context}");
            assert!(is_shown(shown, &ran.stdout), "{context}");
            failures += ran.status;
            folder.extend(command.strip_prefix("cd "));
        }
    }
    assert_eq!(failures, 1);
}
