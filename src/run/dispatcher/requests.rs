//! Whether a live run takes a command that a caller has left in its mailbox.

use super::backlog;
use crate::domain::request::{Action, Command};
use crate::plan::Plan;
use crate::run::decision::{Decision, Effect, PassItems, decide};
use crate::run::gate::Gate;
use crate::run::scheduler::{PassKind, Scheduler};
use crate::store::journal::Journal;
use crate::store::ledger::Ledger;

pub enum Answer {
    Accept(Decision),
    /// The run is to move to a process of its own.
    Detach,
    /// The pass was not set up for those items, and the caller has to wait for it to end.
    Decline,
    /// These items' edits are in the merge queue. The command is tried again once they are out of it.
    WithdrawFirst(Vec<usize>),
    /// The command is tried again at the next tick, until its request expires.
    NotYet,
}

pub fn answer(command: &Command, journal: &Journal, plan: &Plan, scheduler: &Scheduler) -> Answer {
    let mut command = command.clone();
    // The caller may lack the run's keys, and so could not refuse a follow-up that holds one.
    if let Some(message) = &mut command.overrides.task {
        plan.masker.mask(message);
    }
    // The caller's own `decide` accepted the command. So a refusal here means that one of its
    // items has begun to run since, and that may be over by the next tick.
    let Ok(decision) = decide(&journal.id, &journal.ledger, &command) else {
        return Answer::NotYet;
    };
    // A `detach` that adds items is taken like a retry, and its caller then asks again to detach.
    let only_detaches = command.action == Action::Detach && matches!(decision.effect, Effect::None);
    if only_detaches && !journal.ledger.status.is_detached {
        return if scheduler.is_killed() { Answer::NotYet } else { Answer::Detach };
    }
    if let Effect::Launch(pass_items) = &decision.effect {
        if !is_set_up_for(pass_items, journal, plan, scheduler) {
            return Answer::Decline;
        }
        if !scheduler.takes_items() {
            return Answer::NotYet;
        }
    }
    if let Effect::Discard(indexes) | Effect::Cancel { waiting: indexes } = &decision.effect {
        let queued: Vec<_> =
            indexes.iter().copied().filter(|at| !scheduler.is_settled(*at)).collect();
        if !queued.is_empty() {
            return Answer::WithdrawFirst(queued);
        }
    }
    if !decision.effect.items(&command).all(|index| scheduler.is_settled(index)) {
        return Answer::NotYet;
    }
    Answer::Accept(decision)
}

/// A pass has only the agents and the gate that its own items need.
fn is_set_up_for(new: &PassItems, journal: &Journal, plan: &Plan, scheduler: &Scheduler) -> bool {
    let ledger = &journal.ledger;
    if scheduler.kind != PassKind::Items || ledger.pass.only_combines {
        return false;
    }
    let has_agent = |index| {
        backlog::agent_and_model_of(journal, index).is_ok_and(|it| plan.agent_models.contains(&it))
    };
    needs_same_gate(new, scheduler.policy.gate, ledger) && new.indexes().all(has_agent)
}

/// In a run with no gate of its own, a pass's gate may be a `verify` that all its items share. So
/// the new items are compared with any one of those.
fn needs_same_gate(new: &PassItems, gate_of_pass: Gate, ledger: &Ledger) -> bool {
    let mut items = Vec::from_iter(new.indexes());
    if gate_of_pass != Gate::None {
        let any_item_of_pass = ledger.pass.only.first().copied().unwrap_or(0);
        items.push(any_item_of_pass);
    }
    Gate::for_items(ledger, items.into_iter()) == gate_of_pass
}
