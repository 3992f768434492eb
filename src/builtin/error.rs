//! Why the built-in agent could not start or report. What goes wrong with an item is in its report.

use std::io;
use std::path::Path;

use serde::de::DeserializeOwned;

use super::mcp_session::McpError;
use crate::agent::provider::client::ClientError;

#[derive(Debug, thiserror::Error)]
pub enum BuiltinError {
    #[error("base_url is not an http or https URL")]
    BaseUrl,
    #[error("{what} cannot be read: {source}")]
    Json { what: &'static str, source: serde_json::Error },
    #[error("the MCP server {name} does not start: {source}")]
    Server { name: String, source: McpError },
    #[error(transparent)]
    Client(#[from] ClientError),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// `what` names the input in the error.
pub fn parse_json<T: DeserializeOwned>(what: &'static str, json: &[u8]) -> Result<T, BuiltinError> {
    serde_json::from_slice(json).map_err(|source| BuiltinError::Json { what, source })
}

pub fn read_json<T: DeserializeOwned>(what: &'static str, path: &Path) -> Result<T, BuiltinError> {
    parse_json(what, &std::fs::read(path)?)
}
