//! What each task really did, and the invariants.

use std::fs;

use super::scenario::Scenario;
use super::services::ServiceTruth;
use super::world::SimulatedWorld;
use crate::record::{Attempt, Outcome};
use crate::state::Ledger;

/// Ends an output, which begins with the attempt that wrote it.
pub const WHOLE: &str = " is whole";

struct ScriptRun {
    attempt: Attempt,
    job: usize,
    /// What each of its inputs held.
    read: Vec<String>,
    is_running: bool,
    /// Where the record of its success ends in its job's journal.
    reported_at: Option<u64>,
}

#[derive(Default)]
struct TaskTruth {
    scripts: Vec<ScriptRun>,
    failures: u32,
}

pub struct Truth {
    tasks: Vec<TaskTruth>,
    pub services: ServiceTruth,
}

fn whole_output(attempt: Attempt) -> String {
    format!("{attempt:?}{WHOLE}")
}

impl Truth {
    pub fn new(scenario: &Scenario) -> Self {
        Self { tasks: scenario.tasks.iter().map(|_| TaskTruth::default()).collect(), services: ServiceTruth::default() }
    }

    fn script(&mut self, task: usize, attempt: Attempt) -> &mut ScriptRun {
        self.tasks[task].scripts.iter_mut().find(|script| script.attempt == attempt).unwrap()
    }

    /// Gives the first half of the script's output.
    pub fn script_starts(&mut self, world: &SimulatedWorld, task: usize, attempt: Attempt, job: usize) -> String {
        let (tasks, jobs) = (&world.scenario.tasks, &world.queue.borrow().jobs);
        let name = &tasks[task].name;
        for earlier in &self.tasks[task].scripts {
            assert!(earlier.attempt < attempt, "an attempt at {name} starts after a later one");
            let its = &jobs[earlier.job];
            let is_recorded =
                earlier.reported_at.is_some_and(|end| its.shown_when_killed.is_none_or(|shown| end <= shown));
            assert!(!earlier.is_running || its.may_be_replaced, "{name} runs twice at once");
            assert!(!is_recorded || its.may_be_replaced, "{name} runs again after it was recorded");
        }
        let siblings = self.tasks.iter().zip(tasks).filter(|(_, other)| other.step == tasks[task].step);
        let running =
            siblings.flat_map(|(it, _)| &it.scripts).filter(|it| it.is_running && !jobs[it.job].may_be_replaced);
        let most = world.scenario.steps[tasks[task].step].max_parallel.filter(|_| !jobs[job].may_be_replaced);
        assert!(most.is_none_or(|most| running.count() < most as usize), "{name} goes past max_parallel");

        let content = |input: &usize| fs::read_to_string(&tasks[*input].output).unwrap_or_default();
        let read: Vec<String> = tasks[task].inputs.iter().map(content).collect();
        assert!(read.iter().all(|content| content.ends_with(WHOLE)), "{name} starts before its inputs: {read:?}");
        self.services.consumer_starts(jobs, name, &tasks[task].services, attempt, job);
        self.tasks[task].scripts.push(ScriptRun { attempt, job, read, is_running: true, reported_at: None });
        format!("{attempt:?}")
    }

    pub fn script_ends(&mut self, scenario: &Scenario, task: usize, attempt: Attempt, is_cut: bool) -> Outcome {
        self.script(task, attempt).is_running = false;
        let was_served = self.services.consumer_ends(&scenario.tasks[task].services, attempt);
        if is_cut {
            Outcome::Interrupted
        } else if !was_served {
            Outcome::Exited(2)
        } else if self.tasks[task].failures < scenario.tasks[task].failures {
            self.tasks[task].failures += 1;
            Outcome::Exited(1)
        } else {
            Outcome::Succeeded
        }
    }

    pub fn note_reported(&mut self, task: usize, attempt: Attempt, journal_length: u64) {
        self.script(task, attempt).reported_at = Some(journal_length);
    }

    pub fn job_ends(&mut self, job: usize) {
        self.services.job_ends(job);
        let scripts = self.tasks.iter_mut().flat_map(|task| &mut task.scripts);
        scripts.filter(|script| script.job == job).for_each(|script| script.is_running = false);
    }

    /// One attempt at each task counts. Its output is the one that is there, and the one that its consumers read.
    pub fn check_end(&self, scenario: &Scenario) {
        let mut counted = vec![None; scenario.tasks.len()];
        let note = |result: crate::record::TaskResult, is_last: bool| {
            if is_last && result.succeeded() && scenario.service_named(&result.name).is_none() {
                counted[scenario.task_named(&result.name)] = Some(result.attempt);
            }
        };
        Ledger::load().unwrap().each_result(note).unwrap();
        for (index, task) in scenario.tasks.iter().enumerate() {
            let (name, found) = (&task.name, fs::read_to_string(&task.output).ok());
            assert_eq!(
                counted[index].is_none(),
                scenario.can_never_succeed(index),
                "{name} ends otherwise than it should"
            );
            let expected = counted[index].map(whole_output);
            assert!(found == expected || task.is_temp && found.is_none(), "{name} left {found:?}, not {expected:?}");
            let Some(script) = self.tasks[index].scripts.iter().find(|it| Some(it.attempt) == counted[index]) else {
                continue;
            };
            let inputs: Vec<String> =
                task.inputs.iter().filter_map(|input| counted[*input].map(whole_output)).collect();
            assert_eq!(script.read, inputs, "{name} read the output of an attempt that does not count");
        }
    }
}
