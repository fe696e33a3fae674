//! The folder `bin` beside the workflow, which comes first on its tasks' `PATH`.

use std::cell::OnceCell;

use bstr::BString;

use super::outputs::Outputs;
use super::paths::Root;
use crate::lang::Workflow;
use crate::record::{FileMetadata, FolderNames, folder_of, join, names_in};

pub struct BinFolder {
    /// Normal. There may be nothing there.
    pub path: BString,
    /// `None` if it is no folder.
    names: OnceCell<Option<FolderNames>>,
}

impl BinFolder {
    pub(super) fn beside(workflow: &Workflow, root: &Root) -> Self {
        let folder = workflow.sources.first().map_or(b".".as_slice(), |source| folder_of(source.path.as_bytes()));
        Self { path: (*root.normal(&join(folder, b"bin").as_slice().into())).into(), names: OnceCell::new() }
    }

    fn names(&self) -> Option<&FolderNames> {
        let list = || FileMetadata::fresh(&self.path).filter(FileMetadata::is_folder).map(|_| names_in(&self.path));
        self.names.get_or_init(list).as_ref()
    }

    /// Whether it exists, or a step makes it.
    pub fn is_in_use(&self, outputs: &Outputs) -> bool {
        self.names().is_some() || outputs.has_any_in(&self.path) || outputs.covering(&self.path).is_some()
    }

    /// The path of the program in it that a word of a script would run.
    pub(super) fn program(&self, word: &[u8], outputs: &Outputs) -> Option<BString> {
        let path = Some(word).filter(|word| !word.contains(&b'/')).map(|word| join(&self.path, word))?;
        let is_there = self.names().is_some_and(|names| names.get(bstr::BStr::new(word)) == Some(&false));
        (is_there || outputs.covering(&path).is_some_and(|output| !output.is_folder())).then_some(path)
    }
}
