//! Drives the `flow` binary in a folder of its own, as a user would.

// Each test program uses a different part of this.
#![allow(dead_code)]

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs};

use flow::record::{Follower, TaskResult, WorkerEvent};
use flow::state::Entry;

/// Only a test that is failing waits this long, so it can be generous to a busy machine or a slow queue.
const PATIENCE: Duration = Duration::from_secs(300);

pub struct Project {
    folder: tempfile::TempDir,
    variables: Vec<(String, String)>,
}

/// A finished command.
pub struct Ran {
    /// 128 + n after signal n.
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

/// A command in the background. It is killed when dropped.
pub struct Running {
    child: Child,
    streams: [tempfile::NamedTempFile; 2],
}

/// A file or folder of the repository.
pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// The folder that holds `flow`.
pub fn binaries() -> PathBuf {
    Path::new(env!("CARGO_BIN_EXE_flow")).parent().unwrap().into()
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let since = Instant::now();
    while !holds() {
        assert!(since.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep((since.elapsed() / 10).clamp(Duration::from_millis(10), Duration::from_millis(300)));
    }
}

impl Project {
    /// Empty, under `FLOW_TEST_DIR` if that is set: a cluster's nodes must be able to see it.
    pub fn empty() -> Self {
        let parent = env::var_os("FLOW_TEST_DIR").map_or_else(env::temp_dir, PathBuf::from);
        let folder = tempfile::Builder::new().prefix("flow-test-").tempdir_in(parent).unwrap();
        ["project", "config/flow"].iter().for_each(|path| fs::create_dir_all(folder.path().join(path)).unwrap());
        Self { folder, variables: Vec::new() }
    }

    /// With this text as `w.flow`, less its common indent.
    pub fn new(workflow: &str) -> Self {
        let project = Self::empty();
        project.write("w.flow", dedent(workflow));
        project
    }

    /// Runs on the executor under test: the file that `FLOW_TEST_CONFIG` names becomes the user's own config.
    /// Without that variable, tasks run locally.
    pub fn on_executor_under_test(self) -> Self {
        if let Some(config) = env::var_os("FLOW_TEST_CONFIG") {
            fs::copy(config, self.folder.path().join("config/flow/config.yml")).unwrap();
        }
        self
    }

    /// Sets a variable for every command.
    pub fn with_variable(mut self, name: &str, value: &str) -> Self {
        self.variables.push((name.to_owned(), value.to_owned()));
        self
    }

    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        // What lies beside the project must be found even once that is gone.
        match path.as_ref().strip_prefix("..") {
            Ok(beside) => self.folder.path().join(beside),
            Err(_) => self.folder.path().join("project").join(path),
        }
    }

    pub fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> &Self {
        let path = self.path(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
        self
    }

    /// Replaces text that must be in the file.
    #[track_caller]
    pub fn edit(&self, path: &str, old: &str, new: &str) -> &Self {
        let text = self.read(path);
        assert!(text.contains(old), "{path} has no {old:?}");
        self.write(path, text.replace(old, new))
    }

    #[track_caller]
    pub fn read(&self, path: impl AsRef<Path>) -> String {
        let path = self.path(path);
        String::from_utf8_lossy(&fs::read(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))).into()
    }

    pub fn exists(&self, path: impl AsRef<Path>) -> bool {
        self.path(path).symlink_metadata().is_ok()
    }

    pub fn remove(&self, path: &str) -> &Self {
        fs::remove_file(self.path(path)).or_else(|_| fs::remove_dir_all(self.path(path))).unwrap();
        self
    }

    /// A file's lines, sorted. None if it isn't there.
    pub fn sorted_lines(&self, path: &str) -> Vec<String> {
        let mut lines: Vec<String> =
            fs::read_to_string(self.path(path)).unwrap_or_default().lines().map(Into::into).collect();
        lines.sort();
        lines
    }

    /// The tasks that have run since the last call, sorted, given scripts that do `echo $FLOW_TASK >> ran`.
    pub fn take_ran(&self) -> Vec<String> {
        let ran = self.sorted_lines("ran");
        let _ = fs::remove_file(self.path("ran"));
        ran
    }

    /// The results so far, straight from the journals and the ledger.
    pub fn recorded_results(&self) -> Vec<TaskResult> {
        let files =
            [".flow/jobs", ".flow/runs"].into_iter().flat_map(|folder| fs::read_dir(self.path(folder))).flatten();
        let mut results = Vec::new();
        for path in files.map(|entry| entry.unwrap().path()) {
            let ending = path.extension().unwrap_or_default().to_owned();
            let mut file = Follower::new(path);
            if ending == "journal" {
                let reports = file.read().unwrap().into_iter().flatten();
                results.extend(
                    reports.filter_map(|it| if let WorkerEvent::Finished(result) = it { Some(*result) } else { None }),
                );
            } else if ending == "run" || ending == "base" {
                let entries = file.read().unwrap().into_iter().flatten();
                results
                    .extend(entries.filter_map(|it| if let Entry::Result(result) = it { Some(*result) } else { None }));
            }
        }
        results
    }

    pub fn recorded_successes(&self) -> Vec<String> {
        self.recorded_results().into_iter().filter(TaskResult::succeeded).map(|result| result.name).collect()
    }

    /// Waits until this machine has no process in the project's folder, or in one beside it.
    #[track_caller]
    pub fn await_no_processes(&self) {
        let top = self.folder.path().canonicalize().unwrap();
        let is_ours =
            |process: fs::DirEntry| process.path().join("cwd").read_link().is_ok_and(|it| it.starts_with(&top));
        wait_until("its processes are gone", || !fs::read_dir("/proc").unwrap().flatten().any(is_ours));
    }

    /// A program in the project's folder, with `flow` on its PATH and none of the user's own config.
    pub fn program(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command
            .current_dir(self.path(""))
            .stdin(Stdio::null())
            .env("XDG_CONFIG_HOME", self.folder.path().join("config"));
        command.env("PATH", format!("{}:{}", binaries().display(), env::var("PATH").unwrap()));
        // SAFETY: `signal` may be called between fork and exec. Tests that were started in the background, or under
        // `nohup`, would pass these on as ignored.
        unsafe {
            command.pre_exec(|| {
                for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT] {
                    libc::signal(signal, libc::SIG_DFL);
                }
                Ok(())
            })
        };
        command.env_remove("CLICOLOR_FORCE").envs(self.variables.clone());
        command
    }

    /// `arguments` are split as a shell would.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = self.program(env!("CARGO_BIN_EXE_flow"));
        command.args(shlex::split(arguments).unwrap());
        command
    }

    #[track_caller]
    pub fn flow(&self, arguments: &str) -> Ran {
        self.start(arguments).wait()
    }

    pub fn start(&self, arguments: &str) -> Running {
        Running::start(self.command(arguments))
    }

    #[track_caller]
    pub fn bash(&self, script: &str) -> Ran {
        let mut command = self.program("bash");
        command.args(["-euo", "pipefail", "-c", script]);
        Running::start(command).wait()
    }
}

impl Drop for Project {
    /// A test that fails must leave no jobs behind.
    fn drop(&mut self) {
        if std::thread::panicking() && self.exists(".flow") {
            let _ = self.command("cancel").output();
            self.folder.disable_cleanup(true);
            eprintln!("the project stays in {}", self.path("").display());
        }
    }
}

impl Running {
    pub fn start(mut command: Command) -> Self {
        let streams = [(); 2].map(|()| tempfile::NamedTempFile::new().unwrap());
        let child = command.stdout(streams[0].reopen().unwrap()).stderr(streams[1].reopen().unwrap()).spawn().unwrap();
        Self { child, streams }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: i32) {
        // SAFETY: touches no memory, and the child has not been reaped, so the id is still its own.
        assert_eq!(unsafe { libc::kill(self.child.id() as i32, signal) }, 0);
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    pub fn stderr_so_far(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.streams[1]).unwrap()).into()
    }

    #[track_caller]
    pub fn wait(mut self) -> Ran {
        wait_until("the command ends", || self.has_ended());
        let [stdout, stderr] = [0, 1].map(|stream| fs::read(&self.streams[stream]).unwrap());
        Ran::from(Output { status: self.child.wait().unwrap(), stdout, stderr })
    }

    /// `kill -9`.
    pub fn kill(self) {
        drop(self);
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the command had printed:\n{}", self.stderr_so_far());
        }
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        use std::os::unix::process::ExitStatusExt;
        let status = output.status.code().unwrap_or_else(|| 128 + output.status.signal().unwrap());
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        Self { status, stdout, stderr }
    }
}

impl Ran {
    /// Standard output, then standard error.
    pub fn text(&self) -> String {
        format!("{}{}", self.stdout, self.stderr)
    }

    #[track_caller]
    pub fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, status, "it printed:\n{}", self.text());
        self
    }

    #[track_caller]
    pub fn succeeds(self) -> Self {
        self.exits(0)
    }

    #[track_caller]
    pub fn fails(self) -> Self {
        self.exits(1)
    }

    #[track_caller]
    pub fn refuses(self) -> Self {
        self.exits(2)
    }

    #[track_caller]
    pub fn says(self, words: &str) -> Self {
        assert!(self.text().contains(words), "expected {words:?} in:\n{}", self.text());
        self
    }

    #[track_caller]
    pub fn never_says(self, words: &str) -> Self {
        assert!(!self.text().contains(words), "expected no {words:?} in:\n{}", self.text());
        self
    }

    #[track_caller]
    pub fn json(self) -> serde_json::Value {
        serde_json::from_str(&self.succeeds().stdout).unwrap()
    }
}

/// Removes a first empty line, and the indent of the line after it from every line.
pub fn dedent(text: &str) -> String {
    let text = text.strip_prefix('\n').unwrap_or(text);
    let indent = &text[..text.len() - text.trim_start_matches(' ').len()];
    text.trim_end().lines().map(|line| line.strip_prefix(indent).unwrap_or(line).to_owned() + "\n").collect()
}
