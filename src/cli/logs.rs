//! `flow logs`

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use clap::{Arg, ArgMatches, Command, value_parser};

use super::args::flag;
use super::exit::Exit;
use crate::view::logs::{self, LogQuery, Which};
use crate::view::names::Wanted;

pub fn command() -> Command {
    let task = Arg::new("task").value_name("TASK").num_args(1..).value_parser(value_parser!(OsString));
    let attempt = Arg::new("attempt").long("attempt").value_name("N").value_parser(value_parser!(u32).range(1..));
    Command::new("logs")
        .about("Prints what a task printed")
        .arg(task.help("A task, a step (for all its tasks) or an output's path [default: the tasks that failed]"))
        .arg(flag("follow", "Keep printing until the task ends").short('f').requires("task"))
        .arg(attempt.conflicts_with_all(["all", "follow"]).help("Show an earlier attempt; the first on record is 1"))
        .arg(flag("all", "Show every attempt on record"))
        .after_help("Examples:\n  flow logs 'align[NA12878]'\n  flow logs align NA12878 -f\n  flow logs results/a.bam")
}

pub fn execute(matches: &ArgMatches) -> Exit {
    let words = matches.get_many::<OsString>("task");
    let wanted = words.map(|words| Wanted::new(&bstr::join(" ", words.map(|word| word.as_bytes()))));
    let which = match matches.get_one::<u32>("attempt") {
        Some(number) => Which::Attempt(*number as usize),
        None if matches.get_flag("all") => Which::All,
        None => Which::Last,
    };
    logs::show(&LogQuery { wanted, which, follows: matches.get_flag("follow") })?;
    Ok(0)
}
