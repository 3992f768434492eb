//! `gemini -o json`: one object, on stdout, or on stderr after a fatal error.

use serde_json::Value;

use super::events::EventSplitter;
use super::{Parsed, sum, text};
use crate::agent::provider::errors::provider_error;
use crate::domain::outcome::{Failure, Reason, Usage};

const EXIT_NO_CREDENTIALS: u64 = 41;

pub fn observe(parsed: &mut Parsed, event: &Value) {
    let error = &event["error"];
    if !event["response"].is_string() && !error.is_object() {
        return;
    }
    (parsed.is_recognised, parsed.is_final) = (true, true);
    parsed.note_session(&event["session_id"]);
    parsed.answer = text(&event["response"]).to_owned();
    for model in event["stats"]["models"].as_object().into_iter().flat_map(|models| models.values())
    {
        let tokens = &model["tokens"];
        parsed.usage.add(Usage {
            input_tokens: tokens["prompt"].as_u64(),
            output_tokens: sum([&tokens["candidates"], &tokens["thoughts"]]),
            cost_usd: None,
        });
    }
    let message = text(&error["message"]);
    parsed.failure = error.is_object().then(|| match error["code"].as_u64() {
        Some(EXIT_NO_CREDENTIALS) => Failure::new(Reason::Auth, message),
        // This API answers a bad key with 400.
        Some(400) if message.contains("API key") => Failure::new(Reason::Auth, message),
        _ if error["type"] == "INVALID_STREAM" && parsed.answer.trim().is_empty() => {
            Failure::new(Reason::NoAnswer, message)
        }
        // It words a per-minute limit as a quota, so only the CLI's own class is trusted.
        Some(429) if error["type"] != "TerminalQuotaError" && !message.contains("daily quota") => {
            Failure::new(Reason::RateLimited, format!("HTTP 429: {message}"))
        }
        code => provider_error(code.filter(|code| *code >= 400), text(&error["type"]), message),
    });
}

pub fn conclude(parsed: &mut Parsed, stderr: &str) {
    if !parsed.is_final {
        EventSplitter::default()
            .push(format!("{stderr}\n").as_bytes(), |event| observe(parsed, event));
    }
    for line in stderr.lines() {
        if let Some((tool, cause)) =
            line.strip_prefix("Error executing tool ").and_then(|rest| rest.split_once(": "))
            && (cause.starts_with(&format!("Tool \"{tool}\" not found"))
                || cause.contains("denied by policy"))
        {
            parsed.deny(tool);
        }
    }
}
