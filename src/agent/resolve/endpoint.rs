//! Where an agent's key goes: the built-in agent's endpoint, and the relay's upstream.

use super::key_checks::{ACP_REDIRECTED_KEYS, has_endpoint_argument};
use crate::agent::account::is_on;
use crate::agent::builtin_settings::{BuiltinSettings, key_variable};
use crate::agent::error::SettingError;
use crate::agent::provider::client;
use crate::agent::spec::AgentSpec;
use crate::agent::spec::Relaying;
use crate::config::{AgentConfig, Api};

pub fn choose(agent: &mut AgentSpec, config: &AgentConfig) -> Result<(), SettingError> {
    if agent.is_builtin() {
        configure_builtin(agent, config)?;
    } else if config.api.is_some()
        || config.max_turns.or(config.max_output_tokens).is_some()
        || config.reasoning_effort.is_some()
        || config.stream.is_some()
        || config.extra_body.is_some()
    {
        return Err(SettingError::BuiltinOnly);
    }
    Ok(())
}

/// `relay = true` refuses an agent that the default would run with its real key.
pub fn choose_relaying(agent: &AgentSpec, relay: Option<bool>) -> Result<Relaying, SettingError> {
    let has_key = agent.key_variable().is_some_and(|key| agent.credentials.contains_key(key));
    let may_use_vendor_key = !agent.preset_or_default().vendors.is_empty();
    match relay {
        Some(true) => relaying(agent),
        None if has_key || may_use_vendor_key => Ok(relaying(agent).unwrap_or_default()),
        Some(false) | None => Ok(Relaying::Off),
    }
}

fn relaying(agent: &AgentSpec) -> Result<Relaying, SettingError> {
    let unknown = SettingError::NoEndpoint { needed_by: "relay", implied_by: None };
    if agent.is_acp() && agent.key_variable().is_some_and(|key| !ACP_REDIRECTED_KEYS.contains(&key))
    {
        return Err(SettingError::AcpEndpoint);
    }
    if agent.base_url.is_none() && chooses_own_endpoint(agent) {
        return Err(unknown);
    }
    if agent.given_endpoint().is_some() || agent.preset_or_default().vendors.is_empty() {
        return endpoint(agent, "relay").map(Relaying::To);
    }
    // With no model of its own, the CLI runs under its stored settings, which may name an endpoint.
    if agent.model.is_none() && agent.account.settings.contains_key("base_url") {
        return Err(unknown);
    }
    Ok(Relaying::ByVendor)
}

/// Whether the agent's own arguments or variables take it to an endpoint that is not known here.
fn chooses_own_endpoint(agent: &AgentSpec) -> bool {
    let rules = agent.account_rules();
    let mut switches = rules.clouds.values().flatten().flat_map(|probe| &probe.variable);
    let mut arguments = agent.args_before.iter().chain(&agent.args_after);
    let is_other_endpoint = |name: &String| {
        let names_endpoint = name.ends_with("_BASE_URL") || name.ends_with("_API_BASE");
        let vendor = name.split('_').next().unwrap_or(name);
        names_endpoint && agent.key_names().iter().any(|key| key.starts_with(vendor))
    };
    has_endpoint_argument(agent)
        || arguments.any(|arg| arg.contains("model_provider") || arg == "--oss")
        || switches.any(|name| agent.env.get(name).is_some_and(|value| is_on(value)))
        || agent.env.contains_key("OPENCODE_CONFIG")
        || agent.env.contains_key("OPENCODE_CONFIG_CONTENT")
        || rules.endpoint_variable.iter().any(|name| agent.credentials.contains_key(name))
        || (agent.given_endpoint().is_none() && agent.env.keys().any(is_other_endpoint))
}

fn configure_builtin(agent: &mut AgentSpec, config: &AgentConfig) -> Result<(), SettingError> {
    let is_anthropic = agent.given_key().is_some_and(|key| key == key_variable(Api::Anthropic));
    agent.builtin_settings = BuiltinSettings {
        api: config.api.unwrap_or(if is_anthropic { Api::Anthropic } else { Api::Openai }),
        max_turns: config.max_turns.map(Into::into),
        max_output_tokens: config.max_output_tokens.map(Into::into),
        reasoning_effort: config.reasoning_effort,
        streams: config.stream.unwrap_or(true),
        extra_body: config.extra_body.clone().unwrap_or_default(),
        ..BuiltinSettings::default()
    };
    let wanted = key_variable(agent.builtin_settings.api);
    if !agent.has_variable(wanted)
        && let Some(given) = agent.given_key()
    {
        return Err(SettingError::KeyOfOtherApi { wanted, given: given.clone() });
    }
    let url = endpoint(agent, "base_url")?;
    // OpenAI's chat completions refuse tools for a model that reasons.
    if config.api.is_none() && !is_anthropic && is_openai_host(&url) {
        agent.builtin_settings.api = Api::Responses;
    }
    agent.base_url = Some(url);
    Ok(())
}

fn endpoint(agent: &AgentSpec, needed_by: &'static str) -> Result<String, SettingError> {
    let key = agent.key_variable().ok_or(SettingError::RelayKeyUnknown)?;
    let url = match (agent.given_endpoint(), agent.preset_or_default().endpoints.get(key)) {
        (Some(url), _) => url,
        (None, Some(usual)) if agent.has_variable(key) => usual.as_str(),
        (None, usual) => {
            let implied_by = usual.map(|_| key.to_owned());
            return Err(SettingError::NoEndpoint { needed_by, implied_by });
        }
    };
    let uri = client::endpoint(url).ok_or(SettingError::BadUrl { needed_by })?;
    if uri.query().is_some() || uri.authority().is_none_or(|host| host.as_str().contains('@')) {
        return Err(SettingError::BadUrl { needed_by });
    }
    Ok(url.trim().trim_end_matches('/').to_owned())
}

/// Regional hosts count too, such as `eu.api.openai.com`.
fn is_openai_host(url: &str) -> bool {
    let host = client::endpoint(url).and_then(|uri| Some(uri.host()?.to_ascii_lowercase()));
    host.is_some_and(|host| format!(".{host}").ends_with(".api.openai.com"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_openais_hosts_are_taken_for_its_own() {
        let urls = ["https://api.openai.com/v1", "https://EU.api.openai.com"];
        assert!(urls.into_iter().all(is_openai_host));
        let urls = ["https://api.openai.com.invalid", "http://127.0.0.1/api.openai.com"];
        assert!(!urls.into_iter().any(is_openai_host));
    }
}
