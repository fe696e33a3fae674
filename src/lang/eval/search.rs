//! `glob` and `match`: finding files by a pattern.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::LazyLock;

use bstr::ByteSlice;
use itertools::Itertools;
use regex::bytes::{Regex, RegexBuilder};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Answer, Evaluator, bytes};
use crate::lang::function::Function;
use crate::lang::{Bytes, Diagnostic, Fields, Span, Value};
use crate::record::{STATE_FOLDER, as_path};

const WILDCARDS: &[u8] = b"*?[{<\\";
/// Carries a capture through the translation of a glob into a regular expression.
const CAPTURE_MARK: &str = "zFLOWCAPTUREz";

static CAPTURE: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new("(?-u)<([A-Za-z_][A-Za-z0-9_]*)>").ok());

/// Compiled patterns, by their text and whether they capture.
#[derive(Default)]
pub struct Matchers(RefCell<FxHashMap<PatternKey, Rc<Regex>>>);

type PatternKey = (Vec<u8>, bool);

impl Matchers {
    fn get(&self, pattern: &[u8], captures: bool) -> Answer<Rc<Regex>> {
        let key = (pattern.to_vec(), captures);
        if let Some(known) = self.0.borrow().get(&key) {
            return Ok(known.clone());
        }
        let marked = CAPTURE.as_ref().filter(|_| captures).map(|it| it.replace_all(pattern, CAPTURE_MARK.as_bytes()));
        let bad = |error: &dyn std::fmt::Display| Diagnostic::new(format!("this is not a pattern: {error}"));
        let text = marked.as_deref().unwrap_or(pattern).to_str_lossy();
        let glob =
            globset::GlobBuilder::new(&text).literal_separator(true).build().map_err(|error| bad(error.kind()))?;
        let expression = glob.regex().replace(CAPTURE_MARK, "([^/]+)");
        let matcher =
            Rc::new(RegexBuilder::new(&expression).dot_matches_new_line(true).build().map_err(|it| bad(&it))?);
        self.0.borrow_mut().insert(key, matcher.clone());
        Ok(matcher)
    }
}

fn all_capture_names(pattern: &[u8]) -> Vec<String> {
    let found = CAPTURE.iter().flat_map(|capture| capture.captures_iter(pattern));
    found.map(|found| found[1].to_str_lossy().into_owned()).collect()
}

/// The fields that `match` gives before `path`.
pub fn capture_names(pattern: &[u8]) -> Vec<String> {
    all_capture_names(pattern).into_iter().unique().collect()
}

/// One component of a pattern. `None` is `**`.
struct Level {
    matcher: Option<Rc<Regex>>,
    sees_hidden: bool,
}

pub struct Search {
    /// The folder that the pattern starts in: empty, or ending in a slash.
    pub base: Vec<u8>,
    /// The plain text that every match ends with.
    pub ending: Vec<u8>,
    pub shown: String,
    whole: Rc<Regex>,
    levels: Vec<Level>,
}

impl Search {
    /// Whether a path within [`Search::base`] matches.
    pub fn matches(&self, within: &[u8]) -> bool {
        let is_hidden = within.split_str("/").any(|name| name.starts_with(b"."));
        self.whole.is_match(within) && (!is_hidden || self.levels.iter().any(|level| level.sees_hidden))
    }

    /// Whether it looks inside this folder within [`Search::base`].
    pub fn enters(&self, folder: &[u8]) -> bool {
        let mut levels = self.levels.iter();
        for name in folder.split_str("/") {
            match levels.next().map(|level| &level.matcher) {
                Some(None) => return true,
                Some(Some(matcher)) if matcher.is_match(name) => {}
                _ => return false,
            }
        }
        levels.next().is_some()
    }

    /// What matches on disk, by its path within [`Search::base`].
    pub fn walk(&self) -> io::Result<Vec<Vec<u8>>> {
        let mut walk = FolderWalk { search: self, found: Vec::new(), links: BTreeSet::new(), entered: Vec::new() };
        let mut unlisted = vec![(Vec::new(), 0)];
        while let Some((folder, depth)) = unlisted.pop() {
            walk.list(folder, depth, &mut unlisted)?;
        }
        walk.follow_links()?;
        Ok(walk.found)
    }
}

/// A folder by its path within the base, which is empty or ends in a slash, and the level of the pattern that its entries must match.
type FolderAtLevel = (Vec<u8>, usize);

struct FolderWalk<'a> {
    search: &'a Search,
    found: Vec<Vec<u8>>,
    /// Links to folders that `**` has come to.
    links: BTreeSet<FolderAtLevel>,
    /// The folders that `**` has listed.
    entered: Vec<FolderAtLevel>,
}

impl FolderWalk<'_> {
    fn path_of(&self, within: &[u8]) -> PathBuf {
        as_path(&[&self.search.base, within, b"."].concat()).to_owned()
    }

    /// Links come last, and only if they lead somewhere new. So no file is found twice, and a circle ends.
    fn follow_links(&mut self) -> io::Result<()> {
        let mut visited = FxHashSet::default();
        while let Some(link) = self.links.pop_first() {
            for (folder, depth) in std::mem::take(&mut self.entered) {
                visited.extend(self.path_of(&folder).canonicalize().map(|real| (real, depth)));
            }
            let (target, base) = (self.path_of(&link.0).canonicalize()?, self.path_of(b"").canonicalize()?);
            if base.starts_with(&target) {
                continue;
            }
            let mut unlisted = vec![link];
            while let Some((folder, depth)) = unlisted.pop() {
                let is_any_depth = self.search.levels.get(depth).is_some_and(|level| level.matcher.is_none());
                if !is_any_depth || self.path_of(&folder).canonicalize().is_ok_and(|it| visited.insert((it, depth))) {
                    self.list(folder, depth, &mut unlisted)?;
                }
            }
            self.entered.clear();
        }
        Ok(())
    }

    fn list(&mut self, folder: Vec<u8>, depth: usize, unlisted: &mut Vec<FolderAtLevel>) -> io::Result<()> {
        let Some(level) = self.search.levels.get(depth) else { return Ok(()) };
        let is_last = depth + 1 == self.search.levels.len();
        if level.matcher.is_none() {
            unlisted.push((folder.clone(), depth + 1));
            self.entered.push((folder.clone(), depth));
        }
        let entries = match std::fs::read_dir(self.path_of(&folder)) {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => return Ok(()),
            listed => listed?,
        };
        for entry in entries {
            let entry = entry?;
            let name = entry.file_name();
            let path = |end: &[u8]| [&folder, name.as_bytes(), end].concat();
            match &level.matcher {
                _ if name.as_bytes().starts_with(b".") && (!level.sees_hidden || name == STATE_FOLDER) => {}
                None if entry.file_type()?.is_dir() => unlisted.push((path(b"/"), depth)),
                None if entry.file_type()?.is_symlink() && entry.path().is_dir() => {
                    self.links.insert((path(b"/"), depth));
                }
                Some(matcher) if !matcher.is_match(name.as_bytes()) => {}
                _ if is_last => self.found.push(path(b"")),
                Some(_) => unlisted.push((path(b"/"), depth + 1)),
                None => {}
            }
        }
        Ok(())
    }
}

pub fn search(
    evaluator: &Evaluator,
    function: Function,
    [folder, pattern]: [&Value; 2],
    may_be_empty: bool,
    span: &Span,
) -> Answer<Value> {
    let (typed, captures) = (bytes(pattern)?, function == Function::Match);
    let typed = typed.strip_suffix(b"/").unwrap_or(typed);
    // A folder that was put into the pattern is a name, whatever characters it has.
    let inserted = match pattern.plain() {
        Value::Phrase(phrase) => phrase.files.iter().filter_map(Value::bytes).find(|path| typed.starts_with(path)),
        _ => None,
    };
    let skipped = inserted.map_or(0, |path| path.len());
    let plain = typed[skipped..].find_byteset(WILDCARDS).map_or(typed.len(), |wildcard| skipped + wildcard);
    let (start, rest) = typed.split_at(typed[..plain].rfind_byte(b'/').map_or(0, |slash| slash + 1));
    let base = match folder {
        _ if folder.is_none() || &**bytes(folder)? == b"." => start.to_vec(),
        _ => [bytes(folder)?.trim_end_with(|c| c == '/'), b"/", start].concat(),
    };
    let level = |part: &[u8]| {
        let matcher = (part != b"**").then(|| evaluator.values.matchers.get(part, captures)).transpose()?;
        Ok(Level { matcher, sees_hidden: part.starts_with(b".") })
    };
    let mut parts: Vec<&[u8]> = rest.split_str("/").collect();
    // Each further `**` would walk every folder again from each of those above it.
    parts.dedup_by(|part, before| *part == b"**" && *before == b"**");
    let search = Rc::new(Search {
        shown: [&base, rest].concat().to_str_lossy().into_owned(),
        ending: rest[rest.rfind_byteset(b"*?]}>\\").map_or(0, |wildcard| wildcard + 1)..].to_vec(),
        whole: evaluator.values.matchers.get(rest, captures)?,
        levels: parts.into_iter().map(level).collect::<Answer<_>>()?,
        base,
    });
    let mut paths = evaluator.world.find(evaluator.asker, &search, span)?;
    paths.sort_unstable();
    paths.dedup();
    let found = if captures { records(&search, rest, paths) } else { paths.into_iter().map(Value::File).collect() };
    if found.is_empty() && !may_be_empty {
        let error = Diagnostic::new(format!("no file matches {}", search.shown));
        return Err(error
            .help("paths start at the folder where flow runs; if none is fine, add `empty = true`")
            .into());
    }
    Ok(Value::list(found))
}

fn records(search: &Search, pattern: &[u8], paths: Vec<Bytes>) -> Vec<Value> {
    let (uses, names) = (all_capture_names(pattern), capture_names(pattern));
    let fields = Fields::new(names.iter().cloned().chain(["path".to_owned()]).collect(), None);
    let record = |path: Bytes| {
        let captured = search.whole.captures(&path[search.base.len()..])?;
        let value = |name: &String| {
            let mut values =
                uses.iter().zip(captured.iter().skip(1)).filter(|(used, _)| *used == name).map(|(_, it)| it);
            let first = values.next()??.as_bytes();
            values.all(|other| other.is_some_and(|other| other.as_bytes() == first)).then(|| Value::Data(first.into()))
        };
        let values: Vec<Value> = names.iter().map(value).collect::<Option<_>>()?;
        Some(Value::record(fields.clone(), values.into_iter().chain([Value::File(path.clone())])))
    };
    paths.into_iter().filter_map(record).collect()
}
