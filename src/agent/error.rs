//! Why an agent cannot be used as it is configured.

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;

use super::mcp_servers::McpServerError;
use super::preset;
use crate::config::ConfigError;
use crate::config::credentials::CredentialError;
use crate::domain::refusal::Refusal;
use crate::domain::text::{list, shorten};
use crate::sys::confine;

#[derive(Debug, thiserror::Error)]
pub enum AgentError {
    #[error("no agent is configured, and no known agent CLI is on PATH")]
    NoAgents,
    #[error("there is no default agent")]
    NoDefault { usable: Vec<String> },
    #[error("there is no agent {:?}", shorten(name, 80))]
    Unknown { name: String, usable: Vec<String> },
    #[error("the program {0} is missing or not executable")]
    ProgramMissing(String),
    #[error("the program {program:?} is not on PATH ({})", path.display())]
    ProgramNotOnPath { program: String, path: OsString },
    #[error(transparent)]
    OwnExecutable(io::Error),
    #[error("{source}")]
    Credential { agent: String, name: String, source: CredentialError },
    #[error("{source}")]
    Setting { agent: String, source: SettingError },
}

/// A fault in one agent's table of the config.
#[derive(Debug, thiserror::Error)]
pub enum SettingError {
    #[error("the agent has neither a preset nor a command")]
    NoCommand,
    #[error("the acp preset has no program of its own")]
    AcpWithoutCommand,
    #[error(
        "an ACP agent with these credentials cannot be told an endpoint, so its key could go to another"
    )]
    AcpEndpoint,
    #[error(transparent)]
    Format(serde_json::Error),
    #[error("there is no preset {0:?}")]
    UnknownPreset(String),
    #[error(transparent)]
    PresetFile(Box<ConfigError>),
    #[error("this agent has no way to enforce a list of tools")]
    ToolsUnenforceable,
    #[error("the preset has no tool {tool:?}")]
    UnknownTool { tool: String, known: Vec<String> },
    #[error(transparent)]
    McpServer(McpServerError),
    #[error("confinement is required, and {}", confine::UNAVAILABLE)]
    NoConfinement,
    #[error("the program {0:?} is missing or not executable")]
    LauncherMissing(String),
    #[error("this API takes its key from {wanted}, and the agent has only {given}")]
    KeyOfOtherApi { wanted: &'static str, given: String },
    #[error(
        "api, max_turns, max_output_tokens, reasoning_effort, stream and extra_body are settings of the builtin preset alone"
    )]
    BuiltinOnly,
    #[error("the relay cannot tell which variable holds this agent's key")]
    RelayKeyUnknown,
    /// `implied_by` is a credential that would give the agent its usual endpoint.
    #[error("the agent has no endpoint")]
    NoEndpoint { needed_by: &'static str, implied_by: Option<String> },
    /// The URL is not quoted, since it may hold a password.
    #[error("base_url is not an http or https URL without a login or a query")]
    BadUrl { needed_by: &'static str },
    #[error("with no endpoint, this CLI would send {key} to its own maker")]
    KeyNeedsEndpoint { key: String },
    #[error(
        "{variable} says that {key} is for another endpoint than the one this agent would send it to"
    )]
    KeyOfOtherEndpoint { key: &'static str, variable: &'static str },
    #[error(
        "the CLI's own settings send the key to an endpoint, and with this model it would go to the vendor"
    )]
    StoredEndpoint,
    #[error("the agent's key is for {meant}, and this model would take it to {other}")]
    OtherVendor { meant: String, other: String },
    #[error("{setting} in {} chooses a provider, and a subagent does not load that file, so it would use another account", file.display())]
    UnusedProvider { file: PathBuf, setting: String },
}

const BUILTIN_FLAGS: &str =
    "--agent builtin --model claude-haiku-4-5 --credential ANTHROPIC_API_KEY";

impl AgentError {
    /// The built-in agent has a key for each vendor, and the missing one is that of its model.
    pub fn for_model(mut self, model: Option<&str>) -> Self {
        if let Self::Setting {
            source: SettingError::NoEndpoint { needed_by: "base_url", implied_by: Some(key) },
            ..
        } = &mut self
            && model.is_some_and(|model| model.starts_with("claude"))
        {
            *key = "ANTHROPIC_API_KEY".into();
        }
        self
    }

    /// The argument or config key at fault.
    pub fn field(&self) -> String {
        match self {
            Self::Credential { agent, name, .. } => format!("credential {name} of agent {agent}"),
            Self::Setting { agent, source } => match source.key() {
                Some(key) => format!("agents.{agent}.{key}"),
                None => format!("agents.{agent}"),
            },
            _ => "agent".into(),
        }
    }

    pub fn fix(&self) -> String {
        let presets = || preset::with_programs().collect::<Vec<_>>().join(", ");
        match self {
            Self::NoAgents => format!(
                "With a key in ANTHROPIC_API_KEY, add `{BUILTIN_FLAGS}` to `run`, or to `install HOST` for a host. For OpenAI, use OPENAI_API_KEY and gpt-5-mini. Or install one of {}.",
                presets().replace(", builtin", "")
            ),
            Self::NoDefault { usable } => {
                format!("Name one of {}, or set default_agent in the config.", list(usable, 400))
            }
            Self::Unknown { usable, .. } if usable.is_empty() => {
                format!("Define it in the config file, or set PARALLEL_AGENT to one of {}.", presets())
            }
            Self::Unknown { usable, .. } => format!("Use one of: {}.", list(usable, 400)),
            Self::ProgramMissing(_) | Self::ProgramNotOnPath { .. } => {
                r#"Install it, or give its full path in the config: command = ["/path/to/program"]."#.into()
            }
            Self::OwnExecutable(error) => Refusal::internal(error).fix,
            Self::Credential { .. } => {
                "Set it in the `env` entry of the host's MCP config, or correct its source in the config file. Nothing was launched.".into()
            }
            Self::Setting { source, .. } => source.fix(),
        }
    }
}

impl SettingError {
    pub fn of(self, agent: &str) -> AgentError {
        AgentError::Setting { agent: agent.to_owned(), source: self }
    }

    fn key(&self) -> Option<&'static str> {
        Some(match self {
            Self::NoCommand | Self::AcpWithoutCommand => "command",
            Self::AcpEndpoint => "base_url",
            Self::Format(_) => "format",
            Self::UnknownPreset(_) => "preset",
            Self::PresetFile(_) => "preset_file",
            Self::ToolsUnenforceable | Self::UnknownTool { .. } => "tools",
            Self::McpServer(_) => "mcp_servers",
            Self::NoConfinement => "confine",
            Self::LauncherMissing(_) => "launcher",
            Self::KeyOfOtherApi { .. } => "api",
            Self::RelayKeyUnknown => "relay",
            Self::NoEndpoint { needed_by, .. } | Self::BadUrl { needed_by } => needed_by,
            Self::KeyNeedsEndpoint { .. }
            | Self::KeyOfOtherEndpoint { .. }
            | Self::StoredEndpoint
            | Self::UnusedProvider { .. } => "base_url",
            Self::OtherVendor { .. } => "model",
            Self::BuiltinOnly => return None,
        })
    }

    fn fix(&self) -> String {
        match self {
            Self::NoCommand => "Give it one.".into(),
            Self::AcpWithoutCommand => {
                r#"Give the agent a command in the config, such as command = ["gemini", "--acp"]."#.into()
            }
            Self::AcpEndpoint => {
                "Remove base_url and relay, and set the endpoint in the agent's own way, under `env`.".into()
            }
            Self::Format(_) => "Correct it in the config.".into(),
            Self::UnknownPreset(_) => format!("Use one of: {}.", preset::names().join(", ")),
            Self::PresetFile(_) => "Correct that file.".into(),
            Self::ToolsUnenforceable => "Remove the key.".into(),
            Self::UnknownTool { known, .. } => format!("Choose from: {}.", known.join(", ")),
            Self::McpServer(error) => error.fix().into(),
            Self::NoConfinement => {
                "Use a system that has it, or set confine = true to run without it where need be."
                    .into()
            }
            Self::LauncherMissing(_) => "Install it, or put it on the server's PATH.".into(),
            Self::KeyOfOtherApi { wanted, .. } => {
                format!("Name the credential {wanted}, or change api.")
            }
            Self::BuiltinOnly => "Remove them.".into(),
            Self::RelayKeyUnknown => "Give the agent exactly one credential.".into(),
            Self::NoEndpoint { implied_by: Some(key), .. } => {
                format!("Set base_url or PARALLEL_BASE_URL, or name the credential {key}: `--credential {key}`, or PARALLEL_CREDENTIALS={key}.")
            }
            Self::NoEndpoint { .. } => "Set base_url or PARALLEL_BASE_URL.".into(),
            Self::KeyNeedsEndpoint { .. } | Self::KeyOfOtherEndpoint { .. } | Self::StoredEndpoint => {
                "Set base_url or PARALLEL_BASE_URL to the endpoint that the key is for.".into()
            }
            Self::OtherVendor { meant, other } => {
                format!("Use a model of {meant}, or an agent with a key and a model of {other}.")
            }
            Self::UnusedProvider { setting, .. } => format!(
                "Set base_url to that provider's and name its key, or set {setting} in the agent's `args`."
            ),
            Self::BadUrl { .. } => "Write it as http://127.0.0.1:8080/v1.".into(),
        }
    }
}

impl From<AgentError> for Refusal {
    fn from(error: AgentError) -> Self {
        match error {
            AgentError::OwnExecutable(error) => Self::internal(error),
            error => Self::new(error.field(), &error, error.fix()),
        }
    }
}
