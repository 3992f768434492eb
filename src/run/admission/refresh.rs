//! `refresh`: a new run over an earlier one's source, which keeps the results that still hold.

use super::items_command::{Listed, list_items};
use super::reuse::Reuse;
use super::{Admitted, Context, accounts, pass, repeat};
use crate::domain::request::{Command, Source};
use crate::plan::{self, Plan, items};
use crate::run::RunError;
use crate::run::findings::first_survey;
use crate::store::event::Header;
use crate::store::journal::Journal;
use crate::store::views::export;
use crate::store::{StoreError, runs};

pub fn refresh(
    context: &Context,
    earlier: Journal,
    Command { overrides, only, .. }: &Command,
) -> Result<Admitted, RunError> {
    let Context { settings, store, catalog } = context;
    let ledger = &earlier.ledger;
    let spec = ledger.pass.spec.clone().overridden_by(overrides.clone());
    if ledger.is_running() {
        // When the call is sent again, `last` is the run that the first call started.
        if ledger.header.refreshes.is_some() && spec == ledger.pass.spec {
            return Ok(Admitted::existing(earlier, Some(repeat::JOINED.into())));
        }
        return Err(StoreError::Owned(earlier.id).into());
    }
    let source = match ledger.header.source.clone().ok_or(RunError::NoSource)? {
        Source::Run { id, field } => Source::Run { id: store.latest_refresh(&id)?, field },
        other => other,
    };
    let fingerprint = repeat::fingerprint(&(&earlier.id, overrides, only))?;
    let _one_at_a_time = store.lock_fingerprint(&fingerprint)?;
    if let Some(admitted) = repeat::repeat_run(context, &fingerprint)? {
        return Ok(admitted);
    }

    let Listed { mut table, plan, findings } = if let Source::Command(command) = &source {
        list_items(context, command, spec, only, Some(&earlier.dir))?
    } else {
        let mut table = items::reload(&earlier, source.clone(), &spec, settings)?;
        let plan = Plan::for_table(spec, &mut table, settings, catalog)?;
        Listed { table, plan, findings: None }
    };
    table.stamp_files(settings);
    let reuse = Reuse::of(&earlier, overrides)?;
    let mut kept = reuse.matches(&table, &plan)?;
    if plan.spec.edit && findings.is_some() {
        // A file that still has findings is not fixed, whatever was done for it before.
        kept.fill(None);
    }
    plan::check_indexes(only, kept.len())?;
    let launches = plan::selected(only, kept.len()).into_iter().filter(|at| kept[*at].is_none());
    plan::check_launches(launches.count(), &plan.spec, settings)?;
    accounts::check_unchanged(context, ledger, &plan, overrides)?;

    let pairs = || kept.iter().enumerate().filter_map(|(index, old)| Some(((*old)?, index)));
    let results = pairs().filter_map(|(old, index)| reuse.records(old, index));
    let keeps_summary = kept.iter().copied().eq((0..ledger.items.len()).map(Some))
        && overrides.combine.is_none()
        && ledger.pass.summary_items.is_empty()
        && ledger.summary.is_current(&ledger.pass);
    let summary = if keeps_summary { reuse.summary_records() } else { None };
    let refreshes = Some(earlier.id.clone());
    let header = Header { fingerprint, source: Some(source), refreshes, ..Header::default() };
    let known = findings.iter().map(first_survey).chain(results.chain(summary).flatten());
    let pass = pass::open_first_pass(context, header, table, plan, only.clone(), known)?;
    pairs().try_for_each(|(old, index)| reuse.copy_patch(old, &pass.journal, index))?;
    export::inherit(&earlier.dir, &pass.journal.dir).map_err(StoreError::at(&earlier.dir))?;
    // This comes last, since the earlier run may be old enough to go.
    runs::prune(store, settings.limits.keep_runs);
    Ok(Admitted::new_pass(pass, None))
}
