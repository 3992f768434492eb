//! The text that a subagent is given.

use super::placeholders::Placeholders;
use crate::domain::item::Item;
use crate::domain::outcome::Failure;
use crate::domain::request::Work;
use crate::domain::{template, wire_name};

const RESULT_SCHEMA: &str = include_str!("../../prompts/result-schema.md");
const RETRY: &str = include_str!("../../prompts/retry.md");

/// The task comes before the item, so that a provider's prompt cache can hit.
pub fn for_item(
    work: &Work,
    placeholders: &Placeholders,
    item: &Item,
    earlier: Option<&Failure>,
) -> String {
    let mut prompt = match &work.task {
        Some(task) if placeholders.are_used_by(task) => placeholders.fill(task, item),
        Some(task) => format!("{task}\n\n{}", placeholders.whole(item)),
        None => placeholders.whole(item).into_owned(),
    };
    if let Some(schema) = &work.result_schema {
        prompt += "\n\n";
        prompt += template::fill(RESULT_SCHEMA, |_| Some(schema.to_string().into())).trim_end();
    }
    if let Some(failure) = earlier {
        prompt += "\n\n";
        prompt += &template::fill(RETRY, |name| match name {
            "reason" => Some(wire_name(failure.reason).into()),
            _ => Some(failure.detail.as_str().into()),
        });
    }
    prompt
}

/// The length of the prompt's start that no item has a part in.
pub fn shared_bytes(work: &Work, prompt: &str) -> usize {
    let task = work.task.as_deref().unwrap_or_default();
    task.bytes().zip(prompt.bytes()).take_while(|(typed, filled)| typed == filled).count()
}
