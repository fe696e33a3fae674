//! Takes the real dispatcher and the real graph through whole runs, on a simulated cluster with a simulated clock.
//!
//! `cluster` stands in for the scheduler and the workers, and checks the invariants against what truly happens.
//! `manager` stands in for the loop that joins them to the dispatcher. A run depends on its seed alone.

mod cluster;
mod efficiency;
mod faults;
mod manager;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::rc::Rc;

use flow_executors::{Kind, NodeKind};

use super::{Quota, Seconds};
use crate::config::Needs;
use crate::lang::Id;
use crate::plan::NodeState;
use crate::record::JobNumber;
use cluster::SimCluster;
use manager::{SavedState, SimManager};

const MINUTE: Seconds = 60.0;
const HOUR: Seconds = 3600.0;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Flaw {
    #[default]
    None,
    /// Its first so many attempts fail.
    Fails(u32),
    /// With less memory than this, it gets its whole job killed.
    NeedsMem(u64),
}

#[derive(Clone, Debug, Default)]
struct SimTask {
    step: u32,
    duration: Seconds,
    /// The earlier tasks that it depends on.
    after: Vec<Id>,
    flaw: Flaw,
}

#[derive(Clone, Copy, Debug)]
struct WaitModel {
    /// The mean wait.
    wait: Seconds,
    /// A job waits evenly between `1 - spread` and `1 + spread` times that.
    spread: f64,
    /// The wait is also multiplied by the job's walltime in hours to this power, as backfilling favours short jobs.
    backfill: f64,
}

#[derive(Clone, Debug)]
struct Workload {
    seed: u64,
    steps: Vec<Rc<Needs>>,
    tasks: Vec<SimTask>,
    quota: Quota,
    queue: WaitModel,
    /// How many managers, nodes and jobs are killed, and how often the scheduler stalls, within `fault_period`.
    faults: u32,
    fault_period: Seconds,
    /// The share of submissions that are rejected for the time being.
    rejections: f64,
}

pub(super) fn quota(max_jobs: u32) -> Quota {
    let (max_total_cores, max_array, rate, machine) = (None, None, None, NodeKind::default());
    Quota { executor: Kind::Slurm, max_jobs, max_total_cores, max_array, rate, status_interval: 30.0, machine }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Occurrence {
    JobStarts(JobNumber),
    /// The worker reads its inbox.
    WorkerLooks(JobNumber),
    TaskEnds(JobNumber, Id),
    WalltimeEnds(JobNumber),
    Fault,
    ManagerStarts,
    ManagerLooks,
}

#[derive(Default)]
struct Clock {
    now: Seconds,
    /// By time. The bits of a positive float sort as the float does.
    events: BinaryHeap<Reverse<(u64, Occurrence)>>,
    /// When the manager is already due to look.
    looks: std::collections::BTreeSet<u64>,
}

impl Clock {
    fn after(&mut self, delay: Seconds, event: Occurrence) {
        self.events.push(Reverse(((self.now + delay).to_bits(), event)));
    }

    /// The manager looks at the next multiple of `period`.
    fn wake_manager(&mut self, period: Seconds) {
        self.wake_manager_at(((self.now / period).floor() + 1.0) * period);
    }

    fn wake_manager_at(&mut self, time: Seconds) {
        if self.looks.insert(time.to_bits()) {
            self.events.push(Reverse((time.to_bits(), Occurrence::ManagerLooks)));
        }
    }

    fn advance(&mut self) -> Option<Occurrence> {
        let Reverse((time, event)) = self.events.pop()?;
        self.now = f64::from_bits(time);
        if event == Occurrence::ManagerLooks {
            self.looks.remove(&time);
        }
        Some(event)
    }
}

struct Figures {
    /// From the first submission until the manager knows that all is over.
    makespan: Seconds,
    first_start: Seconds,
    /// The share of the allocated core-time in which no task ran.
    idle: f64,
    jobs: usize,
    /// By task.
    states: Vec<NodeState>,
    history: Vec<cluster::SimTaskHistory>,
    /// By step.
    is_halted: Vec<bool>,
}

impl Workload {
    /// `None` if the run is not over by `deadline`.
    fn run(&self, deadline: Seconds) -> Option<Figures> {
        let (mut cluster, mut disk) = (SimCluster::new(self), SavedState::default());
        let mut manager = None;
        cluster.clock.after(0.0, Occurrence::ManagerStarts);
        for _ in 0..self.faults {
            let delay = cluster.random.f64() * self.fault_period;
            cluster.clock.after(delay, Occurrence::Fault);
        }
        let mut manager = loop {
            let event = cluster.clock.advance().filter(|_| cluster.clock.now <= deadline)?;
            match event {
                Occurrence::ManagerStarts => {
                    manager = Some(SimManager::start(self, std::mem::take(&mut disk), cluster.clock.now));
                    cluster.clock.wake_manager(0.25);
                }
                Occurrence::ManagerLooks => {
                    if let Some(finished) = manager.take_if(|manager| manager.look(&mut cluster)) {
                        break finished;
                    }
                }
                Occurrence::Fault if cluster.random.u32(..3) == 0 => {
                    if let Some(killed) = manager.take() {
                        disk = killed.disk;
                        let downtime = [1.0, 30.0, HOUR][cluster.random.usize(..3)];
                        cluster.clock.after(downtime, Occurrence::ManagerStarts);
                    }
                }
                other => cluster.handle(other),
            }
        };
        let makespan = cluster.clock.now;
        manager.finish(&mut cluster);
        Some(Figures {
            makespan,
            first_start: cluster.first_start.unwrap_or(0.0),
            idle: 1.0 - cluster.busy / cluster.allocated,
            jobs: cluster.jobs.len(),
            states: manager.states(),
            is_halted: manager.halted_steps(),
            history: cluster.history,
        })
    }
}
