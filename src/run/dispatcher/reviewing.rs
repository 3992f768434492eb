//! A reviewer's job, and what its answer makes of the item's stored outcome.

use std::time::Duration;

use super::jobs::{JobError, default_model, last_outcome};
use crate::domain::attempt::AttemptId;
use crate::domain::outcome::{Failure, Outcome, Reason, Verdict};
use crate::domain::review_answer;
use crate::plan::placeholders::Placeholders;
use crate::plan::review::{self, Authored, MAX_REVIEWED_BYTES};
use crate::plan::{Plan, content};
use crate::store::StoreError;
use crate::store::journal::Journal;
use crate::store::views::conversation;
use crate::worker::protocol::{Job, JobKind, Prompt, ReviewJob};

pub fn job(id: AttemptId, plan: &Plan, journal: &Journal) -> Result<Job, JobError> {
    let ledger = &journal.ledger;
    let authored = Authored::of(journal, id.index)?;
    if authored.bytes() > MAX_REVIEWED_BYTES {
        return Err(JobError::TooLargeToReview(authored.bytes()));
    }
    let spec = ledger.spec_for(id.index);
    let placeholders = Placeholders::new(&ledger.header.columns);
    let item = journal.item(id.index)?;
    let author = placeholders.agent_and_model(spec, &item);
    let (agent, model) = plan.roles.reviewer_of(author);
    let model = model.or_else(|| default_model(plan, &agent));
    let spec = content::for_agent(spec, plan.agents.get(&agent), &placeholders, &item);
    let text = review::prompt(journal, id.index, &spec, &authored)?;
    let follow_ups = conversation::exchanges(journal, id.index)?;
    let asked = spec.task.iter().chain(&spec.review).chain(follow_ups.iter().map(|it| &it.message));
    let documents = content::files(asked, &placeholders, &item)?;
    let edits = journal.changes_at(ledger.items[id.index].latest_changes())?.files;
    let kind = JobKind::Review(ReviewJob {
        prompt: Prompt { model, text, shared_bytes: 0, documents },
        edits,
    });
    let timeout = spec.timeout_seconds.map(Duration::from_secs);
    Ok(Job { id, agent, timeout, kind, ..Job::default() })
}

/// The author's outcome, with the reviewer's verdict and usage.
pub fn judged(journal: &Journal, index: usize, reviewers: Outcome) -> Result<Outcome, StoreError> {
    let Outcome { mut verdict, answer, usage, plan_resets_at, .. } = reviewers;
    let mut outcome =
        Outcome { usage, plan_resets_at, review: None, ..last_outcome(journal, index)? };
    if verdict == Verdict::Completed {
        let Authored { answer: authors, diff } = Authored::of(journal, index)?;
        // The result is quoted in place of the answer, but the reviewer may have read either.
        match review_answer::read(&answer, &[authors, diff, outcome.answer.clone()].join("\n")) {
            Ok(review) => {
                if !review.approve {
                    let detail = format!("the reviewer rejected it: {}", review.reason);
                    verdict = Verdict::Failed(Failure::declined(Reason::Rejected, detail));
                }
                outcome.review = Some(review);
            }
            Err(cause) => verdict = Verdict::Failed(Failure::new(Reason::InvalidResult, cause)),
        }
    }
    Ok(Outcome { verdict, ..outcome })
}
