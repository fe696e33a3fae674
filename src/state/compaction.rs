//! Rewrites the files of earlier runs as one base file, which holds only what still counts.

use std::collections::BTreeMap;
use std::path::Path;
use std::{fs, io};

use rustc_hash::FxHashSet;

use super::entry::{Entry, Progress};
use super::layout::{folder, run_file};
use super::lease::LeaseState;
use super::runs::{JobRecord, Run};
use super::scripts::script_keys;
use super::store::{RecordKind, RecordStore};
use super::versions::Versions;
use crate::record::{Appender, Digest, FileMetadata, JobFiles, JobNumber, SideFiles, Trace, decode, is_index};

const MOST_FILES: usize = 16;
const RUNS_REMEMBERED: usize = 100;
/// For each run but the newest, which keeps all.
const FAILURES_REMEMBERED: usize = 100;

pub fn is_due(store: &RecordStore) -> bool {
    let (files, (live, superseded)) = (store.earlier().len(), store.result_counts());
    files > MOST_FILES || files > 2 && superseded > live.max(10_000)
}

pub struct Compaction<'a> {
    pub store: &'a RecordStore,
    pub runs: &'a [Run],
    pub jobs: &'a BTreeMap<JobNumber, JobRecord>,
    pub versions: &'a Versions,
    pub side_files: &'a SideFiles,
}

/// What the records that stay refer to.
#[derive(Default)]
struct Referenced {
    jobs: FxHashSet<JobNumber>,
    scripts: FxHashSet<u32>,
    read_sets: FxHashSet<Digest>,
}

impl Compaction<'_> {
    pub fn run(&self, lease: &LeaseState) -> io::Result<()> {
        let (referenced, previous_run) = (self.referenced()?, self.store.previous_run());
        let (unfinished, finished) = (run_file(self.store.own_run(), "new"), run_file(previous_run, "base"));
        let written = Appender::create(&unfinished).and_then(|mut base| {
            self.write_runs(&mut base);
            self.copy_live_records(&mut base, &referenced)?;
            base.sync()
        });
        written.inspect_err(|_| drop(fs::remove_file(&unfinished)))?;
        lease.confirm(self.store.own_run())?;
        fs::rename(&unfinished, &finished)?;
        fs::File::open(folder("runs"))?.sync_all()?;
        remove_numbered(&folder("runs"), |run, path| run <= previous_run && path != finished)?;
        remove_numbered(&JobFiles::log_folder(), |job, _| !referenced.jobs.contains(&job))
    }

    fn referenced(&self) -> io::Result<Referenced> {
        let (mut referenced, own_run) = (Referenced::default(), self.store.own_run());
        self.store.each_result(|result, is_last| {
            if is_last || result.attempt.run == own_run {
                referenced.jobs.extend(result.job);
                referenced.read_sets.extend(result.ended.trace.iter().flat_map(Trace::set_ids));
                let fingerprints = [&result.fingerprint, result.made_with()];
                referenced.scripts.extend(fingerprints.into_iter().flat_map(|it| script_keys(it, result.step())));
            }
        })?;
        let current = self.jobs.iter().filter(|(_, job)| !job.is_gone || job.batch.run == own_run);
        // The newest job stays so that no number is used twice.
        referenced.jobs.extend(current.chain(self.jobs.last_key_value()).map(|(number, _)| *number));
        Ok(referenced)
    }

    fn write_runs(&self, base: &mut Appender) {
        let earlier: Vec<&Run> = self.runs.iter().filter(|run| run.start.number < self.store.own_run()).collect();
        for (age, run) in earlier.iter().rev().enumerate().take(RUNS_REMEMBERED).rev() {
            base.push(&Entry::RunStarted(run.start.clone()));
            let steps = (0..).zip(run.steps.iter().cloned()).collect();
            base.push(&Entry::Progress(Progress { steps, jobs: run.jobs.clone() }));
            let failures = run.failures.iter().take(if age == 0 { usize::MAX } else { FAILURES_REMEMBERED });
            failures.for_each(|failure| base.push(&Entry::Failure(failure.clone())));
            run.end.iter().for_each(|end| base.push(&Entry::RunEnded(*end)));
        }
    }

    fn copy_live_records(&self, base: &mut Appender, referenced: &Referenced) -> io::Result<()> {
        // Jobs that were submitted together share one record, so they stay or go together.
        let batch_of = |job: &JobNumber| Some(self.jobs.get(job)?.batch.first);
        let batches: FxHashSet<JobNumber> = referenced.jobs.iter().filter_map(batch_of).collect();
        let is_kept = |job| batch_of(&job).is_some_and(|batch| batches.contains(&batch));
        let (mut copied, has_open_jobs) =
            (FxHashSet::default(), self.jobs.values().any(|job| job.drained_ms.is_none()));
        self.store.scan_earlier(|payload, kind| {
            let is_live = match kind {
                RecordKind::LastResult => true,
                RecordKind::SupersededResult => false,
                RecordKind::Other => match decode(payload)? {
                    Entry::Seen(seen) => {
                        self.versions.seen(&seen.path) == Some(seen.stamp) && copied.insert(Digest::of(&seen.path))
                    }
                    Entry::Hashed(hashed) => copied.insert(hashed.version),
                    // A job that is still running reports each set only once.
                    Entry::ReadSet(id, _) => has_open_jobs || referenced.read_sets.contains(&id),
                    Entry::SideFile(side) => {
                        self.side_files.last(&side.path).is_some_and(|last| *last == *side)
                            && (is_index(&side.path) || FileMetadata::own(&side.path).is_ok())
                    }
                    Entry::Script(key, _) => referenced.scripts.contains(&key),
                    Entry::Submitting(batch) => is_kept(batch.first),
                    Entry::Submitted(number, _) | Entry::JobGone(number) => is_kept(number),
                    Entry::JobStarted { number, .. } | Entry::JobDrained { number, .. } => is_kept(number),
                    _ => false,
                },
            };
            if is_live {
                base.push_payload(payload);
            }
            if base.pending_bytes() > 1 << 20 { base.flush() } else { Ok(()) }
        })
    }
}

/// Removes those files of `folder` whose names start with a number, and which pass `test`.
fn remove_numbered(folder: &Path, test: impl Fn(u32, &Path) -> bool) -> io::Result<()> {
    for entry in fs::read_dir(folder)?.flatten() {
        let number = entry.file_name().to_str().and_then(|name| name.split('.').next()?.parse().ok());
        if number.is_some_and(|number| test(number, &entry.path())) {
            fs::remove_file(entry.path())?;
        }
    }
    Ok(())
}
