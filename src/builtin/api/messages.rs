//! Anthropic's Messages API.

use serde_json::{Value, json};

use super::json::{append, arguments_of, members, object, push};
use super::protocol::{Protocol, Reply, Request};
use super::{cache, output_format};
use crate::agent::builtin_settings::BuiltinSettings;
use crate::agent::json::{block_text, elements, text};
use crate::builtin::call::{Call, CallResult};
use crate::builtin::ending::Ending;
use crate::config::Effort;
use crate::domain::attachment::Attachment;

/// The API demands a limit, and thinking counts against it.
const OUTPUT_TOKENS: u32 = 32_000;
const OUTPUT_TOKENS_AT_HIGH_EFFORT: u32 = 64_000;

pub struct Messages;

impl Protocol for Messages {
    fn url(&self, base: &str, _has_path: bool) -> String {
        format!("{}/v1/messages", base.trim_end_matches("/v1"))
    }

    fn headers(&self, key: Option<&str>) -> Vec<(&'static str, String)> {
        let key = key.map(|key| ("x-api-key", key.to_owned()));
        key.into_iter().chain([("anthropic-version", "2023-06-01".into())]).collect()
    }

    fn parameters(&self, request: &Request, settings: &BuiltinSettings) -> Value {
        let cached = json!({ "type": "ephemeral" });
        let mut messages = request.messages.to_vec();
        // A cache entry costs extra, so a conversation gets one only once it has proved to go on.
        if let [_, .., last] = &mut messages[..]
            && let Some(block) = last["content"].as_array_mut().and_then(|blocks| blocks.last_mut())
        {
            object(block)["cache_control"] = cached.clone();
        }
        let tool = |tool: &Value| json!({ "name": tool["name"], "description": text(&tool["description"]), "input_schema": tool["inputSchema"] });
        let mut output_config = Value::Null;
        if let Some(schema) = request.forced_schema.and_then(output_format::restrict) {
            output_config["format"] = json!({ "type": "json_schema", "schema": schema });
        }
        let thinking = settings.reasoning_effort.map(|effort| match effort {
            Effort::None => json!({ "type": "disabled" }),
            _ => {
                output_config["effort"] = json!(effort.max(Effort::Low));
                json!({ "type": "adaptive" })
            }
        });
        let forbids_tools = request.forced_schema.is_some() && !request.tools.is_empty();
        let is_high = settings.reasoning_effort >= Some(Effort::High);
        let usual_limit = if is_high { OUTPUT_TOKENS_AT_HIGH_EFFORT } else { OUTPUT_TOKENS };
        json!({
            "system": [{ "type": "text", "text": request.system, "cache_control": cached }],
            "messages": messages,
            "tools": request.tools.iter().map(tool).collect::<Value>(),
            "tool_choice": forbids_tools.then(|| json!({ "type": "none" })),
            "output_config": output_config,
            "thinking": thinking,
            "max_tokens": settings.max_output_tokens.unwrap_or(usual_limit),
        })
    }

    fn merge_event(&self, response: &mut Value, event: Value) -> bool {
        match text(&event["type"]) {
            "message_start" => {
                response["model"] = event["message"]["model"].clone();
                response["content"] = elements(&event["message"]["content"]).into();
            }
            "content_block_start" => {
                let mut block = event["content_block"].clone();
                object(&mut block)["index"] = event["index"].clone();
                push(&mut response["content"], block);
            }
            "content_block_delta" => {
                let mut blocks = response["content"].as_array_mut().into_iter().flatten();
                let Some(block) = blocks.rfind(|block| block["index"] == event["index"]) else {
                    // A piece of the answer has no place, so the rest must not pass for all of it.
                    *response = json!({});
                    return true;
                };
                for (key, piece) in members(&event["delta"]) {
                    if matches!(key, "text" | "thinking" | "signature" | "partial_json") {
                        append(&mut object(block)[key], piece);
                    }
                }
            }
            "message_delta" => {
                let reason = &event["delta"]["stop_reason"];
                if !reason.is_null() {
                    response["stop_reason"] = reason.clone();
                }
            }
            kind => return kind == "message_stop",
        }
        false
    }

    fn reply(&self, response: &Value) -> Option<Reply> {
        let mut blocks = response["content"].as_array()?.clone();
        let mut calls = Vec::new();
        for block in blocks.iter_mut().filter_map(Value::as_object_mut) {
            block.remove("index");
            let streamed = block.remove("partial_json").filter(|json| json != "");
            if block.get("type").is_some_and(|kind| kind == "tool_use") {
                let given = |key| block.get(key).unwrap_or(&Value::Null);
                let call = Call {
                    id: text(given("id")).to_owned(),
                    name: text(given("name")).to_owned(),
                    arguments: arguments_of(streamed.as_ref().unwrap_or(given("input"))),
                };
                let input = call.arguments.as_object().cloned().unwrap_or_default();
                block.insert("input".into(), input.into());
                calls.push(call);
            }
        }
        // The API sends empty text blocks, and refuses to take them back.
        blocks.retain(|block| block["type"] != "text" || block["text"] != "");
        let ending = match text(&response["stop_reason"]) {
            "end_turn" | "stop_sequence" => Ending::Complete,
            "tool_use" if !calls.is_empty() => Ending::Complete,
            "pause_turn" => Ending::Paused,
            stop => Ending::Incomplete(stop.to_owned()),
        };
        let messages = vec![json!({ "role": "assistant", "content": blocks })];
        Some(Reply { messages, text: block_text(&response["content"]), calls, ending })
    }

    fn with_attachments(&self, text: &str, attachments: &[Attachment]) -> Value {
        let content = attachments
            .iter()
            .map(Attachment::block)
            .chain([json!({ "type": "text", "text": text })]);
        json!({ "role": "user", "content": content.collect::<Value>() })
    }

    fn results(&self, results: &[(&Call, CallResult)]) -> Vec<Value> {
        let block = |(call, result): &(&Call, CallResult)| {
            json!({
                "type": "tool_result", "tool_use_id": call.id, "is_error": result.is_err(),
                "content": result.as_ref().map_or_else(ToString::to_string, String::clone),
            })
        };
        vec![json!({ "role": "user", "content": results.iter().map(block).collect::<Value>() })]
    }

    fn user(&self, text: &str) -> Value {
        json!({ "role": "user", "content": [{ "type": "text", "text": text }] })
    }

    /// A prefix is cached only up to a marked block, so a shared task gets a block of its own.
    fn first_message(&self, prompt: &str, shared_bytes: usize) -> Value {
        let Some((shared, own)) = cache::split(prompt, shared_bytes) else {
            return self.user(prompt);
        };
        let shared =
            json!({ "type": "text", "text": shared, "cache_control": { "type": "ephemeral" } });
        json!({ "role": "user", "content": [shared, { "type": "text", "text": own }] })
    }
}
