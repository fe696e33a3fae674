//! The last lines of a run: how it ended, and what to do next.

use console::Style;
use rustc_hash::FxHashSet;

use super::advice::Adviser;
use crate::plan::Plan;
use crate::state::{Conclusion, Run};
use crate::view::{counted, failure, painted};

/// What those lines need from the plan, which the end of a run no longer shows.
#[derive(Default)]
pub struct Closing {
    is_limited: bool,
    /// The steps that were asked for, and had no task when the run began.
    taskless_steps: Vec<String>,
    adviser: Adviser,
}

impl Closing {
    pub fn new(plan: &Plan) -> Self {
        let taskless_steps = plan.taskless_targets().map(|step| step.name.clone()).collect();
        Self { is_limited: plan.is_limited(), taskless_steps, adviser: Adviser::new(plan) }
    }

    /// `took` is the run's duration, and `used_queue` whether it had cluster jobs.
    pub fn lines(&self, run: &Run, took: &str, used_queue: bool) -> Vec<String> {
        let total = run.total();
        let so_far = format!("{} of {} done", total.done, counted(total.total, "task"));
        match run.end.map_or(Conclusion::Left, |end| end.conclusion) {
            Conclusion::Done => self.done(run, took, used_queue),
            Conclusion::Failed => failed(run, took),
            Conclusion::Cancelled if !run.start.has_request() => Vec::new(),
            Conclusion::Cancelled => vec![format!("cancelled: {so_far}. Go on with `flow resume`.")],
            Conclusion::Left => {
                let jobs = match run.jobs.queued + run.jobs.running {
                    0 => String::new(),
                    jobs => format!(" {} going on; `flow cancel` ends them.", counted(jobs, "job")),
                };
                vec![format!("stopped: {so_far}.{jobs} Go on with `flow resume`.")]
            }
        }
    }

    fn done(&self, run: &Run, took: &str, used_queue: bool) -> Vec<String> {
        let with_tasks: FxHashSet<&String> =
            run.steps.iter().filter(|it| it.total > 0 || it.is_growing).map(|it| &it.name).collect();
        let taskless = self.taskless_steps.iter().filter(|name| !with_tasks.contains(name));
        let mut lines: Vec<String> =
            taskless.map(|name| format!("{name}: no tasks, since its `for` and `when` lines leave none")).collect();
        let total = run.total();
        let counts = match (total.usage.ran, total.done.saturating_sub(total.usage.ran)) {
            (0, 0) => "nothing ran".to_owned(),
            (0, fresh) => format!("nothing ran; {} up to date", counted(fresh, "task")),
            (ran, 0) => format!("{} ran in {took}", counted(ran, "task")),
            (ran, fresh) => format!("{} ran in {took}; {fresh} up to date", counted(ran, "task")),
        };
        let waiting = match total.remaining() {
            left @ 1.. if self.is_limited => {
                format!("; {left} wait, because of --limit: `flow resume --limit none` runs them")
            }
            _ => String::new(),
        };
        lines.push(format!("{}: {counts}{waiting}", painted("done", Style::new().green().bold())));
        lines.extend(self.adviser.advice(&run.steps, used_queue));
        lines
    }
}

fn failed(run: &Run, took: &str) -> Vec<String> {
    let total = run.total();
    let what = match total.failed {
        0 => counted(run.failures.len().max(1) as u64, "error"),
        failed => format!("{} failed", counted(failed, "task")),
    };
    let not_run = match total.remaining() + total.blocked {
        0 => String::new(),
        count => format!(", {count} not run"),
    };
    vec![
        format!("{}: {what}, {} done{not_run}, in {took}", painted("failed", Style::new().red().bold()), total.done),
        failure::summary(&run.failures).trim_end().to_owned(),
        "Fix the cause, then go on with `flow resume`. What is done stays done.".to_owned(),
    ]
}
