//! `retry`, `detach` and resuming: three ways to run the items that have not completed.

use super::{Decision, Effect, PassItems, changes_spec, summary};
use crate::domain::counts::Status;
use crate::domain::outcome::Reason;
use crate::domain::request::{Command, TaskSpec, is_selected};
use crate::run::RunError;
use crate::run::gate::Gate;
use crate::store::event::JournalEvent;
use crate::store::ledger::{FailedCheck, Hold, ItemState, Ledger, Phase};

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

impl Mode {
    /// Whether an item that has not completed runs again.
    fn takes(self, phase: Phase, ledger: &Ledger) -> bool {
        let Phase::Failed(reason) = phase else { return true };
        match self {
            Self::Retry => true,
            Self::Detach => matches!(reason, Reason::Quota | Reason::Auth | Reason::ReviewFailed),
            Self::Resume => {
                reason == Reason::ReviewFailed
                    || (reason == Reason::Conflict && ledger.findings_command().is_none())
            }
        }
    }
}

/// A retried item gets a new subagent and a clean workspace, unless only its check or its review
/// has to be made again. Unlike a further attempt within a pass, it is not told how it failed.
pub fn retry(run_id: &str, ledger: &Ledger, command: &Command) -> Result<Decision, RunError> {
    let Command { only, overrides, .. } = command;
    if ledger.is_running() && (only.is_empty() || only.iter().any(|at| ledger.is_under_way(*at))) {
        let obstacle = "can retry only items that have ended, named in `only`";
        return Err(RunError::StillRunning { run_id: run_id.to_owned(), obstacle });
    }
    let mut pass_items = select_items(ledger, only, overrides, Mode::Retry);
    let rechecks = pass_items.to_launch.iter().filter(|at| needs_recheck(ledger, **at, overrides));
    pass_items.to_recheck.extend(rechecks);
    pass_items.to_review.retain(|index| !pass_items.to_recheck.contains(index));
    let has_no_item = pass_items.indexes().next().is_none();
    if has_no_item && ledger.is_running() && !changes_spec(ledger, only, overrides) {
        return Ok(Decision::only_note(ALL_COMPLETED));
    }
    // Even with nothing to launch, a new pass stores the arguments and runs `verify_all`.
    let note = note_on_retry(&pass_items, ledger, command).map(str::to_owned);
    Ok(Decision { note, ..launch(pass_items) })
}

fn note_on_retry(items: &PassItems, ledger: &Ledger, command: &Command) -> Option<&'static str> {
    if items.to_launch.is_empty() && !items.combines && ledger.findings_command().is_none() {
        return Some(ALL_COMPLETED);
    }
    let Command { only, overrides, .. } = command;
    let has_own_verify = !only.is_empty()
        && overrides.verify.is_some()
        && overrides.verify != ledger.pass.spec.verify;
    let is_still_gated = overrides.verify_all.is_none() && Gate::of_run(ledger) == Gate::Verify;
    (has_own_verify && is_still_gated).then_some(STILL_GATED)
}

/// A stopped run goes on with all that its stop held back. A live one is handed over, and takes on
/// further items only if they are named, so that a pilot stays a pilot.
pub fn detach(ledger: &Ledger, Command { only, overrides, .. }: &Command) -> Decision {
    let mut pass_items = select_items(ledger, only, overrides, Mode::Detach);
    if ledger.is_running() && !changes_spec(ledger, only, overrides) {
        // The next owner queues the items that a spent account has failed in this pass by itself.
        let awaits_quota = |index| {
            ledger.pass.covers(index) && ledger.items[index].failure_reason() == Some(Reason::Quota)
        };
        pass_items.to_launch.retain(|index| !ledger.is_under_way(*index) && !awaits_quota(*index));
        if only.is_empty() || pass_items.indexes().next().is_none() {
            return Decision::default();
        }
    }
    let owes_rounds =
        pass_items.merges_at_end && (ledger.was_cut_short() || ledger.counts().pending > 0);
    if pass_items.is_empty() && !owes_rounds && !ledger.is_running() {
        return Decision::only_note("The run had ended, so there was nothing to detach.");
    }
    launch(pass_items)
}

/// Goes on with a pass that was cut short.
pub fn resume(ledger: &Ledger, only: &[usize]) -> Decision {
    launch(select_items(ledger, only, &TaskSpec::default(), Mode::Resume))
}

fn launch(pass_items: PassItems) -> Decision {
    let mut records = Vec::new();
    if !pass_items.to_launch.is_empty() {
        records.push(JournalEvent::Requeued { indexes: pass_items.to_launch.clone() });
    }
    Decision { records, effect: Effect::Launch(Box::new(pass_items)), note: None }
}

fn select_items(ledger: &Ledger, only: &[usize], overrides: &TaskSpec, mode: Mode) -> PassItems {
    let merges_at_end = ledger.merges_at_end() || overrides.branch.is_some();
    let mut pass_items = PassItems {
        only: only.to_vec(),
        overrides: overrides.clone(),
        combines: summary::is_due(ledger, overrides),
        merges_at_end,
        ..PassItems::default()
    };
    // A task that is only repeated must not restart the conversations, as a new one does.
    let task_alone = TaskSpec { task: overrides.task.clone(), ..TaskSpec::default() };
    let has_new_task = changes_spec(ledger, only, &task_alone);
    if !has_new_task {
        pass_items.overrides.task = None;
    }
    let takes_cancelled = mode == Mode::Retry || (mode == Mode::Detach && !only.is_empty());
    let merges_at_once = !merges_at_end && !ledger.pass.spec.hold && !overrides.hold;
    // The user may have changed the files since the run stopped. A round that was cut short goes on as it was.
    let awaits_survey =
        ledger.findings_command().is_some() && !ledger.is_running() && !ledger.was_cut_short();
    for (index, item) in ledger.items.iter().enumerate() {
        if !is_selected(only, index) || (item.was_cancelled_by_name() && !takes_cancelled) {
            continue;
        }
        // The pass's first survey queues such an item, if its file still has findings. One with
        // overrides of its own is listed now, since the plan may need another agent for it.
        if awaits_survey && item.status() == Status::Pending && item.overrides.is_none() {
            continue;
        }
        // Another item's edits have fixed this one's findings, so it runs only if it is named.
        let has_nothing_to_fix = only.is_empty() && ledger.findings.cleared.contains(&index);
        let should_launch = if item.is_owed_follow_up() {
            // A new task cancels the follow-up, and that leaves a done item with nothing to do.
            !(has_new_task && is_done(item))
        } else {
            !is_done(item) && !has_nothing_to_fix && mode.takes(item.turn.phase, ledger)
        };
        if should_launch {
            pass_items.to_launch.push(index);
            if needs_review_alone(ledger, index, overrides) {
                pass_items.to_review.insert(index);
            }
        } else if holds_edits_with_other_checks(ledger, index, overrides) {
            pass_items.to_launch.push(index);
            pass_items.to_recheck.insert(index);
        } else if merges_at_once && merge_was_interrupted(item, ledger) {
            pass_items.to_merge.push(index);
        }
    }
    // Failed items go last, in the order of their attempts, or they could trip the circuit breaker again.
    pass_items.to_launch.sort_by_key(|index| {
        let item = &ledger.items[*index];
        let has_failed = item.failure_reason().is_some();
        (has_failed, if has_failed { item.attempts } else { 0 })
    });
    pass_items.add_edits_held_until_next_pass(ledger);
    pass_items
}

/// A failed item whose edits were forced in counts, since it would make them a second time.
fn is_done(item: &ItemState) -> bool {
    item.turn.phase == Phase::Completed || item.turn.is_applied()
}

/// Edits that have not landed have to pass the checks that the item has now.
fn holds_edits_with_other_checks(ledger: &Ledger, index: usize, overrides: &TaskSpec) -> bool {
    // Edits that pass a new check go on to land, which a cancel has ruled out.
    if !ledger.items[index].has_edits_waiting() {
        return false;
    }
    let now = ledger.spec_for(index).clone().overridden_by(overrides.clone());
    ledger.settings_of(index).is_some_and(|passed| !passed.spec.has_same_item_checks(&now))
}

fn merge_was_interrupted(item: &ItemState, ledger: &Ledger) -> bool {
    match item.hold() {
        Some(Hold::Interrupted) => true,
        Some(Hold::UntilApply(_)) => ledger.was_cut_short(),
        Some(Hold::UntilNextPass(_)) | None => false,
    }
}

/// The check that the item failed, if its stored answer and patch can be used again: they were
/// not discarded, and it is still asked the same.
fn failed_check(ledger: &Ledger, index: usize, overrides: &TaskSpec) -> Option<FailedCheck> {
    let item = &ledger.items[index];
    let failed = item.turn.failed_check?;
    if item.is_discarded() || item.is_owed_follow_up() {
        return None;
    }
    let question =
        |it: TaskSpec| (it.task, it.agent, it.model, it.result_schema, it.protect, it.edit);
    let stored = ledger.spec_for(index).clone();
    let overridden = stored.clone().overridden_by(overrides.clone());
    (question(stored) == question(overridden)).then_some(failed)
}

/// Whether the check that the item failed may have changed, so that its stored patch could pass now.
fn needs_recheck(ledger: &Ledger, index: usize, overrides: &TaskSpec) -> bool {
    let is_new_check = overrides.verify.is_some() || overrides.verify_all.is_some();
    ledger.items[index].failure_reason().is_some()
        && failed_check(ledger, index, overrides).is_some_and(|failed| match failed {
            FailedCheck::VerifyFailed => is_new_check,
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
