//! Writing a merge into the user's tree so that it happens whole or not at all.
//!
//! Under the project's lock, a [`PendingMerge`] is saved, then the files are replaced, then the
//! run's journal records the merge, and last the saved file is removed. Whoever takes the lock
//! next and finds such a file rolls that merge back, unless the journal has it.

use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::lock::Locker;
use super::plan::Merge;
use super::tree::Tree;
use crate::config::Settings;
use crate::domain::changes::FileChange;
use crate::domain::digest;
use crate::store::StoreError;
use crate::store::journal::Journal;
use crate::sys::files::{self, Durability};
use crate::workspace::blobs::Blobs;
use crate::workspace::disk;
use crate::workspace::error::{Result, WorkspaceError};

const PENDING_FOLDER: &str = "merging";

/// The write-ahead record of a merge.
#[derive(Serialize, Deserialize)]
struct PendingMerge {
    id: String,
    project: PathBuf,
    run_dir: PathBuf,
    #[serde(rename = "steps")]
    file_ops: Vec<FileChange>,
}

pub struct ProjectLock {
    _held: Vec<File>,
    pending_path: PathBuf,
}

/// How long a call that must answer within the wait budget may wait for the lock.
pub fn lock_timeout(settings: &Settings) -> Duration {
    let half = settings.wait.map_or(Duration::MAX, |wait| wait / 2);
    half.clamp(Duration::from_millis(500), Duration::from_secs(20))
}

/// Waits for the lock, and settles any merge into these files that a crash cut short.
pub fn lock_project(project: &Path, state_dir: &Path, timeout: Duration) -> Result<ProjectLock> {
    let name = digest(project.as_os_str().as_bytes());
    let locker = Locker { project, since: Instant::now(), timeout };
    let held = locker.lock_folders(&state_dir.join("locks").join(&name))?;
    for (path, pending) in pending_merges(state_dir) {
        if !pending.project.starts_with(project) && !project.starts_with(&pending.project) {
            continue;
        }
        // Two projects inside the one that crashed may both get here.
        let Ok(claim) = File::open(&path) else { continue };
        if let Err(error) = locker.wait_for(|| claim.try_lock())? {
            tracing::debug!(%error, "settling an interrupted merge without a lock on its record");
        }
        if path.exists() {
            pending.keep_or_roll_back(pending.is_recorded()?, &path)?;
        }
    }
    Ok(ProjectLock { _held: held, pending_path: state_dir.join(PENDING_FOLDER).join(name) })
}

/// Settles every project's interrupted merge. If there is none, this costs one look-up.
pub fn recover(state_dir: &Path) {
    for (_, pending) in pending_merges(state_dir).filter(|(_, pending)| pending.project.is_dir()) {
        match lock_project(&pending.project, state_dir, Duration::ZERO) {
            // Whoever holds the lock is merging, or has settled it.
            Ok(_) | Err(WorkspaceError::Busy(_)) => {}
            Err(error) => tracing::warn!("cannot roll back an interrupted merge: {error}"),
        }
    }
}

fn pending_merges(state_dir: &Path) -> impl Iterator<Item = (PathBuf, PendingMerge)> {
    let paths = disk::entries(&state_dir.join(PENDING_FOLDER)).map(|entry| entry.path());
    paths.filter_map(|path| {
        let pending = serde_json::from_slice(&fs::read(&path).ok()?).ok()?;
        Some((path, pending))
    })
}

impl ProjectLock {
    /// Changes the tree. On an error the tree is rolled back, now or at the next lock.
    pub fn write(self, merge: &Merge, run_dir: &Path) -> Result<Written> {
        let pending = PendingMerge {
            id: uuid::Uuid::new_v4().to_string(),
            project: merge.tree.root.to_owned(),
            run_dir: run_dir.to_owned(),
            file_ops: merge.file_ops(),
        };
        tracing::debug!(merge = pending.id, files = pending.file_ops.len(), "writing a merge");
        let path = &self.pending_path;
        let json = serde_json::to_vec(&pending)
            .map_err(io::Error::from)
            .map_err(WorkspaceError::at(path))?;
        merge.tree.blobs.sync()?;
        disk::store(path, &json, files::PRIVATE, Durability::Synced)?;
        disk::sync_folder(files::parent(path))?;
        let written = Written { lock: self, pending };
        match merge.tree.apply_all(&written.pending.file_ops) {
            Ok(()) => {
                merge.tree.sync_folders(&written.pending.file_ops);
                Ok(written)
            }
            Err(error) => written.keep_or_roll_back(false).and(Err(error)),
        }
    }
}

/// A merge that is in the tree and not yet in the journal. It holds the project's lock.
pub struct Written {
    lock: ProjectLock,
    pending: PendingMerge,
}

impl Written {
    pub fn id(&self) -> &str {
        &self.pending.id
    }

    /// Keeps the merge if its record is on disk, and otherwise takes it back.
    pub fn keep_or_roll_back(self, is_recorded: bool) -> Result<()> {
        self.pending.keep_or_roll_back(is_recorded, &self.lock.pending_path)
    }
}

impl PendingMerge {
    fn keep_or_roll_back(&self, is_recorded: bool, saved_at: &Path) -> Result<()> {
        tracing::debug!(merge = self.id, is_rolled_back = !is_recorded, "settling a merge");
        if !is_recorded {
            self.roll_back()?;
        }
        fs::remove_file(saved_at).map_err(WorkspaceError::at(saved_at))
    }

    /// A journal that cannot be read may well have the merge, so nothing is settled until it can be.
    fn is_recorded(&self) -> Result<bool> {
        match Journal::read(&self.run_dir) {
            Ok(journal) => Ok(journal.ledger.merges.last_id == self.id),
            // The run was removed, and with it the contents that a rollback would restore.
            Err(StoreError::UnknownRun(_)) => Ok(true),
            Err(error) => Err(WorkspaceError::Unsettled(error)),
        }
    }

    /// A file that the user has changed since is left as it is.
    fn roll_back(&self) -> Result<()> {
        let tree = Tree { root: &self.project, blobs: Blobs::of(&self.run_dir) };
        for op in &self.file_ops {
            tree.clean_up(op);
        }
        // Reversing the operations needs no more disk than they did.
        for op in Tree::in_order(&self.file_ops).rev().map(FileChange::reversed) {
            if tree.has_version(&op.path, op.old.as_ref()).unwrap_or(false) {
                match tree.apply(&op) {
                    Ok(()) | Err(WorkspaceError::Conflict(..)) => {}
                    Err(error) => return Err(error),
                }
            }
        }
        Ok(())
    }
}
