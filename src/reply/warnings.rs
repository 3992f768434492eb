//! The warnings of a reply, most pressing first.

use std::collections::BTreeSet;

use crate::domain::changes::Edits;
use crate::domain::text::{counted, list, ranges, shorten};
use crate::domain::wire_name;
use crate::store::StoreError;
use crate::store::ledger::Ledger;
use crate::store::runs::RunStore;
use crate::store::views::costs;
use crate::workspace::snapshot::checkouts_in;

const SHOWN: usize = 6;
const WARNING_BYTES: usize = 360;
pub const ABOUT_REUSE: &str = "A reused item's row, task, agent and checks are unchanged, and so are the files that they name or that its subagent is known to have read. refresh cannot know what else it read, as through a script or a search, so if that changed, start a new run.";

/// `notes` are about this call, and come first.
pub fn to_show(
    store: &RunStore,
    ledger: &Ledger,
    notes: Vec<String>,
    results_error: Option<&StoreError>,
) -> Vec<String> {
    let mut all = notes;
    let indexes = |indexes: &[usize]| list(&ranges(indexes), 150);
    if ledger.is_running() && !ledger.status.is_detached {
        all.push("The run goes on in the background, and ends if the host exits. Collect it before you finish.".into());
    }
    if !ledger.is_running() {
        for dir in store.work_dirs_of(ledger).flat_map(|dir| checkouts_in(&dir)) {
            let dir = dir.display();
            all.push(format!(
                "A workspace may hold work that was not saved, so it was kept: {dir}"
            ));
        }
    }
    all.extend(ledger.hold_cause().map(|cause| format!("Edits that passed are held: {cause}.")));
    let behind_follow_up = ledger
        .indexes_where(|item| item.failure_reason().is_some() && item.edits() == Some(Edits::Held));
    if !behind_follow_up.is_empty() && !ledger.pass.spec.hold {
        all.push(format!(
            "The earlier edits of these items are held, since a follow-up failed before they landed: {}.",
            indexes(&behind_follow_up)
        ));
    }
    let owed = ledger.indexes_where(|item| item.is_owed_follow_up());
    if !owed.is_empty() {
        all.push(format!(
            "A follow-up never reached these items, which stand as they were before it: {}. The action \"retry\" sends it.",
            indexes(&owed)
        ));
    }
    let outdated: Vec<_> =
        (0..ledger.items.len()).filter(|at| ledger.answers_earlier_task(*at)).collect();
    if !outdated.is_empty() {
        all.push(format!(
            "These items answered an earlier task, not the current one: {}. The action \"refresh\" runs them again.",
            indexes(&outdated)
        ));
    }
    if ledger.items.iter().any(|item| item.turn.is_reused) {
        all.push(ABOUT_REUSE.into());
    }
    all.extend(results_error.map(|error| format!("There is no results file: {error}.")));
    all.extend(about_split_batches(ledger));
    all.extend(ledger.warnings.texts());

    let mut shown: Vec<_> =
        all.iter().take(SHOWN).map(|text| shorten(text, WARNING_BYTES).into()).collect();
    if all.len() > SHOWN {
        shown.push(format!(
            "There are {} more warnings; `parallel-subagents show` prints the run's.",
            all.len() - SHOWN
        ));
    }
    shown
}

/// A batch that fails its items costs many times what its caller expects.
fn about_split_batches(ledger: &Ledger) -> Option<String> {
    // The samples of a large run take tens of megabytes.
    if ledger.items.iter().all(|item| item.turn.origin.left_batch.is_none()) {
        return None;
    }
    let mut split = costs::samples(ledger, &ledger.pass.spec);
    split.retain(|sample| sample.left_batch.is_some());
    let reasons: BTreeSet<_> = split.iter().filter_map(|it| it.left_batch).map(wire_name).collect();
    let items: usize = split.iter().map(|sample| sample.indexes.len()).sum();
    let alone = split.iter().filter(|sample| sample.indexes.len() == 1).count();
    (items > 0).then(|| {
        format!(
            "{} got no usable answer from a batch ({}): {alone} ran alone and {} in a smaller batch, at a higher cost. Try a smaller batch_size.",
            counted(items, "item"),
            Vec::from_iter(reasons).join(", "),
            items - alone
        )
    })
}
