//! Jobs as child processes on this machine.

mod machine;

use std::collections::HashMap;
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};
use std::sync::Mutex;

pub use machine::gpu_ids;

use crate::process::{self, Identity};
use crate::sys::{self, Errno, Signal};
use crate::{
    Ending, Executor, INDEX_VARIABLE, JobId, JobRef, JobState, Layout, Queue, Site, Submission, SubmitError,
    Unanswered, lock, mpirun, shell,
};

/// Holds the job's name in every process that a local job starts, so that those it leaves running can be found.
pub const JOB_VARIABLE: &str = "FLOW_JOB";

#[derive(Default)]
pub struct Local {
    jobs: Mutex<HashMap<JobId, OwnJob>>,
}

struct OwnJob {
    name: String,
    child: Child,
    cancelled: bool,
    ending: Option<Ending>,
}

impl OwnJob {
    /// `None` while it runs.
    fn reap(&mut self) -> Option<Ending> {
        if self.ending.is_none() {
            let ending = match self.child.try_wait() {
                Ok(None) => return None,
                Ok(Some(status)) => Ending::of_process(status),
                Err(_) => Ending::Unknown,
            };
            if ending != Ending::Exited(0) {
                process::end_marked(JOB_VARIABLE, &self.name);
            }
            (self.child.stdin, self.child.stdout) = (None, None);
            self.ending = Some(if self.cancelled { Ending::Cancelled } else { ending });
        }
        self.ending.clone()
    }
}

impl Local {
    /// The pipes to the job's standard input and output. They can be taken only once.
    pub fn take_pipes(&self, id: &JobId) -> Option<(ChildStdin, ChildStdout)> {
        let mut jobs = lock(&self.jobs);
        let child = &mut jobs.get_mut(id)?.child;
        child.stdin.take().zip(child.stdout.take())
    }

    fn state(&self, job: &JobRef) -> JobState {
        if let Some(own) = lock(&self.jobs).get_mut(&job.id) {
            return if own.reap().is_some() { JobState::Ended } else { JobState::Running };
        }
        match Identity::from_id(&job.id).and_then(|main| main.is_alive()) {
            Some(true) => JobState::Running,
            Some(false) => {
                process::end_marked(JOB_VARIABLE, &job.name);
                JobState::Absent
            }
            None => JobState::Absent,
        }
    }
}

impl Executor for Local {
    fn site(&self) -> Site {
        let queue = Queue { name: "local".into(), is_default: true, nodes: vec![machine::node()], ..Queue::default() };
        Site { queues: vec![queue], max_array: Some(1) }
    }

    fn script(&self, submission: &Submission) -> Result<String, SubmitError> {
        let (name, workdir) = (shell::quote(&submission.name), shell::quote(&submission.workdir));
        let command = shell::join(&submission.command);
        Ok(format!("#!/bin/sh\nexport {JOB_VARIABLE}={name} {INDEX_VARIABLE}=0\ncd {workdir} && exec {command}\n"))
    }

    fn launcher(&self, layout: &Layout) -> Vec<String> {
        // Open MPI counts physical cores only, and refuses more ranks than that.
        let crowd = ["OMPI_MCA_rmaps_base_oversubscribe=1", "PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe"];
        mpirun::words(layout, crowd.map(String::from).into())
    }

    fn submit(&self, submission: &Submission) -> Result<Vec<JobId>, SubmitError> {
        let Submission { name, command, workdir, .. } = submission;
        if submission.count > 1 {
            return Err(SubmitError::ArrayTooLarge("the local executor starts one job at a time".into()));
        }
        if submission.resources.after.is_some() {
            return Err(SubmitError::Refused("the local executor can't make a job wait for another".into()));
        }
        let (program, arguments) =
            command.split_first().ok_or(SubmitError::Refused("the job has no command".into()))?;
        let mut command = Command::new(program);
        command.args(arguments).current_dir(workdir).env(JOB_VARIABLE, name).env(INDEX_VARIABLE, "0");
        sys::child::start_in_new_session(&mut command);
        let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().map_err(|error| {
            let words = format!("can't start {} in {}: {error}", program.display(), workdir.display());
            match Errno::from_io_error(&error) {
                Some(Errno::AGAIN | Errno::NOMEM | Errno::MFILE | Errno::NFILE | Errno::TXTBSY) => {
                    SubmitError::Quota(words)
                }
                _ => SubmitError::Refused(words),
            }
        })?;
        let id = Identity::of(child.id().cast_signed()).to_id();
        lock(&self.jobs).insert(id.clone(), OwnJob { name: name.clone(), child, cancelled: false, ending: None });
        Ok(vec![id])
    }

    fn find(&self, name: &str, _count: u32) -> Result<Option<Vec<JobId>>, Unanswered> {
        let own = lock(&self.jobs).iter().find(|(_, job)| job.name == name).map(|(id, _)| id.clone());
        Ok(own.or_else(|| process::oldest_marked(JOB_VARIABLE, name).map(|main| main.to_id())).map(|id| vec![id]))
    }

    fn status(&self, jobs: &[JobRef]) -> Result<Vec<JobState>, Unanswered> {
        Ok(jobs.iter().map(|job| self.state(job)).collect())
    }

    fn ending(&self, job: &JobRef) -> Ending {
        lock(&self.jobs).get_mut(&job.id).and_then(OwnJob::reap).unwrap_or(Ending::Unknown)
    }

    fn cancel(&self, jobs: &[JobRef]) -> Result<(), Unanswered> {
        for job in jobs.iter().filter(|job| self.state(job) == JobState::Running) {
            if let Some(own) = lock(&self.jobs).get_mut(&job.id) {
                own.cancelled = true;
            }
            if let Some(main) = Identity::from_id(&job.id) {
                // A stopped process acts on nothing until it is continued. Failure means that it has just gone.
                let _ = [Signal::TERM, Signal::CONT]
                    .into_iter()
                    .try_for_each(|it| sys::process::signal(main.pid, Some(it)));
            }
        }
        Ok(())
    }
}
