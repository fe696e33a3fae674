//! Points out requests that were far from what the tasks used.

use flow_executors::units;
use rustc_hash::FxHashSet;

use super::{counted, roughly};
use crate::lang::Setting;
use crate::plan::Plan;
use crate::state::{Run, StepUsage};

/// A request counts as far too large from this many times its use.
const FAR: u64 = 4;
const MOST_STEPS: usize = 10;
/// A step whose tasks took less than this together has little to gain, and was most likely a trial.
const LEAST_SECONDS_ON_CLUSTER: u64 = 10;
const LEAST_SECONDS_LOCALLY: u64 = 120;

/// With room to spare, since the next input may be larger.
fn enough_mem(peak: u64) -> u64 {
    let wanted = (peak + peak / 2).max(512 << 20);
    wanted.next_multiple_of(if wanted > 1 << 30 { 1 << 30 } else { 512 << 20 })
}

fn enough_time(longest: u64) -> u64 {
    let wanted = (2 * longest).max(600);
    wanted.next_multiple_of(if wanted > 3600 { 3600 } else { 600 })
}

/// Steps that span nodes, of which one is measured, or jobs; and those whose requests follow a formula.
pub fn irregular_steps(plan: &Plan) -> FxHashSet<String> {
    let is_irregular = |index: &usize| {
        let spans = plan.typical_settings(*index).is_some_and(|settled| {
            settled.needs.resources.layout.is_some() || settled.needs.chain.is_some() || settled.needs.is_service
        });
        let is_request = |setting| matches!(setting, Setting::Mem | Setting::Walltime | Setting::NumThreads);
        spans || plan.settings[*index].chosen.iter().any(|chosen| is_request(chosen.setting) && chosen.varies())
    };
    let steps = &plan.workflow.steps;
    (0..steps.len()).filter(is_irregular).map(|index| steps[index].name.clone()).collect()
}

struct Change {
    setting: Setting,
    value: String,
    used: String,
}

fn changes(usage: &StepUsage, is_on_cluster: bool) -> Vec<Change> {
    let mut changes = Vec::new();
    let (mem, longest) = (enough_mem(usage.peak_mem), usage.longest_us / 1_000_000);
    if let Some(asked) = usage.mem.filter(|asked| *asked >= FAR * usage.peak_mem && *asked >= 2 * mem) {
        let used = format!("{} of {}", units::size(usage.peak_mem.next_multiple_of(1 << 20)), units::size(asked));
        changes.push(Change { setting: Setting::Mem, value: units::size(mem), used });
    }
    // Only a scheduler makes a long request wait.
    let time = enough_time(longest);
    if let Some(asked) = usage.walltime.filter(|asked| is_on_cluster && *asked >= FAR * longest && *asked >= 2 * time) {
        let used = format!("{} of {}", roughly(usage.longest_us as f64 / 1e6), units::duration(asked));
        changes.push(Change { setting: Setting::Walltime, value: units::duration(time), used });
    }
    // A short task is mostly starting up, which says nothing about its threads.
    let busy = usage.busy_cores();
    if usage.mean_seconds() > Some(30.0) && usage.cores > 1 && busy * (FAR as f64) < f64::from(usage.cores) {
        let (value, used) = ((1.5 * busy).ceil().max(1.0), format!("{busy:.1} of {}", counted(usage.cores, "core")));
        changes.push(Change { setting: Setting::NumThreads, value: value.to_string(), used });
    }
    changes
}

impl StepUsage {
    pub(super) fn busy_cores(&self) -> f64 {
        self.cpu_us as f64 / self.wall_us.max(1) as f64
    }
}

/// Lines to paste into `config.yml`, if there is anything to gain.
pub fn on_requests(run: &Run, irregular: &FxHashSet<String>, is_on_cluster: bool) -> Option<String> {
    let least_seconds = if is_on_cluster { LEAST_SECONDS_ON_CLUSTER } else { LEAST_SECONDS_LOCALLY };
    let (mut lines, mut options) = (Vec::new(), Vec::new());
    for step in &run.steps {
        // A few tasks that ran again say little about the many that didn't.
        let is_telling = step.usage.wall_us >= least_seconds * 1_000_000 && 2 * step.usage.ran >= step.done;
        let changes = changes(&step.usage, is_on_cluster);
        if !is_telling || changes.is_empty() || irregular.contains(&step.name) || lines.len() == MOST_STEPS {
            continue;
        }
        let values: Vec<String> = changes.iter().map(|it| format!("{}: {}", it.setting.name(), it.value)).collect();
        let used: Vec<&str> = changes.iter().map(|change| change.used.as_str()).collect();
        lines.push(format!("  {}: {{{}}}  # used {}", step.name, values.join(", "), used.join(", ")));
        options.extend(changes.iter().map(|change| format!("--{}", change.setting.name())));
    }
    options.sort_unstable();
    options.dedup();
    options.retain(|option| run.start.arguments.iter().any(|word| word.starts_with(format!("{option}=").as_bytes())));
    let stronger = if options.is_empty() { String::new() } else { format!("drop {} and ", options.join(", ")) };
    let advice =
        format!("These steps asked for far more than they used. To start sooner, {stronger}add to config.yml:");
    (!lines.is_empty()).then(|| format!("{advice}\nsteps:\n{}", lines.join("\n")))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::state::{RunStart, StepProgress};

    /// For ten tasks that each asked for 40G, 12h and 8 cores, and kept one core busy.
    fn advice(seconds: u64, peak_mem: u64, arguments: &[&str], is_on_cluster: bool) -> Option<String> {
        let (longest_us, wall_us) = (seconds * 1_000_000, 10 * seconds * 1_000_000);
        let (mem, walltime) = (Some(40 << 30), Some(12 * 3600));
        let usage = StepUsage { ran: 10, wall_us, cpu_us: wall_us, longest_us, peak_mem, cores: 8, mem, walltime };
        let steps = vec![StepProgress { name: "align".into(), total: 10, done: 10, usage, ..StepProgress::default() }];
        let start = RunStart::here(1, arguments.iter().map(|word| (*word).into()).collect(), Vec::new());
        let run = Run { start, steps, jobs: Default::default(), failures: Vec::new(), end: None };
        on_requests(&run, &FxHashSet::default(), is_on_cluster)
    }

    #[test]
    fn it_gives_lines_to_paste_and_names_an_option_that_would_beat_them() {
        let text = advice(1500, 2 << 30, &["w.flow", "--mem=40G"], true).unwrap();
        let line = "  align: {mem: 3G, walltime: 50m, numThreads: 2}  # used 2G of 40G, 25m of 12h, 1.0 of 8 cores";
        assert!(text.contains("drop --mem and") && text.ends_with(line), "{text}");
    }

    #[test]
    fn it_keeps_quiet_where_there_is_little_to_gain() {
        assert_eq!(advice(0, 1 << 20, &[], true), None);
        assert_eq!(advice(5, 1 << 20, &[], false), None);
        assert_eq!(advice(20, 30 << 30, &[], false), None);
    }
}
