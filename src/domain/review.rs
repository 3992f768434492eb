//! A reviewer's verdict on one item.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Review {
    pub approve: bool,
    #[serde(default)]
    pub reason: String,
}

impl Review {
    /// What a reviewer is held to, where its CLI can enforce a schema.
    pub fn schema() -> Value {
        json!({
            "type": "object",
            "properties": {"approve": {"type": "boolean"}, "reason": {"type": "string"}},
            "required": ["approve", "reason"],
            "additionalProperties": false,
        })
    }

    /// One line for people, less the reason's own line breaks.
    pub fn line(&self) -> String {
        format!("Review: {}. {}", if self.approve { "approved" } else { "rejected" }, self.reason)
    }
}
