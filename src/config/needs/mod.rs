//! Works out from a task's settings what it needs of a job.

mod fit;
mod layout;

use flow_executors::{Gpus, Kind, Resources};

use super::settings::kind_of;
use super::{Pools, SettingValues};
use crate::lang::{Diagnostic, Setting};

/// What scheduling needs to know of a task's settings.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Needs {
    pub executor: Kind,
    /// What a job with only this task would ask for, before any margin is added.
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

/// Why a task can't be run, with the setting to point at.
pub type Refusal = (Setting, Diagnostic);

impl Needs {
    /// A task with the default of every other setting.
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

    /// `notes` gets a line for each resource of which this machine has less than the task asks for.
    pub fn work_out(values: &SettingValues, pools: &Pools, notes: &mut Vec<String>) -> Result<Self, Refusal> {
        let pool = pools.get(kind_of(values.get(Setting::Executor)).unwrap_or(pools.main));
        let ranks = values.count(Setting::Ranks).or(values.count(Setting::Nodes));
        let mut needs = Self::asked(pool.kind, values, ranks)?;
        if pool.kind.capabilities().shares_machine {
            fit::to_machine(&mut needs, ranks, &pool, notes)?;
        } else {
            fit::to_cluster(&mut needs, ranks, values, &pool)?;
        }
        Ok(needs)
    }

    /// What the settings ask for, before any limit is applied.
    fn asked(executor: Kind, values: &SettingValues, ranks: Option<u32>) -> Result<Self, Refusal> {
        let threads = values.count(Setting::NumThreads).unwrap_or(1);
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
            ..Self::of(executor, resources)
        };
        if needs.chain.is_some() && needs.resources.walltime.is_none() {
            let error = Diagnostic::new("`chain` needs a `walltime`");
            return Err((Setting::Chain, error.help("set the length of each link")));
        }
        if needs.chain.is_some() || needs.is_service {
            (needs.job_size, needs.trunk_workers) = (Some(1), 1);
        }
        Ok(needs)
    }
}

fn gpus(values: &SettingValues) -> Option<Gpus> {
    let named = values.word(Setting::Gpus).and_then(|text| {
        let (model, count) = text.rsplit_once(':')?;
        Some(Gpus { model: Some(model.to_owned()), count: count.parse().ok()? })
    });
    named.or(values.count(Setting::Gpus).map(|count| Gpus { model: None, count })).filter(|gpus| gpus.count > 0)
}
