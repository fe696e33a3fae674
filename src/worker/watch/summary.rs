//! Sorts all that a task did into undeclared inputs, software and side files.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;

use bstr::{BString, ByteSlice};
use rustc_hash::{FxHashMap, FxHashSet};

use super::listings::{self, Entry};
use super::log::{Access, Listed, Lister, Version};
use super::places::Place;
use super::{Watch, Watcher};
use crate::lang::Bytes;
use crate::plan::{path_and_folders, within};
use crate::record::{
    Ended, FileMetadata, Installed, Matches, Outcome, ReadSet, Seen, SideFile, Stamp, Stat, TaskSpec, WatchSpec,
    Wildcard, as_path, folder_of, in_parallel, is_cache, is_index, join, name_of, names_in,
};
use crate::worker::Worker;
use crate::worker::launch::{on_path, variable};

/// Tools look for many hidden files that make no difference to a result, such as `.git`. These do make one.
const HIDDEN_SETTINGS: [&str; 3] = [".Rprofile", ".Renviron", ".env"];

#[derive(Default)]
pub struct Summary {
    pub reads: ReadSet,
    /// It is apart, since it is the same for most tasks of a step.
    pub software: ReadSet,
    pub side_files: Vec<SideFile>,
}

/// One attempt's files.
struct TaskFiles<'a> {
    watcher: &'a Watcher,
    watch: &'a Watch,
    worker: &'a Worker,
    spec: &'a TaskSpec,
    settings: &'a WatchSpec,
    declared: FxHashSet<&'a [u8]>,
    /// As declared, and without links among their folders.
    outputs: FxHashSet<&'a [u8]>,
    real_outputs: OnceCell<FxHashSet<Bytes>>,
    real_folders: RefCell<FxHashMap<BString, Bytes>>,
    /// The folders that its modules have put on the `PATH`, less their `bin`.
    module_folders: Vec<BString>,
}

impl Summary {
    pub fn of(
        watcher: &Watcher,
        watch: &Watch,
        worker: &Worker,
        spec: &TaskSpec,
        settings: &WatchSpec,
        ended: &mut Ended,
    ) -> Self {
        let task = TaskFiles::new(watcher, watch, worker, spec, settings);
        let (mut summary, mut software) = (Self::default(), BTreeMap::new());
        let (mut read, mut written, mut listed) = (BTreeMap::new(), Vec::new(), Vec::new());
        let modules = variable("LOADEDMODULES", watch.activated.as_ref()).unwrap_or_default();
        let (mut unwatched, found_on_path) = task.unwatched_programs();
        let accesses = watch.accesses.paths.iter().chain(found_on_path.iter().map(|(path, access)| (path, access)));
        for (path, access) in accesses.filter(|(path, _)| !task.outputs.contains(&***path)) {
            if !access.has_run && access.listed.is_none() && task.is_declared(path) {
                continue;
            }
            let place = task.place_of(path, access);
            if let Some(version) = access.read.filter(|_| access.has_run || path.ends_with(b".jar"))
                && let Some((program, is_go)) = task.program(path, version, &place, &modules.to_string_lossy())
            {
                unwatched.extend(is_go.then(|| name_of(path).into()));
                software.insert(program.path.clone(), program);
            }
            if let (Place::Software(_), Some(_)) = (&place, access.read) {
                software.extend(watcher.software.package(path).map(|package| (package.path.clone(), package)));
            }
            if place != Place::Data || task.is_declared(path) && access.listed.is_none() || task.is_in_output(path) {
                continue;
            }
            let path = task.spelling(path);
            listed.extend(access.listed.filter(|_| !is_cache(&path)).map(|it| (path.clone(), it, access.is_created)));
            written.extend((access.is_created || access.is_modified).then(|| (path.clone(), access)));
            match access.read {
                // Python reads a module's compiled copy in its place.
                Some(_) if is_cache(&path) => read.extend(source_of_compiled(&path).map(|it| (it, Access::default()))),
                Some(_) => drop(read.insert(path, *access)),
                None if access.is_missed && !access.is_written() => task.add_missing(path, ended, &mut summary.reads),
                None => {}
            }
        }
        summary.reads.files = task.stamp_reads(read, ended.started_ms);
        summary.side_files = task.side_files(written, ended);
        task.add_wildcards(&listed, !unwatched.is_empty(), &mut summary.reads, ended);
        for (folder, how, is_new) in listed {
            task.add_listing(&folder, how, is_new, &mut summary.reads);
        }
        summary.reads.missing.sort_unstable();
        summary.reads.listed.sort_unstable();
        summary.reads.wildcards.sort_by(|a, b| (&a.wildcard, a.is_for_outputs).cmp(&(&b.wildcard, b.is_for_outputs)));
        summary.reads.wildcards.dedup_by(|a, b| a.wildcard == b.wildcard);
        unwatched.sort_unstable();
        unwatched.dedup();
        let software: Vec<Installed> = software.into_values().collect();
        summary.software =
            ReadSet { not_in_bin: task.not_in_bin(&software), software, unwatched, ..ReadSet::default() };
        summary
    }
}

/// `lib/model.py` for `lib/__pycache__/model.cpython-311.pyc`.
fn source_of_compiled(path: &[u8]) -> Option<Bytes> {
    let module = name_of(path).strip_suffix(b".pyc")?.split_str(".").next()?;
    let folder = Some(folder_of(path)).filter(|folder| name_of(folder) == b"__pycache__")?;
    Some(join(folder_of(folder), &[module, b".py"].concat()).as_slice().into())
}

fn bytes_of(path: std::path::PathBuf) -> Bytes {
    path.into_os_string().into_encoded_bytes().into()
}

/// Where a path lies.
impl<'a> TaskFiles<'a> {
    fn new(
        watcher: &'a Watcher,
        watch: &'a Watch,
        worker: &'a Worker,
        spec: &'a TaskSpec,
        settings: &'a WatchSpec,
    ) -> Self {
        let folders = |activated| Vec::from_iter(variable("PATH", activated).iter().flat_map(std::env::split_paths));
        let mut module_folders = Vec::new();
        if !spec.software.modules.is_empty() {
            let (inherited, setup) = (folders(None), spec.software.setup.as_deref().unwrap_or_default());
            for added in
                folders(watch.activated.as_ref()).into_iter().filter(|it| !inherited.contains(it)).map(bytes_of)
            {
                let top = added.strip_suffix(b"/bin").unwrap_or(&added);
                let is_from_setup =
                    setup.as_bytes().contains_str([b"/", name_of(top)].concat()) && setup.contains("PATH=");
                module_folders.extend((!is_from_setup && !watcher.root.is_under(top)).then(|| top.into()));
            }
        }
        let declared = spec.inputs.iter().map(|input| input.path.as_slice()).collect();
        let outputs = spec.outputs.iter().map(|output| output.path.as_slice()).collect();
        let (real_outputs, real_folders) = Default::default();
        Self { watcher, watch, worker, spec, settings, declared, outputs, real_outputs, real_folders, module_folders }
    }

    fn is_declared(&self, path: &[u8]) -> bool {
        self.declared.contains(path) || self.worker.inputs.sets.contain(self.spec, path)
    }

    fn is_in_declared_folder(&self, path: &[u8]) -> bool {
        path_and_folders(path).any(|it| self.declared.contains(it))
    }

    /// The normal path, with the links among its folders followed.
    fn real(&self, path: &[u8]) -> Bytes {
        let mut known = self.real_folders.borrow_mut();
        let folder = known.entry(folder_of(path).into()).or_insert_with_key(|folder| {
            as_path(folder)
                .canonicalize()
                .map_or(folder.as_slice().into(), |real| self.watcher.root.normal(&bytes_of(real)))
        });
        join(folder, name_of(path)).as_slice().into()
    }

    /// A path that leads into the project from outside is recorded as the project spells it.
    fn spelling(&self, path: &Bytes) -> Bytes {
        let is_outside = |path: &[u8]| path.starts_with(b"/") || path.starts_with(b"../");
        is_outside(path).then(|| self.real(path)).filter(|real| !is_outside(real)).unwrap_or_else(|| path.clone())
    }

    fn is_in_output(&self, path: &[u8]) -> bool {
        let real_outputs = || self.real_outputs.get_or_init(|| self.outputs.iter().map(|it| self.real(it)).collect());
        path_and_folders(path).any(|it| self.outputs.contains(it))
            || path_and_folders(&self.real(path)).any(|it| real_outputs().contains(it))
    }

    fn is_in_image(&self, path: &[u8], version: Version) -> bool {
        let is_hosts = |now: FileMetadata| now.stat.inode == version.inode || version.is(&now);
        self.spec.software.container.is_some() && path.starts_with(b"/") && !FileMetadata::of(path).is_ok_and(is_hosts)
    }

    fn place_of(&self, path: &[u8], access: &Access) -> Place {
        let (places, absolute) = (&self.watcher.places, self.watcher.root.resolve(path));
        if let Some(top) = self.module_folders.iter().find(|top| within(top, &absolute).is_some()) {
            return Place::Software(top.as_slice().into());
        }
        if absolute.contains_str(self.worker.id.as_bytes()) || access.read.is_some_and(|it| self.is_in_image(path, it))
        {
            return Place::Ignored;
        }
        match if access.listed.is_some() { places.of_folder(&absolute) } else { places.of_file(&absolute) } {
            Place::Data if !access.is_missed && places.is_only_here(&absolute) => Place::Ignored,
            place => place,
        }
    }
}

/// Programs.
impl TaskFiles<'_> {
    /// The names of those that started and never reported. Also gives those that no event has the path of.
    fn unwatched_programs(&self) -> (Vec<BString>, Vec<(Bytes, Access)>) {
        let (accesses, is_on_host) = (&self.watch.accesses, self.spec.software.container.is_none());
        let first = Bytes::from(accesses.first_program.as_slice());
        let first = [(&first, &accesses.is_incomplete)].into_iter().filter(|(path, _)| !path.is_empty());
        let (mut names, mut found) = (Vec::new(), Vec::new());
        for (program, is_unwatched) in accesses.starting.iter().chain(first) {
            if !is_unwatched && accesses.reported.contains(name_of(program)) {
                continue;
            }
            let in_bin = self.spec.bin.as_ref().map(|bin| join(bin, program)).filter(|it| as_path(it).is_file());
            let path = match accesses.paths.get(program).is_some_and(|it| it.has_run || it.is_created) {
                false if is_on_host && program.contains(&b'/') => Some(program.clone()),
                false if is_on_host => in_bin
                    .map(|it| it.as_slice().into())
                    .or_else(|| on_path(&program.to_str_lossy(), self.watch.activated.as_ref()).map(bytes_of)),
                _ => None,
            };
            let path = path.map(|path| self.watcher.root.normal(&path)).filter(|it| !accesses.paths.contains_key(it));
            if let Some((FileMetadata { stat, .. }, path)) = path.and_then(|it| Some((FileMetadata::of(&it).ok()?, it)))
            {
                let read = Some(Version { size: stat.size, mtime: stat.mtime, inode: stat.inode });
                found.push((path, Access { read, has_run: true, ..Access::default() }));
            } else if is_on_host && !accesses.paths.contains_key(program) && !is_unwatched {
                // There is no such program, so it never started.
                continue;
            }
            names.push(name_of(program).into());
        }
        (names, found)
    }

    /// With whether it is written in Go.
    fn program(&self, path: &[u8], version: Version, place: &Place, modules: &str) -> Option<(Installed, bool)> {
        if let Some(image) = self.spec.software.container.as_ref().filter(|_| self.is_in_image(path, version)) {
            let (name, origin) = (name_of(path).to_str_lossy().into(), Some(format!("container {image}")));
            return Some((Installed { name, path: path.into(), origin, ..Installed::default() }, false));
        }
        let top = match place {
            Place::Software(top) => Some(&**top),
            Place::Data => None,
            Place::Ignored => return None,
        };
        let program = self.watcher.software.program(path, version, top, modules);
        Some((program.installed.clone(), program.is_go))
    }

    fn not_in_bin(&self, software: &[Installed]) -> Vec<BString> {
        let programs = software.iter().filter(|it| it.name != "bash" && it.path.ends_with(it.name.as_bytes()));
        let paths = programs.map(|program| join(&self.settings.bin, program.name.as_bytes()));
        paths.filter(|path| self.spec.bin.is_none() || FileMetadata::own(path).is_err()).collect()
    }
}

/// Files and folders.
impl TaskFiles<'_> {
    /// One that is gone, or that the task changed itself, is no input.
    fn stamp_reads(&self, read: BTreeMap<Bytes, Access>, started_ms: u64) -> Vec<Seen> {
        let (inputs, spec) = (&self.worker.inputs, self.spec);
        let read = read.iter().filter(|(path, _)| !self.is_declared(path)).map(|(path, access)| (&**path, access));
        let stamp = |&(path, access): &(&[u8], &Access)| {
            let now = FileMetadata::of(path).ok().filter(FileMetadata::is_file);
            // Clocks differ a little.
            let is_old = |now: &FileMetadata| now.stat.mtime < (started_ms as i64 + 1000) * 1_000_000;
            let stamp = match (now, access.read) {
                (Some(now), read) if read.map_or(is_old(&now), |read| read.is(&now)) => {
                    inputs.stamp(path, &now, spec)?
                }
                _ if access.is_written() => return None,
                (None, _) if access.read.is_none() || path.starts_with(b"/") => return None,
                _ => Stamp { content: ReadSet::UNKNOWN_CONTENT, ..Stamp::default() },
            };
            Some(Seen { path: path.into(), stamp })
        };
        in_parallel(&Vec::from_iter(read), stamp).into_iter().flatten().collect()
    }

    fn add_missing(&self, path: Bytes, ended: &Ended, reads: &mut ReadSet) {
        let name = name_of(&path);
        let is_hidden = name.starts_with(b".") && !HIDDEN_SETTINGS.iter().any(|it| it.as_bytes() == name);
        // A tool that gets by without an index gives the same result with one.
        let is_optional = is_hidden || is_cache(&path) || is_index(&path) && ended.outcome == Outcome::Succeeded;
        // A program that is not watched may have written it.
        let is_own = || self.spec.words.split_str("\0").any(|it| *it == *path) && FileMetadata::own(&path).is_ok();
        if is_optional || self.is_in_declared_folder(&path) || is_own() {
            return;
        }
        // A shell passes a wildcard on as it is, if nothing matches.
        match Wildcard::parse(&path).filter(|_| path.contains(&b'*')) {
            Some(wildcard) => reads.wildcards.push(Matches { wildcard, names: Vec::new(), is_for_outputs: false }),
            None => reads.missing.push((*path).into()),
        }
    }

    fn access(&self, path: &[u8]) -> Access {
        let paths = &self.watch.accesses.paths;
        paths.get(path).or_else(|| paths.get(&self.real(path))).copied().unwrap_or_default()
    }

    /// The script's own wildcards count if their folder was really listed. An unwatched program may have read the matches.
    fn add_wildcards(
        &self,
        listed: &[(Bytes, Listed, bool)],
        has_unwatched: bool,
        reads: &mut ReadSet,
        ended: &mut Ended,
    ) {
        let globbed = self.watch.accesses.patterns.iter().filter_map(|pattern| Wildcard::parse(pattern));
        let globbed =
            globbed.filter(|it| self.watcher.places.of_folder(&self.watcher.root.resolve(&it.folder)) == Place::Data);
        let globbed = globbed.map(|wildcard| Matches {
            names: wildcard.expand(|folder| names_in(folder).into()),
            wildcard,
            is_for_outputs: false,
        });
        let was_listed = |matches: &&Matches| {
            let folder = &matches.wildcard.folder;
            has_unwatched
                || matches.names.is_empty() && *folder != "."
                || listed.iter().any(|(it, ..)| self.real(&join(it, b"x")) == self.real(&join(folder, b"x")))
        };
        for mut matches in self.watch.matches.iter().filter(was_listed).cloned().chain(globbed) {
            let Wildcard { folder, .. } = matches.wildcard.clone();
            // One that matches what the task made itself is about those files, as in `mv *.html out/`.
            let is_made = |(path, access): (&Bytes, &Access)| {
                let within = if folder == "." { Some(&**path) } else { within(&folder, path) };
                access.is_created
                    && within.is_some_and(|it| matches.wildcard.match_above(it) == Some(it))
                    && !self.is_in_output(path)
            };
            matches.names.retain(|name| {
                !self.is_in_output(&join(&folder, name)) && !self.access(&join(&folder, name)).is_written()
            });
            if self.is_in_declared_folder(&folder)
                || self.is_in_output(&folder)
                || matches.names.is_empty() && self.watch.accesses.paths.iter().any(is_made)
            {
                continue;
            }
            let paths = matches.names.iter().filter(|_| has_unwatched).map(|name| join(&folder, name));
            for path in paths.filter(|path| !self.is_declared(path) && self.access(path).read.is_none()) {
                let now = FileMetadata::of(&path).ok().filter(FileMetadata::is_file);
                let stamp = now.and_then(|now| self.worker.inputs.stamp(&path, &now, self.spec));
                ended.undeclared.extend(stamp.map(|stamp| Seen { path, stamp }));
            }
            reads.wildcards.push(matches);
        }
    }

    /// `is_new`: the task made the folder.
    fn add_listing(&self, folder: &[u8], how: Listed, is_new: bool, reads: &mut ReadSet) {
        let Some(now) = FileMetadata::of(folder).ok().filter(|_| !self.is_in_declared_folder(folder)) else { return };
        let is_top = self.watcher.root.is_under(folder);
        if how.by == Lister::Import && (is_top || names_in(folder).keys().any(|name| name.ends_with(b".py"))) {
            return;
        }
        let known = self.settings.wildcards.iter().chain(&self.settings.other_wildcards);
        let explains = |it: &&Wildcard| {
            let within = if it.folder == "." {
                Some(folder).filter(|it| !it.starts_with(b"/"))
            } else {
                within(&it.folder, folder)
            };
            self.real(&join(&it.folder, b"x")) == self.real(&join(folder, b"x"))
                || within.is_some_and(|inner| it.enters(inner))
        };
        let known: Vec<&Wildcard> = known.filter(explains).collect();
        let mut entries = self.entries(folder, how, now.stat);
        let is_matched = |name: &[u8]| {
            known.iter().any(|it| it.pattern.split_str("/").any(|part| crate::sys::file::matches_wildcard(part, name)))
        };
        let has_used = entries.iter().any(|entry| entry.is_used);
        entries.iter_mut().for_each(|entry| entry.is_used &= !is_matched(&entry.name));
        let mut patterns = listings::patterns(&entries);
        // Python lists a folder of modules whether or not it is asked to.
        patterns.retain(|pattern| how.by == Lister::Shell || !pattern.ends_with(b".py"));

        // Shells and tools list the folders that they work in for their own reasons.
        let holds_outputs =
            self.outputs.iter().any(|output| self.real(output) == self.real(&join(folder, name_of(output))));
        let is_workplace = is_top || is_new || holds_outputs;
        let is_open_ended = known.is_empty() && how.by != Lister::Display && !(how.by == Lister::Shell && is_workplace);
        let is_by_names = is_open_ended && !has_used && !is_workplace;
        let all = (is_by_names || is_open_ended && self.settings.is_only_task).then(|| ("*".into(), !is_by_names));
        reads.listed.extend(is_open_ended.then(|| folder.into()));
        for (pattern, is_for_outputs) in patterns.into_iter().map(|it| (it, false)).chain(all) {
            let wildcard = Wildcard { folder: folder.into(), pattern };
            let fits = |it: &&Entry| {
                (it.is_folder || !wildcard.pattern.ends_with(b"/")) && wildcard.match_above(&it.name).is_some()
            };
            let names = entries.iter().filter(fits).map(|entry| entry.name.clone()).collect();
            reads.wildcards.push(Matches { wildcard, names, is_for_outputs });
        }
    }

    /// Those that the task found when it listed the folder, other than its own.
    fn entries(&self, folder: &[u8], how: Listed, now: Stat) -> Vec<Entry> {
        let entry = |(name, is_folder): (BString, bool)| {
            let path = join(folder, &name);
            let access = self.access(&path);
            let is_used = access.read.is_some() || access.listed.is_some_and(|it| it.by != Lister::Import);
            let is_newer = || FileMetadata::own(&path).is_ok_and(|it| it.stat.ctime > how.mtime.max(how.at));
            let is_hidden = name.starts_with(b".") || is_cache(&name);
            let is_own = access.is_created && !is_folder || self.is_in_output(&path);
            (!is_hidden && !is_own && (is_used || now.mtime == how.mtime || !is_newer())).then_some(Entry {
                name,
                is_folder,
                is_used,
            })
        };
        let mut entries: Vec<Entry> = names_in(folder).into_iter().filter_map(entry).collect();
        // As with `qc/*/report.txt`, it may go into folders without listing them.
        if entries.iter().filter(|entry| entry.is_folder).count() > 1 {
            let used = self.watch.accesses.paths.iter().filter(|(_, it)| it.read.is_some() || it.is_missed);
            let entered: FxHashSet<&[u8]> =
                used.map(|(path, _)| folder_of(path)).filter(|it| folder_of(it) == folder).map(name_of).collect();
            entries
                .iter_mut()
                .for_each(|entry| entry.is_used |= entry.is_folder && entered.contains(entry.name.as_slice()));
        }
        entries
    }

    fn side_files(&self, written: Vec<(Bytes, &Access)>, ended: &Ended) -> Vec<SideFile> {
        if written.is_empty() {
            return Vec::new();
        }
        let read =
            self.watch.accesses.paths.iter().filter(|(_, it)| it.read.is_some() && !it.is_written()).map(|it| &**it.0);
        let inputs: FxHashSet<&[u8]> = read.chain(self.declared.iter().copied()).collect();
        let input_folders: FxHashSet<&[u8]> = inputs.iter().map(|path| folder_of(path)).collect();
        let stems = inputs.iter().chain(&self.outputs).filter(|it| !is_index(it));
        let by_stem: FxHashMap<&[u8], &[u8]> =
            stems.filter_map(|path| Some((path.rsplit_once_str(".")?.0, *path))).collect();
        let owner_of = |path: &[u8]| {
            let starts = || {
                path.rfind_iter(".").take_while(|dot| *dot > path.len() - name_of(path).len()).map(|dot| &path[..dot])
            };
            let whole = starts().find(|it| inputs.contains(it) || self.outputs.contains(it));
            let owner =
                whole.or_else(|| starts().filter(|_| is_index(path)).find_map(|stem| by_stem.get(stem).copied()));
            let owner: BString =
                owner.map(BString::from).or_else(|| source_of_compiled(path).map(|it| (*it).into()))?;
            let as_output = ended.outputs.iter().find(|output| output.path == owner).map(|output| output.stamp);
            let as_input = || {
                self.worker.inputs.stamp(
                    &owner,
                    &FileMetadata::of(&owner).ok().filter(FileMetadata::is_file)?,
                    self.spec,
                )
            };
            Some(Seen { stamp: as_output.or_else(as_input)?, path: owner })
        };
        let side_file = |(path, access): (Bytes, &Access)| {
            let now = FileMetadata::of(&path).ok().filter(|now| access.read.is_none_or(|read| !read.is(now)))?;
            let is_beside_input =
                input_folders.contains(folder_of(&path)) || self.is_in_declared_folder(&path) || is_cache(&path);
            // Of a file that was there, and of a new folder, only this is of interest.
            let existed = !access.is_created;
            let belongs_to = owner_of(&path).filter(|_| !now.is_folder());
            if (existed || now.is_folder()) && !self.is_in_declared_folder(&path) && belongs_to.is_none() {
                return None;
            }
            Some(SideFile {
                stamp: Stamp::of_source(&path, &now).ok()?,
                path: (*path).into(),
                step: self.spec.step().to_owned(),
                task_output: self.spec.outputs.first().map(|output| output.path.clone()),
                belongs_to,
                is_beside_input,
                existed,
            })
        };
        written.into_iter().filter_map(side_file).collect()
    }
}
