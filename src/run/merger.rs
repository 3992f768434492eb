//! What a pass knows of the project's files: its snapshot, what has landed, and what has passed.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::batch::{Batch, Candidate, Landed, Landing};
use super::scheduler::{Merged, Vetting};
use super::{RunError, blocking};
use crate::domain::changes::{FileChange, Version, is_same};
use crate::domain::text::list;
use crate::workspace::snapshot::{Retired, Snapshot, remove_if_unused};
use crate::workspace::{self, WorkspaceError};

/// Edits that cannot have the project's lock in this time are held.
const LOCK_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Merger {
    pub first_snapshot: String,
    pub snapshot: SharedSnapshot,
    pub landed: Landed,
    /// By item, the commit on which its edits passed its own `verify`.
    pub verified_on: HashMap<usize, String>,
    /// The tree under the latest check.
    pub checked_tree: String,
    /// That check is of one item, whose own workspace held more than what lands.
    pub omits_leftovers: bool,
    /// Trees that pass the check with no further edit.
    pub good_trees: HashSet<String>,
    project: PathBuf,
    /// What each merged file was left as.
    merged: HashMap<String, Option<Version>>,
    /// Merged files that something else had changed first.
    changed_outside: BTreeSet<String>,
    /// That of the owner before.
    retired: Option<Retired>,
}

/// What the next owner needs, of all that does not depend on the snapshot.
#[derive(Serialize, Deserialize)]
pub struct Memory {
    checked_tree: String,
    good_trees: HashSet<String>,
    merged: HashMap<String, Option<Version>>,
}

#[derive(Clone)]
pub struct SharedSnapshot(Arc<Mutex<Snapshot>>);

/// The project as it is at one moment.
pub struct Latest {
    pub commit: String,
    pub tree: String,
}

/// A batch, made ready for a check in a workspace.
pub struct Trial {
    pub base: Latest,
    pub steps: Vec<FileChange>,
    pub unfit: Vec<(usize, Merged)>,
    /// It is one item, on the very files on which its `verify` passed.
    pub is_verified: bool,
}

impl SharedSnapshot {
    fn lock(&self) -> MutexGuard<'_, Snapshot> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn latest(&self) -> Result<Latest, WorkspaceError> {
        let mut snapshot = self.lock();
        snapshot.refresh()?;
        Ok(Latest { tree: snapshot.tree.clone(), commit: snapshot.commit.clone() })
    }

    pub async fn refreshed(self) -> Result<String, RunError> {
        blocking(move || self.latest().map(|latest| latest.commit)).await
    }

    /// `verified_on` is for a batch of one.
    pub fn trial(
        &self,
        batch: &Batch,
        verified_on: Option<String>,
    ) -> Result<Trial, WorkspaceError> {
        let (base, planned) = (self.latest()?, batch.plan());
        let verified_on =
            verified_on.map(|commit| self.lock().source.tree_of(&commit)).transpose()?;
        let is_verified = verified_on.as_ref() == Some(&base.tree);
        Ok(Trial { base, steps: planned.merge.steps(), unfit: planned.left_out, is_verified })
    }

    /// A failure of ours holds the edits: it must not cost another subagent.
    pub fn land(&self, batch: &Batch, vetting: Vetting, checked_tree: &str) -> Landing {
        let write = || match vetting == Vetting::Checked && self.latest()?.tree != checked_tree {
            true => Ok(Landing { written: None, left_out: batch.all(&Merged::Deferred) }),
            false => batch.write(LOCK_TIMEOUT),
        };
        write().unwrap_or_else(|error| {
            let may_split = vetting == Vetting::Unchecked && batch.candidates.len() > 1;
            let merged = match error {
                WorkspaceError::Busy { .. } => Merged::Held(error.to_string()),
                _ if may_split => Merged::Deferred,
                _ => Merged::Held(format!(
                    "they could not be written, and were rolled back: {error}"
                )),
            };
            Landing { written: None, left_out: batch.all(&merged) }
        })
    }
}

impl Merger {
    pub fn new(snapshot: Snapshot, landed: Landed) -> Self {
        Self {
            first_snapshot: snapshot.commit.clone(),
            project: snapshot.source.project(),
            snapshot: SharedSnapshot(Arc::new(Mutex::new(snapshot))),
            landed,
            verified_on: HashMap::new(),
            checked_tree: String::new(),
            omits_leftovers: false,
            good_trees: HashSet::new(),
            merged: HashMap::new(),
            changed_outside: BTreeSet::new(),
            retired: None,
        }
    }

    /// Notes a merge, so that it is not taken for an outside write.
    pub fn account_for(
        &mut self,
        Candidate { index, files, .. }: &Candidate,
        steps: &[FileChange],
    ) {
        self.landed.add(*index, files);
        for step in steps {
            let as_snapshotted = || {
                files.iter().find(|file| file.path == step.path).and_then(|file| file.old.clone())
            };
            let expected = self
                .merged
                .insert(step.path.clone(), step.new.clone())
                .unwrap_or_else(as_snapshotted);
            if !is_same(expected.as_ref(), step.old.as_ref()) {
                self.changed_outside.insert(step.path.clone());
            }
        }
    }

    pub fn retire(self) -> Result<(Vec<String>, Memory, Retired), RunError> {
        let warnings = Vec::from_iter(self.outside_writes()?);
        let retired =
            self.snapshot.lock().retire().ok_or_else(|| RunError::internal("retired twice"))?;
        let Self { checked_tree, good_trees, merged, .. } = self;
        Ok((warnings, Memory { checked_tree, good_trees, merged }, retired))
    }

    pub fn succeed(&mut self, memory: Memory, retired: Retired) {
        Memory {
            checked_tree: self.checked_tree,
            good_trees: self.good_trees,
            merged: self.merged,
        } = memory;
        self.retired = Some(retired);
    }

    /// Removes the snapshot, and returns what the user should be warned of.
    pub fn finish(self) -> Result<Vec<String>, WorkspaceError> {
        self.retired.iter().for_each(|retired| remove_if_unused(&retired.work_dir));
        let kept = |dir: PathBuf| {
            format!(
                "A workspace may hold work that was not saved, so it was kept: {}",
                dir.display()
            )
        };
        let abandoned = self.snapshot.lock().abandoned_checkouts();
        Ok(abandoned.into_iter().map(kept).chain(self.outside_writes()?).collect())
    }

    fn outside_writes(&self) -> Result<Option<String>, WorkspaceError> {
        let mut snapshot = self.snapshot.lock();
        let mut outside = self.changed_outside.clone();
        for path in snapshot.changed_since_first()? {
            let path = path.to_string_lossy().into_owned();
            if !self
                .merged
                .get(&path)
                .is_some_and(|version| workspace::holds(&self.project, &path, version.as_ref()))
            {
                outside.insert(path);
            }
        }
        Ok((!outside.is_empty()).then(|| {
            let paths = list(&outside.iter().collect::<Vec<_>>(), 200);
            format!("Changed in the project during the run, outside any workspace, by the user, another run or a stray subagent: {paths}. Undo does not cover them.")
        }))
    }
}
