//! The managers' own journals, one for each run, read as one history.
//!
//! Results stay on disk. Memory holds only where each task's last one is.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use flow_executors::JobId;
use rustc_hash::FxHashMap;

use super::entry::key_in;
use super::fingerprint::script_keys;
use super::lease::Signs;
use super::versions::Versions;
use super::{Batch, Entry, Failure, JobCounts, RunEnd, RunStart, StepProgress, StepUsage, folder, run_file, trouble};
use crate::lang::Diagnostic;
use crate::record::{
    Appender, Attempt, Digest, Fingerprint, Follower, JobFiles, JobNumber, STATE_FOLDER, TaskResult, TaskSpec,
    create_folder, decode, frame_at, refresh_folder,
};
use crate::sys::{self, Instant};

pub const FORMAT: u32 = 2;
const READ_AHEAD: usize = 32 << 10;

#[derive(Clone, Debug)]
pub struct Run {
    pub start: RunStart,
    pub steps: Vec<StepProgress>,
    pub jobs: JobCounts,
    pub failures: Vec<Failure>,
    pub end: Option<RunEnd>,
}

impl Run {
    /// All steps together.
    pub fn total(&self) -> StepProgress {
        StepProgress::sum(&self.steps)
    }

    /// Whether anything happened that its user would want to hear of.
    pub fn has_news(&self) -> bool {
        self.total().usage.ran > 0 || !self.failures.is_empty()
    }
}

#[derive(Clone, Debug)]
pub struct JobRecord {
    pub batch: Rc<Batch>,
    pub id: Option<JobId>,
    pub node: Option<String>,
    pub started_ms: Option<u64>,
    pub drained_ms: Option<u64>,
    pub is_gone: bool,
}

/// A file's position among the ledger's, and an offset in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Location(u64);

impl Location {
    pub fn new(file: usize, offset: u64) -> Self {
        Self((file as u64) << 44 | offset)
    }

    fn split(self) -> (usize, u64) {
        ((self.0 >> 44) as usize, self.0 & ((1 << 44) - 1))
    }
}

/// Where each task's last result is. It is many small tables, since one large one doubles its room all at once.
pub(super) struct Index(Vec<FxHashMap<Digest, Location>>);

impl Default for Index {
    fn default() -> Self {
        Self(vec![FxHashMap::default(); 16])
    }
}

impl Index {
    fn table_of(&self, key: Digest) -> usize {
        // Shares run from one to two, so that the tables grow one after another.
        let position = f64::from(key.short()) / (f64::from(u32::MAX) + 1.0);
        ((1.0 + position).log2() * self.0.len() as f64) as usize
    }

    pub fn get(&self, key: &Digest) -> Option<&Location> {
        self.0[self.table_of(*key)].get(key)
    }

    fn insert(&mut self, key: Digest, location: Location) -> Option<Location> {
        let table = self.table_of(key);
        self.0[table].insert(key, location)
    }

    pub fn count(&self) -> usize {
        self.0.iter().map(FxHashMap::len).sum()
    }
}

#[derive(Default)]
pub struct Ledger {
    /// Oldest first. The run that is about to start, or has, comes after them.
    pub(super) files: Vec<(PathBuf, File)>,
    /// Of the newest file.
    pub(super) last_number: u32,
    pub(super) results: Index,
    /// How many results a later one has replaced.
    pub(super) superseded: usize,
    /// The files in which a spoiled record was passed over.
    pub(super) damaged: Vec<PathBuf>,
    pub versions: Versions,
    pub(super) scripts: FxHashMap<u32, String>,
    pub runs: Vec<Run>,
    pub jobs: BTreeMap<JobNumber, JobRecord>,
    pub(super) own: Appender,
    /// The last run, if it never recorded its end.
    pub(super) presumed_dead: Option<Signs>,
    /// When this run was last known to have the hold.
    pub(super) confirmed: Cell<Option<Instant>>,
    /// Tasks are mostly looked up in the order in which they were written.
    window: RefCell<(usize, u64, Vec<u8>)>,
}

/// The newest compacted file and the runs after it, with the highest number among them.
pub(super) fn current_files() -> io::Result<(Vec<PathBuf>, u32)> {
    let mut found = Vec::new();
    let entries = match fs::read_dir(folder("runs")) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Default::default()),
        listed => listed?,
    };
    for entry in entries {
        let name = entry?.file_name();
        if let Some((number, ending @ ("run" | "base"))) = name.to_str().and_then(|name| name.split_once('.')) {
            found.extend(number.parse::<u32>().ok().map(|number| (number, ending == "base")));
        }
    }
    found.sort_unstable();
    let current = &found[found.iter().rposition(|(_, is_base)| *is_base).unwrap_or(0)..];
    let paths = current.iter().map(|(number, is_base)| run_file(*number, if *is_base { "base" } else { "run" }));
    Ok((paths.collect(), current.last().map_or(0, |(number, _)| *number)))
}

pub fn check_format() -> Result<(), Diagnostic> {
    // Another machine may have begun the first run since this one last looked.
    refresh_folder(Path::new(STATE_FOLDER));
    match fs::read_to_string(folder("format")) {
        Ok(text) if text.trim().is_empty() || text.trim().parse().is_ok_and(|it| (1..=FORMAT).contains(&it)) => Ok(()),
        Ok(text) => Err(Diagnostic::new(format!("{STATE_FOLDER} has format {}, from a newer flow", text.trim()))
            .help(format!("this flow reads formats up to {FORMAT}, and has changed nothing; use the newer one"))),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        Err(error) => Err(trouble(error)),
    }
}

fn result_in(payload: &[u8]) -> io::Result<TaskResult> {
    match decode(payload)? {
        Entry::Result(result) => Ok(*result),
        _ => Err(io::Error::other("a record is not the result that was expected")),
    }
}

impl Ledger {
    /// Reads the project's history. Changes nothing.
    pub fn load() -> Result<Ledger, Diagnostic> {
        check_format()?;
        // A file can vanish under us if a manager is compacting.
        let mut attempts = (0..5).map(|_| Self::read_files());
        let settled = attempts.find(|read| !read.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotFound));
        settled.unwrap_or_else(Self::read_files).map_err(trouble)
    }

    /// What the last run was started with, without the cost of indexing its results.
    pub fn last_arguments() -> Result<Option<Vec<bstr::BString>>, Diagnostic> {
        check_format()?;
        for path in current_files().map_err(trouble)?.0.into_iter().rev() {
            let mut found = None;
            let scanned = Follower::new(path).scan_past_damage(|payload, _| {
                if let Some(Ok(Entry::RunStarted(start))) = key_in(payload).is_none().then(|| decode(payload)) {
                    found = Some(start.arguments).filter(|arguments| !arguments.is_empty()).or(found.take());
                }
                Ok(())
            });
            if scanned.map(|_| found.is_some()).map_err(trouble)? {
                return Ok(found);
            }
        }
        Ok(None)
    }

    fn read_files() -> io::Result<Ledger> {
        let (paths, last_number) = current_files()?;
        let mut ledger = Ledger { last_number, ..Ledger::default() };
        for (index, path) in paths.into_iter().enumerate() {
            let (file, mut next) = (File::open(&path)?, 0);
            let found = Follower::new(path.clone()).scan_past_damage(|payload, offset| {
                ledger.damaged.extend((offset != next).then(|| path.clone()));
                next = offset + 8 + payload.len() as u64;
                match key_in(payload) {
                    Some(key) => ledger.index(key, Location::new(index, offset)),
                    None => ledger.apply(decode(payload)?),
                }
                Ok(())
            })?;
            found.ok_or(ErrorKind::NotFound)?;
            ledger.files.push((path, file));
        }
        Ok(ledger)
    }

    fn index(&mut self, key: Digest, location: Location) {
        self.superseded += usize::from(self.results.insert(key, location).is_some());
    }

    fn apply(&mut self, entry: Entry) {
        let run = self.runs.last_mut();
        match entry {
            Entry::Result(_) => {}
            Entry::Seen(seen) => self.versions.add_seen(&seen),
            Entry::Hashed(hashed) => self.versions.add_hashed(&hashed),
            Entry::Script(digest, text) => drop(self.scripts.insert(digest, text)),
            Entry::RunStarted(start) => {
                let (steps, jobs, failures, end) = Default::default();
                self.runs.push(Run { start, steps, jobs, failures, end });
            }
            Entry::Progress(progress) => run.into_iter().for_each(|run| {
                run.jobs = progress.jobs.clone();
                for (index, step) in &progress.steps {
                    run.steps.resize(run.steps.len().max(*index as usize + 1), StepProgress::default());
                    run.steps[*index as usize] = step.clone();
                }
            }),
            Entry::Failure(failure) => run.into_iter().for_each(|run| run.failures.push(failure.clone())),
            Entry::RunEnded(end) => run.into_iter().for_each(|run| run.end = Some(end)),
            Entry::Submitting(batch) => {
                let (id, node, started_ms, drained_ms, is_gone) = Default::default();
                let record = JobRecord { batch: Rc::new(batch), id, node, started_ms, drained_ms, is_gone };
                let numbers = record.batch.first..record.batch.first + record.batch.count;
                self.jobs.extend(numbers.map(|number| (number, record.clone())));
            }
            Entry::Submitted(first, ids) => {
                self.jobs.range_mut(first..).zip(ids).for_each(|((_, job), id)| job.id = Some(id));
            }
            Entry::JobStarted { number, node, at_ms } => {
                self.change_job(number, |job| (job.node, job.started_ms) = (Some(node), Some(at_ms)));
            }
            Entry::JobDrained { number, at_ms } => self.change_job(number, |job| job.drained_ms = Some(at_ms)),
            Entry::JobGone(number) => self.change_job(number, |job| job.is_gone = true),
        }
    }

    fn change_job(&mut self, number: JobNumber, edit: impl FnOnce(&mut JobRecord)) {
        self.jobs.get_mut(&number).map(edit);
    }

    /// The number of the run that this process would be, or is.
    pub fn own_number(&self) -> u32 {
        self.last_number + 1
    }

    pub fn next_job_number(&self) -> JobNumber {
        self.jobs.last_key_value().map_or(1, |(number, _)| number + 1)
    }

    /// Adds to the history. Until [`Ledger::begin`], only in memory.
    pub fn add(&mut self, entry: Entry) {
        let location = Location::new(self.files.len(), self.own.position());
        self.own.push(&entry);
        match entry {
            Entry::Result(result) => self.index(result.key, location),
            other => self.apply(other),
        }
    }

    /// Adds a result, unless that of a later attempt is known.
    pub fn add_result(&mut self, mut result: TaskResult) {
        if result.key == TaskSpec::ONLY_HASHES {
            return;
        }
        if let Some(known) = self.result(result.key) {
            if known.attempt >= result.attempt {
                return;
            }
            // An attempt can fail before it clears the old outputs, which are then still flow's own.
            if !result.succeeded() && !result.ended.has_cleared {
                result.is_source = known.is_source || known.job.is_none();
                (result.ended.outputs, result.sources) = (known.ended.outputs, known.sources);
                if result.ended.undeclared.is_empty() && result.fingerprint == known.fingerprint {
                    result.ended.undeclared = known.ended.undeclared;
                    result.ended.changed_input = result.ended.changed_input.or(known.ended.changed_input);
                }
            }
        }
        self.add(Entry::Result(Box::new(result)));
    }

    /// Notes that `path` changed while an attempt ran, whose success is on record. Gives the task's name.
    pub fn note_changed_input(&mut self, key: Digest, attempt: Attempt, path: &bstr::BString) -> Option<String> {
        let is_open = |result: &TaskResult| result.attempt == attempt && result.ended.changed_input.is_none();
        let mut result = self.result(key).filter(|result| is_open(result) && result.succeeded())?;
        result.ended.changed_input = Some(path.clone());
        let name = result.name.clone();
        self.add(Entry::Result(Box::new(result)));
        Some(name)
    }

    /// The keys of the tasks that have a result and pass `test`, in the order in which they are quickest to look up.
    pub fn keys_where(&self, test: impl Fn(&Digest) -> bool) -> Vec<Digest> {
        let mut found = Vec::from_iter(self.results.0.iter().flatten().filter(|(key, _)| test(key)));
        found.sort_unstable_by_key(|(_, location)| location.0);
        found.into_iter().map(|(key, _)| *key).collect()
    }

    /// Creates this run's file, which takes the hold. `Ok(false)`: another manager got there first.
    pub fn begin(&mut self, start: RunStart) -> io::Result<bool> {
        let is_after_death = self.runs.last().is_some_and(|run| run.end.is_none());
        self.add(Entry::RunStarted(start));
        [folder("runs"), JobFiles::folder(), JobFiles::log_folder()].iter().try_for_each(|path| create_folder(path))?;
        // From here on an older flow refuses the folder, since it could not read what this run adds.
        let format = format!("{FORMAT}\n");
        if !fs::read_to_string(folder("format")).is_ok_and(|known| known == format) {
            for (name, text) in [(".gitignore", "*\n"), ("format", &format)] {
                crate::record::private_file().create(true).open(folder(name))?.write_all_at(text.as_bytes(), 0)?;
            }
        }
        // This run will remove journals on the strength of records that a killed manager may not have synced.
        if let Some((_, file)) = self.files.last().filter(|_| is_after_death) {
            sys::sync(file)?;
        }
        let path = run_file(self.own_number(), "run");
        self.confirmed.set(Some(Instant::now()));
        match self.own.attach(&path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => return Ok(false),
            attached => attached?,
        }
        // Compaction frees old numbers, so a very slow starter could have taken one of those.
        let is_free = |last| last == self.own_number() && !self.presumed_dead.as_ref().is_some_and(Signs::have_changed);
        let is_free = current_files().map(|(_, last)| is_free(last));
        let begun = if matches!(is_free, Ok(true)) { self.own.flush().map(|()| true) } else { is_free };
        if !matches!(begun, Ok(true)) {
            let _ = fs::remove_file(path);
        }
        begun
    }

    pub fn appender(&mut self) -> &mut Appender {
        &mut self.own
    }

    /// The script that a task of `step` had with this fingerprint, as it was written.
    pub fn script_of(&self, fingerprint: &Fingerprint, step: &str) -> Option<&String> {
        script_keys(fingerprint, step).find_map(|key| self.scripts.get(&key))
    }

    pub fn has_earlier_runs(&self) -> bool {
        self.last_number > 0
    }

    pub fn has_result(&self, key: Digest) -> bool {
        self.results.get(&key).is_some()
    }

    /// The task's last result.
    pub fn result(&self, key: Digest) -> Option<TaskResult> {
        let (index, offset) = self.results.get(&key)?.split();
        let decode = |bytes: &[u8]| result_in(frame_at(bytes)?.0).ok();
        if let Some(bytes) = self.own.pending_from(offset).filter(|_| index == self.files.len()) {
            return decode(bytes);
        }
        let (held_index, start, bytes) = &mut *self.window.borrow_mut();
        let in_window = offset.checked_sub(*start).filter(|_| *held_index == index);
        if let Some(result) = in_window.and_then(|skipped| decode(bytes.get(skipped as usize..)?)) {
            return Some(result);
        }
        // Reading ahead pays only while the lookups stay close together.
        let is_near = *held_index == index && offset.abs_diff(*start) < 2 * READ_AHEAD as u64;
        let file = self.files.get(index).map(|(_, file)| file).or(self.own.file())?;
        (*held_index, *start) = (index, offset);
        bytes.resize(if is_near { READ_AHEAD } else { 1024 }, 0);
        let count = file.read_at(bytes, offset).ok()?;
        bytes.truncate(count);
        decode(bytes).or_else(|| {
            bytes.resize(8 + u32::from_le_bytes(*bytes.first_chunk()?) as usize, 0);
            file.read_exact_at(bytes, offset).ok()?;
            decode(bytes)
        })
    }

    /// Every result on record, oldest first, with whether it is its task's last.
    pub fn each_result(&self, mut visit: impl FnMut(TaskResult, bool)) -> io::Result<()> {
        let mut take = |payload: &[u8], location| {
            if let Some(key) = key_in(payload) {
                visit(result_in(payload)?, self.results.get(&key) == Some(&location));
            }
            Ok(())
        };
        let own = self.own.file().map(|_| run_file(self.own_number(), "run"));
        for (index, path) in self.files.iter().map(|(path, _)| path.clone()).chain(own).enumerate() {
            Follower::new(path).scan_past_damage(|payload, offset| take(payload, Location::new(index, offset)))?;
        }
        let mut offset = self.own.position() - self.own.pending_bytes() as u64;
        while let Some((payload, size)) = self.own.pending_from(offset).and_then(frame_at) {
            take(payload, Location::new(self.files.len(), offset))?;
            offset += size as u64;
        }
        Ok(())
    }

    /// The newest run that was asked to do work.
    pub fn last_run(&self) -> Option<&Run> {
        self.runs.iter().rfind(|run| !run.start.arguments.is_empty())
    }

    /// For each step's name, what its tasks used when any last ran.
    pub fn usage_by_step(&self) -> FxHashMap<&str, StepUsage> {
        let steps = self.runs.iter().flat_map(|run| &run.steps).filter(|step| step.usage.ran > 0);
        steps.map(|step| (step.name.as_str(), step.usage)).collect()
    }
}
