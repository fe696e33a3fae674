//! A random workflow, and a random site to run it on.

use std::fmt::Write;

use fastrand::Rng;

use super::pick;
use crate::schedule::Seconds;

pub const MAX_SILENCE: Seconds = 30.0;

#[derive(Debug)]
pub struct Site {
    pub max_jobs: u32,
    status_interval: u32,
    /// The longest wait in the queue.
    pub queue_wait: Seconds,
    /// The longest that a write takes to show on another machine.
    pub lag: Seconds,
    /// The most that a machine's clock is off.
    pub skew: Seconds,
    /// Otherwise a job's end leaves no trace.
    pub has_accounting: bool,
    /// Otherwise all managers run on one machine, one after another.
    pub has_many_login_nodes: bool,
    /// The share of the scheduler's answers that go wrong.
    pub unreliability: f64,
    pub faults: u32,
    /// Within which they all come.
    pub fault_period: Seconds,
}

pub struct Task {
    pub name: String,
    pub step: usize,
    pub output: String,
    pub is_temp: bool,
    /// Earlier tasks.
    pub inputs: Vec<usize>,
    pub duration: Seconds,
    /// So many of its attempts fail first.
    pub failures: u32,
}

pub struct Step {
    text: String,
    pub max_parallel: Option<u32>,
}

pub struct Scenario {
    pub seed: u64,
    pub site: Site,
    pub steps: Vec<Step>,
    pub tasks: Vec<Task>,
}

impl Scenario {
    pub fn random(seed: u64) -> Self {
        let random = &mut Rng::with_seed(!seed);
        let site = Site {
            max_jobs: pick(random, &[1, 2, 4]),
            status_interval: pick(random, &[2, 10]),
            queue_wait: pick(random, &[0.1, 2.0, 15.0]),
            lag: pick(random, &[0.0, 0.3, MAX_SILENCE / 6.0]),
            skew: pick(random, &[0.0, 5.0, 7200.0]),
            has_accounting: random.bool(),
            has_many_login_nodes: random.bool(),
            unreliability: pick(random, &[0.0, 0.2]),
            faults: pick(random, &[1, 4, 12, 30]),
            fault_period: pick(random, &[10.0, 40.0, 150.0]),
        };
        let mut scenario = Self { seed, site, steps: Vec::new(), tasks: Vec::new() };
        (0..random.u32(1..5)).for_each(|_| scenario.add_step(random));
        scenario
    }

    fn add_step(&mut self, random: &mut Rng) {
        let (step, count) = (self.steps.len(), pick(random, &[1, 3, 8]));
        let mut text = format!("step s{step}:\n    for i in range({count})\n");
        let mut inputs = vec![Vec::new(); count];
        for earlier in 0..step {
            let theirs: Vec<usize> = (0..self.tasks.len()).filter(|task| self.tasks[*task].step == earlier).collect();
            match random.u32(..4) {
                0 => {
                    writeln!(text, "    input s{earlier}.made").unwrap();
                    inputs.iter_mut().for_each(|own| own.extend(&theirs));
                }
                1 | 2 => {
                    writeln!(text, "    input s{earlier}[i % {}].made", theirs.len()).unwrap();
                    inputs.iter_mut().zip(theirs.iter().cycle()).for_each(|(own, task)| own.push(*task));
                }
                _ => {}
            }
        }
        let (is_temp, max_parallel) = (random.u32(..4) == 0, pick(random, &[None, None, None, Some(1), Some(2)]));
        writeln!(text, "    output made = {}(\"s{step}.{{{{i}}}}\")", if is_temp { "temp" } else { "" }).unwrap();
        writeln!(text, "    job_size = {}", pick(random, &["\"auto\"", "\"auto\"", "1", "3"])).unwrap();
        writeln!(text, "    trunk_workers = {}", pick(random, &[1, 1, 3])).unwrap();
        writeln!(text, "    retries = {}", random.u32(..3)).unwrap();
        max_parallel.iter().for_each(|most| writeln!(text, "    max_parallel = {most}").unwrap());
        self.steps.push(Step { text: text + "    bash: true\n", max_parallel });

        let longest = pick(random, &[0.05, 2.0, 15.0]);
        self.tasks.extend(inputs.into_iter().enumerate().map(|(index, inputs)| Task {
            name: format!("s{step}[{index}]"),
            step,
            output: format!("s{step}.{index}"),
            is_temp,
            inputs,
            duration: longest * random.f64(),
            failures: match random.u32(..50) {
                0 => u32::MAX,
                1..4 => random.u32(1..3),
                _ => 0,
            },
        }));
    }

    pub fn workflow(&self) -> String {
        self.steps.iter().fold("walltime = 5m\n".to_owned(), |text, step| text + &step.text)
    }

    pub fn config(&self) -> String {
        let Site { max_jobs, status_interval, .. } = self.site;
        format!(
            "executor: custom\nmax_running_jobs: {max_jobs}\nstatus_check_interval: {status_interval}s\n\
             max_silence: {MAX_SILENCE}s\n"
        )
    }

    pub fn task_named(&self, name: &str) -> usize {
        self.tasks.iter().position(|task| task.name == name).unwrap()
    }

    /// Whether it, or a task that it needs, always fails.
    pub fn is_doomed(&self, task: usize) -> bool {
        self.tasks[task].failures == u32::MAX || self.tasks[task].inputs.iter().any(|input| self.is_doomed(*input))
    }
}
