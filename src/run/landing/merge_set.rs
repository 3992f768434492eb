//! Several items' edits as one change to the user's tree, which lands whole or not at all.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::time::Duration;

use crate::config::Settings;
use crate::domain::changes::FileChange;
use crate::domain::git_head::GitHead;
use crate::domain::outcome::{Failure, Outcome, Reason, Usage, Verdict};
use crate::run::RunError;
use crate::run::scheduler::MergeOutcome;
use crate::store::StoreError;
use crate::store::event::{AttemptEnd, JournalEvent};
use crate::store::journal::{Journal, OwnedJournal};
use crate::workspace::Conflict;
use crate::workspace::merge::Merge;
use crate::workspace::merge::transaction::{self, Written};
use crate::workspace::snapshot::is_withheld;
use crate::workspace::{WorkspaceError, git::head};

pub struct Candidate {
    pub index: usize,
    pub files: Vec<FileChange>,
    /// The project's HEAD when the item started.
    head_at_start: GitHead,
}

pub struct MergeSet {
    settings: Box<Settings>,
    pub run_dir: PathBuf,
    pub candidates: Vec<Candidate>,
    /// The landed changes of other items to the same files.
    neighbours: Vec<(usize, Vec<FileChange>)>,
    /// The set lands only as a whole, and only if it passes the gate. Since the result is checked,
    /// lines that two items add at one place are both kept.
    pub goes_through_gate: bool,
    /// `items_command` has been run on these edits together, with additions at one place kept.
    is_accumulated: bool,
    /// For a set that goes to a branch, what has been committed before it.
    committed: Option<Vec<Vec<FileChange>>>,
}

/// What each item does to the tree, on top of those before it.
pub type ChangesByItem = Vec<(usize, Vec<FileChange>)>;

pub struct Planned<'a> {
    pub merge: Merge<'a>,
    pub changes: ChangesByItem,
    pub left_out: Vec<(usize, MergeOutcome)>,
}

/// What a write has put in the tree, and not yet in the journal.
pub struct WriteResult {
    pub written: Option<(Written, ChangesByItem)>,
    pub left_out: Vec<(usize, MergeOutcome)>,
}

/// By path, the changes of the run's items that have landed.
#[derive(Default)]
pub struct MergedChanges(HashMap<String, Vec<(usize, FileChange)>>);

impl MergedChanges {
    /// Those on that branch, or else those in the user's tree.
    pub fn of(journal: &Journal, branch: Option<&str>) -> Result<Self, StoreError> {
        let mut landed = Self::default();
        let applied = journal.ledger.applied_edits().into_iter();
        for (index, applied) in applied.filter(|(_, it)| it.branch.as_deref() == branch) {
            landed.add(index, &journal.changes_at(Some(&applied.changes))?.files);
        }
        Ok(landed)
    }

    pub fn add(&mut self, index: usize, files: &[FileChange]) {
        for file in files {
            self.0.entry(file.path.clone()).or_default().push((index, file.clone()));
        }
    }

    fn sharing_files_with(&self, candidates: &[Candidate]) -> Vec<(usize, Vec<FileChange>)> {
        let files = candidates.iter().flat_map(|candidate| &candidate.files);
        let shared: BTreeMap<_, _> =
            files.filter_map(|file| self.0.get_key_value(&file.path)).collect();
        let mut by_item: BTreeMap<usize, Vec<FileChange>> = BTreeMap::new();
        for (index, change) in shared.into_values().flatten() {
            by_item.entry(*index).or_default().push(change.clone());
        }
        by_item.into_iter().collect()
    }
}

impl MergeSet {
    /// With `ignores_head_change`, edits land even if the project has left the commit that they were made on.
    pub fn new(
        indexes: &[usize],
        journal: &Journal,
        landed: &MergedChanges,
        settings: &Settings,
        ignores_head_change: bool,
    ) -> Result<Self, StoreError> {
        let mut indexes = indexes.to_vec();
        let is_accumulated = journal.ledger.findings_command().is_some();
        if journal.ledger.merges_at_end() {
            // Edits that passed later may build on earlier ones.
            indexes.sort_by_key(|index| journal.ledger.items[*index].passed_at());
        }
        let mut candidates = Vec::new();
        for index in indexes {
            let mut files = journal.changes_to_merge(index)?.files;
            let mut head_at_start =
                journal.ledger.provenance.git_head(&journal.ledger.items[index]);
            if ignores_head_change {
                head_at_start = GitHead::default();
                files.iter_mut().for_each(|file| file.nested = None);
            }
            candidates.push(Candidate { index, files, head_at_start });
        }
        Ok(Self {
            settings: settings.clone().into(),
            run_dir: journal.dir.clone(),
            neighbours: landed.sharing_files_with(&candidates),
            candidates,
            goes_through_gate: false,
            is_accumulated,
            committed: None,
        })
    }

    /// Has the set merge with these commits on top of the files in `base`, and not with the project.
    pub fn onto(mut self, base: PathBuf, committed: Vec<Vec<FileChange>>) -> Self {
        self.settings.project = base;
        self.committed = Some(committed);
        self
    }

    /// Nothing is written, and every item has this result.
    pub fn leave_out(&self, merged: &MergeOutcome) -> WriteResult {
        let left_out = self.candidates.iter().map(|it| (it.index, merged.clone())).collect();
        WriteResult { written: None, left_out }
    }

    fn empty_merge(&self) -> Merge<'_> {
        let mut merge = Merge::new(&self.settings.project, &self.run_dir);
        for changes in self.committed.iter().flatten() {
            // Only the commits of different branches can clash, and no branch has both.
            if let Err(error) = merge.assume(changes) {
                tracing::debug!(%error, "leaving out a commit of another branch");
            }
        }
        merge
            .with_landed_changes(self.neighbours.clone())
            .keeping_additions(self.goes_through_gate || self.is_accumulated)
    }

    /// Merges the set with the tree as it is now, and writes nothing there.
    pub fn plan(&self) -> Planned<'_> {
        let mut planned =
            Planned { merge: self.empty_merge(), changes: Vec::new(), left_out: Vec::new() };
        // Asking git is slow, and most items started at the same HEAD as the one before.
        for same_start in self.candidates.chunk_by(|a, b| a.head_at_start == b.head_at_start) {
            let head_change = self.head_change_since(&same_start[0].head_at_start);
            for Candidate { index, files, .. } in same_start {
                if let Some(cause) = head_change.clone().or_else(|| self.submodule_obstacle(files))
                {
                    planned.left_out.push((*index, MergeOutcome::HeldUntilApply(cause)));
                    continue;
                }
                match planned.merge.add_item(*index, files) {
                    Ok(changes) => planned.changes.push((*index, changes)),
                    Err(error) => {
                        planned.left_out.push((*index, self.on_error(*index, files, error)))
                    }
                }
            }
        }
        planned
    }

    /// A branch starts from a fixed commit, so only a merge into the user's tree minds where HEAD is.
    fn head_change_since(&self, start: &GitHead) -> Option<String> {
        if self.committed.is_some() {
            None
        } else {
            head::change_since(&self.settings.project, start)
        }
    }

    /// Why these files cannot land, if that is because some are in a submodule.
    fn submodule_obstacle(&self, files: &[FileChange]) -> Option<String> {
        if self.committed.is_none() {
            return head::nested_change(&self.settings.project, files);
        }
        let path = &files.iter().find(|file| file.nested.is_some())?.path;
        Some(format!("{path} is in a submodule, which a branch of the project cannot change"))
    }

    fn on_error(&self, index: usize, files: &[FileChange], error: WorkspaceError) -> MergeOutcome {
        match error {
            // A further attempt would not see that file either.
            WorkspaceError::Conflict(path, Conflict::Created)
                if self.committed.is_none()
                    && is_withheld(&self.settings, path.as_ref()).unwrap_or(false) =>
            {
                MergeOutcome::HeldUntilApply(format!(
                    "they would replace your {path}, which no workspace has, since it is ignored or looks secret. Move it away first"
                ))
            }
            // The item that this one conflicts with may yet fail the check.
            WorkspaceError::Conflict(..)
                if self.goes_through_gate && self.empty_merge().add_item(index, files).is_ok() =>
            {
                MergeOutcome::StaysQueued
            }
            WorkspaceError::Conflict(..) => MergeOutcome::Refused(conflict(&error)),
            _ => MergeOutcome::HeldUntilApply(error.to_string()),
        }
    }

    /// Changes the tree. On an error it is as it was.
    pub fn write(&self, lock_timeout: Duration) -> Result<WriteResult, WorkspaceError> {
        let lock = transaction::lock_project(
            &self.settings.project,
            &self.settings.state_dir,
            lock_timeout,
        )?;
        let Planned { merge, changes, mut left_out } = self.plan();
        if self.goes_through_gate && !left_out.is_empty() {
            // The gate passed on the whole set. So if any item drops out, the rest are checked again.
            left_out.extend(changes.iter().map(|(index, _)| (*index, MergeOutcome::StaysQueued)));
        } else if !changes.is_empty() {
            return Ok(WriteResult {
                written: Some((lock.write(&merge, &self.run_dir)?, changes)),
                left_out,
            });
        }
        Ok(WriteResult { written: None, left_out })
    }
}

fn conflict(error: &WorkspaceError) -> Failure {
    let detail = format!(
        "{error}, so none of its edits were applied\nA further attempt starts afresh, from the project as it is now."
    );
    Failure::new(Reason::Conflict, detail)
}

/// Readers count none of these records until they have the last.
pub fn record_merge(
    journal: &mut OwnedJournal,
    written: &Written,
    changes: ChangesByItem,
) -> Result<(), StoreError> {
    let mut left = changes.len();
    changes.into_iter().try_for_each(|(index, changes)| {
        left -= 1;
        let phase = journal.ledger.items[index].turn.phase;
        tracing::debug!(item = index, files = changes.len(), "edits merged");
        journal.append(JournalEvent::EditsApplied {
            merge: written.id().to_owned(),
            index,
            file_ops: changes,
            commit: None,
            has_more: left > 0,
            is_forced: !phase.has_passed_its_checks(),
        })
    })
}

/// Records why the item's edits did not land. A refusal is a second verdict on its last attempt.
pub fn record_left_out(
    journal: &mut OwnedJournal,
    index: usize,
    merged: MergeOutcome,
    will_retry: bool,
) -> Result<(), StoreError> {
    let item = &journal.ledger.items[index];
    let until_next_pass = matches!(merged, MergeOutcome::HeldUntilNextPass(_));
    match (merged, journal.last_attempt(index)?) {
        (MergeOutcome::HeldUntilApply(cause) | MergeOutcome::HeldUntilNextPass(cause), _) => {
            tracing::debug!(item = index, until_next_pass, "edits held");
            journal.append(JournalEvent::EditsHeld { index, cause, until_next_pass })
        }
        // An item that was forced keeps the reason for which it failed.
        (MergeOutcome::Refused(failure), Some(last)) if item.turn.phase.has_passed_its_checks() => {
            tracing::debug!(item = index, reason = ?failure.reason, "edits refused");
            let outcome = Outcome {
                verdict: Verdict::Failed(failure),
                changes: Some(journal.changes_to_merge(index)?),
                // The attempt's usage is already counted.
                usage: Usage::default(),
                ..last.outcome
            };
            let attempt = item.attempts;
            let end = AttemptEnd {
                attempt,
                will_retry,
                replaces_verdict: true,
                reused: false,
                outcome,
                ..last
            };
            journal.append(JournalEvent::AttemptEnded(Box::new(end)))
        }
        _ => Ok(()),
    }
}

/// Keeps a merge if its record reaches the disk, and otherwise takes it back.
pub fn keep_or_roll_back(
    written: Written,
    recorded: Result<(), StoreError>,
) -> Result<(), RunError> {
    written.keep_or_roll_back(recorded.is_ok())?;
    Ok(recorded?)
}
