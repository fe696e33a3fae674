//! What the files that tasks use hold, as far as this run has come.

use std::cell::OnceCell;
use std::io;
use std::rc::Rc;

use bstr::ByteSlice;
use rustc_hash::{FxHashMap, FxHashSet};

use super::Ledger;
use super::source_folder::SourceFolder;
use super::versions::{note, stamp_of};
use super::waiting::await_writers;
use crate::lang::eval::{Answer, Halt};
use crate::lang::{Bytes, Diagnostic, Id, List, describe};
use crate::plan::{Plan, Use, folders_above};
use crate::record::{Digest, FileKind, Seen, Stamp, Stat, Written, as_path};

/// Files that a task uses, with their contents.
#[derive(Default)]
pub struct Inputs {
    pub sum: Digest,
    /// What format 1 left out of `sum`: empty subfolders of sources, and what lies behind an output's links to folders.
    pub further_sum: Digest,
    /// Differs if the same contents were written at another time.
    pub times: Digest,
    pub files: Vec<Input>,
    /// For each file, unless they are a shared list: its part of `sum` or, in a folder, its content.
    pub digests: Vec<Digest>,
    /// The tasks whose temporary outputs are among them, but have been removed.
    pub removed: Vec<Id>,
    /// The sources among them that are gone.
    pub archived: Vec<Bytes>,
    /// The large ones that have only been sampled.
    pub sampled: Vec<Seen>,
    /// The positions of those that are not plain files.
    folders: Vec<usize>,
    samples: OnceCell<Vec<usize>>,
}

pub struct Input {
    pub path: Bytes,
    /// Both 0 for anything but a plain file.
    pub size: u64,
    pub mtime: i64,
    pub is_symlink: bool,
}

impl Inputs {
    fn add(&mut self, path: Bytes, known: Known) {
        let Known { size, mtime, .. } = known;
        self.times = self.times.plus(Digest::from(mtime as u128));
        self.folders.extend(((size, mtime) == (0, 0)).then_some(self.files.len()));
        if known.is_sampled && size > 0 {
            let stamp =
                Stamp { stat: Stat { size, mtime, ..Stat::default() }, content: known.content, ..Stamp::default() };
            self.sampled.push(Seen { path: (*path).into(), stamp });
        }
        self.files.push(Input { path, size, mtime, is_symlink: known.kind.is_symlink() });
    }

    fn of_folder(folder: &Written) -> Rc<Self> {
        let mut inside = Self { sum: Digest::of_pair(&folder.path, folder.stamp.content), ..Self::default() };
        for (path, stamp) in folder.files() {
            inside.digests.push(stamp.content);
            inside.add(path.as_slice().into(), stamp.into());
        }
        Rc::new(inside)
    }

    pub fn folders(&self) -> impl Iterator<Item = &[u8]> {
        self.folders.iter().map(|position| &*self.files[*position].path)
    }

    /// One file for each folder that they, or the links among them, lie in.
    pub fn samples(&self) -> impl Iterator<Item = &Input> {
        let positions = self.samples.get_or_init(|| {
            let mut seen = FxHashSet::default();
            let folders = |file: &Input| {
                let path = as_path(&file.path);
                (path.with_file_name(""), path.canonicalize().ok().map(|real| real.with_file_name("")))
            };
            (0..self.files.len()).filter(|position| seen.insert(folders(&self.files[*position]))).collect()
        });
        positions.iter().map(|position| &self.files[*position])
    }
}

/// The part of a stamp that is kept for each of a million files. The default: absent, or not known yet.
#[derive(Clone, Copy, Default)]
struct Known {
    content: Digest,
    /// As in [`Input`].
    size: u64,
    mtime: i64,
    kind: FileKind,
    is_sampled: bool,
}

impl From<Stamp> for Known {
    fn from(Stamp { stat, content, kind, is_sampled, .. }: Stamp) -> Self {
        let known = Self { content, size: stat.size, mtime: stat.mtime, kind, is_sampled };
        if matches!(kind, FileKind::Folder | FileKind::SymlinkToFolder) { known.not_plain() } else { known }
    }
}

impl Known {
    fn not_plain(self) -> Self {
        Self { size: 0, mtime: 0, ..self }
    }
}

/// A folder that is an output or an input.
#[derive(Clone)]
struct Folder {
    files: Rc<Inputs>,
    /// Its part of [`Inputs::further_sum`], once that is known.
    further: Option<Digest>,
    /// The links to folders that an output holds, or is.
    links: Vec<Bytes>,
    is_source: bool,
    /// An archived source that a link in it leads to.
    archived: Option<Bytes>,
}

#[derive(Default)]
pub struct Contents {
    /// By the position of each output in the plan.
    outputs: Vec<Known>,
    /// Sources, and what lies in folders that are outputs.
    others: FxHashMap<Bytes, Known>,
    /// By barrier, and its generation.
    lists: FxHashMap<(Id, u8), Rc<Inputs>>,
    folders: FxHashMap<Bytes, Folder>,
    services: FxHashMap<Id, Service>,
    /// Outputs that are links, each with the archived source that it leads to.
    broken_links: FxHashMap<Bytes, Bytes>,
}

/// A service is started only for its users, so what it needs counts as theirs.
pub struct Service {
    /// Of its fingerprint.
    pub halves: [Digest; 2],
    /// As in [`Inputs`].
    pub removed: Vec<Id>,
    pub archived: Option<Bytes>,
}

impl Service {
    fn pass_on(&self, plan: &Plan, inputs: &mut Inputs) {
        let is_still_removed = |task: &&Id| plan.outputs(**task).iter().any(|output| plan.is_removed(output));
        inputs.removed.extend(self.removed.iter().filter(is_still_removed));
        inputs.archived.extend(self.archived.clone());
    }
}

fn unreadable(path: &[u8], error: &io::Error) -> Halt {
    Diagnostic::new(format!("can't read the input {}: {}", path.as_bstr(), describe(error))).into()
}

impl Contents {
    /// `None`: the task did not write it.
    pub fn set_output(&mut self, position: usize, written: Option<&Written>) {
        self.set_known(position, written.map(|written| written.stamp.into()).unwrap_or_default());
        let Some(written) = written.filter(|it| it.entries.is_some() || it.stamp.kind == FileKind::SymlinkToFolder)
        else {
            return;
        };
        let mut links = Vec::new();
        for (path, stamp) in written.files() {
            let path = Bytes::from(path.as_slice());
            links.extend((stamp.kind == FileKind::SymlinkToFolder).then(|| path.clone()));
            self.others.insert(path, stamp.into());
        }
        let folder =
            Folder { files: Inputs::of_folder(written), further: None, links, is_source: false, archived: None };
        self.folders.insert(written.path.as_slice().into(), folder);
    }

    /// To its users, all that a service writes is what it would be started as.
    pub fn set_service(&mut self, plan: &Plan, task: Id, service: Service) {
        let start = plan.all_outputs().start_of(task);
        for position in start..start + plan.outputs(task).len() {
            self.set_known(position, Known { content: service.halves[0], ..Known::default() });
        }
        self.services.insert(task, service);
    }

    /// For a service that is used through `after`.
    pub fn add_service(&self, plan: &Plan, task: Id, inputs: &mut Inputs) {
        if let Some(service) = self.services.get(&task) {
            inputs.further_sum = service.halves.into_iter().fold(inputs.further_sum, Digest::plus);
            service.pass_on(plan, inputs);
        }
    }

    pub fn set_broken_link(&mut self, link: &[u8], source: &[u8]) {
        self.broken_links.entry(link.into()).or_insert_with(|| source.into());
    }

    fn set_known(&mut self, position: usize, known: Known) {
        if self.outputs.len() <= position {
            self.outputs.resize(position + 1, Known::default());
        }
        self.outputs[position] = known;
    }

    /// What a task's node must show of a folder that it uses, with whether that is a source.
    pub fn files_in(&self, plan: &Plan, folder: &[u8]) -> Option<(Rc<Inputs>, bool)> {
        let as_output = || self.folders.get(&plan.all_outputs().locate(folder)?.1);
        self.folders.get(folder).or_else(as_output).map(|folder| (folder.files.clone(), folder.is_source))
    }

    /// For when files that were taken as settled may have changed.
    pub fn forget(&mut self, path: Option<&[u8]>) {
        self.lists.clear();
        for path in path.into_iter().flat_map(|path| [path].into_iter().chain(folders_above(path))) {
            self.others.remove(path);
            match self.folders.get_mut(path) {
                Some(folder) if folder.is_source => drop(self.folders.remove(path)),
                Some(folder) => folder.further = None,
                None => {}
            }
        }
    }

    pub fn list(&mut self, plan: &Plan, ledger: &mut Ledger, task: Id, list: &List, how: Use) -> Answer<Rc<Inputs>> {
        let barrier = plan.barrier_of(list, how).map(|barrier| (barrier, plan.dag()[barrier].generation));
        if let Some(known) = barrier.and_then(|barrier| self.lists.get(&barrier)) {
            return Ok(known.clone());
        }
        let mut inputs = Inputs::default();
        for piece in list.items.chunks(4096) {
            self.add_inputs(plan, ledger, task, plan.paths_of(&List::new(piece.to_vec()), how)?, &mut inputs)?;
            inputs.digests.clear();
        }
        let inputs = Rc::new(inputs);
        // Only a list that further tasks wait on is worth its room.
        let is_shared = |(barrier, _): &(Id, u8)| plan.dag().dependents_of(*barrier).nth(1).is_some();
        self.lists.extend(barrier.filter(is_shared).map(|barrier| (barrier, inputs.clone())));
        Ok(inputs)
    }

    pub fn add_inputs(
        &mut self,
        plan: &Plan,
        ledger: &mut Ledger,
        task: Id,
        paths: Vec<(Bytes, Use)>,
        inputs: &mut Inputs,
    ) -> Answer<()> {
        let outputs = plan.all_outputs();
        for (path, how) in paths {
            let (known, further) = match outputs.locate(&path).map(|(at, own)| (at, &outputs.all()[at], own)) {
                Some((_, output, _)) if output.task == task => continue,
                Some((position, output, own)) => {
                    inputs.removed.extend(plan.is_removed(output).then_some(output.task));
                    inputs.archived.extend(self.broken_links.get(&own).cloned());
                    let service = self.services.get(&output.task).inspect(|service| service.pass_on(plan, inputs));
                    let service = service.map(|service| service.halves[1]);
                    match self.outputs.get(position).copied().unwrap_or_default() {
                        known if service.is_some() => (known, service.unwrap_or_default()),
                        known if own == output.path => {
                            let known = if own == path { known } else { as_in_format_1(ledger, &path, known) };
                            (known, self.behind_links(plan, ledger, task, &own)?)
                        }
                        _ => self.other(plan, ledger, task, &own)?.unwrap_or_default(),
                    }
                }
                None if how == Use::Mention => continue,
                None if how == Use::Possible && plan.sources.get(&path).is_some_and(|it| !it.is_file()) => continue,
                None => match (self.other(plan, ledger, task, &path)?, ledger.versions.seen(&path)) {
                    (Some(found), _) => {
                        inputs.archived.extend(self.folders.get(&path).and_then(|folder| folder.archived.clone()));
                        found
                    }
                    (None, None) if how == Use::Possible => continue,
                    (None, seen) => {
                        inputs.archived.extend(how.is_required().then(|| path.clone()));
                        let further = ledger.versions.seen(&[&path, EMPTY_FOLDERS].concat()).unwrap_or_default();
                        (Known::from(seen.unwrap_or_default()).not_plain(), further.content)
                    }
                },
            };
            let digest = Digest::of_pair(&path, known.content);
            inputs.digests.push(digest);
            inputs.sum = inputs.sum.plus(digest);
            inputs.further_sum = inputs.further_sum.plus(further);
            inputs.add(path, known);
        }
        Ok(())
    }

    /// What lies in the folders that an output links to, unless it is in the output itself or holds it.
    fn behind_links(&mut self, plan: &Plan, ledger: &mut Ledger, task: Id, output: &Bytes) -> Answer<Digest> {
        let Some(folder) = self.folders.get(output) else { return Ok(Digest::default()) };
        if let Some(further) = folder.further {
            return Ok(further);
        }
        let place = as_path(&plan.root().resolve(&plan.symlinks().real(output))).to_owned();
        let mut further = Digest::default();
        for link in folder.links.clone() {
            // It has a name of its own on record, for when the folder has been archived.
            let name = [&link, b"/.".as_slice()].concat();
            match as_path(&link).canonicalize() {
                Ok(target) if target.starts_with(&place) || place.starts_with(&target) => continue,
                Ok(_) => {
                    let (files, empty, _) = read_folder(plan, ledger, task, &link)?;
                    note(ledger, &name, Stamp { content: files.stamp.content.plus(empty), ..files.stamp });
                }
                Err(_) => {}
            }
            further = further.plus(Digest::of_pair(&link, ledger.versions.seen(&name).unwrap_or_default().content));
        }
        // While a job has yet to read one of their files, each task must find that out for itself.
        if !ledger.versions.touched.is_pending() {
            self.folders.entry(output.clone()).and_modify(|folder| folder.further = Some(further));
        }
        Ok(further)
    }

    /// A path that is not itself an output, with its part of [`Inputs::further_sum`]. `None` if it isn't there.
    fn other(&mut self, plan: &Plan, ledger: &mut Ledger, task: Id, path: &Bytes) -> Answer<Option<(Known, Digest)>> {
        if let Some(known) = self.others.get(path).filter(|known| known.kind != FileKind::SymlinkToFolder) {
            let folder = (known.kind == FileKind::Folder).then(|| self.folders.get(path)?.further).flatten();
            return Ok(Some((*known, folder.unwrap_or_default())));
        }
        let Some(found) = plan.sources.get(path) else { return Ok(None) };
        let (known, further) = if found.is_folder() {
            let (files, empty, archived) = read_folder(plan, ledger, task, path)?;
            note(ledger, path, files.stamp);
            if empty != Digest::default() || ledger.versions.seen(&[path, EMPTY_FOLDERS].concat()).is_some() {
                note(ledger, &[path, EMPTY_FOLDERS].concat(), Stamp { content: empty, ..Stamp::default() });
            }
            let folder = Folder {
                files: Inputs::of_folder(&files),
                further: Some(empty),
                links: Vec::new(),
                is_source: true,
                archived,
            };
            self.folders.insert(path.clone(), folder);
            (files.stamp.into(), empty)
        } else {
            let known = Known::from(stamp_of(ledger, path, &found, None).map_err(|error| unreadable(path, &error))?);
            (if found.is_file() { known } else { known.not_plain() }, Digest::default())
        };
        self.others.insert(path.clone(), known);
        Ok(Some((known, further)))
    }
}

/// Its files, the digest of its empty subfolders, and an archived source that a link in it leads to.
fn read_folder(plan: &Plan, ledger: &mut Ledger, task: Id, path: &Bytes) -> Answer<(Written, Digest, Option<Bytes>)> {
    let folder = SourceFolder::list(path).map_err(|error| unreadable(path, &error))?;
    // A link in it may lead to what a task has yet to write.
    plan.symlinks().follow(folder.links.clone());
    await_writers(plan, task, folder.links.iter().map(|link| &**link))?;
    let (files, broken) = folder.stamp_files(ledger).map_err(|error| unreadable(path, &error))?;
    Ok((files, folder.empty_folders, broken.and_then(|link| plan.symlinks().spellings(&link).last())))
}

/// After a source folder's path, the name under which the digest of its empty subfolders is on record.
const EMPTY_FOLDERS: &[u8] = b"//";

/// Format 1 took an output that was reached through a link for a source, and a large one kept the name that it got then.
fn as_in_format_1(ledger: &Ledger, path: &[u8], known: Known) -> Known {
    let is_same = |seen: &Stamp| seen.is_by_time() && (seen.stat.size, seen.stat.mtime) == (known.size, known.mtime);
    ledger.versions.seen(path).filter(is_same).map_or(known, |seen| Known { content: seen.content, ..known })
}
