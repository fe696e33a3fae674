//! Hands a run over to a manager in a job.

use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use flow_executors::{JobId, Kind, Resources, units};

use super::submitted_run::{Mark, folder};
use super::{OWN_JOBS, Standing, SubmittedRun};
use crate::config::{Origin, Pool};
use crate::lang::{Diagnostic, Setting};
use crate::launch::Launch;
use crate::manager::install_binary;
use crate::plan::Plan;
use crate::state::trouble;

const DEFAULT_MEM: u64 = 1 << 30;
const DEFAULT_WALLTIME: u64 = 24 * 3600;
const SHORTEST_WALLTIME: u64 = 30;
/// How long the user is kept for a manager that is still queued, and for one that has started.
const QUEUE_PATIENCE: Duration = Duration::from_secs(10);
const START_PATIENCE: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, Default)]
pub struct ManagerRequest {
    pub mem: Option<u64>,
    pub walltime: Option<u64>,
    /// Its output includes the tasks'.
    pub is_verbose: bool,
}

/// Queues the first manager, and calls `on_queued` with its job, the file that it prints to and its executor.
/// Then waits a little, so that a manager that can't work is reported here and not hours later.
pub fn submit(
    launch: &Launch,
    request: ManagerRequest,
    on_queued: impl FnOnce(&JobId, PathBuf, Kind),
) -> Result<(), Diagnostic> {
    let (plan, policy) = (&launch.plan, &launch.staleness.policy);
    let pool = cluster_of(plan)?;
    let executor = pool.executor.clone().map_err(Diagnostic::new)?;
    let commission = SubmittedRun {
        token: format!("{:08x}", fastrand::u32(..)),
        root: plan.root().absolute.to_vec().into(),
        first_run: launch.staleness.ledger.own_number(),
        arguments: launch.options.arguments.clone(),
        forced_steps: policy.forced_steps.iter().map(|step| plan.workflow.steps[*step].name.clone()).collect(),
        kept: (policy.kept_steps.iter().map(|step| plan.workflow.steps[*step].name.as_str().into()))
            .chain(policy.kept_paths.iter().map(|path| [path, b"/".as_slice()].concat().into()))
            .collect(),
        overwrite: policy.overwrite,
        adopt: policy.adopt,
        is_verbose: request.is_verbose,
        executor: pool.kind,
        executor_options: plan.pools.config.executors.clone(),
        resources: resources_for(plan, &pool, request)?,
        notify: plan.pools.config.notify.clone(),
        program: install_binary(None).map_err(trouble)?.as_os_str().as_bytes().into(),
    };
    commission.save().map_err(trouble)?;
    let id = commission.queue(&*executor, 1, None).map_err(|words| {
        let _ = SubmittedRun::forget();
        Diagnostic::new(format!("the scheduler did not take the manager's job: {words}"))
            .help("--manager-mem and --manager-walltime change what it asks for; `flow run --detach` needs no job")
    })?;
    on_queued(&id, commission.output(1), pool.kind);
    await_start(&commission)
}

/// The scheduler that the run uses.
fn cluster_of(plan: &Plan) -> Result<std::rc::Rc<Pool>, Diagnostic> {
    let of_steps = (0..plan.workflow.steps.len()).filter_map(|step| Some(plan.typical_settings(step)?.needs.executor));
    let Some(kind) = [plan.pools.main].into_iter().chain(of_steps).find(|kind| *kind != Kind::Local) else {
        return Err(Diagnostic::new("`flow submit` needs a scheduler, and this run's executor is local")
            .help("set `executor` in config.yml, or use `flow run --detach` to run it here in the background"));
    };
    let pool = plan.pools.get(kind);
    if pool.max_running_jobs() <= OWN_JOBS {
        let most = pool.max_running_jobs();
        return Err(Diagnostic::new(format!("`max_running_jobs` is {most}, which leaves no job for tasks"))
            .note(format!("the manager and its queued successor take {OWN_JOBS}"))
            .help("raise it, or use `flow run --detach`"));
    }
    Ok(pool)
}

/// The manager goes where the run as a whole was told to, and not where one step goes.
fn resources_for(plan: &Plan, pool: &Pool, request: ManagerRequest) -> Result<Resources, Diagnostic> {
    let settled = |step: usize| plan.typical_settings(step).map(|settled| settled.needs.resources.clone());
    let steps = || 0..plan.workflow.steps.len();
    let shared = |setting: Setting| {
        let is_general = |origin| matches!(origin, Origin::ConfigDefaults | Origin::TopLevel | Origin::Option);
        let has_it =
            |step: &usize| plan.settings[*step].chosen.iter().any(|it| it.setting == setting && is_general(it.origin));
        steps().filter(has_it).find_map(settled).unwrap_or_default()
    };
    // Some sites take no job without an account, so any step's is better than none.
    let account = shared(Setting::Account).account.or_else(|| steps().find_map(|step| settled(step)?.account));
    let (queue, options) = (shared(Setting::Queue).queue, shared(Setting::Options).options);

    let of_queue = pool.site().queues_for(queue.as_deref()).map(|it| it.max_walltime.unwrap_or(u64::MAX)).max();
    let longest = of_queue.into_iter().chain(pool.limits.max_walltime).min().unwrap_or(u64::MAX);
    let walltime = request.walltime.unwrap_or(DEFAULT_WALLTIME.min(longest));
    let most_mem = pool.limits.max_mem.unwrap_or(u64::MAX);
    let mem = request.mem.unwrap_or(DEFAULT_MEM.min(most_mem));
    let problem = if walltime < SHORTEST_WALLTIME {
        format!("--manager-walltime must be at least {}", units::duration(SHORTEST_WALLTIME))
    } else if walltime > longest {
        format!("--manager-walltime must be at most {}, the longest job allowed", units::duration(longest))
    } else if mem > most_mem {
        format!("--manager-mem must be at most {}, which is `max_mem`", units::size(most_mem))
    } else {
        let (mem, walltime) = (Some(mem), Some(walltime));
        return Ok(Resources { cores: 1, mem, walltime, queue, account, options, ..Resources::default() });
    };
    Err(Diagnostic::new(problem))
}

fn await_start(commission: &SubmittedRun) -> Result<(), Diagnostic> {
    let since = Instant::now();
    loop {
        crate::record::refresh_folder(&folder());
        if commission.has_mark(1, Mark::Ready) {
            return Ok(());
        }
        let patience = if commission.has_mark(1, Mark::Started) { START_PATIENCE } else { QUEUE_PATIENCE };
        if commission.ending().is_some() || since.elapsed() > patience {
            break;
        }
        std::thread::sleep(Duration::from_millis(100));
    }
    match commission.standing() {
        Some(Standing::Stopped(why)) => Err(Diagnostic::new(format!("the manager stopped: {why}"))),
        _ => Ok(()),
    }
}
