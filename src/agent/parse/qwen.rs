//! `qwen --output-format=stream-json`.

use serde_json::Value;

use super::parsed::Parsed;
use super::result_record::{self, OpenMessage};
use crate::agent::json::{block_text, text};
use crate::agent::provider::errors::{provider_error, status_after};
use crate::domain::outcome::{Failure, Reason};

pub fn observe(open: &mut OpenMessage, parsed: &mut Parsed, event: &Value) {
    if event["type"] == "assistant" {
        parsed.answer = block_text(&event["message"]["content"]);
    }
    let message = text(&event["error"]["message"]);
    let error = (event["is_error"] == true).then(|| failure(message));
    let structured = &event["structured_result"];
    result_record::observe(open, parsed, event, &["/input_tokens"], structured, error);
    // Under --json-schema, Qwen Code fails a text answer unread. That text may well be the JSON.
    if message.starts_with("Model produced plain text instead of calling") {
        parsed.failure = None;
        parsed.exit_is_explained = true;
    } else if parsed.failure.is_some() {
        parsed.answer.clear();
    }
}

fn failure(message: &str) -> Failure {
    if message.starts_with("No auth type is selected") || message.starts_with("Missing API key") {
        Failure::new(Reason::Auth, message)
    } else if message.contains("empty response text") {
        Failure::new(Reason::NoAnswer, message)
    } else {
        provider_error(status_after(message, &["API Error: "]), "", message)
    }
}
