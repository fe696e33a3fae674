// MERGE: move to plan/paths.rs, beside `folders_above`.

use crate::plan::folders_above;

/// `path`, then the folders that it lies in, nearest first.
pub fn path_and_folders(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    [path].into_iter().chain(folders_above(path))
}
