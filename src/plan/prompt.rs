//! The text that a subagent is given.

use serde_json::{Map, Value};

use super::placeholders::Placeholders;
use crate::domain::item::Item;
use crate::domain::outcome::{Failure, Reason};
use crate::domain::request::TaskSpec;
use crate::domain::text::cut_middle;
use crate::domain::{template, wire_name};
use crate::store::views::conversation::Exchange;

/// The rule of thumb for English and for code.
pub const TOKENS_PER_BYTE: f64 = 0.25;
const TAG_DIGITS: usize = 10;
const MAX_SHOWN_ANSWER: usize = 20_000;

const RESULT_SCHEMA: &str = include_str!("../../prompts/result-schema.md");
const RETRY: &str = include_str!("../../prompts/retry.md");
const BATCH: &str = include_str!("../../prompts/batch.md");
const ESCALATION: &str = include_str!("../../prompts/escalation.md").trim_ascii();
const FOLLOW_UP: &str = include_str!("../../prompts/follow-up.md").trim_ascii();
const UNANSWERED: &str = include_str!("../../prompts/unanswered.md").trim_ascii();
const NOT_KEPT: &str = include_str!("../../prompts/not-kept.md");
const DISCARDED: &str = include_str!("../../prompts/discarded.md");

/// The prompt with the item's values in place of their placeholders.
pub fn for_item(spec: &TaskSpec, placeholders: &Placeholders, item: &Item) -> String {
    let prompt = match &spec.task {
        Some(task) if placeholders.are_used_by(task) => {
            placeholders.fill(task, item) + &element_note(task, placeholders, item)
        }
        Some(task) => format!("{task}\n\n{}", placeholders.whole(item)),
        None => placeholders.whole(item).into_owned(),
    };
    prompt + &schema_note(spec)
}

/// What a batch's prompt starts with, whichever items it holds.
pub fn batch_preamble(spec: &TaskSpec) -> String {
    let form = spec.result_schema.as_ref().map_or_else(
        || "a string.".to_owned(),
        |schema| format!("a JSON value that matches this JSON Schema:\n{schema}"),
    );
    let rules = template::fill(BATCH, |name| (name == "form").then_some(form.as_str().into()));
    format!("{}\n\n{rules}\n", spec.task.as_deref().unwrap_or("Do what the item says."))
}

/// An item is written as JSON on one line, so that it cannot pass for another item.
pub fn batch_line(
    spec: &TaskSpec,
    placeholders: &Placeholders,
    index: usize,
    item: &Item,
) -> String {
    let task = spec.task.as_deref().unwrap_or_default();
    let named =
        template::names(task).filter_map(|name| Some((name, placeholders.value(name, item)?)));
    let mut values: Map<_, _> =
        named.map(|(name, value)| (name.to_owned(), value.into())).collect();
    if values.is_empty() {
        return format!("{index}: {}\n", placeholders.whole_as_json(item));
    }
    if let Some((name, value)) = placeholders.unnamed_element(task, item) {
        values.insert(name.to_owned(), value.into());
    }
    format!("{index}: {}\n", Value::Object(values))
}

/// A tag to put other agents' text in. It is drawn after that text was written, so none can hold it.
pub fn data_tag() -> String {
    format!("data-{}", &uuid::Uuid::new_v4().simple().to_string()[..TAG_DIGITS])
}

/// Shows a stronger agent the answer that failed.
pub fn escalation(answer: &str) -> String {
    template::fill(ESCALATION, |_| Some(cut_middle(answer, MAX_SHOWN_ANSWER)))
}

/// The whole conversation as one prompt, for an agent that does not remember it.
pub fn replay(
    opening: String,
    spec: &TaskSpec,
    placeholders: &Placeholders,
    item: &Item,
    exchanges: &[Exchange],
    earlier: Option<&Failure>,
) -> String {
    let turns = exchanges.iter().map(|exchange| {
        let answer = exchange.end.as_ref().map_or("", |end| &end.outcome.answer);
        template::fill(if answer.is_empty() { UNANSWERED } else { FOLLOW_UP }, |name| match name {
            "answer" => Some(answer.into()),
            _ => Some(follow_up(spec, placeholders, item, exchange).into()),
        })
    });
    let parts = [opening].into_iter().chain(turns).chain(earlier.map(retry));
    parts.collect::<Vec<_>>().join("\n\n")
}

pub fn follow_up(
    spec: &TaskSpec,
    placeholders: &Placeholders,
    item: &Item,
    exchange: &Exchange,
) -> String {
    let failure = exchange.end.as_ref().and_then(|end| end.outcome.failure());
    let notice = match failure.map(|failure| failure.reason) {
        _ if exchange.were_edits_discarded => DISCARDED,
        Some(Reason::SecretInChanges) => NOT_KEPT,
        _ => "",
    };
    format!("{notice}{}{}", placeholders.fill(&exchange.message, item), schema_note(spec))
}

pub fn retry(failure: &Failure) -> String {
    template::fill(RETRY, |name| match name {
        "reason" => Some(wire_name(failure.reason).into()),
        _ => Some(failure.detail.as_str().into()),
    })
}

pub(super) fn element_note(task: &str, placeholders: &Placeholders, item: &Item) -> String {
    let element = placeholders.unnamed_element(task, item);
    element.map(|(name, value)| format!("\n\n{name}: {value}")).unwrap_or_default()
}

pub(super) fn schema_note(spec: &TaskSpec) -> String {
    let Some(schema) = &spec.result_schema else { return String::new() };
    let note = template::fill(RESULT_SCHEMA, |_| Some(schema.to_string().into()));
    format!("\n\n{}", note.trim_end())
}
