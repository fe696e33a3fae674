//! Which task writes which path.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::hash::BuildHasher;

use hashbrown::HashTable;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::paths::{folders_above, range_within};
use crate::lang::eval::Declared;
use crate::lang::{Bytes, Id};

#[derive(Clone, Debug)]
pub struct Output {
    /// In its normal spelling.
    pub path: Bytes,
    pub task: Id,
    pub column: u16,
    flags: u8,
}

const FOLDER: u8 = 1;
const TEMP: u8 = 2;
const OPTIONAL: u8 = 4;

impl Output {
    pub fn is_folder(&self) -> bool {
        self.flags & FOLDER != 0
    }

    pub fn is_temp(&self) -> bool {
        self.flags & TEMP != 0
    }

    pub fn is_optional(&self) -> bool {
        self.flags & OPTIONAL != 0
    }
}

#[derive(Default)]
pub struct Outputs {
    /// Ordered by task.
    all: Vec<Output>,
    /// Where each node's outputs start.
    starts: Vec<u32>,
    /// Positions in `all`: a sixth of the room that a map with the paths as keys would take.
    by_path: HashTable<u32>,
    /// Each folder that holds outputs, with one of them and whether other tasks write there too.
    parents: FxHashMap<Box<[u8]>, (u32, bool)>,
    has_folders: bool,
    /// Positions in `all`, by path. Few workflows need it, so it is brought up to date only when asked.
    sorted: RefCell<BTreeMap<Bytes, u32>>,
}

impl Outputs {
    /// Tasks must come in the order of their ids. Gives another task's output that this one collides with.
    pub fn add(&mut self, task: Id, path: Bytes, declared: &Declared) -> Option<Output> {
        self.starts.resize(task as usize + 1, self.all.len() as u32);
        let flag = |is_set: bool, flag: u8| if is_set { flag } else { 0 };
        let flags =
            flag(declared.is_folder, FOLDER) | flag(declared.is_temp, TEMP) | flag(declared.is_optional, OPTIONAL);
        let (position, hash) = (self.all.len() as u32, FxBuildHasher.hash_one(&*path));
        if let Some(same) = self.by_path.find(hash, |known| self.all[*known as usize].path == path) {
            return Some(self.all[*same as usize].clone()).filter(|other| other.task != task);
        }
        let mut collision = match self.parents.get(&*path) {
            Some((_, true)) => self.inside(&path).find(|other| other.task != task),
            Some((first, false)) => Some(&self.all[*first as usize]).filter(|other| other.task != task),
            None => None,
        }
        .cloned();
        for folder in folders_above(&path) {
            let is_settled = match self.parents.get_mut(folder) {
                Some((_, true)) => true,
                Some((first, is_shared)) => {
                    *is_shared = self.all[*first as usize].task != task;
                    false
                }
                None => self.parents.insert(folder.into(), (position, false)).is_some(),
            };
            // A folder that two tasks already write into has been checked, and so have those above it.
            if is_settled {
                break;
            }
            let above = self.exactly(folder).map(|above| &self.all[above]);
            collision = collision.or(above.filter(|above| above.task != task).cloned());
        }
        self.has_folders |= declared.is_folder;
        self.all.push(Output { path, task, column: declared.column as u16, flags });
        self.by_path.insert_unique(hash, position, |known| FxBuildHasher.hash_one(&*self.all[*known as usize].path));
        collision
    }

    pub fn of(&self, task: Id) -> &[Output] {
        &self.all[self.start_of(task)..self.start_of(task + 1)]
    }

    pub fn start_of(&self, task: Id) -> usize {
        self.starts.get(task as usize).map_or(self.all.len(), |start| *start as usize)
    }

    pub fn all(&self) -> &[Output] {
        &self.all
    }

    fn exactly(&self, path: &[u8]) -> Option<usize> {
        let found = self.by_path.find(FxBuildHasher.hash_one(path), |known| *self.all[*known as usize].path == *path);
        found.map(|position| *position as usize)
    }

    /// Where in [`Outputs::all`] the output is that is `path`, or is the folder that it lies in.
    pub fn position(&self, path: &[u8]) -> Option<usize> {
        let in_folder =
            || folders_above(path).find_map(|above| self.exactly(above).filter(|at| self.all[*at].is_folder()));
        self.exactly(path).or_else(|| self.has_folders.then(in_folder)?)
    }

    pub fn covering(&self, path: &[u8]) -> Option<&Output> {
        self.position(path).map(|position| &self.all[position])
    }

    /// The outputs at any depth in `folder`.
    pub fn inside(&self, folder: &[u8]) -> impl Iterator<Item = &Output> + use<'_> {
        let mut sorted = self.sorted.borrow_mut();
        let positions: Vec<u32> = if folder == b"." {
            (0..).zip(&self.all).filter(|(_, output)| !output.path.starts_with(b"/")).map(|(at, _)| at).collect()
        } else if self.has_any_in(folder) || folder == b"/" {
            for position in sorted.len()..self.all.len() {
                sorted.insert(self.all[position].path.clone(), position as u32);
            }
            sorted.range(range_within(folder)).map(|(_, position)| *position).collect()
        } else {
            Vec::new()
        };
        positions.into_iter().map(|position| &self.all[position as usize])
    }

    pub fn has_any_in(&self, folder: &[u8]) -> bool {
        self.parents.contains_key(folder) || folder == b"." && !self.all.is_empty()
    }
}
