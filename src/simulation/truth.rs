//! What has really become of each task, and the invariants.

use std::fs;

use super::scenario::Scenario;
use super::world::World;
use crate::record::{Attempt, Outcome};
use crate::state::Ledger;

/// Ends an output, which begins with the attempt that wrote it.
pub const WHOLE: &str = " is whole";

struct Script {
    attempt: Attempt,
    job: usize,
    /// What each of its inputs held.
    read: Vec<String>,
    is_running: bool,
    /// Where the record of its success ends in its job's journal.
    reported_at: Option<u64>,
}

#[derive(Default)]
struct Task {
    scripts: Vec<Script>,
    failures: u32,
}

pub struct Truth(Vec<Task>);

fn whole_output(attempt: Attempt) -> String {
    format!("{attempt:?}{WHOLE}")
}

impl Truth {
    pub fn new(scenario: &Scenario) -> Self {
        Self(scenario.tasks.iter().map(|_| Task::default()).collect())
    }

    fn script(&mut self, task: usize, attempt: Attempt) -> &mut Script {
        self.0[task].scripts.iter_mut().find(|script| script.attempt == attempt).unwrap()
    }

    /// Gives what it writes first.
    pub fn script_starts(&mut self, world: &World, task: usize, attempt: Attempt, job: usize) -> String {
        let (tasks, jobs) = (&world.scenario.tasks, &world.queue.borrow().jobs);
        let name = &tasks[task].name;
        for earlier in &self.0[task].scripts {
            assert!(earlier.attempt < attempt, "an attempt at {name} starts after a later one");
            let its = &jobs[earlier.job];
            let is_recorded = earlier.reported_at.is_some_and(|end| its.last_words.is_none_or(|shown| end <= shown));
            assert!(!earlier.is_running || its.is_wronged, "{name} runs twice at once");
            assert!(!is_recorded || its.is_wronged, "{name} runs again after it was recorded");
        }
        let siblings = self.0.iter().zip(tasks).filter(|(_, other)| other.step == tasks[task].step);
        let running = siblings.flat_map(|(it, _)| &it.scripts).filter(|it| it.is_running && !jobs[it.job].is_wronged);
        let most = world.scenario.steps[tasks[task].step].max_parallel.filter(|_| !jobs[job].is_wronged);
        assert!(most.is_none_or(|most| running.count() < most as usize), "{name} goes past max_parallel");

        let content = |input: &usize| fs::read_to_string(&tasks[*input].output).unwrap_or_default();
        let read: Vec<String> = tasks[task].inputs.iter().map(content).collect();
        assert!(read.iter().all(|content| content.ends_with(WHOLE)), "{name} starts before its inputs: {read:?}");
        self.0[task].scripts.push(Script { attempt, job, read, is_running: true, reported_at: None });
        format!("{attempt:?}")
    }

    pub fn script_ends(&mut self, scenario: &Scenario, task: usize, attempt: Attempt, is_cut: bool) -> Outcome {
        self.script(task, attempt).is_running = false;
        if is_cut {
            Outcome::Interrupted
        } else if self.0[task].failures < scenario.tasks[task].failures {
            self.0[task].failures += 1;
            Outcome::Exited(1)
        } else {
            Outcome::Succeeded
        }
    }

    pub fn is_reported(&mut self, task: usize, attempt: Attempt, journal_length: u64) {
        self.script(task, attempt).reported_at = Some(journal_length);
    }

    pub fn job_ends(&mut self, job: usize) {
        let scripts = self.0.iter_mut().flat_map(|task| &mut task.scripts);
        scripts.filter(|script| script.job == job).for_each(|script| script.is_running = false);
    }

    /// One attempt at each task counts. Its output is the one that is there, and the one that its consumers read.
    pub fn check_end(&self, scenario: &Scenario) {
        let mut counted = vec![None; scenario.tasks.len()];
        let note = |result: crate::record::TaskResult, is_last: bool| {
            if is_last && result.succeeded() {
                counted[scenario.task_named(&result.name)] = Some(result.attempt);
            }
        };
        Ledger::load().unwrap().each_result(note).unwrap();
        for (index, task) in scenario.tasks.iter().enumerate() {
            let (name, found) = (&task.name, fs::read_to_string(&task.output).ok());
            assert_eq!(counted[index].is_none(), scenario.is_doomed(index), "{name} ends otherwise than it should");
            let expected = counted[index].map(whole_output);
            assert!(found == expected || task.is_temp && found.is_none(), "{name} left {found:?}, not {expected:?}");
            let Some(script) = self.0[index].scripts.iter().find(|it| Some(it.attempt) == counted[index]) else {
                continue;
            };
            let inputs: Vec<String> =
                task.inputs.iter().filter_map(|input| counted[*input].map(whole_output)).collect();
            assert_eq!(script.read, inputs, "{name} read the output of an attempt that does not count");
        }
    }
}
