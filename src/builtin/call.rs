//! A model's call of a tool, and what comes of it.

use std::io;

use serde_json::Value;

use super::mcp_session::McpError;

/// A result is cut to this size, since it goes into every later request.
pub const MAX_RESULT_BYTES: usize = 32 << 10;

pub struct Call {
    pub id: String,
    pub name: String,
    /// `Null` if the model sent something that is not JSON.
    pub arguments: Value,
}

/// The model is shown these messages.
#[derive(Debug, thiserror::Error)]
pub enum ToolError {
    #[error("there is no such tool")]
    Unknown,
    #[error("that tool is not allowed in this run")]
    NotAllowed,
    #[error("{0} is outside the project")]
    Outside(String),
    #[error("{0} belongs to git")]
    Repository(String),
    #[error(
        "{0} is a secret file, which this agent may read only if its `readable` setting names it"
    )]
    Hidden(String),
    #[error("wrong arguments: {0}")]
    Arguments(#[from] serde_json::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Server(#[from] McpError),
    #[error("{0}")]
    Failed(String),
}

impl ToolError {
    pub fn is_denial(&self) -> bool {
        matches!(self, Self::NotAllowed | Self::Outside(_) | Self::Repository(_) | Self::Hidden(_))
    }
}

pub type CallResult = Result<String, ToolError>;

/// The result as text, for an API that has no flag for an error.
pub fn result_text(result: &CallResult) -> String {
    result.as_ref().map_or_else(|error| format!("Error: {error}"), String::clone)
}
