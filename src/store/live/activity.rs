//! What running items are doing. It is a file of its own, never synced, and may be missing or old.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::domain::outcome::Usage;
use crate::store::file;
use crate::store::ledger::{Ledger, Phase};
use crate::sys::files::Durability;

const LIVE: &str = "live.json";

/// One attempt so far. Its texts are masked.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct LiveAttempt {
    pub attempt: u32,
    pub activity: String,
    /// The last few lines.
    pub output: String,
    pub usage: Usage,
}

pub type LiveAttempts = BTreeMap<usize, LiveAttempt>;

/// With no running attempt, there is no file.
pub fn write(run_dir: &Path, attempts: &LiveAttempts) {
    let path = run_dir.join(LIVE);
    if attempts.is_empty() {
        return file::remove(&path);
    }
    let json = serde_json::to_vec(attempts).unwrap_or_default();
    if let Err(error) = file::write_private(&path, &json, Durability::Rebuildable) {
        tracing::debug!("live activity is not shown: {error}");
    }
}

/// Leaves out any attempt that the ledger does not have as running.
pub fn read(run_dir: &Path, ledger: &Ledger) -> LiveAttempts {
    let json = std::fs::read(run_dir.join(LIVE)).unwrap_or_default();
    let mut attempts: LiveAttempts = serde_json::from_slice(&json).unwrap_or_default();
    attempts.retain(|index, live| {
        let item = ledger.items.get(*index);
        item.is_some_and(|item| item.turn.phase == Phase::Running && item.attempts == live.attempt)
    });
    attempts
}
