//! Keeps what one task prints, within bounds: the start is logged as it comes, and the end when the task is over.

use bstr::{BString, ByteSlice};

use crate::error_line::{error_line, remark};
use crate::record::Attempt;
use crate::worker::log::JobLog;

const HEAD: u64 = 1 << 20;
const TAIL: usize = 64 << 10;
/// What is kept in a failed task's result, and all that is logged once the job's log is full.
const SHORT_TAIL: usize = 4 << 10;

pub struct Capture<'a> {
    log: &'a JobLog,
    attempt: Attempt,
    offset: Option<u64>,
    total: u64,
    logged: u64,
    /// At least the last [`TAIL`] bytes.
    recent: Vec<u8>,
}

impl<'a> Capture<'a> {
    pub fn new(log: &'a JobLog, attempt: Attempt) -> Self {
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

    /// Adds a line of flow's own.
    pub fn remark(&mut self, text: &str) {
        let start = if self.recent.last().is_none_or(|last| *last == b'\n') { "" } else { "\n" };
        self.add([start, &remark(text)].concat().as_bytes());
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
        [error.as_bytes(), b"\n", remark("lines left out").as_bytes(), whole_lines].concat().into()
    }

    /// Logs the end of the output, and gives where the output starts in the log.
    pub fn finish(mut self) -> Option<u64> {
        let unlogged = self.total - self.logged;
        if unlogged > 0 {
            let kept = unlogged.min(if self.log.is_full() { SHORT_TAIL } else { TAIL } as u64);
            let gap =
                (unlogged > kept).then(|| format!("\n{}", remark(&format!("{} bytes left out", unlogged - kept))));
            let end = [gap.unwrap_or_default().as_bytes(), &self.recent[self.recent.len() - kept as usize..]].concat();
            self.write(&end);
        }
        self.offset
    }
}
