//! Builds a conda environment from its yml file, once, beside the manager: nodes often can't reach a channel.

use std::os::unix::ffi::OsStringExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::{env, fs, io};

use bstr::{BString, ByteSlice};
use rustc_hash::FxHashMap;

use super::calls::Reply;
use super::{Event, Manager};
use crate::config::SettingValues;
use crate::lang::{Id, Setting, describe};
use crate::plan::is_file_of;
use crate::record::{Digester, Outcome, Software, as_path, create_folder, private_file};
use crate::state::folder;

const ACTIVATE: &str = include_str!("../worker/activate.bash");
/// Its presence shows that the build went through.
const MARKER: &str = "flow-built";

enum Build {
    /// With the tasks that wait for it.
    Running(Vec<Id>),
    Done(Result<BString, String>),
}

/// By the path of each file.
#[derive(Default)]
pub struct Environments(FxHashMap<BString, Build>);

impl Environments {
    pub fn is_building(&self) -> bool {
        self.0.values().any(|build| matches!(build, Build::Running(_)))
    }

    /// Puts the built environment in place of its file.
    pub fn substitute(&self, software: &mut Software) {
        if let Some(Build::Done(Ok(prefix))) = software.conda.as_ref().and_then(|file| self.0.get(file)) {
            software.conda = Some(prefix.clone());
        }
    }
}

/// An environment can't be moved, so the project's location is part of its name.
fn prefix_for(file: &[u8]) -> io::Result<PathBuf> {
    let root = env::current_dir()?;
    let digest =
        Digester::default().bytes(&fs::read(as_path(file))?).bytes(root.as_os_str().as_encoded_bytes()).finish();
    Ok(root.join(folder("conda")).join(&digest.to_string()[..16]))
}

/// The environment of a yml file, if a run has built it.
pub fn built_environment(file: &[u8]) -> Option<BString> {
    let prefix = prefix_for(file).ok().filter(|prefix| prefix.join(MARKER).exists())?;
    Some(prefix.into_os_string().into_vec().into())
}

/// `software` has the `setup` and the modules that conda itself may come from.
fn build(file: &[u8], prefix: PathBuf, software: &Software) -> Result<BString, String> {
    let attempt = || -> io::Result<Option<String>> {
        let _ = fs::remove_dir_all(&prefix);
        create_folder(&folder("conda"))?;
        let mut command = Command::new("bash");
        command.args(["-c", ACTIVATE, "flow", software.setup.as_deref().unwrap_or_default()]);
        command.args([&prefix, as_path(file)]).args(&software.modules);
        // A build that outlived its manager would write into the next one's.
        // SAFETY: prctl and umask are safe between fork and exec.
        unsafe {
            command.pre_exec(|| {
                libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
                libc::umask(libc::umask(0) | 0o022);
                Ok(())
            })
        };
        let output = command.stdin(Stdio::null()).output()?;
        if output.status.success() {
            return private_file().create(true).open(prefix.join(MARKER)).map(|_| None);
        }
        let said = output.stderr.to_str_lossy();
        let lines: Vec<&str> = said.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
        Ok(Some(lines[lines.len().saturating_sub(5)..].join(" ")))
    };
    match attempt().unwrap_or_else(|error| Some(describe(&error))) {
        None => Ok(prefix.into_os_string().into_vec().into()),
        Some(problem) => Err(format!("can't build the conda environment of {}: {problem}", file.as_bstr())),
    }
}

impl Manager<'_> {
    /// Whether the task can go on now. If not, it has been failed, or will be queued again later.
    pub(super) fn await_environment(&mut self, task: Id, settings: &SettingValues) -> bool {
        let Some(file) = settings.get(Setting::Conda).bytes().filter(|it| is_file_of(Setting::Conda, it)) else {
            return true;
        };
        let file = BString::from(&**file);
        if !self.environments.0.contains_key(&file) {
            let state = match (built_environment(&file), prefix_for(&file)) {
                (Some(built), _) => Build::Done(Ok(built)),
                (None, Ok(prefix)) => {
                    self.observer.observe(Event::Note(&format!("building the conda environment of {file}")));
                    let (file, software) = (file.clone(), self.plan.software(settings));
                    self.in_background(move || Reply::Built(file.clone(), build(&file, prefix, &software)));
                    Build::Running(Vec::new())
                }
                (None, Err(error)) => Build::Done(Err(format!("can't read {file}: {}", describe(&error)))),
            };
            self.environments.0.insert(file.clone(), state);
        }
        match self.environments.0.get_mut(&file) {
            Some(Build::Running(waiting)) => waiting.push(task),
            Some(Build::Done(Err(problem))) => {
                let outcome = Outcome::NoSoftware(problem.clone());
                self.fail_unstarted(task, outcome);
            }
            _ => return true,
        }
        false
    }

    pub(super) fn take_environment(&mut self, file: BString, result: Result<BString, String>) {
        if let Some(Build::Running(waiting)) = self.environments.0.insert(file, Build::Done(result)) {
            waiting.into_iter().for_each(|task| self.enqueue(task));
        }
    }
}
