//! More work on an earlier run: a retry, the rest of it, or a summary.

use std::path::{Path, PathBuf};

use super::{Admission, Admitted, Pass};
use crate::domain::is_default;
use crate::domain::request::TaskSpec;
use crate::plan;
use crate::run::later_pass::{self, Groups};
use crate::run::scheduler::Gate;
use crate::run::scheduler::agenda::Agenda;
use crate::run::{RunError, accounts, steering};
use crate::store::event::{self, Event};
use crate::store::journal::Journal;
use crate::store::mailbox::Steer;

impl Admission<'_> {
    /// A run that has stopped goes on with all that its stop held back.
    pub fn detach(
        &self,
        dir: PathBuf,
        corrections: TaskSpec,
        only: Vec<usize>,
    ) -> Result<Admitted, RunError> {
        if self.live(&dir)?.is_some() && is_default(&corrections) {
            return Ok(Admitted::Existing(dir, None));
        }
        let journal = self.own(&dir)?;
        plan::check_indexes(&only, journal.ledger.entries.len())?;
        let agenda = Agenda::rest(&journal.ledger, &only);
        if agenda.items().next().is_none() && !later_pass::combines(&journal.ledger, &corrections) {
            return Ok(Admitted::Existing(
                dir,
                Some("The run had ended, so there was nothing to detach.".into()),
            ));
        }
        Ok(Admitted::Pass(
            Box::new(self.next_pass(journal, corrections, only, agenda, None)?),
            None,
        ))
    }

    pub fn retry(
        &self,
        dir: &Path,
        corrections: TaskSpec,
        only: Vec<usize>,
    ) -> Result<Admitted, RunError> {
        let is_plain =
            |run: Journal| is_default(&corrections) && steering::can_requeue(&run.ledger, &only);
        if self.live(dir)?.is_some_and(is_plain)
            && steering::ask_owner(dir, Steer::Retry(only.clone()))?
        {
            return Ok(Admitted::Requeued(dir.to_owned(), only, None));
        }
        let journal = self.own(dir)?;
        plan::check_indexes(&only, journal.ledger.entries.len())?;
        let mut agenda = Agenda::retry(&journal.ledger, &only, corrections.hold);
        agenda.recheck = later_pass::rechecks(&journal, &agenda.launch, &corrections)?;
        let note = (agenda.launch.is_empty()
            && !later_pass::combines(&journal.ledger, &corrections))
        .then(|| "Those items had all completed, so nothing was launched.".into());
        Ok(Admitted::Pass(
            Box::new(self.next_pass(journal, corrections, only, agenda, None)?),
            note,
        ))
    }

    /// Summarises stored results. The agent and model that are sent are for the summary alone.
    pub fn combine(&self, dir: PathBuf, sent: TaskSpec) -> Result<Admitted, RunError> {
        let is_answered = |run: &Journal| {
            let ledger = &run.ledger;
            let is_coming = ledger.is_running && ledger.pass.combines;
            let by = ledger.answerer_of(ledger.round().start).unwrap_or_default();
            let is_as_sent = |sent: &Option<String>, was| sent.is_none() || *sent == was;
            let is_done = ledger.has_current_summary()
                && is_as_sent(&sent.agent, by.agent)
                && is_as_sent(&sent.model, by.model);
            ledger.pass.work.combine == sent.combine && (is_coming || is_done)
        };
        if is_answered(&Journal::read(&dir)?) {
            return Ok(Admitted::Existing(dir, None));
        }
        let mut journal = self.own(&dir)?;
        let sent =
            TaskSpec { task: None, edit: false, verify_all: None, output_file: None, ..sent };
        let agenda = Agenda::default();
        let mut plan =
            Groups::of(&journal, &agenda, &sent).plan(&journal, self.settings, &self.catalog)?;
        plan.work.output_file = None;
        if self.settings.is_terminal {
            accounts::check_unchanged(&journal.ledger, &plan, &sent)?;
        }
        let (own, snapshot) = self.open_pass(&plan, Vec::new())?;
        let mut record = journal.ledger.pass.carried_on();
        record.work = record.work.overridden_by(sent.run_wide());
        let mut new = own.agents;
        new.retain(|agent| !record.agents.iter().any(|it| it.is_same(agent)));
        record.agents.extend(new);
        let record =
            event::Pass { combines: true, only_combines: true, warnings: own.warnings, ..record };
        journal.append(Event::PassStarted(Box::new(record)))?;
        let pass = Pass { journal, plan, agenda, snapshot, gate: Gate::None, ignores_moves: false };
        Ok(Admitted::Pass(Box::new(pass), None))
    }
}
