//! `flow manage`, which the jobs of `flow submit` run.

use std::time::{Duration, Instant};

use clap::{Arg, ArgMatches, Command, value_parser};

use super::invocation::Invocation;
use super::{Exit, resume, run};
use crate::lang::Diagnostic;
use crate::launch::Launch;
use crate::state::{Conclusion, Ledger};
use crate::supervisor::ManagerJob;
use crate::view::{self, Verbosity};

/// For the last manager to let go, where the scheduler starts this one before that one has quite gone.
const HANDOVER_PATIENCE: Duration = Duration::from_secs(180);

pub fn command() -> Command {
    Command::new("manage")
        .hide(true)
        .arg(Arg::new("token").required(true))
        .arg(Arg::new("shift").required(true).value_parser(value_parser!(u32).range(1..)))
}

pub fn execute(matches: &ArgMatches) -> Exit {
    let named = matches.get_one::<String>("token").zip(matches.get_one::<u32>("shift"));
    let Some(mut shift) = named.and_then(|(token, number)| ManagerJob::begin(token, *number)) else { return Ok(0) };
    let launch = prepare(&shift);
    if shift.is_dismissed() {
        return Ok(0);
    }
    let verbosity = if shift.commission.is_verbose { Verbosity::Verbose } else { Verbosity::Normal };
    let outcome = launch.and_then(|mut launch| {
        shift.limit(&mut launch);
        Ok(run::conduct(launch, verbosity, |event| shift.observe(event))?)
    });
    let run = shift.end(outcome)?;
    if run.end.is_some_and(|end| end.conclusion == Conclusion::Left) {
        view::tell("This run was submitted, so the next manager goes on with it by itself.");
    }
    Ok(run::status_of(&run))
}

fn prepare(shift: &ManagerJob) -> Result<Launch, Vec<Diagnostic>> {
    shift.take_up()?;
    let mut invocation = Invocation::repeat(resume::command(), &shift.commission.arguments, &[]).map_err(|exit| {
        exit.err().unwrap_or_else(|| Diagnostic::new("the workflow no longer takes the run's options").into())
    })?;
    shift.instruct(&mut invocation.setup);
    run::ready_launch(invocation, await_ledger)
}

fn await_ledger() -> Result<Ledger, Diagnostic> {
    let since = Instant::now();
    loop {
        match run::load_with_holder()? {
            (ledger, None) => return Ok(ledger),
            (_, Some(run)) if since.elapsed() > HANDOVER_PATIENCE => return Err(run.held_by()),
            _ => std::thread::sleep(Duration::from_secs(2)),
        }
    }
}
