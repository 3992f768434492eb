//! Planning an undo, among what the run's other items did to the same files.

use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use super::additions::{self, Edit};
use super::modes::merged_mode;
use super::plan::{Author, Merge};
use super::text;
use crate::domain::changes::{FileChange, Version, is_same};
use crate::workspace::error::{Result, WorkspaceError};

/// Something that a version of a file has, some number of times.
#[derive(PartialEq, Eq, Hash)]
enum Feature {
    Existence,
    Executable,
    LineHash(u64),
}

impl Merge<'_> {
    /// Reverses the `file_ops` by which an item landed, all or none. `with_landed_changes` must have named the item.
    pub fn revert(&mut self, index: usize, file_ops: &[FileChange]) -> Result<()> {
        let mut reversed: Vec<_> = file_ops.iter().map(FileChange::reversed).collect();
        self.spellings.set_incoming(&reversed);
        for (op, undo) in file_ops.iter().zip(&mut reversed) {
            let current = self.current(&op.path)?;
            undo.new = match self.without_blocks(index, op, current.as_ref())? {
                Some(version) => version,
                None => self.merged(undo, current.as_ref(), None)?,
            };
            undo.old = current;
        }
        self.plan(reversed)?;
        for op in file_ops {
            self.changes_by_path.entry(op.path.clone()).or_default().remove(&index);
        }
        tracing::debug!(index, file_ops = file_ops.len(), "planned an undo");
        Ok(())
    }

    /// A file in which the plan removes an edit that item `index` made too. That item landed
    /// second, so its `file_ops` lack the edit.
    pub fn lost_shared_edit(
        &self,
        index: usize,
        file_ops: &[FileChange],
    ) -> Result<Option<String>> {
        let file_ops: HashMap<_, _> = file_ops.iter().map(|op| (&op.path, op)).collect();
        for path in self.paths_by_item.get(&index).into_iter().flatten() {
            let Some(planned) = self.planned.get(path) else { continue };
            let Some(own) = self.change_of(index, path) else { continue };
            let mut shared = HashMap::new();
            self.count_features(&mut shared, own)?;
            if let Some(op) = file_ops.get(path) {
                self.count_features(&mut shared, &op.reversed())?;
            }
            shared.retain(|_, count| *count != 0);
            // Lines that were only moved are not counted.
            if shared.is_empty() && file_ops.contains_key(path) {
                continue;
            }
            let mut undone = HashMap::new();
            self.count_features(&mut undone, planned)?;
            let is_undone = |(feature, count): (&Feature, &isize)| {
                undone.get(feature).is_some_and(|undone| undone.signum() == -count.signum())
            };
            if (shared.is_empty() || shared.iter().any(is_undone))
                && !self.is_applied(index, own, planned.new.as_ref())?
            {
                return Ok(Some(path.clone()));
            }
        }
        Ok(None)
    }

    /// The changes of several turns as one, without what other items did to the files in between.
    pub fn squash(&self, turns: impl IntoIterator<Item = FileChange>) -> Result<Vec<FileChange>> {
        let mut squashed = BTreeMap::<String, FileChange>::new();
        for change in turns {
            let Some(earlier) = squashed.get_mut(&change.path) else {
                squashed.insert(change.path.clone(), change);
                continue;
            };
            earlier.folders.clone_from(&change.folders);
            earlier.new = match self.merged(&change, earlier.new.as_ref(), None) {
                // The later turn built on what the other items did.
                Err(WorkspaceError::Conflict(..)) => change.new,
                merged => merged?,
            };
        }
        Ok(squashed.into_values().collect())
    }

    fn change_of(&self, index: usize, path: &str) -> Option<&FileChange> {
        self.changes_by_path.get(path)?.get(&index)?.first()
    }

    /// Whether `to` has all of an item's change.
    fn is_applied(&self, index: usize, change: &FileChange, to: Option<&Version>) -> Result<bool> {
        match self.merged(change, to, Some(Author { index, keeps_additions: true })) {
            Err(WorkspaceError::Conflict(..)) => Ok(false),
            merged => Ok(is_same(merged?.as_ref(), to)),
        }
    }

    /// Adds what a change gains, and subtracts what it loses.
    fn count_features(&self, counts: &mut HashMap<Feature, isize>, of: &FileChange) -> Result<()> {
        let hasher = BuildHasherDefault::<DefaultHasher>::new();
        for (version, sign) in [(&of.old, -1), (&of.new, 1)] {
            let Some(version) = version else { continue };
            let mut count = |feature| *counts.entry(feature).or_default() += sign;
            count(Feature::Existence);
            if version.is_executable() {
                count(Feature::Executable);
            }
            for line in self.text(Some(version))?.split(|byte| *byte == b'\n') {
                count(Feature::LineHash(hasher.hash_one(line)));
            }
        }
        Ok(())
    }

    /// The file less the item's blocks, which git could not tell from the blocks that touch them.
    /// The outer `None` leaves the file to a three-way merge, and the inner `None` deletes it.
    fn without_blocks(
        &self,
        index: usize,
        op: &FileChange,
        current: Option<&Version>,
    ) -> Result<Option<Option<Version>>> {
        let (Some(own), Some(current), Some(landed)) =
            (self.change_of(index, &op.path), current, &op.new)
        else {
            return Ok(None);
        };
        let has_link =
            current.is_link() || landed.is_link() || own.old.iter().any(Version::is_link);
        if current.blob == landed.blob || has_link {
            return Ok(None);
        }
        // A new file that has grown since is the user's to remove, unless other items share it.
        let is_shared = self.changes_by_path[&op.path].values().flatten().nth(1).is_some();
        let was_created_alone = !is_shared && op.old.is_none();
        if own.old.is_none() && (was_created_alone || !self.is_union(&op.path)?) {
            return Ok(None);
        }
        let [old, new] = self.texts(own)?;
        // No other item needs these two texts, so they are not cached.
        let now = self.tree.blobs.get(&current.blob)?;
        let before = op.old.as_ref().map(|old| self.tree.blobs.get(&old.blob)).transpose()?;
        let before = before.unwrap_or_default();
        let edit = Edit { index, old: &old, new: &new };
        let withdraw = |others: &[Edit]| additions::withdraw(&now, edit, &before, others);
        let Some(rest) = self.with_other_edits(&op.path, index, withdraw)? else {
            return Ok(None);
        };
        let Some(text) = text::merge_rest(&rest, false)? else { return Ok(None) };
        if text.is_empty() && own.old.is_none() {
            return Ok(Some(None));
        }
        let mode = merged_mode(current, landed, op.old.as_ref().unwrap_or(landed));
        Ok(Some(Some(Version::new(self.tree.blobs.put(&text)?, mode))))
    }
}
