//! Acting on what `items_command` reports: after an item, after a round, and before edits land.

use super::{Dispatcher, backlog};
use crate::domain::findings::{FindingIds, Findings};
use crate::domain::outcome::{Failure, Outcome, Reason, Verdict};
use crate::run::decision::Agenda;
use crate::run::findings;
use crate::run::scheduler::{self, Check, Ending, NextRound, PassKind, Step};
use crate::store::StoreError;
use crate::store::event::Event as JournalEvent;

impl Dispatcher {
    pub(super) fn judge_item(&mut self, index: usize, after: &Findings, outcome: &mut Outcome) {
        let journal = self.recorder.journal();
        let mut judge = || {
            let before: &FindingIds = match &mut self.findings {
                Some(known) => known,
                unread => unread.insert(journal.latest_survey()?.findings),
            };
            findings::judge_item(journal, index, before, after, outcome)
        };
        if let Err(error) = judge() {
            outcome.verdict = Verdict::Cancelled;
            self.interrupt(error.into());
        }
    }

    /// The verdict on the batch that is being checked.
    pub(super) fn judge_batch(&self, left: &Findings) -> Verdict {
        let Some(Step::Check(Check::Batch(items))) = self.scheduler.current_step() else {
            return Verdict::Completed;
        };
        let failed = |reason, detail| Verdict::Failed(Failure::new(reason, detail));
        match findings::obstacle_to_landing(self.recorder.journal(), &items, left) {
            Ok(None) => Verdict::Completed,
            Ok(Some(obstacle)) => failed(Reason::VerifyFailed, obstacle),
            Err(error) => failed(Reason::SpawnError, error.to_string()),
        }
    }

    /// Without rounds, a survey runs nothing, and only says which edits have gathered.
    pub(super) fn has_rounds(&self) -> bool {
        self.scheduler.kind == PassKind::Items && self.recorder.journal().ledger.checker().is_some()
    }

    pub(super) fn is_surveying(&self) -> bool {
        self.scheduler.current_step() == Some(Step::Check(Check::Survey))
    }

    /// `report` is the findings on the gathered edits, or why there are none to be had.
    pub(super) fn on_surveyed(&mut self, report: Result<Findings, String>) {
        let mut round = None;
        if self.scheduler.awaits_survey() {
            match self.plan_next_round(report) {
                Ok(planned) => round = Some(planned),
                Err(error) => self.interrupt(error.into()),
            }
        }
        self.schedule(scheduler::Event::Surveyed(round));
    }

    fn plan_next_round(
        &mut self,
        report: Result<Findings, String>,
    ) -> Result<NextRound, StoreError> {
        let limits = self.shared.settings.limits.clone();
        let mut agenda = Agenda::default();
        let obstacle = match report {
            Ok(_) if !self.has_rounds() => None,
            Ok(left) => {
                let clashed = self.merger.as_mut().map(|it| it.end_round()).unwrap_or_default();
                let journal = self.recorder.journal();
                let records = findings::next_round(journal, &left, &clashed, limits.rounds.get())?;
                if let Some(JournalEvent::Surveyed(survey)) = records.last() {
                    tracing::debug!(
                        findings = survey.findings.count(),
                        due = survey.due.len(),
                        "surveyed"
                    );
                    agenda.launch.clone_from(&survey.due);
                }
                self.findings = None;
                self.recorder
                    .write(|journal| records.into_iter().try_for_each(|it| journal.append(it)))?;
                let journal = self.recorder.journal();
                findings::obstacle_to_landing(journal, &journal.ledger.gathered(), &left)?
            }
            Err(cause) => {
                self.record(JournalEvent::Warning { text: cause.clone() });
                Some(cause.lines().next().unwrap_or_default().to_owned())
            }
        };
        let journal = self.recorder.journal();
        let ledger = &journal.ledger;
        // A pass for some items leaves the others pending, as does a run that has outgrown its limit.
        agenda.launch.retain(|index| ledger.pass.covers(*index));
        if ledger.pass.only.is_empty() && ledger.items.len() > limits.item_limit(&ledger.pass.spec)
        {
            agenda.launch.clear();
        }
        let launch = backlog::queued_items(journal, &self.plan, &agenda)?;
        let groups = self.merger.as_ref().map(|merger| merger.groups(journal)).transpose()?;
        let ending = Ending { groups: groups.unwrap_or_default(), obstacle };
        Ok(NextRound { total: ledger.items.len(), launch, ending })
    }
}
