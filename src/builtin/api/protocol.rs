//! What the built-in agent needs of a model API.

use serde_json::{Value, json};

use crate::agent::builtin_settings::BuiltinSettings;
use crate::builtin::call::{Call, CallResult};
use crate::builtin::ending::Ending;
use crate::domain::attachment::Attachment;

pub struct Request<'a> {
    pub system: &'a str,
    pub messages: &'a [Value],
    /// The tools are in the form in which MCP lists them.
    pub tools: &'a [Value],
    /// No tool may be called, and the answer has to match this schema.
    pub forced_schema: Option<&'a Value>,
}

pub struct Reply {
    /// The reply as it goes into the conversation, with any reasoning that the provider wants back.
    pub messages: Vec<Value>,
    pub text: String,
    pub calls: Vec<Call>,
    pub ending: Ending,
}

pub trait Protocol {
    /// A bare host gets the usual `/v1`.
    fn url(&self, base: &str, has_path: bool) -> String;

    fn headers(&self, key: Option<&str>) -> Vec<(&'static str, String)> {
        key.map(|key| ("authorization", format!("Bearer {key}"))).into_iter().collect()
    }

    /// A parameter that is `null` or `[]` is not sent.
    fn parameters(&self, request: &Request, settings: &BuiltinSettings) -> Value;

    /// Adds an event to the response that an unstreamed request would get. True means the last.
    fn merge_event(&self, response: &mut Value, event: Value) -> bool;

    /// `None` if the response is not of this API.
    fn reply(&self, response: &Value) -> Option<Reply>;

    fn results(&self, results: &[(&Call, CallResult)]) -> Vec<Value>;

    fn user(&self, text: &str) -> Value {
        json!({ "role": "user", "content": text })
    }

    /// The first message, whose start other items have too.
    fn first_message(&self, prompt: &str, shared_bytes: usize) -> Value;

    /// A message of these attachments, and then the text.
    fn with_attachments(&self, text: &str, attachments: &[Attachment]) -> Value;

    fn opening(&self, prompt: &str, shared_bytes: usize, attachments: &[Attachment]) -> Value {
        if attachments.is_empty() {
            self.first_message(prompt, shared_bytes)
        } else {
            self.with_attachments(prompt, attachments)
        }
    }

    fn body(&self, model: &str, request: &Request, settings: &BuiltinSettings) -> Value {
        let mut body = self.parameters(request, settings);
        body["model"] = model.into();
        if settings.streams {
            body["stream"] = true.into();
        }
        if let Some(members) = body.as_object_mut() {
            members.retain(|_, value| !value.is_null() && *value != json!([]));
        }
        merge(&mut body, &Value::Object(settings.extra_body.clone()));
        body
    }
}

/// Tables are merged key by key, and any other value replaces ours.
fn merge(own: &mut Value, extra: &Value) {
    if let Some(members) = extra.as_object()
        && own.is_object()
    {
        for (key, value) in members {
            merge(&mut own[key], value);
        }
    } else {
        own.clone_from(extra);
    }
}
