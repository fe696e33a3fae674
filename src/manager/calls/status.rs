//! Asks whether jobs still exist, and why one has ended.

use std::mem::discriminant;
use std::time::Duration;

use flow_executors::{Ending, JobState, Kind, Unanswered};

use super::{Link, Reply};
use crate::manager::jobs::Tracked;
use crate::manager::{Manager, Mode};
use crate::record::{JobNumber, now_ms};
use crate::sys::Instant;

/// The user is waiting for the run to end.
pub(super) const PAUSE_WHILE_ENDING: Duration = Duration::from_secs(2);
const MOST_QUESTIONS_AT_ONCE: usize = 4;
/// A shorter wait in the queue needs no explaining.
const REASON_PATIENCE: Duration = Duration::from_secs(20);

impl Link {
    pub fn ask_status_within(&mut self, time: Duration) {
        self.status_due = self.status_due.map(|due| due.min(Instant::now() + time));
    }
}

impl Tracked {
    fn note_state(&mut self, state: JobState) {
        self.absences = if state == JobState::Absent { self.absences + 1 } else { 0 };
        if state == JobState::Suspended {
            self.last_heard = Instant::now();
        }
        if state.is_gone() {
            self.pipes = None;
        } else {
            // It may be back on the list.
            self.ending = None;
            self.was_seen_alive |= self.job.exit_record.is_none();
        }
        let earlier = self.state.take().filter(|(earlier, _)| discriminant(earlier) == discriminant(&state));
        self.state = Some((state, earlier.map_or_else(Instant::now, |(_, since)| since)));
    }

    /// With whether somebody may have to act on it.
    fn reason_for_waiting(&self) -> Option<(bool, String)> {
        let (id, (state, _)) = (self.id.as_ref()?, self.state.as_ref()?);
        let waited = Duration::from_millis(now_ms().saturating_sub(self.job.batch.at_ms));
        match state {
            _ if self.is_drained => None,
            JobState::Held(why) => Some((true, format!("job {id} is held: {why}"))),
            JobState::Unfamiliar(word) => Some((true, format!("job {id} is in the state {word}"))),
            JobState::Suspended => Some((true, format!("job {id} is suspended"))),
            JobState::Queued(Some(why)) if waited > REASON_PATIENCE && !self.job.has_started => {
                Some((false, format!("job {id} waits: {why}")))
            }
            _ => None,
        }
    }
}

impl Manager<'_> {
    /// A worker of our own is looked at only once its pipe has closed.
    pub(in crate::manager) fn check_local_jobs(&mut self) {
        let is_in_doubt = |tracked: &Tracked| {
            let is_watched = tracked.pipes.as_ref().is_some_and(|pipes| !pipes.is_closed);
            !is_watched && !tracked.state.as_ref().is_some_and(|(state, _)| state.is_gone())
        };
        for link in 0..self.links.len() {
            if self.links[link].kind == Kind::Local {
                self.ask_status(link, is_in_doubt);
            }
        }
    }

    pub(super) fn ask_status(&mut self, link: usize, wanted: impl Fn(&Tracked) -> bool) {
        let (numbers, jobs) = self.references(link, wanted);
        if !numbers.is_empty() {
            self.links[link].status_due = None;
            self.call(link, move |executor| Reply::Status(link, numbers, executor.and_then(|it| it.status(&jobs))));
        }
    }

    pub(super) fn take_status(&mut self, link: usize, asked: Vec<JobNumber>, reply: Result<Vec<JobState>, Unanswered>) {
        let interval = self.status_interval();
        let pause = if self.mode == Mode::Working { interval } else { interval.min(PAUSE_WHILE_ENDING) };
        self.links[link].status_due = Some(Instant::now() + pause);
        let states = match reply {
            Ok(states) => states,
            Err(words) => return self.remark(link, format!("the scheduler does not answer: {words}")),
        };
        for (number, state) in asked.into_iter().zip(states) {
            if let Some(tracked) = self.jobs.get_mut(&number) {
                tracked.note_state(state);
            }
        }
        let reasons = self.jobs.values().filter(|it| it.link == link).filter_map(Tracked::reason_for_waiting);
        self.links[link].remark = reasons.min_by_key(|(is_pressing, _)| !is_pressing).map(|(_, reason)| reason);
    }

    pub(in crate::manager) fn ask_why(&mut self, number: JobNumber) {
        if self.jobs.values().filter(|tracked| tracked.is_asking_why).count() >= MOST_QUESTIONS_AT_ONCE {
            return;
        }
        let job = self.jobs.get(&number).and_then(|tracked| self.reference(tracked));
        let Some(tracked) = self.jobs.get_mut(&number) else { return };
        tracked.is_asking_why = true;
        let link = tracked.link;
        self.call(link, move |executor| {
            Reply::Why(number, executor.ok().zip(job).map_or(Ending::Unknown, |(executor, job)| executor.ending(&job)))
        });
    }

    pub(super) fn take_ending(&mut self, number: JobNumber, ending: Ending) {
        if let Some(tracked) = self.jobs.get_mut(&number) {
            tracked.ending = Some((ending, Instant::now()));
            tracked.is_asking_why = false;
        }
    }
}
