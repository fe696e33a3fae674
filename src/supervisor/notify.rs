//! Tells the user, by e-mail or by a command of theirs, how a run ended.

use std::io::{self, Seek, Write};
use std::process::Command;
use std::time::{Duration, Instant};

use crate::config::Notify;
use crate::lang::{Diagnostic, describe};
use crate::launch::Launch;
use crate::state::{Conclusion, Run};

const TIME_LIMIT: Duration = Duration::from_secs(60);
const MOST_NAMED: usize = 10;

pub struct Notifier {
    notify: Option<Notify>,
    /// An earlier manager began the work, so the user is told of its end even if this one runs no task.
    is_continuation: bool,
    /// Failures that the user has been told of, and needn't be again.
    known_failures: Vec<(String, String)>,
}

fn conclusion_of(run: &Run) -> Conclusion {
    run.end.map_or(Conclusion::Left, |end| end.conclusion)
}

fn failures_of(run: &Run) -> Vec<(String, String)> {
    let mut failures: Vec<_> = run.failures.iter().map(|it| (it.name.clone(), it.cause.clone())).collect();
    failures.sort_unstable();
    failures
}

impl Notifier {
    /// `flow resume` may be run by cron, so with `is_resume` the same failures as last time are not reported again.
    pub fn new(launch: &Launch, is_resume: bool) -> Self {
        let last = launch.staleness.ledger.last_run();
        Self {
            notify: launch.plan.pools.config.notify.clone(),
            is_continuation: last.is_some_and(|last| conclusion_of(last) == Conclusion::Left),
            known_failures: last.filter(|_| is_resume).map(failures_of).unwrap_or_default(),
        }
    }

    pub(super) fn for_submitted(notify: Option<Notify>) -> Self {
        Self { notify, is_continuation: true, known_failures: Vec::new() }
    }

    pub fn ended(&self, run: &Run) {
        let (total, failures) = (run.total(), failures_of(run));
        let (outcome, is_news) = match conclusion_of(run) {
            Conclusion::Done => ("done", false),
            Conclusion::Failed => ("failed", failures != self.known_failures),
            Conclusion::Cancelled => ("cancelled", true),
            Conclusion::Left => return,
        };
        if is_news || self.is_continuation || total.usage.ran > 0 {
            let summary = format!("{} of {} tasks done, {} failed", total.done, total.total, total.failed);
            let details = failures.iter().take(MOST_NAMED).map(|(name, cause)| format!("- {name}: {cause}\n"));
            self.send(outcome, &summary, &details.collect::<String>());
        }
    }

    /// The manager itself could not go on.
    pub fn stopped(&self, errors: &[Diagnostic]) {
        let details: String = errors.iter().take(MOST_NAMED).map(|error| error.render(false) + "\n").collect();
        self.send("stopped", "the manager could not go on", &details);
    }

    fn send(&self, outcome: &str, summary: &str, details: &str) {
        let subject = format!("flow: {outcome}, {summary}");
        let (program, arguments) = match &self.notify {
            None => return,
            Some(Notify::Email(address)) => ("mail", vec!["-s", &subject, address]),
            Some(Notify::Command(script)) => ("bash", vec!["-c", script]),
        };
        let mut command = Command::new(program);
        command.args(arguments).env("FLOW_OUTCOME", outcome).env("FLOW_SUMMARY", summary);
        let folder = std::env::current_dir().unwrap_or_default();
        let body = format!("The run in {}: {outcome}; {summary}.\n{details}", folder.display());
        // Some mail programs take a line that starts with a tilde for a command, and a lone dot for the end.
        if let Err(error) = run_with_input(&mut command, &body.replace("\n~", "\n ~").replace("\n.", "\n .")) {
            let _ = writeln!(io::stderr(), "warning: `notify` did not go through: {program}: {}", describe(&error));
        }
    }
}

fn run_with_input(command: &mut Command, input: &str) -> io::Result<()> {
    // A file, since a pipe that the program never reads could block us.
    let mut file = tempfile::tempfile()?;
    file.write_all(input.as_bytes())?;
    file.rewind()?;
    let mut child = command.stdin(file).spawn()?;
    let since = Instant::now();
    while since.elapsed() < TIME_LIMIT {
        match child.try_wait()? {
            Some(status) if status.success() => return Ok(()),
            Some(status) => return Err(io::Error::other(status.to_string())),
            None => std::thread::sleep(Duration::from_millis(10)),
        }
    }
    child.kill().and_then(|()| child.wait())?;
    Err(io::Error::other("it took over a minute"))
}
