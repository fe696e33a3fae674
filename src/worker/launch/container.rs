//! Runs a task in an Apptainer image, where it sees its files at their usual paths.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use bstr::ByteSlice;

use super::TaskEnvironment;
use super::software::{IsCancelled, Variables, on_path, run, with_details};
use crate::lang::describe;
use crate::record::{TaskSpec, as_path};

/// These are never bound, since the machine's programs would hide the image's own.
const SYSTEM_TREES: [&str; 6] = ["/usr", "/etc", "/bin", "/sbin", "/lib", "/lib64"];
const SYSTEM_FOLDERS: [&str; 3] = ["/", "/opt", "/var"];

/// Only inside the image are its own `PATH` and `LD_PRELOAD` known.
const EXTEND_ENVIRONMENT: &str =
    r#"PATH=${1:+$1:}$PATH; [ -z "$2" ] || export LD_PRELOAD="${LD_PRELOAD:+$LD_PRELOAD:}$2"; shift 2; exec "$@""#;

fn runtime(activated: Option<&Variables>) -> Option<PathBuf> {
    on_path("apptainer", activated).or_else(|| on_path("singularity", activated))
}

fn absolute(path: &Path) -> PathBuf {
    std::path::absolute(path).unwrap_or_else(|_| path.to_owned())
}

fn address(image: &[u8]) -> PathBuf {
    if image.contains_str("://") { as_path(image).to_owned() } else { absolute(as_path(image)) }
}

/// Starts the image once, so that a broken image is not blamed on a task. That also fetches a remote image.
pub(super) fn check_image(
    image: &[u8],
    activated: Option<&Variables>,
    is_cancelled: IsCancelled,
) -> Result<(), String> {
    let missing =
        "neither apptainer nor singularity is on PATH; `modules`, or `setup` in the config, can put one there";
    let mut command = Command::new(runtime(activated).ok_or(missing)?);
    if let Some(variables) = activated {
        command.env_clear().envs(variables.iter().cloned());
    }
    command.args(["--silent", "exec"]).arg(address(image)).args(["/bin/sh", "-c", ":"]);
    let summary = format!("can't start the container {}", image.as_bstr());
    match run(command, is_cancelled) {
        Ok(ran) => ran.map(drop).map_err(|lines| with_details(&summary, &lines)),
        Err(error) => Err(format!("{summary}: {}", describe(&error))),
    }
}

/// What goes in front of the task's own command.
pub fn words(
    image: &[u8],
    spec: &TaskSpec,
    environment: &TaskEnvironment,
    scratch: Option<&Path>,
    workdir: Option<&Path>,
) -> Vec<OsString> {
    let TaskEnvironment { activated, bin, library, log_folder, .. } = environment;
    let mut words =
        vec![runtime(activated.as_ref()).unwrap_or("apptainer".into()).into(), "--quiet".into(), "exec".into()];
    if spec.gpus > 0 {
        words.push("--nv".into());
    }
    let (root, image) = (std::env::current_dir().unwrap_or_default(), address(image));
    let workdir = workdir.map_or(root.clone(), absolute);
    let files = spec.inputs.iter().map(|input| &input.path).chain(spec.outputs.iter().map(|output| &output.path));
    let files = files.map(|path| absolute(as_path(path))).filter(|path| *path != image);
    let mut bound: Vec<PathBuf> = files.flat_map(|file| places_of(&file)).collect();
    bound.extend([root, workdir.clone()].into_iter().chain(scratch.map(Path::to_owned)));
    bound.extend(bin.iter().chain(log_folder).filter(|folder| folder.is_dir()).cloned());
    // `--bind` reads `,` and `:` as separators.
    bound.retain(|path| path.parent().is_some() && path.as_os_str().as_bytes().find_byteset(b",:").is_none());
    bound.sort_unstable();
    bound.dedup_by(|inner, outer| inner.starts_with(outer));
    words.extend(bound.into_iter().flat_map(|path| ["--bind".into(), path.into()]));
    words.extend(["--pwd".into(), workdir.into(), image.into()]);
    if bin.is_some() || library.is_some() {
        words.extend(["/bin/sh", "-c", EXTEND_ENVIRONMENT, "sh"].map(OsString::from));
        words.extend([bin, library].map(|path| path.clone().unwrap_or_default().into()));
    }
    words
}

/// What must be bound so that the task sees a file and any index beside it, both at its path and at a link's target.
fn places_of(file: &Path) -> Vec<PathBuf> {
    let is_system = |folder: &Path| {
        SYSTEM_TREES.iter().any(|tree| folder.starts_with(tree))
            || SYSTEM_FOLDERS.iter().any(|it| folder == Path::new(it))
    };
    // An output's folder may be yet to be made.
    let Some(folder) = file.ancestors().skip(1).find(|folder| folder.is_dir()) else { return Vec::new() };
    let mut places = Vec::new();
    for (file, folder) in [
        (Some(file.to_owned()), Some(folder.to_owned())),
        (None, folder.canonicalize().ok()),
        (file.canonicalize().ok(), file.canonicalize().ok().and_then(|real| Some(real.parent()?.to_owned()))),
    ] {
        places.extend(folder.filter(|folder| !is_system(folder)).or(file.filter(|file| file.exists())));
    }
    // A path with `..` could seem to lie inside a bound folder when it doesn't.
    places.retain(|place| !place.components().any(|part| part == std::path::Component::ParentDir));
    places
}

/// Passes the task's `env` and thread counts into the container unchanged, overriding what the image sets.
pub fn pass_on(command: &mut Command, spec: &TaskSpec) {
    let is_ours = |name: &str| {
        name.ends_with("_THREADS")
            || name.starts_with("FLOW_WATCH_")
            || spec.software.env.iter().any(|(set, _)| set == name)
    };
    let ours = command.get_envs().filter_map(|(name, value)| Some((name.to_str().filter(|it| is_ours(it))?, value?)));
    let ours: Vec<(String, OsString)> = ours.map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
    let is_old_name = Path::new(command.get_program()).ends_with("singularity");
    let prefix = if is_old_name { "SINGULARITY" } else { "APPTAINER" };
    command.envs(ours.into_iter().map(|(name, value)| (format!("{prefix}ENV_{name}"), value)));
    command.env(format!("{prefix}_NO_EVAL"), "1");
}
