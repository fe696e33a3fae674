//! Turns the folders that a task listed into wildcards, so that a new file of the kind that it used wakes it.

use bstr::{BString, ByteSlice};
use rustc_hash::FxHashSet;

use super::kinds::{self, Entry};
use super::log::{Access, Listed, Lister};
use super::task_paths::TaskPaths;
use crate::lang::Bytes;
use crate::plan::within;
use crate::record::{
    Evidence, FileMetadata, Matches, ReadSet, Seen, Stat, WatchSpec, Wildcard, folder_of, is_cache, join, names_in,
};
use crate::sys::file::matches_wildcard;

/// A folder that the task listed.
pub struct Listing {
    pub folder: Bytes,
    pub how: Listed,
    /// The task made the folder.
    pub is_new: bool,
}

pub fn expand_now(wildcard: &Wildcard) -> Matches {
    Matches {
        names: wildcard.expand(|folder| names_in(folder).into()),
        wildcard: wildcard.clone(),
        evidence: Evidence::Used,
    }
}

fn path_within<'a>(folder: &[u8], path: &'a [u8]) -> Option<&'a [u8]> {
    if folder == b"." { Some(path).filter(|path| !path.starts_with(b"/")) } else { within(folder, path) }
}

/// The wildcards that are known for sure: those of the script, if their folder was really listed, and those that were
/// given to `glob`. `at_start` is what the former matched. With `has_unwatched`, any may have been used.
pub fn known_wildcards(
    task: &TaskPaths,
    at_start: &[Matches],
    listings: &[Listing],
    has_unwatched: bool,
) -> Vec<Matches> {
    let was_used = |Matches { wildcard, names, .. }: &&Matches| {
        let is_listed = listings.iter().any(|it| task.real_folder(&it.folder) == task.real_folder(&wildcard.folder));
        has_unwatched || is_listed || names.is_empty() && wildcard.folder != "."
    };
    let globbed = task.accesses.patterns.iter().filter_map(|pattern| Wildcard::parse(pattern));
    let all = at_start.iter().filter(was_used).cloned().chain(globbed.map(|it| expand_now(&it)));
    let mut all: Vec<Matches> = all.filter(|it| task.is_data_folder(&it.wildcard.folder)).collect();
    all.retain_mut(|Matches { wildcard, names, .. }| {
        names.retain(|name| {
            let path = join(&wildcard.folder, name);
            !task.is_in_output(&path) && (!task.access(&path).is_written() || FileMetadata::own(&path).is_ok())
        });
        // One that matches only what the task made itself is about those files, as in `mv *.html out/`.
        let is_made = |(path, access): (&Bytes, &Access)| {
            let is_match = path_within(&wildcard.folder, path).is_some_and(|it| wildcard.match_above(it) == Some(it));
            access.is_created && is_match && !task.is_in_output(path)
        };
        let is_for_own_files = names.is_empty() && task.accesses.paths.iter().any(is_made);
        !is_for_own_files && !task.is_in_declared_folder(&wildcard.folder) && !task.is_in_output(&wildcard.folder)
    });
    all
}

/// The matches that no process was seen to read, for a task with a program that may have.
pub fn unread_matches<'a>(task: &'a TaskPaths, matches: &'a Matches) -> impl Iterator<Item = Seen> {
    let paths = matches.names.iter().map(|name| join(&matches.wildcard.folder, name));
    paths.filter(|path| !task.is_declared(path) && task.access(path).read.is_none()).filter_map(|it| task.stamp(&it))
}

impl Listing {
    pub fn add_to(&self, task: &TaskPaths, settings: &WatchSpec, reads: &mut ReadSet) {
        let (folder, by) = (&*self.folder, self.how.by);
        let Some(now) = FileMetadata::of(folder).ok().filter(|_| !task.is_in_declared_folder(folder)) else { return };
        let is_top = task.root.is_under(folder);
        if by == Lister::Import
            && (is_top || names_in(folder).keys().any(|name| name.ends_with(b".py") || name.ends_with(b".java")))
        {
            return;
        }
        // Shells and tools list the folders that they work in for reasons of their own.
        let holds_outputs = task.outputs.iter().any(|it| task.real_folder(folder_of(it)) == task.real_folder(folder));
        let is_workplace = is_top || self.is_new || holds_outputs;
        let is_casual = by == Lister::Display || by == Lister::Shell && is_workplace;
        let explains = |it: &&Wildcard| {
            task.real_folder(&it.folder) == task.real_folder(folder)
                || path_within(&it.folder, folder)
                    .is_some_and(|inner| it.enters(inner) && it.match_above(inner).is_none())
        };
        let known: Vec<&Wildcard> =
            settings.wildcards.iter().chain(&settings.other_wildcards).filter(explains).collect();

        let mut entries = self.entries(task, now.stat, is_casual);
        let has_used = entries.iter().any(|entry| entry.is_used);
        let is_known =
            |name: &[u8]| known.iter().flat_map(|it| it.pattern.split_str("/")).any(|it| matches_wildcard(it, name));
        entries.iter_mut().for_each(|entry| entry.is_used = entry.is_used && !is_known(&entry.name));
        let in_brackets = task.spec.name.split_once('[').map_or("", |(_, values)| values.trim_end_matches(']'));
        let loop_values: Vec<&[u8]> = in_brackets.split(',').map(|value| value.trim().as_bytes()).collect();
        let mut patterns = kinds::patterns(&entries, &loop_values);
        let is_all_used = entries.iter().all(|entry| entry.is_used);
        if is_all_used && known.is_empty() && !is_casual && (by == Lister::Copier || patterns.len() > 2) {
            patterns = vec!["*".into()];
        }
        // Python lists a folder of modules whether or not it is asked to.
        patterns.retain(|pattern| by == Lister::Shell || !pattern.ends_with(b".py"));
        let with_evidence = |it: BString| if it.ends_with(b"/") { (it, Evidence::Names) } else { (it, Evidence::Used) };
        let mut patterns: Vec<(BString, Evidence)> = patterns.into_iter().map(with_evidence).collect();
        if known.is_empty() && !is_casual {
            reads.listed.push(folder.into());
            // If it read nothing there, the names were what it wanted.
            let is_for_names = !has_used && !is_workplace;
            let evidence = if is_for_names { Evidence::Names } else { Evidence::Listed };
            patterns.extend((is_for_names || settings.is_only_task || is_all_used).then(|| ("*".into(), evidence)));
        }
        for (pattern, evidence) in patterns {
            let wildcard = Wildcard { folder: folder.into(), pattern };
            let is_match = |it: &&Entry| {
                (it.is_folder || !wildcard.pattern.ends_with(b"/")) && wildcard.match_above(&it.name).is_some()
            };
            let names = entries.iter().filter(is_match).map(|entry| entry.name.clone()).collect();
            reads.wildcards.push(Matches { wildcard, names, evidence });
        }
    }

    /// What the task found there, other than its own files. After a casual listing, reading a declared file says nothing.
    fn entries(&self, task: &TaskPaths, now: Stat, is_casual: bool) -> Vec<Entry> {
        let is_telling = |path: &[u8], access: &Access| match is_casual {
            true => access.read.is_some() && !task.is_declared(path),
            false => access.read.is_some() || access.is_missed,
        };
        // As with `qc/*/report.txt`, it may go into folders without listing them.
        let used = task.accesses.paths.iter().filter(|(path, access)| is_telling(path, access));
        let entered: FxHashSet<&[u8]> = used.map(|(path, _)| folder_of(path)).collect();
        if is_casual && entered.is_empty() {
            return Vec::new();
        }
        let names = names_in(&self.folder);
        let has_many_folders =
            names.iter().filter(|(name, is_folder)| **is_folder && !name.starts_with(b".")).count() > 1;
        let entry = |(name, is_folder): (BString, bool)| {
            let path = join(&self.folder, &name);
            let access = task.access(&path);
            let is_used = access.read.is_some() && is_telling(&path, &access)
                || access.listed.is_some_and(|it| it.by != Lister::Import)
                || has_many_folders && entered.contains(path.as_slice());
            let is_newer = || FileMetadata::own(&path).is_ok_and(|it| it.stat.ctime > self.how.mtime.max(self.how.at));
            let was_there = || is_used || now.mtime == self.how.mtime || !is_newer();
            let is_own = access.is_created && !is_folder || task.is_in_output(&path);
            (!name.starts_with(b".") && !is_cache(&name) && !is_own && was_there()).then_some(Entry {
                name,
                is_folder,
                is_used,
            })
        };
        names.into_iter().filter_map(entry).collect()
    }
}
