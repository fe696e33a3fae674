//! Finds what tasks printed.

use crate::lang::Diagnostic;
use crate::record::{Attempt, Follower, JobFiles, JobNumber};
use crate::state::{Ledger, OpenJob, read_log, trouble};

/// One attempt's place in its job's log.
struct Place {
    name: String,
    attempt: Attempt,
    job: Option<JobNumber>,
    offset: Option<u64>,
}

/// Prints the last attempt's output for the task called `wanted`, or for each task of that step.
pub fn print(wanted: &str) -> Result<(), Diagnostic> {
    let mut ledger = Ledger::load()?;
    let jobs = OpenJob::recover_all(&mut ledger).map_err(trouble)?;
    let is_wanted = |name: &str| name.strip_prefix(wanted).is_some_and(|rest| rest.is_empty() || rest.starts_with('['));
    let (mut places, mut others) = (Vec::new(), Vec::new());
    let found = ledger.each_result(|result, is_last| match is_wanted(&result.name) {
        true if is_last => places.push(Place {
            name: result.name,
            attempt: result.attempt,
            job: result.job,
            offset: result.ended.log_offset,
        }),
        false if others.len() < 10_000 => others.push(result.name),
        _ => {}
    });
    found.map_err(trouble)?;
    for job in &jobs {
        let running =
            job.held_specs().map_err(trouble)?.into_iter().filter(|spec| job.held[&spec.attempt].started_ms.is_some());
        let place = |spec: crate::record::TaskSpec| Place {
            name: spec.name,
            attempt: spec.attempt,
            job: Some(job.number),
            offset: Some(0),
        };
        places.extend(running.filter(|spec| is_wanted(&spec.name)).map(place));
    }
    places.sort_by(|a, b| a.name.cmp(&b.name).then(b.attempt.cmp(&a.attempt)));
    places.dedup_by(|earlier, later| earlier.name == later.name);
    if places.is_empty() {
        return Err(Diagnostic::new(format!("no task called `{wanted}` has run here")).suggest(wanted, others));
    }
    for place in &places {
        if places.len() > 1 && place.offset.is_some() {
            super::print(format!("==> {} <==\n", place.name));
        }
        match place.job.zip(place.offset) {
            Some((job, offset)) => {
                read_log(&mut Follower { path: JobFiles::log(job), offset }, place.attempt, |bytes| {
                    super::print(bytes)
                })
                .map_err(trouble)?;
            }
            None if places.len() == 1 => super::tell(&format!("{} printed nothing", place.name)),
            None => {}
        }
    }
    Ok(())
}
