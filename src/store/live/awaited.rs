//! Follow-ups whose results no caller has received, so that an identical call does not run twice.

use std::fs;
use std::path::{Path, PathBuf};

use crate::store::ledger::Ledger;
use crate::store::{StoreError, file};
use crate::sys::files::Durability;

const AWAITED: &str = "awaited";

#[derive(Debug)]
pub struct Awaited {
    path: PathBuf,
    /// The items that the follow-up went to.
    pub indexes: Vec<usize>,
}

impl Awaited {
    pub fn mark(run_dir: &Path, fingerprint: &str, indexes: &[usize]) -> Result<(), StoreError> {
        let path = run_dir.join(AWAITED).join(fingerprint);
        let json = serde_json::Value::from(indexes).to_string();
        file::write_private(&path, json.as_bytes(), Durability::Rebuildable)
    }

    pub fn find(run_dir: &Path, fingerprint: &str) -> Option<Self> {
        Self::read(run_dir.join(AWAITED).join(fingerprint))
    }

    pub fn all(run_dir: &Path) -> Vec<Self> {
        let entries = fs::read_dir(run_dir.join(AWAITED)).into_iter().flatten().flatten();
        entries.filter_map(|entry| Self::read(entry.path())).collect()
    }

    fn read(path: PathBuf) -> Option<Self> {
        Some(Self { indexes: serde_json::from_slice(&fs::read(&path).ok()?).ok()?, path })
    }

    pub fn is_under_way(&self, ledger: &Ledger) -> bool {
        self.indexes.iter().any(|index| ledger.is_under_way(*index))
    }

    pub fn mark_reply_delivered(&self) {
        file::remove(&self.path);
    }
}
