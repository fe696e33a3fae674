//! From one task's settings to what it needs of a job, held against the limits and the real nodes.

use flow_executors::{Gpus, Kind, Layout, NodeKind, Resources, units};

use super::settings::kind_of;
use super::{Pool, Pools, SettingValues};
use crate::lang::{Diagnostic, Setting};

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

    pub fn nodes(&self) -> u32 {
        self.resources.layout.map_or(1, |layout| layout.nodes)
    }

    pub fn total_cores(&self) -> u32 {
        self.resources.cores.saturating_mul(self.nodes())
    }

    pub fn total_mem(&self) -> Option<u64> {
        self.resources.mem.map(|each| each.saturating_mul(self.nodes().into()))
    }

    pub fn gpus(&self) -> u32 {
        self.resources.gpus.as_ref().map_or(0, |gpus| gpus.count)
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
        let nodes = nodes_of(&pool, &needs.resources);
        if let Some(ranks) = ranks {
            let asked_nodes = if pool.kind == Kind::Local { Some(1) } else { values.count(Setting::Nodes) };
            needs.spread(ranks, asked_nodes, &nodes).map_err(|error| (Setting::Ranks, error))?;
        }
        needs.check_stated_limits(&pool)?;
        if pool.kind == Kind::Local {
            needs.fit_machine(&pool.machine(), notes);
        } else {
            needs.fit_site(&pool, &nodes)?;
        }
        needs.ceiling.walltime = lesser(needs.ceiling.walltime, pool.limits.max_walltime);
        Ok(needs)
    }

    /// Chooses the fewest nodes that hold the ranks, unless their number was given.
    fn spread(&mut self, ranks: u32, asked_nodes: Option<u32>, kinds: &[NodeKind]) -> Result<(), Diagnostic> {
        let (threads, mem, gpus) = (self.threads, self.resources.mem, self.gpus());
        let mem_of_each = mem.map(|total| total.div_ceil(ranks.into()));
        let holds = |kind: &NodeKind| {
            let by_mem = kind.mem.zip(mem_of_each).map(|(has, each)| u32::try_from(has / each).unwrap_or(u32::MAX));
            let by_gpus = kind.gpus.filter(|_| gpus > 0).map(|has| u64::from(has) * u64::from(ranks) / u64::from(gpus));
            let by_gpus = by_gpus.map(|count| u32::try_from(count).unwrap_or(u32::MAX));
            [Some(kind.cores / threads), by_mem, by_gpus].into_iter().flatten().min().unwrap_or(0)
        };
        let is_possible = |nodes: &u32| {
            let large_enough = kinds.iter().filter(|kind| holds(kind) >= ranks.div_ceil(*nodes));
            large_enough.fold(0, |count: u32, kind| count.saturating_add(kind.count)) >= *nodes
        };
        let fewest =
            kinds.iter().map(holds).filter(|each| *each > 0).map(|each| ranks.div_ceil(each)).filter(is_possible);
        let nodes = asked_nodes.or(fewest.min()).or(kinds.is_empty().then_some(1)).ok_or_else(|| {
            let most = kinds.iter().map(|kind| u64::from(kind.count) * u64::from(holds(kind))).sum::<u64>();
            let each = mem_of_each.map(|mem| format!(" and {}", units::size(mem))).unwrap_or_default();
            Diagnostic::new(format!(
                "{ranks} ranks of {threads} cores{each} each can't be spread evenly over the nodes"
            ))
            .note(format!("all nodes together hold {most} such ranks"))
            .help("ask for less, or choose another `queue`")
        })?;
        if nodes > ranks {
            return Err(Diagnostic::new(format!("{ranks} ranks can't fill {nodes} nodes")).help("lower `nodes`"));
        }
        let ranks_per_node = ranks.div_ceil(nodes);
        self.resources.cores = ranks_per_node.saturating_mul(threads);
        self.resources.mem =
            mem.map(|total| (u128::from(total) * u128::from(ranks_per_node)).div_ceil(ranks.into()) as u64);
        self.resources.gpus.iter_mut().for_each(|gpus| gpus.count = gpus.count.div_ceil(nodes));
        self.resources.layout = Some(Layout { ranks, nodes, ranks_per_node, threads });
        self.trunk_workers = 1;
        Ok(())
    }

    fn check_stated_limits(&self, pool: &Pool) -> Result<(), Refusal> {
        let (limits, asked) = (&pool.limits, &self.resources);
        let cores: fn(u64) -> String = |count| format!("{count} cores");
        let checks = [
            (Setting::NumThreads, "max_cores", Some(asked.cores.into()), limits.max_cores.map(u64::from), cores),
            (
                Setting::NumThreads,
                "max_total_cores",
                Some(self.total_cores().into()),
                limits.max_total_cores.map(u64::from),
                cores,
            ),
            (Setting::Mem, "max_mem", asked.mem, limits.max_mem, units::size),
            (Setting::Walltime, "max_walltime", asked.walltime, limits.max_walltime, units::duration),
        ];
        for (setting, key, asked, limit, show) in checks {
            if let Some((asked, limit)) = asked.zip(limit).filter(|(asked, limit)| asked > limit) {
                let error = Diagnostic::new(format!("a task asks for {}, but `{key}` is {}", show(asked), show(limit)));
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
                _ if has_cores().next().is_none() => Setting::NumThreads,
                _ if has_all().next().is_none() => Setting::Mem,
                _ => Setting::Gpus,
            };
            let error = Diagnostic::new(problem);
            let is_too_large = asked.layout.is_none() && matches!(setting, Setting::Mem | Setting::NumThreads);
            let note = "a task without `ranks` is one program, and can use only one node";
            return Err((setting, if is_too_large { error.note(note) } else { error }));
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

/// The nodes that the task could run on, cut down to the config's ceilings.
fn nodes_of(pool: &Pool, asked: &Resources) -> Vec<NodeKind> {
    let limits = &pool.limits;
    let queues = pool.site().queues_for(asked.queue.as_deref());
    // Queues share nodes, so those of the largest stand for all.
    let size =
        |nodes: &&Vec<NodeKind>| nodes.iter().map(|kind| u64::from(kind.count) * u64::from(kind.cores)).sum::<u64>();
    let mut kinds: Vec<NodeKind> = queues.map(|queue| &queue.nodes).max_by_key(size).cloned().unwrap_or_default();
    if kinds.is_empty() && (limits.max_cores.is_some() || limits.max_mem.is_some()) {
        kinds.push(NodeKind { count: u32::MAX, cores: u32::MAX, mem: None, gpus: None });
    }
    for kind in &mut kinds {
        kind.cores = kind.cores.min(limits.max_cores.unwrap_or(u32::MAX));
        kind.mem = lesser(kind.mem, limits.max_mem);
    }
    kinds
}
