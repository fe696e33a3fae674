//! The files under `.flow/` that come and go with jobs and tasks.

use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;
use std::{env, fs};

use bstr::BString;
use flow_executors::Kind;
use rustc_hash::{FxHashMap, FxHashSet};

use super::Manager;
use crate::lang::Listfile;
use crate::record::{JobFiles, as_path, create_folder, private_file, refresh_folder};
use crate::state::{OpenJob, folder};
use crate::sys::Instant;

const SYNC_PERIOD: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Files {
    /// How many tasks in flight use each.
    lists: FxHashMap<BString, u32>,
    installed: Option<PathBuf>,
    last_listing: Option<Instant>,
    last_sync: Option<Instant>,
    pub is_sweep_due: bool,
}

/// Writes under another name first, so that no reader sees half of it.
fn write_whole(path: &Path, mode: u32, fill: impl FnOnce(&mut fs::File) -> io::Result<()>) -> io::Result<()> {
    create_folder(path.parent().unwrap_or(path))?;
    let unfinished = path.with_added_extension(format!("{}.new", std::process::id()));
    let written =
        private_file().mode(mode).create(true).truncate(true).open(&unfinished).and_then(|mut file| fill(&mut file));
    written.and_then(|()| fs::rename(&unfinished, path)).inspect_err(|_| _ = fs::remove_file(&unfinished))
}

/// Copies a program under `.flow/`, where the nodes can see it and an upgrade can't change it. By default, this one.
pub fn install_binary(program: Option<&Path>) -> io::Result<PathBuf> {
    let mut original = fs::File::open(program.unwrap_or(Path::new("/proc/self/exe")))?;
    let metadata = original.metadata()?;
    let version = format!("{}-{:x}-{:x}", env!("CARGO_PKG_VERSION"), metadata.len(), metadata.mtime());
    let copy = folder("bin").join(version).join("flow");
    // With the time kept, a manager that runs from the copy finds that it is the copy.
    let modified = metadata.modified()?;
    if !fs::metadata(&copy).is_ok_and(|known| known.len() == metadata.len()) {
        write_whole(&copy, 0o755, |file| io::copy(&mut original, file).and_then(|_| file.set_modified(modified)))?;
    }
    Ok(copy)
}

impl Files {
    pub fn worker_program(&mut self, given: Option<&Path>, executor: Kind) -> io::Result<PathBuf> {
        if executor == Kind::Local {
            let own =
                || env::current_exe().ok().filter(|path| path.exists()).unwrap_or_else(|| "/proc/self/exe".into());
            return Ok(given.map_or_else(own, Path::to_owned));
        }
        let installed = self.installed.take().map_or_else(|| install_binary(given), Ok)?;
        Ok(self.installed.insert(installed).clone())
    }

    pub fn write_lists(&mut self, listfiles: &[Rc<Listfile>]) -> io::Result<Vec<BString>> {
        for listfile in listfiles {
            let users = self.lists.entry((*listfile.path).into()).or_default();
            if *users == 0 && !as_path(&listfile.path).exists() {
                write_whole(as_path(&listfile.path), 0o644, |file| file.write_all(&listfile.content))?;
            }
            *users += 1;
        }
        Ok(listfiles.iter().map(|listfile| (*listfile.path).into()).collect())
    }

    pub fn release_lists(&mut self, paths: Vec<BString>) {
        paths.into_iter().for_each(|path| _ = self.lists.entry(path).and_modify(|users| *users -= 1));
    }

    /// Lets new journals show on a file system that remembers their absence.
    pub fn refresh_listing(&mut self) {
        self.last_listing = Some(Instant::now());
        refresh_folder(&JobFiles::folder());
    }

    pub fn is_listing_old(&self) -> bool {
        self.last_listing.is_none_or(|last| last.elapsed() > Duration::from_millis(500))
    }
}

impl Manager<'_> {
    /// Syncs the ledger now and then, and removes what that makes needless.
    pub(super) fn tidy(&mut self, is_last: bool) -> io::Result<()> {
        // A long list of temporary files is looked through less often.
        let period = SYNC_PERIOD.max(Duration::from_micros(20) * self.staleness.temps.len() as u32);
        if !is_last && self.files.last_sync.get_or_insert_with(Instant::now).elapsed() < period {
            return Ok(());
        }
        self.files.last_sync = Some(Instant::now());
        if self.files.is_sweep_due || !self.staleness.temps.is_empty() || !is_last || self.tally.has_amended {
            self.staleness.ledger.appender().sync()?;
        }
        self.staleness.ledger.confirm_lease()?;
        self.staleness.remove_spent_temps(&self.plan);
        if std::mem::take(&mut self.files.is_sweep_due) {
            self.sweep_job_files()?;
        }
        // Which lists an inherited task uses is not known.
        let own_run = self.staleness.ledger.own_number();
        if self.flights.keys().all(|attempt| attempt.run == own_run) {
            self.files
                .lists
                .extract_if(|_, users| *users == 0)
                .for_each(|(path, _)| _ = fs::remove_file(as_path(&path)));
        }
        if is_last && self.jobs.values().all(|tracked| tracked.is_drained) {
            let _ = fs::remove_dir_all(folder("lists"));
            let copies = self.files.installed.iter().flat_map(|_| fs::read_dir(folder("bin"))).flatten().flatten();
            let is_in_use =
                |copy: &fs::DirEntry| self.files.installed.as_ref().is_some_and(|own| own.starts_with(copy.path()));
            copies.filter(|copy| !is_in_use(copy)).for_each(|copy| _ = fs::remove_dir_all(copy.path()));
        }
        Ok(())
    }

    /// Their names are `SUBMISSION.INDEX.KIND`, or `SUBMISSION.KIND`.
    fn sweep_job_files(&self) -> io::Result<()> {
        let batches: FxHashSet<&str> = self.jobs.values().map(|tracked| tracked.job.batch.name.as_str()).collect();
        let key = |job: &OpenJob| (job.batch.name.clone(), job.number - job.batch.first);
        let are_drained: FxHashMap<(String, u32), bool> =
            self.jobs.values().map(|it| (key(&it.job), it.is_drained)).collect();
        for entry in fs::read_dir(JobFiles::folder())?.flatten() {
            let name = entry.file_name().to_string_lossy().into_owned();
            let is_needed = match name.splitn(3, '.').collect::<Vec<_>>()[..] {
                [batch, index, kind] if let Ok(index) = index.parse::<u32>() => {
                    let is_workers = kind == "journal" || kind.starts_with("inbox");
                    are_drained.get(&(batch.to_owned(), index)).is_some_and(|is_drained| !is_drained || !is_workers)
                }
                [batch, ..] => batches.contains(batch),
                [] => true,
            };
            if !is_needed {
                let _ = fs::remove_file(entry.path());
            }
        }
        Ok(())
    }
}
