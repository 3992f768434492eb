//! A survey is a run of `items_command` on the project with all the edits that have passed. This
//! keeps the latest one, which later checks and items are compared with.

use serde::{Deserialize, Serialize};

use super::recorder::Recorder;
use crate::domain::changes::FileChange;
use crate::domain::findings::{FindingIds, Findings};
use crate::domain::outcome::Outcome;
use crate::run::findings;
use crate::run::landing::snapshot::DryRun;
use crate::run::scheduler::MergeOutcome;
use crate::store::StoreError;
use crate::store::event::JournalEvent;
use crate::store::journal::Journal;

#[derive(Default, Serialize, Deserialize)]
pub struct LatestSurvey {
    /// The tree and the edits that it was run on.
    input: Option<(String, Vec<FileChange>)>,
    /// The items whose edits it had to leave out, since they conflict with others.
    conflicts: Vec<usize>,
    /// What it found, once that has been read from the journal.
    #[serde(skip)]
    findings: Option<FindingIds>,
}

impl LatestSurvey {
    /// Notes what a new survey is run on. Fails, with the cause, if some edits have to be held.
    pub fn begin(&mut self, dry_run: &DryRun) -> Result<(), String> {
        self.conflicts.clear();
        for (index, merged) in &dry_run.left_out {
            match merged {
                MergeOutcome::HeldUntilApply(cause) => return Err(cause.clone()),
                _ => self.conflicts.push(*index),
            }
        }
        self.conflicts.sort_unstable();
        self.input = Some((dry_run.base.tree.clone(), dry_run.file_changes.clone()));
        Ok(())
    }

    /// Records the findings that are left, and returns the items that are due in the next round.
    pub fn end(
        &mut self,
        left: &Findings,
        max_rounds: usize,
        recorder: &mut Recorder,
    ) -> Result<Vec<usize>, StoreError> {
        let conflicts = std::mem::take(&mut self.conflicts);
        let records = findings::next_round(recorder.journal(), left, &conflicts, max_rounds)?;
        let mut due = Vec::new();
        if let Some(JournalEvent::Surveyed(survey)) = records.last() {
            tracing::debug!(findings = survey.findings.count(), due = survey.due.len(), "surveyed");
            due.clone_from(&survey.due);
        }
        self.findings = None;
        recorder.append_all(records)?;
        Ok(due)
    }

    /// Whether the survey was of these very files.
    pub fn was_run_on(&self, dry_run: &DryRun) -> bool {
        let Some((tree, changes)) = &self.input else { return false };
        *tree == dry_run.base.tree && *changes == dry_run.file_changes
    }

    /// Fails the outcome if the item has findings left, or has made new ones.
    pub fn judge_item(
        &mut self,
        index: usize,
        after: &Findings,
        outcome: &mut Outcome,
        journal: &Journal,
    ) -> Result<(), StoreError> {
        let before = match &mut self.findings {
            Some(known) => known,
            unread => unread.insert(journal.latest_survey()?.findings),
        };
        findings::judge_item(journal, index, before, after, outcome)
    }
}
