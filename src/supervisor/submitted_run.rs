//! What `flow submit` writes down for its managers, and the marks that they leave for each other.

use std::io::{self, ErrorKind, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use std::{env, fs, thread};

use bstr::BString;
use flow_executors::{Executor, JobId, JobRef, Kind, Resources, Submission, SubmitError, Unanswered};
use serde::{Deserialize, Serialize};

use crate::config::Notify;
use crate::record::{create_folder, private_file};
use crate::state;

const SUBMIT_TRIES: u32 = 3;
/// A controller that stalled may act on a submission some time after its command gave up.
const LOOKUP_PAUSE: Duration = Duration::from_secs(2);

/// It stays on disk until something else is started in the folder.
#[derive(Serialize, Deserialize)]
pub struct SubmittedRun {
    /// Tells its jobs from those of an earlier commission.
    pub(super) token: String,
    /// The project's folder. A copy of the project has no claim on the original's jobs.
    pub(super) root: BString,
    /// The number of its first manager's run.
    pub(super) first_run: u32,
    /// What `flow resume` repeats.
    pub arguments: Vec<BString>,
    pub(super) forced_steps: Vec<String>,
    /// The words after `--keep`.
    #[serde(default)]
    pub(super) kept: Vec<BString>,
    pub(super) overwrite: bool,
    pub(super) adopt: bool,
    pub is_verbose: bool,
    pub(super) program: BString,
    pub(super) executor: Kind,
    pub(super) executor_options: flow_executors::Options,
    pub(super) resources: Resources,
    /// Kept here, since a config that can no longer be read is one of the things to tell of.
    pub(super) notify: Option<Notify>,
}

/// How far one manager's job has come. Each is a file.
#[derive(Clone, Copy)]
pub(super) enum Mark {
    /// Written before the scheduler is asked. It holds the job's id once that is known.
    Asked,
    Started,
    /// It has its successor, and is about to manage the run.
    Ready,
    /// The run came further, or its jobs were looked after.
    Served,
}

pub(super) fn folder() -> PathBuf {
    state::folder("manager")
}

fn write(path: PathBuf, text: &str) -> io::Result<()> {
    private_file().create(true).truncate(true).open(path)?.write_all(text.as_bytes())
}

impl SubmittedRun {
    /// That of this project, if the last thing started here was `flow submit`.
    pub fn load() -> Option<Self> {
        let commission: Self = serde_json::from_slice(&fs::read(folder().join("commission.json")).ok()?).ok()?;
        let is_here = fs::canonicalize(crate::record::as_path(&commission.root)).ok()? == fs::canonicalize(".").ok()?;
        is_here.then_some(commission)
    }

    /// Removes the commission. A job of it that is still about finds nothing to do.
    pub fn forget() -> io::Result<()> {
        match fs::remove_dir_all(folder()) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            removed => removed,
        }
    }

    /// Takes the place of any earlier one.
    pub(super) fn save(&self) -> io::Result<()> {
        Self::forget()?;
        create_folder(&folder())?;
        let mut file = private_file().create_new(true).open(folder().join("commission.json"))?;
        file.write_all(&serde_json::to_vec(self)?)?;
        file.sync_all()
    }

    fn end_file(&self) -> PathBuf {
        folder().join(format!("{}.ended", self.token))
    }

    /// No further manager starts. `problem` is empty if the run's own record says how it ended.
    pub(super) fn end(&self, problem: &str) -> io::Result<()> {
        let unfinished = self.end_file().with_added_extension(std::process::id().to_string());
        write(unfinished.clone(), problem)?;
        fs::rename(unfinished, self.end_file())
    }

    /// What it was ended with.
    pub(super) fn ending(&self) -> Option<String> {
        fs::read_to_string(self.end_file()).ok()
    }

    fn name(&self, shift: u32) -> String {
        format!("flow-manager-{}-{shift}", self.token)
    }

    /// What the manager of this shift prints.
    pub(super) fn output(&self, shift: u32) -> PathBuf {
        folder().join(format!("{}.0.out", self.name(shift)))
    }

    fn mark_file(&self, shift: u32, mark: Mark) -> PathBuf {
        let ending = match mark {
            Mark::Asked => "id",
            Mark::Started => "started",
            Mark::Ready => "ready",
            Mark::Served => "served",
        };
        folder().join(format!("{}.{ending}", self.name(shift)))
    }

    pub(super) fn mark(&self, shift: u32, mark: Mark) -> io::Result<()> {
        write(self.mark_file(shift, mark), "")
    }

    pub(super) fn has_mark(&self, shift: u32, mark: Mark) -> bool {
        self.mark_file(shift, mark).exists()
    }

    /// The shifts whose jobs may still be with the scheduler, oldest first. They count from 1.
    pub(super) fn latest_shifts(&self) -> std::ops::RangeInclusive<u32> {
        let last = (1..).take_while(|shift| self.has_mark(*shift, Mark::Asked)).count() as u32;
        last.saturating_sub(1).max(1)..=last
    }

    pub(super) fn open_executor(&self) -> Result<Arc<dyn Executor>, Unanswered> {
        flow_executors::open(self.executor, &self.executor_options).map_err(Unanswered)
    }

    fn absolute_folder(&self) -> PathBuf {
        env::current_dir().unwrap_or_default().join(folder())
    }

    /// `None` if the scheduler never got it.
    pub(super) fn job(&self, executor: &dyn Executor, shift: u32) -> Result<Option<JobRef>, Unanswered> {
        let name = self.name(shift);
        let id = match fs::read_to_string(self.mark_file(shift, Mark::Asked)) {
            Err(_) => None,
            Ok(id) if id.is_empty() => executor.find(&name, 1)?.and_then(|mut ids| ids.pop()),
            Ok(id) => Some(id),
        };
        Ok(id.map(|id| JobRef {
            id,
            name,
            index: 0,
            folder: self.absolute_folder(),
            resources: self.resources.clone(),
        }))
    }

    /// Queues the job of a shift, to start once the job `after` has ended.
    pub(super) fn queue(
        &self,
        executor: &dyn Executor,
        shift: u32,
        after: Option<JobId>,
    ) -> Result<JobId, SubmitError> {
        let unwritable = |error| SubmitError::Refused(state::trouble(error).message.clone());
        let workdir = crate::record::as_path(&self.root).to_owned();
        let program = workdir.join(crate::record::as_path(&self.program));
        let submission = Submission {
            name: self.name(shift),
            count: 1,
            command: vec![program.into(), "manage".into(), self.token.clone().into(), shift.to_string().into()],
            workdir,
            folder: self.absolute_folder(),
            resources: Resources { after, ..self.resources.clone() },
        };
        let mut tries = 0;
        let id = loop {
            tries += 1;
            // An earlier try may have got through.
            if let Some(job) = self.job(executor, shift)? {
                break job.id;
            }
            self.mark(shift, Mark::Asked).map_err(unwritable)?;
            match executor.submit(&submission) {
                Ok(ids) => break ids.into_iter().next().unwrap_or_default(),
                Err(SubmitError::Uncertain(_) | SubmitError::Quota(_)) if tries < SUBMIT_TRIES => {
                    thread::sleep(LOOKUP_PAUSE * tries);
                }
                Err(error) => return Err(error),
            }
        };
        write(self.mark_file(shift, Mark::Asked), &id).map_err(unwritable)?;
        Ok(id)
    }

    /// Cancels the jobs that have not started. One that has sees for itself that the commission has ended.
    pub(super) fn cancel_queued(&self) -> Result<(), Unanswered> {
        let executor = self.open_executor()?;
        let mut jobs = Vec::new();
        for shift in self.latest_shifts().filter(|shift| !self.has_mark(*shift, Mark::Started)) {
            jobs.extend(self.job(&*executor, shift)?);
        }
        executor.cancel(&jobs)
    }
}
