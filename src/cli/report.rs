//! `flow report`

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use clap::{Arg, ArgMatches, Command, ValueHint, value_parser};

use super::Exit;
use super::query::{last_plan, last_plan_judged};
use super::status::run_option;
use crate::lang::{Diagnostic, describe};
use crate::view::history::History;
use crate::view::{self, report::Report};

const FORMATS: [(&str, &[&str]); 2] = [("html", &["html", "htm"]), ("csv", &["csv"])];

pub fn command() -> Command {
    let format = Arg::new("format").long("format").value_name("FORMAT").value_parser(FORMATS.map(|(name, _)| name));
    Command::new("report")
        .about("Writes one HTML page about the run, which works offline, or a trace of its tasks as CSV")
        .arg(output_option("Where to write it: NAME.html, NAME.csv, or - [default: flow-report.html]"))
        .args([format.help("The format, whatever the file's name"), run_option()])
        .after_help("Examples:\n  flow report -o report.html\n  flow report -o trace.csv")
}

pub fn output_option(help: &'static str) -> Arg {
    let output = Arg::new("output").short('o').long("out").value_name("FILE").value_parser(value_parser!(PathBuf));
    output.value_hint(ValueHint::FilePath).help(help)
}

/// By the file's ending, so that a slip can't put a picture in place of a workflow. Without a file, the first.
pub fn format_of<'a>(output: Option<&Path>, formats: &[(&'a str, &[&str])]) -> Result<&'a str, Diagnostic> {
    let Some(output) = output.filter(|output| *output != Path::new("-")) else { return Ok(formats[0].0) };
    let ending = output.extension().unwrap_or_default();
    let known = formats.iter().find(|(_, endings)| endings.iter().any(|known| ending.eq_ignore_ascii_case(known)));
    known.map(|(format, _)| *format).ok_or_else(|| {
        let endings: Vec<String> = formats.iter().map(|(_, endings)| format!(".{}", endings[0])).collect();
        Diagnostic::new(format!("the name {} doesn't say which format to write", output.display()))
            .help(format!("end it in {}, or give --format", endings.join(" or ")))
    })
}

pub fn write_out(output: Option<&Path>, content: &[u8]) -> Exit {
    let Some(output) = output.filter(|output| *output != Path::new("-")) else {
        view::print(content);
        return Ok(0);
    };
    let failure = |error| Diagnostic::new(format!("can't write {}: {}", output.display(), describe(&error)));
    std::fs::write(output, content).map_err(failure)?;
    view::tell(&format!("wrote {}", output.display()));
    Ok(0)
}

/// A slip in completing `-o s<TAB>` must not cost the sample sheet.
fn holds_other_table(path: &Path, trace: &[u8]) -> bool {
    let mut start = Vec::new();
    let read = path.is_file().then(|| File::open(path)?.take(16).read_to_end(&mut start));
    read.is_some_and(|read| read.is_ok()) && !trace.starts_with(&start)
}

pub fn execute(matches: &ArgMatches) -> Exit {
    let output = matches.get_one::<PathBuf>("output");
    let format = match matches.get_one::<String>("format") {
        Some(format) => format,
        None => format_of(output.map(PathBuf::as_path), &FORMATS)?,
    };
    let (history, number) = (History::load()?, matches.get_one::<u32>("run").copied());
    let run = history.run(number)?;
    // Only looking at each task tells which results of earlier runs still hold.
    let builds_on_earlier = number.is_none() && run.start.number > 1;
    let plan = history.is_last(&run).then(if builds_on_earlier { last_plan_judged } else { last_plan }).flatten();
    if plan.is_none() && builds_on_earlier && history.is_last(&run) {
        view::tell(
            "the workflow can't be planned now, so the results of earlier runs are not checked, and some may be left out; \
             `flow resume -n` says why",
        );
    }
    let report = Report::new(&history, run, plan.as_ref(), number.is_none())?;
    let content = if format == "csv" { report.csv() } else { report.html().into_bytes() };
    let output = output.cloned().unwrap_or_else(|| format!("flow-report.{format}").into());
    if format == "csv" && holds_other_table(&output, &content) {
        let error = Diagnostic::new(format!("{} exists, and is no trace", output.display()));
        return Err(error.help("give another name, or remove that file").into());
    }
    let exit = write_out(Some(&output), &content);
    // Freeing millions of small values one by one would only keep the user waiting.
    std::mem::forget(report);
    std::mem::forget((plan, history));
    exit
}
