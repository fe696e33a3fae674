//! Compares what a task was seen to use with how that is now.

use std::cell::OnceCell;
use std::rc::Rc;

use bstr::BString;

use super::folders::FolderCache;
use super::writers::outputs_matching;
use crate::lang::{Bytes, Id};
use crate::plan::{Output, Plan, services, within};
use crate::record::{FileMetadata, Matches, ReadSet, Script, Seen, Stamp, is_cache, is_index, join};
use crate::state::ledger::Ledger;
use crate::state::reason::Reason;
use crate::state::side_files::is_clutter_for;
use crate::state::stamps::stamp_of;

#[derive(Clone, Default)]
pub struct SeenChanges {
    /// The first.
    pub changed: Option<Change>,
    /// A source that it read, and that is gone.
    pub archived: Option<BString>,
}

#[derive(Clone)]
pub struct Change {
    pub path: BString,
    pub reason: Reason,
}

impl SeenChanges {
    pub fn of_file(path: BString) -> Self {
        Self {
            changed: Some(Change { reason: Reason::Input(format!("{path}, which it read,")), path }),
            archived: None,
        }
    }

    pub fn add(&mut self, other: &Self) {
        self.changed = self.changed.take().or_else(|| other.changed.clone());
        self.archived = self.archived.take().or_else(|| other.archived.clone());
    }
}

pub struct SetComparison<'a> {
    plan: &'a Plan,
    ledger: &'a mut Ledger,
    folders: &'a mut FolderCache,
    task: Id,
    /// Only what other tasks write is compared.
    is_for_outputs: bool,
    later_steps: OnceCell<Rc<[bool]>>,
}

fn is_in_project(path: &[u8]) -> bool {
    !path.starts_with(b"/") && !path.starts_with(b"../")
}

impl<'a> SetComparison<'a> {
    pub fn new(
        plan: &'a Plan,
        ledger: &'a mut Ledger,
        folders: &'a mut FolderCache,
        task: Id,
        is_for_outputs: bool,
    ) -> Self {
        for path in ledger.side_files.take_new() {
            plan.sources.forget(&path);
            folders.note_path(plan, &path, false);
        }
        Self { plan, ledger, folders, task, is_for_outputs, later_steps: OnceCell::new() }
    }

    pub fn run(&mut self, set: &ReadSet) -> SeenChanges {
        self.look_up(set);
        let mut changes = SeenChanges::default();
        if let Some(seen) = set.files.iter().find(|seen| self.has_changed(seen, &mut changes.archived)) {
            return SeenChanges::of_file(seen.path.clone());
        }
        let appeared =
            |path: &BString, how: &str| Change { path: path.clone(), reason: Reason::Seen(format!("{path} {how}")) };
        let missed = set.missing.iter().find(|path| self.has_appeared(path));
        let is_shadow = |path: &&BString| self.plan.all_outputs().covering(path).is_none() && self.has_appeared(path);
        changes.changed = (missed.map(|path| appeared(path, "has appeared, and it looked for that"))).or_else(|| {
            Some(appeared(set.not_in_bin.iter().find(is_shadow)?, "takes the place of a program that it ran"))
        });
        changes.changed = changes.changed.or_else(|| set.wildcards.iter().find_map(|it| self.change_in_matches(it)));
        changes
    }

    /// Asks about many paths at once. One that a task writes may have been looked at before it was written.
    fn look_up(&self, set: &ReadSet) {
        let paths = set.files.iter().map(|seen| &seen.path).chain(&set.missing);
        let (outputs, mut wanted) = (self.plan.all_outputs(), Vec::<Bytes>::new());
        for path in paths {
            let is_output = outputs.covering(path).is_some();
            is_output.then(|| self.plan.sources.forget(path));
            wanted.extend((set.count() > 16 && (is_output || !self.is_for_outputs)).then(|| path.as_slice().into()));
        }
        if !wanted.is_empty() {
            self.plan.sources.look_up_all(wanted.iter());
        }
    }

    fn now(&self, path: &[u8]) -> Option<FileMetadata> {
        self.plan.sources.get(&path.into())
    }

    /// Whether a run from scratch would have this output before the task.
    fn comes_before(&self, output: &Output) -> bool {
        let later =
            self.later_steps.get_or_init(|| self.plan.followers.of_step(self.plan, self.plan.step_of(self.task)));
        !later[self.plan.step_of(output.task)] && !services::is_service(self.plan, output.task)
    }

    fn has_changed(&mut self, Seen { path, stamp }: &Seen, archived: &mut Option<BString>) -> bool {
        let (plan, output) = (self.plan, self.plan.all_outputs().covering(path).cloned());
        let side = self.ledger.side_files.get(path).filter(|_| output.is_none());
        let is_beside_the_point = match (&output, &side) {
            (Some(output), _) => output.task == self.task || services::is_service(plan, output.task),
            // Several tasks may have built an index at the same time.
            (None, Some(_)) if is_index(path) && stamp.content == ReadSet::UNKNOWN_CONTENT => true,
            (None, Some(_)) => is_clutter_for(plan, self.ledger, self.task, path, false),
            (None, None) => self.is_for_outputs,
        };
        if is_beside_the_point {
            return false;
        }
        match (self.now(path), output) {
            (Some(now), _) => {
                !stamp_of(self.ledger, path, &now, Some(stamp)).is_ok_and(|now| now.content == stamp.content)
            }
            (None, Some(output)) => !self.removed_stamp(&output, path).is_some_and(|was| {
                was.content == stamp.content || stamp.is_sampled && was.stat.looks_like(&stamp.stat)
            }),
            (None, None) if side.is_some() || !is_in_project(path) => false,
            // Without its module or its tool, a script does something else.
            (None, None) if Script::is_code(path) || within(&plan.bin.path, path).is_some() => true,
            (None, None) => {
                archived.get_or_insert_with(|| path.clone());
                false
            }
        }
    }

    /// For a file that is, or lay in, a temporary output which has been removed.
    fn removed_stamp(&self, output: &Output, path: &[u8]) -> Option<Stamp> {
        let (written, (_, path)) = (self.plan.temp_files().record_of(output)?, self.plan.all_outputs().locate(path)?);
        let Some(inner) = within(&written.path, &path) else { return Some(written.stamp) };
        let entries = written.entries.as_ref()?;
        Some(entries[entries.binary_search_by(|entry| entry.path.as_slice().cmp(inner)).ok()?].stamp)
    }

    /// Whether a path that the task did not find, and that exists now, would be there for it in a run from scratch.
    fn counts(&self, path: &[u8], is_for_outputs: bool) -> bool {
        let outputs = self.plan.all_outputs();
        match outputs.covering(path) {
            Some(output) => self.comes_before(output) && !is_clutter_for(self.plan, self.ledger, self.task, path, true),
            None if outputs.has_any_in(path) => outputs.inside(path).any(|output| self.comes_before(output)),
            None if self.is_for_outputs && self.ledger.side_files.get(path).is_none() => false,
            None => {
                !is_for_outputs && !is_cache(path) && !is_clutter_for(self.plan, self.ledger, self.task, path, true)
            }
        }
    }

    fn has_appeared(&self, path: &[u8]) -> bool {
        let output = self.plan.all_outputs().covering(path).cloned();
        let is_there =
            || self.now(path).is_some() || output.as_ref().is_some_and(|it| self.removed_stamp(it, path).is_some());
        // Outside the project, the manager's machine may have files that the task's did not.
        let is_outside = !is_in_project(path) && within(&self.plan.bin.path, path).is_none();
        (output.is_some() || !is_outside || self.plan.all_outputs().has_any_in(path))
            && is_there()
            && self.counts(path, is_outside)
    }

    /// With the temporary outputs that have been removed.
    fn current_matches(&mut self, matches: &Matches) -> Vec<BString> {
        let (plan, wildcard) = (self.plan, &matches.wildcard);
        let mut names = self.folders.expand(plan, wildcard);
        for output in if plan.temp_files().has_removed() { outputs_matching(plan, wildcard) } else { Vec::new() } {
            for (path, _) in plan.temp_files().record_of(&output).iter().flat_map(|written| written.files()) {
                let name_in = |folder: Bytes| {
                    let name_of = |path: Bytes| {
                        let inner = if *folder == *b"." { Some(&*path) } else { within(&folder, &path) };
                        Some(BString::from(wildcard.match_above(inner?)?))
                    };
                    plan.symlinks().spellings_of_place(&path).find_map(name_of)
                };
                names.extend(plan.symlinks().spellings(&wildcard.folder).find_map(name_in));
            }
        }
        names.sort_unstable();
        names.dedup();
        names
    }

    fn change_in_matches(&mut self, matches: &Matches) -> Option<Change> {
        let (now, Matches { wildcard, names, is_for_outputs }) = (self.current_matches(matches), matches);
        let missing_from = |names: &[BString], others: &[BString]| {
            let absent = names.iter().filter(|name| others.binary_search(name).is_err());
            absent.map(|name| join(&wildcard.folder, name)).find(|path| self.counts(path, *is_for_outputs))
        };
        let change = |how: &str, path: BString| Change {
            reason: Reason::Seen(format!("{path} {how} {wildcard}, which it used")),
            path,
        };
        // A folder that is gone as a whole has been archived.
        let may_have_lost = || !is_for_outputs && self.now(&wildcard.folder).is_some();
        (missing_from(&now, names).map(|path| change("is new among", path)))
            .or_else(|| missing_from(names, &now).filter(|_| may_have_lost()).map(|path| change("is gone from", path)))
    }

    /// The set as the task would have it if it ran now.
    pub fn refreshed(&mut self, set: &ReadSet) -> ReadSet {
        let mut set = set.clone();
        set.files.retain_mut(|seen| {
            let now =
                self.now(&seen.path).and_then(|now| stamp_of(self.ledger, &seen.path, &now, Some(&seen.stamp)).ok());
            let output = self.plan.all_outputs().covering(&seen.path).cloned();
            now.or_else(|| self.removed_stamp(&output?, &seen.path)).map(|now| seen.stamp = now).is_some()
        });
        set.missing.retain(|path| !self.has_appeared(path));
        set.not_in_bin.retain(|path| !self.has_appeared(path));
        for matches in &mut set.wildcards {
            let now = self.current_matches(matches);
            // The task would have read the new matches.
            for name in now.iter().filter(|name| !matches.is_for_outputs && matches.names.binary_search(name).is_err())
            {
                let path = join(&matches.wildcard.folder, name);
                let found = self.now(&path).filter(|now| now.is_file() && self.counts(&path, false));
                let stamp = found.and_then(|now| stamp_of(self.ledger, &path, &now, None).ok());
                set.files.extend(stamp.map(|stamp| Seen { path, stamp }));
            }
            matches.names = now;
        }
        set
    }
}
