//! Gives the manager its turns, and waits between them for a signal, a reply, a worker's pipe or the clock.

use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::mpsc;

use super::{Manager, Observer};
use crate::lang::Diagnostic;
use crate::launch::Launch;
use crate::state::{Conclusion, Heartbeat, Run, state_error};
use crate::sys::signal::{SIGHUP, SIGINT, SIGTERM, SIGUSR2, is_ignored};

/// Runs every task that can run. Fails only if the run could not begin, or its state can't be kept.
pub fn run(launch: Launch, observer: &mut dyn Observer) -> Result<Run, Diagnostic> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().thread_stack_size(1 << 20).build();
    let runtime = runtime.map_err(state_error)?;
    let result = runtime.block_on(manage(launch, observer));
    // A scheduler's command may still be hanging.
    runtime.shutdown_background();
    result
}

/// `None` for a SIGHUP that is ignored already: listening for it would undo `nohup`.
fn listen(number: i32) -> Option<Signal> {
    (number != SIGHUP || !is_ignored(number)).then(|| signal(SignalKind::from_raw(number)).ok())?
}

async fn arrival(signal: &mut Option<Signal>) {
    match signal {
        Some(signal) => _ = signal.recv().await,
        None => std::future::pending().await,
    }
}

async fn manage(launch: Launch, observer: &mut dyn Observer) -> Result<Run, Diagnostic> {
    let [mut interrupt, mut terminate, mut hang_up, mut time_warning] = [SIGINT, SIGTERM, SIGHUP, SIGUSR2].map(listen);
    let mut manager = Manager::begin(launch, observer)?;
    let _heartbeat = Heartbeat::start(manager.run_number()).map_err(state_error)?;
    let (replies, mut answers) = mpsc::unbounded_channel();
    loop {
        if let Some(end) = manager.turn().transpose() {
            return manager.leave(end);
        }
        for call in manager.take_calls() {
            let replies = replies.clone();
            tokio::task::spawn_blocking(move || replies.send(call()));
        }
        let pause = manager.pause();
        tokio::select! {
            biased;
            () = arrival(&mut interrupt) => manager.interrupt(),
            () = arrival(&mut terminate) => manager.end(Conclusion::Left),
            () = arrival(&mut hang_up) => manager.end(Conclusion::Left),
            () = arrival(&mut time_warning) => manager.end(Conclusion::Left),
            Some(reply) = answers.recv() => manager.receive(reply),
            () = manager.jobs.woken() => {}
            () = tokio::time::sleep(pause) => {}
        }
    }
}
