//! `flow run`

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::sync::Mutex;

use clap::Command;

use super::invocation::Invocation;
use super::options::{flag, with_file, with_shared};
use super::{Exit, INTERRUPTED, TASK_FAILED, debug, plan};
use crate::lang::{Diagnostic, describe};
use crate::launch::Launch;
use crate::manager::{self, Event, Observer};
use crate::record::private_file;
use crate::state::{Conclusion, Ledger, Run, run_file, trouble};
use crate::supervisor::{self, Detached, Notifier, Side, SubmittedRun};
use crate::view::{self, Display, Verbosity};

pub fn command() -> Command {
    with_running(with_file(Command::new("run"))).about("Runs what is not up to date").after_help(
        "Examples:\n  flow run workflow.flow --mem 40G --walltime 12h\n  flow run workflow.flow align --limit 2",
    )
}

/// The options of `run` and `resume`.
pub fn with_running(command: Command) -> Command {
    let dry_run = flag("dry-run", "Only show what would run, as `flow plan` does").short('n').alias("dry_run");
    let detach =
        flag("detach", "Go on in the background, once the run has passed its checks").conflicts_with("dry-run");
    with_shared(command).args([dry_run, detach]).args(plan::options().map(|arg| arg.requires("dry-run").hide(true)))
}

pub fn execute(command: Command, arguments: &[OsString]) -> Exit {
    Invocation::parse(command, arguments).map_or_else(|exit| exit, |invocation| carry_out(invocation, false))
}

/// `is_repeat`: the last run is being resumed.
pub fn carry_out(invocation: Invocation, is_repeat: bool) -> Exit {
    if invocation.has_flag("dry-run") {
        return plan::show(invocation);
    }
    let verbosity = invocation.verbosity;
    let mut detached = None;
    if invocation.has_flag("detach") {
        match supervisor::detach().map_err(|error| Diagnostic::new(format!("can't detach: {}", describe(&error))))? {
            Side::Manager(manager) => detached = Some(manager),
            Side::Ended(status) => return Ok(status),
            Side::Began { .. } if verbosity == Verbosity::Quiet => return Ok(0),
            Side::Began { run, pid } => {
                let output = Detached::output(run);
                view::tell(&format!("run {run} goes on as process {pid}; it prints to {}", output.display()));
                view::tell("`flow status` shows it, and `flow cancel` stops it.");
                return Ok(0);
            }
        }
    }
    let launch = ready_launch(invocation, free_ledger)?;
    let notifier = Notifier::new(&launch, is_repeat);
    attend(launch, verbosity, &notifier, detached)
}

/// A run that nothing forbids.
pub fn ready_launch(
    invocation: Invocation,
    load: fn() -> Result<Ledger, Diagnostic>,
) -> Result<Launch, Vec<Diagnostic>> {
    debug::end_abandoned_trial()?;
    let launch = invocation.launch(load)?;
    let obstacles = launch.obstacles();
    if obstacles.is_empty() { Ok(launch) } else { Err(obstacles) }
}

pub fn load_with_holder() -> Result<(Ledger, Option<Run>), Diagnostic> {
    Ledger::load_with_holder(|run| {
        view::tell(&format!(
            "run {} was managed from {}; waiting to see if it still is",
            run.start.number, run.start.manager.host
        ));
    })
}

/// The ledger, unless a manager holds it or is queued for it.
pub fn free_ledger() -> Result<Ledger, Diagnostic> {
    supervisor::refuse_if_submitted()?;
    let (ledger, holder) = load_with_holder()?;
    holder.map_or(Ok(ledger), |run| Err(run.held_by()))
}

/// Manages a run in the foreground.
pub fn manage(launch: Launch, verbosity: Verbosity) -> Exit {
    let notifier = Notifier::new(&launch, false);
    attend(launch, verbosity, &notifier, None)
}

fn attend(launch: Launch, verbosity: Verbosity, notifier: &Notifier, mut detached: Option<Detached>) -> Exit {
    let number = launch.staleness.ledger.own_number();
    let mut terminal = detached.as_mut().map(|it| it.leave_terminal(number)).transpose().map_err(trouble)?;
    let mut has_begun = false;
    let outcome = conduct(launch, verbosity, |event| {
        if matches!(event, Event::Began(_)) {
            (has_begun, terminal) = (true, None);
            // From now on this is the run that `flow status` and `flow resume` mean.
            let _ = SubmittedRun::forget();
            detached.iter_mut().for_each(Detached::release_parent);
        }
    });
    match (&outcome, terminal) {
        (Ok(run), _) => notifier.ended(run),
        (Err(error), _) if has_begun => notifier.stopped(std::slice::from_ref(error)),
        (Err(error), Some(mut terminal)) => _ = writeln!(terminal, "{}", error.render(false)),
        (Err(_), None) => {}
    }
    Ok(status_of(&outcome?))
}

/// Runs the manager and displays what it does. `listener` hears of everything first.
pub fn conduct(launch: Launch, verbosity: Verbosity, listener: impl FnMut(&Event)) -> Result<Run, Diagnostic> {
    start_log(launch.staleness.ledger.own_number());
    manager::run(launch, &mut Overheard(Display::new(verbosity), listener))
}

pub fn status_of(run: &Run) -> u8 {
    match run.end.map(|end| end.conclusion) {
        Some(Conclusion::Done) => 0,
        Some(Conclusion::Failed) => TASK_FAILED,
        _ => INTERRUPTED,
    }
}

struct Overheard<F>(Display, F);

impl<F: FnMut(&Event)> Observer for Overheard<F> {
    fn observe(&mut self, event: Event) {
        self.1(&event);
        self.0.observe(event);
    }

    fn wants_output(&self) -> bool {
        self.0.wants_output()
    }

    fn is_last_run(&self) -> bool {
        self.0.is_last_run()
    }
}

/// The engine's own log of a run, made when it first has something to say.
struct Log(u32, Option<File>);

impl Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.1.is_none() {
            self.1 = private_file().create(true).append(true).open(run_file(self.0, "log")).ok();
        }
        let _ = self.1.as_mut().map(|file| file.write_all(bytes));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn start_log(run: u32) {
    let level = std::env::var("FLOW_LOG").ok().and_then(|level| level.parse().ok()).unwrap_or(tracing::Level::INFO);
    let _ = tracing_subscriber::fmt()
        .with_max_level(level)
        .with_target(false)
        .with_writer(Mutex::new(Log(run, None)))
        .try_init();
}
