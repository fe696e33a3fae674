//! `flow completions`

use clap::Command;

pub fn command() -> Command {
    Command::new("completions").hide(true)
}

pub fn execute(_: &clap::ArgMatches) -> super::Exit {
    Err(crate::lang::Diagnostic::new("`flow completions` is not built yet").into())
}
