//! What a job asks for, given what its tasks need.

use super::job::Shape;
use super::{Quota, Seconds};
use crate::config::Needs;

const HOUR: Seconds = 3600.0;
/// For starting the worker and for hashing outputs.
const MARGIN: std::ops::RangeInclusive<Seconds> = 60.0..=300.0;
/// An open job stays long enough that waiting in the queue costs about a twentieth of its time.
const WAITS_PER_WINDOW: f64 = 20.0;
const LONGEST_WINDOW: Seconds = 48.0 * HOUR;

/// Less work than this is not worth a job of its own.
pub const WORK_WORTH_A_JOB: Seconds = 20.0;

/// How much of a job's slot a task calls for: a long one all of it, while short ones share.
pub fn worth(duration: Option<Seconds>) -> f64 {
    duration.map_or(1.0, |duration| (duration / WORK_WORTH_A_JOB).min(1.0))
}

/// How many of its tasks a job runs at once: `trunk_workers`, or as many as the ceilings allow.
pub fn slots_for(needs: &Needs) -> u32 {
    let (asked, ceiling) = (&needs.resources, &needs.ceiling);
    let by_cores = ceiling.cores.map(|most| most / asked.cores.max(1));
    let by_mem = ceiling.mem.zip(asked.mem).map(|(most, each)| u32::try_from(most / each.max(1)).unwrap_or(u32::MAX));
    let by_gpus = ceiling.gpus.and_then(|most| most.checked_div(needs.resources.gpus_per_node()));
    [by_cores, by_mem, by_gpus].into_iter().flatten().fold(needs.trunk_workers, u32::min).max(1)
}

/// The work that the open jobs of one kind have before them.
pub struct Backlog {
    /// Of each job.
    pub slots: u32,
    /// For each slot of each job.
    pub tasks_each: f64,
    /// The time that those of them take whose duration is known.
    pub known_work_each: Seconds,
    /// Some have no known duration.
    pub is_guessed: bool,
    /// Of the tasks that the jobs are asked for.
    pub mean_duration: Option<Seconds>,
    /// From one job's end to the start of the next.
    pub queue_wait: Seconds,
}

impl Backlog {
    /// For how long a job should be able to start further tasks of this walltime.
    fn window(&self, walltime: Seconds) -> Seconds {
        let longest = (WAITS_PER_WINDOW * self.queue_wait).clamp(HOUR, LONGEST_WINDOW);
        // Beside long tasks the queue costs little, and a shorter job starts sooner.
        if self.tasks_each <= 1.0 || self.mean_duration > Some(longest) {
            return 0.0;
        }
        // Generous, since a job that runs out of work leaves, while one that runs out of time must queue again.
        // The first tasks to finish are the shortest, and the slower the queue, the more that mistake costs.
        let likely = self.mean_duration.map_or(0.0, |_| 2.0 * (self.known_work_each + self.queue_wait));
        let at_most = (self.tasks_each.ceil() - 1.0) * walltime;
        likely.max(if self.is_guessed { at_most.min(HOUR) } else { 0.0 }).min(longest)
    }

    /// Whether a job of this shape would end long before the work does, and a longer one can be had.
    pub(super) fn outgrows(&self, shape: &Shape, needs: &Needs) -> bool {
        let window_of =
            |shape: &Shape| shape.resources.walltime.zip(needs.resources.walltime).map(|(a, b)| a.saturating_sub(b));
        let windows = window_of(shape).zip(window_of(&Shape::open(needs, self)));
        let before_last_task = self.known_work_each - self.mean_duration.unwrap_or(0.0);
        windows.is_some_and(|(has, better)| before_last_task > has as f64 && better > 2 * has)
    }
}

impl Shape {
    fn new(needs: &Needs, slots: u32, time: impl FnOnce(Seconds) -> Seconds) -> Self {
        let mut resources = needs.resources.clone();
        resources.cores = resources.cores.saturating_mul(slots);
        resources.mem = resources.mem.map(|each| each.saturating_mul(slots.into()));
        resources.gpus.iter_mut().for_each(|gpus| gpus.count = gpus.count.saturating_mul(slots));
        let wanted = resources.walltime.map(|each| {
            let time = time(each as f64);
            // Schedulers count in minutes, and would round up past the margin.
            let whole_minutes = ((time + (time / 20.0).clamp(*MARGIN.start(), *MARGIN.end())) / 60.0).floor() * 60.0;
            whole_minutes.max(time + *MARGIN.start() / 2.0) as u64
        });
        let ceiling = needs.ceiling.walltime.filter(|ceiling| wanted > Some(*ceiling));
        resources.walltime = ceiling.or(wanted);
        Self { executor: needs.executor, resources, slots, at_ceiling: ceiling.is_some() }
    }

    /// For a job that is given `tasks` tasks, and no more.
    pub fn closed(needs: &Needs, tasks: u32, most_slots: u32) -> Self {
        let slots = slots_for(needs).min(tasks).min(most_slots).max(1);
        Self::new(needs, slots, |walltime| walltime * f64::from(tasks.div_ceil(slots)))
    }

    /// A job of one round of such tasks, to see what else its kind would take.
    pub(super) fn sample(needs: &Needs) -> Self {
        Self::closed(needs, slots_for(needs), u32::MAX)
    }

    /// How many jobs a step of `tasks` tasks would be given at first, and what each would ask for.
    pub fn expected(needs: &Needs, tasks: u32, mean_duration: Option<Seconds>, quota: &Quota) -> (u32, Self) {
        let most_at_once = needs.max_parallel.unwrap_or(u32::MAX);
        if let Some(size) = needs.job_size {
            return (tasks.div_ceil(size), Self::closed(needs, size.min(tasks), most_at_once));
        }
        let slots = slots_for(needs).min(tasks).min(most_at_once).max(1);
        let wanted = (f64::from(tasks) * worth(mean_duration)).ceil() as u32;
        let jobs = wanted.min(most_at_once).div_ceil(slots).clamp(1, quota.max_jobs);
        let tasks_each = f64::from(tasks) / f64::from(jobs) / f64::from(slots);
        let backlog = Backlog {
            slots,
            tasks_each,
            known_work_each: tasks_each * mean_duration.unwrap_or(0.0),
            is_guessed: mean_duration.is_none(),
            mean_duration,
            queue_wait: quota.status_interval,
        };
        (jobs, Self::open(needs, &backlog))
    }

    /// For a job that takes tasks as long as some fit: one task's walltime, and a window in which more may start.
    pub(super) fn open(needs: &Needs, backlog: &Backlog) -> Self {
        Self::new(needs, backlog.slots, |walltime| walltime + backlog.window(walltime))
    }
}
