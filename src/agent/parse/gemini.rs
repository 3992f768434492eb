//! `gemini -o json`: one object, on stdout, or on stderr after a fatal error.

use serde_json::Value;

use super::events::for_each_event;
use super::parsed::{Parsed, Progress};
use crate::agent::json::{count, elements, member_values, sum, text};
use crate::agent::provider::errors::provider_error;
use crate::domain::outcome::{Failure, Reason, Usage};

const EXIT_NO_CREDENTIALS: u64 = 41;
/// Gemini CLI gives up half way with no more than one of these warnings.
const STOPS: [&str; 3] =
    ["Loop detected", "Maximum session turns exceeded", "Agent execution stopped"];

pub fn observe(parsed: &mut Parsed, event: &Value) {
    let error = &event["error"];
    if !event["response"].is_string() && !error.is_object() {
        return;
    }
    parsed.progress = Progress::Final;
    parsed.note_session(&event["session_id"]);
    parsed.answer = text(&event["response"]).to_owned();
    for model in member_values(&event["stats"]["models"]) {
        let tokens = &model["tokens"];
        parsed.usage.add(Usage {
            input_tokens: tokens["prompt"].as_u64(),
            output_tokens: sum(tokens, &["/candidates", "/thoughts"]),
            cached_tokens: count(&tokens["cached"]),
            ..Usage::default()
        });
    }
    parsed.failure = error.is_object().then(|| failure(event));
    parsed.note_busiest_model(&event["stats"]["models"], "/tokens/candidates");
    let mut warnings = elements(&event["warnings"]).iter().map(text);
    if let Some(stop) = warnings.find(|warning| STOPS.iter().any(|stop| warning.starts_with(stop)))
    {
        parsed.failure.get_or_insert_with(|| Failure::new(Reason::AgentError, stop));
    }
}

fn failure(event: &Value) -> Failure {
    let code = event["error"]["code"].as_u64();
    let class = text(&event["error"]["type"]);
    let message = text(&event["error"]["message"]);
    if code == Some(EXIT_NO_CREDENTIALS) {
        return Failure::new(Reason::Auth, message);
    }
    if class == "INVALID_STREAM" && text(&event["response"]).trim().is_empty() {
        return Failure {
            is_items_own: was_blocked(event),
            ..Failure::new(Reason::NoAnswer, message)
        };
    }
    let mut failure = provider_error(code.filter(|code| *code >= 400), class, message);
    // Gemini CLI drops the details that tell a limit per minute, which Google words as a quota too.
    if failure.reason == Reason::Quota
        && failure.resets_at.is_none()
        && class != "TerminalQuotaError"
        && message.contains("exceeded your current quota")
        && !message.contains("limit: 0")
    {
        failure.reason = Reason::RateLimited;
    }
    failure
}

fn was_blocked(event: &Value) -> bool {
    let models = member_values(&event["stats"]["models"]);
    let mut errors = models.filter_map(|model| model["api"]["errorsByType"].as_object()).flatten();
    errors.any(|(kind, _)| kind.ends_with("_BLOCKED"))
}

pub fn finish(parsed: &mut Parsed, stderr: &str) {
    if !parsed.is_final() {
        for_each_event(stderr, |event| observe(parsed, event));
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
