//! The text that a subagent is given.

use serde_json::Map;

use super::placeholders::Placeholders;
use crate::domain::item::Item;
use crate::domain::outcome::{Failure, Reason};
use crate::domain::request::TaskSpec;
use crate::domain::text::cut_middle;
use crate::domain::{template, wire_name};
use crate::store::turns::Exchange;

/// The rule of thumb for English and for code.
pub const TOKENS_PER_BYTE: f64 = 0.25;
const MAX_SHOWN_ANSWER: usize = 20_000;

const RESULT_SCHEMA: &str = include_str!("../../prompts/result-schema.md");
const RETRY: &str = include_str!("../../prompts/retry.md");
const BATCH: &str = include_str!("../../prompts/batch.md");
const ESCALATION: &str = include_str!("../../prompts/escalation.md").trim_ascii();
const FOLLOW_UP: &str = include_str!("../../prompts/follow-up.md").trim_ascii();
const UNANSWERED: &str = include_str!("../../prompts/unanswered.md").trim_ascii();
const NOT_KEPT: &str = include_str!("../../prompts/not-kept.md");
const DISCARDED: &str = include_str!("../../prompts/discarded.md");

/// With the item's values in place.
pub fn for_item(work: &TaskSpec, placeholders: &Placeholders, item: &Item) -> String {
    let prompt = match &work.task {
        Some(task) if placeholders.are_used_by(task) => {
            let element = placeholders.unnamed_element(task, item);
            let element = element.map(|(name, value)| format!("\n\n{name}: {value}"));
            placeholders.fill(task, item) + &element.unwrap_or_default()
        }
        Some(task) => format!("{task}\n\n{}", placeholders.whole(item)),
        None => placeholders.whole(item).into_owned(),
    };
    prompt + &schema_note(work)
}

/// What a batch's prompt starts with, whichever items it holds.
pub fn batch_opening(work: &TaskSpec) -> String {
    let form = work.result_schema.as_ref().map_or_else(
        || "a string.".to_owned(),
        |schema| format!("a JSON value that matches this JSON Schema:\n{schema}"),
    );
    let rules = template::fill(BATCH, |name| (name == "form").then_some(form.as_str().into()));
    format!("{}\n\n{rules}\n", work.task.as_deref().unwrap_or("Do what the item says."))
}

/// As JSON on one line, an item cannot pass for another.
pub fn batch_line(
    work: &TaskSpec,
    placeholders: &Placeholders,
    index: usize,
    item: &Item,
) -> String {
    let task = work.task.as_deref().unwrap_or_default();
    let named =
        template::names(task).filter_map(|name| Some((name, placeholders.value(name, item)?)));
    let mut values: Map<_, _> =
        named.map(|(name, value)| (name.to_owned(), value.into())).collect();
    let line = match values.is_empty() {
        true => placeholders.whole_as_json(item),
        false => {
            let element = placeholders.unnamed_element(task, item);
            values.extend(element.map(|(name, value)| (name.to_owned(), value.into())));
            values.into()
        }
    };
    format!("{index}: {line}\n")
}

/// For a stronger agent, after what it is told of the failure.
pub fn escalation(answer: &str) -> String {
    template::fill(ESCALATION, |_| Some(cut_middle(answer, MAX_SHOWN_ANSWER)))
}

/// The whole conversation as one prompt, for an agent that does not remember it.
pub fn replay(
    opening: String,
    work: &TaskSpec,
    placeholders: &Placeholders,
    item: &Item,
    exchanges: &[Exchange],
    earlier: Option<&Failure>,
) -> String {
    let turns = exchanges.iter().map(|exchange| {
        let answer = exchange.end.as_ref().map_or("", |end| &end.outcome.answer);
        template::fill(if answer.is_empty() { UNANSWERED } else { FOLLOW_UP }, |name| match name {
            "answer" => Some(answer.into()),
            _ => Some(follow_up(work, placeholders, item, exchange).into()),
        })
    });
    let parts = [opening].into_iter().chain(turns).chain(earlier.map(retry));
    parts.collect::<Vec<_>>().join("\n\n")
}

pub fn follow_up(
    work: &TaskSpec,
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
    format!("{notice}{}{}", placeholders.fill(&exchange.message, item), schema_note(work))
}

pub fn retry(failure: &Failure) -> String {
    template::fill(RETRY, |name| match name {
        "reason" => Some(wire_name(failure.reason).into()),
        _ => Some(failure.detail.as_str().into()),
    })
}

pub(super) fn schema_note(work: &TaskSpec) -> String {
    let note = |schema: &serde_json::Value| {
        template::fill(RESULT_SCHEMA, |_| Some(schema.to_string().into()))
    };
    work.result_schema
        .as_ref()
        .map(|schema| format!("\n\n{}", note(schema).trim_end()))
        .unwrap_or_default()
}
