//! The folders that wildcards look in. Each is listed once in a run, and then kept up to date from the results.

use std::rc::Rc;

use bstr::{BStr, BString};
use rustc_hash::FxHashMap;

use crate::lang::Id;
use crate::plan::{Plan, path_and_folders};
use crate::record::{FolderNames, Wildcard, Written, as_path, folder_of, join, name_of, names_in};

/// By the spelling that has no link in it.
#[derive(Default)]
pub struct FolderCache(FxHashMap<BString, Rc<FolderNames>>);

fn key_of(plan: &Plan, folder: &[u8]) -> BString {
    folder_of(&plan.symlinks().real(&join(folder, b"-"))).into()
}

impl FolderCache {
    pub fn expand(&mut self, plan: &Plan, wildcard: &Wildcard) -> Vec<BString> {
        wildcard.expand(|folder| self.0.entry(key_of(plan, folder)).or_insert_with(|| names_in(folder).into()).clone())
    }

    pub fn note_outputs(&mut self, plan: &Plan, task: Id, written: &[Written]) {
        if self.0.is_empty() {
            return;
        }
        for output in plan.outputs(task).iter() {
            if let Some(names) = self.siblings_of(plan, &output.path) {
                names.remove(BStr::new(name_of(&output.path)));
            }
        }
        for written in written {
            self.note_path(plan, &written.path, written.entries.is_some() || as_path(&written.path).is_dir());
            for (path, _) in written.files().filter(|_| written.entries.is_some()) {
                let inner = path_and_folders(&path).skip(1).take_while(|folder| folder.len() >= written.path.len());
                inner.for_each(|folder| drop(self.0.remove(&key_of(plan, folder))));
            }
        }
    }

    /// For a file or folder that has been made.
    pub fn note_path(&mut self, plan: &Plan, path: &[u8], is_folder: bool) {
        if self.0.is_empty() {
            return;
        }
        for made in path_and_folders(path) {
            if let Some(names) = self.siblings_of(plan, made) {
                names.insert(name_of(made).into(), is_folder || made != path);
            }
        }
    }

    /// The names in the folder that holds `path`, if that has been listed.
    fn siblings_of(&mut self, plan: &Plan, path: &[u8]) -> Option<&mut FolderNames> {
        self.0.get_mut(&key_of(plan, folder_of(path))).map(Rc::make_mut)
    }
}
