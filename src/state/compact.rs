//! Rewrites old runs as one file that holds only what still counts.

use std::fs;
use std::io;

use rustc_hash::FxHashSet;

use super::entry::key_in;
use super::fingerprint::script_keys;
use super::ledger::Location;
use super::{Entry, Ledger, Progress, folder, run_file};
use crate::record::{Appender, Digest, Follower, JobFiles, JobNumber, TaskResult, decode};

const MOST_FILES: usize = 16;
const RUNS_REMEMBERED: usize = 100;

impl Ledger {
    pub fn is_worth_compacting(&self) -> bool {
        self.files.len() > MOST_FILES || self.files.len() > 2 && self.superseded > self.results.count().max(10_000)
    }

    /// Compacts all runs before this one. It is the last thing that a manager does: results can't be looked up after.
    pub fn compact(&mut self) -> io::Result<()> {
        // What this run has replaced is dropped, so this run must be safe first.
        self.own.sync()?;
        let unfinished = run_file(self.own_number(), "new");
        let written = Appender::create(&unfinished).and_then(|mut base| self.write_base(&mut base));
        let kept_jobs = written.inspect_err(|_| drop(fs::remove_file(&unfinished)))?;
        self.confirm_lease()?;
        fs::rename(&unfinished, run_file(self.last_number, "base"))?;
        fs::File::open(folder("runs"))?.sync_all()?;

        let number_of = |entry: &fs::DirEntry| entry.file_name().to_str()?.split('.').next()?.parse::<u32>().ok();
        for entry in fs::read_dir(folder("runs"))?.flatten() {
            if number_of(&entry).is_some_and(|number| number <= self.last_number)
                && entry.path() != run_file(self.last_number, "base")
            {
                fs::remove_file(entry.path())?;
            }
        }
        for entry in fs::read_dir(JobFiles::log_folder())?.flatten() {
            if number_of(&entry).is_some_and(|number| !kept_jobs.contains(&number)) {
                fs::remove_file(entry.path())?;
            }
        }
        Ok(())
    }

    /// Gives the jobs that are still referred to.
    fn write_base(&self, base: &mut Appender) -> io::Result<FxHashSet<JobNumber>> {
        let mut jobs = FxHashSet::default();
        let mut scripts = FxHashSet::default();
        self.each_result(|result: TaskResult, is_last| {
            if is_last || result.attempt.run == self.own_number() {
                jobs.extend(result.job);
                scripts.extend(
                    [&result.fingerprint, result.made_with()].into_iter().flat_map(|it| script_keys(it, result.step())),
                );
            }
        })?;
        // The newest one stays so that no number is used twice.
        let matters = |(number, job): &(&JobNumber, &super::JobRecord)| {
            !job.is_gone || job.batch.run == self.own_number() || **number + 1 == self.next_job_number()
        };
        jobs.extend(self.jobs.iter().filter(matters).map(|(number, _)| *number));
        let batches: FxHashSet<JobNumber> =
            jobs.iter().filter_map(|job| Some(self.jobs.get(job)?.batch.first)).collect();
        let is_kept = |job: &JobNumber| self.jobs.get(job).is_some_and(|job| batches.contains(&job.batch.first));

        let old_runs: Vec<_> = self.runs.iter().filter(|run| run.start.number <= self.last_number).collect();
        for (age, run) in old_runs.iter().rev().enumerate().take(RUNS_REMEMBERED).rev() {
            base.push(&Entry::RunStarted(run.start.clone()));
            let steps = (0..).zip(run.steps.iter().cloned()).collect();
            base.push(&Entry::Progress(Progress { steps, jobs: run.jobs.clone() }));
            let failures = run.failures.iter().take(if age == 0 { usize::MAX } else { 100 });
            failures.for_each(|failure| base.push(&Entry::Failure(failure.clone())));
            run.end.iter().for_each(|end| base.push(&Entry::RunEnded(*end)));
        }
        let mut copied = FxHashSet::default();
        for (index, (path, _)) in self.files.iter().enumerate() {
            Follower::new(path.clone()).scan_past_damage(|payload, offset| {
                let is_live = match key_in(payload) {
                    Some(key) => self.results.get(&key) == Some(&Location::new(index, offset)),
                    None => match decode(payload)? {
                        Entry::Seen(seen) => {
                            self.versions.seen(&seen.path) == Some(seen.stamp) && copied.insert(Digest::of(&seen.path))
                        }
                        Entry::Hashed(hashed) => copied.insert(hashed.version),
                        Entry::Script(digest, _) => scripts.contains(&digest),
                        Entry::Submitting(batch) => is_kept(&batch.first),
                        Entry::Submitted(number, _) | Entry::JobGone(number) => is_kept(&number),
                        Entry::JobStarted { number, .. } | Entry::JobDrained { number, .. } => is_kept(&number),
                        _ => false,
                    },
                };
                if is_live {
                    base.push_payload(payload);
                }
                if base.pending_bytes() > 1 << 20 { base.flush() } else { Ok(()) }
            })?;
        }
        base.sync().map(|()| jobs)
    }
}
