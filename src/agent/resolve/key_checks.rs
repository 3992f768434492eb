//! Refusing a key that would go to an endpoint that it was not meant for.

use super::account::stored_endpoint;
use crate::agent::environment;
use crate::agent::error::SettingError;
use crate::agent::relaying::vendor_of;
use crate::agent::spec::AgentSpec;
use crate::config::{AgentConfig, Settings, VariableName};

/// Many vendors' keys are kept under these names, with the vendor's address beside them.
const ENDPOINT_VARIABLES: &[(&str, &[&str])] = &[
    ("OPENAI_API_KEY", &["OPENAI_BASE_URL", "OPENAI_API_BASE"]),
    ("ANTHROPIC_API_KEY", &["ANTHROPIC_BASE_URL"]),
    ("ANTHROPIC_AUTH_TOKEN", &["ANTHROPIC_BASE_URL"]),
    ("GEMINI_API_KEY", &["GOOGLE_GEMINI_BASE_URL"]),
    ("LLM_API_KEY", &["LLM_BASE_URL"]),
];
const VENDOR_HOSTS: [&str; 3] =
    ["api.openai.com", "api.anthropic.com", "generativelanguage.googleapis.com"];

/// The keys whose endpoint variables the `acp` preset sets.
pub const ACP_REDIRECTED_KEYS: [&str; 6] = [
    "CODEX_API_KEY",
    "OPENAI_API_KEY",
    "ANTHROPIC_API_KEY",
    "ANTHROPIC_AUTH_TOKEN",
    "GEMINI_API_KEY",
    "COPILOT_PROVIDER_API_KEY",
];

pub fn check_destination(
    agent: &AgentSpec,
    config: &AgentConfig,
    settings: &Settings,
) -> Result<(), SettingError> {
    if agent.is_acp() {
        check_acp(agent, config)?;
    }
    if agent.base_url.is_some() {
        return Ok(());
    }
    if !agent.is_acp() {
        let Some(key) = agent.given_key() else { return Ok(()) };
        if has_endpoint_argument(agent) || has_endpoint_variable(agent) {
            return Ok(());
        }
        if agent.account_rules().key_needs_endpoint {
            return Err(SettingError::KeyNeedsEndpoint { key: key.clone() });
        }
    }
    for (key, variables) in ENDPOINT_VARIABLES.iter().filter(|(key, _)| agent.has_variable(key)) {
        // An ACP agent may read any of these keys, and any endpoint variable that it is given.
        let uses_default_endpoint = if agent.is_acp() {
            !variables.iter().any(|name| agent.has_variable(name))
        } else {
            agent.key_names().iter().any(|name| name == key)
        };
        let source = config.credentials.get(&VariableName(key.to_string()));
        let points_elsewhere = |variable: &&&str| {
            let in_env_file = || source?.sibling_variable(variable, &settings.config_dir);
            let url = agent.env.get(**variable).cloned().or_else(in_env_file);
            url.or_else(|| server_endpoint(agent, key, variable)).is_some_and(is_third_party)
        };
        if uses_default_endpoint && let Some(variable) = variables.iter().find(points_elsewhere) {
            return Err(SettingError::KeyOfOtherEndpoint { key, variable });
        }
    }
    Ok(())
}

fn check_acp(agent: &AgentSpec, config: &AgentConfig) -> Result<(), SettingError> {
    if config.command.is_empty() {
        return Err(SettingError::AcpWithoutCommand);
    }
    let can_redirect = agent.credentials.is_empty()
        || ACP_REDIRECTED_KEYS.iter().any(|key| agent.has_variable(key));
    if (agent.base_url.is_some() || config.relay == Some(true)) && !can_redirect {
        return Err(SettingError::AcpEndpoint);
    }
    Ok(())
}

/// Such arguments send the key to an endpoint that only the CLI knows.
pub fn has_endpoint_argument(agent: &AgentSpec) -> bool {
    agent.args_after.iter().any(|arg| arg.contains("base-url") || arg.contains("base_url"))
}

fn has_endpoint_variable(agent: &AgentSpec) -> bool {
    agent.account_rules().endpoint_variable.as_ref().is_some_and(|name| agent.has_variable(name))
}

/// The server's own endpoint says something only about the server's own key.
fn server_endpoint(agent: &AgentSpec, key: &str, variable: &str) -> Option<String> {
    let of_server = |name: &str| environment::inherited(name)?.into_string().ok();
    if agent.credentials.get(key)?.expose() != of_server(key)?.trim() {
        return None;
    }
    of_server(variable).or_else(|| stored_endpoint(agent))
}

fn is_third_party(url: String) -> bool {
    reqwest::Url::parse(url.trim())
        .is_ok_and(|url| url.host_str().is_some_and(|host| !VENDOR_HOSTS.contains(&host)))
}

pub fn check_vendor(agent: &AgentSpec, model: Option<&str>) -> Result<(), SettingError> {
    let stored = &agent.account.settings;
    let has_key = agent.given_key().is_some();
    let has_endpoint = agent.base_url.is_some()
        || has_endpoint_variable(agent)
        || (!has_key && stored.contains_key("base_url"));
    if !agent.account_rules().model_picks_vendor || has_endpoint {
        return Ok(());
    }
    let Some(model) = model else { return Ok(()) };
    // With a key and a model, the CLI is given settings of our own in place of the stored ones.
    if agent.model.is_none() && stored.contains_key("base_url") {
        return Err(SettingError::StoredEndpoint);
    }
    let meant =
        if has_key && agent.model.is_some() { agent.model.as_ref() } else { stored.get("model") };
    match (meant.and_then(|meant| vendor_of(meant)), vendor_of(model)) {
        (Some(meant), Some(other)) if meant != other => {
            Err(SettingError::OtherVendor { meant: meant.into(), other: other.into() })
        }
        _ => Ok(()),
    }
}
