//! Turning a request into a pass to carry out, or into a run that already answers it.

mod edits;
mod following_up;
mod going_on;
mod refresh;
mod reuse;
mod starting;
pub mod unused;

use std::path::{Path, PathBuf};

use super::later_pass::{self, Groups};
use super::scheduler::Gate;
use super::scheduler::agenda::Agenda;
use super::{RunError, accounts};
use crate::agent::catalog::Catalog;
use crate::config::Settings;
use crate::domain::counts::Status;
use crate::domain::request::TaskSpec;
use crate::domain::text::list;
use crate::plan::items::stamps::Stamper;
use crate::plan::{self, Plan};
use crate::store::event::{self, Event};
use crate::store::journal::{self, Journal, OwnedJournal};
use crate::store::ledger::Entry;
use crate::store::runs::RunStore;
use crate::workspace::position;
use crate::workspace::snapshot::Snapshot;

pub enum Admitted {
    Pass(Box<Pass>, Option<String>),
    Existing(PathBuf, Option<String>),
    /// These items of a live run are to run again.
    Requeued(PathBuf, Vec<usize>, Option<String>),
}

pub struct Pass {
    pub journal: OwnedJournal,
    pub plan: Plan,
    pub agenda: Agenda,
    pub snapshot: Option<Snapshot>,
    pub gate: Gate,
    /// Edits land even if the project has moved since they were made.
    pub ignores_moves: bool,
}

/// All of this blocks: it reads files and may run a credential command.
pub struct Admission<'a> {
    pub settings: &'a Settings,
    pub store: &'a RunStore,
    pub catalog: Catalog<'a>,
}

impl Admission<'_> {
    fn open_pass(
        &self,
        plan: &Plan,
        only: Vec<usize>,
    ) -> Result<(event::Pass, Option<Snapshot>), RunError> {
        let mut record = plan.pass(only, self.settings.variant_name());
        if plan.work.edit {
            record.position = position::of(&self.settings.project);
        }
        let taken = plan
            .needs_workspaces()
            .then(|| Snapshot::take(self.settings, &mut record.warnings))
            .transpose()?;
        let (snapshot, base) = taken.unzip();
        let lacking =
            snapshot.as_ref().map(|snapshot| snapshot.source.left_behind()).unwrap_or_default();
        if plan.has_remote_agents()
            && !lacking.is_empty()
            && self.settings.workspace.setup.is_none()
        {
            record.warnings.push(format!(
                "These are not sent to other machines; [workspace] setup can make them there: {}.",
                list(&lacking, 200)
            ));
        }
        Ok((event::Pass { base, ..record }, snapshot))
    }

    /// Takes an ended run of this project.
    fn own(&self, dir: &Path) -> Result<OwnedJournal, RunError> {
        let journal = OwnedJournal::take(dir)?;
        if journal.ledger.header.project != self.settings.project {
            return Err(RunError::OtherProject(journal.ledger.header.project.clone()));
        }
        Ok(journal)
    }

    /// The run, if it is running in this project.
    fn live(&self, dir: &Path) -> Result<Option<Journal>, RunError> {
        let run = journal::is_owned(dir).then(|| Journal::read(dir)).transpose()?;
        Ok(run.filter(|run| {
            run.ledger.is_running && run.ledger.header.project == self.settings.project
        }))
    }

    fn next_pass(
        &self,
        mut journal: OwnedJournal,
        corrections: TaskSpec,
        only: Vec<usize>,
        mut agenda: Agenda,
        follow_up: Option<String>,
    ) -> Result<Pass, RunError> {
        // A new task replaces a follow-up that is owed, and is not for an item that is done.
        if corrections.task.is_some() {
            let is_done = |it: &Entry| it.status() == Status::Completed || it.applied_at.is_some();
            agenda.launch.retain(|index| !is_done(&journal.ledger.entries[*index]));
        }
        let (ledger, groups) = (&journal.ledger, Groups::of(&journal, &agenda, &corrections));
        let mut plan = groups.plan(&journal, self.settings, &self.catalog)?;
        if self.settings.is_terminal {
            accounts::check_unchanged(ledger, &plan, &corrections)?;
        }
        if let Some(typed) = &plan.work.output_file {
            plan::paths::output_file(typed, &self.settings.project, Some(&journal.dir))?;
        }
        follow_up
            .iter()
            .try_for_each(|message| plan.check_follow_up(message, &ledger.header.columns))?;
        let gate = groups.gate(&ledger.header.columns);
        let (mut record, snapshot) = self.open_pass(&plan, only)?;
        if gate != Gate::None {
            later_pass::ensure_checking_agent(&mut plan, self.settings, &self.catalog);
        }
        if !record.only.is_empty() {
            record.work = ledger.pass.work.clone().overridden_by(corrections.run_wide());
        }
        record.combines = later_pass::combines(ledger, &corrections);
        (record.corrections, record.merging) = (corrections, agenda.merge.clone());
        let is_set_aside =
            |index: &usize| ledger.entries[*index].is_unwanted || ledger.is_owed_follow_up(*index);
        record.reopens = agenda.launch.iter().copied().filter(is_set_aside).collect();
        // The reply covers the whole run, so it still names who did the finished items.
        let has_results = ledger.counts().completed > 0;
        let is_listed =
            |agent: &event::AgentSummary| record.agents.iter().any(|it| it.is_same(agent));
        let earlier = ledger.pass.agents.iter().filter(|agent| has_results && !is_listed(agent));
        record.agents.extend(earlier.cloned().collect::<Vec<_>>());
        journal.append(Event::PassStarted(Box::new(record)))?;
        match follow_up {
            Some(message) => {
                journal.append(Event::FollowedUp { indexes: agenda.launch.clone(), message })?
            }
            None => self.restamp(&mut journal, &agenda)?,
        }
        self.store.mark_undelivered(&journal.id, &journal.ledger.header.fingerprint)?;
        Ok(Pass { journal, plan, agenda, snapshot, gate, ignores_moves: false })
    }

    /// An answer is about the files as they were when its pass began, and not when its run did.
    fn restamp(&self, journal: &mut OwnedJournal, agenda: &Agenda) -> Result<(), RunError> {
        let mut stamper = Stamper::new(self.settings);
        for &index in agenda.launch.iter().filter(|index| !agenda.recheck.contains(index)) {
            let item = journal.item(index)?;
            let files = stamper.files_of(&item);
            if files != item.files && journal.ledger.turns_of(index) == 1 {
                journal.append(Event::Restamped { index, files })?;
            }
        }
        Ok(())
    }
}
