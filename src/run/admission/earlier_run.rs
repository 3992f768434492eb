//! Carrying out a command on a run that exists: through its owner if it is live, and here if not.

use super::ask_owner::{OwnerReply, ask_owner};
use super::{Admitted, AdmittedRun, Context, pass, refresh, repeat};
use crate::domain::Access;
use crate::domain::request::{Action, Command};
use crate::plan;
use crate::run::RunError;
use crate::run::decision::{Decision, Effect, decide};
use crate::run::gate::Gate;
use crate::run::landing::{apply, undo};
use crate::run::ticket::Until;
use crate::store::journal::{Journal, OwnedJournal};
use crate::store::live::awaited::Awaited;
use crate::store::views::export;

const LANDED_FIRST: &str =
    "Some edits landed before they could be discarded. \"undo\" takes them back.";

pub fn admit_command(
    context: &Context,
    journal: Journal,
    command: &Command,
) -> Result<Admitted, RunError> {
    let project = &journal.ledger.header.project;
    let works_anywhere = matches!(command.action, Action::Wait | Action::Cancel);
    if *project != context.settings.project && (!works_anywhere || command.is_combine()) {
        return Err(RunError::OtherProject(project.clone()));
    }
    if command.action == Action::Apply && context.settings.limits.allow < Access::Edit {
        return Err(plan::not_allowed("action", Access::Edit).into());
    }
    if command.action == Action::Continue {
        return admit_follow_up(context, journal, command);
    }
    route(context, journal, command)
}

/// If a host sends the same follow-up twice, every item would get it twice. So an identical call
/// joins the first. A retry needs no such care, since it skips the items that have completed.
fn admit_follow_up(
    context: &Context,
    mut journal: Journal,
    command: &Command,
) -> Result<Admitted, RunError> {
    let fingerprint =
        repeat::fingerprint(&("continue", &journal.id, &command.overrides, &command.only))?;
    let _one_at_a_time = context.store.lock_fingerprint(&fingerprint)?;
    journal.catch_up()?;
    if let Some(awaited) = Awaited::find(&journal.dir, &fingerprint)
        && repeat::is_live_or_recent(&journal.ledger)
    {
        return repeat::repeat_follow_up(context, journal, awaited);
    }
    let admitted = route(context, journal, command)?;
    // The follow-up is on its way by now, so a refusal would be untrue.
    if let Err(error) =
        Awaited::mark(&admitted.run.journal().dir, &fingerprint, admitted.launched())
    {
        tracing::warn!("an identical follow-up would be sent again: {error}");
    }
    Ok(admitted)
}

/// Sends the command to whoever can carry it out. That decides it again, under the journal's lock,
/// so the records of this first decision are not used.
fn route(context: &Context, journal: Journal, command: &Command) -> Result<Admitted, RunError> {
    let Decision { effect, note, .. } = decide(&journal.id, &journal.ledger, command)?;
    tracing::debug!(action = ?command.action, only = ?command.only, "command decided");
    let is_live = journal.ledger.is_running();
    match effect {
        Effect::None if matches!(command.action, Action::Wait | Action::Detach) => {
            Ok(Admitted::existing(journal, note))
        }
        Effect::None => Ok(Admitted { until: Until::Now, ..Admitted::existing(journal, note) }),
        Effect::Cancel { .. } if command.only.is_empty() => {
            Ok(Admitted { run: AdmittedRun::ToStop(journal), until: Until::RunEnds, note })
        }
        Effect::Cancel { .. } if is_live => {
            let until = Until::ItemsEnd(command.only.as_slice().into());
            act_on_live_run(context, journal, command, command.only.clone(), until, note)
        }
        Effect::Cancel { waiting } if waiting.is_empty() => Ok(Admitted::existing(journal, note)),
        Effect::Refresh => refresh::refresh(context, journal, command),
        Effect::Launch(pass_items) if is_live => {
            // This process may lack the run's credentials, and then leaves the message to the owner.
            if command.action == Action::Continue
                && let Ok(mut plan) = pass::plan_for(context, &journal, &pass_items)
            {
                pass::check_follow_up(&mut plan, &journal, command)?;
            }
            let until = Until::ItemsEnd(pass_items.to_launch.into());
            act_on_live_run(context, journal, command, pass_items.only, until, note)
        }
        Effect::Discard(only) if is_live => {
            let mut admitted =
                act_on_live_run(context, journal, command, only.clone(), Until::Now, note)?;
            let items = &admitted.run.journal().ledger.items;
            if !only.iter().all(|index| items[*index].is_discarded()) {
                admitted.note = Some(LANDED_FIRST.into());
            }
            Ok(admitted)
        }
        // The run has ended here: `decide` refuses `Summarise`, `Apply` and `Undo` on a live one.
        Effect::Launch(_)
        | Effect::Cancel { .. }
        | Effect::Discard(_)
        | Effect::Summarise
        | Effect::Apply(_)
        | Effect::Undo(_) => act_on_ended_run(context, journal, command),
    }
}

/// `only` has been resolved to indexes, so that "all items" cannot grow before the owner reads it.
fn act_on_live_run(
    context: &Context,
    mut journal: Journal,
    command: &Command,
    only: Vec<usize>,
    until: Until,
    note: Option<String>,
) -> Result<Admitted, RunError> {
    match ask_owner(&mut journal, Command { only, ..command.clone() })? {
        OwnerReply::Accepted => Ok(Admitted { until, ..Admitted::existing(journal, note) }),
        OwnerReply::RunEnded => act_on_ended_run(context, journal, command),
    }
}

/// The command is decided again under the lock, since another may have come first.
fn act_on_ended_run(
    context: &Context,
    journal: Journal,
    command: &Command,
) -> Result<Admitted, RunError> {
    let mut journal = OwnedJournal::take(journal)?;
    let Decision { records, effect, mut note } = decide(&journal.id, &journal.ledger, command)?;
    match effect {
        Effect::Launch(pass_items) => {
            let pass = pass::open_later_pass(context, journal, *pass_items, records, command)?;
            return Ok(Admitted::new_pass(pass, note));
        }
        Effect::Summarise => {
            let pass = pass::open_summary_pass(context, journal, command)?;
            return Ok(Admitted::new_pass(pass, note));
        }
        _ => {}
    }

    // Without this record, a run that crashed would look live for as long as it is owned here.
    journal.end_pass(journal.ledger.stop_reason())?;
    if let Effect::Apply(indexes) = &effect {
        apply::check_patches_are_whole(&journal, indexes)?;
    }
    records.into_iter().try_for_each(|record| journal.append(record))?;
    match effect {
        Effect::Apply(indexes) => {
            let goes_through_gate =
                Gate::for_items(&journal.ledger, indexes.iter().copied()).is_verify_command();
            let branch =
                command.overrides.branch.as_ref().or(journal.ledger.pass.spec.branch.as_ref());
            if (goes_through_gate && !command.force) || branch.is_some() {
                let pass = pass::open_apply_pass(context, journal, indexes, command)?;
                return Ok(Admitted::new_pass(pass, note));
            }
            let ignores_head_change = command.ignores_head_change();
            let done = apply::apply(&mut journal, context.settings, &indexes, ignores_head_change)?;
            note = Some(match note {
                Some(left_out) => format!("{done} {left_out}"),
                None => done,
            });
        }
        Effect::Undo(indexes) => note = Some(undo::undo(&mut journal, context.settings, indexes)?),
        _ => {}
    }
    journal.sync()?;
    // The action is done by now, so a refusal would be untrue.
    if let Some(path) = export::stored_output_file(&journal)
        && let Err(error) = export::write(&journal, &path)
    {
        note =
            Some(format!("{} The output file is out of date: {error}.", note.unwrap_or_default()));
    }
    let admitted = Admitted::existing(Journal::clone(&journal), note);
    Ok(Admitted { until: Until::Now, ..admitted })
}
