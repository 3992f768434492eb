//! What a reply says of `items_command`: how far the findings fell, and what may have cheated.

use std::collections::{BTreeSet, HashSet};

use serde::Serialize;

use crate::domain::changes::Edits;
use crate::domain::counts::Status;
use crate::domain::text::{counted, list, printable};
use crate::store::StoreError;
use crate::store::event::RoundsEnding;
use crate::store::journal::Journal;

const NAMES_BYTES: usize = 300;

#[derive(Debug, Serialize)]
pub struct FindingCounts {
    pub start: usize,
    pub now: usize,
    pub rounds: usize,
}

#[derive(Debug)]
pub struct FindingsView {
    pub counts: FindingCounts,
    /// The files that still have findings, and the text of the first few.
    pub left: Option<String>,
    /// What `next` starts with.
    pub note: String,
    /// The project has no finding, with the edits that have landed or are held.
    pub is_clean: bool,
}

impl FindingsView {
    pub fn of(journal: &Journal) -> Result<Option<Self>, StoreError> {
        let ledger = &journal.ledger;
        let state = &ledger.findings;
        let Some(&start) = state.counts.first() else { return Ok(None) };
        let has_edits =
            ledger.items.iter().any(|it| it.has_applied_edits() || it.edits() == Some(Edits::Held));
        let is_back_at_start = state.is_stale && !has_edits && !ledger.is_running();
        let survey =
            if is_back_at_start { journal.first_survey()? } else { journal.latest_survey()? };
        let is_stale = state.is_stale && !is_back_at_start;
        let now = survey.findings.count();
        let of_start = format!("{}, of {start} at the start", counted(now, "finding"));
        let verdict = match state.ending {
            _ if ledger.is_running() => format!("The last count was {of_start}."),
            _ if start == 0 => "items_command has no finding.".into(),
            _ if !ledger.pass.spec.edit => {
                format!("The run is read-only, so it leaves {}.", counted(now, "finding"))
            }
            _ if is_stale => format!(
                "NOT KNOWN to be done: edits have changed since the last count, which was {of_start}. \"retry\" counts again."
            ),
            _ if now == 0 && ledger.with_edits(Edits::Held).is_empty() => {
                "No finding is left.".into()
            }
            _ if now == 0 => "With the held edits, no finding is left.".into(),
            Some(RoundsEnding::FixedNothing) if !is_back_at_start => {
                format!("NOT DONE: {of_start}, and the last round fixed none.")
            }
            Some(RoundsEnding::Limit) if !is_back_at_start => {
                format!("NOT DONE: {of_start}, at the limit on rounds. \"retry\" runs more.")
            }
            _ => format!("NOT DONE: {of_start}."),
        };
        let files: Vec<_> =
            survey.findings.0.iter().map(|(file, ids)| format!("{file} ({})", ids.len())).collect();
        let left = (now > 0 && ledger.pass.spec.edit && !ledger.is_running())
            .then(|| printable(&format!("In {}:\n{}", list(&files, NAMES_BYTES), survey.sample)));
        let note = doubts(journal)?.into_iter().chain([verdict]).collect::<Vec<_>>().join(" ");
        let counts = FindingCounts { start, now, rounds: state.rounds };
        Ok(Some(Self { counts, left, note: printable(&note), is_clean: now == 0 && !is_stale }))
    }
}

/// What the standing edits did that lowers a count whether or not it fixes anything.
fn doubts(journal: &Journal) -> Result<Option<String>, StoreError> {
    let ledger = &journal.ledger;
    if ledger.findings_command().is_none() || ledger.is_running() {
        return Ok(None);
    }
    let mut with_findings = HashSet::new();
    let mut suppressions = 0;
    let mut deleted = BTreeSet::new();
    let mut changed = BTreeSet::new();
    for (index, item) in ledger.items.iter().enumerate() {
        with_findings.insert(journal.item(index)?.cell(0).to_owned());
        let is_held = item.status() == Status::Completed && item.edits() == Some(Edits::Held);
        if !is_held && !item.has_applied_edits() {
            continue;
        }
        for turn in journal.standing_changes(index)? {
            suppressions += turn.suppressions;
            for file in turn.files {
                let paths = if file.new.is_some() { &mut changed } else { &mut deleted };
                paths.insert(file.path);
            }
        }
    }
    changed.retain(|path| !with_findings.contains(path));
    let mut doubts = Vec::new();
    if suppressions > 0 {
        doubts.push(format!("added {} of the checker", counted(suppressions, "suppression")));
    }
    if !deleted.is_empty() {
        doubts.push(format!("deleted {}", list(&Vec::from_iter(deleted), NAMES_BYTES)));
    }
    if !changed.is_empty() {
        // A checker's settings are nearly always at the top, or in a format for settings.
        let mut changed = Vec::from_iter(changed);
        changed.sort_by_key(|path| (!looks_like_settings(path), path.matches('/').count()));
        doubts.push(format!("changed files that had no finding ({})", list(&changed, NAMES_BYTES)));
    }
    Ok((!doubts.is_empty()).then(|| format!("REVIEW FIRST: the edits {}.", doubts.join(", and "))))
}

fn looks_like_settings(path: &str) -> bool {
    let name = path.rsplit('/').next().unwrap_or(path);
    name.starts_with('.')
        || ["conf", ".toml", ".json", ".ini", ".cfg", ".yml", ".yaml"]
            .iter()
            .any(|it| name.contains(it))
}
