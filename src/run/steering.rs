//! Follow-ups, discards and other requests that a run takes whether or not it is live.

use std::path::Path;
use std::time::Duration;

use jiff::Timestamp;

use super::RunError;
use crate::domain::changes::Edits;
use crate::domain::counts::Status;
use crate::plan;
use crate::store::follower::Follower;
use crate::store::ledger::Ledger;
use crate::store::mailbox::{self, Control, Steer, Steering};
use crate::store::{StoreError, journal};

/// An owner reads its mailbox five times a second, unless it is stuck or winding down.
const TIMEOUT: Duration = Duration::from_secs(5);
/// A new owner has a snapshot to take.
const DETACH_TIMEOUT: Duration = Duration::from_secs(120);
const POLL: Duration = Duration::from_millis(20);

/// The items that a follow-up goes to. It would land undone edits again, so such an item has to be named.
pub fn followed(ledger: &Ledger, run_id: &str, only: &[usize]) -> Result<Vec<usize>, RunError> {
    plan::check_indexes(only, ledger.entries.len())?;
    let obstacle = |index: usize| {
        let run_id = run_id.to_owned();
        match ledger.is_under_way(index) {
            true => Some(RunError::UnderWay { run_id, index }),
            false if only.is_empty() && ledger.entries[index].edits() == Some(Edits::Undone) => {
                Some(RunError::Undone { run_id, index })
            }
            false if ledger.entries[index].has_started() => None,
            false => Some(RunError::NeverLaunched { run_id, index }),
        }
    };
    let selected = plan::selected(only, ledger.entries.len());
    let ready: Vec<_> =
        selected.iter().copied().filter(|index| obstacle(*index).is_none()).collect();
    match selected.into_iter().find_map(obstacle) {
        Some(error) if ready.is_empty() || !only.is_empty() => Err(error),
        _ => Ok(ready),
    }
}

/// The items that have edits to drop.
pub fn discarded(ledger: &Ledger, only: &[usize]) -> Result<Vec<usize>, RunError> {
    if !ledger.pass.work.edit {
        return Err(RunError::ReadOnly);
    }
    plan::check_indexes(only, ledger.entries.len())?;
    let mut indexes = plan::selected(only, ledger.entries.len());
    indexes.retain(|index| {
        matches!(
            ledger.entries[*index].edits(),
            Some(Edits::Held | Edits::Undone | Edits::NotApplied)
        )
    });
    Ok(indexes)
}

/// Whether all of these can run again while the run goes on.
pub fn can_requeue(ledger: &Ledger, only: &[usize]) -> bool {
    let has_stopped = |index: &usize| {
        ledger.entries.get(*index).is_some_and(|entry| {
            matches!(entry.status(), Status::Failed | Status::Cancelled)
                && entry.applied_at.is_none()
        }) || ledger.is_owed_follow_up(*index)
    };
    !only.is_empty() && only.iter().all(has_stopped)
}

pub fn request(steer: Steer) -> Steering {
    let patience = if steer == Steer::Detach { DETACH_TIMEOUT } else { TIMEOUT };
    Steering { id: uuid::Uuid::new_v4().to_string(), expires: Timestamp::now() + patience, steer }
}

/// Has the run's owner do it. False if the run ended first, with that undone.
pub fn ask_owner(dir: &Path, steer: Steer) -> Result<bool, RunError> {
    let steering = request(steer);
    mailbox::post(dir, &Control::Steer(steering.clone()))?;
    let answer = await_owner(dir, &steering);
    mailbox::withdraw(dir, &steering.id);
    answer
}

pub fn await_owner(dir: &Path, Steering { id, expires, .. }: &Steering) -> Result<bool, RunError> {
    let mut follower = Follower::start(dir, |_, _| {})?;
    loop {
        // An owner that acts at the last moment gets the time to say so.
        let is_late = Timestamp::now() > *expires + Duration::from_secs(1);
        let is_owned = journal::is_owned(dir);
        follower.advance(|_, _| {})?;
        if follower.journal.ledger.declined.contains(id) {
            return Err(RunError::NotInPass { run_id: journal::id_of(dir) });
        }
        match follower.journal.ledger.acknowledged.contains(id) {
            false if is_owned && is_late => {
                return Err(StoreError::Owned(journal::id_of(dir)).into());
            }
            false if is_owned => std::thread::sleep(POLL),
            is_done => return Ok(is_done),
        }
    }
}
