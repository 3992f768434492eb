//! Taking turns at a project, with every server whose project overlaps it.
//!
//! The folders themselves are locked, since all servers see them and no lock file is left behind.
//! The project's lock is exclusive, and the locks of the folders above it are shared.

use std::fs::{File, TryLockError};
use std::path::Path;
use std::time::{Duration, Instant};
use std::{io, thread};

use crate::sys::files;
use crate::workspace::error::{Result, WorkspaceError};

/// Polls for locks, since the kernel has no lock with a timeout.
pub struct Locker<'a> {
    pub project: &'a Path,
    pub since: Instant,
    pub timeout: Duration,
}

impl Locker<'_> {
    /// The inner error is a file system's refusal to lock at all.
    pub fn wait_for(
        &self,
        attempt: impl Fn() -> std::result::Result<(), TryLockError>,
    ) -> Result<io::Result<()>> {
        loop {
            let waited = self.since.elapsed();
            match attempt() {
                Err(TryLockError::WouldBlock) if waited >= self.timeout => {
                    return Err(WorkspaceError::Busy(self.project.to_owned()));
                }
                Err(TryLockError::WouldBlock) => thread::sleep(
                    (waited / 8).clamp(Duration::from_micros(200), Duration::from_millis(5)),
                ),
                done => return Ok(done.map_err(Into::into)),
            }
        }
    }

    /// Locks from the top down, so no two servers wait for each other. `fallback` is the file
    /// to lock on a network file system, which refuses an exclusive lock on a folder.
    pub fn lock_folders(&self, fallback: &Path) -> Result<Vec<File>> {
        let above: Vec<_> = self.project.ancestors().skip(1).collect();
        let mut held = Vec::new();
        for folder in above.into_iter().rev().filter_map(|path| File::open(path).ok()) {
            if self.wait_for(|| folder.try_lock_shared())?.is_ok() {
                held.push(folder);
            }
        }
        let mut own = File::open(self.project).map_err(WorkspaceError::at(self.project))?;
        if self.wait_for(|| own.try_lock())?.is_err() {
            own = files::create_private_dir(files::parent(fallback))
                .and_then(|()| files::open_private_append(fallback))
                .map_err(WorkspaceError::at(fallback))?;
            self.wait_for(|| own.try_lock())?.map_err(WorkspaceError::at(fallback))?;
        }
        held.push(own);
        Ok(held)
    }
}
