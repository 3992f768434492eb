//! The snapshot that a pass's tasks share, and the blocking steps of a checked merge.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::merge_set::{MergeSet, WriteResult};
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
    /// The project with edits that have accumulated. A round's jobs share the commit.
    Accumulated(SharedSnapshot, Arc<(MergeSet, Mutex<Option<String>>)>),
}

impl Base {
    pub fn commit(&self) -> Result<String, WorkspaceError> {
        let (snapshot, (set, known)) = match self {
            Self::Latest(snapshot) => return Ok(snapshot.resnapshot()?.commit),
            Self::Accumulated(snapshot, accumulated) => (snapshot, &**accumulated),
        };
        let mut known = known.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(commit) = &*known {
            return Ok(commit.clone());
        }
        let mut snapshot = snapshot.lock();
        snapshot.refresh()?;
        let commit = snapshot.commit_with(&set.plan().merge.file_ops(), &set.run_dir)?;
        Ok(known.insert(commit).clone())
    }
}

/// A set, made ready for a check in a workspace.
pub struct DryRun {
    pub base: Revision,
    pub file_changes: Vec<FileChange>,
    pub left_out: Vec<(usize, MergeOutcome)>,
    /// The set is one item, on the very files on which the same command passed for it.
    pub passed_on_same_tree: bool,
}

impl SharedSnapshot {
    pub fn new(snapshot: Snapshot) -> Self {
        Self(Arc::new(Mutex::new(snapshot)))
    }

    pub fn lock(&self) -> MutexGuard<'_, Snapshot> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes a new snapshot of the project. This waits while another merge has the project's lock.
    pub fn resnapshot(&self) -> Result<Revision, WorkspaceError> {
        let mut snapshot = self.lock();
        snapshot.refresh()?;
        Ok(Revision { tree: snapshot.tree.clone(), commit: snapshot.commit.clone() })
    }

    /// Works out the merge on a new snapshot, and writes nothing. `verified_on` is the commit on which a set of one item has already passed.
    pub fn dry_run(
        &self,
        set: &MergeSet,
        verified_on: Option<String>,
    ) -> Result<DryRun, WorkspaceError> {
        let base = self.resnapshot()?;
        let planned = set.plan();
        let passed_on_same_tree = match verified_on {
            Some(commit) => self.lock().source.tree_of(&commit)? == base.tree,
            None => false,
        };
        Ok(DryRun {
            base,
            file_changes: planned.merge.file_ops(),
            left_out: planned.left_out,
            passed_on_same_tree,
        })
    }

    /// Writes the set to the user's tree. If it has passed the gate, `base_tree` is the tree that
    /// it was checked on top of, and it lands only on that.
    pub fn land(&self, set: &MergeSet, base_tree: Option<&str>) -> WriteResult {
        let written = match base_tree {
            Some(base_tree) => self.write_if_unchanged(set, base_tree),
            None => set.write(LOCK_TIMEOUT),
        };
        // A failure of ours holds the edits, since it must not cost another subagent.
        written.unwrap_or_else(|error| {
            let may_split = base_tree.is_none() && set.candidates.len() > 1;
            set.leave_out(&match error {
                WorkspaceError::Busy { .. } => MergeOutcome::HeldUntilApply(error.to_string()),
                _ if may_split => MergeOutcome::StaysQueued,
                _ => MergeOutcome::HeldUntilApply(format!(
                    "they could not be written, and were rolled back: {error}"
                )),
            })
        })
    }

    /// Whoever has the project's lock may be merging. So the write itself never waits for the
    /// lock: `resnapshot` does, and the tree is compared after each wait.
    fn write_if_unchanged(
        &self,
        set: &MergeSet,
        base_tree: &str,
    ) -> Result<WriteResult, WorkspaceError> {
        let deadline = Instant::now() + LOCK_TIMEOUT;
        loop {
            let written = self.resnapshot().and_then(|now| {
                if now.tree == base_tree {
                    set.write(Duration::ZERO)
                } else {
                    Ok(set.leave_out(&MergeOutcome::StaysQueued))
                }
            });
            let is_busy = matches!(written, Err(WorkspaceError::Busy(_)));
            if !is_busy || Instant::now() >= deadline {
                return written;
            }
        }
    }
}
