//! The warnings of a reply, most pressing first.

use crate::domain::changes::Edits;
use crate::domain::text::{list, ranges, shorten};
use crate::store::StoreError;
use crate::store::ledger::Ledger;
use crate::store::runs::RunStore;
use crate::workspace::snapshot::checkouts_in;

const SHOWN: usize = 6;
const WARNING_BYTES: usize = 360;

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
    all.extend(hold_cause(ledger).map(|cause| format!("Edits that passed are held: {cause}.")));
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
        all.push("A reused item's row, file, task, agent and checks are unchanged. refresh cannot know what else its subagent read, so if that changed, start a new run.".into());
    }
    all.extend(results_error.map(|error| format!("There is no results file: {error}.")));
    all.extend(ledger.warnings.iter().cloned());

    let mut shown: Vec<_> =
        all.iter().take(SHOWN).map(|text| shorten(text, WARNING_BYTES).into()).collect();
    if all.len() > SHOWN {
        shown.push(format!("There are {} more warnings in the run's journal.", all.len() - SHOWN));
    }
    shown
}

/// Why edits that were to land are held, if any are.
pub fn hold_cause(ledger: &Ledger) -> Option<&str> {
    let cause = ledger.merges.hold_cause.as_deref()?;
    ledger.items.iter().any(|item| item.edits() == Some(Edits::Held)).then_some(cause)
}
