//! Reads `config.yml`: the user's own, the project's over it, and the chosen host over both.

use std::path::{Path, PathBuf};
use std::time::Duration;

use flow_executors::{Templates, process};

use super::yaml::{self, Entry, Node};
use super::{Config, Notify, Rate, StepEntry};
use crate::lang::{
    Diagnostic, MOST_MISTAKES, Setting, Type, Value, nearest, parse_duration, parse_seconds, parse_size,
};

/// Settings that may also stand at the top level, as weak as those under `defaults:`.
const PLACEMENT_KEYS: [&str; 4] = ["executor", "queue", "account", "options"];
const KEYS: [&str; 24] = [
    "max_running_jobs",
    "max_cores",
    "max_mem",
    "max_walltime",
    "max_total_cores",
    "max_submit_rate",
    "status_check_interval",
    "max_silence",
    "defaults",
    "steps",
    "hosts",
    "based_on",
    "setup",
    "mpirun",
    "notify",
    "sge",
    "pbs",
    "task_template",
    "submit_cmd",
    "submit_cmd_output",
    "status_cmd",
    "status_all_cmd",
    "find_cmd",
    "kill_cmd",
];
/// SoS's keys for things that flow has no need of, since it runs where the queue is.
const SOS_KEYS: [&str; 10] =
    ["localhost", "address", "hostname", "alias", "description", "paths", "shared", "port", "pem_file", "user_name"];

fn user_config() -> Option<PathBuf> {
    let folder = |variable| std::env::var_os(variable).filter(|value| !value.is_empty()).map(PathBuf::from);
    Some(folder("XDG_CONFIG_HOME").or_else(|| Some(folder("HOME")?.join(".config")))?.join("flow/config.yml"))
}

impl Config {
    /// `named` is the file of `-c`, and `host` the name after `-q`.
    pub fn load(named: Option<&Path>, host: Option<&str>) -> Result<Config, Vec<Diagnostic>> {
        let user = user_config().filter(|path| path.exists());
        let nearby = ["config.yml", "config.yaml"].map(Path::new);
        if named.is_none() && !nearby[0].exists() && is_meant_for_flow(nearby[1]) {
            let error = Diagnostic::new("config.yaml has settings for flow, which reads config.yml");
            return Err(error.help("rename it, or name it with -c config.yaml").into());
        }
        let project = named.or(Some(nearby[0]).filter(|path| path.exists()));
        let mut entries = Vec::new();
        for path in user.as_deref().into_iter().chain(project) {
            yaml::overlay(&mut entries, tidy(read(path)?));
        }
        let hosts = entries.iter().find(|entry| entry.key == "hosts").map(Entry::entries).transpose()?;
        let hosts = hosts.unwrap_or_default().to_vec();
        let user_path = user.map(|path| path.display().to_string());

        let mut errors = Vec::new();
        let mut chosen = Some(interpret(&entries, user_path.as_deref(), &mut errors)).filter(|_| host.is_none());
        entries.retain(|entry| entry.key != "hosts");
        for candidate in &hosts {
            if errors.len() > MOST_MISTAKES {
                return Err(errors);
            }
            let mut merged = entries.clone();
            yaml::overlay(&mut merged, inherited(&hosts, candidate, 0)?);
            let config = interpret(&merged, user_path.as_deref(), &mut errors);
            if host == Some(&candidate.key) {
                errors.extend(check_address(&merged).err());
                chosen = Some(config);
            }
        }
        let unknown_host = |name: &str| {
            Diagnostic::new(format!("the config has no host `{name}`"))
                .note(format!("-q chooses an entry under `hosts:`; for a scheduler's queue, write --queue {name}"))
                .suggest(name, hosts.iter().map(|entry| &entry.key))
        };
        errors.extend(host.filter(|_| chosen.is_none()).map(unknown_host));
        chosen.filter(|_| errors.is_empty()).ok_or(errors)
    }
}

fn read(path: &Path) -> Result<Vec<Entry>, Diagnostic> {
    // Each host is laid over all other keys, so the work grows with the square of this.
    const MOST_KEYS: usize = 10_000;
    let entries = yaml::read(path)?;
    if yaml::count_keys(&entries) > MOST_KEYS {
        return Err(Diagnostic::new(format!("{} has more than {MOST_KEYS} keys", path.display())));
    }
    Ok(entries)
}

/// Another tool's `config.yaml` is none of our business, but limits that go unread would be.
fn is_meant_for_flow(path: &Path) -> bool {
    let is_ours = |entry: &Entry| ["executor", "max_running_jobs"].contains(&entry.key.as_str());
    path.exists() && yaml::read(path).is_ok_and(|entries| entries.iter().any(is_ours))
}

/// Moves the placement keys, and SoS's `queue_type`, under `defaults:`, so that layers merge as they should.
fn tidy(entries: Vec<Entry>) -> Vec<Entry> {
    let (mut tidied, mut placement) = (Vec::new(), Vec::new());
    for entry in entries {
        if entry.key == "queue_type" {
            let executor = if entry.text() == Ok("process") { "local" } else { "custom" };
            placement.insert(0, Entry { key: "executor".into(), value: Node::Text(executor.into()), span: entry.span });
        } else if PLACEMENT_KEYS.contains(&entry.key.as_str()) {
            placement.push(entry);
        } else {
            tidied.push(entry);
        }
    }
    let mut result = Vec::new();
    for entry in placement {
        let defaults = Entry { key: "defaults".into(), span: entry.span.clone(), value: Node::Map(vec![entry]) };
        yaml::overlay(&mut result, vec![defaults]);
    }
    tidied.retain(|entry| entry.key != "defaults" || !matches!(entry.value, Node::Null));
    yaml::overlay(&mut result, tidied);
    result
}

/// A host's entries, over those of the hosts that it is based on.
fn inherited(hosts: &[Entry], host: &Entry, depth: usize) -> Result<Vec<Entry>, Diagnostic> {
    let mut entries = Vec::new();
    if let Some(based_on) = host.entries()?.iter().find(|entry| entry.key == "based_on") {
        let name = based_on.text()?.trim_start_matches("hosts.");
        let unknown = || based_on.span.error(format!("there is no host `{name}`"));
        let base = hosts.iter().find(|other| other.key == name);
        let base = base.ok_or_else(|| unknown().suggest(name, hosts.iter().map(|other| &other.key)))?;
        if depth > hosts.len().min(100) {
            return Err(based_on.span.error("these hosts are based on each other in a circle"));
        }
        entries = inherited(hosts, base, depth + 1)?;
    }
    yaml::overlay(&mut entries, tidy(host.entries()?.to_vec()));
    Ok(entries)
}

fn check_address(entries: &[Entry]) -> Result<(), Diagnostic> {
    let Some(address) = entries.iter().find(|entry| entry.key == "address") else { return Ok(()) };
    let short = |host: &str| host.rsplit('@').next().and_then(|host| host.split('.').next()).map(str::to_owned);
    let text = address.text()?;
    if ["localhost", "127.0.0.1", &process::hostname()].into_iter().any(|here| short(here) == short(text)) {
        return Ok(());
    }
    let error = address.span.error(format!("flow submits from the machine that it runs on, which is not {text}"));
    Err(error.help("run flow there, and remove `address`"))
}

fn interpret(entries: &[Entry], user_path: Option<&str>, errors: &mut Vec<Diagnostic>) -> Config {
    let mut config = Config::default();
    let mut found = Vec::new();
    let mut templates = templates(entries);
    for entry in entries.iter().filter(|entry| !matches!(entry.value, Node::Null)) {
        let result = match entry.key.as_str() {
            "defaults" => entry.entries().map(|defaults| config.defaults = settings(defaults, &mut found)),
            "steps" => entry.entries().map(|steps| {
                for step in steps {
                    let span = Some(step.span.clone()).filter(|span| Some(span.source.path.as_str()) != user_path);
                    let own = step.entries().map_err(|error| found.push(error)).unwrap_or_default();
                    config.steps.push(StepEntry { name: step.key.clone(), span, settings: settings(own, &mut found) });
                }
            }),
            _ => set(&mut config, entry, templates.as_ref()),
        };
        found.extend(result.err().map(|error| error.at(&entry.span)));
    }
    if let (Some(templates), Some(entry)) = (&mut templates, entries.iter().find(|entry| entry.key == "task_template"))
    {
        let placed = config.defaults.iter().filter(|(setting, _)| matches!(setting, Setting::Queue | Setting::Account));
        templates.variables.extend(placed.map(|(setting, value)| (setting.name().to_owned(), value.to_string())));
        found.extend(templates.check().into_iter().map(|problem| entry.span.error(problem)));
    }
    config.executors.custom = templates;
    for error in found {
        if !errors.contains(&error) {
            errors.push(error);
        }
    }
    config
}

fn templates(entries: &[Entry]) -> Option<Templates> {
    let text =
        |key: &str| entries.iter().find(|entry| entry.key == key).and_then(|it| it.text().ok()).map(str::to_owned);
    let is_variable = |entry: &&Entry| !entry.key.contains("_cmd") && entry.key != "task_template";
    let variable = |entry: &Entry| match &entry.value {
        Node::Null => Some((entry.key.clone(), String::new())),
        _ => Some((entry.key.clone(), entry.text().ok()?.to_owned())),
    };
    Some(Templates {
        task_template: text("task_template")?,
        submit_cmd: text("submit_cmd").unwrap_or_default(),
        submit_cmd_output: text("submit_cmd_output"),
        status_cmd: text("status_cmd"),
        kill_cmd: text("kill_cmd"),
        status_all_cmd: text("status_all_cmd"),
        find_cmd: text("find_cmd"),
        variables: entries.iter().filter(is_variable).filter_map(variable).collect(),
    })
}

fn settings(entries: &[Entry], errors: &mut Vec<Diagnostic>) -> Vec<(Setting, Value)> {
    let mut setting = |entry: &Entry| {
        let accepted = Setting::lookup(&entry.key).and_then(|it| Ok((it, it.accept(entry.value.to_value())?)));
        accepted.map_err(|error| errors.push(error.at(&entry.span))).ok()
    };
    entries.iter().filter_map(&mut setting).collect()
}

fn set(config: &mut Config, entry: &Entry, templates: Option<&Templates>) -> Result<(), Diagnostic> {
    let limits = &mut config.limits;
    let above_zero = |amount: u64| Some(amount).filter(|amount| *amount > 0).ok_or_else(|| too_small(&entry.key));
    match entry.key.as_str() {
        "max_running_jobs" => limits.max_running_jobs = Some(count(&entry.key, entry.text()?)?),
        "max_cores" => limits.max_cores = Some(count(&entry.key, entry.text()?)?),
        "max_total_cores" => limits.max_total_cores = Some(count(&entry.key, entry.text()?)?),
        "max_mem" => limits.max_mem = Some(above_zero(parse_size(entry.text()?)?)?),
        "max_walltime" => limits.max_walltime = Some(above_zero(parse_duration(entry.text()?)?)?),
        "max_submit_rate" => limits.max_submit_rate = Some(rate(entry.text()?)?),
        "max_silence" => limits.max_silence = Duration::from_secs(above_zero(parse_duration(entry.text()?)?)?),
        "status_check_interval" => {
            let seconds = entry.text()?.parse().or_else(|_| parse_seconds(entry.text()?))?;
            let interval =
                Duration::try_from_secs_f64(seconds).ok().filter(|it| (0.1..1e9).contains(&it.as_secs_f64()));
            limits.status_check_interval = interval.ok_or_else(|| too_small(&entry.key))?;
        }
        "setup" => config.setup = Some(entry.text()?.to_owned()),
        "mpirun" => config.mpirun = Some(entry.text()?.to_owned()),
        "notify" => config.notify = Some(notify(entry)?),
        "sge" => config.executors.sge = scheduler_options(entry)?,
        "pbs" => config.executors.pbs = scheduler_options(entry)?,
        key if KEYS.contains(&key) || SOS_KEYS.contains(&key) => {}
        key if templates.is_some_and(|templates| templates.uses(key)) => {}
        key => return Err(unknown_key(key)),
    }
    Ok(())
}

fn too_small(key: &str) -> Diagnostic {
    Diagnostic::new(format!("`{key}` must be above zero")).help("leave it out for the default")
}

fn count(key: &str, typed: &str) -> Result<u32, Diagnostic> {
    match Type::Int.parse(typed.as_bytes())? {
        Value::Int(count @ 1..) => Ok(u32::try_from(count).unwrap_or(u32::MAX)),
        _ => Err(too_small(key)),
    }
}

fn rate(typed: &str) -> Result<Rate, Diagnostic> {
    let parsed = typed.split_once('/').and_then(|(number, period)| {
        let seconds = parse_duration(period).or_else(|_| parse_duration(&format!("1{}", period.trim()))).ok()?;
        Some(Rate { count: count("", number).ok()?, per: Duration::from_secs(seconds) })
    });
    parsed.ok_or_else(|| Diagnostic::new(format!("`{typed}` is not a rate")).help("write it like 6/min, 1/s or 10/5m"))
}

fn notify(entry: &Entry) -> Result<Notify, Diagnostic> {
    let is_address = |text: &str| !text.starts_with('-') && !text.contains(char::is_whitespace);
    let chosen = match &entry.value {
        Node::Text(text) if text.contains('@') => Some(("email", text.as_str())),
        Node::Map(entries) if entries.len() == 1 => Some((entries[0].key.as_str(), entries[0].text()?)),
        _ => None,
    };
    match chosen {
        Some(("email", address)) if is_address(address) => Ok(Notify::Email(address.to_owned())),
        Some(("command", command)) => Ok(Notify::Command(command.to_owned())),
        _ => Err(Diagnostic::new("`notify` takes one address or one command")
            .help("write notify: {email: ADDRESS} or notify: {command: COMMAND}")),
    }
}

fn scheduler_options<T: serde::de::DeserializeOwned>(entry: &Entry) -> Result<T, Diagnostic> {
    let mut options = serde_json::Map::new();
    for option in entry.entries()? {
        let text = option.text()?;
        options.insert(option.key.clone(), text.parse::<bool>().map_or(text.into(), serde_json::Value::Bool));
    }
    serde_json::from_value(options.into()).map_err(|error| Diagnostic::new(format!("under `{}`: {error}", entry.key)))
}

fn unknown_key(key: &str) -> Diagnostic {
    let error = Diagnostic::new(format!("the config has no key `{key}`"));
    let dashless = key.replace('-', "_");
    match (nearest(&dashless, KEYS.into_iter().chain(PLACEMENT_KEYS)), Setting::meant_by(&dashless)) {
        (_, Some(setting)) if PLACEMENT_KEYS.contains(&setting) => error.help(format!("did you mean `{setting}`?")),
        (Some(meant), _) => error.help(format!("did you mean `{meant}`?")),
        (_, Some(setting)) => {
            error.help(format!("a setting goes under `defaults:`, as in defaults: {{{setting}: ...}}"))
        }
        _ => error.note("a workflow's params go in a file of their own, given with --params").suggest("", KEYS),
    }
}
