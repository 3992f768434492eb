//! `apply`, `undo`, `discard` and `cancel`: which items' edits each is about.

use super::{Decision, Effect};
use crate::domain::changes::Edits;
use crate::domain::outcome::Reason;
use crate::domain::request::Command;
use crate::domain::text::{counted, list, ranges};
use crate::plan;
use crate::run::RunError;
use crate::run::scheduler::cancelled_after_passing;
use crate::store::event::JournalEvent;
use crate::store::ledger::{ItemState, Ledger};

pub fn apply(ledger: &Ledger, command: &Command) -> Result<Decision, RunError> {
    let is_named = !command.only.is_empty();
    let mut indexes = select(ledger, command, |item| match item.edits() {
        Some(Edits::Held | Edits::Undone) => true,
        // An item that conflicted had passed its checks, and the user may have cleared the way since.
        Some(Edits::NotApplied) => {
            command.force || (is_named && item.failure_reason() == Some(Reason::Conflict))
        }
        _ => false,
    })?;
    let mut note = None;
    if !is_named && !command.force {
        let unchecked: Vec<_> =
            indexes.extract_if(.., |index| lacks_a_later_check(ledger, *index)).collect();
        if !unchecked.is_empty() {
            note = Some(format!(
                "The edits of these items were not applied, since they have not passed a check that was sent later: {}. Name them in `only` to land them even so.",
                list(&ranges(&unchecked), 150)
            ));
        }
    }
    if indexes.is_empty() && !ledger.is_running() {
        let nothing = "No item had edits to apply, so no file was changed.";
        return Ok(Decision::only_note(note.as_deref().unwrap_or(nothing)));
    }
    let mut falling_back = indexes.clone();
    falling_back.retain(|index| ledger.items[*index].earlier_held_turn().is_some());
    let mut decision = Decision { note, ..Decision::only_effect(Effect::Apply(indexes)) };
    if !falling_back.is_empty() {
        decision.records.push(JournalEvent::FollowUpsDropped { indexes: falling_back });
    }
    Ok(decision)
}

/// Whether the edits that would land passed under other checks than the item has now.
fn lacks_a_later_check(ledger: &Ledger, index: usize) -> bool {
    let item = &ledger.items[index];
    let turn = item.earlier_held_turn().unwrap_or(&item.turn);
    let passed_under = ledger.provenance.settings(turn.origin);
    passed_under.is_some_and(|it| !it.spec.has_same_item_checks(ledger.spec_for(index)))
}

/// The scheduler stops the items that are under way. Of those that have passed, this holds the
/// edits that would otherwise land later.
pub fn cancel(ledger: &Ledger, command: &Command) -> Decision {
    let would_land = |item: &ItemState| item.has_edits_waiting() && !ledger.pass.spec.hold;
    let mut waiting = command.only.clone();
    waiting.retain(|index| would_land(&ledger.items[*index]));
    let mut records = Vec::new();
    if !waiting.is_empty() {
        records.push(JournalEvent::CancelAsked { indexes: waiting.clone() });
    }
    for &index in &waiting {
        let cause = cancelled_after_passing(index);
        records.push(JournalEvent::EditsHeld { index, cause, until_next_pass: false });
    }
    Decision { records, effect: Effect::Cancel { waiting }, note: None }
}

pub fn undo(ledger: &Ledger, command: &Command) -> Result<Decision, RunError> {
    let indexes = select(ledger, command, ItemState::has_applied_edits)?;
    if indexes.is_empty() && !ledger.is_running() {
        return Ok(Decision::only_note(
            "No item had applied edits to undo, so no file was changed.",
        ));
    }
    Ok(Decision::only_effect(Effect::Undo(indexes)))
}

pub fn discard(run_id: &str, ledger: &Ledger, command: &Command) -> Result<Decision, RunError> {
    // The edits of such an item would land after the caller was told that there were none.
    if let Some(&index) = command.only.iter().find(|index| ledger.is_under_way(**index)) {
        return Err(RunError::UnderWay {
            run_id: run_id.to_owned(),
            index,
            consequence: "has no edits to discard",
        });
    }
    let indexes = select(ledger, command, |item| {
        matches!(item.edits(), Some(Edits::Held | Edits::Undone | Edits::NotApplied))
    })?;
    if indexes.is_empty() {
        return Ok(Decision::only_note("No item had held or unapplied edits to discard."));
    }
    Ok(Decision {
        note: Some(format!("This call discarded the edits of {}.", counted(indexes.len(), "item"))),
        records: vec![JournalEvent::EditsDiscarded { indexes: indexes.clone() }],
        effect: Effect::Discard(indexes),
    })
}

fn select(
    ledger: &Ledger,
    command: &Command,
    is_due: impl Fn(&ItemState) -> bool,
) -> Result<Vec<usize>, RunError> {
    if !ledger.pass.spec.edit {
        return Err(RunError::ReadOnly);
    }
    let mut indexes = plan::selected(&command.only, ledger.items.len());
    indexes.retain(|index| is_due(&ledger.items[*index]));
    Ok(indexes)
}
