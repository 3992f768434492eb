//! Each known host as data.

pub mod client;

use std::time::Duration;

/// Under the 60 s that the TypeScript SDK, and so most hosts, allow a call.
pub const UNKNOWN_HOST_WAIT: Duration = Duration::from_secs(50);

#[derive(Debug)]
pub struct Host {
    /// Also the name of its preset and of its program.
    pub name: &'static str,
    /// How its `clientInfo.name` starts.
    client: &'static str,
    /// How long a call may block under the host's default settings.
    pub wait: Duration,
}

pub const HOSTS: &[Host] = &[
    Host { name: "claude", client: "claude-code", wait: Duration::from_secs(840) },
    Host { name: "codex", client: "codex-mcp-client", wait: Duration::from_secs(270) },
    Host { name: "gemini", client: "gemini-cli", wait: Duration::from_secs(570) },
    Host { name: "opencode", client: "opencode", wait: Duration::from_secs(50) },
    Host { name: "openhands", client: "fastmcp", wait: Duration::from_secs(270) },
    Host { name: "qwen", client: "qwen-cli", wait: Duration::from_secs(570) },
];

pub fn recognise(client_name: &str) -> Option<&'static Host> {
    HOSTS.iter().find(|host| client_name.starts_with(host.client))
}
