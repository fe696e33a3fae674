//! `flow status`

use std::time::{Duration, Instant};

use clap::{Arg, ArgMatches, Command, value_parser};
use console::Term;

use super::Exit;
use super::options::flag;
use crate::lang::Diagnostic;
use crate::view::history::{History, is_live};
use crate::view::{self, status};

pub fn command() -> Command {
    Command::new("status")
        .about("Shows how far the last run has come, and what failed")
        .args([
            flag("watch", "Keep showing it until the run ends").short('w').conflicts_with_all(["json", "failed"]),
            flag("failed", "List every task that failed"),
            flag("usage", "Show the memory, time and cores that each step asked for and used").conflicts_with("failed"),
            run_option(),
            flag("runs", "List the runs on record").conflicts_with_all(["run", "watch", "failed", "usage"]),
            flag("json", "Print it as JSON"),
        ])
        .after_help("Examples:\n  flow status --watch\n  flow status --failed\n  flow status --run 3 --json")
}

pub fn run_option() -> Arg {
    Arg::new("run").long("run").value_name("N").value_parser(value_parser!(u32)).help("An earlier run, by its number")
}

pub fn execute(matches: &ArgMatches) -> Exit {
    let (number, as_json) = (matches.get_one::<u32>("run").copied(), matches.get_flag("json"));
    if matches.get_flag("watch") {
        watch(number)?;
    }
    let history = History::load()?;
    let run = history.run(number)?;
    view::print(match as_json {
        true if matches.get_flag("runs") => format!("{:#}\n", status::runs_json(&history)?),
        true => format!("{:#}\n", status::json(&run)),
        false if matches.get_flag("runs") => status::runs_text(&history)?,
        false if matches.get_flag("failed") => status::failures_text(&history, &run),
        false if matches.get_flag("usage") => status::usage_text(&run),
        false => status::text(&history, &run)?,
    });
    Ok(0)
}

/// Until neither a manager nor a job is at work: in place on a terminal, and a line for each change elsewhere.
fn watch(number: Option<u32>) -> Result<(), Diagnostic> {
    let terminal = Term::stdout();
    let mut shown = String::new();
    loop {
        let since = Instant::now();
        let run = History::load()?.run(number)?;
        let is_over = !is_live(&run) && run.jobs.running + run.jobs.queued == 0;
        if terminal.is_term() {
            let _ = terminal.clear_last_lines(shown.lines().count());
        }
        if is_over {
            return Ok(());
        }
        let now = status::glance(&run, terminal.size_checked());
        if terminal.is_term() || now != shown {
            view::print(format!("{now}\n"));
        }
        shown = now;
        // A large history is read less often, so that watching it doesn't take a login node's core.
        std::thread::sleep(Duration::from_secs(1).max(5 * since.elapsed()));
    }
}
