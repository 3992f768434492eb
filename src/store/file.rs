//! The small files that are kept beside a journal.

use std::path::Path;

use super::StoreError;
use crate::sys::files::{self, Durability};

/// Replaces the file whole, so that no reader sees part of it. Its folder is made if need be.
pub fn write_private(path: &Path, bytes: &[u8], durability: Durability) -> Result<(), StoreError> {
    files::create_private_dir(files::parent(path))
        .and_then(|()| {
            files::write_atomically(path, files::PRIVATE, durability, |file| file.write_all(bytes))
        })
        .map_err(StoreError::at(path))
}

/// Removes a file that is no longer needed. One that stays does no harm, so a failure is only logged.
pub fn remove(path: &Path) {
    if let Err(error) = std::fs::remove_file(path)
        && error.kind() != std::io::ErrorKind::NotFound
    {
        tracing::debug!("cannot remove {}: {error}", path.display());
    }
}

/// Closing a file does not release its lock while a sync job or a starting child shares the descriptor.
pub fn unlock(file: &std::fs::File) {
    if let Err(error) = file.unlock() {
        tracing::debug!("cannot release a lock: {error}");
    }
}
