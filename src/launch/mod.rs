//! From what the user asked for to a run that is ready to start. Nothing here changes a file.

use std::cell::LazyCell;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bstr::BString;
use flow_executors::Executor;

use crate::config::{Assignment, Config, Overrides, Pools, StepSettings, bind_params};
use crate::lang::{Diagnostic, Workflow};
use crate::plan::{Archive, Plan, Request, State};
use crate::state::{Ledger, OpenJob, Policy, Preflight, StalenessCheck, trouble};

/// A run that has passed every check, and has touched nothing yet.
pub struct Launch {
    pub plan: Plan,
    pub staleness: StalenessCheck,
    pub preflight: Preflight,
    pub inherited: Vec<OpenJob>,
    pub options: Options,
}

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// What `flow resume` repeats.
    pub arguments: Vec<BString>,
    pub fail_fast: bool,
    /// Only end the jobs of earlier managers.
    pub cancels: bool,
    /// Leave after this long, as if told to: the manager's own job is about to end.
    pub time_limit: Option<Duration>,
    /// Cluster jobs that the manager itself takes, which count against `max_running_jobs`.
    pub own_jobs: u32,
    /// The program that jobs run as `PROGRAM worker NAME`. By default, this one.
    pub worker: Option<PathBuf>,
}

pub fn outrun() -> Diagnostic {
    Diagnostic::new("another run has just started in this folder").help("`flow status` shows it")
}

/// The options of `flow run`.
#[derive(Clone, Default)]
pub struct RunRequest {
    /// Steps or paths.
    pub targets: Vec<Vec<u8>>,
    pub config: Option<PathBuf>,
    pub host: Option<String>,
    pub overrides: Overrides,
    pub params_files: Vec<PathBuf>,
    pub assignments: Vec<Assignment>,
    pub max_running_jobs: Option<u32>,
    pub local_cores: Option<u32>,
    pub limit: Option<usize>,
    pub forced_steps: Vec<String>,
    /// Steps, or paths that end in a slash or have one.
    pub kept: Vec<Vec<u8>>,
    /// Its steps and paths are filled in from the names above.
    pub policy: Policy,
    /// Serves as the executor `custom`.
    pub executor: Option<Arc<dyn Executor>>,
    pub options: Options,
}

/// A param called `keep` has had that option for longer.
pub fn keep_option(workflow: &Workflow) -> &'static str {
    if workflow.params.iter().any(|param| param.name == "keep") { "--keep-results" } else { "--keep" }
}

/// The ledger is read for it only if some source turns out to be missing.
fn archive() -> Archive {
    let versions = LazyCell::new(|| Ledger::load().map(|ledger| ledger.versions).unwrap_or_default());
    Box::new(move |path| versions.seen(path).map(|stamp| stamp.stat.size))
}

impl RunRequest {
    fn kept_steps(&self) -> impl Iterator<Item = String> {
        self.kept.iter().filter(|word| !word.contains(&b'/')).map(|name| String::from_utf8_lossy(name).into_owned())
    }

    /// `errors` are those that the workflow and the options are known to have. The result has them and all others.
    pub fn plan(&self, workflow: Workflow, mut errors: Vec<Diagnostic>) -> Result<Plan, Vec<Diagnostic>> {
        // A mistake in the config or in an option need not hide a missing input. One in the workflow or a param must.
        let (is_sound, known) =
            (errors.iter().all(|error| error.span.is_none()) && !workflow.steps.is_empty(), errors.len());
        let params = bind_params(&workflow, &self.params_files, &self.assignments, &mut errors);
        let can_be_planned = is_sound && errors.len() == known;
        let config = Config::load(self.config.as_deref(), self.host.as_deref()).map_err(|found| errors.extend(found));
        let config = config.unwrap_or_default();
        let settings = StepSettings::choose(&workflow, &config, &self.overrides, &mut errors);
        errors.extend(
            self.forced_steps.iter().filter_map(|name| Some(workflow.step_named(name).err()?.note("after --force"))),
        );
        for step in self.kept_steps() {
            let is_forced = self.forced_steps.contains(&step);
            errors.extend(is_forced.then(|| Diagnostic::new(format!("`{step}` can't be both forced and kept"))));
            errors.extend(
                workflow.step_named(&step).err().map(|error| error.note("after --keep, where a path needs a slash")),
            );
        }
        if !can_be_planned {
            return Err(errors);
        }
        let mut pools = Pools::new(config, self.overrides.executor());
        (pools.max_running_jobs, pools.local_cores) = (self.max_running_jobs, self.local_cores);
        pools.registered = self.executor.clone();
        let (workflow, pools, targets) = (Rc::new(workflow), Rc::new(pools), self.targets.clone());
        match Plan::new(Request { workflow, params, settings, pools, targets, limit: self.limit, archive: archive() }) {
            Ok(plan) if errors.is_empty() => Ok(plan),
            planned => Err(errors.into_iter().chain(planned.err().into_iter().flatten()).collect()),
        }
    }

    /// Holds the plan against what is on record. What stands in the run's way is in the launch's `preflight`.
    pub fn check(&self, mut plan: Plan, mut ledger: Ledger) -> Result<Launch, Diagnostic> {
        let mut policy = self.policy.clone();
        policy.forced_steps.extend(self.forced_steps.iter().filter_map(|name| plan.workflow.step_named(name).ok()));
        policy.kept_steps.extend(self.kept_steps().filter_map(|name| plan.workflow.step_named(&name).ok()));
        let paths = self.kept.iter().filter(|word| word.contains(&b'/'));
        policy.kept_paths.extend(paths.map(|path| plan.root().normal(&path.as_slice().into())));
        (policy.arguments, policy.keep_option) = (self.options.arguments.clone(), keep_option(&plan.workflow));
        let inherited = OpenJob::recover_all(&mut ledger).map_err(trouble)?;
        let mut staleness = StalenessCheck::new(ledger, policy, &inherited)?;
        let preflight = staleness.preflight(&mut plan);
        // What is in the way may be that run's own work.
        if !preflight.errors.is_empty() && staleness.ledger.is_outdated() {
            return Err(outrun());
        }
        Ok(Launch { plan, staleness, preflight, inherited, options: self.options.clone() })
    }
}

impl Launch {
    /// A run of nothing, which takes over the jobs on record in order to cancel them.
    pub fn to_cancel(mut ledger: Ledger) -> Result<Self, Vec<Diagnostic>> {
        let (workflow, pools) = (Rc::default(), Rc::new(Pools::new(Config::default(), None)));
        let plan = Plan::new(Request {
            workflow,
            params: Vec::new(),
            settings: Vec::new(),
            pools,
            targets: Vec::new(),
            limit: None,
            archive: Box::new(|_| None),
        })?;
        let inherited = OpenJob::recover_all(&mut ledger).map_err(trouble)?;
        let staleness = StalenessCheck::new(ledger, Policy::default(), &inherited)?;
        Ok(Self {
            plan,
            staleness,
            preflight: Default::default(),
            inherited,
            options: Options { cancels: true, ..Options::default() },
        })
    }

    /// All that forbids starting: what the preflight found, and executors that are needed but absent.
    pub fn obstacles(&self) -> Vec<Diagnostic> {
        let mut errors = self.preflight.errors.clone();
        let census = self.plan.dag().census.clone();
        for (step, census) in census.iter().enumerate() {
            let has_work = census.count(State::Waiting) + census.count(State::Active) + census.unexpanded > 0;
            let settled = self.plan.typical_settings(step).filter(|_| has_work);
            let problem =
                settled.and_then(|settled| self.plan.pools.get(settled.needs.executor).executor.clone().err());
            errors.extend(problem.map(Diagnostic::new).filter(|error| !errors.contains(error)));
        }
        errors
    }
}
