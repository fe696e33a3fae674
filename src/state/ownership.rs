//! Whose the files at a task's output paths are: as flow wrote them, edited since, or somebody else's.

use std::io;

use bstr::{BString, ByteSlice};
use flow_executors::Kind;
use rustc_hash::FxHashMap;

use super::Ledger;
use super::disk::{Disk, Sighting, stamp_of};
use crate::lang::Diagnostic;
use crate::plan::Output;
use crate::record::{Attempt, Digest, Seen, Stamp, Stat, TaskResult, Written, entries_of};

/// A file that a task would destroy.
#[derive(Clone, Debug)]
pub struct Conflict {
    pub path: BString,
    /// Flow wrote it once.
    pub is_edited: bool,
}

impl Conflict {
    /// One error for all of them, each given with its task's name.
    pub fn refusal(conflicts: &[(String, Conflict)]) -> Diagnostic {
        const MOST_LISTED: usize = 10;
        let line = |(task, conflict): &(String, Conflict)| {
            let whose = if conflict.is_edited { "was edited since flow wrote it" } else { "flow did not write" };
            format!("{task} would replace {}, which {whose}", conflict.path)
        };
        let error = match conflicts {
            [only] => Diagnostic::new(line(only)),
            _ => {
                let error =
                    Diagnostic::new(format!("{} tasks would replace files that are not flow's own", conflicts.len()));
                conflicts.iter().take(MOST_LISTED).map(line).fold(error, Diagnostic::note)
            }
        };
        error.help("move it away, replace it with --overwrite, or accept what is there as done with --adopt")
    }
}

/// How a recorded output stands.
pub enum Standing {
    Missing,
    /// With whether it was edited.
    Present(Written, bool),
}

#[derive(Default)]
pub struct Ownership {
    /// Each file that flow has written, by its path. Made only when a file turns out to differ from its task's record.
    writers: Option<FxHashMap<Digest, (Stamp, Attempt)>>,
}

impl Ownership {
    /// How flow last left `path`, whichever task wrote it.
    fn last_written(&mut self, ledger: &Ledger, path: &[u8]) -> io::Result<Option<(Stamp, Attempt)>> {
        if self.writers.is_none() {
            let mut writers: FxHashMap<Digest, (Stamp, Attempt)> = FxHashMap::default();
            ledger.each_result(|result, is_last| {
                for (path, stamp) in result.ended.outputs.iter().filter(|_| is_last).flat_map(Written::files) {
                    let known = writers.entry(Digest::of(&path)).or_insert((stamp, result.attempt));
                    if result.succeeded() && known.1 < result.attempt {
                        *known = (stamp, result.attempt);
                    }
                }
            })?;
            self.writers = Some(writers);
        }
        Ok(self.writers.as_ref().and_then(|writers| writers.get(&Digest::of(path)).copied()))
    }

    pub fn standing(
        &mut self,
        disk: &mut Disk,
        ledger: &mut Ledger,
        result: &TaskResult,
        written: &Written,
    ) -> io::Result<Standing> {
        let (is_remote, sighting) = (ledger.ran_on_cluster(result), disk.look(&written.path));
        let mut confirm =
            |path: &[u8], seen, recorded: &Stamp| if is_remote { disk.confirm(path, seen, recorded) } else { seen };
        let sighting = confirm(&written.path, sighting, &written.stamp);
        let Some(sighting) = sighting.filter(|it| it.is_folder == written.entries.is_some()) else {
            return Ok(Standing::Missing);
        };
        let mut is_edited = false;
        let mut restamp = |path: &[u8], sighting: Sighting, recorded: &Stamp| -> io::Result<Option<Stamp>> {
            let now = stamp_of(ledger, path, sighting.stat, Some(recorded))?;
            if now.content != recorded.content {
                let is_rewritten = |(stamp, by): (Stamp, Attempt)| by != result.attempt && stamp.content == now.content;
                if is_cut_short(&now, recorded, result) || self.last_written(ledger, path)?.is_some_and(is_rewritten) {
                    return Ok(None);
                }
                is_edited |= !sighting.is_link;
            }
            Ok(Some(now))
        };
        let mut now = Written { path: written.path.clone(), stamp: written.stamp, entries: None };
        match &written.entries {
            None => match restamp(&written.path, sighting, &written.stamp)? {
                Some(stamp) => now.stamp = stamp,
                None => return Ok(Standing::Missing),
            },
            Some(recorded) => {
                let paths: Vec<BString> = written.files().map(|(path, _)| path).collect();
                let sightings = crate::plan::in_parallel(&paths, |path| Sighting::of(path));
                let mut entries = Vec::with_capacity(recorded.len());
                for ((entry, path), sighting) in recorded.iter().zip(&paths).zip(sightings) {
                    let sighting = confirm(path, sighting, &entry.stamp);
                    let stamp = sighting.map(|sighting| restamp(path, sighting, &entry.stamp)).transpose()?;
                    let Some(stamp) = stamp.flatten() else { return Ok(Standing::Missing) };
                    entries.push(Seen { path: entry.path.clone(), stamp });
                }
                (now.stamp, now.entries) = (Written::folder_stamp(&entries), Some(entries));
            }
        }
        Ok(Standing::Present(now, is_edited))
    }

    /// The first file that is in the way of `output`, which exists, and is not flow's to remove.
    pub fn conflict(
        &mut self,
        ledger: &mut Ledger,
        output: &Output,
        sighting: Sighting,
        own: Option<&TaskResult>,
    ) -> io::Result<Option<Conflict>> {
        let mut present = vec![(BString::from(&*output.path), sighting)];
        if sighting.is_folder {
            let paths =
                entries_of(&output.path)?.into_iter().map(|(name, _)| [&*output.path, name.as_bytes()].join(&b'/'));
            present = paths
                .filter_map(|path| Some((Sighting::of(&path)?, path)))
                .map(|(it, path)| (path.into(), it))
                .collect();
        }
        let written = own.iter().flat_map(|own| &own.ended.outputs).find(|written| *written.path == *output.path);
        let recorded: FxHashMap<BString, Stamp> = written.into_iter().flat_map(Written::files).collect();
        for (path, sighting) in present {
            let mut is_known = false;
            let mut is_ours = |ledger: &mut Ledger, stamp: Option<Stamp>| -> io::Result<bool> {
                let Some(stamp) = stamp else { return Ok(false) };
                is_known = true;
                let now = stamp_of(ledger, &path, sighting.stat, Some(&stamp))?;
                Ok(sighting.is_link
                    || now.content == stamp.content
                    || own.is_some_and(|own| is_cut_short(&now, &stamp, own)))
            };
            if is_ours(ledger, recorded.get(&path).copied())? {
                continue;
            }
            let by_another = self.last_written(ledger, &path)?.map(|(stamp, _)| stamp);
            if !is_ours(ledger, by_another)? {
                return Ok(Some(Conflict { path, is_edited: is_known }));
            }
        }
        Ok(None)
    }
}

impl Ledger {
    /// Whether its outputs were written on another machine, and so may show late on this one.
    pub(super) fn ran_on_cluster(&self, result: &TaskResult) -> bool {
        result.job.and_then(|job| self.jobs.get(&job)).is_some_and(|job| job.batch.executor != Kind::Local)
    }

    /// Whether the output is there, unedited, and with nothing added to it.
    pub fn is_as_written(&mut self, written: &Written) -> bool {
        if Stat::of(&written.path).is_none_or(|now| !now.looks_like(&written.stamp.stat)) {
            Stat::refresh(&written.path);
        }
        let is_same_kind = Sighting::of(&written.path).is_some_and(|now| now.is_folder == written.entries.is_some());
        let has_no_others = |entries: &Vec<Seen>| entries_of(&written.path).is_ok_and(|now| now.len() == entries.len());
        let is_unedited = |(path, stamp): (BString, Stamp)| {
            let now = Sighting::of(&path).and_then(|now| stamp_of(self, &path, now.stat, Some(&stamp)).ok());
            now.is_some_and(|now| now.content == stamp.content)
        };
        is_same_kind && written.entries.as_ref().is_none_or(has_no_others) && written.files().all(is_unedited)
    }
}

/// In nanoseconds, and early by the tick of the clock that files get their times from.
pub fn as_file_time(at_ms: u64) -> i64 {
    const CLOCK_TICK_MS: i64 = 10;
    (at_ms as i64 - CLOCK_TICK_MS).saturating_mul(1_000_000)
}

/// A node that crashed soon after a task ended can leave its output shorter than it was, with times from within
/// the task's run. An edit, or a file moved there, would have a later ctime.
fn is_cut_short(now: &Stamp, recorded: &Stamp, result: &TaskResult) -> bool {
    let during_task = as_file_time(result.ended.started_ms)..=recorded.stat.ctime;
    result.job.is_some() && now.stat.size < recorded.stat.size && during_task.contains(&now.stat.ctime)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::{Ended, Outcome, TaskSpec};

    #[test]
    fn only_a_shorter_file_from_within_the_tasks_run_is_cut_short() {
        let result = TaskSpec::default().result(Some(1), Ended::new(Outcome::Succeeded, 10_000));
        let stamp = |size, seconds: i64| Stamp {
            stat: Stat { size, mtime: 0, ctime: seconds * 1_000_000_000 },
            ..Stamp::default()
        };
        let verdicts = [(0, 15), (99, 20), (100, 15), (0, 21), (0, 5)]
            .map(|(size, at)| is_cut_short(&stamp(size, at), &stamp(100, 20), &result));
        assert_eq!(verdicts, [true, true, false, false, false]);
    }
}
