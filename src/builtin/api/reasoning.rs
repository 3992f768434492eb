//! A model's reasoning, which providers want back as they sent it.

use serde_json::Value;

use super::json::{append, members, push};
use crate::agent::json::{elements, text};

/// The members in which chat servers keep reasoning, or its signature.
pub const CHAT_MEMBERS: [&str; 8] = [
    "reasoning",
    "reasoning_content",
    "reasoning_details",
    "reasoning_opaque",
    "reasoning_text",
    "thinking_blocks",
    "extra_content",
    "provider_specific_fields",
];
const STREAMED_TEXTS: [&str; 3] = ["text", "summary", "thinking"];

/// Adds a fragment to the last block, or opens a new block. A signature closes a block, and an
/// encrypted block comes whole.
pub fn merge_fragment(blocks: &mut Value, fragment: &Value) {
    let continues = |block: &Value| {
        let agrees = |key: &str| {
            block[key].is_null() || fragment[key].is_null() || block[key] == fragment[key]
        };
        block.is_object()
            && text(&block["signature"]).is_empty()
            && text(&block["data"]).is_empty()
            && ["type", "index", "id"].into_iter().all(agrees)
    };
    match blocks.as_array_mut().and_then(|blocks| blocks.last_mut()) {
        Some(block) if continues(block) => {
            for (key, piece) in members(fragment) {
                if STREAMED_TEXTS.contains(&key) {
                    append(&mut block[key], piece);
                } else {
                    block[key] = piece.clone();
                }
            }
        }
        _ => push(blocks, fragment.clone()),
    }
}

/// Removes the reasoning that came before the user's last words, in any of the APIs. A provider may
/// bind reasoning to all before it, which differs once a follow-up has another workspace.
pub fn remove_earlier(messages: &mut Vec<Value>) {
    let is_prompt = |message: &Value| {
        message["role"] == "user" && message["content"][0]["type"] != "tool_result"
    };
    let current_turn = messages.split_off(messages.iter().rposition(is_prompt).unwrap_or(0));
    messages.retain(|item| item["type"] != "reasoning");
    for message in messages.iter_mut() {
        remove_chat_members(message);
        if let Some(blocks) = message.get_mut("content").and_then(Value::as_array_mut) {
            blocks
                .retain(|block| !matches!(text(&block["type"]), "thinking" | "redacted_thinking"));
        }
    }
    messages.retain(|item| !item["content"].is_array() || !elements(&item["content"]).is_empty());
    messages.extend(current_turn);
}

pub fn remove_chat_members(message: &mut Value) {
    if let Some(members) = message.as_object_mut() {
        members.retain(|key, _| !CHAT_MEMBERS.contains(&key.as_str()));
    }
}
