//! `claude --print --output-format=stream-json`.

use jiff::Timestamp;
use serde_json::Value;

use super::endings;
use super::parsed::Parsed;
use super::result_record::{self, OpenMessage};
use crate::agent::json::{block_text, elements, text};
use crate::agent::provider::errors::provider_error;
use crate::domain::outcome::{Failure, Reason};

const INPUT_FIELDS: &[&str] =
    &["/input_tokens", "/cache_read_input_tokens", "/cache_creation_input_tokens"];

/// What earlier events say about the result record.
#[derive(Default)]
pub struct State {
    message: OpenMessage,
    /// Claude Code's name for the error that its last message reports.
    error_name: String,
    /// Set while the plan's allowance is used up, with the time of the reset if that is known.
    exhausted_until: Option<Option<Timestamp>>,
    /// The text since the last cut or tool call.
    recent_text: String,
    /// Claude Code has the model go on after the output limit, and reports only the last piece.
    earlier_pieces: String,
}

impl State {
    pub fn observe(&mut self, parsed: &mut Parsed, event: &Value) {
        withheld_tools(event).for_each(|tool| parsed.deny(tool));
        self.update(event);
        if event["type"] == "rate_limit_event" {
            parsed.plan_windows = plan_windows(&event["rate_limit_info"]);
        }
        let structured = &event["structured_output"];
        let error = (event["is_error"] == true).then(|| self.failure(event));
        result_record::observe(&mut self.message, parsed, event, INPUT_FIELDS, structured, error);
        if event["type"] != "result" || parsed.failure.is_some() {
            return;
        }
        if structured.is_null() {
            parsed.answer.insert_str(0, &std::mem::take(&mut self.earlier_pieces));
        }
        if let Some(ending) = event["stop_reason"].as_str()
            && (ending != "tool_use" || structured.is_null())
        {
            parsed.failure = endings::check(ending, endings::CLAUDE);
        }
    }

    fn update(&mut self, event: &Value) {
        let blocks = &event["message"]["content"];
        match text(&event["type"]) {
            "assistant" => {
                self.error_name = text(&event["error"]).to_owned();
                self.recent_text += &block_text(blocks);
            }
            "user" => {
                let piece = std::mem::take(&mut self.recent_text);
                let resumes =
                    |block: &Value| text(&block["text"]).starts_with("Output token limit");
                if elements(blocks).iter().any(resumes) {
                    self.earlier_pieces += &piece;
                } else {
                    self.earlier_pieces.clear();
                }
            }
            "rate_limit_event" => {
                let limit = &event["rate_limit_info"];
                let resets_at = limit["resetsAt"].as_i64();
                let is_spent = limit["status"] == "rejected"
                    && limit["isUsingOverage"] != true
                    && (limit["rateLimitType"].is_string() || resets_at.is_some());
                self.exhausted_until = is_spent.then(|| Timestamp::from_second(resets_at?).ok());
            }
            _ => {}
        }
    }

    fn failure(&self, record: &Value) -> Failure {
        let errors: Vec<_> =
            elements(&record["errors"]).iter().chain([&record["result"]]).map(text).collect();
        let message = errors.join(" ");
        let status = record["api_error_status"].as_u64();
        if record["api_error"] == "no_credential" {
            return Failure::new(Reason::Auth, message.trim());
        }
        let names = format!("{} {}", text(&record["api_error_type"]), self.error_name);
        let failure = provider_error(status, &names, &message);
        let is_limit = matches!(failure.reason, Reason::RateLimited | Reason::Quota)
            && status.is_none_or(|status| status == 429)
            && !message.contains("not your usage limit");
        match self.exhausted_until {
            Some(resets_at) if is_limit => Failure {
                resets_at: resets_at.or(failure.resets_at),
                ..Failure::new(Reason::Quota, failure.detail)
            },
            _ => failure,
        }
    }
}

/// The documented `utilization` comes only with a warning, so the undocumented windows are read too.
fn plan_windows(info: &Value) -> Vec<(f64, Timestamp)> {
    let windows = ["five_hour", "seven_day"].map(|name| &info["unifiedWindows"][name]);
    let read = |window: &Value| {
        let resets_at = Timestamp::from_second(window["resetsAt"].as_i64()?).ok()?;
        Some((window["utilization"].as_f64()?, resets_at))
    };
    windows.into_iter().chain([info]).filter_map(read).collect()
}

/// `permission_denials` leaves out calls to tools that Claude Code never offered.
fn withheld_tools(event: &Value) -> impl Iterator<Item = &str> {
    elements(&event["message"]["content"])
        .iter()
        .filter(|block| block["type"] == "tool_result" && block["is_error"] == true)
        .filter_map(|block| {
            text(&block["content"])
                .strip_prefix("<tool_use_error>Error: No such tool available: ")?
                .split(['.', '<', ' '])
                .next()
        })
}
