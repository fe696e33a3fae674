//! `flow graph`

use clap::Command;

pub fn command() -> Command {
    Command::new("graph").hide(true)
}

pub fn execute(_: Command, _: &[std::ffi::OsString]) -> super::Exit {
    Err(crate::lang::Diagnostic::new("`flow graph` is not built yet").into())
}
