//! `flow manage`, which the jobs of `flow submit` run.

use clap::{Arg, ArgMatches, Command, value_parser};

use super::exit::{Exit, status_of};
use super::managing::run_and_display;
use crate::state::Conclusion;
use crate::supervisor::ManagerJob;
use crate::view::{self, Verbosity};

pub fn command() -> Command {
    Command::new("manage")
        .hide(true)
        .arg(Arg::new("token").required(true))
        .arg(Arg::new("number").required(true).value_parser(value_parser!(u32).range(1..)))
}

pub fn execute(matches: &ArgMatches) -> Exit {
    let named = matches.get_one::<String>("token").zip(matches.get_one::<u32>("number"));
    let Some(mut job) = named.and_then(|(token, number)| ManagerJob::begin(token, *number)) else { return Ok(0) };
    let launch = job.launch(view::tell);
    if job.is_cancelled() {
        return Ok(0);
    }
    let verbosity = if job.is_verbose() { Verbosity::Verbose } else { Verbosity::Normal };
    let outcome = launch.and_then(|launch| Ok(run_and_display(launch, verbosity, |event| job.observe(event))?));
    let run = job.end(outcome)?;
    if run.end.is_some_and(|end| end.conclusion == Conclusion::Left) {
        view::tell("This run was submitted, so the next manager job will go on with it. You need not resume it.");
    }
    Ok(status_of(&run))
}
