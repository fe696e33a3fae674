//! The software that a task used, and the programs that it ran without their being watched.

use std::collections::{BTreeMap, BTreeSet};

use bstr::{BString, ByteSlice};

use super::log::{Access, Version};
use super::places::Place;
use super::task_paths::{TaskPaths, bytes_of};
use super::versions::VersionFinder;
use crate::lang::Bytes;
use crate::record::{FileMetadata, Installed, ReadSet, as_path, join, name_of};
use crate::worker::launch::{on_path, variable};

pub struct Programs<'a> {
    task: &'a TaskPaths<'a>,
    versions: &'a VersionFinder,
    by_path: BTreeMap<BString, Installed>,
    unwatched: BTreeSet<BString>,
}

impl<'a> Programs<'a> {
    pub fn new(task: &'a TaskPaths<'a>, versions: &'a VersionFinder) -> Self {
        Self { task, versions, by_path: BTreeMap::new(), unwatched: BTreeSet::new() }
    }

    pub fn has_unwatched(&self) -> bool {
        !self.unwatched.is_empty()
    }

    /// Notes the programs that started and never reported. Gives those of them that no event has the path of.
    pub fn find_unwatched(&mut self) -> Vec<(Bytes, Access)> {
        let (accesses, is_on_host) = (self.task.accesses, self.task.spec.software.container.is_none());
        let first = (!accesses.first_program.is_empty()).then_some((&accesses.first_program, &accesses.is_incomplete));
        let mut found = Vec::new();
        for (program, is_surely_unwatched) in accesses.starting.iter().chain(first) {
            if !is_surely_unwatched && accesses.reported.contains(name_of(program)) {
                continue;
            }
            if is_on_host && !accesses.paths.get(program).is_some_and(|it| it.has_run || it.is_created) {
                // A search of the `PATH` that finds nothing starts nothing.
                let Some((path, access)) = self.locate(program) else { continue };
                found.extend((!accesses.paths.contains_key(&path)).then_some((path, access)));
            }
            self.unwatched.insert(name_of(program).into());
        }
        found
    }

    fn locate(&self, program: &Bytes) -> Option<(Bytes, Access)> {
        let in_bin = || self.task.spec.bin.as_ref().map(|bin| join(bin, program)).filter(|it| as_path(it).is_file());
        let path = match program.contains(&b'/') {
            true => program.clone(),
            false => in_bin()
                .map(|it| it.as_slice().into())
                .or_else(|| on_path(&program.to_str_lossy(), self.task.activated).map(bytes_of))?,
        };
        let stat = FileMetadata::of(&path).ok()?.stat;
        let read = Some(Version { size: stat.size, mtime: stat.mtime, inode: stat.inode });
        Some((self.task.root.normal(&path), Access { read, has_run: true, ..Access::default() }))
    }

    /// For any path that the task used.
    pub fn add(&mut self, path: &[u8], access: &Access, place: &Place) {
        let Some(version) = access.read else { return };
        let program = (access.has_run || path.ends_with(b".jar")).then(|| self.program(path, version, place)).flatten();
        let package = matches!(place, Place::Software(_)).then(|| self.versions.package(path)).flatten();
        self.by_path.extend(program.into_iter().chain(package).map(|it| (it.path.clone(), it)));
    }

    fn program(&mut self, path: &[u8], version: Version, place: &Place) -> Option<Installed> {
        if let Some(image) = self.task.spec.software.container.as_ref().filter(|_| self.task.is_in_image(path, version))
        {
            let (name, origin) = (name_of(path).to_str_lossy().into(), Some(format!("container {image}")));
            return Some(Installed { name, path: path.into(), origin, ..Installed::default() });
        }
        let top = match place {
            Place::Software(top) => Some(&**top),
            Place::Data => None,
            Place::Ignored => return None,
        };
        let modules =
            || variable("LOADEDMODULES", self.task.activated).unwrap_or_default().to_string_lossy().into_owned();
        let program = self.versions.program(path, version, top, modules);
        self.unwatched.extend(program.is_go.then(|| name_of(path).into()));
        Some(program.installed.clone())
    }

    /// `bin` is where the workflow's own programs would be.
    pub fn into_set(self, bin: &[u8]) -> ReadSet {
        let software: Vec<Installed> = self.by_path.into_values().collect();
        let programs = software.iter().filter(|it| it.name != "bash" && name_of(&it.path) == it.name.as_bytes());
        let in_bin = programs.map(|program| join(bin, program.name.as_bytes()));
        let not_in_bin =
            in_bin.filter(|path| self.task.spec.bin.is_none() || FileMetadata::own(path).is_err()).collect();
        ReadSet { software, not_in_bin, unwatched: self.unwatched.into_iter().collect(), ..ReadSet::default() }
    }
}
