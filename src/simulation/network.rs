//! What each machine sees of the ledger, the inboxes and the journals, and what a crash takes of them.
//!
//! Between a manager and a worker, each write shows late, a few bytes at a time. A new manager has no stale view, and
//! sees all that was written before it. That a journal exists shows at once, as it does when its folder is listed.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::world::{SimulatedProcess, SimulatedWorld};
use crate::schedule::Seconds;

struct FileWrite {
    bytes: std::ops::Range<u64>,
    at: Seconds,
    /// From when the first of them shows until the last does.
    showing: std::ops::Range<Seconds>,
}

struct WrittenFile {
    path: PathBuf,
    writer: String,
    is_by_manager: bool,
    synced: u64,
    writes: Vec<FileWrite>,
}

/// By each file's name.
#[derive(Default)]
pub struct Network(BTreeMap<String, WrittenFile>);

fn path_of(file: &File) -> PathBuf {
    crate::sys::procfs::path_of(file).unwrap()
}

fn name_of(path: &Path) -> &str {
    path.file_name().unwrap().to_str().unwrap()
}

impl WrittenFile {
    fn length(&self) -> u64 {
        self.writes.last().map_or(0, |write| write.bytes.end)
    }

    fn shown(&self, now: Seconds) -> u64 {
        let Some(FileWrite { bytes, showing, .. }) = self.writes.iter().rfind(|it| it.showing.start <= now) else {
            return 0;
        };
        let share = if now < showing.end { (now - showing.start) / (showing.end - showing.start) } else { 1.0 };
        bytes.start + (share * (bytes.end - bytes.start) as f64) as u64
    }
}

impl Network {
    pub fn write(&mut self, world: &SimulatedWorld, file: &File, bytes: &[u8], offset: u64) {
        file.write_all_at(bytes, offset).unwrap();
        let (path, process) = (path_of(file), world.process());
        let name = name_of(&path).to_owned();
        if offset == 0 {
            self.0.remove(&name);
        }
        let (writer, is_by_manager) = (process.name.clone(), process.is_manager);
        let new = || WrittenFile { path, writer, is_by_manager, synced: 0, writes: Vec::new() };
        let writes = &mut self.0.entry(name).or_insert_with(new).writes;
        let (lag, earlier) = (world.up_to(world.scenario.site.lag), writes.last().map_or(0.0, |it| it.showing.end));
        let showing = (world.time() + lag / 2.0).max(earlier)..(world.time() + lag).max(earlier);
        writes.push(FileWrite { bytes: offset..offset + bytes.len() as u64, at: world.time(), showing });
    }

    pub fn sync(&mut self, file: &File) {
        if let Some(written) = self.0.get_mut(name_of(&path_of(file))) {
            written.synced = written.length();
        }
    }

    pub fn open(&self, now: Seconds, reader: Option<&SimulatedProcess>, path: &Path) -> io::Result<(File, u64)> {
        if reader.is_some_and(|reader| now < reader.reads_fail_until.get()) {
            return Err(rustix::io::Errno::IO.into());
        }
        let (file, name) = (File::open(path)?, name_of(path));
        let length = file.metadata()?.len();
        let Some((written, reader)) = self.0.get(name).zip(reader) else { return Ok((file, length)) };
        let older = written.writes.iter().rfind(|write| write.at <= reader.born).map_or(0, |write| write.bytes.end);
        let shown = match written.shown(now) {
            _ if reader.is_manager && written.is_by_manager => length,
            shown if reader.is_manager => shown.max(older),
            0 if name.ends_with(".inbox0") => return Err(ErrorKind::NotFound.into()),
            shown => shown,
        };
        Ok((file, length.min(shown)))
    }

    /// How much of the file others see now, and how much has been written.
    pub fn extent(&self, now: Seconds, path: &Path) -> (u64, u64) {
        self.0.get(name_of(path)).map_or((0, 0), |written| (written.shown(now), written.length()))
    }

    /// Inboxes are closed after each write, which sends it to the server. A journal keeps what others have seen of it.
    pub fn lose_unsynced(&mut self, world: &SimulatedWorld, process: &SimulatedProcess) {
        for (_, written) in self.0.iter_mut().filter(|(name, it)| it.writer == process.name && !name.contains(".inbox"))
        {
            let safe = written.synced.max(if written.is_by_manager { 0 } else { written.shown(world.time()) });
            let kept = safe + world.up_to((written.length() - safe) as f64) as u64;
            if let Ok(file) = File::options().write(true).open(&written.path) {
                file.set_len(kept).unwrap();
            }
        }
    }
}
