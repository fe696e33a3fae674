//! The functions of the C library that this one replaces.
//!
//! `open` takes a variable number of arguments. On both processors, those are passed like fixed ones.

use core::ffi::{c_char, c_int};

use crate::event::Action::{Created, Globbed, Removed};
use crate::kernel::{self, AT_FDCWD, AT_SYMLINK_NOFOLLOW, O_APPEND, O_CREAT, O_RDWR, O_WRONLY, Status};
use crate::process::{self, Environment, environ};
use crate::report::{self, asked, changed, hard_linked, linked, listed, renamed, starting};
use crate::symbols;

type Path = *const c_char;
/// An argument that is only passed on.
type Word = usize;

const HERE: c_int = AT_FDCWD;
const ENOSYS: isize = 38;

/// Each entry has the function's names, its arguments, what to do before the call, what to do after it, and what to do
/// in its place if the C library lacks it. Programs look such functions up by name, and would now find ours.
macro_rules! hooks {
    ($([$($name:ident)+] $rest:tt)*) => {
        pub const NAMES: &[&str] = &[$($(stringify!($name)),+),*];

        #[allow(non_camel_case_types)]
        enum Position { $($($name),+),* }

        $(hooks!(@family [$($name)+] [$($name)+] $rest);)*
    };
    (@family [$($name:ident)+] $family:tt $rest:tt) => { $(hooks!(@one $name $family $rest);)+ };
    (@one $name:ident [$first:ident $($other:ident)*] {
        ($($argument:ident: $type:ty),*) -> $result_type:ty;
        $(before $before:expr;)? $(after |$result:ident| $after:expr;)? $(otherwise $otherwise:expr;)?
    }) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> $result_type {
            let next = next(Position::$name as usize, Position::$first as usize);
            $($before;)?
            let result = match next {
                0 => by_kernel([$($otherwise,)? -ENOSYS][0]) as $result_type,
                // SAFETY: it is the function of this name, and gets what the caller gave.
                _ => unsafe {
                    core::mem::transmute::<usize, unsafe extern "C" fn($($type),*) -> $result_type>(next)($($argument),*)
                },
            };
            $(let $result = result; $after;)?
            result
        }
    };
}

/// musl has only the first name of each family.
#[inline(never)]
fn next(position: usize, first_of_family: usize) -> usize {
    if symbols::next(0) == 0 {
        process::on_load();
    }
    Some(symbols::next(position)).filter(|address| *address != 0).unwrap_or_else(|| symbols::next(first_of_family))
}

/// Turns the kernel's answer into the C library's.
fn by_kernel(result: isize) -> isize {
    if result < 0 {
        // SAFETY: each thread has its own `errno`.
        unsafe { *report::__errno_location() = -result as c_int };
    }
    result.max(-1)
}

fn system_call(number: usize, arguments: [usize; 5]) -> isize {
    // SAFETY: they are the arguments that the caller gave for this call.
    unsafe { kernel::call(number, arguments) }
}

fn stat_at(folder: c_int, path: Path, status: Word, flags: c_int) -> isize {
    system_call(kernel::FSTATAT, [folder as usize, path as usize, status, flags as usize, 0])
}

#[inline(never)]
fn opened(descriptor: c_int, folder: c_int, path: Path, flags: c_int) {
    report::opened(descriptor >= 0, folder, path, flags, || Status::of(descriptor));
}

#[inline(never)]
fn opened_stream(stream: Word, path: Path, mode: Path) {
    // SAFETY: the C library has read it as a string.
    let mode = unsafe { process::bytes(mode) };
    let creates = if mode.starts_with(b"r") { 0 } else { O_CREAT };
    let access = if mode.contains(&b'+') { O_RDWR } else { c_int::from(creates != 0) * O_WRONLY };
    let appends = if mode.starts_with(b"a") { O_APPEND } else { 0 };
    report::opened(stream != 0, HERE, path, creates | access | appends, || Status::at(HERE, path));
}

fn own_environment() -> Environment {
    // SAFETY: the C library keeps it valid.
    unsafe { environ }
}

hooks! {
    [open open64] { (path: Path, flags: c_int, mode: Word) -> c_int; after |it| opened(it, HERE, path, flags); }
    [__open_2 __open64_2] { (path: Path, flags: c_int) -> c_int; after |it| opened(it, HERE, path, flags); }
    [openat openat64] {
        (folder: c_int, path: Path, flags: c_int, mode: Word) -> c_int; after |it| opened(it, folder, path, flags);
    }
    [__openat_2 __openat64_2] {
        (folder: c_int, path: Path, flags: c_int) -> c_int; after |it| opened(it, folder, path, flags);
    }
    [creat creat64] { (path: Path, mode: Word) -> c_int; after |it| opened(it, HERE, path, O_CREAT | O_WRONLY); }
    [fopen fopen64] { (path: Path, mode: Path) -> Word; after |it| opened_stream(it, path, mode); }
    [freopen freopen64] { (path: Path, mode: Path, stream: Word) -> Word; after |it| opened_stream(it, path, mode); }
    [mkstemp mkstemp64] { (path: Path) -> c_int; after |it| changed(Created, it.min(0), HERE, path); }
    [mkostemp mkostemp64] { (path: Path, flags: c_int) -> c_int; after |it| changed(Created, it.min(0), HERE, path); }
    [mkstemps mkstemps64] { (path: Path, length: c_int) -> c_int; after |it| changed(Created, it.min(0), HERE, path); }

    [opendir] { (path: Path) -> Word; after |it| listed(it != 0, HERE, path); }
    [fdopendir] { (folder: c_int) -> Word; after |it| (it != 0).then(|| listed(true, folder, c".".as_ptr())); }
    [scandir scandir64] {
        (path: Path, names: Word, filter: Word, order: Word) -> c_int; after |it| listed(it >= 0, HERE, path);
    }
    [glob glob64] {
        (pattern: Path, flags: c_int, on_error: Word, found: Word) -> c_int; before changed(Globbed, 0, HERE, pattern);
    }

    [stat stat64] {
        (path: Path, status: Word) -> c_int; after |it| asked(it, HERE, path); otherwise stat_at(HERE, path, status, 0);
    }
    [lstat lstat64] {
        (path: Path, status: Word) -> c_int;
        after |it| asked(it, HERE, path);
        otherwise stat_at(HERE, path, status, AT_SYMLINK_NOFOLLOW);
    }
    [fstatat fstatat64] {
        (folder: c_int, path: Path, status: Word, flags: c_int) -> c_int;
        after |it| asked(it, folder, path);
        otherwise stat_at(folder, path, status, flags);
    }
    [statx] {
        (folder: c_int, path: Path, flags: c_int, mask: Word, status: Word) -> c_int;
        after |it| asked(it, folder, path);
        otherwise system_call(kernel::STATX, [folder as usize, path as usize, flags as usize, mask, status]);
    }
    [__xstat __xstat64] { (version: c_int, path: Path, status: Word) -> c_int; after |it| asked(it, HERE, path); }
    [__lxstat __lxstat64] { (version: c_int, path: Path, status: Word) -> c_int; after |it| asked(it, HERE, path); }
    [__fxstatat __fxstatat64] {
        (version: c_int, folder: c_int, path: Path, status: Word, flags: c_int) -> c_int;
        after |it| asked(it, folder, path);
    }
    [access] { (path: Path, mode: c_int) -> c_int; after |it| asked(it, HERE, path); }
    [euidaccess eaccess] { (path: Path, mode: c_int) -> c_int; after |it| asked(it, HERE, path); }
    [faccessat] { (folder: c_int, path: Path, mode: c_int, flags: c_int) -> c_int; after |it| asked(it, folder, path); }

    [rename] { (from: Path, to: Path) -> c_int; after |it| renamed(it, [HERE; 2], from, to); }
    [renameat] { (old: c_int, from: Path, new: c_int, to: Path) -> c_int; after |it| renamed(it, [old, new], from, to); }
    [renameat2] {
        (old: c_int, from: Path, new: c_int, to: Path, flags: Word) -> c_int;
        after |it| renamed(it, [old, new], from, to);
        otherwise system_call(kernel::RENAMEAT2, [old as usize, from as usize, new as usize, to as usize, flags]);
    }
    [link] { (from: Path, to: Path) -> c_int; after |it| hard_linked(it, [HERE; 2], from, to); }
    [linkat] {
        (old: c_int, from: Path, new: c_int, to: Path, flags: c_int) -> c_int; after |it| hard_linked(it, [old, new], from, to);
    }
    [symlink] { (target: Path, link: Path) -> c_int; after |it| linked(it, HERE, link); }
    [symlinkat] { (target: Path, folder: c_int, link: Path) -> c_int; after |it| linked(it, folder, link); }
    [mkdir] { (path: Path, mode: Word) -> c_int; after |it| changed(Created, it, HERE, path); }
    [mkdirat] { (folder: c_int, path: Path, mode: Word) -> c_int; after |it| changed(Created, it, folder, path); }
    [unlink] { (path: Path) -> c_int; after |it| changed(Removed, it, HERE, path); }
    [remove] { (path: Path) -> c_int; after |it| changed(Removed, it, HERE, path); }
    [unlinkat] { (folder: c_int, path: Path, flags: c_int) -> c_int; after |it| changed(Removed, it, folder, path); }

    [execve] { (path: Path, words: Word, environment: Environment) -> c_int; before starting(path, environment, false); }
    [execvpe] { (path: Path, words: Word, environment: Environment) -> c_int; before starting(path, environment, true); }
    [execv] { (path: Path, words: Word) -> c_int; before starting(path, own_environment(), false); }
    [execvp] { (path: Path, words: Word) -> c_int; before starting(path, own_environment(), true); }
    [posix_spawn] {
        (pid: Word, path: Path, actions: Word, attributes: Word, words: Word, environment: Environment) -> c_int;
        before starting(path, environment, false);
    }
    [posix_spawnp] {
        (pid: Word, path: Path, actions: Word, attributes: Word, words: Word, environment: Environment) -> c_int;
        before starting(path, environment, true);
    }
}
