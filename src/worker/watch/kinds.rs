//! Works out which files a task was looking for when it listed a folder, from those that it went on to read.

use std::collections::BTreeMap;

use bstr::{BString, ByteSlice};

use crate::record::{escape, is_index};

const COMPRESSED: [&str; 5] = [".gz", ".bz2", ".xz", ".zst", ".bgz"];
const SEPARATORS: &[u8] = b"._-";

/// An entry of the folder.
pub struct Entry {
    pub name: BString,
    pub is_folder: bool,
    /// The task read the file, or went into the folder.
    pub is_used: bool,
}

/// `.txt`, `.fq.gz`, or nothing.
fn ending(name: &[u8]) -> &[u8] {
    let last_dot = |name: &[u8]| name.rfind_byte(b'.').filter(|dot| *dot > 0);
    let Some(dot) = last_dot(name) else { return b"" };
    let is_compressed = COMPRESSED.iter().any(|it| it.as_bytes() == &name[dot..]);
    &name[last_dot(&name[..dot]).filter(|_| is_compressed).unwrap_or(dot)..]
}

/// The widest patterns that match the used entries of some kind, and no unused one. But if all of them start with
/// one of the task's `loop_values`, it is taken to be looking for those, even while there are no others.
pub fn patterns(entries: &[Entry], loop_values: &[&[u8]]) -> Vec<BString> {
    let mut kinds = BTreeMap::<(bool, &[u8]), Vec<&[u8]>>::new();
    for entry in entries.iter().filter(|entry| entry.is_used) {
        let ending = if entry.is_folder { b"" } else { ending(&entry.name) };
        kinds.entry((entry.is_folder, ending)).or_default().push(&entry.name);
    }
    let mut patterns = Vec::new();
    for ((is_folder, ending), used) in kinds {
        let rivals = || entries.iter().filter(|it| !it.is_used && (it.is_folder || !is_folder && !is_index(&it.name)));
        let is_exact = |(start, end): &(&[u8], &[u8])| {
            let fits = |name: &[u8]| name.starts_with(start) && name.ends_with(end);
            used.iter().all(|name| fits(name)) && !rivals().any(|it| fits(&it.name))
        };
        let (name, all) = (used[0], (b"".as_slice(), ending));
        let cuts = || (1..name.len() - ending.len()).filter(|at| SEPARATORS.contains(&name[*at]));
        // As in `S1_*.fq` and `*_R1.fq`.
        let by_start = || cuts().map(|at| (&name[..=at], ending)).find(is_exact);
        let by_end = || cuts().rev().map(|at| (b"".as_slice(), &name[at..])).find(is_exact);
        let own =
            cuts().find(|at| loop_values.contains(&&name[..*at])).map(|at| (&name[..=at], ending)).filter(is_exact);
        let found = if own.is_some() || is_exact(&all) { [own.or(Some(all)), None] } else { [by_start(), by_end()] };
        let slash: &[u8] = if is_folder { b"/" } else { b"" };
        patterns.extend(
            found
                .into_iter()
                .flatten()
                .map(|(start, end)| [&escape(start), &b"*"[..], &escape(end), slash].concat().into()),
        );
    }
    patterns
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kind_counts_if_all_of_it_was_used() {
        for (names, expected) in [
            ("+a.txt +b.txt README c.csv", "*.txt"),
            ("+a.txt b.txt", ""),
            ("+a.fq.gz b.vcf.gz", "*.fq.gz"),
            ("+S1_L1.fq +S1_L2.fq S2_L1.fq", "S1_*.fq"),
            ("+a_R1.fq a_R2.fq +b_R1.fq b_R2.fq", "*_R1.fq"),
            ("+T_L1.fq", "T_*.fq"),
            ("+part_aa +part_ab README.md", "part_*"),
            ("+xaa +xab", "*"),
            ("+a/ +b/ notes.txt", "*/"),
            ("+a/ b/", ""),
        ] {
            let entry = |name: &str| Entry {
                name: name.trim_matches(['+', '/']).into(),
                is_folder: name.ends_with('/'),
                is_used: name.starts_with('+'),
            };
            let entries: Vec<Entry> = names.split(' ').map(entry).collect();
            assert_eq!(bstr::join(" ", patterns(&entries, &[b"T"])).as_bstr(), expected, "{names}");
        }
    }
}
