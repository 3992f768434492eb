//! A review is a job of its own, after the item's. Until it approves, the record of the attempt says
//! `review_failed`. So a crash loses no work, and nothing that was not reviewed reads as completed.

use super::Scheduler;
use super::lifecycle::{Input, State, is_about_the_work};
use crate::domain::attempt::AttemptId;
use crate::domain::outcome::{Failure, Outcome, Reason, Verdict};
use crate::store::event::{AttemptEnd, Event as JournalEvent};

impl Scheduler {
    /// The item has passed all else. `amends` says that its attempt had ended before.
    pub(super) fn await_review(&mut self, id: AttemptId, mut outcome: Outcome, amends: bool) {
        self.throttle.succeeded();
        self.quota.waits_in_a_row = 0;
        let tried_again =
            matches!(self.advance(id.index, Input::AwaitReview), Some(State::Queued(_)));
        outcome.review = None;
        outcome.verdict = Verdict::Failed(Failure::new(
            Reason::ReviewFailed,
            "it passed its checks, and has not been reviewed yet",
        ));
        self.record(JournalEvent::AttemptEnded(Box::new(AttemptEnd {
            index: id.index,
            attempt: id.number,
            tried_again,
            amends,
            escalation_level: self.items[id.index].profile.escalation_level as u8,
            outcome,
            ..AttemptEnd::default()
        })));
    }
}

/// The run reacts to a reviewer's failure as to any subagent's. For the item it only means no verdict.
pub fn as_recorded(verdict: Verdict) -> Verdict {
    match verdict {
        Verdict::Failed(failure) if !is_about_the_work(&failure) => {
            let detail = format!("its reviewer gave no verdict: {}", failure.detail);
            Verdict::Failed(Failure { reason: Reason::ReviewFailed, detail, ..failure })
        }
        Verdict::Cancelled => Verdict::Failed(Failure::new(
            Reason::ReviewFailed,
            "its reviewer was stopped before it gave a verdict",
        )),
        verdict => verdict,
    }
}
