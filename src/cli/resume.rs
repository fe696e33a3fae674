//! `flow resume`

use std::ffi::OsString;

use clap::Command;

use super::command_line::CommandLine;
use super::exit::Exit;
use super::run;

pub fn command() -> Command {
    run::with_options(Command::new("resume"))
        .about("Goes on with the last run's workflow, params and options. Options given here override those")
        .after_help("Examples:\n  flow resume\n  flow resume --set align.mem=64G")
}

pub fn execute(command: Command, arguments: &[OsString]) -> Exit {
    run::start(&CommandLine::repeat(command, arguments)?, true)
}
