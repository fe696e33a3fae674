//! A job in flight, as its inbox and journal show it.

use std::collections::BTreeMap;
use std::io;
use std::rc::Rc;

use bstr::BString;

use super::{Batch, Entry, Ledger};
use crate::record::{
    Attempt, Chunk, Digest, Ended, Follower, JobConfig, JobFiles, JobNumber, Outcome, Status, TaskResult, TaskSpec,
    WorkerCommand, WorkerEvent, decode, now_ms, set_aside,
};

const TAIL_BYTES: usize = 4096;

/// A task that a job was given and has not answered for.
#[derive(Clone, Copy, Debug, Default)]
pub struct Held {
    pub key: Digest,
    pub started_ms: Option<u64>,
    pub peak_mem: u64,
    pub is_serving: bool,
}

pub struct OpenJob {
    pub number: JobNumber,
    pub batch: Rc<Batch>,
    pub files: JobFiles,
    pub job_config: JobConfig,
    pub held: BTreeMap<Attempt, Held>,
    /// How many inbox segments there are.
    pub segments: u32,
    /// It has been told that no more tasks will come.
    pub is_closed: bool,
    /// Its journal exists, even if nothing in it shows yet.
    pub has_started: bool,
    /// Whether it was signalled, once it has said goodbye.
    pub exit_record: Option<bool>,
    journal: Follower,
}

impl OpenJob {
    pub fn new(number: JobNumber, batch: Rc<Batch>, job_config: JobConfig) -> Self {
        let files = JobFiles::new(&batch.name, number - batch.first);
        let journal = Follower::new(files.journal());
        let (held, segments, is_closed, has_started, exit_record) = Default::default();
        Self { number, batch, files, job_config, held, segments, is_closed, has_started, exit_record, journal }
    }

    /// The jobs that earlier managers left undrained. Their results so far are added to the ledger.
    pub fn recover_all(ledger: &mut Ledger) -> io::Result<Vec<OpenJob>> {
        let undrained = ledger.jobs.iter().filter(|(_, job)| job.drained_ms.is_none());
        let mut jobs: Vec<_> =
            undrained.map(|(number, job)| Self::new(*number, job.batch.clone(), JobConfig::default())).collect();
        for job in &mut jobs {
            let (mut job_config, mut held, mut is_closed) = (JobConfig::default(), BTreeMap::new(), false);
            job.segments = job.each_order(|order| match order {
                WorkerCommand::Open(opened) => job_config = opened,
                WorkerCommand::Run(spec) => drop(held.insert(spec.attempt, Held { key: spec.key, ..Held::default() })),
                WorkerCommand::Close | WorkerCommand::Cancel | WorkerCommand::Revoke => is_closed = true,
                _ => {}
            })?;
            (job.job_config, job.held, job.is_closed) = (job_config, held, is_closed);
            for report in job.poll(ledger)? {
                match report {
                    WorkerEvent::Finished(result) => ledger.add_result(*result),
                    WorkerEvent::InputChanged { path, attempts } => {
                        attempts
                            .into_iter()
                            .for_each(|(key, attempt)| _ = ledger.note_changed_input(key, attempt, &path));
                    }
                    _ => {}
                }
            }
        }
        Ok(jobs)
    }

    /// Gives the number of segments.
    fn each_order(&self, mut visit: impl FnMut(WorkerCommand)) -> io::Result<u32> {
        let mut segments = 0;
        let mut take = |payload: &[u8], _| decode(payload).map(&mut visit);
        while Follower::new(self.files.inbox(segments)).scan(&mut take)?.is_some() {
            segments += 1;
        }
        Ok(segments)
    }

    /// Read from the inbox again, since they are seldom needed and would be large to keep.
    pub fn held_specs(&self) -> io::Result<Vec<TaskSpec>> {
        let mut specs = Vec::new();
        if !self.held.is_empty() {
            self.each_order(|order| match order {
                WorkerCommand::Run(spec) if self.held.contains_key(&spec.attempt) => specs.push(*spec),
                _ => {}
            })?;
        }
        Ok(specs)
    }

    /// What the worker has said since the last call.
    pub fn poll(&mut self, ledger: &mut Ledger) -> io::Result<Vec<WorkerEvent>> {
        let Some(reports) = self.journal.read::<WorkerEvent>()? else { return Ok(Vec::new()) };
        self.has_started = true;
        for report in &reports {
            match report {
                WorkerEvent::Hello { node, at_ms } => {
                    if ledger.jobs.get(&self.number).is_some_and(|job| job.node.is_none()) {
                        ledger.add(Entry::JobStarted { number: self.number, node: node.clone(), at_ms: *at_ms });
                    }
                }
                WorkerEvent::Started { attempt, at_ms } => {
                    self.held.entry(*attempt).and_modify(|held| held.started_ms = Some(*at_ms));
                }
                WorkerEvent::Finished(result) => drop(self.held.remove(&result.attempt)),
                WorkerEvent::Returned { attempt, .. } => drop(self.held.remove(attempt)),
                WorkerEvent::Beat(peaks) => peaks.iter().for_each(|(attempt, peak)| {
                    self.held.entry(*attempt).and_modify(|held| held.peak_mem = *peak);
                }),
                WorkerEvent::Hashed(hashed) => {
                    if ledger.versions.hash_of_version(hashed.version).is_none() {
                        ledger.add(Entry::Hashed(hashed.clone()));
                    }
                }
                WorkerEvent::InputChanged { .. } => {}
                WorkerEvent::Goodbye { signalled } => self.exit_record = Some(*signalled),
                WorkerEvent::Serving(attempt) => {
                    _ = self.held.entry(*attempt).and_modify(|held| held.is_serving = true)
                }
            }
        }
        Ok(reports)
    }

    /// A worker that finds its inbox gone leaves at once, and touches nothing.
    pub fn revoke(&self) {
        (0..=self.segments).rev().for_each(|segment| _ = std::fs::remove_file(self.files.inbox(segment)));
    }

    /// For a job that died: moves aside what its tasks left, and gives a result for each that had started.
    ///
    /// The last records of a crashed node may be lost, so even tasks that are not known to have started are looked at.
    /// `on_doubt` hears of each new path that holds what may be the user's file.
    pub fn salvage(
        &self,
        ledger: &Ledger,
        outcome_of: impl Fn(Attempt) -> Outcome,
        mut on_doubt: impl FnMut(&str, &BString),
    ) -> io::Result<Vec<TaskResult>> {
        let specs = if self.has_started { self.held_specs()? } else { Vec::new() };
        let last_sign = Status::of(self.journal.path.as_os_str().as_encoded_bytes()).map_or(0, |it| it.stat.mtime);
        let mut tails = self.tails()?;
        ledger.confirm_lease()?;
        let mut results = Vec::new();
        for spec in specs {
            let held = self.held.get(&spec.attempt).copied().unwrap_or_default();
            let mut leftovers = set_aside(&spec.outputs);
            if held.started_ms.is_none() && leftovers.is_empty() {
                continue;
            }
            // Unless this manager saw the task at work, the file may be somebody's, and the next attempt must leave it.
            if spec.attempt.run < ledger.own_number() || held.started_ms.is_none() {
                leftovers.drain(..).for_each(|(path, _)| on_doubt(&spec.name, &path));
            }
            let outcome = if held.started_ms.is_some() { outcome_of(spec.attempt) } else { Outcome::Interrupted };
            let mut ended = Ended { leftovers, ..Ended::new(outcome, held.started_ms.unwrap_or_else(now_ms)) };
            ended.usage.wall_us = (last_sign as u64 / 1000).saturating_sub(ended.started_ms * 1000);
            ended.usage.peak_mem = held.peak_mem;
            if let Some(tail) = tails.remove(&spec.attempt) {
                (ended.log_offset, ended.tail) = (Some(0), tail);
            }
            results.push(spec.result(Some(self.number), ended));
        }
        Ok(results)
    }

    /// The end of what each task that it holds has printed.
    fn tails(&self) -> io::Result<BTreeMap<Attempt, BString>> {
        let mut tails = BTreeMap::<Attempt, BString>::new();
        if !self.held.is_empty() {
            each_chunk(&mut Follower::new(JobFiles::log(self.number)), |Chunk { attempt, bytes }| {
                if self.held.contains_key(&attempt) {
                    let tail = tails.entry(attempt).or_default();
                    tail.extend_from_slice(&bytes);
                    *tail = tail[tail.len().saturating_sub(TAIL_BYTES)..].into();
                }
            })?;
        }
        Ok(tails)
    }

    /// The end of what the job itself printed, and the scheduler's remarks on it.
    pub fn last_words(&self) -> String {
        let path = JobFiles::folder().join(format!("{}.{}.out", self.batch.name, self.number - self.batch.first));
        let text = String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()).into_owned();
        let lines: Vec<&str> = text.lines().filter(|line| !line.trim().is_empty()).collect();
        lines[lines.len().saturating_sub(3)..].join("; ")
    }
}

fn each_chunk(log: &mut Follower, mut visit: impl FnMut(Chunk)) -> io::Result<()> {
    log.scan(|payload, _| decode(payload).map(&mut visit)).map(drop)
}

/// Hands over what one attempt has printed since `log` was last read.
pub fn read_log(log: &mut Follower, attempt: Attempt, mut visit: impl FnMut(&[u8])) -> io::Result<()> {
    each_chunk(log, |chunk| {
        if chunk.attempt == attempt {
            visit(&chunk.bytes);
        }
    })
}
