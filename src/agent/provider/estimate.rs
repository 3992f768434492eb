//! Usage that nobody reported, estimated from the bytes that were sent and received.

use serde_json::Value;

use crate::agent::json::{elements, text};
use crate::domain::outcome::Usage;

const BYTES_PER_TOKEN: u64 = 4;
/// The presets' CLIs send 17 to 36 KB of instructions and tools with each request.
pub const CLI_OPENING_BYTES: u64 = 30_000;
const TOOL_CALL_BYTES: u64 = 200;
/// The members that hold what a model wrote, in any of the four APIs.
#[rustfmt::skip]
const WRITTEN: [&str; 10] = [
    "content", "text", "refusal", "thinking", "reasoning", "reasoning_content",
    "arguments", "partial_json", "input", "args",
];

/// Fills in each count that is missing or 0, if the model wrote anything.
pub fn fill_in(mut usage: Usage, sent_bytes: u64, written_bytes: u64) -> Usage {
    if written_bytes == 0 {
        return usage;
    }
    if usage.input_tokens.unwrap_or(0) == 0 && usage.cached_tokens == 0 {
        usage.input_tokens = Some(sent_bytes.div_ceil(BYTES_PER_TOKEN));
        usage.estimated = true;
    }
    if usage.output_tokens.unwrap_or(0) == 0 {
        usage.output_tokens = Some(written_bytes.div_ceil(BYTES_PER_TOKEN));
        usage.estimated = true;
    }
    usage
}

/// The usage of an agent whose requests nobody saw. Each tool call sends the opening again.
pub fn of_attempt(reported: Usage, opening_bytes: u64, answer_bytes: u64, calls: u64) -> Usage {
    let written_bytes = answer_bytes + calls * TOOL_CALL_BYTES;
    if reported.tokens() > Some(0) || written_bytes == 0 {
        return reported;
    }
    let cost_usd = reported.cost_usd.filter(|cost| *cost > 0.0);
    fill_in(Usage { cost_usd, ..reported }, opening_bytes.saturating_mul(calls + 1), written_bytes)
}

/// The size of what a model wrote. A stream's own size would count each token some fifty times.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct WrittenBytes {
    in_pieces: u64,
    /// The Responses API repeats its pieces as whole items, and some servers send only one form.
    in_items: u64,
}

impl WrittenBytes {
    /// Takes a whole response or one event of a stream.
    pub fn observe(&mut self, event: &Value) {
        match text(&event["type"]).strip_prefix("response.") {
            Some("output_item.done") => self.in_items += size_of_written(&event["item"]),
            Some(_) => {
                self.in_pieces += text(&event["delta"]).len() as u64;
                self.in_items = self.in_items.max(size_of_written(&event["response"]["output"]));
            }
            None => {
                let holders =
                    ["choices", "candidates", "content", "content_block", "delta", "output"];
                self.in_pieces +=
                    holders.iter().map(|key| size_of_written(&event[key])).sum::<u64>();
            }
        }
    }

    pub fn total(self) -> u64 {
        self.in_pieces.max(self.in_items)
    }
}

fn size_of_written(value: &Value) -> u64 {
    let of_member = |(key, member): (&String, &Value)| match (key.as_str(), member) {
        // Both repeat the text beside them.
        ("reasoning_details" | "logprobs", _) => 0,
        (key, Value::String(words)) if WRITTEN.contains(&key) => words.len() as u64,
        ("input" | "args" | "arguments", Value::Object(_)) => member.to_string().len() as u64,
        _ => size_of_written(member),
    };
    let members = value.as_object().into_iter().flatten().map(of_member);
    members.chain(elements(value).iter().map(size_of_written)).sum()
}
