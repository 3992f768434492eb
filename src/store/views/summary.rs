//! The run's summary, as a reply gives it.

use std::path::PathBuf;

use serde::Serialize;

use crate::domain::counts::Status;
use crate::domain::is_default;
use crate::domain::outcome::{Outcome, Reason};
use crate::store::journal::Journal;
use crate::store::{StoreError, write_private};
use crate::sys::files::Durability;

#[derive(Debug, Clone, Serialize)]
pub struct Summary {
    pub status: Status,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub answer: String,
    /// How many completed items the summary was given.
    pub covers: usize,
    pub launched: u32,
    /// A result has changed since the summary was made.
    #[serde(skip_serializing_if = "is_default")]
    pub stale: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub truncated: bool,
    /// Where the whole answer is, in a reply that cuts it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<PathBuf>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<Reason>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
}

impl Summary {
    /// Returns `None` for a run with no `combine`, or no items.
    pub fn of(journal: &Journal) -> Result<Option<Self>, StoreError> {
        let ledger = &journal.ledger;
        if ledger.pass.spec.combine.is_none() || ledger.items.is_empty() {
            return Ok(None);
        }
        let state = &ledger.summary;
        let is_coming = ledger.is_running() && ledger.pass.combines;
        let is_finished = state.is_finished(&ledger.pass);
        // A stale summary is still shown, unless it is unfinished or about to be replaced.
        if !state.is_for(&ledger.pass) || (state.is_stale && (!is_finished || is_coming)) {
            return Ok(Some(Self::without_answer(Status::Pending, 0)));
        }
        let outcome_of = |index| -> Result<Outcome, StoreError> {
            Ok(journal.last_attempt(index)?.map(|end| end.outcome).unwrap_or_default())
        };
        let has_failed = |index: &usize| {
            ledger.item_or_part(*index).is_some_and(|part| part.failure_reason().is_some())
        };
        let mut summary = Self::without_answer(Status::Failed, state.launches());
        if is_finished {
            let outcome = outcome_of(state.round().start)?;
            summary.status = Status::Completed;
            summary.answer = outcome.answer;
            summary.truncated = outcome.truncated;
            summary.covers = state.counts.completed;
            summary.stale = state.is_stale;
        } else if is_coming {
            summary.status = Status::Running;
        } else if let Some(failed) = state.round().find(has_failed) {
            let outcome = outcome_of(failed)?;
            summary.reason = outcome.failure().map(|failure| failure.reason);
            summary.detail = outcome.failure().map(|failure| failure.detail.clone());
        } else if state.dead_end.is_some() {
            summary.detail.clone_from(&state.dead_end);
        } else {
            summary.status = Status::Cancelled;
        }
        Ok(Some(summary))
    }

    fn without_answer(status: Status, launched: u32) -> Self {
        Self {
            status,
            answer: String::new(),
            covers: 0,
            launched,
            stale: false,
            truncated: false,
            file: None,
            reason: None,
            detail: None,
        }
    }

    /// Writes the whole answer to a file in the run's folder, and returns its path.
    pub fn save(&self, journal: &Journal) -> Result<PathBuf, StoreError> {
        let path = journal.dir.join("summary.txt");
        write_private(&path, self.answer.as_bytes(), Durability::Rebuildable)?;
        Ok(path)
    }
}
