//! Small helpers for declaring and reading options with clap.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use bstr::BString;
use clap::{Arg, ArgAction, ArgMatches, Command, value_parser};

use super::exit::Stop;

/// An option in whose name `-` and `_` are the same.
pub fn long_option(name: &str) -> Arg {
    let spellings = [name.replace('_', "-"), name.replace('-', "_")].into_iter().filter(|spelling| spelling != name);
    Arg::new(name.to_owned()).long(name.to_owned()).aliases(spellings)
}

pub fn flag(name: &str, help: &'static str) -> Arg {
    long_option(name).action(ArgAction::SetTrue).help(help)
}

/// Its value may be any bytes, unless it is given another parser.
pub fn valued(name: &str, value_name: &'static str, help: &'static str) -> Arg {
    long_option(name).value_name(value_name).value_parser(value_parser!(OsString)).help(help)
}

pub fn positional(id: &'static str, value_name: &'static str, help: &'static str) -> Arg {
    Arg::new(id).value_name(value_name).value_parser(value_parser!(OsString)).help(help)
}

/// `--run N`, of `flow status` and `flow report`.
pub fn run_number() -> Arg {
    valued("run", "N", "An earlier run, by its number").value_parser(value_parser!(u32))
}

/// The option of `command` that `word` is, as in `--config` or `-c`.
pub fn option_named<'a>(command: &'a Command, word: &OsStr) -> Option<&'a Arg> {
    command.get_arguments().find(|arg| {
        arg.get_long().is_some_and(|long| *word == *format!("--{long}"))
            || arg.get_short().is_some_and(|short| *word == *format!("-{short}"))
    })
}

pub fn parse(command: Command, arguments: &[OsString]) -> Result<ArgMatches, Stop> {
    let name = format!("flow {}", command.get_name());
    command.bin_name(name).no_binary_name(true).try_get_matches_from(arguments).map_err(Stop::Usage)
}

/// The words that were given for an option, if it was given.
pub fn words_of(matches: &ArgMatches, id: &str) -> Option<Vec<BString>> {
    let words = matches.try_get_many::<OsString>(id).ok()??;
    Some(words.map(|word| word.as_bytes().into()).collect())
}
