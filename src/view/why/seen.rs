//! What a task was seen to use and to write, beyond what it declares.

use std::collections::BTreeSet;

use bstr::{BString, ByteSlice};
use itertools::Itertools;
use rustc_hash::FxHashSet;
use serde::Serialize;

use super::ListedFile;
use crate::plan::Plan;
use crate::record::{FileMetadata, Installed, ReadSet, SideFile, TaskResult, folder_of, join, names_in};
use crate::state::Ledger;
use crate::view::names::Wanted;
use crate::view::software::{ProgramFiles, digest_of, is_basic, is_system, programs_of, ran_here};

#[derive(Default, Serialize)]
pub struct SeenUse {
    /// Without those that it declares, or that its script names.
    pub read: Vec<ListedFile>,
    /// Looked for in vain.
    pub missing: Vec<String>,
    pub wildcards: Vec<SeenWildcard>,
    /// Folders.
    pub listed: Vec<String>,
    pub variables: Vec<String>,
    pub side_files: Vec<ListedFile>,
    pub software: Vec<SeenProgram>,
    /// Programs.
    pub unwatched: Vec<String>,
}

#[derive(Serialize)]
pub struct SeenWildcard {
    pub pattern: String,
    pub matches: usize,
}

#[derive(Serialize)]
pub struct SeenProgram {
    pub name: String,
    pub version: Option<String>,
    pub origin: Option<String>,
    pub path: String,
    digest: Option<String>,
    pub has_changed: bool,
    #[serde(skip)]
    pub recorded: Installed,
}

/// Where a side file comes from.
#[derive(Serialize)]
pub struct SideFileOrigin {
    pub step: String,
    pub task: Option<String>,
    pub belongs_to: Option<String>,
    pub is_edited: bool,
}

impl SeenUse {
    /// `None` if the attempt was not watched.
    pub fn of(ledger: &Ledger, result: &TaskResult) -> Option<Self> {
        let trace = result.ended.trace.as_ref()?;
        let sets = || ledger.sets_of(trace);
        let sorted = |field: fn(&ReadSet) -> &Vec<BString>| {
            sets().flat_map(field).sorted().dedup().map(BString::to_string).collect()
        };
        let named: FxHashSet<&BString> = result.ended.undeclared.iter().map(|seen| &seen.path).collect();
        let read = sets().flat_map(|set| &set.files).map(|seen| &seen.path).filter(|path| !named.contains(path));
        let wildcards = sets().flat_map(|set| &set.wildcards).sorted_by_key(|it| &it.wildcard);
        let wildcards = wildcards.unique_by(|it| &it.wildcard);
        let (mut files, is_from_here) = (ProgramFiles::default(), ran_here(ledger, result.job));
        let program = |it: &Installed| SeenProgram {
            name: it.name.clone(),
            version: it.version.clone(),
            origin: it.origin.clone(),
            path: it.path.to_string(),
            digest: digest_of(it).map(|digest| digest.to_string()),
            has_changed: (is_from_here || !is_system(it)) && files.has_changed(it),
            recorded: it.clone(),
        };
        let programs = programs_of(ledger, trace).sorted_by_key(|it| (is_basic(it), it.name.to_lowercase()));
        Some(Self {
            read: read.sorted().dedup().map(|path| ListedFile::at(path)).collect(),
            missing: sorted(|set| &set.missing),
            wildcards: wildcards
                .map(|it| SeenWildcard { pattern: it.wildcard.to_string(), matches: it.names.len() })
                .collect(),
            listed: sorted(|set| &set.listed),
            variables: trace.variables.iter().map(|it| it.name.clone()).sorted().collect(),
            side_files: Vec::new(),
            software: programs.map(program).collect(),
            unwatched: sorted(|set| &set.unwatched),
        })
    }
}

/// Whether the set shows that a task read or ran the file.
pub fn has_used(set: &ReadSet, wanted: &Wanted) -> bool {
    let programs = set.software.iter().map(|it| &it.path);
    set.files.iter().map(|seen| &seen.path).chain(programs).any(|path| wanted.is_in(path))
}

/// The side files of the result's task that are still there. `used` has paths that it reads, writes or names.
pub fn side_files_of(
    ledger: &Ledger,
    result: &TaskResult,
    first_output: Option<&[u8]>,
    used: &[&[u8]],
) -> Vec<ListedFile> {
    let all = &ledger.side_files;
    if all.is_empty() {
        return Vec::new();
    }
    // Those that belong to no file can be looked up only by their paths.
    let folders = used.iter().map(|path| folder_of(path)).chain([b".".as_slice()]).unique();
    let nearby = folders.flat_map(|folder| names_in(folder).into_keys().map(|name| join(folder, &name)));
    let owned = all.owners().into_iter().flat_map(|owner| all.belonging_to(&owner));
    let is_its_own = |side: &SideFile| {
        let is_of_used = || side.belongs_to.as_ref().is_some_and(|owner| used.contains(&owner.path.as_slice()));
        // Tasks without outputs can be told apart only by the files that they use.
        let is_singled_out = || first_output.is_some() || result.name == result.step() || is_of_used();
        side.step == result.step()
            && side.task_output.as_ref().map(|it| it.as_slice()) == first_output
            && is_singled_out()
    };
    let own = nearby.filter_map(|path| all.get(&path)).chain(owned).filter(|side| is_its_own(side));
    let paths: BTreeSet<BString> = own.map(|side| side.path.clone()).collect();
    let listed = |path: &BString| {
        let is_unedited = all.get(path)?.is_unedited(&FileMetadata::fresh(path)?);
        Some(ListedFile { remark: (!is_unedited).then_some("edited since"), ..ListedFile::at(path) })
    };
    paths.iter().filter_map(listed).collect()
}

impl SideFileOrigin {
    /// `None` unless a task left this file without declaring it, and no task declares it now.
    pub fn of(plan: &Plan, ledger: &Ledger, path: &[u8]) -> Option<Self> {
        let outputs = plan.all_outputs();
        let side = plan.symlinks().spellings_of_place(path).find_map(|it| ledger.side_files.get(&it))?;
        if outputs.locate(path).is_some_and(|(position, spelled)| outputs.all()[position].path == spelled) {
            return None;
        }
        let writer = side.task_output.as_ref().and_then(|output| outputs.covering(output));
        Some(Self {
            step: side.step.clone(),
            task: writer.map(|output| plan.values.name(output.task)),
            belongs_to: side.belongs_to.as_ref().map(|owner| owner.path.to_str_lossy().into_owned()),
            is_edited: FileMetadata::fresh(path).is_some_and(|now| !side.is_unedited(&now)),
        })
    }
}
