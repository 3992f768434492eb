//! Reading an item's edits, which the ledger only points to.

use std::fs;

use super::reader::Journal;
use crate::domain::changes::{Changes, FileChange};
use crate::store::StoreError;
use crate::store::event::JournalEvent;
use crate::store::ledger::{AppliedEdits, ChangesRef};

impl Journal {
    /// With no reference, there are no changes.
    pub fn changes_at(&self, changes: Option<&ChangesRef>) -> Result<Changes, StoreError> {
        match changes {
            Some(ChangesRef::Attempt(offset)) => {
                let end = self.attempt_at(Some(*offset))?;
                Ok(end.and_then(|end| end.outcome.changes).unwrap_or_default())
            }
            Some(ChangesRef::Squashed(changes)) => Ok(Changes::clone(changes)),
            None => Ok(Changes::default()),
        }
    }

    pub fn changes_to_merge(&self, index: usize) -> Result<Changes, StoreError> {
        self.changes_at(self.ledger.items[index].changes_to_merge())
    }

    /// The changes of each applied turn, oldest first, and then any that are not applied.
    pub fn all_changes(&self, index: usize) -> Result<Vec<Changes>, StoreError> {
        self.applied_changes_and(index, self.ledger.items[index].changes_to_merge())
    }

    /// The same as `all_changes`, less those of a follow-up that did not pass.
    pub fn standing_changes(&self, index: usize) -> Result<Vec<Changes>, StoreError> {
        match self.ledger.items[index].fallback_turn() {
            Some(turn) => self.applied_changes_and(index, turn.unapplied_changes()),
            None => self.all_changes(index),
        }
    }

    fn applied_changes_and(
        &self,
        index: usize,
        unapplied: Option<&ChangesRef>,
    ) -> Result<Vec<Changes>, StoreError> {
        let applied = self.ledger.items[index].applied_edits().map(|applied| &applied.changes);
        applied.chain(unapplied).map(|changes| self.changes_at(Some(changes))).collect()
    }

    /// The patches of the item's turns, one after the other.
    pub fn patch(&self, index: usize) -> Result<Vec<u8>, StoreError> {
        self.patch_of(&self.all_changes(index)?)
    }

    pub fn patch_of(&self, turns: &[Changes]) -> Result<Vec<u8>, StoreError> {
        let mut patch = Vec::new();
        for name in turns.iter().filter_map(|changes| changes.patch.as_ref()) {
            patch.extend(fs::read(self.dir.join(name)).map_err(StoreError::at(&self.dir))?);
        }
        Ok(patch)
    }

    /// What that merge did to the user's files.
    pub fn file_ops_of(&self, applied: &AppliedEdits) -> Result<Vec<FileChange>, StoreError> {
        match self.event_at(Some(applied.merge_at))? {
            Some(JournalEvent::EditsApplied { file_ops, .. }) => Ok(file_ops),
            _ => Ok(Vec::new()),
        }
    }
}
