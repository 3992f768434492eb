//! A review is a job of its own, after the item's. Until it approves, the record of the attempt says
//! `review_failed`. So a crash loses no work, and nothing that was not reviewed reads as completed.

use super::lifecycle::is_about_the_work;
use crate::domain::outcome::{Failure, Outcome, Reason, Verdict};

/// How an attempt is recorded that has passed all but its review.
pub fn awaiting_review(passed: Outcome) -> Outcome {
    let detail = "it passed its checks, and has not been reviewed yet";
    let verdict = Verdict::Failed(Failure::new(Reason::ReviewFailed, detail));
    Outcome { verdict, review: None, ..passed }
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
