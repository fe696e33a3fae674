//! Writes a task down for a worker, with all that it needs to run without the workflow.

use std::rc::Rc;

use super::fingerprint::{Input, Inputs, script_part, text_of};
use super::{Conflict, Entry, Judge};
use crate::config::Needs;
use crate::lang::eval::Answer;
use crate::lang::{Diagnostic, Fact, Id, Listfile, Setting, describe};
use crate::plan::Plan;
use crate::record::{Digest, InputSpec, Order, OutputKind, OutputSpec, STATE_FOLDER, Stat, TaskSpec};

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
    pub fn input_orders<'a>(&'a self, mut has: impl FnMut(Digest) -> bool + 'a) -> impl Iterator<Item = Order> + 'a {
        let pieces = self.input_sets.iter().flat_map(|set| pieces_of(set));
        pieces.filter(move |(digest, _)| !has(*digest)).map(|(digest, files)| Order::InputSet(digest, specs(files)))
    }
}

/// A list is sent in pieces, so that a million files are never all copied at once.
fn pieces_of(set: &Inputs) -> impl Iterator<Item = (Digest, &[Input])> {
    const PIECE: usize = 16_384;
    let digest = set.sum.plus(set.times);
    (0..).zip(set.files.chunks(PIECE)).map(move |(index, files)| (digest.plus(Digest::from(index)), files))
}

fn specs<'a>(files: impl IntoIterator<Item = &'a Input>) -> Vec<InputSpec> {
    let spec = |file: &Input| InputSpec {
        path: (*file.path).into(),
        stat: Some(Stat { size: file.size, mtime: file.mtime, ctime: 0 }).filter(|stat| *stat != Stat::default()),
    };
    files.into_iter().map(spec).collect()
}

impl Judge {
    pub fn prepare(&mut self, plan: &Plan, task: Id, grant: &Grant) -> Answer<Prepared> {
        let (key, name, needs) = (plan.key(task), plan.values.name(task), grant.needs);
        let settled = plan.settled(task)?;
        let walk = self.contents.walk(plan, &mut self.ledger, task)?;
        let checkpoint = (plan.values.step_of(task).mentions(Fact::Checkpoint))
            .then(|| format!("{STATE_FOLDER}/checkpoints/{key}/{}", walk.fingerprint.whole));
        let rendered =
            plan.render(task, needs, grant.try_number, checkpoint.as_deref().unwrap_or_default().as_bytes())?;

        if !needs.is_service {
            super::judge::await_writers(plan, task, rendered.words.split(|byte| *byte == 0))?;
        }

        // A task that has never run had nothing in its way when it was planned, and its worker looks again.
        let record = self.ledger.result(key);
        let may_replace = record.is_some() || self.policy.overwrite || self.ledger.has_earlier_runs();
        let mut outputs = Vec::new();
        for output in plan.outputs(task).iter() {
            let unreadable = |error| Diagnostic::new(format!("can't look at its output: {}", describe(&error)));
            if record.as_ref().is_some_and(|record| self.ledger.ran_on_cluster(record)) {
                Stat::refresh(&output.path);
            }
            let replaces = if may_replace { OutputSpec::survey(&output.path).map_err(unreadable)? } else { None };
            let kind = if output.is_folder() { OutputKind::Folder } else { OutputKind::File };
            outputs.push(OutputSpec { path: (*output.path).into(), kind, optional: output.is_optional(), replaces });
        }
        if !self.policy.overwrite
            && outputs.iter().any(|output| output.replaces.is_some())
            && let Some(conflict) = self.conflict(plan, task)?
        {
            return Err(Conflict::refusal(&[(name, conflict)]).into());
        }

        let mut input_sets: Vec<Rc<Inputs>> = walk.shared.iter().map(|(set, _)| set.clone()).collect();
        let (software, mut inputs) = (plan.software(&settled.values), specs(&walk.own.files));
        // A container is given the folders of the inputs that the spec itself lists.
        if software.container.is_some() {
            inputs.extend(input_sets.iter().flat_map(|set| specs(set.samples())));
        }
        if needs.executor != flow_executors::Kind::Local {
            let all = walk.shared.iter().flat_map(|(set, _)| set.folders()).chain(walk.own.folders());
            input_sets.extend(all.filter_map(|folder| self.contents.files_in(folder)));
        }
        let spec = TaskSpec {
            attempt: self.next_attempt(),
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
            input_sets: input_sets.iter().flat_map(|set| pieces_of(set)).map(|(digest, _)| digest).collect(),
            fingerprint: walk.fingerprint,
            outputs,
            relied_on: record.iter().flat_map(|it| &it.ended.undeclared).map(|seen| seen.path.clone()).collect(),
            leftovers: record.map(|record| record.ended.leftovers).unwrap_or_default(),
            words: rendered.words,
            checkpoint: checkpoint.map(Into::into),
        };
        self.note_script(plan, task, &spec);
        Ok(Prepared { spec, listfiles: rendered.listfiles, input_sets })
    }

    /// Keeps the step's script, so that a later run can say which line changed.
    pub(super) fn note_script(&mut self, plan: &Plan, task: Id, spec: &TaskSpec) {
        if let Some(digest) = script_part(&spec.fingerprint).filter(|digest| !self.ledger.scripts.contains_key(digest))
        {
            self.ledger.add(Entry::Script(digest, text_of(&plan.values.step_of(task).script)));
        }
    }
}
