//! Turns a task's spec into a process: its command line, its environment and its scratch space.

use std::ffi::{OsStr, OsString};
use std::io::{self, PipeReader, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, OnceLock};

use bstr::ByteSlice;

use super::board::Grant;
use super::software::{Environments, Variables, container, on_path, variable};
use super::{TASK_VARIABLE, WORKER_VARIABLE, lock};
use crate::record::{Outcome, TMP_PLACEHOLDER, TaskSpec, Terms, private_file};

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
    scratch: Mutex<Option<PathBuf>>,
    has_launched: AtomicBool,
}

/// A task's private folder on the node.
pub struct Scratch(Option<PathBuf>);

impl Drop for Scratch {
    fn drop(&mut self) {
        self.0.iter().for_each(|folder| remove_scratch(folder));
    }
}

fn remove_scratch(folder: &Path) {
    if std::fs::remove_dir_all(folder).is_err() {
        // Tools such as Go leave folders that can't be written to.
        let _ = Command::new("chmod").args(["-R", "u+rwX"]).arg(folder).stderr(Stdio::null()).status();
        let _ = std::fs::remove_dir_all(folder);
    }
}

/// Where nodes keep scratch files. Its name goes into scripts unquoted, so it must be a plain one.
pub(super) fn scratch_of(worker_id: &str) -> PathBuf {
    let is_plain = |path: &PathBuf| {
        let is_safe = |byte: &u8| byte.is_ascii_alphanumeric() || b"/._-".contains(byte);
        path.is_absolute() && path.is_dir() && path.as_os_str().as_bytes().iter().all(is_safe)
    };
    Some(std::env::temp_dir()).filter(is_plain).unwrap_or_else(|| "/tmp".into()).join(worker_id)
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
    pub fn new(id: &str, terms: &Terms) -> Self {
        let is_alone = !terms.is_local && terms.slots == 1;
        let confined_cores = confined_cores().filter(|cores| is_alone && *cores == terms.cores);
        let bash = on_path("bash", None).map_or("bash".into(), PathBuf::into_os_string);
        let (gpu_ids, scratch, has_launched) = Default::default();
        Self { id: id.to_owned(), gpu_ids, confined_cores, bash, scratch, has_launched }
    }

    pub fn may_have_strays(&self) -> bool {
        self.has_launched.load(Ordering::Relaxed)
    }

    pub fn clean_up(&self) {
        drop(Scratch(lock(&self.scratch).take()));
    }

    pub fn marker(&self, spec: &TaskSpec) -> String {
        format!("{}/{}.{}", self.id, spec.attempt.run, spec.attempt.serial)
    }

    fn scratch_for(&self, spec: &TaskSpec) -> io::Result<PathBuf> {
        let create = |folder: PathBuf| std::fs::DirBuilder::new().mode(0o700).create(&folder).map(|()| folder);
        let mut own = lock(&self.scratch);
        let own = match &*own {
            Some(own) => own,
            None => own.insert(create(scratch_of(&self.id))?),
        };
        let folder = create(own.join(format!("{}.{}", spec.attempt.run, spec.attempt.serial)))?;
        create(folder.join("tmp")).map(|_| folder)
    }

    /// Gives the process's id, which is also its group's, and the pipe with its output.
    pub fn spawn(&self, spec: &TaskSpec, mut command: Command) -> Result<(i32, PipeReader), Outcome> {
        let failure = |program: &OsStr, error: io::Error| {
            let problem = format!("can't start {}: {}", program.display(), crate::lang::describe(&error));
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
        let trouble = |error: io::Error| {
            Outcome::Unrunnable(format!("can't use scratch space: {}", crate::lang::describe(&error)))
        };
        let script = &spec.script;
        let needs_file = !script.interpreter.is_empty() || script.text.len() > LONGEST_INLINE_SCRIPT;
        let settings = spec.software.env.iter().map(|(_, value)| value).chain(&spec.workdir);
        let needs_tmp = settings.chain([&script.text]).any(|text| text.contains_str(TMP_PLACEHOLDER));
        let scratch = Scratch((needs_file || needs_tmp).then(|| self.scratch_for(spec)).transpose().map_err(trouble)?);
        let tmp = scratch.0.as_ref().map(|folder| folder.join("tmp")).unwrap_or_default();
        let placed = |text: &[u8]| match needs_tmp {
            true => OsString::from_vec(text.replace(TMP_PLACEHOLDER, tmp.as_os_str().as_bytes())),
            false => OsString::from_vec(text.to_vec()),
        };

        let mut text = OsString::new();
        if spec.is_chained && script.interpreter.is_empty() {
            // Without a trap, the warning would kill the shell while its program still saves its state.
            text.push("trap : USR1; ");
        }
        text.push(placed(&script.text));
        let mut words: Vec<OsString> = script.interpreter.iter().map(OsString::from).collect();
        if words.is_empty() {
            let is_plain = activated.is_none() && spec.software.container.is_none();
            words.extend([if is_plain { self.bash.clone() } else { "bash".into() }, "-euo".into(), "pipefail".into()]);
        }
        match scratch.0.as_ref().filter(|_| needs_file) {
            Some(folder) => {
                let file = folder.join(format!("flow-task.{}", script.extension));
                private_file()
                    .create_new(true)
                    .open(&file)
                    .and_then(|mut it| it.write_all(text.as_bytes()))
                    .map_err(trouble)?;
                words.extend(script_arguments(&script.interpreter, &file));
            }
            None => words.extend(["-c".into(), text, "bash".into()]),
        }
        let workdir = spec.workdir.as_ref().map(|workdir| PathBuf::from(placed(workdir)));
        if let Some(workdir) = &workdir {
            let unusable =
                |error| Outcome::Unrunnable(format!("can't make its workdir: {}", crate::lang::describe(&error)));
            std::fs::create_dir_all(workdir).map_err(unusable)?;
        }
        if let Some(image) = &spec.software.container {
            words.splice(
                ..0,
                container::words(image, spec, activated.as_ref(), scratch.0.as_deref(), workdir.as_deref()),
            );
        }

        let mut command = Command::new(&words[0]);
        command.args(&words[1..]);
        self.set_environment(&mut command, spec, grant, activated);
        command.envs(spec.software.env.iter().map(|(name, value)| (name, placed(value))));
        if spec.software.container.is_some() {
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

fn script_arguments(interpreter: &[String], file: &Path) -> Vec<OsString> {
    // R's own reader takes quadratic time over one long expression; `source` does not.
    let is_long = std::fs::metadata(file).is_ok_and(|file| file.len() as usize > LONGEST_INLINE_SCRIPT);
    match interpreter {
        [only] if only == "Rscript" && is_long => {
            vec!["-e".into(), format!("source('{}',print.eval=TRUE)", file.display()).into()]
        }
        _ => vec![file.into()],
    }
}

/// The command that a worker would run for `spec` on this machine, and its scratch space, for running it by hand.
pub fn command_for(spec: &TaskSpec) -> Result<(Command, impl Sized), Outcome> {
    let id = format!("flow-debug-{}", std::process::id());
    let machine = Machine::new(&id, &Terms { is_local: true, ..Terms::default() });
    let (command, task_scratch) =
        machine.command(spec, &Grant { gpus: (0..spec.gpus).collect() }, &Environments::default())?;
    let own_scratch = Scratch(lock(&machine.scratch).take());
    Ok((command, (task_scratch, own_scratch)))
}
