//! `flow resume`

use std::ffi::OsString;

use clap::Command;

use super::invocation::Invocation;
use super::{Exit, parse, run, usage_exit};
use crate::state::Ledger;
use crate::supervisor::SubmittedRun;
use crate::view::history::no_run_yet;

pub fn command() -> Command {
    run::with_running(Command::new("resume"))
        .about("Runs the last run again, with its file, params and options; further options override those")
        .after_help("Examples:\n  flow resume\n  flow resume --set align.mem=64G")
}

pub fn execute(command: Command, arguments: &[OsString]) -> Exit {
    last_invocation(command, arguments).map_or_else(|exit| exit, |invocation| run::carry_out(invocation, true))
}

/// The last run's, with `arguments` over it.
pub fn last_invocation(command: Command, arguments: &[OsString]) -> Result<Invocation, Exit> {
    // A submitted run may have been stopped before any manager recorded it.
    let earlier = match SubmittedRun::load() {
        Some(commission) => Some(commission.arguments),
        None => Ledger::last_arguments().map_err(|error| Err(error.into()))?,
    };
    match earlier {
        Some(earlier) => Invocation::repeat(command, &earlier, arguments),
        None => Err(match parse(command, arguments) {
            Err(help) if !help.use_stderr() => usage_exit(&help),
            _ => Err(no_run_yet().into()),
        }),
    }
}
