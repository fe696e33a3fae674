//! What manager and worker write down: task specs, results, file stamps, and their encoding.

mod digest;
mod encoding;
mod frame;
mod job;
mod output;
mod stamp;
mod task;

pub use crate::ambient::now_ms;
pub use digest::{Digest, Digester};
pub use encoding::{Record, by_serde, cbor_in, decode, encode};
pub use frame::{Appender, Follower, create_folder, frame_at, private_file};
pub use job::{Chunk, JobFiles, JobNumber, Order, Report, Terms, fits_in_time};
pub use output::{OutputKind, OutputSpec, Written, entries_of, is_for_want_of_room, remove_tree, set_aside};
pub use stamp::{Seen, Stamp, Stat, as_path};
pub use task::{Attempt, Ended, Fingerprint, InputSpec, Outcome, Script, Software, TaskResult, TaskSpec, Usage};

/// The folder that holds all of a project's state.
pub const STATE_FOLDER: &str = ".flow";

/// Stands in a script for the task's scratch folder, which only the node can choose.
pub const TMP_PLACEHOLDER: &str = "/flow-tmp-5c1e0d7b9a3f4e62";
