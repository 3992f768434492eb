//! `openhands --headless --json`. It exits 0 on any provider error, and on failure the box
//! at the end of its output holds its system prompt, so only events are trusted.

use std::path::Path;

use serde_json::Value;

use super::parsed::{Parsed, Progress};
use crate::agent::json::{block_text, count, member_values, text};
use crate::agent::provider::errors::provider_error;
use crate::domain::outcome::{Failure, Reason, Usage};

const MAX_EMPTY_ANSWERS: u32 = 3;

pub fn observe(empty_answers_in_a_row: &mut u32, parsed: &mut Parsed, event: &Value) {
    match text(&event["kind"]) {
        "MessageEvent" if event["source"] == "agent" => {
            parsed.answer = block_text(&event["llm_message"]["content"]);
            // After an empty message OpenHands asks the model again, without end.
            let is_empty = parsed.answer.trim().is_empty();
            *empty_answers_in_a_row = if is_empty { *empty_answers_in_a_row + 1 } else { 0 };
            let goes_on = is_empty && *empty_answers_in_a_row < MAX_EMPTY_ANSWERS;
            parsed.progress = if goes_on { Progress::Running } else { Progress::Final };
        }
        "ActionEvent" if event["tool_name"] == "finish" => {
            parsed.progress = Progress::Final;
            parsed.answer = text(&event["action"]["message"]).to_owned();
        }
        "ActionEvent" => {
            parsed.progress = Progress::Running;
            parsed.answer.clear();
        }
        "ConversationErrorEvent" => {
            let code = text(&event["code"]);
            let status = match code.trim_start_matches("LLM") {
                "AuthenticationError" => Some(401),
                "PermissionDeniedError" => Some(403),
                "RateLimitError" => Some(429),
                "BadRequestError" => Some(400),
                _ => None,
            };
            parsed.fail(provider_error(status, code, text(&event["detail"])));
        }
        "" => {}
        _ => parsed.recognise(),
    }
}

pub fn finish(parsed: &mut Parsed, stdout: &str, state: Option<&Path>) {
    let is_missing_key = |line: &&str| {
        line.contains("Missing required environment variable") && line.contains("LLM_API_KEY")
    };
    if !parsed.is_recognised()
        && let Some(line) = stdout.lines().find(is_missing_key)
    {
        parsed.failure = Some(Failure::new(Reason::Auth, line));
    }
    // No session id is kept: the preset gives every conversation the same one.
    // Usage is not printed. The private state folder holds this one conversation.
    let saved = state
        .and_then(|state| state.join("conversations").read_dir().ok()?.next()?.ok())
        .and_then(|conversation| std::fs::read(conversation.path().join("base_state.json")).ok())
        .and_then(|bytes| serde_json::from_slice::<Value>(&bytes).ok())
        .unwrap_or_default();
    for metrics in member_values(&saved["stats"]["usage_to_metrics"]) {
        let tokens = &metrics["accumulated_token_usage"];
        parsed.usage.add(Usage {
            input_tokens: tokens["prompt_tokens"].as_u64(),
            output_tokens: tokens["completion_tokens"].as_u64(),
            // OpenHands stores 0 for a model whose prices it does not know.
            cost_usd: metrics["accumulated_cost"].as_f64().filter(|cost| *cost > 0.0),
            cached_tokens: count(&tokens["cache_read_tokens"]),
            cache_write_tokens: count(&tokens["cache_write_tokens"]),
            ..Usage::default()
        });
    }
}
