//! The library in `preload/`, as `build.rs` has compiled it, and the events that it writes.

// Each side uses a different part of it.
#[allow(dead_code)]
#[path = "preload/event.rs"]
mod event;

pub use event::{Action, LAUNCHERS_VARIABLE, LIBRARY_NAME, LOG_VARIABLE, ROOT_VARIABLE};
use event::{HEADER_SIZE, MARK};

/// Empty on a processor that it does not support.
pub const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/preload.so"));

/// The fields are those of [`event::Header`].
pub struct Event<'a> {
    pub action: Action,
    pub folder: &'a [u8],
    pub path: &'a [u8],
    pub size: i64,
    pub mtime: i64,
    pub inode: u64,
}

/// A write to the log was cut short, as on a full disk.
pub struct Damaged;

impl<'a> Event<'a> {
    /// Takes the first event off `log`. `None` if it is not whole yet.
    pub fn take(log: &mut &'a [u8]) -> Result<Option<Self>, Damaged> {
        let Some((header, rest)) = log.split_first_chunk::<HEADER_SIZE>() else { return Ok(None) };
        let words = header.as_chunks::<8>().0;
        let [mark, action, a, b, c, d, e, f] = words[0];
        let action = *Action::ALL.get(usize::from(action)).filter(|_| mark == MARK).ok_or(Damaged)?;
        let Some((folder, rest)) = rest.split_at_checked(u16::from_ne_bytes([a, b]).into()) else { return Ok(None) };
        let Some((path, rest)) = rest.split_at_checked(u32::from_ne_bytes([c, d, e, f]) as usize) else {
            return Ok(None);
        };
        *log = rest;
        let [size, mtime] = [words[1], words[2]].map(i64::from_ne_bytes);
        Ok(Some(Self { action, folder, path, size, mtime, inode: u64::from_ne_bytes(words[3]) }))
    }
}
