//! What the user allows, for this run only.

use bstr::BString;

use crate::lang::Bytes;

#[derive(Clone, Debug, Default)]
pub struct Policy {
    pub forced_steps: Vec<usize>,
    /// Their tasks that have succeeded stay done, whatever has changed.
    pub kept_steps: Vec<usize>,
    /// Outputs at or under these, which the workflow no longer makes, become sources.
    pub kept_paths: Vec<Bytes>,
    pub overwrite: bool,
    pub adopt: bool,
    /// Failures from this run on are final, as they would be had one manager seen them all.
    pub failures_stand_from: Option<u32>,
    /// For hints: the run's file and options, and how `--keep` is spelled beside the workflow's params.
    pub arguments: Vec<BString>,
    pub keep_option: &'static str,
}
