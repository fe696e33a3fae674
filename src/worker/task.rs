//! One attempt at one task, from clearing its outputs to stamping them.

use std::io::{self, ErrorKind};
use std::process::Command;
use std::time::Duration;

use bstr::ByteSlice;

use super::board::Grant;
use super::capture::Capture;
use super::inputs::Before;
use super::outcome::check;
use super::process::Process;
use super::shortcut::Taken;
use super::{TASK_VARIABLE, WORKER_VARIABLE, Worker, hasher};
use crate::lang::describe;
use crate::record::{
    BrokenLink, Ended, Outcome, OutputKind, OutputSpec, Seen, TaskSpec, Usage, WorkerEvent, Written, as_path,
    create_folder, folder_of, is_for_want_of_room, now_ms, refresh_folder, remove_leftover, remove_tree, set_aside,
};
use crate::sys::Instant;

/// An attempt whose start is on record.
pub struct Underway {
    before: Before,
    ended: Ended,
}

/// `None` if nothing may be recorded.
pub fn run(worker: &Worker, spec: &TaskSpec, grant: &Grant) -> Option<Ended> {
    if spec.key == TaskSpec::ONLY_HASHES {
        return only_hash(worker, spec);
    }
    let mut underway = Underway::begin(worker, spec)?;
    let mut capture = Capture::new(&worker.log, spec.attempt);
    let outcome = worker.machine.command(spec, grant, &worker.environments).and_then(|(command, _scratch)| {
        underway.make_way(worker, spec)?;
        execute(worker, spec, command, &mut capture, &mut underway.ended.usage)
    });
    let mut ended = underway.end(worker, spec, outcome.unwrap_or_else(|outcome| outcome))?;
    if ended.outcome != Outcome::Succeeded {
        ended.tail = capture.tail();
    }
    ended.log_offset = capture.finish();
    Some(ended)
}

fn only_hash(worker: &Worker, spec: &TaskSpec) -> Option<Ended> {
    let (mut ended, since) = (Ended::new(Outcome::Succeeded, now_ms()), Instant::now());
    worker.report(&WorkerEvent::Started { attempt: spec.attempt, at_ms: ended.started_ms });
    let hashed =
        spec.unhashed.iter().filter_map(|file| hasher::hash(file.clone(), || !worker.board().is_cut(spec.attempt)));
    hashed.for_each(|hashed| _ = worker.report(&WorkerEvent::Hashed(hashed)));
    ended.usage.wall_us = since.elapsed().as_micros() as u64;
    (!worker.is_revoked()).then_some(ended)
}

fn execute(
    worker: &Worker,
    spec: &TaskSpec,
    mut command: Command,
    capture: &mut Capture,
    usage: &mut Usage,
) -> Result<Outcome, Outcome> {
    let since = Instant::now();
    command.env(TASK_VARIABLE, worker.machine.marker(spec)).env(WORKER_VARIABLE, &worker.id);
    let (group, output) = match worker.shortcut.take(spec, &command) {
        Some(Taken::Done) => {
            usage.wall_us = since.elapsed().as_micros() as u64;
            return Ok(Outcome::Succeeded);
        }
        Some(Taken::Running(group, output)) => {
            worker.has_started_directly.store(true, std::sync::atomic::Ordering::Relaxed);
            (group, output)
        }
        None => worker.machine.spawn(spec, command)?,
    };
    worker.board().launched(spec.attempt, group, worker.machine.marker(spec));
    let (status, used, unfinished) = Process { worker, spec, group, output: Some(output), capture }.follow();
    let (cut, is_warned, sampled) = worker.board().landed(spec.attempt);
    *usage = Usage { wall_us: since.elapsed().as_micros() as u64, peak_mem: used.peak_mem.max(sampled), ..used };
    match (check(spec, status, cut, is_warned, capture), unfinished) {
        (Outcome::Succeeded, Some(path)) if !spec.is_service => Err(Outcome::Unrunnable(format!(
            "its script ended while a process that it started had not finished with {path}; end it with `wait`"
        ))),
        (outcome, _) => Ok(outcome),
    }
}

impl Underway {
    /// Waits for the task's inputs to show, and records its start. `None` if that can't be recorded.
    pub(crate) fn begin(worker: &Worker, spec: &TaskSpec) -> Option<Self> {
        let patience =
            Duration::from_millis(if worker.job_config.is_attached { 0 } else { worker.job_config.timeout_ms });
        let before = worker.files.before(spec, patience, || !worker.board().is_cut(spec.attempt));
        let is_unhashed = |file: &&Seen| file.stamp.is_sampled && !spec.hashed.contains(&file.stamp.content);
        spec.unhashed.iter().chain(before.undeclared.iter().filter(is_unhashed)).for_each(|it| worker.hasher.add(it));
        let ended = Ended::new(Outcome::Interrupted, now_ms());
        let is_recorded = worker.report(&WorkerEvent::Started { attempt: spec.attempt, at_ms: ended.started_ms });
        is_recorded.then_some(Self { before, ended })
    }

    /// The last thing before its script starts.
    pub(crate) fn make_way(&mut self, worker: &Worker, spec: &TaskSpec) -> Result<(), Outcome> {
        if worker.is_revoked() || worker.board().is_cut(spec.attempt) {
            return Err(Outcome::Interrupted);
        }
        clear_outputs(spec)?;
        self.ended.has_cleared = true;
        Ok(())
    }

    /// Stamps its outputs, or sets them aside. `None` if nothing may be recorded.
    pub(crate) fn end(self, worker: &Worker, spec: &TaskSpec, outcome: Outcome) -> Option<Ended> {
        if worker.is_revoked() {
            return None;
        }
        let mut ended = Ended { outcome, ..self.ended };
        if ended.outcome == Outcome::Succeeded {
            match stamp_outputs(spec) {
                Ok(outputs) => ended.outputs = outputs,
                Err(outcome) => ended.outcome = outcome,
            }
        }
        // A checkpoint, or the results of a service's users, outlast a failure, and rest on the same files.
        if ended.outcome == Outcome::Succeeded || spec.checkpoint.is_some() || spec.is_service {
            (ended.changed_input, ended.undeclared) = self.before.after(spec);
        }
        if ended.outcome == Outcome::Succeeded {
            let in_set = || worker.files.sets.check(spec, |report| _ = worker.report(report));
            ended.changed_input = ended.changed_input.or_else(in_set);
            let _ = spec.checkpoint.as_ref().and_then(|own| as_path(own).parent()).map(remove);
        } else {
            // An edit of a declared input shows in the fingerprint, which names the checkpoint.
            ended
                .changed_input
                .take_if(|path| spec.checkpoint.is_none() || spec.inputs.iter().any(|it| it.path == *path));
            ended.leftovers = if ended.has_cleared { set_aside(&spec.outputs) } else { spec.leftovers.clone() };
        }
        Some(ended)
    }
}

fn remove(path: &std::path::Path) -> io::Result<()> {
    remove_tree(path.as_os_str().as_encoded_bytes())
}

fn unrunnable(doing: &str, path: &[u8], error: &io::Error) -> Outcome {
    if is_for_want_of_room(error) {
        return Outcome::DiskFull;
    }
    Outcome::Unrunnable(format!("can't {doing} {}: {}", path.as_bstr(), describe(error)))
}

/// Removes what the manager allowed to be replaced, and nothing else, and makes the folders.
fn clear_outputs(spec: &TaskSpec) -> Result<(), Outcome> {
    let (mut present, mut unmade, mut last) = (Vec::new(), Vec::new(), None);
    for output in &spec.outputs {
        let folder = folder_of(&output.path);
        // Another machine may have put a file there, which this one remembers as absent.
        if last.replace(folder) != Some(folder) && !refresh_folder(as_path(folder)) {
            unmade.push((folder, output));
        }
        let found = OutputSpec::survey(&output.path).map_err(|error| unrunnable("write", &output.path, &error))?;
        if found.is_some_and(|found| Some(found) != output.replaces && found != Default::default()) {
            return Err(Outcome::Unrunnable(format!(
                "{} appeared or changed while the task waited; move it away, or replace it with --overwrite",
                output.path
            )));
        }
        present.extend(found.map(|_| &output.path));
    }
    for path in &present {
        remove_tree(path).map_err(|error| unrunnable("remove", path, &error))?;
    }
    for (path, _) in
        spec.leftovers.iter().filter(|(path, left)| OutputSpec::survey(path).is_ok_and(|it| it == Some(*left)))
    {
        let _ = remove_leftover(path);
    }
    // One output may lie in another, and have lost its folder with that.
    if spec.outputs.len() > 1 && !present.is_empty() {
        unmade = spec.outputs.iter().map(|output| (folder_of(&output.path), output)).collect();
        unmade.dedup_by_key(|(folder, _)| *folder);
    }
    let folders = spec.outputs.iter().filter(|output| output.kind == OutputKind::Folder);
    for (folder, output) in unmade.into_iter().chain(folders.map(|output| (output.path.as_slice(), output))) {
        let made = std::fs::create_dir_all(as_path(folder));
        made.map_err(|error| match as_path(folder).ancestors().find(|it| it.is_symlink() && !it.exists()) {
            Some(link) => Outcome::Unrunnable(format!(
                "{} is a link to a folder that is gone; make that folder, or remove the link",
                link.display()
            )),
            None => unrunnable("make a folder for", &output.path, &error),
        })?;
    }
    if let Some(own) = &spec.checkpoint {
        let others = as_path(own).parent().into_iter().flat_map(std::fs::read_dir).flatten().flatten();
        others
            .filter(|other| spec.discards_checkpoint || other.path() != as_path(own))
            .for_each(|other| _ = remove(&other.path()));
        create_folder(as_path(own)).map_err(|error| unrunnable("make", own, &error))?;
    }
    Ok(())
}

fn stamp_outputs(spec: &TaskSpec) -> Result<Vec<Written>, Outcome> {
    let mut outputs = Vec::with_capacity(spec.outputs.len());
    for output in &spec.outputs {
        let path = &output.path;
        match Written::stamp(path, false) {
            Ok(written) if written.entries.is_some() && output.kind == OutputKind::File => {
                return Err(Outcome::Unrunnable(format!("its output {path} is a folder; declare it as dir(...)")));
            }
            Ok(written)
                if written.entries.is_none() && output.kind == OutputKind::Folder && !as_path(path).is_dir() =>
            {
                return Err(Outcome::Unrunnable(format!(
                    "its output {path} is declared as dir(...), but is no folder"
                )));
            }
            Ok(written) => outputs.push(written),
            // A service may remove its address file as it shuts down.
            Err(error) if error.kind() == ErrorKind::NotFound && (output.optional || spec.is_service) => {}
            Err(error) if error.kind() == ErrorKind::NotFound => return Err(Outcome::MissingOutput(path.clone())),
            Err(error) => match error.downcast::<BrokenLink>() {
                Ok(_) if spec.is_service => {}
                Ok(broken) => return Err(Outcome::Unrunnable(broken.to_string())),
                Err(error) => return Err(unrunnable("read its output", path, &error)),
            },
        }
    }
    Ok(outputs)
}
