//! `flow cancel`

use std::time::{Duration, Instant};

use clap::{ArgMatches, Command};

use super::{Exit, run};
use crate::lang::Diagnostic;
use crate::manager::Launch;
use crate::record::private_file;
use crate::state::{Run, run_file, trouble};
use crate::view::{self, Verbosity, counted};

/// Longer than a manager goes on trying to cancel its jobs.
const PATIENCE: Duration = Duration::from_secs(120);

pub fn command() -> Command {
    Command::new("cancel").about("Stops the run in this folder, and its jobs").after_help("Example:\n  flow cancel")
}

pub fn execute(_: &ArgMatches) -> Exit {
    let (mut ledger, holder) = run::load_with_holder()?;
    if let Some(run) = &holder {
        ask_to_stop(run)?;
        let (again, still) = run::load_with_holder()?;
        ledger = still.map_or(Ok(again), |run| Err(run.held_by()))?;
    }
    // A manager that died, or left, leaves its jobs running.
    let left = ledger.jobs.values().filter(|job| job.drained_ms.is_none()).count() as u64;
    if left > 0 {
        run::manage(Launch::to_cancel(ledger)?, Verbosity::Normal)?;
    }
    view::tell(&match holder {
        Some(run) => format!("cancelled run {}. Go on with `flow resume`.", run.start.number),
        None if left > 0 => format!("ended what was left of {}. Go on with `flow resume`.", counted(left, "job")),
        None => "nothing is running in this folder".to_owned(),
    });
    Ok(0)
}

/// Through a file, since the manager may be on another machine. It removes that when it is done.
fn ask_to_stop(run: &Run) -> Result<(), Diagnostic> {
    let request = run_file(run.start.number, "cancel");
    private_file().create(true).open(&request).map_err(trouble)?;
    let since = Instant::now();
    while request.exists() && run.start.manager.is_alive() != Some(false) {
        if since.elapsed() > PATIENCE {
            let (host, pid) = (&run.start.manager.host, run.start.manager.pid);
            let error = Diagnostic::new(format!("the manager, process {pid} on {host}, does not answer"));
            return Err(error.help("if it is suspended, let it go on; or kill it, and run `flow cancel` again"));
        }
        std::thread::sleep(Duration::from_millis(50));
    }
    Ok(())
}
