//! A scheduler that stalls, loses replies, forgets jobs and leaves them out of its list.

use std::rc::Rc;

use flow_executors::{Ending, Executor, JobId, JobRef, JobState, Layout, Site, Submission, SubmitError, Unanswered};

use super::node::{self, SimulatedNode};
use super::world::SimulatedWorld;
use crate::record::JobFiles;
use crate::schedule::Seconds;

/// How long a finished job stays on the list, where there is accounting.
const LINGERING: Seconds = 20.0;

pub enum SimulatedJobState {
    Queued,
    Running,
    Ended(Ending, Seconds),
}

pub struct SimulatedJob {
    name: String,
    pub files: JobFiles,
    pub walltime: Seconds,
    pub state: SimulatedJobState,
    /// Its worker, which can outlive the scheduler's record of the job.
    pub node: Option<Rc<SimulatedNode>>,
    pub unlisted_until: Seconds,
    was_just_left_out: bool,
    was_ever_left_out: bool,
    /// It was silent for long, or the scheduler kept leaving it out, so a manager may rightly have replaced it.
    pub may_be_replaced: bool,
    /// How much of its journal had shown when it was killed. A manager need not wait for the rest.
    pub shown_when_killed: Option<u64>,
}

/// A job's id is its position.
#[derive(Default)]
pub struct SimulatedQueue {
    pub jobs: Vec<SimulatedJob>,
    pub down_until: Seconds,
}

impl SimulatedJob {
    pub fn has_ended(&self) -> bool {
        matches!(self.state, SimulatedJobState::Ended(..))
    }

    /// A manager may rightly believe that its scripts have ended, since it was replaced or is being killed.
    pub fn may_be_written_off(&self) -> bool {
        self.may_be_replaced || self.shown_when_killed.is_some()
    }

    /// Whether it counts against `max_running_jobs`. Once its worker has left, one list without it is enough.
    fn must_be_counted(&self) -> bool {
        let has_left = matches!(self.state, SimulatedJobState::Running) && self.node.is_none();
        !(self.has_ended() || self.may_be_replaced || has_left && self.was_ever_left_out)
    }

    pub fn note_kill(&mut self, world: &SimulatedWorld) {
        self.shown_when_killed.get_or_insert(world.network.borrow().extent(world.time(), &self.files.journal()).0);
    }
}

pub fn end(world: &SimulatedWorld, job: usize, ending: Ending) {
    let job = &mut world.queue.borrow_mut().jobs[job];
    if !job.has_ended() {
        world.note(format_args!("{} ends: {ending:?}", job.files.stem));
        job.state = SimulatedJobState::Ended(ending, world.time());
    }
}

pub fn enqueue(world: &SimulatedWorld, job: usize) {
    world.queue.borrow_mut().jobs[job].state = SimulatedJobState::Queued;
    world.after(world.up_to(world.scenario.site.queue_wait), move |world| {
        if !world.queue.borrow().jobs[job].has_ended() {
            world.queue.borrow_mut().jobs[job].state = SimulatedJobState::Running;
            node::start(world, job);
        }
    });
}

fn accept(world: &SimulatedWorld, submission: &Submission) -> Vec<JobId> {
    world.note(format_args!("{} jobs are queued as {}", submission.count, submission.name));
    let mut queue = world.queue.borrow_mut();
    let first = queue.jobs.len();
    queue.jobs.extend((0..submission.count).map(|index| SimulatedJob {
        name: submission.name.clone(),
        files: JobFiles::new(&submission.name, index),
        walltime: submission.resources.walltime.unwrap() as f64,
        state: SimulatedJobState::Queued,
        node: None,
        unlisted_until: 0.0,
        was_just_left_out: false,
        was_ever_left_out: false,
        may_be_replaced: false,
        shown_when_killed: None,
    }));
    let live = queue.jobs.iter().filter(|job| job.must_be_counted()).count();
    assert!(live <= world.scenario.site.max_jobs as usize, "more than max_running_jobs");
    let ids = first..queue.jobs.len();
    drop(queue);
    ids.inspect(|job| enqueue(world, *job)).map(|job| job.to_string()).collect()
}

/// The world, if the scheduler answers.
fn reach() -> Result<Rc<SimulatedWorld>, Unanswered> {
    let world = SimulatedWorld::current();
    let is_down = world.time() < world.queue.borrow().down_until || goes_wrong(&world);
    if is_down { Err(Unanswered("timed out".into())) } else { Ok(world) }
}

fn goes_wrong(world: &SimulatedWorld) -> bool {
    world.chance(world.scenario.site.unreliability / 2.0)
}

fn position(job: &JobRef) -> usize {
    job.id.parse().unwrap()
}

pub struct SimulatedScheduler;

impl Executor for SimulatedScheduler {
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
        // The scheduler queues the jobs a little after the command has given up.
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
            match job.state {
                _ if job.was_just_left_out || world.time() < job.unlisted_until => JobState::Absent,
                SimulatedJobState::Queued => JobState::Queued(None),
                SimulatedJobState::Running => JobState::Running,
                SimulatedJobState::Ended(_, at)
                    if world.scenario.site.has_accounting && world.time() < at + LINGERING =>
                {
                    JobState::Ended
                }
                SimulatedJobState::Ended(..) => JobState::Absent,
            }
        };
        Ok(jobs.iter().map(state_of).collect())
    }

    fn ending(&self, job: &JobRef) -> Ending {
        let Some(world) = reach().ok().filter(|world| world.scenario.site.has_accounting) else {
            return Ending::Unknown;
        };
        match &world.queue.borrow().jobs[position(job)].state {
            SimulatedJobState::Ended(ending, _) => ending.clone(),
            _ => Ending::Unknown,
        }
    }

    fn cancel(&self, jobs: &[JobRef]) -> Result<(), Unanswered> {
        let world = reach()?;
        jobs.iter().for_each(|job| node::terminate(&world, position(job), Ending::Cancelled));
        Ok(())
    }
}
