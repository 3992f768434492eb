//! `retry`, `detach` and resuming: three ways to run the items that have not completed.

use super::{Agenda, Decision, Effect, changes_spec, summary};
use crate::domain::outcome::Reason;
use crate::domain::request::{Command, TaskSpec, is_selected};
use crate::run::RunError;
use crate::run::gate::Gate;
use crate::store::event::Event;
use crate::store::ledger::{FailedCheck, Hold, Ledger, Phase};

const ALL_COMPLETED: &str = "Those items had all completed, so nothing was launched.";
const STILL_GATED: &str = "Edits still have to pass the run's own verify before they land. To replace that, send verify without `only`.";

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    /// Every item that has not completed runs.
    Retry,
    /// The items that a stop held back run. One that failed for good was paid for, and stays failed.
    Detach,
    /// The same as `Detach`, for an identical call after the run was cut short.
    Resume,
}

/// A retried item starts afresh, and is not told how it failed. Only a follow-up builds on earlier work.
pub fn retry(run_id: &str, ledger: &Ledger, command: &Command) -> Result<Decision, RunError> {
    let Command { only, overrides, .. } = command;
    if ledger.is_running() && (only.is_empty() || only.iter().any(|at| ledger.is_under_way(*at))) {
        let obstacle = "can retry only items that have ended, named in `only`";
        return Err(RunError::StillRunning { run_id: run_id.to_owned(), obstacle });
    }
    let mut agenda = agenda(ledger, only, overrides, Mode::Retry);
    let rechecks = agenda.launch.iter().filter(|at| needs_recheck(ledger, **at, overrides));
    agenda.recheck = rechecks.copied().collect();
    agenda.review.retain(|index| !agenda.recheck.contains(index));
    if agenda.launch.is_empty() && ledger.is_running() && !changes_spec(ledger, only, overrides) {
        return Ok(Decision::only_note(ALL_COMPLETED));
    }
    let has_own_verify = !only.is_empty()
        && overrides.verify.is_some()
        && overrides.verify != ledger.pass.spec.verify;
    // Even with nothing to launch, a pass stores the new arguments and runs `verify_all`.
    let note = if agenda.launch.is_empty() && !agenda.combines && ledger.checker().is_none() {
        Some(ALL_COMPLETED.into())
    } else if has_own_verify
        && overrides.verify_all.is_none()
        && Gate::of_run(ledger) == Gate::Verify
    {
        Some(STILL_GATED.into())
    } else {
        None
    };
    Ok(Decision { note, ..launch(agenda) })
}

/// A live run is handed over as it is. A stopped one goes on with all that its stop held back.
pub fn detach(ledger: &Ledger, Command { only, overrides, .. }: &Command) -> Decision {
    if ledger.is_running() && !changes_spec(ledger, only, overrides) {
        return Decision::default();
    }
    let agenda = agenda(ledger, only, overrides, Mode::Detach);
    let owes_rounds = agenda.gathers && ledger.was_cut_short();
    if agenda.is_empty() && !owes_rounds && !ledger.is_running() {
        return Decision::only_note("The run had ended, so there was nothing to detach.");
    }
    launch(agenda)
}

/// Goes on with a pass that was cut short.
pub fn resume(ledger: &Ledger, only: &[usize]) -> Decision {
    launch(agenda(ledger, only, &TaskSpec::default(), Mode::Resume))
}

fn launch(agenda: Agenda) -> Decision {
    let mut records = Vec::new();
    if !agenda.launch.is_empty() {
        records.push(Event::Requeued { indexes: agenda.launch.clone() });
    }
    Decision { records, effect: Effect::Launch(Box::new(agenda)), note: None }
}

fn agenda(ledger: &Ledger, only: &[usize], overrides: &TaskSpec, mode: Mode) -> Agenda {
    let gathers = ledger.gathers_edits() || overrides.branch.is_some();
    let mut agenda = Agenda {
        only: only.to_vec(),
        overrides: overrides.clone(),
        combines: summary::is_due(ledger, overrides),
        gathers,
        ..Agenda::default()
    };
    // A task that is only repeated must not restart the conversations, as a new one does.
    if !changes_spec(
        ledger,
        only,
        &TaskSpec { task: overrides.task.clone(), ..TaskSpec::default() },
    ) {
        agenda.overrides.task = None;
    }
    let takes_cancelled = mode == Mode::Retry || (mode == Mode::Detach && !only.is_empty());
    for (index, item) in ledger.items.iter().enumerate() {
        if !is_selected(only, index) || (item.was_cancelled_by_name() && !takes_cancelled) {
            continue;
        }
        // A failed item whose edits were forced in would make them a second time.
        let is_done = item.turn.phase == Phase::Completed || item.turn.is_applied();
        let runs = match (item.turn.phase, mode) {
            // A done item is sent the follow-up that it is owed, unless a new task cancels that.
            _ if is_done => item.is_owed_follow_up() && agenda.overrides.task.is_none(),
            _ if item.is_owed_follow_up() => true,
            _ if only.is_empty() && ledger.findings.cleared.contains(&index) => false,
            (Phase::Failed(reason), Mode::Detach) => {
                matches!(reason, Reason::Quota | Reason::Auth | Reason::ReviewFailed)
            }
            (Phase::Failed(reason), Mode::Resume) => {
                reason == Reason::ReviewFailed
                    || (reason == Reason::Conflict && ledger.checker().is_none())
            }
            _ => true,
        };
        let was_to_land = match item.hold() {
            Some(Hold::Interrupted) => true,
            Some(Hold::Blocked(_)) => ledger.was_cut_short(),
            Some(Hold::ForOthers(_)) | None => false,
        };
        if runs {
            agenda.launch.push(index);
            agenda.review.extend(needs_review_alone(ledger, index, overrides).then_some(index));
        } else if was_to_land && !agenda.gathers && !ledger.pass.spec.hold && !overrides.hold {
            agenda.merge.push(index);
        }
    }
    // Items that failed most go last, or they could halt this pass as they did that one.
    agenda.launch.sort_by_key(|index| {
        let item = &ledger.items[*index];
        item.failure_reason().map(|_| item.attempts)
    });
    agenda.add_waiting_edits(ledger);
    agenda
}

/// What alone stood against the item, if its work is kept and it is still asked the same.
fn failed_check(ledger: &Ledger, index: usize, overrides: &TaskSpec) -> Option<FailedCheck> {
    let item = &ledger.items[index];
    let question =
        |it: TaskSpec| (it.task, it.agent, it.model, it.result_schema, it.protect, it.edit);
    let before = ledger.spec_for(index).into_owned();
    let after = before.clone().overridden_by(overrides.clone());
    let is_kept = !item.is_discarded() && !item.is_owed_follow_up();
    item.turn.failed_check.filter(|_| is_kept && question(before) == question(after))
}

/// Whether the check that stood against the item may have changed.
fn needs_recheck(ledger: &Ledger, index: usize, overrides: &TaskSpec) -> bool {
    let is_new_check = overrides.verify.is_some() || overrides.verify_all.is_some();
    ledger.items[index].failure_reason().is_some()
        && failed_check(ledger, index, overrides).is_some_and(|failed| match failed {
            FailedCheck::Rejected => is_new_check,
            FailedCheck::TimedOut => is_new_check || overrides.timeout_seconds.is_some(),
            // The user may have installed the program that was missing.
            FailedCheck::CouldNotRun => true,
            FailedCheck::Unreviewed => overrides.verify.is_some(),
            FailedCheck::RejectedByReviewer => false,
        })
}

fn needs_review_alone(ledger: &Ledger, index: usize, overrides: &TaskSpec) -> bool {
    let is_new_review =
        overrides.review.is_some() && overrides.review != ledger.spec_for(index).review;
    match failed_check(ledger, index, overrides) {
        Some(FailedCheck::Unreviewed) => true,
        Some(FailedCheck::RejectedByReviewer) => is_new_review && overrides.verify.is_none(),
        _ => false,
    }
}
