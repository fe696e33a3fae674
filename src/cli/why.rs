//! `flow why`

pub mod query;

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use clap::{Arg, Command, value_parser};

use super::Exit;
use super::options::flag;
use crate::view::history::History;
use crate::view::names::Wanted;
use crate::view::{self, why};
use query::{Query, run_options};

pub fn command() -> Command {
    Command::new("why")
        .about("Says why a task will run, ran or is waiting, and what made a file")
        .override_usage("flow why [FILE.flow] <TASK> [OPTIONS] [RUN OPTIONS]...")
        .args([subject("A task, a step or a path"), run_options()])
        .args([flag("all", "List every file, however many"), flag("json", "Print it as JSON")])
        .after_help(
            "Without a file, it answers for the last run's workflow, params and options.\n\n\
             Examples:\n  flow why 'align[NA12878]'\n  flow why results/summary.tsv\n  flow why call --min_quality 30",
        )
}

pub fn subject(help: &'static str) -> Arg {
    Arg::new("task").value_name("TASK").required(true).value_parser(value_parser!(OsString)).help(help)
}

pub fn wanted(query: &Query) -> Wanted {
    Wanted::new(query.matches.get_one::<OsString>("task").map_or(b"", |typed| typed.as_bytes()))
}

pub fn execute(command: Command, arguments: &[OsString]) -> Exit {
    Query::parse(command, arguments).map_or_else(|exit| exit, |query| answer(&query))
}

fn answer(query: &Query) -> Exit {
    let wanted = wanted(query);
    let answer = match query.launch() {
        Ok(launch) => {
            // Freeing millions of small values one by one would only keep the user waiting.
            why::answer(Box::leak(Box::new(launch)), &wanted)?
        }
        // What made a file is still on record when its workflow or inputs are gone.
        Err(Err(errors)) if query.is_of_last_run() => {
            let why = "the workflow can't be planned now, as `flow resume -n` shows; this is from the record";
            why::from_record(&History::load()?.ledger, &wanted, why)?.ok_or(errors)?
        }
        Err(exit) => return exit,
    };
    if query.matches.get_flag("json") {
        view::print(format!("{:#}\n", serde_json::json!(answer)));
    } else {
        view::print(answer.text(query.matches.get_flag("all")));
    }
    Ok(0)
}
