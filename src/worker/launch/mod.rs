//! Turns a task's spec into a process: its command line, its environment and its scratch space.

mod scratch;

use std::ffi::{OsStr, OsString};
use std::io::{self, PipeReader, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, OnceLock};

use bstr::ByteSlice;

use super::board::Grant;
use super::software::{Environments, Variables, container, on_path, variable};
use super::{TASK_VARIABLE, WORKER_VARIABLE, lock};
use crate::lang::describe;
use crate::record::{JobConfig, Outcome, TMP_PLACEHOLDER, TaskSpec, is_for_want_of_room, private_file};
use scratch::Scratch;

pub(super) use scratch::remove_scratch_of;

/// Linux takes no single argument over 128K, so a longer script is given as a file.
const LONGEST_INLINE_SCRIPT: usize = 100_000;
const THREAD_VARIABLES: [&str; 7] = [
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "JULIA_NUM_THREADS",
];

/// What is the same for all tasks of a worker.
pub struct Machine {
    id: String,
    gpu_ids: OnceLock<Vec<String>>,
    /// Threads are pinned only where one task at a time has cores that were set aside for it.
    confined_cores: Option<u32>,
    bash: OsString,
    scratch: Mutex<Scratch>,
    has_launched: AtomicBool,
}

/// How many cores this process is confined to, if that is fewer than the machine has. A cgroup's quota doesn't count,
/// since it sets no cores aside.
fn confined_cores() -> Option<u32> {
    // SAFETY: all zeros is an empty set, and the pointer and the size describe it.
    let (allowed, online) = unsafe {
        let mut set: libc::cpu_set_t = std::mem::zeroed();
        libc::sched_getaffinity(0, size_of_val(&set), &mut set);
        (libc::CPU_COUNT(&set), libc::sysconf(libc::_SC_NPROCESSORS_ONLN))
    };
    (i64::from(allowed) < online).then_some(allowed as u32)
}

impl Machine {
    pub fn new(id: &str, job_config: &JobConfig) -> Self {
        let is_alone = !job_config.is_attached && job_config.slots == 1;
        let confined_cores = confined_cores().filter(|cores| is_alone && *cores == job_config.cores);
        let bash = on_path("bash", None).map_or("bash".into(), PathBuf::into_os_string);
        let (gpu_ids, scratch, has_launched) = Default::default();
        Self { id: id.to_owned(), gpu_ids, confined_cores, bash, scratch, has_launched }
    }

    pub fn may_have_strays(&self) -> bool {
        self.has_launched.load(Ordering::Relaxed)
    }

    pub fn clean_up(&self) {
        *lock(&self.scratch) = Scratch::default();
    }

    pub fn marker(&self, spec: &TaskSpec) -> String {
        format!("{}/{}.{}", self.id, spec.attempt.run, spec.attempt.serial)
    }

    /// None is made for a task that has no use for it.
    fn scratch_for(&self, spec: &TaskSpec) -> io::Result<Scratch> {
        let settings = spec.software.env.iter().map(|(_, value)| value).chain(&spec.workdir);
        let names_tmp = settings.chain([&spec.script.text]).any(|text| text.contains_str(TMP_PLACEHOLDER));
        if !names_tmp && !needs_file(spec) {
            return Ok(Scratch::default());
        }
        let mut own = lock(&self.scratch);
        if own.folder().is_none() {
            *own = Scratch::for_worker(&self.id)?;
        }
        own.for_task(&format!("{}.{}", spec.attempt.run, spec.attempt.serial))
    }

    /// Gives the process's id, which is also its group's, and the pipe with its output.
    pub fn spawn(&self, spec: &TaskSpec, mut command: Command) -> Result<(i32, PipeReader), Outcome> {
        let failure = |program: &OsStr, error: io::Error| {
            let problem = format!("can't start {}: {}", program.display(), describe(&error));
            if error.kind() == io::ErrorKind::NotFound {
                Outcome::NoSoftware(problem)
            } else {
                Outcome::Unrunnable(problem)
            }
        };
        self.has_launched.store(true, Ordering::Relaxed);
        command
            .env(TASK_VARIABLE, self.marker(spec))
            .env(WORKER_VARIABLE, &self.id)
            .stdin(Stdio::null())
            .process_group(0);
        let spawned = io::pipe().and_then(|(output, writer)| {
            let child = command.stdout(writer.try_clone()?).stderr(writer).spawn()?;
            Ok((child.id() as i32, output))
        });
        spawned.map_err(|error| failure(command.get_program(), error))
    }

    pub(super) fn command(
        &self,
        spec: &TaskSpec,
        grant: &Grant,
        environments: &Environments,
    ) -> Result<(Command, Scratch), Outcome> {
        let activated = environments.get(&spec.software)?;
        let failed_to =
            |doing: &'static str| move |error| Outcome::Unrunnable(format!("can't {doing}: {}", describe(&error)));
        let scratch = self.scratch_for(spec).map_err(failed_to("use scratch space"))?;
        let workdir = spec.workdir.as_ref().map(|workdir| PathBuf::from(scratch.fill(workdir)));
        if let Some(workdir) = &workdir {
            let failure = |error| {
                if is_for_want_of_room(&error) { Outcome::DiskFull } else { failed_to("make its workdir")(error) }
            };
            std::fs::create_dir_all(workdir).map_err(failure)?;
        }

        let image = spec.software.container.as_ref();
        let mut words = match image {
            Some(image) => container::words(image, spec, activated.as_ref(), scratch.folder(), workdir.as_deref()),
            None => Vec::new(),
        };
        let bash = if activated.is_none() && image.is_none() { &self.bash } else { OsStr::new("bash") };
        words.extend(script_words(spec, bash, &scratch).map_err(failed_to("use scratch space"))?);

        let mut command = Command::new(&words[0]);
        command.args(&words[1..]);
        self.set_environment(&mut command, spec, grant, activated);
        command.envs(spec.software.env.iter().map(|(name, value)| (name, scratch.fill(value))));
        if image.is_some() {
            container::pass_on(&mut command, spec);
        }
        if let Some(workdir) = workdir {
            command.current_dir(workdir);
        }
        Ok((command, scratch))
    }

    fn set_environment(&self, command: &mut Command, spec: &TaskSpec, grant: &Grant, activated: Option<Variables>) {
        if let Some(variables) = &activated {
            command.env_clear().envs(variables.iter().map(|(name, value)| (name, value)));
        }
        let threads = spec.threads.to_string();
        command.envs(THREAD_VARIABLES.map(|name| (name, &threads))).env("FLOW_TASK", &spec.name);
        let is_set = |name: &str| variable(name, activated.as_ref()).is_some();
        let owns_cores = spec.threads > 1 && self.confined_cores == Some(spec.threads);
        if owns_cores && !is_set("OMP_PLACES") && !is_set("OMP_PROC_BIND") {
            command.env("OMP_PLACES", "threads").env("OMP_PROC_BIND", "close");
        }
        if spec.gpus > 0 {
            let ids = self.gpu_ids.get_or_init(flow_executors::local::gpu_ids);
            // Where the scheduler names none and no device shows, they are taken to count from 0.
            let id_at = |at: &u32| if ids.is_empty() { Some(at.to_string()) } else { ids.get(*at as usize).cloned() };
            let given = grant.gpus.iter().filter_map(id_at);
            command.env("CUDA_VISIBLE_DEVICES", given.collect::<Vec<_>>().join(","));
        }
        if spec.script.extension == "py" {
            // The script lies in scratch space, but its author expects to import from the project's folder.
            let inherited = variable("PYTHONPATH", activated.as_ref());
            let folders = std::env::current_dir().into_iter().chain(inherited.iter().flat_map(std::env::split_paths));
            command.envs(std::env::join_paths(folders).map(|joined| ("PYTHONPATH", joined)));
            command.env("PYTHONUNBUFFERED", "1");
        }
    }
}

fn needs_file(spec: &TaskSpec) -> bool {
    !spec.script.interpreter.is_empty() || spec.script.text.len() > LONGEST_INLINE_SCRIPT
}

/// The interpreter and its arguments. Writes the script's file, if it needs one.
fn script_words(spec: &TaskSpec, bash: &OsStr, scratch: &Scratch) -> io::Result<Vec<OsString>> {
    let script = &spec.script;
    let mut words: Vec<OsString> = script.interpreter.iter().map(OsString::from).collect();
    let mut text = OsString::new();
    if words.is_empty() {
        words.extend([bash.into(), "-euo".into(), "pipefail".into()]);
        if spec.is_chained {
            // Without a trap, the warning would kill the shell while its program still saves its state.
            text.push("trap : USR1; ");
        }
    }
    text.push(scratch.fill(&script.text));
    let Some(folder) = scratch.folder().filter(|_| needs_file(spec)) else {
        words.extend(["-c".into(), text, "bash".into()]);
        return Ok(words);
    };
    let file = folder.join(format!("flow-task.{}", script.extension));
    private_file().create_new(true).open(&file)?.write_all(text.as_bytes())?;
    if script.interpreter == ["Rscript"] && text.len() > LONGEST_INLINE_SCRIPT {
        // R's own reader takes quadratic time over one long expression; `source` does not.
        words.extend(["-e".into(), format!("source('{}',print.eval=TRUE)", file.display()).into()]);
    } else {
        words.push(file.into());
    }
    Ok(words)
}

/// The command that a worker would run for `spec` on this machine, and its scratch space, for running it by hand.
pub fn command_for(spec: &TaskSpec) -> Result<(Command, impl Sized), Outcome> {
    let id = format!("flow-debug-{}", std::process::id());
    let machine = Machine::new(&id, &JobConfig { is_attached: true, ..JobConfig::default() });
    let (command, task_scratch) =
        machine.command(spec, &Grant { gpus: (0..spec.gpus).collect() }, &Environments::default())?;
    Ok((command, (task_scratch, machine)))
}
