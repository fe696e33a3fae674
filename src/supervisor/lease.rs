//! Keeps runs out of the folder while another command moves their files.

use crate::lang::Diagnostic;
use crate::record::now_ms;
use crate::state::{Conclusion, Entry, Heartbeat, Ledger, RunEnd, RunStart, trouble};

/// It is a run of nothing, so it lapses as any other does if this process dies.
pub struct Lease<'a> {
    pub ledger: &'a mut Ledger,
    _heartbeat: Heartbeat,
}

impl<'a> Lease<'a> {
    pub fn take(ledger: &'a mut Ledger) -> Result<Self, Diagnostic> {
        let number = ledger.own_number();
        if !ledger.begin(RunStart::here(number, Vec::new(), Vec::new())).map_err(trouble)? {
            return Err(Diagnostic::new("a run has just started in this folder").help("`flow status` shows it"));
        }
        Ok(Self { ledger, _heartbeat: Heartbeat::start(number).map_err(trouble)? })
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        self.ledger.add(Entry::RunEnded(RunEnd { at_ms: now_ms(), conclusion: Conclusion::Done }));
        let _ = self.ledger.appender().flush();
    }
}
