//! What the caller should do next, as calls that it can copy.

use super::Reply;
use crate::config::Limits;
use crate::domain::TOOL;
use crate::domain::changes::Edits;
use crate::domain::check::CheckStatus;
use crate::domain::counts::{RunState, Status, StopReason};
use crate::domain::outcome::Reason;
use crate::domain::text::counted;
use crate::store::ledger::{ItemState, Ledger};

/// A longer instruction is the caller's to fill in.
const QUOTED_BYTES: usize = 500;
/// More indexes than this would crowd the items out of a reply.
const MAX_SUGGESTED_INDEXES: usize = 500;

fn call(reply: &Reply, arguments: &str) -> String {
    format!(r#"{{"run_id":"{}"{arguments}}}"#, reply.run.run_id)
}

fn action(reply: &Reply, name: &str) -> String {
    call(reply, &format!(r#","action":"{name}""#))
}

/// The `only` that a retry needs if more items are left than one call may run. Failed items come last.
fn next_share(ledger: &Ledger, max_items: usize) -> Option<String> {
    let status = |index: &usize| ledger.items[*index].status();
    let mut left: Vec<_> =
        (0..ledger.items.len()).filter(|index| status(index) != Status::Completed).collect();
    left.retain(|index| !ledger.findings.cleared.contains(index));
    if left.len() <= max_items {
        return None;
    }
    left.sort_by_key(|index| status(index) == Status::Failed);
    left.truncate(max_items.min(MAX_SUGGESTED_INDEXES));
    Some(format!(r#","only":{}"#, serde_json::Value::from(left)))
}

/// The steps that follow from the run's state.
pub fn advice(reply: &Reply, ledger: &Ledger, limits: &Limits) -> String {
    let share = next_share(ledger, limits.item_limit(&ledger.pass.spec));
    let mut steps = Vec::from_iter(reply.findings_note.clone());
    steps.push(about_items(reply, ledger, limits, share.as_deref().unwrap_or_default()));
    if share.is_some() && !ledger.is_running() {
        steps.push("More items are left than max_items lets one call run, so each reply names the next share. Send any corrections with each.".into());
    }
    if let Some(size) = reply.forecast.as_ref().and_then(|forecast| forecast.batch_size) {
        steps.push(format!(
            r#"Each subagent's overhead is far larger than its item: add "batch_size":{size} to pay it once for {size}."#
        ));
    }
    if !ledger.is_running() {
        steps.extend(about_summary(reply, ledger));
    }
    if reply.failures.iter().any(|group| group.reason == Reason::PermissionDenied) {
        steps.push(r#"A subagent may write only in a run with "edit":true."#.into());
    }
    if reply.failures.iter().any(|group| group.reason == Reason::ReviewFailed) {
        steps.push("For an item that is review_failed, a retry runs the reviewer alone.".into());
    }
    if !ledger.is_running() {
        add_steps_for_edits(&mut steps, reply, ledger);
    }
    steps.retain(|step| !step.is_empty());
    steps.join(" ")
}

fn about_items(reply: &Reply, ledger: &Ledger, limits: &Limits, only: &str) -> String {
    let run = &reply.run;
    let counts = run.counts;
    let retry = call(reply, &format!(r#","action":"retry"{only}"#));
    let unfinished = format!("To run what did not complete, call {retry}.");
    let has_failed_follow_up =
        |item: &ItemState| item.failure_reason().is_some() && item.turn_count() > 1;
    let own_limit = ledger.pass.spec.max_cost_usd;
    let own_limit = own_limit.filter(|own| limits.max_cost_usd.is_none_or(|users| *own < users));
    let higher_limit = own_limit.map(|own| {
        let doubled = (200.0 * own.max(reply.usage.cost_usd.unwrap_or_default())).ceil() / 100.0;
        doubled.min(limits.max_cost_usd.unwrap_or(doubled))
    });
    match run.stop_reason {
        None if run.state == RunState::Running => {
            let rest = if run.detached {
                "It goes on if you exit, and any later session can collect it."
            } else if !limits.detach {
                ""
            } else {
                "With \"detach\" as the action, it goes on after you exit."
            };
            format!(
                "Call {TOOL} with {} to keep waiting, or with {} to stop it, or some items with `only`. {rest}",
                call(reply, ""),
                action(reply, "cancel")
            )
        }
        Some(StopReason::Auth) => {
            format!("Ask the user to fix the login or key. Then call {retry}.")
        }
        Some(StopReason::Quota) => match run.resets_at {
            Some(at) => {
                let detach = call(reply, &format!(r#","action":"detach"{only}"#));
                let or_wait = limits
                    .detach
                    .then(|| format!("; or call {detach} now, and the run waits by itself"));
                format!(
                    "The provider's quota, or the plan_share of it, is spent until {at}. After that, call {retry}{}.",
                    or_wait.unwrap_or_default()
                )
            }
            None => format!("The provider's quota is spent. Once the user has more, call {retry}."),
        },
        Some(StopReason::Budget) if higher_limit.is_some() => format!(
            "The spending limit leaves no room for more. If the user agrees to a higher one for the whole run, call {}.",
            call(
                reply,
                &format!(
                    r#","action":"retry"{only},"max_cost_usd":{}"#,
                    higher_limit.unwrap_or_default()
                )
            )
        ),
        Some(StopReason::Budget) => format!(
            "The run reached max_tokens or max_cost_usd. Once the user has raised it and restarted this server, call {retry}."
        ),
        Some(StopReason::RepeatedFailure) => format!(
            "Items kept failing alike, so the rest were not started. Fix the cause, then call {retry}, with any corrected arguments."
        ),
        Some(StopReason::Pilot) => format!(
            "Check these results. To run the rest, call {retry}, with a corrected task if needed."
        ),
        Some(StopReason::Cancelled | StopReason::Interrupted) => unfinished,
        None if counts.total == 0 => "The source has no items, so there is nothing to do.".into(),
        None if reply.is_clean == Some(true) && !reply.owes_follow_ups => {
            let others = counts.total - counts.completed;
            if others == 0 {
                return String::new();
            }
            format!(
                "The files of {} that did not complete have none either.",
                counted(others, "item")
            )
        }
        None if reply.is_clean == Some(false) => {
            format!("To go on with what is left, call {retry}, with a corrected task if needed.")
        }
        None if counts.cancelled > 0 => unfinished,
        None if ledger.items.iter().any(has_failed_follow_up) => format!(
            "To run the failed items again, call {retry}. To correct a failed follow-up, send another with \"continue\"."
        ),
        None if reply.owes_follow_ups => unfinished,
        None if counts.completed < counts.total => {
            format!("To run the failed items again, call {retry}, with a corrected task if needed.")
        }
        None if ledger.merges.check.status == CheckStatus::Failed => {
            "Each item passed on its own.".into()
        }
        None if ledger.hold_cause().is_some() => {
            "Every item passed, but not all edits have landed.".into()
        }
        None if reply.findings.is_some() => "Each item has its answer.".into(),
        None => "Every item completed.".into(),
    }
}

fn about_summary(reply: &Reply, ledger: &Ledger) -> Option<String> {
    let summary = reply.summary.as_ref()?;
    let instruction = ledger.pass.spec.combine.as_deref()?;
    let again = if instruction.len() <= QUOTED_BYTES {
        let argument = format!(r#","combine":{}"#, serde_json::Value::from(instruction));
        format!("call {}", call(reply, &argument))
    } else {
        "send the same `combine` with this run_id".into()
    };
    let same_items =
        if ledger.pass.summary_items.is_empty() { "" } else { ", with the same `only`" };
    let step = match summary.status {
        _ if reply.run.counts.completed == 0 => return None,
        Status::Completed if !summary.stale => return None,
        Status::Completed => "The summary is older than a retry or follow-up. For a new one",
        Status::Failed => "The summary FAILED, and no item was lost. To try it again",
        _ => "There is no summary yet. For one of what has completed",
    };
    Some(format!("{step}, {again}{same_items}."))
}

fn add_steps_for_edits(steps: &mut Vec<String>, reply: &Reply, ledger: &Ledger) {
    let any = |test: fn(&ItemState) -> bool| ledger.items.iter().any(test);
    if ledger.merges.check.status == CheckStatus::Failed {
        let failed =
            "verify_all FAILED, so the job is not done: read its output, and fix the cause.";
        steps.insert(0, failed.into());
    }
    if ledger.hold_cause().is_some() {
        steps.push("First remove the cause that the warning names.".into());
    }
    if any(|item| {
        item.earlier_held_turn().is_some() && item.failure_reason() == Some(Reason::Conflict)
    }) {
        steps.push("A follow-up cannot build on held edits that clash with the project: first take that change back, or discard them.".into());
    }
    let has_held = any(|item| item.edits() == Some(Edits::Held));
    let has_applied = any(|item| item.has_applied_edits() && item.branch().is_none());
    let has_committed = any(|item| item.branch().is_some());
    if has_held {
        steps.push(format!(
            "To apply the held edits, call {}; `only` picks some, and \"discard\" drops them.",
            action(reply, "apply")
        ));
    }
    if has_applied {
        steps.push(format!(
            "The applied edits are in the working tree, uncommitted. To take them back, call {}.",
            action(reply, "undo")
        ));
    }
    if has_committed {
        steps.push(format!(
            "The commits are on local branches, and the working tree is as it was. To remove the branches, call {}.",
            action(reply, "undo")
        ));
    }
    if has_held || has_applied || has_committed {
        steps.push(r#"To have a subagent go on from its own work, use "continue" with `only` and a new `task`."#.into());
    }
}

/// The advice, and then how to get what this page leaves out.
pub fn with_paging(reply: &Reply, is_filtered: bool) -> String {
    let mut steps = vec![reply.advice.clone()];
    if reply.omits_items && reply.run.state != RunState::Running {
        steps.push(format!("For every item, call {}.", call(reply, r#","offset":0"#)));
    }
    if let Some(offset) = reply.next_offset {
        if reply.summary.is_none() && !reply.omits_items && reply.run.counts.completed > 1 {
            steps.push(format!(
                r#"For one answer from all results, call {}. To run a task on each result, send "items_file":"run:{}"."#,
                call(reply, r#","combine":"Summarise the results.""#),
                reply.run.run_id
            ));
        }
        let next_page = call(reply, &format!(r#","offset":{offset}"#));
        let filter = if is_filtered { ", with the same `only`" } else { "" };
        steps.push(format!("For more items, call {next_page}{filter}."));
    }
    let cut = reply.items.iter().find(|item| item.truncated);
    if reply.output_file.is_none() && (reply.next_offset.is_some() || cut.is_some()) {
        let export =
            call(reply, &format!(r#","output_file":"results-{}.jsonl""#, reply.run.run_id));
        steps.push(format!("For all results, uncut, in a project file, call {export}."));
    }
    if reply.items.len() > 1
        && let Some(item) = cut
    {
        let alone = call(reply, &format!(r#","only":[{}]"#, item.index));
        steps.push(format!("For more of one cut answer, call {alone}."));
    }
    steps.join(" ")
}
