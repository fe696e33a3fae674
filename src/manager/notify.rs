//! Tells the user, by e-mail or by a command of theirs, how a run ended.

use std::io::Write;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use crate::config::Notify;
use crate::lang::describe;
use crate::state::{Conclusion, Run};

const TIME_LIMIT: Duration = Duration::from_secs(60);
const MOST_FAILURES_NAMED: usize = 10;

pub fn send(notify: &Notify, run: &Run) -> Result<(), String> {
    let outcome = match run.end.map(|end| end.conclusion) {
        Some(Conclusion::Done) => "done",
        Some(Conclusion::Failed) => "failed",
        _ => "cancelled",
    };
    let total = run.total();
    let summary = format!("{} of {} tasks done, {} failed", total.done, total.total, total.failed);
    let failures = run.failures.iter().take(MOST_FAILURES_NAMED).map(|it| format!("- {}: {}\n", it.name, it.cause));
    // Some mail programs take a line that starts with a tilde for a command.
    let body = format!(
        "Run {} in {:?}: {outcome}.\n{summary}.\n{}",
        run.start.number,
        run.start.root,
        failures.collect::<String>()
    );
    let body = body.replace("\n~", "\n ~");

    let mut command = Command::new(if matches!(notify, Notify::Email(_)) { "mail" } else { "bash" });
    match notify {
        Notify::Email(address) => command.args(["-s", &format!("flow: {outcome}, {summary}"), address]),
        Notify::Command(script) => command.args(["-c", script]),
    };
    command.env("FLOW_OUTCOME", outcome).env("FLOW_SUMMARY", &summary).env("FLOW_RUN", run.start.number.to_string());
    let program = command.get_program().display().to_string();
    let failure = |problem: String| format!("`notify` did not go through: {program}: {problem}");
    let mut child = command.stdin(Stdio::piped()).spawn().map_err(|error| failure(describe(&error)))?;
    let _ = child.stdin.take().map(|mut input| input.write_all(&body.as_bytes()[..body.len().min(32 << 10)]));
    let since = Instant::now();
    while since.elapsed() < TIME_LIMIT {
        match child.try_wait().map_err(|error| failure(describe(&error)))? {
            Some(status) if status.success() => return Ok(()),
            Some(status) => return Err(failure(status.to_string())),
            None => std::thread::sleep(Duration::from_millis(10)),
        }
    }
    let _ = child.kill().and_then(|()| child.wait());
    Err(failure("it took over a minute".into()))
}
