//! Shows a run as it goes: live bars on a terminal, and a few plain lines anywhere else.

use std::time::{Duration, Instant};

use bstr::ByteSlice;
use console::{Style, Term};
use flow_executors::units;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use rustc_hash::{FxHashMap, FxHashSet};

use super::likeness::likeness;
use super::{advice, counted, failure, is_coloured, painted, print, progress, roughly, tell};
use crate::config::Needs;
use crate::lang::{Setting, Value};
use crate::manager::{Event, Observer};
use crate::plan::{Plan, State};
use crate::record::{Outcome, TaskResult};
use crate::state::{Conclusion, JobCounts, Run, StepProgress};

const MOST_FAILURES_IN_FULL: usize = 5;
const MOST_RETRIES_TOLD: u32 = 10;
/// Plain lines come this often at first, and then ever more rarely.
const FIRST_INTERVAL: Duration = Duration::from_secs(10);
const LONGEST_INTERVAL: Duration = Duration::from_secs(1800);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Verbosity {
    Quiet,
    #[default]
    Normal,
    /// With what the tasks print.
    Verbose,
}

pub struct Display {
    verbosity: Verbosity,
    /// On a terminal.
    live: Option<ProgressBar>,
    began: Instant,
    next_line: Instant,
    interval: Duration,
    finished_steps: FxHashSet<usize>,
    has_told_of_queue: bool,
    kinds_of_failure: FxHashSet<String>,
    retries_told: u32,
    /// What each task has printed since its last line break.
    unfinished_lines: FxHashMap<String, Vec<u8>>,
    is_limited: bool,
    /// The steps that were asked for, and had no task when the run began.
    taskless_steps: Vec<String>,
    remarks_told: FxHashSet<String>,
    /// The steps that one line in the config can't describe.
    irregular_steps: FxHashSet<String>,
    is_on_cluster: bool,
}

impl Display {
    pub fn new(verbosity: Verbosity) -> Self {
        let target = ProgressDrawTarget::stderr();
        let live = (verbosity != Verbosity::Quiet && !target.is_hidden()).then(|| {
            let style = ProgressStyle::with_template("{msg}").unwrap_or_else(|_| ProgressStyle::default_spinner());
            ProgressBar::with_draw_target(None, target).with_style(style)
        });
        Self {
            verbosity,
            live,
            began: Instant::now(),
            next_line: Instant::now() + FIRST_INTERVAL,
            interval: FIRST_INTERVAL,
            finished_steps: FxHashSet::default(),
            has_told_of_queue: false,
            kinds_of_failure: FxHashSet::default(),
            retries_told: 0,
            unfinished_lines: FxHashMap::default(),
            is_limited: false,
            taskless_steps: Vec::new(),
            remarks_told: FxHashSet::default(),
            irregular_steps: FxHashSet::default(),
            is_on_cluster: false,
        }
    }

    fn above_bars(&self, write: impl FnOnce()) {
        match &self.live {
            Some(live) => live.suspend(write),
            None => write(),
        }
    }

    fn say(&self, line: &str) {
        if self.verbosity != Verbosity::Quiet {
            self.above_bars(|| tell(line));
        }
    }

    fn say_once(&mut self, label: &str, style: Style, remark: &str) {
        if self.remarks_told.insert(remark.to_owned()) {
            self.say(&format!("{}: {remark}", painted(label, style.bold())));
        }
    }

    fn begin(&mut self, plan: &Plan) {
        self.irregular_steps = advice::irregular_steps(plan);
        self.is_limited = plan.is_limited();
        self.taskless_steps = plan.taskless_targets().map(|step| step.name.clone()).collect();
        lowered_settings(plan).into_iter().for_each(|line| self.observe(Event::Note(&line)));
        let census = plan.dag().census.clone();
        let (total, done) =
            census.iter().fold((0, 0), |(total, done), it| (total + it.total(), done + it.count(State::Done)));
        let is_growing = census.iter().any(|census| census.unexpanded > 0);
        if total > done || is_growing {
            let known = format!("{}{}", counted(total, "task"), if is_growing { " so far" } else { "" });
            let file = plan.workflow.sources.first().map_or("", |source| &source.path);
            let fresh = if done > 0 { format!(", {done} up to date") } else { String::new() };
            self.say(&format!("{file}: {known}{fresh}, on {}", plan.pools.main));
        }
    }

    fn show_progress(&mut self, steps: &[StepProgress], jobs: &JobCounts) {
        let elapsed = self.began.elapsed().as_secs_f64();
        self.is_on_cluster |= jobs.limit > 0;
        if let Some(live) = &self.live {
            let (height, width) = Term::stderr().size();
            return live.set_message(progress::bars(steps, jobs, elapsed, height.into(), width.into()));
        }
        for (index, step) in steps.iter().enumerate() {
            let has_finished = step.remaining() == 0 && !step.is_growing && step.usage.ran + step.failed > 0;
            if has_finished && steps.len() <= 50 && self.finished_steps.insert(index) {
                self.say(&format!("{}: {}", step.name, progress::counts(step)));
            }
        }
        let is_held_up = jobs.remark.as_ref().is_some_and(|remark| remark.starts_with("job "));
        if Instant::now() >= self.next_line || is_held_up && !self.has_told_of_queue {
            self.interval = (self.interval * 2).min(LONGEST_INTERVAL);
            self.next_line = Instant::now() + self.interval;
            self.has_told_of_queue |= is_held_up;
            self.say(&progress::headline(steps, jobs, elapsed));
        }
    }

    fn show_output(&mut self, name: &str, bytes: &[u8], is_last: bool) {
        let pending = self.unfinished_lines.entry(name.to_owned()).or_default();
        pending.extend_from_slice(bytes);
        let end = if is_last { pending.len() } else { pending.rfind_byte(b'\n').map_or(0, |end| end + 1) };
        let lines: Vec<u8> =
            pending[..end].lines().flat_map(|line| [name.as_bytes(), b"| ", line, b"\n"].concat()).collect();
        pending.drain(..end);
        if pending.is_empty() {
            self.unfinished_lines.remove(name);
        }
        self.above_bars(|| print(lines));
    }

    fn end_output_of(&mut self, result: &TaskResult) {
        if self.unfinished_lines.contains_key(&result.name) {
            self.show_output(&result.name, b"", true);
        }
    }

    fn show_retry(&mut self, result: &TaskResult, needs: &Needs) {
        self.retries_told += 1;
        let more = match result.ended.outcome {
            Outcome::OutOfMemory => needs.resources.total_mem().map(|mem| format!(" with {}", units::size(mem))),
            Outcome::OutOfTime => needs.resources.walltime.map(|time| format!(" with {}", units::duration(time))),
            _ => None,
        };
        match result.ended.outcome {
            _ if self.retries_told > MOST_RETRIES_TOLD => {}
            Outcome::Continues => self.say(&format!("{}: goes on from its checkpoint", result.name)),
            _ => self.say(&format!(
                "{}: {}; it runs again{}",
                result.name,
                failure::cause(result),
                more.unwrap_or_default()
            )),
        }
    }

    fn show_failure(&mut self, result: &TaskResult) {
        let likeness = likeness(&result.name, &result.ended.outcome.to_string(), &failure::message(result));
        if self.kinds_of_failure.len() < MOST_FAILURES_IN_FULL && self.kinds_of_failure.insert(likeness) {
            self.above_bars(|| tell(&failure::in_full(result)));
        }
    }

    fn conclude(&mut self, run: &Run) {
        if let Some(live) = self.live.take() {
            live.finish_and_clear();
            if run.has_news() {
                self.say(progress::table(&run.steps).trim_end());
            }
        }
        let (total, took) = (run.total(), roughly(self.began.elapsed().as_secs_f64()));
        let (green, red) = (Style::new().green().bold(), Style::new().red().bold());
        let fresh = total.done.saturating_sub(total.usage.ran);
        let tally = match (total.usage.ran, fresh) {
            (0, 0) => "nothing ran".to_owned(),
            (0, _) => format!("nothing ran; {} up to date", counted(fresh, "task")),
            (ran, 0) => format!("{} ran in {took}", counted(ran, "task")),
            (ran, _) => format!("{} ran in {took}; {fresh} up to date", counted(ran, "task")),
        };
        match run.end.map_or(Conclusion::Left, |end| end.conclusion) {
            Conclusion::Done => {
                let with_tasks: FxHashSet<&String> =
                    run.steps.iter().filter(|it| it.total > 0 || it.is_growing).map(|it| &it.name).collect();
                for name in self.taskless_steps.iter().filter(|name| !with_tasks.contains(name)) {
                    self.say(&format!("{name}: no tasks, since its `for` and `when` lines leave none"));
                }
                let waiting = if self.is_limited && total.remaining() > 0 {
                    format!("; {} wait, because of --limit: `flow resume --limit none` runs them", total.remaining())
                } else {
                    String::new()
                };
                self.say(&format!("{}: {tally}{waiting}", painted("done", green)));
                if let Some(advice) = advice::on_requests(run, &self.irregular_steps, self.is_on_cluster) {
                    self.say(&advice);
                }
            }
            Conclusion::Failed => {
                let unrun = total.remaining() + total.blocked;
                let unrun = if unrun > 0 { format!(", {unrun} not run") } else { String::new() };
                let what = match total.failed {
                    0 => counted(run.failures.len().max(1) as u64, "error"),
                    failed => format!("{} failed", counted(failed, "task")),
                };
                let counts = format!("{what}, {} done{unrun}, in {took}", total.done);
                tell(&format!("{}: {counts}\n{}", painted("failed", red), failure::summary(&run.failures).trim_end()));
                tell("Fix the cause, then go on with `flow resume`. What is done stays done.");
            }
            Conclusion::Cancelled if run.start.arguments.is_empty() => {}
            Conclusion::Cancelled => self.say(&format!(
                "cancelled: {} of {} done. Go on with `flow resume`.",
                total.done,
                counted(total.total, "task")
            )),
            Conclusion::Left => {
                let jobs = run.jobs.queued + run.jobs.running;
                let going = if jobs > 0 {
                    format!(" {} going on; `flow cancel` ends them.", counted(jobs, "job"))
                } else {
                    String::new()
                };
                self.say(&format!(
                    "stopped: {} of {} done.{going} Go on with `flow resume`.",
                    total.done,
                    counted(total.total, "task")
                ));
            }
        }
    }
}

/// A line for each option that gives some steps less than they ask for themselves.
pub fn lowered_settings(plan: &Plan) -> Vec<String> {
    let line = |setting: Setting| {
        let mut option = Value::None;
        let mut lowered = Vec::new();
        for (index, settings) in
            plan.settings.iter().enumerate().filter(|(index, _)| plan.dag().census[*index].total() > 0)
        {
            let own = settings.overridden.iter().find(|(overridden, _)| *overridden == setting);
            let Some(((_, own), settled)) = own.zip(plan.typical_settings(index)) else { continue };
            let (row, facts) = (plan.values.rows_of(index).first().copied(), |_| Value::Int(1));
            let own = plan.values.value(own, row, Some(&facts)).ok().and_then(|own| setting.accept(own).ok());
            let is_more =
                |own: &Value| crate::lang::eval::compare(own, settled.values.get(setting)).is_some_and(|it| it.is_gt());
            if let Some(own) = own.filter(is_more) {
                lowered.push(format!("{} ({own})", plan.workflow.steps[index].name));
                option = settled.values.get(setting).clone();
            }
        }
        (!lowered.is_empty())
            .then(|| format!("--{} {option} lowers the value of {}", setting.name(), lowered.join(", ")))
    };
    [Setting::Mem, Setting::Walltime, Setting::NumThreads, Setting::Ranks, Setting::Gpus]
        .into_iter()
        .filter_map(line)
        .collect()
}

impl Observer for Display {
    fn observe(&mut self, event: Event) {
        if let Event::Succeeded(result) | Event::Retrying(result, _) | Event::Failed(result) = event {
            self.end_output_of(result);
        }
        match event {
            Event::Began(plan) => self.begin(plan),
            Event::Note(note) => self.say_once("note", Style::new().cyan(), note),
            Event::Warning(warning) => self.say_once("warning", Style::new().yellow(), warning),
            Event::Error(error) => self.above_bars(|| tell(&error.render(is_coloured()))),
            Event::Succeeded(_) => {}
            Event::Retrying(result, needs) => self.show_retry(result, needs),
            Event::Failed(result) => self.show_failure(result),
            Event::Output(name, bytes) => self.show_output(name, bytes, false),
            Event::Progress(steps, jobs) => self.show_progress(steps, jobs),
            Event::Ended(run) => self.conclude(run),
            Event::Abandoned => self.live.take().into_iter().for_each(|live| live.finish_and_clear()),
        }
    }

    fn wants_output(&self) -> bool {
        self.verbosity == Verbosity::Verbose
    }

    fn is_last_run(&self) -> bool {
        true
    }
}
