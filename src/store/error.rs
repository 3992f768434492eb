//! Why a record could not be read or written.

use std::io;
use std::path::{Path, PathBuf};

use crate::domain::refusal::Refusal;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("cannot use {}: {}", .0.display(), .1)]
    Io(PathBuf, io::Error),
    #[error("there is no run {0:?}; it never existed or has expired")]
    UnknownRun(String),
    #[error("there is no last run, since this project has had none")]
    NoRunYet,
    #[error("the run {0} is still running, and has one owner at a time")]
    Owned(String),
    #[error("{} is in format {}, which this release cannot read", .0.display(), .1)]
    NewerFormat(PathBuf, u32),
}

impl StoreError {
    pub fn at(path: &Path) -> impl FnOnce(io::Error) -> Self + '_ {
        move |error| Self::Io(path.to_owned(), error)
    }
}

impl From<StoreError> for Refusal {
    fn from(error: StoreError) -> Self {
        let (field, fix) = match error {
            StoreError::Io(..) => (
                "records",
                "Free some disk space, or point PARALLEL_STATE_DIR at a writable folder.",
            ),
            StoreError::UnknownRun(_) => (
                "run_id",
                "Use the run_id of an earlier reply, or \"last\". If it has expired, send its task and items as a new call.",
            ),
            StoreError::NoRunYet => ("run_id", "Leave run_id out to start one."),
            StoreError::Owned(_) => ("run_id", "Wait for it to end, or cancel it first."),
            StoreError::NewerFormat(..) => ("run_id", "Upgrade parallel-subagents."),
        };
        Self::new(field, error, fix)
    }
}
