//! Reading the verdict in a reviewer's answer.

use serde_json::{Value, json};

use super::review::Review;
use super::schema::{ResultSchema, candidates};
use super::text::cut_middle;

const MAX_REASON_BYTES: usize = 3000;

/// The reviewer's own verdict. One that the author wrote, in `authored`, is only being quoted.
pub fn read(answer: &str, authored: &str) -> Result<Review, String> {
    let shape = json!({"properties": {"approve": {"type": "boolean"}}, "required": ["approve"]});
    let schema = ResultSchema::new(&shape).map_err(|error| error.to_string())?;
    let authored = packed(authored);
    let is_quoted = |review: &Review| {
        let approve = format!("approve{}", review.approve);
        let reason = format!("reason{}", packed(&review.reason));
        let forms = [format!("{approve}{reason}"), format!("{reason}{approve}")];
        forms.iter().any(|form| authored.contains(form))
            || (review.reason.is_empty() && authored.contains(&approve))
    };
    let parse = |value: Value| serde_json::from_value::<Review>(value).map_err(|it| it.to_string());
    let all = candidates(answer).into_iter().filter_map(|value| parse(value).ok());
    let (quoted, mut own): (Vec<_>, Vec<_>) = all.partition(is_quoted);
    own.dedup();
    let mut review = match own.pop() {
        Some(review) if own.is_empty() && !quoted.is_empty() => review,
        _ => parse(schema.extract(answer)?)?,
    };
    if review.approve && is_quoted(&review) {
        return Err("its only verdict is one that the author wrote".into());
    }
    review.reason = cut_middle(review.reason.trim(), MAX_REASON_BYTES).into_owned();
    Ok(review)
}

/// Letters and digits alone, so that quoting, escaping and a diff's marks make no difference.
fn packed(text: &str) -> String {
    text.replace("\\n", "").chars().filter(|c| c.is_alphanumeric()).collect()
}
