//! The few system calls that the library makes. Each gives a negative error number if it fails.

use core::arch::asm;
use core::ffi::{c_char, c_int};

pub const AT_FDCWD: c_int = -100;
pub const AT_SYMLINK_NOFOLLOW: c_int = 0x100;
pub const O_WRONLY: c_int = 1;
pub const O_RDWR: c_int = 2;
pub const O_CREAT: c_int = 0o100;
pub const O_TRUNC: c_int = 0o1000;
pub const O_APPEND: c_int = 0o2000;
pub const O_CLOEXEC: c_int = 0o2000000;
pub const O_PATH: c_int = 0o10000000;
pub const ENOENT: c_int = 2;

/// The numbers on x86-64, and on 64-bit Arm.
const fn number(x86: usize, arm: usize) -> usize {
    if cfg!(target_arch = "x86_64") { x86 } else { arm }
}

const CLOCK_GETTIME: usize = number(228, 113);
const CLOSE: usize = number(3, 57);
const EXIT_GROUP: usize = number(231, 94);
const FSTAT: usize = number(5, 80);
pub const FSTATAT: usize = number(262, 79);
const GETCWD: usize = number(79, 17);
const GETRLIMIT: usize = number(97, 163);
const MMAP: usize = number(9, 222);
const OPENAT: usize = number(257, 56);
const READLINKAT: usize = number(267, 78);
pub const RENAMEAT2: usize = number(316, 276);
pub const STATX: usize = number(332, 291);
const WRITEV: usize = number(20, 66);

/// # Safety
/// The arguments must be valid for that call.
pub unsafe fn call(number: usize, [a, b, c, d, e]: [usize; 5]) -> isize {
    let result;
    #[cfg(target_arch = "x86_64")]
    unsafe {
        asm!("syscall", inlateout("rax") number => result, in("rdi") a, in("rsi") b, in("rdx") c, in("r10") d,
            in("r8") e, in("r9") 0usize, lateout("rcx") _, lateout("r11") _, options(nostack));
    }
    #[cfg(target_arch = "aarch64")]
    unsafe {
        asm!("svc 0", in("x8") number, inlateout("x0") a => result, in("x1") b, in("x2") c, in("x3") d, in("x4") e, in("x5") 0usize,
            options(nostack));
    }
    result
}

/// `struct stat`, as words.
#[derive(Clone, Copy, Default)]
pub struct Status([u64; 18]);

impl Status {
    pub fn of(descriptor: c_int) -> Option<Self> {
        let mut status = Self::default();
        // SAFETY: the buffer is as large as the kernel's structure.
        (unsafe { call(FSTAT, [descriptor as usize, &raw mut status as usize, 0, 0, 0]) } == 0).then_some(status)
    }

    pub fn at(folder: c_int, path: *const c_char) -> Option<Self> {
        let mut status = Self::default();
        // SAFETY: as above, and the kernel checks the path's address.
        let result = unsafe { call(FSTATAT, [folder as usize, path as usize, &raw mut status as usize, 0, 0]) };
        (result == 0).then_some(status)
    }

    pub fn is_file(&self) -> bool {
        self.0[number(3, 2)] & 0o170000 == 0o100000
    }

    /// As `/dev/null` is.
    pub fn is_device(&self) -> bool {
        self.0[number(3, 2)] & 0o170000 == 0o020000
    }

    pub fn inode(&self) -> u64 {
        self.0[1]
    }

    pub fn size(&self) -> i64 {
        self.0[6] as i64
    }

    pub fn mtime(&self) -> i64 {
        nanoseconds([self.0[11] as i64, self.0[12] as i64])
    }
}

fn nanoseconds([seconds, rest]: [i64; 2]) -> i64 {
    seconds.saturating_mul(1_000_000_000).saturating_add(rest)
}

/// By the clock that files get their times from.
pub fn now() -> i64 {
    const CLOCK_REALTIME_COARSE: usize = 5;
    let mut time = [0; 2];
    // SAFETY: the buffer is a `timespec`.
    unsafe { call(CLOCK_GETTIME, [CLOCK_REALTIME_COARSE, &raw mut time as usize, 0, 0, 0]) };
    nanoseconds(time)
}

/// Writes the path of an open folder, or of the working folder, to `buffer`. Gives its length.
///
/// # Safety
/// `buffer` must have room for `size` bytes.
pub unsafe fn path_of(folder: c_int, buffer: *mut u8, size: usize) -> Option<usize> {
    if folder == AT_FDCWD {
        let length = unsafe { call(GETCWD, [buffer as usize, size, 0, 0, 0]) };
        return usize::try_from(length - 1).ok();
    }
    let mut link = *b"/proc/self/fd/\0\0\0\0\0\0\0\0\0\0\0";
    let digits = folder.checked_ilog10().unwrap_or(0) as usize + 1;
    let mut rest = folder;
    for digit in link.iter_mut().skip(14).take(digits).rev() {
        (*digit, rest) = (b'0' + (rest % 10) as u8, rest / 10);
    }
    let arguments = [AT_FDCWD as usize, link.as_ptr() as usize, buffer as usize, size, 0];
    usize::try_from(unsafe { call(READLINKAT, arguments) }).ok()
}

/// The path with all links followed.
pub fn real_path(folder: c_int, path: *const c_char, buffer: &mut [u8]) -> Option<&[u8]> {
    // SAFETY: the kernel checks the path's address, and the buffer has the size that is given.
    unsafe {
        let file = call(OPENAT, [folder as usize, path as usize, (O_PATH | O_CLOEXEC) as usize, 0, 0]);
        let file = usize::try_from(file).ok()?;
        let length = path_of(file as c_int, buffer.as_mut_ptr(), buffer.len());
        call(CLOSE, [file, 0, 0, 0, 0]);
        buffer.get(..length?)
    }
}

/// Appends the pieces in one write, so that those of other processes and threads don't come between them.
pub fn append(path: *const u8, pieces: [&[u8]; 3]) {
    const RLIMIT_FSIZE: usize = 1;
    const LONGEST_EVENT: u64 = 9000;
    let vectors = pieces.map(|piece| [piece.as_ptr() as usize, piece.len()]);
    let mut limits = [u64::MAX; 2];
    // SAFETY: the kernel checks the path's address, and the other pointers are to live locals.
    unsafe {
        let file = call(OPENAT, [AT_FDCWD as usize, path as usize, (O_WRONLY | O_APPEND | O_CLOEXEC) as usize, 0, 0]);
        if file < 0 {
            return;
        }
        // Writing past `ulimit -f` would kill the program.
        call(GETRLIMIT, [RLIMIT_FSIZE, &raw mut limits as usize, 0, 0, 0]);
        let has_room = |log: Status| log.size() as u64 + LONGEST_EVENT < limits[0];
        if limits[0] == u64::MAX || Status::of(file as c_int).is_some_and(has_room) {
            call(WRITEV, [file as usize, vectors.as_ptr() as usize, vectors.len(), 0, 0]);
        }
        call(CLOSE, [file as usize, 0, 0, 0, 0]);
    }
}

/// Null if there is none to be had.
pub fn zeroed_memory<T>() -> *mut T {
    const READ_AND_WRITE: usize = 3;
    const PRIVATE_AND_ANONYMOUS: usize = 0x22;
    // SAFETY: it takes no pointer.
    let address = unsafe { call(MMAP, [0, size_of::<T>(), READ_AND_WRITE, PRIVATE_AND_ANONYMOUS, usize::MAX]) };
    address.max(0) as *mut T
}

pub fn exit(status: usize) -> ! {
    loop {
        // SAFETY: it takes no pointer.
        unsafe { call(EXIT_GROUP, [status, 0, 0, 0, 0]) };
    }
}
