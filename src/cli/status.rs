//! `flow status`

use std::time::{Duration, Instant};

use clap::{Arg, ArgMatches, Command, value_parser};
use console::Term;
use serde_json::{Value, json};

use super::Exit;
use super::options::flag;
use crate::lang::Diagnostic;
use crate::state::Run;
use crate::supervisor::{self, Standing};
use crate::view::history::{History, is_live, state_of};
use crate::view::{self, status};

/// How often a watcher asks after a manager that is a job.
const SCHEDULER_PERIOD: Duration = Duration::from_secs(15);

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
    let number = matches.get_one::<u32>("run").copied();
    let has = |flag: &str| matches.get_flag(flag);
    if has("watch") {
        watch(number)?;
    }
    let history = History::load()?;
    super::debug::remark_on_trial();
    let run = history.run(number);
    let is_about_now = number.is_none() && !has("runs") && !has("failed") && !has("usage");
    let standing = is_about_now.then(supervisor::standing).flatten();
    view::print(match (run, standing) {
        (run, Some(standing)) => {
            let goes_on = standing.goes_on();
            // One that has come to its end is from before the submission.
            let run = run.ok().filter(|run| !goes_on || matches!(state_of(run), "running" | "stopped"));
            if has("json") {
                format!("{:#}\n", submitted_json(run.as_ref(), &standing))
            } else {
                let text = run.map(|run| status::text(&history, &run, goes_on)).transpose()?;
                format!("{}Submitted: {}.\n", text.unwrap_or_default(), view::harmless(&standing.describe()))
            }
        }
        (Err(error), None) => return Err(error.into()),
        _ if has("runs") && has("json") => format!("{:#}\n", status::runs_json(&history)?),
        _ if has("runs") => status::runs_text(&history)?,
        (Ok(run), None) if has("json") => format!("{:#}\n", status::json(&run)),
        (Ok(run), None) if has("failed") => status::failures_text(&history, &run),
        (Ok(run), None) if has("usage") => status::usage_text(&run),
        (Ok(run), None) => status::text(&history, &run, false)?,
    });
    Ok(0)
}

/// For a run whose manager is a job. There is no `run` until the first such job has started.
fn submitted_json(run: Option<&Run>, standing: &Standing) -> Value {
    let mut whole = run.map_or_else(|| json!({"state": "stopped"}), status::json);
    if standing.goes_on() && !run.is_some_and(is_live) {
        whole["state"] = "queued".into();
    }
    whole["manager"] = json!({"state": standing.state(), "description": standing.describe()});
    whole
}

/// Until neither a manager nor a job is at work: in place on a terminal, and a line for each change elsewhere.
fn watch(number: Option<u32>) -> Result<(), Diagnostic> {
    let terminal = Term::stdout();
    let mut shown = String::new();
    let mut asked: Option<(Instant, Option<Standing>)> = None;
    loop {
        let since = Instant::now();
        let run = History::load()?.run(number).ok();
        let now = match run.filter(|run| is_live(run) || run.jobs.running + run.jobs.queued > 0) {
            Some(run) => {
                asked = None;
                Some(status::glance(&run, terminal.size_checked()))
            }
            None if number.is_some() => None,
            None => {
                asked.take_if(|(when, _)| when.elapsed() > SCHEDULER_PERIOD);
                let (_, standing) = asked.get_or_insert_with(|| (Instant::now(), supervisor::standing()));
                let going_on = standing.as_ref().filter(|standing| standing.goes_on());
                going_on.map(|standing| format!("Submitted: its manager's job is {}.", standing.state()))
            }
        };
        if terminal.is_term() {
            let _ = terminal.clear_last_lines(shown.lines().count());
        }
        let Some(now) = now else { return Ok(()) };
        if terminal.is_term() || now != shown {
            view::print(format!("{now}\n"));
        }
        if view::output_error().is_some() {
            return Ok(());
        }
        shown = now;
        // A large history is read less often, so that watching it doesn't take a login node's core.
        std::thread::sleep(Duration::from_secs(1).max(5 * since.elapsed()));
    }
}
