//! The library's stable face: what `flow plan` and `flow run` do, for a program of one's own.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::{env, fmt};

use flow_executors::{Executor, INDEX_VARIABLE};
use serde::Deserialize;

use crate::config::Assignment;
use crate::lang::{self, Diagnostic, Setting};
use crate::launch::{Launch, RunRequest};
use crate::manager::{self, Event};
use crate::state::{Conclusion, Ledger};
use crate::supervisor::{self, DebugRun, SubmittedRun};
use crate::view::forecast::Forecast;

/// The way into the library. Having one proves that this program can serve as its own jobs' worker.
#[derive(Debug)]
pub struct Engine(());

impl Engine {
    /// Call this first in `main`, before reading arguments. Every job starts this program again, and there the call
    /// does the job's work and never returns.
    pub fn start() -> Self {
        let is_internal = |word: &OsStr| crate::cli::command().find_subcommand(word).is_some_and(|it| it.is_hide_set());
        if env::var_os(INDEX_VARIABLE).is_some() && env::args_os().nth(1).is_some_and(|word| is_internal(&word)) {
            std::process::exit(i32::from(crate::cli::main() != ExitCode::SUCCESS));
        }
        Self(())
    }

    /// Reads and checks a workflow file and all that it imports.
    pub fn load(&self, file: impl AsRef<Path>) -> Result<Workflow, Error> {
        let file = file.as_ref().to_owned();
        lang::Workflow::load(&file)?;
        let mut setup = RunRequest::default();
        setup.options.arguments.push(file.as_os_str().as_bytes().into());
        Ok(Workflow { file, setup })
    }
}

/// A workflow file with its params and options. It is planned and run in the current folder.
#[derive(Clone)]
pub struct Workflow {
    file: PathBuf,
    setup: RunRequest,
}

impl Workflow {
    /// As `--NAME VALUE...`: one value, or a list's items. [`Workflow::plan`] and [`Workflow::run`] check them.
    pub fn param(&mut self, name: &str, values: impl IntoIterator<Item = impl AsRef<OsStr>>) -> &mut Self {
        let words: Vec<Vec<u8>> = values.into_iter().map(|value| value.as_ref().as_bytes().to_vec()).collect();
        let (option, as_empty) = (format!("--{name}="), format!("--set={name}="));
        self.setup.options.arguments.retain(|earlier| !earlier.starts_with(option.as_bytes()) && *earlier != as_empty);
        for word in &words {
            self.remember(&option, word);
        }
        if words.is_empty() {
            self.remember(&as_empty, b"");
        }
        self.setup.assignments.retain(|earlier| earlier.name != name);
        self.setup.assignments.push(Assignment { name: name.to_owned(), words });
        self
    }

    /// As `--set NAME=VALUE`: `mem` is for every step, and `align.mem` for one.
    pub fn setting(&mut self, name: &str, value: &str) -> Result<&mut Self, Error> {
        let (step, setting) = match name.rsplit_once('.') {
            Some((step, setting)) => (Some(step.to_owned()), setting),
            None => (None, name),
        };
        self.setup.overrides.set(step, Setting::lookup(setting)?, value.as_bytes())?;
        self.remember(&format!("--set={name}="), value.as_bytes());
        Ok(self)
    }

    /// Adds a step or an output's path to what is made. With none, the workflow's `default` is.
    pub fn target(&mut self, target: impl AsRef<OsStr>) -> &mut Self {
        let target = target.as_ref().as_bytes();
        self.remember(if target.starts_with(b"-") { "./" } else { "" }, target);
        self.setup.targets.push(target.to_vec());
        self
    }

    /// As `-c FILE`.
    pub fn config(&mut self, file: impl AsRef<Path>) -> &mut Self {
        self.remember("--config=", file.as_ref().as_os_str().as_bytes());
        self.setup.config = Some(file.as_ref().to_owned());
        self
    }

    /// Registers an executor under the name `custom`. The setting `executor` says which steps go to it.
    pub fn register(&mut self, executor: impl Executor + 'static) -> &mut Self {
        self.setup.executor = Some(Arc::new(executor));
        self
    }

    /// What a run would do. Changes nothing.
    pub fn plan(&self) -> Result<Plan, Error> {
        let launch = self.launch(Ledger::load()?)?;
        if !launch.preflight.errors.is_empty() {
            return Err(launch.preflight.errors.into());
        }
        serde_json::from_value(Forecast::of(&launch).json()).map_err(|error| Diagnostic::new(error.to_string()).into())
    }

    /// Runs what is not up to date, and returns when all is done that can be. Prints nothing.
    ///
    /// A failed task is no `Err`: it is in the [`Outcome`].
    pub fn run(&self) -> Result<Outcome, Error> {
        supervisor::refuse_if_submitted()?;
        DebugRun::end_abandoned()?;
        let (ledger, holder) = Ledger::load_with_holder(|_| {})?;
        if let Some(run) = holder {
            return Err(run.held_by().into());
        }
        let launch = self.launch(ledger)?;
        let obstacles = launch.obstacles();
        if !obstacles.is_empty() {
            return Err(obstacles.into());
        }
        let mut errors = Vec::new();
        let run = manager::run(launch, &mut |event: Event| match event {
            // From now on this is the run that `flow status` and `flow resume` mean.
            Event::Began(_) => _ = SubmittedRun::forget(),
            Event::Error(error) => errors.push(error.render(false)),
            _ => {}
        })?;
        Ok(Outcome {
            is_complete: run.end.is_some_and(|end| end.conclusion == Conclusion::Done),
            ran: run.total().usage.ran,
            failures: run.failures.into_iter().map(|it| Failure { task: it.name, cause: it.cause }).collect(),
            errors,
        })
    }

    fn launch(&self, ledger: Ledger) -> Result<Launch, Error> {
        let plan = self.setup.plan(lang::Workflow::load(&self.file)?, Vec::new())?;
        Ok(self.setup.check(plan, ledger)?)
    }

    /// Keeps an option as it would be typed, so that `flow resume` and `flow why` work on the run.
    fn remember(&mut self, option: &str, value: &[u8]) {
        self.setup.options.arguments.push([option.as_bytes(), value].concat().into());
    }
}

/// What a run would do.
#[derive(Clone, Debug, Deserialize)]
#[non_exhaustive]
pub struct Plan {
    /// Tasks that are not up to date, among those that are known so far.
    pub to_run: u32,
    pub steps: Vec<PlannedStep>,
}

/// One step of a [`Plan`].
#[derive(Clone, Debug, Deserialize)]
#[non_exhaustive]
pub struct PlannedStep {
    pub name: String,
    /// Its tasks that are known so far.
    pub tasks: u32,
    pub to_run: u32,
    /// The steps that must run before all its tasks are known.
    pub known_after: Vec<String>,
}

/// How a run ended.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[must_use = "a run in which tasks failed is still `Ok`"]
pub struct Outcome {
    /// Whether everything asked for is up to date: nothing failed, and the run was not interrupted.
    pub is_complete: bool,
    /// Tasks that ran and succeeded.
    pub ran: u32,
    pub failures: Vec<Failure>,
    /// Mistakes in the workflow that showed only once some file had been written.
    pub errors: Vec<String>,
}

/// A task that failed in its last attempt.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Failure {
    /// Such as `align[NA12878]`.
    pub task: String,
    pub cause: String,
}

/// Why a workflow was refused, or a run could not go on. It prints as `flow` would print it.
#[derive(Clone)]
pub struct Error(Vec<String>);

impl Error {
    /// One for each mistake.
    pub fn messages(&self) -> &[String] {
        &self.0
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.0.join("\n\n"))
    }
}

/// This is what `?` in `main` shows, so it keeps its line breaks.
impl fmt::Debug for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

impl std::error::Error for Error {}

#[doc(hidden)]
impl From<Vec<Diagnostic>> for Error {
    fn from(diagnostics: Vec<Diagnostic>) -> Self {
        Self(diagnostics.iter().map(|diagnostic| diagnostic.render(false)).collect())
    }
}

#[doc(hidden)]
impl From<Diagnostic> for Error {
    fn from(diagnostic: Diagnostic) -> Self {
        vec![diagnostic].into()
    }
}
