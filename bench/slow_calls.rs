//! Preloaded, this adds a millisecond to each call that a network file system would have to answer.

use std::ffi::{c_char, c_void};
use std::time::Duration;

const RTLD_NEXT: *mut c_void = -1isize as *mut c_void;

unsafe extern "C" {
    fn dlsym(handle: *mut c_void, name: *const c_char) -> *mut c_void;
}

/// None of these takes more than five arguments, each of which fits a register.
type Call = unsafe extern "C" fn(usize, usize, usize, usize, usize) -> usize;

macro_rules! slow_down {
    ($($name:ident)*) => {$(
        /// # Safety
        /// As for the C function of this name.
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name(a: usize, b: usize, c: usize, d: usize, e: usize) -> usize {
            std::thread::sleep(Duration::from_millis(1));
            // SAFETY: the arguments go on unchanged, to the function that the caller meant.
            unsafe {
                let real = dlsym(RTLD_NEXT, concat!(stringify!($name), "\0").as_ptr().cast());
                std::mem::transmute::<*mut c_void, Call>(real)(a, b, c, d, e)
            }
        }
    )*};
}

slow_down!(statx stat stat64 lstat lstat64 fstatat fstatat64 access open open64 openat openat64 fopen fopen64 opendir);
slow_down!(mkdir rmdir unlink rename readlink fsync fdatasync);
