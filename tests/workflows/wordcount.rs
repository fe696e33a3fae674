use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fs;

use crate::common::repository;
use crate::examples;

fn ranking(text: &str, min_letters: usize, top: usize) -> String {
    let mut counts: BTreeMap<String, u32> = BTreeMap::new();
    for word in text.split(|c: char| !c.is_ascii_alphabetic()).filter(|word| word.len() >= min_letters) {
        *counts.entry(word.to_lowercase()).or_default() += 1;
    }
    let mut counts: Vec<(String, u32)> = counts.into_iter().collect();
    counts.sort_by_key(|(_, count)| Reverse(*count));
    counts.iter().take(top).map(|(word, count)| format!("{count:7} {word}\n")).collect()
}

#[test]
fn the_readmes_first_command_ranks_the_words_of_the_docs() {
    let project = examples();
    let mut pages = Vec::new();
    for entry in fs::read_dir(repository("docs")).unwrap() {
        let name = entry.unwrap().file_name().into_string().unwrap();
        if name.ends_with(".md") {
            let text = fs::read_to_string(repository("docs").join(&name)).unwrap();
            project.write(format!("docs/{name}"), &text);
            pages.push((name, text));
        }
    }

    project.flow("run wordcount.flow --mem 40G --walltime 12h").succeeds();

    for (name, text) in &pages {
        assert_eq!(project.read(format!("results/top/{name}.txt")), ranking(text, 5, 20), "{name}");
    }
    let all: Vec<&str> = pages.iter().map(|(_, text)| text.as_str()).collect();
    assert_eq!(project.read("results/top-words.txt"), ranking(&all.join("\n"), 5, 20));
    assert_eq!(project.flow("plan wordcount.flow --json").json()["to_run"], 0);
}

#[test]
fn it_takes_empty_files_odd_names_and_a_last_line_with_no_end() {
    let project = examples();
    project.write("it's $mine.txt", "Tea for two, two for TEA").write("empty.txt", "");
    project.flow(r#"run wordcount.flow --documents "it's \$mine.txt" empty.txt --min_letters 3 --top 2"#).succeeds();
    assert_eq!(project.read("results/top-words.txt"), "      2 for\n      2 tea\n");
}
