//! The MCP servers that an agent is given, and how its CLI is told of them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::config::PROGRAM;
use crate::domain::secret::Secret;

/// The first argument of the process that a CLI starts in a server's place.
pub const BRIDGE_COMMAND: &str = "__mcp-bridge";
/// The name of the keeper's socket, in the attempt's state folder.
pub const SOCKET: &str = "mcp";

/// A server's name becomes part of each tool's name, which providers limit to 64 bytes.
pub const MAX_NAME_BYTES: usize = 24;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct McpServer {
    pub program: String,
    pub args: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub credentials: BTreeMap<String, Secret>,
    pub tools: Option<Vec<String>>,
}

/// A preset's `[mcp]`.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rules {
    /// Under a login, the CLI reads no settings but the user's.
    pub needs_key: bool,
    /// Texts that are filled in once for each server.
    pub each: BTreeMap<String, String>,
}

#[derive(Debug, thiserror::Error)]
pub enum McpServerError {
    #[error("this agent has no way to take MCP servers")]
    Unsupported,
    #[error(
        "under a login or a cloud account, this CLI takes MCP servers only from your own settings"
    )]
    NeedsKey,
    #[error("a server's name has at most {MAX_NAME_BYTES} letters, digits, - and _")]
    BadName,
    #[error("the server {0} has an empty command")]
    NoCommand(String),
    #[error("the server {0} is {PROGRAM} itself, and a subagent may not start subagents")]
    Recursion(String),
    #[error("the program {program:?} of the server {server} is missing or not executable")]
    ProgramMissing { server: String, program: String },
}

impl McpServerError {
    pub fn fix(&self) -> &'static str {
        match self {
            Self::Unsupported => {
                "Remove them, or use an agent with a preset that has an [mcp] table."
            }
            Self::NeedsKey => "Name a key for the agent, or use another preset.",
            Self::BadName => "Rename it, starting with a letter.",
            Self::NoCommand(_) => r#"Write it as command = ["program", "argument"]."#,
            Self::Recursion(_) => "Remove it.",
            Self::ProgramMissing { .. } => "Install it, or give its full path.",
        }
    }
}
