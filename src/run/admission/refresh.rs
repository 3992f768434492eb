//! `refresh`: a new run over an earlier one's source, which keeps the results that still hold.

use std::path::Path;

use super::reuse::Reuse;
use super::starting::JOINED;
use super::{Admission, Admitted};
use crate::domain::digest;
use crate::domain::request::{Source, TaskSpec};
use crate::plan::{self, Plan, items};
use crate::run::{RunError, accounts};
use crate::store::event::Header;
use crate::store::journal::Journal;
use crate::store::{StoreError, export};

impl Admission<'_> {
    pub fn refresh(
        &self,
        dir: &Path,
        corrections: TaskSpec,
        only: Vec<usize>,
    ) -> Result<Admitted, RunError> {
        let earlier = Journal::read(dir)?;
        let (ledger, header) = (&earlier.ledger, &earlier.ledger.header);
        if header.project != self.settings.project {
            return Err(RunError::OtherProject(header.project.clone()));
        }
        let work = ledger.pass.work.clone().overridden_by(corrections.clone());
        match (ledger.is_running, &header.refreshes) {
            // Sent again, `last` is the run that the first call started.
            (true, Some(_)) if work == ledger.pass.work => {
                return Ok(Admitted::Existing(dir.to_owned(), Some(JOINED.into())));
            }
            (true, _) => return Err(StoreError::Owned(earlier.id).into()),
            (false, _) => {}
        }
        let source = match header.source.clone().ok_or(RunError::NoSource)? {
            Source::Run { id, field } => Source::Run { id: self.store.latest_refresh(&id)?, field },
            other => other,
        };
        let call = serde_json::to_vec(&(&earlier.id, &corrections, &only));
        let fingerprint = digest(&call.map_err(RunError::internal)?);
        let _one_at_a_time = self.store.lock_fingerprint(&fingerprint)?;
        if let Some(admitted) = self.repeat(&fingerprint, None)? {
            return Ok(admitted);
        }

        let mut table = items::reload(&earlier, source.clone(), &work, self.settings)?;
        let plan = Plan::for_table(work, &mut table, self.settings, &self.catalog)?;
        table.stamp_files(self.settings);
        let reuse = Reuse::of(&earlier, &corrections)?;
        let kept = reuse.matches(&table, &plan)?;
        plan::check_indexes(&only, kept.len())?;
        let launches =
            plan::selected(&only, kept.len()).into_iter().filter(|at| kept[*at].is_none());
        plan::check_launches(launches.count(), self.settings)?;
        if self.settings.is_terminal {
            accounts::check_unchanged(ledger, &plan, &corrections)?;
        }

        let pairs = || kept.iter().enumerate().filter_map(|(index, old)| Some(((*old)?, index)));
        let results = pairs().filter_map(|(old, index)| reuse.records(old, index));
        let is_unchanged = kept.iter().copied().eq((0..ledger.entries.len()).map(Some));
        let keeps_summary =
            is_unchanged && corrections.combine.is_none() && ledger.has_current_summary();
        let summary = keeps_summary.then(|| reuse.summary_records()).flatten();
        let (source, refreshes) = (Some(source), Some(earlier.id.clone()));
        let header = Header { fingerprint, source, refreshes, ..Header::default() };
        let pass = self.first_pass(header, table, plan, only, results.chain(summary).flatten())?;
        pairs().try_for_each(|(old, index)| reuse.copy_patch(old, &pass.journal, index))?;
        export::inherit(dir, &pass.journal.dir).map_err(StoreError::at(dir))?;
        Ok(Admitted::Pass(Box::new(pass), None))
    }
}
