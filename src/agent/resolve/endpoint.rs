//! Where an agent's key goes: the built-in agent's endpoint, and the relay's upstream.

use super::key_checks::ACP_REDIRECTED_KEYS;
use crate::agent::builtin_settings::{BuiltinSettings, key_variable};
use crate::agent::error::SettingError;
use crate::agent::provider::client;
use crate::agent::spec::AgentSpec;
use crate::config::{AgentConfig, Api};

pub fn choose(agent: &mut AgentSpec, config: &AgentConfig) -> Result<(), SettingError> {
    if agent.is_builtin() {
        configure_builtin(agent, config)?;
    } else if config.api.is_some()
        || config.max_turns.or(config.max_output_tokens).is_some()
        || config.reasoning_effort.is_some()
        || config.stream.is_some()
    {
        return Err(SettingError::BuiltinOnly);
    }
    if config.relay {
        agent.upstream = Some(endpoint(agent, "relay")?);
    } else if agent.is_acp()
        && agent.key_variable().is_some_and(|key| ACP_REDIRECTED_KEYS.contains(&key))
    {
        // The relay sees how an answer ends. With no `base_url` that it can use, the client checks that.
        agent.upstream = endpoint(agent, "relay").ok();
    }
    Ok(())
}

fn configure_builtin(agent: &mut AgentSpec, config: &AgentConfig) -> Result<(), SettingError> {
    let is_anthropic = agent.given_key().is_some_and(|key| key == key_variable(Api::Anthropic));
    agent.builtin_settings = BuiltinSettings {
        api: config.api.unwrap_or(if is_anthropic { Api::Anthropic } else { Api::Openai }),
        max_turns: config.max_turns.map(Into::into),
        max_output_tokens: config.max_output_tokens.map(Into::into),
        reasoning_effort: config.reasoning_effort,
        streams: config.stream.unwrap_or(true),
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
    let url = match (&agent.base_url, agent.preset_or_default().endpoints.get(key)) {
        (Some(url), _) => url,
        (None, Some(usual)) if agent.has_variable(key) => usual,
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
