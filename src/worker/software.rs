//! Sets up a task's modules and conda environment. That is paid once for each job, whatever its number of tasks.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};

use bstr::ByteSlice;
use rustc_hash::FxHashMap;

use super::lock;
use crate::record::Software;

/// The whole environment, as activation left it.
pub type Variables = Arc<Vec<(OsString, OsString)>>;

const ACTIVATE: &str = include_str!("activate.bash");

#[derive(Default)]
pub struct Environments(Mutex<FxHashMap<Software, Result<Variables, String>>>);

impl Environments {
    /// `None` if there is nothing to activate.
    pub fn get(&self, software: &Software) -> Result<Option<Variables>, String> {
        if software.setup.is_none() && software.modules.is_empty() && software.conda.is_none() {
            return Ok(None);
        }
        let key = Software { container: None, env: Vec::new(), ..software.clone() };
        lock(&self.0).entry(key).or_insert_with(|| activate(software)).clone().map(Some)
    }
}

fn activate(software: &Software) -> Result<Variables, String> {
    let conda = OsString::from_vec(software.conda.clone().unwrap_or_default().into());
    let mut command = Command::new("bash");
    command.args(["-c", ACTIVATE, "flow"]).arg(software.setup.as_deref().unwrap_or_default()).arg(conda);
    let output = command.args(&software.modules).stdin(Stdio::null()).output();
    let output = output.map_err(|error| format!("can't start bash: {error}"))?;
    if !output.status.success() || output.stdout.is_empty() {
        let said = output.stderr.to_str_lossy();
        let lines: Vec<&str> = said.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
        let (verdict, details) = lines.split_last().unwrap_or((&"`setup` in the config ended the shell", &[]));
        let details = &details[..details.len().min(4)];
        return Err(if details.is_empty() {
            (*verdict).to_owned()
        } else {
            format!("{verdict}: {}", details.join(" "))
        });
    }
    let pairs = output.stdout.split_str("\0").filter_map(|pair| pair.split_once_str("="));
    let own = |bytes: &[u8]| OsString::from_vec(bytes.to_vec());
    Ok(Arc::new(pairs.map(|(name, value)| (own(name), own(value))).collect()))
}
