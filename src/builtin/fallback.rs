//! Doing without a parameter that an endpoint rejects. None changes what counts as an answer.

use serde_json::{Value, json};

use super::api::{cache, reasoning};
use crate::agent::builtin_settings::BuiltinSettings;
use crate::agent::provider::errors::{ErrorKind, ProviderError};

/// Older models and small servers allow no more.
const LOWER_OUTPUT_TOKENS: u64 = 8192;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Fallback {
    NewerLimitName,
    LowerLimit,
    NoStreamOptions,
    NoStream,
    NoEncryptedReasoning,
    NoCacheBreakpoint,
    NoEarlierReasoning,
    NoReasoningMembers,
    /// The least thinking on a model that cannot turn thinking off, but can keep it to tool calls.
    ThinkingBetweenTools,
    /// The least thinking on a model that always thinks.
    LowestEffort,
    NoAdaptiveThinking,
    /// The answer is checked against the schema in any case.
    NoForcedFormat,
}

impl Fallback {
    /// The fallbacks that a model's name calls for, before any request.
    pub fn known_for(model: &str) -> Vec<Self> {
        if cache::needs_breakpoint(model) { Vec::new() } else { vec![Self::NoCacheBreakpoint] }
    }

    /// The first fallback that may cure this error and would change the request.
    pub fn for_error(
        error: &ProviderError,
        body: &Value,
        settings: &BuiltinSettings,
    ) -> Option<Self> {
        let detail = error.failure.detail.to_ascii_lowercase();
        let words: Vec<_> = detail.split(|c: char| !c.is_alphanumeric() && c != '_').collect();
        let names = |any: &[&str]| any.iter().any(|word| words.contains(word));
        let is_bad = error.kind == ErrorKind::BadRequest;
        let blames_limit = names(&["max_tokens", "max_completion_tokens"])
            && (is_bad || error.kind == ErrorKind::ContextOverflow);
        let blames_options = is_bad && names(&["stream_options", "include_usage"]);
        let blames_thinking = is_bad && names(&["thinking", "between_tools", "adaptive"]);
        let blames_block =
            is_bad && names(&["signature", "block", "blocks", "invalid_encrypted_content"]);
        let suspects = [
            (Self::NoCacheBreakpoint, is_bad && names(&["prompt_cache_breakpoint"])),
            (Self::NoEarlierReasoning, blames_block),
            (Self::NoReasoningMembers, is_bad && names(&reasoning::CHAT_MEMBERS)),
            (
                Self::NewerLimitName,
                is_bad && names(&["max_completion_tokens"]) && body.get("system").is_none(),
            ),
            (Self::LowerLimit, blames_limit && settings.max_output_tokens.is_none()),
            // Without `stream_options` a stream reports no usage, and no limit could be kept.
            (Self::NoStreamOptions, blames_options && !settings.allowance.is_limited()),
            (Self::NoStream, blames_options || (is_bad && names(&["stream", "streaming"]))),
            (
                Self::NoEncryptedReasoning,
                is_bad && names(&["encrypted", "encrypted_content", "include"]),
            ),
            (Self::ThinkingBetweenTools, blames_thinking && !blames_block),
            (Self::LowestEffort, blames_thinking && !blames_block),
            (Self::NoAdaptiveThinking, is_bad && names(&["adaptive"])),
            // An endpoint need not say what it rejects.
            (Self::NoForcedFormat, is_bad),
            (Self::NoCacheBreakpoint, is_bad),
            (Self::NoEarlierReasoning, is_bad),
        ];
        let mut suspects = suspects.into_iter();
        let (cure, _) =
            suspects.find(|(fallback, applies)| *applies && fallback.apply(&mut body.clone()))?;
        Some(cure)
    }

    /// Returns whether the body changed.
    pub fn apply(self, body: &mut Value) -> bool {
        let remove = |from: &mut Value, key| from.as_object_mut()?.shift_remove(key);
        match self {
            Self::NewerLimitName => {
                let Some(limit) = remove(body, "max_tokens") else { return false };
                body["max_completion_tokens"] = limit;
                true
            }
            Self::LowerLimit if body["max_tokens"].as_u64() > Some(LOWER_OUTPUT_TOKENS) => {
                body["max_tokens"] = LOWER_OUTPUT_TOKENS.into();
                true
            }
            Self::LowerLimit => false,
            Self::NoStreamOptions => remove(body, "stream_options").is_some(),
            Self::NoStream => remove(body, "stream").or(remove(body, "stream_options")).is_some(),
            Self::NoEncryptedReasoning => remove(body, "include").is_some(),
            Self::NoCacheBreakpoint => edit_messages(body, |messages| {
                messages.iter_mut().for_each(cache::remove_breakpoint)
            }),
            Self::NoEarlierReasoning => edit_messages(body, reasoning::remove_earlier),
            Self::NoReasoningMembers => edit_messages(body, |messages| {
                messages.iter_mut().for_each(reasoning::remove_chat_members)
            }),
            Self::ThinkingBetweenTools if body["thinking"]["type"] == "disabled" => {
                body["thinking"] = json!({ "type": "between_tools" });
                true
            }
            Self::LowestEffort if body["thinking"]["type"] == "between_tools" => {
                body["thinking"] = json!({ "type": "adaptive" });
                body["output_config"]["effort"] = "low".into();
                true
            }
            Self::ThinkingBetweenTools | Self::LowestEffort => false,
            Self::NoAdaptiveThinking => remove(body, "thinking").is_some(),
            Self::NoForcedFormat if body["output_config"]["effort"].is_string() => {
                remove(&mut body["output_config"], "format").is_some()
            }
            Self::NoForcedFormat => ["response_format", "text", "output_config"]
                .into_iter()
                .any(|key| remove(body, key).is_some()),
        }
    }
}

/// Returns whether `edit` changed the conversation, under either API's name for it.
fn edit_messages(body: &mut Value, edit: impl Fn(&mut Vec<Value>)) -> bool {
    let key = if body.get("input").is_some() { "input" } else { "messages" };
    let Some(messages) = body.get_mut(key).and_then(Value::as_array_mut) else { return false };
    let before = messages.clone();
    edit(messages);
    *messages != before
}
