//! Keeps what tasks print, within bounds: the start of each task's output as it comes, and its end.

use std::sync::Mutex;

use bstr::{BString, ByteSlice};

use super::lock;
use crate::error_line::error_line;
use crate::record::{Appender, Attempt, Chunk, JobFiles, JobNumber};

const HEAD: u64 = 1 << 20;
const TAIL: usize = 64 << 10;
/// Once a job's log is this large, each further task keeps only [`SHORT_TAIL`].
const FULL_LOG: u64 = 256 << 20;
const SHORT_TAIL: usize = 4 << 10;

/// One job's log, made when there is first something to put in it.
pub struct Log {
    number: JobNumber,
    appender: Mutex<Option<Appender>>,
}

impl Log {
    pub fn new(number: JobNumber) -> Self {
        Self { number, appender: Mutex::new(None) }
    }

    /// Gives the chunk's offset. A log that can't be written fails no task.
    fn write(&self, attempt: Attempt, bytes: &[u8]) -> Option<u64> {
        let mut appender = lock(&self.appender);
        if appender.is_none() {
            let _ = std::fs::remove_file(JobFiles::log(self.number));
            *appender = Appender::create(&JobFiles::log(self.number)).ok();
        }
        let appender = appender.as_mut().filter(|appender| (appender.pending_bytes() as u64) < HEAD)?;
        let offset = appender.position();
        appender.append(&Chunk { attempt, bytes: bytes.into() }).ok().map(|()| offset)
    }

    fn is_full(&self) -> bool {
        lock(&self.appender).as_ref().is_some_and(|appender| appender.position() > FULL_LOG)
    }

    pub fn sync(&self) {
        let unsynced = lock(&self.appender).as_mut().and_then(Appender::take_unsynced);
        let _ = unsynced.map(|log| log.sync_data());
    }
}

/// One task's output.
pub struct Capture<'a> {
    log: &'a Log,
    attempt: Attempt,
    offset: Option<u64>,
    total: u64,
    logged: u64,
    /// At least the last [`TAIL`] bytes.
    recent: Vec<u8>,
}

impl<'a> Capture<'a> {
    pub fn new(log: &'a Log, attempt: Attempt) -> Self {
        Self { log, attempt, offset: None, total: 0, logged: 0, recent: Vec::new() }
    }

    fn write(&mut self, bytes: &[u8]) {
        let offset = self.log.write(self.attempt, bytes);
        self.offset = self.offset.or(offset);
    }

    pub fn add(&mut self, bytes: &[u8]) {
        if self.logged == self.total && self.total < HEAD && !self.log.is_full() {
            self.write(bytes);
            self.logged += bytes.len() as u64;
        }
        self.total += bytes.len() as u64;
        if self.recent.len() > 8 * TAIL {
            self.recent.drain(..self.recent.len() - TAIL);
        }
        self.recent.extend_from_slice(bytes);
    }

    /// A line of flow's own.
    pub fn remark(&mut self, remark: &str) {
        let start = if self.recent.last().is_none_or(|last| *last == b'\n') { "" } else { "\n" };
        self.add(format!("{start}[flow: {remark}]\n").as_bytes());
    }

    /// The end of the output. If a long stack trace has pushed the error out of that, the error is put before it.
    pub fn tail(&self) -> BString {
        let [short, long] = [SHORT_TAIL, TAIL].map(|size| &self.recent[self.recent.len().saturating_sub(size)..]);
        let Some((_, whole_lines)) = short.split_once_str("\n").filter(|_| long.len() > short.len()) else {
            return short.into();
        };
        let error = error_line(long);
        if error == error_line(short) || whole_lines.trim().is_empty() {
            return short.into();
        }
        [error.as_bytes(), b"\n[flow: lines left out]\n", whole_lines].concat().into()
    }

    /// Gives where the task's output starts in the log.
    pub fn finish(mut self) -> Option<u64> {
        let unlogged = self.total - self.logged;
        if unlogged > 0 {
            let kept = unlogged.min(if self.log.is_full() { SHORT_TAIL } else { TAIL } as u64);
            let gap = (unlogged > kept).then(|| format!("\n[flow: {} bytes left out]\n", unlogged - kept));
            let end = [gap.unwrap_or_default().as_bytes(), &self.recent[self.recent.len() - kept as usize..]].concat();
            self.write(&end);
        }
        self.offset
    }
}
