//! Slurm, through `sbatch` or through the `qsub` that it offers to PBS users.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::OnceLock;

use crate::batch::{Call, Listed, Prepared, Refusals, Reply, Runner, Scheduler, Script};
use crate::batch::{cached, is_number, remark_in, variables};
use crate::units::{MEBIBYTE, clock, parse_clock, whole_size};
use crate::{Ending, JobId, JobRef, JobState, Layout, NodeKind, Queue, Resources, Site, Submission, SubmitError};
use crate::{Unanswered, shell, sys};

pub(crate) const REFUSALS: Refusals = Refusals {
    array_too_large: &["Invalid job array specification"],
    quota: &["MaxSubmitJob", "GrpSubmitJobs", "MaxJobCount limit", "temporarily unavailable", "submissions disabled"],
    permanent: &[
        "configuration is not available",
        "specification",
        "Invalid partition",
        "No partition specified",
        "Invalid account",
        "Invalid node name",
        "Invalid directive",
        "Invalid numeric value",
        "Invalid argument",
        "time limit is invalid",
        "violates accounting/QOS policy",
        "More processors requested",
        "Memory required by task",
        "nodes not in this partition",
        "not permitted",
        "permission denied",
        "requested reservation",
        "Job dependency problem",
        "mutually exclusive",
        "does not look like a batch script",
        "Unable to open file",
        "sbatch --help",
        "Unknown option",
    ],
};

pub(crate) const REMARKS: [(&str, Ending); 7] = [
    ("DUE TO TIME LIMIT ***", Ending::OutOfTime),
    ("DUE TO PREEMPTION ***", Ending::Preempted),
    ("DUE TO NODE FAILURE", Ending::NodeLost),
    ("exceeded memory limit", Ending::OutOfMemory),
    ("oom-kill event", Ending::OutOfMemory),
    ("oom_kill event", Ending::OutOfMemory),
    (" CANCELLED AT ", Ending::Cancelled),
];

#[derive(Default)]
pub struct Slurm {
    through_qsub: bool,
    config: OnceLock<String>,
    mpi_plugin: OnceLock<Option<&'static str>>,
}

impl Slurm {
    /// Only submission goes through the PBS front end: its `qstat` shows neither array indexes nor why a job ended.
    pub fn through_qsub() -> Slurm {
        Slurm { through_qsub: true, ..Slurm::default() }
    }

    fn setting(&self, runner: &dyn Runner, name: &str) -> Result<Option<&str>, Unanswered> {
        let config = cached(&self.config, || runner.output(&query("scontrol show config")))?;
        let value = config.lines().filter_map(|line| line.split_once('=')).find(|(key, _)| key.trim() == name);
        Ok(value.map(|(_, value)| value.trim()).filter(|value| !["(null)", "none"].contains(value)))
    }

    /// Without an MPI plugin, each rank believes that it is the only one. A site's own default is left alone.
    fn find_mpi_plugin(&self, runner: &dyn Runner) -> Result<Option<&'static str>, Unanswered> {
        if self.setting(runner, "MpiDefault").is_ok_and(|default| default.is_some()) {
            return Ok(None);
        }
        let reply = runner.run(&query("srun --mpi=list"))?;
        Ok(["pmix", "pmi2"].into_iter().find(|plugin| reply.mentions(&[plugin])))
    }

    fn submit_call(&self, submission: &Submission) -> Call {
        let Submission { name, folder, resources, .. } = submission;
        let log = log_pattern(submission);
        // The name comes after the user's options, since the job is known by it.
        let mut call = if self.through_qsub {
            // This `qsub` hands its arguments to a shell.
            Call::new("qsub").with(&resources.options).with(["-N", name, "-j", "oe", "-o", &shell::quote(log)])
        } else {
            Call::new("sbatch --parsable").with(&resources.options).with(["-J", name, "-o"]).with([log])
        };
        // These variables override the header. Those for the account and the place to run stay, unless it sets them.
        call.withheld = variables(|variable| match variable.strip_prefix("SBATCH_") {
            Some("ACCOUNT") => resources.account.is_some(),
            Some("PARTITION") => resources.queue.is_some(),
            Some("CONSTRAINT") => resources.constraint.is_some(),
            Some("QOS" | "RESERVATION" | "WCKEY") | None => false,
            Some(_) => true,
        });
        call.folder = Some(folder.clone());
        call.with([format!("{name}.sh")])
    }
}

impl Scheduler for Slurm {
    fn site(&self, runner: &dyn Runner) -> Result<Site, Unanswered> {
        let max_array = self.setting(runner, "MaxArraySize")?.and_then(|size| size.parse().ok());
        // A submit plugin may send a job that names no partition to any of them.
        let is_routed = self.setting(runner, "JobSubmitPlugins")?.is_some();
        let partitions = runner.output(&query("scontrol --all --oneliner show partition"))?;
        let nodes = runner.output(&query("sinfo --all --noheader --exact --format=%R|%D|%c|%m|%G"))?;
        let mut queues: Vec<Queue> = partitions.lines().filter_map(|line| partition(line, &nodes)).collect();
        let preferred = std::env::var("SBATCH_PARTITION").ok();
        for queue in &mut queues {
            let is_preferred = preferred.as_ref().map(|names| names.split(',').any(|name| name == queue.name));
            queue.is_default = is_preferred.unwrap_or(queue.is_default || is_routed);
        }
        Ok(Site { queues, max_array: max_array.map(|size: u32| size.max(1)) })
    }

    fn prepare(&self, runner: &dyn Runner, submission: &Submission) -> Result<Prepared, SubmitError> {
        let Submission { name, count, resources, .. } = submission;
        let is_code = |word: &&String| word.contains(['$', '`', ';', '&', '|', '<', '>', '(', ')']);
        if let Some(word) = resources.options.iter().find(is_code).filter(|_| self.through_qsub) {
            return Err(SubmitError::Refused(format!("Slurm's `qsub` would run the option {word:?} as shell code")));
        }
        let ranks = resources.layout.map_or(1, |layout| layout.ranks_per_node.max(1));
        let mut script = Script::new(submission, "#SBATCH");
        script.directive(format_args!("--job-name={name}"));
        script.optional("--array=0-", (*count > 1).then(|| count - 1));
        script.directive(format_args!("--nodes={}", resources.nodes()));
        script.directive(format_args!("--ntasks-per-node={ranks}"));
        script.directive(format_args!("--cpus-per-task={}", resources.cores_per_node().div_ceil(ranks)));
        script.optional("--mem=", resources.mem.map(whole_size));
        script.optional("--time=", resources.walltime.map(clock));
        if let Some(gpus) = resources.wanted_gpus() {
            let model = gpus.model.as_ref().map(|model| format!("{model}:")).unwrap_or_default();
            script.directive(format_args!("--gres=gpu:{model}{}", gpus.count));
        }
        script.optional("--partition=", resources.queue.as_ref());
        script.optional("--account=", resources.account.as_ref());
        script.optional("--constraint=", resources.constraint.as_ref());
        script.optional("--", resources.exclusive.then_some("exclusive"));
        script.optional("--dependency=afterany:", resources.after.as_ref());
        script.optional("--", placement(runner, resources)?);
        script.directive("--export=ALL --no-requeue --open-mode=append");
        if resources.layout.is_some_and(|layout| layout.ranks != ranks.saturating_mul(layout.nodes)) {
            // Otherwise srun warns that the last node has fewer ranks.
            script.setup("unset SLURM_NTASKS_PER_NODE".into());
        }
        script.finish("$SLURM_ARRAY_TASK_ID", self.submit_call(submission))
    }

    fn accepted(&self, reply: &Reply, count: u32) -> Option<Vec<JobId>> {
        // A federated site adds `;cluster`, and a wrapper may drop `--parsable`.
        let numbers = reply.output().ok()?.lines().filter_map(|line| line.trim().split(';').next());
        let number =
            numbers.map(|line| line.trim_start_matches("Submitted batch job ")).rfind(|line| is_number(line))?;
        Some(ids(number, count))
    }

    fn refusals(&self) -> Vec<Refusals> {
        vec![REFUSALS]
    }

    fn find(&self, runner: &dyn Runner, name: &str, count: u32) -> Result<Option<Vec<JobId>>, Unanswered> {
        let is_ours = |row: &Row| row.name == name && !row.is_refusal();
        let listed = squeue(runner, BTreeSet::from([name]))?.into_iter().find(is_ours);
        let row =
            listed.or_else(|| sacct(runner, &["--starttime=now-7days", "--name", name]).into_iter().find(is_ours));
        Ok(row.and_then(|row| Some(ids(row.id.split('_').next()?, count))))
    }

    fn list(&self, runner: &dyn Runner, jobs: &[JobRef]) -> Result<Vec<Listed>, Unanswered> {
        let rows = squeue(runner, jobs.iter().map(|job| job.name.as_str()).collect())?;
        let listed =
            |row: Row| Listed { state: row.job_state(), ending: row.ending(), id: row.id, name: Some(row.name) };
        Ok(rows.into_iter().map(listed).collect())
    }

    fn cancel(&self, runner: &dyn Runner, jobs: &[&JobRef]) -> Result<(), Unanswered> {
        let reply = runner.run(&query("scancel").with(jobs.iter().map(|job| &job.id)))?;
        let is_gone = |line: &str| line.contains("Invalid job id") || line.contains("already completing or completed");
        if !reply.stderr.is_empty() && reply.stderr.lines().all(is_gone) { Ok(()) } else { reply.output().map(drop) }
    }

    fn is_over(&self, runner: &dyn Runner, id: &str) -> bool {
        // Without `--states`, a finished job is not listed.
        let reply = runner.run(&query("squeue --noheader --format=%i --jobs").with([id]));
        reply.is_ok_and(|reply| reply.output().is_ok_and(str::is_empty) || reply.mentions(&["Invalid job id"]))
    }

    fn accounting(&self, runner: &dyn Runner, job: &JobRef) -> Option<Ending> {
        // Elements that were cancelled before they started share one row, such as `24_[1-5]`.
        let unstarted = job.id.split_once('_').map(|(array, _)| format!("{array}_["));
        let rows = sacct(runner, &["--jobs", &job.id]);
        let ours = || rows.iter().filter(|row| row.name == job.name);
        let is_shared = |row: &&Row| unstarted.as_ref().is_some_and(|start| row.id.starts_with(start));
        ours().find(|row| row.id == job.id).or_else(|| ours().find(is_shared))?.ending()
    }

    fn remarks(&self, job: &JobRef) -> Option<Ending> {
        remark_in(&job.log(), &REMARKS)
    }

    fn launcher(&self, runner: &dyn Runner, layout: &Layout) -> Vec<String> {
        let plugin = cached(&self.mpi_plugin, || self.find_mpi_plugin(runner)).ok().copied().flatten();
        let plugin = plugin.map(|plugin| format!(" --mpi={plugin}")).unwrap_or_default();
        let can_bind = self.setting(runner, "TaskPlugin").is_ok_and(|it| it.is_some_and(|it| it.contains("affinity")));
        let plugin = if can_bind { plugin + " --cpu-bind=threads" } else { plugin };
        let Layout { ranks, nodes, threads, .. } = layout;
        // Since 22.05, srun doesn't take the cores for each rank from the job.
        let line =
            format!("srun{plugin} --nodes={nodes} --ntasks={ranks} --cpus-per-task={threads} --kill-on-bad-exit=1");
        line.split(' ').map(String::from).collect()
    }
}

/// A command whose output and effect the user's defaults can't change.
fn query(words: &str) -> Call {
    let prefixes = ["SQUEUE_", "SACCT_", "SINFO_", "SCANCEL_", "SCONTROL_"];
    Call { withheld: variables(|name| prefixes.iter().any(|prefix| name.starts_with(prefix))), ..Call::new(words) }
}

fn ids(number: &str, count: u32) -> Vec<JobId> {
    if count == 1 { vec![number.into()] } else { (0..count).map(|index| format!("{number}_{index}")).collect() }
}

/// Slurm expands `%` in the whole path, unless there is a `\` in it. An array can't do without `%a`, so in that case
/// only its script writes to the log.
fn log_pattern(submission: &Submission) -> OsString {
    let start = submission.file("").into_os_string().into_vec();
    let doubled = |mark: u8| start.iter().flat_map(move |byte| vec![*byte; if *byte == mark { 2 } else { 1 }]);
    OsString::from_vec(match (start.contains(&b'\\'), submission.count) {
        (false, 1) => doubled(b'%').chain(*b"0.out").collect(),
        (false, _) => doubled(b'%').chain(*b"%a.out").collect(),
        (true, 1) => doubled(b'\\').chain(*b"0.out").collect(),
        (true, _) => b"/dev/null".into(),
    })
}

/// `--nodelist` asks for every node in it, so a choice among more nodes than are needed excludes all the others.
fn placement(runner: &dyn Runner, resources: &Resources) -> Result<Option<String>, SubmitError> {
    let mut excluded = BTreeSet::from_iter(resources.avoid_nodes.iter().cloned());
    let names = |call: Call| runner.output(&call).map(|names| BTreeSet::from_iter(names.lines().map(String::from)));
    if !resources.nodelist.is_empty() {
        let list = resources.nodelist.join(",");
        let chosen = names(query("scontrol show hostnames").with([&list]))?;
        if chosen.len() <= resources.nodes() as usize {
            return Ok(Some(format!("nodelist={list}")));
        }
        let known = names(query("sinfo --all --noheader --Node --format=%N"))?;
        if let Some(unknown) = chosen.difference(&known).next() {
            return Err(SubmitError::Refused(format!("Slurm has no node `{unknown}`")));
        }
        excluded.extend(known.difference(&chosen).cloned());
    }
    Ok((!excluded.is_empty()).then(|| format!("exclude={}", Vec::from_iter(excluded).join(","))))
}

fn partition(line: &str, nodes: &str) -> Option<Queue> {
    let field = |key: &str| line.split(' ').find_map(|pair| pair.strip_prefix(key)?.strip_prefix('='));
    let limit =
        |key: &str| field(key).and_then(|value| value.parse().ok()).filter(|most| *most > 0).unwrap_or(u32::MAX);
    let name = field("PartitionName")?;
    let max_walltime = field("MaxTime").and_then(parse_clock);
    let is_default = field("Default") == Some("YES");
    let mut queue = Queue { name: name.into(), is_default, max_walltime, ..Queue::default() };
    let mut gpu_models = BTreeMap::<String, u32>::new();
    for line in nodes.lines() {
        let Some([_, count, cores, mem, gres]) = columns::<5>(line).filter(|[partition, ..]| *partition == name) else {
            continue;
        };
        let number = |text: &str| text.trim_end_matches('+').parse::<u32>().ok();
        let mut models = BTreeMap::<String, u32>::new();
        // As in `gpu:a100:2(S:0-1),gpu:v100:1` or `gpu:4`.
        for gpus in gres.split(',').filter_map(|gres| gres.strip_prefix("gpu:")?.split('(').next()) {
            let (model, count) = gpus.rsplit_once(':').unwrap_or(("", gpus));
            let total = models.entry(model.trim_end_matches(":no_consume").to_lowercase()).or_default();
            *total = total.saturating_add(number(count).unwrap_or(0));
        }
        for (model, count) in &models {
            let most = gpu_models.entry(model.clone()).or_default();
            *most = (*count).max(*most);
        }
        queue.add(NodeKind {
            count: number(count)?,
            cores: number(cores)?.min(limit("MaxCPUsPerNode")),
            // 1M is what a node has when the site doesn't count memory.
            mem: number(mem).filter(|mem| *mem > 1).map(|mem| u64::from(mem.min(limit("MaxMemPerNode"))) * MEBIBYTE),
            gpus: Some(models.into_values().fold(0, u32::saturating_add)),
        });
    }
    queue.nodes.retain(|kind| kind.count > 0);
    gpu_models.remove("");
    Some(Queue { gpu_models: Some(gpu_models), ..queue })
}

/// The last column may hold the separator.
fn columns<const N: usize>(line: &str) -> Option<[&str; N]> {
    line.splitn(N, '|').map(str::trim).collect::<Vec<_>>().try_into().ok()
}

/// A job as `squeue` or `sacct` shows it.
struct Row {
    id: JobId,
    state: String,
    reason: String,
    /// A raw wait status.
    status: i32,
    has_nodes: bool,
    has_many_partitions: bool,
    name: String,
}

fn squeue(runner: &dyn Runner, names: BTreeSet<&str>) -> Result<Vec<Row>, Unanswered> {
    let format = "--Format=JobArrayID:|,State:|,Reason:|,exit_code:|,NodeList:|,Partition:|,Name:";
    let call =
        query("squeue --all --array --states=all").with([format, &format!("--user={}", sys::process::user_id())]);
    // Linux allows 128K for one argument.
    let names = Some(format!("--name={}", Vec::from_iter(names).join(","))).filter(|names| names.len() < 100_000);
    let reply = runner.run(&call.with(names))?;
    // A reply without the heading is no reply at all, and one without a final newline was cut short.
    let mut lines = reply.output()?.lines().skip_while(|line| !line.starts_with("JOBID|"));
    let is_whole = lines.next().is_some() && reply.stdout.ends_with('\n');
    lines.map(Row::parse).collect::<Option<_>>().filter(|_| is_whole).ok_or_else(|| reply.unreadable())
}

/// Empty where there is no accounting, or it is down.
fn sacct(runner: &dyn Runner, selection: &[&str]) -> Vec<Row> {
    let format = "--format=JobID,State,Reason,ExitCode,NodeList,Partition,JobName";
    let call = query("sacct --noheader --parsable2 --allocations").with([format]).with(selection);
    runner.output(&call).unwrap_or_default().lines().filter_map(Row::parse).collect()
}

impl Row {
    fn parse(line: &str) -> Option<Row> {
        let [id, state, reason, status, nodes, partitions, name] = columns(line)?;
        let status = match status.split_once(':') {
            Some((code, signal)) => i32::from(code.parse::<u8>().ok()?) << 8 | i32::from(signal.parse::<u8>().ok()?),
            None => status.parse::<i64>().ok()? as i32,
        };
        is_number(id.split(['_', '+']).next()?).then_some(Row {
            id: id.into(),
            // As in `CANCELLED by 1000`.
            state: state.split_whitespace().next()?.into(),
            reason: reason.into(),
            status,
            has_nodes: !["", "None assigned", "(null)"].contains(&nodes),
            has_many_partitions: partitions.contains(','),
            name: name.into(),
        })
    }

    /// Some refused submissions use up an id, and leave a record under the job's name.
    fn is_refusal(&self) -> bool {
        self.state == "FAILED" && !self.has_nodes
    }

    fn job_state(&self) -> JobState {
        let reason = self.reason.clone();
        match self.state.as_str() {
            "PENDING" if self.can_never_start() => JobState::Stuck(reason),
            "PENDING" if reason.starts_with("JobHeld") || reason.starts_with("JobHold") => JobState::Held(reason),
            "PENDING" | "REQUEUED" | "REQUEUE_FED" => JobState::Queued(Some(reason).filter(|reason| reason != "None")),
            "REQUEUE_HOLD" | "RESV_DEL_HOLD" | "SPECIAL_EXIT" => JobState::Held(self.state.clone()),
            "RUNNING" | "CONFIGURING" | "COMPLETING" | "RESIZING" | "SIGNALING" | "STAGE_OUT" => JobState::Running,
            "SUSPENDED" | "STOPPED" => JobState::Suspended,
            _ if self.ending().is_some() => JobState::Ended,
            other => JobState::Unfamiliar(other.into()),
        }
    }

    /// `PartitionNodeLimit` and `InvalidAccount` are left out: they also show while nodes or the database are down.
    fn can_never_start(&self) -> bool {
        let reason = self.reason.as_str();
        let for_partition = ["PartitionTimeLimit", "PartitionConfig", "BadConstraints", "MaxMemPerLimit", "InvalidQOS"];
        let is_over_limit = for_partition.contains(&reason)
            || reason.starts_with("QOSMin")
            || ["NotAllowed", "PerJob", "PerJobLimit", "PerNode"].iter().any(|end| reason.ends_with(end));
        // With several partitions the reason is that of one, and another may yet take the job.
        (is_over_limit && !self.has_many_partitions)
            || ["DependencyNeverSatisfied", "launch failed requeued held"].contains(&reason.replace('_', " ").as_str())
    }

    fn ending(&self) -> Option<Ending> {
        /// What Slurm reports as the signal when it could not set up a job's output.
        const NO_OUTPUT: i32 = 53;
        Some(match self.state.as_str() {
            "OUT_OF_MEMORY" => Ending::OutOfMemory,
            "TIMEOUT" | "DEADLINE" => Ending::OutOfTime,
            "CANCELLED" => Ending::Cancelled,
            "NODE_FAIL" | "BOOT_FAIL" => Ending::NodeLost,
            "PREEMPTED" => Ending::Preempted,
            "FAILED" if !self.has_nodes => Ending::NeverStarted(self.reason.clone()),
            "FAILED" if self.status & 0x7f == NO_OUTPUT => {
                Ending::NeverStarted("Slurm could not open its log; can the nodes write to that folder?".into())
            }
            "COMPLETED" | "FAILED" => Ending::of_process(ExitStatus::from_raw(self.status)),
            _ => return None,
        })
    }
}
