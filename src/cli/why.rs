//! `flow why`

use clap::Command;

pub fn command() -> Command {
    Command::new("why").hide(true)
}

pub fn execute(_: Command, _: &[std::ffi::OsString]) -> super::Exit {
    Err(crate::lang::Diagnostic::new("`flow why` is not built yet").into())
}
