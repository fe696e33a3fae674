//! Builds conda environments from their yml files. That is done beside the manager, since nodes often have no internet.

use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::{env, fs, io};

use bstr::{BString, ByteSlice};
use rustc_hash::FxHashMap;

use super::reporter::Reporter;
use super::{Call, Reply};
use crate::config::SettingValues;
use crate::lang::{Id, Setting, describe};
use crate::plan::{Plan, is_file_of, software};
use crate::record::{Digester, Software, as_path, create_folder, private_file};
use crate::state::folder;

const ACTIVATE: &str = include_str!("../worker/activate.bash");
/// A file in the environment that shows that its build succeeded.
const MARKER: &str = "flow-built";

enum Build {
    /// With the tasks that wait for it.
    Running(Vec<Id>),
    /// The environment's folder, or what went wrong.
    Done(Result<BString, String>),
}

#[derive(Default)]
pub struct CondaBuilds {
    /// By the path of each yml file.
    builds: FxHashMap<BString, Build>,
    /// For the manager to hand out.
    pub calls: Vec<Call>,
}

impl CondaBuilds {
    pub fn is_building(&self) -> bool {
        self.builds.values().any(|build| matches!(build, Build::Running(_)))
    }

    /// Whether the task's environment is ready, or why it can't be built. Starts its build if there is none.
    /// A task that has to wait comes back from [`Self::finish`].
    pub fn request(
        &mut self,
        task: Id,
        settings: &SettingValues,
        plan: &Plan,
        reporter: &mut Reporter,
    ) -> Result<bool, String> {
        let Some(file) = settings.get(Setting::Conda).bytes().filter(|it| is_file_of(Setting::Conda, it)) else {
            return Ok(true);
        };
        let start = |file: &BString| match (built_environment(file), prefix_for(file)) {
            (Some(built), _) => Build::Done(Ok(built)),
            (None, Ok(prefix)) => {
                reporter.note(&format!("building the conda environment of {file}"));
                let (file, software) = (file.clone(), software(plan, settings));
                self.calls.push(Box::new(move || Reply::CondaBuilt(file.clone(), build(&file, prefix, &software))));
                Build::Running(Vec::new())
            }
            (None, Err(error)) => Build::Done(Err(format!("can't read {file}: {}", describe(&error)))),
        };
        match self.builds.entry(BString::from(&**file)).or_insert_with_key(start) {
            Build::Running(waiting) => {
                waiting.push(task);
                Ok(false)
            }
            Build::Done(result) => result.as_ref().map(|_| true).map_err(String::clone),
        }
    }

    /// Gives the tasks that waited for this build.
    pub fn finish(&mut self, file: BString, result: Result<BString, String>) -> Vec<Id> {
        match self.builds.insert(file, Build::Done(result)) {
            Some(Build::Running(waiting)) => waiting,
            _ => Vec::new(),
        }
    }

    /// Puts the built environment in place of its yml file.
    pub fn substitute(&self, software: &mut Software) {
        if let Some(Build::Done(Ok(prefix))) = software.conda.as_ref().and_then(|file| self.builds.get(file)) {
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
        crate::sys::process::kill_with_parent_and_guard_umask(&mut command);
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
