//! OpenAI's chat completions, which most other servers offer too.

use serde_json::{Value, json};

use super::json::{append, arguments_of, members, object, push, repair_arguments};
use super::protocol::{Protocol, Reply, Request};
use super::{cache, reasoning};
use crate::agent::builtin_settings::BuiltinSettings;
use crate::agent::json::{block_text, elements, text};
use crate::builtin::call::{Call, CallResult, result_text};
use crate::builtin::ending::Ending;
use crate::domain::attachment::Attachment;
use crate::domain::schema;

/// Servers' words for a reply that the model itself ended.
const WHOLE: [&str; 5] = ["stop", "eos", "eos_token", "end_turn", "stop_sequence"];

pub struct Chat;

impl Protocol for Chat {
    fn url(&self, base: &str, has_path: bool) -> String {
        format!("{base}{}/chat/completions", if has_path { "" } else { "/v1" })
    }

    fn parameters(&self, request: &Request, settings: &BuiltinSettings) -> Value {
        let system = json!({ "role": "system", "content": request.system });
        let function = |tool: &Value| {
            let function = json!({ "name": tool["name"], "description": text(&tool["description"]), "parameters": tool["inputSchema"] });
            json!({ "type": "function", "function": function })
        };
        let tools = if request.forced_schema.is_some() { &[] } else { request.tools };
        let format = request.forced_schema.map(|schema| {
            let named =
                json!({ "name": "answer", "schema": schema, "strict": schema::is_strict(schema) });
            json!({ "type": "json_schema", "json_schema": named })
        });
        json!({
            "messages": std::iter::once(&system).chain(request.messages).collect::<Vec<_>>(),
            "tools": tools.iter().map(function).collect::<Value>(),
            "response_format": format,
            "max_tokens": settings.max_output_tokens,
            "reasoning_effort": settings.reasoning_effort,
            "stream_options": settings.streams.then(|| json!({ "include_usage": true })),
        })
    }

    /// Usage follows the ending, so only the stream's own end is the last event.
    fn merge_event(&self, response: &mut Value, event: Value) -> bool {
        let piece = &event["choices"][0];
        append_once(&mut response["model"], &event["model"]);
        if !piece.is_object() {
            return false;
        }
        if response["choices"].is_null() {
            response["choices"] = json!([{ "message": { "role": "assistant", "content": null } }]);
        }
        let choice = &mut response["choices"][0];
        // Some gateways close every stream with a `stop` of their own.
        let so_far = text(&choice["finish_reason"]);
        if (so_far.is_empty() || WHOLE.contains(&so_far))
            && !text(&piece["finish_reason"]).is_empty()
        {
            choice["finish_reason"] = piece["finish_reason"].clone();
        }
        let message = &mut choice["message"];
        for (key, value) in members(&piece["delta"]) {
            match key {
                "role" => {}
                "content" if !value.is_string() => {
                    append(&mut message[key], &block_text(value).into())
                }
                "tool_calls" => {
                    elements(value).iter().for_each(|call| merge_call(&mut message[key], call));
                }
                "reasoning_details" | "thinking_blocks" => {
                    for fragment in elements(value) {
                        reasoning::merge_fragment(&mut message[key], fragment);
                    }
                }
                _ => append(&mut message[key], value),
            }
        }
        false
    }

    fn reply(&self, response: &Value) -> Option<Reply> {
        let choice = &response["choices"][0];
        let message = Some(&choice["message"]).filter(|message| message.is_object())?;
        let call = |call: &Value| Call {
            id: text(&call["id"]).to_owned(),
            name: text(&call["function"]["name"]).to_owned(),
            arguments: arguments_of(&call["function"]["arguments"]),
        };
        let calls: Vec<_> = elements(&message["tool_calls"]).iter().map(call).collect();
        let ending = match (text(&choice["finish_reason"]), text(&message["refusal"])) {
            (stop, "") if WHOLE.contains(&stop) => Ending::Complete,
            ("tool_calls" | "function_call", "") if !calls.is_empty() => Ending::Complete,
            (stop, "") => Ending::Incomplete(stop.to_owned()),
            (_, refusal) => Ending::Refused(refusal.to_owned()),
        };
        let content = &message["content"];
        let text = content.as_str().map_or_else(|| block_text(content), str::to_owned);
        Some(Reply {
            messages: vec![for_request(message)],
            text: after_thinking(&text).into(),
            calls,
            ending,
        })
    }

    fn first_message(&self, prompt: &str, shared_bytes: usize) -> Value {
        cache::with_breakpoint(prompt, shared_bytes, "text")
    }

    fn with_attachments(&self, text: &str, attachments: &[Attachment]) -> Value {
        let part = |it: &Attachment| {
            if it.is_pdf() {
                json!({ "type": "file", "file": { "filename": "document.pdf", "file_data": it.data_url() } })
            } else {
                json!({ "type": "image_url", "image_url": { "url": it.data_url() } })
            }
        };
        let content = attachments.iter().map(part).chain([json!({ "type": "text", "text": text })]);
        json!({ "role": "user", "content": content.collect::<Value>() })
    }

    fn results(&self, results: &[(&Call, CallResult)]) -> Vec<Value> {
        let message = |(call, result): &(&Call, CallResult)| json!({ "role": "tool", "tool_call_id": call.id, "content": result_text(result) });
        results.iter().map(message).collect()
    }
}

/// The message with only the members that a request may hold. Servers refuse some of their own.
fn for_request(message: &Value) -> Value {
    let only = |from: &Value, names: &[&str]| -> Value {
        let is_kept = |key: &str| names.contains(&key) || reasoning::CHAT_MEMBERS.contains(&key);
        members(from).filter(|(key, _)| is_kept(key)).map(|(key, to)| (key, to.clone())).collect()
    };
    let mut kept = only(message, &[]);
    kept["role"] = "assistant".into();
    kept["content"] = message["content"].clone();
    for call in elements(&message["tool_calls"]) {
        let mut kept_call = only(call, &["id", "type"]);
        kept_call["function"] = only(&call["function"], &["name", "arguments"]);
        repair_arguments(&mut kept_call["function"]);
        push(&mut kept["tool_calls"], kept_call);
    }
    kept
}

/// A local server may leave a model's thinking in the text.
fn after_thinking(text: &str) -> &str {
    match text.trim_start().strip_prefix("<think>") {
        Some(rest) => rest.split_once("</think>").map_or("", |(_, answer)| answer.trim_start()),
        None => text,
    }
}

/// Some servers give every call the same index, or none, so a new id opens a new call too. With no
/// ids either, a name does, once the call before is whole.
fn merge_call(calls: &mut Value, piece: &Value) {
    let is_same = |call: &Value| {
        let is_whole =
            || serde_json::from_str::<Value>(text(&call["function"]["arguments"])).is_ok();
        let opens_call =
            ["name", "arguments"].iter().all(|key| !text(&piece["function"][key]).is_empty());
        call["index"] == piece["index"]
            && match text(&piece["id"]) {
                "" => !(opens_call && is_whole()),
                id => call["id"] == id,
            }
    };
    let at = elements(calls).iter().rposition(is_same).unwrap_or_else(|| {
        push(calls, json!({ "type": "function" }));
        elements(calls).len() - 1
    });
    let call = &mut calls[at];
    for (key, value) in members(piece).filter(|(key, _)| *key != "function") {
        append_once(&mut call[key], value);
    }
    let function = object(&mut call["function"]);
    append_once(&mut function["name"], &piece["function"]["name"]);
    append(&mut function["arguments"], &piece["function"]["arguments"]);
    append_once(&mut function["arguments"], &"".into());
}

/// Keeps the first value of a field that some servers repeat in each piece.
fn append_once(so_far: &mut Value, piece: &Value) {
    if so_far.is_null() || *so_far == "" {
        append(so_far, piece);
    }
}
