//! Whether an item's edits pass, and whether a set of them may land.

use std::collections::HashSet;

use crate::domain::changes::{Changes, Edits, Version};
use crate::domain::counts::Status;
use crate::domain::findings::{self, FindingIds, Findings, cheats};
use crate::domain::outcome::{Failure, Outcome, Reason, Verdict};
use crate::domain::text::{counted, list};
use crate::store::StoreError;
use crate::store::journal::Journal;
use crate::workspace::blobs::Blobs;

const QUOTED_BYTES: usize = 4000;
const NAMES_BYTES: usize = 120;

/// `before` is the report that the item started from, and `after` the one with its edits.
pub fn judge_item(
    journal: &Journal,
    index: usize,
    before: &FindingIds,
    after: &Findings,
    outcome: &mut Outcome,
) -> Result<(), StoreError> {
    let item = journal.item(index)?;
    let file = item.cell(0);
    let changes = outcome.changes.get_or_insert_default();
    let emptied = inspect(changes, &Blobs::of(&journal.dir), file, item.cell(1));
    let others = after.iter().filter(|(other, _)| *other != file);
    let made: Vec<_> = others.flat_map(|(other, own)| before.new_among(other, own)).collect();
    let left = after.get(file).map_or(&[][..], Vec::as_slice);
    let detail = if !emptied.is_empty() {
        format!(
            "it emptied {}, which hides findings and fixes none\nPut the code back, and mend it.",
            list(&emptied, NAMES_BYTES)
        )
    } else if !left.is_empty() {
        let listed = findings::listed(left.iter().chain(made), QUOTED_BYTES);
        format!("items_command still has {} in {file}\n{listed}", counted(left.len(), "finding"))
    } else if !made.is_empty() {
        let count = counted(made.len(), "new finding");
        let listed = findings::listed(made, QUOTED_BYTES);
        format!("items_command has {count} in files that it changed\n{listed}")
    } else {
        return Ok(());
    };
    outcome.verdict = Verdict::Failed(Failure::new(Reason::VerifyFailed, detail));
    Ok(())
}

/// Counts the suppressions, and returns the files that were emptied.
fn inspect(changes: &mut Changes, blobs: &Blobs, file: &str, findings: &str) -> Vec<String> {
    // An old version that held a credential is not stored.
    let text = |version: &Option<Version>| {
        let bytes = version.as_ref().and_then(|version| blobs.get(&version.blob).ok());
        String::from_utf8_lossy(&bytes.unwrap_or_default()).into_owned()
    };
    let mut emptied = Vec::new();
    changes.suppressions = 0;
    for change in changes.files.iter().filter(|change| change.new.is_some()) {
        let old = text(&change.old);
        let new = text(&change.new);
        changes.suppressions += cheats::added_suppressions(&old, &new);
        if cheats::is_emptied(&old, &new, if change.path == file { findings } else { "" }) {
            emptied.push(change.path.clone());
        }
    }
    emptied
}

/// Why the edits of these items may not land, given the report on the project with them.
pub fn obstacle_to_landing(
    journal: &Journal,
    indexes: &[usize],
    left: &Findings,
) -> Result<Option<String>, StoreError> {
    if left.is_empty() {
        return Ok(None);
    }
    let start = journal.first_survey()?.findings;
    let has_new = |(file, own): &(&String, &Vec<_>)| !start.new_among(file, own).is_empty();
    let with_new: Vec<_> = left.iter().filter(has_new).map(|(file, _)| file).collect();
    if !with_new.is_empty() {
        return Ok(Some(format!(
            "with them items_command has findings that it did not have at the start, in {}",
            list(&with_new, NAMES_BYTES)
        )));
    }

    let mut worked_on = HashSet::new();
    let landed = journal.ledger.indexes_where(|item| {
        item.has_applied_edits()
            || item.status_and_edits() == (Status::Completed, Some(Edits::Unchanged))
    });
    for &index in indexes.iter().chain(&landed) {
        worked_on.insert(journal.item(index)?.cell(0).to_owned());
        worked_on.extend(Changes::paths_of(&journal.all_changes(index)?));
    }
    let is_hidden = |file: &&String| !left.contains_key(*file) && !worked_on.contains(*file);
    let hidden: Vec<_> = start.0.keys().filter(is_hidden).collect();
    Ok((!hidden.is_empty()).then(|| {
        format!(
            "with them items_command still has findings, and may be hiding those of {}, which nobody has fixed",
            list(&hidden, NAMES_BYTES)
        )
    }))
}
