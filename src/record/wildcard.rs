//! A shell's wildcard, such as `counts/*.txt`, and the files that it matches.

use std::collections::BTreeMap;
use std::fmt;
use std::rc::Rc;

use bstr::{BString, ByteSlice};
use minicbor::{Decode, Encode};

use super::{as_path, by_serde, refresh_folder};
use crate::sys::file::matches_wildcard;

const SPECIAL: &[u8] = b"*?[\\";

/// The entries of a folder, each with whether it is a folder or a link to one.
pub type FolderNames = BTreeMap<BString, bool>;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
pub struct Wildcard {
    /// A normal path, taken as it is.
    #[cbor(n(0), with = "by_serde")]
    pub folder: BString,
    /// For the paths within it. With a slash at its end, it matches only folders.
    #[cbor(n(1), with = "by_serde")]
    pub pattern: BString,
}

impl Wildcard {
    /// `None` if `path` has no wildcard.
    pub fn parse(path: &[u8]) -> Option<Self> {
        let (folder, pattern) = match path[..path.find_byteset(b"*?[")?].rfind_byte(b'/') {
            Some(slash) => (&path[..slash.max(1)], &path[slash + 1..]),
            None => (b".".as_slice(), path),
        };
        Some(Self { folder: folder.into(), pattern: pattern.into() })
    }

    /// What the paths of all matches start with, within the folder.
    pub fn plain_start(&self) -> &[u8] {
        plain_start(&self.pattern)
    }

    fn parts(&self) -> impl Iterator<Item = &[u8]> {
        self.pattern.split_str("/").filter(|part| !part.is_empty())
    }

    /// The start of `within` that is a match, if it is one or lies in one.
    pub fn match_above<'a>(&self, within: &'a [u8]) -> Option<&'a [u8]> {
        let end = within.find_iter("/").nth(self.parts().count().saturating_sub(1)).unwrap_or(within.len());
        matches_wildcard(self.pattern.trim_end_with(|it| it == '/'), &within[..end]).then(|| &within[..end])
    }

    /// Whether matches may lie in the folder `within`.
    pub fn enters(&self, within: &[u8]) -> bool {
        let mut parts = self.parts();
        within.split_str("/").all(|name| parts.next().is_some_and(|part| matches_wildcard(part, name)))
    }

    /// The matches by their paths within the folder, sorted. `list` gives a folder's entries.
    pub fn expand(&self, mut list: impl FnMut(&[u8]) -> Rc<FolderNames>) -> Vec<BString> {
        let (mut found, mut parts) = (vec![BString::from(".")], self.parts().peekable());
        while let Some(part) = parts.next() {
            let (start, wants_folder) = (plain_start(part), parts.peek().is_some() || self.pattern.ends_with(b"/"));
            let end = &part[part.rfind_byteset(b"*?]\\").map_or(0, |last| last + 1)..];
            for within in std::mem::take(&mut found) {
                let names = list(&join(&self.folder, &within));
                let candidates = names.range(BString::from(start)..).take_while(|(name, _)| name.starts_with(start));
                let matching = candidates.filter(|(name, is_folder)| {
                    (**is_folder || !wants_folder) && name.ends_with(end) && matches_wildcard(part, name)
                });
                found.extend(matching.map(|(name, _)| join(&within, name)));
            }
        }
        found.sort_unstable();
        found
    }
}

impl fmt::Display for Wildcard {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        join(&self.folder, &self.pattern).fmt(f)
    }
}

fn plain_start(pattern: &[u8]) -> &[u8] {
    &pattern[..pattern.find_byteset(SPECIAL).unwrap_or(pattern.len())]
}

/// A pattern that matches just this text.
pub fn escape(text: &[u8]) -> Vec<u8> {
    text.iter().flat_map(|byte| SPECIAL.contains(byte).then_some(b'\\').into_iter().chain([*byte])).collect()
}

/// The path of `within` in a normal `folder`. Either may be `.`.
pub fn join(folder: &[u8], within: &[u8]) -> BString {
    match (folder, within) {
        (b".", other) | (other, b".") => other.into(),
        _ => [folder.strip_suffix(b"/").unwrap_or(folder), within].join(&b'/').into(),
    }
}

/// A folder that can't be listed has none.
pub fn names_in(folder: &[u8]) -> FolderNames {
    refresh_folder(as_path(folder));
    let named = |entry: std::fs::DirEntry| {
        let is_folder = entry.file_type().is_ok_and(|it| it.is_dir() || it.is_symlink() && entry.path().is_dir());
        (entry.file_name().into_encoded_bytes().into(), is_folder)
    };
    as_path(folder).read_dir().into_iter().flatten().flatten().map(named).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_matches_what_bash_does() {
        let top = tempfile::tempdir().unwrap();
        let bash = |script: &str| {
            let mut bash = std::process::Command::new("bash");
            bash.args(["-O", "nullglob", "-c", script]).env("LC_ALL", "C").current_dir(&top).output().unwrap().stdout
        };
        bash("mkdir -p a/x b c.txt; touch a/1.txt a/x/2.txt b/3.txt b/.4.txt 5.txt 5.csv '[6].txt'; ln -s a link");
        for pattern in ["*", "*.txt", "*/", "*/*.txt", "[ab]/?.*", "*/x/*", "5*", "\\[6*", "*.none", "*/.*.txt"] {
            let wildcard = Wildcard { folder: top.path().to_str().unwrap().into(), pattern: pattern.into() };
            let listed = bash(&format!("for path in {pattern}; do echo \"${{path%/}}\"; done"));
            let found = wildcard.expand(|folder| names_in(folder).into());
            assert_eq!(found, Vec::from_iter(listed.lines()), "{pattern}");
            assert!(found.iter().all(|path| wildcard.match_above(&join(path, b"deeper")) == Some(path)), "{pattern}");
        }
    }
}
