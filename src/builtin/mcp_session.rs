//! An MCP server as a child process, called through rmcp by code that has no runtime.

use std::io;
use std::process::{Command, Stdio};
use std::time::Duration;

use rmcp::model::{
    CallToolRequestParams, CallToolResult, ClientCapabilities, ClientConfig, ContentBlock,
    EmbeddedResource, Implementation, ProtocolVersion, ResourceContents, Tool,
};
use rmcp::service::{ClientInitializeError, RunningService};
use rmcp::{RoleClient, ServiceError, ServiceExt};
use serde_json::Value;
use tokio::process::Child;
use tokio::runtime::Runtime;
use tokio::time::timeout;

use crate::sys::tree;

const START_TIMEOUT: Duration = Duration::from_secs(30);
const EXIT_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Debug, thiserror::Error)]
pub enum McpError {
    #[error(transparent)]
    Spawn(#[from] io::Error),
    #[error("the server did not answer {method} within {limit:?}")]
    Timeout { method: &'static str, limit: Duration },
    #[error("the server ended before it answered {0}")]
    Ended(&'static str),
    #[error("{method} failed: {cause}")]
    Failed { method: &'static str, cause: String },
}

pub struct Session {
    service: RunningService<RoleClient, ClientConfig>,
    server: ServerProcess,
}

impl Session {
    pub fn start(command: Command, client_name: &str) -> Result<Self, McpError> {
        let mut server = ServerProcess::spawn(command)?;
        let pipes = server.child.stdout.take().zip(server.child.stdin.take());
        let method = "initialize";
        let client = Implementation::new(client_name, env!("CARGO_PKG_VERSION"));
        let handshake = ClientConfig::new(ClientCapabilities::default(), client)
            .with_protocol_version(ProtocolVersion::LATEST_WITH_INITIALIZE)
            .serve(pipes.ok_or(McpError::Ended(method))?);
        let service =
            server.wait_for(method, START_TIMEOUT, handshake)?.map_err(|error| match error {
                ClientInitializeError::ConnectionClosed(_)
                | ClientInitializeError::TransportError { .. } => McpError::Ended(method),
                error => McpError::Failed { method, cause: error.to_string() },
            })?;
        Ok(Self { service, server })
    }

    pub fn server_version(&self) -> Option<String> {
        Some(self.service.peer_info()?.server_info.as_ref()?.version.clone())
    }

    pub fn instructions(&self) -> Option<String> {
        self.service.peer_info()?.instructions.clone()
    }

    pub fn list_tools(&self) -> Result<Vec<Tool>, McpError> {
        self.request("tools/list", START_TIMEOUT, self.service.list_all_tools())
    }

    pub fn call_tool(
        &self,
        call: CallToolRequestParams,
        limit: Duration,
    ) -> Result<CallToolResult, McpError> {
        self.request("tools/call", limit, self.service.call_tool(call))
    }

    fn request<T>(
        &self,
        method: &'static str,
        limit: Duration,
        response: impl Future<Output = Result<T, ServiceError>>,
    ) -> Result<T, McpError> {
        self.server.wait_for(method, limit, response)?.map_err(|error| match error {
            ServiceError::TransportClosed | ServiceError::TransportSend(_) => {
                McpError::Ended(method)
            }
            ServiceError::McpError(error) => {
                McpError::Failed { method, cause: error.message.into() }
            }
            error => McpError::Failed { method, cause: error.to_string() },
        })
    }
}

impl Drop for Session {
    /// Closes the server's input, which asks it to exit.
    fn drop(&mut self) {
        // If closing fails, dropping the `ServerProcess` kills the server.
        let _ = self.server.runtime.block_on(self.service.close_with_timeout(EXIT_TIMEOUT));
    }
}

struct ServerProcess {
    child: Child,
    runtime: Runtime,
}

impl ServerProcess {
    fn spawn(mut command: Command) -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let child = runtime.block_on(async { tokio::process::Command::from(command).spawn() })?;
        Ok(Self { child, runtime })
    }

    fn wait_for<T>(
        &self,
        method: &'static str,
        limit: Duration,
        response: impl Future<Output = T>,
    ) -> Result<T, McpError> {
        let answered = self.runtime.block_on(async { timeout(limit, response).await });
        answered.map_err(|_| McpError::Timeout { method, limit })
    }
}

impl Drop for ServerProcess {
    fn drop(&mut self) {
        self.runtime.block_on(async {
            if timeout(EXIT_TIMEOUT, self.child.wait()).await.is_err()
                && let Some(pid) = self.child.id()
            {
                tree::kill_tree(pid);
                // The wait only reaps the killed process.
                let _ = self.child.wait().await;
            }
        });
    }
}

/// Arguments that are no JSON object count as none.
pub fn tool_call(name: &str, arguments: &Value) -> CallToolRequestParams {
    CallToolRequestParams::new(name.to_owned())
        .with_arguments(arguments.as_object().cloned().unwrap_or_default())
}

/// What a tool's result says in words.
pub fn text_of(result: &CallToolResult) -> String {
    let words = |block: &ContentBlock| match block {
        ContentBlock::Text(content) => content.text.clone(),
        ContentBlock::Resource(EmbeddedResource {
            resource: ResourceContents::TextResourceContents { text, .. },
            ..
        }) => text.clone(),
        ContentBlock::ResourceLink(link) => link.uri.clone(),
        _ => "[content that is not text was left out]".into(),
    };
    match &result.structured_content {
        Some(value) if result.content.is_empty() => value.to_string(),
        _ => result.content.iter().map(words).collect::<Vec<_>>().join("\n"),
    }
}
