//! Side files: what tasks write without declaring it, such as an index beside a genome.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::LazyLock;

use bstr::{BString, ByteSlice};
use minicbor::{Decode, Encode};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Attempt, Digest, FileKind, FileMetadata, Seen, Stamp, as_path, by_serde, folder_of, join, name_of};

/// Of samtools, tabix, GATK, BWA, Bowtie 2, HISAT2, minimap2, BLAST, HMMER, seqkit and pyfastx.
const INDEX_ENDINGS: &str = "fai gzi bai csi tbi crai sbi idx dict amb ann bwt pac sa 0123 bt2 bt2l ht2 ht2l mmi \
    nhr nin nsq ndb not ntf nto njs phr pin psq ptf pto pjs h3f h3i h3m h3p ssi fxi";
const CACHE_FOLDERS: &str = "__pycache__ .cache .git .hg .svn .pytest_cache .mypy_cache .ruff_cache .ipynb_checkpoints \
    .Rproj.user .snakemake .nextflow .java .matplotlib";

const MOST_LINKS_FOLLOWED: usize = 40;

pub fn is_index(path: &[u8]) -> bool {
    static ENDINGS: LazyLock<FxHashSet<&[u8]>> = LazyLock::new(|| INDEX_ENDINGS.as_bytes().fields().collect());
    name_of(path).rsplit_once_str(".").is_some_and(|(_, ending)| ENDINGS.contains(ending))
}

/// Python writes these wherever a module is imported from, also when that is done by hand.
pub fn is_compiled(path: &[u8]) -> bool {
    path.ends_with(b".pyc") && path.contains_str("__pycache__/")
}

/// Whether it lies in a folder where a tool keeps what it can work out again.
pub fn is_cache(path: &[u8]) -> bool {
    let is_known = |name: &[u8]| CACHE_FOLDERS.split(' ').any(|it| it.as_bytes() == name);
    path.split_str("/").any(|name| matches!(name, [b'.' | b'_', ..]) && is_known(name))
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct SideFile {
    #[cbor(n(0), with = "by_serde")]
    pub path: BString,
    #[n(1)]
    pub stamp: Stamp,
    /// The step of the task that made it.
    #[n(2)]
    pub step: String,
    /// The first output of that task.
    #[cbor(n(3), with = "by_serde")]
    pub task_output: Option<BString>,
    /// The file that it is named after, as that was when it was made.
    #[n(4)]
    pub belongs_to: Option<Seen>,
    /// It was left in a folder that its task had input from.
    #[n(5)]
    pub is_beside_input: bool,
    /// The task only changed it. Unless it is a side file already, it stays the user's.
    #[n(6)]
    pub existed: bool,
    /// The key of the task that made it.
    #[n(7)]
    pub task: Digest,
    /// Some task has read it, or its own task failed, or put it in a folder of its own. If it were left for that task's
    /// next run, the result might differ from a run from scratch.
    #[n(8)]
    pub is_intermediate: bool,
    /// Running its task may not bring it back: it is a log, or was edited, or the task removed a file that it had read,
    /// as `gunzip` does.
    #[n(9)]
    pub is_irreplaceable: bool,
    #[n(10)]
    pub attempt: Attempt,
}

impl SideFile {
    /// Whether it is a result of its task like an output, and no tool's index or cache.
    pub fn is_product(&self) -> bool {
        !is_index(&self.path) && !is_cache(&self.path) && self.stamp.kind != FileKind::Folder
    }

    /// Whether `now` is what the task left, even if the project has been copied since.
    pub fn is_unedited(&self, now: &FileMetadata) -> bool {
        let has_same_bytes =
            |now: Stamp| now.content == self.stamp.content || now.is_sampled && now.sample == self.stamp.sample;
        if self.stamp.kind == FileKind::Folder || now.is_folder() {
            return self.stamp.kind == FileKind::Folder && now.is_folder();
        }
        self.stamp.vouches_for(&now.stat)
            || is_cache(&self.path)
            || now.stat.size == self.stamp.stat.size && Stamp::of_source(&self.path, now).is_ok_and(has_same_bytes)
    }
}

/// All that are on record. The ledger adds to it while the plan reads it, so clones share their content.
#[derive(Clone, Default)]
pub struct SideFiles(Rc<RefCell<SideFileIndex>>);

#[derive(Default)]
struct SideFileIndex {
    names: FxHashSet<BString>,
    /// Finding a file's place takes calls, so that is put off until one is asked for.
    unplaced: Vec<SideFile>,
    /// A *place* is a path with no link among its folders. Tasks may spell one file in several ways.
    by_place: FxHashMap<BString, Rc<SideFile>>,
    /// The places of the side files, by that of the file which they belong to.
    by_owner: FxHashMap<BString, FxHashSet<BString>>,
    by_task: FxHashMap<Digest, FxHashSet<BString>>,
    /// The user's files that tasks have edited, by path.
    edited: FxHashMap<BString, Rc<SideFile>>,
    real_folders: FxHashMap<BString, BString>,
    /// `None` until [`SideFiles::take_new`] is first called.
    new: Option<Vec<BString>>,
}

fn resolved(path: &[u8]) -> Option<BString> {
    Some(as_path(path).canonicalize().ok()?.into_os_string().into_encoded_bytes().into())
}

impl SideFileIndex {
    fn place_of(&mut self, path: &[u8]) -> BString {
        let folder = folder_of(path);
        if !self.real_folders.contains_key(folder.as_bstr()) {
            let is_top = folder == path;
            let real = resolved(folder).unwrap_or_else(|| if is_top { folder.into() } else { self.place_of(folder) });
            self.real_folders.insert(folder.into(), real);
        }
        join(&self.real_folders[folder.as_bstr()], name_of(path))
    }

    fn place_all(&mut self) {
        for side in std::mem::take(&mut self.unplaced) {
            let place = self.place_of(&side.path);
            if let Some(owner) = &side.belongs_to {
                // A link may be broken for now, if it leads to a temporary file.
                let target = |link: &BString| {
                    let target = owner.stamp.kind.is_symlink().then(|| as_path(link).read_link().ok())??;
                    Some(as_path(folder_of(link)).join(target).into_os_string().into_encoded_bytes().into())
                };
                for path in std::iter::successors(Some(owner.path.clone()), target).take(MOST_LINKS_FOLLOWED) {
                    let owner = self.place_of(&path);
                    self.by_owner.entry(owner).or_default().insert(place.clone());
                }
            }
            self.by_task.entry(side.task).or_default().insert(place.clone());
            self.by_place.insert(place, side.into());
        }
    }
}

impl SideFiles {
    pub fn is_empty(&self) -> bool {
        self.0.borrow().names.is_empty()
    }

    pub fn get(&self, path: &[u8]) -> Option<Rc<SideFile>> {
        let mut index = self.0.borrow_mut();
        index.names.get(name_of(path).as_bstr())?;
        index.place_all();
        let place = index.place_of(path);
        index.by_place.get(&place).cloned()
    }

    /// The record of `path`, unless the file is there and has been edited since.
    pub fn unedited(&self, path: &[u8]) -> Option<Rc<SideFile>> {
        self.get(path).filter(|side| FileMetadata::of(path).ok().is_none_or(|now| side.is_unedited(&now)))
    }

    /// Whether the file is as the last task that wrote to it left it.
    pub fn is_last_edited_by_task(&self, path: &[u8], now: &FileMetadata) -> bool {
        self.last(path).is_some_and(|last| last.is_unedited(now))
    }

    /// The last record of `path`, be it of a side file or of an edit.
    pub fn last(&self, path: &[u8]) -> Option<Rc<SideFile>> {
        self.get(path).or_else(|| self.0.borrow().edited.get(path.as_bstr()).cloned())
    }

    /// What to record for a worker's report. `None` if it has nothing new.
    pub fn updated(&self, reported: &SideFile) -> Option<SideFile> {
        match self.last(&reported.path) {
            None => Some(reported.clone()),
            // Jobs report in any order.
            Some(known) if *known == *reported || known.stamp.stat.ctime > reported.stamp.stat.ctime => None,
            // It may now hold the user's edits, or the work of several tasks.
            Some(known) if reported.existed && known.is_product() => {
                let (stamp, known) = (reported.stamp, (*known).clone());
                Some(SideFile { stamp, belongs_to: None, is_intermediate: false, is_irreplaceable: true, ..known })
            }
            Some(known) if reported.existed => {
                let belongs_to = reported.belongs_to.clone().or_else(|| known.belongs_to.clone());
                Some(SideFile { stamp: reported.stamp, belongs_to, ..(*known).clone() })
            }
            Some(known) => {
                let is_intermediate = reported.is_intermediate || known.is_intermediate && !reported.is_irreplaceable;
                Some(SideFile { is_intermediate, ..reported.clone() })
            }
        }
    }

    pub fn insert(&self, side: SideFile) {
        let mut index = self.0.borrow_mut();
        if side.existed {
            index.edited.insert(side.path.clone(), side.into());
            return;
        }
        index.new.iter_mut().for_each(|new| new.push(side.path.clone()));
        index.names.insert(name_of(&side.path).into());
        index.unplaced.push(side);
    }

    /// The paths that have been recorded since the last call.
    pub fn take_new(&self) -> Vec<BString> {
        self.0.borrow_mut().new.replace(Vec::new()).unwrap_or_default()
    }

    pub fn belonging_to(&self, path: &[u8]) -> Vec<Rc<SideFile>> {
        let mut index = self.0.borrow_mut();
        index.place_all();
        let owner = index.place_of(path);
        index.by_owner.get(&owner).into_iter().flatten().filter_map(|it| index.by_place.get(it)).cloned().collect()
    }

    /// Those that the task with this key made last.
    pub fn made_by(&self, task: Digest) -> Vec<Rc<SideFile>> {
        let mut index = self.0.borrow_mut();
        index.place_all();
        let made = index.by_task.get(&task).into_iter().flatten().filter_map(|it| index.by_place.get(it));
        made.filter(|side| side.task == task).cloned().collect()
    }

    /// The files that have side files.
    pub fn owners(&self) -> Vec<BString> {
        let mut index = self.0.borrow_mut();
        index.place_all();
        let owners = index.by_place.values().filter_map(|side| Some(side.belongs_to.as_ref()?.path.clone()));
        owners.collect::<FxHashSet<_>>().into_iter().collect()
    }
}
