//! `flow report`

use std::fs::File;
use std::io::Read;
use std::path::Path;

use clap::{ArgMatches, Command};

use super::args::run_number;
use super::exit::Exit;
use super::out_file::{Formats, format_of, out_options, out_path, write_out};
use super::query::last_plan;
use crate::lang::Diagnostic;
use crate::view::history::History;
use crate::view::{self, report::RunReport};

const FORMATS: &Formats = &[("html", &["html", "htm"]), ("csv", &["csv"])];

pub fn command() -> Command {
    Command::new("report")
        .about("Writes one HTML page about the run, which works offline, or a trace of its tasks as CSV")
        .args(out_options(
            FORMATS,
            "Where to write it: NAME.html, NAME.csv, or - for standard output [default: flow-report.html]",
            "The format, whatever the file's name",
        ))
        .arg(run_number())
        .after_help("Examples:\n  flow report -o report.html\n  flow report -o trace.csv")
}

/// Whether the file is some other CSV than a trace. A slip such as `-o samples.csv` must not overwrite a sample sheet.
fn holds_other_table(path: &Path, trace: &[u8]) -> bool {
    let mut start = Vec::new();
    let read = path.is_file().then(|| File::open(path)?.take(16).read_to_end(&mut start));
    read.is_some_and(|read| read.is_ok()) && !trace.starts_with(&start)
}

pub fn execute(matches: &ArgMatches) -> Exit {
    let format = format_of(matches, FORMATS)?;
    let (history, number) = (History::load()?, matches.get_one::<u32>("run").copied());
    let run = history.run(number)?;
    // Whether the results of earlier runs are still up to date is known only by checking each task.
    let builds_on_earlier = number.is_none() && run.start.number > 1;
    let plan = history.is_last(&run).then(|| last_plan(builds_on_earlier)).flatten();
    if plan.is_none() && builds_on_earlier && history.is_last(&run) {
        view::tell(
            "the workflow can't be planned now, so the results of earlier runs are not checked, and some may be left out; \
             `flow resume -n` says why",
        );
    }
    let report = RunReport::new(&history, run, plan.as_ref(), number.is_none())?;
    let content = if format == "csv" { report.csv() } else { report.html().into_bytes() };
    let output = out_path(matches).map_or_else(|| format!("flow-report.{format}").into(), Path::to_owned);
    if format == "csv" && holds_other_table(&output, &content) {
        let error = Diagnostic::new(format!(
            "{} already exists and is no trace of a run, so it is not replaced",
            output.display()
        ));
        return Err(error.help("give another name, or remove that file").into());
    }
    write_out(Some(&output), &content)?;
    // Freeing millions of small values one by one would only keep the user waiting.
    std::mem::forget(report);
    std::mem::forget((plan, history));
    Ok(0)
}
