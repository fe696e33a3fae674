//! The command line: a thin file for each command.

mod cancel;
mod check;
mod invocation;
mod logs;
mod options;
mod plan;
mod resume;
mod run;
mod status;
mod worker;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::{ArgMatches, Command};

use crate::lang::Diagnostic;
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

fn commands() -> Vec<(fn() -> Command, &'static str, Handler)> {
    use Handler::{Parsed, Raw};
    vec![
        (run::command, "run", Raw(run::execute)),
        (resume::command, "resume", Raw(resume::execute)),
        (check::command, "check", Raw(check::execute)),
        (plan::command, "plan", Raw(plan::execute)),
        (status::command, "status", Parsed(status::execute)),
        (logs::command, "logs", Parsed(logs::execute)),
        (cancel::command, "cancel", Parsed(cancel::execute)),
        (worker::command, "worker", Parsed(worker::execute)),
        (worker::guard_command, "guard", Parsed(worker::guard)),
    ]
}

/// The whole interface, but for workflows' params.
pub fn command() -> Command {
    Command::new("flow")
        .version(env!("CARGO_PKG_VERSION"))
        .about("Runs workflows on a laptop or a cluster, and resumes them")
        .after_help("Example:\n  flow run workflow.flow --mem 40G --walltime 12h\n\n`flow COMMAND --help` says more.")
        .subcommand_required(true)
        .arg_required_else_help(true)
        .subcommands(commands().into_iter().map(|(build, ..)| build()))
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
    let chosen = commands().into_iter().find(|(_, name, _)| arguments.first().is_some_and(|first| first == name));
    let exit = match chosen {
        Some((build, _, Handler::Raw(execute))) => execute(build(), &arguments[1..]),
        Some((build, _, Handler::Parsed(execute))) => {
            parse(build(), &arguments[1..]).map_or_else(|it| usage_exit(&it), |it| execute(&it))
        }
        None if let Some(file) = arguments.first().filter(|first| first.as_encoded_bytes().ends_with(b".flow")) => {
            Err(Diagnostic::new("a command must come first").help(format!("write flow run {}", file.display())).into())
        }
        None => command().try_get_matches().map_or_else(|error| usage_exit(&error), |_| Ok(REFUSED)),
    };
    ExitCode::from(exit.unwrap_or_else(|errors| {
        view::tell_errors(&errors);
        REFUSED
    }))
}
