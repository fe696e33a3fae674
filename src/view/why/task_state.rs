//! The state of each task and the reason for it, from the plan, the ledger and the jobs together.

use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;

use crate::lang::{Diagnostic, Id};
use crate::launch::Launch;
use crate::plan::services::is_service;
use crate::plan::{DagNodeKind, NodeState};
use crate::record::{Digest, Outcome, now_ms};
use crate::state::{Failure, Reason, Run, TaskStatus};
use crate::view::history::{TaskInJob, active_tasks, is_live, place_of};
use crate::view::tasks::is_needed_service;
use crate::view::{counted, roughly};

const MOST_CAUSES: usize = 5;

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum TaskState {
    UpToDate,
    Running,
    Queued,
    WillRun,
    /// For a task before it.
    Waiting,
    Failed,
    /// It ran with `ok()`, without the tasks that failed.
    Succeeded,
    NotWanted,
    Refused,
    /// It is on record, but not in the plan.
    #[default]
    NotPlanned,
}

#[derive(Default, PartialEq, Eq, Hash, Serialize)]
pub struct StateAndReason {
    pub state: TaskState,
    pub why: String,
}

pub struct TaskStates<'a> {
    launch: &'a Launch,
    live_run: Option<&'a Run>,
    reasons: FxHashMap<Id, &'a Reason>,
    active: FxHashMap<Digest, TaskInJob>,
    /// Given to a job that has not reported their end.
    handed_out: FxHashSet<Id>,
    failures: FxHashMap<Digest, &'a Failure>,
}

impl<'a> TaskStates<'a> {
    pub fn of(launch: &'a Launch) -> Result<Self, Diagnostic> {
        let (ledger, preflight) = (&launch.staleness.ledger, &launch.preflight);
        let handed_out = preflight.others.iter().filter(|(_, status)| matches!(status, TaskStatus::InFlight(_)));
        Ok(Self {
            launch,
            live_run: ledger.last_run().filter(|run| is_live(run)),
            reasons: preflight.reasons.iter().map(|(task, reason)| (*task, reason)).collect(),
            active: active_tasks(ledger, &launch.inherited)?.into_iter().map(|task| (task.spec.key, task)).collect(),
            handed_out: handed_out.map(|(task, _)| *task).collect(),
            failures: ledger.last_run().into_iter().flat_map(|run| &run.failures).map(|it| (it.key, it)).collect(),
        })
    }

    /// Without details of the one task, so that tasks can be grouped by it.
    pub fn in_brief(&self, task: Id) -> StateAndReason {
        let plan = &self.launch.plan;
        let (node, key) = (plan.dag()[task].clone(), plan.key(task));
        let (state, why) = match (node.state, self.active.get(&key)) {
            (NodeState::Done, None) if is_needed_service(plan, task) => match self.failures.get(&key) {
                Some(failure) => (TaskState::Failed, failure.cause.clone()),
                None => {
                    (TaskState::Waiting, "it is a service, and starts when a task that uses it must run".to_owned())
                }
            },
            (NodeState::Done, _)
                if let Some(kept) = self.launch.staleness.ledger.result(key).and_then(|it| it.kept) =>
            {
                (TaskState::UpToDate, format!("it was kept in run {}", kept.run))
            }
            (NodeState::Done, active) if active.is_none() || !is_service(plan, task) => {
                (TaskState::UpToDate, String::new())
            }
            (_, Some(active)) if active.started_ms.is_some() => (TaskState::Running, active.spec.reason.clone()),
            (_, Some(_)) => (TaskState::Queued, "a job holds it, and has yet to start it".to_owned()),
            _ if !node.is_wanted => (TaskState::NotWanted, "the targets don't need it".to_owned()),
            _ if plan.is_beyond_limit(task) => (TaskState::NotWanted, "it is beyond --limit".to_owned()),
            _ if let Some(why) = self.launch.preflight.refused.get(&task) => (TaskState::Refused, why.clone()),
            (NodeState::Active, _) if let Some(failure) = self.failures.get(&key) => {
                (TaskState::Failed, failure.cause.clone())
            }
            (NodeState::Active, _) if self.handed_out.contains(&task) => {
                (TaskState::WillRun, "its job ended before the task finished".to_owned())
            }
            (NodeState::Active, _) => {
                (TaskState::WillRun, self.reasons.get(&task).unwrap_or(&&Reason::New).to_string())
            }
            _ if self.went_on_without_failed(task, key) => {
                let why = "ok() left out the tasks that failed; it runs again if one of them succeeds later, or anything else changes";
                (TaskState::Succeeded, why.to_owned())
            }
            _ if self.launch.staleness.ledger.has_result(key) => (
                TaskState::Waiting,
                "a task before it must run first; it then runs again only if something that it depends on has changed"
                    .to_owned(),
            ),
            _ => (TaskState::Waiting, "it has not run yet, and a task before it must run first".to_owned()),
        };
        StateAndReason { state, why }
    }

    /// With where it runs, or what it waits for.
    pub fn in_full(&self, task: Id) -> StateAndReason {
        let StateAndReason { state, why } = self.in_brief(task);
        let mut parts = vec![why];
        if let Some(active) = self.active.get(&self.launch.plan.key(task)) {
            let seconds = active.started_ms.map(|since| now_ms().saturating_sub(since) as f64 / 1000.0);
            parts.extend(seconds.map(|seconds| format!("for {} so far", roughly(seconds))));
            parts.extend(place_of(&self.launch.staleness.ledger, active.job));
        }
        match (state, self.live_run) {
            (TaskState::WillRun, Some(Run { jobs, .. })) if jobs.limit > 0 => {
                let (running, queued, limit) = (jobs.running, jobs.queued, jobs.limit);
                parts.push(format!(
                    "it waits for room in a job ({running} running, {queued} queued, of at most {limit})"
                ));
            }
            (TaskState::WillRun, Some(_)) => {
                parts.push("it waits for its turn, as cores, memory and limits allow".to_owned())
            }
            (TaskState::Failed, _) => parts.push("`flow resume` tries it again".to_owned()),
            _ => {}
        }
        if matches!(state, TaskState::WillRun | TaskState::Queued) {
            parts.extend(self.live_run.and_then(|run| run.jobs.remark.clone()));
        }
        parts.retain(|part| !part.is_empty());
        StateAndReason { state, why: parts.join("; ") }
    }

    /// Whether it succeeded, and waits only in `ok()`, for tasks that have failed.
    fn went_on_without_failed(&self, task: Id, key: Digest) -> bool {
        let (plan, dag) = (&self.launch.plan, self.launch.plan.dag());
        let has_failed = |cause: &Id| self.failures.contains_key(&plan.key(*cause));
        let mut awaited = dag.dependencies(task).filter(|before| !dag[*before].has_ended());
        !self.failures.is_empty()
            && awaited.all(|before| {
                dag[before].kind == DagNodeKind::LenientBarrier && self.causes(before).iter().all(has_failed)
            })
            && self.launch.staleness.ledger.result(key).is_some_and(|it| it.ended.outcome == Outcome::Succeeded)
    }

    /// Of the tasks that it waits for, directly or not, those that wait for nothing themselves.
    fn causes(&self, task: Id) -> Vec<Id> {
        let dag = self.launch.plan.dag();
        let (mut causes, mut seen, mut unvisited) = (Vec::new(), FxHashSet::default(), vec![task]);
        while let Some(id) = unvisited.pop() {
            for before in dag.dependencies(id).filter(|before| !dag[*before].has_ended() && seen.insert(*before)) {
                let is_cause = dag[before].kind == DagNodeKind::Task && dag[before].state == NodeState::Active;
                if is_cause { &mut causes } else { &mut unvisited }.push(before);
            }
        }
        causes
    }

    /// A line for each of its causes, failed ones first.
    pub fn causes_upstream(&self, task: Id) -> Vec<String> {
        let (plan, mut causes) = (&self.launch.plan, self.causes(task));
        let verb = if self.went_on_without_failed(task, plan.key(task)) { "went on without" } else { "waits for" };
        causes.sort_by_cached_key(|cause| (!self.failures.contains_key(&plan.key(*cause)), *cause));
        let line = |cause: &Id| format!("it {verb} {}, which {}", plan.values.name(*cause), self.in_brief(*cause));
        let mut lines: Vec<String> = causes.iter().take(MOST_CAUSES).map(line).collect();
        if causes.len() > MOST_CAUSES {
            lines.push(format!("and for {}", counted((causes.len() - MOST_CAUSES) as u64, "more task")));
        }
        lines
    }
}

/// As the rest of a sentence that starts with the task.
impl std::fmt::Display for StateAndReason {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(match self.state {
            TaskState::UpToDate => "is up to date",
            TaskState::Running => "is running",
            TaskState::Queued => "is queued",
            TaskState::Failed => "failed",
            TaskState::Succeeded => "succeeded",
            TaskState::WillRun => "will run",
            TaskState::Waiting => "is waiting",
            TaskState::NotWanted | TaskState::Refused | TaskState::NotPlanned => "will not run",
        })?;
        if self.why.is_empty() { Ok(()) } else { write!(f, ": {}", self.why) }
    }
}
