//! Each item's result, rebuilt from the journal.

use std::io;
use std::path::PathBuf;

use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;

use super::journal::Journal;
use super::live::LiveAttempts;
use super::{StoreError, jsonl};
use crate::domain::changes::{Changes, Edits};
use crate::domain::counts::Status;
use crate::domain::is_default;
use crate::domain::outcome::{Outcome, Reason, Usage};
use crate::sys::files::{self, Durability};

pub const RESULTS: &str = "results.jsonl";

#[derive(Debug, Clone, Serialize)]
pub struct ItemResult {
    pub index: usize,
    pub item: String,
    pub status: Status,
    pub attempts: u32,
    pub turns: usize,
    #[serde(skip_serializing_if = "is_default")]
    pub reused: bool,
    /// It answers a task that has since been replaced.
    #[serde(skip_serializing_if = "is_default")]
    pub earlier_task: bool,
    /// Its last turn has not passed, so its answer is that of the last one that did.
    #[serde(skip_serializing_if = "is_default")]
    pub earlier_turn: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent: Option<String>,
    /// These two are there while it runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub activity: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seconds: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<Reason>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub answer: String,
    #[serde(skip_serializing_if = "is_default")]
    pub truncated: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result: Option<Value>,
    #[serde(skip_serializing_if = "is_default")]
    pub usage: Usage,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session_id: Option<String>,
    /// The model, as the agent reported it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub answered_by: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub changed_files: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub edits: Option<Edits>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub patch_file: Option<String>,
    /// The kept copies of new files that git ignores, which are never merged.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ignored_files: Vec<String>,
    /// Filled in for a reply only.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub diff: Option<String>,
}

impl Journal {
    pub fn result(&self, index: usize) -> Result<ItemResult, StoreError> {
        let item = self.item(index)?.text(&self.ledger.header.columns).into_owned();
        let entry = self.ledger.entries[index];
        // An earlier attempt says nothing about one that is under way or was cut off.
        let last = self.last_attempt(index)?;
        let is_current = |attempt| {
            !matches!(entry.status(), Status::Running | Status::Pending)
                && (attempt >= entry.attempts || entry.is_restored)
        };
        let mut outcome = last
            .filter(|end| is_current(end.attempt))
            .map_or_else(Outcome::default, |end| end.outcome);
        let passed = self.ledger.earlier_turn(index);
        if let Some(end) = self.attempt_at(passed.and_then(|turn| turn.last_end_at))? {
            let Outcome { answer, truncated, result, .. } = end.outcome;
            outcome = Outcome { answer, truncated, result, ..outcome };
        }
        let has_changes = outcome.changes.is_some() || self.ledger.turns.contains_key(&index);
        let edits = entry.edits().filter(|_| has_changes);
        let changes = edits.map(|_| self.all_changes(index)).transpose()?;
        let launched = self.ledger.launch_times.get(&index);
        Ok(ItemResult {
            turns: self.ledger.turns_of(index),
            reused: entry.is_reused,
            earlier_task: self.ledger.answers_earlier_task(index),
            earlier_turn: passed.is_some(),
            agent: (self.ledger.agent_of(index).map(str::to_owned))
                .filter(|_| self.ledger.pass.agents.len() > 1),
            activity: None,
            seconds: launched
                .map(|at| Timestamp::now().duration_since(*at).as_millis().max(0) / 100)
                .map(|tenths| tenths as f64 / 10.0),
            node: self.ledger.node_of(index).map(str::to_owned),
            index,
            item,
            status: entry.status(),
            attempts: entry.attempts,
            reason: entry.failed_for(),
            detail: outcome.failure().map(|failure| failure.detail.clone()),
            edits,
            patch_file: (changes.iter().flatten().rev())
                .find_map(|changes| changes.patch.as_ref())
                .map(|name| self.dir.join(name).to_string_lossy().into_owned()),
            ignored_files: (changes.iter().flatten().flat_map(|changes| &changes.ignored))
                .map(|name| self.dir.join(name).to_string_lossy().into_owned())
                .collect(),
            changed_files: changes.map(|changes| Changes::paths_of(&changes)),
            diff: None,
            answer: outcome.answer,
            truncated: outcome.truncated,
            result: outcome.result,
            usage: entry.usage,
            session_id: outcome.session_id,
            answered_by: outcome.answered_by.map(|answerer| answerer.model),
        })
    }

    /// With what it is doing, if it runs.
    pub fn live_result(
        &self,
        index: usize,
        live_attempts: &LiveAttempts,
    ) -> Result<ItemResult, StoreError> {
        let mut result = self.result(index)?;
        if let Some(live_attempt) = live_attempts.get(&index) {
            result.activity = Some(live_attempt.activity.clone()).filter(|line| !line.is_empty());
            result.usage.add(live_attempt.usage);
        }
        Ok(result)
    }

    pub fn results(&self) -> impl Iterator<Item = Result<ItemResult, StoreError>> {
        (0..self.ledger.entries.len()).map(|index| self.result(index))
    }

    /// Brings `results.jsonl` up to date and returns its path.
    pub fn results_file(&self) -> Result<PathBuf, StoreError> {
        let path = self.dir.join(RESULTS);
        // The file takes the time of the last record that it covers. A crash changes
        // statuses with no new record, so only a pass that ended is trusted.
        let covered = std::time::UNIX_EPOCH + self.ledger.updated.as_duration().unsigned_abs();
        let is_settled = !self.ledger.is_running && !self.ledger.was_cut_short();
        if is_settled
            && path.metadata().and_then(|meta| meta.modified()).is_ok_and(|time| time == covered)
        {
            return Ok(path);
        }
        files::write_atomically(&path, files::PRIVATE, Durability::Rebuildable, |file| {
            self.results().try_for_each(|result| {
                file.write_all(&jsonl::encode(&result.map_err(io::Error::other)?)?)
            })
        })
        .and_then(|()| std::fs::File::open(&path)?.set_modified(covered))
        .map_err(StoreError::at(&path))?;
        Ok(path)
    }
}
