//! An index of the files left by tasks that the plan no longer has, and which of them a gather would take.

use std::collections::BTreeMap;

use bstr::BString;
use rustc_hash::FxHashSet;

use super::context::CheckContext;
use super::ledger::Ledger;
use super::ownership::is_unedited;
use crate::lang::Bytes;
use crate::plan::{DagNodeKind, Listing, Plan, as_base, path_and_folders, range_within};
use crate::record::{Digest, FileMetadata, TaskResult, Written};

/// By each spelling of a file's path, the path as it is on record and its task's key.
#[derive(Default)]
pub struct DroppedOutputs(BTreeMap<Bytes, (BString, Digest)>);

/// A dropped task's file that lies where a gather looks.
pub struct Overlap<'a> {
    pub path: &'a BString,
    pub key: Digest,
    /// The gather names this path, or something inside it. Otherwise the path is inside the gather's folder.
    pub is_named: bool,
    /// The spellings of the gather's folder and of the path under which they meet.
    folder: Bytes,
    spelling: &'a [u8],
}

impl DroppedOutputs {
    pub fn find(CheckContext { plan, ledger, inherited, .. }: &CheckContext) -> Self {
        let mut dropped = Self::default();
        if !ledger.has_earlier_runs() {
            return dropped;
        }
        let dag = plan.dag();
        let keys: FxHashSet<Digest> =
            dag.ids().filter(|id| dag[*id].kind == DagNodeKind::Task).map(|it| plan.key(it)).collect();
        let mut add = |path: BString, key| {
            dropped.0.extend(plan.symlinks().spellings_of_place(&path).map(|it| (it, (path.clone(), key))));
        };
        for result in ledger.store().last_results(|key| !keys.contains(key)) {
            result.ended.outputs.into_iter().for_each(|written| add(written.path, result.key));
            result.ended.leftovers.into_iter().for_each(|(path, _)| add(path, result.key));
        }
        for (key, outputs) in inherited.running().filter(|(key, _)| !keys.contains(key)) {
            outputs.iter().for_each(|path| add(path.clone(), *key));
        }
        dropped
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Found by their paths alone. Files that a task of the plan now writes are left out.
    pub fn overlaps(&self, plan: &Plan, gather: &Listing) -> Vec<Overlap<'_>> {
        let mut overlaps = Vec::new();
        for folder in plan.symlinks().spellings(&gather.folder) {
            let base = as_base(&folder);
            let inside = self.inside(&folder).into_iter().filter(|(spelling, _)| may_find(gather, &base, spelling));
            let enclosing = path_and_folders(&folder).filter(|path| !plan.reads().is_value_of_param(path));
            let enclosing = enclosing.filter_map(|path| self.0.get_key_value(path));
            for ((spelling, (path, key)), is_named) in
                inside.map(|it| (it, false)).chain(enclosing.map(|it| (it, true)))
            {
                if plan.all_outputs().covering(path).is_none() {
                    overlaps.push(Overlap { path, key: *key, is_named, folder: folder.clone(), spelling });
                }
            }
        }
        overlaps
    }

    fn inside(&self, folder: &[u8]) -> Vec<(&Bytes, &(BString, Digest))> {
        match folder {
            b"." => self.0.iter().filter(|(path, _)| !path.starts_with(b"/") && !path.starts_with(b"../")).collect(),
            _ => self.0.range(range_within(folder)).collect(),
        }
    }
}

/// Whether the gather finds `path`, or looks inside it. `base` is [`as_base`] of one spelling of its folder.
pub fn may_find(gather: &Listing, base: &[u8], path: &[u8]) -> bool {
    let finds = |rest| gather.search.as_ref().is_none_or(|search| search.matches(rest) || search.enters(rest));
    path.strip_prefix(base).is_some_and(finds)
}

impl Overlap<'_> {
    /// Whether the gather would take something that is still as the task of `result` left it.
    pub fn is_taken(&self, plan: &Plan, ledger: &mut Ledger, gather: &Listing, result: &TaskResult) -> bool {
        let base = as_base(&self.folder);
        let matches = |within: &[u8]| {
            let whole = [self.spelling, within].concat();
            match (whole.strip_prefix(&base[..]), &gather.search) {
                (Some(rest), search) => search.as_ref().is_none_or(|search| search.matches(rest)),
                (None, search) => search.is_none() && whole == *self.folder,
            }
        };
        if FileMetadata::fresh(self.path).is_none() {
            return false;
        }
        match result.ended.outputs.iter().find(|written| written.path == *self.path) {
            None => result.ended.leftovers.iter().any(|(left, _)| left == self.path) && matches(b""),
            Some(Written { entries: Some(_), .. }) if gather.search.is_some() && matches(b"") => true,
            // A file that was edited is the user's own data.
            Some(written) => written.files().any(|(file, stamp)| {
                let outputs = plan.all_outputs();
                let is_link = || FileMetadata::of(&file).is_ok_and(|now| stamp.is_tasks_link(&now));
                path_and_folders(&file[self.path.len()..]).any(matches)
                    && outputs.covering(&file).is_none()
                    && !outputs.has_any_in(&file)
                    && (is_unedited(ledger, &file, &stamp) || is_link())
            }),
        }
    }
}
