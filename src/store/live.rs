//! What running items are doing. It is a file of its own, never synced, and may be missing or old.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::entry::Phase;
use super::journal::Journal;
use crate::domain::outcome::Usage;
use crate::sys::files::{self, Durability};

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

/// Best effort. With no glimpse, there is no file.
pub fn write(run_dir: &Path, live_attempts: &LiveAttempts) {
    let path = run_dir.join(LIVE);
    let _ = match live_attempts.is_empty() {
        true => std::fs::remove_file(path),
        false => files::write_atomically(&path, files::PRIVATE, Durability::Rebuildable, |file| {
            Ok(serde_json::to_writer(file, live_attempts)?)
        }),
    };
}

impl Journal {
    /// Only those of attempts that the journal has as running.
    pub fn live_attempts(&self) -> LiveAttempts {
        let read = || serde_json::from_slice(&std::fs::read(self.dir.join(LIVE)).ok()?).ok();
        let mut live_attempts: LiveAttempts =
            self.ledger.is_running.then(read).flatten().unwrap_or_default();
        live_attempts.retain(|index, live_attempt| {
            let entry = self.ledger.entries.get(*index);
            entry.is_some_and(|entry| {
                entry.phase == Phase::Running && entry.attempts == live_attempt.attempt
            })
        });
        live_attempts
    }
}
