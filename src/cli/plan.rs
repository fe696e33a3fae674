//! `flow plan`

use std::ffi::OsString;

use clap::{Arg, Command};

use super::Exit;
use super::invocation::Invocation;
use super::options::{flag, with_file, with_shared};
use crate::state::Ledger;
use crate::view::{self, forecast::Forecast};

pub fn command() -> Command {
    with_shared(with_file(Command::new("plan")).args(options()))
        .about("Shows what would run and why, in how many jobs, asking for what")
        .after_help(
            "Examples:\n  flow plan workflow.flow --mem 40G\n  flow plan workflow.flow --executor slurm --scripts",
        )
}

pub fn options() -> [Arg; 2] {
    [
        flag("scripts", "Print the job scripts, and each step's first task"),
        flag("json", "Print a summary by step as JSON").conflicts_with("scripts"),
    ]
}

pub fn execute(command: Command, arguments: &[OsString]) -> Exit {
    Invocation::parse(command, arguments).map_or_else(|exit| exit, show)
}

pub fn show(invocation: Invocation) -> Exit {
    let (as_json, with_scripts) = (invocation.has_flag("json"), invocation.has_flag("scripts"));
    super::debug::remark_on_trial();
    let launch = invocation.launch(Ledger::load)?;
    if !launch.preflight.errors.is_empty() {
        return Err(launch.preflight.errors);
    }
    let forecast = Forecast::of(&launch);
    let edited = launch
        .staleness
        .findings
        .edited
        .iter()
        .take(5)
        .map(|path| format!("{path} was edited since flow wrote it; it stays"));
    let absent = launch.obstacles().into_iter().map(|absent| absent.message.clone());
    let notes =
        view::lowered_settings(&launch.plan).into_iter().chain(launch.plan.notes_from(0)).chain(edited).chain(absent);
    notes.for_each(|note| view::tell(&format!("note: {note}")));
    view::print(match (as_json, with_scripts) {
        (true, _) => format!("{:#}\n", forecast.json()),
        (_, true) => forecast.scripts() + &forecast.text(),
        _ => forecast.text(),
    });
    // Freeing millions of small values one by one would only keep the user waiting.
    std::mem::forget(launch);
    Ok(0)
}
