//! A scheduler that stalls, loses replies, forgets jobs and leaves them out of its list.

use std::rc::Rc;

use flow_executors::{Ending, Executor, JobId, JobRef, JobState, Layout, Site, Submission, SubmitError, Unanswered};

use super::node::{self, Node};
use super::world::World;
use crate::record::JobFiles;
use crate::schedule::Seconds;

/// How long a finished job stays on the list, where there is accounting.
const LINGERING: Seconds = 20.0;

pub enum Phase {
    Queued,
    Running,
    Ended(Ending, Seconds),
}

pub struct Job {
    name: String,
    pub files: JobFiles,
    pub walltime: Seconds,
    pub phase: Phase,
    /// It can outlive the scheduler's record of it.
    pub node: Option<Rc<Node>>,
    pub unlisted_until: Seconds,
    was_just_left_out: bool,
    was_ever_left_out: bool,
    /// It gave no sign of life for long, or the scheduler kept denying it. So a manager may rightly have replaced it.
    pub is_wronged: bool,
    /// How much of its journal had shown when it was killed. What comes later may come too late.
    pub last_words: Option<u64>,
}

/// A job's id is its position.
#[derive(Default)]
pub struct Queue {
    pub jobs: Vec<Job>,
    pub down_until: Seconds,
}

impl Job {
    pub fn has_ended(&self) -> bool {
        matches!(self.phase, Phase::Ended(..))
    }

    /// Once its worker has left, one list without it is enough to take it for gone.
    fn must_be_counted(&self) -> bool {
        let has_left = matches!(self.phase, Phase::Running) && self.node.is_none();
        !(self.has_ended() || self.is_wronged || has_left && self.was_ever_left_out)
    }

    pub fn note_last_words(&mut self, world: &World) {
        self.last_words.get_or_insert(world.network.borrow().extent(world.time(), &self.files.journal()).0);
    }
}

pub fn end(world: &World, job: usize, ending: Ending) {
    let job = &mut world.queue.borrow_mut().jobs[job];
    if !job.has_ended() {
        world.note(format_args!("{} ends: {ending:?}", job.files.stem));
        job.phase = Phase::Ended(ending, world.time());
    }
}

pub fn enqueue(world: &World, job: usize) {
    world.queue.borrow_mut().jobs[job].phase = Phase::Queued;
    world.after(world.up_to(world.scenario.site.queue_wait), move |world| {
        if !world.queue.borrow().jobs[job].has_ended() {
            world.queue.borrow_mut().jobs[job].phase = Phase::Running;
            node::start(world, job);
        }
    });
}

fn accept(world: &World, submission: &Submission) -> Vec<JobId> {
    world.note(format_args!("{} jobs are queued as {}", submission.count, submission.name));
    let mut queue = world.queue.borrow_mut();
    let first = queue.jobs.len();
    queue.jobs.extend((0..submission.count).map(|index| Job {
        name: submission.name.clone(),
        files: JobFiles::new(&submission.name, index),
        walltime: submission.resources.walltime.unwrap() as f64,
        phase: Phase::Queued,
        node: None,
        unlisted_until: 0.0,
        was_just_left_out: false,
        was_ever_left_out: false,
        is_wronged: false,
        last_words: None,
    }));
    let live = queue.jobs.iter().filter(|job| job.must_be_counted()).count();
    assert!(live <= world.scenario.site.max_jobs as usize, "more than max_running_jobs");
    let ids = first..queue.jobs.len();
    drop(queue);
    ids.inspect(|job| enqueue(world, *job)).map(|job| job.to_string()).collect()
}

/// The world, if the scheduler answers.
fn reach() -> Result<Rc<World>, Unanswered> {
    let world = World::current();
    let is_down = world.time() < world.queue.borrow().down_until || goes_wrong(&world);
    if is_down { Err(Unanswered("timed out".into())) } else { Ok(world) }
}

fn goes_wrong(world: &World) -> bool {
    world.chance(world.scenario.site.unreliability / 2.0)
}

fn position(job: &JobRef) -> usize {
    job.id.parse().unwrap()
}

pub struct Scheduler;

impl Executor for Scheduler {
    fn site(&self) -> Site {
        Site::default()
    }

    fn script(&self, submission: &Submission) -> Result<String, SubmitError> {
        Ok(submission.name.clone())
    }

    fn launcher(&self, _: &Layout) -> Vec<String> {
        Vec::new()
    }

    fn submit(&self, submission: &Submission) -> Result<Vec<JobId>, SubmitError> {
        let world = reach()?;
        if goes_wrong(&world) {
            return Err(SubmitError::Quota("too many jobs".into()));
        }
        if !goes_wrong(&world) {
            return Ok(accept(&world, submission));
        }
        // It acts a little after its command has given up.
        let submission = submission.clone();
        world.after(world.up_to(1.0), move |world| _ = accept(world, &submission));
        Err(SubmitError::Uncertain("the connection was lost".into()))
    }

    fn find(&self, name: &str, _: u32) -> Result<Option<Vec<JobId>>, Unanswered> {
        let world = reach()?;
        let queue = world.queue.borrow();
        let named = || queue.jobs.iter().enumerate().filter(|(_, job)| job.name == name);
        let is_known = named().any(|(_, job)| world.scenario.site.has_accounting || !job.has_ended());
        Ok(is_known.then(|| named().map(|(id, _)| id.to_string()).collect()))
    }

    fn status(&self, jobs: &[JobRef]) -> Result<Vec<JobState>, Unanswered> {
        let world = reach()?;
        let state_of = |job: &JobRef| {
            let job = &mut world.queue.borrow_mut().jobs[position(job)];
            job.was_just_left_out = !job.was_just_left_out && goes_wrong(&world);
            job.was_ever_left_out |= job.was_just_left_out;
            match job.phase {
                _ if job.was_just_left_out || world.time() < job.unlisted_until => JobState::Absent,
                Phase::Queued => JobState::Queued(None),
                Phase::Running => JobState::Running,
                Phase::Ended(_, at) if world.scenario.site.has_accounting && world.time() < at + LINGERING => {
                    JobState::Ended
                }
                Phase::Ended(..) => JobState::Absent,
            }
        };
        Ok(jobs.iter().map(state_of).collect())
    }

    fn ending(&self, job: &JobRef) -> Ending {
        let Some(world) = reach().ok().filter(|world| world.scenario.site.has_accounting) else {
            return Ending::Unknown;
        };
        match &world.queue.borrow().jobs[position(job)].phase {
            Phase::Ended(ending, _) => ending.clone(),
            _ => Ending::Unknown,
        }
    }

    fn cancel(&self, jobs: &[JobRef]) -> Result<(), Unanswered> {
        let world = reach()?;
        jobs.iter().for_each(|job| node::terminate(&world, position(job), Ending::Cancelled));
        Ok(())
    }
}
