//! The two ways in which an executor's jobs are shaped and filled. All that differs between them is listed here.

use flow_executors::Kind;

use super::{JobShape, QueuedTask, Seconds};
use crate::config::Needs;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Provisioning {
    /// One job has the whole machine for the whole run, and takes every task.
    WholeMachine,
    /// Many jobs wait in a scheduler's queue. Each is sized for the tasks that are ready, tasks move between them to
    /// even out the work, and an idle one is given up.
    ManyJobs,
}

use Provisioning::{ManyJobs, WholeMachine};

impl Provisioning {
    pub fn of(executor: Kind) -> Self {
        if executor.capabilities().has_queue { ManyJobs } else { WholeMachine }
    }

    /// Whether a job of this shape can run the task. Tasks for the machine have been cut to its size already.
    pub fn fits(self, shape: &JobShape, needs: &Needs) -> bool {
        match self {
            WholeMachine => shape.executor == needs.executor,
            ManyJobs => shape.fits(needs),
        }
    }

    /// Whether an open job of this shape should take the task.
    pub fn suits(self, shape: &JobShape, needs: &Needs) -> bool {
        match self {
            WholeMachine => self.fits(shape, needs),
            ManyJobs => shape.suits(needs),
        }
    }

    /// How many such tasks a job gets when it is submitted, after which it is closed. `None`: the job stays open.
    pub fn bundle_size(self, task: &QueuedTask) -> Option<u32> {
        match self {
            WholeMachine => None,
            ManyJobs if task.retry.runs_alone => Some(1),
            ManyJobs => task.needs.job_size,
        }
    }

    /// How much work a job holds beyond what it runs, so that it never has to wait for the manager.
    pub fn lookahead(self) -> Seconds {
        match self {
            WholeMachine => 0.2,
            ManyJobs => 60.0,
        }
    }

    /// A job takes the highest rank first, and goes by priority within a rank. One of many prefers the largest tasks,
    /// because smaller jobs can't take them.
    pub fn rank(self, needs: &Needs) -> (u32, Option<u64>) {
        match self {
            WholeMachine => (0, None),
            ManyJobs => (needs.resources.cores, needs.resources.mem),
        }
    }

    /// Whether a service takes up a slot, cores and memory. On the machine it does not: it mostly waits for its users,
    /// and counting it could keep them from ever starting. Its GPUs count in either case.
    pub fn counts_services(self) -> bool {
        self == ManyJobs
    }

    /// Whether a job is one of many, which share out the ready tasks.
    pub fn has_peers(self) -> bool {
        self == ManyJobs
    }
}
