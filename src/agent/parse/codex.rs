//! `codex exec --json`.

use serde_json::Value;

use super::parsed::{Parsed, Progress};
use crate::agent::json::{count, text};
use crate::agent::provider::errors::{provider_error, status_after};
use crate::domain::outcome::{Failure, Reason, Usage};

/// Events of type `error` are ignored: successful runs have them too.
pub fn observe(parsed: &mut Parsed, event: &Value) {
    let item = &event["item"];
    match (text(&event["type"]), text(&item["type"])) {
        ("thread.started", _) => parsed.note_session(&event["thread_id"]),
        ("item.completed", "agent_message") => parsed.answer = text(&item["text"]).to_owned(),
        // Text before a tool call is commentary, and not the answer.
        ("item.started", "command_execution" | "mcp_tool_call" | "web_search") => {
            parsed.answer.clear()
        }
        ("item.completed", "file_change") if item["status"] != "completed" => {
            parsed.deny("apply_patch")
        }
        // A patch that failed and was then redone is no denial.
        ("item.completed", "file_change") => parsed.denied.retain(|tool| tool != "apply_patch"),
        // With a result, the tool ran and reported an error of its own.
        ("item.completed", "mcp_tool_call")
            if item["status"] == "failed" && item["result"].is_null() =>
        {
            parsed.deny(text(&item["tool"]))
        }
        ("turn.completed", _) => {
            parsed.progress = Progress::Final;
            let tokens = &event["usage"];
            parsed.usage.add(Usage {
                input_tokens: tokens["input_tokens"].as_u64(),
                output_tokens: tokens["output_tokens"].as_u64(),
                cached_tokens: count(&tokens["cached_input_tokens"]),
                cache_write_tokens: count(&tokens["cache_write_input_tokens"]),
                ..Usage::default()
            });
        }
        ("turn.failed", _) => {
            let message = text(&event["error"]["message"]);
            let status = status_after(message, &["unexpected status ", "last status: "]);
            parsed.fail(if message.starts_with("Missing environment variable") {
                Failure::new(Reason::Auth, message)
            } else {
                provider_error(status, "", message)
            });
        }
        _ => return,
    }
    parsed.recognise();
}

/// With approvals off, a refused patch shows only on stderr.
pub fn finish(parsed: &mut Parsed, stderr: &str) {
    if stderr.contains("patch rejected") {
        parsed.deny("apply_patch");
    }
}
