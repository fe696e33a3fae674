//! `flow doctor`

use clap::Command;

pub fn command() -> Command {
    Command::new("doctor").hide(true)
}

pub fn execute(_: &clap::ArgMatches) -> super::Exit {
    Err(crate::lang::Diagnostic::new("`flow doctor` is not built yet").into())
}
