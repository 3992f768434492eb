//! Carrying out a command on a run that exists: through its owner if it is live, and here if not.

use super::ask_owner::ask_owner;
use super::{Admitted, AdmittedRun, Context, pass, refresh, repeat};
use crate::domain::Access;
use crate::domain::counts::StopReason;
use crate::domain::request::{Action, Command};
use crate::plan;
use crate::run::RunError;
use crate::run::decision::{Decision, Effect, decide};
use crate::run::gate::Gate;
use crate::run::landing::{apply, undo};
use crate::run::ticket::Until;
use crate::store::journal::{Journal, OwnedJournal};
use crate::store::live::awaited::Awaited;
use crate::store::live::mailbox::Control;
use crate::store::views::export;

pub fn admit_command(
    context: &Context,
    mut journal: Journal,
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
    if command.action != Action::Continue {
        return Ok(route(context, journal, command)?.0);
    }

    // A retry that is sent again skips what has completed, but a follow-up would go to every item again.
    let fingerprint =
        repeat::fingerprint(&("continue", &journal.id, &command.overrides, &command.only))?;
    let _one_at_a_time = context.store.lock_fingerprint(&fingerprint)?;
    journal.catch_up()?;
    if let Some(awaited) = Awaited::find(&journal.dir, &fingerprint)
        && repeat::is_live_or_recent(&journal.ledger)
    {
        return repeat::repeat_follow_up(context, journal, awaited);
    }
    let (admitted, indexes) = route(context, journal, command)?;
    // The follow-up is on its way by now, so a refusal would be untrue.
    if let Err(error) = Awaited::mark(&admitted.run.journal().dir, &fingerprint, &indexes) {
        tracing::warn!("an identical follow-up would be sent again: {error}");
    }
    Ok(admitted)
}

/// Sends the command to whoever can carry it out. Also returns the items that it launches.
fn route(
    context: &Context,
    mut journal: Journal,
    command: &Command,
) -> Result<(Admitted, Vec<usize>), RunError> {
    let Decision { effect, note, .. } = decide(&journal.id, &journal.ledger, command)?;
    tracing::debug!(action = ?command.action, only = ?command.only, "command decided");
    let admitted = match effect {
        Effect::None if command.action == Action::Wait || command.action == Action::Detach => {
            Admitted::existing(journal, note)
        }
        Effect::None => Admitted { until: Until::Now, ..Admitted::existing(journal, note) },
        Effect::Cancel => cancel(journal, &command.only),
        Effect::Refresh => refresh::refresh(context, journal, command)?,
        // The owner gets the items by name, so that it acts on no others than the caller is told of.
        Effect::Launch(agenda) if journal.ledger.is_running() => {
            // This process may lack the run's credentials, and then leaves the message to the owner.
            if command.action == Action::Continue
                && let Ok(mut plan) = pass::plan_for(context, &journal, &agenda)
            {
                pass::check_follow_up(&mut plan, &journal, command)?;
            }
            if !ask_owner(&mut journal, Command { only: agenda.only, ..command.clone() })? {
                return act_on_ended_run(context, journal, command);
            }
            let until = Until::Stopped(agenda.launch.as_slice().into());
            return Ok((Admitted { until, ..Admitted::existing(journal, note) }, agenda.launch));
        }
        Effect::Discard(only) if journal.ledger.is_running() => {
            if !ask_owner(&mut journal, Command { only, ..command.clone() })? {
                return act_on_ended_run(context, journal, command);
            }
            Admitted { until: Until::Now, ..Admitted::existing(journal, note) }
        }
        _ => return act_on_ended_run(context, journal, command),
    };
    Ok((admitted, Vec::new()))
}

fn cancel(journal: Journal, only: &[usize]) -> Admitted {
    let (control, until) = if only.is_empty() {
        (Control::Stop(StopReason::Cancelled), Until::End)
    } else {
        (Control::Cancel(only.to_vec()), Until::Stopped(only.into()))
    };
    Admitted { run: AdmittedRun::Cancel(journal, control), until, note: None }
}

/// The command is decided again under the lock, since another may have come first.
fn act_on_ended_run(
    context: &Context,
    journal: Journal,
    command: &Command,
) -> Result<(Admitted, Vec<usize>), RunError> {
    let mut journal = OwnedJournal::take(journal)?;
    let Decision { records, effect, mut note } = decide(&journal.id, &journal.ledger, command)?;
    match effect {
        Effect::Launch(agenda) => {
            let launched = agenda.launch.clone();
            let pass = pass::open_later_pass(context, journal, *agenda, records, command)?;
            return Ok((Admitted::new_pass(pass, note), launched));
        }
        Effect::Summarise => {
            let pass = pass::open_summary_pass(context, journal, command)?;
            return Ok((Admitted::new_pass(pass, note), Vec::new()));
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
            let is_gated = Gate::for_items(&journal.ledger, indexes.iter().copied()).has_command();
            let branch =
                command.overrides.branch.as_ref().or(journal.ledger.pass.spec.branch.as_ref());
            if (is_gated && !command.force) || branch.is_some() {
                let pass = pass::open_apply_pass(context, journal, indexes, command)?;
                return Ok((Admitted::new_pass(pass, None), Vec::new()));
            }
            note = Some(apply::apply(
                &mut journal,
                context.settings,
                &indexes,
                command.ignores_moves(),
            )?);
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
    Ok((Admitted { until: Until::Now, ..admitted }, Vec::new()))
}
