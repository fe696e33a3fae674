//! What one executor allows, and how it has answered so far.

use std::collections::VecDeque;

use flow_executors::{Kind, NodeKind};

use super::Seconds;
use crate::config::Rate;

const BACK_OFF: std::ops::RangeInclusive<Seconds> = 2.0..=300.0;

#[derive(Clone, Debug)]
pub struct Quota {
    pub executor: Kind,
    /// Queued and running together. For the local executor, tasks.
    pub max_jobs: u32,
    pub max_total_cores: Option<u32>,
    pub max_array: Option<u32>,
    pub rate: Option<Rate>,
    /// How long it takes to learn that a job has left the queue.
    pub status_interval: Seconds,
    /// For the local executor, whose one job has all of it.
    pub machine: NodeKind,
}

/// Why nothing was queued.
#[derive(Clone, Debug)]
pub enum Rejection {
    /// For good, in the scheduler's words.
    Refused(String),
    /// The user has too many jobs.
    Quota,
    ArrayTooLarge,
    Unreachable,
}

pub struct Account {
    pub quota: Quota,
    /// When its latest submissions were made.
    recent: VecDeque<Seconds>,
    /// Set while the scheduler takes no more.
    quiet_until: Option<Seconds>,
    back_off: Seconds,
    /// An array counts in full against a quota, so after a refusal a smaller one may get through.
    array_that_fits: u32,
    queue_wait: Option<Seconds>,
}

impl Account {
    pub fn new(quota: Quota, recent: VecDeque<Seconds>) -> Self {
        let back_off = *BACK_OFF.start();
        Self { quota, recent, quiet_until: None, back_off, array_that_fits: u32::MAX, queue_wait: None }
    }

    pub fn note_wait(&mut self, wait: Seconds) {
        self.queue_wait = Some(self.queue_wait.map_or(wait, |mean| 0.9 * mean + 0.1 * wait));
    }

    /// How long a job has lately waited in the queue. `None` until one has started.
    pub fn queue_wait(&self) -> Option<Seconds> {
        self.queue_wait
    }

    /// One of our jobs has left the queue.
    pub fn note_room(&mut self) {
        self.quiet_until = None;
    }

    pub fn note_submission(&mut self, now: Seconds) {
        self.quiet_until = None;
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
                self.quiet_until = Some(now + self.back_off);
                self.back_off = (2.0 * self.back_off).min(*BACK_OFF.end());
            }
        }
    }

    pub fn is_backing_off(&self) -> bool {
        self.quiet_until.is_some()
    }

    pub fn largest_array(&self) -> u32 {
        self.quota.max_array.unwrap_or(u32::MAX).min(self.array_that_fits).max(1)
    }

    pub fn may_submit(&self, now: Seconds) -> bool {
        let is_too_soon = |rate: Rate| {
            let earlier = self.recent.iter().rev().nth((rate.count as usize).saturating_sub(1));
            earlier.is_some_and(|earlier| now - earlier < rate.per.as_secs_f64())
        };
        self.quiet_until.is_none_or(|until| now >= until) && !self.quota.rate.is_some_and(is_too_soon)
    }
}
