//! The credentials of all configured agents, as far as they can be read without running a command.

use super::catalog::Catalog;
use super::spec::AgentSpec;
use crate::config::credentials::{self, CredentialSource};
use crate::config::{self, AgentConfig, Settings, VariableName};
use crate::domain::Access;
use crate::domain::mask::{MIN_KEY_BYTES, Masker};
use crate::domain::secret::Secret;

/// Masks the messages that are written before a call's agents are known.
pub fn masker(settings: &Settings) -> Masker {
    masker_of(&values(settings))
}

pub fn masker_of(values: &[(String, Secret)]) -> Masker {
    Masker::new(values.iter().map(|(name, value)| (name, value))).unwrap_or_default()
}

/// A placeholder such as `ollama` is an ordinary word too, so it is told apart from a real key.
pub fn is_real(value: &Secret) -> bool {
    value.expose().len() >= MIN_KEY_BYTES
}

/// A credential that cannot be read is left out.
pub fn values(settings: &Settings) -> Vec<(String, Secret)> {
    let key_names = key_names(settings);
    let is_key = |name: &VariableName| key_names.contains(&name.0);
    let mut values = Vec::new();
    let flagged =
        AgentConfig { credentials: settings.flag_credentials.sources(), ..AgentConfig::default() };
    for agent in settings.agents.values().chain([&settings.default_agent_extras, &flagged]) {
        let of_servers = agent.mcp_servers.values().flat_map(|server| &server.credentials);
        for (VariableName(name), source) in agent.credentials.iter().chain(of_servers) {
            if reads_without_blocking(source, settings) {
                values.push((name, source.resolve(name, &settings.config_dir)));
            }
        }
        for VariableName(name) in agent.pass_env.iter().filter(|name| is_key(name)) {
            values.push((name, credentials::checked(&std::env::var(name).unwrap_or_default())));
        }
        for (name, value) in &agent.env {
            if is_key(name) && value.len() >= MIN_KEY_BYTES {
                values.push((&name.0, credentials::checked(value)));
            }
        }
    }
    values.into_iter().filter_map(|(name, value)| Some((name.clone(), value.ok()?))).collect()
}

/// A command or a pipe may wait for its user to unlock it.
fn reads_without_blocking(source: &CredentialSource, settings: &Settings) -> bool {
    match source {
        CredentialSource::Env(_) => true,
        CredentialSource::File(path) | CredentialSource::EnvFile(path) => {
            config::resolve_path(path, &settings.config_dir).is_file()
        }
        CredentialSource::Command(_) => false,
    }
}

/// The variables that the agents' presets take a key from.
fn key_names(settings: &Settings) -> Vec<String> {
    let catalog = Catalog::new(settings, None);
    let mut names = Vec::new();
    for name in catalog.names() {
        if let Ok(config) = catalog.config(&name)
            && let Ok(agent) = AgentSpec::without_variables(&name, &config, Access::Read, settings)
        {
            names.extend(agent.preset_or_default().secret_names().map(str::to_owned));
        }
    }
    names
}
