//! `flow init`

use clap::Command;

pub fn command() -> Command {
    Command::new("init").hide(true)
}

pub fn execute(_: &clap::ArgMatches) -> super::Exit {
    Err(crate::lang::Diagnostic::new("`flow init` is not built yet").into())
}
