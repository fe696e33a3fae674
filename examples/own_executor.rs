//! Plans and runs a workflow on an executor of one's own, which starts each job at the lowest priority.
//!
//!     cargo run --example own_executor workflows/wordcount.flow top=5

use std::process::ExitCode;

use flow::executors::local::Local;
use flow::executors::{Ending, Executor, JobId, JobRef, JobState, Layout, Site, Submission, SubmitError, Unanswered};

/// An executor for a cloud or a batch system would call its service where this one calls `Local`.
#[derive(Default)]
struct Polite(Local);

fn politely(submission: &Submission) -> Submission {
    let mut polite = submission.clone();
    polite.command.splice(..0, ["nice", "-n", "19"].map(Into::into));
    polite
}

impl Executor for Polite {
    fn site(&self) -> Site {
        self.0.site()
    }

    fn script(&self, submission: &Submission) -> Result<String, SubmitError> {
        self.0.script(&politely(submission))
    }

    fn launcher(&self, layout: &Layout) -> Vec<String> {
        self.0.launcher(layout)
    }

    fn submit(&self, submission: &Submission) -> Result<Vec<JobId>, SubmitError> {
        self.0.submit(&politely(submission))
    }

    fn find(&self, name: &str, count: u32) -> Result<Option<Vec<JobId>>, Unanswered> {
        self.0.find(name, count)
    }

    fn status(&self, jobs: &[JobRef]) -> Result<Vec<JobState>, Unanswered> {
        self.0.status(jobs)
    }

    fn ending(&self, job: &JobRef) -> Ending {
        self.0.ending(job)
    }

    fn cancel(&self, jobs: &[JobRef]) -> Result<(), Unanswered> {
        self.0.cancel(jobs)
    }
}

fn main() -> Result<ExitCode, Box<dyn std::error::Error>> {
    const USAGE: &str = "usage: own_executor FILE [PARAM=VALUE]...";
    let engine = flow::Engine::start();
    let mut arguments = std::env::args_os().skip(1);

    let mut workflow = engine.load(arguments.next().ok_or(USAGE)?)?;
    for argument in arguments {
        let (name, value) = argument.to_str().and_then(|text| text.split_once('=')).ok_or(USAGE)?;
        workflow.param(name, [value]);
    }
    workflow.register(Polite::default()).setting("executor", "custom")?;

    for step in workflow.plan()?.steps {
        println!("{}: {} of {} to run", step.name, step.to_run, step.tasks);
    }

    let outcome = workflow.run()?;
    println!("{} ran", outcome.ran);
    for failure in &outcome.failures {
        println!("{} failed: {}", failure.task, failure.cause);
    }
    for error in &outcome.errors {
        eprintln!("{error}");
    }
    Ok(if outcome.is_complete { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
