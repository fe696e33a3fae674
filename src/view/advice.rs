//! Points out requests that were far from what the tasks used.

use flow_executors::units;

use super::roughly;
use crate::state::StepProgress;

/// A request counts as far too large from this many times its use.
const FAR: u64 = 4;
const MOST_STEPS: usize = 10;

/// With room to spare, since the next input may be larger.
fn enough_mem(peak: u64) -> u64 {
    let wanted = (peak + peak / 2).max(512 << 20);
    wanted.next_multiple_of(if wanted > 1 << 30 { 1 << 30 } else { 512 << 20 })
}

fn enough_time(longest: u64) -> u64 {
    let wanted = (2 * longest).max(600);
    wanted.next_multiple_of(if wanted > 3600 { 3600 } else { 600 })
}

/// Lines to paste into `config.yml`, if there is anything to gain.
pub fn on_requests(steps: &[StepProgress]) -> Option<String> {
    let line = |step: &StepProgress| {
        let (usage, mut changes, mut reasons) = (&step.usage, Vec::new(), Vec::new());
        let (mem, time) = (enough_mem(usage.peak_mem), enough_time(usage.longest_us / 1_000_000));
        if let Some(asked) = usage.mem.filter(|asked| *asked >= FAR * usage.peak_mem && *asked >= 2 * mem) {
            changes.push(format!("mem: {}", units::size(mem)));
            reasons.push(format!(
                "{} of {}",
                units::size(usage.peak_mem.next_multiple_of(1 << 20)),
                units::size(asked)
            ));
        }
        if let Some(asked) =
            usage.walltime.filter(|asked| *asked >= FAR * usage.longest_us / 1_000_000 && *asked >= 2 * time)
        {
            changes.push(format!("walltime: {}", units::duration(time)));
            reasons.push(format!("{} of {}", roughly(usage.longest_us as f64 / 1e6), units::duration(asked)));
        }
        // A short task is mostly starting up, which says nothing about its threads.
        let busy = usage.cpu_us as f64 / usage.wall_us.max(1) as f64;
        if usage.mean_seconds() > Some(30.0) && usage.cores > 1 && busy * (FAR as f64) < f64::from(usage.cores) {
            changes.push(format!("numThreads: {}", (1.5 * busy).ceil().max(1.0)));
            reasons.push(format!("{busy:.1} of {} cores", usage.cores));
        }
        (!changes.is_empty())
            .then(|| format!("  {}: {{{}}}  # used {}\n", step.name, changes.join(", "), reasons.join(", ")))
    };
    let lines: String =
        steps.iter().filter(|step| step.usage.ran > 0 && step.failed == 0).filter_map(line).take(MOST_STEPS).collect();
    let advice =
        "These steps asked for far more than they used. Smaller jobs start sooner; to ask for less, add to config.yml:";
    (!lines.is_empty()).then(|| format!("{advice}\nsteps:\n{}", lines.trim_end()))
}
