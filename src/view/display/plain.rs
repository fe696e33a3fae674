//! Progress as a few plain lines, for a log file or a pipe.

use std::time::{Duration, Instant};

use rustc_hash::FxHashSet;

use crate::state::{JobCounts, StepProgress};
use crate::view::progress;

/// Lines about the whole run come this often at first, and then ever more rarely.
const FIRST_INTERVAL: Duration = Duration::from_secs(10);
const LONGEST_INTERVAL: Duration = Duration::from_secs(1800);
/// In a workflow with more steps than this, a line for each would be too many.
const MOST_STEPS: usize = 50;

pub struct PlainProgress {
    last_line: Instant,
    interval: Duration,
    finished_steps: FxHashSet<usize>,
    has_told_of_queue: bool,
}

impl PlainProgress {
    pub fn new() -> Self {
        let finished_steps = FxHashSet::default();
        Self { last_line: Instant::now(), interval: FIRST_INTERVAL, finished_steps, has_told_of_queue: false }
    }

    /// The lines that are due: one for each step that has just finished, and now and then one for the whole run.
    pub fn lines(&mut self, steps: &[StepProgress], jobs: &JobCounts, elapsed: f64) -> Vec<String> {
        let mut lines = Vec::new();
        for (index, step) in steps.iter().enumerate() {
            let has_finished = step.remaining() == 0 && !step.is_growing && step.usage.ran + step.failed > 0;
            if has_finished && steps.len() <= MOST_STEPS && self.finished_steps.insert(index) {
                lines.push(format!("{}: {}", step.name, progress::counts(step)));
            }
        }
        if self.last_line.elapsed() >= self.interval || jobs.is_held_by_scheduler && !self.has_told_of_queue {
            (self.last_line, self.interval) = (Instant::now(), (self.interval * 2).min(LONGEST_INTERVAL));
            self.has_told_of_queue |= jobs.is_held_by_scheduler;
            lines.push(progress::headline(steps, jobs, elapsed));
        }
        lines
    }
}
