//! The value of `mpirun`: the words that start an MPI program.

use flow_executors::{Executor, Layout};

use super::{Plan, software};
use crate::config::{Needs, SettingValues};
use crate::lang::Setting;

const PINNING: [(&str, &str); 2] = [("OMP_PLACES", "threads"), ("OMP_PROC_BIND", "close")];

/// Without ranks there are no words, so the program runs by itplan.
pub fn words(plan: &Plan, needs: &Needs, settings: &SettingValues) -> Vec<String> {
    let Some(layout) = needs.resources.layout else { return Vec::new() };
    // The site's launcher is not in the image, whose own `mpirun` serves for the one node.
    if !settings.get(Setting::Container).is_none() {
        return plan.pools.local.launcher(&layout);
    }
    if let Some(template) = plan.pools.config.mpirun.as_deref().filter(|_| is_on_configured_site(plan, needs)) {
        return site_launcher(template, &layout);
    }
    let Ok(executor) = &plan.pools.get(needs.executor).executor.clone() else { return vec!["mpirun".to_owned()] };
    let words = executor.launcher(&layout);
    let is_set = |(name, _): &(&str, &str)| {
        std::env::var_os(name).is_some() || software(plan, settings).env.iter().any(|(set, _)| set == name)
    };
    if PINNING.iter().any(is_set) { words } else { with_pinned_threads(words, &layout) }
}

/// A launcher that was written for a cluster is not for steps that run beside the manager, or for a local try.
fn is_on_configured_site(plan: &Plan, needs: &Needs) -> bool {
    let configured = plan.pools.config.executor();
    needs.executor == if configured.capabilities().has_queue { configured } else { plan.pools.main }
}

/// The config's `mpirun`, with its counts filled in.
fn site_launcher(template: &str, layout: &Layout) -> Vec<String> {
    let counts = [
        ("{ranks}", layout.ranks),
        ("{nodes}", layout.nodes),
        ("{ranks_per_node}", layout.ranks_per_node),
        ("{numThreads}", layout.threads),
    ];
    let mut line = template.to_owned();
    for (name, count) in counts {
        line = line.replace(name, &count.to_string());
    }
    shlex::split(&line).unwrap_or_else(|| vec![line])
}

/// Only if the launcher confines each rank to cores of its own: otherwise all ranks would pin to the same ones.
fn with_pinned_threads(launcher: Vec<String>, layout: &Layout) -> Vec<String> {
    if layout.threads == 1 || !launcher.iter().any(|word| word.starts_with("--cpu-bind=")) {
        return launcher;
    }
    let settings = PINNING.map(|(name, value)| format!("{name}={value}"));
    ["env".to_owned()].into_iter().chain(settings).chain(launcher).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threads_are_pinned_only_for_ranks_that_are_confined() {
        let layout = Layout { ranks: 4, nodes: 2, ranks_per_node: 2, threads: 8 };
        let pinned = |line: &str| with_pinned_threads(site_launcher(line, &layout), &layout).join(" ");
        assert_eq!(pinned("srun -n {ranks}"), "srun -n 4");
        assert_eq!(
            pinned("srun --cpu-bind=threads"),
            "env OMP_PLACES=threads OMP_PROC_BIND=close srun --cpu-bind=threads"
        );
    }
}
