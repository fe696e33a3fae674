//! What the preloaded library and the worker agree on. Both compile this file.

/// The path of the task's log. The library lies in the same folder, unless nothing can be run from there.
pub const LOG_VARIABLE: &str = "FLOW_WATCH_LOG";
/// The project's folder, with a slash at its end.
pub const ROOT_VARIABLE: &str = "FLOW_WATCH_ROOT";
/// The programs that would carry `LD_PRELOAD` to where the library isn't, with spaces between them.
pub const LAUNCHERS_VARIABLE: &str = "FLOW_WATCH_LAUNCHERS";
/// How the library's name ends.
pub const LIBRARY_NAME: &str = "flow-watch.so";

pub const HEADER_SIZE: usize = 32;
/// Starts each event, so that the worker notices a log that was cut.
pub const MARK: u8 = 0xf1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Action {
    Read,
    /// Made the file or folder, or emptied the file.
    Created,
    /// Opened a file that has content, to write to it.
    Modified,
    /// Opened a file to add to its end, as to a log.
    Appended,
    Removed,
    /// Renamed a file. The two events have its inode.
    MovedFrom,
    MovedTo,
    /// Looked for it, and found nothing.
    Missed,
    /// Asked again about what it had missed, and found it.
    Found,
    Listed,
    /// As `Listed`, by a shell, which expands a wildcard.
    ListedByShell,
    /// As `Listed`, in the way that Python and `javac` look for modules.
    ListedForImport,
    /// As `Listed`, by a `find` that prints to the task's log.
    ListedForDisplay,
    /// As `Listed`, by a program such as `tar` that takes all there is.
    ListedWhole,
    /// Called `glob` with this pattern.
    Globbed,
    /// Is about to run the program. The path may be a name to look for on the `PATH`.
    Starting,
    /// As `Starting`, with an environment that leaves the library out.
    StartingUnwatched,
    /// This process is that program.
    Running,
}

impl Action {
    /// By their numbers.
    pub const ALL: [Self; Self::Running as usize + 1] = {
        use Action::*;
        [
            Read,
            Created,
            Modified,
            Appended,
            Removed,
            MovedFrom,
            MovedTo,
            Missed,
            Found,
            Listed,
            ListedByShell,
            ListedForImport,
            ListedForDisplay,
            ListedWhole,
            Globbed,
            Starting,
            StartingUnwatched,
            Running,
        ]
    };
}

/// It is followed by the folder that the path starts from, which is empty for an absolute path, and by the path.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Header {
    pub mark: u8,
    pub action: u8,
    pub folder_length: u16,
    pub path_length: u32,
    /// For a listing, this is the time of it.
    pub size: i64,
    /// In nanoseconds.
    pub mtime: i64,
    pub inode: u64,
}

const _: () = assert!(size_of::<Header>() == HEADER_SIZE);
