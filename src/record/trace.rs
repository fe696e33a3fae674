//! What a task was seen to use without declaring it.

use bstr::BString;
use minicbor::{Decode, Encode};

use super::{Digest, Seen, Stamp, Wildcard, by_serde};

/// What a worker needs to watch a task.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct WatchSpec {
    /// Those in the script's text that may name inputs.
    #[n(0)]
    pub wildcards: Vec<Wildcard>,
    /// Those that only remove or show files. They explain why a folder was listed.
    #[n(1)]
    pub other_wildcards: Vec<Wildcard>,
    /// Those that the script names, with their values in the manager.
    #[n(2)]
    pub variables: Vec<Variable>,
    /// Where the workflow's `bin` folder is, or would be.
    #[cbor(n(3), with = "by_serde")]
    pub bin: BString,
    /// Its step has no loop.
    #[n(4)]
    pub is_only_task: bool,
    #[n(5)]
    pub has_many_nodes: bool,
    /// The trace of the attempts whose checkpoint this one goes on from.
    #[n(6)]
    pub earlier: Option<Trace>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Trace {
    /// The id of the set that has its software.
    #[n(0)]
    pub software: Digest,
    /// The ids of further sets. The ledger stores each once, however many tasks have it.
    #[n(1)]
    pub shared: Vec<Digest>,
    #[n(2)]
    pub variables: Vec<Variable>,
    /// The few things that only this task used.
    #[n(3)]
    pub own: Option<Box<ReadSet>>,
}

impl Trace {
    pub fn set_ids(&self) -> impl Iterator<Item = Digest> {
        [self.software].into_iter().chain(self.shared.iter().copied())
    }
}

/// Paths are in their normal spelling.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct ReadSet {
    /// Read or run. One that changed while the task ran has the content [`ReadSet::UNKNOWN_CONTENT`].
    #[n(0)]
    pub files: Vec<Seen>,
    /// Looked for, and not found.
    #[cbor(n(1), with = "by_serde")]
    pub missing: Vec<BString>,
    /// Folders that were listed for no known pattern. The task comes after those that write into them.
    #[cbor(n(2), with = "by_serde")]
    pub listed: Vec<BString>,
    #[n(3)]
    pub wildcards: Vec<Matches>,
    #[n(4)]
    pub software: Vec<Installed>,
    /// The paths in `bin` at which a new program would take the place of one that was run.
    #[cbor(n(5), with = "by_serde")]
    pub not_in_bin: Vec<BString>,
    /// The programs that ran without being watched.
    #[cbor(n(6), with = "by_serde")]
    pub unwatched: Vec<BString>,
    /// The files that it read and then edited, as it left them.
    #[n(7)]
    pub edited: Vec<Seen>,
}

impl ReadSet {
    pub const UNKNOWN_CONTENT: Digest = Digest::MAX;

    pub fn id(&self) -> Digest {
        Digest::of(&minicbor::to_vec(self).unwrap_or_default())
    }

    /// How many paths it has, software aside.
    pub fn count(&self) -> usize {
        let names: usize = self.wildcards.iter().map(|matches| 1 + matches.names.len()).sum();
        self.files.len() + self.edited.len() + self.missing.len() + self.listed.len() + names
    }
}

/// What a wildcard matched when the task ran.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Matches {
    #[n(0)]
    pub wildcard: Wildcard,
    /// Sorted, and by their paths within its folder.
    #[cbor(n(1), with = "by_serde")]
    pub names: Vec<BString>,
    #[n(2)]
    pub evidence: Evidence,
}

/// How sure it is that a wildcard's matches matter to a task.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
#[cbor(index_only)]
pub enum Evidence {
    /// The task had the wildcard, or read all its matches.
    #[n(0)]
    Used,
    /// It listed them, and read none.
    #[n(1)]
    Names,
    /// It listed them, and read some. Only a new match that another step has made counts as a change.
    #[n(2)]
    Listed,
}

/// A program that a task ran, or a Python or R package that it loaded.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Installed {
    #[n(0)]
    pub name: String,
    /// For a package, that of the file which describes it.
    #[cbor(n(1), with = "by_serde")]
    pub path: BString,
    /// `None` inside a container's image.
    #[n(2)]
    pub stamp: Option<Stamp>,
    #[n(3)]
    pub version: Option<String>,
    /// What the version is known from, such as "conda package htslib".
    #[n(4)]
    pub origin: Option<String>,
}

/// An environment variable. Its value is not stored, since it may be private.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Variable {
    #[n(0)]
    pub name: String,
    /// `None` if it was not set.
    #[n(1)]
    pub hash: Option<Digest>,
}

impl Variable {
    pub fn new(name: &str, value: Option<&std::ffi::OsStr>) -> Self {
        Self { name: name.to_owned(), hash: value.map(|value| Digest::of(value.as_encoded_bytes())) }
    }

    /// As this process has it.
    pub fn current(name: &str) -> Self {
        Self::new(name, std::env::var_os(name).as_deref())
    }
}
