//! How far a run has come, as text and as JSON.

use console::Style;
use serde_json::json;

use super::table::lined_up;
use super::{counted, failure, painted, quoted, roughly};
use crate::record::now_ms;
use crate::state::{Conclusion, JobCounts, Liveness, Run, StepProgress};

const BAR_WIDTH: usize = 24;

/// Such as `3/8 done, 2 running, 1 failed`.
pub fn counts(step: &StepProgress) -> String {
    let others =
        [(step.running, "running"), (step.queued, "queued"), (step.failed, "failed"), (step.blocked, "blocked")];
    let others: String =
        others.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!(", {count} {what}")).collect();
    format!("{}/{}{} done{others}", step.done, step.total, if step.is_growing { "+" } else { "" })
}

/// From the work that is left and the rate at which work has been done. `None` until every step has shown its pace.
fn time_left(steps: &[StepProgress], elapsed: f64) -> Option<f64> {
    let left = |step: &StepProgress| match step.remaining() {
        0 => Some(0.0),
        remaining => Some((f64::from(remaining) - f64::from(step.running) / 2.0) * step.usage.mean_seconds()?),
    };
    let total = StepProgress::sum(steps);
    // A step of a task or two is too small to hold the estimate up.
    let is_minor = |step: &&StepProgress| step.usage.ran == 0 && step.remaining() * 50 < total.remaining();
    let work: f64 = steps.iter().filter(|step| !is_minor(step)).map(left).sum::<Option<f64>>()?;
    (total.usage.ran > 0 && work > 0.0).then(|| work * elapsed / (total.usage.wall_us.max(1) as f64 / 1e6))
}

pub fn headline(steps: &[StepProgress], jobs: &JobCounts, elapsed: f64) -> String {
    let mut parts = vec![counts(&StepProgress::sum(steps))];
    if jobs.limit > 0 {
        parts.push(format!("jobs: {} running, {} queued, of at most {}", jobs.running, jobs.queued, jobs.limit));
    }
    parts.extend(time_left(steps, elapsed).map(|left| format!("about {} left", roughly(left.ceil()))));
    parts.extend(jobs.remark.as_deref().map(super::harmless));
    parts.join("; ")
}

fn bar(step: &StepProgress) -> String {
    let cells = |count: u32| (count as usize * BAR_WIDTH).checked_div(step.total as usize).unwrap_or(0);
    let failed = cells(step.failed).max(usize::from(step.failed > 0));
    let done = cells(step.done).min(BAR_WIDTH - failed);
    let running = cells(step.running).max(usize::from(step.running > 0)).min(BAR_WIDTH - failed - done);
    let style = Style::new;
    let parts = [("#", done, style().green()), ("x", failed, style().red()), (">", running, style().cyan())];
    let filled: String = parts.into_iter().map(|(mark, count, style)| painted(&mark.repeat(count), style)).collect();
    format!("[{filled}{}]", painted(&".".repeat(BAR_WIDTH - done - failed - running), style().dim()))
}

fn is_shown(step: &&StepProgress) -> bool {
    step.total > 0 || step.is_growing
}

/// A bar for each step and a line for the whole, cut to a terminal of this size.
pub fn bars(steps: &[StepProgress], jobs: &JobCounts, elapsed: f64, height: usize, width: usize) -> String {
    let mut shown: Vec<(usize, &StepProgress)> = steps.iter().filter(is_shown).enumerate().collect();
    let (all, room) = (shown.len(), height.saturating_sub(4).clamp(1, 20));
    shown.sort_by_key(|(_, step)| (step.running + step.queued == 0, step.failed == 0, step.remaining() == 0));
    shown.truncate(room);
    shown.sort_by_key(|(position, _)| *position);
    let row = |(_, step): &(usize, &StepProgress)| {
        let name = console::truncate_str(&step.name, 24, "~").into_owned();
        if width >= 72 { vec![name, bar(step), counts(step)] } else { vec![name, counts(step)] }
    };
    let mut text = lined_up(&shown.iter().map(row).collect::<Vec<_>>(), 0);
    if all > room {
        text += &format!("and {}\n", counted((all - room) as u64, "more step"));
    }
    let whole = headline(steps, &JobCounts { remark: None, ..jobs.clone() }, elapsed);
    text += &format!("[{}] {whole}\n{}", roughly(elapsed), super::harmless(jobs.remark.as_deref().unwrap_or_default()));
    text.lines().map(|line| console::truncate_str(line, width.saturating_sub(1), "")).collect::<Vec<_>>().join("\n")
}

pub fn table(steps: &[StepProgress]) -> String {
    let number = |count: u32| if count == 0 { "-".to_owned() } else { count.to_string() };
    let row = |step: &StepProgress| {
        let total = format!("{}{}", step.total, if step.is_growing { "+" } else { "" });
        let waiting = step.remaining().saturating_sub(step.running + step.queued) + step.blocked;
        let counts = [step.done, step.running, step.queued, waiting, step.failed].map(number);
        [step.name.clone(), total].into_iter().chain(counts).collect()
    };
    let header = ["step", "tasks", "done", "running", "queued", "waiting", "failed"].map(str::to_owned).to_vec();
    lined_up(&[header].into_iter().chain(steps.iter().filter(is_shown).map(row)).collect::<Vec<_>>(), 6)
}

pub fn state_of(run: &Run) -> &'static str {
    match (run.end.map(|end| end.conclusion), run.liveness()) {
        (Some(Conclusion::Done), _) => "done",
        (Some(Conclusion::Failed), _) => "failed",
        (Some(Conclusion::Cancelled), _) => "cancelled",
        (None, Liveness::Alive | Liveness::Unproved) => "running",
        _ => "stopped",
    }
}

pub fn command_of(run: &Run) -> String {
    run.start.arguments.iter().fold("flow run".to_owned(), |line, word| format!("{line} {}", quoted(&word.to_string())))
}

pub fn text(run: &Run) -> String {
    let state = state_of(run);
    let elapsed = run.end.map_or_else(now_ms, |end| end.at_ms).saturating_sub(run.start.at_ms) as f64 / 1000.0;
    let mut text = format!("run {}: {state}: {}\n{}", run.start.number, command_of(run), table(&run.steps));
    match state {
        "running" => text += &format!("[{}] {}\n", roughly(elapsed), headline(&run.steps, &run.jobs, elapsed)),
        "done" => text += &format!("It took {}.\n", roughly(elapsed)),
        _ => {}
    }
    if !run.failures.is_empty() {
        text += &format!("Failed:\n{}See a task's output with `flow logs TASK`.\n", failure::summary(&run.failures));
    }
    if !matches!(state, "running" | "done") {
        text += "Go on with `flow resume`.\n";
    }
    text
}

pub fn json(run: &Run) -> serde_json::Value {
    let counts = |step: &StepProgress| {
        let StepProgress { name, total, done, running, queued, failed, blocked, .. } = step;
        json!({"name": name, "total": total, "done": done, "ran": step.usage.ran, "running": running, "queued": queued, "failed": failed, "blocked": blocked})
    };
    let failure = |it: &crate::state::Failure| json!({"task": it.name, "cause": it.cause, "message": it.message});
    let mut whole = counts(&run.total());
    whole["name"] = command_of(run).into();
    whole["run"] = run.start.number.into();
    whole["state"] = state_of(run).into();
    whole["steps"] = run.steps.iter().filter(is_shown).map(counts).collect();
    whole["jobs"] = json!({"running": run.jobs.running, "queued": run.jobs.queued, "limit": run.jobs.limit, "remark": run.jobs.remark});
    whole["failures"] = run.failures.iter().map(failure).collect();
    whole
}
