//! Why a task will run, ran or is waiting, and what made a file.

mod task_state;
mod text;

use bstr::ByteSlice;
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;

use super::history::place_of;
use super::names::{Fit, Matches, Wanted};
use super::{failure, run_command, tasks};
use crate::lang::eval::NoValue;
use crate::lang::{Diagnostic, Id};
use crate::launch::Launch;
use crate::plan::{NodeState, Plan, declared_inputs};
use crate::record::{FileMetadata, TaskResult};
use crate::state::{Conflict, Ledger, StalenessCheck, state_error};
use task_state::{StateAndReason, TaskState, TaskStates};

#[derive(Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Explanation {
    Task(Box<TaskDetails>),
    /// Several tasks, grouped by their state.
    Tasks {
        groups: Vec<TaskGroup>,
        known_after: Option<Vec<String>>,
    },
    /// A file that no task writes.
    Source {
        path: String,
        exists: bool,
        used_by: Vec<String>,
    },
}

#[derive(Serialize)]
pub struct TaskGroup {
    #[serde(flatten)]
    status: StateAndReason,
    tasks: Vec<String>,
}

#[derive(Default, Serialize)]
pub struct TaskDetails {
    /// The path that was asked about.
    path: Option<String>,
    task: String,
    #[serde(flatten)]
    status: StateAndReason,
    notes: Vec<String>,
    last_attempt: Option<LastAttempt>,
    inputs: Vec<ListedFile>,
    /// Files that words of its script named when it last ran.
    undeclared: Vec<ListedFile>,
    /// The tasks that it follows without using a file of theirs.
    after: Vec<String>,
    outputs: Vec<ListedFile>,
    script: Option<String>,
    /// The script is the one that last ran, with its placeholders unfilled.
    is_template: bool,
}

#[derive(Serialize)]
struct ListedFile {
    path: String,
    written_by: Option<String>,
    remark: Option<&'static str>,
}

#[derive(Serialize)]
struct LastAttempt {
    run: u32,
    command: Option<String>,
    outcome: String,
    reason: Option<String>,
    started: String,
    seconds: f64,
    peak_mem: u64,
    place: Option<String>,
    last_lines: Vec<String>,
}

impl ListedFile {
    fn at(path: &[u8]) -> Self {
        Self { path: path.to_str_lossy().into_owned(), written_by: None, remark: None }
    }
}

impl TaskDetails {
    fn on_record(ledger: &Ledger, result: &TaskResult) -> Self {
        let (ended, run) = (&result.ended, ledger.runs.iter().find(|run| run.start.number == result.attempt.run));
        let last_attempt = LastAttempt {
            run: result.attempt.run,
            command: run.map(|run| run_command(&run.start.arguments)),
            outcome: if result.job.is_some() { failure::cause(result) } else { "adopted".to_owned() },
            reason: result.job.map(|_| match result.reason.as_str() {
                _ if result.try_number > 1 => "the attempt before it failed".to_owned(),
                "" => "it had not run yet".to_owned(),
                reason => reason.to_owned(),
            }),
            started: super::moment(ended.started_ms),
            seconds: ended.usage.wall_us as f64 / 1e6,
            peak_mem: ended.usage.peak_mem,
            place: result.job.and_then(|job| place_of(ledger, job)),
            last_lines: failure::last_lines(result, 5),
        };
        Self {
            task: result.name.clone(),
            last_attempt: Some(last_attempt),
            undeclared: ended.undeclared.iter().map(|seen| ListedFile::at(&seen.path)).collect(),
            outputs: ended.outputs.iter().map(|written| ListedFile::at(&written.path)).collect(),
            script: result.job.and_then(|_| ledger.script_of(result.made_with(), result.step())).cloned(),
            is_template: true,
            ..Self::default()
        }
    }
}

/// For a task that is not in the plan. `why` says why it isn't.
pub fn from_record(ledger: &Ledger, wanted: &Wanted, why: &str) -> Result<Option<Explanation>, Diagnostic> {
    let mut matches = Matches::default();
    let read = ledger.each_result(|result, is_last| {
        let fit = wanted.fit_of_result(&result).filter(|fit| is_last && matches!(fit, Fit::Name | Fit::Path));
        matches.offer(&result.name, fit, || result.clone());
    });
    read.map_err(state_error)?;
    let Some(result) = matches.found.iter().max_by_key(|result| result.attempt) else { return Ok(None) };
    let mut task = TaskDetails::on_record(ledger, result);
    task.path = (matches.fit == Some(Fit::Path)).then(|| wanted.path.to_str_lossy().into_owned());
    task.status = StateAndReason { state: TaskState::NotPlanned, why: why.to_owned() };
    Ok(Some(Explanation::Task(Box::new(task))))
}

pub fn answer(launch: &mut Launch, wanted: &Wanted) -> Result<Explanation, Diagnostic> {
    let mut matches = tasks::find(&launch.plan, wanted);
    let step = launch.plan.workflow.step_named(wanted.first_word()).ok();
    let known_after = step.and_then(|step| tasks::known_after(&launch.plan).swap_remove(step));
    // A file that is there is more likely meant than a task with its name among the loop values.
    let is_file = FileMetadata::fresh(&wanted.path).is_some();
    if matches.fit > Some(Fit::Path) && is_file {
        matches.found.clear();
    }
    match matches.found[..] {
        [task] if known_after.is_none() || matches.fit != Some(Fit::Step) => {
            let path = (matches.fit == Some(Fit::Path)).then(|| wanted.path.to_str_lossy().into_owned());
            return Ok(Explanation::Task(Box::new(TaskDetails { path, ..explain(launch, task)? })));
        }
        [] if known_after.is_none() => {}
        _ => return Ok(Explanation::Tasks { groups: groups(launch, &matches.found)?, known_after }),
    }
    let why = "with these params, the workflow has no such task, or does not know of it yet";
    if let Some(answer) = from_record(&launch.staleness.ledger, wanted, why)? {
        return Ok(answer);
    }
    if step.is_some() && wanted.typed == wanted.first_word() {
        return Ok(Explanation::Tasks { groups: Vec::new(), known_after });
    }
    let used_by = users_of(launch, wanted)?;
    if is_file || !used_by.is_empty() {
        return Ok(Explanation::Source { path: wanted.path.to_str_lossy().into_owned(), exists: is_file, used_by });
    }
    let error = Diagnostic::new(format!("`{}` is not a task, step or file of this workflow", wanted.typed));
    Err(matches.suggest(wanted, error))
}

fn groups(launch: &Launch, tasks: &[Id]) -> Result<Vec<TaskGroup>, Diagnostic> {
    let states = TaskStates::of(launch)?;
    let mut by_state: FxHashMap<StateAndReason, Vec<String>> = FxHashMap::default();
    for task in tasks {
        by_state.entry(states.in_brief(*task)).or_default().push(launch.plan.values.name(*task));
    }
    let mut groups: Vec<TaskGroup> = by_state.into_iter().map(|(status, tasks)| TaskGroup { status, tasks }).collect();
    groups.sort_by(|a, b| b.tasks.len().cmp(&a.tasks.len()).then_with(|| a.tasks.cmp(&b.tasks)));
    Ok(groups)
}

fn users_of(Launch { plan, staleness, .. }: &Launch, wanted: &Wanted) -> Result<Vec<String>, Diagnostic> {
    let mut users = Vec::new();
    tasks::each_use(plan, |task, path| users.extend(wanted.is_in(path).then(|| plan.values.name(task))));
    users.dedup();
    let membership = tasks::Membership::of(plan);
    let read = staleness.ledger.each_result(|result, is_last| {
        let names_it = result.ended.undeclared.iter().any(|seen| wanted.is_in(&seen.path));
        users.extend((is_last && names_it && membership.may_have(&result)).then_some(result.name));
    });
    read.map(|()| users).map_err(state_error)
}

fn explain(launch: &mut Launch, task: Id) -> Result<TaskDetails, Diagnostic> {
    let states = TaskStates::of(launch)?;
    let (status, mut notes) = (states.in_full(task), states.causes_upstream(task));
    let Launch { plan, staleness, .. } = launch;
    let record = staleness.ledger.result(plan.key(task));
    let mut explained =
        record.as_ref().map(|result| TaskDetails::on_record(&staleness.ledger, result)).unwrap_or_default();
    let is_done = plan.dag()[task].state == NodeState::Done;
    let kept = record.as_ref().and_then(|record| record.kept.as_deref());
    notes.extend(
        kept.map(|kept| format!("its result was kept with --keep in run {}, though {}", kept.run, kept.despite)),
    );
    if !is_done || kept.is_some() {
        notes.extend(record.iter().flat_map(|record| changed_params(plan, &staleness.ledger, task, record)));
    }
    if matches!(status.state, TaskState::WillRun | TaskState::Waiting)
        && let Ok(Some(conflict)) = staleness.conflict(plan, task)
    {
        let ways_out = Conflict::ways_out(std::slice::from_ref(&conflict), staleness.policy.keep_option);
        notes.push(format!("it {conflict}: {ways_out}"));
    }

    let mut producers = FxHashSet::default();
    match declared_inputs(plan, task) {
        Ok(paths) => explained.inputs.extend(paths.iter().map(|path| {
            let writer = plan.all_outputs().covering(path).map(|output| output.task);
            producers.extend(writer);
            let remark = (writer.is_none() && plan.sources.get(path).is_none()).then_some("gone");
            ListedFile { written_by: writer.map(|writer| plan.values.name(writer)), remark, ..ListedFile::at(path) }
        })),
        Err(NoValue::Error(error)) => notes.push(error.message.clone()),
        Err(NoValue::Wait(_)) if status.state == TaskState::Succeeded => {}
        Err(NoValue::Wait(_)) => notes.push("its inputs are known once the tasks before it have run".to_owned()),
    }
    let mut before = plan.dag().tasks_before(task);
    before.sort_unstable();
    explained.after = before.iter().filter(|it| !producers.contains(it)).map(|it| plan.values.name(*it)).collect();
    explained.outputs = outputs_of(plan, staleness, task);
    // The workflow's present script is the one that made the files only if the task is up to date.
    let is_adopted = record.as_ref().is_some_and(|record| record.job.is_none());
    if let Some(script) =
        tasks::script_of(plan, task).filter(|_| record.is_none() || is_done && !is_adopted && kept.is_none())
    {
        (explained.script, explained.is_template) = (Some(script), false);
    }
    Ok(TaskDetails { task: plan.values.name(task), status, notes, ..explained })
}

fn outputs_of(plan: &Plan, staleness: &StalenessCheck, task: Id) -> Vec<ListedFile> {
    let output = |output: &crate::plan::Output| {
        let remark = match FileMetadata::fresh(&output.path) {
            Some(_) => staleness.findings.edited.iter().any(|path| **path == *output.path).then_some("edited since"),
            None if plan.temp_files().is_removed(output) => Some("temporary, and removed"),
            None => Some("not there"),
        };
        ListedFile { remark, ..ListedFile::at(&output.path) }
    };
    plan.outputs(task).iter().map(output).collect()
}

/// A line for each param that the task's step uses, and that had another value when it last ran.
fn changed_params(plan: &Plan, ledger: &Ledger, task: Id, record: &TaskResult) -> Vec<String> {
    let Some(run) = ledger.runs.iter().find(|run| run.start.number == record.attempt.run) else { return Vec::new() };
    let change = |param: &usize| {
        let (option, is) = (plan.workflow.params[*param].option(), plan.param_value(*param).ok()?.to_string());
        let (_, was) = run.start.summary.iter().find(|(name, _)| *name == option)?;
        (*was != is).then(|| format!("{option} was {was}, and is now {is}"))
    };
    plan.values.step_of(task).params.iter().filter_map(change).collect()
}
