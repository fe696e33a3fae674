//! A small process that ends a worker's tasks and removes its scratch space if the worker is killed.
//!
//! A scheduler that kills only the job's own process group would otherwise leave the tasks running.

use std::io::Read;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use flow_executors::local::JOB_VARIABLE;
use flow_executors::process::end_marked;

use super::WORKER_VARIABLE;
use crate::sys;

pub struct Guard(Child);

impl Guard {
    pub fn start(worker_id: &str) -> Option<Self> {
        let mut command = Command::new(std::env::current_exe().ok()?);
        command.args(["guard", worker_id]).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        // A manager kills all that has a dead job's marker. Without the marker, the guard gets to finish.
        command.env_remove(JOB_VARIABLE).process_group(0).spawn().ok().map(Self)
    }

    pub fn pid(&self) -> i32 {
        self.0.id().cast_signed()
    }

    /// Ends the guard, once the worker has cleaned up by itself.
    pub fn dismiss(mut self) {
        // A guard that was killed has been reaped with the orphans, and another process may have its pid.
        if matches!(self.0.try_wait(), Ok(None)) {
            let _ = self.0.kill().and_then(|()| self.0.wait());
        }
    }
}

/// The guard's own `main`. Its standard input closes when the worker dies.
pub fn guard(worker_id: &str) {
    // Under a name without "flow", it survives `pkill -9 flow`.
    sys::process::set_name(c"task-guard");
    let _ = std::io::stdin().read_to_end(&mut Vec::new());
    end_marked(WORKER_VARIABLE, worker_id);
    super::launch::remove_scratch_of(worker_id);
}
