//! `apply`, for edits that have no gate to go through.

use super::merge_set::{self, MergeSet, MergedChanges, WriteResult};
use crate::config::Settings;
use crate::domain::changes::Edits;
use crate::domain::text::counted;
use crate::run::RunError;
use crate::run::scheduler::MergeOutcome;
use crate::store::journal::{Journal, OwnedJournal};
use crate::workspace::merge::transaction;

/// Protected files and credentials are never stored, and a part of a patch is not the patch.
pub fn check_patches_are_whole(journal: &Journal, indexes: &[usize]) -> Result<(), RunError> {
    for &index in indexes {
        if journal.ledger.items[index].edits() == Some(Edits::NotApplied) {
            let changes = journal.changes_to_merge(index)?;
            if changes.files.len() < changes.paths.len() {
                return Err(RunError::CannotForce(index));
            }
        }
    }
    Ok(())
}

/// Merges these items' edits, and says what happened. An item that conflicts fails alone.
pub fn apply(
    journal: &mut OwnedJournal,
    settings: &Settings,
    indexes: &[usize],
    ignores_head_change: bool,
) -> Result<String, RunError> {
    let set = MergeSet::new(
        indexes,
        journal,
        &MergedChanges::of(journal, None)?,
        settings,
        ignores_head_change,
    )?;
    let WriteResult { written, left_out } = set.write(transaction::lock_timeout(settings))?;
    if let Some((written, changes)) = written {
        let recorded =
            merge_set::record_merge(journal, &written, changes).and_then(|()| journal.sync());
        merge_set::keep_or_roll_back(written, recorded)?;
    }
    let applied = counted(indexes.len() - left_out.len(), "item");
    let conflicts =
        left_out.iter().filter(|(_, it)| matches!(it, MergeOutcome::Refused(_))).count();
    for (index, merged) in left_out {
        merge_set::record_left_out(journal, index, merged, false)?;
    }
    Ok(match conflicts {
        0 => format!("This call applied the edits of {applied}."),
        _ => format!(
            "This call applied the edits of {applied}; {conflicts} conflicted and changed nothing."
        ),
    })
}
