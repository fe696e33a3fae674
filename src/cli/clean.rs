//! `flow clean`

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use clap::{Arg, ArgMatches, Command, value_parser};

use super::options::flag;
use super::query::last_plan;
use super::{Exit, debug, run};
use crate::lang::{Diagnostic, describe};
use crate::record::remove_tree;
use crate::state::{Ledger, OpenJob, run_file, trouble};
use crate::steward::Hold;
use crate::view::history::{going_jobs, no_run_yet};
use crate::view::litter::{Choice, Litter};
use crate::view::names::Wanted;
use crate::view::{self, counted};

pub fn command() -> Command {
    let wanted = Arg::new("wanted").value_name("STEP, TASK or PATH").num_args(0..);
    Command::new("clean")
        .about("Shows what could be removed to reclaim space and, with --yes, removes it")
        .args([
            wanted.value_parser(value_parser!(OsString)).help("Also these outputs. The next run makes them again"),
            flag("unused", "Also outputs that the last run's workflow and params no longer make"),
            flag("logs", "Also what tasks printed"),
            flag("all", "Every output, and the logs, checkpoints and conda environments"),
            flag("yes", "Remove it").short('y'),
            flag("dry-run", "Only show it, as without --yes").short('n').conflicts_with("yes"),
            flag("verbose", "List every path").short('v'),
            flag("json", "Print the paths as JSON"),
        ])
        .after_help(
            "By itself it takes what failed attempts left, NAME.partial. It never removes a file that flow did not \
             write or that was edited since, and never follows a symbolic link.\n\n\
             Examples:\n  flow clean --unused\n  flow clean align --yes",
        )
}

/// The ledger, unless a manager or a job may be using the folder's files.
fn idle_ledger() -> Result<Ledger, Diagnostic> {
    let mut ledger = run::free_ledger()?;
    ledger.last_run().ok_or_else(no_run_yet)?;
    let jobs = OpenJob::recover_all(&mut ledger).map_err(trouble)?;
    match going_jobs(&ledger, &jobs).len() as u64 {
        0 => Ok(ledger),
        going => Err(Diagnostic::new(format!("the last run has {} going on", counted(going, "job")))
            .help("finish it with `flow resume`, or end it with `flow cancel`")),
    }
}

pub fn execute(matches: &ArgMatches) -> Exit {
    let wanted = matches.get_many::<OsString>("wanted").into_iter().flatten();
    let choice = Choice {
        wanted: wanted.map(|typed| Wanted::new(typed.as_bytes())).collect(),
        unused: matches.get_flag("unused"),
        logs: matches.get_flag("logs"),
        all: matches.get_flag("all"),
    };
    let (removes, as_json) = (matches.get_flag("yes"), matches.get_flag("json"));
    if removes {
        debug::end_abandoned_trial()?;
    }
    debug::remark_on_trial();
    let mut ledger = idle_ledger()?;
    let takes_outputs = choice.all || choice.unused || !choice.wanted.is_empty();
    let plan = takes_outputs.then(last_plan).flatten();
    if choice.unused && plan.is_none() {
        let error = Diagnostic::new("the last run's workflow can't be planned, so what it uses is not known");
        return Err(error.help("`flow resume -n` says why").into());
    }
    let litter = Litter::find(&mut ledger, plan.as_ref(), &choice)?;
    if !as_json {
        view::print(litter.text(matches.get_flag("verbose")));
    }
    if removes && !litter.removable.is_empty() {
        remove(&mut ledger, &litter)?;
    }
    view::print(match (litter.removable.is_empty(), removes) {
        _ if as_json => format!("{:#}\n", litter.json(removes)),
        (true, _) if takes_outputs => "Nothing to remove.\n".to_owned(),
        (true, _) => "Nothing to remove. For outputs, name a step, or add --unused or --all.\n".to_owned(),
        (false, true) => format!("Removed {}.\n", litter.amount()),
        (false, false) => format!("Would remove {}. Add --yes to do so.\n", litter.amount()),
    });
    Ok(0)
}

fn remove(ledger: &mut Ledger, litter: &Litter) -> Result<(), Vec<Diagnostic>> {
    // On a full disk, where this is needed most, the hold can't be taken. Neither can a run take it.
    let own_file = run_file(ledger.own_number(), "run");
    let _hold = match Hold::take(ledger) {
        Err(error) if own_file.metadata().is_ok_and(|file| file.len() > 0) => return Err(error.into()),
        hold => hold.ok(),
    };
    let mut errors = Vec::new();
    for item in &litter.removable {
        if let Err(error) = remove_tree(&item.path) {
            errors.push(Diagnostic::new(format!("can't remove {}: {}", item.path, describe(&error))));
        }
    }
    if errors.is_empty() { Ok(()) } else { Err(errors) }
}
