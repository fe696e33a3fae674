//! One manager's turn at a submitted run.

use std::time::{Duration, Instant};

use flow_executors::{Kind, SubmitError, process};

use super::submitted_run::{Mark, folder};
use super::{Notifier, OWN_JOBS, SubmittedRun};
use crate::lang::Diagnostic;
use crate::launch::{Launch, RunRequest};
use crate::manager::Event;
use crate::record::private_file;
use crate::state::{Conclusion, Run, run_file, trouble};

/// After this many managers in a row that achieved nothing, another would do no better.
const BARREN_SHIFTS_TOLERATED: u32 = 3;
/// For a shared file system to show the commission on this node.
const VISIBILITY_PATIENCE: Duration = Duration::from_secs(60);
/// A manager that has watched over jobs for this long was of use, even if no task ended meanwhile.
const USEFUL_WATCH: Duration = Duration::from_secs(300);
const LOOK_PERIOD: Duration = Duration::from_secs(1);
/// A manager leaves a tenth of its walltime early, within these bounds.
const MARGIN: std::ops::RangeInclusive<Duration> = Duration::from_secs(15)..=Duration::from_secs(300);

pub struct ManagerJob {
    pub commission: SubmittedRun,
    number: u32,
    began: Instant,
    last_look: Instant,
    /// The number of the run that it manages.
    run: u32,
    has_served: bool,
}

impl ManagerJob {
    /// `None` if the commission has ended or been replaced.
    pub fn begin(token: &str, number: u32) -> Option<Self> {
        let began = Instant::now();
        let commission = loop {
            crate::record::refresh_folder(&folder());
            match SubmittedRun::load() {
                Some(commission) if commission.token == token => break commission,
                _ if began.elapsed() > VISIBILITY_PATIENCE => return None,
                _ => std::thread::sleep(LOOK_PERIOD),
            }
        };
        let shift = Self { commission, number, began, last_look: began, run: 0, has_served: false };
        (!shift.is_dismissed()).then_some(shift)
    }

    pub fn is_dismissed(&self) -> bool {
        self.commission.ending().is_some()
    }

    /// Queues the successor first of all, so that the run goes on whatever becomes of this job.
    pub fn take_up(&self) -> Result<(), Diagnostic> {
        self.commission.mark(self.number, Mark::Started).map_err(trouble)?;
        let is_barren = |shift: &u32| !self.commission.has_mark(*shift, Mark::Served);
        if (1..self.number).rev().take_while(is_barren).count() as u32 >= BARREN_SHIFTS_TOLERATED {
            let output = self.commission.output(self.number - 1);
            return Err(Diagnostic::new(format!("{BARREN_SHIFTS_TOLERATED} managers in a row got no further"))
                .help(format!("see {}; --manager-mem or --manager-walltime may be too low", output.display())));
        }
        // Templates have no way to say "after this job", so there the successor is queued on leaving.
        let queued = match self.commission.executor {
            Kind::Custom => self.commission.open_executor().map(drop).map_err(SubmitError::from),
            _ => self.queue_successor(),
        };
        match queued {
            // Once one job has submitted, a failure is a bad moment, and there is another try on leaving.
            Err(words) if self.number == 1 => Err(cannot_submit(&words)),
            _ => self.commission.mark(self.number, Mark::Ready).map_err(trouble),
        }
    }

    fn queue_successor(&self) -> Result<(), SubmitError> {
        let executor = self.commission.open_executor()?;
        let own = self.commission.job(&*executor, self.number)?.filter(|_| self.commission.executor != Kind::Custom);
        self.commission.queue(&*executor, self.number + 1, own.map(|job| job.id)).map(drop)
    }

    /// Gives the run the options that apply once, in such a way that no manager repeats another's work.
    pub fn instruct(&self, setup: &mut RunRequest) {
        let commission = &self.commission;
        setup.forced_steps.clone_from(&commission.forced_steps);
        setup.kept = commission.kept.iter().map(|word| word.to_vec()).collect();
        (setup.policy.overwrite, setup.policy.adopt) = (commission.overwrite, commission.adopt);
        setup.policy.failures_stand_from = Some(commission.first_run);
        setup.options.own_jobs = OWN_JOBS;
    }

    /// Has the manager leave before its job ends.
    pub fn limit(&mut self, launch: &mut Launch) {
        self.run = launch.staleness.ledger.own_number();
        launch.options.time_limit = self.commission.resources.walltime.map(Duration::from_secs).map(|walltime| {
            walltime.saturating_sub((walltime / 10).clamp(*MARGIN.start(), *MARGIN.end()) + self.began.elapsed())
        });
    }

    pub fn observe(&mut self, event: &Event) {
        let is_of_use = match event {
            Event::Succeeded(_) | Event::Failed(_) => true,
            Event::Progress(_, jobs) => jobs.queued + jobs.running > 0 && self.began.elapsed() > USEFUL_WATCH,
            Event::Ended(run) => run.jobs.queued + run.jobs.running > 0,
            _ => false,
        };
        if is_of_use && !self.has_served {
            self.has_served = self.commission.mark(self.number, Mark::Served).is_ok();
        }
        // `flow cancel` may have looked for a manager just before this one began.
        if matches!(event, Event::Progress(..)) && self.last_look.elapsed() > LOOK_PERIOD {
            self.last_look = Instant::now();
            if self.is_dismissed() {
                let _ = private_file().create(true).open(run_file(self.run, "cancel"));
            }
        }
    }

    /// Hands over to the successor if there is more to do. Otherwise ends the commission, and tells the user.
    pub fn end(self, outcome: Result<Run, Vec<Diagnostic>>) -> Result<Run, Vec<Diagnostic>> {
        let has_left = |run: &Run| run.end.is_none_or(|end| end.conclusion == Conclusion::Left);
        let outcome = match outcome {
            Ok(run) if has_left(&run) && !self.is_dismissed() => match self.queue_successor() {
                Ok(()) => return Ok(run),
                Err(words) => Err(cannot_submit(&words).into()),
            },
            other => other,
        };
        let problem = outcome.as_ref().err().and_then(|errors| errors.first()).map(in_one_line).unwrap_or_default();
        // Where the end can't be written down, cancelling the successor must do.
        let _ = self.commission.end(&problem);
        let _ = self.commission.cancel_queued();
        let notifier = Notifier::for_submitted(self.commission.notify.clone());
        match &outcome {
            Ok(run) => notifier.ended(run),
            Err(errors) => notifier.stopped(errors),
        }
        outcome
    }
}

fn cannot_submit(words: &SubmitError) -> Diagnostic {
    Diagnostic::new(format!("jobs can't be submitted from the node {}: {words}", process::hostname()))
        .help("use `flow run --detach` or `flow resume --detach` on the login node")
}

fn in_one_line(error: &Diagnostic) -> String {
    error.help.as_ref().map_or_else(|| error.message.clone(), |help| format!("{}; {help}", error.message))
}
