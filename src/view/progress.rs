//! How far each step has come, as counts, bars and a table.

use console::Style;

use super::table::{lined_up, with_header};
use super::{counted, harmless, painted, roughly};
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

/// Estimated from the tasks that are left and how many run at once. A step with no finished task yet adds nothing.
fn time_left(steps: &[StepProgress], elapsed: f64) -> Option<String> {
    let total = StepProgress::sum(steps);
    let mean_width = total.usage.wall_us as f64 / 1e6 / elapsed;
    // The number running now is the better guide, since time in the queue lowers the mean. But for short tasks, only
    // the mean includes the gaps between them.
    let width = if total.usage.mean_seconds()? < 1.0 { mean_width } else { mean_width.max(total.running.into()) };
    let (mut seconds, mut unmeasured) = (0.0, 0);
    for step in steps.iter().filter(|step| step.remaining() > 0) {
        let tasks = f64::from(step.remaining()) - f64::from(step.running) / 2.0;
        match step.usage.mean_seconds() {
            Some(mean) => seconds += tasks * mean / width.min(step.remaining().into()),
            None => unmeasured += step.remaining(),
        }
    }
    // A task or two among many are too few to matter.
    let bound = if total.is_growing || unmeasured > total.remaining() / 50 { "at least" } else { "about" };
    (seconds.is_finite() && seconds > 0.0)
        .then(|| format!("{bound} {} left", roughly(seconds.ceil()).replace(".0s", "s")))
}

/// Steps by position, each after those that it depends on, and otherwise as they are written.
pub fn dependency_order<'a>(count: usize, before: impl Fn(usize) -> &'a [u32]) -> Vec<usize> {
    let (mut order, mut is_seen) = (Vec::new(), vec![false; count]);
    let mut unvisited: Vec<(usize, bool)> = (0..count).rev().map(|step| (step, false)).collect();
    while let Some((step, is_due)) = unvisited.pop() {
        if is_due {
            order.push(step);
        } else if is_seen.get_mut(step).is_some_and(|is_seen| !std::mem::replace(is_seen, true)) {
            unvisited.push((step, true));
            unvisited.extend(before(step).iter().rev().map(|earlier| (*earlier as usize, false)));
        }
    }
    order
}

/// The steps that have tasks, in the order in which they run.
pub fn shown_steps(steps: &[StepProgress]) -> Vec<&StepProgress> {
    let order = dependency_order(steps.len(), |step| &steps[step].after);
    order.into_iter().map(|step| &steps[step]).filter(|step| step.total > 0 || step.is_growing).collect()
}

pub fn headline(steps: &[StepProgress], jobs: &JobCounts, elapsed: f64) -> String {
    let mut parts = vec![counts(&StepProgress::sum(steps))];
    if jobs.limit > 0 {
        parts.push(format!("jobs: {} running, {} queued, of at most {}", jobs.running, jobs.queued, jobs.limit));
    }
    parts.extend(time_left(steps, elapsed));
    parts.extend(jobs.remark.as_deref().map(harmless));
    format!("[{}] {}", roughly(elapsed), parts.join("; "))
}

fn bar(step: &StepProgress) -> String {
    let cells = |count: u32| (count as usize * BAR_WIDTH).checked_div(step.total as usize).unwrap_or(0);
    let failed = cells(step.failed).clamp(usize::from(step.failed > 0), BAR_WIDTH);
    let done = cells(step.done).min(BAR_WIDTH - failed);
    let running = cells(step.running).max(usize::from(step.running > 0)).min(BAR_WIDTH - failed - done);
    let style = Style::new;
    let parts = [("#", done, style().green()), ("x", failed, style().red()), (">", running, style().cyan())];
    let filled: String = parts.into_iter().map(|(mark, count, style)| painted(&mark.repeat(count), style)).collect();
    format!("[{filled}{}]", painted(&".".repeat(BAR_WIDTH - done - failed - running), style().dim()))
}

/// A bar for each step and a line for the whole, cut to a terminal of this size.
pub fn bars(steps: &[StepProgress], jobs: &JobCounts, elapsed: f64, height: usize, width: usize) -> String {
    let mut shown: Vec<(usize, &StepProgress)> = shown_steps(steps).into_iter().enumerate().collect();
    let (all, room) = (shown.len(), height.saturating_sub(6).clamp(1, 20));
    shown.sort_by_key(|(_, step)| (step.running == 0, step.failed == 0, step.queued == 0, step.remaining() == 0));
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
    let whole = headline(steps, jobs, elapsed);
    text += &if whole.len() < width { whole } else { whole.replacen("; ", "\n", 3) };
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
    with_header(&header, shown_steps(steps).into_iter().map(row), 6)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::state::StepUsage;

    fn step(name: &str, after: &[u32], [total, done, running]: [u32; 3]) -> StepProgress {
        let usage = StepUsage { ran: done, wall_us: u64::from(done) * 60_000_000, ..StepUsage::default() };
        StepProgress { name: name.into(), after: after.into(), total, done, running, usage, ..StepProgress::default() }
    }

    #[test]
    fn time_in_the_queue_does_not_stretch_the_estimate() {
        let align = step("align", &[], [115, 10, 10]);
        assert_eq!(time_left(std::slice::from_ref(&align), 7200.0).unwrap(), "about 10m left");
        assert_eq!(time_left(&[align, step("call", &[0], [115, 0, 0])], 7200.0).unwrap(), "at least 10m left");
        assert_eq!(time_left(&[step("align", &[], [115, 0, 10])], 30.0), None);
    }

    #[test]
    fn steps_come_after_those_they_need_even_in_a_cycle() {
        let steps = [("qc", &[2][..]), ("index", &[]), ("align", &[1, 3]), ("tune", &[2])];
        let steps = steps.map(|(name, after)| step(name, after, [1, 0, 0]));
        let names: Vec<&str> = shown_steps(&steps).iter().map(|step| step.name.as_str()).collect();
        assert_eq!(names, ["index", "tune", "align", "qc"]);
    }
}
