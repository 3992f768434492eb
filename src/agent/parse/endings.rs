//! The endings that mean a whole answer. Any other, known or not, is a failure that names it.

use crate::domain::outcome::{Failure, Reason};

/// Claude Code's `stop_reason`. With a schema, `tool_use` is whole too.
pub const CLAUDE: &[&str] = &["end_turn", "stop_sequence"];
/// A result record's `subtype` and `terminal_reason`.
pub const RESULT: &[&str] = &["success", "completed"];
/// Gemini CLI and OpenCode have one word for a whole answer.
pub const STOP: &[&str] = &["stop"];
/// Any provider's own word, as Qwen Code and OpenHands log it and the relay sees it. An agent may
/// answer through a tool.
#[rustfmt::skip]
pub const ANY_PROVIDER: &[&str] = &[
    "stop", "end_turn", "stop_sequence", "complete", "completed", "eos", "eos_token",
    "tool_calls", "tool_call", "tool_use", "function_call",
];

const AT_OUTPUT_LIMIT: &[&str] = &["length", "max_tokens", "max_output_tokens"];

pub fn check(ending: &str, whole: &[&str]) -> Option<Failure> {
    let is_among = |names: &[&str]| names.iter().any(|name| name.eq_ignore_ascii_case(ending));
    if is_among(whole) {
        None
    } else if is_among(AT_OUTPUT_LIMIT) {
        let detail = format!("the answer was cut off at the model's output limit ({ending})");
        Some(Failure::too_large(Reason::AgentError, detail))
    } else {
        let detail = format!("the answer is not known to be whole: it ended with {ending:?}");
        Some(Failure::new(Reason::AgentError, detail))
    }
}
