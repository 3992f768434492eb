//! Stopping a pass, and saying afterwards why it stopped.

use super::combining::Stage;
use super::lifecycle::Lifecycle;
use super::{Decision, Scheduler};
use crate::domain::counts::{Status, StopReason};
use crate::domain::outcome::Budget;
use crate::store::ledger::{Entry, Ledger};

impl Scheduler {
    /// What a new job may spend at most. What others have under way is left to `check_budget`.
    pub fn allowance(&self) -> Budget {
        self.spending.left()
    }

    pub(super) fn can_afford_next(&self) -> bool {
        let running = self.jobs.values().map(|job| (job.kind, job.spent));
        let next = self.lines.peek(self.now, self.open_lines());
        next.is_none_or(|index| {
            let item = &self.items[index];
            let count = item.profile.batch_size.min(self.lines.len()).max(1);
            item.needs_recheck || self.spending.has_room(self.kind_of(index, count), running)
        })
    }

    pub(super) fn check_budget(&mut self) {
        if self.spending.is_used_up(self.jobs.values().map(|job| job.spent)) {
            self.halt(StopReason::Budget);
            self.decisions.push(Decision::StopSpending);
        } else if self.jobs.is_empty() && !self.can_afford_next() {
            self.halt(StopReason::Budget);
        }
    }

    /// Stops launches. The first reason stands, unless a later one kills what is running.
    pub(super) fn halt(&mut self, reason: StopReason) {
        if self.halt.is_none_or(|earlier| kills(reason) && !kills(earlier)) {
            self.halt = Some(reason);
            self.decisions.extend(kills(reason).then_some(Decision::KillAll));
        }
    }

    pub fn is_halted(&self) -> bool {
        self.halt.is_some()
    }

    pub fn is_killed(&self) -> bool {
        self.halt.is_some_and(kills)
    }

    /// Why the pass ended early, once it is done.
    pub fn stop_reason(&self, ledger: &Ledger) -> Option<StopReason> {
        if self.is_review {
            return ledger.earlier_stop_reason;
        }
        let owes_summary = self.stage != Stage::Over && !ledger.has_current_summary();
        let is_unstarted = |index: &usize| self.items[*index].last_failure.is_none();
        let reason = match self.halt {
            // A limit that held nothing back did not stop the run.
            Some(StopReason::Budget) => {
                self.halt.filter(|_| !self.lines.is_empty() || self.has_cancelled || owes_summary)
            }
            Some(StopReason::RepeatedFailure) | None => {
                self.lines.fresh.iter().any(is_unstarted).then_some(StopReason::RepeatedFailure)
            }
            halt => halt,
        };
        let counts = ledger.counts();
        let is_left = |(entry, item): (&Entry, &Lifecycle)| {
            matches!(entry.status(), Status::Pending | Status::Cancelled)
                && !item.is_cancelled
                && !entry.is_unwanted
        };
        let has_left = ledger.entries.iter().zip(&self.items).any(is_left);
        match reason {
            Some(_) if owes_summary => reason,
            _ if ledger.pass.only_combines => ledger.earlier_stop_reason.filter(|_| has_left),
            // The stop came too late to cut anything short.
            Some(_) if counts.completed == counts.total => None,
            None if has_left => Some(StopReason::Pilot),
            reason => reason,
        }
    }
}

fn kills(reason: StopReason) -> bool {
    matches!(reason, StopReason::Cancelled | StopReason::Interrupted)
}
