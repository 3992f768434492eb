//! `opencode run --format json`. It has no closing event: a run is whole when its last
//! step ended for a reason other than a tool call.

use serde_json::Value;

use super::{Parsed, sum, text};
use crate::agent::provider::errors::provider_error;
use crate::domain::outcome::{Failure, Reason, Usage};

pub fn observe(parsed: &mut Parsed, event: &Value) {
    let part = &event["part"];
    match text(&event["type"]) {
        // Text from an earlier step is commentary, not the answer.
        "step_start" => (parsed.is_final, parsed.answer) = (false, String::new()),
        "text" => parsed.answer = text(&part["text"]).to_owned(),
        "tool_use" => observe_tool(parsed, part),
        "step_finish" => {
            let tokens = &part["tokens"];
            parsed.is_final = part["reason"] != "tool-calls";
            parsed.usage.add(Usage {
                input_tokens: sum([
                    &tokens["input"],
                    &tokens["cache"]["read"],
                    &tokens["cache"]["write"],
                ]),
                output_tokens: sum([&tokens["output"], &tokens["reasoning"]]),
                // 0 is what it prints for a model whose prices it does not know.
                cost_usd: part["cost"].as_f64().filter(|cost| *cost > 0.0),
            });
            if part["reason"] == "length" {
                parsed.failure = Some(Failure::new(
                    Reason::AgentError,
                    "the answer was cut off at the model's output limit",
                ));
            }
        }
        "error" => {
            let (name, data) = (text(&event["error"]["name"]), &event["error"]["data"]);
            let mut failure = provider_error(
                data["statusCode"].as_u64(),
                text(&data["responseBody"]),
                text(&data["message"]),
            );
            if name == "ProviderAuthError" {
                failure.reason = Reason::Auth;
            }
            failure.retry_after_seconds =
                text(&data["responseHeaders"]["retry-after"]).parse().ok();
            (parsed.is_final, parsed.failure) = (true, Some(failure));
        }
        _ => return,
    }
    parsed.is_recognised = true;
    parsed.note_session(&event["sessionID"]);
}

fn observe_tool(parsed: &mut Parsed, part: &Value) {
    let error = text(&part["state"]["error"]);
    if part["tool"] == "invalid" {
        // The model called a tool that it was not offered, or sent an offered one bad JSON.
        if text(&part["state"]["input"]["error"]).contains("unavailable tool") {
            parsed.deny(text(&part["state"]["input"]["tool"]));
        }
    } else if ["rejected permission", "prevents you from using", "unavailable tool"]
        .iter()
        .any(|mark| error.contains(mark))
    {
        parsed.deny(text(&part["tool"]));
    }
}
