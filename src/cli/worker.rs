//! `flow worker` and `flow guard`, which jobs run and people don't.

use clap::{Arg, ArgMatches, Command};

use super::exit::{Exit, TASK_FAILED};
use crate::{view, worker};

pub fn command(name: &'static str) -> Command {
    Command::new(name).hide(true).arg(Arg::new("name").required(true))
}

fn name(matches: &ArgMatches) -> &str {
    matches.get_one::<String>("name").map_or("", String::as_str)
}

/// Exits with 0 or 1, or dies of the signal that ended its job: schedulers give other statuses meanings of their own.
pub fn execute(matches: &ArgMatches) -> Exit {
    let index = std::env::var(flow_executors::INDEX_VARIABLE).ok().and_then(|index| index.parse().ok());
    let ran = worker::run(name(matches), index.unwrap_or(0))
        .inspect_err(|error| view::tell(&format!("flow worker: {error}")));
    Ok(if ran.is_ok() { 0 } else { TASK_FAILED })
}

pub fn guard(matches: &ArgMatches) -> Exit {
    worker::guard(name(matches));
    Ok(0)
}
