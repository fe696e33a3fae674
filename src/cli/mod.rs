//! The command line: a thin file for each command.

mod cancel;
mod check;
mod clean;
mod completions;
mod debug;
mod doctor;
mod graph;
mod init;
mod invocation;
mod logs;
mod manage;
mod options;
mod plan;
mod query;
mod report;
mod resume;
mod run;
mod status;
mod submit;
mod why;
mod worker;

use std::ffi::OsString;
use std::io::ErrorKind;
use std::process::ExitCode;

use clap::{ArgMatches, Command};

use crate::lang::{Diagnostic, describe};
use crate::view;

const TASK_FAILED: u8 = 1;
const REFUSED: u8 = 2;
const INTERRUPTED: u8 = 130;

/// The exit status, or why the command is refused.
type Exit = Result<u8, Vec<Diagnostic>>;

enum Handler {
    Parsed(fn(&ArgMatches) -> Exit),
    /// Its options depend on a workflow's params, so it reads its own arguments.
    Raw(fn(Command, &[OsString]) -> Exit),
}

/// Its name, its options, and what it does.
type Subcommand = (&'static str, fn() -> Command, Handler);

const COMMANDS: &[Subcommand] = &[
    ("run", run::command, Handler::Raw(run::execute)),
    ("resume", resume::command, Handler::Raw(resume::execute)),
    ("submit", submit::command, Handler::Raw(submit::execute)),
    ("check", check::command, Handler::Raw(check::execute)),
    ("plan", plan::command, Handler::Raw(plan::execute)),
    ("status", status::command, Handler::Parsed(status::execute)),
    ("logs", logs::command, Handler::Parsed(logs::execute)),
    ("why", why::command, Handler::Raw(why::execute)),
    ("debug", debug::command, Handler::Raw(debug::execute)),
    ("graph", graph::command, Handler::Raw(graph::execute)),
    ("report", report::command, Handler::Parsed(report::execute)),
    ("cancel", cancel::command, Handler::Parsed(cancel::execute)),
    ("clean", clean::command, Handler::Raw(clean::execute)),
    ("init", init::command, Handler::Parsed(init::execute)),
    ("doctor", doctor::command, Handler::Parsed(doctor::execute)),
    ("completions", completions::command, Handler::Parsed(completions::execute)),
    ("manage", manage::command, Handler::Parsed(manage::execute)),
    ("worker", worker::command, Handler::Parsed(worker::execute)),
    ("guard", worker::guard_command, Handler::Parsed(worker::guard)),
];

/// The whole interface, but for workflows' params.
pub fn command() -> Command {
    Command::new("flow")
        .version(env!("CARGO_PKG_VERSION"))
        .about("Runs workflows on a laptop or a cluster, and resumes them")
        .after_help("Example:\n  flow run workflow.flow --mem 40G --walltime 12h\n\n`flow COMMAND --help` says more.")
        .subcommand_required(true)
        .arg_required_else_help(true)
        .subcommands(COMMANDS.iter().map(|(_, build, _)| build()))
}

/// Prints clap's own message, which is help or a usage error, and gives the exit status for it.
fn usage_exit(error: &clap::Error) -> Exit {
    let _ = error.print();
    Ok(if error.use_stderr() { REFUSED } else { 0 })
}

fn parse(command: Command, arguments: &[OsString]) -> Result<ArgMatches, clap::Error> {
    let name = format!("flow {}", command.get_name());
    command.bin_name(name).no_binary_name(true).try_get_matches_from(arguments)
}

pub fn main() -> ExitCode {
    let arguments: Vec<OsString> = std::env::args_os().skip(1).collect();
    // The workflow or the config may have been made on another machine a moment ago.
    crate::record::refresh_folder(std::path::Path::new("."));
    let chosen = COMMANDS.iter().find(|(name, ..)| arguments.first().is_some_and(|first| first == name));
    let exit = match chosen {
        Some((_, build, Handler::Raw(execute))) => execute(build(), &arguments[1..]),
        Some((_, build, Handler::Parsed(execute))) => {
            parse(build(), &arguments[1..]).map_or_else(|it| usage_exit(&it), |it| execute(&it))
        }
        None if let Some(file) = arguments.first().filter(|first| first.as_encoded_bytes().ends_with(b".flow")) => {
            Err(Diagnostic::new("a command must come first").help(format!("write flow run {}", file.display())).into())
        }
        None => command().try_get_matches().map_or_else(|error| usage_exit(&error), |_| Ok(REFUSED)),
    };
    let exit = exit.and_then(|status| match view::output_error() {
        // A reader that has had enough, such as `head`, is no error.
        Some(error) if status == 0 && error.kind() != ErrorKind::BrokenPipe => {
            Err(Diagnostic::new(format!("can't write to standard output: {}", describe(error))).into())
        }
        _ => Ok(status),
    });
    ExitCode::from(exit.unwrap_or_else(|errors| {
        view::tell_errors(&errors);
        REFUSED
    }))
}
