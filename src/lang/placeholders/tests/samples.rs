//! Awkward texts, and a way to see them arrive in a real interpreter.

use std::process::{Command, Stdio};

use bstr::ByteSlice;

const FRAGMENTS: &[&str] = &[
    "",
    "a",
    "b c",
    "1",
    "2",
    "-",
    "-n",
    "--x=y",
    " ",
    "\t",
    "\n",
    "\r",
    "\r\n",
    "'",
    "\"",
    "\"\"\"",
    "`",
    "\\",
    "\\\\",
    "\\\n",
    "\\n",
    "\\x41",
    "$",
    "$v",
    "${v}",
    "$(echo ran)",
    "`echo ran`",
    "$((1+1))",
    "$'",
    "(",
    ")",
    "{",
    "}",
    "{a,b}",
    "1..3",
    ",",
    "[",
    "]",
    "]]",
    "*",
    "?",
    "~",
    "!",
    "#",
    "#{1}",
    "%",
    "%s",
    "&",
    ";",
    ";;",
    "|",
    "<",
    ">",
    "=",
    "a=b",
    ":",
    "/",
    ".",
    "@a",
    "EOF",
    "\nEOF\n",
    "\tEOF",
    "EOF)",
    "E",
    "OF",
    "if",
    "esac",
    "é",
    "e\u{301}",
    "日本語",
    "עברית",
    "🧬",
    "\u{feff}",
    "\u{2028}",
    "\u{202e}",
    "\u{1}",
    "\u{7f}",
    "\u{1b}[0m",
];
const NOT_UTF8: &[&[u8]] = &[b"\xff", b"\xc3", b"\xe6\x97", b"\x80", b"\xed\xa0\x80"];

/// Each fragment alone, then seeded mixtures of them.
pub fn texts() -> Vec<Vec<u8>> {
    let fragments: Vec<&[u8]> = FRAGMENTS.iter().map(|text| text.as_bytes()).chain(NOT_UTF8.iter().copied()).collect();
    let mut random = fastrand::Rng::with_seed(1);
    let mut mixture =
        || (0..random.usize(2..7)).flat_map(|_| fragments[random.usize(..fragments.len())]).copied().collect();
    fragments.iter().map(|fragment| fragment.to_vec()).chain((0..120).map(|_| mixture())).collect()
}

pub const LOCALES: [&str; 2] = ["C", "C.UTF-8"];

/// Runs a script from a file in an empty folder, and returns what it prints.
pub fn run(command: &str, locale: &str, script: &[u8]) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("script"), script).unwrap();
    let words: Vec<&str> = command.split(' ').collect();
    let output = Command::new(words[0])
        .args(&words[1..])
        .arg("script")
        .current_dir(&folder)
        .env("LC_ALL", locale)
        .stdin(Stdio::null())
        .output()
        .unwrap_or_else(|error| panic!("can't run {command}: {error}"));
    assert!(output.status.success(), "{command} in {locale}: {}\n{:.200}", output.stderr.as_bstr(), script.as_bstr());
    output.stdout
}
