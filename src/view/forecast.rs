//! What a run would do: which tasks and why, in how many jobs, asking for what.

use std::collections::BTreeMap;
use std::rc::Rc;

use flow_executors::{Kind as Executor, Resources, Submission, units};
use serde_json::json;

use super::table::lined_up;
use super::{counted, roughly};
use crate::lang::{Id, Setting};
use crate::manager::{Launch, quota_of};
use crate::plan::{Kind, Plan, Settled, State};
use crate::record::{JobFiles, STATE_FOLDER, as_path};
use crate::schedule::Shape;
use crate::state::{Reason, Verdict};

const MOST_REASONS: usize = 3;

#[derive(Default)]
struct StepForecast {
    name: String,
    tasks: u32,
    up_to_date: u32,
    in_flight: u32,
    to_run: Vec<Id>,
    /// The steps that must run before all its tasks are known.
    known_after: Vec<String>,
    /// Each with a count.
    reasons: BTreeMap<String, u32>,
    settled: Option<Rc<Settled>>,
    /// How many jobs at most, what each asks for, and how many tasks can run at once.
    jobs: u32,
    shape: Option<Shape>,
    width: u32,
    mean_seconds: Option<f64>,
}

pub struct Forecast<'a> {
    plan: &'a Plan,
    steps: Vec<StepForecast>,
}

/// Whether each node can run, which it can't if it is beyond `--limit` or needs a task that is.
fn within_limit(plan: &Plan) -> Vec<bool> {
    let dag = plan.dag();
    let mut is_within = vec![true; dag.ids().len()];
    let is_kept_back = |id: &Id| dag[*id].kind == Kind::Task && !dag[*id].has_ended() && plan.is_beyond_limit(*id);
    let mut unvisited: Vec<Id> = dag.ids().filter(|id| plan.is_limited() && is_kept_back(id)).collect();
    while let Some(id) = unvisited.pop() {
        if std::mem::replace(&mut is_within[id as usize], false) {
            let mut dependents = dag.dependents(id);
            unvisited
                .extend(std::iter::from_fn(|| dag.next_dependent(&mut dependents)).map(|(dependent, _)| dependent));
        }
    }
    is_within
}

impl<'a> Forecast<'a> {
    pub fn of(launch: &'a Launch) -> Self {
        let Launch { plan, preflight, judge, .. } = launch;
        let (dag, is_within, usage) = (plan.dag(), within_limit(plan), judge.ledger.usage_by_step());
        let named = |step: &crate::lang::Step| StepForecast { name: step.name.clone(), ..Default::default() };
        let mut steps: Vec<StepForecast> = plan.workflow.steps.iter().map(named).collect();
        let in_flight = preflight.others.iter().filter(|(_, verdict)| matches!(verdict, Verdict::InFlight(_)));
        let in_flight: rustc_hash::FxHashSet<Id> = in_flight.map(|(task, _)| *task).collect();
        for id in dag.ids().filter(|id| dag[*id].is_wanted && !dag[*id].has_ended()) {
            let step = &mut steps[dag[id].step as usize];
            match dag[id].kind {
                Kind::Task if in_flight.contains(&id) => step.in_flight += 1,
                Kind::Task if is_within[id as usize] => step.to_run.push(id),
                _ => {}
            }
        }
        for (task, reason) in preflight.reasons.iter().filter(|(task, _)| is_within[*task as usize]) {
            *steps[plan.step_of(*task)].reasons.entry(reason.to_string()).or_default() += 1;
        }
        for (index, step) in steps.iter_mut().enumerate() {
            (step.tasks, step.up_to_date) = (dag.census[index].total(), dag.census[index].count(State::Done));
            step.known_after = super::tasks::known_after(plan, index).unwrap_or_default();
            let has_run = |task: &&Id| judge.ledger.has_earlier_runs() && judge.ledger.has_result(plan.key(**task));
            let later =
                step.to_run.iter().filter(|task| dag[**task].state == State::Waiting).filter(has_run).count() as u32;
            let new = (step.to_run.len() as u32).saturating_sub(later + step.reasons.values().sum::<u32>());
            let general =
                [(Reason::New.to_string(), new), ("a task before it runs, and may change its inputs".into(), later)];
            step.reasons.extend(general.into_iter().filter(|(_, count)| *count > 0));
            step.mean_seconds = usage.get(step.name.as_str()).and_then(|usage| usage.mean_seconds());
            step.settled =
                step.to_run.first().and_then(|task| plan.settled(*task).ok()).or_else(|| plan.typical_settings(index));
            step.estimate_jobs(plan);
        }
        steps.retain(|step| step.tasks > 0 || !step.known_after.is_empty());
        drop(dag);
        Self { plan, steps }
    }

    pub fn to_run(&self) -> u32 {
        self.steps.iter().map(|step| step.to_run.len() as u32).sum()
    }

    /// Open jobs serve one step after another, so only the widest step's count.
    fn jobs(&self) -> u32 {
        let mut shared: Vec<(&Shape, u32)> = Vec::new();
        let mut bundled = 0;
        for (step, shape) in self.steps.iter().filter_map(|step| Some((step, step.shape.as_ref()?))) {
            let size = |shape: &Shape| Resources { walltime: None, ..shape.resources.clone() };
            match shared.iter_mut().find(|(known, _)| size(known) == size(shape)) {
                _ if !step.is_auto() => bundled += step.jobs,
                Some((_, jobs)) => *jobs = step.jobs.max(*jobs),
                None => shared.push((shape, step.jobs)),
            }
        }
        bundled + shared.iter().map(|(_, jobs)| jobs).sum::<u32>()
    }

    /// By each step's past durations or else its walltime, with whether any walltime had to stand in.
    fn core_hours(&self) -> Option<(f64, bool)> {
        let mut sum = (0.0, false);
        for step in self.steps.iter().filter(|step| !step.to_run.is_empty()) {
            let needs = &step.settled.as_ref()?.needs;
            let seconds = step.mean_seconds.or(needs.resources.walltime.map(|walltime| walltime as f64))?;
            let hours = seconds / 3600.0 * f64::from(needs.total_cores()) * step.to_run.len() as f64;
            sum = (sum.0 + hours, sum.1 || step.mean_seconds.is_none());
        }
        Some(sum)
    }

    /// Without time spent in the queue. `None` unless every step that will run has run before.
    fn expected_seconds(&self) -> Option<f64> {
        let time = |step: &StepForecast| {
            Some(step.mean_seconds? * (step.to_run.len() as u32).div_ceil(step.width.max(1)) as f64)
        };
        self.steps
            .iter()
            .filter(|step| !step.to_run.is_empty())
            .map(time)
            .sum::<Option<f64>>()
            .filter(|_| self.to_run() > 0)
    }

    fn settings_of(&self, step: &StepForecast) -> Vec<(Setting, String, String)> {
        let Some((settled, index)) = step.settled.as_ref().zip(self.plan.workflow.step_named(&step.name).ok()) else {
            return Vec::new();
        };
        let describe = |chosen: &crate::config::Chosen| {
            let value = settled.values.get(chosen.setting);
            let shown = if chosen.varies() { format!("{value} for the first task") } else { value.to_string() };
            let shown = shown.replace(crate::record::TMP_PLACEHOLDER, "tmp");
            (!value.is_none()).then(|| (chosen.setting, shown, chosen.origin.to_string()))
        };
        self.plan.settings[index].chosen.iter().filter_map(describe).collect()
    }

    pub fn text(&self) -> String {
        let row = |step: &StepForecast| {
            let is_growing = !step.known_after.is_empty();
            let count = |count: u32| {
                if is_growing && count == 0 {
                    "?".into()
                } else {
                    format!("{count}{}", if is_growing { "+" } else { "" })
                }
            };
            let mut why: Vec<(&String, &u32)> = step.reasons.iter().collect();
            why.sort_by_key(|(_, count)| std::cmp::Reverse(**count));
            let is_all = |count: u32| count as usize == step.to_run.len();
            let shown = why
                .iter()
                .take(MOST_REASONS)
                .map(|(why, count)| if is_all(**count) { (*why).clone() } else { format!("{count}: {why}") });
            let others = (why.len() > MOST_REASONS).then(|| "and others".to_owned());
            let known = is_growing.then(|| format!("known after {}", step.known_after.join(", ")));
            let flying = (step.in_flight > 0).then(|| format!("{} in jobs already", step.in_flight));
            let remarks: Vec<String> = known.into_iter().chain(shown).chain(others).chain(flying).collect();
            vec![
                step.name.clone(),
                count(step.tasks),
                count(step.to_run.len() as u32),
                super::harmless(&remarks.join("; ")),
            ]
        };
        let header = ["step", "tasks", "to run", "why"].map(str::to_owned).to_vec();
        let mut text = lined_up(&[header].into_iter().chain(self.steps.iter().map(row)).collect::<Vec<_>>(), 2);
        let mut details = Vec::new();
        for step in self.steps.iter().filter(|step| !step.to_run.is_empty() || !step.known_after.is_empty()) {
            let settings =
                self.settings_of(step).into_iter().map(|(it, value, from)| format!("{} = {value} ({from})", it.name()));
            let settings = Some(settings.collect::<Vec<_>>().join(", ")).filter(|line| !line.is_empty());
            let lines = settings.into_iter().chain(step.layout_line()).chain(step.jobs_line());
            details.extend(
                lines.enumerate().map(|(at, line)| vec![if at == 0 { step.name.clone() } else { String::new() }, line]),
            );
        }
        if !details.is_empty() {
            text += &format!("\n{}", lined_up(&details, 0));
        }
        format!("{text}\n{}\n", self.conclusion())
    }

    fn conclusion(&self) -> String {
        let total: u32 = self.steps.iter().map(|step| step.tasks).sum();
        let is_growing = self.steps.iter().any(|step| !step.known_after.is_empty());
        if self.to_run() == 0 && !is_growing {
            let fresh: u32 = self.steps.iter().map(|step| step.up_to_date).sum();
            return format!("Nothing to run: {fresh} of {} up to date.", counted(total, "task"));
        }
        let mut text = format!("{} of {} would run", self.to_run(), counted(total, "task"));
        text += if is_growing { ", and more once they are known" } else { "" };
        if self.jobs() > 0 {
            let bound = if self.steps.iter().any(|step| step.jobs > 0 && step.is_auto()) { "about " } else { "" };
            text += &format!(", in {bound}{}", counted(self.jobs(), "job"));
        }
        if let Some((hours, is_bound)) = self.core_hours().filter(|(hours, _)| *hours >= 0.005) {
            let digits = if hours < 10.0 { 2 } else { 0 };
            text += &format!("; {} {hours:.digits$} core-hours", if is_bound { "at most" } else { "about" });
        }
        text + &self
            .expected_seconds()
            .map(|it| format!("; expected to take {}, queueing aside", roughly(it)))
            .unwrap_or_default()
            + "."
    }

    pub fn json(&self) -> serde_json::Value {
        let step = |step: &StepForecast| {
            let setting = |(setting, value, from): (Setting, String, String)| {
                (setting.name().to_owned(), json!({"value": value, "from": from}))
            };
            let request = step.shape.as_ref().map(|Shape { resources, slots, .. }| {
                let nodes = resources.layout.map_or(1, |layout| layout.nodes);
                json!({"nodes": nodes, "cores": resources.cores, "mem": resources.mem, "walltime": resources.walltime, "tasks_at_once": slots})
            });
            json!({
                "name": step.name, "tasks": step.tasks, "to_run": step.to_run.len(), "up_to_date": step.up_to_date,
                "in_flight": step.in_flight, "known_after": step.known_after, "reasons": step.reasons,
                "executor": step.settled.as_ref().map(|settled| settled.needs.executor), "jobs": step.jobs, "job_request": request,
                "settings": self.settings_of(step).into_iter().map(setting).collect::<serde_json::Map<_, _>>(),
            })
        };
        json!({
            "to_run": self.to_run(), "tasks": self.steps.iter().map(|step| step.tasks).sum::<u32>(), "jobs": self.jobs(),
            "core_hours": self.core_hours().map(|(hours, _)| hours), "expected_seconds": self.expected_seconds(),
            "steps": self.steps.iter().map(step).collect::<Vec<_>>(),
        })
    }

    /// For each step that would run, the script of its jobs, and that of its first task.
    pub fn scripts(&self) -> String {
        let root = as_path(&self.plan.root().absolute);
        let mut text = String::new();
        for step in &self.steps {
            let Some(first) = step.to_run.first() else { continue };
            if let Some(shape) = &step.shape {
                let name = "flow-preview".to_owned();
                let command =
                    vec![root.join(STATE_FOLDER).join("bin/flow").into(), "worker".into(), name.clone().into()];
                let pool = self.plan.pools.get(shape.executor);
                let count = step.jobs.min(pool.max_running_jobs()).min(pool.site().max_array.unwrap_or(u32::MAX));
                let (workdir, folder, resources) =
                    (root.to_owned(), root.join(JobFiles::folder()), shape.resources.clone());
                let submission = Submission { name, count, command, workdir, folder, resources };
                let script =
                    pool.executor.clone().and_then(|it| it.script(&submission).map_err(|error| error.to_string()));
                text += &format!(
                    "# The jobs of {}:\n{}\n",
                    step.name,
                    script.unwrap_or_else(|problem| format!("# {problem}")).trim_end()
                );
            }
            if let Some(script) = super::tasks::script_of(self.plan, *first) {
                text += &format!("# The task {}:\n{}\n\n", self.plan.values.name(*first), script.trim_end());
            }
        }
        text
    }
}

impl StepForecast {
    fn is_auto(&self) -> bool {
        self.settled.as_ref().is_some_and(|settled| settled.needs.job_size.is_none())
    }

    fn estimate_jobs(&mut self, plan: &Plan) {
        let tasks = self.to_run.len() as u32;
        let Some(needs) = self.settled.as_ref().map(|settled| &settled.needs).filter(|_| tasks > 0) else { return };
        let quota = quota_of(&plan.pools.get(needs.executor), 0);
        if needs.executor == Executor::Local {
            let by_mem = quota.machine.mem.zip(needs.resources.mem).map_or(u64::MAX, |(has, each)| has / each.max(1));
            self.width = (quota.machine.cores / needs.resources.cores.max(1))
                .min(quota.max_jobs)
                .min(by_mem.min(u32::MAX.into()) as u32);
        } else {
            let (jobs, shape) = Shape::expected(needs, tasks, self.mean_seconds, &quota);
            (self.jobs, self.width, self.shape) =
                (jobs, jobs.min(quota.max_jobs).saturating_mul(shape.slots), Some(shape));
        }
        self.width = self.width.min(needs.max_parallel.unwrap_or(u32::MAX));
    }

    fn jobs_line(&self) -> Option<String> {
        let (shape, needs) = (self.shape.as_ref()?, &self.settled.as_ref()?.needs);
        let asked = &shape.resources;
        let nodes = asked.layout.map(|layout| format!("{} of ", counted(layout.nodes, "node"))).unwrap_or_default();
        let mut parts = vec![format!("{nodes}{}", counted(asked.cores, "core"))];
        parts.extend(asked.mem.map(units::size));
        parts.extend(asked.gpus.as_ref().map(|gpus| counted(gpus.count, "GPU")));
        parts.extend(asked.walltime.map(units::duration));
        let holding = needs
            .job_size
            .map_or("taking tasks as long as some fit".into(), |size| format!("of up to {}", counted(size, "task")));
        let bound = if self.is_auto() { "up to " } else { "" };
        Some(format!(
            "{bound}{} on {}, {holding}, each asking for {}",
            counted(self.jobs, "job"),
            shape.executor,
            parts.join(", ")
        ))
    }

    fn layout_line(&self) -> Option<String> {
        let needs = &self.settled.as_ref()?.needs;
        let layout = needs.resources.layout?;
        let each = |mem: u64| format!(" and {}", units::size(mem / u64::from(layout.ranks_per_node)));
        let node = needs.ceiling.cores.map(|cores| {
            format!(
                "; a node has {}{}",
                counted(cores, "core"),
                needs.ceiling.mem.map(|it| format!(" and {}", units::size(it))).unwrap_or_default()
            )
        });
        let ranks = format!(
            "{} of {}{} each",
            counted(layout.ranks, "rank"),
            counted(layout.threads, "core"),
            needs.resources.mem.map(each).unwrap_or_default()
        );
        Some(format!(
            "{ranks}{}: {} of {}",
            node.unwrap_or_default(),
            counted(layout.nodes, "node"),
            counted(layout.ranks_per_node, "rank")
        ))
    }
}
