//! Finds what `flow clean` may remove: only what flow wrote, and nobody has changed since.

use std::collections::BTreeMap;

use bstr::{BString, ByteSlice};
use flow_executors::units;
use rustc_hash::{FxHashMap, FxHashSet};
use serde_json::{Value, json};

use super::names::{Fit, Wanted};
use super::table::lined_up;
use super::{counted, harmless, tasks};
use crate::lang::Diagnostic;
use crate::plan::{Plan, folders_above};
use crate::record::{OutputSpec, STATE_FOLDER, Stat, TaskResult, Written, as_path, entries_of};
use crate::state::{Ledger, trouble};

const MOST_LISTED: usize = 10;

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
    size: u64,
    /// What it is or, for one that stays, why.
    label: String,
}

#[derive(Default)]
pub struct Litter {
    pub removable: Vec<Item>,
    kept: Vec<Item>,
    /// Each path is judged once, by its newest record.
    judged: FxHashSet<BString>,
    links: FxHashMap<BString, bool>,
}

fn size_of(path: &[u8]) -> u64 {
    match entries_of(path) {
        Ok(entries) => entries.iter().map(|(_, metadata)| metadata.len()).sum(),
        Err(_) => Stat::of(path).map_or(0, |stat| stat.size),
    }
}

/// A task's name must be spelled out here, since a loose match could remove more than was meant.
fn names(wanted: &Wanted, result: &TaskResult, path: &[u8]) -> bool {
    let is_named = matches!(wanted.fit_of_name(&result.name), Some(Fit::Name | Fit::Step));
    is_named || *wanted.path == *path || crate::plan::within(&wanted.path, path).is_some()
}

/// The files that the workflow reads and can't make, with the folders that hold them.
fn sources(plan: &Plan, results: &[TaskResult], membership: &tasks::Membership) -> FxHashSet<BString> {
    let mut sources = FxHashSet::default();
    let mut add = |path: &[u8]| {
        if plan.all_outputs().covering(path).is_none() && sources.insert(BString::from(path)) {
            sources.extend(folders_above(path).map(|folder| BString::from([folder, b"/"].concat())));
        }
    };
    tasks::each_use(plan, |_, path| add(path));
    plan.files_read().iter().for_each(|path| add(path));
    let current = results.iter().filter(|result| membership.may_have(result));
    current.flat_map(|result| &result.ended.undeclared).for_each(|seen| add(&seen.path));
    sources
}

impl Litter {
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
        let mut litter = Self::default();
        litter.find_outputs(ledger, plan, choice, &results);
        for (path, survey) in results.iter().flat_map(|result| &result.ended.leftovers) {
            let is_edited = || OutputSpec::survey(path).ok().flatten() != Some(*survey);
            litter.judge(path, "left by failed attempts", || size_of(path), || is_edited().then_some("edited since"));
        }
        let own = [("logs", choice.logs), ("checkpoints", false), ("conda", false), ("bin", false)];
        for (name, _) in own.into_iter().filter(|(_, is_chosen)| *is_chosen || choice.all) {
            let path = format!("{STATE_FOLDER}/{name}");
            litter.judge(path.as_bytes(), "flow's own", || size_of(path.as_bytes()), || None);
        }
        Ok(litter)
    }

    fn find_outputs(&mut self, ledger: &mut Ledger, plan: Option<&Plan>, choice: &Choice, results: &[TaskResult]) {
        let membership = plan.map(tasks::Membership::of);
        let sources = plan.zip(membership.as_ref()).map(|(plan, it)| sources(plan, results, it)).unwrap_or_default();
        let is_source = |path: &BString| {
            sources.contains(path)
                || sources.contains([path.as_slice(), b"/"].concat().as_bstr())
                || folders_above(path).any(|folder| sources.contains(folder.as_bstr()))
        };
        // A failed attempt's record lists the outputs of the one before, which may have been adopted.
        for result in results.iter().filter(|result| result.succeeded()) {
            let is_unused = |written: &Written| {
                membership.as_ref().is_some_and(|membership| !membership.may_have(result))
                    && plan.is_some_and(|plan| plan.all_outputs().covering(&written.path).is_none())
            };
            for written in &result.ended.outputs {
                let is_named = choice.wanted.iter().any(|wanted| names(wanted, result, &written.path));
                if !(choice.all || is_named || choice.unused && is_unused(written)) {
                    self.judged.insert(written.path.clone());
                    continue;
                }
                let objection = || match () {
                    () if result.job.is_none() => Some("adopted, not written by flow"),
                    () if is_source(&written.path) => Some("now an input of the workflow"),
                    () => (!ledger.is_as_written(written)).then_some("edited since"),
                };
                let label = format!("outputs of {}", result.step());
                self.judge(&written.path, &label, || written.stamp.stat.size, objection);
            }
        }
    }

    fn judge(
        &mut self,
        path: &[u8],
        label: &str,
        size: impl FnOnce() -> u64,
        objection: impl FnOnce() -> Option<&'static str>,
    ) {
        let Ok(metadata) = as_path(path).symlink_metadata() else { return };
        if !self.judged.insert(path.into()) {
            return;
        }
        let mut is_link =
            |folder: &[u8]| *self.links.entry(folder.into()).or_insert_with(|| as_path(folder).is_symlink());
        let is_linked = metadata.is_symlink() || folders_above(path).any(&mut is_link);
        match if is_linked { Some("symbolic links, or behind one") } else { objection() } {
            Some(why) => self.kept.push(Item { path: path.into(), size: 0, label: why.to_owned() }),
            None => self.removable.push(Item { path: path.into(), size: size(), label: label.to_owned() }),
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
