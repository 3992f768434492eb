//! Checking an agent's MCP servers, and resolving their credentials.

use std::collections::BTreeMap;
use std::path::Path;

use super::variables::unmasked_warning;
use crate::agent::environment;
use crate::agent::error::{AgentError, SettingError};
use crate::agent::mcp_servers::{MAX_NAME_BYTES, McpServer, McpServerError};
use crate::agent::spec::AgentSpec;
use crate::config::{self, AgentConfig, McpServerConfig, PROGRAM, Settings, VariableName};
use crate::sys::files::find_program;

pub fn add(
    agent: &mut AgentSpec,
    agent_name: &str,
    config: &AgentConfig,
    settings: &Settings,
    warnings: &mut Vec<String>,
) -> Result<(), AgentError> {
    for (name, given) in &config.mcp_servers {
        let mut server = checked_server(agent, name, given, settings)
            .map_err(|error| SettingError::McpServer(error).of(agent_name))?;
        for (VariableName(variable), source) in &given.credentials {
            let secret = source.resolve(variable, &settings.config_dir).map_err(|error| {
                let name = format!("{variable} (from {source}, for the MCP server {name})");
                AgentError::Credential { agent: agent_name.to_owned(), name, source: error }
            })?;
            warnings.extend(unmasked_warning(variable, &secret));
            server.credentials.insert(variable.clone(), secret);
        }
        agent.mcp_servers.insert(name.clone(), server);
    }
    Ok(())
}

fn checked_server(
    agent: &AgentSpec,
    name: &str,
    config: &McpServerConfig,
    settings: &Settings,
) -> Result<McpServer, McpServerError> {
    let rules = agent.preset_or_default().mcp.as_ref().ok_or(McpServerError::Unsupported)?;
    if rules.needs_key && agent.given_key().is_none() && agent.base_url.is_none() {
        return Err(McpServerError::NeedsKey);
    }
    if name.len() > MAX_NAME_BYTES
        || !name.starts_with(|c: char| c.is_ascii_alphabetic())
        || !name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
    {
        return Err(McpServerError::BadName);
    }
    let (program, args) =
        config.command.split_first().ok_or_else(|| McpServerError::NoCommand(name.into()))?;
    let server = McpServer {
        program: config::resolve_program(program, &settings.config_dir),
        args: args.to_vec(),
        env: config.env.iter().map(|(name, value)| (name.0.clone(), value.clone())).collect(),
        credentials: BTreeMap::new(),
        tools: config.tools.clone(),
    };
    let path = server.env.get("PATH").map_or_else(environment::search_path, Into::into);
    let found = find_program(&server.program, &path);
    if is_this_program(&server, found.as_deref()) {
        return Err(McpServerError::Recursion(name.into()));
    }
    if found.is_none() && !agent.is_remote() {
        return Err(McpServerError::ProgramMissing {
            server: name.into(),
            program: server.program,
        });
    }
    Ok(server)
}

/// Recognises this program by name, through a link, or as the package of `npx` and its like. A copy
/// behind a script is missed here, and then refuses every call itself.
fn is_this_program(server: &McpServer, found: Option<&Path>) -> bool {
    let real = |path: &Path| path.canonicalize().ok();
    let own = std::env::current_exe().ok().as_deref().and_then(real);
    let package = server.args.iter().find(|arg| !arg.starts_with('-'));
    Path::new(&server.program).ends_with(PROGRAM)
        || (own.is_some() && found.and_then(real) == own)
        || package.is_some_and(|arg| arg.split(['@', '=']).next() == Some(PROGRAM))
}
