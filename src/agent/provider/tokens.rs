//! One way to count tokens, whichever of the four model APIs reports them.

use serde_json::Value;

use super::estimate::{self, WrittenBytes};
use super::response_tail::ResponseTail;
use crate::agent::json;
use crate::domain::outcome::Usage;

/// The tokens of one response.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Tokens {
    /// This count includes the cached tokens.
    input: Option<u64>,
    cached: Option<u64>,
    /// The input tokens that were written to a cache.
    written: Option<u64>,
    /// This count includes thinking.
    output: Option<u64>,
    reply_bytes: WrittenBytes,
}

impl Tokens {
    /// Takes a whole response or one event of a stream. Streams report running totals.
    pub fn observe(&mut self, event: &Value) {
        self.reply_bytes.observe(event);
        for holder in [event, &event["message"], &event["response"]] {
            for seen in [Self::of(&holder["usage"]), Self::of(&holder["usageMetadata"])] {
                self.input = self.input.max(seen.input);
                self.cached = self.cached.max(seen.cached);
                self.written = self.written.max(seen.written);
                self.output = self.output.max(seen.output);
            }
        }
    }

    fn of(usage: &Value) -> Self {
        let sum = |pointers: &[&str]| json::sum(usage, pointers);
        let first = |pointers: &[&str]| pointers.iter().find_map(|at| usage.pointer(at)?.as_u64());
        // Some chat servers count thinking in the total alone.
        let beyond_prompt = (sum(&["/total_tokens"]).zip(sum(&["/prompt_tokens"])))
            .map(|(total, prompt)| total.saturating_sub(prompt));
        // Gateways repeat a figure under two APIs' names, so only the first API found counts.
        Self {
            input: sum(&["/prompt_tokens"])
                .or_else(|| sum(&["/promptTokenCount", "/toolUsePromptTokenCount"]))
                .or_else(|| {
                    sum(&[
                        "/input_tokens",
                        "/cache_read_input_tokens",
                        "/cache_creation_input_tokens",
                    ])
                }),
            cached: first(&[
                "/prompt_tokens_details/cached_tokens",
                "/input_tokens_details/cached_tokens",
                "/cache_read_input_tokens",
                "/cachedContentTokenCount",
            ]),
            written: first(&[
                "/prompt_tokens_details/cache_write_tokens",
                "/input_tokens_details/cache_write_tokens",
                "/cache_creation_input_tokens",
            ]),
            output: sum(&["/completion_tokens"])
                .max(beyond_prompt)
                .or_else(|| sum(&["/candidatesTokenCount", "/thoughtsTokenCount"]))
                .or_else(|| sum(&["/output_tokens"])),
            reply_bytes: WrittenBytes::default(),
        }
    }

    pub fn usage(self) -> Usage {
        Usage {
            input_tokens: self.input,
            cached_tokens: self.cached.unwrap_or(0),
            cache_write_tokens: self.written.unwrap_or(0),
            output_tokens: self.output,
            ..Usage::default()
        }
    }

    pub fn usage_or_estimate(self, request_bytes: u64) -> Usage {
        estimate::fill_in(self.usage(), request_bytes, self.reply_bytes.total())
    }

    /// How much of the prompt the server read at most: some leave cached tokens out of the input.
    pub fn most_read(self) -> Option<u64> {
        let input = self.input?;
        let cached = self.cached.unwrap_or(0);
        Some(if cached > input { input.saturating_add(cached) } else { input })
    }
}

/// Finds the tokens in a response as it passes.
pub struct Counter {
    is_event_stream: bool,
    /// The current line of a stream, or all of any other body.
    pending: Vec<u8>,
    tokens: Tokens,
    /// The text is followed only if this is set.
    pub words: Option<ResponseTail>,
}

impl Counter {
    const MAX_PENDING_BYTES: usize = 16 << 20;

    pub fn new(is_event_stream: bool) -> Self {
        Self { is_event_stream, pending: Vec::new(), tokens: Tokens::default(), words: None }
    }

    /// Returns the count so far. An empty slice marks the end of the response.
    pub fn push(&mut self, bytes: &[u8]) -> Tokens {
        for part in bytes.split_inclusive(|byte| *byte == b'\n') {
            if self.pending.len() < Self::MAX_PENDING_BYTES {
                self.pending.extend_from_slice(part);
            }
            if self.is_event_stream && part.ends_with(b"\n") {
                self.read_pending();
            }
        }
        if bytes.is_empty() {
            self.read_pending();
        }
        self.tokens
    }

    fn read_pending(&mut self) {
        let json = self.pending.strip_prefix(b"data:").unwrap_or(&self.pending);
        if let Ok(parsed) = serde_json::from_slice::<Value>(json) {
            for event in parsed.as_array().map_or(std::slice::from_ref(&parsed), Vec::as_slice) {
                self.tokens.observe(event);
                if let Some(words) = &mut self.words {
                    words.observe(event);
                }
            }
        }
        self.pending.clear();
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn all_four_apis_count_alike() {
        let streams = [
            vec![
                json!({"usage": {"prompt_tokens": 100, "completion_tokens": 5, "total_tokens": 120, "prompt_tokens_details": {"cached_tokens": 60}}}),
            ],
            vec![
                json!({"usage": {"prompt_tokens": 100, "completion_tokens": 20, "prompt_tokens_details": {"cached_tokens": 60}}}),
            ],
            vec![
                json!({"response": {"usage": {"input_tokens": 100, "output_tokens": 20, "input_tokens_details": {"cached_tokens": 60}}}}),
            ],
            vec![
                json!({"message": {"usage": {"input_tokens": 30, "cache_read_input_tokens": 60, "cache_creation_input_tokens": 10, "output_tokens": 1}}}),
                json!({"usage": {"output_tokens": 20}}),
            ],
            vec![
                json!({"usageMetadata": {"promptTokenCount": 100, "candidatesTokenCount": 2}}),
                json!({"usageMetadata": {"promptTokenCount": 100, "cachedContentTokenCount": 60, "candidatesTokenCount": 15, "thoughtsTokenCount": 5}}),
            ],
        ];
        for events in streams {
            let mut tokens = Tokens::default();
            events.iter().for_each(|event| tokens.observe(event));
            assert_eq!(
                (tokens.input, tokens.cached, tokens.output),
                (Some(100), Some(60), Some(20))
            );
        }
    }
}
