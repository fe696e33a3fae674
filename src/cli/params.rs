//! A workflow's params as options of the command line.

use std::ffi::OsString;

use clap::{Arg, ArgAction, ArgMatches, Command, value_parser};

use super::args::{has_flag, spelled_both_ways, words_of};
use crate::lang::{Diagnostic, Param, Setting, Type, Workflow};
use crate::launch::RunRequest;

/// The other name of `--keep`, for workflows with a param called `keep`.
pub const KEEP_RESULTS: &str = "keep-results";

/// Options of other commands, which a param must not take either.
const RESERVED: [&str; 8] =
    ["help", "version", "json", "scripts", "dry_run", "detach", "manager_mem", "manager_walltime"];

fn param_id(param: &Param) -> String {
    format!("param {}", param.name)
}

fn negation_id(param: &Param) -> String {
    format!("no {}", param.name)
}

/// Adds an option for each param. A param whose name one of flow's own options has is an error.
pub fn with_params(command: Command, workflow: &Workflow, errors: &mut Vec<Diagnostic>) -> Command {
    // `--keep` is newer than some workflows with a param of that name, so the param gets the name.
    let is_param = |name: &str| workflow.params.iter().any(|param| param.name == name);
    let mut command = match (is_param("keep"), is_param("keep_results")) {
        (true, _) => command.mut_arg("keep", |arg| arg.alias(None).long(KEEP_RESULTS)),
        (_, true) => command.mut_arg("keep", |arg| arg.alias(None)),
        _ => command,
    };
    let taken = taken_names(&command, workflow);
    let own_options: Vec<clap::Id> =
        command.get_arguments().filter(|arg| !arg.is_positional()).map(|arg| arg.get_id().clone()).collect();
    for param in &workflow.params {
        if taken.contains(&param.name) {
            errors.push(name_is_taken(param));
        } else {
            command = command.args(args_for(param));
        }
    }
    // Changing an option moves it to the end, so that help lists the params first.
    for option in own_options.iter().filter(|_| !workflow.params.is_empty()) {
        command = command.mut_arg(option, |arg| match arg.get_help_heading() {
            Some(_) => arg,
            None => arg.help_heading("Options for any workflow"),
        });
    }
    if workflow.about.is_empty() { command } else { command.about(workflow.about.clone()) }
}

fn taken_names(command: &Command, workflow: &Workflow) -> Vec<String> {
    let longs = command
        .get_arguments()
        .flat_map(|arg| arg.get_long().into_iter().chain(arg.get_all_aliases().into_iter().flatten()));
    let bools = workflow.params.iter().filter(|param| param.value_type == Type::Bool);
    let names = longs.chain(RESERVED).map(|long| long.replace('-', "_"));
    names.chain(bools.map(|param| format!("no_{}", param.name))).collect()
}

fn name_is_taken(param: &Param) -> Diagnostic {
    let error = param.span.error(format!(
        "a param can't be called `{}`, because {} is already an option",
        param.name,
        param.option()
    ));
    match Setting::named(&param.name) {
        Some(_) => error.help(format!("for a default, write {} = ...; otherwise choose another name", param.name)),
        None => error.help("choose another name"),
    }
}

fn args_for(param: &Param) -> Vec<Arg> {
    let default = match &param.default {
        Some(default) => format!("[default: {}]", default.split_whitespace().collect::<Vec<_>>().join(" ")),
        None if param.is_optional => "[optional]".to_owned(),
        None => "[required]".to_owned(),
    };
    let arg = spelled_both_ways(Arg::new(param_id(param)).long(param.name.clone()), &param.name)
        .help(format!("{} {default}", param.help).trim().to_owned())
        .help_heading("Params of this workflow")
        .value_name(param.value_type.name().to_uppercase().replace(['[', ']'], ""))
        .value_parser(value_parser!(OsString))
        .allow_negative_numbers(true);
    match &param.value_type {
        Type::Bool => {
            let negation = Arg::new(negation_id(param)).long(format!("no-{}", param.name.replace('_', "-")));
            let negation = negation.aliases([format!("no_{}", param.name)]).action(ArgAction::SetTrue);
            let negation =
                if param.name.contains('_') { negation.alias(format!("no-{}", param.name)) } else { negation };
            let arg = arg.num_args(0..=1).require_equals(true).default_missing_value("true");
            let negation = negation.help(format!("Sets {} to false", param.option()));
            vec![arg.overrides_with(negation_id(param)), negation.help_heading("Params of this workflow")]
        }
        // An option with no words usually comes from an empty shell variable. For an empty list there is `--set name=`.
        Type::List(_) => vec![arg.num_args(1..).action(ArgAction::Append)],
        Type::Text => vec![arg.allow_hyphen_values(true)],
        _ => vec![arg],
    }
}

pub fn read_params(matches: &ArgMatches, workflow: &Workflow, request: &mut RunRequest) {
    for param in &workflow.params {
        if has_flag(matches, &negation_id(param)) {
            request.set_param(&param.name, vec!["false".into()]);
        } else if let Some(words) = words_of(matches, &param_id(param)) {
            request.set_param(&param.name, words);
        }
    }
}

/// Rewrites the values that clap would otherwise take for a target or an option.
pub fn respelled(command: &Command, arguments: &[OsString]) -> Vec<OsString> {
    with_joined_bools(command, &with_plain_floats(command, arguments))
}

/// Turns `--trim false` into `--trim=false`. A bool's value is optional, so `false` would be taken for a target.
fn with_joined_bools(command: &Command, arguments: &[OsString]) -> Vec<OsString> {
    let takes_bool = |word: &OsString| {
        let name = word.to_string_lossy().replace('-', "_");
        let mut optional = command.get_arguments().filter(|arg| arg.is_require_equals_set());
        optional.any(|arg| name.strip_prefix("__") == arg.get_long())
    };
    let mut joined: Vec<OsString> = Vec::new();
    for word in arguments {
        let is_bool = word.eq_ignore_ascii_case("true") || word.eq_ignore_ascii_case("false");
        match joined.last_mut() {
            Some(option) if is_bool && takes_bool(option) => option.extend(["=".as_ref(), word.as_os_str()]),
            _ => joined.push(word.clone()),
        }
    }
    joined
}

/// Turns a float param's `-1e-3`, which would be taken for an option, into `-0.001`.
fn with_plain_floats(command: &Command, arguments: &[OsString]) -> Vec<OsString> {
    let mut takes_floats = false;
    let respell = |word: &OsString| {
        let typed = word.to_string_lossy();
        if let Some(name) = typed.strip_prefix("--") {
            let option = command.get_arguments().find(|arg| arg.get_long() == Some(&name.replace('-', "_")));
            takes_floats = option.and_then(clap::Arg::get_value_names).is_some_and(|names| names == ["FLOAT"]);
        }
        match typed.parse::<f64>() {
            Ok(number) if takes_floats && typed.starts_with('-') => number.to_string().into(),
            _ => word.clone(),
        }
    };
    arguments.iter().map(respell).collect()
}
