//! `flow submit`

use clap::Command;

pub fn command() -> Command {
    Command::new("submit").hide(true)
}

pub fn execute(_: Command, _: &[std::ffi::OsString]) -> super::Exit {
    Err(crate::lang::Diagnostic::new("`flow submit` is not built yet").into())
}
