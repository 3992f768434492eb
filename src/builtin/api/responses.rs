//! OpenAI's Responses API. Nothing is stored there, so each request carries all of the conversation.

use serde_json::{Value, json};

use super::cache;
use super::json::{arguments_of, members, push, repair_arguments};
use super::protocol::{Protocol, Reply, Request};
use crate::agent::builtin_settings::BuiltinSettings;
use crate::agent::json::{block_text, elements, text};
use crate::builtin::call::{Call, CallResult, result_text};
use crate::builtin::ending::Ending;
use crate::domain::attachment::Attachment;
use crate::domain::schema;

pub struct Responses;

impl Protocol for Responses {
    fn url(&self, base: &str, has_path: bool) -> String {
        format!("{base}{}/responses", if has_path { "" } else { "/v1" })
    }

    fn parameters(&self, request: &Request, settings: &BuiltinSettings) -> Value {
        // A strict tool could have no optional argument.
        let function = |tool: &Value| {
            json!({
                "type": "function", "name": tool["name"], "description": text(&tool["description"]),
                "parameters": tool["inputSchema"], "strict": false,
            })
        };
        let tools = if request.forced_schema.is_some() { &[] } else { request.tools };
        let format = request.forced_schema.map(|schema| {
            json!({ "type": "json_schema", "name": "answer", "schema": schema, "strict": schema::is_strict(schema) })
        });
        json!({
            "instructions": request.system,
            "input": request.messages,
            "tools": tools.iter().map(function).collect::<Value>(),
            "text": format.map(|format| json!({ "format": format })),
            "max_output_tokens": settings.max_output_tokens,
            "reasoning": settings.reasoning_effort.map(|effort| json!({ "effort": effort })),
            "store": false,
            "include": ["reasoning.encrypted_content"],
        })
    }

    fn merge_event(&self, response: &mut Value, mut event: Value) -> bool {
        let kind = text(&event["type"]).trim_start_matches("response.").to_owned();
        match kind.as_str() {
            "created" => response["output"] = json!([]),
            "output_item.done" => push(&mut response["output"], event["item"].take()),
            "completed" | "incomplete" | "failed" | "cancelled" => {
                // Some servers do not repeat the output here.
                for (key, value) in members(&event["response"]).filter(|(_, to)| **to != json!([]))
                {
                    response[key] = value.clone();
                }
                if kind != "completed" || response["status"].is_null() {
                    response["status"] = kind.into();
                }
                return true;
            }
            _ => {}
        }
        false
    }

    fn reply(&self, response: &Value) -> Option<Reply> {
        let output = response["output"].as_array()?;
        let of_type = |kind: &'static str| output.iter().filter(move |item| item["type"] == kind);
        let call = |item: &Value| Call {
            id: text(&item["call_id"]).to_owned(),
            name: text(&item["name"]).to_owned(),
            arguments: arguments_of(&item["arguments"]),
        };
        let mut parts = of_type("message").flat_map(|message| elements(&message["content"]));
        let is_cut = |item: &Value| item["status"] == "incomplete";
        let ending = match (text(&response["status"]), parts.find(|part| part["type"] == "refusal"))
        {
            (_, Some(part)) => Ending::Refused(text(&part["refusal"]).to_owned()),
            ("completed", _) if !output.iter().any(is_cut) => Ending::Complete,
            ("completed" | "incomplete", _) => {
                let reason = response["incomplete_details"]["reason"].as_str();
                Ending::Incomplete(reason.unwrap_or("incomplete").to_owned())
            }
            (status, _) => Ending::Incomplete(status.to_owned()),
        };
        let answers = of_type("message").filter(|message| message["phase"] != "commentary");
        let answers: Vec<_> = answers.map(|message| block_text(&message["content"])).collect();
        let mut messages = output.clone();
        messages.iter_mut().for_each(repair_arguments);
        let calls = of_type("function_call").map(call).collect();
        Some(Reply { messages, text: answers.join("\n\n"), calls, ending })
    }

    fn first_message(&self, prompt: &str, shared_bytes: usize) -> Value {
        cache::with_breakpoint(prompt, shared_bytes, "input_text")
    }

    fn with_attachments(&self, text: &str, attachments: &[Attachment]) -> Value {
        let part = |it: &Attachment| {
            if it.is_pdf() {
                json!({ "type": "input_file", "filename": "document.pdf", "file_data": it.data_url() })
            } else {
                json!({ "type": "input_image", "image_url": it.data_url(), "detail": "auto" })
            }
        };
        let content =
            attachments.iter().map(part).chain([json!({ "type": "input_text", "text": text })]);
        json!({ "role": "user", "content": content.collect::<Value>() })
    }

    fn results(&self, results: &[(&Call, CallResult)]) -> Vec<Value> {
        let item = |(call, result): &(&Call, CallResult)| json!({ "type": "function_call_output", "call_id": call.id, "output": result_text(result) });
        results.iter().map(item).collect()
    }
}
