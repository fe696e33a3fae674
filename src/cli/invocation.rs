//! A workflow with the options that it was given, and the way from there to a plan.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use bstr::{BString, ByteSlice};
use clap::{ArgMatches, Command};

use super::options::{negation_id, param_id, unknown_option, with_params};
use super::{Exit, parse, usage_exit};
use crate::config::{Assignment, names_in_params_file};
use crate::lang::{Diagnostic, MOST_MISTAKES, Setting, Type, Workflow, nearest, tidy_errors};
use crate::launch::{Launch, RunRequest};
use crate::state::Ledger;
use crate::view::{self, Verbosity};

pub struct Invocation {
    pub file: PathBuf,
    pub matches: ArgMatches,
    pub setup: RunRequest,
    pub verbosity: Verbosity,
    workflow: Workflow,
    /// What has been found wrong so far.
    errors: Vec<Diagnostic>,
}

/// The workflow must be read before its options can be, so it is picked out by its looks.
fn find_file<'a>(command: &Command, arguments: &'a [OsString]) -> Option<&'a OsString> {
    let is_option = |word: &OsString| word.as_bytes().starts_with(b"-");
    let takes_value = |word: &OsString| {
        let is_named = |arg: &&clap::Arg| {
            arg.get_long().is_some_and(|it| *word == *format!("--{it}"))
                || arg.get_short().is_some_and(|it| *word == *format!("-{it}"))
        };
        let is_whole = word.as_bytes().contains(&b'=') || !word.as_bytes().starts_with(b"--") && word.len() > 2;
        is_option(word)
            && !is_whole
            && command.get_arguments().find(is_named).is_none_or(|arg| arg.get_action().takes_values())
    };
    let is_free = |(at, word): &(usize, &OsString)| !is_option(word) && (*at == 0 || !takes_value(&arguments[at - 1]));
    let first_free = arguments.iter().enumerate().find(is_free).map(|(_, word)| word);
    let by_ending = arguments.iter().find(|word| !is_option(word) && word.as_bytes().ends_with(b".flow"));
    first_free.filter(|word| Path::new(word).is_file() || by_ending.is_none()).or(by_ending)
}

/// Suggests a workflow beside a `file` that is not there.
fn with_file_meant(file: &Path, errors: Vec<Diagnostic>) -> Vec<Diagnostic> {
    let beside = file.with_file_name(".").read_dir().into_iter().flatten().flatten().map(|entry| entry.file_name());
    let names: Vec<String> =
        beside.filter_map(|name| name.into_string().ok().filter(|it| it.ends_with(".flow"))).collect();
    let typed = file.with_extension("flow").file_name().unwrap_or_default().to_string_lossy().into_owned();
    let meant = names
        .iter()
        .map(String::as_str)
        .find(|name| *name == typed)
        .or(nearest(&typed, names.iter().map(String::as_str)));
    let Some(meant) = meant.filter(|_| !file.exists()) else { return errors };
    errors
        .into_iter()
        .map(|error| error.help(format!("did you mean {}?", file.with_file_name(meant).display())))
        .collect()
}

/// Makes `--trim=false` of `--trim false`. A bool's value is optional, so `false` would be taken for a target.
fn join_truths(command: &Command, arguments: &[OsString]) -> Vec<OsString> {
    let takes_truth = |word: &OsString| {
        let name = word.to_string_lossy().replace('-', "_");
        let mut optional = command.get_arguments().filter(|arg| arg.is_require_equals_set());
        optional.any(|arg| name.strip_prefix("__") == arg.get_long())
    };
    let mut joined: Vec<OsString> = Vec::new();
    for word in arguments {
        let is_truth = word.eq_ignore_ascii_case("true") || word.eq_ignore_ascii_case("false");
        match joined.last_mut() {
            Some(option) if is_truth && takes_truth(option) => option.extend(["=".as_ref(), word.as_os_str()]),
            _ => joined.push(word.clone()),
        }
    }
    joined
}

/// Makes `-0.001` of a float param's `-1e-3`, which would be taken for an option.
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

impl Invocation {
    /// `Err` is the command's end: help was printed, or the workflow or the options can't even be read.
    pub fn parse(command: Command, arguments: &[OsString]) -> Result<Self, Exit> {
        match find_file(&command, arguments) {
            Some(file) => Self::read(command, Path::new(file), None, arguments),
            None => Err(parse(command, arguments).map_or_else(|error| usage_exit(&error), |_| Ok(super::REFUSED))),
        }
    }

    /// The invocation of an earlier run, with further options over it. `command` takes no file.
    pub fn repeat(command: Command, earlier: &[BString], arguments: &[OsString]) -> Result<Self, Exit> {
        let earlier: Vec<OsString> = earlier.iter().map(|word| OsString::from_vec(word.to_vec())).collect();
        let (file, options) = earlier.split_first().ok_or(Ok(super::REFUSED))?;
        Self::read(command, Path::new(file), Some(options), arguments)
    }

    fn read(command: Command, file: &Path, earlier: Option<&[OsString]>, arguments: &[OsString]) -> Result<Self, Exit> {
        let (workflow, mut errors) =
            Workflow::load_despite_errors(file).map_err(|errors| Err(with_file_meant(file, errors)))?;
        let command = with_params(command, &workflow, &mut errors);
        let mut setup = RunRequest::default();
        let mut matches = ArgMatches::default();
        for words in earlier.into_iter().chain([arguments]) {
            matches = parse(command.clone(), &join_truths(&command, &with_plain_floats(&command, words))).map_err(
                |error| {
                    if let Some(unknown) = unknown_option(&command, words, &error) {
                        return Err([unknown].into_iter().chain(errors.clone()).collect());
                    }
                    view::tell_errors(if error.use_stderr() { &errors } else { &[] });
                    usage_exit(&error)
                },
            )?;
            add_options(&mut setup, &matches, &workflow, &mut errors);
        }
        let verbosity = [("quiet", Verbosity::Quiet), ("verbose", Verbosity::Verbose)]
            .into_iter()
            .find(|it| matches.get_flag(it.0));
        let verbosity = verbosity.map_or(Verbosity::Normal, |(_, verbosity)| verbosity);
        setup.options.arguments = lasting_arguments(file, &setup, &workflow);
        Ok(Self { file: file.to_owned(), matches, setup, verbosity, workflow, errors })
    }

    /// Whether the command has this option, and it was given.
    pub fn has_flag(&self, name: &str) -> bool {
        self.matches.try_get_one::<bool>(name).is_ok_and(|flag| flag == Some(&true))
    }

    /// Plans the run and holds it against the ledger, which `load` gives once there is a plan.
    pub fn launch(self, load: impl FnOnce() -> Result<Ledger, Diagnostic>) -> Result<Launch, Vec<Diagnostic>> {
        let mut errors = self.errors;
        if errors.len() > MOST_MISTAKES {
            return Err(errors);
        }
        // Checking has marked the workflow's mistakes, so they need not hide what planning finds.
        match self.setup.plan(self.workflow, Vec::new()) {
            Ok(plan) if errors.is_empty() => return Ok(self.setup.check(plan, load()?)?),
            Ok(_) => {}
            Err(found) => errors.extend(found),
        }
        tidy_errors(&mut errors);
        Err(errors)
    }
}

/// The words that were given for an option, if it was given.
fn words_of(matches: &ArgMatches, id: &str) -> Option<Vec<Vec<u8>>> {
    let words = matches.try_get_many::<OsString>(id).ok()??;
    Some(words.map(|word| word.as_bytes().to_vec()).collect())
}

/// Lays one command line over what `setup` has from an earlier one.
fn add_options(setup: &mut RunRequest, matches: &ArgMatches, workflow: &Workflow, errors: &mut Vec<Diagnostic>) {
    let all = |id: &str| words_of(matches, id);
    let one = |id: &str| matches.get_one::<OsString>(id);
    let count = |id: &str| matches.get_one::<u32>(id).copied();
    setup.targets = all("targets").unwrap_or(std::mem::take(&mut setup.targets));
    setup.config = one("config").map(PathBuf::from).or(setup.config.take());
    setup.host = one("host").map(|host| host.to_string_lossy().into_owned()).or(setup.host.take());
    setup.max_running_jobs = count("max_running_jobs").or(setup.max_running_jobs);
    setup.local_cores = count("cores").or(setup.local_cores);
    setup.limit = matches.get_one::<Option<usize>>("limit").copied().unwrap_or(setup.limit);
    setup.options.fail_fast |= matches.get_flag("fail-fast");

    let signatures = matches.get_one::<String>("signatures").map(String::as_str);
    let forced = all("force").unwrap_or_default();
    setup.forced_steps = forced.iter().flat_map(|typed| steps_meant(workflow, typed)).collect();
    setup.policy.forced_steps = (0..workflow.steps.len()).filter(|_| signatures == Some("force")).collect();
    let is_path = |typed: &Vec<u8>| typed.contains(&b'/');
    let (paths, steps): (Vec<_>, Vec<_>) = all("keep").unwrap_or_default().into_iter().partition(is_path);
    setup.kept =
        steps.iter().flat_map(|typed| steps_meant(workflow, typed)).map(String::into_bytes).chain(paths).collect();
    setup.policy.overwrite = matches.get_flag("overwrite");
    setup.policy.adopt = matches.get_flag("adopt") || signatures == Some("build");

    add_params(setup, matches, workflow);
    for setting in Setting::all() {
        if let Some(typed) = one(setting.name()) {
            let accepted = setup.overrides.set(None, setting, typed.as_bytes());
            errors.extend(accepted.err().map(|error| error.note(format!("after --{}", setting.name()))));
        }
    }
    for assignment in all("set").unwrap_or_default() {
        errors.extend(add_assignment(setup, workflow, &assignment).err());
    }
}

/// The steps in a list with commas. A name that fits none is kept, to be refused later.
fn steps_meant(workflow: &Workflow, typed: &[u8]) -> Vec<String> {
    let is_task = typed.contains(&b'[');
    let mut names = Vec::new();
    for name in typed.split(|byte| *byte == b',' && !is_task) {
        let known = names.len();
        names.extend(workflow.steps.iter().filter(|step| step.goes_by(name)).map(|step| step.name.clone()));
        if names.len() == known {
            names.push(name.to_str_lossy().into_owned());
        }
    }
    names
}

fn add_params(setup: &mut RunRequest, matches: &ArgMatches, workflow: &Workflow) {
    for file in words_of(matches, "params").unwrap_or_default() {
        let file = PathBuf::from(OsString::from_vec(file));
        let names = names_in_params_file(&file);
        setup.assignments.retain(|earlier| !names.contains(&earlier.name));
        setup.params_files.retain(|earlier| *earlier != file);
        setup.params_files.push(file);
    }
    for param in &workflow.params {
        if matches.try_get_one::<bool>(&negation_id(param)).is_ok_and(|flag| flag == Some(&true)) {
            assign(setup, &param.name, vec![b"false".to_vec()]);
        } else if let Some(words) = words_of(matches, &param_id(param)) {
            assign(setup, &param.name, words);
        }
    }
}

fn assign(setup: &mut RunRequest, param: &str, words: Vec<Vec<u8>>) {
    setup.assignments.retain(|earlier| earlier.name != param);
    setup.assignments.push(Assignment { name: param.to_owned(), words });
}

/// One `--set`: of a step's setting, a setting, or a param.
fn add_assignment(setup: &mut RunRequest, workflow: &Workflow, assignment: &[u8]) -> Result<(), Diagnostic> {
    let Some((name, value)) = assignment.split_once_str("=") else {
        let error = Diagnostic::new(format!("--set {} has no value", assignment.as_bstr()));
        return Err(error.help("write --set name=value, or --set step.setting=value"));
    };
    let name = name.to_str_lossy().replace('-', "_");
    let with_origin = |error: Diagnostic| error.note(format!("in --set {name}"));
    if let Some((step, setting)) = name.rsplit_once('.') {
        let setting = Setting::lookup(setting).map_err(with_origin)?;
        return setup.overrides.set(Some(step.to_owned()), setting, value).map_err(with_origin);
    }
    if let Some(setting) = Setting::named(&name) {
        return setup.overrides.set(None, setting, value).map_err(with_origin);
    }
    let is_list = workflow.params.iter().any(|param| param.name == name && matches!(param.value_type, Type::List(_)));
    let words = if is_list { shlex::bytes::split(value) } else { None };
    assign(setup, &name, words.unwrap_or(vec![value.to_vec()]));
    Ok(())
}

/// The file, then all that `flow resume` repeats. `--force`, `--keep`, `--overwrite` and `--adopt` apply once.
fn lasting_arguments(file: &Path, setup: &RunRequest, workflow: &Workflow) -> Vec<BString> {
    let mut words: Vec<BString> = vec![file.as_os_str().as_bytes().into()];
    let mut add = |option: &str, value: &[u8]| words.push([option.as_bytes(), value].concat().into());
    setup.config.iter().for_each(|path| add("--config=", path.as_os_str().as_bytes()));
    setup.host.iter().for_each(|host| add("-q", host.as_bytes()));
    setup.max_running_jobs.iter().for_each(|count| add("-J", count.to_string().as_bytes()));
    setup.local_cores.iter().for_each(|count| add("-j", count.to_string().as_bytes()));
    setup.limit.iter().for_each(|count| add("--limit=", count.to_string().as_bytes()));
    setup.params_files.iter().for_each(|path| add("--params=", path.as_os_str().as_bytes()));
    for Assignment { name, words } in
        setup.assignments.iter().filter(|it| workflow.params.iter().any(|param| param.name == it.name))
    {
        words.iter().for_each(|word| add(&format!("--{name}="), word));
        words.is_empty().then(|| add(&format!("--set={name}="), b""));
    }
    for (step, setting, typed) in setup.overrides.as_typed() {
        add(&step.map_or(format!("--{}=", setting.name()), |step| format!("--set={step}.{}=", setting.name())), typed);
    }
    setup.options.fail_fast.then(|| add("--fail-fast", b""));
    setup.targets.iter().for_each(|target| add(if target.starts_with(b"-") { "./" } else { "" }, target));
    words
}
