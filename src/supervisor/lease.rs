//! Keeps runs out of the folder while another command moves their files.

use crate::lang::Diagnostic;
use crate::launch::another_run_started;
use crate::record::now_ms;
use crate::state::{Conclusion, Entry, Heartbeat, Ledger, RunEnd, RunStart, state_error};

/// The ledger's lease. It is recorded as a run without tasks, so it lapses like any other if this process dies.
pub struct Lease<'a> {
    pub ledger: &'a mut Ledger,
    _heartbeat: Heartbeat,
}

impl<'a> Lease<'a> {
    pub fn take(ledger: &'a mut Ledger) -> Result<Self, Diagnostic> {
        let number = ledger.own_number();
        if !ledger.begin(RunStart::here(number, Vec::new(), Vec::new())).map_err(state_error)? {
            return Err(another_run_started());
        }
        Ok(Self { ledger, _heartbeat: Heartbeat::start(number).map_err(state_error)? })
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        self.ledger.add(Entry::RunEnded(RunEnd { at_ms: now_ms(), conclusion: Conclusion::Done }));
        let _ = self.ledger.appender().flush();
    }
}
