//! What follows the end of an attempt, and who is to blame when a whole job is killed.

use std::rc::Rc;

use flow_executors::Ending;

use super::ready_queue::QueuedTask;
use super::{Dispatcher, FAILURES_THAT_HALT, Seconds};
use crate::lang::Id;
use crate::record::{JobNumber, Outcome, TaskResult, Usage};

/// This many lost nodes or pre-emptions count as one failure, lest a task that crashes nodes go on for ever.
const LOSSES_PER_FAILURE: u8 = 3;

#[derive(Clone, Debug, PartialEq)]
pub enum Fate {
    Done,
    /// It is queued again, with these needs.
    Again(Rc<crate::config::Needs>),
    Failed,
    /// It was inherited, or is not known.
    Released,
}

/// A task that was running when its job was killed.
#[derive(Clone, Copy, Debug)]
pub struct Casualty {
    pub task: Id,
    pub peak_mem: u64,
}

impl Dispatcher {
    /// What each of the tasks that the job was running died of.
    pub fn blame(&mut self, number: JobNumber, ending: &Ending, casualties: &[Casualty], now: Seconds) -> Vec<Outcome> {
        let Some(job) = self.jobs.get_mut(&number) else { return vec![Outcome::Interrupted; casualties.len()] };
        let is_overdue = job.shape.resources.walltime.is_some_and(|walltime| now - job.started >= walltime as f64);
        let ending = if *ending == Ending::Unknown && is_overdue { &Ending::OutOfTime } else { ending };
        let is_over = |casualty: &Casualty| {
            let asked = job.held.get(&casualty.task).and_then(|held| held.ticket.needs.resources.mem);
            casualties.len() == 1 || asked.is_some_and(|asked| casualty.peak_mem > asked)
        };
        let culprits: Vec<bool> = casualties.iter().map(is_over).collect();
        let mut outcomes = Vec::new();
        for (casualty, is_culprit) in casualties.iter().zip(&culprits) {
            let had_all_time = job.was_all_for(casualty.task);
            let held = job.held.get_mut(&casualty.task);
            let is_chained = held.as_ref().is_some_and(|held| held.ticket.needs.chain.is_some());
            let outcome = match ending {
                Ending::OutOfMemory if *is_culprit => Outcome::OutOfMemory,
                Ending::OutOfTime if is_chained => Outcome::Continues,
                Ending::OutOfTime if had_all_time => Outcome::OutOfTime,
                Ending::OutOfMemory | Ending::OutOfTime => Outcome::Interrupted,
                Ending::Cancelled => Outcome::Cancelled,
                Ending::Preempted => Outcome::Preempted,
                _ => Outcome::NodeLost,
            };
            if let Some(held) = held.filter(|_| outcome == Outcome::Interrupted) {
                held.ticket.is_solo |= *ending == Ending::OutOfTime || !culprits.contains(&true);
            }
            outcomes.push(outcome);
        }
        if outcomes.contains(&Outcome::NodeLost) && job.shape.executor != flow_executors::Kind::Local {
            *self.losses_by_node.entry(job.node.clone()).or_default() += 1;
        }
        outcomes
    }

    pub fn task_ended(&mut self, number: JobNumber, task: Id, outcome: &Outcome, usage: &Usage, now: Seconds) -> Fate {
        self.task_started(number, task, now);
        let Some(mut ticket) = self.withdraw(number, task, now) else { return Fate::Released };
        let step = &mut self.steps[ticket.step as usize];
        if *outcome == Outcome::Succeeded {
            let duration = usage.wall_us as f64 / 1e6;
            (step.finished, step.total_time, step.is_proven) = (step.finished + 1, step.total_time + duration, true);
            step.longest = Some(step.longest.unwrap_or(0.0).max(duration));
        }
        let goes_on = match outcome {
            _ if ticket.is_inherited => return Fate::Released,
            Outcome::Succeeded => return Fate::Done,
            _ if ticket.needs.is_service => false,
            Outcome::NoSoftware(_) => {
                (step.is_proven, step.failures) = (false, FAILURES_THAT_HALT);
                false
            }
            Outcome::Interrupted | Outcome::DiskFull => true,
            Outcome::Continues => {
                ticket.links += 1;
                Some(ticket.links) < ticket.needs.chain
            }
            Outcome::NodeLost | Outcome::Preempted if ticket.losses + 1 < LOSSES_PER_FAILURE => {
                ticket.losses += 1;
                true
            }
            _ => retry(&mut ticket, outcome, usage),
        };
        if !goes_on {
            step.failures += 1;
            return Fate::Failed;
        }
        let needs = ticket.needs.clone();
        self.enqueue(ticket);
        Fate::Again(needs)
    }
}

impl QueuedTask {
    /// Counts the links that a chained task went through under earlier managers of the same run.
    /// False if it has none left.
    pub fn carry_on_chain(&mut self, links: u32) -> bool {
        self.links = links;
        self.needs.chain.is_none_or(|most| links < most)
    }

    /// Goes on from an attempt under an earlier manager of the same run, with the tries and the requests that it had.
    pub fn carry_on(&mut self, earlier: &TaskResult) {
        let outcome = &earlier.ended.outcome;
        // After a last try, the task runs only if it has changed, and then it starts afresh.
        if earlier.succeeded() || outcome.is_blamed() && earlier.try_number > self.needs.retries {
            return;
        }
        if earlier.try_number > 1 {
            self.try_number = earlier.try_number;
            let needs = Rc::make_mut(&mut self.needs);
            let within = |had: Option<u64>, ceiling: Option<u64>| had.map(|had| had.min(ceiling.unwrap_or(had)));
            needs.resources.mem = needs.resources.mem.max(within(earlier.mem, needs.ceiling.mem));
            needs.resources.walltime = needs.resources.walltime.max(within(earlier.walltime, needs.ceiling.walltime));
        }
        if outcome.is_blamed() {
            retry(self, outcome, &earlier.ended.usage);
        }
    }
}

/// Uses up one of the ticket's `retries`, and doubles what it ran out of. False if there is none left.
fn retry(ticket: &mut QueuedTask, outcome: &Outcome, usage: &Usage) -> bool {
    if ticket.try_number > ticket.needs.retries {
        return false;
    }
    (ticket.try_number, ticket.losses) = (ticket.try_number + 1, 0);
    // Where nothing was asked for, the site's default ran out, and what was used shows what that is.
    let doubled = |asked: Option<u64>, used: u64, ceiling: Option<u64>| {
        let had = asked.or(Some(used).filter(|used| *used > 0))?;
        Some(had.saturating_mul(2).min(ceiling.unwrap_or(u64::MAX)).max(asked.unwrap_or(1)))
    };
    let (asked, ceiling) = (&ticket.needs.resources, ticket.needs.ceiling);
    let (mem, walltime) = match outcome {
        Outcome::OutOfMemory => {
            (doubled(asked.mem, usage.peak_mem.next_multiple_of(1 << 30), ceiling.mem), asked.walltime)
        }
        Outcome::OutOfTime => (asked.mem, doubled(asked.walltime, usage.wall_us.div_ceil(1_000_000), ceiling.walltime)),
        _ => return true,
    };
    let asked = &mut Rc::make_mut(&mut ticket.needs).resources;
    (asked.mem, asked.walltime) = (mem, walltime);
    true
}
