//! `apply`, `undo` and `discard`.

use std::path::{Path, PathBuf};

use super::{Admission, Admitted, Pass};
use crate::domain::Access;
use crate::domain::request::TaskSpec;
use crate::domain::text::counted;
use crate::plan;
use crate::run::later_pass::{self, Groups};
use crate::run::scheduler::Gate;
use crate::run::scheduler::agenda::Agenda;
use crate::run::{RunError, review, steering, undo};
use crate::store::event::{self, Event};
use crate::store::journal::OwnedJournal;
use crate::store::mailbox::Steer;

impl Admission<'_> {
    /// Takes a run for `apply` or `undo`, with the items that are meant.
    fn own_edits(
        &self,
        dir: &Path,
        only: &[usize],
    ) -> Result<(OwnedJournal, Vec<usize>), RunError> {
        let mut journal = self.own(dir)?;
        // Without this, a run that crashed would look live for as long as it is owned here.
        let stop_reason = journal.ledger.stop_reason;
        journal.end_pass(stop_reason)?;
        if !journal.ledger.pass.work.edit {
            return Err(RunError::ReadOnly);
        }
        let total = journal.ledger.entries.len();
        plan::check_indexes(only, total)?;
        Ok((journal, plan::selected(only, total)))
    }

    pub fn undo(&self, dir: PathBuf, only: &[usize]) -> Result<Admitted, RunError> {
        let (mut journal, selected) = self.own_edits(&dir, only)?;
        Ok(Admitted::Existing(dir, Some(undo::undo(&mut journal, self.settings, selected)?)))
    }

    pub fn apply(&self, dir: PathBuf, only: &[usize], force: bool) -> Result<Admitted, RunError> {
        if self.settings.limits.allow < Access::Edit {
            return Err(plan::not_allowed("action", Access::Edit).into());
        }
        let (mut journal, selected) = self.own_edits(&dir, only)?;
        let merge = review::due(&journal, selected, !only.is_empty(), force)?;
        let indexes: Vec<_> = merge
            .iter()
            .copied()
            .filter(|index| journal.ledger.entries[*index].falls_back())
            .collect();
        if !indexes.is_empty() {
            journal.append(Event::FollowUpsDropped { indexes })?;
        }
        let agenda = Agenda { merge, is_review: true, ..Agenda::default() };
        let groups = Groups::of(&journal, &agenda, &TaskSpec::default());
        let (gate, ignores_moves) =
            (groups.gate(&journal.ledger.header.columns), force || !only.is_empty());
        if force || gate == Gate::None || agenda.merge.is_empty() {
            let note = review::apply(&mut journal, self.settings, &agenda.merge, ignores_moves)?;
            return Ok(Admitted::Existing(dir, Some(note)));
        }
        // Where the agent's key is at hand, it is masked in the check's output. Elsewhere that is withheld.
        let mut plan = groups.plan(&journal, self.settings, &self.catalog).or_else(|_| {
            Groups::of(&journal, &Agenda::default(), &TaskSpec::default()).plan(
                &journal,
                self.settings,
                &self.catalog,
            )
        })?;
        later_pass::ensure_checking_agent(&mut plan, self.settings, &self.catalog);
        let (_, snapshot) = self.open_pass(&plan, Vec::new())?;
        let record =
            event::Pass { merging: agenda.merge.clone(), ..journal.ledger.pass.carried_on() };
        journal.append(Event::PassStarted(Box::new(record)))?;
        Ok(Admitted::Pass(
            Box::new(Pass { journal, plan, agenda, snapshot, gate, ignores_moves }),
            None,
        ))
    }

    pub fn discard(&self, dir: PathBuf, only: &[usize]) -> Result<Admitted, RunError> {
        let live = self.live(&dir)?;
        let mut indexes = live.map(|run| steering::discarded(&run.ledger, only)).transpose()?;
        // An empty list would mean all.
        let ask = |indexes: &Vec<usize>| {
            Ok::<_, RunError>(
                indexes.is_empty() || steering::ask_owner(&dir, Steer::Discard(indexes.clone()))?,
            )
        };
        if indexes.as_ref().map(ask).transpose()? != Some(true) {
            let (mut journal, _) = self.own_edits(&dir, only)?;
            let indexes = indexes.insert(steering::discarded(&journal.ledger, only)?).clone();
            journal
                .append(Event::EditsDiscarded { indexes })
                .and_then(|()| journal.sync_job()())?;
        }
        let note = match indexes.unwrap_or_default().len() {
            0 => "No item had held or unapplied edits to discard.".into(),
            count => format!("This call discarded the edits of {}.", counted(count, "item")),
        };
        Ok(Admitted::Existing(dir, Some(note)))
    }
}
