//! Finds what `flow clean` may remove: only what flow wrote, and nobody has changed since.

use std::collections::BTreeMap;

use bstr::{BString, ByteSlice};
use flow_executors::units;
use rustc_hash::FxHashSet;
use serde_json::{Value, json};

use super::names::{Fit, Wanted};
use super::table::lined_up;
use super::{counted, harmless, tasks};
use crate::lang::{Bytes, Diagnostic};
use crate::plan::{Gather, Kind, Output, Plan, Root, Symlinks, as_base, folders_above};
use crate::record::{Digest, OutputSpec, STATE_FOLDER, Status, TaskResult, Written, entries_of};
use crate::state::{Ledger, is_as_written, is_of_workflow, is_other_workflow, trouble, workflows_of};

const MOST_LISTED: usize = 10;
const LEFTOVERS: &str = "left by failed attempts";

#[derive(Default)]
pub struct Choice {
    /// Steps, tasks or paths whose outputs go.
    pub wanted: Vec<Wanted>,
    /// The outputs of tasks that are no longer in the workflow.
    pub unused: bool,
    pub logs: bool,
    pub all: bool,
}

pub struct Item {
    pub path: BString,
    pub is_leftover: bool,
    size: u64,
    /// What it is or, for one that stays, why.
    label: String,
}

pub struct Leftovers {
    pub removable: Vec<Item>,
    /// The folders of unused outputs, to remove if that leaves them empty.
    pub folders: Vec<BString>,
    kept: Vec<Item>,
    /// Each file is judged once, by its newest record. These are their real paths.
    judged: FxHashSet<Bytes>,
    symlinks: Symlinks,
}

/// The room that removing it frees.
fn size_of(path: &[u8]) -> u64 {
    match Status::own(path) {
        Ok(own) if own.is_folder() => {
            entries_of(path).into_iter().flatten().filter(|(_, it)| !it.is_folder()).map(|(_, it)| it.stat.size).sum()
        }
        own => own.map_or(0, |own| own.stat.size),
    }
}

/// A task's name must be spelled out here, since a loose match could remove more than was meant.
fn names(wanted: &Wanted, result: &TaskResult, path: &[u8]) -> bool {
    matches!(wanted.fit_of_name(&result.name), Some(Fit::Name | Fit::Step)) || !path.is_empty() && wanted.holds(path)
}

/// The files that the workflow needs and can't make, under all their spellings.
#[derive(Default)]
struct Sources {
    paths: FxHashSet<Bytes>,
    /// The folders that hold them.
    above: FxHashSet<Bytes>,
}

impl Sources {
    fn of(plan: &Plan, results: &[TaskResult], membership: &tasks::Membership) -> Self {
        let mut paths = plan.files_read();
        tasks::each_use(plan, |_, path| {
            paths.extend(plan.all_outputs().covering(path).is_none().then(|| path.clone()))
        });
        for result in results.iter().filter(|result| membership.may_have(result)) {
            let links = result.ended.outputs.iter().flat_map(Written::files).filter(|(_, it)| it.kind.is_symlink());
            let named = result.ended.undeclared.iter().map(|seen| seen.path.clone());
            paths.extend(links.map(|(path, _)| path).chain(named).map(|path| Bytes::from(path.as_slice())));
        }
        paths.sort_unstable();
        paths.dedup();
        plan.symlinks().follow(paths.clone());
        let mut sources = Self::default();
        let spellings = paths.iter().flat_map(|path| plan.symlinks().spellings(path));
        for path in spellings.filter(|path| plan.all_outputs().covering(path).is_none()) {
            sources.above.extend(folders_above(&path).map(Bytes::from));
            sources.paths.insert(path);
        }
        sources
    }

    /// Whether removing `path` would take one away. A folder that is an input is not bound to hold anything.
    fn needs(&self, path: &[u8]) -> bool {
        self.paths.contains(path) || self.above.contains(path)
    }

    fn holds(&self, path: &[u8]) -> bool {
        folders_above(path).any(|folder| self.paths.contains(folder))
    }
}

fn is_found_by_pattern(plan: &Plan, path: &[u8]) -> bool {
    let spellings: Vec<Bytes> = plan.symlinks().spellings_of_place(path).collect();
    plan.gathers().iter().any(|Gather { folder, search, .. }| {
        let mut bases = plan.symlinks().spellings(folder).map(|folder| as_base(&folder));
        search.as_ref().is_some_and(|search| {
            let finds = |rest: &[u8]| search.matches(rest) || search.enters(rest);
            bases.any(|base| spellings.iter().any(|path| path.strip_prefix(&base[..]).is_some_and(finds)))
        })
    })
}

/// Tells the results that could not be made again, since a source has been archived.
struct Archived<'a> {
    /// What the plan lacks, if there is one, and the keys of the tasks that use it, or a removed output made from it.
    lacked: FxHashSet<&'a [u8]>,
    users: FxHashSet<Digest>,
    outputs: FxHashSet<&'a [u8]>,
}

impl<'a> Archived<'a> {
    fn of(plan: Option<&'a Plan>, results: &'a [TaskResult]) -> Self {
        let outputs = results.iter().flat_map(|it| &it.ended.outputs).map(|it| it.path.as_slice()).collect();
        let (mut lacked, mut users) = (FxHashSet::default(), FxHashSet::default());
        if let Some(plan) = plan {
            lacked.extend(plan.archived.iter().map(|(_, path, _)| &**path));
            let mut seen = FxHashSet::from_iter(plan.archived.iter().map(|(node, ..)| *node));
            let (dag, mut unvisited) = (plan.dag(), Vec::from_iter(seen.iter().copied()));
            let is_missing = |output: &Output| !output.is_optional() && Status::of(&output.path).is_err();
            while let Some(node) = unvisited.pop() {
                let is_task = dag[node].kind == Kind::Task;
                users.extend(is_task.then(|| plan.key(node)));
                if !is_task || plan.outputs(node).iter().any(is_missing) {
                    unvisited.extend(dag.dependents_of(node).filter(|user| seen.insert(*user)));
                }
            }
        }
        Self { lacked, users, outputs }
    }

    /// To remove a sample's source is one way to drop it, so for `--unused` a source counts only if it is still asked for.
    fn has_source_of(&self, result: &TaskResult, is_for_unused: bool) -> bool {
        let is_output = |path: &[u8]| [path].into_iter().chain(folders_above(path)).any(|it| self.outputs.contains(it));
        let is_gone = |path: &BString| match is_for_unused {
            true => self.lacked.contains(path.as_slice()),
            false => Status::of(path).map_or(!is_output(path), |now| now.is_broken_link()),
        };
        let named = result.ended.undeclared.iter().map(|seen| &seen.path);
        self.users.contains(&result.key) || result.sources.iter().chain(named).any(is_gone)
    }
}

impl Leftovers {
    /// `plan` is the last run's, if there still is one.
    pub fn find(ledger: &mut Ledger, plan: Option<&Plan>, choice: &Choice) -> Result<Self, Diagnostic> {
        let mut results = Vec::new();
        ledger.each_result(|result, is_last| results.extend(is_last.then_some(result))).map_err(trouble)?;
        results.sort_by_key(|result| std::cmp::Reverse(result.attempt));
        for wanted in &choice.wanted {
            let has_output =
                |result: &TaskResult| result.ended.outputs.iter().any(|it| names(wanted, result, &it.path));
            if !results.iter().any(|result| names(wanted, result, b"") || has_output(result)) {
                let error = Diagnostic::new(format!("`{}` is no step, task or output on record here", wanted.typed));
                let steps: std::collections::BTreeSet<&str> = results.iter().map(TaskResult::step).collect();
                return Err(error.suggest(&wanted.typed, steps));
            }
        }
        let (removable, folders, kept, judged) = Default::default();
        let mut leftovers =
            Self { removable, folders, kept, judged, symlinks: Symlinks::new(Root::current().map_err(trouble)?) };
        leftovers.find_outputs(ledger, plan, choice, &results);
        for (path, survey) in results.iter().flat_map(|result| &result.ended.leftovers) {
            let is_edited = || OutputSpec::survey(path).ok().flatten() != Some(*survey);
            leftovers.check(path, LEFTOVERS, || size_of(path), || is_edited().then_some("edited since"));
        }
        let own = [("logs", choice.logs), ("checkpoints", false), ("conda", false), ("bin", false)];
        for (name, _) in own.into_iter().filter(|(_, is_chosen)| *is_chosen || choice.all) {
            let path = format!("{STATE_FOLDER}/{name}");
            leftovers.check(path.as_bytes(), "flow's own", || size_of(path.as_bytes()), || None);
        }
        Ok(leftovers)
    }

    fn find_outputs(&mut self, ledger: &mut Ledger, plan: Option<&Plan>, choice: &Choice, results: &[TaskResult]) {
        let membership = plan.map(tasks::Membership::of);
        let sources =
            plan.zip(membership.as_ref()).map(|(plan, it)| Sources::of(plan, results, it)).unwrap_or_default();
        let archived = Archived::of(plan, results);
        // Format 1 did not say whether the outputs that a failed attempt found had been adopted.
        for result in results.iter().filter(|result| result.succeeded() || !result.fingerprint.is_format_1()) {
            let is_own = plan.is_some_and(|plan| is_of_workflow(plan, ledger, result));
            let is_dropped = is_own && membership.as_ref().is_some_and(|membership| !membership.may_have(result));
            let is_shared = plan
                .is_some_and(|plan| workflows_of(plan, ledger, result).iter().any(|it| is_other_workflow(plan, it)));
            for written in &result.ended.outputs {
                let is_made = plan.is_some_and(|plan| plan.all_outputs().covering(&written.path).is_some());
                let is_unused = is_dropped && !is_made;
                let is_named = choice.all || choice.wanted.iter().any(|wanted| names(wanted, result, &written.path));
                if !(is_named || choice.unused && is_unused) {
                    self.judged.insert(self.symlinks.real(&written.path));
                    continue;
                }
                // What a gather would be refused for is no source, though the last run took it.
                let is_refused = || is_unused && plan.is_some_and(|plan| is_found_by_pattern(plan, &written.path));
                let spellings: Vec<Bytes> = self.symlinks.spellings_of_place(&written.path).collect();
                let is_source =
                    spellings.iter().any(|it| sources.needs(it) || !is_unused && !is_made && sources.holds(it));
                let was_moved = Status::own(&written.path).is_ok_and(|now| now.is_symlink)
                    && (written.entries.is_some() || !written.stamp.kind.is_symlink());
                let is_anothers = is_shared
                    && (!is_named || !is_own && !choice.all && !choice.wanted.iter().any(|it| it.holds(&written.path)));
                let objection = || match () {
                    () if result.job.is_none() => Some("adopted, not written by flow"),
                    () if result.is_source => Some("kept as your own files"),
                    () if is_source && !is_refused() => Some("now an input of the workflow"),
                    () if is_anothers && is_own => Some("results of another workflow too"),
                    () if is_anothers => Some("results of another workflow"),
                    () if archived.has_source_of(result, !is_named) => Some("can't be made again: a source is gone"),
                    () if was_moved => Some("moved, and linked back"),
                    () => (!is_as_written(ledger, written)).then_some("edited since"),
                };
                let label = format!("outputs of {}", result.step());
                self.check(&written.path, &label, || size_of(&written.path), objection);
                let is_spare = |folder: &&[u8]| {
                    is_unused && !sources.needs(folder) && plan.is_some_and(|it| !it.all_outputs().has_any_in(folder))
                };
                self.folders.extend(folders_above(&written.path).take_while(is_spare).map(BString::from));
            }
        }
    }

    fn check(
        &mut self,
        path: &[u8],
        label: &str,
        size: impl FnOnce() -> u64,
        objection: impl FnOnce() -> Option<&'static str>,
    ) {
        if Status::fresh(path).is_none() || !self.judged.insert(self.symlinks.real(path)) {
            return;
        }
        let item =
            |size, label: &str| Item { path: path.into(), is_leftover: label == LEFTOVERS, size, label: label.into() };
        match objection() {
            Some(why) => self.kept.push(item(0, why)),
            None => self.removable.push(item(size(), label)),
        }
    }

    /// Such as `3 paths, 1.5G`.
    pub fn amount(&self) -> String {
        let size = self.removable.iter().map(|item| item.size).sum();
        format!("{}, {}", counted(self.removable.len() as u64, "path"), units::size(size))
    }

    pub fn text(&self, shows_all: bool) -> String {
        let most = if shows_all { usize::MAX } else { MOST_LISTED };
        let mut text = String::new();
        for (items, goes) in [(&self.removable, true), (&self.kept, false)] {
            let mut groups: BTreeMap<&str, Vec<&Item>> = BTreeMap::new();
            items.iter().for_each(|item| groups.entry(&item.label).or_default().push(item));
            for (label, mut items) in groups {
                items.sort_by_key(|item| &item.path);
                let row = |item: &&Item| {
                    let path = format!("  {}", harmless(&item.path.to_str_lossy()));
                    std::iter::once(path).chain(goes.then(|| units::size(item.size))).collect()
                };
                text += &format!("{} ({label}):\n", if goes { "To remove" } else { "Kept" });
                text += &lined_up(&items.iter().take(most).map(row).collect::<Vec<_>>(), 1);
                if items.len() > most {
                    text += &format!("  and {} more; -v lists them\n", items.len() - most);
                }
            }
        }
        text
    }

    pub fn json(&self, is_removed: bool) -> Value {
        let removable = |it: &Item| json!({"path": it.path.to_str_lossy(), "size": it.size, "what": it.label});
        let kept = |it: &Item| json!({"path": it.path.to_str_lossy(), "why": it.label});
        json!({
            "removed": is_removed,
            "paths": self.removable.iter().map(removable).collect::<Value>(),
            "kept": self.kept.iter().map(kept).collect::<Value>(),
        })
    }
}
