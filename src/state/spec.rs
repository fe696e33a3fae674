//! Writes a task down for a worker, with all that it needs to run without the workflow.

use std::rc::Rc;

use bstr::{BString, ByteSlice};
use rustc_hash::{FxHashMap, FxHashSet};

use super::contents::{Input, Inputs};
use super::fingerprint::{Walk, script_keys, text_of};
use super::named::Named;
use super::source_folder::SourceFolder;
use super::waiting::await_writers;
use super::{Conflict, Entry, Ledger, StalenessCheck};
use crate::config::Needs;
use crate::lang::eval::Answer;
use crate::lang::{Bytes, Diagnostic, Id, Listfile, RuntimeVariable, Setting, describe};
use crate::plan::Plan;
use crate::record::{
    Attempt, Digest, Fingerprint, InputSpec, OutputKind, OutputSpec, STATE_FOLDER, Seen, Stat, TaskResult, TaskSpec,
    WorkerCommand, as_path, folder_of, refresh_folder,
};

/// Each by its task's key.
type Users = Vec<(Digest, Attempt)>;

/// What this run's tasks have been given.
#[derive(Default)]
pub struct HandedOut {
    /// Each with the files that it had.
    source_folders: FxHashMap<Bytes, (Rc<Inputs>, Users)>,
    /// The versions of large files that a worker is to hash, and the sets whose files have all been given out so.
    hashing: FxHashSet<Digest>,
    /// By their keys in the ledger.
    scripts: FxHashSet<u32>,
}

impl HandedOut {
    /// Has the tasks run again that may have read a file which was put into an input folder during the run.
    /// Gives each such file with one of its tasks.
    pub fn note_added_files(&mut self, ledger: &mut Ledger) -> Vec<(BString, String)> {
        let mut added = Vec::new();
        for (path, (known, users)) in std::mem::take(&mut self.source_folders) {
            let Ok(folder) = SourceFolder::list(&path) else { continue };
            let known: FxHashSet<&[u8]> = known.files.iter().map(|file| &*file.path).collect();
            let files = folder.files.iter().map(|(name, found)| (found.stat.ctime, folder.path_of(name)));
            let Some((ctime, file)) = files.filter(|(_, file)| !known.contains(file.as_slice())).min() else {
                continue;
            };
            let mut last = None;
            for (key, attempt) in users {
                if ledger.result(key).is_some_and(|result| result.ended_ms() as i64 >= ctime / 1_000_000) {
                    last = ledger.note_changed_input(key, attempt, &file).or(last);
                }
            }
            added.extend(last.map(|task| (file, task)));
        }
        added
    }

    fn take_unhashed<'a>(&mut self, ledger: &Ledger, inputs: impl Iterator<Item = &'a Inputs>) -> Vec<Seen> {
        let mut unhashed = Vec::new();
        for inputs in inputs.filter(|inputs| !inputs.sampled.is_empty()) {
            if self.hashing.insert(inputs.sum) {
                let unknown =
                    inputs.sampled.iter().filter(|it| ledger.versions.hash_of_version(it.stamp.content).is_none());
                unhashed.extend(unknown.filter(|file| self.hashing.insert(file.stamp.content)).cloned());
            }
        }
        unhashed
    }
}

/// What the scheduler has decided for one attempt.
pub struct Grant<'a> {
    pub needs: &'a Needs,
    pub try_number: u32,
    pub is_unproven: bool,
}

pub struct Prepared {
    pub spec: TaskSpec,
    pub listfiles: Vec<Rc<Listfile>>,
    input_sets: Vec<Rc<Inputs>>,
}

impl Prepared {
    /// The orders that bring a job the spec's long lists of inputs, but for those that it `has`.
    pub fn input_orders<'a>(
        &'a self,
        mut has: impl FnMut(Digest) -> bool + 'a,
    ) -> impl Iterator<Item = WorkerCommand> + 'a {
        let pieces = self.input_sets.iter().flat_map(|set| pieces_of(set));
        pieces.filter(move |(digest, ..)| !has(*digest)).map(|(digest, files, contents)| {
            let mut specs = specs(files);
            let small =
                specs.iter_mut().zip(contents).filter(|(spec, _)| spec.stat.is_some_and(|stat| stat.is_small()));
            small.for_each(|(spec, content)| spec.content = Some(*content));
            WorkerCommand::InputSet(digest, specs)
        })
    }
}

/// A list is sent in pieces, so that a million files are never all copied at once. A folder's come with their contents.
fn pieces_of(set: &Inputs) -> impl Iterator<Item = (Digest, &[Input], &[Digest])> {
    const PIECE: usize = 16_384;
    let digest = set.sum.plus(set.times);
    let contents = set.digests.chunks(PIECE).chain(std::iter::repeat(&[][..]));
    let pieces = (0..).zip(set.files.chunks(PIECE)).zip(contents);
    pieces.map(move |((index, files), contents)| (digest.plus(Digest::from(index)), files, contents))
}

fn specs<'a>(files: impl IntoIterator<Item = &'a Input>) -> Vec<InputSpec> {
    let spec = |file: &Input| InputSpec {
        path: (*file.path).into(),
        stat: Some(Stat { size: file.size, mtime: file.mtime, ..Stat::default() }).filter(|it| *it != Stat::default()),
        content: None,
    };
    files.into_iter().map(spec).collect()
}

/// Named after the task's fingerprint, so that progress is lost when the task changes, unless it `is_kept`.
fn checkpoint_of(key: Digest, walk: &Walk, record: Option<&TaskResult>, is_kept: bool) -> String {
    let named = |fingerprint: &Fingerprint| format!("{STATE_FOLDER}/checkpoints/{key}/{}", fingerprint.whole);
    let carries_over = |old: &&Fingerprint| old.whole != walk.fingerprint.whole && (is_kept || walk.matches(old));
    if let Some(old) = record.map(|record| &record.fingerprint).filter(carries_over) {
        let _ = std::fs::rename(named(old), named(&walk.fingerprint));
    }
    named(&walk.fingerprint)
}

/// For [`TaskResult::sources`]. Those behind a temporary input, or one that is a link, count too.
pub(super) fn sources_of(plan: &Plan, ledger: &Ledger, walk: &Walk) -> Vec<BString> {
    const MOST: usize = 8;
    let (outputs, mut sources) = (plan.all_outputs(), Vec::<BString>::new());
    for file in walk.inputs().flat_map(|inputs| inputs.files.iter().take(MOST)) {
        match outputs.covering(&file.path) {
            None if !outputs.has_any_in(&file.path) => sources.push((*file.path).into()),
            Some(output) if output.is_temp() || file.is_symlink => {
                let Some(writer) = ledger.result(plan.key(output.task)) else { continue };
                let named = writer.ended.undeclared.into_iter().map(|seen| seen.path);
                sources.extend(writer.sources.into_iter().chain(named.filter(|it| outputs.covering(it).is_none())));
            }
            _ => {}
        }
    }
    sources.truncate(MOST);
    sources
}

impl StalenessCheck {
    pub fn prepare(&mut self, plan: &Plan, task: Id, grant: &Grant) -> Answer<Prepared> {
        let (key, name, needs) = (plan.key(task), plan.values.name(task), grant.needs);
        let settled = plan.settled(task)?;
        let walk = self.walker.walk(plan, &mut self.ledger, task)?;
        if let Some(path) = walk.first_archived() {
            let reason = self.reasons.get(&task).unwrap_or(&super::Reason::New);
            return Err(super::staleness::must_run_without(plan, path, reason).into());
        }
        let record = self.ledger.result(key);
        let is_kept = self.policy.kept_steps.contains(&plan.step_of(task));
        let has_checkpoint = plan.values.step_of(task).mentions(RuntimeVariable::Checkpoint);
        let checkpoint = has_checkpoint.then(|| checkpoint_of(key, &walk, record.as_ref(), is_kept));
        let (mut discards_checkpoint, mut changed_input) = (false, None);
        if let Some(record) = record.as_ref().filter(|it| has_checkpoint && !it.succeeded()) {
            record.ended.undeclared.iter().for_each(|seen| plan.sources.forget(&seen.path));
            let changed =
                record.ended.changed_input.clone().or(Named::of(plan, &mut self.ledger, task, record)?.changed);
            // Within a run it goes on, so that the user may still keep its result.
            if self.is_from_earlier(record) {
                discards_checkpoint = !is_kept && (changed.is_some() || self.is_forced(plan, task));
            } else {
                changed_input = changed;
            }
        }
        let rendered =
            plan.render(task, needs, grant.try_number, checkpoint.as_deref().unwrap_or_default().as_bytes())?;

        if !needs.is_service {
            await_writers(plan, task, rendered.words.split(|byte| *byte == 0))?;
        }

        if self.ledger.has_earlier_runs() {
            let words = rendered.words.split(|byte| *byte == 0).filter(|word| !word.is_empty());
            self.unused.check_named((plan, plan.step_of(task)), &mut self.ledger, &self.policy, words)?;
        }

        // A task that has never run had nothing in its way when it was planned, and its worker looks again.
        let may_replace =
            record.is_some() || self.policy.overwrite || self.policy.adopt || self.ledger.has_earlier_runs();
        let mut outputs = Vec::new();
        for output in plan.outputs(task).iter() {
            let unreadable = |error: std::io::Error| {
                let failure = Diagnostic::new(format!(
                    "can't look at its output {}: {}",
                    output.path.as_bstr(),
                    describe(&error)
                ));
                match error.kind() {
                    std::io::ErrorKind::NotADirectory => failure.help("a file is in the place of its folder; move it away or, if it is an old output, see `flow clean --unused`"),
                    _ => failure,
                }
            };
            if may_replace {
                refresh_folder(as_path(folder_of(&output.path)));
            }
            let replaces = if may_replace { OutputSpec::survey(&output.path).map_err(unreadable)? } else { None };
            let kind = if output.is_folder() { OutputKind::Folder } else { OutputKind::File };
            outputs.push(OutputSpec { path: (*output.path).into(), kind, optional: output.is_optional(), replaces });
        }
        if !self.policy.overwrite
            && outputs.iter().any(|output| output.replaces.is_some())
            && let Some(conflict) = Conflict::find(self, plan, task)?
        {
            return Err(Conflict::refusal(&[conflict], self.policy.keep_option).into());
        }

        let mut input_sets: Vec<Rc<Inputs>> = walk.shared.iter().map(|(set, _)| set.clone()).collect();
        let (software, mut inputs) =
            (plan.software(&settled.values), specs(walk.own.iter().flat_map(|own| &own.files)));
        // A container is given the folders of the inputs that the spec itself lists.
        if software.container.is_some() {
            inputs.extend(input_sets.iter().flat_map(|set| specs(set.samples())));
        }
        let attempt = self.next_attempt();
        for folder in walk.inputs().flat_map(Inputs::folders) {
            let Some((files, is_source)) = self.walker.contents.files_in(plan, folder) else { continue };
            if is_source {
                let users = self.handed_out.source_folders.entry(folder.into()).or_insert((files.clone(), Vec::new()));
                users.1.push((key, attempt));
            }
            input_sets.push(files);
        }
        let all_inputs = walk.own.iter().chain(input_sets.iter().map(|set| &**set));
        let unhashed = self.handed_out.take_unhashed(&self.ledger, all_inputs);
        let words = rendered.words.split(|byte| *byte == 0);
        let hashed = words.filter_map(|word| self.ledger.versions.last_hashed(word)).collect();
        let spec = TaskSpec {
            attempt,
            key,
            name,
            try_number: grant.try_number,
            reason: self.reasons.get(&task).map(ToString::to_string).unwrap_or_default(),
            script: rendered.script,
            software,
            workdir: settled.values.get(Setting::Workdir).bytes().map(|path| (**path).into()),
            threads: needs.threads,
            cores: needs.resources.cores,
            gpus: needs.resources.gpus_per_node(),
            mem: needs.resources.mem,
            walltime: needs.resources.walltime,
            is_chained: needs.chain.is_some(),
            is_service: needs.is_service,
            is_unproven: grant.is_unproven,
            inputs,
            input_sets: input_sets.iter().flat_map(|set| pieces_of(set)).map(|(digest, ..)| digest).collect(),
            workflows: self.workflows_for(plan, record.as_ref()),
            unhashed,
            hashed,
            discards_checkpoint,
            changed_input,
            sources: sources_of(plan, &self.ledger, &walk),
            fingerprint: walk.fingerprint,
            outputs,
            relied_on: record
                .iter()
                .filter(|it| it.succeeded() || !has_checkpoint)
                .flat_map(|it| &it.ended.undeclared)
                .map(|seen| seen.path.clone())
                .collect(),
            leftovers: record.map(|record| record.ended.leftovers).unwrap_or_default(),
            words: rendered.words,
            checkpoint: checkpoint.map(Into::into),
        };
        self.note_script(plan, task, &spec.fingerprint);
        Ok(Prepared { spec, listfiles: rendered.listfiles, input_sets })
    }

    /// Keeps the step's script, so that a later run can say which line changed.
    pub(super) fn note_script(&mut self, plan: &Plan, task: Id, fingerprint: &Fingerprint) {
        let step = plan.values.step_of(task);
        if let Some(key) =
            script_keys(fingerprint, &step.name).next().filter(|key| self.handed_out.scripts.insert(*key))
            && self.ledger.scripts.get(&key) != Some(&text_of(&step.script))
        {
            self.ledger.add(Entry::Script(key, text_of(&step.script)));
        }
    }
}
