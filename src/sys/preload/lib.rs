//! The library that a worker preloads into a task's processes, to see which files they use.
//!
//! It is a crate of its own, which `build.rs` compiles. Each function in `hooks` calls the one that it replaces, and then
//! appends an event to the task's log. A program must behave as it does without the library, so:
//!
//! - Nothing here allocates or takes a lock. The hooks are safe in signal handlers, and after `fork` and `vfork`.
//! - System calls are made directly, which leaves `errno` alone and can't reach another library's hooks.
//! - The log is opened for each event, so a program finds no descriptor of ours, and may close all that it has.

#![no_std]

// Each side uses a different part of it.
#[allow(dead_code)]
mod event;
mod hooks;
mod kernel;
mod process;
mod report;
mod symbols;

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = process::on_load;

#[used]
#[unsafe(link_section = ".fini_array")]
static ON_EXIT: extern "C" fn() = process::report_libraries;

/// AddressSanitizer would otherwise refuse to start, because it is not the first library.
#[unsafe(no_mangle)]
extern "C" fn __asan_default_options() -> *const core::ffi::c_char {
    c"verify_asan_link_order=0".as_ptr()
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    kernel::exit(127)
}
