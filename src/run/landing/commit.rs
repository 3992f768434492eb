//! Landing on branches. The run's tree is the base commit's files with a branch's recorded edits
//! on top, so it is the same in every pass, whatever the user does meanwhile.

use std::collections::BTreeMap;

use super::merge_set::{MergeSet, Planned};
use super::snapshot::SharedSnapshot;
use crate::domain::changes::FileChange;
use crate::plan::branch_names::{self, BranchNamer};
use crate::run::RunError;
use crate::run::scheduler::MergeOutcome;
use crate::store::StoreError;
use crate::store::event::{Commit, JournalEvent};
use crate::store::journal::Journal;
use crate::workspace::WorkspaceError;
use crate::workspace::blobs::Blobs;
use crate::workspace::commit::refs::{Branches, Claim};
use crate::workspace::commit::{self, NewCommit};
use crate::workspace::snapshot::Snapshot;

/// `None` for a snapshot of the working tree.
pub fn namer(
    snapshot: &Snapshot,
    template: Option<&str>,
    columns: &[String],
) -> Option<BranchNamer> {
    let base = snapshot.base.as_ref()?;
    Some(BranchNamer {
        template: template?.to_owned(),
        columns: columns.to_vec(),
        owners: base.code_owners(),
        project: base.folder.join(&snapshot.source.prefix),
        prefix: snapshot.source.prefix.clone(),
    })
}

pub fn claim<'a>(journal: &'a Journal, name: &'a str) -> Claim<'a> {
    let tip = journal.ledger.merges.branches.get(name).and_then(|branch| branch.tip.as_deref());
    Claim { name, tip, run_dir: Some(&journal.dir) }
}

/// An item that is on a branch stays on that one.
pub fn branch_of(
    journal: &Journal,
    namer: &BranchNamer,
    index: usize,
) -> Result<String, StoreError> {
    match journal.ledger.items[index].branch() {
        Some(name) => Ok(name.to_owned()),
        None => Ok(namer.name(&journal.item(index)?)),
    }
}

/// These items by branch, each branch's in the order that they passed.
pub fn by_branch(
    journal: &Journal,
    namer: &BranchNamer,
    indexes: Vec<usize>,
) -> Result<Vec<Vec<usize>>, StoreError> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for index in indexes {
        groups.entry(branch_of(journal, namer, index)?).or_default().push(index);
    }
    for group in groups.values_mut() {
        group.sort_by_key(|index| journal.ledger.items[*index].passed_at());
    }
    Ok(groups.into_values().collect())
}

/// What the run has committed, in order: on that branch, or else on all.
pub fn committed(
    journal: &Journal,
    branch: Option<&str>,
) -> Result<Vec<Vec<FileChange>>, StoreError> {
    let mut applied = journal.ledger.applied_edits();
    applied.retain(|(_, it)| {
        it.branch.as_deref().is_some_and(|own| branch.is_none_or(|name| name == own))
    });
    applied.iter().map(|(_, edits)| journal.file_ops_of(edits)).collect()
}

/// The records of a set that is on its branch, and the items that were left out.
#[derive(Default)]
pub struct Committed {
    pub branch: String,
    pub records: Vec<JournalEvent>,
    pub results: Vec<(usize, MergeOutcome)>,
}

/// Commits each item of the set, or all as one. A failure of ours holds the edits.
pub fn commit(
    snapshot: &SharedSnapshot,
    set: &MergeSet,
    journal: &Journal,
    branch: String,
    is_one_commit: bool,
) -> Committed {
    let snapshot = snapshot.lock();
    let Planned { changes, mut left_out, .. } = set.plan();
    let indexes: Vec<_> = changes.iter().map(|(index, _)| *index).collect();
    let mut records = Vec::new();
    let mut merged = MergeOutcome::StaysQueued;
    // The gate passed on the whole set. So if any item drops out, the rest are checked again.
    if !set.goes_through_gate || left_out.is_empty() {
        merged = match write(&snapshot, journal, &branch, changes, is_one_commit) {
            Ok(written) => {
                records = written;
                MergeOutcome::Landed
            }
            Err(error) => {
                MergeOutcome::HeldUntilApply(format!("they could not be committed: {error}"))
            }
        };
    }
    left_out.extend(indexes.into_iter().map(|index| (index, merged.clone())));
    Committed { branch, records, results: left_out }
}

fn write(
    snapshot: &Snapshot,
    journal: &Journal,
    branch: &str,
    changes: Vec<(usize, Vec<FileChange>)>,
    is_one_commit: bool,
) -> Result<Vec<JournalEvent>, RunError> {
    let base = snapshot.base.as_ref().ok_or(WorkspaceError::NoCommit)?;
    let claim = claim(journal, branch);
    // An item whose edits another has made already gets no commit.
    let with_changes: Vec<_> = changes.iter().filter(|(_, own)| !own.is_empty()).collect();
    let groups: Vec<_> = with_changes.chunks(if is_one_commit { usize::MAX } else { 1 }).collect();
    let mut commits = Vec::new();
    for group in &groups {
        let indexes: Vec<_> = group.iter().map(|(index, _)| *index).collect();
        let message = branch_names::commit_message(journal, &indexes)?;
        commits
            .push(NewCommit { message, changes: group.iter().flat_map(|(_, own)| own).collect() });
    }
    let mut id_of = BTreeMap::new();
    if !commits.is_empty() {
        let parent = claim.tip.unwrap_or(&base.commit);
        let blobs = Blobs::of(&journal.dir);
        blobs.sync()?;
        let ids = commit::write_commits(base, &snapshot.source.prefix, &blobs, parent, &commits)?;
        Branches::read(&base.top)?.set(claim, ids.last().map_or(parent, |tip| tip))?;
        for (group, id) in groups.iter().zip(ids) {
            id_of.extend(group.iter().map(|(index, _)| (*index, id.clone())));
        }
    }
    let merge = uuid::Uuid::new_v4().to_string();
    let last = changes.last().map(|(index, _)| *index);
    let record = |(index, changes)| JournalEvent::EditsApplied {
        merge: merge.clone(),
        index,
        file_ops: changes,
        commit: Some(Commit { branch: branch.to_owned(), id: id_of.remove(&index) }),
        has_more: Some(index) != last,
        is_forced: !journal.ledger.items[index].turn.phase.has_passed_its_checks(),
    };
    Ok(changes.into_iter().map(record).collect())
}
