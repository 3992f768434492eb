//! A call that is identical to one whose result no caller has received. Hosts send these after a
//! timeout or a restart, and the work must not be paid for twice.

use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;

use super::{Admitted, Context, pass};
use crate::domain::digest;
use crate::domain::request::Command;
use crate::run::RunError;
use crate::run::decision::{self, Decision, Effect};
use crate::run::ticket::Until;
use crate::store::StoreError;
use crate::store::journal::{Journal, OwnedJournal};
use crate::store::ledger::Ledger;
use crate::store::live::awaited::Awaited;

/// After this long, an identical call is a new job and not a repeat of a lost one.
const REPEAT_WINDOW: Duration = Duration::from_secs(3600);

pub const JOINED: &str =
    "An identical call was already running, so this call joined it and launched nothing twice.";
const COLLECTED: &str = "An identical call's run had ended undelivered, so this call collected its results and launched nothing.";
const RESUMED: &str = "An identical call's run had been cut short, so this call resumed it and kept what was finished.";

pub fn fingerprint(call: &impl Serialize) -> Result<String, RunError> {
    Ok(digest(&serde_json::to_vec(call).map_err(RunError::internal)?))
}

pub fn is_live_or_recent(ledger: &Ledger) -> bool {
    let age = Timestamp::now().duration_since(ledger.updated).unsigned_abs();
    ledger.is_running() || age < REPEAT_WINDOW
}

/// The run that an identical call started, if there is one.
pub fn repeat_run(context: &Context, fingerprint: &str) -> Result<Option<Admitted>, RunError> {
    let earlier =
        context.store.run_owing_reply(fingerprint).and_then(|dir| Journal::read(&dir).ok());
    let Some(journal) = earlier.filter(|run| is_live_or_recent(&run.ledger)) else {
        return Ok(None);
    };
    let only = journal.ledger.pass.only.clone();
    rejoin(context, journal, &only).map(Some)
}

pub fn repeat_follow_up(
    context: &Context,
    journal: Journal,
    awaited: Awaited,
) -> Result<Admitted, RunError> {
    let ledger = &journal.ledger;
    if !ledger.is_running() || ledger.pass.only == awaited.indexes {
        return rejoin(context, journal, &awaited.indexes);
    }
    // The follow-up is a part of a larger pass, whose end the caller need not wait for.
    let note = if awaited.is_under_way(ledger) { JOINED } else { COLLECTED };
    let until = Until::ItemsEnd(awaited.indexes.into());
    Ok(Admitted { until, ..Admitted::existing(journal, Some(note.into())) })
}

fn rejoin(context: &Context, journal: Journal, only: &[usize]) -> Result<Admitted, RunError> {
    if !journal.ledger.was_cut_short() {
        let note = if journal.ledger.is_running() { JOINED } else { COLLECTED };
        return Ok(Admitted::existing(journal, Some(note.into())));
    }
    let owned = match OwnedJournal::take(journal.clone()) {
        Err(StoreError::Owned(_)) => return Ok(Admitted::existing(journal, Some(JOINED.into()))),
        taken => taken?,
    };
    let Decision { records, effect, .. } = decision::resume(&owned.ledger, only);
    let Effect::Launch(pass_items) = effect else { return Ok(Admitted::existing(journal, None)) };
    let pass = pass::open_later_pass(context, owned, *pass_items, records, &Command::default())?;
    Ok(Admitted::new_pass(pass, Some(RESUMED.into())))
}
