//! The snapshot that a pass's tasks share, and the blocking steps of a checked merge.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::batch::{Landing, MergeBatch};
use crate::domain::changes::FileChange;
use crate::run::scheduler::MergeOutcome;
use crate::workspace::WorkspaceError;
use crate::workspace::snapshot::Snapshot;

/// Edits that cannot have the project's lock in this time are held.
const LOCK_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct SharedSnapshot(Arc<Mutex<Snapshot>>);

/// The project as it is at one moment.
pub struct Revision {
    pub commit: String,
    pub tree: String,
}

/// Where a job starts, if that is not the pass's first snapshot.
#[derive(Clone)]
pub enum Base {
    /// The project as it is once the job has a worker.
    Latest(SharedSnapshot),
    /// The project with edits that have gathered. A round's jobs share the commit.
    Gathered(SharedSnapshot, Arc<(MergeBatch, Mutex<Option<String>>)>),
}

impl Base {
    pub fn commit(&self) -> Result<String, WorkspaceError> {
        let (snapshot, (batch, known)) = match self {
            Self::Latest(snapshot) => return Ok(snapshot.latest()?.commit),
            Self::Gathered(snapshot, gathered) => (snapshot, &**gathered),
        };
        let mut known = known.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(commit) = &*known {
            return Ok(commit.clone());
        }
        let mut snapshot = snapshot.lock();
        snapshot.refresh()?;
        let commit = snapshot.commit_with(&batch.plan().merge.steps(), &batch.run_dir)?;
        Ok(known.insert(commit).clone())
    }
}

/// A batch, made ready for a check in a workspace.
pub struct TrialMerge {
    pub base: Revision,
    pub steps: Vec<FileChange>,
    pub left_out: Vec<(usize, MergeOutcome)>,
    /// The batch is one item, on the very files on which the same command passed for it.
    pub is_verified: bool,
}

impl SharedSnapshot {
    pub fn new(snapshot: Snapshot) -> Self {
        Self(Arc::new(Mutex::new(snapshot)))
    }

    pub fn lock(&self) -> MutexGuard<'_, Snapshot> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes the project again.
    pub fn latest(&self) -> Result<Revision, WorkspaceError> {
        let mut snapshot = self.lock();
        snapshot.refresh()?;
        Ok(Revision { tree: snapshot.tree.clone(), commit: snapshot.commit.clone() })
    }

    /// `verified_on` is the commit on which a batch of one item has already passed.
    pub fn try_merge(
        &self,
        batch: &MergeBatch,
        verified_on: Option<String>,
    ) -> Result<TrialMerge, WorkspaceError> {
        let base = self.latest()?;
        let planned = batch.plan();
        let is_verified = match verified_on {
            Some(commit) => self.lock().source.tree_of(&commit)? == base.tree,
            None => false,
        };
        Ok(TrialMerge {
            base,
            steps: planned.merge.steps(),
            left_out: planned.left_out,
            is_verified,
        })
    }

    /// A batch that was checked lands only on `checked_tree`. A failure of ours holds the edits: it must not cost another subagent.
    pub fn land(&self, batch: &MergeBatch, checked_tree: Option<&str>) -> Landing {
        let deadline = Instant::now() + LOCK_TIMEOUT;
        let write = || {
            let Some(checked_tree) = checked_tree else { return batch.write(LOCK_TIMEOUT) };
            loop {
                if self.latest()?.tree != checked_tree {
                    return Ok(batch.leave_out(&MergeOutcome::Deferred));
                }
                // Whoever has the lock may be merging, so the tree is compared again after any wait.
                match batch.write(Duration::ZERO) {
                    Err(WorkspaceError::Busy(_)) if Instant::now() < deadline => {}
                    written => return written,
                }
            }
        };
        write().unwrap_or_else(|error| {
            let may_split = checked_tree.is_none() && batch.candidates.len() > 1;
            batch.leave_out(&match error {
                WorkspaceError::Busy { .. } => MergeOutcome::Held(error.to_string()),
                _ if may_split => MergeOutcome::Deferred,
                _ => MergeOutcome::Held(format!(
                    "they could not be written, and were rolled back: {error}"
                )),
            })
        })
    }
}
