//! One executor's limits, and the pace at which jobs may be submitted to it.

use std::collections::VecDeque;

use flow_executors::{Kind, NodeKind};

use super::Seconds;
use super::job::{JobPhase, Jobs};
use crate::config::Rate;

const BACK_OFF: std::ops::RangeInclusive<Seconds> = 2.0..=300.0;

#[derive(Clone, Debug)]
pub struct Quota {
    pub executor: Kind,
    /// Queued and running jobs together. Where one job has the whole machine, this limits its tasks instead.
    pub max_jobs: u32,
    pub max_total_cores: Option<u32>,
    pub max_array: Option<u32>,
    pub rate: Option<Rate>,
    /// How long it takes to learn that a job has left the queue.
    pub status_interval: Seconds,
    /// Used only where one job has the whole machine.
    pub machine: NodeKind,
}

/// Why a submission queued no job.
#[derive(Clone, Debug)]
pub enum Rejection {
    /// The scheduler will never take this job, for the reason that it printed.
    Refused(String),
    /// The user has too many jobs.
    Quota,
    ArrayTooLarge,
    Unreachable,
}

pub struct Account {
    quota: Quota,
    /// The times of the latest submissions.
    recent: VecDeque<Seconds>,
    /// Set while the scheduler takes no more jobs.
    paused_until: Option<Seconds>,
    /// How long the next pause will be.
    back_off: Seconds,
    /// An array counts in full against the user's quota, so after a rejection a smaller one may get through.
    array_that_fits: u32,
    queue_wait: Option<Seconds>,
}

impl Account {
    pub fn new(quota: Quota, recent: VecDeque<Seconds>) -> Self {
        let back_off = *BACK_OFF.start();
        Self { quota, recent, paused_until: None, back_off, array_that_fits: u32::MAX, queue_wait: None }
    }

    pub fn quota(&self) -> &Quota {
        &self.quota
    }

    /// How long jobs have lately waited in the queue. `None` until one has started.
    pub fn queue_wait(&self) -> Option<Seconds> {
        self.queue_wait
    }

    pub fn is_paused(&self) -> bool {
        self.paused_until.is_some()
    }

    pub fn largest_array(&self) -> u32 {
        self.quota.max_array.unwrap_or(u32::MAX).min(self.array_that_fits).max(1)
    }

    /// How many more jobs of `cores` cores the limits allow.
    pub fn room(&self, jobs: &Jobs, cores: u32) -> u32 {
        let (mut count, mut used) = (0, 0u32);
        for (_, job) in jobs.on(self.quota.executor) {
            count += 1;
            used = used.saturating_add(job.shape.resources.total_cores());
        }
        let by_cores = self.quota.max_total_cores.map_or(u32::MAX, |most| most.saturating_sub(used) / cores.max(1));
        // One job is always allowed. Otherwise the cores of a manager job could keep a large task from ever running.
        self.quota.max_jobs.saturating_sub(count).min(by_cores).max(u32::from(count == 0))
    }

    /// Not during a pause, not faster than `max_submit_rate`, and not while the last submission is unanswered.
    pub fn may_submit(&self, jobs: &Jobs, now: Seconds) -> bool {
        let is_too_soon = |rate: Rate| {
            let earlier = self.recent.iter().rev().nth((rate.count as usize).saturating_sub(1));
            earlier.is_some_and(|earlier| now - earlier < rate.per.as_secs_f64())
        };
        self.paused_until.is_none_or(|until| now >= until)
            && !self.quota.rate.is_some_and(is_too_soon)
            && !jobs.on(self.quota.executor).any(|(_, job)| job.phase == JobPhase::Submitting)
    }

    pub fn note_submission(&mut self, now: Seconds) {
        self.paused_until = None;
        self.recent.push_back(now);
        let remembered = self.quota.rate.map_or(0, |rate| rate.count as usize);
        self.recent.drain(..self.recent.len().saturating_sub(remembered));
    }

    pub fn note_acceptance(&mut self) {
        self.back_off = *BACK_OFF.start();
        self.array_that_fits = self.array_that_fits.saturating_mul(2);
    }

    pub fn note_rejection(&mut self, rejection: &Rejection, count: u32, now: Seconds) {
        match rejection {
            Rejection::Refused(_) => {}
            Rejection::ArrayTooLarge if count > 1 => self.quota.max_array = Some(count / 2),
            Rejection::Quota if count > 1 => self.array_that_fits = count / 2,
            _ => {
                self.paused_until = Some(now + self.back_off);
                self.back_off = (2.0 * self.back_off).min(*BACK_OFF.end());
            }
        }
    }

    pub fn note_queue_wait(&mut self, wait: Seconds) {
        self.queue_wait = Some(self.queue_wait.map_or(wait, |mean| 0.9 * mean + 0.1 * wait));
    }

    /// A job has left the queue, so the scheduler may take another.
    pub fn note_job_gone(&mut self) {
        self.paused_until = None;
    }
}
