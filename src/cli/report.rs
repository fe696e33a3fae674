//! `flow report`

use clap::Command;

pub fn command() -> Command {
    Command::new("report").hide(true)
}

pub fn execute(_: &clap::ArgMatches) -> super::Exit {
    Err(crate::lang::Diagnostic::new("`flow report` is not built yet").into())
}
