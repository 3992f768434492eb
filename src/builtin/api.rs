//! The two model APIs: what a request looks like, and what a response says.

use serde_json::{Value, json};

use super::call::{Call, CallResult};
use crate::agent::parse::{elements, text};
use crate::config::Api;
use crate::domain::schema;
use crate::domain::text::head;

/// Anthropic's API demands a limit. Every current model allows this one.
const ANTHROPIC_OUTPUT_TOKENS: u32 = 8192;

/// With less, the prefix is under the provider's minimum, and a split would gain nothing.
const SHORTEST_CACHED_BYTES: usize = 1024;

pub struct Request<'a> {
    pub system: &'a str,
    pub messages: &'a [Value],
    /// As MCP lists them.
    pub tools: &'a [Value],
    /// No tool may be called, and the answer has to match this schema.
    pub answer_as: Option<&'a Value>,
}

pub struct Reply {
    /// As it goes back into the conversation, with any reasoning that the provider wants back.
    pub message: Value,
    pub text: String,
    pub calls: Vec<Call>,
    /// The provider's word for why the model stopped.
    pub stop: String,
}

impl Api {
    /// A bare host gets the usual `/v1`.
    pub(super) fn url(self, base: &str, has_path: bool) -> String {
        match self {
            Self::Openai if has_path => format!("{base}/chat/completions"),
            Self::Openai => format!("{base}/v1/chat/completions"),
            Self::Anthropic => format!("{}/v1/messages", base.trim_end_matches("/v1")),
        }
    }

    pub(super) fn headers(self, key: Option<&str>) -> Vec<(&'static str, String)> {
        match self {
            Self::Openai => {
                key.map(|key| ("authorization", format!("Bearer {key}"))).into_iter().collect()
            }
            Self::Anthropic => {
                let key = key.map(|key| ("x-api-key", key.to_owned()));
                key.into_iter().chain([("anthropic-version", "2023-06-01".into())]).collect()
            }
        }
    }

    pub(super) fn body(self, model: &str, max_tokens: Option<u32>, request: &Request) -> Value {
        let mut body = match self {
            Self::Openai => chat_body(request, max_tokens),
            Self::Anthropic => messages_body(request, max_tokens),
        };
        body["model"] = model.into();
        if let Some(members) = body.as_object_mut() {
            members.retain(|_, value| !value.is_null() && *value != json!([]));
        }
        body
    }

    pub(super) fn reply(self, response: &Value) -> Option<Reply> {
        match self {
            Self::Openai => chat_reply(&response["choices"][0]),
            Self::Anthropic => messages_reply(response),
        }
    }

    pub(super) fn results(self, results: &[(&Call, CallResult)]) -> Vec<Value> {
        let each = results.iter().map(|(call, result)| match (self, result) {
            (Self::Openai, Ok(text)) => json!({ "role": "tool", "tool_call_id": call.id, "content": text }),
            (Self::Openai, Err(error)) => {
                json!({ "role": "tool", "tool_call_id": call.id, "content": format!("Error: {error}") })
            }
            (Self::Anthropic, _) => json!({
                "type": "tool_result", "tool_use_id": call.id, "is_error": result.is_err(),
                "content": result.as_ref().map_or_else(ToString::to_string, String::clone),
            }),
        });
        match self {
            Self::Openai => each.collect(),
            Self::Anthropic => vec![json!({ "role": "user", "content": each.collect::<Value>() })],
        }
    }

    /// The first message. Anthropic caches a prefix only up to a marked block, so a shared task
    /// gets a block of its own. Other providers find the prefix themselves.
    pub(super) fn opening(self, prompt: &str, shared_bytes: usize) -> Value {
        let (shared, own) = prompt.split_at(head(prompt, shared_bytes).len());
        let is_blank = |text: &str| text.trim().is_empty();
        if self == Self::Openai
            || shared.len() < SHORTEST_CACHED_BYTES
            || is_blank(shared)
            || is_blank(own)
        {
            return self.user(prompt);
        }
        let shared =
            json!({ "type": "text", "text": shared, "cache_control": { "type": "ephemeral" } });
        json!({ "role": "user", "content": [shared, { "type": "text", "text": own }] })
    }

    pub(super) fn user(self, text: &str) -> Value {
        match self {
            Self::Openai => json!({ "role": "user", "content": text }),
            Self::Anthropic => {
                json!({ "role": "user", "content": [{ "type": "text", "text": text }] })
            }
        }
    }
}

fn chat_body(request: &Request, max_tokens: Option<u32>) -> Value {
    let system = json!({ "role": "system", "content": request.system });
    let function = |tool: &Value| {
        let function = json!({ "name": tool["name"], "description": text(&tool["description"]), "parameters": tool["inputSchema"] });
        json!({ "type": "function", "function": function })
    };
    let format = request.answer_as.map(|schema| {
        let named =
            json!({ "name": "answer", "schema": schema, "strict": schema::is_strict(schema) });
        json!({ "type": "json_schema", "json_schema": named })
    });
    json!({
        "messages": std::iter::once(&system).chain(request.messages).collect::<Vec<_>>(),
        "tools": request.tools.iter().filter(|_| format.is_none()).map(function).collect::<Value>(),
        "response_format": format,
        "max_tokens": max_tokens,
    })
}

fn messages_body(request: &Request, max_tokens: Option<u32>) -> Value {
    let cached = json!({ "type": "ephemeral" });
    let mut messages = request.messages.to_vec();
    // A cache entry costs extra, so a conversation gets one only once it has proved to go on.
    if let [_, .., last] = &mut messages[..]
        && let Some(block) = last["content"].as_array_mut().and_then(|blocks| blocks.last_mut())
    {
        block["cache_control"] = cached.clone();
    }
    let tool = |tool: &Value| json!({ "name": tool["name"], "description": text(&tool["description"]), "input_schema": tool["inputSchema"] });
    let format = request.answer_as.filter(|schema| schema::is_strict(schema));
    json!({
        "system": [{ "type": "text", "text": request.system, "cache_control": cached }],
        "messages": messages,
        "tools": request.tools.iter().map(tool).collect::<Value>(),
        "tool_choice": request.answer_as.filter(|_| !request.tools.is_empty()).map(|_| json!({ "type": "none" })),
        "output_config": format.map(|schema| json!({ "format": { "type": "json_schema", "schema": schema } })),
        "max_tokens": max_tokens.unwrap_or(ANTHROPIC_OUTPUT_TOKENS),
    })
}

fn chat_reply(choice: &Value) -> Option<Reply> {
    let message = Some(&choice["message"]).filter(|message| message.is_object())?;
    let call = |call: &Value| {
        let arguments = &call["function"]["arguments"];
        Call {
            id: text(&call["id"]).to_owned(),
            name: text(&call["function"]["name"]).to_owned(),
            arguments: match arguments.as_str().map(str::trim) {
                Some("") => json!({}),
                Some(json) => serde_json::from_str(json).unwrap_or_default(),
                None => arguments.clone(),
            },
        }
    };
    let calls: Vec<_> = elements(&message["tool_calls"]).iter().map(call).collect();
    let mut echoed = message.clone();
    // Servers that fill a chat template parse earlier calls, and refuse a request with a broken one.
    for (index, _) in calls.iter().enumerate().filter(|(_, call)| !call.arguments.is_object()) {
        if let Some(broken) = echoed.pointer_mut(&format!("/tool_calls/{index}/function/arguments"))
        {
            *broken = "{}".into();
        }
    }
    Some(Reply {
        text: message["content"].as_str().map_or_else(|| texts(&message["content"]), str::to_owned),
        calls,
        stop: text(&choice["finish_reason"]).to_owned(),
        message: echoed,
    })
}

fn messages_reply(response: &Value) -> Option<Reply> {
    let blocks = response["content"].as_array()?;
    let call = |block: &Value| Call {
        id: text(&block["id"]).to_owned(),
        name: text(&block["name"]).to_owned(),
        arguments: block["input"].clone(),
    };
    Some(Reply {
        text: texts(&response["content"]),
        calls: blocks.iter().filter(|block| block["type"] == "tool_use").map(call).collect(),
        stop: text(&response["stop_reason"]).to_owned(),
        message: json!({ "role": "assistant", "content": blocks }),
    })
}

fn texts(blocks: &Value) -> String {
    elements(blocks).iter().map(|block| text(&block["text"])).collect()
}
