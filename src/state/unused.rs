//! Outputs that the workflow no longer makes. A run from scratch would not have them, so no task may gather them.

use std::collections::BTreeMap;

use bstr::{BString, ByteSlice};
use rustc_hash::{FxHashMap, FxHashSet};

use super::ownership::is_unedited;
use super::{Entry, Ledger, Policy};
use crate::lang::{Bytes, Diagnostic, Id, Span};
use crate::plan::{Gather, Kind, Plan, as_base, folders_above, range_within, within};
use crate::record::{Attempt, Digest, Status, TaskResult, TaskSpec, Written};

const MOST_LISTED: usize = 10;

/// The workflow files that have had the task, as [`Plan::file`] names them.
pub fn workflows_of(plan: &Plan, ledger: &Ledger, result: &TaskResult) -> Vec<String> {
    if !result.workflows.is_empty() {
        return result.workflows.clone();
    }
    let run = ledger.runs.iter().rfind(|run| run.start.number == result.attempt.run);
    run.and_then(|run| run.start.arguments.first()).map(|file| plan.name_of_workflow(file)).into_iter().collect()
}

/// Whether `file`, as [`workflows_of`] gives it, is another workflow that is still there.
pub fn is_other_workflow(plan: &Plan, file: &str) -> bool {
    file != plan.file && std::path::Path::new(file).exists()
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
    /// Those that meet outputs of steps whose tasks are not all known yet, or of tasks in flight.
    undecided: Vec<Gather>,
    /// How many such steps and tasks there were.
    open: (usize, usize),
    /// The tasks in earlier managers' jobs, by their keys, with their outputs.
    in_flight: FxHashMap<Digest, (Attempt, Vec<BString>)>,
    /// By step, such a task that is writing where the step gathers.
    pub awaited: FxHashMap<usize, Attempt>,
    /// By step.
    pub refusals: FxHashMap<usize, Diagnostic>,
    /// How many `--keep` has turned into sources.
    pub kept: u32,
}

/// One that a task would take.
struct Taken {
    path: BString,
    task: String,
    has_failed: bool,
    /// `flow clean` spares what the workflow names, what was adopted, and another workflow's results.
    can_be_cleaned: bool,
}

impl Unused {
    pub fn inherit(&mut self, spec: &TaskSpec) {
        self.in_flight.insert(spec.key, (spec.attempt, spec.outputs.iter().map(|it| it.path.clone()).collect()));
    }

    pub fn landed(&mut self, key: Digest) {
        self.in_flight.remove(&key);
    }

    /// Looks at the gathers and sources that are new, and at the gathers that can be decided now.
    pub fn check(&mut self, plan: &Plan, ledger: &mut Ledger, policy: &Policy) {
        let mut gathers = plan.gathers()[self.checked..].to_vec();
        self.checked += gathers.len();
        let sources = plan.take_new_source_files().into_iter().filter(|(path, _)| may_be_unused(plan, ledger, path));
        gathers.extend(sources.map(|(path, span)| Gather { folder: path, search: None, span }));
        if !self.undecided.is_empty() && (count_growing(plan), self.in_flight.len()) != self.open {
            gathers.append(&mut self.undecided);
            self.awaited.clear();
        }
        if gathers.is_empty() || self.paths(plan, ledger).is_empty() {
            return;
        }
        self.open = (count_growing(plan), self.in_flight.len());
        // Each task of a step may have a gather of its own, all written in one place.
        let mut by_place = BTreeMap::<_, (Gather, Vec<Taken>)>::new();
        for gather in gathers {
            let taken = self.taken_by(plan, ledger, policy, &gather);
            if !taken.is_empty() {
                by_place.entry(gather.span.place()).or_insert((gather, Vec::new())).1.extend(taken);
            }
        }
        for (gather, taken) in by_place.into_values() {
            let error = refusal(plan, &gather, taken, policy);
            for step in steps_at(plan, &gather.span) {
                self.refusals.entry(step).or_insert_with(|| error.clone());
            }
        }
    }

    /// For the files that the script of a task of `step` names. It may write them itself, so they count only if they
    /// look like another step's outputs.
    pub fn check_named<'a>(
        &mut self,
        (plan, step): (&Plan, usize),
        ledger: &mut Ledger,
        policy: &Policy,
        paths: impl Iterator<Item = &'a [u8]>,
    ) -> Result<(), Diagnostic> {
        let is_suspect =
            |path: &Bytes| plan.steps_that_could_write(path).iter().any(|it| *it != step) && is_stray_file(plan, path);
        for path in paths.map(Bytes::from).filter(is_suspect) {
            let gather = Gather { folder: path, search: None, span: plan.workflow.steps[step].span.clone() };
            self.paths(plan, ledger);
            let undecided = self.undecided.len();
            let taken = self.taken_by(plan, ledger, policy, &gather);
            self.undecided.truncate(undecided);
            if !taken.is_empty() {
                return Err(refusal(plan, &gather, taken, policy));
            }
        }
        Ok(())
    }

    fn paths(&mut self, plan: &Plan, ledger: &Ledger) -> &BTreeMap<Bytes, (BString, Digest)> {
        self.paths.get_or_insert_with(|| {
            let mut paths = BTreeMap::new();
            if !ledger.has_earlier_runs() {
                return paths;
            }
            let tasks: Vec<Id> = plan.dag().ids().filter(|id| plan.dag()[*id].kind == Kind::Task).collect();
            let keys: FxHashSet<Digest> = tasks.into_iter().map(|task| plan.key(task)).collect();
            let mut add = |path: BString, key| {
                paths.extend(plan.symlinks().spellings_of_place(&path).map(|it| (it, (path.clone(), key))));
            };
            let dropped = ledger.keys_where(|key| !keys.contains(key));
            for result in dropped.into_iter().filter_map(|key| ledger.result(key)) {
                result.ended.outputs.into_iter().for_each(|written| add(written.path, result.key));
                result.ended.leftovers.into_iter().for_each(|(path, _)| add(path, result.key));
            }
            for (key, (_, outputs)) in self.in_flight.iter().filter(|(key, _)| !keys.contains(key)) {
                outputs.iter().for_each(|path| add(path.clone(), *key));
            }
            paths
        })
    }

    /// A gather whose folder is a file stands for an input with that path.
    fn taken_by(&mut self, plan: &Plan, ledger: &mut Ledger, policy: &Policy, gather: &Gather) -> Vec<Taken> {
        let (mut taken, mut is_undecided) = (Vec::new(), false);
        let Some(paths) = &self.paths else { return taken };
        for folder in plan.symlinks().spellings(&gather.folder) {
            let (base, mut met) = (as_base(&folder), paths_in(paths, &folder));
            let inside = met.len();
            // The gather may also be of a former output, or of a part of one.
            let enclosing = [&*folder].into_iter().chain(folders_above(&folder));
            met.extend(enclosing.filter(|it| !plan.is_value_of_param(it)).filter_map(|it| paths.get_key_value(it)));
            for (position, (spelling, (path, key))) in met.into_iter().enumerate() {
                let (is_named, rest) = (position >= inside, spelling.get(base.len()..).unwrap_or_default());
                let may_take = is_named || gather.search.as_ref().is_none_or(|it| it.matches(rest) || it.enters(rest));
                if !may_take || plan.all_outputs().covering(path).is_some() {
                    continue;
                }
                if let Some((attempt, _)) = self.in_flight.get(key) {
                    self.awaited.extend(steps_at(plan, &gather.span).map(|step| (step, *attempt)));
                    is_undecided = true;
                    continue;
                }
                let Some(mut result) = ledger.result(*key).filter(|result| !result.is_source) else { continue };
                let step = plan.workflow.steps.iter().position(|step| step.name == result.step());
                // To name it is deliberate if its step is gone, or builds on its own earlier results.
                if is_named && step.is_none_or(|step| steps_at(plan, &gather.span).any(|it| it == step))
                    || !is_of_workflow(plan, ledger, &result)
                    || !takes(plan, ledger, (gather, &folder), (spelling, path), &result)
                {
                    continue;
                }
                let has_failed = result.ended.outputs.iter().all(|written| written.path != *path);
                let is_kept = |kept: &Bytes| **kept == *b"." || **kept == **path || within(kept, path).is_some();
                let mut kept = policy.kept_paths.iter().flat_map(|kept| plan.symlinks().spellings(kept));
                if step.is_some_and(|step| !plan.values.is_expanded(step)) {
                    is_undecided = true;
                } else if !has_failed && kept.any(|it| is_kept(&it)) {
                    result.is_source = true;
                    ledger.add(Entry::Result(Box::new(result)));
                    self.kept += 1;
                } else {
                    let is_shared =
                        workflows_of(plan, ledger, &result).iter().any(|file| is_other_workflow(plan, file));
                    let can_be_cleaned = has_failed || !is_named && result.job.is_some() && !is_shared;
                    taken.push(Taken { path: path.clone(), task: result.name, has_failed, can_be_cleaned });
                }
            }
        }
        self.undecided.extend(is_undecided.then(|| gather.clone()));
        taken
    }
}

fn steps_at<'a>(plan: &'a Plan, span: &'a Span) -> impl Iterator<Item = usize> {
    let steps = plan.workflow.steps.iter().enumerate();
    steps.filter(|(_, step)| plan.workflow.reaches(step, span)).map(|(index, _)| index)
}

fn is_of_file(plan: &Plan, gather: &Gather) -> bool {
    gather.search.is_none() && plan.sources.is_known_file(&gather.folder)
}

/// Whether it is a file that no task writes, and that the user has not given as a param.
fn is_stray_file(plan: &Plan, path: &Bytes) -> bool {
    plan.all_outputs().covering(path).is_none()
        && !plan.is_value_of_param(path)
        && plan.sources.get(path).is_some_and(|found| found.is_file())
}

/// A quick test, so that a run with the usual sources need not go through all results.
fn may_be_unused(plan: &Plan, ledger: &Ledger, source: &Bytes) -> bool {
    let is_known_source = || {
        ledger
            .versions
            .seen(source)
            .zip(plan.sources.get(source))
            .is_some_and(|(it, now)| it.stat.looks_like(&now.stat))
    };
    ledger.has_earlier_runs()
        && (!is_known_source() || !plan.steps_that_could_write(source).is_empty())
        && is_stray_file(plan, source)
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

/// Whether the gather, with its folder spelled so, would take something that the task left at `path`.
fn takes(
    plan: &Plan,
    ledger: &mut Ledger,
    (gather, folder): (&Gather, &[u8]),
    (spelling, path): (&[u8], &BString),
    result: &TaskResult,
) -> bool {
    let base = as_base(folder);
    let matches = |within: &[u8]| {
        let whole = [spelling, within].concat();
        match (whole.strip_prefix(&base[..]), &gather.search) {
            (Some(rest), search) => search.as_ref().is_none_or(|search| search.matches(rest)),
            (None, search) => search.is_none() && whole == folder,
        }
    };
    if Status::fresh(path).is_none() {
        return false;
    }
    match result.ended.outputs.iter().find(|written| written.path == *path) {
        None => result.ended.leftovers.iter().any(|(left, _)| left == path) && matches(b""),
        Some(Written { entries: Some(_), .. }) if gather.search.is_some() && matches(b"") => true,
        // One that was edited is the user's own data now.
        Some(written) => written.files().any(|(file, stamp)| {
            let within = &file[path.len()..];
            let mut it_and_its_folders = [within].into_iter().chain(folders_above(within));
            let is_still_made = || plan.all_outputs().covering(&file).is_some() || plan.all_outputs().has_any_in(&file);
            let is_link = || Status::of(&file).is_ok_and(|now| stamp.is_tasks_link(&now));
            it_and_its_folders.any(matches) && !is_still_made() && (is_unedited(ledger, &file, &stamp) || is_link())
        }),
    }
}

fn refusal(plan: &Plan, gather: &Gather, mut taken: Vec<Taken>, policy: &Policy) -> Diagnostic {
    taken.sort_unstable_by(|a, b| a.path.cmp(&b.path));
    taken.dedup_by(|a, b| a.path == b.path);
    let is_named = is_of_file(plan, gather);
    let what = match &gather.search {
        Some(search) => format!("the pattern {} finds", search.shown),
        None if is_named => "this names".to_owned(),
        None => format!("the folder {} holds", gather.folder.as_bstr()),
    };
    let count = if taken.len() == 1 { "an output".to_owned() } else { format!("{} outputs", taken.len()) };
    let error = gather.span.error(format!("{what} {count} that the workflow no longer makes"));
    let lines = taken.iter().take(MOST_LISTED).map(|it| format!("{} is left from {}", it.path, it.task));
    let more = (taken.len() > MOST_LISTED).then(|| format!("and {} more", taken.len() - MOST_LISTED));
    let error = lines.chain(more).fold(error, Diagnostic::note);

    let quoted = |word: &[u8]| shlex::bytes::try_quote(word).unwrap_or_default().to_str_lossy().into_owned();
    let mut help = "to leave such files out, move them away".to_owned();
    if taken.iter().any(|it| it.can_be_cleaned) {
        let words: Vec<String> = policy.arguments.iter().map(|word| quoted(word)).collect();
        help += &format!(", or see what `flow clean --unused {}` would remove", words.join(" "));
    }
    taken.retain(|it| !it.has_failed);
    let holds_all = |folder: &&[u8]| taken.iter().all(|it| within(folder, &it.path).is_some());
    let kept = match &taken[..] {
        [] => None,
        [only] if !only.path.contains(&b'/') => Some([b"./", only.path.as_slice()].concat()),
        [only] if is_named => Some(only.path.to_vec()),
        [first, ..] => Some([folders_above(&first.path).find(holds_all).unwrap_or(b"."), b"/"].concat()),
    };
    help.extend(kept.map(|kept| format!("; to use them from now on, add {} {}", policy.keep_option, quoted(&kept))));
    error.help(help)
}
