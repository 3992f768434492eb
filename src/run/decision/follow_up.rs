//! `continue`: a further message to subagents that have ended.

use super::{Decision, Effect, PassItems, summary};
use crate::domain::changes::Edits;
use crate::domain::request::{Command, is_selected};
use crate::domain::text::{list, ranges};
use crate::plan;
use crate::run::RunError;
use crate::store::event::JournalEvent;
use crate::store::ledger::{ItemState, Ledger};

/// An item that cannot take the message is skipped, unless it was named or no other is left.
pub fn follow_up(run_id: &str, ledger: &Ledger, command: &Command) -> Result<Decision, RunError> {
    let only = &command.only;
    let mut overrides = command.overrides.clone();
    let message = overrides.task.take().ok_or(RunError::NoFollowUp)?;
    let mut indexes = Vec::new();
    let mut first_obstacle = None;
    for index in plan::selected(only, ledger.items.len()) {
        match obstacle(run_id, ledger, index, !only.is_empty()) {
            Some(error) => first_obstacle = first_obstacle.or(Some(error)),
            None => indexes.push(index),
        }
    }
    if let Some(error) = first_obstacle
        && (indexes.is_empty() || !only.is_empty())
    {
        return Err(error);
    }
    let merges_at_end = ledger.merges_at_end() || overrides.branch.is_some();
    let is_in_tree = |item: &ItemState| item.has_applied_edits() && item.branch().is_none();
    if (ledger.pass.spec.branch.is_some() || overrides.branch.is_some())
        && let Some(index) = indexes.iter().find(|index| is_in_tree(&ledger.items[**index]))
    {
        return Err(RunError::AppliedInTree(*index));
    }
    let mut pass_items = PassItems {
        only: indexes.clone(),
        to_launch: indexes.clone(),
        combines: summary::is_due(ledger, &overrides),
        overrides,
        merges_at_end,
        ..PassItems::default()
    };
    pass_items.add_edits_held_until_next_pass(ledger);
    Ok(Decision {
        records: vec![JournalEvent::FollowedUp { indexes, message }],
        effect: Effect::Launch(Box::new(pass_items)),
        note: about_undone(ledger, only),
    })
}

fn obstacle(run_id: &str, ledger: &Ledger, index: usize, is_named: bool) -> Option<RunError> {
    let item = &ledger.items[index];
    let run_id = run_id.to_owned();
    if ledger.is_under_way(index) {
        Some(RunError::UnderWay { run_id, index, consequence: "takes no follow-up" })
    } else if item.edits() == Some(Edits::Undone) && !is_named {
        // The follow-up would land the undone edits again.
        Some(RunError::Undone { run_id, index })
    } else if !item.has_started() {
        Some(RunError::NeverLaunched { run_id, index })
    } else {
        None
    }
}

fn about_undone(ledger: &Ledger, only: &[usize]) -> Option<String> {
    let mut undone = ledger.with_edits(Edits::Undone);
    undone.retain(|index| is_selected(only, *index));
    if undone.is_empty() {
        return None;
    }
    let undone = list(&ranges(&undone), 150);
    Some(if only.is_empty() {
        format!(
            "These items were undone, so they got no follow-up: {undone}. Name them in `only` to go on from those edits."
        )
    } else {
        format!("These items were undone, and go on from those edits: {undone}.")
    })
}
