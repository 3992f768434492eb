//! Claude Code and Qwen Code: both end with one `result` record of nearly the same shape.

use serde_json::Value;

use super::endings;
use super::parsed::{Parsed, Progress};
use crate::agent::json::{count, elements, sum, text};
use crate::domain::outcome::{Failure, Reason, Usage};

/// The message that is still arriving. Each of its blocks repeats the message's usage.
#[derive(Default)]
pub struct OpenMessage {
    id: String,
    usage_before: Usage,
}

/// `input_fields` are the JSON pointers whose counts add up to the input tokens.
pub(super) fn observe(
    message: &mut OpenMessage,
    parsed: &mut Parsed,
    event: &Value,
    input_fields: &[&str],
    structured: &Value,
    error: Option<Failure>,
) {
    if event["type"].is_string() {
        parsed.recognise();
    }
    parsed.note_session(&event["session_id"]);
    let tokens = |usage: &Value| Usage {
        input_tokens: sum(usage, input_fields),
        output_tokens: usage["output_tokens"].as_u64(),
        cached_tokens: count(&usage["cache_read_input_tokens"]),
        cache_write_tokens: count(&usage["cache_creation_input_tokens"]),
        ..Usage::default()
    };
    if event["type"] == "assistant" && !parsed.is_final() {
        // The CLI's own error messages come from the model `<synthetic>`.
        let model = event["message"]["model"].as_str().filter(|model| !model.starts_with('<'));
        parsed.model = model.map(str::to_owned).or(parsed.model.take());
        let id = text(&event["message"]["id"]);
        if message.id != id {
            *message = OpenMessage { id: id.to_owned(), usage_before: parsed.usage };
        }
        // This sum stands until the result gives the total.
        parsed.usage = message.usage_before;
        parsed.usage.add(tokens(&event["message"]["usage"]));
    }
    if event["type"] != "result" {
        return;
    }
    parsed.progress = Progress::Final;
    parsed.usage = Usage { cost_usd: event["total_cost_usd"].as_f64(), ..tokens(&event["usage"]) };
    for denial in elements(&event["permission_denials"]) {
        parsed.deny(text(&denial["tool_name"]));
    }
    // `subtype` says "success" on an API error too.
    if error.is_some() {
        parsed.failure = error;
    } else if event["num_turns"] == 0 {
        parsed.failure =
            Some(Failure::new(Reason::NoAnswer, "the CLI ended without asking the model"));
    } else if structured.is_null() {
        parsed.answer = text(&event["result"]).to_owned();
    } else {
        parsed.answer = structured.to_string();
    }
    for ending in ["terminal_reason", "subtype"].iter().filter_map(|key| event[key].as_str()) {
        parsed.failure = parsed.failure.take().or_else(|| endings::check(ending, endings::RESULT));
    }
    if parsed.model.is_none() {
        parsed.note_busiest_model(&event["modelUsage"], "/outputTokens");
    }
}
