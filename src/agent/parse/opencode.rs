//! `opencode run --format json`. It has no closing event: the last step says how a run ended.

use serde_json::Value;

use super::endings;
use super::parsed::{Parsed, Progress};
use crate::agent::json::{count, sum, text};
use crate::agent::provider::errors::error_with_wait;
use crate::domain::outcome::{Failure, Reason, Usage};

const MAX_EMPTY_STEPS: u32 = 3;
const DENIALS: [&str; 3] = ["rejected permission", "prevents you from using", "unavailable tool"];

#[derive(Default)]
pub struct State {
    step_called_tool: bool,
    empty_steps_in_a_row: u32,
}

impl State {
    pub fn observe(&mut self, parsed: &mut Parsed, event: &Value) {
        let part = &event["part"];
        match text(&event["type"]) {
            "step_start" | "text" if parsed.failure.is_some() => {}
            "step_start" => {
                self.step_called_tool = false;
                parsed.progress = Progress::Running;
                // Text from an earlier step is commentary, and not the answer.
                parsed.answer.clear();
            }
            "text" => {
                parsed.answer += if parsed.answer.is_empty() { "" } else { "\n\n" };
                parsed.answer += text(&part["text"]);
            }
            "tool_use" => {
                self.step_called_tool = true;
                note_denial(parsed, part);
            }
            "step_finish" => self.end_step(parsed, part),
            "error" => parsed.fail(failure(&event["error"])),
            _ => return,
        }
        parsed.recognise();
        parsed.note_session(&event["sessionID"]);
    }

    fn end_step(&mut self, parsed: &mut Parsed, part: &Value) {
        let tokens = &part["tokens"];
        parsed.usage.add(Usage {
            input_tokens: sum(tokens, &["/input", "/cache/read", "/cache/write"]),
            output_tokens: sum(tokens, &["/output", "/reasoning"]),
            // OpenCode prints 0 for a model whose prices it does not know.
            cost_usd: part["cost"].as_f64().filter(|cost| *cost > 0.0),
            cached_tokens: count(&tokens["cache"]["read"]),
            cache_write_tokens: count(&tokens["cache"]["write"]),
            ..Usage::default()
        });
        let is_empty = parsed.answer.trim().is_empty() && !self.step_called_tool;
        self.empty_steps_in_a_row = if is_empty { self.empty_steps_in_a_row + 1 } else { 0 };
        // After an unknown ending OpenCode asks the model again, without end. That does no harm
        // after a tool call or an empty step, but would drop the start of an answer.
        let may_ask_again =
            self.step_called_tool || (1..MAX_EMPTY_STEPS).contains(&self.empty_steps_in_a_row);
        let reason = part["reason"].as_str().unwrap_or("stop");
        let goes_on = reason == "tool-calls" || (reason == "unknown" && may_ask_again);
        if goes_on && parsed.failure.is_none() {
            parsed.progress = Progress::Running;
        } else {
            parsed.progress = Progress::Final;
            parsed.failure =
                parsed.failure.take().or_else(|| endings::check(reason, endings::STOP));
        }
    }
}

fn failure(error: &Value) -> Failure {
    let data = &error["data"];
    let mut failure = error_with_wait(
        data["statusCode"].as_u64(),
        text(&data["responseBody"]),
        text(&data["message"]),
        text(&data["responseHeaders"]["retry-after"]).parse().ok(),
    );
    if error["name"] == "ProviderAuthError" {
        failure.reason = Reason::Auth;
    }
    failure
}

fn note_denial(parsed: &mut Parsed, part: &Value) {
    let state = &part["state"];
    if part["tool"] == "invalid" {
        // The model called a tool that it was not offered, or sent an offered one bad JSON.
        if text(&state["input"]["error"]).contains("unavailable tool") {
            parsed.deny(text(&state["input"]["tool"]));
        }
    } else if DENIALS.iter().any(|words| text(&state["error"]).contains(words)) {
        parsed.deny(text(&part["tool"]));
    }
}
