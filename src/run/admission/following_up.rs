//! `continue`: a follow-up, unless an identical call has already sent it.

use std::path::{Path, PathBuf};

use super::starting::{COLLECTED, JOINED, is_recent};
use super::{Admission, Admitted};
use crate::domain::changes::Edits;
use crate::domain::request::TaskSpec;
use crate::domain::text::{list, ranges};
use crate::domain::{digest, is_default};
use crate::run::later_pass::Groups;
use crate::run::scheduler::agenda::Agenda;
use crate::run::{RunError, steering};
use crate::store::awaited::Awaited;
use crate::store::journal::{self, Journal};
use crate::store::ledger::Ledger;
use crate::store::mailbox::Steer;

impl Admission<'_> {
    pub fn follow_up(
        &self,
        dir: PathBuf,
        sent: TaskSpec,
        only: &[usize],
    ) -> Result<Admitted, RunError> {
        let call = serde_json::to_vec(&("continue", journal::id_of(&dir), &sent, only));
        let fingerprint = digest(&call.map_err(RunError::internal)?);
        let _one_at_a_time = self.store.lock_fingerprint(&fingerprint)?;
        if let Some(awaited) = Awaited::find(&dir, &fingerprint)
            && let Some(admitted) = self.repeat_follow_up(&dir, awaited)?
        {
            return Ok(admitted);
        }
        let (admitted, indexes) = self.send_follow_up(&dir, sent, only)?;
        // It is on its way by now, so a refusal would be untrue.
        let _ = Awaited::mark(&dir, &fingerprint, &indexes);
        Ok(admitted)
    }

    fn repeat_follow_up(&self, dir: &Path, awaited: Awaited) -> Result<Option<Admitted>, RunError> {
        let (ledger, dir) = (Journal::read(dir)?.ledger, dir.to_owned());
        let (is_under_way, indexes) = (awaited.is_under_way(&ledger), awaited.indexes);
        Ok(Some(match (ledger.is_running, is_under_way) {
            (true, _) if ledger.pass.only == indexes => {
                Admitted::Existing(dir, Some(JOINED.into()))
            }
            (true, true) => Admitted::Requeued(dir, indexes, Some(JOINED.into())),
            (true, false) => Admitted::Requeued(dir, indexes, Some(COLLECTED.into())),
            _ if !is_recent(&ledger) => return Ok(None),
            _ if ledger.header.project != self.settings.project => return Ok(None),
            _ if ledger.was_cut_short() => self.resume(&dir, Some(indexes))?,
            _ => Admitted::Existing(dir, Some(COLLECTED.into())),
        }))
    }

    /// Also says which items it went to.
    fn send_follow_up(
        &self,
        dir: &Path,
        mut corrections: TaskSpec,
        only: &[usize],
    ) -> Result<(Admitted, Vec<usize>), RunError> {
        let message = corrections.task.take().ok_or(RunError::NoFollowUp)?;
        if let Some(run) = self.live(dir)? {
            let indexes = steering::followed(&run.ledger, &run.id, only)?;
            let agenda = Agenda { launch: indexes.clone(), ..Agenda::default() };
            // Its owner has the keys, so it is no obstacle if they are not at hand here.
            if let Ok(mut plan) =
                Groups::of(&run, &agenda, &corrections).plan(&run, self.settings, &self.catalog)
            {
                plan.check_follow_up(&message, &run.ledger.header.columns)?;
            }
            let steer = Steer::FollowUp { indexes: indexes.clone(), message: message.clone() };
            if is_default(&corrections) && steering::ask_owner(dir, steer)? {
                let note = about_undone(&run.ledger, only);
                return Ok((Admitted::Requeued(dir.to_owned(), indexes.clone(), note), indexes));
            }
        }
        let journal = self.own(dir)?;
        let indexes = steering::followed(&journal.ledger, &journal.id, only)?;
        let note = about_undone(&journal.ledger, only);
        let agenda = Agenda { launch: indexes.clone(), ..Agenda::default() };
        let pass = self.next_pass(journal, corrections, indexes.clone(), agenda, Some(message))?;
        Ok((Admitted::Pass(Box::new(pass), note), indexes))
    }
}

fn about_undone(ledger: &Ledger, only: &[usize]) -> Option<String> {
    let is_meant = |index: &usize| only.is_empty() || only.contains(index);
    let undone: Vec<_> = ledger.with_edits(Edits::Undone).filter(is_meant).collect();
    let undone = Some(list(&ranges(&undone), 150)).filter(|listed| !listed.is_empty())?;
    Some(match only.is_empty() {
        true => format!(
            "These items were undone, so they got no follow-up: {undone}. Name them in `only` to go on from those edits."
        ),
        false => format!("These items were undone, and go on from those edits: {undone}."),
    })
}
