//! `retry`, `detach` and resuming: three ways to run the items that have not completed.

use super::{Agenda, Decision, Effect, summary};
use crate::domain::changes::Edits;
use crate::domain::is_default;
use crate::domain::outcome::Reason;
use crate::domain::request::{Command, TaskSpec};
use crate::plan;
use crate::run::RunError;
use crate::store::StoreError;
use crate::store::event::Event;
use crate::store::ledger::{FailedCheck, ItemState, Ledger, Phase};

const ALL_COMPLETED: &str = "Those items had all completed, so nothing was launched.";

/// Runs every selected item that has not completed.
pub fn retry(run_id: &str, ledger: &Ledger, command: &Command) -> Result<Decision, RunError> {
    let Command { only, overrides, .. } = command;
    if ledger.is_running() && (only.is_empty() || only.iter().any(|at| ledger.is_under_way(*at))) {
        return Err(StoreError::Owned(run_id.to_owned()).into());
    }
    let mut agenda = agenda(ledger, only, overrides, |_| true, |_| true);
    let needs_recheck = |index: &usize| needs_recheck(ledger, *index, overrides);
    agenda.recheck = agenda.launch.iter().copied().filter(needs_recheck).collect();
    if agenda.launch.is_empty() && ledger.is_running() && is_default(overrides) {
        return Ok(Decision::only_note(ALL_COMPLETED));
    }
    // Even with nothing to launch, a pass stores the new arguments and runs `verify_all`.
    let is_done = agenda.launch.is_empty() && !agenda.combines;
    Ok(Decision { note: is_done.then(|| ALL_COMPLETED.into()), ..launch(agenda) })
}

/// A live run is handed over as it is. A stopped one goes on with all that its stop held back.
pub fn detach(ledger: &Ledger, Command { only, overrides, .. }: &Command) -> Decision {
    if ledger.is_running() && is_default(overrides) {
        return Decision::default();
    }
    let was_held_back = |reason| matches!(reason, Reason::Quota | Reason::Auth);
    let is_wanted = |item: &ItemState| !item.was_cancelled_by_name() || !only.is_empty();
    let agenda = agenda(ledger, only, overrides, was_held_back, is_wanted);
    if agenda.is_empty() && !ledger.is_running() {
        return Decision::only_note("The run had ended, so there was nothing to detach.");
    }
    launch(agenda)
}

/// Goes on with a pass that was cut short. An item that failed for good was paid for, and stays failed.
pub fn resume(ledger: &Ledger, only: &[usize]) -> Decision {
    let is_nobodys_fault = |reason| reason == Reason::Conflict;
    let is_wanted = |item: &ItemState| !item.was_cancelled_by_name();
    launch(agenda(ledger, only, &TaskSpec::default(), is_nobodys_fault, is_wanted))
}

fn launch(agenda: Agenda) -> Decision {
    let mut records = Vec::new();
    if !agenda.launch.is_empty() {
        records.push(Event::Requeued { indexes: agenda.launch.clone() });
    }
    Decision { records, effect: Effect::Launch(Box::new(agenda)), note: None }
}

/// `runs_again` says which final failures get another chance.
fn agenda(
    ledger: &Ledger,
    only: &[usize],
    overrides: &TaskSpec,
    runs_again: fn(Reason) -> bool,
    is_wanted: impl Fn(&ItemState) -> bool,
) -> Agenda {
    // Edits that passed just as the last pass was cut short were meant to be applied.
    let owes_merges = ledger.was_cut_short() && !ledger.pass.spec.hold && !overrides.hold;
    let mut agenda = Agenda {
        only: only.to_vec(),
        overrides: overrides.clone(),
        combines: summary::is_due(ledger, overrides),
        ..Agenda::default()
    };
    for index in plan::selected(only, ledger.items.len()) {
        let item = &ledger.items[index];
        // A failed item whose edits were forced in would make them a second time.
        let is_done = item.turn.phase == Phase::Completed || item.turn.is_applied();
        let is_due = match item.turn.phase {
            // A new task replaces a follow-up that is owed, and is not for an item that is done.
            _ if item.is_owed_follow_up() => !is_done || overrides.task.is_none(),
            _ if is_done => false,
            Phase::Failed(reason) => runs_again(reason),
            _ => true,
        };
        let is_held = item.turn.phase == Phase::Completed && item.edits() == Some(Edits::Held);
        if is_due && is_wanted(item) {
            agenda.launch.push(index);
        } else if owes_merges && is_held && !item.is_owed_follow_up() && is_wanted(item) {
            agenda.merge.push(index);
        }
    }
    // Items that failed most go last, or they could halt this pass as they did that one.
    agenda.launch.sort_by_key(|index| {
        let item = &ledger.items[*index];
        item.failure_reason().map(|_| item.attempts)
    });
    agenda
}

/// Whether only a check stood against the item, and that check may have changed while its task has not.
fn needs_recheck(ledger: &Ledger, index: usize, overrides: &TaskSpec) -> bool {
    let item = &ledger.items[index];
    let Some(failed_check) = item.turn.failed_check else { return false };
    if item.failure_reason().is_none() || item.is_discarded() || item.is_owed_follow_up() {
        return false;
    }
    let question =
        |it: TaskSpec| (it.task, it.agent, it.model, it.result_schema, it.protect, it.edit);
    let before = ledger.spec_for(index).into_owned();
    let after = before.clone().overridden_by(overrides.clone());
    let is_new_check = overrides.verify.is_some() || overrides.verify_all.is_some();
    question(before) == question(after)
        && match failed_check {
            FailedCheck::Rejected => is_new_check,
            FailedCheck::TimedOut => is_new_check || overrides.timeout_seconds.is_some(),
            // The user may have installed the program that was missing.
            FailedCheck::CouldNotRun => true,
        }
}
