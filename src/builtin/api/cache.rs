//! Marking the start of a prompt that other items share, for providers that cache only up to a mark.

use serde_json::{Value, json};

use crate::agent::json::block_text;
use crate::domain::text::head;

/// A shorter prefix is under the providers' minimum, so a split would gain nothing.
const MIN_CACHED_BYTES: usize = 1024;
const BREAKPOINT: &str = "prompt_cache_breakpoint";
/// Earlier GPT models find a shared prefix themselves.
const FIRST_GPT_WITH_BREAKPOINTS: (u32, u32) = (5, 6);

/// The shared part and the item's own, if the shared part is worth a mark.
pub fn split(prompt: &str, shared_bytes: usize) -> Option<(&str, &str)> {
    let (shared, own) = prompt.split_at(head(prompt, shared_bytes).len());
    if shared.len() < MIN_CACHED_BYTES || shared.trim().is_empty() || own.trim().is_empty() {
        return None;
    }
    Some((shared, own))
}

/// A first message for either of OpenAI's APIs, which differ in their name for a part of text.
pub fn with_breakpoint(prompt: &str, shared_bytes: usize, part_type: &str) -> Value {
    let content = match split(prompt, shared_bytes) {
        Some((shared, own)) => json!([
            { "type": part_type, "text": shared, BREAKPOINT: { "mode": "explicit" } },
            { "type": part_type, "text": own },
        ]),
        None => prompt.into(),
    };
    json!({ "role": "user", "content": content })
}

/// Makes a marked message one text again.
pub fn remove_breakpoint(message: &mut Value) {
    if message["content"][0].get(BREAKPOINT).is_some() {
        message["content"] = block_text(&message["content"]).into();
    }
}

/// A gateway may put a vendor before the name, and a deployment may add to either end.
pub fn needs_breakpoint(model: &str) -> bool {
    let model = model.to_ascii_lowercase();
    let Some((_, version)) = model.split_once("gpt-") else { return false };
    let version = version.split(|c: char| !c.is_ascii_digit() && c != '.').next().unwrap_or("");
    let mut numbers = version.split('.').map(|number| number.parse().unwrap_or(0));
    let major = numbers.next().unwrap_or(0);
    let minor = numbers.next().unwrap_or(0);
    // Azure spells GPT-3.5 as `gpt-35`.
    major != 35 && (major, minor) >= FIRST_GPT_WITH_BREAKPOINTS
}
