//! The executors of a run, each with the limits that hold for it.

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use flow_executors::local::Local;
use flow_executors::{Executor, Kind, NodeKind, Site};

use super::{Config, Limits};

const DEFAULT_MAX_RUNNING_JOBS: u32 = 100;

pub struct Pool {
    pub kind: Kind,
    pub limits: Limits,
    /// From `-j`. Unlike `max_cores` it refuses nothing.
    local_cores: Option<u32>,
    /// Its absence is an error only once there is something to run, so that a workflow can be checked anywhere.
    pub executor: Result<Arc<dyn Executor>, String>,
    site: OnceCell<Site>,
}

impl Pool {
    pub fn site(&self) -> &Site {
        self.site.get_or_init(|| self.executor.as_ref().map(|executor| executor.site()).unwrap_or_default())
    }

    /// What the local executor shares out.
    pub fn machine(&self) -> NodeKind {
        let found = self.site().queues.iter().flat_map(|queue| &queue.nodes).next().cloned().unwrap_or_default();
        let cores = self.local_cores.or(self.limits.max_cores).unwrap_or(found.cores).max(1);
        NodeKind { cores, mem: self.limits.max_mem.or(found.mem), ..found }
    }

    /// On the local executor, the most tasks at once.
    pub fn max_running_jobs(&self) -> u32 {
        let default = if self.kind == Kind::Local { u32::MAX } else { DEFAULT_MAX_RUNNING_JOBS };
        self.limits.max_running_jobs.unwrap_or(default)
    }
}

pub struct Pools {
    pub config: Config,
    /// The executor of steps that name none.
    pub main: Kind,
    pub local: Arc<Local>,
    pub max_running_jobs: Option<u32>,
    pub local_cores: Option<u32>,
    /// Takes the place of `custom`.
    pub registered: Option<Arc<dyn Executor>>,
    opened: RefCell<Vec<Rc<Pool>>>,
}

impl Pools {
    pub fn new(config: Config, chosen: Option<Kind>) -> Self {
        let (local, max_running_jobs, local_cores, registered, opened) = Default::default();
        let main = chosen.unwrap_or(config.executor());
        Self { config, main, local, max_running_jobs, local_cores, registered, opened }
    }

    pub fn get(&self, kind: Kind) -> Rc<Pool> {
        if let Some(known) = self.opened.borrow().iter().find(|pool| pool.kind == kind) {
            return known.clone();
        }
        let mut limits = self.config.limits.clone();
        // Limits that were written for a cluster say nothing about this machine.
        if kind == Kind::Local && (self.main != Kind::Local || self.config.executor() != Kind::Local) {
            limits = Limits { max_silence: limits.max_silence, ..Limits::default() };
        }
        if kind != Kind::Local || self.main == Kind::Local {
            limits.max_running_jobs = self.max_running_jobs.or(limits.max_running_jobs);
        }
        let executor = self.open(kind, &self.config.executors);
        let pool = Rc::new(Pool { kind, limits, local_cores: self.local_cores, executor, site: OnceCell::new() });
        self.opened.borrow_mut().push(pool.clone());
        pool
    }

    pub fn open(&self, kind: Kind, options: &flow_executors::Options) -> Result<Arc<dyn Executor>, String> {
        match (kind, &self.registered) {
            (Kind::Local, _) => Ok(self.local.clone()),
            (Kind::Custom, Some(registered)) => Ok(registered.clone()),
            _ => flow_executors::open(kind, options),
        }
    }
}
