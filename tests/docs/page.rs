//! The pages of the manual, and their fenced blocks.

use std::fs;

use crate::common::repository;

pub struct Block {
    /// The page and the line.
    pub place: String,
    pub language: String,
    /// The name in a line before it that ends "`NAME`:".
    pub file: Option<String>,
    pub text: String,
}

/// The paths of the files in a folder of the repository that end so.
pub fn files_in(folder: &str, ending: &str) -> Vec<String> {
    let names = fs::read_dir(repository(folder)).unwrap().map(|entry| entry.unwrap().file_name());
    let mut paths: Vec<String> =
        names.map(|name| format!("{folder}/{}", name.display())).filter(|path| path.ends_with(ending)).collect();
    paths.sort();
    paths
}

pub fn all() -> Vec<String> {
    [".", "docs", "editors", "workflows"].into_iter().flat_map(|folder| files_in(folder, ".md")).collect()
}

pub fn read(page: &str) -> String {
    fs::read_to_string(repository(page)).unwrap()
}

pub fn blocks(page: &str) -> Vec<Block> {
    let text = read(page);
    let mut lines = (1..).zip(text.lines());
    let mut blocks = Vec::new();
    let mut file = None;
    while let Some((number, line)) = lines.next() {
        if let Some((indent, language)) = line.split_once("```").filter(|(indent, _)| indent.trim().is_empty()) {
            let body = lines.by_ref().map(|(_, line)| line).take_while(|line| line.trim() != "```");
            let text = body.map(|line| line.strip_prefix(indent).unwrap_or(line).to_owned() + "\n").collect();
            blocks.push(Block {
                place: format!("{page}:{number}"),
                language: language.into(),
                file: file.take(),
                text,
            });
        } else if !line.is_empty() {
            file = line.strip_suffix("`:").and_then(|start| start.rsplit('`').next()).map(String::from);
        }
    }
    blocks
}

#[test]
fn every_link_leads_to_a_file() {
    let link = regex::bytes::Regex::new(r"(?-u)\]\(([a-zA-Z0-9_./-]+)(#[a-z0-9_-]*)?\)").unwrap();
    let mut broken = Vec::new();
    for page in all() {
        let prose = blocks(&page).iter().fold(read(&page), |text, block| text.replace(&block.text, ""));
        for found in link.captures_iter(prose.as_bytes()) {
            let target = str::from_utf8(&found[1]).unwrap();
            if !repository(&page).with_file_name(target).exists() {
                broken.push(format!("{page}: {target}"));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}
