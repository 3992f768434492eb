//! Plain types that every layer shares. Nothing here touches a process or a file.

pub mod attachment;
pub mod attempt;
pub mod batch_answer;
pub mod cannot_do;
pub mod cells;
pub mod changes;
pub mod check;
pub mod code_owners;
pub mod counts;
pub mod embedded_json;
pub mod findings;
pub mod foreign_json;
pub mod git_head;
pub mod head_tail;
pub mod item;
pub mod json;
pub mod layout;
pub mod mask;
pub mod outcome;
pub mod patch;
pub mod reads;
pub mod refusal;
pub mod request;
pub mod review;
pub mod review_answer;
pub mod schema;
mod schema_mistakes;
pub mod secret;
pub mod template;
pub mod text;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub const TOOL: &str = "run_parallel_subagents";

/// A call with this key in its `_meta` is checked and logged, and launches nothing.
pub const RECORD_ONLY: &str = "parallel-subagents/record-only";

/// What a subagent may do. Each level includes the one before.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Access {
    #[default]
    Read,
    Edit,
    Run,
}

/// For `skip_serializing_if`.
pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// The name under which a unit variant is stored, so that text and JSON never disagree.
pub fn wire_name(variant: impl Serialize) -> String {
    match serde_json::to_value(variant) {
        Ok(serde_json::Value::String(name)) => name,
        _ => String::new(),
    }
}

/// 128 bits of SHA-256, in hexadecimal.
pub fn digest(bytes: &[u8]) -> String {
    use sha2::Digest;
    sha2::Sha256::digest(bytes)[..16].iter().map(|byte| format!("{byte:02x}")).collect()
}
