//! Outputs that the workflow no longer makes. A run from scratch would not have them, so no task may gather them.

use std::collections::BTreeMap;

use bstr::{BString, ByteSlice};
use rustc_hash::{FxHashMap, FxHashSet};

use super::ownership::is_unedited;
use super::{Entry, Ledger, Policy};
use crate::lang::{Bytes, Diagnostic, Id};
use crate::plan::{Gather, Kind, Plan, as_base, range_within, within};
use crate::record::{Digest, Status, TaskResult, Written};

const MOST_LISTED: usize = 10;

/// The workflow files that have had the task, as [`Plan::file`] names them.
pub fn workflows_of(plan: &Plan, ledger: &Ledger, result: &TaskResult) -> Vec<String> {
    if !result.workflows.is_empty() {
        return result.workflows.clone();
    }
    let run = ledger.runs.iter().rfind(|run| run.start.number == result.attempt.run);
    run.and_then(|run| run.start.arguments.first()).map(|file| plan.name_of_workflow(file)).into_iter().collect()
}

/// Whether this workflow made the result, if under another file's name.
pub fn is_of_workflow(plan: &Plan, ledger: &Ledger, result: &TaskResult) -> bool {
    workflows_of(plan, ledger, result).contains(&plan.file)
        || result.ended.outputs.iter().any(|written| plan.could_write(result.step(), &written.path.as_slice().into()))
}

#[derive(Default)]
pub struct Unused {
    /// What tasks that the plan lacked have left, by each of its spellings, with the task's key. Made when first needed.
    paths: Option<BTreeMap<Bytes, (BString, Digest)>>,
    /// How many of the plan's gathers have been looked at.
    checked: usize,
    /// Those that meet outputs of steps whose tasks are not all known yet, and how many such steps there were.
    undecided: Vec<Gather>,
    growing: usize,
    /// By step.
    pub refusals: FxHashMap<usize, Diagnostic>,
    /// How many `--keep` has turned into sources.
    pub kept: u32,
}

/// One that a gather would take.
struct Taken {
    path: BString,
    task: String,
}

impl Unused {
    /// Looks at the gathers that are new, or can be decided now.
    pub fn check(&mut self, plan: &Plan, ledger: &mut Ledger, policy: &Policy) {
        let mut gathers = plan.gathers()[self.checked..].to_vec();
        self.checked += gathers.len();
        if !self.undecided.is_empty() && count_growing(plan) != self.growing {
            gathers.append(&mut self.undecided);
        }
        if gathers.is_empty() || self.paths.get_or_insert_with(|| find_paths(plan, ledger)).is_empty() {
            return;
        }
        self.growing = count_growing(plan);
        // Each task of a step may have a gather of its own, all written in one place.
        let mut by_place = BTreeMap::<_, (Gather, Vec<Taken>)>::new();
        for gather in gathers {
            let taken = self.taken_by(plan, ledger, policy, &gather);
            if !taken.is_empty() {
                by_place.entry(gather.span.place()).or_insert((gather, Vec::new())).1.extend(taken);
            }
        }
        for (gather, taken) in by_place.into_values() {
            let error = refusal(&gather, taken, policy);
            let steps = plan.workflow.steps.iter().enumerate();
            for (index, _) in steps.filter(|(_, step)| plan.workflow.reaches(step, &gather.span)) {
                self.refusals.entry(index).or_insert_with(|| error.clone());
            }
        }
    }

    fn taken_by(&mut self, plan: &Plan, ledger: &mut Ledger, policy: &Policy, gather: &Gather) -> Vec<Taken> {
        let (mut taken, mut is_undecided) = (Vec::new(), false);
        for folder in plan.symlinks().spellings(&gather.folder) {
            let (base, paths) = (as_base(&folder), self.paths.iter().flat_map(|paths| paths_in(paths, &folder)));
            for (spelling, (path, key)) in paths {
                let rest = &spelling[base.len()..];
                let may_take = gather.search.as_ref().is_none_or(|it| it.matches(rest) || it.enters(rest));
                if !may_take || plan.all_outputs().covering(path).is_some() {
                    continue;
                }
                let Some(mut result) = ledger.result(*key).filter(|result| !result.is_source) else { continue };
                if !is_of_workflow(plan, ledger, &result) || !takes(ledger, gather, rest, path, &result) {
                    continue;
                }
                let step = plan.workflow.steps.iter().position(|step| step.name == result.step());
                let is_kept = |kept: &Bytes| **kept == *b"." || **kept == **path || within(kept, path).is_some();
                if step.is_some_and(|step| !plan.values.is_expanded(step)) {
                    is_undecided = true;
                } else if policy.kept_paths.iter().any(|kept| plan.symlinks().spellings(kept).any(|it| is_kept(&it))) {
                    result.is_source = true;
                    ledger.add(Entry::Result(Box::new(result)));
                    self.kept += 1;
                } else {
                    taken.push(Taken { path: path.clone(), task: result.name });
                }
            }
        }
        self.undecided.extend(is_undecided.then(|| gather.clone()));
        taken
    }
}

fn count_growing(plan: &Plan) -> usize {
    (0..plan.workflow.steps.len()).filter(|step| !plan.values.is_expanded(*step)).count()
}

fn paths_in<'a, T>(paths: &'a BTreeMap<Bytes, T>, folder: &[u8]) -> Vec<(&'a Bytes, &'a T)> {
    match folder {
        b"." => paths.iter().filter(|(path, _)| !path.starts_with(b"/") && !path.starts_with(b"../")).collect(),
        _ => paths.range(range_within(folder)).collect(),
    }
}

fn find_paths(plan: &Plan, ledger: &Ledger) -> BTreeMap<Bytes, (BString, Digest)> {
    let mut paths = BTreeMap::new();
    if !ledger.has_earlier_runs() {
        return paths;
    }
    let tasks: Vec<Id> = plan.dag().ids().filter(|id| plan.dag()[*id].kind == Kind::Task).collect();
    let keys: FxHashSet<Digest> = tasks.into_iter().map(|task| plan.key(task)).collect();
    for result in ledger.keys_where(|key| !keys.contains(key)).into_iter().filter_map(|key| ledger.result(key)) {
        let outputs = result.ended.outputs.into_iter().map(|written| written.path);
        for path in outputs.chain(result.ended.leftovers.into_iter().map(|(path, _)| path)) {
            paths.extend(plan.symlinks().spellings_of_place(&path).map(|it| (it, (path.clone(), result.key))));
        }
    }
    paths
}

/// Whether the gather would take something that the task left at `path`, which is `rest` within its folder.
fn takes(ledger: &mut Ledger, gather: &Gather, rest: &[u8], path: &BString, result: &TaskResult) -> bool {
    let matches = |within: &[u8]| gather.search.as_ref().is_none_or(|it| it.matches(&[rest, within].concat()));
    if Status::fresh(path).is_none() {
        return false;
    }
    match result.ended.outputs.iter().find(|written| written.path == *path) {
        None => matches(b""),
        Some(Written { entries: Some(_), .. }) if gather.search.is_some() && matches(b"") => true,
        // One that was edited is the user's own data now.
        Some(written) => written.files().any(|(file, stamp)| {
            let within = &file[path.len()..];
            let mut it_and_its_folders = [within].into_iter().chain(crate::plan::folders_above(within));
            it_and_its_folders.any(matches) && is_unedited(ledger, &file, &stamp)
        }),
    }
}

fn refusal(gather: &Gather, mut taken: Vec<Taken>, policy: &Policy) -> Diagnostic {
    taken.sort_unstable_by(|a, b| a.path.cmp(&b.path));
    taken.dedup_by(|a, b| a.path == b.path);
    let what = gather.search.as_ref().map_or(format!("the folder {} holds", gather.folder.as_bstr()), |search| {
        format!("the pattern {} finds", search.shown)
    });
    let count = if taken.len() == 1 { "an output".to_owned() } else { format!("{} outputs", taken.len()) };
    let error = gather.span.error(format!("{what} {count} that the workflow no longer makes"));
    let lines = taken.iter().take(MOST_LISTED).map(|it| format!("{} is left from {}", it.path, it.task));
    let more = (taken.len() > MOST_LISTED).then(|| format!("and {} more", taken.len() - MOST_LISTED));
    let holds_all = |folder: &&[u8]| taken.iter().all(|it| within(folder, &it.path).is_some());
    let folder = taken.first().and_then(|first| crate::plan::folders_above(&first.path).find(holds_all));
    let quoted = |word: &[u8]| shlex::bytes::try_quote(word).unwrap_or_default().to_str_lossy().into_owned();
    let words: Vec<String> = policy.arguments.iter().map(|word| quoted(word)).collect();
    lines.chain(more).fold(error, Diagnostic::note).help(format!(
        "to leave such files out, move them away, or see what `flow clean --unused {}` would remove; \
         to use them from now on, add {} {}",
        words.join(" "),
        policy.keep_option,
        quoted(&[folder.unwrap_or(b"."), b"/"].concat()),
    ))
}
