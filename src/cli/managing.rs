//! Runs the manager in this process and shows what it does, for every command that starts one.

use std::io::Write;

use super::engine_log;
use super::exit::{Exit, status_of};
use crate::lang::Diagnostic;
use crate::launch::Launch;
use crate::manager::{self, Event, Observer};
use crate::state::{Run, state_error};
use crate::supervisor::{Detached, Notifier, SubmittedRun};
use crate::view::{Display, Verbosity};

/// For a run that the user started, in the foreground or `detached`. It sends the config's `notify` at the end.
pub fn manage(launch: Launch, verbosity: Verbosity, is_resume: bool, mut detached: Option<Detached>) -> Exit {
    let (number, notifier) = (launch.staleness.ledger.own_number(), Notifier::new(&launch, is_resume));
    // Kept until the run begins, so that an error before then still reaches the user.
    let mut terminal = detached.as_mut().map(|it| it.leave_terminal(number)).transpose().map_err(state_error)?;
    let mut has_begun = false;
    let outcome = run_and_display(launch, verbosity, |event| {
        if matches!(event, Event::Began(_)) {
            (has_begun, terminal) = (true, None);
            let _ = SubmittedRun::forget();
            detached.iter_mut().for_each(Detached::release_parent);
        }
    });
    match (&outcome, terminal) {
        (Ok(run), _) => notifier.ended(run),
        (Err(error), _) if has_begun => notifier.stopped(std::slice::from_ref(error)),
        (Err(error), Some(mut terminal)) => _ = writeln!(terminal, "{}", error.render(false)),
        (Err(_), None) => {}
    }
    Ok(status_of(&outcome?))
}

/// `listener` gets each event before it is displayed.
pub fn run_and_display(launch: Launch, verbosity: Verbosity, listener: impl FnMut(&Event)) -> Result<Run, Diagnostic> {
    engine_log::start(launch.staleness.ledger.own_number());
    manager::run(launch, &mut DisplayAndListener { display: Display::new(verbosity), listener })
}

struct DisplayAndListener<F> {
    display: Display,
    listener: F,
}

impl<F: FnMut(&Event)> Observer for DisplayAndListener<F> {
    fn observe(&mut self, event: Event) {
        (self.listener)(&event);
        self.display.observe(event);
    }

    fn wants_output(&self) -> bool {
        self.display.wants_output()
    }

    fn is_last_run(&self) -> bool {
        self.display.is_last_run()
    }
}
