//! Which workflow files a result belongs to. Several may share a folder, and even a task.

use std::borrow::Cow;
use std::path::Path;

use rustc_hash::FxHashMap;

use super::ledger::Ledger;
use crate::plan::Plan;
use crate::record::TaskResult;

/// The workflow files that have had the task, as [`Plan::file`] names them.
fn workflows_of<'a>(plan: &Plan, ledger: &Ledger, result: &'a TaskResult) -> Cow<'a, [String]> {
    if !result.workflows.is_empty() {
        return Cow::Borrowed(&result.workflows);
    }
    // Format 1 recorded the file only with the run.
    let run = ledger.runs.iter().rfind(|run| run.start.number == result.attempt.run);
    run.and_then(|run| run.start.arguments.first()).map(|file| plan.name_of_workflow(file)).into_iter().collect()
}

/// For a task's next result: the workflows of its last one, and the current one.
pub fn workflows_with_current(plan: &Plan, ledger: &Ledger, record: Option<&TaskResult>) -> Vec<String> {
    let mut workflows = record.map(|record| workflows_of(plan, ledger, record).into_owned()).unwrap_or_default();
    workflows.extend((!workflows.contains(&plan.file)).then(|| plan.file.clone()));
    workflows
}

/// Whether this workflow made the result, perhaps before its file was renamed.
pub fn is_of_workflow(plan: &Plan, ledger: &Ledger, result: &TaskResult) -> bool {
    let could_write = |path: &[u8]| {
        plan.writers().covering(&path.into()).iter().any(|(step, _)| plan.workflow.steps[*step].name == result.step())
    };
    workflows_of(plan, ledger, result).contains(&plan.file)
        || result.ended.outputs.iter().any(|written| could_write(&written.path))
}

/// Remembers which other workflow files still exist, so that each is looked for once.
#[derive(Default)]
pub struct OtherWorkflows(FxHashMap<String, bool>);

impl OtherWorkflows {
    /// Whether any of them has the result's task.
    pub fn have(&mut self, plan: &Plan, ledger: &Ledger, result: &TaskResult) -> bool {
        let mut exists = |file: &String| *self.0.entry(file.clone()).or_insert_with(|| Path::new(file).exists());
        workflows_of(plan, ledger, result).iter().any(|file| *file != plan.file && exists(file))
    }
}
