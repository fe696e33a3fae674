//! `flow why`

use std::ffi::OsString;

use clap::Command;

use super::args::flag;
use super::exit::{Exit, Stop};
use super::query::{Query, subject, trailing_options};
use crate::supervisor::DebugRun;
use crate::view::history::History;
use crate::view::{self, why};

pub fn command() -> Command {
    Command::new("why")
        .about("Says why a task will run, ran or is waiting, and what made a file")
        .override_usage("flow why [FILE.flow] <TASK> [OPTIONS] [RUN OPTIONS]...")
        .args([subject("A task, a step or a path"), trailing_options()])
        .args([
            flag("all", "List every file, and those that were looked for in vain"),
            flag("json", "Print it as JSON"),
        ])
        .after_help(
            "Without a file, it answers for the last run's workflow, params and options.\n\n\
             Examples:\n  flow why 'align[NA12878]'\n  flow why results/summary.tsv\n  flow why call --min_quality 30",
        )
}

pub fn execute(command: Command, arguments: &[OsString]) -> Exit {
    let query = Query::parse(command, arguments)?;
    DebugRun::mention(view::tell);
    let wanted = query.wanted();
    let answer = match query.launch() {
        Ok(launch) => {
            // Freeing millions of small values one by one would only keep the user waiting.
            why::answer(Box::leak(Box::new(launch)), &wanted)?
        }
        // What made a file is still on record when its workflow or inputs are gone.
        Err(Stop::Refused(errors)) if query.is_of_last_run() => {
            let why = "the workflow can't be planned now, as `flow resume -n` shows; this is from the record";
            why::from_record(&History::load()?.ledger, &wanted, why)?.ok_or(errors)?
        }
        Err(stop) => return Err(stop),
    };
    if query.matches.get_flag("json") {
        view::print(format!("{:#}\n", serde_json::json!(answer)));
    } else {
        view::print(answer.text(query.matches.get_flag("all")));
    }
    Ok(0)
}
