//! Whose the files at a task's output paths are: as flow wrote them, edited since, or somebody else's.

use std::io;

use bstr::{BString, ByteSlice};
use rustc_hash::FxHashMap;

use super::Ledger;
use super::versions::stamp_of;
use crate::plan::{Output, Symlinks};
use crate::record::{Attempt, Digest, FileKind, Seen, Stamp, Status, TaskResult, Written, entries_of};

/// Whose a file at an output's path is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    Flow,
    /// Flow wrote it, and it has been edited since.
    Edited,
    User,
}

/// How a recorded output stands.
pub enum Standing {
    Missing,
    Present { now: Written, is_edited: bool },
}

#[derive(Default)]
pub struct Ownership {
    /// Each file that flow has written, by its real path. Made only when a file differs from its task's record.
    writers: Option<FxHashMap<Digest, (Stamp, Attempt)>>,
}

impl Ownership {
    /// How flow last left `path`, whichever task wrote it.
    fn last_written(&mut self, ledger: &Ledger, links: &Symlinks, path: &[u8]) -> io::Result<Option<(Stamp, Attempt)>> {
        if self.writers.is_none() {
            let mut writers: FxHashMap<Digest, (Stamp, Attempt)> = FxHashMap::default();
            ledger.each_result(|result, is_last| {
                for (path, stamp) in result.ended.outputs.iter().filter(|_| is_last).flat_map(Written::files) {
                    let known = writers.entry(Digest::of(&links.real(&path))).or_insert((stamp, result.attempt));
                    if result.succeeded() && known.1 < result.attempt {
                        *known = (stamp, result.attempt);
                    }
                }
            })?;
            self.writers = Some(writers);
        }
        Ok(self.writers.as_ref().and_then(|writers| writers.get(&Digest::of(&links.real(path))).copied()))
    }

    /// `found` is what lies at the output's path. If `may_dangle`, its links may lead to sources that were archived.
    pub fn standing(
        &mut self,
        ledger: &mut Ledger,
        links: &Symlinks,
        (result, written): (&TaskResult, &Written),
        found: Option<Status>,
        may_dangle: bool,
    ) -> io::Result<Standing> {
        let mut is_edited = false;
        let mut restamp = |path: &[u8], found: Option<Status>, recorded: &Stamp| -> io::Result<Option<Stamp>> {
            let Some(found) = found else { return Ok(None) };
            if recorded.kind == FileKind::Folder || FileKind::of(&found) == FileKind::Folder {
                return Ok((recorded.kind == FileKind::Folder && found.is_folder()).then_some(*recorded));
            }
            if found.is_broken_link() {
                // Format 1 let a folder hold broken links.
                let was_broken = Stamp::of_source(path, &found)?.content == recorded.content;
                let was_broken = was_broken && recorded.kind == FileKind::Unknown;
                return Ok((was_broken || may_dangle && recorded.is_tasks_link(&found)).then_some(*recorded));
            }
            let now = stamp_of(ledger, path, &found, Some(recorded))?;
            if now.content != recorded.content {
                let is_rewritten = |(stamp, by): (Stamp, Attempt)| by != result.attempt && stamp.content == now.content;
                if is_cut_short(&now, recorded, result)
                    || self.last_written(ledger, links, path)?.is_some_and(is_rewritten)
                {
                    return Ok(None);
                }
                is_edited |= !recorded.is_tasks_link(&found);
            }
            Ok(Some(now))
        };
        let mut now = Written { path: written.path.clone(), stamp: written.stamp, entries: None };
        match &written.entries {
            None => match restamp(&written.path, found, &written.stamp)? {
                Some(stamp) => now.stamp = stamp,
                None => return Ok(Standing::Missing),
            },
            Some(_) if !found.is_some_and(|found| found.is_folder()) => return Ok(Standing::Missing),
            Some(recorded) => {
                let paths: Vec<BString> = written.files().map(|(path, _)| path).collect();
                let found = Status::of_all(&Vec::from_iter(paths.iter().map(|path| path.as_slice())));
                let mut entries = Vec::with_capacity(recorded.len());
                for ((entry, path), found) in recorded.iter().zip(&paths).zip(found) {
                    let Some(stamp) = restamp(path, found, &entry.stamp)? else { return Ok(Standing::Missing) };
                    entries.push(Seen { path: entry.path.clone(), stamp });
                }
                (now.stamp, now.entries) = (Written::folder_stamp(&entries), Some(entries));
            }
        }
        Ok(Standing::Present { now, is_edited })
    }

    /// The first file at or in `output` whose owner passes `test`. `found` lies at its path, and `own` is its task's record.
    pub fn find(
        &mut self,
        ledger: &mut Ledger,
        links: &Symlinks,
        (output, found): (&Output, Status),
        own: Option<&TaskResult>,
        test: impl Fn(Owner) -> bool,
    ) -> io::Result<Option<(BString, Owner)>> {
        let written = own.iter().flat_map(|own| &own.ended.outputs).find(|written| *written.path == *output.path);
        // Through a link, only a folder that flow wrote is looked into: it was moved, and linked back.
        let is_folder = found.is_folder() && (!found.is_symlink || written.is_some_and(|it| it.entries.is_some()));
        let mut present = vec![(BString::from(&*output.path), found)];
        if is_folder {
            let files = entries_of(&output.path)?.into_iter().filter(|(_, own)| !own.is_folder());
            let files = files.map(|(name, own)| ([&*output.path, name.as_bytes()].join(&b'/'), own));
            present = files.map(|(path, own)| (path.as_slice().into(), own.followed(&path))).collect();
        }
        let recorded: FxHashMap<BString, Stamp> = written.into_iter().flat_map(Written::files).collect();
        for (path, found) in present {
            let judge_by = |ledger: &mut Ledger, stamp: Option<Stamp>| -> io::Result<Owner> {
                let Some(stamp) = stamp else { return Ok(Owner::User) };
                // Removing a link loses no data.
                if stamp.is_tasks_link(&found) || found.is_broken_link() {
                    return Ok(Owner::Flow);
                }
                let now = stamp_of(ledger, &path, &found, Some(&stamp))?;
                let is_same = now.content == stamp.content || own.is_some_and(|own| is_cut_short(&now, &stamp, own));
                Ok(match is_same {
                    true if predates(&found, &stamp) => Owner::User,
                    true => Owner::Flow,
                    false => Owner::Edited,
                })
            };
            if own.is_some_and(|own| own.is_source) && test(Owner::User) {
                return Ok(Some((path, Owner::User)));
            }
            let mut owner = judge_by(ledger, recorded.get(&path).copied())?;
            if owner != Owner::Flow {
                let by_any_task = self.last_written(ledger, links, &path)?.map(|(stamp, _)| stamp);
                owner = Some(judge_by(ledger, by_any_task)?).filter(|it| *it != Owner::User).unwrap_or(owner);
            }
            if test(owner) {
                return Ok(Some((path, owner)));
            }
        }
        Ok(None)
    }
}

/// Whether it is another file, that was there before the task wrote its own. It is then no copy of that, whatever its
/// bytes: a folder of copied reads may have been replaced by a link to the originals.
fn predates(now: &Status, recorded: &Stamp) -> bool {
    let is_own_data = !now.is_symlink && matches!(recorded.kind, FileKind::Plain | FileKind::Unknown);
    is_own_data && now.is_file() && now.stat.inode != recorded.stat.inode && now.stat.ctime < recorded.stat.ctime
}

/// Whether the file is there, and unedited.
pub fn is_unedited(ledger: &mut Ledger, path: &[u8], recorded: &Stamp) -> bool {
    Status::of(path).is_ok_and(|now| match recorded.kind {
        FileKind::Folder => now.is_folder(),
        _ if now.is_symlink && recorded.is_tasks_link(&now) => true,
        _ if predates(&now, recorded) => false,
        _ => stamp_of(ledger, path, &now, Some(recorded)).is_ok_and(|now| now.content == recorded.content),
    })
}

/// Whether the output is there, unedited, and with nothing added to it.
pub fn is_as_written(ledger: &mut Ledger, written: &Written) -> bool {
    let Some(now) = Status::fresh(&written.path) else { return false };
    let has_no_others = |entries: &Vec<Seen>| {
        let files = entries.iter().filter(|entry| entry.stamp.kind != FileKind::Folder).count();
        entries_of(&written.path).is_ok_and(|now| now.iter().filter(|(_, own)| !own.is_folder()).count() == files)
    };
    written.entries.as_ref().map_or(FileKind::of(&now) != FileKind::Folder, has_no_others)
        && written.files().all(|(path, stamp)| is_unedited(ledger, &path, &stamp))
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
    use crate::record::{Ended, Outcome, Stat, TaskSpec};

    #[test]
    fn only_a_shorter_file_from_within_the_tasks_run_is_cut_short() {
        let result = TaskSpec::default().result(Some(1), Ended::new(Outcome::Succeeded, 10_000));
        let stamp = |size, seconds: i64| Stamp {
            stat: Stat { size, mtime: 0, ctime: seconds * 1_000_000_000, inode: 0 },
            ..Stamp::default()
        };
        let verdicts = [(0, 15), (99, 20), (100, 15), (0, 21), (0, 5)]
            .map(|(size, at)| is_cut_short(&stamp(size, at), &stamp(100, 20), &result));
        assert_eq!(verdicts, [true, true, false, false, false]);
    }
}
