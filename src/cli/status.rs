//! `flow status`

use clap::{ArgMatches, Command};

use super::Exit;
use super::options::flag;
use super::resume::no_run_yet;
use crate::state::Ledger;
use crate::view::{self, status};

pub fn command() -> Command {
    Command::new("status")
        .about("Shows how far the last run has come, and what failed")
        .arg(flag("json", "Print it as JSON"))
        .after_help("Example:\n  flow status")
}

pub fn execute(matches: &ArgMatches) -> Exit {
    let ledger = Ledger::load()?;
    let run = ledger.last_run().ok_or_else(no_run_yet)?;
    view::print(if matches.get_flag("json") { format!("{:#}\n", status::json(run)) } else { status::text(run) });
    Ok(0)
}
