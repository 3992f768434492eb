//! Telling a pass's own merges from changes that something else made to the project meanwhile.

use std::collections::{BTreeSet, HashMap};

use serde::{Deserialize, Serialize};

use crate::domain::changes::{FileChange, Version, is_same};
use crate::domain::text::list;
use crate::workspace::snapshot::Snapshot;
use crate::workspace::{self, WorkspaceError};

#[derive(Default, Serialize, Deserialize)]
pub struct OutsideWrites {
    /// What each merged file was left as.
    merged: HashMap<String, Option<Version>>,
    /// Merged files that something else had changed first.
    changed: BTreeSet<String>,
}

impl OutsideWrites {
    /// `files` are an item's edits, and `file_ops` are what their merge did to the tree.
    pub fn note_merge(&mut self, files: &[FileChange], file_ops: &[FileChange]) {
        let in_snapshot: HashMap<_, _> = files.iter().map(|file| (&file.path, &file.old)).collect();
        for op in file_ops {
            let expected = match self.merged.insert(op.path.clone(), op.new.clone()) {
                Some(merged) => merged,
                None => in_snapshot.get(&op.path).and_then(|old| (*old).clone()),
            };
            if !is_same(expected.as_ref(), op.old.as_ref()) {
                self.changed.insert(op.path.clone());
            }
        }
    }

    pub fn take_warning(
        &mut self,
        snapshot: &mut Snapshot,
    ) -> Result<Option<String>, WorkspaceError> {
        let project = snapshot.source.project();
        let mut changed = std::mem::take(&mut self.changed);
        for path in snapshot.changed_since_first()? {
            let path = path.to_string_lossy().into_owned();
            let merged = self.merged.get(&path);
            if !merged
                .is_some_and(|version| workspace::has_version(&project, &path, version.as_ref()))
            {
                changed.insert(path);
            }
        }
        if changed.is_empty() {
            return Ok(None);
        }
        let paths = list(&Vec::from_iter(changed), 200);
        Ok(Some(format!(
            "Changed in the project during the run, outside any workspace, by the user, another run or a stray subagent: {paths}. Undo does not cover them."
        )))
    }
}
