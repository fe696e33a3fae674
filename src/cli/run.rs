//! `flow run`

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::sync::Mutex;

use clap::Command;

use super::invocation::Invocation;
use super::options::{flag, with_file, with_shared};
use super::{Exit, INTERRUPTED, TASK_FAILED, plan};
use crate::lang::Diagnostic;
use crate::manager::{self, Launch};
use crate::record::private_file;
use crate::state::{Conclusion, Ledger, run_file};
use crate::view::{self, Display, Verbosity};

pub fn command() -> Command {
    with_running(with_file(Command::new("run"))).about("Runs what is not up to date").after_help(
        "Examples:\n  flow run workflow.flow --mem 40G --walltime 12h\n  flow run workflow.flow align --limit 2",
    )
}

/// The options of `run` and `resume`.
pub fn with_running(command: Command) -> Command {
    let dry_run = flag("dry-run", "Only show what would run, as `flow plan` does").short('n').alias("dry_run");
    with_shared(command).arg(dry_run).args(plan::options().map(|arg| arg.requires("dry-run").hide(true)))
}

pub fn execute(command: Command, arguments: &[OsString]) -> Exit {
    Invocation::parse(command, arguments).map_or_else(|exit| exit, carry_out)
}

pub fn carry_out(invocation: Invocation) -> Exit {
    if invocation.has_flag("dry-run") {
        return plan::show(invocation);
    }
    let verbosity = invocation.verbosity;
    manage(ready_launch(invocation)?, verbosity)
}

/// A run that nothing forbids.
pub fn ready_launch(invocation: Invocation) -> Result<Launch, Vec<Diagnostic>> {
    let launch = invocation.launch(free_ledger)?;
    let obstacles = launch.obstacles();
    if obstacles.is_empty() { Ok(launch) } else { Err(obstacles) }
}

pub fn load_with_holder() -> Result<(Ledger, Option<crate::state::Run>), Diagnostic> {
    Ledger::load_with_holder(|run| {
        view::tell(&format!(
            "run {} was managed from {}; waiting to see if it still is",
            run.start.number, run.start.manager.host
        ));
    })
}

/// The ledger, unless a manager holds it.
fn free_ledger() -> Result<Ledger, Diagnostic> {
    let (ledger, holder) = load_with_holder()?;
    holder.map_or(Ok(ledger), |run| Err(run.held_by()))
}

pub fn manage(launch: Launch, verbosity: Verbosity) -> Exit {
    start_log(launch.judge.ledger.own_number());
    let run = manager::run(launch, &mut Display::new(verbosity))?;
    Ok(match run.end.map(|end| end.conclusion) {
        Some(Conclusion::Done) => 0,
        Some(Conclusion::Failed) => TASK_FAILED,
        _ => INTERRUPTED,
    })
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
