//! What can be read from an error, whichever provider or CLI shaped it.

use hyper::HeaderMap;
use jiff::Timestamp;
use serde_json::Value;

use super::times;
use crate::agent::json::elements;

/// Gateways and CLIs wrap one error in another's message.
const MAX_NESTING: u8 = 3;
/// After these words, llama.cpp and vLLM quote the model's own text or the item's.
const QUOTES: [&str; 2] = ["failed to parse input", "'input':"];

#[derive(Debug, Default)]
pub struct ErrorFields {
    /// This is never the status of a success.
    pub status: Option<u16>,
    /// The message as the user is shown it.
    pub message: String,
    /// What the provider behind a gateway said, where the gateway's message only says that it failed.
    pub upstream_message: String,
    /// The provider's own JSON was found.
    pub has_body: bool,
    /// The error's codes, types and quota ids, in lower case.
    pub names: String,
    /// The error's messages, nested ones included, in lower case.
    pub messages: String,
    pub wait_seconds: Option<u64>,
    pub resets_at: Option<Timestamp>,
}

impl ErrorFields {
    pub fn from_response(status: u16, headers: &HeaderMap, body: &[u8], now: Timestamp) -> Self {
        let json: Value = serde_json::from_slice(body).unwrap_or_default();
        let places = ["/error", "/0/error", "/choices/0/error", "/response/error"];
        let error = places.iter().find_map(|place| json.pointer(place).filter(|e| !e.is_null()));
        let error = error.unwrap_or(&json);
        let raw = String::from_utf8_lossy(body);
        let mut fields = Self {
            status: Some(status).filter(|status| *status >= 300),
            message: error["message"].as_str().or(error.as_str()).unwrap_or(&raw).to_owned(),
            has_body: error.is_object(),
            ..Self::default()
        };
        fields.read(error, 0);
        if fields.messages.is_empty() {
            fields.messages = normalized(&fields.message);
        }
        fields.wait_seconds = fields.wait_seconds.max(times::wait_of(headers, now));
        fields
    }

    pub fn from_record(status: Option<u64>, code: &str, message: &str) -> Self {
        let mut fields = Self {
            status: status.and_then(error_status),
            message: message.to_owned(),
            ..Self::default()
        };
        if !fields.read_quoted(code, 0) {
            fields.names = normalized(code);
        }
        fields.read_message(message, 0);
        fields
    }

    fn read_message(&mut self, message: &str, depth: u8) {
        let words = normalized(message);
        let quote = QUOTES.iter().filter_map(|opening| words.find(opening)).min();
        self.messages += &format!("{}\n", &words[..quote.unwrap_or(words.len() - 1)]);
        if quote.is_none() {
            self.read_quoted(message, depth);
        }
    }

    /// Says whether the text quotes an error's JSON. What a 400 quotes may be the item.
    fn read_quoted(&mut self, text: &str, depth: u8) -> bool {
        let may_be_item = depth > 0 && self.status == Some(400);
        if depth >= MAX_NESTING || may_be_item {
            return false;
        }
        let Some(start) = text.find('{') else { return false };
        let mut values = serde_json::Deserializer::from_str(&text[start..]).into_iter::<Value>();
        let Some(Ok(json)) = values.next() else { return false };
        self.has_body = true;
        self.read(&json, depth);
        true
    }

    fn read(&mut self, json: &Value, depth: u8) {
        for element in elements(json) {
            self.read(element, depth);
        }
        match &json["metadata"]["raw"] {
            Value::Null => {}
            Value::String(raw) => self.upstream_message = raw.trim().to_owned(),
            raw => self.upstream_message = raw.to_string(),
        }
        for (key, value) in json.as_object().into_iter().flatten() {
            match (key.as_str(), value) {
                ("flagged_input", _) => self.names += &normalized(key),
                ("code" | "status", Value::Number(code)) => {
                    self.status = self.status.or(code.as_u64().and_then(error_status));
                }
                (
                    "code" | "type" | "status" | "reason" | "error_code" | "quotaId",
                    Value::String(name),
                ) => self.names += &normalized(name),
                ("message" | "error" | "detail" | "raw", Value::String(message)) => {
                    self.read_message(message, depth + 1);
                }
                ("retryDelay", Value::String(delay)) => self.wait_seconds = times::seconds(delay),
                ("resets_at", Value::Number(at)) => {
                    self.resets_at = at.as_i64().and_then(|at| Timestamp::from_second(at).ok());
                }
                // OpenRouter gives the time in milliseconds.
                ("X-RateLimit-Reset", Value::String(at)) => {
                    self.resets_at =
                        at.parse().ok().and_then(|at| Timestamp::from_millisecond(at).ok());
                }
                _ => self.read(value, depth),
            }
        }
    }
}

fn error_status(code: u64) -> Option<u16> {
    u16::try_from(code).ok().filter(|code| (300..600).contains(code))
}

/// Codex writes its apostrophes curly.
fn normalized(text: &str) -> String {
    text.to_ascii_lowercase().replace('’', "'") + "\n"
}
