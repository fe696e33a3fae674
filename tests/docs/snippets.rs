//! Every block marked `flow` is a whole workflow that runs in an empty folder.

use crate::common::Project;
use crate::page::{self, Block};

fn needs_only_bash(block: &Block) -> bool {
    let is_other = |line: &str| ["python:", "R:", "script \""].iter().any(|start| line.trim_start().starts_with(start));
    !block.text.lines().any(is_other)
}

fn run_all(wanted: impl Fn(&Block) -> bool) {
    let blocks = page::all().into_iter().flat_map(|path| page::blocks(&path));
    let snippets: Vec<Block> = blocks.filter(|block| block.language == "flow" && wanted(block)).collect();
    assert!(!snippets.is_empty());
    let mut faults = String::new();
    for snippet in snippets {
        let ran = Project::empty().write("w.flow", &snippet.text).flow("run w.flow");
        if ran.status != 0 {
            faults += &format!("{} exited with {}:\n{}\n", snippet.place, ran.status, ran.text());
        }
    }
    assert!(faults.is_empty(), "{faults}");
}

#[test]
fn those_in_bash_run() {
    run_all(needs_only_bash);
}

#[test]
#[ignore = "needs Python and R"]
fn those_in_other_languages_run() {
    run_all(|block| !needs_only_bash(block));
}
