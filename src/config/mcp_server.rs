//! The keys of one `[agents.NAME.mcp_servers.SERVER]` table.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use super::credentials::CredentialSource;
use super::variable::VariableName;

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct McpServerConfig {
    /// A program that speaks MCP on stdin and stdout, and its arguments.
    pub command: Vec<String>,
    /// Variables that are set for it.
    #[serde(default)]
    pub env: BTreeMap<VariableName, String>,
    /// Variables that it alone gets, masked, each with its source.
    #[serde(default)]
    pub credentials: BTreeMap<VariableName, CredentialSource>,
    /// A hard allow list, in the server's own names. By default, all.
    pub tools: Option<Vec<String>>,
}
