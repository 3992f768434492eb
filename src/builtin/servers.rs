//! The MCP servers that the built-in agent uses, as a subagent or as an experiment's host.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use rmcp::model::{RequestMetaObject, Tool};
use serde::Deserialize;
use serde_json::{Value, json};

use super::call::{Call, CallResult, MAX_RESULT_BYTES, ToolError};
use super::error::{BuiltinError, read_json};
use super::mcp_session::{Session, text_of, tool_call};
use crate::domain::RECORD_ONLY;
use crate::domain::text::cut_middle;

/// The longest name that providers take for a tool.
const MAX_NAME_BYTES: usize = 64;
/// The attempt's own time limit comes first.
const CALL_TIMEOUT: Duration = Duration::from_secs(24 * 3600);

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
    #[serde(default)]
    env: BTreeMap<String, String>,
}

/// What the built-in agent is to its servers.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Role {
    /// Tools are named after their server, so that names cannot clash, and results are cut.
    #[default]
    Subagent,
    Host,
    /// The host asks a server to record each call, and to launch nothing.
    RecordingHost,
}

#[derive(Default)]
pub struct Servers {
    running: Vec<(String, Session, Vec<Tool>)>,
    role: Role,
    pub instructions: String,
}

impl Servers {
    /// A server gets a secret only through a `${NAME}` in its entry.
    pub fn start(config: &Path, secrets: &Secrets, role: Role) -> Result<Self, BuiltinError> {
        let config: Config = read_json("--mcp-config", config)?;
        let mut servers = Self { role, ..Self::default() };
        for (name, entry) in config.mcp_servers {
            let mut command = Command::new(&entry.command);
            command.args(&entry.args).envs(entry.env.iter().map(|(name, value)| {
                let named =
                    value.strip_prefix("${").and_then(|rest| secrets.get(rest.strip_suffix('}')?));
                (name, named.unwrap_or(value))
            }));
            let failed = |source| BuiltinError::Server { name: name.clone(), source };
            let session = Session::start(command, "builtin").map_err(failed)?;
            servers.instructions.extend(session.instructions().map(|text| text + "\n"));
            let tools = session.list_tools().map_err(failed)?;
            servers.running.push((name, session, tools));
        }
        Ok(servers)
    }

    /// Yields each tool with the name that the model knows it by.
    fn offered(&self) -> impl Iterator<Item = (String, &Session, &Tool)> {
        let name_of = |server: &str, tool: &Tool| match self.role {
            Role::Subagent => format!("{server}__{}", tool.name)
                .chars()
                .map(|c| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' })
                .take(MAX_NAME_BYTES)
                .collect(),
            Role::Host | Role::RecordingHost => tool.name.to_string(),
        };
        self.running.iter().flat_map(move |(server, session, tools)| {
            tools.iter().map(move |tool| (name_of(server, tool), session, tool))
        })
    }

    pub fn tools(&self) -> impl Iterator<Item = Value> {
        self.offered().map(|(name, _, tool)| {
            let mut listed = json!(tool);
            listed["name"] = name.into();
            listed
        })
    }

    /// `None` if no server has that tool.
    pub fn call(&self, call: &Call) -> Option<CallResult> {
        let (_, session, tool) = self.offered().find(|(name, ..)| *name == call.name)?;
        let limit = if self.role == Role::Subagent { MAX_RESULT_BYTES } else { usize::MAX };
        let mut request = tool_call(&tool.name, &call.arguments);
        if self.role == Role::RecordingHost {
            let mut meta = RequestMetaObject::default();
            meta.insert(RECORD_ONLY.into(), true.into());
            request.meta = Some(meta);
        }
        let result = match session.call_tool(request, CALL_TIMEOUT) {
            Ok(result) => result,
            Err(error) => return Some(Err(error.into())),
        };
        let text = cut_middle(&text_of(&result), limit).into_owned();
        Some(if result.is_error == Some(true) { Err(ToolError::Failed(text)) } else { Ok(text) })
    }
}
