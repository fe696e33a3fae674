//! How a file is recognised.

use std::ffi::OsStr;
use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use bstr::BString;
use minicbor::{Decode, Encode};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3Default;

use super::{Digest, Digester, by_serde};

/// A source file larger than this is known by size and mtime alone, so that no run starts by reading terabytes.
const LARGEST_HASHED_SOURCE: u64 = 64 << 20;
const READ_SIZE: usize = 256 << 10;

pub fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

/// What one call to the file system tells. Times are in nanoseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode, Decode, Serialize, Deserialize)]
pub struct Stat {
    #[n(0)]
    pub size: u64,
    #[serde(with = "postcard::fixint::le")]
    #[n(1)]
    pub mtime: i64,
    #[serde(with = "postcard::fixint::le")]
    #[n(2)]
    pub ctime: i64,
}

impl From<&Metadata> for Stat {
    fn from(metadata: &Metadata) -> Self {
        let nanoseconds = |seconds: i64, rest: i64| seconds.saturating_mul(1_000_000_000).saturating_add(rest);
        Self {
            size: metadata.len(),
            mtime: nanoseconds(metadata.mtime(), metadata.mtime_nsec()),
            ctime: nanoseconds(metadata.ctime(), metadata.ctime_nsec()),
        }
    }
}

impl Stat {
    /// Follows links, but describes a dangling one rather than calling it absent.
    pub fn metadata(path: &[u8]) -> io::Result<Metadata> {
        let own = fs::symlink_metadata(as_path(path))?;
        Ok(if own.is_symlink() { fs::metadata(as_path(path)).unwrap_or(own) } else { own })
    }

    pub fn of(path: &[u8]) -> Option<Self> {
        Self::metadata(path).ok().as_ref().map(Self::from)
    }

    /// Has a network file system forget what it knew of `path`, which another machine may have written since.
    ///
    /// Opening a file makes NFS ask its server about it, and opening a folder does that for the names in it.
    pub fn refresh(path: &[u8]) {
        Self::refresh_path(as_path(path));
    }

    pub fn refresh_path(path: &Path) {
        let is_reached = |path: &Path| match fs::metadata(path) {
            Ok(it) if it.is_dir() => fs::read_dir(path).is_ok(),
            // Opening a pipe or a device could wait for ever.
            Ok(it) => !it.is_file() || File::open(path).is_ok(),
            Err(_) => false,
        };
        let upward = path.ancestors().map(|it| if it.as_os_str().is_empty() { Path::new(".") } else { it });
        let unreached: Vec<&Path> = upward.take_while(|path| !is_reached(path)).collect();
        let _ = unreached.into_iter().rev().all(is_reached);
    }

    pub fn looks_like(&self, other: &Stat) -> bool {
        self.size == other.size && self.mtime == other.mtime
    }

    pub fn is_small(&self) -> bool {
        self.size <= LARGEST_HASHED_SOURCE
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode, Decode, Serialize, Deserialize)]
pub struct Stamp {
    #[n(0)]
    pub stat: Stat,
    #[n(1)]
    pub content: Digest,
}

/// A file as it was at some moment.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode, Serialize, Deserialize)]
pub struct Seen {
    #[cbor(n(0), with = "by_serde")]
    pub path: BString,
    #[n(1)]
    pub stamp: Stamp,
}

impl Stamp {
    /// Reads the whole file.
    pub fn by_content(path: &[u8], metadata: &Metadata) -> io::Result<Self> {
        let content = if metadata.is_file() {
            hash_file(as_path(path), metadata.len())?
        } else {
            // Opening a pipe or a device could wait for ever.
            Digest::of(fs::read_link(as_path(path)).unwrap_or_default().as_os_str().as_bytes())
        };
        Ok(Self { stat: metadata.into(), content })
    }

    /// Reads the file only if it is small.
    pub fn of_source(path: &[u8], metadata: &Metadata) -> io::Result<Self> {
        let stat = Stat::from(metadata);
        if stat.is_small() {
            return Self::by_content(path, metadata);
        }
        Ok(Self::by_time(stat))
    }

    fn by_time(stat: Stat) -> Self {
        // Whole seconds, since copying to another file system may keep no more.
        let seconds = stat.mtime.div_euclid(1_000_000_000);
        Self { stat, content: Digester::default().number(stat.size).number(seconds as u64).finish() }
    }

    /// Whether its content was never read.
    pub fn is_by_time(&self) -> bool {
        *self == Self::by_time(self.stat)
    }

    /// Whether `now` shows the same file without a look inside.
    pub fn vouches_for(&self, now: &Stat) -> bool {
        self.stat.looks_like(now) && (self.stat.ctime == now.ctime || !now.is_small())
    }
}

fn hash_file(path: &Path, size: u64) -> io::Result<Digest> {
    if size == 0 {
        return Ok(Digest::of(&[]));
    }
    let mut file = File::open(path)?;
    let mut buffer = vec![0; READ_SIZE.min(size as usize)];
    if size < READ_SIZE as u64 {
        file.read_exact(&mut buffer)?;
        return Ok(Digest::of(&buffer));
    }
    let mut hasher = Xxh3Default::new();
    loop {
        match file.read(&mut buffer)? {
            0 => return Ok(hasher.digest128().into()),
            count => hasher.update(&buffer[..count]),
        }
    }
}
