//! What has to hold before a pass may commit to branches.

use super::Context;
use crate::domain::item::Item;
use crate::plan::Plan;
use crate::run::RunError;
use crate::run::landing::commit;
use crate::store::StoreError;
use crate::store::journal::Journal;
use crate::workspace::commit::head_for_commits;
use crate::workspace::commit::refs::{Branches, Claim};
use crate::workspace::snapshot::Snapshot;

/// The commit that the run's branches start from, if it has branches.
pub fn base_commit(
    context: &Context,
    plan: &Plan,
    run: Option<&Journal>,
) -> Result<Option<String>, RunError> {
    if plan.spec.branch.is_none() {
        return Ok(None);
    }
    let head = head_for_commits(&context.settings.project)?;
    Ok(Some(run.and_then(|run| run.ledger.pass.branch_base.clone()).unwrap_or(head)))
}

/// Refuses if one of these items' branches cannot be made, or is not the run's to change.
pub fn check(
    plan: &Plan,
    snapshot: Option<&Snapshot>,
    columns: &[String],
    items: impl Iterator<Item = Result<Item, StoreError>>,
    run: Option<&Journal>,
) -> Result<(), RunError> {
    let Some(snapshot) = snapshot else { return Ok(()) };
    let Some(namer) = commit::namer(snapshot, plan.spec.branch.as_deref(), columns) else {
        return Ok(());
    };
    let branches = Branches::read(&snapshot.source.root)?;
    for name in &namer.check(items)? {
        let new = Claim { name, tip: None, run_dir: None };
        branches.check(run.map_or(new, |run| commit::claim(run, name)))?;
    }
    Ok(())
}
