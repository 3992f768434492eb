//! The keys of one `[agents.NAME]` table.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::path::PathBuf;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use super::credentials::CredentialSource;
use super::launcher::Launcher;
use super::mcp_server::McpServerConfig;
use super::variable::VariableName;
use crate::domain::attachment::Medium;

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct AgentConfig {
    /// A bundled preset, such as claude or builtin.
    pub preset: Option<String>,
    /// A preset of your own.
    pub preset_file: Option<PathBuf>,
    /// Any program, with the prompt on stdin and the answer on stdout. With a preset, its program.
    pub command: Vec<String>,
    /// Arguments that follow the preset's own.
    pub args: Vec<String>,
    /// How stdout is read: text, or a preset's name.
    pub format: Option<String>,
    /// The model. A call may name another.
    pub model: Option<String>,
    /// The endpoint that its requests go to.
    pub base_url: Option<String>,
    /// A hard allow list, in the agent's own names.
    pub tools: Option<Vec<String>>,
    /// What its model takes besides text, if that is less than its preset can send.
    pub attachments: Option<Vec<Medium>>,
    /// Variables that are set for it.
    pub env: BTreeMap<VariableName, String>,
    /// The server's variables that it gets.
    pub pass_env: Vec<VariableName>,
    /// Its keys, each with its source. They are masked.
    pub credentials: BTreeMap<VariableName, CredentialSource>,
    /// The only MCP servers that it gets.
    pub mcp_servers: BTreeMap<String, McpServerConfig>,
    pub prices: Option<Prices>,
    /// The agent that gets one more attempt at an item that used up its own.
    pub escalate: Option<String>,
    /// The agent that reviews its items, in a call with `review`. By default it reviews them itself.
    pub reviewer: Option<String>,
    /// Runs it on other machines.
    #[schemars(schema_with = "super::launcher::schema")]
    pub launcher: Option<Launcher>,
    /// Gives it a throwaway token in place of its key. On by default, where the endpoint is known.
    pub relay: Option<bool>,
    /// Limits where it can write, and hides secret files. On by default.
    #[schemars(schema_with = "confine_schema")]
    pub confine: Option<Confine>,
    /// More paths that it may write to when confined.
    pub writable: Vec<PathBuf>,
    /// Secret files or folders that it may read.
    pub readable: Vec<PathBuf>,
    /// For builtin: openai (Chat Completions), responses or anthropic.
    pub api: Option<Api>,
    /// For builtin: the model's replies in one attempt. The default is 50.
    pub max_turns: Option<NonZeroU32>,
    /// For builtin: the tokens in one reply, thinking included.
    pub max_output_tokens: Option<NonZeroU32>,
    /// For builtin: none, minimal, low, medium, high, xhigh or max.
    pub reasoning_effort: Option<Effort>,
    /// For builtin: whether replies are streamed. On by default.
    pub stream: Option<bool>,
    /// For builtin: a table that is merged into each request.
    pub extra_body: Option<serde_json::Map<String, serde_json::Value>>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Api {
    #[default]
    Openai,
    Anthropic,
    Responses,
}

#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Effort {
    None,
    Minimal,
    Low,
    Medium,
    High,
    Xhigh,
    Max,
}

/// US dollars for a million tokens.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Prices {
    /// US dollars for a million input tokens.
    pub input: Price,
    /// The same for output tokens.
    pub output: Price,
    /// The same for cached tokens. The default is `input`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cached_input: Option<Price>,
    /// The same for tokens written to the cache. The default is `input`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cache_write: Option<Price>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "f64")]
pub struct Price(pub f64);

impl TryFrom<f64> for Price {
    type Error = &'static str;

    fn try_from(price: f64) -> Result<Self, Self::Error> {
        if price.is_finite() && price >= 0.0 {
            Ok(Self(price))
        } else {
            Err("expected a price of 0 or more")
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "toml::Value", into = "toml::Value")]
pub enum Confine {
    Off,
    #[default]
    IfPossible,
    Required,
}

impl TryFrom<toml::Value> for Confine {
    type Error = &'static str;

    fn try_from(value: toml::Value) -> Result<Self, Self::Error> {
        [Self::Off, Self::IfPossible, Self::Required]
            .into_iter()
            .find(|choice| toml::Value::from(*choice) == value)
            .ok_or(r#"expected true, false or "required""#)
    }
}

impl From<Confine> for toml::Value {
    fn from(confine: Confine) -> Self {
        match confine {
            Confine::Off => false.into(),
            Confine::IfPossible => true.into(),
            Confine::Required => "required".into(),
        }
    }
}

impl AgentConfig {
    /// The sources of the agent's own credentials, and of its MCP servers'.
    pub fn credential_sources(&self) -> impl Iterator<Item = &CredentialSource> {
        let of_servers = self.mcp_servers.values().flat_map(|server| server.credentials.values());
        self.credentials.values().chain(of_servers)
    }

    /// The server's own variables that this agent needs.
    pub fn variables_read(&self) -> impl Iterator<Item = &String> {
        let sources = self.credential_sources().filter_map(|source| match source {
            CredentialSource::Env(name) => Some(name),
            _ => None,
        });
        let of_launcher = self.launcher.iter().flat_map(|launcher| &launcher.pass_env);
        sources.chain(self.pass_env.iter().chain(of_launcher).map(|name| &name.0))
    }
}

fn confine_schema(_: &mut SchemaGenerator) -> Schema {
    json_schema!({ "enum": [true, false, "required"] })
}
