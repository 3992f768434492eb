//! Whether a reply is whole. Half an answer must not pass for one, and half a call must not run.

use serde_json::Value;

use crate::agent::json::elements;
use crate::agent::provider::errors::OVERFLOW;
use crate::domain::outcome::{Failure, Reason};

/// No server's usual context window is smaller, so a lower count is not that of a cut.
const MIN_CONTEXT_TOKENS: u64 = 2000;

#[derive(Debug, PartialEq)]
pub enum Ending {
    /// An answer, or calls to run.
    Complete,
    /// The provider wants the reply back, to go on with it.
    Paused,
    /// The model refused, in these words.
    Refused(String),
    /// Any other ending, in the provider's word, which is empty if the provider gave none.
    Incomplete(String),
    /// The server read this many tokens, and the prompt has more.
    PromptTruncated(u64),
}

impl Ending {
    pub fn is_missing(&self) -> bool {
        matches!(self, Self::Incomplete(word) if word.is_empty())
    }

    pub fn failure(&self) -> Option<Failure> {
        let failed = |detail: String| Failure::new(Reason::AgentError, detail);
        let too_large = |detail: String| Failure::too_large(Reason::AgentError, detail);
        let refused = |why| Failure::declined(Reason::AgentError, format!("refused: {why}"));
        Some(match self {
            Self::Complete | Self::Paused => return None,
            Self::Refused(words) => refused(format!("the model declined\n{words}")),
            Self::PromptTruncated(tokens) => too_large(format!(
                "{OVERFLOW}: the server cut the prompt to {tokens} tokens. Give it a larger context window (for Ollama, OLLAMA_CONTEXT_LENGTH)"
            )),
            Self::Incomplete(word) => match word.as_str() {
                "length" | "max_tokens" | "max_output_tokens" => too_large(format!(
                    "cut off: the reply ended with {word:?}, at the output limit (max_output_tokens), which counts thinking too"
                )),
                "model_context_window_exceeded" => {
                    too_large(format!("{OVERFLOW}: the reply ended with {word:?}"))
                }
                "content_filter" | "refusal" => {
                    refused(format!("the provider stopped the reply with {word:?}"))
                }
                "" => failed("not whole: the reply gave no reason for its end".into()),
                _ => failed(format!("not whole: the reply ended with {word:?}")),
            },
        })
    }
}

/// Some local servers drop what does not fit and answer all the same. The only sign is a count of
/// tokens that is too low for what they were sent.
pub fn is_prompt_truncated(messages: &[Value], tokens_read: u64) -> bool {
    // A template may rightly leave out the model's own earlier reasoning.
    let sent = messages.iter().filter(|item| item["role"] != "assistant");
    let mut texts = Vec::new();
    sent.filter(|item| item["type"] != "reasoning").for_each(|item| gather(item, &mut texts));
    let mut words = 0;
    let mut bytes = 0;
    for word in texts.iter().flat_map(|text| text.split_whitespace()) {
        words += u64::from(word.contains(char::is_alphanumeric));
        bytes += word.len() as u64;
    }
    // A word takes a token at least. Five bytes nearly always do, which is enough where the count
    // is also just the size of a window.
    let fills_window = (11..21).any(|power| tokens_read.abs_diff(1 << power) <= 4);
    tokens_read >= MIN_CONTEXT_TOKENS
        && tokens_read < if fills_window { words.max(bytes / 5) } else { words }
}

fn gather<'a>(value: &'a Value, texts: &mut Vec<&'a str>) {
    texts.extend(value.as_str());
    let inner = ["content", "text", "output"].into_iter().filter_map(|key| value.get(key));
    inner.chain(elements(value)).for_each(|inner| gather(inner, texts));
}
