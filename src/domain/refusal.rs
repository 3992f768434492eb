//! A request that was turned down before anything was launched.

use std::fmt::Display;

#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[error("{field}: {cause}. {fix}")]
pub struct Refusal {
    pub field: String,
    pub cause: String,
    pub fix: String,
}

impl Refusal {
    pub fn new(field: impl Display, cause: impl Display, fix: impl Display) -> Self {
        Self { field: field.to_string(), cause: cause.to_string(), fix: fix.to_string() }
    }

    pub fn internal(cause: impl Display) -> Self {
        Self::new("internal error", cause, "This is a bug in parallel-subagents; please report it.")
    }
}
