//! What the parts of the staleness check share: the plan, the user's options, the records, and the output files.

use std::io::{self, ErrorKind};

use bstr::{BString, ByteSlice};

use super::file_cache::FileCache;
use super::inherited::InheritedTasks;
use super::ledger::Ledger;
use super::ownership::{LastWrites, Owner, Ownership};
use super::policy::Policy;
use super::seen::SeenReads;
use crate::lang::eval::{Answer, NoValue};
use crate::lang::{Diagnostic, Id, describe};
use crate::plan::Plan;
use crate::record::TaskResult;

pub struct CheckContext<'a> {
    pub plan: &'a Plan,
    pub policy: &'a Policy,
    pub inherited: &'a InheritedTasks,
    pub ledger: &'a mut Ledger,
    pub files: &'a mut FileCache,
    pub last_writes: &'a mut LastWrites,
    pub seen: &'a mut SeenReads,
}

impl CheckContext<'_> {
    pub fn ownership(&mut self) -> Ownership<'_> {
        Ownership { ledger: self.ledger, symlinks: self.plan.symlinks(), last_writes: self.last_writes }
    }

    pub fn last_result(&self, task: Id) -> Option<TaskResult> {
        self.ledger.result(self.plan.key(task))
    }

    pub fn has_any_output(&mut self, task: Id) -> bool {
        self.plan.outputs(task).iter().any(|output| self.files.status(&output.path).is_some())
    }

    /// The first file at the task's output paths whose owner passes `test`.
    pub fn find_file(&mut self, task: Id, test: impl Fn(Owner) -> bool) -> Answer<Option<(BString, Owner)>> {
        let mut record = None;
        for output in self.plan.outputs(task).iter() {
            let Some(found) = self.files.status(&output.path) else { continue };
            let record = record.get_or_insert_with(|| self.last_result(task)).as_ref();
            let file = self.ownership().find(&output.path, found, record, &test);
            if let Some(file) = file.map_err(unreadable_output(&output.path))? {
                return Ok(Some(file));
            }
        }
        Ok(None)
    }
}

pub fn unreadable_output(path: &[u8]) -> impl Fn(io::Error) -> NoValue {
    move |error| {
        let failure = Diagnostic::new(format!("can't read the output {}: {}", path.as_bstr(), describe(&error)));
        let help = "a file has the name of a folder in that path; move it away or, if it is an old output, see \
                    `flow clean --unused`";
        if error.kind() == ErrorKind::NotADirectory { failure.help(help) } else { failure }.into()
    }
}
