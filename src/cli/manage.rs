//! `flow manage`

use clap::Command;

pub fn command() -> Command {
    Command::new("manage").hide(true)
}

pub fn execute(_: &clap::ArgMatches) -> super::Exit {
    Err(crate::lang::Diagnostic::new("`flow manage` is not built yet").into())
}
