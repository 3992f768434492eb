//! Masking an outcome's texts, and checking its answer against the result schema.

use super::subagent::MAX_ANSWER_BYTES;
use super::verdict::answer_too_large;
use crate::domain::mask::Masker;
use crate::domain::outcome::{Failure, Outcome, Reason, Verdict};
use crate::domain::schema::ResultSchema;
use crate::domain::text::cut_middle;

const MAX_DETAIL_BYTES: usize = 4000;
const MAX_MODEL_BYTES: usize = 200;

/// Gives a completed outcome its `result`, or fails the outcome if the answer holds none.
pub fn check_result(outcome: &mut Outcome, schema: Option<&ResultSchema>, masker: &Masker) {
    let (Some(schema), Verdict::Completed) = (schema, &outcome.verdict) else { return };
    let extract = || {
        let result = schema.extract(&outcome.answer)?;
        // Decoding can reveal a credential that the answer held in an escaped form.
        let mut text = result.to_string();
        if masker.mask(&mut text) { schema.extract(&text) } else { Ok(result) }
    };
    match extract() {
        Ok(result) => outcome.result = Some(result),
        Err(mut detail) => {
            masker.mask(&mut detail);
            outcome.verdict = Verdict::Failed(Failure::new(Reason::InvalidResult, detail));
        }
    }
}

/// Parsers read the raw stream, so every text in an outcome is masked here, then cut. An answer that
/// had to be cut is not whole, so it fails.
pub fn mask_outcome(outcome: &mut Outcome, masker: &Masker) {
    let mask_and_cut = |text: &mut String, limit: usize| {
        masker.mask(text);
        let is_too_long = text.len() > limit;
        if is_too_long {
            *text = cut_middle(text, limit).into_owned();
        }
        is_too_long
    };
    // The slack lets through the marker of a cut that the capture already made.
    outcome.truncated |= mask_and_cut(&mut outcome.answer, MAX_ANSWER_BYTES + 64);
    if outcome.truncated && outcome.verdict == Verdict::Completed {
        outcome.verdict = Verdict::Failed(answer_too_large());
    }
    if let Some(answerer) = &mut outcome.answered_by {
        mask_and_cut(&mut answerer.model, MAX_MODEL_BYTES);
    }
    if let Verdict::Failed(failure) = &mut outcome.verdict {
        mask_and_cut(&mut failure.detail, MAX_DETAIL_BYTES);
    }
    let Outcome { warnings, denied, session_id, .. } = outcome;
    for text in warnings.iter_mut().chain(denied).chain(session_id) {
        mask_and_cut(text, MAX_DETAIL_BYTES);
    }
}
