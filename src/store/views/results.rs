//! Each item's result, rebuilt from the journal.

use std::io;
use std::path::PathBuf;

use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;

use crate::domain::changes::{Changes, Edits};
use crate::domain::counts::Status;
use crate::domain::is_default;
use crate::domain::outcome::{Outcome, Reason, Usage};
use crate::domain::review::Review;
use crate::store::journal::Journal;
use crate::store::ledger::ItemState;
use crate::store::live::activity::LiveAttempts;
use crate::store::{StoreError, jsonl};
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
    /// The answer is to a task that has since been replaced.
    #[serde(skip_serializing_if = "is_default")]
    pub earlier_task: bool,
    /// The last turn has not passed, so the answer is that of the last one that did.
    #[serde(skip_serializing_if = "is_default")]
    pub earlier_turn: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent: Option<String>,
    /// Only a running item has `activity` and `seconds`.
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
    #[serde(skip_serializing_if = "Option::is_none")]
    pub review: Option<Review>,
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
    pub branch: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub suppressions: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub patch_file: Option<String>,
    /// The kept copies of new files that git ignores, which are never merged.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ignored_files: Vec<String>,
    /// A reply leaves these out, since it has the warnings of all items together.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// Only a reply fills this in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub diff: Option<String>,
}

impl ItemResult {
    pub fn of(journal: &Journal, index: usize) -> Result<Self, StoreError> {
        let ledger = &journal.ledger;
        let item = journal.item(index)?.text(&ledger.header.columns).into_owned();
        let state = &ledger.items[index];
        let outcome = outcome_to_show(journal, state)?;
        let has_edits_to_show = outcome.changes.is_some() || state.turns().count() > 1;
        let edits = if has_edits_to_show { state.edits() } else { None };
        let changes = if edits.is_some() { journal.all_changes(index)? } else { Vec::new() };
        let in_run_dir = |name: &String| journal.dir.join(name).to_string_lossy().into_owned();
        let seconds_since = |launch| {
            let tenths = Timestamp::now().duration_since(launch).as_millis().max(0) / 100;
            tenths as f64 / 10.0
        };
        let agent = ledger.provenance.agent_name(state).map(str::to_owned);
        Ok(Self {
            index,
            item,
            status: state.status(),
            attempts: state.attempts,
            turns: state.turn_count(),
            reused: state.turn.is_reused,
            earlier_task: ledger.answers_earlier_task(index),
            earlier_turn: state.fallback_turn().is_some(),
            agent: if ledger.pass.agents.len() > 1 { agent } else { None },
            activity: None,
            seconds: ledger.launch_time(index).map(seconds_since),
            node: ledger.provenance.node(state).map(str::to_owned),
            reason: state.failure_reason(),
            detail: outcome.failure().map(|failure| failure.detail.clone()),
            answer: outcome.answer,
            truncated: outcome.truncated,
            result: outcome.result,
            review: outcome.review,
            usage: state.usage.get(),
            session_id: outcome.session_id,
            answered_by: outcome.answered_by.map(|answerer| answerer.model),
            changed_files: edits.map(|_| Changes::paths_of(&changes)),
            edits,
            branch: state.branch().map(str::to_owned),
            suppressions: changes.iter().map(|turn| turn.suppressions).sum(),
            patch_file: changes.iter().rev().find_map(|turn| turn.patch.as_ref()).map(in_run_dir),
            ignored_files: changes.iter().flat_map(|turn| &turn.ignored).map(in_run_dir).collect(),
            warnings: outcome.warnings,
            diff: None,
        })
    }

    /// Adds what the item is doing, if it is running.
    pub fn with_activity(mut self, attempts: &LiveAttempts) -> Self {
        if let Some(live) = attempts.get(&self.index) {
            self.activity = Some(live.activity.clone()).filter(|line| !line.is_empty());
            self.usage.add(live.usage);
        }
        self
    }
}

fn outcome_to_show(journal: &Journal, state: &ItemState) -> Result<Outcome, StoreError> {
    let has_ended = !matches!(state.status(), Status::Running | Status::Pending);
    let mut outcome = match journal.attempt_at(state.last_end_at())? {
        Some(end) if has_ended && end.attempt >= state.turn.origin.attempt => end.outcome,
        // An earlier attempt says nothing about one that is under way or was cut off.
        _ => Outcome::default(),
    };
    if let Some(passed) = journal.attempt_at(state.fallback_turn().and_then(|turn| turn.end_at))? {
        outcome.answer = passed.outcome.answer;
        outcome.truncated = passed.outcome.truncated;
        outcome.result = passed.outcome.result;
    }
    Ok(outcome)
}

pub fn all(journal: &Journal) -> impl Iterator<Item = Result<ItemResult, StoreError>> {
    (0..journal.ledger.items.len()).map(|index| ItemResult::of(journal, index))
}

/// Brings `results.jsonl` up to date and returns its path.
pub fn write_file(journal: &Journal) -> Result<PathBuf, StoreError> {
    let path = journal.dir.join(RESULTS);
    // The file takes the time of the last record that it covers. A crash changes
    // statuses with no new record, so only a pass that ended is trusted.
    let covered = std::time::UNIX_EPOCH + journal.ledger.updated.as_duration().unsigned_abs();
    let is_settled = !journal.ledger.is_running() && !journal.ledger.was_cut_short();
    let modified = path.metadata().and_then(|meta| meta.modified());
    if is_settled && modified.is_ok_and(|time| time == covered) {
        return Ok(path);
    }
    files::write_atomically(&path, files::PRIVATE, Durability::Rebuildable, |file| {
        for result in all(journal) {
            file.write_all(&jsonl::encode(&result.map_err(io::Error::other)?)?)?;
        }
        Ok(())
    })
    .and_then(|()| std::fs::File::open(&path)?.set_modified(covered))
    .map_err(StoreError::at(&path))?;
    Ok(path)
}
