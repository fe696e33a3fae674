//! Warns of an option, such as `--mem`, that gives some steps less than they ask for themselves.

use crate::lang::eval::{Asker, compare};
use crate::lang::{Setting, Value};
use crate::plan::Plan;

const RESOURCES: [Setting; 5] = [Setting::Mem, Setting::Walltime, Setting::NumThreads, Setting::Ranks, Setting::Gpus];

/// A line for each such option.
pub fn lowered_settings(plan: &Plan) -> Vec<String> {
    let line = |setting: Setting| {
        let (mut given, mut lowered) = (None, Vec::new());
        for (index, step) in plan.workflow.steps.iter().enumerate() {
            if let Some((own, option)) = own_and_lower(plan, index, setting) {
                lowered.push(format!("{} ({own})", step.name));
                given = Some(option);
            }
        }
        Some(format!("--{} {} lowers the value of {}", setting.name(), given?, lowered.join(", ")))
    };
    RESOURCES.into_iter().filter_map(line).collect()
}

/// The step's own value and the option's, if the option's is lower.
fn own_and_lower(plan: &Plan, step: usize, setting: Setting) -> Option<(Value, Value)> {
    let has_tasks = plan.dag().counts[step].total() > 0;
    let (_, own) = plan.settings[step].overridden.iter().find(|(overridden, _)| has_tasks && *overridden == setting)?;
    let option = plan.typical_settings(step)?.values.get(setting).clone();
    let (row, runtime_variables) = (plan.values.tasks_of(step).first().copied(), |_| Value::Int(1));
    let own =
        setting.accept(plan.evaluator_for(Asker::Step(step)).value(own, row, Some(&runtime_variables)).ok()?).ok()?;
    compare(&own, &option)?.is_gt().then_some((own, option))
}
