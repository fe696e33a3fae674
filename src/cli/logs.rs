//! `flow logs`

use clap::{Arg, ArgMatches, Command};

use super::Exit;
use crate::view;

pub fn command() -> Command {
    Command::new("logs")
        .about("Prints what a task printed")
        .arg(Arg::new("task").value_name("TASK").required(true).help("A task, or a step for all its tasks"))
        .after_help("Example:\n  flow logs 'align[NA12878]'")
}

pub fn execute(matches: &ArgMatches) -> Exit {
    view::logs::print(matches.get_one::<String>("task").map_or("", String::as_str))?;
    Ok(0)
}
