//! The engine's own log of a run, in `.flow/runs/N.log`. `FLOW_LOG` sets its level.

use std::fs::File;
use std::io::{self, Write};
use std::sync::Mutex;

use crate::record::private_file;
use crate::state::run_file;

/// The file is created when there is first something to write.
struct EngineLog {
    run: u32,
    file: Option<File>,
}

impl Write for EngineLog {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.file.is_none() {
            self.file = private_file().create(true).append(true).open(run_file(self.run, "log")).ok();
        }
        let _ = self.file.as_mut().map(|file| file.write_all(bytes));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn start(run: u32) {
    let level = std::env::var("FLOW_LOG").ok().and_then(|level| level.parse().ok()).unwrap_or(tracing::Level::INFO);
    let _ = tracing_subscriber::fmt()
        .with_max_level(level)
        .with_target(false)
        .with_writer(Mutex::new(EngineLog { run, file: None }))
        .try_init();
}
