//! What the model says and calls, in each format. None of it decides an outcome.

use serde_json::Value;

use super::parsed::Format;
use crate::agent::json::{elements, text};

/// The texts are as the agent printed them, and not yet masked.
#[derive(Debug, Clone, PartialEq)]
pub enum Activity {
    Text(String),
    ToolCall {
        name: String,
        /// The command, path or pattern that the call is about, if any.
        subject: String,
    },
}

pub(super) fn of(format: Format, event: &Value) -> Vec<Activity> {
    let item = &event["item"];
    let part = &event["part"];
    let found = match (format, text(&event["type"])) {
        (Format::Builtin, _) => {
            let names = elements(&event["calls"]).iter();
            return names.filter_map(|name| call(name, &Value::Null)).collect();
        }
        (Format::Claude | Format::Qwen, "assistant") => return blocks(&event["message"]),
        (Format::Codex, "item.started" | "item.completed") => match text(&item["type"]) {
            "agent_message" => said(&item["text"]),
            "mcp_tool_call" => call(&item["tool"], &item["arguments"]),
            "command_execution" | "file_change" | "web_search" => call(&item["type"], item),
            _ => None,
        },
        (Format::Gemini, _) => said(&event["response"]),
        (Format::Opencode, "text") => said(&part["text"]),
        (Format::Opencode, "tool_use") => call(&part["tool"], &part["state"]["input"]),
        (Format::Openhands, _) if event["kind"] == "ActionEvent" => {
            call(&event["tool_name"], &event["action"])
        }
        (Format::Openhands, _) if event["source"] == "agent" => {
            return blocks(&event["llm_message"]);
        }
        _ => None,
    };
    found.into_iter().collect()
}

fn blocks(message: &Value) -> Vec<Activity> {
    let of_block = |block: &Value| match text(&block["type"]) {
        "tool_use" => call(&block["name"], &block["input"]),
        _ => said(&block["text"]),
    };
    elements(&message["content"]).iter().filter_map(of_block).collect()
}

fn said(words: &Value) -> Option<Activity> {
    let words = text(words);
    if words.trim().is_empty() { None } else { Some(Activity::Text(words.into())) }
}

fn call(name: &Value, input: &Value) -> Option<Activity> {
    const SUBJECTS: [&str; 7] =
        ["file_path", "filePath", "command", "pattern", "path", "query", "url"];
    let subject = SUBJECTS.iter().find_map(|key| input[key].as_str()).unwrap_or_default().into();
    name.as_str().map(|name| Activity::ToolCall { name: name.into(), subject })
}
