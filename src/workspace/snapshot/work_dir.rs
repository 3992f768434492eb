//! The folder that holds one snapshot and its checkouts. It is locked while the snapshot is in use.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use crate::store::runs::WORK;
use crate::sys::files;
use crate::workspace::disk::entries;
use crate::workspace::error::{Result, WorkspaceError};

const LOCK: &str = "lock";
pub const SLOT_PREFIX: &str = "slot-";

pub fn create(state_dir: &Path) -> Result<(PathBuf, File)> {
    let dir = state_dir.join(WORK).join(&uuid::Uuid::new_v4().simple().to_string()[..10]);
    // The lock file gets its name only once it is locked, so that no sweep removes the folder.
    let lock = files::lock(&dir.join("new"))
        .and_then(|lock| fs::rename(dir.join("new"), dir.join(LOCK)).map(|()| lock));
    lock.and_then(|lock| Ok((dir.canonicalize()?, lock))).map_err(WorkspaceError::at(&dir))
}

pub fn checkouts_in(work_dir: &Path) -> Vec<PathBuf> {
    entries(work_dir)
        .filter(|entry| entry.file_name().to_string_lossy().starts_with(SLOT_PREFIX))
        .map(|entry| entry.path())
        .collect()
}

pub fn remove_if_unused(work_dir: &Path) {
    if checkouts_in(work_dir).is_empty()
        && let Err(error) = files::remove_tree(work_dir)
    {
        tracing::debug!(?work_dir, %error, "cannot remove a snapshot");
    }
}

/// Removes the snapshots of servers that were killed.
pub fn sweep(state_dir: &Path) {
    for dir in entries(&state_dir.join(WORK)).map(|entry| entry.path()) {
        if File::open(dir.join(LOCK)).is_ok_and(|lock| lock.try_lock().is_ok()) {
            remove_if_unused(&dir);
        }
    }
}
