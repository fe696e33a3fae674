//! Where records have been lost, an output that differs from its result may be a task's work, and not an edit.

use std::io;
use std::ops::Range;

use flow_executors::Kind;

use super::ownership::as_file_time;
use super::versions::stamp_of;
use super::{Entry, Ledger, OpenJob, run_file};
use crate::record::{JobConfig, Outcome, Stamp, Status, TaskResult, Written, in_parallel};

/// How many results' outputs are looked at in one go.
const BATCH: usize = 8192;

impl Ledger {
    /// Records as interrupted each success whose output changed at a time of which no record is left.
    /// That lasts, whereas the signs of a crash go as soon as a run has accounted for its job.
    pub(super) fn doubt_unrecorded_changes(&mut self, jobs: &[OpenJob]) -> io::Result<()> {
        let gaps = self.gaps(jobs);
        if gaps.is_empty() {
            return Ok(());
        }
        let is_suspect = |path: &[u8], recorded: &Stamp| {
            let differs =
                |now: &Status| !now.is_folder() && !recorded.is_tasks_link(now) && !recorded.vouches_for(&now.stat);
            Status::of(path)
                .ok()
                .filter(differs)
                .is_some_and(|now| gaps.iter().any(|gap| gap.contains(&now.stat.mtime)))
        };
        let suspect_files = |result: &TaskResult| -> Vec<_> {
            let files = result.ended.outputs.iter().flat_map(Written::files);
            files.filter(|(path, recorded)| is_suspect(path, recorded)).collect()
        };
        let (mut batch, mut suspects) = (Vec::new(), Vec::new());
        let mut sift = |batch: &mut Vec<TaskResult>| {
            let files = in_parallel(batch, suspect_files);
            suspects.extend(batch.drain(..).zip(files).filter(|(_, files)| !files.is_empty()));
        };
        self.each_result(|result, is_last| {
            batch.extend((is_last && result.succeeded()).then_some(result));
            if batch.len() == BATCH {
                sift(&mut batch);
            }
        })?;
        sift(&mut batch);

        for (mut result, files) in suspects {
            let has_changed = files.iter().any(|(path, recorded)| {
                let now = Status::fresh(path).and_then(|now| stamp_of(self, path, &now, Some(recorded)).ok());
                now.is_some_and(|now| now.content != recorded.content)
            });
            if has_changed {
                result.ended.outcome = Outcome::Interrupted;
                self.add(Entry::Result(Box::new(result)));
            }
        }
        Ok(())
    }

    /// When tasks may have run without leaving a record, in the times that files have.
    fn gaps(&self, jobs: &[OpenJob]) -> Vec<Range<i64>> {
        // A local worker syncs seldom, so only its goodbye shows that its journal is whole.
        let has_crashed = |job: &OpenJob| job.batch.executor == Kind::Local && job.exit_record.is_none();
        let unaccounted = jobs.iter().filter(|job| has_crashed(job) || job.job_config == JobConfig::default());
        let mut gaps: Vec<_> = unaccounted.map(|job| as_file_time(job.batch.at_ms)..i64::MAX).collect();

        let (last, starts) = (self.last_number, || self.runs.iter().map(|run| &run.start));
        let has_ended = self.runs.last().is_some_and(|run| run.start.number == last && run.end.is_some());
        let may_be_cut = !has_ended && self.jobs.values().all(|job| job.batch.run != last);
        for (path, _) in &self.files {
            let number = path.file_stem().and_then(|stem| stem.to_str()?.parse().ok()).unwrap_or(0);
            // A base holds one result for each task, so a lost one uncovers no older one.
            if *path == run_file(number, "run") && (self.damaged.contains(path) || number == last && may_be_cut) {
                let from = starts().rfind(|start| start.number <= number).map_or(0, |start| start.at_ms);
                let until = starts().find(|start| start.number > number).map(|start| as_file_time(start.at_ms));
                gaps.push(as_file_time(from)..until.unwrap_or(i64::MAX));
            }
        }
        gaps
    }
}
