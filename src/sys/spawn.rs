//! Starts a program with this process's environment and a few changes. `Command::spawn` would copy and sort the whole
//! environment each time, which is a thirtieth of a short task.

use std::ffi::{CString, OsStr, c_char};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::process::Command;
use std::sync::LazyLock;

/// Each with the length of its name. A worker never changes its own environment.
static INHERITED: LazyLock<Vec<(CString, usize)>> = LazyLock::new(|| {
    std::env::vars_os().filter_map(|(name, value)| Some((assignment(&name, &value).ok()?, name.len()))).collect()
});

fn assignment(name: &OsStr, value: &OsStr) -> io::Result<CString> {
    Ok(CString::new([name.as_encoded_bytes(), value.as_encoded_bytes()].join(&b'='))?)
}

fn pointers<'a>(strings: impl Iterator<Item = &'a CString>) -> Vec<*mut c_char> {
    strings.map(|it| it.as_ptr().cast_mut()).chain([std::ptr::null_mut()]).collect()
}

/// Runs the command's program, which must be a path, with its arguments and its changes to the environment, in a new
/// process group. `name` is the first argument, and `streams` are its standard ones. Gives its pid.
pub fn in_own_group(command: &Command, name: &OsStr, streams: [BorrowedFd; 3]) -> io::Result<i32> {
    let program = CString::new(command.get_program().as_encoded_bytes())?;
    let words = [name].into_iter().chain(command.get_args()).map(|word| CString::new(word.as_encoded_bytes()));
    let words = words.collect::<Result<Vec<_>, _>>()?;
    let names: Vec<&[u8]> = command.get_envs().map(|(name, _)| name.as_encoded_bytes()).collect();
    let changed = command.get_envs().filter_map(|(name, value)| Some(assignment(name, value?)));
    let changed = changed.collect::<io::Result<Vec<_>>>()?;
    let kept = INHERITED.iter().filter(|(pair, length)| !names.contains(&&pair.as_bytes()[..*length]));
    let (words, variables) = (pointers(words.iter()), pointers(kept.map(|(pair, _)| pair).chain(&changed)));

    let (mut actions, mut attributes, mut signals) =
        (MaybeUninit::uninit(), MaybeUninit::uninit(), MaybeUninit::uninit());
    let (actions, attributes, signals, mut pid) =
        (actions.as_mut_ptr(), attributes.as_mut_ptr(), signals.as_mut_ptr(), 0);
    // SAFETY: each structure is initialised before it is used and destroyed after, and the strings outlive the call.
    let error = unsafe {
        libc::posix_spawn_file_actions_init(actions);
        libc::posix_spawnattr_init(attributes);
        let redirect =
            |(to, from): (i32, BorrowedFd)| libc::posix_spawn_file_actions_adddup2(actions, from.as_raw_fd(), to);
        let failed = (0..).zip(streams).map(redirect).find(|error| *error != 0);
        // Rust's runtime ignores this signal, and a program must not inherit that.
        libc::sigemptyset(signals);
        libc::sigaddset(signals, libc::SIGPIPE);
        libc::posix_spawnattr_setsigdefault(attributes, signals);
        libc::posix_spawnattr_setflags(attributes, (libc::POSIX_SPAWN_SETPGROUP | libc::POSIX_SPAWN_SETSIGDEF) as _);
        let spawn =
            || libc::posix_spawn(&mut pid, program.as_ptr(), actions, attributes, words.as_ptr(), variables.as_ptr());
        let error = failed.unwrap_or_else(spawn);
        libc::posix_spawnattr_destroy(attributes);
        libc::posix_spawn_file_actions_destroy(actions);
        error
    };
    if error == 0 { Ok(pid) } else { Err(io::Error::from_raw_os_error(error)) }
}

/// Before 2.24, glibc's `posix_spawn` does not report that the program could not be run.
pub fn is_reliable() -> bool {
    static IS_RELIABLE: LazyLock<bool> = LazyLock::new(|| {
        // SAFETY: it gives a static C string.
        #[cfg(target_env = "gnu")]
        let version = unsafe { std::ffi::CStr::from_ptr(libc::gnu_get_libc_version()) }.to_str().unwrap_or_default();
        #[cfg(not(target_env = "gnu"))]
        let version = "2.24";
        version.split('.').map(|part| part.parse().unwrap_or(0)).ge([2, 24])
    });
    *IS_RELIABLE
}
