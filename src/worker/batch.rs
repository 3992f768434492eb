//! Splitting a batch's answer into one outcome for each item.

use serde_json::Value;

use super::answer::{check_result, mask_outcome};
use crate::domain::batch_answer::{self, Answers, Gap, Unreadable};
use crate::domain::cannot_do;
use crate::domain::mask::Masker;
use crate::domain::outcome::{Failure, Outcome, Reason, Verdict};
use crate::domain::schema::ResultSchema;
use crate::domain::text::{list, ranges};

/// Returns an outcome for each index, or none at all. In that case the verdict of `whole` says why.
pub fn split(
    whole: &mut Outcome,
    indexes: &[usize],
    schema: Option<&ResultSchema>,
    masker: &Masker,
) -> Vec<Outcome> {
    let answers = match whole.verdict {
        Verdict::Completed => batch_answer::split(&whole.answer, indexes),
        _ => return Vec::new(),
    };
    let Answers { each, invented } = match answers {
        Ok(answers) => answers,
        Err(cause) => {
            whole.verdict = Verdict::Failed(match cause {
                Unreadable::CutOff => Failure::too_large(Reason::InvalidResult, cause.to_string()),
                Unreadable::Broken => Failure::new(Reason::InvalidResult, cause.to_string()),
            });
            return Vec::new();
        }
    };
    if !invented.is_empty() {
        whole.warnings.push(format!(
            "its batch's answer also had indexes that were not in it, which were ignored: {}",
            list(&ranges(&invented), 80)
        ));
    }
    let own = |answer| Outcome {
        reads: whole.reads.clone(),
        was_offered_way_out: whole.was_offered_way_out,
        ..outcome_of(answer, schema, masker)
    };
    each.into_iter().map(own).collect()
}

fn outcome_of(
    answer: Result<Value, Gap>,
    schema: Option<&ResultSchema>,
    masker: &Masker,
) -> Outcome {
    let missing = |gap: Gap| Outcome::failed(Failure::new(Reason::NoAnswer, gap.to_string()));
    let checked = |answer: String| {
        let verdict = cannot_do::failure(&answer, schema.map(ResultSchema::source))
            .map_or(Verdict::Completed, Verdict::Failed);
        let mut outcome = Outcome { verdict, answer, ..Outcome::default() };
        // Decoding can reveal a credential that the batch's answer held in an escaped form.
        mask_outcome(&mut outcome, masker);
        check_result(&mut outcome, schema, masker);
        outcome
    };
    let value = match answer {
        Ok(Value::String(text)) if text.trim().is_empty() => return missing(Gap::Skipped),
        Ok(value @ (Value::String(_) | Value::Null)) => value,
        Ok(other) => return checked(other.to_string()),
        Err(gap) => return missing(gap),
    };
    let is_declined = |text| cannot_do::failure(text, schema.map(ResultSchema::source)).is_some();
    // A schema may ask for a string, or allow null.
    if schema.is_some() && !value.as_str().is_some_and(is_declined) {
        let outcome = checked(value.to_string());
        if outcome.verdict == Verdict::Completed {
            return outcome;
        }
    }
    match value.as_str() {
        Some(text) => checked(text.trim().to_owned()),
        None => missing(Gap::Skipped),
    }
}
