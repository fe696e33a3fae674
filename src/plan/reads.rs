//! The files and folders that the workflow takes as given. No output may turn out to be among them.

use std::cell::{Cell, Ref, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use bstr::ByteSlice;

use super::missing;
use super::paths::{as_base, range_within};
use crate::lang::eval::Search;
use crate::lang::{Bytes, Diagnostic, MOST_MISTAKES, Span};

/// A place where the workflow takes whatever files it finds in a folder.
#[derive(Clone)]
pub struct Listing {
    pub folder: Bytes,
    /// `None`: all that is in the folder.
    pub search: Option<Rc<Search>>,
    pub span: Span,
}

/// Paths are in their normal form, and are kept under each spelling that links give them.
#[derive(Default)]
pub struct Reads {
    /// What the workflow itself is made from: its own files, the config, and such files as sheets.
    files: RefCell<BTreeSet<Bytes>>,
    /// The files that params name. Each has its param's option, unless a step could make it.
    params: RefCell<BTreeMap<Bytes, Option<String>>>,
    listings: RefCell<Vec<Listing>>,
    /// The patterns that an output might match, by the folder that they start in: empty, or ending in a slash.
    searches: RefCell<BTreeMap<Bytes, Vec<Rc<Search>>>>,
    new_task_sources: RefCell<Vec<(Bytes, Span)>>,
    missing_count: Cell<usize>,
}

impl Reads {
    /// The files that the workflow itself has read, such as sheets.
    pub fn files(&self) -> Vec<Bytes> {
        self.files.borrow().iter().cloned().collect()
    }

    /// All that evaluation has come across so far, in that order.
    pub fn listings(&self) -> Ref<'_, Vec<Listing>> {
        self.listings.borrow()
    }

    /// The files that tasks have been found to use since the last call, and that no task writes.
    pub fn take_new_source_files(&self) -> Vec<(Bytes, Span)> {
        self.new_task_sources.take()
    }

    /// Whether a param names the file, and no step could make it.
    pub fn is_given(&self, path: &[u8]) -> bool {
        self.params.borrow().get(path).is_some_and(Option::is_some)
    }

    pub fn is_value_of_param(&self, path: &[u8]) -> bool {
        self.params.borrow().contains_key(path)
    }

    pub(super) fn note_file(&self, spellings: impl Iterator<Item = Bytes>) {
        self.files.borrow_mut().extend(spellings);
    }

    /// `option` is `None` for a file that a step could make.
    pub(super) fn note_param(&self, path: Bytes, option: Option<String>) {
        let mut params = self.params.borrow_mut();
        let known = params.entry(path).or_default();
        *known = option.or(known.take());
    }

    pub(super) fn note_source_file(&self, path: Bytes, span: Span) {
        self.new_task_sources.borrow_mut().push((path, span));
    }

    pub(super) fn note_listing(&self, folder: &Bytes, search: Option<&Rc<Search>>, span: &Span) {
        let mut listings = self.listings.borrow_mut();
        // The tasks of a step mostly share their input folders.
        let is_same = |known: &Listing| known.folder == *folder && known.span.place() == span.place();
        if search.is_some() || !listings.iter().rev().take(8).any(is_same) {
            listings.push(Listing { folder: folder.clone(), search: search.cloned(), span: span.clone() });
        }
    }

    pub(super) fn note_search(&self, folder: &[u8], search: &Rc<Search>) {
        let mut searches = self.searches.borrow_mut();
        let alike = searches.entry(as_base(folder).into()).or_default();
        if alike.iter().all(|known| known.shown != search.shown) {
            alike.push(search.clone());
        }
    }

    /// Why `path` can't be an output, as the rest of a sentence that starts "the output PATH".
    pub(super) fn objection_to_output(&self, path: &[u8], is_folder: bool) -> Option<String> {
        let (files, params, searches) = (self.files.borrow(), self.params.borrow(), self.searches.borrow());
        if files.contains(path) {
            return Some("is a file that the workflow itself is read from".into());
        }
        let taken_by = |search: &Rc<Search>| format!("would be taken for an input by the pattern {}", search.shown);
        if is_folder {
            let inside = range_within(path);
            let given = params.range(inside.clone()).filter(|(_, option)| option.is_some()).map(|(path, _)| path);
            if let Some(held) = files.range(inside.clone()).chain(given).next() {
                return Some(format!("holds the input {}", held.as_bstr()));
            }
            if let Some(search) = searches.range(inside).flat_map(|(_, alike)| alike).next() {
                return Some(taken_by(search));
            }
        }
        if searches.is_empty() {
            return None;
        }
        [0].into_iter().chain(path.find_iter("/").map(|slash| slash + 1)).find_map(|start| {
            let (base, rest) = path.split_at(start);
            searches.get(base)?.iter().find(|it| it.matches(rest) || is_folder && it.enters(rest)).map(taken_by)
        })
    }

    /// The error for a source that is not there.
    pub(super) fn missing(&self, path: &[u8]) -> Diagnostic {
        // Looking for a near miss lists a folder, which is too slow to do for each of many tasks.
        self.missing_count.update(|count| count + 1);
        let is_explained = self.missing_count.get() <= 3 * MOST_MISTAKES;
        let reason = is_explained.then(|| missing::likely_reason(path, &self.files.borrow())).flatten();
        missing::error(path, self.params.borrow().get(path).and_then(Option::as_deref), reason)
    }
}
