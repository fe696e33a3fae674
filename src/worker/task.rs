//! One attempt at one task, from clearing its outputs to stamping them.

use std::io::{self, ErrorKind, PipeReader, Read};
use std::os::fd::AsRawFd;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use bstr::ByteSlice;
use flow_executors::process;

use super::board::{Cut, Grant, Halt};
use super::capture::Capture;
use super::shortcut::Taken;
use super::{TASK_VARIABLE, WORKER_VARIABLE, Worker, lock, signals};
use crate::lang::describe;
use crate::record::{
    Ended, Outcome, OutputKind, OutputSpec, Report, TaskSpec, Usage, Written, as_path, create_folder, now_ms,
    remove_tree, set_aside,
};

/// `exit 75` is sysexits.h's "try again later".
const CONTINUE_STATUS: i32 = 75;
/// A scheduler signals a job's processes one by one, so a task can die just before the worker hears why.
const SIGNAL_LAG: Duration = Duration::from_millis(200);
/// How long processes that a script left behind may sit idle before they are ended.
const LINGER: Duration = Duration::from_secs(1);
const FAILED_ALLOCATIONS: [&str; 6] =
    ["MemoryError", "annot allocate", "bad_alloc", "ut of memory", "memory allocation of", "memory exhausted"];

/// `None` if nothing may be recorded.
pub fn run(worker: &Worker, spec: &TaskSpec, grant: &Grant) -> Option<Ended> {
    let is_cut = || lock(&worker.board).running.get(&spec.attempt).is_none_or(|running| running.cut.is_some());
    let patience = Duration::from_millis(if worker.terms.is_local { 0 } else { worker.terms.patience_ms });
    let before = worker.files.before(spec, patience, || !is_cut());
    let mut ended = Ended::new(Outcome::Interrupted, now_ms());
    if !worker.report(&Report::Started { attempt: spec.attempt, at_ms: ended.started_ms }) {
        return None;
    }
    let mut capture = Capture::new(&worker.log, spec.attempt);
    let mut has_cleared = false;
    let outcome = worker.machine.command(spec, grant, &worker.environments).and_then(|(mut command, _scratch)| {
        if is_cut() {
            return Err(Outcome::Interrupted);
        }
        clear_outputs(spec)?;
        has_cleared = true;
        let since = Instant::now();
        command.env(TASK_VARIABLE, worker.machine.marker(spec)).env(WORKER_VARIABLE, &worker.id);
        let (group, output) = match worker.shortcut.take(spec, &command) {
            Some(Taken::Done) => {
                ended.usage.wall_us = since.elapsed().as_micros() as u64;
                return Ok(Outcome::Succeeded);
            }
            Some(Taken::Running(group, output)) => {
                worker.has_started_directly.store(true, std::sync::atomic::Ordering::Relaxed);
                (group, output)
            }
            None => worker.machine.spawn(spec, command)?,
        };
        lock(&worker.board).launched(spec.attempt, group, worker.machine.marker(spec));
        let (status, usage) = Process { worker, spec, group, output: Some(output), capture: &mut capture }.follow();
        let (cut, is_warned, sampled) = lock(&worker.board).landed(spec.attempt);
        ended.usage =
            Usage { wall_us: since.elapsed().as_micros() as u64, peak_mem: usage.peak_mem.max(sampled), ..usage };
        Ok(judge(spec, status, cut, is_warned, &capture))
    });
    if lock(&worker.board).halted == Some(Halt::Revoked) {
        return None;
    }
    ended.outcome = outcome.unwrap_or_else(|outcome| outcome);
    if ended.outcome == Outcome::Succeeded {
        match stamp_outputs(spec) {
            Ok(outputs) => (ended.outputs, (ended.changed_input, ended.undeclared)) = (outputs, before.after()),
            Err(outcome) => ended.outcome = outcome,
        }
    }
    if ended.outcome == Outcome::Succeeded {
        let _ = spec.checkpoint.as_ref().and_then(|own| as_path(own).parent()).map(std::fs::remove_dir_all);
    } else {
        ended.leftovers = if has_cleared { set_aside(&spec.outputs) } else { spec.leftovers.clone() };
        ended.tail = capture.tail();
    }
    ended.log_offset = capture.finish();
    Some(ended)
}

fn unrunnable(doing: &str, path: &[u8], error: &io::Error) -> Outcome {
    match error.kind() {
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => Outcome::DiskFull,
        _ => Outcome::Unrunnable(format!("can't {doing} {}: {}", path.as_bstr(), describe(error))),
    }
}

/// Removes what the manager allowed to be replaced, and nothing else, and makes the folders.
fn clear_outputs(spec: &TaskSpec) -> Result<(), Outcome> {
    let mut present = Vec::new();
    for output in &spec.outputs {
        let found = OutputSpec::survey(&output.path).map_err(|error| unrunnable("write", &output.path, &error))?;
        if found.is_some_and(|found| Some(found) != output.replaces && found != Default::default()) {
            let advice = "move it away, or use --overwrite or --adopt";
            return Err(Outcome::Unrunnable(format!(
                "{} appeared or changed while the task waited; {advice}",
                output.path
            )));
        }
        present.extend(found.map(|_| &output.path));
    }
    for path in present {
        remove_tree(path).map_err(|error| unrunnable("remove", path, &error))?;
    }
    for (path, _) in
        spec.leftovers.iter().filter(|(path, left)| OutputSpec::survey(path).is_ok_and(|it| it == Some(*left)))
    {
        let _ = remove_tree(path);
    }
    let mut made = None;
    for output in &spec.outputs {
        let path = as_path(&output.path);
        let folder = if output.kind == OutputKind::Folder { Some(path) } else { path.parent() };
        if let Some(folder) =
            folder.filter(|folder| made != Some(*folder) && !folder.as_os_str().is_empty() && !folder.is_dir())
        {
            std::fs::create_dir_all(folder).map_err(|error| unrunnable("make a folder for", &output.path, &error))?;
        }
        made = folder;
    }
    if let Some(own) = &spec.checkpoint {
        let others = as_path(own).parent().into_iter().flat_map(std::fs::read_dir).flatten().flatten();
        others.filter(|other| other.path() != as_path(own)).for_each(|other| _ = std::fs::remove_dir_all(other.path()));
        create_folder(as_path(own)).map_err(|error| unrunnable("make", own, &error))?;
    }
    Ok(())
}

fn stamp_outputs(spec: &TaskSpec) -> Result<Vec<Written>, Outcome> {
    let mut outputs = Vec::with_capacity(spec.outputs.len());
    for output in &spec.outputs {
        let path = &output.path;
        match Written::stamp(path, false) {
            Ok(written) if written.entries.is_some() && output.kind == OutputKind::File => {
                return Err(Outcome::Unrunnable(format!("its output {path} is a folder; declare it as dir(...)")));
            }
            Ok(written)
                if written.entries.is_none() && output.kind == OutputKind::Folder && !as_path(path).is_dir() =>
            {
                return Err(Outcome::Unrunnable(format!(
                    "its output {path} is declared as dir(...), but is no folder"
                )));
            }
            Ok(written) => outputs.push(written),
            // A service may remove its address file as it shuts down.
            Err(error) if error.kind() == ErrorKind::NotFound && (output.optional || spec.is_service) => {}
            Err(error) if error.kind() == ErrorKind::NotFound => return Err(Outcome::MissingOutput(path.clone())),
            Err(error) => return Err(unrunnable("read its output", path, &error)),
        }
    }
    Ok(outputs)
}

struct Process<'a, 'b> {
    worker: &'a Worker,
    spec: &'a TaskSpec,
    group: i32,
    /// Until its end has been read.
    output: Option<PipeReader>,
    capture: &'a mut Capture<'b>,
}

impl Process<'_, '_> {
    /// Reads what it prints until it has ended, and all that it started.
    fn follow(mut self) -> (ExitStatus, Usage) {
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
            let is_there = |output: &OutputSpec| output.optional || crate::record::Stat::of(&output.path).is_some();
            if !is_serving && self.spec.outputs.iter().all(is_there) {
                is_serving = self.worker.report(&Report::Serving(self.spec.attempt));
                self.worker.wake_manager();
            }
        };
        let is_cut = self.is_cut();
        if self.output.is_some() || is_cut || signals::send(-self.group, 0) {
            self.outlast_stragglers(status.success() || is_cut || self.spec.is_chained);
        }
        (status, usage)
    }

    fn is_cut(&self) -> bool {
        lock(&self.worker.board).running.get(&self.spec.attempt).is_some_and(|running| running.cut.is_some())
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
    fn outlast_stragglers(&mut self, may_finish: bool) {
        let (mut last_work, mut last_ticks) = (Instant::now(), None);
        let mut pause = Duration::from_millis(2);
        while may_finish && last_work.elapsed() < LINGER {
            let left: Vec<_> = process::all().into_iter().filter(|process| process.group == self.group).collect();
            if left.is_empty() {
                break;
            }
            let ticks = Some(left.iter().map(|process| process.cpu_ticks).sum::<u64>());
            // A few ticks a second are only a server's housekeeping.
            if left.iter().any(|process| process.state == b'D')
                || ticks.zip(last_ticks).is_none_or(|(now, then)| now.abs_diff(then) > 5)
            {
                (last_work, last_ticks) = (Instant::now(), ticks);
            }
            let until = Instant::now() + pause;
            while let Some(rest) = until.checked_duration_since(Instant::now()) {
                self.read_for(rest);
            }
            pause = (2 * pause).min(Duration::from_millis(200));
        }
        let had_idlers = may_finish && last_work.elapsed() >= LINGER;
        signals::send(-self.group, libc::SIGKILL);
        process::end_marked(TASK_VARIABLE, &self.worker.machine.marker(self.spec));
        let since = Instant::now();
        while since.elapsed() < LINGER && self.read_for(Duration::ZERO) {}
        if had_idlers && !self.is_cut() {
            self.capture
                .remark("ended the processes that the script left running; end it with `wait` to let them finish");
        }
    }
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

fn judge(spec: &TaskSpec, status: ExitStatus, cut: Option<Cut>, is_warned: bool, capture: &Capture) -> Outcome {
    // Bash reports a child's death by signal n as 128 + n.
    let signal = status.signal().or(status.code().filter(|code| (129..160).contains(code)).map(|code| code - 128));
    if cut.is_none() && matches!(signal, Some(libc::SIGTERM | libc::SIGKILL | libc::SIGUSR2)) {
        std::thread::sleep(SIGNAL_LAG);
    }
    let said = |words: &[&str]| words.iter().any(|word| capture.tail().contains_str(word));
    match cut {
        Some(Cut::Stopped) if spec.is_service => Outcome::Succeeded,
        Some(Cut::OutOfTime) if spec.is_chained => Outcome::Continues,
        Some(Cut::OutOfTime) => Outcome::OutOfTime,
        Some(_) => Outcome::Interrupted,
        // Even a script that caught the signal and ended well may have left its outputs half written.
        None if signals::was_signalled() => Outcome::Interrupted,
        None if status.success() && spec.is_service => {
            Outcome::Unrunnable("the service ended while it was needed".into())
        }
        None if status.success()
            && spec.is_chained
            && is_warned
            && spec.outputs.iter().any(|it| !it.optional && !as_path(&it.path).exists()) =>
        {
            Outcome::Continues
        }
        None if status.success() => Outcome::Succeeded,
        None if spec.is_chained
            && (status.code() == Some(CONTINUE_STATUS) || is_warned && signal == Some(libc::SIGUSR1)) =>
        {
            Outcome::Continues
        }
        None if signal == Some(libc::SIGKILL) && super::limits::has_new_memory_kill() => Outcome::OutOfMemory,
        None if said(&FAILED_ALLOCATIONS) && super::limits::is_address_space_limited() => Outcome::OutOfMemory,
        None if said(&["No space left on device", "Disk quota exceeded"]) && super::limits::is_disk_full(spec) => {
            Outcome::DiskFull
        }
        None => status.code().map_or(Outcome::Signalled(status.signal().unwrap_or(0)), Outcome::Exited),
    }
}
