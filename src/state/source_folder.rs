//! Lists a folder that no task writes, including the folders that it links to.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::rc::Rc;

use bstr::BString;
use rustc_hash::FxHashSet;

use super::ledger::Ledger;
use super::side_files::is_index_of_output;
use super::stamps::stamp_of;
use crate::lang::Bytes;
use crate::plan::Plan;
use crate::record::{
    Digest, FileKind, FileMetadata, STATE_FOLDER, Seen, SideFile, Stamp, Stat, Written, as_path, entries_of,
    is_compiled,
};

pub struct SourceFolder {
    path: BString,
    /// By their paths within it.
    pub files: Vec<(BString, FileMetadata)>,
    /// The symbolic links in it, by their whole paths.
    pub links: Vec<Bytes>,
    pub empty_folders: Digest,
}

impl SourceFolder {
    /// Leaves out what tasks have left there beside their inputs.
    pub fn list(path: &[u8], plan: &Plan, ledger: &Ledger) -> io::Result<Self> {
        let identity = |path: &[u8]| as_path(path).metadata().map(|found| (found.dev(), found.ino()));
        let mut entered = FxHashSet::from_iter([identity(path)?]);
        let (files, links, empty_folders) = Default::default();
        let (mut folder, mut unlisted) = (Self { path: path.into(), files, links, empty_folders }, vec![Vec::new()]);
        while let Some(within) = unlisted.pop() {
            for (name, own) in entries_of(&[path, &within].join(&b'/'))? {
                let name = [&within, name.as_slice()].concat();
                let whole = folder.path_of(&name);
                if name.split(|byte| *byte == b'/').any(|part| part == STATE_FOLDER.as_bytes()) {
                    continue;
                }
                let is_left_by_task =
                    |side: Rc<SideFile>| side.is_beside_input && side.is_unedited(&own.followed(&whole));
                // One that an earlier release has counted still counts, so that an upgrade reruns nothing.
                if ledger.side_files.get(&whole).is_some_and(is_left_by_task)
                    || (is_compiled(&whole) || is_undeclared_index(plan, &whole))
                        && ledger.versions.seen(&whole).is_none()
                {
                    continue;
                }
                folder.links.extend(own.is_symlink.then(|| whole.as_slice().into()));
                match own.followed(&whole) {
                    found if !found.is_folder() => folder.files.push((name.into(), found)),
                    _ if own.is_symlink && entered.insert(identity(&whole)?) => {
                        unlisted.push([&name, b"/".as_slice()].concat());
                    }
                    _ => folder.empty_folders = folder.empty_folders.plus(Digest::of(&whole)),
                }
            }
        }
        Ok(folder)
    }

    pub fn path_of(&self, within: &[u8]) -> BString {
        [&self.path, within].join(&b'/').into()
    }

    /// A link whose file has been archived keeps the content that it had. Also gives one such link.
    pub fn stamp_files(&self, ledger: &mut Ledger) -> io::Result<(Written, Option<BString>)> {
        let (mut entries, mut broken) = (Vec::with_capacity(self.files.len()), None);
        for (name, found) in &self.files {
            let path = self.path_of(name);
            let stamp = if !found.is_broken_link() {
                stamp_of(ledger, &path, found, None)?
            } else if let Some(seen) = ledger.versions.seen(&path).filter(|seen| seen.kind == FileKind::Symlink) {
                broken = Some(path);
                seen
            } else {
                Stamp::of_source(&path, found)?
            };
            let stat = if found.is_file() { stamp.stat } else { Stat::default() };
            entries.push(Seen { path: name.clone(), stamp: Stamp { stat, ..stamp } });
        }
        Ok((
            Written { path: self.path.clone(), stamp: Written::folder_stamp(&entries), entries: Some(entries) },
            broken,
        ))
    }
}

fn is_undeclared_index(plan: &Plan, path: &[u8]) -> bool {
    is_index_of_output(plan, path) && plan.all_outputs().covering(path).is_none()
}
