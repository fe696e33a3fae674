//! A project on the executor under test, with a view of its tasks and jobs that does not depend on flow.

// Each test program uses a different part of this.
#![allow(dead_code)]

use std::ops::Deref;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::{env, fs};

use crate::common::{Project, Ran, Running, binaries, dedent, repository, wait_until};

const WRAPPED: &str = "sbatch squeue scancel sacct qsub qstat qdel qacct qselect bsub bjobs bkill \
    stand-in-submit stand-in-list stand-in-cancel";

pub struct Testbed {
    project: Project,
    /// Finds the scheduler's own commands, and `queue`.
    real_path: String,
}

impl Deref for Testbed {
    type Target = Project;

    fn deref(&self) -> &Project {
        &self.project
    }
}

/// The `executor` of the config under test.
pub fn executor() -> String {
    let Some(config) = env::var_os("FLOW_TEST_CONFIG") else { return "local".into() };
    let config: serde_yaml::Value = serde_yaml::from_str(&fs::read_to_string(config).unwrap()).unwrap();
    config["executor"].as_str().expect("FLOW_TEST_CONFIG names no executor").into()
}

/// The command that leaves a run to itself. Only a scheduler that flow knows can hold its manager.
pub fn unattended() -> &'static str {
    if ["local", "custom"].contains(&executor().as_str()) { "run --detach" } else { "submit" }
}

/// `STEP[0]` and on, sorted as [`Testbed::ran`] is.
pub fn tasks(step: &str, count: usize) -> Vec<String> {
    let mut names: Vec<String> = (0..count).map(|index| format!("{step}[{index}]")).collect();
    names.sort();
    names
}

impl Testbed {
    /// A script that begins with `. task.bash` is recorded, and can use that file's functions.
    pub fn new(workflow: &str) -> Self {
        Self::of(Project::new(workflow).on_executor_under_test())
    }

    /// For what only holds of a scheduler's jobs. Where the executor under test is local, a stand-in takes its place.
    pub fn with_jobs(workflow: &str) -> Self {
        if executor() != "local" {
            return Self::new(workflow);
        }
        let project = Project::new(workflow);
        project.write("../config/flow/config.yml", include_str!("stand-in.yml"));
        for folder in ["../spool", "../stand-in"] {
            fs::create_dir(project.path(folder)).unwrap();
        }
        for action in ["submit", "run", "list", "cancel"] {
            let link = project.path(format!("../stand-in/stand-in-{action}"));
            symlink(repository("tests/executors/bin/stand-in"), link).unwrap();
        }
        let spool = project.path("../spool");
        Self::of(project.with_variable("STAND_IN_SPOOL", spool.to_str().unwrap()))
    }

    /// Puts `bin/wrapper` in front of the scheduler's commands.
    pub fn of(project: Project) -> Self {
        project.write("task.bash", include_str!("task.bash")).write("../notes/names", "");
        let mut folders = vec![repository("tests/executors/bin"), project.path("../stand-in"), binaries()];
        folders.extend(env::split_paths(&env::var_os("PATH").unwrap()));
        let wrappers = project.path("../notes/bin");
        fs::create_dir(&wrappers).unwrap();
        for name in WRAPPED.split_whitespace().filter(|name| folders.iter().any(|folder| folder.join(name).exists())) {
            symlink(repository("tests/executors/bin/wrapper"), wrappers.join(name)).unwrap();
        }
        let real_path = env::join_paths(folders).unwrap().into_string().unwrap();
        let path = format!("{}:{real_path}", wrappers.display());
        Self { project: project.with_variable("PATH", &path).with_variable("REAL_PATH", &real_path), real_path }
    }

    /// The project's own config, which lies over the one under test.
    pub fn configured(self, config: &str) -> Self {
        self.write("config.yml", dedent(config));
        self
    }

    /// Starts flow in another folder, given relative to the project's.
    pub fn start_in(&self, folder: &str, arguments: &str) -> Running {
        let mut command = self.command(arguments);
        command.current_dir(self.path(folder));
        Running::start(command)
    }

    /// What comes before the random ending of each name in the folder, sorted.
    fn records(&self, folder: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path("record").join(folder)).into_iter().flatten();
        let names = entries.map(|entry| PathBuf::from(entry.unwrap().file_name()));
        let mut stems: Vec<String> = names.map(|name| name.file_stem().unwrap().to_str().unwrap().into()).collect();
        stems.sort();
        stems
    }

    /// Each task once for every time that it has started, sorted.
    pub fn ran(&self) -> Vec<String> {
        self.records("ran")
    }

    /// The most tasks that were ever in `counted` at once.
    pub fn largest_crowd(&self) -> usize {
        self.records("crowd").iter().map(|count| count.parse().unwrap()).max().unwrap_or(0)
    }

    pub fn open_gate(&self, name: &str) {
        self.write(format!("record/open/{name}"), "");
    }

    /// Fails at once if the run ends first.
    #[track_caller]
    pub fn during(&self, run: &mut Running, what: &str, mut holds: impl FnMut(&Running) -> bool) {
        wait_until(what, || {
            let has_ended = run.has_ended();
            let is_so = holds(run);
            assert!(is_so || !has_ended, "the run ended before {what}");
            is_so
        });
    }

    /// Starts flow, and waits until this many tasks have started in all.
    #[track_caller]
    pub fn start_until(&self, arguments: &str, started: usize) -> Running {
        let mut run = self.start(arguments);
        self.during(&mut run, "its tasks started", |_| self.ran().len() >= started);
        run
    }

    /// Waits for a run that nobody attends.
    #[track_caller]
    pub fn await_success(&self) {
        wait_until("the run is done", || {
            let status: serde_json::Value =
                serde_json::from_str(&self.flow("status --json").stdout).unwrap_or_default();
            assert!(status["state"] != "failed" && status["state"] != "cancelled", "{status:#}");
            status["state"] == "done"
        });
        self.await_no_jobs();
    }

    /// Bash for `bin/wrapper` to run ahead of each command in the role `submit`, `status`, `cancel` or `accounting`.
    pub fn hook(&self, role: &str, script: &str) {
        self.write("../notes/unfinished", script);
        fs::rename(self.path("../notes/unfinished"), self.path(format!("../notes/{role}.hook"))).unwrap();
    }

    /// The commands that flow has run in this role, each after the time in seconds.
    pub fn calls(&self, role: &str) -> Vec<String> {
        self.sorted_lines(&format!("../notes/{role}.calls"))
    }

    /// A script that reaches the scheduler's own commands, and `bin/queue`.
    #[track_caller]
    pub fn on_scheduler(&self, script: &str) -> Ran {
        self.bash(&format!("PATH={}; {script}", shlex::try_quote(&self.real_path).unwrap()))
    }

    /// The ids of the project's unfinished jobs, as the scheduler lists them.
    #[track_caller]
    pub fn jobs(&self) -> Vec<String> {
        let names = self.sorted_lines("../notes/names");
        if names.is_empty() {
            return Vec::new();
        }
        let listing = self.on_scheduler("queue list").succeeds().stdout;
        let ours = listing.lines().filter(|line| names.iter().any(|name| line.contains(name)));
        ours.map(|line| line.split(' ').next().unwrap().into()).collect()
    }

    #[track_caller]
    pub fn await_no_jobs(&self) {
        wait_until("the project's jobs have left the queue", || self.jobs().is_empty());
    }

    /// From now on, counts the project's jobs after each submission, which is when there are most.
    pub fn watch_queue(&self) {
        self.hook("submit", r#"real; status=$?; ours | wc -l >>"$notes/queue"; exit $status"#);
    }

    pub fn longest_queue(&self) -> usize {
        self.sorted_lines("../notes/queue").iter().map(|count| count.parse().unwrap()).max().unwrap()
    }
}

/// `count` tasks of the step `work`, each of which runs `script` and then writes `out/INDEX`.
pub fn workers(count: usize, settings: &[&str], script: &str) -> String {
    let settings: String = settings.iter().map(|setting| format!("    {setting}\n")).collect();
    format!(
        "step work:\n    for i in range({count})\n    output made = \"out/{{{{i}}}}\"\n{settings}    bash:\n        \
         . task.bash\n        {script}\n        echo {{{{i}}}} > {{{{made}}}}\n"
    )
}

/// Checks that each task of [`workers`] ran exactly once, and left its output.
#[track_caller]
pub fn assert_each_ran_once(testbed: &Testbed, count: usize) {
    assert_eq!(testbed.ran(), tasks("work", count));
    for index in 0..count {
        assert_eq!(testbed.read(format!("out/{index}")), format!("{index}\n"));
    }
}
