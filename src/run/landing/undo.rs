//! `undo`: taking the applied edits of a run that has ended back out of the user's tree, or its branches away.

use std::collections::BTreeSet;
use std::path::Path;

use super::{commit, merge_set};
use crate::config::Settings;
use crate::domain::changes::Changes;
use crate::domain::digest;
use crate::domain::git_head::GitHead;
use crate::domain::text::{counted, list};
use crate::run::RunError;
use crate::store::event::JournalEvent;
use crate::store::journal::{Journal, OwnedJournal};
use crate::store::write_private;
use crate::sys::files::Durability;
use crate::workspace::commit::refs::{self, Branches};
use crate::workspace::merge::Merge;
use crate::workspace::{git::head, merge::transaction};

/// Takes these items' edits back, newest first, all or none, and says what happened.
pub fn undo(
    journal: &mut OwnedJournal,
    settings: &Settings,
    indexes: Vec<usize>,
) -> Result<String, RunError> {
    let ledger = &journal.ledger;
    let run_dir = journal.dir.clone();
    let mut applied = ledger.applied_edits();
    applied.retain(|(_, edits)| edits.branch.is_none());
    applied.reverse();
    let branches = whole_branches(journal, &indexes)?;
    let mut landed = Vec::new();
    for (index, edits) in &applied {
        landed.push((*index, journal.changes_at(Some(&edits.changes))?.files));
    }
    let (leaving, staying): (Vec<_>, Vec<_>) =
        applied.into_iter().partition(|(index, _)| indexes.binary_search(index).is_ok());

    let timeout = transaction::lock_timeout(settings);
    let lock = transaction::lock_project(&settings.project, &settings.state_dir, timeout)?;
    let mut merge = Merge::new(&settings.project, &run_dir).with_landed_changes(landed);
    let has_tree_edits = !leaving.is_empty();
    for (index, edits) in leaving {
        merge
            .revert(index, &journal.file_ops_of(edits)?)
            .map_err(|source| RunError::UndoWouldLose { index, source })?;
    }
    for (index, edits) in staying {
        if let Some(path) = merge.lost_shared_edit(index, &journal.file_ops_of(edits)?)? {
            return Err(RunError::UndoShared { index, path });
        }
    }
    let items = counted(indexes.len(), "item");
    let mut note = format!("This call undid the edits of {items}.");
    if has_tree_edits && merge.file_ops().is_empty() {
        let git_head = |index: &usize| ledger.provenance.git_head(&ledger.items[*index]);
        let mut starts: Vec<_> = indexes.iter().map(git_head).collect();
        starts.dedup();
        if let Some(cause) = starts.iter().find_map(|since| moved(&settings.project, since)) {
            return Err(RunError::UndoElsewhere(cause));
        }
        note = format!("The edits of {items} were already gone, so no file was changed.");
    }
    let mut squashed = Vec::new();
    for &index in indexes.iter().filter(|at| ledger.items[**at].has_applied_earlier_turn()) {
        squashed.push((index, squash(journal, index, &merge)?));
    }

    let written = lock.write(&merge, &run_dir).map_err(RunError::UndoRolledBack)?;
    if !branches.is_empty() {
        let claims: Vec<_> = branches.iter().map(|name| commit::claim(journal, name)).collect();
        if let Err(error) = Branches::read(&settings.project).and_then(|all| all.remove(&claims)) {
            written.keep_or_roll_back(false)?;
            return Err(error.into());
        }
        branches.iter().for_each(|name| refs::forget_unrecorded(&run_dir, name));
        note += &format!(" It removed {}.", list(&branches, 200));
    }
    tracing::debug!(items = ?indexes, "edits undone");
    let event = JournalEvent::EditsUndone { merge: written.id().to_owned(), indexes, squashed };
    let recorded = journal.append(event).and_then(|()| journal.sync());
    merge_set::keep_or_roll_back(written, recorded)?;
    Ok(note)
}

/// The branches of these items. A branch goes whole, since its later commits rest on the earlier.
fn whole_branches(journal: &Journal, indexes: &[usize]) -> Result<Vec<String>, RunError> {
    let items = &journal.ledger.items;
    let branches: BTreeSet<_> = indexes.iter().filter_map(|index| items[*index].branch()).collect();
    for (index, item) in items.iter().enumerate() {
        if let Some(branch) = item.branch().filter(|name| branches.contains(name))
            && indexes.binary_search(&index).is_err()
        {
            return Err(RunError::UndoPartOfBranch { index, branch: branch.to_owned() });
        }
    }
    Ok(branches.into_iter().map(str::to_owned).collect())
}

/// How the project has left the place where edits were made. They may have been committed there,
/// so another branch counts even at the same commit.
fn moved(project: &Path, since: &GitHead) -> Option<String> {
    head::change_since(project, since).or_else(|| {
        let branch = since.branch.as_ref()?;
        let now = head::read(project);
        (now.repository == since.repository && now.branch != since.branch)
            .then(|| format!("the project is no longer on branch {branch}"))
    })
}

/// With its earlier turns out of the tree, an item's later edits make sense only together with them.
fn squash(journal: &Journal, index: usize, merge: &Merge) -> Result<Changes, RunError> {
    let turns = journal.standing_changes(index)?;
    let patch = journal.patch_of(&turns)?;
    let name = format!("patches/{index}-{}.patch", digest(&patch));
    write_private(&journal.dir.join(&name), &patch, Durability::Synced)?;
    Ok(Changes {
        paths: Changes::paths_of(&turns),
        suppressions: turns.iter().map(|turn| turn.suppressions).sum(),
        ignored: turns.iter().flat_map(|turn| turn.ignored.clone()).collect(),
        files: merge.squash(turns.into_iter().flat_map(|turn| turn.files))?,
        patch: Some(name),
    })
}
