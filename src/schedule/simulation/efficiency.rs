//! `job_size = auto` against the best fixed `job_size`, with 200 jobs on 100 nodes. docs/jobs.md has the figures.

use std::rc::Rc;

use flow_executors::{Kind, Resources};

use super::{Figures, HOUR, MINUTE, SimTask, WaitModel, Workload, quota};
use crate::config::Needs;
use crate::schedule::Seconds;
use crate::simulation::number_from;

const MAX_JOBS: u32 = 200;
const MOST_IDLE: f64 = 0.05;
const MOST_OVER_BEST: f64 = 1.1;

struct Mix {
    name: &'static str,
    tasks: u32,
    walltime: Seconds,
    duration: fn(&mut fastrand::Rng) -> Seconds,
}

/// Within a fifth of `mean`.
fn even(random: &mut fastrand::Rng, mean: Seconds) -> Seconds {
    mean * (0.8 + 0.4 * random.f64())
}

/// Pareto with an index of 1.1, cut off at ten hours.
fn heavy_tailed(random: &mut fastrand::Rng, shortest: Seconds) -> Seconds {
    (shortest * (1.0 - random.f64()).powf(-1.0 / 1.1)).min(10.0 * HOUR)
}

/// 90% take seconds, 9% ten minutes and 1% eight hours.
fn mixed(random: &mut fastrand::Rng) -> Seconds {
    let mean = match random.u32(..100) {
        0 => 8.0 * HOUR,
        1..10 => 10.0 * MINUTE,
        _ => 5.0,
    };
    even(random, mean)
}

const MIXES: [Mix; 9] = [
    Mix { name: "even, 1 s", tasks: 50_000, walltime: MINUTE, duration: |it| even(it, 1.0) },
    Mix { name: "even, 1 min", tasks: 10_000, walltime: 5.0 * MINUTE, duration: |it| even(it, MINUTE) },
    Mix { name: "even, 10 min", tasks: 4000, walltime: 30.0 * MINUTE, duration: |it| even(it, 10.0 * MINUTE) },
    Mix { name: "even, 1 h", tasks: 2000, walltime: 2.0 * HOUR, duration: |it| even(it, HOUR) },
    Mix { name: "even, 10 h", tasks: 1000, walltime: 13.0 * HOUR, duration: |it| even(it, 10.0 * HOUR) },
    Mix { name: "heavy tail from 1 s", tasks: 20_000, walltime: 11.0 * HOUR, duration: |it| heavy_tailed(it, 1.0) },
    Mix { name: "heavy tail from 1 min", tasks: 5000, walltime: 11.0 * HOUR, duration: |it| heavy_tailed(it, MINUTE) },
    Mix { name: "mixed, 5 s to 8 h", tasks: 10_000, walltime: 11.0 * HOUR, duration: mixed },
    Mix {
        name: "log-uniform, 1 s to 10 h",
        tasks: 2000,
        walltime: 11.0 * HOUR,
        duration: |it| 36_000f64.powf(it.f64()),
    },
];

const WAITS: [(&str, Seconds); 4] =
    [("10 s", 10.0), ("2 min", 2.0 * MINUTE), ("20 min", 20.0 * MINUTE), ("3 h", 3.0 * HOUR)];

fn queue(wait: Seconds) -> WaitModel {
    WaitModel { wait, spread: 0.5, backfill: 0.0 }
}

fn seed() -> u64 {
    number_from("FLOW_SEED").unwrap_or(1)
}

impl Mix {
    fn durations(&self) -> impl Iterator<Item = Seconds> {
        let mut random = fastrand::Rng::with_seed(!seed());
        (0..self.tasks).map(move |_| (self.duration)(&mut random))
    }
}

fn run(mix: &Mix, queue: WaitModel, job_size: Option<u32>, deadline: Seconds) -> Option<Figures> {
    let resources = Resources { cores: 1, walltime: Some(mix.walltime as u64), ..Resources::default() };
    let steps = vec![Rc::new(Needs { job_size, ..Needs::of(Kind::Slurm, resources) })];
    let tasks = mix.durations().map(|duration| SimTask { duration, ..SimTask::default() }).collect();
    let (seed, quota) = (seed(), quota(MAX_JOBS));
    Workload { seed, steps, tasks, quota, queue, faults: 0, fault_period: 0.0, rejections: 0.0 }.run(deadline)
}

/// Tries the sizes that fill 1, 2, 3, 4, 6, 9... rounds of jobs, down to 1, and twice the first.
/// No ceiling limits these jobs, however long they are.
fn best_fixed(mix: &Mix, queue: WaitModel) -> (u32, Seconds) {
    let one_round = mix.tasks.div_ceil(MAX_JOBS);
    let rounds =
        std::iter::successors(Some(1), |rounds| (*rounds < one_round).then_some((rounds + 1).max(rounds * 3 / 2)));
    let mut sizes: Vec<u32> = rounds.map(|rounds| one_round.div_ceil(rounds)).chain([2 * one_round]).collect();
    sizes.dedup();
    let mut best = (0, f64::MAX);
    let work: Seconds = mix.durations().sum();
    for size in sizes {
        // No run is shorter than its work and its jobs' shortest waits, spread evenly.
        let hours = f64::from(size) * mix.walltime / HOUR;
        let waits = f64::from(mix.tasks / size) * queue.wait * (1.0 - queue.spread) * hours.powf(queue.backfill);
        if (work + waits) / f64::from(MAX_JOBS) > best.1 {
            continue;
        }
        if let Some(figures) = run(mix, queue, Some(size), best.1) {
            best = (size, figures.makespan);
        }
    }
    best
}

/// Prints a row of the table, and gives whether `auto` is as good as it should be.
fn compare(mix: &Mix, label: &str, queue: WaitModel) -> bool {
    let (auto, (size, best)) = (run(mix, queue, None, f64::MAX).unwrap(), best_fixed(mix, queue));
    let (minutes, ratio, idle) = (auto.makespan / MINUTE, auto.makespan / best, 100.0 * auto.idle);
    println!(
        "| {} | {} | {label} | {minutes:.0} | {size} | {ratio:.2} | {idle:.1}% | {} |",
        mix.name, mix.tasks, auto.jobs
    );
    ratio <= MOST_OVER_BEST && auto.idle < MOST_IDLE
}

/// How many rows fall short. `FLOW_MIX` picks the mixes whose name contains it.
fn table(queue: impl Fn(Seconds) -> WaitModel) -> usize {
    let part = std::env::var("FLOW_MIX").unwrap_or_default();
    println!("| Mix | Tasks | Wait | `auto`, minutes | Best size | `auto` / best | Idle | Jobs |");
    let rows = MIXES.iter().filter(|mix| mix.name.contains(&part)).flat_map(|mix| WAITS.map(|wait| (mix, wait)));
    rows.filter(|(mix, (label, wait))| !compare(mix, label, queue(*wait))).count()
}

#[test]
fn auto_is_close_to_the_best_fixed_size() {
    assert!(compare(&Mix { tasks: 2000, ..MIXES[2] }, "1 h", queue(HOUR)));
    assert!(compare(&Mix { tasks: 2000, ..MIXES[6] }, "1 min", queue(MINUTE)));
}

#[test]
fn a_hundred_thousand_one_minute_tasks_take_at_most_550_minutes() {
    let mix = Mix { tasks: 100_000, duration: |_| MINUTE, ..MIXES[1] };
    let figures = run(&mix, queue(MINUTE), None, f64::MAX).unwrap();
    let minutes = (figures.makespan - figures.first_start) / MINUTE;
    println!("{minutes:.0} minutes, {:.2}% idle, {} jobs", 100.0 * figures.idle, figures.jobs);
    assert!((500.0..=550.0).contains(&minutes) && figures.idle < MOST_IDLE);
}

#[test]
#[ignore = "takes minutes"]
fn auto_is_close_to_the_best_fixed_size_in_every_mix() {
    let percent = |name, default| number_from(name).unwrap_or(default) as f64 / 100.0;
    assert_eq!(
        table(|wait| WaitModel { wait, spread: percent("FLOW_SPREAD", 50), backfill: percent("FLOW_BACKFILL", 0) }),
        0
    );
}
