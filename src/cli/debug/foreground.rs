//! Runs one task in the user's terminal, and leaves its outputs and its record as they were.

use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicI32, Ordering};
use std::time::Duration;
use std::{fs, io};

use bstr::{BString, ByteSlice};

use crate::cli::clean::hold::Hold;
use crate::cli::{INTERRUPTED, TASK_FAILED};
use crate::lang::{Diagnostic, Id, describe};
use crate::manager::Launch;
use crate::plan::is_file_of;
use crate::record::{Ended, Outcome, OutputKind, TaskResult, TaskSpec, as_path, create_folder, now_ms, private_file};
use crate::state::{Entry, Ledger, Prepared, folder, trouble};
use crate::view::history::{going_jobs, is_live};
use crate::view::{self, quoted};

/// Marks the task's processes, so that none is left to write once the outputs are back.
const MARK: &str = "FLOW_DEBUG";

static SIGNAL: AtomicI32 = AtomicI32::new(0);

extern "C" fn note_signal(signal: i32) {
    SIGNAL.store(signal, Ordering::Relaxed);
}

fn exists(path: &[u8]) -> bool {
    as_path(path).symlink_metadata().is_ok()
}

pub fn run(launch: &mut Launch, task: Id, prepared: Prepared) -> Result<u8, Diagnostic> {
    let Prepared { mut spec, listfiles, .. } = prepared;
    let inputs = launch.judge.uses(&launch.plan, task).unwrap_or_default();
    if let Some(missing) = inputs.iter().find(|path| !exists(path)) {
        let error = Diagnostic::new(format!("{} needs {}, which is not there", spec.name, missing.as_bstr()));
        return Err(error.help(format!("`flow why {}` says what makes it", quoted(&missing.to_str_lossy()))));
    }
    if let Some(file) = spec.software.conda.take_if(|file| is_file_of(crate::lang::Setting::Conda, file)) {
        let error = Diagnostic::new(format!("the conda environment of {file} has not been built yet"));
        let error = error.help("the first run that needs it builds it");
        spec.software.conda = Some(crate::manager::built_environment(&file).ok_or(error)?);
    }
    let is_busy = check_is_free(launch, &spec)?;
    for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT] {
        // SAFETY: the handler only stores a number.
        unsafe { libc::signal(signal, note_signal as *const () as libc::sighandler_t) };
    }
    let mut hold = if is_busy { None } else { Some(Hold::take(&mut launch.judge.ledger)?) };
    for listfile in listfiles.iter().filter(|listfile| !exists(&listfile.path)) {
        create_folder(&folder("lists"))
            .and_then(|()| private_file().create(true).open(as_path(&listfile.path))?.write_all(&listfile.content))
            .map_err(trouble)?;
    }
    // The task's own checkpoint is progress that a later attempt builds on.
    let checkpoint = tempfile::Builder::new()
        .prefix("debug-")
        .permissions(fs::Permissions::from_mode(0o755))
        .tempdir_in(folder(""))
        .map_err(trouble)?;
    if let Some(own) = spec.checkpoint.take() {
        let name = folder("").join(checkpoint.path().file_name().unwrap_or_default());
        spec.script.text = spec.script.text.replace(own, name.as_os_str().as_encoded_bytes()).into();
    }
    let (command, _scratch) = crate::worker::command_for(&spec).map_err(|it| Diagnostic::new(it.to_string()))?;

    // Were this process killed, a half-written file would lie where the task's result was.
    let success = hold.as_ref().and_then(|hold| hold.ledger.result(spec.key)).filter(TaskResult::succeeded);
    if let Some((hold, success)) = hold.as_mut().zip(success.as_ref()) {
        let ended = Ended { outputs: success.ended.outputs.clone(), ..Ended::new(Outcome::Interrupted, now_ms()) };
        record(hold.ledger, TaskResult { ended, ..success.clone() })?;
    }
    let status = run_beside_outputs(&spec, command)?;
    if let Some((hold, success)) = hold.as_mut().zip(success) {
        record(hold.ledger, success)?;
    }
    status
        .map(|status| conclude(&spec, status))
        .map_err(|error| Diagnostic::new(format!("can't start {}: {}", spec.name, describe(&error))))
}

fn record(ledger: &mut Ledger, result: TaskResult) -> Result<(), Diagnostic> {
    ledger.add(Entry::Result(Box::new(result)));
    ledger.appender().sync().map_err(trouble)
}

/// Gives whether a run is going on. One is no obstacle to a task that has failed in it, which it won't touch again.
fn check_is_free(launch: &Launch, spec: &TaskSpec) -> Result<bool, Diagnostic> {
    let ledger = &launch.judge.ledger;
    let live_run = ledger.runs.last().filter(|run| is_live(run));
    if live_run.is_none() && going_jobs(ledger, &launch.inherited).is_empty() {
        return crate::steward::standing().and_then(|standing| standing.refusal()).map_or(Ok(false), Err);
    }
    let has_failed = live_run.is_some_and(|run| run.failures.iter().any(|failure| failure.key == spec.key));
    let has_succeeded = ledger.result(spec.key).is_some_and(|result| result.succeeded());
    if has_failed && !has_succeeded && !spec.outputs.iter().any(|output| exists(&output.path)) {
        return Ok(true);
    }
    Err(Diagnostic::new(format!("a run is going on in this folder, and may use the files of {}", spec.name))
        .help("wait for it, or stop it with `flow cancel`. Only a task that has failed in it can be run now"))
}

/// Moves `path` to `path.ENDING`, or to `path.ENDING.2` and so on if that is taken.
fn move_aside(path: &[u8], ending: &str) -> Result<BString, Diagnostic> {
    let mut free = BString::from([path, b".", ending.as_bytes()].concat());
    for number in 2.. {
        if !exists(&free) {
            break;
        }
        free = [path, format!(".{ending}.{number}").as_bytes()].concat().into();
    }
    rename(path, &free).map(|()| free)
}

fn rename(from: &[u8], to: &[u8]) -> Result<(), Diagnostic> {
    fs::rename(as_path(from), as_path(to)).map_err(|error| {
        Diagnostic::new(format!("can't move {} to {}: {}", from.as_bstr(), to.as_bstr(), describe(&error)))
    })
}

/// `Ok` if all is back in its place, whether or not the task could start.
fn run_beside_outputs(spec: &TaskSpec, command: Command) -> Result<io::Result<ExitStatus>, Diagnostic> {
    let mut saved = Vec::new();
    let trial = || {
        for output in &spec.outputs {
            if exists(&output.path) {
                saved.push((move_aside(&output.path, "before-debug")?, &output.path));
            }
        }
        let status = make_folders(spec).and_then(|()| wait_for(command));
        for output in &spec.outputs {
            let is_empty_folder = fs::remove_dir(as_path(&output.path)).is_ok();
            if exists(&output.path) {
                view::tell(&format!("# what it wrote is in {}", move_aside(&output.path, "debug")?));
            } else if !is_empty_folder && !output.optional {
                view::tell(&format!("# it did not write its output {}", output.path));
            }
        }
        Ok(status)
    };
    let status = trial();
    saved.iter().try_for_each(|(aside, path)| rename(aside, path))?;
    status
}

fn make_folders(spec: &TaskSpec) -> io::Result<()> {
    spec.outputs.iter().try_for_each(|output| {
        let path = as_path(&output.path);
        (if output.kind == OutputKind::Folder { Some(path) } else { path.parent() }).map_or(Ok(()), fs::create_dir_all)
    })
}

fn wait_for(mut command: Command) -> io::Result<ExitStatus> {
    let mark = std::process::id().to_string();
    // A terminal is for a debugger's prompt. Anything else is withheld, as in a run.
    let input = if io::IsTerminal::is_terminal(&io::stdin()) { Stdio::inherit() } else { Stdio::null() };
    let mut child = command.env(MARK, &mark).stdin(input).spawn()?;
    let status = loop {
        if SIGNAL.load(Ordering::Relaxed) != 0 {
            let _ = child.kill();
        }
        match child.try_wait().transpose() {
            Some(status) => break status,
            None => std::thread::sleep(Duration::from_millis(20)),
        }
    };
    flow_executors::process::end_marked(MARK, &mark);
    status
}

fn conclude(spec: &TaskSpec, status: ExitStatus) -> u8 {
    let (outcome, exit) = match status.code() {
        _ if SIGNAL.load(Ordering::Relaxed) != 0 => (Outcome::Interrupted, INTERRUPTED),
        Some(0) => (Outcome::Succeeded, 0),
        Some(code) => (Outcome::Exited(code), TASK_FAILED),
        None => (Outcome::Signalled(status.signal().unwrap_or_default()), TASK_FAILED),
    };
    view::tell(&format!("# {}: {outcome}. This was a trial: the task stands as it did.", spec.name));
    exit
}
