//! The options that `run`, `resume`, `submit`, `plan` and `check` share, a workflow's own params among them.

use std::ffi::OsString;

use clap::error::{ContextKind, ErrorKind};
use clap::{Arg, ArgAction, Command, ValueHint, value_parser};

use crate::lang::{Diagnostic, Param, Setting, Type, Workflow, nearest};

pub fn flag(name: &'static str, help: &'static str) -> Arg {
    Arg::new(name).long(name).action(ArgAction::SetTrue).help(help)
}

fn valued(name: &'static str, value_name: &'static str, help: &'static str) -> Arg {
    Arg::new(name).long(name).value_name(value_name).value_parser(value_parser!(OsString)).help(help)
}

/// `-` and `_` in a name are the same.
fn spelled_both_ways(arg: Arg, name: &str) -> Arg {
    let mut spellings = vec![name.replace('_', "-"), name.replace('-', "_")];
    spellings.retain(|spelling| spelling != name);
    arg.aliases(spellings)
}

pub fn param_id(param: &Param) -> String {
    format!("param {}", param.name)
}

pub fn negation_id(param: &Param) -> String {
    format!("no {}", param.name)
}

pub fn with_file(command: Command) -> Command {
    let file = Arg::new("file").value_name("FILE").required(true).value_parser(value_parser!(OsString));
    command
        .arg(file.value_hint(ValueHint::FilePath).help("The workflow. With --help after it, its params are listed too"))
}

fn limit(typed: &str) -> Result<Option<usize>, &'static str> {
    if typed == "none" { Ok(None) } else { typed.parse().map(Some).map_err(|_| "write a whole number, or none") }
}

pub fn with_shared(command: Command) -> Command {
    let targets = Arg::new("targets").value_name("STEP or PATH").num_args(0..).value_parser(value_parser!(OsString));
    let count = |name, short, help| valued(name, "N", help).short(short).value_parser(value_parser!(u32).range(1..));
    let setting = |setting: Setting| {
        let arg = valued(setting.name(), "VALUE", setting.help()).allow_hyphen_values(setting == Setting::Options);
        let arg = spelled_both_ways(arg, setting.name())
            .help_heading("Settings, for every step")
            .allow_negative_numbers(true);
        match setting {
            Setting::NumThreads => arg.aliases(["num-threads", "num_threads"]),
            _ if setting.is_flag() => arg.num_args(0..=1).require_equals(true).default_missing_value("true"),
            _ => arg,
        }
    };
    command
        .args_override_self(true)
        .arg(targets.help("What to make, with all that it needs [default: the workflow's `default`, or every step]"))
        .args([
            valued("set", "NAME=VALUE", "A param, or one step's setting: --set align.mem=64G")
                .action(ArgAction::Append),
            valued("params", "FILE", "Params from a YAML file")
                .action(ArgAction::Append)
                .value_hint(ValueHint::FilePath),
            valued("config", "FILE", "The config [default: config.yml]").short('c').value_hint(ValueHint::FilePath),
            valued("host", "HOST", "An entry under `hosts:` in the config").short('q').long(None),
            spelled_both_ways(
                count("max_running_jobs", 'J', "The most jobs at once, queued or running"),
                "max_running_jobs",
            ),
            count("cores", 'j', "The cores to use on this machine").long(None),
            valued("limit", "N", "Only the first N tasks of each step; `none` lifts the limit").value_parser(limit),
            valued("force", "STEP", "Run a step again, though it is up to date").action(ArgAction::Append),
            valued("keep", "STEP", "Let a step's finished tasks stay done, though the step has changed")
                .alias(KEEP_RESULTS)
                .num_args(1..)
                .action(ArgAction::Append),
            flag("overwrite", "Replace files that flow did not write, or that were edited since"),
            flag("adopt", "Accept files that flow did not write as the results of their tasks")
                .conflicts_with("overwrite"),
            valued("signatures", "MODE", "As in SoS: force runs every step again, and build is --adopt")
                .short('s')
                .long(None)
                .value_parser(["default", "force", "build"]),
            spelled_both_ways(flag("fail-fast", "Stop everything at the first failure"), "fail-fast"),
            flag("verbose", "Show what the tasks print").short('v'),
            flag("quiet", "Show only errors").conflicts_with("verbose"),
        ])
        .args(Setting::all().map(setting))
}

const KEEP_RESULTS: &str = "keep-results";

/// Options of other commands, which a param must not take either.
const RESERVED: [&str; 8] =
    ["help", "version", "json", "scripts", "dry_run", "detach", "manager_mem", "manager_walltime"];

/// Adds the workflow's params, but for those whose name is taken.
pub fn with_params(mut command: Command, workflow: &Workflow, errors: &mut Vec<Diagnostic>) -> Command {
    // Workflows had params of these names before there was the option, and so go first.
    let is_param = |name: &str| workflow.params.iter().any(|param| param.name == name);
    if is_param("keep") {
        command = command.mut_arg("keep", |arg| arg.alias(None).long(KEEP_RESULTS));
    } else if is_param("keep_results") {
        command = command.mut_arg("keep", |arg| arg.alias(None));
    }
    let mut taken: Vec<String> = RESERVED.map(str::to_owned).into();
    let longs = command
        .get_arguments()
        .flat_map(|arg| arg.get_long().into_iter().chain(arg.get_all_aliases().into_iter().flatten()));
    taken.extend(longs.map(|long| long.replace('-', "_")));
    let options: Vec<clap::Id> =
        command.get_arguments().filter(|arg| !arg.is_positional()).map(|arg| arg.get_id().clone()).collect();
    let negations = workflow.params.iter().filter(|param| param.value_type == Type::Bool);
    taken.extend(negations.map(|param| format!("no_{}", param.name)));
    for param in &workflow.params {
        if taken.contains(&param.name) {
            let error =
                param.span.error(format!("a param can't be called `{}`: {} already works", param.name, param.option()));
            errors.push(match Setting::named(&param.name) {
                Some(_) => {
                    error.help(format!("for a default, write {} = ...; otherwise choose another name", param.name))
                }
                None => error.help("choose another name"),
            });
        } else {
            command = command.args(args_for(param));
        }
    }
    // Changing an option moves it to the end, so that help lists the params first.
    for option in options.iter().filter(|_| !workflow.params.is_empty()) {
        command = command.mut_arg(option, |arg| match arg.get_help_heading() {
            Some(_) => arg,
            None => arg.help_heading("Options for any workflow"),
        });
    }
    if workflow.about.is_empty() { command } else { command.about(workflow.about.clone()) }
}

/// For an option that is neither flow's nor a param. It knows what other engines call the settings.
pub fn unknown_option(command: &Command, arguments: &[OsString], error: &clap::Error) -> Option<Diagnostic> {
    let typed = error.get(ContextKind::InvalidArg).filter(|_| error.kind() == ErrorKind::UnknownArgument)?.to_string();
    let known = || command.get_arguments().filter_map(Arg::get_long);
    let Some(name) = typed.strip_prefix("--") else {
        // Of `-mem`, clap names only `-m`.
        let whole = arguments.iter().filter_map(|word| word.to_str()).find(|word| word.starts_with(&typed))?;
        let meant = known().find(|long| whole.strip_prefix('-') == Some(long))?;
        return Some(Diagnostic::new(format!("there is no option {whole}")).help(format!("did you mean --{meant}?")));
    };
    let completed = || known().find(|long| long.replace('-', "_").starts_with(&name.replace('-', "_")));
    let help = match nearest(name, known()).or(Setting::meant_by(name)).or_else(completed) {
        Some(meant) => format!("did you mean --{meant}?"),
        None => format!("`flow {} FILE --help` lists the options and the workflow's params", command.get_name()),
    };
    Some(Diagnostic::new(format!("there is no option or param {typed}")).help(help))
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
            vec![arg.overrides_with(negation_id(param)), negation.help_heading("Params of this workflow")]
        }
        // No words are more often an empty shell variable than meant: `--set name=` gives an empty list.
        Type::List(_) => vec![arg.num_args(1..).action(ArgAction::Append)],
        Type::Text => vec![arg.allow_hyphen_values(true)],
        _ => vec![arg],
    }
}
