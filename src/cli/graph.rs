//! `flow graph`

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Arg, Command};

use super::Exit;
use super::query::{Query, run_options};
use super::report::{format_of, output_option, write_out};
use crate::view::graph::Graph;
use crate::view::history::History;

const FORMATS: [(&str, &[&str]); 3] = [("dot", &["dot", "gv"]), ("svg", &["svg"]), ("mermaid", &["mmd", "mermaid"])];

pub fn command() -> Command {
    let format = Arg::new("format").long("format").value_name("FORMAT").value_parser(FORMATS.map(|(name, _)| name));
    Command::new("graph")
        .about("Draws the steps, with their tasks' counts and states")
        .override_usage("flow graph [FILE.flow] [OPTIONS] [RUN OPTIONS]...")
        .arg(output_option("Where to write it: NAME.svg, NAME.dot or NAME.mmd [default: standard output]"))
        .args([format.help("The format, whatever the file's name [default: dot]"), run_options()])
        .after_help(
            "Without a workflow, it draws the last run as it stands.\n\n\
             Examples:\n  flow graph -o run.svg\n  flow graph workflow.flow --format mermaid --genome ref.fa",
        )
}

pub fn execute(command: Command, arguments: &[OsString]) -> Exit {
    Query::parse(command, arguments).map_or_else(|exit| exit, |query| draw(&query))
}

fn draw(query: &Query) -> Exit {
    let output = query.matches.get_one::<PathBuf>("output").map(PathBuf::as_path);
    let format = match query.matches.get_one::<String>("format") {
        Some(format) => format,
        None => format_of(output, &FORMATS)?,
    };
    let graph = if query.is_of_last_run() {
        Graph::new(&History::load()?.run(None)?.steps)
    } else {
        match query.launch() {
            Ok(launch) => Graph::of_plan(&launch.plan),
            Err(exit) => return exit,
        }
    };
    let text = match format {
        "svg" => graph.svg(),
        "mermaid" => graph.mermaid(),
        _ => graph.dot(),
    };
    write_out(output, text.as_bytes())
}
