//! `apply`, `undo` and `discard`: which items' edits each is about.

use super::{Decision, Effect};
use crate::domain::changes::Edits;
use crate::domain::outcome::Reason;
use crate::domain::request::Command;
use crate::domain::text::counted;
use crate::plan;
use crate::run::RunError;
use crate::store::event::JournalEvent;
use crate::store::ledger::{ItemState, Ledger};

pub fn apply(ledger: &Ledger, command: &Command) -> Result<Decision, RunError> {
    let is_named = !command.only.is_empty();
    let indexes = select(ledger, command, |item| match item.edits() {
        Some(Edits::Held | Edits::Undone) => true,
        // An item that conflicted had passed its checks, and the user may have cleared the way since.
        Some(Edits::NotApplied) => {
            command.force || (is_named && item.failure_reason() == Some(Reason::Conflict))
        }
        _ => false,
    })?;
    if indexes.is_empty() && !ledger.is_running() {
        return Ok(Decision::only_note("No item had edits to apply, so no file was changed."));
    }
    let mut falling_back = indexes.clone();
    falling_back.retain(|index| ledger.items[*index].earlier_held_turn().is_some());
    let mut decision = Decision::only_effect(Effect::Apply(indexes));
    if !falling_back.is_empty() {
        decision.records.push(JournalEvent::FollowUpsDropped { indexes: falling_back });
    }
    Ok(decision)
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

pub fn discard(ledger: &Ledger, command: &Command) -> Result<Decision, RunError> {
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
