//! File contents that a run keeps, named by their hash.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::disk;
use super::error::{Result, WorkspaceError};
use crate::domain::changes::{Changes, FileChange};
use crate::domain::digest;
use crate::sys::files::{self, Durability};

const FOLDER: &str = "blobs";
pub(super) const PATCH_FOLDER: &str = "patches";
pub(super) const IGNORED_FOLDER: &str = "ignored";

/// The files, from the run's folder, that these changes refer to.
pub fn names(changes: &[FileChange]) -> BTreeSet<PathBuf> {
    let versions = changes.iter().flat_map(|change| [&change.old, &change.new]).flatten();
    versions.map(|version| Path::new(FOLDER).join(&version.blob)).collect()
}

/// An attempt's blobs, patch and ignored files. An old version that held a credential has a name,
/// but no file.
pub fn stored_with(changes: &Changes) -> impl Iterator<Item = PathBuf> {
    let others = changes.patch.iter().chain(&changes.ignored);
    names(&changes.files).into_iter().chain(others.map(Into::into))
}

/// Whether a path from the run's folder is that of a blob, a patch or an ignored file.
pub fn is_stored_name(name: &Path) -> bool {
    name.parent().is_some_and(|folder| {
        folder.starts_with(IGNORED_FOLDER)
            || [FOLDER, PATCH_FOLDER].map(Path::new).contains(&folder)
    })
}

pub struct Blobs(PathBuf);

impl Blobs {
    pub fn of(run_dir: &Path) -> Self {
        Self(run_dir.join(FOLDER))
    }

    pub fn path(&self, blob: &str) -> PathBuf {
        self.0.join(blob)
    }

    pub fn put(&self, bytes: &[u8]) -> Result<String> {
        let blob = digest(bytes);
        let path = self.path(&blob);
        if !path.exists() {
            disk::store(&path, bytes, files::PRIVATE, Durability::Synced)?;
        }
        Ok(blob)
    }

    /// The bytes are checked against their hash, since they may replace a file of the user's.
    pub fn get(&self, blob: &str) -> Result<Vec<u8>> {
        let path = self.path(blob);
        let bytes = fs::read(&path).map_err(WorkspaceError::at(&path))?;
        if digest(&bytes) != blob {
            return Err(WorkspaceError::Io(path, io::Error::other("it is damaged")));
        }
        Ok(bytes)
    }

    pub fn sync(&self) -> Result<()> {
        disk::sync_folder(&self.0)
    }
}
