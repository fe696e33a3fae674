//! The model's files on disk, and the results as they are compared.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt, symlink};
use std::path::Path;

use super::model::{Extra, Model, Way};
use super::text::{self, Form};
use crate::common::Project;

pub const LARGE: &str = "large.bin";
pub const MOST_MATCHES: u8 = 3;
const LARGE_SIZE: u64 = (64 << 20) + 4096;
/// Between two of the blocks that flow samples.
const LARGE_MARK: u64 = 35 << 20;

pub fn other_file_system() -> Option<&'static Path> {
    let other = Path::new("/dev/shm");
    let device = tempfile::tempfile_in(other).ok()?.metadata().ok()?.dev();
    (device != Project::empty().path("").metadata().ok()?.dev()).then_some(other)
}

/// Changes the file in place if it is there.
pub fn write_large(path: &Path, version: u8) -> File {
    let file = File::options().create(true).write(true).truncate(false).open(path).unwrap();
    file.set_len(LARGE_SIZE).and_then(|()| file.write_all_at(&[version], LARGE_MARK)).unwrap();
    file
}

/// Writes the small files anew, so their times change in every round. Archived sources are left out.
pub fn write(model: &Model, project: &Project, form: Form) {
    project.write("w.flow", text::workflow(model, form));
    write_extras(model, project);
    project.write("samples.csv", model.samples.iter().fold("id\n".to_owned(), |text, it| format!("{text}{}\n", it.id)));
    for sample in model.samples.iter().filter(|sample| !sample.is_archived) {
        project.write(sample.path(), sample.content.to_string());
    }
    if model.setup > 0 {
        project.write("config.yml", format!("setup: export SITE={}\n", model.setup));
    }
    project.write("refs/genome", "acgt");
    model.empty_folders.iter().for_each(|name| fs::create_dir_all(project.path(format!("refs/{name}"))).unwrap());
    if model.steps.iter().any(|step| step.uses_large) && !project.exists(LARGE) {
        write_large(&project.path(LARGE), model.large);
    }

    let link = |path: String, target: String| {
        if !project.exists(&path) {
            fs::create_dir_all(project.path(&path).parent().unwrap()).unwrap();
            symlink(target, project.path(path)).unwrap();
        }
    };
    for task in model.tasks() {
        if model.is_read(task.step, Way::FolderLink) {
            link(format!("view/s{}", task.step), format!("../out/s{}", task.step));
        }
        if model.is_read(task.step, Way::FileLink) {
            link(format!("picked/{}", task.name()), format!("../../{}", task.output()));
        }
    }
}

fn write_extras(model: &Model, project: &Project) {
    let version = |extra: Extra| model.extra_versions[extra as usize];
    project.write("notes/readme", version(Extra::File).to_string());
    project.write("bin/stamp", format!("#!/bin/sh\necho {}\n", version(Extra::Tool)));
    fs::set_permissions(project.path("bin/stamp"), fs::Permissions::from_mode(0o755)).unwrap();
    project.write("extra/unmatched.md", "");
    for name in 0..MOST_MATCHES {
        let path = format!("extra/{name}.txt");
        if model.extra_files.contains(&name) {
            project.write(path, version(Extra::Wildcard).to_string());
        } else if project.exists(&path) {
            project.remove(&path);
        }
    }
}

/// The content of each index, by its path.
pub fn indexes(project: &Project) -> BTreeMap<String, String> {
    let folders = ["in", "notes", "extra"].map(String::from).into_iter();
    let folders = folders.chain(names_in(&project.path("out")).into_iter().map(|name| format!("out/{name}")));
    let paths =
        folders.flat_map(|it| names_in(&project.path(&it)).into_iter().map(move |name| format!("{it}/{name}.idx")));
    paths.filter_map(|path| Some((path.clone(), content(&project.path(path))?))).collect()
}

/// Less the indexes.
pub fn names_in(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten();
    let mut names: Vec<String> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.retain(|name| !name.ends_with(".idx"));
    names.sort();
    names
}

/// What a reader finds there, through any links.
pub fn content(path: &Path) -> Option<String> {
    if !path.is_dir() {
        return fs::read_to_string(path).ok();
    }
    let entry = |name: String| format!("{name}: {}", content(&path.join(&name)).unwrap_or_default().trim());
    Some(format!("{{{}}}", names_in(path).into_iter().map(entry).collect::<Vec<_>>().join(", ")))
}

/// The lasting outputs of the tasks that a run from scratch has, less the links to archived sources.
pub fn results(model: &Model, project: &Project, real_tasks: &[String]) -> BTreeMap<String, Option<String>> {
    let kept = model.tasks_where(|step| !step.is_fleeting()).into_iter();
    let kept = kept.filter(|task| real_tasks.contains(&task.name()) && !model.dangles(*task));
    kept.map(|task| (task.name(), content(&project.path(task.output())))).collect()
}
