//! The MCP servers that the built-in agent uses as an experiment's host.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};

use super::call::{Call, CallResult, ToolError};
use super::mcp_client::{Client, text_of};
use crate::domain::RECORD_ONLY;

/// The trial's own time limit comes first.
const CALL_LIMIT: Duration = Duration::from_secs(24 * 3600);

pub type Secrets = BTreeMap<String, String>;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Config {
    mcp_servers: BTreeMap<String, Entry>,
}

#[derive(Deserialize)]
struct Entry {
    command: String,
    args: Vec<String>,
    env: BTreeMap<String, String>,
}

#[derive(Default)]
pub struct Servers {
    running: Vec<(Client, Vec<Value>)>,
    pub instructions: String,
    records_only: bool,
}

impl Servers {
    /// A server gets a secret only through a `${NAME}` in its entry.
    pub fn start(config: &Path, secrets: &Secrets, records_only: bool) -> io::Result<Self> {
        let config: Config = serde_json::from_slice(&std::fs::read(config)?)?;
        let mut servers = Self { records_only, ..Self::default() };
        for entry in config.mcp_servers.into_values() {
            let mut command = Command::new(&entry.command);
            command.args(&entry.args).envs(entry.env.iter().map(|(name, value)| {
                let named =
                    value.strip_prefix("${").and_then(|rest| secrets.get(rest.strip_suffix('}')?));
                (name, named.unwrap_or(value))
            }));
            let mut client = Client::start(&mut command, "builtin")?;
            servers
                .instructions
                .extend(client.info["instructions"].as_str().map(|text| format!("{text}\n")));
            let tools = client.list_tools()?;
            servers.running.push((client, tools));
        }
        Ok(servers)
    }

    pub fn tools(&self) -> impl Iterator<Item = &Value> {
        self.running.iter().flat_map(|(_, tools)| tools)
    }

    /// `None` if no server has that tool.
    pub fn call(&mut self, call: &Call) -> Option<CallResult> {
        let lists_it = |tools: &[Value]| tools.iter().any(|tool| tool["name"] == call.name);
        let (client, _) = self.running.iter_mut().find(|(_, tools)| lists_it(tools))?;
        let arguments = if call.arguments.is_object() { &call.arguments } else { &json!({}) };
        let mut params = json!({ "name": call.name, "arguments": arguments });
        if self.records_only {
            params["_meta"] = json!({ RECORD_ONLY: true });
        }
        Some(match client.request("tools/call", params, CALL_LIMIT) {
            Ok(result) if result["isError"] == true => Err(ToolError::Failed(text_of(&result))),
            Ok(result) => Ok(text_of(&result)),
            Err(error) => Err(error.into()),
        })
    }
}
