//! What the dispatcher does for jobs that run on other machines.

use super::Dispatcher;
use super::launching::Assignment;
use crate::domain::counts::StopReason;
use crate::domain::outcome::{Failure, Outcome, Reason};
use crate::run::fleet::Setback;
use crate::store::event::Event;

/// A job that takes its worker down before it launches must not go round for ever.
const FREE_LOSSES: u32 = 3;

impl Dispatcher {
    pub(super) fn tend_fleet(&mut self) {
        if !self.scheduler.is_halted() && self.cancel_at.is_none() {
            while let Some((assignment, slot)) = self.fleet.next_pair() {
                self.assign(assignment, Ok(slot));
            }
            if let Some(setback) = self.fleet.top_up() {
                self.on_setback(setback);
            }
        }
        if self.scheduler.is_halted() {
            // Last first, since each goes to the front of the queue.
            for assignment in self.fleet.drain().into_iter().rev() {
                self.scheduler.give_back(assignment.index);
            }
        }
        let expects_work = self.scheduler.has_queued_work() && !self.scheduler.is_halted();
        for slot in self.fleet.release(expects_work) {
            self.close(slot);
        }
    }

    pub(super) fn on_setback(&mut self, setback: Setback<Assignment>) {
        match setback {
            Setback::Halt(Some(assignment), _) if self.scheduler.is_halted() => {
                self.scheduler.give_back(assignment.index)
            }
            Setback::Halt(None, _) if self.scheduler.is_halted() => {}
            Setback::Warning(text) => self.record(Event::Warning { text }),
            Setback::Halt(Some(Assignment { index, attempt, .. }), detail) => {
                let failure =
                    Failure { halts_run: true, ..Failure::new(Reason::SpawnError, detail) };
                self.settle(index, attempt, Outcome::failed(failure).into());
            }
            Setback::Halt(None, text) => {
                self.scheduler.halt(StopReason::RepeatedFailure);
                self.record(Event::Warning { text });
            }
        }
    }

    /// A worker that was lost before it launched a job costs that job no attempt.
    pub(super) fn takes_back(&mut self, index: usize, attempt: u32, outcome: &Outcome) -> bool {
        let is_lost = outcome.failure().is_some_and(|failure| failure.reason == Reason::WorkerLost);
        if !is_lost || self.journal.ledger.entries[index].attempts >= attempt {
            return false;
        }
        let losses = self.losses.entry(index).or_default();
        *losses += 1;
        let is_free = *losses <= FREE_LOSSES;
        if is_free {
            self.scheduler.give_back(index);
        }
        is_free
    }

    pub(super) fn note_queued_slots(&mut self) {
        let count = self.fleet.queued_slots();
        if count != self.journal.ledger.queued_slots {
            self.record(Event::SlotsQueued { count });
        }
    }
}
