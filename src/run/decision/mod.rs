//! What a command means for a run: which records to write, and what to do then.
//!
//! [`decide`] is pure, and every action goes through it. Admission calls it once to refuse early
//! and to choose a route. Whoever holds the journal's lock then calls it again, and acts on that:
//! the dispatcher for a live run, and admission for an ended one. So the two cannot disagree.

mod edits;
mod follow_up;
pub mod ignored;
mod retry;
mod summary;

use std::collections::{BTreeSet, HashSet};

pub use self::retry::resume;
use super::RunError;
use crate::domain::request::{Action, Command, TaskSpec};
use crate::plan;
use crate::store::event::JournalEvent;
use crate::store::ledger::{Hold, Ledger};

const OWNS_THE_FILES: &str = "only it may change your files until it ends";

#[derive(Debug, Default)]
pub struct Decision {
    /// These go into the journal before the effect begins.
    pub records: Vec<JournalEvent>,
    pub effect: Effect,
    /// A sentence for the reply, if the outcome may not be what the caller expects.
    pub note: Option<String>,
}

#[derive(Debug, Default)]
pub enum Effect {
    #[default]
    None,
    /// Run these items: in a new pass, or in the one that is live.
    Launch(Box<PassItems>),
    /// Make a summary of the stored results, and run no item.
    Summarise,
    /// Stop the items that the command names, or else the whole run. The records hold the edits
    /// of those that were `waiting` to land.
    Cancel {
        waiting: Vec<usize>,
    },
    Apply(Vec<usize>),
    Undo(Vec<usize>),
    /// The records say it all, but a live run has to check its held edits again.
    Discard(Vec<usize>),
    /// Start a new run that reuses this one's results.
    Refresh,
}

/// The items of one pass, or those that a command adds to a live one.
#[derive(Debug, Default)]
pub struct PassItems {
    /// The items that the pass is for. An empty list means all.
    pub only: Vec<usize>,
    /// The arguments that replace the stored ones, for those items.
    pub overrides: TaskSpec,
    /// The items to launch, in order.
    pub to_launch: Vec<usize>,
    /// The items of `to_launch` whose stored answer and patch go through `verify` again. They get
    /// a new subagent only if that fails.
    pub to_recheck: BTreeSet<usize>,
    /// The items of `to_launch` that go straight to their reviewers.
    pub to_review: BTreeSet<usize>,
    /// The items that passed in an earlier pass, and whose edits are to land in this one.
    pub to_merge: Vec<usize>,
    /// The pass ends with a summary.
    pub combines: bool,
    /// With `items_command` or `branch`, edits accumulate and are merged when the pass ends. The pass
    /// may then also run items that are not listed here.
    pub merges_at_end: bool,
}

impl PassItems {
    pub fn indexes(&self) -> impl Iterator<Item = usize> {
        self.to_launch.iter().chain(&self.to_merge).copied()
    }

    /// Edits that failed the gate together are tried again with whatever this pass adds.
    fn add_edits_held_until_next_pass(&mut self, ledger: &Ledger) {
        if ledger.pass.spec.hold || self.overrides.hold || ledger.is_running() || self.merges_at_end
        {
            return;
        }
        let launched: BTreeSet<_> = self.to_launch.iter().collect();
        let waiting =
            ledger.indexes_where(|item| matches!(item.hold(), Some(Hold::UntilNextPass(_))));
        self.to_merge.extend(waiting.into_iter().filter(|index| !launched.contains(index)));
    }

    fn is_empty(&self) -> bool {
        self.indexes().next().is_none() && !self.combines
    }
}

impl Effect {
    /// The items that must be at rest before a live run carries this out.
    pub fn items<'a>(&'a self, command: &'a Command) -> impl Iterator<Item = usize> {
        let to_launch = if let Self::Launch(items) = self { &items.to_launch[..] } else { &[] };
        // These two may well name items that are under way.
        let named = if matches!(command.action, Action::Detach | Action::Cancel) {
            &[]
        } else {
            &command.only[..]
        };
        named.iter().chain(to_launch).copied()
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
            Effect::Launch(pass_items) => pass_items.is_empty(),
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
        Action::Cancel => edits::cancel(ledger, command),
        Action::Apply => edits::apply(ledger, command)?,
        Action::Undo => edits::undo(ledger, command)?,
        Action::Discard => edits::discard(run_id, ledger, command)?,
        Action::Refresh => Decision::only_effect(Effect::Refresh),
    };
    if ledger.is_running()
        && let Some(obstacle) = why_run_must_end_first(&decision.effect, ledger)
    {
        return Err(RunError::StillRunning { run_id: run_id.to_owned(), obstacle });
    }
    Ok(decision)
}

fn why_run_must_end_first(effect: &Effect, ledger: &Ledger) -> Option<&'static str> {
    match effect {
        Effect::Launch(items) if changes_spec(ledger, &items.only, &items.overrides) => {
            Some("keeps its arguments until it ends")
        }
        Effect::Summarise => Some("its results may yet change"),
        // A live pass has no way to take in edits that passed in an earlier one.
        Effect::Launch(items) if !items.to_merge.is_empty() => Some(OWNS_THE_FILES),
        Effect::Apply(_) | Effect::Undo(_) => Some(OWNS_THE_FILES),
        _ => None,
    }
}

/// Whether the overrides differ from the stored arguments. Agents often send those again unchanged.
fn changes_spec(ledger: &Ledger, only: &[usize], overrides: &TaskSpec) -> bool {
    if *overrides == TaskSpec::default() {
        return false;
    }
    // Items with the same overrides of their own have the same spec, which may be large.
    let mut compared = HashSet::new();
    plan::selected(only, ledger.items.len()).into_iter().any(|index| {
        let spec = ledger.spec_for(index);
        compared.insert(ledger.items[index].overrides)
            && spec.clone().overridden_by(overrides.clone()) != *spec
    })
}
