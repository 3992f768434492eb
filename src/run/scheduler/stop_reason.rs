//! Why a pass that has ended counts as stopped, if it does.

use crate::domain::counts::{Status, StopReason};
use crate::store::ledger::Ledger;

/// What the scheduler was left with when it had nothing more to do.
pub struct PassEnd {
    pub halt: Option<StopReason>,
    /// Some item was still queued, or had its attempt cancelled.
    pub has_unfinished_item: bool,
    /// Some queued item has had no attempt in this pass.
    pub has_untried_item: bool,
    pub owes_summary: bool,
    /// The pass was killed before the merge that it was to end with.
    pub owes_merge: bool,
}

impl PassEnd {
    pub fn stop_reason(&self, ledger: &Ledger) -> Option<StopReason> {
        let halt = self.halt_that_held_work_back();
        if halt.is_some() && (self.owes_summary || self.owes_merge) {
            return halt;
        }
        let has_items_left = has_items_left(ledger);
        if ledger.pass.only_combines {
            return if has_items_left { ledger.status.earlier_stop_reason } else { None };
        }
        let counts = ledger.counts();
        match halt {
            // The stop came too late to cut anything short.
            Some(_) if counts.completed == counts.total => None,
            None if has_items_left => Some(StopReason::Pilot),
            halt => halt,
        }
    }

    /// A limit or a breaker that held nothing back did not stop the run.
    fn halt_that_held_work_back(&self) -> Option<StopReason> {
        match self.halt {
            Some(StopReason::Budget) if !self.has_unfinished_item && !self.owes_summary => None,
            // A tripped circuit breaker sets no halt, and only leaves new items queued.
            Some(StopReason::RepeatedFailure) | None => {
                self.has_untried_item.then_some(StopReason::RepeatedFailure)
            }
            halt => halt,
        }
    }
}

fn has_items_left(ledger: &Ledger) -> bool {
    ledger.items.iter().enumerate().any(|(index, item)| {
        matches!(item.status(), Status::Pending | Status::Cancelled)
            && !ledger.findings.cleared.contains(&index)
            && !item.was_cancelled_by_name()
    })
}
