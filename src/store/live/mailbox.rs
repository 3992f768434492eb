//! Reaching a run's owner through the run's folder. Commands always go this way, and a stop does
//! if the owner is another process.
//!
//! A follow-up may hold a key that only the owner can recognise, so nothing stays here once it has
//! been read or given up.

use std::fs::{File, OpenOptions, TryLockError};
use std::io::{self, Read, Write};
use std::path::Path;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::domain::counts::StopReason;
use crate::domain::request::{Action, Command};
use crate::store::{StoreError, file, jsonl};
use crate::sys::files;

const MAILBOX: &str = "mailbox.jsonl";
const WAITERS: &str = "waiters";
/// An owner reads its mailbox five times a second, unless it is stuck or winding down.
const TIMEOUT: Duration = Duration::from_secs(5);
/// A new owner has a snapshot to take first.
const DETACH_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Control {
    /// A caller has started to wait for the run.
    Joined,
    /// The host cancelled the call: a timeout or the user's Esc, which look the same.
    Abandoned,
    Stop(StopReason),
    Request(Box<OwnerRequest>),
}

impl Control {
    /// A run that is leaving its host has no use for these.
    pub fn is_about_the_host(&self) -> bool {
        matches!(self, Self::Joined | Self::Abandoned | Self::Stop(StopReason::Interrupted))
    }
}

/// A command that the owner acknowledges or declines in the journal.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct OwnerRequest {
    pub id: String,
    /// By this time, the caller has been told that the command was not carried out.
    pub expires: Timestamp,
    pub command: Command,
}

impl OwnerRequest {
    pub fn new(command: Command) -> Self {
        let timeout = if command.action == Action::Detach { DETACH_TIMEOUT } else { TIMEOUT };
        Self { id: uuid::Uuid::new_v4().to_string(), expires: Timestamp::now() + timeout, command }
    }
}

pub fn post(run_dir: &Path, control: &Control) -> Result<(), StoreError> {
    jsonl::append_shared(&run_dir.join(MAILBOX), control).map_err(StoreError::at(run_dir))
}

/// Takes back a request that no owner has read.
pub fn withdraw(run_dir: &Path, id: &str) {
    let is_other = |line: &&[u8]| memchr::memmem::find(line, id.as_bytes()).is_none();
    let rewritten = open(&run_dir.join(MAILBOX)).and_then(|mut file| {
        file.lock()?;
        let posted = take_all(&file)?;
        let mut others = posted.split_inclusive(|byte| *byte == b'\n').filter(is_other);
        others.try_for_each(|line| file.write_all(line))
    });
    if let Err(error) = rewritten {
        tracing::debug!("cannot withdraw a request: {error}");
    }
}

fn open(path: &Path) -> io::Result<File> {
    OpenOptions::new().read(true).append(true).open(path)
}

/// The caller holds the file's lock, as those who post do.
fn take_all(mut file: &File) -> io::Result<Vec<u8>> {
    let mut posted = Vec::new();
    if file.read_to_end(&mut posted)? > 0 {
        file.set_len(0)?;
    }
    Ok(posted)
}

/// What the last owner never saw is not meant for the next.
pub fn clear(run_dir: &Path) {
    file::remove(&run_dir.join(MAILBOX));
}

/// Takes out what has been posted. Only the owner calls this.
pub fn collect(run_dir: &Path) -> Vec<Control> {
    let mailbox = open(&run_dir.join(MAILBOX)).ok().filter(|file| file.try_lock().is_ok());
    let Some(mailbox) = mailbox else { return Vec::new() };
    let posted = take_all(&mailbox).unwrap_or_default();
    file::unlock(&mailbox);
    posted.split(|byte| *byte == b'\n').flat_map(serde_json::from_slice).collect()
}

/// Shows that a caller is waiting. It is a shared lock, so it ends with its process.
pub struct Waiter(File);

impl Waiter {
    /// Returns `None` on a disk that cannot be written, where the run is about to stop anyway.
    pub fn register(run_dir: &Path) -> Option<Self> {
        let file = files::open_private_append(&run_dir.join(WAITERS)).ok()?;
        file.lock_shared().ok().map(|()| Self(file))
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        file::unlock(&self.0);
    }
}

pub fn has_waiters(run_dir: &Path) -> bool {
    files::open_private_append(&run_dir.join(WAITERS)).is_ok_and(|file| match file.try_lock() {
        Ok(()) => file.unlock().is_err(),
        Err(error) => matches!(error, TryLockError::WouldBlock),
    })
}
