//! `flow check`

use std::ffi::OsString;

use clap::Command;

use super::Exit;
use super::invocation::Invocation;
use super::options::{with_file, with_shared};
use crate::state::Ledger;
use crate::view::{self, Verbosity, counted};

pub fn command() -> Command {
    with_shared(with_file(Command::new("check")))
        .about("Finds every error that can be known without running")
        .after_help("Example:\n  flow check workflow.flow --genome ref.fa")
}

pub fn execute(command: Command, arguments: &[OsString]) -> Exit {
    Invocation::parse(command, arguments).map_or_else(|exit| exit, check)
}

fn check(invocation: Invocation) -> Exit {
    let (file, verbosity) = (invocation.file.clone(), invocation.verbosity);
    super::debug::remark_on_trial();
    let launch = invocation.launch(Ledger::load)?;
    if !launch.preflight.errors.is_empty() {
        return Err(launch.preflight.errors);
    }
    let census = launch.plan.dag().census.clone();
    let steps = census.iter().filter(|census| census.total() + census.unexpanded > 0).count() as u64;
    let tasks: u32 = census.iter().map(|census| census.total()).sum();
    let more = if census.iter().any(|census| census.unexpanded > 0) { " and more at run time" } else { "" };
    if verbosity != Verbosity::Quiet {
        launch.obstacles().iter().for_each(|absent| view::tell(&format!("note: {}", absent.message)));
        view::print(format!(
            "{} is fine: {}, {}{more}\n",
            file.display(),
            counted(steps, "step"),
            counted(tasks, "task")
        ));
    }
    std::mem::forget(launch);
    Ok(0)
}
