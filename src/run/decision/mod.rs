//! What a command means for a run: which records to write, and what to do then.
//!
//! [`decide`] is pure, and every action goes through it. The tool, the terminal and the watch
//! screen call it to refuse early, and whoever holds the journal calls it again to act. That is
//! the dispatcher for a live run and admission for an ended one, so the two cannot disagree.

mod edits;
mod follow_up;
pub mod ignored;
mod retry;
mod summary;

use std::collections::BTreeSet;

pub use self::retry::resume;
use super::RunError;
use crate::domain::request::{Action, Command, TaskSpec};
use crate::plan;
use crate::store::StoreError;
use crate::store::event::Event;
use crate::store::ledger::Ledger;

#[derive(Debug, Default)]
pub struct Decision {
    /// These go into the journal before the effect begins.
    pub records: Vec<Event>,
    pub effect: Effect,
    /// A sentence for the reply, if the outcome may not be what the caller expects.
    pub note: Option<String>,
}

#[derive(Debug, Default)]
pub enum Effect {
    #[default]
    None,
    /// Run these items: in a new pass, or in the one that is live.
    Launch(Box<Agenda>),
    /// Make a summary of the stored results, and run no item.
    Summarise,
    /// Stop the items that the command names, or else the whole run.
    Cancel,
    Apply(Vec<usize>),
    Undo(Vec<usize>),
    /// The records say it all, but a live run has to check its held edits again.
    Discard(Vec<usize>),
    /// Start a new run that reuses this one's results.
    Refresh,
}

/// The work of one pass, or what a command adds to a live one.
#[derive(Debug, Default)]
pub struct Agenda {
    /// The items that the pass is for. An empty list means all.
    pub only: Vec<usize>,
    /// The arguments that replace the stored ones, for those items.
    pub overrides: TaskSpec,
    /// The items to launch, in order.
    pub launch: Vec<usize>,
    /// The items of `launch` whose stored answer and patch are checked first.
    pub recheck: BTreeSet<usize>,
    /// The items that passed in an earlier pass, and whose edits are to land in this one.
    pub merge: Vec<usize>,
    /// The pass ends with a summary.
    pub combines: bool,
}

impl Agenda {
    pub fn items(&self) -> impl Iterator<Item = usize> {
        self.launch.iter().chain(&self.merge).copied()
    }

    fn is_empty(&self) -> bool {
        self.items().next().is_none() && !self.combines
    }
}

impl Decision {
    fn only_note(note: &str) -> Self {
        Self { note: Some(note.to_owned()), ..Self::default() }
    }

    fn only_effect(effect: Effect) -> Self {
        Self { effect, ..Self::default() }
    }

    /// Whether no item would be run, and no edit moved.
    pub fn is_idle(&self) -> bool {
        match &self.effect {
            Effect::None => true,
            Effect::Launch(agenda) => agenda.is_empty(),
            _ => false,
        }
    }
}

/// `run_id` is only quoted in refusals.
pub fn decide(run_id: &str, ledger: &Ledger, command: &Command) -> Result<Decision, RunError> {
    // The indexes of a refresh are those of the new run.
    if command.action != Action::Refresh {
        plan::check_indexes(&command.only, ledger.items.len())?;
    }
    let decision = match command.action {
        Action::Wait if command.is_combine() => summary::combine(ledger, command),
        Action::Wait => Decision::default(),
        Action::Retry => retry::retry(run_id, ledger, command)?,
        Action::Detach => retry::detach(ledger, command),
        Action::Continue => follow_up::follow_up(run_id, ledger, command)?,
        Action::Cancel => Decision::only_effect(Effect::Cancel),
        Action::Apply => edits::apply(ledger, command)?,
        Action::Undo => edits::undo(ledger, command)?,
        Action::Discard => edits::discard(ledger, command)?,
        Action::Refresh => Decision::only_effect(Effect::Refresh),
    };
    if ledger.is_running() && needs_ended_run(&decision.effect) {
        return Err(StoreError::Owned(run_id.to_owned()).into());
    }
    Ok(decision)
}

/// A live pass keeps its arguments, and is alone in changing the user's files.
fn needs_ended_run(effect: &Effect) -> bool {
    match effect {
        Effect::Launch(agenda) => agenda.overrides != TaskSpec::default(),
        Effect::Summarise | Effect::Apply(_) | Effect::Undo(_) => true,
        // A refresh that is sent again joins the run that the first call started.
        Effect::Refresh => false,
        Effect::None | Effect::Cancel | Effect::Discard(_) => false,
    }
}
