//! Joins the schedule to the executors and the state, one turn at a time.

mod calls;
mod conda;
mod event_loop;
mod files;
mod jobs;
mod observer;
mod progress;
mod reading;
mod services;
mod takeover;
mod tasks;
mod verdict;

use std::collections::BTreeMap;
use std::time::Duration;

use bstr::BString;
use flow_executors::Kind;
use rustc_hash::FxHashMap;

use crate::lang::{Diagnostic, Id};
use crate::launch::{Launch, Options, outrun};
use crate::plan::{Plan, State};
use crate::record::{Attempt, JobNumber, WorkerCommand, now_ms};
use crate::schedule::{Action, Dispatcher, Seconds};
use crate::state::{Conclusion, Entry, OpenJob, Preflight, Run, RunEnd, RunStart, StalenessCheck, run_file, trouble};
use crate::sys::Instant;

pub use conda::built_environment;
pub use event_loop::run;
pub use files::install_binary;
pub use observer::{Event, Observer};
pub use takeover::quota_of;

/// The longest that the loop sleeps.
const TICK: Duration = Duration::from_millis(250);
/// How often the request to cancel and the ledger's sync are seen to.
const CHORE_PERIOD: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Mode {
    Working,
    /// Letting go of the jobs, until they are gone or the time is up.
    Ending {
        conclusion: Conclusion,
        until: Instant,
    },
}

/// A task in a job.
struct RunningAttempt {
    task: Id,
    listfiles: Vec<BString>,
}

pub(crate) struct Manager<'a> {
    plan: Plan,
    staleness: StalenessCheck,
    dispatcher: Dispatcher,
    options: Options,
    observer: &'a mut dyn Observer,
    /// What the first turn starts from.
    unopened: Option<(Vec<OpenJob>, Preflight)>,
    mode: Mode,
    began: Instant,
    last_activity: Instant,
    last_chores: Instant,
    links: Vec<calls::Link>,
    calls: Vec<calls::Call>,
    jobs: BTreeMap<JobNumber, jobs::Tracked>,
    flights: FxHashMap<Attempt, RunningAttempt>,
    attempts: FxHashMap<Id, (JobNumber, Attempt)>,
    /// The plan's tasks that wait for an inherited attempt to end.
    awaiting: FxHashMap<Attempt, Vec<Id>>,
    services: services::Services,
    environments: conda::Environments,
    reading: reading::Reading,
    files: files::Files,
    tally: progress::Tally,
    has_failed: bool,
}

impl<'a> Manager<'a> {
    /// Takes the hold.
    pub fn begin(launch: Launch, observer: &'a mut dyn Observer) -> Result<Self, Diagnostic> {
        let Launch { plan, mut staleness, preflight, inherited, options } = launch;
        let (number, particulars) = (staleness.ledger.own_number(), progress::particulars(&plan));
        let start = RunStart::here(number, options.arguments.clone(), particulars);
        if !staleness.ledger.begin(start).map_err(trouble)? {
            return Err(outrun());
        }
        let now = Instant::now();
        Ok(Manager {
            dispatcher: Dispatcher::new(plan.workflow.steps.len(), staleness.ledger.next_job_number()),
            tally: progress::Tally::new(&plan),
            services: services::Services::new(&plan),
            plan,
            staleness,
            options,
            observer,
            unopened: Some((inherited, preflight)),
            mode: Mode::Working,
            began: now,
            last_activity: now,
            last_chores: now,
            links: Vec::new(),
            calls: Vec::new(),
            jobs: BTreeMap::new(),
            flights: FxHashMap::default(),
            attempts: FxHashMap::default(),
            awaiting: FxHashMap::default(),
            environments: conda::Environments::default(),
            reading: reading::Reading::default(),
            files: files::Files::default(),
            has_failed: false,
        })
    }

    pub fn run_number(&self) -> u32 {
        self.staleness.ledger.own_number()
    }

    /// The longest that the next turn may be put off.
    pub fn pause(&self) -> Duration {
        (self.last_activity.elapsed() / 8).clamp(Duration::from_millis(10), TICK)
    }

    fn now(&self) -> Seconds {
        self.began.elapsed().as_secs_f64()
    }

    fn start(&mut self, inherited: Vec<OpenJob>, preflight: Preflight) -> Result<(), Diagnostic> {
        self.remember_durations();
        self.take_over(inherited)?;
        if self.options.cancels {
            self.end(Conclusion::Cancelled);
            return Ok(());
        }
        preflight.stale.into_iter().for_each(|task| self.enqueue(task));
        preflight.others.into_iter().for_each(|(task, verdict)| self.follow(task, verdict));
        self.observer.observe(Event::Began(&self.plan));
        Ok(())
    }

    /// Does all that can be done without waiting. Gives the conclusion once the run is over.
    pub fn turn(&mut self) -> Result<Option<Conclusion>, Diagnostic> {
        self.staleness.ledger.confirm_lease().map_err(trouble)?;
        if let Some((inherited, preflight)) = self.unopened.take() {
            self.start(inherited, preflight)?;
        }
        if self.last_chores.elapsed() >= CHORE_PERIOD {
            self.do_chores()?;
        }
        self.poll_jobs().map_err(trouble)?;
        self.review_jobs().map_err(trouble)?;
        // An action can hand a task back, or fail it, which makes for further ones.
        while self.mode == Mode::Working {
            self.examine_ready();
            self.review_services();
            self.note_outlook();
            let actions = self.dispatcher.decide(self.now());
            if actions.is_empty() {
                break;
            }
            self.perform(actions).map_err(trouble)?;
        }
        if self.mode == Mode::Working && self.dispatcher.is_idle() && !self.environments.is_building() {
            self.finish_work();
        }
        self.deliver_orders().map_err(trouble)?;
        self.call_schedulers();
        self.report_progress(false);
        self.staleness.ledger.appender().flush().map_err(trouble)?;
        // The calls to schedulers go out next.
        self.staleness.ledger.confirm_lease().map_err(trouble)?;
        Ok(match self.mode {
            Mode::Ending { conclusion, until } if Instant::now() >= until || self.may_leave(conclusion) => {
                Some(conclusion)
            }
            _ => None,
        })
    }

    fn perform(&mut self, actions: Vec<Action>) -> std::io::Result<()> {
        let mut submissions = Vec::new();
        for action in actions {
            match action {
                Action::Submit { first, count, shape, step } => {
                    submissions.extend(self.open_jobs(first, count, &shape, step))
                }
                Action::Assign { job, ticket, is_unproven } => self.assign(job, &ticket, is_unproven)?,
                Action::Recall { job, task } => {
                    let attempt = self.attempts.get(&task).map(|(_, attempt)| *attempt);
                    attempt.into_iter().for_each(|attempt| self.order(job, &WorkerCommand::Recall(attempt)));
                }
                Action::Close(job) => self.order(job, &WorkerCommand::Close),
                Action::Cancel(job) => self.cancel_job(job),
                Action::Fail { task, .. } if self.reading.has(task) => self.end_reading(task),
                Action::Fail { task, outcome } => self.fail_unstarted(task, outcome),
            }
        }
        // Its inbox and its name must be on disk before a job can exist.
        self.deliver_orders()?;
        submissions.into_iter().try_for_each(|first| self.submit(first))
    }

    fn do_chores(&mut self) -> Result<(), Diagnostic> {
        self.last_chores = Instant::now();
        let is_cancelling = matches!(self.mode, Mode::Ending { conclusion: Conclusion::Cancelled, .. });
        if !is_cancelling && run_file(self.staleness.ledger.own_number(), "cancel").exists() {
            self.end(Conclusion::Cancelled);
        }
        if self.options.time_limit.is_some_and(|limit| self.began.elapsed() >= limit) {
            self.end(Conclusion::Left);
        }
        self.tidy(false).map_err(trouble)
    }

    /// Nothing more can run.
    fn finish_work(&mut self) {
        let dag = self.plan.dag();
        let is_unfinished = dag.census.iter().any(|census| census.count(State::Waiting) + census.unexpanded > 0);
        drop(dag);
        if let Some(cycle) = is_unfinished.then(|| self.plan.cycle()).flatten() {
            self.has_failed = true;
            self.observer.observe(Event::Error(&cycle));
        }
        self.end(if self.has_failed { Conclusion::Failed } else { Conclusion::Done });
    }

    /// The first Ctrl-C cancels the jobs, and the second does not wait for that.
    pub fn interrupt(&mut self) {
        match &mut self.mode {
            Mode::Ending { conclusion: Conclusion::Cancelled, until } => *until = Instant::now(),
            _ => self.end(Conclusion::Cancelled),
        }
    }

    pub fn end(&mut self, conclusion: Conclusion) {
        if self.mode != Mode::Working && conclusion != Conclusion::Cancelled {
            return;
        }
        // Long enough for a scheduler's command to time out.
        let patience = Duration::from_secs(if conclusion == Conclusion::Left { 5 } else { 75 });
        self.mode = Mode::Ending { conclusion, until: Instant::now() + patience };
        self.last_activity = Instant::now();
        self.dispatcher.stop();
        for number in Vec::from_iter(self.jobs.keys().copied()) {
            let Some(job) = self.jobs.get(&number).map(|tracked| &tracked.job) else { continue };
            let is_local = job.batch.executor == Kind::Local;
            if conclusion == Conclusion::Left && !is_local {
                continue;
            }
            let is_spare = job.has_started && job.held.is_empty() && conclusion != Conclusion::Cancelled;
            if is_spare || is_local && job.held.is_empty() {
                self.order(number, &WorkerCommand::Close)
            } else {
                self.cancel_job(number)
            }
        }
    }

    fn may_leave(&self, conclusion: Conclusion) -> bool {
        let quiet_for = self.last_activity.elapsed();
        self.jobs.values().all(|tracked| match tracked.job.batch.executor {
            Kind::Local => tracked.is_drained && tracked.pipes.is_none(),
            _ => conclusion == Conclusion::Left || tracked.is_let_go(quiet_for),
        })
    }

    /// `end` is what the last turn gave.
    pub fn leave(self, end: Result<Conclusion, Diagnostic>) -> Result<Run, Diagnostic> {
        match end {
            Ok(conclusion) => self.conclude(conclusion),
            Err(error) => Err(self.abandon(error)),
        }
    }

    fn conclude(mut self, conclusion: Conclusion) -> Result<Run, Diagnostic> {
        let left = self.jobs.values().filter(|tracked| !tracked.is_let_go(Duration::MAX)).count();
        if left > 0 && conclusion != Conclusion::Left {
            let warning =
                format!("{left} jobs could not be cancelled yet; they will start nothing. `flow cancel` tries again");
            self.observer.observe(Event::Warning(&warning));
        }
        self.staleness.note_added_files().iter().for_each(|(path, task)| self.warn_of_changed_input(path, task));
        self.report_progress(true);
        self.tidy(true).map_err(trouble)?;
        let ledger = &mut self.staleness.ledger;
        if ledger.is_worth_compacting()
            && conclusion != Conclusion::Left
            && let Err(error) = ledger.compact()
        {
            self.observer.observe(Event::Warning(&format!("old runs were not compacted: {error}")));
        }
        ledger.add(Entry::RunEnded(RunEnd { at_ms: now_ms(), conclusion }));
        ledger.appender().flush().map_err(trouble)?;
        let _ = std::fs::remove_file(run_file(ledger.own_number(), "cancel"));
        let run = ledger.runs.pop().ok_or_else(|| Diagnostic::new("the run was not recorded"))?;
        self.observer.observe(Event::Ended(&run));
        // Freeing millions of small values one by one would only keep the user waiting.
        self.observer.is_last_run().then(|| std::mem::forget((self.plan, self.staleness)));
        Ok(run)
    }

    /// The state can't be kept. Local tasks end with their pipe; cluster jobs go on, unless nobody could ever find them.
    fn abandon(self, error: Diagnostic) -> Diagnostic {
        if self.staleness.ledger.is_wiped() {
            self.cancel_all_now();
        }
        self.observer.observe(Event::Abandoned);
        error
    }
}
