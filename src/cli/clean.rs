//! `flow clean`

use clap::Command;

pub fn command() -> Command {
    Command::new("clean").hide(true)
}

pub fn execute(_: &clap::ArgMatches) -> super::Exit {
    Err(crate::lang::Diagnostic::new("`flow clean` is not built yet").into())
}
