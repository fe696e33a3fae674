//! From one task's settings to what it needs of a job, held against the limits and the real nodes.

mod layout;

use flow_executors::{Gpus, Kind, NodeKind, Resources, units};

use super::settings::kind_of;
use super::{Pool, Pools, SettingValues};
use crate::lang::{Diagnostic, Setting};
use crate::record::TMP_PLACEHOLDER;
use layout::Demand;

const ONE_NODE_ONLY: &str = "a task without `ranks` is one program, and can use only one node";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Needs {
    pub executor: Kind,
    /// As a job of this one task would ask, before any margin.
    pub resources: Resources,
    pub threads: u32,
    /// `None`: auto.
    pub job_size: Option<u32>,
    pub trunk_workers: u32,
    pub retries: u32,
    pub max_parallel: Option<u32>,
    pub chain: Option<u32>,
    pub is_service: bool,
    pub ceiling: Ceiling,
}

/// The most that a job in this task's queue may ask of one node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Ceiling {
    pub cores: Option<u32>,
    pub mem: Option<u64>,
    pub gpus: Option<u32>,
    pub walltime: Option<u64>,
}

/// With the setting that is to blame.
pub type Refusal = (Setting, Diagnostic);

fn lesser<T: Ord>(a: Option<T>, b: Option<T>) -> Option<T> {
    a.into_iter().chain(b).min()
}

/// The greatest, unless one is unknown.
fn greatest<T: Ord>(values: impl Iterator<Item = Option<T>>) -> Option<T> {
    values.collect::<Option<Vec<T>>>()?.into_iter().max()
}

impl Needs {
    /// A plain task, where nothing more is known.
    pub fn of(executor: Kind, resources: Resources) -> Self {
        let (job_size, retries, max_parallel, chain, is_service, ceiling) = Default::default();
        let threads = resources.cores;
        Self {
            executor,
            resources,
            threads,
            job_size,
            trunk_workers: 1,
            retries,
            max_parallel,
            chain,
            is_service,
            ceiling,
        }
    }

    /// `notes` gets a line for each thing that the machine has less of than was asked.
    pub fn work_out(values: &SettingValues, pools: &Pools, notes: &mut Vec<String>) -> Result<Self, Refusal> {
        let pool = pools.get(kind_of(values.get(Setting::Executor)).unwrap_or(pools.main));
        let threads = values.count(Setting::NumThreads).unwrap_or(1);
        let ranks = values.count(Setting::Ranks).or(values.count(Setting::Nodes));
        let for_all_ranks = |each: u64| each.saturating_mul(ranks.unwrap_or(1).into());
        let resources = Resources {
            cores: threads,
            mem: values.number(Setting::Mem).or(values.number(Setting::MemPerRank).map(for_all_ranks)),
            gpus: gpus(values),
            exclusive: values.flag(Setting::Exclusive),
            nodelist: values.words(Setting::Nodelist).iter().flat_map(|it| it.split(',')).map(str::to_owned).collect(),
            constraint: values.word(Setting::Constraint),
            walltime: values.number(Setting::Walltime),
            queue: values.word(Setting::Queue),
            account: values.word(Setting::Account),
            options: values.words(Setting::Options),
            ..Resources::default()
        };
        let mut needs = Self {
            job_size: values.count(Setting::JobSize),
            trunk_workers: values.count(Setting::TrunkWorkers).unwrap_or(1),
            retries: values.count(Setting::Retries).unwrap_or(0),
            max_parallel: values.count(Setting::MaxParallel),
            chain: values.count(Setting::Chain),
            is_service: values.flag(Setting::Service),
            ..Self::of(pool.kind, resources)
        };
        if needs.chain.is_some() && needs.resources.walltime.is_none() {
            return Err((
                Setting::Chain,
                Diagnostic::new("`chain` needs a `walltime`").help("set the length of each link"),
            ));
        }
        if needs.chain.is_some() || needs.is_service {
            (needs.job_size, needs.trunk_workers) = (Some(1), 1);
        }
        let queues = nodes_by_queue(&pool, &needs.resources);
        if let Some(ranks) = ranks {
            needs.spread(ranks, values, &queues)?;
        }
        needs.check_stated_limits(&pool)?;
        if pool.kind == Kind::Local {
            needs.fit_machine(&pool.machine(), notes);
        } else {
            needs.fit_site(&pool, &queues.concat())?;
        }
        needs.ceiling.walltime = lesser(needs.ceiling.walltime, pool.limits.max_walltime);
        Ok(needs)
    }

    fn spread(&mut self, ranks: u32, values: &SettingValues, queues: &[Vec<NodeKind>]) -> Result<(), Refusal> {
        let demand =
            Demand { ranks, threads: self.threads, mem: self.resources.mem, gpus: self.resources.gpus_per_node() };
        let nodes = match values.count(Setting::Nodes) {
            _ if self.executor == Kind::Local => 1,
            Some(nodes) => nodes,
            None => demand.fewest_nodes(queues).map_err(|error| (Setting::Ranks, error))?,
        };
        if nodes > 1 && !values.get(Setting::Container).is_none() {
            let error =
                Diagnostic::new(format!("a script that runs in a container can't start ranks on {nodes} nodes"));
            let help = "leave `container` out, and write `{{mpirun}} apptainer exec IMAGE PROGRAM` in the script";
            return Err((Setting::Container, error.help(help)));
        }
        if nodes > 1 && values.word(Setting::Workdir).is_some_and(|folder| folder.contains(TMP_PLACEHOLDER)) {
            let error = Diagnostic::new(format!("`tmp` is on one node, so ranks on {nodes} nodes can't run in it"));
            return Err((Setting::Workdir, error.help("leave `workdir` out, or name a shared folder")));
        }
        self.trunk_workers = 1;
        demand.spread(nodes, &mut self.resources).map_err(|error| (Setting::Nodes, error))
    }

    fn check_stated_limits(&self, pool: &Pool) -> Result<(), Refusal> {
        let (limits, asked) = (&pool.limits, &self.resources);
        let cores: fn(u64) -> String = |count| format!("{count} cores");
        let checks = [
            (Setting::NumThreads, "max_cores", Some(asked.cores.into()), limits.max_cores.map(u64::from), cores),
            (
                Setting::NumThreads,
                "max_total_cores",
                Some(self.resources.total_cores().into()),
                limits.max_total_cores.map(u64::from),
                cores,
            ),
            (Setting::Mem, "max_mem", asked.mem, limits.max_mem, units::size),
            (Setting::Walltime, "max_walltime", asked.walltime, limits.max_walltime, units::duration),
        ];
        for (setting, key, asked, limit, show) in checks {
            if let Some((asked, limit)) = asked.zip(limit).filter(|(asked, limit)| asked > limit) {
                let mut error =
                    Diagnostic::new(format!("a task asks for {}, but `{key}` is {}", show(asked), show(limit)));
                if pool.kind != Kind::Local
                    && self.resources.layout.is_none()
                    && ["max_cores", "max_mem"].contains(&key)
                {
                    error = error.note(ONE_NODE_ONLY);
                }
                return Err((
                    setting,
                    error.help(format!("lower `{}`, or raise `{key}` in the config", setting.name())),
                ));
            }
        }
        Ok(())
    }

    fn fit_machine(&mut self, machine: &NodeKind, notes: &mut Vec<String>) {
        let asked = &mut self.resources;
        let mut note =
            |has: String| notes.push(format!("this machine has {has}; a task that asks for more gets all of it"));
        if asked.cores > machine.cores {
            note(format!("{} cores", machine.cores));
            asked.cores = machine.cores;
            self.threads = self.threads.min(machine.cores);
            if let Some(layout) = &mut asked.layout {
                layout.threads = self.threads;
            }
        }
        if let Some(has) = machine.mem.filter(|has| asked.mem > Some(*has)) {
            // In whole mebibytes, which is what a script can pass to a tool.
            asked.mem = Some((has >> 20 << 20).max(1));
            note(format!("{} of memory", units::size(has)));
        }
        let has = machine.gpus.unwrap_or(0);
        if let Some(gpus) = asked.gpus.as_mut().filter(|gpus| gpus.count > has) {
            note(format!("{has} GPUs"));
            gpus.count = has;
        }
        if asked.exclusive {
            asked.cores = machine.cores;
        }
        self.ceiling = Ceiling { cores: Some(machine.cores), mem: machine.mem, gpus: Some(has), walltime: None };
    }

    fn fit_site(&mut self, pool: &Pool, kinds: &[NodeKind]) -> Result<(), Refusal> {
        let asked = &self.resources;
        let has_cores = || kinds.iter().filter(|kind| kind.cores >= asked.cores);
        let has_all = || has_cores().filter(|kind| kind.mem.is_none() || kind.mem >= asked.mem);
        let queues = pool.site().queues_for(asked.queue.as_deref());
        let walltime = greatest(queues.map(|queue| queue.max_walltime)).filter(|_| asked.options.is_empty());
        if let Err(problem) = pool.site().admit(asked) {
            let setting = match () {
                _ if walltime.is_some() && asked.walltime > walltime => Setting::Walltime,
                _ if kinds.is_empty() => Setting::Queue,
                _ if asked.layout.is_some() => Setting::Nodes,
                _ if has_cores().next().is_none() => Setting::NumThreads,
                _ if has_all().next().is_none() => Setting::Mem,
                _ => Setting::Gpus,
            };
            let error = Diagnostic::new(problem);
            let is_too_large = matches!(setting, Setting::Mem | Setting::NumThreads);
            return Err((setting, if is_too_large { error.note(ONE_NODE_ONLY) } else { error }));
        }
        // The node that holds most such tasks, so that the ceilings can all be reached together.
        let holds = |kind: &&NodeKind| {
            let by_mem = kind.mem.zip(asked.mem).map(|(has, each)| has / each);
            let by_gpus = kind.gpus.zip(asked.gpus.as_ref()).map(|(has, each)| u64::from(has / each.count.max(1)));
            let count = [Some(u64::from(kind.cores / asked.cores)), by_mem, by_gpus].into_iter().flatten().min();
            (count, kind.mem)
        };
        let roomiest = has_all().max_by_key(holds).filter(|kind| kind.cores < u32::MAX);
        let largest_mem = greatest(has_cores().map(|kind| kind.mem));
        let mem = if self.trunk_workers > 1 { roomiest.and_then(|kind| kind.mem) } else { largest_mem };
        self.ceiling = Ceiling {
            cores: lesser(lesser(roomiest.map(|kind| kind.cores), pool.limits.max_cores), pool.limits.max_total_cores),
            mem: lesser(mem, pool.limits.max_mem),
            gpus: roomiest.and_then(|kind| kind.gpus),
            walltime,
        };
        Ok(())
    }
}

fn gpus(values: &SettingValues) -> Option<Gpus> {
    let named = values.word(Setting::Gpus).and_then(|text| {
        let (model, count) = text.rsplit_once(':')?;
        Some(Gpus { model: Some(model.to_owned()), count: count.parse().ok()? })
    });
    named.or(values.count(Setting::Gpus).map(|count| Gpus { model: None, count })).filter(|gpus| gpus.count > 0)
}

/// The nodes of each queue that the task could go to, cut down to the config's ceilings. Empty if none are known.
fn nodes_by_queue(pool: &Pool, asked: &Resources) -> Vec<Vec<NodeKind>> {
    let limits = &pool.limits;
    let known = pool.site().queues_for(asked.queue.as_deref()).filter(|queue| !queue.nodes.is_empty());
    let mut queues: Vec<Vec<NodeKind>> = known.map(|queue| queue.nodes.clone()).collect();
    if queues.is_empty() && (limits.max_cores.is_some() || limits.max_mem.is_some()) {
        queues.push(vec![NodeKind { count: u32::MAX, cores: u32::MAX, mem: None, gpus: None }]);
    }
    for kind in queues.iter_mut().flatten() {
        kind.cores = kind.cores.min(limits.max_cores.unwrap_or(u32::MAX));
        kind.mem = lesser(kind.mem, limits.max_mem);
    }
    queues
}
