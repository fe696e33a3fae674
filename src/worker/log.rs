//! The file that holds what all of a job's tasks print, in chunks.

use std::sync::Mutex;

use super::lock;
use crate::record::{Appender, Attempt, Chunk, JobFiles, JobNumber};

const FULL_SIZE: u64 = 256 << 20;
/// While the file can't be written, no more than this is kept in memory for a later try.
const MOST_PENDING: usize = 1 << 20;

/// The file is created when there is first something to put in it.
pub struct JobLog {
    number: JobNumber,
    appender: Mutex<Option<Appender>>,
}

impl JobLog {
    pub fn new(number: JobNumber) -> Self {
        Self { number, appender: Mutex::new(None) }
    }

    /// Gives the chunk's offset. A log that can't be written fails no task.
    pub fn write(&self, attempt: Attempt, bytes: &[u8]) -> Option<u64> {
        let mut appender = lock(&self.appender);
        if appender.is_none() {
            let _ = std::fs::remove_file(JobFiles::log(self.number));
            *appender = Appender::create(&JobFiles::log(self.number)).ok();
        }
        let appender = appender.as_mut().filter(|appender| appender.pending_bytes() < MOST_PENDING)?;
        let offset = appender.position();
        appender.append(&Chunk { attempt, bytes: bytes.into() }).ok().map(|()| offset)
    }

    pub fn is_full(&self) -> bool {
        lock(&self.appender).as_ref().is_some_and(|appender| appender.position() > FULL_SIZE)
    }

    pub fn sync(&self) {
        let unsynced = lock(&self.appender).as_mut().and_then(Appender::take_unsynced);
        let _ = unsynced.map(|log| log.sync_data());
    }
}
