//! `flow debug`

use clap::Command;

pub fn command() -> Command {
    Command::new("debug").hide(true)
}

pub fn execute(_: Command, _: &[std::ffi::OsString]) -> super::Exit {
    Err(crate::lang::Diagnostic::new("`flow debug` is not built yet").into())
}
