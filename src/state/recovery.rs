//! Crash recovery. Where records were lost, an output that differs from its result may be the work of an unrecorded
//! attempt, so it must not pass for an edit of the user's.

use std::io;
use std::ops::Range;

use bstr::BString;

use super::jobs::OpenJob;
use super::ledger::Ledger;
use super::stamps::{as_file_time, stamp_of};
use crate::record::{FileMetadata, JobConfig, Outcome, Stamp, TaskResult, Written, in_parallel};

/// How many results' outputs are looked at in one go.
const BATCH: usize = 8192;

/// Records as interrupted each success whose output changed during a gap in the records. It has to be recorded,
/// because the evidence of the crash goes once a run has accounted for the job.
pub fn invalidate_unrecorded_changes(ledger: &mut Ledger, jobs: &[OpenJob]) -> io::Result<()> {
    let gaps: Vec<Range<i64>> = gaps_in_journals(jobs).chain(gaps_in_ledger(ledger)).collect();
    if gaps.is_empty() {
        return Ok(());
    }
    let (mut batch, mut suspects) = (Vec::new(), Vec::new());
    let mut sift = |batch: &mut Vec<TaskResult>| {
        let files = in_parallel(batch, |result| modified_during(&gaps, result));
        suspects.extend(batch.drain(..).zip(files).filter(|(_, files)| !files.is_empty()));
    };
    ledger.each_last_result(|result| {
        batch.extend(Some(result).filter(TaskResult::succeeded));
        if batch.len() == BATCH {
            sift(&mut batch);
        }
    })?;
    sift(&mut batch);

    for (mut result, files) in suspects {
        let has_changed = files.iter().any(|(path, recorded)| {
            let now = FileMetadata::fresh(path).and_then(|now| stamp_of(ledger, path, &now, Some(recorded)).ok());
            now.is_some_and(|now| now.content != recorded.content)
        });
        if has_changed {
            result.ended.outcome = Outcome::Interrupted;
            ledger.amend(result);
        }
    }
    Ok(())
}

/// The result's files that have a new mtime within one of the gaps, each with its recorded stamp.
fn modified_during(gaps: &[Range<i64>], result: &TaskResult) -> Vec<(BString, Stamp)> {
    let is_modified = |(path, recorded): &(BString, Stamp)| {
        FileMetadata::of(path).is_ok_and(|now| {
            let differs = !now.is_folder() && !recorded.is_tasks_link(&now) && !recorded.vouches_for(&now.stat);
            differs && gaps.iter().any(|gap| gap.contains(&now.stat.mtime))
        })
    };
    result.ended.outputs.iter().flat_map(Written::files).filter(is_modified).collect()
}

/// The times since the submission of each job that has lost its inbox, or may have lost the end of its journal.
fn gaps_in_journals(jobs: &[OpenJob]) -> impl Iterator<Item = Range<i64>> {
    let may_lack_records = |job: &&OpenJob| {
        // A worker that ends with its manager seldom syncs, so only its exit record shows that its journal is whole.
        let has_crashed = !job.batch.executor.capabilities().outlives_submitter && job.exit_record.is_none();
        has_crashed || job.job_config == JobConfig::default()
    };
    jobs.iter().filter(may_lack_records).map(|job| as_file_time(job.batch.at_ms)..i64::MAX)
}

/// The times of the runs whose files are damaged, or may have been cut short.
fn gaps_in_ledger(ledger: &Ledger) -> impl Iterator<Item = Range<i64>> {
    let previous = ledger.store().previous_run();
    let has_ended = ledger.previous_run().is_some_and(|run| run.end.is_some());
    let may_be_cut = !has_ended && ledger.jobs.values().all(|job| job.batch.run != previous);
    // A base holds one result for each task, so losing one uncovers no older one.
    let runs = ledger.store().earlier().iter().filter(|file| !file.name.is_base);
    runs.filter(move |file| file.is_damaged || file.name.run == previous && may_be_cut).map(|file| {
        let starts = || ledger.runs.iter().map(|run| &run.start);
        let from = starts().rfind(|start| start.number <= file.name.run).map_or(0, |start| start.at_ms);
        let until = starts().find(|start| start.number > file.name.run).map(|start| as_file_time(start.at_ms));
        as_file_time(from)..until.unwrap_or(i64::MAX)
    })
}
