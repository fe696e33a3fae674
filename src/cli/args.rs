//! Small helpers for declaring and reading options with clap.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use bstr::BString;
use clap::{Arg, ArgAction, ArgMatches, Command, value_parser};

pub fn flag(name: &'static str, help: &'static str) -> Arg {
    Arg::new(name).long(name).action(ArgAction::SetTrue).help(help)
}

/// `--run N`, of `flow status` and `flow report`.
pub fn run_number() -> Arg {
    Arg::new("run").long("run").value_name("N").value_parser(value_parser!(u32)).help("An earlier run, by its number")
}

/// `-` and `_` in a name are the same.
pub fn spelled_both_ways(arg: Arg, name: &str) -> Arg {
    let mut spellings = vec![name.replace('_', "-"), name.replace('-', "_")];
    spellings.retain(|spelling| spelling != name);
    arg.aliases(spellings)
}

/// The option of `command` that `word` is, as in `--config` or `-c`.
pub fn option_named<'a>(command: &'a Command, word: &OsStr) -> Option<&'a Arg> {
    command.get_arguments().find(|arg| {
        arg.get_long().is_some_and(|long| *word == *format!("--{long}"))
            || arg.get_short().is_some_and(|short| *word == *format!("-{short}"))
    })
}

pub fn parse(command: Command, arguments: &[OsString]) -> Result<ArgMatches, clap::Error> {
    let name = format!("flow {}", command.get_name());
    command.bin_name(name).no_binary_name(true).try_get_matches_from(arguments)
}

/// Whether the command has this flag, and it was given.
pub fn has_flag(matches: &ArgMatches, id: &str) -> bool {
    matches.try_get_one::<bool>(id).is_ok_and(|flag| flag == Some(&true))
}

/// The words that were given for an option, if it was given.
pub fn words_of(matches: &ArgMatches, id: &str) -> Option<Vec<BString>> {
    let words = matches.try_get_many::<OsString>(id).ok()??;
    Some(words.map(|word| word.as_bytes().into()).collect())
}
