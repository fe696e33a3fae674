//! Turns what a hook saw into an event in the task's log.

use core::ffi::{c_char, c_int};
use core::mem::MaybeUninit;
use core::sync::atomic::{AtomicPtr, AtomicU64, Ordering::Relaxed};

use crate::event::{Action, HEADER_SIZE, Header, MARK};
use crate::kernel::{self, AT_FDCWD, ENOENT, O_APPEND, O_PATH, O_RDWR, O_WRONLY, Status};
use crate::process::{self, Environment, Process, Role, bytes};

const PATH_MAX: usize = 4096;
/// Nothing in these is ever an input.
const KERNEL_FOLDERS: [&[u8]; 4] = [b"/proc/", b"/sys/", b"/dev/", b"/etc/"];
/// Most processes report less, and would only pay for the pages of the table.
const EVENTS_BEFORE_REMEMBERING: u64 = 32;

/// In place of the hash of an empty path, which is how Python spells the working folder among those of its modules.
const NO_NAME: u64 = 1;

static EVENT_COUNT: AtomicU64 = AtomicU64::new(0);
/// Hashes of recent events, so that a loop which opens one file does not fill the log. It is null until it is needed.
static REPORTED: AtomicPtr<[AtomicU64; 2048]> = AtomicPtr::new(core::ptr::null_mut());
/// A bit for the hash of each path that was missed, to notice a program that waits for a file.
static MISSES: [AtomicU64; 64] = [const { AtomicU64::new(0) }; 64];
/// The hash of the path that was last asked about.
static LAST_FOUND: AtomicU64 = AtomicU64::new(0);

unsafe extern "C" {
    pub fn __errno_location() -> *mut c_int;
}

/// FNV-1a.
fn hash(start: u64, bytes: &[u8]) -> u64 {
    bytes
        .iter()
        .fold(start ^ 0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3))
}

/// The path, if the process is watched and the path may matter.
fn watched<'a>(path: *const c_char) -> Option<(&'static Process, &'a [u8])> {
    // SAFETY: the caller gave it to the C library as a string, and hooks don't get here after `EFAULT`.
    let (process, path) = (process::this()?, unsafe { bytes(path) });
    let is_kernels = KERNEL_FOLDERS.iter().any(|folder| path.starts_with(folder)) && !path.starts_with(b"/dev/shm/");
    (!path.is_empty() && path.len() < PATH_MAX && !is_kernels).then_some((process, path))
}

#[inline(never)]
fn send(process: &Process, action: Action, folder: c_int, path: &[u8], header: Header) {
    let mut buffer = MaybeUninit::<[u8; PATH_MAX]>::uninit();
    let is_name = matches!(action, Action::Starting | Action::StartingUnwatched) && !path.contains(&b'/');
    // SAFETY: the slice covers only what the kernel has written.
    let folder: &[u8] = unsafe {
        let start = buffer.as_mut_ptr().cast();
        let length = if path.starts_with(b"/") || is_name { Some(0) } else { kernel::path_of(folder, start, PATH_MAX) };
        let Some(length) = length else { return };
        core::slice::from_raw_parts(start, length)
    };
    let may_skip = !matches!(action, Action::MovedFrom | Action::MovedTo);
    if EVENT_COUNT.fetch_add(1, Relaxed) >= EVENTS_BEFORE_REMEMBERING && may_skip && is_repeated(action, folder, path) {
        return;
    }
    let (folder_length, path_length) = (folder.len() as u16, path.len() as u32);
    let header = Header { mark: MARK, action: action as u8, folder_length, path_length, ..header };
    // SAFETY: a header has no padding.
    let header: [u8; HEADER_SIZE] = unsafe { core::mem::transmute(header) };
    kernel::append(process.log.as_ptr(), [&header, folder, path]);
}

fn is_repeated(action: Action, folder: &[u8], path: &[u8]) -> bool {
    if REPORTED.load(Relaxed).is_null() {
        REPORTED.store(kernel::zeroed_memory(), Relaxed);
    }
    let key = hash(hash(hash(0, &[action as u8]), folder), path);
    // SAFETY: it is null, or memory that is never given back.
    let table = unsafe { REPORTED.load(Relaxed).as_ref() };
    table.is_some_and(|table| table[(key ^ key >> 40) as usize % table.len()].swap(key, Relaxed) == key)
}

fn describing(status: Status) -> Header {
    Header { size: status.size(), mtime: status.mtime(), inode: status.inode(), ..Header::default() }
}

/// Only if `status` is that of a plain file.
pub fn file(action: Action, folder: c_int, path: *const c_char, status: Option<Status>) {
    if let Some((status, (process, path))) = status.filter(Status::is_file).and_then(|it| Some((it, watched(path)?))) {
        send(process, action, folder, path, describing(status));
    }
}

pub fn program(action: Action, path: *const c_char) {
    file(action, AT_FDCWD, path, Status::at(AT_FDCWD, path));
}

/// For a call that changes a name, and gives 0 if it succeeds.
pub fn changed(action: Action, result: c_int, folder: c_int, path: *const c_char) {
    if let Some((process, path)) = (result == 0).then(|| watched(path)).flatten() {
        send(process, action, folder, path, Header::default());
    }
}

pub fn renamed(result: c_int, [old, new]: [c_int; 2], from: *const c_char, to: *const c_char) {
    let header = Header { inode: Status::at(new, to).map_or(0, |status| status.inode()), ..Header::default() };
    for (action, folder, path) in [(Action::MovedFrom, old, from), (Action::MovedTo, new, to)] {
        if let Some((process, path)) = (result == 0).then(|| watched(path)).flatten() {
            send(process, action, folder, path, header);
        }
    }
}

pub fn hard_linked(result: c_int, [old, new]: [c_int; 2], from: *const c_char, to: *const c_char) {
    file(Action::Read, old, from, (result == 0).then(|| Status::at(old, from)).flatten());
    changed(Action::Created, result, new, to);
}

/// A link to a file may be gone when the task ends, so making it counts as reading that file.
pub fn linked(result: c_int, folder: c_int, link: *const c_char) {
    let Some((process, _)) = (result == 0).then(|| watched(link)).flatten() else { return };
    let Some(status) = Status::at(folder, link).filter(Status::is_file) else { return };
    changed(Action::Created, 0, folder, link);
    let mut buffer = [0; PATH_MAX];
    if let Some(target) = kernel::real_path(folder, link, &mut buffer) {
        send(process, Action::Read, AT_FDCWD, target, describing(status));
    }
}

/// For a call that has just failed.
pub fn missed(folder: c_int, path: *const c_char) {
    // SAFETY: each thread has its own `errno`.
    let Some((process, path)) = (unsafe { *__errno_location() } == ENOENT).then(|| watched(path)).flatten() else {
        return;
    };
    // Each search of the `PATH` misses many times, and so do searches for headers and translations.
    let parent = path.rsplit(|byte| *byte == b'/').nth(1).unwrap_or_default();
    let is_search = parent.ends_with(b"bin") || parent == b"shims" || path.starts_with(b"/usr/");
    if process.role != Role::Cleaner && (!is_search || !path.starts_with(b"/") || process.is_in_project(path)) {
        let (word, bit) = bit_of_miss(hash(0, path));
        word.fetch_or(bit, Relaxed);
        send(process, Action::Missed, folder, path, Header::default());
    }
}

/// After `stat`, `access` and their like.
pub fn asked(result: c_int, folder: c_int, path: *const c_char) {
    if result != 0 {
        // SAFETY: the C library has read it as a string, unless it gave another error.
        if unsafe { *__errno_location() == ENOENT && bytes(path).is_empty() } {
            LAST_FOUND.store(NO_NAME, Relaxed);
        }
        return missed(folder, path);
    }
    let Some((process, path)) = watched(path) else { return };
    let key = hash(0, path);
    LAST_FOUND.store(key, Relaxed);
    let (word, bit) = bit_of_miss(key);
    if word.load(Relaxed) & bit != 0 {
        send(process, Action::Found, folder, path, Header::default());
    }
}

fn bit_of_miss(key: u64) -> (&'static AtomicU64, u64) {
    (&MISSES[(key >> 40) as usize % MISSES.len()], 1 << (key % 64))
}

/// `status` is asked only if the file was opened.
pub fn opened(is_open: bool, folder: c_int, path: *const c_char, flags: c_int, status: impl Fn() -> Option<Status>) {
    if !is_open {
        return missed(folder, path);
    }
    let Some(status) = watched(path).filter(|_| flags & O_PATH == 0).and_then(|_| status()) else { return };
    let is_new = status.size() == 0 && flags & (kernel::O_CREAT | kernel::O_TRUNC) != 0;
    if flags & O_WRONLY == 0 && !is_new {
        file(Action::Read, folder, path, Some(status));
    }
    let (writes, appends) = (flags & (O_WRONLY | O_RDWR) != 0, flags & O_APPEND != 0);
    if writes && (is_new || !appends) {
        file(if is_new { Action::Created } else { Action::Modified }, folder, path, Some(status));
    }
    if writes && appends {
        file(Action::Appended, folder, path, Some(status));
    }
}

pub fn listed(is_open: bool, folder: c_int, path: *const c_char) {
    if !is_open {
        return missed(folder, path);
    }
    let Some(((process, name), status)) = watched(path).zip(Status::at(folder, path)) else { return };
    let inode_of = |descriptor| Status::of(descriptor).map(|status| status.inode());
    let only_shows = || inode_of(1) == inode_of(2) || Status::of(1).is_some_and(|it| it.is_device());
    let action = match process.role {
        Role::Cleaner => return,
        Role::Shell => Action::ListedByShell,
        // Python's importer looks at a folder's time, and then lists it.
        Role::Python if LAST_FOUND.swap(0, Relaxed) == if name == b"." { NO_NAME } else { hash(0, name) } => {
            Action::ListedForImport
        }
        Role::Compiler => Action::ListedForImport,
        Role::Lister if only_shows() => return,
        Role::Finder if only_shows() => Action::ListedForDisplay,
        Role::Copier => Action::ListedWhole,
        _ => Action::Listed,
    };
    send(process, action, folder, name, Header { size: kernel::now(), ..describing(status) });
}

/// It comes before the call, which does not return if it succeeds. With `searches`, a name is looked for on the `PATH`.
pub fn starting(path: *const c_char, environment: Environment, searches: bool) {
    let Some((process, name)) = watched(path) else { return };
    // SAFETY: the caller is about to give it to the kernel as an environment.
    let is_watched = unsafe { process::own_entry(environment) }.is_some();
    let action = if is_watched { Action::Starting } else { Action::StartingUnwatched };
    if searches && !name.contains(&b'/') {
        send(process, action, AT_FDCWD, name, Header::default());
    } else if let Some(status) = Status::at(AT_FDCWD, path) {
        file(action, AT_FDCWD, path, Some(status));
    } else if !name.starts_with(b"/") || process.is_in_project(name) {
        send(process, Action::Missed, AT_FDCWD, name, Header::default());
    }
}
