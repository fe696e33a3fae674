//! Finds a program's or a package's version in the files of whatever installed it. No program is run to ask.

use std::fs;
use std::io::{BufReader, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use bstr::io::BufReadExt;
use bstr::{BString, ByteSlice};
use rustc_hash::FxHashMap;

use super::log::Version;
use super::places::has_version;
use crate::record::{FileMetadata, Installed, Stamp, as_path, folder_of, name_of};
use crate::worker::lock;

const DPKG: &str = "/var/lib/dpkg";

/// A version, and what it is known from.
type Origin = (String, String);

#[derive(Clone)]
pub struct Program {
    pub installed: Installed,
    /// Programs in Go call the kernel themselves, so the library loads and sees nothing.
    pub is_go: bool,
}

/// Each program and package is looked up once in a job.
#[derive(Default)]
pub struct VersionFinder {
    programs: Mutex<FxHashMap<(BString, Version), Arc<Program>>>,
    packages: Mutex<FxHashMap<BString, Option<Installed>>>,
}

impl VersionFinder {
    /// `top` is the folder of its installation, if it lies in one. `modules` gives the task's `LOADEDMODULES`.
    pub fn program(
        &self,
        path: &[u8],
        version: Version,
        top: Option<&[u8]>,
        modules: impl Fn() -> String,
    ) -> Arc<Program> {
        let key = (BString::from(path), version);
        if let Some(known) = lock(&self.programs).get(&key) {
            return known.clone();
        }
        let real = as_path(path).canonicalize().unwrap_or_else(|_| as_path(path).into());
        let origin = top.and_then(|top| {
            by_conda(as_path(top), path).or_else(|| by_module(top, &modules())).or_else(|| by_dpkg(&real))
        });
        let (version, origin) = origin.unzip();
        let stamp = FileMetadata::of(path).and_then(|now| Stamp::by_content(path, &now)).ok();
        let installed =
            Installed { name: name_of(path).to_str_lossy().into(), path: path.into(), stamp, version, origin };
        let mut start = Vec::new();
        let _ = fs::File::open(real).map(|file| file.take(4096).read_to_end(&mut start));
        let is_go = start.starts_with(b"\x7fELF") && start.contains_str(b"\x04\0\0\0Go\0\0");
        lock(&self.programs).entry(key).or_insert(Arc::new(Program { installed, is_go })).clone()
    }

    /// The Python or R package that a file was loaded from.
    pub fn package(&self, path: &[u8]) -> Option<Installed> {
        let r_package = || {
            let folder = folder_of(folder_of(path).strip_suffix(b"/R").map(|_| folder_of(path))?);
            (name_of(path) == name_of(folder)).then_some(folder)
        };
        let python_package = || {
            let start = path.rfind("-packages/")? + "-packages/".len();
            // A package may be a single file.
            let name = path[start..]
                .strip_prefix(b"__pycache__/")
                .unwrap_or(&path[start..])
                .split(|byte| b"/.-".contains(byte))
                .next()?;
            let is_code =
                [".py", ".pyc", ".so"].iter().any(|it| path.ends_with(it.as_bytes())) && !name.starts_with(b"_");
            is_code.then(|| [&path[..start], name].concat())
        };
        let (folder, is_r) = r_package().map(|it| (it.to_vec(), true)).or_else(|| Some((python_package()?, false)))?;
        if let Some(known) = lock(&self.packages).get(folder.as_bstr()) {
            return known.clone();
        }
        let found = if is_r { in_r(as_path(&folder)) } else { in_python(as_path(&folder)) };
        lock(&self.packages).entry(folder.into()).or_insert(found).clone()
    }
}

/// The value of a line such as `Version: 1.2`.
fn field<'a>(text: &'a [u8], name: &str) -> Option<&'a str> {
    text.lines().find_map(|line| line.strip_prefix(name.as_bytes())?.strip_prefix(b":"))?.trim().to_str().ok()
}

fn described_by(file: PathBuf, name_field: &str, origin: &str) -> Option<Installed> {
    let (text, path) = (fs::read(&file).ok()?, BString::from(file.into_os_string().into_encoded_bytes()));
    Some(Installed {
        name: field(&text, name_field).filter(|_| field(&text, "Priority") != Some("base"))?.to_owned(),
        version: field(&text, "Version").map(str::to_owned),
        origin: Some(origin.to_owned()),
        stamp: FileMetadata::of(&path).and_then(|now| Stamp::of_source(&path, &now)).ok(),
        path,
    })
}

fn in_r(package: &Path) -> Option<Installed> {
    described_by(package.join("DESCRIPTION"), "Package", "R package")
}

fn in_python(module: &Path) -> Option<Installed> {
    let name = module.file_name()?.as_encoded_bytes();
    let files = likeliest_first(module.parent()?, &["-info"], &[name]);
    let lists_it = |file: PathBuf| {
        let is_in_it = |line: &[u8]| line.split(|byte| b"/.,".contains(byte)).next() == Some(name);
        fs::read(file).is_ok_and(|text| text.lines().any(is_in_it))
    };
    let folder = files.into_iter().find(|it| lists_it(it.join("top_level.txt")) || lists_it(it.join("RECORD")))?;
    let described = |file: &str| described_by(folder.join(file), "Name", "Python package");
    let package = described("METADATA").or_else(|| described("PKG-INFO"))?;
    // That has a hash of each of its files, so it changes with them.
    let record = [folder_of(&package.path), b"/RECORD"].concat();
    let stamp = FileMetadata::of(&record).and_then(|now| Stamp::of_source(&record, &now)).ok();
    Some(if stamp.is_some() { Installed { path: record.into(), stamp, ..package } } else { package })
}

/// The entries of `folder` that have one of the `endings`, with those first that start like one of the `guesses`.
fn likeliest_first(folder: &Path, endings: &[&str], guesses: &[&[u8]]) -> Vec<PathBuf> {
    let names = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.file_name().into_encoded_bytes());
    let mut names: Vec<Vec<u8>> = names.filter(|name| endings.iter().any(|it| name.ends_with(it.as_bytes()))).collect();
    names.sort_by_cached_key(|name| (!guesses.iter().any(|it| name.to_ascii_lowercase().starts_with(it)), name.len()));
    names.into_iter().map(|name| folder.join(as_path(&name))).collect()
}

fn by_conda(top: &Path, program: &[u8]) -> Option<Origin> {
    let absolute = std::path::absolute(as_path(program)).ok()?;
    let quoted = format!("\"{}\"", absolute.strip_prefix(top).ok()?.display());
    let guess = name_of(program).trim_end_with(|it| it.is_ascii_digit() || it == '.').to_ascii_lowercase();
    let mut records = likeliest_first(&top.join("conda-meta"), &[".json"], &[&guess]).into_iter();
    let record = records.find(|file| fs::read(file).is_ok_and(|text| text.contains_str(&quoted)))?;
    // Its name is NAME-VERSION-BUILD.json.
    let mut parts = record.file_stem()?.to_str()?.rsplitn(3, '-').skip(1);
    Some((parts.next()?.to_owned(), format!("conda package {}", parts.next()?)))
}

/// By the module whose version is in the folder's path or, failing that, by the folder's own name.
fn by_module(top: &[u8], modules: &str) -> Option<Origin> {
    let path = top.to_str_lossy().to_lowercase();
    let mut loaded = modules.split(':').filter_map(|module| Some((module, module.rsplit_once('/')?)));
    let is_its = |(name, version): (&str, &str)| {
        [name.rsplit('/').next().unwrap_or(name), version].iter().all(|part| path.contains(&part.to_lowercase()))
    };
    let by_name =
        || has_version(name_of(top)).then(|| (name_of(top).to_str_lossy().into(), "its folder's name".into()));
    let found = loaded.find(|(_, parts)| is_its(*parts));
    found.map(|(module, (_, version))| (version.to_owned(), format!("module {module}"))).or_else(by_name)
}

fn by_dpkg(real: &Path) -> Option<Origin> {
    let path = real.as_os_str().as_encoded_bytes().strip_prefix(b"/usr").filter(|it| !it.starts_with(b"/local/"))?;
    // `/bin` is now a link to `/usr/bin`, but packages may still list their files under the old name.
    let lines = [[b"\n/usr", path, b"\n"].concat(), [b"\n", path, b"\n"].concat()];
    let lists_it = |list: &PathBuf| fs::read(list).is_ok_and(|text| lines.iter().any(|line| text.contains_str(line)));
    let info = Path::new(DPKG).join("info");
    let guesses = [name_of(path), b"coreutils"].map(|name| info.join(as_path(name)).with_added_extension("list"));
    let search = || likeliest_first(&info, &[".list"], &[name_of(path)]).into_iter().find(lists_it);
    let list = guesses.into_iter().find(lists_it).or_else(search)?;
    let package = list.file_stem()?.to_str()?.split(':').next()?;
    let mut status = BufReader::new(fs::File::open(Path::new(DPKG).join("status")).ok()?);
    let (heading, mut is_its, mut version) = (format!("Package: {package}"), false, None);
    let read = status.for_byte_line(|line| {
        is_its |= line == heading.as_bytes();
        version = is_its.then(|| field(line, "Version").map(str::to_owned)).flatten();
        Ok(version.is_none())
    });
    Some((version.filter(|_| read.is_ok())?, format!("Debian package {package}")))
}
