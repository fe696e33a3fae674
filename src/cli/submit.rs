//! `flow submit`

use std::ffi::OsString;

use clap::{Arg, Command};

use super::command_line::CommandLine;
use super::exit::Exit;
use super::managing::manage;
use super::run_options::{with_file, with_run_options};
use crate::lang::{Diagnostic, parse_duration, parse_size};
use crate::supervisor::{self, SubmitOptions, Tell};
use crate::view::{self, Verbosity};

pub fn command() -> Command {
    let option = |name: &'static str, value_name, help| {
        let arg = Arg::new(name).long(name).alias(name.replace('-', "_")).value_name(value_name).help(help);
        arg.help_heading("The manager's job")
    };
    with_run_options(with_file(Command::new("submit")))
        .about("Like `flow run`, but manages the run from a small cluster job, so that you can log out")
        .arg(option("manager-mem", "SIZE", "Its memory [default: 1G]"))
        .arg(option(
            "manager-walltime",
            "TIME",
            "Its walltime, after which a new job takes over [default: 24h, or the longest allowed]",
        ))
        .after_help("Example:\n  flow submit workflow.flow --mem 40G --walltime 12h")
}

pub fn execute(command: Command, arguments: &[OsString]) -> Exit {
    let line = CommandLine::parse(command, arguments)?;
    let amount = |name: &str, parse: fn(&str) -> Result<u64, Diagnostic>| {
        let typed = line.matches.get_one::<String>(name);
        typed.map(|typed| parse(typed).map_err(|error| error.note(format!("after --{name}")))).transpose()
    };
    let verbosity = line.verbosity();
    let options = SubmitOptions {
        mem: amount("manager-mem", parse_size)?,
        walltime: amount("manager-walltime", parse_duration)?,
        is_verbose: verbosity == Verbosity::Verbose,
    };
    let launch = supervisor::prepare(&line.launcher, supervisor::free_ledger, view::tell)?;
    if launch.preflight.stale.is_empty() && launch.preflight.others.is_empty() && launch.inherited.is_empty() {
        // Everything is up to date, and no job is needed to say so.
        return manage(launch, verbosity, false, None);
    }
    let tell: Tell = if verbosity == Verbosity::Quiet { |_| {} } else { view::tell };
    supervisor::submit(line.launcher.request, &launch, options, tell)?;
    Ok(0)
}
