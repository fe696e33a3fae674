//! `flow submit`

use std::ffi::OsString;

use clap::{Arg, Command};
use flow_executors::Kind;

use super::invocation::Invocation;
use super::options::{with_file, with_shared};
use super::{Exit, run};
use crate::lang::{Diagnostic, parse_duration, parse_size};
use crate::supervisor::{self, ManagerRequest};
use crate::view::{self, Verbosity};

pub fn command() -> Command {
    let option = |name: &'static str, value_name, help| {
        let arg = Arg::new(name).long(name).alias(name.replace('-', "_")).value_name(value_name).help(help);
        arg.help_heading("The manager's job")
    };
    with_shared(with_file(Command::new("submit")))
        .about("As run, with the manager in a small job that renews itself until the work is done")
        .arg(option("manager-mem", "SIZE", "Its memory [default: 1G]"))
        .arg(option("manager-walltime", "TIME", "How long each manager stays [default: 24h, or the longest allowed]"))
        .after_help("Example:\n  flow submit workflow.flow --mem 40G --walltime 12h")
}

pub fn execute(command: Command, arguments: &[OsString]) -> Exit {
    Invocation::parse(command, arguments).map_or_else(|exit| exit, submit)
}

fn submit(invocation: Invocation) -> Exit {
    let amount = |name: &str, parse: fn(&str) -> Result<u64, Diagnostic>| {
        let typed = invocation.matches.get_one::<String>(name);
        typed.map(|typed| parse(typed).map_err(|error| error.note(format!("after --{name}")))).transpose()
    };
    let verbosity = invocation.verbosity;
    let request = ManagerRequest {
        mem: amount("manager-mem", parse_size)?,
        walltime: amount("manager-walltime", parse_duration)?,
        is_verbose: verbosity == Verbosity::Verbose,
    };
    let launch = run::ready_launch(invocation, run::free_ledger)?;
    if launch.preflight.stale.is_empty() && launch.preflight.others.is_empty() && launch.inherited.is_empty() {
        // Saying that all is up to date takes no job.
        return run::manage(launch, verbosity);
    }
    supervisor::submit(&launch, request, |job, output, executor| {
        if verbosity != Verbosity::Quiet {
            view::tell(&format!("submitted the manager as job {job}; it prints to {}", output.display()));
            view::tell("`flow status` shows the run, and `flow cancel` stops it.");
            if executor == Kind::Custom {
                view::tell("note: with templates, a manager that is killed has no successor; then submit again");
            }
        }
    })?;
    Ok(0)
}
