//! How far each step has come, as counts, bars and a table.

use console::Style;

use super::table::{lined_up, with_header};
use super::{counted, painted, roughly};
use crate::state::{JobCounts, StepProgress};

const BAR_WIDTH: usize = 24;

/// Such as `3/8 done, 2 running, 1 failed`.
pub fn counts(step: &StepProgress) -> String {
    let others =
        [(step.running, "running"), (step.queued, "queued"), (step.failed, "failed"), (step.blocked, "blocked")];
    let others: String =
        others.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!(", {count} {what}")).collect();
    format!("{}/{}{} done{others}", step.done, step.total, if step.is_growing { "+" } else { "" })
}

/// From the work that is left and how much is done at once. `None` until every step has shown its pace.
fn time_left(steps: &[StepProgress], elapsed: f64) -> Option<f64> {
    let total = StepProgress::sum(steps);
    let mean_width = total.usage.wall_us as f64 / 1e6 / elapsed;
    // Time in the queue lowers the mean, but only the mean shows what passes between short tasks.
    let width = if total.usage.mean_seconds()? < 1.0 { mean_width } else { mean_width.max(total.running.into()) };
    let mut seconds = 0.0;
    for step in steps.iter().filter(|step| step.remaining() > 0) {
        // A step of a task or two is too small to hold the estimate up.
        if step.usage.ran == 0 && step.remaining() * 50 < total.remaining() {
            continue;
        }
        let tasks = f64::from(step.remaining()) - f64::from(step.running) / 2.0;
        seconds += tasks * step.usage.mean_seconds()? / width.min(step.remaining().into());
    }
    Some(seconds).filter(|seconds| seconds.is_finite() && *seconds > 0.0)
}

pub fn headline(steps: &[StepProgress], jobs: &JobCounts, elapsed: f64) -> String {
    let mut parts = vec![counts(&StepProgress::sum(steps))];
    if jobs.limit > 0 {
        parts.push(format!("jobs: {} running, {} queued, of at most {}", jobs.running, jobs.queued, jobs.limit));
    }
    parts.extend(
        time_left(steps, elapsed).map(|left| format!("about {} left", roughly(left.ceil()).replace(".0s", "s"))),
    );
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

pub fn is_shown(step: &&StepProgress) -> bool {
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
    let header = ["step", "tasks", "done", "running", "queued", "waiting", "failed"];
    with_header(&header, steps.iter().filter(is_shown).map(row), 6)
}
