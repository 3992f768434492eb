//! `[limits] max_checks`. A permit is the lock on one of that many files, so it ends with its worker.

use std::fs::{File, TryLockError};
use std::io;
use std::time::Duration;

use super::protocol::CheckPermits;
use super::supervisor::Supervisor;
use super::verdict::interrupted;
use crate::domain::outcome::{Failure, Reason, Verdict};
use crate::sys::files;

const POLL_INTERVAL: Duration = Duration::from_millis(20);

impl CheckPermits {
    /// The permit lasts until the file is dropped.
    pub fn acquire(&self, supervisor: &mut Supervisor) -> Result<File, Verdict> {
        let broken = |error: io::Error| {
            let detail =
                format!("cannot take a turn to check in {}: {error}", self.folder.display());
            Verdict::Failed(Failure::new(Reason::SpawnError, detail))
        };
        loop {
            if let Some(permit) = self.try_take().map_err(broken)? {
                return Ok(permit);
            }
            if let Some(ending) = supervisor.pause(POLL_INTERVAL).map_err(broken)? {
                return Err(interrupted(ending, "the check", Duration::ZERO).unwrap_or_default());
            }
        }
    }

    fn try_take(&self) -> io::Result<Option<File>> {
        files::create_private_dir(&self.folder)?;
        for number in 0..self.count {
            let file = files::open_private_append(&self.folder.join(number.to_string()))?;
            match file.try_lock() {
                Ok(()) => return Ok(Some(file)),
                Err(TryLockError::WouldBlock) => {}
                Err(TryLockError::Error(error)) => return Err(error),
            }
        }
        Ok(None)
    }
}
