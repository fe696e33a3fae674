//! Follows a task's processes to their end.

use std::io::{PipeReader, Read};
use std::os::fd::AsRawFd;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use bstr::{BString, ByteSlice};
use flow_executors::process;
use regex::bytes::Regex;

use super::capture::Capture;
use super::stragglers::Stragglers;
use super::{Worker, signals};
use crate::record::{OutputKind, OutputSpec, Status, TaskSpec, Usage, WorkerEvent, as_path};

/// How long processes that a script left behind may sit idle before they are ended.
const LINGER: Duration = Duration::from_secs(1);
/// A scheduler signals a job's processes one by one, so a child can die just before the worker hears why.
pub const SIGNAL_LAG: Duration = Duration::from_millis(200);

pub struct Process<'a, 'b> {
    pub worker: &'a Worker,
    pub spec: &'a TaskSpec,
    pub group: i32,
    /// Until its end has been read.
    pub output: Option<PipeReader>,
    pub capture: &'a mut Capture<'b>,
}

impl Process<'_, '_> {
    /// Reads what it prints until it has ended, and all that it started.
    /// Also gives an output that a process had not finished with when it had to be ended.
    pub fn follow(mut self) -> (ExitStatus, Usage, Option<BString>) {
        let started = process::started(self.group).unwrap_or(0);
        let mut is_serving = !self.spec.is_service;
        let mut last_check = Instant::now();
        let pause = Duration::from_millis(if self.spec.is_service { 50 } else { 250 });
        let (status, usage) = loop {
            self.read_for(pause);
            let may_block = self.output.is_none() && is_serving;
            if may_block || last_check.elapsed() >= pause {
                last_check = Instant::now();
                if let Some(ended) = reap(self.group, may_block) {
                    break ended;
                }
            }
            if !is_serving && is_ready(&self.spec.outputs) {
                is_serving = self.worker.report(&WorkerEvent::Serving(self.spec.attempt));
                self.worker.wake_manager();
            }
        };
        let is_cut = self.is_cut();
        let marker = self.worker.machine.marker(self.spec);
        let stragglers = Stragglers::new(self.group, marker, started, &self.spec.outputs, self.output.as_ref());
        let may_have_stragglers = self.output.is_some() || is_cut || stragglers.may_exist();
        let may_finish = status.success() || is_cut || self.spec.is_chained;
        (status, usage, may_have_stragglers.then(|| self.outlast(stragglers, may_finish)).flatten())
    }

    fn is_cut(&self) -> bool {
        self.worker.board().is_cut(self.spec.attempt)
    }

    fn read_for(&mut self, longest: Duration) -> bool {
        let descriptor = self.output.as_ref().map_or(-1, AsRawFd::as_raw_fd);
        let ([true], Some(output)) = (signals::poll([descriptor], longest), &mut self.output) else { return false };
        let mut bytes = [0; 32 << 10];
        match output.read(&mut bytes) {
            Ok(0) => self.output = None,
            Ok(count) => self.capture.add(&bytes[..count]),
            Err(_) => {}
        }
        true
    }

    /// `tee >(gzip >x)` goes on writing after its shell has ended, so what is still at work is waited for.
    /// What only sits there is ended.
    fn outlast(&mut self, mut stragglers: Stragglers, may_finish: bool) -> Option<BString> {
        let (mut last_work, mut last_ticks) = (Instant::now(), None);
        let (mut pause, mut was_runnable) = (Duration::from_millis(2), false);
        while may_finish && last_work.elapsed() < LINGER {
            let mut left = stragglers.find();
            if self.is_cut() {
                // Only the group has been asked to end, so only it gets time to.
                left.retain(|process| process.group == self.group);
            }
            if left.is_empty() {
                break;
            }
            let ticks = Some(left.iter().map(|process| process.cpu_ticks).sum::<u64>());
            let is_any = |state: u8| left.iter().any(|process| process.state == state);
            // On a crowded node, one that has work to do may get no core for a long time.
            let is_starved = std::mem::replace(&mut was_runnable, is_any(b'R')) && was_runnable;
            // A few ticks a second are only a server's housekeeping.
            if is_any(b'D') || is_starved || ticks.zip(last_ticks).is_none_or(|(now, then)| now.abs_diff(then) > 5) {
                (last_work, last_ticks) = (Instant::now(), ticks);
            }
            let until = Instant::now() + pause;
            while let Some(rest) = until.checked_duration_since(Instant::now()) {
                self.read_for(rest);
            }
            pause = (2 * pause).min(Duration::from_millis(200));
        }
        let had_idlers = may_finish && last_work.elapsed() >= LINGER;
        let unfinished =
            had_idlers.then(|| stragglers.open_output().or_else(|| written_in_background(self.spec))).flatten();
        stragglers.end();
        let since = Instant::now();
        while since.elapsed() < LINGER && self.read_for(Duration::ZERO) {}
        if had_idlers && !self.is_cut() {
            self.capture
                .remark("ended the processes that the script left running; end it with `wait` to let them finish");
        }
        unfinished
    }
}

/// An output that a block such as `(sleep 5; echo x >> out) &` names. An endless loop there only watches the task.
fn written_in_background(spec: &TaskSpec) -> Option<BString> {
    static BLOCK: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(r"(?-u)([)}]|\bdone)\s*&($|[^&>])").ok());
    let is_background =
        |line: &&[u8]| BLOCK.as_ref().is_some_and(|block| block.is_match(line)) && !line.contains_str("while ");
    let named_in = |line: &[u8]| spec.outputs.iter().map(|output| &output.path).find(|path| line.contains_str(path));
    spec.script.text.lines().filter(is_background).find_map(named_in).cloned()
}

/// Whether a service has written its outputs. Its folders are made for it, so they count only with something in them.
/// Where it has files to write, those decide, since a folder for logs may stay empty.
fn is_ready(outputs: &[OutputSpec]) -> bool {
    let required = |kind| outputs.iter().filter(move |output| !output.optional && output.kind == kind);
    if required(OutputKind::File).next().is_some() {
        return required(OutputKind::File).all(|file| Status::of(&file.path).is_ok());
    }
    required(OutputKind::Folder)
        .all(|folder| as_path(&folder.path).read_dir().is_ok_and(|mut entries| entries.next().is_some()))
}

/// `wait4` rather than the standard library, which keeps the usage to itself.
fn reap(child: i32, blocks: bool) -> Option<(ExitStatus, Usage)> {
    let mut status = 0;
    // SAFETY: all zeros is a valid `rusage`, and both pointers are to live locals.
    let (reaped, usage) = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        (libc::wait4(child, &mut status, if blocks { 0 } else { libc::WNOHANG }, &mut usage), usage)
    };
    let microseconds = |time: libc::timeval| time.tv_sec as u64 * 1_000_000 + time.tv_usec as u64;
    let cpu_us = microseconds(usage.ru_utime) + microseconds(usage.ru_stime);
    (reaped == child)
        .then(|| (ExitStatus::from_raw(status), Usage { wall_us: 0, cpu_us, peak_mem: usage.ru_maxrss as u64 * 1024 }))
}
